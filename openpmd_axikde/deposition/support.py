"""Keeping a density of one sign, and where its particles are.

A kernel without bias has negative lobes, which leave ripples in empty space. Arrays hold Σq and Σq²
of the mesh's distinct points, (nr, nz), in one unit. (Σq)²/Σq² counts particles of any weights.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats
from ..jit import kernel
from ..mesh.noise import smooth_step

_TRACE = 1e-6  # of the binned charge is added, so that no particle lies where the density is zero
_OUTERMOST = 0.25  # the share of a particle from which a ring or a slice is inside the beam
_NEIGHBOURHOOD = 8.0  # bandwidths: about one period of the ripples
_LEEWAY = 3.0  # the factor by which a neighbourhood's charge may differ from that of its particles
_LOST = (0.08, 0.2)  # the share of their charge at which particles count as lost, and as kept
# In a hole the mean density within the innermost 128 particles is well above that within 16, which
# is low against the beam's. An axis that is only faint has a flat density.
_INNER, _OUTER = 16.0, 128.0
_STEEP, _DEEP = (1.7, 2.3), (0.15, 0.3)
_INNERMOST = (0.5, 2.0)  # particles within a radius that is inside the hole, and surely is not


class _Neighbourhoods(NamedTuple):
    """Overlapping stretches of one axis, among which its points are shared linearly."""

    before: NDArray[np.intp]  # (points,): the neighbourhood before each point
    shares: Floats  # (points, 2): the point's share in that one and in the next
    inside: Floats  # (points,): 1 within the beam, and 0 beyond it or in its hole
    sizes: Floats  # (neighbourhoods,): the area or the length of each that is inside


@kernel
def confined(
    rippled: Floats,
    charge: Floats,
    by_ring: Floats,
    by_slice: Floats,
    sign: float,
    areas: Floats,
    bandwidth: tuple[float, float],
    periodic: bool,
) -> Floats:
    """`rippled` without what has the wrong sign, lies far from the particles or inside a hole.

    `by_ring` and `by_slice` are the `marginals` of the binned `charge`.
    `areas`, (nr,), are those of the rings in any unit, and `bandwidth` is (h_r, h_z) in cells.
    """
    nr, nz = rippled.shape
    rings, slices = _outside_hole(rippled, by_ring, areas[:nr]), np.ones(nz)
    _trim(rings, by_ring, -1)
    if not periodic:
        _trim(slices, by_slice, 1)
        _trim(slices, by_slice, -1)
    across = _neighbourhoods(rings, areas, bandwidth[0])
    along = _neighbourhoods(slices, np.ones(nz), bandwidth[1])
    lines = _radial_sums(rippled, charge, sign, across, along)
    for ring, line in enumerate(lines):
        _to_corrections(line, along, max(across.sizes[ring], areas[0]))

    estimate = np.empty((nr, nz))
    for i in range(nr):
        inner, outer, area = lines[across.before[i]], lines[across.before[i] + 1], areas[i]
        inner_share, outer_share = rings[i] * across.shares[i, 0], rings[i] * across.shares[i, 1]
        for j in range(nz):
            factor = inner_share * inner[0, j] + outer_share * outer[0, j]
            lost = (inner_share * inner[1, j] + outer_share * outer[1, j]) * area
            kept = factor * max(sign * rippled[i, j], 0.0)
            estimate[i, j] = sign * (kept + lost) + _TRACE * charge[i, j]
    return estimate


@kernel
def _radial_sums(
    rippled: Floats, charge: Floats, sign: float, across: _Neighbourhoods, along: _Neighbourhoods
) -> Floats:
    """The charge without ripples, with them, and as binned: (radial neighbourhoods, 3, nz)."""
    lines, slices = np.zeros((len(across.sizes), 3, len(along.inside))), along.inside
    for i in range(len(rippled)):
        for side in range(2):
            line, inside = lines[across.before[i] + side], across.inside[i]
            share = sign * across.shares[i, side]
            for j in range(len(slices)):
                line[0, j] += max(share * rippled[i, j], 0.0) * inside * slices[j]
                line[1, j] += share * rippled[i, j]
                line[2, j] += share * charge[i, j]
    return lines


@kernel
def _to_corrections(line: Floats, along: _Neighbourhoods, area: float) -> None:
    """Overwrite the first two of the `_radial_sums` with a factor and a density to be added.

    Cutting off the negative ripples alone would widen the beam. So each neighbourhood is scaled
    down to the charge that it had with them, as far as its particles bear that out. Particles that
    the kernel has spread too thinly, such as a small satellite, get their charge back.
    """
    before, shares, inside, lengths = along
    sums = np.zeros((len(lengths), 3))
    for j, k in enumerate(before):
        for kind in range(3):
            sums[k, kind] += shares[j, 0] * line[kind, j]
            sums[k + 1, kind] += shares[j, 1] * line[kind, j]
    factors, lost = np.ones(len(sums)), np.zeros(len(sums))
    for k in range(len(sums)):
        cut_off, whole, binned = sums[k, 0], sums[k, 1], sums[k, 2]
        if cut_off > 0:
            factors[k] = min(min(max(whole, binned / _LEEWAY), binned * _LEEWAY) / cut_off, 1.0)
        if binned:
            lost[k] = (binned - cut_off) * (1 - smooth_step(cut_off / binned, _LOST))
            lost[k] /= area * (lengths[k] + 1e-3)
    for j, k in enumerate(before):
        line[0, j] = (shares[j, 0] * factors[k] + shares[j, 1] * factors[k + 1]) * inside[j]
        line[1, j] = (shares[j, 0] * lost[k] + shares[j, 1] * lost[k + 1]) * inside[j]


@kernel
def marginals(charge: Floats, squares: Floats, unit: float) -> tuple[Floats, Floats, Floats]:
    """Σq and Σq² by ring, (nr, 2), and by slice, (nz, 2); each slice's typical |q|, or `unit`."""
    by_ring, by_slice = np.empty((len(charge), 2)), np.zeros((2, charge.shape[1]))
    for kind, values in enumerate((charge, squares)):
        for i in range(len(values)):
            total = 0.0
            for j in range(values.shape[1]):
                total += values[i, j]
                by_slice[kind, j] += values[i, j]
            by_ring[i, kind] = total
    units = (by_slice[1] + 1e-9 * unit**2) / (np.abs(by_slice[0]) + 1e-9 * unit)
    return by_ring, by_slice.T.copy(), units


