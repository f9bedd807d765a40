"""`axikde density`, from a file to a mesh and a picture."""

import json
from types import SimpleNamespace

import numpy as np
import openpmd_api
import pytest
from density_beams import relative_error
from matplotlib.image import imread
from numpy.testing import assert_allclose
from openpmd_validator.check_h5 import check_file
from openpmd_viewer import OpenPMDTimeSeries
from particle_files import EXAMPLES, gaussian, run, write_series, write_species
from scipy.constants import c, m_e

import openpmd_axikde as ak
from openpmd_axikde.plot.density import plot_density

both_kinds = pytest.mark.parametrize("kind", ["radial", "phase-space"])


def density(folder, kind, source, *options):
    """Run the command, and read its last mesh back with openpmd-api."""
    done = run("density", kind, source, "-o", folder / "out.h5", *options)
    assert done.exit_code == 0, done.output
    series = openpmd_api.Series(str(folder / "out.h5"), openpmd_api.Access.read_only)
    labels = list(series.iterations)
    ((_, mesh),) = series.iterations[labels[-1]].meshes.items()
    values = mesh[openpmd_api.Record_Component.SCALAR].load_chunk()
    series.flush()
    values = values.squeeze()
    layout = zip(mesh.grid_global_offset, mesh.grid_spacing, values.shape, strict=True)
    axes = [first + step * np.arange(count) for first, step, count in layout]
    attributes = {key: mesh.get_attribute(key) for key in mesh.attributes}
    series.close()
    integral = 2 * np.pi * axes[0] * values.T
    for axis in axes:
        integral = np.trapezoid(integral, axis)
    return SimpleNamespace(
        values=values, axes=axes, integral=integral, text=done.output, labels=labels, **attributes
    )


@both_kinds
@pytest.mark.parametrize("bandwidth", ["auto", "scott", "given"])
def test_the_mesh_holds_what_the_function_returns(tmp_path, kind, bandwidth):
    source = write_species(tmp_path / "in.h5", gaussian())
    widths = (2e-4,) if kind == "radial" else (2e-4, 3e-5)
    words = widths if bandwidth == "given" else [bandwidth]
    mesh = density(tmp_path, kind, source, "--bandwidth", *words)
    function = ak.radial_density if kind == "radial" else ak.phase_space_density
    rule = widths if bandwidth == "given" else bandwidth
    expected = function(ak.read_beam(source), *mesh.axes, bandwidth=rule)
    assert_allclose(mesh.values, expected, rtol=0, atol=1e-9 * expected.max())
    assert_allclose(mesh.integral, 1, rtol=0, atol=2e-3)
    assert mesh.bandwidthRule == bandwidth
    assert check_file(str(tmp_path / "out.h5"))[0] == 0


@both_kinds
@pytest.mark.parametrize("slices", [[], ["--slices", 17]])
def test_pictures_and_the_viewer(tmp_path, kind, slices):
    source, picture = EXAMPLES / "distgen_fixed_z.h5", tmp_path / "new" / "density.png"
    grid = [33] if kind == "radial" else [33, 41]
    mesh = density(tmp_path, kind, source, "--plot", picture, "--grid", *grid, *slices)
    assert_allclose(mesh.integral, 1, rtol=0, atol=0.02)
    assert ("drifted" in mesh.text) == bool(slices)
    assert imread(picture).std() > 0.05
    viewer = OpenPMDTimeSeries(str(tmp_path / "out.h5"))
    values, info = viewer.get_field(viewer.avail_fields[0], iteration=0)
    assert_allclose(values.max(), mesh.values.max(), rtol=1e-12, atol=0)
    assert_allclose(info.r[-1], mesh.axes[0][-1], rtol=1e-9, atol=0)


def test_the_picture_is_mirrored_through_the_axis_in_scaled_units():
    r, rp = np.linspace(0, 2e-3, 3), np.linspace(-4e-6, 4e-6, 5)
    axes, bar = plot_density(np.arange(15.0).reshape(3, 5) * 1e12, r, rp).axes
    shown = axes.images[0].get_array()
    assert_allclose(shown[:, 3:], shown[::-1, 1::-1], rtol=0, atol=0)
    assert_allclose(shown[-1, -1], 14, rtol=1e-12, atol=0)
    assert_allclose(axes.images[0].get_extent(), (-2.5, 2.5, -5, 5), rtol=1e-12, atol=0)
    labels = axes.get_xlabel(), axes.get_ylabel(), bar.get_ylabel()
    assert labels == ("r (mm)", "r′ (µrad)", "density (1/(mm² µrad))")


@both_kinds
def test_a_sorted_file_in_chunks_with_an_outlier_a_kilometre_away(tmp_path, kind):
    columns = gaussian(600_000)
    order = np.argsort(np.hypot(columns["position/x"], columns["position/y"]))
    columns = {name: v[order] if np.ndim(v) else v for name, v in columns.items()}
    columns["position/x"][123_456] = 1e3
    mesh = density(tmp_path, kind, write_species(tmp_path / "in.h5", columns))
    truth = np.exp(-0.5 * (mesh.axes[0] / 1e-3) ** 2) / (2 * np.pi * 1e-6)
    if kind == "phase-space":
        truth = np.outer(truth, np.exp(-0.5 * (mesh.axes[1] / 1e-4) ** 2) / (2e-8 * np.pi) ** 0.5)
    assert relative_error(mesh.values, truth) < 2e-4
    assert mesh.axes[0][-1] < 0.01
    assert "left out: 1 outside the mesh" in mesh.text
    assert_allclose(mesh.realParticles, columns["weighting"].sum(), rtol=1e-12, atol=0)


