"""SpaceCharge against the exact fields of Gaussians and uniform ellipsoids (exact_fields.py)."""

from dataclasses import replace

import numpy as np
import pytest
from exact_fields import ellipsoid_gradient, gaussian_gradient
from scipy.constants import c, e, epsilon_0, m_e, m_p
from scipy.stats import norm, qmc

import openpmd_axikde as ak

CHARGE, MM = -1e-10, 1e-3
CHECKED = 3000  # particles at which the exact field is worked out


def error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def normal(count, seed=0):
    return np.random.default_rng(seed).normal(size=(3, count))


def quiet(count=2**15):
    return norm.ppf(qmc.Sobol(3, seed=1).random(count)).T


def column(*values):
    return np.array(values, float)[:, None]


def electrons(position, u, charge=None):
    """`u` is pz/mc, and `charge` that of each macroparticle."""
    charge = CHARGE / position.shape[1] if charge is None else charge
    x, y, z = position
    return ak.Beam(
        x=x, y=y, z=z, t=0, px=0, py=0, pz=u * m_e * c, weight=charge / -e, charge=-e, mass=m_e
    )


def moving(gradient, u):
    """E and B from −∇φ."""
    gamma = np.hypot(1, u)
    return gradient / column(1, 1, gamma**2), np.cross([0, 0, u / gamma / c], gradient.T).T


def gaussian_fields(position, sizes, u, centre=(0, 0, 0), charge=CHARGE):
    at = position - column(*centre) * MM
    return np.array(moving(gaussian_gradient(at, charge, np.array(sizes) * MM, np.hypot(1, u)), u))


def gaussians(*bunches):
    """A beam of (count, sizes in mm, centre in mm, u, share of CHARGE), and each one's errors."""
    parts = [
        electrons((normal(n, seed) * column(*sizes) + column(*at)) * MM, u, CHARGE * share / n)
        for seed, (n, sizes, at, u, share) in enumerate(bunches)
    ]
    beam = ak.Beam.join(parts)
    beam = replace(beam, charge=-e, mass=m_e)
    fields, start, errors = np.array(ak.SpaceCharge().fields(beam)), 0, []
    for part in parts:
        position = np.array([part.x, part.y, part.z])[:, :1000]
        exact = sum(gaussian_fields(position, s, u, at, CHARGE * f) for _, s, at, u, f in bunches)
        found = fields[..., start : start + position.shape[1]]
        errors.append([error(found[0, k], exact[0, k]) for k in (slice(2), 2)])
        start += len(part)
    return np.array(errors)


@pytest.mark.parametrize(
    ("sizes", "u"),
    [
        ((1, 1, 1), 20),
        ((1, 1, 0.02), 0),
        ((2, 1, 1), -3),
        ((4, 1, 1), 20),
        ((10, 1, 1), 1e4),
        ((30, 1, 1), 0.1),
        ((1000, 1, 300), 20),
    ],
)
def test_a_gaussian_of_any_shape_off_the_axis(sizes, u):
    own = normal(100_000) * column(*sizes) * MM
    turn = np.array([[0.8, -0.6, 0], [0.6, 0.8, 0], [0, 0, 1]])
    electric, magnetic = ak.SpaceCharge().fields(electrons(turn @ own + column(0.01, 0, 30), u))
    exact = gaussian_fields(own[:, :CHECKED], sizes, u)
    found = turn.T @ electric[:, :CHECKED]
    assert error(found[0], exact[0, 0]) < 0.01
    assert error(found[1], exact[0, 1]) < 0.01
    # In a long bunch Ez follows the slope of the line charge, and so of its shot noise.
    assert error(found[2], exact[0, 2]) < (0.07 if u > 100 else 0.035)
    expected = np.cross([0, 0, u / np.hypot(1, u) / c], electric.T).T
    np.testing.assert_allclose(magnetic, expected, rtol=0, atol=1e-9 * np.abs(electric).max() / c)


@pytest.mark.parametrize("axes", [(1, 1, 1), (10, 1, 2)])
def test_a_uniform_ellipsoid(axes):
    unit = normal(100_000)
    unit *= np.random.default_rng(1).random(100_000) ** (1 / 3) / np.linalg.norm(unit, axis=0)
    position = unit * column(*axes) * MM
    electric = ak.SpaceCharge().fields(electrons(position, 2.0))[0]
    exact = moving(ellipsoid_gradient(position, CHARGE, np.array(axes) * MM, 5**0.5), 2.0)[0]
    assert error(electric[:2], exact[:2]) < 0.018
    assert error(electric[2], exact[2]) < 0.025


