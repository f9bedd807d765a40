"""Four whole simulations, each of which ends in one number with a known right value.

All take `(scheme, count, shape, quiet, seed)` and further options of the deposit. `shape` is the
mesh's (nr, nz), and a quiet start is a scrambled Halton sequence.
"""

import runpy
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.constants import c, e, epsilon_0, m_e
from scipy.optimize import brentq, curve_fit, minimize_scalar, newton
from scipy.stats import qmc

import openpmd_axikde as ak


def example(name):
    """The globals of one of the examples."""
    return SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / f"examples/{name}.py")))


gun = example("photogun")

# The gun's emittance in m, from `gun.track("cic", 100_000, (129, 257))`.
GUN_EMITTANCE = 0.8968e-6
# The halo's emittance growth, from `halo_by_gauss_law(200_000)`.
HALO_GROWTH = 1.4316


class Outcome(NamedTuple):
    value: float
    reference: float
    extra: float  # a second number, which each simulation names

    @property
    def error(self):
        return self.value / self.reference - 1


def uniform_draws(dimensions, count, quiet, seed):
    """Points in the unit cube, (dimensions, count)."""
    if quiet:
        return qmc.Halton(dimensions, seed=seed).random(count).T
    return np.random.default_rng(seed).random((dimensions, count))


def disc(area, turn):
    """Points in the unit disc, (2, n), from two uniform draws."""
    return np.sqrt(area) * np.array([np.cos(2 * np.pi * turn), np.sin(2 * np.pi * turn)])


def langmuir_root(k):
    """ω/ω_p of the least damped wave in a Maxwellian plasma, complex; k is in 1/λ_D."""

    def permittivity(omega):
        zeta = omega / (np.sqrt(2) * k)
        return 1 + (1 + 1j * np.sqrt(np.pi) * zeta * special.wofz(zeta)) / k**2

    return newton(permittivity, np.sqrt(1 + 3 * k**2) + 0j)


def fit_oscillation(times, signal, omega):
    """The frequency and damping rate of a signal that starts near a crest."""

    def damped(t, omega, rate, cosine, sine):
        return np.exp(-rate * t) * (cosine * np.cos(omega * t) + sine * np.sin(omega * t))

    return curve_fit(damped, times, signal / signal[0], (omega, 0, 1, 0), maxfev=10_000)[0][:2]


def plasma_wave(scheme, count=32_768, shape=(17, 33), quiet=True, seed=0, **options):
    """ω/ω_p of a 5% Langmuir wave with kλ_D = 0.3; `extra` is its damping rate over ω_p.

    The plasma fills a grounded pipe that reflects it. The wave is J0(k_r·r)·cos(k·z), two
    wavelengths long. The reference is the root of Landau's dispersion relation.
    """
    debye, omega_p, dt, steps = 1e-4, 1e9, 0.2, 110  # m, 1/s, 1/ω_p
    k, radius = 0.3 / debye, 40 * debye
    k_r = special.jn_zeros(0, 1)[0] / radius
    grid = ak.Grid(radius, 0, 4 * np.pi / k, *shape, periodic_z=True)
    along, area, speed_z, turn, *speeds = uniform_draws(6, count, quiet, seed)
    position = np.vstack([radius * disc(area, turn), grid.z_max * along])
    momentum = m_e * omega_p * debye * special.ndtri([*speeds, speed_z])
    x, y, z = position
    z -= 0.05 / k * special.j0(k_r * np.hypot(x, y)) * np.sin(k * z)
    ions = epsilon_0 * m_e * omega_p**2 / e  # C/m³
    q = -ions * np.pi * radius**2 * grid.z_max / count

    deposit, solve = ak.Depositor(grid, scheme, **options), ak.FieldSolver(grid, pipe_radius=radius)
    signal = np.empty(steps)
    for step in range(steps):
        r = np.sqrt(x * x + y * y)
        signal[step] = special.j0(k_r * r) @ np.cos(k * z)
        out = np.flatnonzero(r > radius)
        normal = position[:2, out] / r[out]
        position[:2, out] = (2 * radius - r[out]) * normal
        momentum[:2, out] -= 2 * normal * (normal * momentum[:2, out]).sum(axis=0)
        fields = solve(deposit(x, y, z, q) + ions)
        fields.kick(x, y, z, *momentum, charge=-e, mass=m_e, dt=dt / omega_p / (1 if step else 2))
        position += dt / (omega_p * m_e) * momentum
    theory = langmuir_root(np.hypot(k, k_r) * debye).real
    omega, rate = fit_oscillation(dt * np.arange(steps), signal, theory)
    return Outcome(2 / dt * np.sin(omega * dt / 2), theory, rate)  # without the leapfrog's shift


def space_charge_waves(xi, modes=30):
    """The waves of a cold, uniform, confined beam in free space, for ξ = k·radius/γ.

    Returns ω/ω_p of each radial mode J0(T·r/radius), and its share of a uniform modulation.
    T solves T·J1(T)/J0(T) = ξ·K1(ξ)/K0(ξ), and ω/ω_p = ξ/√(ξ² + T²).
    """

    def mismatch(t):
        return t * special.j1(t) * special.k0(xi) - xi * special.k1(xi) * special.j0(t)

    brackets = zip([0, *special.jn_zeros(1, modes - 1)], special.jn_zeros(0, modes), strict=True)
    t = np.array([brentq(mismatch, *bracket) for bracket in brackets])
    shares = 4 * special.j1(t) ** 2 / (t**2 * (special.j0(t) ** 2 + special.j1(t) ** 2))
    return xi / np.hypot(xi, t), shares


