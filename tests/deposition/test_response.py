"""What a simulation needs of the deposit: a linear response, and no artefacts.

A response is measured by depositing the same particles with and without a perturbation of their
charges, and comparing the difference with the perturbation itself.
"""

import beams
import numpy as np
import pytest

import openpmd_axikde as ak

GRID = beams.mesh(65, 257)
FINE = beams.mesh(129, 257)
both_settings = pytest.mark.parametrize("bandwidth", ["auto", "snapshot"])


def kept(particles, wave, amplitude, bandwidth="auto", grid=GRID):
    """The share of the perturbation amplitude·wave(r, z) of the density that the deposit shows."""
    x, y, z = particles
    pattern = wave(np.hypot(x, y), z)
    step = ak.Depositor(grid, bandwidth=bandwidth)
    change = step(x, y, z, 1 + amplitude * pattern) - step(x, y, z, 1.0)
    on_mesh = wave(grid.r[:, None], grid.z)
    return (change * grid.volumes * on_mesh).sum() / (amplitude * pattern @ pattern)


def cosine(cells, grid=GRID):
    return lambda r, z: np.cos(2 * np.pi * z / (cells * grid.dz) + 0.4) + 0 * r


@pytest.mark.parametrize("start", ["random", "Halton"])
@pytest.mark.parametrize("count", [5000, 100_000])
@pytest.mark.parametrize("shape", ["Gaussian", "uniform cylinder", "hollow", "core and halo"])
def test_a_wave_far_under_the_noise_is_kept(shape, count, start):
    particles = beams.sample(shape, count, 1, start)
    for cells, least in ((8, 0.8), (16, 0.95), (50, 0.95)):
        assert least < kept(particles, cosine(cells), 1e-3) < 1.1


@pytest.mark.parametrize("shape", ["Gaussian", "uniform cylinder"])
@pytest.mark.parametrize(("order", "cells"), [(1, 16), (1, 32), (1, np.inf), (2, 48), (2, np.inf)])
def test_breathing_and_hollowing_modes_feel_their_force(shape, order, cells):
    """The modes are the polynomials in r² that are orthogonal under the beam's own profile."""

    def mode(r, z):
        if shape == "Gaussian":
            return np.polynomial.Laguerre.basis(order)(r**2 / 2) * cosine(cells)(r, z)
        return np.polynomial.Legendre.basis(order)(2 * (r / 2.02) ** 2 - 1) * cosine(cells)(r, z)

    x, y, z = beams.sample(shape, 30_000, 2)
    pattern, step = 1e-3 * mode(np.hypot(x, y), z), ak.Depositor(GRID)
    change = step(x, y, z, 1 + pattern) - step(x, y, z, 1.0)
    found, linear = (
        ak.space_charge_fields(rho, GRID).gather(x, y, z)[0]
        for rho in (change, ak.deposit(x, y, z, pattern, GRID, "cic"))
    )
    assert 0.8 < found @ linear / (linear @ linear) < 1.5


@pytest.mark.parametrize("signs", [(1, 1), (1, -1)])
def test_a_plasma_on_a_periodic_mesh_keeps_its_wave(signs):
    grid = ak.Grid(1.0, 0.0, 2.0, 17, 65, periodic_z=True)
    r, z = np.random.default_rng(0).random((2, 20_000))
    r, z, q = np.sqrt(r), 2 * z, np.resize(signs, len(z))
    wave, step = cosine(16, grid), ak.Depositor(grid)
    change = step(r, None, z, q + 1e-3 * wave(r, z)) - step(r, None, z, q)
    found = (change * grid.volumes * wave(0, grid.z)).sum() / (1e-3 * (wave(r, z) ** 2).sum())
    assert found == pytest.approx(0.98, abs=0.03)
    assert step.report.shortest_wavelength == 8 * grid.dz


@pytest.mark.parametrize(
    ("scheme", "bandwidth"), [("cic", "auto"), ("cic-filtered", "auto"), ("axikde", 0.1)]
)
def test_the_report_gives_the_wave_that_keeps_four_fifths(scheme, bandwidth):
    x, y, z = beams.sample("Gaussian", 100_000, 0, "Halton")
    step = ak.Depositor(GRID, scheme, bandwidth)
    plain = step(x, y, z, 1.0)
    k = 2 * np.pi / step.report.shortest_wavelength
    change = (step(x, y, z, 1 + np.cos(k * z)) - plain) * GRID.volumes
    assert change.sum(axis=0) @ np.cos(k * GRID.z) / (len(z) / 2) == pytest.approx(0.81, abs=0.015)


