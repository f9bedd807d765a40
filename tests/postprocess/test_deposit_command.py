"""`axikde deposit`, `info` and `schemes` on sound input."""

import json
import subprocess
import sys

import numpy as np
import pytest
from particle_files import EXAMPLES, gaussian, read_mesh, run, write_series, write_species
from scipy.constants import c, e, epsilon_0, m_e

import openpmd_axikde as ak
from openpmd_axikde.io import ParticleReader
from openpmd_axikde.io.stored import CHUNK_SIZE

LARGE = 2 * CHUNK_SIZE + 1001


def exactly(value):
    return pytest.approx(value, rel=1e-12, abs=0)


def charge_of(columns, which=slice(None)):
    return exactly(-e * columns["weighting"][which].sum())


@pytest.fixture
def deposit(tmp_path):
    """Deposit a file or some columns, and return the mesh with the command's `output`."""

    def call(source, *options):
        if isinstance(source, dict):
            source = write_species(tmp_path / "in.h5", source)
        result = run("deposit", source, "-o", tmp_path / "out" / "rho.h5", *options)
        assert result.exit_code == 0, result.output
        mesh = read_mesh(tmp_path / "out" / "rho.h5")
        mesh.output, mesh.path = result.output, tmp_path / "out" / "rho.h5"
        return mesh

    return call


@pytest.fixture
def passes(monkeypatch):
    """A list that grows by one at each reading of a large file."""
    calls, chunks = [], ParticleReader.chunks
    monkeypatch.setattr(
        ParticleReader, "chunks", lambda *a, **k: calls.append(1) or chunks(*a, **k)
    )
    return calls


def test_every_host_file(test_data, deposit):
    for entry in json.loads((test_data / "openpmd/expected.json").read_text())["entries"]:
        options = ["--species", entry["species"], "--iteration", entry["iteration"] or 0]
        mesh = deposit(test_data / "openpmd" / entry["path"], *options, "--scheme", "cic")
        assert mesh.charge == exactly(entry["total_charge_C"])
        line = (mesh.values * mesh.grid.volumes).sum(axis=0)
        length = entry.get("alive_drifted_to_mean_t", entry).get("rms_z")
        expected = length or entry["approx_rms_z_beta_ct"]
        assert np.cov(mesh.grid.z, aweights=-line * np.sign(-line.sum()), ddof=0) ** 0.5 == (
            pytest.approx(expected, rel=1e-3, abs=0)
        )


@pytest.mark.parametrize("count", [3000, LARGE])
@pytest.mark.parametrize("bandwidth", [["snapshot"], ["1e-4", "2e-4"], ["1e-4,2e-4"]])
def test_the_command_equals_the_function(deposit, count, bandwidth):
    columns = gaussian(count, momentum=None)
    mesh = deposit(columns, "--bandwidth", *bandwidth, "--grid", 33, 50)
    x, y, z = (columns[f"position/{axis}"] for axis in "xyz")
    width = "snapshot" if bandwidth == ["snapshot"] else (1e-4, 2e-4)
    expected = ak.deposit(x, y, z, -e * columns["weighting"], mesh.grid, bandwidth=width)
    np.testing.assert_allclose(mesh.values, expected, rtol=0, atol=1e-8 * abs(expected).max())
    assert (mesh.grid.shape, mesh.attributes["scheme"]) == ((33, 50), "axikde")
    assert width == "snapshot" or tuple(mesh.attributes["bandwidth"]) == width


