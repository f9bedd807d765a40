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
_SCATTERED = (np.arange(_SAMPLE) * (math.sqrt(5) - 1) / 2) % 1  # no period aliases with these


def lattice_steps(x: NDArray, y: NDArray, z: NDArray) -> tuple[float, float] | None:
    """The typical steps (m) in r and z of a lattice, or None. Positions are in m, each (n,).

    The step is zero along an axis that has no layers.
    """
    count = len(x)
    if count < _LEAST_LAYERS * _LEAST_SHARING:
        return None

    def sample(size: int) -> list[Floats]:
        picks = (_SCATTERED[:size] * count).astype(np.intp) if count > 3 * size else slice(None)
        return [column[picks].astype(float) for column in (x, y, z)]

    if _most_repeats(*sample(_GLANCE)) < _SUSPECT:
        return None
    x, y, z = sample(_SAMPLE)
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
def _most_repeats(x: Floats, y: Floats, z: Floats) -> int:
    """About how many particles have an earlier one's r, or its z, whichever is more."""
    radii, planes = np.full(1024, np.nan), np.full(1024, np.nan)
    in_r = in_z = 0
    for k in range(len(x)):
        fraction, exponent = math.frexp(x[k] * x[k] + y[k] * y[k])
        in_r += _seen(radii, np.floor(fraction / _ROUNDING) + exponent / _ROUNDING)
        in_z += _seen(planes, z[k])
    return max(in_r, in_z)


@inline
def _seen(table: Floats, value: float) -> bool:
    """Put the value into a hash table, and say whether it was there."""
    slot = np.float64(value).view(np.uint64) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(54)
    found, table[slot] = table[slot] == value, value
    return found
