import numpy as np
import pytest
from exact_fields import gaussian_density, gaussian_fields
from hypothesis import given
from hypothesis import strategies as st
from scipy import special
from scipy.constants import c, epsilon_0

from openpmd_axikde import Grid
from openpmd_axikde.spacecharge import FieldSolver, space_charge_fields

CHARGE, SIGMA = -1e-9, 1e-3
centerings = pytest.mark.parametrize("centering", ["node", "cell", ("cell", "node")])


def assert_close(actual, exact, of_peak=3e-3):
    np.testing.assert_allclose(actual, exact, rtol=0, atol=of_peak * np.abs(exact).max())


def assert_fields(fields, exact, of_peak=3e-3):
    for actual, expected in zip((fields.phi, fields.Er, fields.Ez), exact, strict=True):
        assert_close(actual, expected, of_peak)


def gaussian(sigma_z, centering="node"):
    grid = Grid(5 * SIGMA, -5 * sigma_z, 5 * sigma_z, 97, 161, centering)
    return gaussian_density(grid.r, grid.z, CHARGE, SIGMA, sigma_z), grid


def gaussian_in_pipe(r, z, sigma_z, gamma, radius):
    """phi, Er and Ez as a Fourier-Bessel series."""
    zeros = special.jn_zeros(0, int(3 * radius / SIGMA))
    k, rest_z, rest_sigma = zeros / radius, gamma * z, gamma * sigma_z
    weights = CHARGE * np.exp(-0.5 * (k * SIGMA) ** 2) / (np.pi * (radius * special.j1(zeros)) ** 2)
    ks, u = k[:, None] * rest_sigma, rest_z / rest_sigma
    behind, ahead = (np.exp(ks**2 / 2 - ks * v + special.log_ndtr(v - ks)) for v in (u, -u))
    even, odd = (weights / (2 * epsilon_0) * j(np.outer(r, k)) for j in (special.j0, special.j1))
    both = behind + ahead
    return np.array([gamma * (even / k) @ both, gamma * odd @ both, even @ (behind - ahead)])


@centerings
@pytest.mark.parametrize(
    ("aspect", "gamma"), [(1e-4, 1), (0.02, 1), (1, 1), (0.1, 10), (3, 40), (10, 1e3), (100, 1e6)]
)
def test_gaussian_in_open_space(aspect, gamma, centering):
    rho, grid = gaussian(aspect * SIGMA, centering)
    fields = space_charge_fields(rho, grid, gamma)
    exact = gaussian_fields(grid.r, grid.z, CHARGE, SIGMA, aspect * SIGMA, gamma)
    assert_fields(fields, exact, 2e-3)
    assert_close(fields.Btheta, np.sqrt(1 - gamma**-2) * exact[1] / c)


def test_reference_is_coulombs_law_for_a_round_bunch():
    r = np.linspace(0.1, 8, 20) * SIGMA
    phi = gaussian_fields(r, np.zeros(1), CHARGE, SIGMA, SIGMA)[0][:, 0]
    assert_close(phi, CHARGE * special.erf(r / SIGMA / 2**0.5) / (4 * np.pi * epsilon_0 * r), 1e-7)


@centerings
@pytest.mark.parametrize("radius", [1, 1 + 1e-9, 1.003, 1.5, 20])
@pytest.mark.parametrize(("aspect", "gamma"), [(0.1, 1), (2, 30)])
def test_gaussian_in_a_pipe(aspect, gamma, radius, centering):
    rho, grid = gaussian(aspect * SIGMA, centering)
    fields = space_charge_fields(rho, grid, gamma, pipe_radius=radius * grid.r_max)
    exact = gaussian_in_pipe(grid.r, grid.z, aspect * SIGMA, gamma, radius * grid.r_max)
    assert_fields(fields, exact)


@pytest.mark.parametrize("radius", [10, 1e4, 1e8])
def test_a_very_long_bunch_feels_a_distant_pipe(radius):
    rho, grid = gaussian(100 * SIGMA)
    near, far = (
        space_charge_fields(rho, grid, 4e7, pipe_radius=b * grid.r_max) for b in (1, radius)
    )
    line_density = grid.areas @ rho
    assert_close(far.phi[0] - near.phi[0], line_density * np.log(radius) / (2 * np.pi * epsilon_0))


@centerings
@pytest.mark.parametrize("pipe", [None, 8 * SIGMA])
@pytest.mark.parametrize(("aspect", "gamma", "gap"), [(0.05, 1, 0), (1, 2, 1.3), (0.1, 3, 40)])
def test_gaussian_before_a_cathode(aspect, gamma, gap, pipe, centering):
    sigma_z = aspect * SIGMA
    rho, grid = gaussian(sigma_z, centering)
    cathode = grid.z_min - gap * sigma_z
    fields = space_charge_fields(rho, grid, gamma, cathode_z=cathode, pipe_radius=pipe)
    bunch, mirrored = (
        gaussian_in_pipe(grid.r, z, sigma_z, gamma, pipe)
        if pipe
        else np.array(gaussian_fields(grid.r, z, CHARGE, SIGMA, sigma_z, gamma))
        for z in (grid.z, grid.z - 2 * cathode)
    )
    assert_fields(fields, bunch - mirrored)
    # The image has the opposite charge and the opposite velocity.
    assert_close(fields.Btheta, np.sqrt(1 - gamma**-2) * (bunch[1] + mirrored[1]) / c)


