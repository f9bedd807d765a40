"""Azimuthal modes in the Depositor and the FieldSolver."""

import numpy as np
import pytest
from exact_fields import gaussian_gradient
from scipy import special
from scipy.constants import c, e, epsilon_0, m_e

import openpmd_axikde as ak
from openpmd_axikde.mesh.harmonics import harmonics

CHARGE = -1e-10
CENTERINGS = ["node", "cell"]


def relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def oval(count, sizes=(1.5e-3, 1e-3, 1e-3), seed=0):
    return np.random.default_rng(seed).normal(size=(3, count)) * np.reshape(sizes, (3, 1))


def exact_modes(density, grid, modes):
    """The components of density(x, y, z), by the trapezoidal rule in θ."""
    angles = np.linspace(0, 2 * np.pi, 64, endpoint=False)
    x, y = (np.outer(part(angles), grid.r)[..., None] for part in (np.cos, np.sin))
    rho = np.tensordot(harmonics(angles, 2 * modes - 1), density(x, y, grid.z), 1) / 32
    rho[0] /= 2
    return rho


def gaussian(sizes, centre=(0, 0, 0)):
    def density(*position):
        scaled = ((at - c) / s for at, c, s in zip(position, centre, sizes, strict=True))
        return (
            CHARGE * np.exp(-sum(s * s for s in scaled) / 2) / np.prod(sizes) / (2 * np.pi) ** 1.5
        )

    return density


@pytest.mark.parametrize("centering", CENTERINGS)
@pytest.mark.parametrize("periodic", [False, True])
def test_one_particle_gives_the_ring_kernel_of_each_mode(centering, periodic):
    grid = ak.Grid(6, -6, 6, 120, 121, centering, periodic)
    radius, angle, h = 1.03, 0.7, 0.6
    step = ak.Depositor(grid, bandwidth=(h, h), modes=4)
    rho = step(radius * np.cos(angle), radius * np.sin(angle), 0.02, 1.0)
    along = np.exp(-0.5 * ((grid.z - 0.02) / h) ** 2) / np.sqrt(2 * np.pi) / h
    for m in range(1, 4):
        across = special.ive(m, grid.r * radius / h**2) * np.exp(
            -0.5 * ((grid.r - radius) / h) ** 2
        )
        kernel = 2 * np.outer(across / (2 * np.pi * h**2), along)
        expected = np.array([np.cos(m * angle) * kernel, np.sin(m * angle) * kernel])
        assert relative_error(rho[2 * m - 1 : 2 * m + 1], expected) < 0.01


@pytest.mark.parametrize("centering", CENTERINGS)
def test_auto_keeps_the_modes_that_the_beam_has_and_beats_plain_binning(centering):
    grid = ak.Grid(8e-3, -6e-3, 6e-3, 49, 65, centering)
    position = oval(100_000)
    rho, raw = (
        ak.Depositor(grid, name, modes=12)(*position, CHARGE / 1e5) for name in ("axikde", "cic")
    )
    exact = exact_modes(gaussian((1.5e-3, 1e-3, 1e-3)), grid, 12)
    errors = [np.sum((each - exact)[1:] ** 2 * grid.volumes) ** 0.5 for each in (rho, raw)]
    assert errors[0] < 0.1 * errors[1]
    assert rho[7].any() and not rho[5:7].any() and not rho[17:].any()


def test_chunks_add_up_and_the_centre_moves_the_axis():
    grid = ak.Grid(8e-3, -6e-3, 6e-3, 17, 33)
    x, y, z = oval(3000)
    whole = ak.Depositor(grid, modes=3)(x, y, z, 1e-15)
    step = ak.Depositor(grid, modes=3, centre=(0.5, -0.25))
    for part in (slice(1000), slice(1000, None)):
        step.add(x[part] + 0.5, y[part] - 0.25, z[part], 1.0, scale=1e-15)
    np.testing.assert_allclose(step.finish(), whole, rtol=0, atol=1e-6 * whole.max())
    assert not step.finish().any()


