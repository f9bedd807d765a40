"""Results from Python: their pictures, and what they say of themselves."""

import shutil

import numpy as np
import pytest
from matplotlib.colors import LogNorm
from numpy.testing import assert_allclose
from particle_files import EXAMPLES, run
from PIL import Image

import openpmd_axikde as ak
from openpmd_axikde.plot.panels import fitted_view, shared_views

CALLS = [ak.info, ak.history, ak.slices, ak.deposit, ak.density_map, ak.longitudinal_density]


@pytest.mark.parametrize("call", CALLS)
def test_each_call_takes_a_beam_and_shows_itself(call, tmp_path):
    path = EXAMPLES / "distgen_fixed_z.h5"
    result = call(ak.read_beam(path), select="x < 1 mm")
    assert list(result.lines())[-1] == list(call(path, select="x < 1 mm").lines())[-1]
    assert result._repr_png_().startswith(b"\x89PNG")
    assert result._repr_html_().count("<") == 3  # the selection's "<" stays text
    result.write(tmp_path / ("out.csv" if hasattr(result, "table") else "out.h5"))
    assert len(list(tmp_path.iterdir())) == 1


def test_one_iteration_of_the_viewer(wakefield):
    series = pytest.importorskip("openpmd_viewer").OpenPMDTimeSeries(str(wakefield[0]))
    for result in (ak.deposit(series, iteration=20), ak.deposit((series, 20))):
        assert (result.origin.iteration, result.reports[0].count) == (20, 20_000)
    with pytest.raises(ValueError, match="overwrite the input"):
        result.write(wakefield[0] / "data_0.h5")


def test_the_view_fits_a_witness_inside_its_halo(wakefield):
    # A fifth of these particles are plasma, up to 100 times further out than the witness.
    figure = ak.deposit(wakefield[0], select="r < 0.5 mm and 299.9 mm < z < 300.1 mm").plot()
    axes, bar = figure.axes
    assert figure.get_suptitle().endswith("iteration 30, t = 30 ps")
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("z − z₀ (µm),   z₀ = 300 mm", "r (µm)")
    assert bar.get_ylabel().startswith("−ρ (")
    assert 20 < axes.get_ylim()[1] < 60


@pytest.mark.parametrize("limits", [(-1.0, -1e-3), (1e-3, 1.0)])
def test_a_logarithmic_scale_with_given_limits(wakefield, limits):
    axes, bar = ak.deposit(wakefield[0], select="uz > 10").plot(log=True, clim=limits).axes
    norm = axes.images[0].norm
    assert (isinstance(norm, LogNorm), bar.get_ylabel()) == (True, "−ρ (C/m³)")
    assert_allclose([norm.vmin, norm.vmax], [1e-3, 1], rtol=1e-12, atol=0)


def test_shared_views_follow_the_bunch_and_hold_every_frame(wakefield):
    frames = ak.deposit(wakefield[0], iteration="all", select="uz > 50", select_at=30)
    own = [fitted_view(frame.picture().panels[0], log=False) for frame in frames]
    shared = shared_views(own, moving=True)
    assert len({(view.y, view.colour) for view in shared}) == 1
    assert_allclose([view.middle for view in shared], [0, 0.1, 0.2, 0.3], rtol=0, atol=5e-6)
    assert_allclose([np.ptp(view.x) for view in shared], np.ptp(shared[0].x), rtol=1e-9, atol=0)
    assert shared[0].colour[0] == min(view.colour[0] for view in own)


@pytest.mark.parametrize("name", ["movie.gif", "movie.mp4", "frame_%T.png"])
def test_a_series_of_pictures(wakefield, tmp_path, name):
    options = "--select", "uz > 10", "--shared", "--log", "--plot", tmp_path / name
    done = run("deposit", wakefield[0], *options)
    if name == "movie.mp4" and not shutil.which("ffmpeg"):
        assert (done.stdout, "needs the program ffmpeg" in done.stderr) == ("", True)
        return
    assert "Skipped iteration 0" in done.stderr
    assert len(list(tmp_path.iterdir())) == (3 if "%T" in name else 1)
    if name == "movie.gif":
        with Image.open(tmp_path / name) as movie:
            assert movie.n_frames == 3


def test_the_meshes_are_kept_when_a_picture_fails(wakefield, tmp_path, monkeypatch):
    def full_disk(figure, path):
        raise OSError(28, "No space left on device", str(path))

    monkeypatch.setattr("openpmd_axikde.plot.style.save_figure", full_disk)
    done = run("deposit", wakefield[0], "-o", tmp_path / "rho.h5", "--plot", tmp_path / "%T.png")
    assert (done.exit_code, "0.png" in done.stderr, done.stdout.count("Iteration")) == (1, True, 4)
    assert [path.name for path in tmp_path.iterdir()] == ["rho.h5"]


def test_iterations_without_a_chosen_particle_are_drawn_empty(wakefield, tmp_path):
    frames = ak.info(wakefield[0], iteration="all", select="10 < uz < 50")  # in 10 and 20 only
    assert "<img" in frames[0]._repr_html_()
    assert [axes.get_title() for axes in frames.plot().axes] == ["no particles"]
    frames.plot(tmp_path / "movie.gif")
    with Image.open(tmp_path / "movie.gif") as movie:
        assert movie.n_frames == 4
