"""The "auto" estimator, against analytic densities."""

import numpy as np
import pytest
from density_beams import BEAMS, SHEARED, normal, relative_error
from numpy.testing import assert_allclose
from particle_files import EXAMPLES

import openpmd_axikde as ak

R, RP = SHEARED.r, SHEARED.rp


def named(columns, **more):
    return dict(zip(["x", "y", "xp", "yp"], columns, strict=True), **more)


def error(columns, beam=SHEARED, **options):
    return relative_error(ak.phase_space_density(*columns, R, RP, **options), beam.phase_space())


def test_ten_times_better_than_the_histogram_on_the_papers_beam():
    for seed in range(3):
        columns = SHEARED.sample(50_000, seed)
        histogram = ak.histogram_density(named(columns), r=R, rp=RP)
        assert error(columns) < relative_error(histogram, SHEARED.phase_space()) / 10


@pytest.mark.parametrize("name", BEAMS)
@pytest.mark.parametrize("count", [100, 3000, 100_000])
def test_better_than_scott_and_never_negative(name, count):
    beam = BEAMS[name]
    draws = [beam.sample(count, seed) for seed in range(4 if count < 10_000 else 1)]
    automatic = sum(error(columns, beam) for columns in draws)
    assert automatic < sum(error(columns, beam, bandwidth="scott") for columns in draws)
    assert ak.phase_space_density(*draws[0], 3 * R, 3 * RP).min() >= 0


@pytest.mark.parametrize("name", BEAMS)
def test_close_to_the_truth(name):
    beam = BEAMS[name]
    columns = beam.sample(100_000, 5)
    assert error(columns, beam) < 0.01
    assert relative_error(ak.radial_density(*columns[:2], R), beam.radial()) < 0.003


def test_a_beam_ten_thousand_times_thinner_than_it_is_tilted():
    x, y, _, _ = SHEARED.sample(50_000, 6)
    noise = 1e-4 * np.random.default_rng(6).normal(size=(2, len(x)))
    slope = 1 - 0.05 * (x * x + y * y)
    density = ak.Density(named([x, y, slope * x + noise[0], slope * y + noise[1]]), "r rp")
    offsets = np.linspace(-4e-4, 4e-4, 33)
    found = density(R[:, None], (R - 0.05 * R**3)[:, None] + offsets)
    assert relative_error(found, SHEARED.radial()[:, None] * normal(offsets, 1e-4)) < 0.003


def test_a_power_law_halo_is_followed_over_ten_decades():
    beam, r = BEAMS["heavy tails"], np.geomspace(0.01, 30, 8)
    assert_allclose(ak.radial_density(*beam.sample(300_000, 0)[:2], r), beam.radial(r), 0.3, 0)


def test_one_outlier_far_away_changes_nothing():
    columns = [np.append(column, 1e6) for column in SHEARED.sample(10_000, 7)]
    assert error(columns) < 0.003


def test_weights_that_grow_with_the_radius():
    rng = np.random.default_rng(8)
    r = rng.uniform(0, 5, 50_000)
    columns = r, 0, 0.6 * r - 0.1 * r**3 + 0.2 * rng.normal(size=len(r)), 0
    assert error(columns, weights=r * np.exp(-r * r / 2)) < 0.002


def test_a_few_particles_with_all_the_weight_are_found():
    padded = [np.concatenate([np.full(2_000_000, 50.0), c]) for c in SHEARED.sample(3000, 9)]
    assert error(padded, weights=np.arange(2_003_000) // 2_000_000) < 0.02


def test_copies_of_particles_are_not_taken_for_detail():
    for seed in range(3):
        assert error([np.tile(column, 8) for column in SHEARED.sample(3000, seed)]) < 0.01


def test_a_lattice_gives_a_flat_disc():
    rings = np.repeat(np.arange(0.025, 2, 0.05), 500)
    found = ak.radial_density(rings, 0, np.linspace(0, 1.7, 50), weights=rings)
    assert_allclose(found, 1 / (4 * np.pi), rtol=0.05, atol=0)


def test_a_chance_cluster_on_the_axis_makes_no_spike():
    beam = ak.read_beam(EXAMPLES / "distgen_fixed_z.h5")  # 13 particles within 30 µm, for 5.4
    assert_allclose(ak.radial_density(beam, [0, 3e-4]), 1 / (np.pi * 1e-6), rtol=0.05, atol=0)


def test_slices_whose_slope_changes_along_the_bunch():
    rng = np.random.default_rng(10)
    x, y, z, *noise = rng.normal(size=(5, 30_000))
    xp, yp = 0.3 * np.sin(z) * np.array([x, y]) + 0.05 * np.array(noise)
    particles, places = named([x, y, xp, yp], z=12 + 1e-6 * z), np.linspace(-2, 2, 9)
    truth = SHEARED.radial()[:, None] * normal(places, 1) * 1e6
    found = ak.Density(particles, "r z").on_grid(R, 12 + 1e-6 * places)
    assert relative_error(found, truth) < 0.003
    truth = truth[:, None] * normal(RP[:, None] - 0.3 * np.sin(places) * R[:, None, None], 0.05)
    found = ak.Density(particles, "r rp z").on_grid(R, RP, 12 + 1e-6 * places)
    assert relative_error(found, truth) < 0.005


@pytest.mark.parametrize("with_z", [False, True])
def test_angular_velocity_of_a_magnetised_beam(with_z):
    beam, r, spins = BEAMS["magnetised"], R[::4], np.linspace(1.5, 2.5, 11)
    particles = named(beam.sample(2000, 11), z=np.random.default_rng(11).normal(size=2000))
    truth = beam.phase_space(r)[..., None] * normal(r[:, None, None] * (spins - 2), 0.05)
    if with_z:
        found = ak.Density(particles, "r rp thetap z").on_grid(r, RP, spins, [0.5])[..., 0]
        truth = truth * normal(0.5, 1)
    else:
        found = ak.Density(particles, "r rp thetap").on_grid(r, RP, spins)
    assert relative_error(found, truth) < 0.02


@pytest.mark.parametrize(("count", "scatter"), [(10, 0.0), (10, 1.5), (40, 1.5)])
def test_a_handful_of_particles_or_a_few_heavy_ones_make_no_spike(count, scatter):
    rp = np.linspace(-3, 3, 41)
    truth = np.outer(np.exp(-R * R / 2) / (2 * np.pi), normal(rp, 1))
    errors = {"auto": 0.0, "scott": 0.0}
    for seed in range(40):
        rng = np.random.default_rng(seed)
        columns, weights = rng.normal(size=(4, count)), rng.lognormal(0, scatter, count)
        for rule in errors:
            found = ak.phase_space_density(*columns, R, rp, weights, rule)
            errors[rule] += relative_error(found, truth)
    assert errors["auto"] < 1.2 * errors["scott"]
