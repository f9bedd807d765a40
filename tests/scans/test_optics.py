import re
from pathlib import Path

import numpy as np
import pytest
from scipy.linalg import expm

from openpmd_axikde.scans.pipeline import stated_longitudinal

DATA = Path(__file__).parent / "data"
BETA = 0.0728541  # of 2.5 MeV protons
RIGIDITY = 0.228622  # T·m
QUADRUPOLE = {"length": "0.2 m", "drift": "1.5 m"}


def element(length, k=0.0, curvature=0.0):
    """The matrix on (x, x′, y, y′, δ), by integrating the equations of motion."""
    rates = np.zeros((5, 5))
    rates[0, 1] = rates[2, 3] = 1
    rates[1, 0], rates[3, 2], rates[1, 4] = -k - curvature**2, k, curvature
    return expm(length * rates)


def beamline(first=0, k=-3.0):
    """From the exit of element `first` of the line in data/ to WS2."""
    drift = element(0.5)
    parts = [drift, element(0.2, 2.5), drift, element(0.6, 0, 0.5), drift, element(0.2, k), drift]
    return np.linalg.multi_dot(parts[first:][::-1])


def check(matrix, expected, atol=1e-6):
    np.testing.assert_allclose(matrix[:4, [0, 1, 2, 3, 5]], expected[:4], rtol=0, atol=atol)


@pytest.mark.parametrize(
    "name",
    [
        *("twiss.tfs", "rmatrix.tfs", "periodic.tfs", "ptc_time.tfs", "ptc_delta.tfs"),
        *("cumulative.mat", "individual.mat"),
    ],
)
def test_madx_and_elegant_give_the_line(read, name):
    check(read(optics=str(DATA / name)).matrix("ws2"), beamline())
    check(read(optics=str(DATA / name), lattice={"start": "M0"}).matrix("WS2"), beamline(1))


def test_madx_and_elegant_agree_on_the_sign_of_z(read):
    madx, elegant = (
        read(optics=str(DATA / name)).matrix("WS2") for name in ("rmatrix.tfs", "cumulative.mat")
    )
    np.testing.assert_allclose(madx[4, :2], elegant[4, :2], rtol=0, atol=1e-7)
    assert madx[4, 0] < 0  # the outer path of a bend is longer


def test_a_twiss_tables_dispersion_is_per_delta_unless_the_beam_states_its_own(read, beam_keys):
    stated = stated_longitudinal(read(optics=str(DATA / "twiss.tfs")))
    np.testing.assert_allclose(stated.dispersion, [4 * BETA, BETA, 0, 0], rtol=0, atol=1e-6)
    beam = beam_keys | {"dispersion_x": "0 m", "dispersion_xp": 0}
    assert not stated_longitudinal(read(optics=str(DATA / "twiss.tfs"), beam=beam)).dispersion.any()


def test_one_page_or_one_file_a_step(read):
    scan = read(optics=str(DATA / "pages.mat"), lattice={"end": "WS2"})
    for step, k in zip("123", (-3, 0, 3), strict=True):
        check(scan.matrix(step), beamline(k=k))
    scan = read({"step_07.tfs": (DATA / "twiss.tfs").read_text()}, optics="step_{step}.tfs")
    check(scan.matrix("7"), beamline())


@pytest.mark.parametrize(
    ("column", "per_k"),
    [
        ("k", 1),
        ("K1 (1/m²)", 1),
        ("k1l", 0.2),
        ("gradient_T/m", RIGIDITY),
        ("Gradient [kG/m]", 10 * RIGIDITY),
        ("integrated_gradient_T", 0.2 * RIGIDITY),
        ("quad_kG", 2 * RIGIDITY),
    ],
)
def test_thick_quadrupoles(read, column, per_k):
    strengths = [-6.0, 0.0, 4.0]
    rows = "".join(f"{step},{k * per_k}\n" for step, k in enumerate(strengths))
    files = {"optics.csv": f"step,{column}\n{rows}"}
    scan = read(files, quadrupole=QUADRUPOLE)
    flipped = read(files, quadrupole=QUADRUPOLE | {"positive_focuses": "y"})
    for step, k in enumerate(strengths):
        check(scan.matrix(str(step)), element(1.5) @ element(0.2, k), atol=2e-5)
        check(flipped.matrix(str(step)), element(1.5) @ element(0.2, -k), atol=2e-5)