def modulated_beam(scheme, count=32_768, shape=(17, 65), quiet=True, seed=0, **options):
    """The frequency at which a 1% current modulation oscillates, over that of the theory.

    The beam is cold and uniform, at γ = 10, four wavelengths long, and held at its radius as by a
    strong solenoid. `extra` is the bunching after half a period, over that of the theory.
    """
    gamma, radius, current, xi, steps = 10.0, 1e-3, 10.0, 1.0, 40
    k, beta = xi * gamma / radius, np.sqrt(1 - gamma**-2)
    grid = ak.Grid(1.5 * radius, 0, 8 * np.pi / k, *shape, periodic_z=True)
    along, area, turn = uniform_draws(3, count, quiet, seed)
    (x, y), z = radius * disc(area, turn), grid.z_max * along
    z -= 0.01 / k * np.sin(k * z)
    line_density = current / (beta * c)
    omega_p = np.sqrt(e * line_density / (np.pi * radius**2 * epsilon_0 * m_e * gamma**3))
    frequencies, shares = space_charge_waves(xi)
    dt = 2 * np.pi / (frequencies[0] * omega_p * steps)

    deposit, solve = ak.Depositor(grid, scheme, **options), ak.FieldSolver(grid)
    velocity, bunching = np.zeros(count), np.empty(steps, complex)  # in the moving frame
    for step in range(steps):
        bunching[step] = np.cos(k * z).sum() + 1j * np.sin(k * z).sum()
        rho = deposit(x, y, z, -line_density * grid.z_max / count)
        field = solve(rho, gamma).gather(x, y, z)[1]
        velocity -= e * dt / (m_e * gamma**3) * field / (1 if step else 2)
        z += dt * velocity
    signal = (bunching / bunching[0]).real

    def theory(scale):  # with the leapfrog's shift of each frequency
        phases = 2 * np.arcsin(scale * frequencies * omega_p * dt / 2)
        return np.cos(np.outer(np.arange(steps), phases)) @ shares

    fit = minimize_scalar(lambda scale: np.sum((theory(scale) - signal) ** 2), bounds=(0, 1.5))
    return Outcome(fit.x, 1.0, signal[steps // 2] / theory(1)[steps // 2])


def photogun(scheme, count=2000, shape=(33, 65), quiet=True, seed=0, **options):
    """The emittance, m, at the screen of examples/photogun.py; `extra` is the rms size, m."""
    size, emittance = gun.at_screen(gun.track(scheme, count, shape, quiet, seed, **options))
    return Outcome(emittance, GUN_EMITTANCE, size)


def _mismatched_bunch(count, quiet, seed, self_field):
    """Track a round Gaussian bunch in constant focusing, in units of its matched σ and 1/ω₀.

    `self_field(position)` is the field of a unit charge, which far away is 1/r².
    """
    depression, mismatch, periods, steps_a_period = 0.5, 1.5, 12, 25
    draws = special.ndtri(uniform_draws(6, count, quiet, seed))
    position, velocity = mismatch * draws[:3], depression / mismatch * draws[3:]
    strength = 6 * np.sqrt(np.pi) * (1 - depression**2)  # from the rms envelope equation
    dt, emittances = 2 * np.pi / steps_a_period, []
    for _ in range(periods * steps_a_period):
        x, v = position.ravel(), velocity.ravel()
        emittances.append(np.sqrt((x @ x) * (v @ v) - (x @ v) ** 2))
        position += dt / 2 * velocity
        velocity += dt * (strength * self_field(position) - position)
        position += dt / 2 * velocity
    growth = np.mean(emittances[-2 * steps_a_period :]) / emittances[0]
    return growth, np.mean(np.linalg.norm(position, axis=0) > 5)


def halo_by_gauss_law(count, seed=0):
    """`halo` with no mesh: by symmetry, each particle feels only the charge nearer the centre."""

    def self_field(position):
        r = np.linalg.norm(position, axis=0)
        inside = np.empty(count)
        inside[np.argsort(r)] = (np.arange(count) + 0.5) / count
        return position * (inside / r**3)

    return _mismatched_bunch(count, True, seed, self_field)


def halo(scheme, count=4000, shape=(33, 65), quiet=True, seed=0, **options):
    """The factor by which the emittance of a bunch grows when it starts 1.5 times too large.

    Its tune depression is 0.5, and it is tracked for 12 periods of the focusing. `extra` is the
    share of the particles that end beyond five matched σ.
    """
    grid = ak.Grid(9, -9, 9, *shape)
    deposit, solve = ak.Depositor(grid, scheme, **options), ak.FieldSolver(grid)

    def self_field(position):
        x, y, z = position
        radial, axial, _ = solve(deposit(x, y, z, 4 * np.pi * epsilon_0 / count)).gather(x, y, z)
        radial /= np.sqrt(x * x + y * y)
        return np.array([radial * x, radial * y, axial])

    growth, share = _mismatched_bunch(count, quiet, seed, self_field)
    return Outcome(growth, HALO_GROWTH, share)
