"""The default bandwidth against exact cell averages."""

import beams
import numpy as np
import pytest
from accuracy import MESHES, gains, squared_errors

import openpmd_axikde as ak

GRID = beams.mesh(65, 129)


def gain_over(baseline, particles, q, exact, grid=GRID, bandwidth="snapshot"):
    solve = ak.FieldSolver(grid)
    errors = [
        squared_errors(ak.Depositor(grid, scheme, bandwidth)(*particles, q), exact, solve)
        for scheme in (baseline, "axikde")
    ]
    return np.sqrt(errors[0] / errors[1])


def test_smooth_beams_gain_much():
    fine = {"fine": MESHES["fine"]}
    results = [
        gain
        for shape in ("Gaussian", "core and halo", "trumpet")
        for gain in gains(shape, "random", [10**4, 10**5], range(3), fine).values()
    ]
    assert np.all(np.exp(np.log(results).mean(axis=0)) > [3, 8, 1.3])


@pytest.mark.parametrize("start", ["random", "Halton"])
@pytest.mark.parametrize(
    "shape", ["hollow", "uniform cylinder", "uniform ellipsoid", "microbunched"]
)
def test_hard_beams_lose_nothing(shape, start):
    for case, gain in gains(shape, start, [10**3, 10**4, 10**5], range(4)).items():
        assert gain.min() > 1 / 1.1, case


def test_a_quiet_start_keeps_structure_that_the_mesh_barely_resolves():
    coarse = {"coarse": MESHES["coarse"]}
    assert gains("cone", "Halton", [10**4], range(4), coarse)["coarse", 10**4].min() > 1 / 1.1


def test_unequal_charges_are_not_taken_for_structure():
    particles = beams.sample("Gaussian", 50_000, 0)
    q = np.random.default_rng(1).lognormal(sigma=1.5, size=50_000)
    exact = beams.cell_averages("Gaussian", GRID) * q.sum()
    assert gain_over("cic-filtered", particles, q, exact)[0] > 2.5


def test_mirrored_copies_are_not_taken_for_structure():
    x, y, z = beams.sample("Gaussian", 10_000, 0)
    particles = np.hstack([[x, y, z], [-x, y, z], [x, -y, z], [-x, -y, z]])
    exact = beams.cell_averages("Gaussian", GRID)
    assert gain_over("cic-filtered", particles, 1 / 40_000, exact)[0] > 2.5


def test_two_species_of_opposite_sign():
    particles = np.hstack(
        [beams.sample(s, 30_000, k) for k, s in enumerate(("Gaussian", "trumpet"))]
    )
    exact = beams.cell_averages("Gaussian", GRID) - beams.cell_averages("trumpet", GRID)
    q = np.repeat([1, -1], 30_000) / 30_000
    assert gain_over("cic-filtered", particles, q, exact)[0] > 1.4


def test_a_coasting_beam_on_a_periodic_mesh():
    grid = ak.Grid(5.0, -5.0, 5.0, 65, 129, periodic_z=True)
    random = np.random.default_rng(0)
    particles = (*random.normal(size=(2, 30_000)), random.uniform(-5, 25, 30_000))
    exact = np.outer(np.exp(-(grid.r**2) / 2) / (20 * np.pi), np.ones(grid.nz))
    assert gain_over("cic-filtered", particles, 1 / 30_000, exact, grid)[0] > 5


def test_units_and_aspect_ratio_do_not_matter():
    x, y, z = beams.sample("cone", 20_000, 0)
    expected = ak.deposit(x, y, z, 1.0, GRID)
    grid = ak.Grid(5e-7, -5e2, 5e2, *GRID.shape)
    rho = ak.deposit(x * 1e-7, y * 1e-7, z * 100, -1e-19, grid)
    np.testing.assert_allclose(rho / -1e-7, expected, rtol=0, atol=1e-6 * expected.max())