@pytest.mark.parametrize("shape", ["Gaussian", "uniform cylinder"])
@pytest.mark.parametrize("cells", [6, 11, 16, 40])
def test_a_snapshot_keeps_a_wave_that_stands_out_in_the_whole_beam(shape, cells):
    count = 50_000
    amplitude = 8 * np.sqrt(2 / count)  # √(2/N) is the shot noise of a wave's amplitude
    samples = (beams.sample(shape, count, seed) for seed in range(8))
    # The noise at the wave's own length comes through with it, so one share scatters by an eighth.
    assert np.mean([kept(p, cosine(cells), amplitude, "snapshot") for p in samples]) > 0.8


@both_settings
@pytest.mark.parametrize("count", [300, 1000])
@pytest.mark.parametrize("grid", [FINE, ak.Grid(2.2, -1.9, 1.9, 129, 257)], ids=["wide", "tight"])
def test_few_particles_give_no_spike(bandwidth, count, grid):
    truth, step = 1 / (np.pi * 2.02**2 * 2 * 1.74), ak.Depositor(grid, bandwidth=bandwidth)
    for seed in range(60):
        r, z = np.random.default_rng(seed).random((2, count))
        assert step(2.02 * np.sqrt(r), None, 1.74 * (2 * z - 1), 1 / count).max() < 3 * truth


@both_settings
@pytest.mark.parametrize("core", [0.05, 0.1])
def test_a_faint_axis_keeps_its_density(bandwidth, core):
    found = []
    for seed in range(4):
        r, z, chance = np.random.default_rng(seed).random((3, 150_000))
        r = 2 * np.sqrt(r)
        taken = (r > 1) | (chance < core)
        rho = ak.deposit(r[taken], 0, 4 * z[taken] - 2, 1.0, FINE, bandwidth=bandwidth)
        found.append(rho[0, np.abs(FINE.z) < 1.5].mean() / (core * len(r) / (16 * np.pi)))
    assert np.mean(found) == pytest.approx(1, abs=0.3)


@both_settings
@pytest.mark.parametrize("distance", [30, 100])
def test_a_distant_second_bunch_keeps_its_peak(bandwidth, distance):
    x, y, z = np.random.default_rng(0).normal(size=(3, 200_000))
    z[:60_000] += distance
    grid = ak.Grid(6.0, -6.0, distance + 6.0, 49, 5 * (distance + 12) + 1)
    rho = ak.deposit(x, y, z, 1.0, grid, bandwidth=bandwidth)
    assert rho[:, grid.z > 15].max() == pytest.approx(60_000 / (2 * np.pi) ** 1.5, rel=0.1)


@pytest.mark.parametrize(("bandwidth", "light"), [("auto", 1e-3), ("snapshot", 0.03)])
def test_a_witness_of_light_particles_keeps_its_peak(bandwidth, light):
    x, y, z = np.random.default_rng(0).normal(size=(3, 60_000)) * np.repeat([0.8, 0.25], 30_000)
    z += np.repeat([1.8, -3.5], 30_000)
    rho = ak.Depositor(FINE, bandwidth=bandwidth)(x, y, z, np.repeat([1, light], 30_000))
    peak = 30_000 * light / (2 * np.pi) ** 1.5 / 0.25**3
    assert rho[:, FINE.z < -3].max() == pytest.approx(peak, rel=0.15)


def lattice(kind):
    """A cylinder of unit radius, length 2 and density."""
    if kind == "Cartesian":
        x, y, z = (a.ravel() for a in np.meshgrid(*[(np.arange(60) + 0.5) / 30 - 1] * 3))
        inside = x * x + y * y < 1
        return x[inside], y[inside], z[inside], np.full(inside.sum(), 30.0**-3)
    rings, slices, angles = (np.arange(n) + 0.5 for n in (32, 64, 4))
    r = np.sqrt(rings / 32) if kind == "equal rings" else rings / 32
    r, z, angle = (a.ravel() for a in np.meshgrid(r, slices / 32 - 1, angles * np.pi / 2))
    q = np.ones_like(r) if kind == "equal rings" else r
    return r * np.cos(angle), r * np.sin(angle), z, q * (2 * np.pi / q.sum())


@both_settings
@pytest.mark.parametrize("kind", ["Cartesian", "equal rings", "weighted rings"])
@pytest.mark.parametrize("shape", [(23, 52), (33, 65), (49, 101), (90, 190), (129, 257)])
def test_a_lattice_is_no_worse_than_with_filtered_cic(bandwidth, kind, shape):
    particles = np.random.default_rng(0).permutation(lattice(kind), axis=1)
    grid = ak.Grid(1.1, -1.1, 1.1, *shape)
    inside = np.outer(grid.r < 0.85, np.abs(grid.z) < 0.85)
    ours, filtered = (
        np.sqrt(np.mean((ak.deposit(*particles, grid, scheme, bandwidth)[inside] - 1) ** 2))
        for scheme in ("axikde", "cic-filtered")
    )
    assert ours < 1.02 * filtered + 1e-4