def test_a_series_in_the_viewer_and_the_validator(deposit, tmp_path):
    viewer = pytest.importorskip("openpmd_viewer")
    validator = pytest.importorskip("openpmd_validator.check_h5")
    options = ["--species", "all", "--fields", "--plot", tmp_path / "new" / "%03T.png"]
    mesh = deposit(EXAMPLES / "warpx_rz", *options)
    assert mesh.charge == exactly(-15e-12)
    assert sorted(path.name for path in (tmp_path / "new").iterdir()) == ["000.png", "010.png"]
    assert list(validator.check_file(str(mesh.path))) == [0, 0]
    for backend in ("h5py", "openpmd-api"):
        series = viewer.OpenPMDTimeSeries(str(mesh.path.parent), backend=backend)
        assert (list(series.iterations), list(series.t)) == ([0, 10], [0, 2e-12])
        rho, where = series.get_field("rho", iteration=10, m=0)
        np.testing.assert_allclose(where.z, mesh.grid.z, rtol=0, atol=1e-15)
        np.testing.assert_allclose(where.r[-mesh.grid.nr :], mesh.grid.r, rtol=0, atol=1e-15)
        np.testing.assert_array_equal(rho[-mesh.grid.nr :], mesh.values)
        along_x, _ = series.get_field("E", "x", iteration=10, m=0)
        np.testing.assert_array_equal(
            along_x[-mesh.grid.nr :], read_mesh(mesh.path, "E").values["r"]
        )


@pytest.mark.parametrize("direction", [1, -1])
def test_fields_of_a_fast_bunch_obey_gauss_and_ampere(deposit, direction):
    columns = gaussian(100_000)
    columns["momentum/z"] *= 10 * direction
    mesh = deposit(columns, "--fields")
    E, B = read_mesh(mesh.path, "E").values, read_mesh(mesh.path, "B").values
    r, middle = mesh.grid.r[40], np.argmin(abs(mesh.grid.z))
    enclosed = mesh.charge / (np.sqrt(2 * np.pi) * 1e-3) * -np.expm1(-((r / 1e-3) ** 2) / 2)
    assert E["r"][40, middle] == pytest.approx(enclosed / (2 * np.pi * epsilon_0 * r), rel=0.05)
    assert B["t"][40, middle] == pytest.approx(direction * E["r"][40, middle] / c, rel=1e-3, abs=0)


@pytest.mark.parametrize("order", ["random", "z", "r"])
def test_a_large_file_is_read_once_and_loses_nothing(deposit, passes, order):
    columns = gaussian(LARGE, momentum=None)
    if order == "z":
        columns["position/z"].sort()
    if order == "r":
        columns["position/y"][:] = 0
        columns["position/x"] = columns["position/x"][np.argsort(abs(columns["position/x"]))]
    mesh = deposit(columns)
    assert (mesh.charge, len(passes)) == (charge_of(columns), 1)
    assert mesh.grid.r_max < 10e-3


@pytest.mark.parametrize(("where", "weight"), [(11e-3, 100), (0.1, 1e6)])
def test_the_mesh_widens_for_a_beamlet_that_the_sample_missed(deposit, passes, where, weight):
    columns = gaussian(LARGE, momentum=None)
    columns["position/z"][300:310], columns["weighting"][300:310] = where, weight
    assert (deposit(columns).charge, len(passes)) == (charge_of(columns), 2)


@pytest.mark.parametrize(("count", "index"), [(50, 7), (5000, 7), (LARGE, 7), (LARGE, 300)])
@pytest.mark.parametrize("axis", "xz")
def test_an_outlier_is_left_out_and_reported(deposit, count, index, axis):
    columns = gaussian(count, momentum=None)
    columns[f"position/{axis}"][index] = 1000.0
    mesh = deposit(columns, "--center")
    assert mesh.charge == charge_of(columns, np.arange(count) != index)
    assert max(mesh.grid.dr, mesh.grid.dz) < 1e-4
    assert "left out: 1 " in mesh.output
    assert mesh.attributes["chargeOutside"] == charge_of(columns, index)


@pytest.mark.parametrize(
    "changes",
    [
        {"position/z": np.full(100, 12.0)},
        {"position/x": np.zeros(100), "position/y": np.zeros(100)},
        {"position/x": np.zeros(100), "position/y": np.zeros(100), "position/z": np.full(100, 1e3)},
        {"position/z": 12 + np.linspace(0, 1e-6, 100)},
        {"weighting": np.linspace(-1, 3, 100)},
        {"weighting": np.arange(100.0) * (np.arange(100) == 9)},
        gaussian(1),
    ],
)
def test_degenerate_beams(deposit, changes, tmp_path):
    columns = gaussian(100, **changes)
    mesh = deposit(columns, "--plot", tmp_path / "a.png")
    assert mesh.charge == pytest.approx(-e * columns["weighting"].sum(), rel=1e-8, abs=0)


