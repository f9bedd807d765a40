"""What "auto" must keep (waves, faint regions, more bunches) and not invent (spikes, combs).

The references are the analytic densities from which the particles are drawn.
"""

import numpy as np
import pytest
from density_beams import BEAMS, normal, relative_error
from numpy.testing import assert_allclose

import openpmd_axikde as ak


def midpoints(count, low=0.0, high=1.0):
    return low + (high - low) * (np.arange(count) + 0.5) / count


def draw(shape, count, rng):
    """r and z of a unit Gaussian, or of a cylinder with r < 2 and |z| < 2."""
    if shape == "gaussian":
        return rng.rayleigh(size=count), rng.normal(size=count)
    return 2 * np.sqrt(rng.random(count)), rng.uniform(-2, 2, count)


def exact(shape, r, z):
    if shape == "gaussian":
        return normal(r, 1) * normal(z, 1) / np.sqrt(2 * np.pi)
    return (r < 2) * (np.abs(z) < 2) / (16 * np.pi)


def on_a_line(r, z, **more):
    return {"x": r, "y": 0.0, "z": z, **more}


@pytest.mark.parametrize("shape", ["gaussian", "cylinder"])
@pytest.mark.parametrize(
    ("k_r", "k_z"), [(0, 3), (0, 10), (0, 20), (0, 150), (10, 0), (20, 0), (60, 0), (8, 8)]
)
def test_a_wave_eight_deviations_above_the_shot_noise_is_kept(shape, k_r, k_z):
    count, points = 100_000, np.ix_(midpoints(400, 0, 4), midpoints(1200, -4, 4))
    volumes = 2 * np.pi * points[0] * (4 / 400) * (8 / 1200)
    kept = []
    for seed in range(3):
        rng = np.random.default_rng(seed)

        def wave(r, z, phase=seed):
            return np.cos(k_r * r + k_z * z + phase)

        r, z = draw(shape, 2 * count, rng)
        chosen = 2 * rng.random(2 * count) < 1 + 8 * np.sqrt(2 / count) * wave(r, z)
        found = ak.Density(on_a_line(r[chosen], z[chosen]), "r z")(*points)
        ours, smooth = (np.sum(d * wave(*points) * volumes) for d in (found, exact(shape, *points)))
        kept.append((ours - smooth) / (wave(r, z)[chosen].mean() - smooth))
    assert 0.8 < np.mean(kept) < 1.15


@pytest.mark.parametrize("seed", [0, 1022])
def test_chance_rings_in_a_smooth_beam_are_not_kept(seed):
    """In these draws shot noise comes near to a ring or a wave, which would cost 3e-4 or more."""
    beam = BEAMS["magnetised"]
    found = ak.phase_space_density(*beam.sample(50_000, seed), beam.r, beam.rp)
    assert relative_error(found, beam.phase_space()) < 1.5e-4


def test_equal_weights_give_what_nearly_equal_ones_do():
    rng, axes = np.random.default_rng(0), (midpoints(40, 0, 3), midpoints(40, -3, 3))
    r, z = draw("cylinder", 5000, rng)
    equal, nearly = (
        ak.Density(on_a_line(r, z, weights=rng.normal(1, spread, len(r))), "r z").on_grid(*axes)
        for spread in (0, 1e-7)
    )
    assert_allclose(equal, nearly, rtol=0, atol=1e-3 * equal.max())


def test_strong_microbunching_is_resolved_unless_the_resolution_forbids_it():
    rng, k = np.random.default_rng(0), 100
    r, z = draw("gaussian", 200_000, rng)
    chosen = 2 * rng.random(len(z)) < 1 + np.cos(k * z)
    particles, places = on_a_line(r[chosen], z[chosen]), np.linspace(-2, 2, 2001)
    smooth = exact("gaussian", 0.5, places)
    found = ak.Density(particles, "r z")(0.5, places)
    assert relative_error(found, smooth * (1 + np.cos(k * places))) < 0.02
    found = ak.Density(particles, "r z", resolution={"z": 0.1})(0.5, places)
    assert relative_error(found, smooth) < 0.02


@pytest.mark.parametrize("shape", ["gaussian", "cylinder"])
def test_three_hundred_particles_make_no_spike(shape):
    axes = np.linspace(0, 2.5, 65), np.linspace(-2.5, 2.5, 257)
    for seed in range(40):
        density = ak.Density(on_a_line(*draw(shape, 300, np.random.default_rng(seed))), "r z")
        assert density.on_grid(*axes).max() < 2 * exact(shape, 0, 0)


