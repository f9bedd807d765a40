"""Telling whether particles were loaded on a regular lattice.

A lattice beats with the mesh. The pattern is coherent, so on the mesh it looks like a real wave.
The particles give it away: they share a few values of r or z.
"""

import math

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats
from ..jit import inline, kernel

_GLANCE, _SAMPLE = 128, 4096  # particles for a first look at every beam, and for a close one
_SUSPECT = 6  # repeated values in the first look
_LEAST_LAYERS = 4  # fewer planes or shells are a beam's real shape
_LEAST_SHARING = 24  # particles in each, which is more than symmetrised beams have
_ROUNDING = 1e-6  # of a radius that comes from x and y in single precision
_GOLDEN = (math.sqrt(5) - 1) / 2  # its multiples alias with no period


def lattice_steps(x: NDArray, y: NDArray, z: NDArray) -> tuple[float, float] | None:
    """The typical steps (m) in r and z of a lattice, or None. Positions are in m, each (n,).

    The step is zero along an axis that has no layers.
    """
    count = len(x)
    if count < _LEAST_LAYERS * _LEAST_SHARING:
        return None

    picks = (
        (np.arange(_SAMPLE) * _GOLDEN % 1 * count).astype(np.intp)
        if count > 3 * _SAMPLE
        else slice(None)
    )
    x, y, z = (np.array(column[picks], float) for column in (x, y, z))
    steps = _step(np.hypot(x, y), _ROUNDING, count), _step(z, 0.0, count)
    return steps if any(steps) else None


def _step(values: Floats, tolerance: float, count: int) -> float:
    """The gap between layers that the median particle has, or zero if there are no layers."""
    values = np.sort(values)
    gaps = np.diff(values)
    (ends,) = np.nonzero(gaps > tolerance * np.abs(values[1:]))
    if not _LEAST_LAYERS <= len(ends) + 1 <= min(count / _LEAST_SHARING, len(values) / 2):
        return 0.0
    return float(np.median(np.repeat(gaps[ends], np.diff(ends, prepend=-1))))


@kernel
def may_be_lattice(x: Floats, y: Floats, z: Floats) -> bool:
    """Whether several of a few particles share their r or their z: a test for every call."""
    radii, planes = np.full(512, np.nan), np.full(512, np.nan)
    in_r = in_z = 0
    for pick in range(min(_GLANCE, len(x))):
        k = int((pick * _GOLDEN - int(pick * _GOLDEN)) * len(x)) if len(x) > 3 * _GLANCE else pick
        square = np.float64(x[k] * x[k] + y[k] * y[k])
        in_r += _seen(radii, np.float64(square.view(np.int64) >> 33))  # six digits of it
        in_z += _seen(planes, z[k])
    return max(in_r, in_z) >= _SUSPECT


@inline
def _seen(table: Floats, value: float) -> bool:
    """Put the value into a hash table, and say whether it was there."""
    slot = np.float64(value).view(np.uint64) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(55)
    found, table[slot] = table[slot] == value, value
    return found
