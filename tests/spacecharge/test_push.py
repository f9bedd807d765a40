import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.constants import c, e, m_e
from scipy.integrate import solve_ivp
from scipy.interpolate import RegularGridInterpolator

from openpmd_axikde import Grid
from openpmd_axikde.spacecharge import Fields

ELECTRON = {"charge": -e, "mass": m_e}


def uniform(er, ez, btheta):
    grid = Grid(1, -1, 1, 4, 5)
    return Fields(grid, *(np.full(grid.shape, float(value)) for value in (0, er, ez, btheta)))


@given(
    seed=st.integers(0, 99),
    shape=st.tuples(st.integers(2, 9), st.integers(2, 9)),
    centering=st.tuples(*[st.sampled_from(["node", "cell"])] * 2),
    periodic=st.booleans(),
)
def test_gather_is_linear_interpolation(seed, shape, centering, periodic):
    random = np.random.default_rng(seed)
    grid = Grid(2, 3, 4, *shape, centering, periodic)
    mesh = random.normal(size=(4, *shape))
    x, y = random.uniform(-1.6, 1.6, (2, 1200))
    z = random.uniform(2.5, 4.5, 1200)
    x[:2], y[:2], z[:2] = (0, 2), 0, 3
    radius, wrapped = np.hypot(x, y), 3 + (z - 3) % 1 if periodic else z

    gathered = Fields(grid, *mesh).gather(x, y, z)
    for actual, values, parity in zip(gathered, mesh[1:], (-1, 1, -1), strict=True):
        r, along = grid.r, grid.z
        if centering[0] == "cell":
            r = np.r_[-r[0], r, 2]
            values = np.vstack([parity * values[0], values, values[-1]])
        if centering[1] == "cell":
            along = np.r_[along[0] - grid.dz, along, along[-1] + grid.dz]
            values = np.pad(values, ((0, 0), (1, 1)), "wrap" if periodic else "edge")
        inside = (radius <= 2) & (wrapped >= 3) & (wrapped <= 4)
        table = RegularGridInterpolator((r, along), values, bounds_error=False, fill_value=0)
        np.testing.assert_allclose(actual, inside * table((radius, wrapped)), rtol=0, atol=1e-12)


def test_kick_follows_the_lorentz_force_to_second_order():
    er, ez, btheta = 3e5, -2e5, 2e-3
    start = m_e * c * np.array([0.3, -0.8, 1.5])
    electric, magnetic = np.array([0.6 * er, 0.8 * er, ez]), btheta * np.array([-0.8, 0.6, 0])

    def force(_, u):
        return -e * (electric + np.cross(c * u / np.sqrt(1 + u @ u), magnetic)) / (m_e * c)

    errors = []
    for dt in (4e-10, 2e-10):
        exact = solve_ivp(force, (0, dt), start / (m_e * c), rtol=1e-12, atol=1e-14).y[:, -1]
        momenta = start[:, None].copy()
        uniform(er, ez, btheta).kick([0.3], [0.4], [0], *momenta, **ELECTRON, dt=dt)
        errors.append(np.abs(momenta[:, 0] / (m_e * c) - exact).max())
    assert errors[0] < 1e-4
    assert errors[0] / errors[1] == pytest.approx(8, rel=0.1)


@pytest.mark.parametrize("gamma", [1.0, 3.0, 1e4])
def test_electric_and_magnetic_forces_cancel_to_one_over_gamma_squared(gamma):
    beta, er, dt = np.sqrt(1 - gamma**-2), 1e6, 1e-13
    px, py, pz = np.array([[0], [0], [gamma * beta * m_e * c]])
    uniform(er, 0, beta * er / c).kick(0.5, 0, 0, px, py, pz, **ELECTRON, dt=dt)
    np.testing.assert_allclose(px, -e * er * dt / gamma**2, rtol=1e-5, atol=0)


def test_kick_changes_strided_and_single_precision_arrays_and_counts_those_outside():
    count = 70_000
    x = np.where(np.arange(count) % 10, 0.5, 1e300)
    table, pz = np.zeros((count, 2)), np.zeros(count, np.float32)
    outside = uniform(1, 2, 0).kick(x, 0, 0, table[:, 0], table[:, 1], pz, **ELECTRON, dt=1e-6)
    assert outside == count // 10
    np.testing.assert_allclose(table[:, 0], (x < 1) * -e * 1e-6, rtol=1e-12, atol=0)
    np.testing.assert_allclose(pz, (x < 1) * -2 * e * 1e-6, rtol=1e-6, atol=0)


def test_no_particles():
    none = np.zeros((6, 0))
    assert uniform(1, 1, 1).kick(*none, **ELECTRON, dt=1) == 0
    assert uniform(1, 1, 1).gather(*none[:3])[0].shape == (0,)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"z": [0, np.nan]}, "z must be finite"),
        ({"pz": np.array([0, np.inf])}, "pz must be finite"),
        ({"x": [0, 0, 0]}, "unequal lengths"),
        ({"py": [0.0, 0.0]}, "in place"),
        ({"py": np.broadcast_to(0.0, 2)}, "read-only"),
        (dict.fromkeys(["py", "pz"], np.zeros(2)), "separate"),
        ({"mass": 0}, "mass"),
        ({"charge": np.ones(2)}, "charge"),
        ({"dt": np.nan}, "dt"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(change, message):
    px, py, pz = np.zeros((3, 2))
    arguments = {"x": 0.5, "y": 0, "z": 0, "px": px, "py": py, "pz": pz, "dt": 1} | ELECTRON
    with pytest.raises(ValueError, match=message):
        uniform(1, 1, 1).kick(**arguments | change)
    assert not px.any()