@kernel
def _trim(factors: Floats, sums: Floats, direction: int) -> None:
    """Coming from one end of an axis, scale down the factors up to the first particle."""
    first = second = 0.0
    for k in range(len(factors)):
        point = k if direction > 0 else len(factors) - 1 - k
        first += sums[point, 0]
        second += sums[point, 1]
        if first * first > _OUTERMOST * second:
            return
        factors[point] *= first * first / (_OUTERMOST * second) if second else 0.0


@kernel
def _neighbourhoods(inside: Floats, sizes: Floats, bandwidth: float) -> _Neighbourhoods:
    """For points with these `sizes`, and a bandwidth in cells."""
    points, width = len(inside), _NEIGHBOURHOOD * bandwidth
    before, shares = np.empty(points, np.intp), np.empty((points, 2))
    totals = np.zeros(int(points / width) + 2)
    for k in range(points):
        before[k] = int(k / width)
        for side in range(2):
            shares[k, side] = max(1 - abs(k / width - before[k] - side), 0.0)
            totals[before[k] + side] += shares[k, side] * sizes[k] * inside[k]
    return _Neighbourhoods(before, shares, inside, totals)


@kernel
def _outside_hole(rippled: Floats, by_ring: Floats, areas: Floats) -> Floats:
    """(nr,): 0 inside the innermost particles of a hollow beam, and 1 elsewhere.

    Ripples meet on the axis, where they would draw a thread of charge through the hole.
    """
    within, first, second, area, peak = np.zeros(len(areas)), 0.0, 0.0, 0.0, 0.0
    counts, densities = np.array([_INNER, _OUTER]), np.zeros(2)
    reached = 0.0
    for i in range(len(areas)):
        total = 0.0
        for j in range(rippled.shape[1]):
            total += rippled[i, j]
        peak = max(peak, abs(total) / areas[i])
        if reached >= _OUTER:
            within[i] = reached
            continue
        ring = abs(by_ring[i, 0])
        second += by_ring[i, 1]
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
