"""The estimator with a given bandwidth, against direct sums of the paper's kernels."""

import numpy as np
import pytest
from density_beams import BEAMS, SHEARED, normal
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import openpmd_axikde as ak

H_R, H_RP, H_Z = 0.2, 0.06, 0.3


def polar(x, y, xp, yp, h_r=H_R, h_rp=H_RP):
    """r, r′ and θ′ in units of the bandwidths."""
    r = np.hypot(x, y)
    return r / h_r, (x * xp + y * yp) / r / h_rp, (x * yp - y * xp) / r**2 * h_r / h_rp


def assert_within_a_thousandth_of_the_peak(found, expected):
    assert_allclose(found, expected, rtol=0, atol=1e-3 * expected.max())


@pytest.fixture(scope="module")
def particles():
    rng = np.random.default_rng(1)
    named = dict(zip(["x", "y", "xp", "yp"], SHEARED.sample(150, 0), strict=True))
    return named | {"z": 12 + rng.normal(size=150), "weights": rng.exponential(size=150)}


def transverse(particles):
    return [particles[name] for name in ("x", "y", "xp", "yp")]


@given(st.floats(1e-6, 40), st.floats(-40, 40), st.floats(-40, 40))
def test_a_lone_particle_gives_the_kernel(radius, radial, tangential):
    r = np.abs(radius + np.linspace(-3.3, 3, 15))
    rp = np.linspace(-1, 1, 201) * (np.hypot(radial, tangential) + 3)
    found = ak.phase_space_density(radius, 0, radial, tangential, r, rp, bandwidth=1)
    expected = ak.reduced_kernel(r[:, None], rp, radius, radial, tangential / radius)
    assert_within_a_thousandth_of_the_peak(found, expected)
    found = ak.radial_density(radius, 0, r, bandwidth=1)
    assert_within_a_thousandth_of_the_peak(found, ak.radial_kernel(r, radius))


@pytest.mark.parametrize("name", ["sheared (the paper's)", "magnetised", "core and halo"])
@pytest.mark.parametrize("widths", [(H_R, H_RP), (0.03, 0.5), (2.0, 0.02), (0.004, 0.002)])
def test_phase_space_at_uneven_points_over_part_of_the_beam(name, widths):
    x, y, xp, yp = BEAMS[name].sample(100, 2)
    weights = np.linspace(0, 2, 100)
    radii, slopes, _ = polar(x, y, xp, yp, 1, 1)
    r, rp = radii[-14:], slopes[-12:]  # on particles, so that even a narrow kernel is met
    samples = polar(x, y, xp, yp, *widths)
    kernels = ak.reduced_kernel(r[:, None, None] / widths[0], rp[:, None] / widths[1], *samples)
    expected = kernels @ weights / (weights.sum() * widths[0] ** 2 * widths[1])
    found = ak.phase_space_density(x, y, xp, yp, r, rp, weights, widths)
    assert_within_a_thousandth_of_the_peak(found, expected)


@pytest.mark.parametrize("count", [50, 300_000])
@pytest.mark.parametrize("r", [[0, 0.05, 0.4, 0.41], [2.5, 1.0, 1.1]])
def test_radial_density(count, r):
    x, y, *_ = BEAMS["uniform disc"].sample(count, 3)
    expected = ak.radial_kernel(np.c_[r] / H_R, np.hypot(x, y) / H_R).mean(axis=1) / H_R**2
    assert_within_a_thousandth_of_the_peak(ak.radial_density(x, y, r, bandwidth=H_R), expected)


@pytest.mark.parametrize("with_z", [False, True])
@pytest.mark.parametrize("space", ["r", "r rp", "r rp thetap"])
@pytest.mark.parametrize("widening", [0.3, 3])
def test_every_space_at_scattered_points(particles, space, with_z, widening):
    h_r, h_rp, h_z = widening * np.array([H_R, H_RP, H_Z])
    samples = polar(*transverse(particles), h_r, h_rp)
    rng = np.random.default_rng(4)
    r, rp, thetap = (values[:, None] for values in samples)
    r, rp = np.abs(r + rng.normal(size=r.shape)), rp + rng.normal(size=r.shape)
    z = particles["z"] + h_z * rng.normal(size=len(r))
    kernels, points, widths = {
        "r": lambda: (ak.radial_kernel(r, samples[0]), [r * h_r], [h_r]),
        "r rp": lambda: (
            ak.reduced_kernel(r, rp, *samples) / h_rp,
            [r * h_r, rp * h_rp],
            [h_r, h_rp],
        ),
        "r rp thetap": lambda: (
            ak.full_kernel(r, rp, thetap, *samples) / h_rp**2,
            [r * h_r, rp * h_rp, thetap * h_rp / h_r],
            [h_r, h_rp],
        ),
    }[space]()
    if with_z:
        kernels = kernels * normal(z[:, None] - particles["z"], h_z)
        space, points, widths = space + " z", [*points, z[:, None]], [*widths, h_z]
    expected = np.average(kernels, axis=1, weights=particles["weights"]) / h_r**2
    found = ak.Density(particles, space, widths)(*points)
    assert_within_a_thousandth_of_the_peak(found[:, 0], expected)


def test_four_dimensions_on_the_mesh(particles, monkeypatch):
    arguments = particles, "r rp thetap z", (2.0, 1.0, 3.0)
    axes = [0.3, 1.0], [-0.2, 0.5], [0.0, 0.4], [11.5, 12.0]
    direct = ak.Density(*arguments).on_grid(*axes)
    monkeypatch.setattr("openpmd_axikde.density.exact._NODE_COST", 0.0)
    binned = ak.Density(*arguments).on_grid(*axes)
    assert not np.array_equal(binned, direct)
    assert_within_a_thousandth_of_the_peak(binned, direct)


def test_later_calls_give_the_same_values_whatever_came_before(particles):
    density = ak.Density(particles, "r rp", (H_R, H_RP))
    first = density(1.0, 0.4)
    wide = density.on_grid([0.0, 1.0, 3.0], [-1.0, 0.4])
    assert_allclose([wide[1, 1], density(1.0, 0.4)], first, rtol=1e-12, atol=0)


def test_a_far_outlier_and_far_points_are_harmless(particles):
    x, y, xp, yp = transverse(particles)
    r, rp = [0, 1, 1e6, 1e300], [0.3, -1e9]
    clean = ak.phase_space_density(x, y, xp, yp, r[:2], rp[:1], bandwidth=(H_R, H_RP))
    spoiled = [np.append(column, 1e3) for column in (x, y, xp, yp)]
    found = ak.phase_space_density(*spoiled, r, rp, bandwidth=(H_R, H_RP))
    assert_within_a_thousandth_of_the_peak(found[:2, :1], clean * 150 / 151)
    assert_array_equal(found[2:], 0)


def test_scotts_rule_uses_cartesian_sizes_and_the_effective_count(particles):
    x, y, xp, yp = transverse(particles)
    weights = particles["weights"]
    factor = (weights.sum() ** 2 / (weights**2).sum()) ** (-1 / 7)
    sizes = [np.average((a**2 + b**2) / 2, weights=weights) ** 0.5 for a, b in ((x, y), (xp, yp))]
    found = ak.Density(particles, "r rp", "scott").bandwidth
    assert_allclose(found, factor * np.array(sizes), rtol=1e-12, atol=0)


def test_a_bandwidth_in_the_wrong_unit_is_refused(particles):
    with pytest.raises(ValueError, match="check its unit"):
        ak.Density(particles, "r rp", (H_R, 1e-9))