def test_a_faint_axis_keeps_its_density():
    rng = np.random.default_rng(0)
    r, z = draw("cylinder", 130_000, rng)
    chosen = (r > 1) | (rng.random(len(r)) < 0.1)
    found = ak.Density(on_a_line(r[chosen], z[chosen]), "r z")(0, np.linspace(-1.5, 1.5, 31))
    truth = 0.1 * exact("cylinder", 0, 0) / 0.775
    assert_allclose(found, truth, rtol=0.4, atol=0)
    assert_allclose(found.mean(), truth, rtol=0.15, atol=0)


@pytest.mark.parametrize("distance", [10, 30, 100, 1e5])
@pytest.mark.parametrize(("share", "size", "bridge"), [(0.3, 1, 0), (0.05, 0.1, 0), (0.5, 1, 0.03)])
def test_a_distant_second_bunch_keeps_its_peak(distance, share, size, bridge):
    rng, count = np.random.default_rng(1), 200_000
    r, z = draw("gaussian", count, rng)
    second, between = int(share * count), int(bridge * count)
    r[:second], z[:second] = size * r[:second], distance + size * z[:second]
    z[second : second + between] = rng.uniform(0, distance, between)
    peaks = exact("gaussian", 0, 0) * np.array([1 - share - bridge, share / size**3])
    assert_allclose(ak.Density(on_a_line(r, z), "r z")(0, [0, distance]), peaks, rtol=0.1, atol=0)


def test_the_plateau_between_two_horns_has_no_seam():
    rng = np.random.default_rng(0)
    z = np.concatenate(
        [rng.random(50_000), *rng.normal([[0], [1]], [[0.01], [0.003]], (2, 25_000))]
    )
    density = ak.Density(on_a_line(rng.rayleigh(size=len(z)), z), "r z")
    found = density(1, np.linspace(0.1, 0.9, 801))
    assert_allclose(found, 0.5 * np.exp(-0.5) / (2 * np.pi), rtol=0.15, atol=0)


def lattice(kind):
    """x, y, z and the weights of the cylinder."""
    if kind == "cartesian":
        x, y, z = (each.ravel() for each in np.meshgrid(*[midpoints(41, -2, 2)] * 3))
        inside = x * x + y * y < 4
        return x[inside], y[inside], z[inside], np.ones(inside.sum())
    levels = midpoints(64, 0, 2), midpoints(128, -2, 2), midpoints(4, 0, 2 * np.pi)
    r, z, angle = (each.ravel() for each in np.meshgrid(*levels))
    r, weights = (r, r) if kind == "rings" else (np.sqrt(2 * r), np.ones(len(r)))
    return r * np.cos(angle), r * np.sin(angle), z, weights


@pytest.mark.parametrize("kind", ["rings", "rings of equal area", "cartesian"])
def test_a_lattice_comes_out_no_worse_than_with_filtered_cic(kind):
    x, y, z, weights = lattice(kind)
    density = ak.Density({"x": x, "y": y, "z": z, "weights": weights}, "r z")
    for points in (33, 129):
        grid = ak.Grid(2.4, -2.4, 2.4, points, 2 * points - 1)
        truth = exact("cylinder", grid.r[:, None], grid.z)
        filtered = ak.deposit(x, y, z, weights / weights.sum(), grid, "cic-filtered")
        found, inner = density.on_grid(grid.r, grid.z), np.ix_(grid.r < 1.8, np.abs(grid.z) < 1.8)
        for part in (inner, ...):
            errors = [relative_error(each[part], truth[part]) for each in (found, filtered)]
            assert errors[0] < errors[1]


def test_a_fine_lattice_of_weighted_rings_is_flat_up_to_the_axis():
    """Its inner rings are so light that a sample drawn by weight misses them."""
    r = np.tile(np.repeat(midpoints(200, 0, 2), 4), 300)
    found = ak.radial_density(r, 0, np.linspace(0, 1.8, 181), weights=r)
    assert_allclose(found, 1 / (4 * np.pi), rtol=0.01, atol=0)


@pytest.mark.parametrize(("rings", "jitter"), [(30, 1e-3), (64, 3e-3), (200, 1e-2)])
def test_rings_that_have_barely_moved_give_a_flat_disc(rings, jitter):
    weights = np.tile(np.repeat(midpoints(rings, 0, 2), 4), 300)
    r = np.random.default_rng(0).normal(weights, jitter * 2 / rings)
    found = ak.radial_density(r, 0, np.linspace(0, 1.8, 300), weights=weights)
    assert_allclose(found, 1 / (4 * np.pi), rtol=0.05, atol=0)


def test_a_diverging_lattice_stays_as_thin_as_it_is():
    x, y, _, weights = lattice("rings")
    xp, yp = 3 * np.array([x, y]) + np.random.default_rng(0).normal(0, 1e-3, (2, len(x)))
    density = ak.Density({"x": x, "y": y, "xp": xp, "yp": yp, "weights": weights}, "r rp")
    assert_allclose(density(1, 3), normal(0, 1e-3) / (4 * np.pi), rtol=0.1, atol=0)
