"""Keeping a density of one sign, and where its particles are.

A kernel without bias has negative lobes, which leave ripples in empty space. Arrays hold Σq and Σq²
of the mesh's distinct points, (nr, nz), in one unit. (Σq)²/Σq² counts particles of any weights.
"""

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats
from ..jit import kernel
from .noise import smooth_step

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
    Cutting off the negative ripples alone would widen the beam. So each neighbourhood is scaled
    down to the charge that it had with them, as far as its particles bear that out. Particles that
    the kernel has spread too thinly, such as a small satellite, get their charge back.
    """
    nr, nz = rippled.shape
    rings, ring_shares = _neighbourhoods(nr, bandwidth[0])
    slices, slice_shares = _neighbourhoods(nz, bandwidth[1])
    filled = _outside_hole(rippled, by_ring, areas[:nr])
    _trim(filled, by_ring, -1)
    ends = np.ones(nz)
    if not periodic:
        _trim(ends, by_slice, 1)
        _trim(ends, by_slice, -1)
    lines = np.zeros((rings[-1] + 2, 3, nz))  # the charge: cut off, rippled and binned
    ring_sizes = np.zeros(len(lines))
    for i in range(nr):
        for side, share in enumerate((1 - ring_shares[i], ring_shares[i])):
            line = lines[rings[i] + side]
            ring_sizes[rings[i] + side] += share * areas[i] * filled[i]
            for j in range(nz):
                value = sign * share * rippled[i, j]
                line[0, j] += max(value, 0.0) * filled[i] * ends[j]
                line[1, j] += value
                line[2, j] += sign * share * charge[i, j]

    factors, sums = np.empty((len(lines), 2, nz)), np.empty((slices[-1] + 2, 3))
    slice_sizes = np.full(len(sums), 1e-3)
    for j in range(nz):
        slice_sizes[slices[j]] += (1 - slice_shares[j]) * ends[j]
        slice_sizes[slices[j] + 1] += slice_shares[j] * ends[j]
    for ring in range(len(lines)):
        sums[:] = 0.0
        for j in range(nz):
            for kind in range(3):
                sums[slices[j], kind] += (1 - slice_shares[j]) * lines[ring, kind, j]
                sums[slices[j] + 1, kind] += slice_shares[j] * lines[ring, kind, j]
        for k in range(len(sums)):
            cut_off, whole, binned = sums[k, 0], sums[k, 1], sums[k, 2]
            wanted = min(max(whole, binned / _LEEWAY), binned * _LEEWAY)
            sums[k, 0] = min(wanted / cut_off, 1.0) if cut_off > 0 else 1.0
            lost = (
                (binned - cut_off) * (1 - smooth_step(cut_off / binned, _LOST)) if binned else 0.0
            )
            sums[k, 1] = lost / slice_sizes[k]
            sums[k, 1] /= max(ring_sizes[ring], areas[0])
        for j in range(nz):
            for kind in range(2):
                left, right = sums[slices[j], kind], sums[slices[j] + 1, kind]
                factors[ring, kind, j] = (left + slice_shares[j] * (right - left)) * ends[j]

    estimate = np.empty((nr, nz))
    for i in range(nr):
        inner, outer = factors[rings[i]], factors[rings[i] + 1]
        inner_share, outer_share = filled[i] * (1 - ring_shares[i]), filled[i] * ring_shares[i]
        area = areas[i]
        for j in range(nz):
            factor = inner_share * inner[0, j] + outer_share * outer[0, j]
            lost = (inner_share * inner[1, j] + outer_share * outer[1, j]) * area
            kept = factor * max(sign * rippled[i, j], 0.0)
            estimate[i, j] = sign * (kept + lost) + _TRACE * charge[i, j]
    return estimate


@kernel
def marginals(charge: Floats, squares: Floats) -> tuple[Floats, Floats]:
    """Σq and Σq² of each ring, (2, nr), and of each slice, (2, nz)."""
    by_ring, by_slice = np.empty((2, len(charge))), np.zeros((2, charge.shape[1]))
    for kind, values in enumerate((charge, squares)):
        for i in range(len(values)):
            total = 0.0
            for j in range(values.shape[1]):
                total += values[i, j]
                by_slice[kind, j] += values[i, j]
            by_ring[kind, i] = total
    return by_ring, by_slice


@kernel
def _trim(factors: Floats, sums: Floats, direction: int) -> None:
    """Coming from one end of an axis, scale down the factors up to the first particle."""
    first = second = 0.0
    for k in range(len(factors)):
        point = k if direction > 0 else len(factors) - 1 - k
        first += sums[0, point]
        second += sums[1, point]
        if first * first > _OUTERMOST * second:
            return
        factors[point] *= first * first / (_OUTERMOST * second) if second else 0.0


@kernel
def _neighbourhoods(points: int, bandwidth: float) -> tuple[NDArray[np.intp], Floats]:
    """The neighbourhood before each point, and the point's share in the one after that."""
    before, shares = np.empty(points, np.intp), np.empty(points)
    for k in range(points):
        place = k / (_NEIGHBOURHOOD * bandwidth)
        before[k] = int(place)
        shares[k] = place - before[k]
    return before, shares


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
        ring = abs(by_ring[0, i])
        second += by_ring[1, i]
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