def test_matrices_go_by_their_names_and_need_not_be_symplectic(read):
    content = (
        "Scanner;use;R21;R12;R11;R22;R33;R34;R43;R44;R16;note\n"
        "Linac:WS1;1;0,5;2;3;4;5;6;7;8;9;ok\n"
        "WS2;0;;;;;;;;;;off\n"
    )
    optics = read({"optics.csv": content}).optics
    expected = [[3, 2, 0, 0, 9], [0.5, 4, 0, 0, 0], [0, 0, 5, 6, 0], [0, 0, 7, 8, 0]]
    check(optics.matrix("ws1"), np.array(expected))
    assert optics.matrix("WS2") is None
    with pytest.raises(ValueError, match="no step WS3"):
        optics.matrix("WS3")


@pytest.mark.parametrize(
    ("content", "keys", "message"),
    [
        ("step,R11,R12\n1,1,2\n", {}, "lacks the columns R21, R22, R33"),
        ("step,R11,R12\n1,1,\n", {}, 'line 2: R12 "" must be a number'),
        ("step,R11,R12 (kg)\n1,1,2\n", {}, 'R12 (kg), "kg" does not convert to m'),
        ("step,k\n1,2\n", {}, "add a [quadrupole] table"),
        ("step,gradient\n1,2\n", {"quadrupole": QUADRUPOLE}, "needs a unit like T/m"),
        ("step,k\n1,2e6\n", {"quadrupole": QUADRUPOLE}, "check its unit"),
        ("step,use,k\n1,maybe,2\n", {"quadrupole": QUADRUPOLE}, "is not 1 or 0"),
        ("* NAME R11 R66\n$ %s %le %le\n A 1 1\n", {}, "is a sector map"),
        ("* NAME BETX R11\n$ %s %le %le\n A 1 0.1\n", {}, "is coupled"),
        ("* NAME BETX\n$ %s %le\n A 1\n", {}, "lacks the columns ALFX"),
        ((DATA / "cumulative.mat").read_bytes()[:5000], {}, "not a readable SDDS file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_optics_name_the_cause(read, content, keys, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        read({"optics.csv": content}, **keys)


def test_an_element_name_must_be_unique(read):
    with pytest.raises(ValueError, match="4 different matrices for step D1"):
        read(optics=str(DATA / "twiss.tfs")).matrix("D1")


def test_a_table_without_its_start_gives_the_dispersion_there(read):
    scan = read(optics=str(DATA / "monitors.tfs"))
    check(scan.matrix("WS2"), beamline())
    np.testing.assert_allclose(scan.dispersion, [4 * BETA, BETA, 0, 0], rtol=0, atol=1e-6)


def without_columns(name, pattern):
    """The text of a TFS table, less the columns whose names match."""
    head, _, body = (DATA / name).read_text().partition("* ")
    names, kinds, *rows = (line.lstrip("$").split() for line in body.splitlines())
    kept = [i for i, one in enumerate(names) if not re.fullmatch(pattern, one)]
    lines = [" ".join(cells[i] for i in kept) for cells in (names, kinds, *rows)]
    return "\n".join([f"{head}* {lines[0]}", f"$ {lines[1]}", *lines[2:], ""])


@pytest.mark.parametrize("name", ["ptc_time.tfs", "ptc_delta.tfs"])
def test_a_bend_shows_which_momentum_ptc_used(read, name):
    check(read({"optics.csv": without_columns(name, r"RE\d\d")}).matrix("WS2"), beamline())


def test_xsuite_rows_are_entrances_with_dispersion_per_delta(read, beam_keys):
    keys = {"optics": str(DATA / "xtrack.tfs"), "beam": beam_keys | {"kinetic_energy": "160 MeV"}}
    after = element(1) @ element(0.3, 1.2) @ element(1)
    check(read(**keys).matrix("w2"), after @ element(1, 0, 0.3) @ element(1))
    check(read(**keys, lattice={"start": "b"}).matrix("w2"), after)
    # Where the cross terms of β are not zero, the matrices come from W_MATRIX.
    coupled = (DATA / "xtrack.tfs").read_text().replace("BETX2", "OTHER").replace("GAMX1", "BETX2")
    check(
        read({"optics.csv": coupled}).matrix("w2"), read(**keys).matrix("w2")[:5, [0, 1, 2, 3, 5]]
    )


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("start_from.mat", [(0.3, -1.3), (1, 0)]),
        ("malign.mat", [(1.01, 0), (0.3, -1.3), (1, 0)]),
        ("ematrix.mat", [(3, 0), (0.3, 1.2), (1, 0), (0.3, -1.3), (1, 0)]),
    ],
)
def test_cumulative_files_whose_path_length_is_not_their_position(read, name, parts):
    scan = read(optics=str(DATA / name))
    check(scan.matrix("W2"), np.linalg.multi_dot([element(*part) for part in parts[::-1]]))
    assert scan.line("W2").length == pytest.approx(sum(part[0] for part in parts), abs=0.011)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ((DATA / "coupled_twiss.tfs").read_text(), "is coupled"),
        (without_columns("coupled.tfs", r"RE[12]\d"), "is coupled"),
        (without_columns("periodic.tfs", "MUX"), "lacks the columns MUX"),
        (without_columns("ptc_time.tfs", r"RE\d\d|MU\d"), "from PTC, MU1 and MU2"),
        (without_columns("twiss.tfs", "DPX"), "lacks the columns DPX"),
        ((DATA / "ptc_time.tfs").read_text().replace("2.65625", "3.1"), "at D1, RE11 ... RE66 con"),
    ],
    ids=lambda value: value[:20],
)
def test_twiss_tables_that_cannot_be_resolved(read, content, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        read({"optics.csv": content})


@pytest.mark.parametrize("name", ["twiss.tfs", "ptc_time.tfs", "ptc_delta.tfs", "cumulative.mat"])
def test_a_table_gives_the_way_through_its_elements(read, name):
    line = read(optics=str(DATA / name)).line("WS2")
    assert line.length == pytest.approx(3, abs=1e-9)
    inside = element(0.3, 0, 0.5) @ element(0.5) @ element(0.2, 2.5) @ element(0.5)
    check(line.at(np.array([0.5]))[0], inside)
    slip = line.at(np.array([0.1]))[0, 4, 5]  # z gains δ/γ² in each metre of drift
    assert slip == pytest.approx(0.3 * (1 - BETA**2), abs=1e-5)


def test_a_detector_may_lie_before_the_start(read):
    line = read(optics=str(DATA / "twiss.tfs"), lattice={"start": "WS2"}).line("M0")
    check(line.matrix, np.linalg.inv(beamline(1)))
    assert line.length == pytest.approx(-2.5, abs=1e-9)


@pytest.mark.parametrize(
    ("column", "factor"),
    [("R12 (cm)", 0.01), ("R12_mm", 1e-3), ("R12 [cm/mrad]", 10), ("R12 (mm/mrad)", 1)],
)
def test_matrix_columns_take_units(read, column, factor):
    header = f"step,R11,{column},R12_err,R21 (1/cm),R22,R33,R34 (m/rad),R43,R44,R16 (cm/%)"
    matrix = read({"optics.csv": f"{header}\n1,1,2,9,3,1,1,4,0,1,5\n"}).matrix("1")
    found = matrix[[0, 1, 2, 0], [1, 0, 3, 5]]
    np.testing.assert_allclose(found, [2 * factor, 300, 4, 5], rtol=1e-12, atol=0)


def test_the_tenth_step_is_not_the_first(read):
    profiles = "step,plane,position_mm,signal\n1.1,x,0,1\n1.10,x,0,1\n0.50,x,0,1\n"
    files = {"profiles.csv": profiles, "optics.csv": "step,k\n1.1,1\n1.10,2\n0.5,3\n"}
    scan = read(files, quadrupole=QUADRUPOLE)
    assert [trace.step for trace in scan.traces] == ["1.1", "1.10", "0.5"]
    for trace, k in zip(scan.traces, (1, 2, 3), strict=True):
        check(scan.matrix(trace.step), element(1.5) @ element(0.2, k))
    with pytest.raises(ValueError, match=r"steps 1\.1 and 1\.10, but the optics do not tell"):
        read(files | {"optics.csv": "step,k\n1.1,1\n"}, quadrupole=QUADRUPOLE)


def test_dispersion_asks_for_the_momentum_spread(read, beam_keys):
    del beam_keys["sigma_delta"]
    assert stated_longitudinal(read()).sigma_delta == 0
    with pytest.raises(ValueError, match="needs sigma_delta"):
        read(optics=str(DATA / "twiss.tfs"))