@pytest.mark.parametrize(("shear", "gamma"), [(10, 20), (3, 1)])
def test_a_bunch_that_leans_in_x_and_z(shear, gamma):
    to_rest = np.diag([1, 1, gamma]) @ [[1, 0, shear], [0, 1, 0], [0, 0, 1]]
    variances, axes = np.linalg.eigh(to_rest @ to_rest.T)
    at_rest = to_rest @ quiet() * MM
    exact = axes @ gaussian_gradient(axes.T @ at_rest[:, :CHECKED], CHARGE, variances**0.5 * MM)
    beam = electrons(at_rest / column(1, 1, gamma), np.sqrt(gamma**2 - 1))
    found = ak.SpaceCharge().fields(beam)[0][:, :CHECKED] / column(gamma, gamma, 1)
    assert max(map(error, found, exact)) < 0.015


@pytest.mark.parametrize(
    ("bunches", "limits"),
    [
        ([(50_000, (1, 1, 1), (0, 0, 0), 9, 1), (5000, (1, 1, 1), (0, 0, 1e3), 9, 0.01)], 0.08),
        ([(50_000, (1, 1, 1), (0, 0, 0), 9, 1), (20_000, (1, 2, 1), (15, 0, 0), 9, 0.1)], 0.04),
        ([(10_000, (1, 1, 1), (0, 0, 300 * k), 2, 1) for k in range(6)], 0.06),
        ([(50_000, (3, 0.3, 1), (0, 0, 0), 9, 1), (10_000, (4, 4, 1), (0, 0, 0), 9, 0.1)], 0.03),
        ([(30_000, (1, 1, 1), (4 * k, 0, 0), 9, 1) for k in range(2)], 0.03),
        ([(50_000, (1, 1, 1), (0, 0, 0), u, 1) for u in (2, 200)], 0.04),
        ([(50_000, (1, 1, 1), (0, 0, 0), 0, 1), (5000, (0.05,) * 3, (0, 0, 1), 400, 0.01)], 0.05),
    ],
    ids=["satellite", "neighbour", "train", "halo", "twins", "two energies", "witness"],
)
def test_each_of_several_bunches_gets_its_field(bunches, limits):
    assert gaussians(*bunches).max() < limits


@pytest.mark.parametrize(("order", "u"), [((0, 1, 2), 100.0), ((2, 1, 0), 0.0)], ids=str)
def test_a_thin_bunch_that_bends_by_twenty_thicknesses(order, u):
    # The bunch is a Gaussian blob swept along a parabola, so its field is a sum over blobs.
    def path(t):
        return np.array([2 * t * t, 0 * t, 3 * t])[list(order)] * MM

    blob, nodes = (0.1, 0.1, 0.1), np.linspace(-4.5, 4.5, 1001)
    *across, along = norm.ppf(qmc.Sobol(4, seed=1).random(2**17)).T
    position = path(along) + np.array(across) * column(*blob) * MM
    offsets = (position[:, :100, None] - path(nodes)[:, None]).reshape(3, -1)
    each = gaussian_fields(offsets, blob, u)[0].reshape(3, 100, -1)
    exact = each @ norm.pdf(nodes) * (nodes[1] - nodes[0])
    assert error(ak.SpaceCharge().fields(electrons(position, u))[0][:, :100], exact) < 0.05


def test_a_ring_of_six_beamlets_gets_its_sixth_mode():
    centres = [(3 * np.cos(k * np.pi / 3), 3 * np.sin(k * np.pi / 3), 0) for k in range(6)]
    assert gaussians(*((12_000, (1, 1, 1), at, 5, 1) for at in centres))[:, 0].max() < 0.025


def ring_of(count, spacing):
    angles = 2 * np.pi * np.arange(count) / count
    return count * spacing / (2 * np.pi) * np.array([np.cos(angles), np.sin(angles), 0 * angles])