def test_the_result_follows_the_particles_without_jumps():
    particles = np.array(beams.sample("uniform ellipsoid", 3000, 0))
    step = ak.Depositor(GRID)
    rhos = np.array([step(*particles * scale, 1.0) for scale in np.linspace(1, 0.98, 200)])
    changes = np.abs(np.diff(rhos, axis=0)).max(axis=(1, 2))
    assert changes.max() < 0.01 * rhos.max()


def test_the_kernel_is_narrow_across_an_edge_and_wide_inside():
    grid = MESHES["fine"]
    step = ak.Depositor(grid)
    step(*beams.sample("uniform cylinder", 300_000, 0), 1.0)
    h_r, h_z = step.local_bandwidth()
    inside, side, end = (20, 128), (52, 128), (20, 172)
    assert h_r[side] < h_r[inside] / 3
    assert h_z[end] < h_z[inside] / 3
    assert h_z[side] > 3 * h_z[end]
    assert h_r.min() <= step.report.bandwidth[0] <= h_r.max()


def test_a_flat_disc_stays_flat_and_far_particles_stay_where_they_are():
    x, y, _ = beams.sample("Gaussian", 2000, 0)
    rho = ak.deposit(x, y, 0.0, 1.0, GRID)
    assert not rho[:, np.abs(GRID.z) > 2 * GRID.dz].any()
    x, y, z = np.column_stack([np.array(beams.sample("Gaussian", 5000, 0)) / 5, [4, 0, 4]])
    charge = ak.deposit(x, y, z, 1.0, GRID) * GRID.volumes
    assert charge[GRID.r > 2][:, GRID.z > 2].sum() == pytest.approx(1, abs=0.4)


def test_too_many_radial_points_are_refused_at_once():
    with pytest.raises(ValueError, match="nr up to"):
        ak.deposit(0, 0, 0, 1.0, ak.Grid(1, -1, 1, 30_000, 2))


def test_no_ghost_lies_beyond_a_hard_edge():
    grid = ak.Grid(2.5, -2.3, 2.3, 129, 257)
    for seed in range(5):
        rho = ak.deposit(*beams.sample("uniform cylinder", 5000, seed), 1.0, grid)
        assert rho[:, np.abs(grid.z) > 1.95].max() < 1e-3 * rho.max()
        assert rho[grid.r > 2.4].max() < 1e-3 * rho.max()


@pytest.mark.parametrize("radius", [1.5, 3.5])
def test_a_thin_ring_keeps_its_inner_flank(radius):
    random = np.random.default_rng(0)
    r, z = random.normal(radius, 0.15, 100_000), random.normal(size=100_000)
    grid = MESHES["fine"]
    auto, cic = (ak.deposit(r, 0, z, 1.0, grid, scheme) for scheme in ("axikde", "cic"))
    enclosed = [np.cumsum((rho * grid.volumes).sum(axis=1)) / len(r) for rho in (auto, cic)]
    np.testing.assert_allclose(*enclosed, rtol=0, atol=3e-3)


@pytest.mark.parametrize(("floor", "power"), [(0.05, 1), (0.25, 2)], ids=["weighted", "equal"])
def test_a_plasma_channel_is_not_taken_for_a_hole(floor, power):
    random = np.random.default_rng(0)
    r, z = 5 * random.random(40_000) ** (1 / power), random.uniform(-5, 5, 40_000)
    density = floor + (1 - floor) * (r / 5) ** 2
    if power == 1:  # as r–z codes load a plasma: evenly in r, with weights that grow with it
        q = density * r * 100 * np.pi / len(r)
    else:
        q = (random.random(len(r)) < density) * 250 * np.pi / len(r)
    rho = ak.deposit(r, 0, z, q, MESHES["fine"])
    assert rho[0].mean() == pytest.approx(floor, rel=0.25)


@pytest.mark.parametrize("shape", range(6))
def test_random_shapes_keep_their_density_and_field(shape):
    for case, gain in gains(shape, "random", [10**4, 10**5], range(3)).items():
        assert gain[[0, 2]].min() > 1 / 1.1, case
