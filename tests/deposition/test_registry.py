import numpy as np
import pytest

import openpmd_axikde as ak
from openpmd_axikde.deposition import registry

GRID = ak.Grid(1.0, 0.0, 1.0, 4, 5, "cell")


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    monkeypatch.setattr(registry, "_schemes", dict(registry.BUILT_IN))


def histogram(r, z, q, grid):
    """Count by cell."""
    limits = (0, grid.r_max), (grid.z_min, grid.z_max)
    return np.histogram2d(r, z, grid.shape, limits, weights=q)[0]


def test_a_function_works_by_name_on_checked_particles():
    ak.register_scheme("histogram", histogram)
    particles = np.random.default_rng(0).uniform(-0.2, 1.2, (4, 500))
    step, reference = ak.Depositor(GRID, "histogram"), ak.Depositor(GRID, "ngp")
    np.testing.assert_allclose(step(*particles), reference(*particles), atol=1e-10)
    assert step.report.outside_count == reference.report.outside_count > 0
    assert "histogram" in ak.scheme_names()
    assert registry.scheme_summary("histogram") == "Count by cell."
    with pytest.raises(ValueError, match="NaN"):
        step(np.nan, 0, 0, 1)


def test_a_scheme_may_bring_only_a_smoother():
    def flat(binned, bandwidth):
        return ak.Smoothed(np.full(GRID.shape, binned.charge.sum() / np.pi))

    ak.register_scheme("flat", ak.Scheme(smooth=flat))
    np.testing.assert_allclose(ak.deposit(0.5, 0, 0.5, np.pi, GRID, "flat"), 1, atol=1e-14)


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="built in"):
        ak.register_scheme("cic", histogram)
    with pytest.raises(ValueError, match="Scheme or a function"):
        ak.register_scheme("three", 3)
    ak.register_scheme("turned", lambda *arguments: histogram(*arguments).T)
    with pytest.raises(ValueError, match=r"'turned' returned the shape \(5, 4\)"):
        ak.deposit(0.5, 0, 0.5, 1.0, GRID, "turned")


def test_a_broken_entry_point_harms_no_other_scheme(tmp_path, monkeypatch):
    info = tmp_path / "broken-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: broken\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[openpmd_axikde.schemes]\nbroken = not_there:scheme\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert {"broken", "cic"} <= set(ak.scheme_names())
    with pytest.raises(ValueError, match="'broken' does not load from not_there:scheme"):
        ak.Depositor(GRID, "broken")