@pytest.mark.parametrize(
    ("centres", "tolerance"),
    [
        (ring_of(20, 4), 0.03),  # by the highest modes; without them it is 14% off
        (ring_of(40, 5), 0.06),  # in pieces
        (ring_of(20, 15), 0.05),  # one by one; a lone Gaussian of so few particles is 4% off
        (50 * np.indices((4, 4, 1)).reshape(3, -1), 0.05),
    ],
)
def test_beamlets_feel_their_own_fields(centres, tolerance):
    """The centres are in a beamlet's rms sizes. The exact field is the sum of the Gaussians'."""
    sizes, u, blob = (1, 1, 5), 10, quiet(2**11) * column(1, 1, 5)
    position = (blob[:, :, None] + centres[:, None]).reshape(3, -1) * MM
    position = np.random.default_rng(0).permutation(position, axis=1)
    offsets = (position[:, :150, None] - centres[:, None] * MM).reshape(3, -1)
    exact = gaussian_fields(offsets, sizes, u)[0].reshape(3, 150, -1).mean(axis=2)
    found = ak.SpaceCharge().fields(electrons(position, u))[0][:, :150]
    assert error(found[:2], exact[:2]) < tolerance


@pytest.mark.parametrize("spokes", [4, 8, 16])
def test_a_quiet_start_on_spokes_stands_for_a_round_beam(spokes):
    x, y, z = quiet(2**12)
    turns = np.hypot(x, y) * np.exp(2j * np.pi * np.arange(spokes)[:, None] / spokes)
    position = np.array([turns.real.T.ravel(), turns.imag.T.ravel(), z.repeat(spokes)]) * MM
    exact = gaussian_fields(position[:, :CHECKED], (1, 1, 1), 5)[0]
    assert error(ak.SpaceCharge().fields(electrons(position, 5))[0][:, :CHECKED], exact) < 0.02


def test_strays_feel_the_far_field_and_change_nothing():
    sizes, u = (3, 1, 1), 0.1
    position = quiet() * column(*sizes) * MM
    strays = normal(10) * column(*sizes) * MM
    strays *= np.geomspace(8, 1e5, 10) / np.linalg.norm(strays / column(*sizes) / MM, axis=0)
    speeds = np.r_[np.full(position.shape[1], u), np.full(10, 1e4)]
    beam = electrons(np.hstack([position, strays]), speeds, CHARGE / position.shape[1])
    electric = ak.SpaceCharge().fields(beam)[0]
    assert error(electric[:, :-10], ak.SpaceCharge().fields(electrons(position, u))[0]) < 1e-3
    assert max(map(error, electric[:, -10:].T, gaussian_fields(strays, sizes, u)[0].T)) < 0.02


@pytest.mark.parametrize("spread", [0.03, 0.3])
def test_a_wide_energy_spread_is_split_into_bins(spread):
    position, levels = quiet(2**16) * MM, 20 * (1 + spread * norm.ppf((np.arange(16) + 0.5) / 16))
    beam = electrons(position, np.repeat(levels, 2**12))
    exact = np.mean([gaussian_fields(position[:, :500], (1, 1, 1), u) for u in levels], axis=0)
    assert error(ak.SpaceCharge().fields(beam)[0][2, :500], exact[0, 2]) < 0.015
    one = error(ak.SpaceCharge(energy_bins=1).fields(beam)[0][2, :500], exact[0, 2])
    assert one > spread**2


def test_a_deep_modulation_along_z_refines_the_mesh():
    # Pulses 5 rms lengths apart make one bunch. A step of its first mesh is 1.7 such lengths.
    bunches = [(8000, (1, 1, 0.1), (0, 0, 0.5 * k), 1, 1) for k in range(10)]
    assert gaussians(*bunches).mean(axis=0).max() < 0.03


@pytest.mark.parametrize(("twist", "least"), [(0, 0.98), (1, 0.5)], ids=["whole", "head to tail"])
def test_a_small_ovality_has_a_linear_response(twist, least):
    position, probes = quiet() * MM, normal(1000) * MM
    charge = np.r_[np.zeros(1000), np.full(2**15, CHARGE / 2**15)]

    def field(amount):
        stretch = 1 + amount * (position[2] / MM) ** twist
        oval = position * [stretch, 1 / stretch, np.ones(2**15)]
        return ak.SpaceCharge().fields(electrons(np.hstack([probes, oval]), 1e3, charge))[0][
            :2, :1000
        ]

    # Each slice of so long a bunch is a Gaussian in two dimensions.
    ends = [gaussian_gradient(probes, CHARGE, (a * MM, MM / a, MM), 1e3)[:2] for a in (1.001, 1)]
    exact = (probes[2] / MM) ** twist * (ends[0] - ends[1]) / 1e-3
    small, large = ((field(amount) - field(0.0)) / amount for amount in (3e-4, 3e-3))
    assert error(small, large) < 0.02
    assert least < np.vdot(small, exact) / np.vdot(exact, exact) < 1.02