@pytest.mark.parametrize("thickness", [0, 1e-5])
def test_a_beam_thinner_than_a_step_is_not_lost_between_the_points(tmp_path, thickness):
    columns = gaussian(20_000)
    for axis in "xy":
        columns[f"momentum/{axis}"] *= thickness
        columns[f"momentum/{axis}"] += 0.7 * columns[f"position/{axis}"] * columns["momentum/z"]
    mesh = density(tmp_path, "phase-space", write_species(tmp_path / "in.h5", columns))
    profile = np.trapezoid(mesh.values, mesh.axes[1])
    truth = np.exp(-0.5 * (mesh.axes[0] / 1e-3) ** 2) / (2 * np.pi * 1e-6)
    assert_allclose(profile, truth, rtol=0, atol=0.05 * truth.max())


@pytest.mark.parametrize("pz", [0.0, -10 * m_e * c])
@pytest.mark.parametrize("cold", [False, True])
def test_momenta_stand_in_for_slopes(tmp_path, pz, cold):
    changes = {"momentum/z": pz} | ({"momentum/x": 0.0, "momentum/y": 0.0} if cold else {})
    source = write_species(tmp_path / "in.h5", gaussian(**changes))
    mesh = density(tmp_path, "phase-space", source)
    assert mesh.axisUnits == "m,kg m/s"
    assert mesh.unitDimension[:3] == [-3, -1, 1]
    assert_allclose(mesh.integral, 1, rtol=0, atol=5e-3)


def test_limits_are_kept_and_what_lies_outside_is_reported(tmp_path):
    source = write_species(tmp_path / "in.h5", gaussian(20_000))
    mesh = density(tmp_path, "phase-space", source, "--r-max", 1e-3, "--rp-max", 1e-4)
    assert_allclose([axis[-1] for axis in mesh.axes], [1e-3, 1e-4], rtol=1e-12, atol=0)
    assert_allclose([mesh.integral, 1 - mesh.shareOutside], 0.3935 * 0.6827, rtol=0, atol=0.01)


def test_a_series_with_all_species_about_their_centroid(tmp_path):
    species = {name: gaussian(seed=seed) for seed, name in enumerate(["a", "b"])}
    for columns in species.values():
        columns["position/x"] += 0.05
    source = write_series(tmp_path / "in_%T.h5", {0: species, 5: species})
    mesh = density(tmp_path, "radial", source, "--species", "all", "--center")
    assert mesh.labels == [0, 5]
    assert "4000 macroparticles" in mesh.text
    assert_allclose(mesh.values[0], 1 / (2 * np.pi * 1e-6), rtol=0.1, atol=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["radial", "--grid", 1], "at least 2 points"),
        (["phase-space", "--grid", 10**6, 10**6], "over the limit"),
        (["radial", "--r-max", -1], "cannot run from"),
        (["radial", "--r-max", "nan"], "cannot run from"),
        (["radial", "--z-range", 0, 1], "no such axis"),
        (["radial", "--bandwidth", 1e-4, 1e-4], "bandwidth must be"),
        (["phase-space", "--bandwidth", 1e-4], "bandwidth must be"),
        (["phase-space"], "has no momenta"),
    ],
)
def test_mistakes_give_one_message_and_no_file(tmp_path, options, message):
    source = write_species(tmp_path / "in.h5", gaussian(momentum=None))
    done = run("density", *options, source, "-o", tmp_path / "out.h5")
    assert done.exit_code
    assert message in done.stderr
    assert not (tmp_path / "out.h5").exists()


def test_the_output_of_every_host_code(tmp_path, test_data):
    folder = test_data / "openpmd"
    for entry in json.loads((folder / "expected.json").read_text())["entries"]:
        selection = "--species", entry["species"], "--iteration", entry["iteration"] or 0
        mesh = density(tmp_path, "phase-space", folder / entry["path"], *selection)
        radial = 2 * np.pi * mesh.axes[0] * np.trapezoid(mesh.values, mesh.axes[1])
        expected = sum(entry[f"{kind}_{axis}"] ** 2 for kind in ("mean", "rms") for axis in "xy")
        assert_allclose(mesh.integral, 1, rtol=0, atol=0.01)
        found = np.trapezoid(radial * mesh.axes[0] ** 2, mesh.axes[0])
        assert_allclose(found, expected, rtol=0.04, atol=0)


def test_a_beam_off_the_axis_is_pointed_out(tmp_path):
    columns = gaussian()
    columns["position/x"] += 3e-3
    source = write_species(tmp_path / "in.h5", columns)
    assert "unless --center" in density(tmp_path, "radial", source).text
    assert "unless --center" not in density(tmp_path, "radial", source, "--center").text
