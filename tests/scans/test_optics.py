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


def check(matrix, expected, atol=1e-7):
    np.testing.assert_allclose(matrix[:4, [0, 1, 2, 3, 5]], expected[:4], rtol=0, atol=atol)


@pytest.mark.parametrize("name", ["twiss.tfs", "rmatrix.tfs", "cumulative.mat", "individual.mat"])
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
        ("step,R11,R12 (mm/rad)\n1,1,2\n", {}, "metres and radians"),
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
