"""The space-charge kick in the coordinates that Cheetah, ImpactX and Ocelot share.

Particles are given at one plane by x, px, y, py, τ and δ. The momenta are relative to the reference
momentum p₀, τ is c times the delay, and δ is the energy above the reference's over p₀c. The first
two functions take numbers, arrays or tensors alike. u stands for p/mc.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable
from scipy.constants import c

import openpmd_axikde as ak
from openpmd_axikde.arrays import Floats
from openpmd_axikde.jit import kernel


@register_jitable
def at_one_time(x: Any, px: Any, y: Any, py: Any, tau: Any, delta: Any, u0: Any) -> tuple:
    """x, y and z in m when the reference particle is at the plane, and the whole u."""
    gamma, u2, uz = _energy(px, py, delta, u0)
    path = -tau / gamma
    return x + path * u0 * px, y + path * u0 * py, path * uz, u2**0.5


@register_jitable
def kicked(px: Any, py: Any, delta: Any, dux: Any, duy: Any, duz: Any, u0: Any) -> tuple:
    """px, py and δ after a change of u."""
    gamma, _, uz = _energy(px, py, delta, u0)
    gain = dux * (2 * u0 * px + dux) + duy * (2 * u0 * py + duy) + duz * (2 * uz + duz)  # of γ²
    return px + dux / u0, py + duy / u0, delta + gain / (u0 * (gamma + (gamma**2 + gain) ** 0.5))


@register_jitable
def _energy(px: Any, py: Any, delta: Any, u0: Any) -> tuple:
    """γ, u² and uz, without the cancellation of γ² − 1 for slow ions."""
    gamma0, gain = (1 + u0 * u0) ** 0.5, u0 * delta
    u2 = u0 * u0 + gain * (2 * gamma0 + gain)
    return gamma0 + gain, u2, (u2 - u0 * u0 * (px * px + py * py)) ** 0.5


def kick(
    solver: ak.SpaceCharge,
    coordinates: Floats,
    weight: Floats,
    u0: float,
    charge: float,
    mass: float,
    length: float,
) -> None:
    """Change px, py and δ of `coordinates`, (6, n), by the space charge over `length` m.

    As in the hosts' own kicks, the force is that on particles which move along z.
    """
    state = np.zeros((7, coordinates.shape[1]))
    _prepare(coordinates, u0, mass * c, state)
    x, y, z, px, py, pz, _ = state
    dt = length * np.hypot(1, u0) / (u0 * c)
    solver.kick_in_place(x, y, z, px, py, pz, weight, charge=charge, mass=mass, dt=dt)
    _finish(coordinates, u0, mass * c, state)


@kernel
def _prepare(coordinates: Floats, u0: float, mc: float, state: Floats) -> None:
    x, px, y, py, tau, delta = coordinates
    for n in range(len(x)):
        state[0, n], state[1, n], state[2, n], u = at_one_time(
            x[n], px[n], y[n], py[n], tau[n], delta[n], u0
        )
        state[5, n] = state[6, n] = u * mc


@kernel
def _finish(coordinates: Floats, u0: float, mc: float, state: Floats) -> None:
    px, py, delta = coordinates[1], coordinates[3], coordinates[5]
    for n in range(len(px)):
        change = state[3, n] / mc, state[4, n] / mc, (state[5, n] - state[6, n]) / mc
        px[n], py[n], delta[n] = kicked(px[n], py[n], delta[n], *change, u0)
