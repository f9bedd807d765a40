"""How much of a bunch's field comes from clumps that only high azimuthal modes can show.

A ring of 20 beamlets has no mode between m = 0 and m = 20, so no lower mode warns of it. A sample
is binned on a fine polar mesh instead. With c the charge of ring r in mode m, as a share of all,

    S = Σ (|c|² − noise) / (π·r·Δr·k),   k = m/r + 1/Δr,

is the mean inverse distance between particles that those modes add. Leaving them out makes the
transverse field wrong by about 3.5·√S, for rings, arrays and slits alike.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from ..arrays import Floats, plain
from ..deposition.modes import SIGNIFICANT
from ..jit import kernel
from ..mesh.placement import Affine, mapped
from .bunch import ANY_ENERGY, FLATTEST, Window, membership
from .groups import Group
from .search import SAMPLE, sample, seek

# The sets of modes. The first is always deposited; a bunch that needs more than the last is cut.
MODES = (4, 16, 32)
_RINGS, _SECTORS, _RING_WIDTH = 64, 256, 0.05  # the width is in rms sizes
_ERROR_A_ROOT = 3.5
_SEED_SIZE = 0.02  # of the rms sizes: the search for a beamlet starts this small
_APART = 0.1  # of the bunch's cross-section: if it ends with more, the clumps touch

_RADII, _ORDERS = _RING_WIDTH * (np.arange(_RINGS)[:, None] + 0.5), np.arange(_SECTORS // 2 + 1)
# What the power in each ring and mode adds to S, for the last set and for all beyond it.
_WEIGHTS = (np.searchsorted(MODES, _ORDERS, "right") == [[[2]], [[3]]]) / (
    np.pi * (_RADII + _RING_WIDTH * _ORDERS)
)
_NOISE, _NOISE_VARIANCE = _WEIGHTS.sum(axis=2), (_WEIGHTS**2).sum(axis=2)


class Clumps(NamedTuple):
    """The relative error of the field, at the least, without these modes."""

    last_set: float = 0.0
    beyond: float = 0.0
    densest: tuple[float, float] = (0.0, 0.0)  # in the bunch's own coordinates
    on_spokes: bool = False  # as in a quiet start that stands for a round beam


def find_clumps(group: Group) -> Clumps:
    """Those of the group's bunch."""
    if group.bunch.aspect > FLATTEST / 2:  # a sheet has no thickness to resolve
        return Clumps()
    x, y, z, pz, weight = sample(group.particles.columns, 4 * SAMPLE)
    charge, squares = _polar_shares(group.bunch.window(group.particles.mc), x, y, z, pz, weight)
    modes = fft.rfft(charge)
    sums = np.tensordot(_WEIGHTS, modes.real**2 + modes.imag**2) - _NOISE @ squares
    sums -= SIGNIFICANT * np.sqrt(_NOISE_VARIANCE @ squares**2)
    if sums.max() <= 0:
        return Clumps()
    angles = len(np.unique(np.arctan2(y, x).round(5)))
    if angles < len(x) / 4:  # the columns of a lattice stand for a smooth beam
        return Clumps(on_spokes=angles <= MODES[-1])
    last_set, beyond = _ERROR_A_ROOT * np.sqrt(np.maximum(sums, 0))
    ring, sector = divmod(np.abs(charge).argmax(), _SECTORS)
    densest = _RADII[ring, 0] * np.exp(2j * np.pi * (sector + 0.5) / _SECTORS)
    return Clumps(last_set, beyond, (densest.real, densest.imag))


def beamlet_members(group: Group, clumps: Clumps) -> Floats | None:
    """How much each particle belongs to the densest clump, (n,), if that stands apart."""
    bunch, particles = group.bunch, group.particles
    centre = bunch.centre + np.linalg.solve(bunch.matrix, [*clumps.densest, 0])
    scales = np.array([[1 / _SEED_SIZE], [1 / _SEED_SIZE], [1]])
    start = Window(Affine.of(tuple(centre), scales * bunch.matrix), ANY_ENERGY)
    x, y, z, pz, weight = sample(particles.columns, 32 * SAMPLE)
    found = seek([x, y, z, plain(0 * pz), weight], particles.mc, bunch.upright, start=start)
    if math.prod(found.sizes[:2]) > _APART * math.prod(bunch.sizes[:2]):
        return None
    found.u_limits = ANY_ENERGY
    return found.membership(particles.columns, particles.mc)


@kernel
def _polar_shares(
    window: Window, x: Floats, y: Floats, z: Floats, pz: Floats, weight: Floats
) -> tuple[NDArray[np.float32], Floats]:
    """The members' Σq in each ring and sector, and their Σq² in each ring, with Σ|q| = 1."""
    charge, squares, total = np.zeros((_RINGS, _SECTORS), np.float32), np.zeros(_RINGS), 1e-300
    shares = np.empty(len(x))
    for n in range(len(x)):
        shares[n] = weight[n] * membership(window, x[n], y[n], z[n], pz[n])
        total += abs(shares[n])
    for n in range(len(x)):
        a, b, _ = mapped(window.affine, x[n], y[n], z[n], np.float64)
        radius = math.sqrt(a * a + b * b) / _RING_WIDTH
        if radius < _RINGS:
            sector = int((math.atan2(b, a) / (2 * np.pi) + 1) * _SECTORS) % _SECTORS
            charge[int(radius), sector] += shares[n] / total
            squares[int(radius)] += (shares[n] / total) ** 2
    return charge, squares
