"""Selections, ids and histories. The expected values are NumPy's, from the columns as written."""

import csv
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from particle_files import EXAMPLES, gaussian, read_mesh, run, write_series, write_species
from scipy.constants import c, e, m_e

import openpmd_axikde as ak
from openpmd_axikde.io.stored import CHUNK_SIZE


def emittance(columns):
    pair = columns["position/x"], columns["momentum/x"] / (m_e * c)
    return np.sqrt(np.linalg.det(np.cov(pair, aweights=columns["weighting"], ddof=0)))


@pytest.mark.parametrize(
    "command", ["info", "history", "slices", "deposit", "density radial", "density longitudinal"]
)
def test_every_command_selects(wakefield, command):
    done = run(*command.split(), wakefield[0], "-i", 30, "--select", "uz > 10", "--select", "r<1mm")
    assert (done.exit_code, " 400 " in done.stdout) == (0, True), done.output


def test_the_witness_is_converted_alone(wakefield, tmp_path):
    run("convert", wakefield[0], "--select", "energy > 5 MeV", "-o", tmp_path / "witness.h5")
    found, expected = ak.read_beam(tmp_path / "witness.h5").x, wakefield[1][30]["position/x"]
    assert_allclose(np.sort(found), np.sort(expected), rtol=0, atol=0)


def test_a_history_follows_ids_back_to_where_the_witness_was_plasma(wakefield, tmp_path):
    folder, witnesses = wakefield
    options = ["--select", "uz > 50", "-o", tmp_path / "h.csv", "--plot", tmp_path / "h.png"]
    assert not run("history", folder, *options, "--select-at", "last").exit_code
    with (tmp_path / "h.csv").open() as file:
        rows = list(csv.DictReader(file))
    for row, (label, columns) in zip(rows, witnesses.items(), strict=True):
        u = np.array([columns[f"momentum/{axis}"] for axis in "xyz"]) / (m_e * c)
        energy = (np.sqrt(1 + (u**2).sum(axis=0)) - 1) * m_e * c**2 / e
        weight = columns["weighting"]
        expected = {
            "time_s": label * 1e-12,
            "charge_C": -e * weight.sum(),
            "sigma_z_m": np.cov(columns["position/z"], aweights=weight, ddof=0) ** 0.5,
            "kinetic_energy_eV": np.average(energy, weights=weight),
            "energy_spread_eV": np.cov(energy, aweights=weight, ddof=0) ** 0.5,
            "emittance_x_m": emittance(columns),
        }
        assert_allclose([float(row[name]) for name in expected], [*expected.values()], 1e-8, 0)
    unfollowed = ak.history(folder, select="uz > 30")
    assert unfollowed.count.tolist() == [0, 0, 400, 400]
    assert np.isnan(unfollowed.sigma_x).tolist() == [True, True, False, False]


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    columns = gaussian(
        3 * CHUNK_SIZE, id=np.arange(3 * CHUNK_SIZE, dtype=np.uint64) << np.uint64(24)
    )
    columns["momentum/z"][300:340] *= 9  # between the blocks of a sample
    return write_species(tmp_path_factory.mktemp("large") / "in.h5", columns), columns


@pytest.mark.parametrize("held", [CHUNK_SIZE, 5000])
@pytest.mark.parametrize(("text", "limit"), [("uz > 50", None), ("z > 2 mm", 2e-3), ("z > 0", 0)])
def test_selections_of_any_share_in_a_large_file(large, monkeypatch, text, limit, held):
    monkeypatch.setattr("openpmd_axikde.postprocess.population._MOST_HELD", held)
    path, columns = large
    kept = columns["momentum/z"] > 50 * m_e * c if limit is None else columns["position/z"] > limit
    chosen = {name: values[kept] for name, values in columns.items() if np.ndim(values)}
    for options in ({}, {"select_at": 0}):
        found = ak.info(path, select=text, **options)["beam"]
        assert found.count == kept.sum()
        assert_allclose(found.emittance_x, emittance(chosen), rtol=1e-10, atol=0)
    deposit = ak.deposit(path, select=text, scheme="cic")
    charge = (deposit.rho * deposit.grid.volumes).sum()
    assert_allclose(charge, -e * chosen["weighting"].sum(), rtol=1e-12, atol=0)


