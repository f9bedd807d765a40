"""Noise above Poisson's, from particles that were copied or placed on a lattice."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..arrays import Floats
from ..mesh.shares import hats

# A sixth difference is blind to structure that the mesh resolves. Linear binning leaves it 352 of
# the 924 variances that independent counts would give.
_ORDER = 6
_NOISE_STENCIL = np.array([1, 6, 15, 20, 15, 6, 1]) ** 2 * 352 / 924
_BANDS = 12  # the other axes are summed into this many independent profiles
_FEWEST_POINTS = 24
_EDGE = 15  # medians, above which a point is rough because of an edge
_TRIMMED_MEAN = 0.93  # of χ² with one degree of freedom, below that limit


def excess_noise(counts: Floats, squares: Floats, axis: int) -> Floats:
    """How many times Poisson's the noise along an axis is, at 1, 2, 4, … times the mesh step.

    The last entry holds for all coarser scales. Copies, as in a symmetrised beam, raise the noise
    at every scale; a lattice raises it only below its spacing.
    """
    counts, squares = (_profiles(mesh, axis) for mesh in (counts, squares))
    factors: list[float] = []
    while len(counts) > _ORDER and 1.0 not in factors:
        roughness = np.diff(counts, _ORDER, axis=0) ** 2
        poisson = sliding_window_view(squares, _ORDER + 1, axis=0) @ _NOISE_STENCIL
        if np.count_nonzero(poisson.any(axis=1)) < _FEWEST_POINTS:
            break
        ratios = roughness[poisson > 0] / poisson[poisson > 0]
        excess = float(ratios[ratios <= _EDGE * np.median(ratios)].mean()) / _TRIMMED_MEAN
        uncertainty = 1.1 + 8 / math.sqrt(len(ratios))
        if factors:  # lower only on clear evidence, since copies look the same at every scale
            factors.append(min(factors[-1], max(excess * uncertainty, 1.0)))
        else:
            factors.append(excess if excess > uncertainty else 1.0)
        halving = hats(np.arange(len(counts)) / 2, len(counts) // 2 + 1)
        counts, squares = halving.spread(counts), halving.spread(squares)
    return np.array(factors or [1.0])


def _profiles(mesh: Floats, axis: int) -> Floats:
    columns = np.moveaxis(mesh, axis, 0).reshape(mesh.shape[axis], -1)
    # Bands of a few nodes would share their particles with the next, and seem quieter.
    width = max(columns.shape[1] // _BANDS, 4)
    return np.add.reduceat(columns, np.arange(0, columns.shape[1], width), axis=1)