def test_the_field_has_no_jumps_as_the_beam_changes():
    unit, fields = normal(5000), []
    for step in np.linspace(0, 1, 41):
        position = unit * column(1 + step, 1, 1) + column(0.3, 0, 0) * step * unit[2] ** 2
        u = 5 * (1 + 0.04 * step * unit[2])
        fields.append(ak.SpaceCharge().fields(electrons(position * MM, u))[0])
    bends = np.linalg.norm(np.diff(fields, 2, axis=0), axis=(1, 2)) / np.linalg.norm(fields[0])
    assert bends.max() < 0.01


@pytest.mark.parametrize(("distance", "length", "u"), [(0.3, 0.05, 0.1), (8, 1, 1.0)])
def test_a_cathode_is_a_mirrored_bunch_that_moves_the_other_way(distance, length, u):
    sizes = (2, 1, length)
    position = quiet() * column(*sizes) * MM + column(MM, 0, distance * MM)
    position[2, 0] = -MM  # not yet emitted
    fields = np.array(ak.SpaceCharge(cathode_z=0.0).fields(electrons(position, u)))
    at = position[:, 1:CHECKED]
    own = gaussian_fields(at, sizes, u, (1, 0, distance))
    image = gaussian_fields(at, sizes, -u, (1, 0, -distance), -CHARGE)
    assert max(map(error, fields[..., 1:CHECKED], own + image)) < 0.02
    free = ak.SpaceCharge().fields(electrons(position, u))[0][:, 1:CHECKED]
    assert error(fields[0, :, 1:CHECKED] - free, image[0]) < 0.03
    assert not fields[..., 0].any()


@pytest.mark.parametrize(
    ("u", "radius", "cathode"), [(0, 6, None), (50, 10, None), (1, 7, -6 * MM)]
)
def test_a_centred_bunch_in_a_pipe_agrees_with_the_r_z_solver(u, radius, cathode):
    # FieldSolver is itself tested against series of Bessel functions.
    position, grid = quiet() * MM, ak.Grid(6 * MM, -6 * MM, 6 * MM, 121, 241)
    walls = {"pipe_radius": radius * MM, "cathode_z": cathode}
    rho = (
        np.exp(-0.5 * np.add.outer(grid.r**2, grid.z**2) / MM**2)
        * CHARGE
        / (2 * np.pi * MM**2) ** 1.5
    )
    exact = ak.space_charge_fields(rho, grid, np.hypot(1, u), **walls).at(*position)[0]
    found = ak.SpaceCharge(**walls).fields(electrons(position, u))[0]
    assert max(map(error, found, exact)) < 0.015


@pytest.mark.parametrize("coasting", [True, False])
def test_a_thin_beam_off_the_axis_is_drawn_to_the_wall(coasting):
    radius, offset, length = 20 * MM, 12 * MM, 1.0
    position = quiet() * column(0.3 * MM, 0.1 * MM, length) + column(0, offset, 0)
    walls = {"pipe_radius": radius, "coasting_length": length if coasting else None}
    electric = ak.SpaceCharge(**walls).fields(electrons(position, 3.0))[0]
    line = CHARGE / length / (1 if coasting else 2 * np.sqrt(np.pi))  # its mean over the particles
    image = line / (2 * np.pi * epsilon_0 * (radius**2 / offset - offset))
    assert electric[1].mean() == pytest.approx(image, rel=0.02, abs=0)


def test_a_coasting_beam_has_the_field_of_an_endless_one():
    position = quiet() * column(3, 1, 7) * MM
    position[:2, 0] = 0.02, 0.03
    electric = ak.SpaceCharge(coasting_length=2.0).fields(electrons(position, 0.05))[0]
    at = position[:, :CHECKED] * column(1, 1, 0)
    exact = gaussian_gradient(at, CHARGE / 2 * np.sqrt(2 * np.pi) * 1e3, (3 * MM, MM, 1e3))
    assert error(electric[:, :CHECKED], exact) < 0.005
    assert error(electric[:, 0], exact[:, 0]) < 0.01