def test_memory_does_not_grow_with_the_file(large, tmp_path):
    peaks = []
    for path in (large[0], write_species(tmp_path / "in.h5", gaussian(9 * CHUNK_SIZE))):
        tracemalloc.start()
        ak.info(path, select="z > 0")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.3 * peaks[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--select", "uz = 10"], "write it as"),
        (["--select", "uz > 1e9"], "no iteration has a selected"),
        (["--select-at", "0"], "give both"),
        (["--select", "uz > 1e9", "--select-at", "0"], "no particle is selected at iteration 0"),
        (["--select", "uz > 1", "--select-at", "7"], "no iteration 7"),
        (["-o", "history.txt"], ".csv"),
        (["--plot", "history.gif"], "only one picture"),
        (["--clim", "2", "1"], "rising"),
    ],
)
def test_mistakes(wakefield, options, message):
    done = run("history", wakefield[0], *options)
    assert (done.exit_code, done.stdout, message in done.stderr) == (1, "", True)


def test_following_needs_ids():
    with pytest.raises(ValueError, match="no ids"):
        ak.info(EXAMPLES / "distgen_fixed_z.h5", select="x > 0", select_at=-1)


def test_a_name_stays_text_in_a_table(tmp_path):
    ak.info(ak.Beam(x=0, y=0, z=0, t=0, weight=1, charge=e, mass=m_e, species="=1+1, µ")).write(
        tmp_path / "a.csv"
    )
    assert '"\'=1+1, µ"' in (tmp_path / "a.csv").read_text("utf-8")


def test_forked_workers_give_the_same_series(tmp_path):
    steps = {label: {"beam": gaussian(50 * (label != 9), label)} for label in range(24)}
    frames = ak.deposit(write_series(tmp_path / "in.h5", steps), (9, 9), iteration="all")
    for frames.workers in (1, 2):
        with pytest.warns(UserWarning, match="iteration 9"):
            frames.write(tmp_path / f"by{frames.workers}.h5")
    for label in (0, 10, 23):
        one, two = (read_mesh(tmp_path / f"by{count}.h5", iteration=label) for count in (1, 2))
        assert_allclose(two.values, one.values, rtol=0, atol=0)
        assert_allclose(two.charge, -e * steps[label]["beam"]["weighting"].sum(), 1e-12, 0)


def test_a_selection_in_a_large_file_of_unknown_particles(tmp_path):
    columns = gaussian(2 * CHUNK_SIZE, momentum=None, charge=None, mass=None)
    found = ak.info(write_species(tmp_path / "a.h5", columns), select="x > 3 mm")["beam"]
    assert (found.count, np.isnan(found.charge)) == ((columns["position/x"] > 3e-3).sum(), True)


def test_frames_can_be_used_while_they_are_iterated(tmp_path):
    steps = {label: {"beam": gaussian(9 + label)} for label in range(3)}
    frames = ak.info(write_series(tmp_path / "in.h5", steps), iteration="all")
    assert [each["beam"].count - frames[0]["beam"].count for each in frames] == [0, 1, 2]


def test_a_warpx_screen_has_its_length_in_time(test_data):
    """The file was made with arrival times of 3.38 ps rms. Its z varies by one time step."""
    path = test_data / "faults/particles/warpx_screen"
    header, row = (line.split("  ") for line in ak.history(path).lines())
    assert ("σt (ps)" in header, "3.384" in map(str.strip, row)) == (True, True)
    found = ak.slices(path)
    duration = np.cov(found.position, aweights=found.current) ** 0.5
    assert (found.along, duration) == ("t", pytest.approx(3.38e-12, rel=0.02, abs=0))


def test_the_calls_take_last_as_the_commands_do(wakefield):
    folder, witnesses = wakefield
    assert (
        ak.info(folder, iteration=0, select="uz > 50", select_at="last")["electrons"].count == 400
    )
    found = ak.read_beam(folder, iteration="last", select="uz > 50").z
    assert_allclose(np.sort(found), np.sort(witnesses[30]["position/z"]), rtol=0, atol=0)
    with pytest.raises(ValueError, match='a number or "last"'):
        ak.read_beam(folder, iteration="all")
