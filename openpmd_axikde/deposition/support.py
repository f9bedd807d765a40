"""Keeping a density of one sign, and where its particles are.

A kernel without bias has negative lobes, which leave ripples in empty space. Arrays hold Σq and Σq²
of the mesh's distinct points, (nr, nz), in one unit. (Σq)²/Σq² counts particles of any weights.
"""

import numpy as np

from ..arrays import Floats
from ..jit import inline, kernel
from .noise import smooth_step

_TRACE = 1e-6  # of the binned charge is added, so that no particle lies where the density is zero
_HULL = 0.5  # particles beyond a point, from which it is wholly inside the beam
# In a hole the mean density within the innermost 128 particles is well above that within 16, which
# is low against the beam's. An axis that is only faint has a flat density.
_INNER, _OUTER = 16.0, 128.0
_STEEP, _DEEP = (1.7, 2.3), (0.15, 0.3)
_INNERMOST = (0.5, 2.0)  # particles within a radius that is inside the hole, and surely is not


@kernel
def confined(
    rippled: Floats, charge: Floats, squares: Floats, sign: float, areas: Floats, periodic: bool
) -> Floats:
    """`rippled` without what has the wrong sign, lies outside the particles or inside a hole.

    `areas`, (nr,), are those of the rings, in any unit.
    """
    nr, nz = rippled.shape
    filled = _outside_hole(rippled, charge, squares, areas)
    estimate = np.empty((nr, nz))
    beyond, inside = np.zeros((2, nz)), np.empty(nz)
    for i in range(nr - 1, -1, -1):
        for j in range(nz):
            beyond[0, j] += charge[i, j]
            beyond[1, j] += squares[i, j]
            inside[j] = filled[i]
        # A point is inside the beam if particles lie further out both behind it and ahead of it.
        for start, step in ((0, 1), (nz - 1, -1)):
            if not _trim(inside, beyond, start, step, periodic):
                break
        for j in range(nz):
            estimate[i, j] = sign * inside[j] * max(sign * rippled[i, j], 0.0)
            estimate[i, j] += _TRACE * charge[i, j]
    return estimate


@inline
def _trim(inside: Floats, beyond: Floats, start: int, step: int, periodic: bool) -> bool:
    """Scale down one end of a ring's points, and say whether any particle lies further out."""
    first = second = 0.0
    if periodic:  # all particles lie both behind a point and ahead of it
        first, second = beyond[0].sum(), beyond[1].sum()
    for count in range(len(inside)):
        j = np.uint64(start + count * step)
        if not periodic:
            first += beyond[0, j]
            second += beyond[1, j]
        if first * first > _HULL * second:
            break
        inside[j] *= first * first / (_HULL * second) if second else 0.0
    return second > 0


@kernel
def _outside_hole(rippled: Floats, charge: Floats, squares: Floats, areas: Floats) -> Floats:
    """(nr,): 0 inside the innermost particles of a hollow beam, and 1 elsewhere.

    Ripples meet on the axis, where they would draw a thread of charge through the hole.
    """
    within, first, second, area, peak = np.zeros(len(areas)), 0.0, 0.0, 0.0, 0.0
    counts, densities = np.array([_INNER, _OUTER]), np.zeros(2)
    reached = 0.0
    for i in range(len(areas)):
        peak = max(peak, abs(rippled[i].sum()) / areas[i])
        if reached >= _OUTER:
            within[i] = reached
            continue
        ring = abs(charge[i].sum())
        second += squares[i].sum()
        within[i] = max((first + ring) ** 2 / second if second else 0.0, reached)
        for k in range(2):
            if reached < counts[k] and within[i] > reached:
                part = min((counts[k] - reached) / (within[i] - reached), 1.0)
                densities[k] = (first + part * ring) / (area + part * areas[i])
        first, area, reached = first + ring, area + areas[i], within[i]
    hole = smooth_step(densities[1] / densities[0], _STEEP)
    hole *= 1 - smooth_step(densities[0] / peak, _DEEP)
    for i in range(len(areas)):
        within[i] = 1 - hole * (1 - smooth_step(within[i], _INNERMOST))
    return within