@pytest.mark.parametrize("options", [{}, {"pipe_radius": 4 * MM}])
def test_every_form_of_the_kick_is_the_lorentz_force(options):
    position, momenta = normal(5000) * MM, (0.01 * normal(5000, 1) + column(0, 0, 3)) * m_e * c
    position[:, 7] *= 30
    beam = replace(electrons(position, 3), px=momenta[0], py=momenta[1], pz=momenta[2])
    charge, dt = ak.SpaceCharge(**options), 1e-11
    electric, magnetic = charge.fields(beam)
    velocity = momenta / (beam.gamma * m_e)
    expected = -e * dt * (electric + np.cross(velocity.T, magnetic.T).T)

    each = replace(beam, charge=np.full(5000, -e), mass=np.full(5000, m_e))
    strided = np.asfortranarray(momenta)
    charge.kick_in_place(*position, *strided, beam.weight[0], charge=-e, mass=m_e, dt=dt)
    for new in (charge.kick(beam, dt).momenta, charge.kick(each, dt).momenta, strided):
        np.testing.assert_allclose(new - momenta, expected, rtol=0, atol=1e-5 * expected.max())


def test_a_steered_fast_bunch_feels_what_a_straight_one_does():
    straight = electrons(quiet() * MM, 2000.0)
    steered = replace(straight, px=1e-4 * straight.pz)
    kicks = [ak.SpaceCharge().kick(beam, 1e-8).pz - beam.pz for beam in (straight, steered)]
    # What is left is the transverse force, turned by the angle.
    assert error(*kicks) < 0.01


def test_a_beam_at_one_plane_is_first_drifted_to_one_time():
    ions = replace(electrons(normal(5000) * MM, 0), pz=0.05 * m_p * c, charge=e, mass=m_p)
    assert error(*(ak.SpaceCharge().fields(beam)[0] for beam in (ions.at_z(), ions))) < 1e-4


@pytest.mark.parametrize("count", [0, 1, 2, 3, 17, 100])
def test_a_handful_of_particles_gets_a_finite_repulsion(count):
    position = normal(count) * MM
    electric = ak.SpaceCharge().fields(electrons(position, 1.0, -1e-15))[0]
    assert electric.shape == (3, count) and np.isfinite(electric).all()
    assert count < 2 or (electric * (position - position.mean(axis=1, keepdims=True))).sum() < 0


def test_a_lattice_and_a_sheet_get_their_smooth_field():
    axis = np.linspace(-1, 1, 41)
    lattice = np.reshape(np.meshgrid(axis, axis, axis), (3, -1))
    ball = lattice[:, np.linalg.norm(lattice, axis=0) <= 1] * MM
    exact = ellipsoid_gradient(ball, CHARGE, np.full(3, MM))
    assert error(ak.SpaceCharge().fields(electrons(ball, 0.0))[0], exact) < 0.03
    sheet = quiet() * column(MM, MM, 0)
    exact = gaussian_gradient(sheet[:, :CHECKED], CHARGE, (MM, MM, 1e-9))
    assert error(ak.SpaceCharge().fields(electrons(sheet, 0.0))[0][:, :CHECKED], exact) < 0.01


@pytest.mark.parametrize("name", ["x", "z", "px", "pz", "weight"])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("options", [{}, {"pipe_radius": 0.1}, {"coasting_length": 1.0}])
def test_a_value_that_is_not_finite_is_named_and_changes_nothing(name, bad, options):
    names = ["x", "y", "z", "px", "py", "pz", "weight"]
    arrays = dict(
        zip(names, [*normal(9000) * MM, *np.full((3, 9000), 1e-22), np.ones(9000)], strict=True)
    )
    arrays[name][4321] = bad
    with pytest.raises(ValueError, match=f"{name} must be finite.*4321"):
        ak.SpaceCharge(**options).kick_in_place(**arrays, charge=-e, mass=m_e, dt=1.0)
    assert (arrays["py"] == 1e-22).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pipe_radius": -1}, "pipe_radius must be a positive"),
        ({"cathode_z": 0, "coasting_length": 1}, "coasting"),
        ({"scheme": "ngp"}, "bins linearly"),
        ({"mesh": 33}, r"\(nr, nz\)"),
        ({"mesh": (33, 4)}, "nz must be an integer"),
        ({"modes": 0}, "modes must be"),
        ({"energy_bins": 2.5}, "energy_bins must be"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        ak.SpaceCharge(**options)


def test_beams_without_a_usable_field_are_refused_with_the_cause():
    with pytest.raises(ValueError, match="no transverse size"):
        ak.SpaceCharge().fields(electrons(normal(100) * column(0, 0, MM), 1.0))
    x, y, z = normal(100_000)
    coil = np.array([0.01 * x + np.cos(12 * z), 0.01 * y + np.sin(12 * z), z]) * MM
    with pytest.raises(ValueError, match="over 10% off: it has finer structure"):
        ak.SpaceCharge().fields(electrons(coil, 1000.0))