@centerings
@pytest.mark.parametrize("cathode", [None, 0.0])
def test_a_cylinder_that_fills_the_mesh(cathode, centering):
    grid = Grid(SIGMA, 0, 0.2 * SIGMA, 65, 33, centering)
    fields = space_charge_fields(np.ones(grid.shape), grid, cathode_z=cathode)

    def on_axis(low, high):
        ends = [np.hypot(SIGMA, grid.z - end) - np.abs(grid.z - end) for end in (low, high)]
        return (ends[1] - ends[0]) / (2 * epsilon_0)

    image = 0 if cathode is None else on_axis(-grid.z_max, 0)
    assert_close(fields.Ez[0], on_axis(0, grid.z_max) - image, 1e-3)


def test_the_cut_end_of_a_long_beam_gets_its_true_force():
    grid = Grid(SIGMA, 0, 100 * SIGMA, 33, 33)
    gamma = 100
    fields = space_charge_fields(np.ones(grid.shape), grid, gamma, pipe_radius=SIGMA)
    # The potential falls from its plateau to half of that at the end.
    fall = SIGMA**2 / (8 * epsilon_0)
    assert_close(np.trapezoid(fields.Ez[0, 16:], grid.z[16:]), fall / gamma**2)


@centerings
@pytest.mark.parametrize("pipe", [None, SIGMA, 3 * SIGMA])
@pytest.mark.parametrize(("period", "gamma"), [(2 * SIGMA, 1), (5 * SIGMA, 20)])
def test_a_rippled_periodic_beam(period, gamma, pipe, centering):
    grid = Grid(SIGMA, 1.0, 1.0 + period, 97, 128, centering, periodic_z=True)
    r, phase = grid.r[:, None], 2 * np.pi * grid.z / period + 1
    fields = space_charge_fields(1 + np.cos(phase) + 0 * r, grid, gamma, pipe_radius=pipe)

    k = 2 * np.pi / (period * gamma)
    wall = special.k0(k * pipe) / special.i0(k * pipe) if pipe else 0
    edge = k * SIGMA * (special.k1(k * SIGMA) + wall * special.i1(k * SIGMA))
    ripple = (1 - edge * special.i0(k * r)) / k**2
    level = (SIGMA**2 / 4 + SIGMA**2 / 2 * np.log(pipe / SIGMA)) if pipe else grid.r[-1] ** 2 / 4
    exact = (
        level - r**2 / 4 + ripple * np.cos(phase),
        r / 2 + edge * special.i1(k * r) / k * np.cos(phase),
        k / gamma * ripple * np.sin(phase),
    )
    assert_fields(fields, np.array(exact) / epsilon_0)


@centerings
@pytest.mark.parametrize("nr", [2, 3, 40])
def test_a_uniform_beam_has_an_exactly_linear_field(nr, centering):
    grid = Grid(SIGMA, 0, SIGMA, nr, 2, centering, periodic_z=True)
    fields = space_charge_fields(np.ones(grid.shape), grid)
    assert_close(fields.Er, np.outer(grid.r, [1, 1]) / (2 * epsilon_0), 1e-7)


@given(
    seed=st.integers(0, 99),
    shape=st.tuples(st.integers(2, 20), st.integers(5, 20)),
    centering=st.sampled_from(["node", "cell"]),
    periodic=st.booleans(),
    pipe=st.sampled_from([None, 1.0, 2.5]),
    gamma=st.floats(1, 1e4),
)
def test_a_bunch_exerts_no_net_force_on_itself(seed, shape, centering, periodic, pipe, gamma):
    grid = Grid(1, 0, 3, *shape, centering, periodic)
    rho = np.random.default_rng(seed).normal(size=shape)
    rho[:, [0, -1]] = 0
    forces = rho * grid.volumes * space_charge_fields(rho, grid, gamma, pipe_radius=pipe).Ez
    assert abs(forces.sum()) <= 1e-9 * np.abs(forces).sum()


def test_a_reused_solver_keeps_no_state_and_leaves_rho_alone():
    rho, grid = gaussian(SIGMA)
    rho.flags.writeable = False
    solver = FieldSolver(grid, cathode_z=-0.01)
    first = solver(rho, 2)
    solver(3 * rho, 500)
    np.testing.assert_array_equal(solver(rho, 2).Er, first.Er)
    assert_close(solver(np.asfortranarray(rho, np.float32), 2).Ez, first.Ez, 1e-6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rho": np.ones((5, 4))}, "shape"),
        ({"rho": np.full((4, 5), np.nan)}, "rho must be finite"),
        ({"rho": np.ones((4, 5), complex)}, "real numbers"),
        ({"gamma": 0.5}, "gamma"),
        ({"gamma": np.nan}, "gamma"),
        ({"gamma": 1e30}, "range"),
        ({"pipe_radius": 0.9}, "pipe_radius"),
        ({"cathode_z": 0.1}, "cathode_z"),
        ({"cathode_z": -1, "grid": Grid(1, 0, 1, 4, 5, periodic_z=True)}, "periodic"),
        ({"grid": Grid(1, 0, 1, 5000, 5)}, "limit"),
        ({"grid": None}, "must be a Grid"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        space_charge_fields(**{"rho": np.ones((4, 5)), "grid": Grid(1, 0, 1, 4, 5)} | change)
