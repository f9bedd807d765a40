"""`--fields` and the default mesh, against the exact fields of Gaussian bunches."""

from dataclasses import replace

import numpy as np
import pytest
from exact_fields import gaussian_gradient
from numpy.testing import assert_allclose
from scipy.constants import c, e, m_e

import openpmd_axikde as ak

CHARGE = -1e-10


def bunch(sizes=(1e-3, 1e-3, 1e-3), u=10.0, count=100_000, seed=0):
    x, y, z = np.random.default_rng(seed).normal(0, np.reshape(sizes, (3, 1)), (3, count))
    particle = {"px": 0, "py": 0, "pz": u * m_e * c, "charge": -e, "mass": m_e}
    return ak.Beam(x=x, y=y, z=z, t=0, weight=CHARGE / -e / count, **particle)


def exact(points, sizes=(1e-3, 1e-3, 1e-3), u=10.0):
    return gaussian_gradient(points, CHARGE, sizes, np.hypot(1, u)) / [[1], [1], [1 + u * u]]


def errors(result, points, truth):
    """Of the transverse and of the longitudinal electric field, relative and rms."""
    x, y = points[:2] - np.reshape(result.origin.centre, (2, 1))
    found = result.fields.at(x, y, points[2])[0]
    return [np.linalg.norm((found - truth)[k]) / np.linalg.norm(truth[k]) for k in ([0, 1], 2)]


def places(beam):
    return np.array([beam.x, beam.y, beam.z])[:, :2000]


@pytest.mark.parametrize(("aspect", "limit"), [(1, 0.015), (2, 0.02), (4, 0.025), (10, 0.05)])
def test_a_tilted_oval_bunch_off_the_axis(aspect, limit):
    sizes = 1e-3, 1e-3 / aspect, 1e-3
    upright, turn = bunch(sizes), np.array([[0.8, -0.6, 0], [0.6, 0.8, 0], [0, 0, 1]])
    x, y, _ = turn @ [upright.x, upright.y, upright.z]
    beam = replace(upright, x=x + 5e-3, y=y)
    truth = turn @ exact(places(upright), sizes)
    assert errors(ak.deposit(beam, fields=True), places(beam), truth)[0] < limit


def test_a_beam_too_flat_for_the_modes_is_refused():
    with pytest.raises(ValueError, match="SpaceCharge"):
        ak.deposit(bunch((1e-3, 1e-5, 1e-3), count=5000), fields=True)


def test_two_energy_groups():
    slow, fast = bunch(u=2.0), bunch(u=200.0, seed=1)
    result = ak.deposit(ak.Beam.join([slow, fast]), fields=True)
    truth = exact(places(slow), u=2.0) + exact(places(slow), u=200.0)
    assert_allclose(result.gammas, np.hypot(1, [2, 200]), rtol=1e-6, atol=0)
    assert max(errors(result, places(slow), truth)) < 0.04


@pytest.mark.parametrize(
    ("count", "shift", "kept"),
    [
        (10_000, (0, 0.1), True),
        (10_000, (0, 30.0), False),
        (10_000, (1.0, 0), False),
        (3, (0, 1.0), False),
    ],
)
def test_a_satellite_costs_neither_resolution_nor_gamma(count, shift, kept):
    main, other = bunch(), bunch(u=1e3, count=count, seed=1)
    other = replace(other, x=other.x + shift[0], z=other.z + shift[1], weight=main.weight[0])
    result = ak.deposit(ak.Beam.join([main, other]), fields=True)
    assert result.reports[0].outside_count == (0 if kept else count)
    assert max(result.grid.dr, result.grid.dz) < 1.5e-4
    assert max(errors(result, places(main), exact(places(main)))) < 0.04


@pytest.mark.parametrize(
    ("shift", "u", "limits"),
    [
        ((0, 0.02), 0.1, {"z_range": (-5e-3, 5e-3)}),
        ((0.012, 0), 10.0, {"r_max": 5e-3}),
        ((0.03, -0.04), 0.5, {"r_max": 5e-3, "z_range": (-5e-3, 5e-3)}),
        ((1.0, 0), 10.0, {}),
        ((0, 30.0), 1e9, {}),
    ],
)
def test_a_satellite_beyond_the_mesh_adds_its_field(shift, u, limits):
    main, other = bunch(), bunch(u=u, count=10_000, seed=1)
    centre, share = np.array([[shift[0]], [0], [shift[1]]]), 1.0 if limits else 0.1
    other = replace(other, x=other.x + shift[0], z=other.z + shift[1], weight=share * other.weight)
    result = ak.deposit(ak.Beam.join([main, other]), fields=True, modes=5, **limits)
    assert result.reports[0].outside_count >= 10_000
    shifted = replace(main, x=main.x - result.origin.centre[0], y=main.y - result.origin.centre[1])
    alone = ak.deposit(shifted, result.grid, fields=True, modes=5)
    added = result.fields.at(*places(shifted))[0] - alone.fields.at(*places(shifted))[0]
    truth = share * exact(places(main) - centre, u=u)
    noise = 1e-6 * np.linalg.norm(exact(places(main)))  # the density is in single precision
    assert np.linalg.norm(added - truth) < 0.03 * np.linalg.norm(truth) + noise


@pytest.mark.parametrize("limits", [{"r_max": 5e-3}, {"z_range": (0, 5e-3)}, {"r_max": 2e-3}])
def test_limits_that_cut_the_beam_leave_the_fields_inside_as_they_are(limits):
    main, other = bunch(u=1.0), bunch(u=1.0, seed=1)
    result = ak.deposit(
        ak.Beam.join([main, replace(other, x=other.x + 0.01)]), fields=True, center=False, **limits
    )
    points, grid = places(main), result.grid
    points = points[:, (np.hypot(*points[:2]) < grid.r_max) & (points[2] > grid.z_min)]
    truth = exact(points, u=1.0) + exact(points - [[0.01], [0], [0]], u=1.0)
    assert max(errors(result, points, truth)) < 0.03


def test_the_viewer_draws_the_modes_as_the_picture_does(tmp_path):
    viewer = pytest.importorskip("openpmd_viewer")
    result = ak.deposit(bunch((2e-3, 1e-3, 1e-3), count=20_000), (33, 33), modes=7)
    result.write(tmp_path / "rho.h5")
    series = viewer.OpenPMDTimeSeries(str(tmp_path))
    wide, narrow = (series.get_field("rho", iteration=0, theta=t)[0] for t in (0, np.pi / 2))
    drawn = result.picture().panels[0].colour.values.T
    assert_allclose(
        np.delete(wide, 32, axis=0).clip(max=0), drawn, rtol=0, atol=1e-12 * abs(wide).max()
    )
    sizes = [np.cov(result.grid.r**2, aweights=abs(a[33:, 16])) for a in (wide, narrow)]
    assert sizes[0] > 4 * sizes[1]