@pytest.mark.parametrize("count", [20_000, LARGE])
def test_offset_and_flatness_are_reported_and_the_centroid_can_be_the_axis(deposit, count):
    columns = gaussian(count, momentum=None)
    columns["position/x"] = 2 * columns["position/x"] + 0.05
    output = deposit(columns, "--no-center").output
    assert "not round" in output
    assert "--center" in output
    assert float(output.split("ratio ")[1].split()[0]) == pytest.approx(2, abs=0.03)
    mesh = deposit(columns)
    centroid = [np.average(columns[f"position/{a}"], weights=columns["weighting"]) for a in "xy"]
    np.testing.assert_allclose(mesh.attributes["axisPosition"], centroid, rtol=0, atol=1e-14)
    assert (mesh.grid.r_max < 0.02, mesh.charge) == (True, charge_of(columns))


def test_a_large_bunch_at_one_plane_is_drifted_whatever_a_straggler_does(deposit):
    times = np.random.default_rng(1).normal(1e-9, 1e-12, LARGE)
    times[5] = 1.0
    columns = gaussian(LARGE, time=times) | {"position/z": 2.0, "momentum/z": 0.75 * m_e * c}
    mesh = deposit(columns, "--scheme", "cic")
    line = -(mesh.values * mesh.grid.volumes).sum(axis=0)
    assert np.average(mesh.grid.z, weights=line) == pytest.approx(2.0, rel=0, abs=1e-8)
    assert np.cov(mesh.grid.z, aweights=line, ddof=0) ** 0.5 == pytest.approx(0.6e-12 * c, rel=0.01)


def test_given_limits(deposit):
    columns = gaussian()
    mesh = deposit(columns, "--r-max", "0.01", "--z-range", "-0.01", "0")
    assert mesh.charge == charge_of(columns, columns["position/z"] <= 0)


def test_iteration_ranges_empty_iterations_and_a_file_each(tmp_path):
    steps = {label: {"beam": gaussian(100 * bool(label), label)} for label in range(0, 50, 10)}
    source = write_series(tmp_path / "in.h5", steps)
    for _ in range(2):  # the second run replaces the folders of the first
        result = run("deposit", source, "-o", tmp_path / "o" / "r%T.bp", "--iteration", ":40:20")
        assert (result.exit_code, "Skipped iteration 0" in result.stderr) == (0, True)
        assert sorted(path.name for path in (tmp_path / "o").iterdir()) == ["r20.bp", "r40.bp"]
    assert read_mesh(tmp_path / "o" / "r20.bp").charge == charge_of(steps[20]["beam"])


def test_info_and_schemes(tmp_path):
    output = run("info", EXAMPLES / "warpx_rz").output
    for expected in ("0, 10", "5000", "-20 pC", "rms 1.183 mm", "protons", "46.91 keV"):
        assert expected in output
    assert "at one plane" in run("info", EXAMPLES / "distgen_fixed_z.h5").output
    bare = write_species(tmp_path / "a.h5", gaussian(LARGE, momentum=None, charge=None, mass=None))
    assert f"{LARGE} macroparticles" in run("info", bare).output
    assert {"axikde", "cic", "ngp"} <= set(run("schemes").output.split())


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        (["--help"], {"numpy", "numba"}),
        (["info", str(EXAMPLES / "distgen_fixed_z.h5")], {"numba", "matplotlib"}),
        (["slices", str(EXAMPLES / "distgen_fixed_z.h5")], {"numba", "scipy", "matplotlib"}),
        (["deposit", str(EXAMPLES / "distgen_fixed_z.h5")], {"torch", "matplotlib", "mpi4py"}),
    ],
)
def test_commands_load_only_what_they_need(arguments, unwanted):
    script = (
        "import sys; from openpmd_axikde.cli.main import axikde;"
        f"axikde({arguments}, standalone_mode=False); print(*sys.modules)"
    )
    loaded = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert not unwanted & set(loaded.stdout.split())


