"""The deposit against direct sums and uniform beams."""

import numpy as np
import pytest
from scipy.special import i0e

import openpmd_axikde as ak

both_centerings = pytest.mark.parametrize("centering", ["node", "cell"])


def direct_sum(r, z, grid, h_r, h_z):
    """The paper's ring kernel times a Gaussian in z, for unit charges."""
    radii = grid.r[:, None]
    rings = np.exp(-0.5 * ((radii - r) / h_r) ** 2) * i0e(radii * r / h_r**2)
    bells = np.exp(-0.5 * ((grid.z[:, None] - z) / h_z) ** 2)
    return rings @ bells.T / ((2 * np.pi) ** 1.5 * h_r**2 * h_z)


@both_centerings
@pytest.mark.parametrize("cells", [(4.1, 4.1), (4.4, 9), (12, 5)])
def test_even_one_particle_is_within_a_percent_of_the_direct_sum(centering, cells):
    grid = ak.Grid(1e-3, -2e-3, 2e-3, 100, 121, centering)
    h = cells[0] * grid.dr, cells[1] * grid.dz
    for r in np.arange(0, 10, 0.25) * grid.dr:
        for z in grid.z[60] + np.array([0, 0.5]) * grid.dz:
            exact = direct_sum(r, z, grid, *h)
            rho = ak.deposit(r, 0, z, 1.0, grid, bandwidth=h)
            np.testing.assert_allclose(rho, exact, rtol=0, atol=0.01 * exact.max())


@both_centerings
@pytest.mark.parametrize("size", [0.3, 3.0, 10.0])
def test_a_bunch_is_within_a_percent_of_the_direct_sum_at_four_cells(centering, size):
    grid = ak.Grid(64.0, -64.0, 64.0, 64, 128, centering)
    x, y, z = np.random.default_rng(0).normal(0, size, (3, 300))
    h = 4 * grid.dr, 4 * grid.dz
    exact = direct_sum(np.hypot(x, y), z, grid, *h)
    rho = ak.deposit(x, y, z, 1.0, grid, bandwidth=h)
    np.testing.assert_allclose(rho, exact, rtol=0, atol=0.01 * exact.max())


@both_centerings
@pytest.mark.parametrize("periodic", [False, True])
def test_smoothing_reflects_or_wraps_at_the_ends(centering, periodic):
    grid = ak.Grid(1.0, 0.0, 1.0, 60, 80, centering, periodic)
    images = np.array([0.03, 1.03 if periodic else -0.03])
    exact = direct_sum(np.full(2, 0.3), images, grid, 0.1, 0.1)
    rho = ak.deposit(0.3, 0, 0.03 + 5 * periodic, 1.0, grid, bandwidth=(0.1, 0.1))
    np.testing.assert_allclose(rho, exact, rtol=0, atol=0.01 * exact.max())


@both_centerings
def test_cic_is_the_sum_of_hats_and_the_limit_of_narrow_kernels(centering):
    grid = ak.Grid(1.0, 0.0, 1.0, 12, 17, centering)
    r, z, q = np.random.default_rng(0).random((3, 1003))

    def hats(points, values):
        distance = np.abs(points[:, None] - values.clip(points[0], points[-1]))
        return np.maximum(1 - distance / (points[1] - points[0]), 0)

    exact = (hats(grid.r, r) * q) @ hats(grid.z, z).T / grid.volumes
    for options in ({"scheme": "cic"}, {"bandwidth": (1e-3, 1e-3)}):
        np.testing.assert_allclose(ak.deposit(r, 0, z, q, grid, **options), exact, 1e-12, 1e-12)


@both_centerings
def test_ngp_is_a_histogram(centering):
    grid = ak.Grid(1.0, 0.0, 1.0, 12, 17, centering)
    r, z = np.random.default_rng(0).random((2, 1000))
    edges = [np.append(p - d / 2, 2) for p, d in ((grid.r, grid.dr), (grid.z, grid.dz))]
    charge = ak.deposit(r, 0, z, 1.0, grid, "ngp") * grid.volumes
    np.testing.assert_allclose(charge, np.histogram2d(r, z, edges)[0], atol=1e-12)


@pytest.mark.parametrize("cells", [0.5, 0.8, 1.4, 1.5, 2.5, 7.0])
def test_the_kernel_adds_its_variance(cells):
    grid = ak.Grid(1.0, -60.0, 60.0, 4, 121)
    z = np.linspace(-0.5, 0.5, 1000)
    along = ak.deposit(0.5, 0, z, 1.0, grid, bandwidth=(0, cells)).T @ grid.areas
    assert np.average(grid.z**2, weights=along) == pytest.approx(z.var() + cells**2, abs=0.05)


@both_centerings
@pytest.mark.parametrize(("radius", "length"), [(1.0, 1.0), (0.6, 0.5)])
@pytest.mark.parametrize(
    ("scheme", "bandwidth"),
    [("cic", "auto"), ("cic-filtered", "auto"), ("axikde", "auto"), ("axikde", (0.07, 0.05))],
)
def test_a_uniform_beam_is_flat_up_to_the_axis(centering, radius, length, scheme, bandwidth):
    points = 32 + (centering == "node")
    grid = ak.Grid(1.0, -1.0, 1.0, points, points, centering)
    r, z = np.meshgrid(np.arange(0.5, 1600 * radius) / 1600, np.arange(0.5, 128 * length) / 64)
    q = 2 * np.pi * r / 1600 / 64
    rho = ak.deposit(r.ravel(), 0, z.ravel() - length, q.ravel(), grid, scheme, bandwidth)
    if radius < 1:
        rho = rho[grid.r < 0.3][:, np.abs(grid.z) < 0.25]
    np.testing.assert_allclose(rho, 1, atol=1e-3)


def test_scotts_rule_counts_unequal_charges():
    random = np.random.default_rng(0)
    x, y, z = random.normal(size=(3, 40_000)) * [[1e-3], [1e-3], [3e-3]]
    q = random.exponential(size=len(x))  # as noisy as half as many equal particles
    step = ak.Depositor(ak.Grid(8e-3, -0.02, 0.02, 64, 128), bandwidth="scott")
    step(x, y, z, q)
    assert step.report.effective_count == pytest.approx(20_000, rel=0.03)
    expected = np.array([1e-3, 3e-3]) * 20_000 ** (-1 / 6)
    np.testing.assert_allclose(step.report.bandwidth, expected, rtol=0.02, atol=0)


@pytest.mark.parametrize("points", [(2, 2), (64, 128), (300, 255)])
def test_small_and_large_meshes_keep_the_first_moments(points):
    grid = ak.Grid(1.0, 0.0, 1.0, *points)
    r, z, q = np.random.default_rng(0).uniform(0, 1.1, (3, 5000)).clip(0, 1)
    charge = ak.deposit(r, 0, z, q, grid, "cic") * grid.volumes
    assert grid.r @ charge @ grid.z == pytest.approx(q @ (r * z), rel=1e-13)