@pytest.mark.parametrize("centering", CENTERINGS)
@pytest.mark.parametrize("gamma", [1.0, 30.0])
def test_the_solver_gives_the_field_of_an_oval_off_the_axis(centering, gamma):
    grid, sizes = ak.Grid(9e-3, -6e-3, 6e-3, 91, 121, centering), (1.5e-3, 1e-3, 1e-3)
    centre = np.array([[3e-4], [-5e-4], [0]])
    fields = ak.space_charge_fields(
        exact_modes(gaussian(sizes, centre[:, 0]), grid, 10), grid, gamma
    )
    position = oval(2000) + centre
    position[:2, :200] *= 0.03  # near the axis
    exact = gaussian_gradient(position - centre, CHARGE, sizes, gamma)
    electric, magnetic = fields.at(*position)
    beta = np.sqrt(1 - gamma**-2)
    for part in (slice(200), slice(200, None)):
        assert relative_error(electric[:2, part], exact[:2, part]) < 0.005
    assert relative_error(electric[2], exact[2] / gamma**2) < 0.008
    expected = np.cross([0, 0, beta / c], electric.T).T
    np.testing.assert_allclose(magnetic, expected, rtol=0, atol=1e-9 * np.abs(electric).max() / c)

    momenta = np.outer([0, 0, gamma * beta * m_e * c], np.ones(2000))
    assert fields.kick(*position, *momenta, charge=-e, mass=m_e, dt=1e-15) == 0
    assert relative_error(momenta[:2], -e * 1e-15 * exact[:2] / gamma**2) < 0.005
    radial = (electric[:2] * position[:2]).sum(axis=0) / np.hypot(*position[:2])
    assert relative_error(fields.gather(*position)[0], radial) < 1e-12


@pytest.mark.parametrize("pipe", [6e-3, 9e-3])
def test_an_endless_beam_off_the_axis_is_drawn_to_its_image_in_the_pipe(pipe):
    grid, offset, size = ak.Grid(6e-3, 0, 1, 121, 2, periodic_z=True), 1.5e-3, 7e-4

    def density(x, y, z):
        return np.exp(-((x - offset) ** 2 + y**2) / (2 * size**2)) / (2 * np.pi * size**2) + 0 * z

    fields = ak.space_charge_fields(exact_modes(density, grid, 12), grid, pipe_radius=pipe)
    expected = 1 / (2 * np.pi * epsilon_0 * (pipe**2 / offset - offset))
    assert fields.at(offset, 0.0, 0.5)[0][0, 0] == pytest.approx(expected, rel=0.01, abs=0)


def test_a_plain_report_says_how_far_the_beam_was_from_round_and_centred():
    x, y, z = oval(50_000, (2e-3, 1e-3, 1e-3))
    x, y = 0.8 * x - 0.6 * y + 3e-3, 0.6 * x + 0.8 * y
    step = ak.Depositor(ak.Grid(0.02, -0.01, 0.01, 17, 17), centre=(1e-3, 0))
    step(x, y, z, -1e-15)
    np.testing.assert_allclose(step.report.centroid, (x.mean(), y.mean()), rtol=0, atol=1e-12)
    assert step.report.aspect == pytest.approx(2, abs=0.03)
    assert step.report.offset == pytest.approx(2 / np.sqrt(2.5), abs=0.03)
    step = ak.Depositor(step.grid)
    step(np.hypot(x, y), None, z, -1e-15)
    assert step.report.aspect is None


def test_bad_modes_are_refused_with_the_cause():
    grid = ak.Grid(1, 0, 1, 8, 8)
    for modes in (0, 65, 2.0, True):
        with pytest.raises(ValueError, match="modes must be an integer"):
            ak.Depositor(grid, modes=modes)
    with pytest.raises(ValueError, match="over the limits"):
        ak.Depositor(ak.Grid(1, 0, 1, 4000, 4000), modes=3)
    with pytest.raises(ValueError, match="not only the radius"):
        ak.Depositor(grid, modes=2)(0.5, None, 0.5, 1.0)
    with pytest.raises(ValueError, match="2·modes − 1 components"):
        ak.space_charge_fields(np.zeros((2, 8, 8)), grid)