@pytest.mark.parametrize("axis", "xz")
def test_a_heavy_outlier_is_left_out_too(deposit, axis):
    columns = gaussian(100)
    columns[f"position/{axis}"][7], columns["weighting"][7] = 1000.0, 500.0
    mesh = deposit(columns)
    assert mesh.charge == charge_of(columns, np.arange(100) != 7)
    assert max(mesh.grid.dr, mesh.grid.dz) < 1e-4


def test_a_few_survivors_of_a_large_bunch_are_all_on_the_mesh(deposit, tmp_path):
    count = 2 * CHUNK_SIZE
    alive = np.zeros(count, bool)
    alive[255:1500] = alive[-1500:-256] = True  # the blocks of a sample would meet only one
    columns = gaussian(count, particleStatus=alive.astype(np.int32))
    assert deposit(columns).charge == charge_of(columns, alive)
    density = run("density", "phase-space", write_species(tmp_path / "few.h5", columns))
    assert f"in {alive.sum()} macroparticles" in density.stdout
    assert "left out" not in density.stdout


def test_photons_add_nothing_to_the_fields(tmp_path):
    species = {"electrons": gaussian(), "photons": gaussian(charge=0.0, mass=0.0)}
    source = write_series(tmp_path / "in.h5", {0: species})
    for name in ("all", "electrons"):
        assert not run(
            "deposit", source, "-s", name, "--fields", "-o", tmp_path / f"{name}.h5"
        ).exit_code
    both, alone = (read_mesh(tmp_path / name, "phi").values for name in ("all.h5", "electrons.h5"))
    np.testing.assert_allclose(both, alone, rtol=1e-12, atol=0)


def test_the_default_is_the_bandwidth_for_pictures(deposit):
    assert deposit(gaussian()).attributes["bandwidthRule"] == "snapshot"
    assert ak.deposit(EXAMPLES / "distgen_fixed_z.h5").bandwidth == "snapshot"


def test_two_bandwidths_may_follow_an_equals_sign(deposit):
    assert deposit(gaussian(), "--bandwidth=1e-4", "2e-4").attributes["bandwidth"] == [1e-4, 2e-4]


def test_a_picture_inside_the_output_folder(tmp_path):
    output, picture = tmp_path / "r.bp", tmp_path / "r.bp" / "rho_%T.png"
    for _ in range(2):
        done = run("deposit", EXAMPLES / "distgen_fixed_z.h5", "-o", output, "--plot", picture)
        assert (done.exit_code, (output / "rho_0.png").exists()) == (0, True), done.output
        assert read_mesh(output).charge == exactly(-50e-12)


def test_a_cathode_file(tmp_path):
    times = np.random.default_rng(1).normal(0, 1e-12, 2000)
    columns = gaussian(time=times, particleStatus=np.zeros(2000, np.int32)) | {"position/z": 0.0}
    path = write_species(tmp_path / "cathode.h5", columns)
    assert "in the cathode" in run("info", path).stdout
    assert ", t from -" in run("density", "radial", path, "--slices", 9).stdout
    assert "still in the cathode" in run("deposit", path).stderr


def test_a_normalised_file_takes_the_plasma_density(test_data):
    path = next((test_data / "faults").rglob("*hipace*norm*"))
    assert "--plasma-density" in run("info", path).stderr
    assert not run("info", path, "--plasma-density", 1e23).exit_code


def test_a_beam_on_a_given_grid_equals_its_arrays():
    beam = ak.read_beam(EXAMPLES / "warpx_rz", "protons")
    grid = ak.Grid(8e-3, -4e-3, 6e-3, 20, 30, "cell")
    expected = ak.deposit(beam.x, beam.y, beam.z, beam.q, grid, "cic")
    found = ak.deposit(beam, grid, "cic", "auto")
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-6 * expected.max())
    with pytest.raises(TypeError, match="grid"):
        ak.deposit(beam.x, beam.y, beam.z, beam.q)
