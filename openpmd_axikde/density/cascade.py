"""Adaptive smoothing of counts on a mesh, by corrections from coarse scales to fine ones.

A smooth first guess is compared with the counts at every combination of scales, one for each
axis. Where the two differ by more than shot noise, the guess is multiplied by their smoothed
ratio. So it never turns negative, and it is sharp only where, and only along the axes that, the
particles demand.

The first axis is r, from zero. The others have an odd number of points, with zero in the middle.
A coarse lattice has a few ghost rows at r < 0, which hold the image of the beam through the axis.
"""

import math
from collections.abc import Mapping, Sequence, Set
from functools import lru_cache
from itertools import product
from operator import truediv
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats
from ..jit import kernel
from .guess import marginal

Steps = tuple[int, ...]  # of a lattice, along each axis, in steps of the mesh

_SELF_OVERLAP = 151 / 315  # ∫B² for the cubic B-spline: the variance of a smoothed count, over it
_NEIGHBOUR_OVERLAP = 1.5  # Σρ² along an axis, for the correlations ρ of smoothed counts
_WINDOW = 2.0  # lattice steps over which evidence is pooled
_MARGIN = 0.5  # standard deviations of evidence that are put down to chance ...
_AXIS_MARGIN = 3.0  # ... and more at the axis, as far as it is a small part of the beam
_OVERALL_MARGIN = 1.7  # standard deviations, for the sum over the whole beam
_LOCAL_ONLY = 4.0  # a squared score above this is no evidence about other places
_CLIPPED_LOSS = 3.0  # how much of a signal's power that limit and the margin take away
_EDGE_POWER = 4  # of the gain: a correction counts as an edge or a peak only near a gain of one
_REPEATS = 2
_ROUND_TRIP = 0.8  # the width of two splines in a row, in lattice steps
_NEGLIGIBLE = 1.0  # a correction's square, in variances of the noise
_GHOSTS = 1 + math.ceil(2.5 * _WINDOW)
_FINE = 0.3  # lattice steps below this many beam sizes
_FEWEST = 3.0  # particles under a kernel, below which nothing can stand out


class _Band(NamedTuple):
    """A matrix whose rows are zero but for a run of neighbouring entries."""

    first: NDArray[np.intp]  # (rows,): where each run starts
    weights: Floats  # (rows, taps)


def refine(
    guess: Floats,
    counts: Floats,
    squares: Floats,
    mirrored: tuple[int, ...],
    excess: Mapping[int, Floats],
    coarsest: float = math.inf,
) -> tuple[Floats, Floats]:
    """The expected counts, given a positive `guess` of them, Σw as `counts` and Σw² as `squares`.

    The beam's image has the axes `mirrored` reversed. `excess` holds the `excess_noise` of some
    axes. The second result is the outline: the guess with only the corrections that are far above
    the noise, such as edges and peaks. Lattice steps above `coarsest` are left out.
    """
    typical_weight = squares.sum() / counts.sum()
    meshes = counts, squares, guess.copy(), guess.copy()
    seen, noise, expected, outline = (_Pyramid(mesh, mirrored) for mesh in meshes)
    widths = _widths(counts)
    too_fine: list[Steps] = []
    corrected: set[Steps] = set()
    for steps in _ladder(counts.shape, widths):
        if max(steps) > coarsest or not _is_promising(steps, widths, corrected):
            continue
        if any(all(map(int.__le__, steps, other)) for other in too_fine):
            continue
        observed, ghosts = seen.at(steps), _ghosts(len(counts), steps[0])
        # The weight of one particle nearby, shrunk to the typical one where there are few.
        unit = (noise.at(steps) + typical_weight**2 / 4) / (observed + typical_weight / 4)
        times = (each[: steps[axis].bit_length()][-1] for axis, each in excess.items())
        unit *= max(times) * _SELF_OVERLAP ** len(steps)
        centre = (n // 2 if axis in mirrored else slice(None) for axis, n in enumerate(unit.shape))
        unit[(ghosts, *list(centre)[1:])] *= 2  # a particle and its image fall under one kernel
        particles = observed / unit
        if particles.max() < _FEWEST:
            too_fine.append(steps)
            continue
        model = np.maximum(expected.at(steps), 1e-100)
        if (gain := _gain(particles, model / unit, ghosts)) is None:
            continue
        change = gain * (observed / model - 1)
        if np.sum(change * change * model / unit) > _NEGLIGIBLE:
            factors = _sharpened(1 + change, gain, observed, model)
            expected.multiply(factors, steps)
            outline.multiply(1 + (factors - 1) * gain**_EDGE_POWER, steps)
            corrected.add(steps)
    return expected.values, outline.values


def blur(values: Floats, width: float) -> Floats:
    """Sum over a Gaussian window of peak one and of `width` steps along every axis."""
    for length in values.shape:
        values = _apply(_window(length, width), values)
    return values


def _widths(counts: Floats) -> list[float]:
    """The beam's rms size along each axis, in steps; along r it is that of x."""
    widths = []
    for axis, length in enumerate(counts.shape):
        offsets = np.arange(length) - (length // 2 if axis else 0)
        variance = np.average(offsets**2, weights=marginal(counts, axis)) / (1 if axis else 2)
        widths.append(math.sqrt(1 + variance))
    return widths


def _ladder(shape: Sequence[int], widths: Sequence[float]) -> list[Steps]:
    """All combinations of lattice steps, in the order of their finest scale, coarsest first."""
    halves = shape[0] - 1, *(length // 2 for length in shape[1:])
    steps = [[2**level for level in range(half.bit_length() + 1)] for half in halves]
    return sorted(
        product(*steps), key=lambda each: (min(map(truediv, each, widths)), each), reverse=True
    )


def _is_promising(steps: Steps, widths: Sequence[float], corrected: Set[Steps]) -> bool:
    """Detail that is fine along several axes is dear to find, and shows one scale up as well."""
    if sum(step < _FINE * width for step, width in zip(steps, widths, strict=True)) < 2:
        return True
    return not corrected.isdisjoint(product(*((step, 2 * step) for step in steps)))


def _gain(observed: Floats, expected: Floats, ghosts: int) -> Floats | None:
    """The share of the difference between two numbers of particles that is not noise, 0 to 1.

    It is James and Stein's shrinkage 1 − threshold/χ², with χ² summed over a window. None stands
    for zero everywhere.
    """
    scores = 4 * (np.sqrt(observed + 0.375) - np.sqrt(expected + 0.375)) ** 2  # Anscombe's, squared
    chance = 1 - np.exp(-0.65 * np.minimum(observed + expected, 50))  # their mean under pure noise
    places = chance[ghosts:].sum() - chance[ghosts].sum() / 2
    scatter = (
        3 * (_NEIGHBOUR_OVERLAP / math.sqrt(2)) ** observed.ndim
    )  # variance of χ² over its mean
    gain, nearby = (blur(each, _WINDOW).reshape(len(chance), -1) for each in (scores, chance))
    if not _shrink(gain, nearby, places, scatter, ghosts):
        return None

    # Detail that fills the beam is likely to go on where particles are too few to prove it, as near
    # the axis. Its mean contrast gives Wiener's gain S/(1 + S) there.
    particles = (observed + expected)[ghosts:] / 2
    weight = np.sqrt(particles)
    excess = np.sum(weight * (np.minimum(scores, _LOCAL_ONLY) - chance)[ghosts:])
    excess -= _OVERALL_MARGIN * math.sqrt(
        2 * _NEIGHBOUR_OVERLAP**observed.ndim * np.sum(particles * chance[ghosts:])
    )
    signal = (observed + expected) * (
        _CLIPPED_LOSS / 2 * max(excess, 0) / np.sum(weight * particles)
    )
    return np.maximum(gain.reshape(observed.shape), signal / (1 + signal))


@kernel
def _shrink(scores: Floats, nearby: Floats, places: float, scatter: float, ghosts: int) -> bool:
    """Turn χ², whose mean under noise is `nearby`, into gains; say whether any is above zero."""
    found = False
    for row in range(len(scores)):
        # At the axis each particle is in the window twice, and a few would make a tall spike.
        axis_margin = _AXIS_MARGIN * math.exp(-0.5 * ((row - ghosts) / _WINDOW) ** 2)
        for column in range(scores.shape[1]):
            score, mean, gain = scores[row, column], nearby[row, column], 0.0
            deviation = math.sqrt(scatter * mean + 1)
            if score > mean + _MARGIN * deviation:
                margin = _MARGIN + math.log1p(places / (mean + 1))  # for the places looked at
                margin += axis_margin * (places / (mean + places)) ** 2
                gain = max(1 - (mean + margin * deviation) / score, 0.0)
            scores[row, column] = gain
            found |= gain > 0
    return found


def _sharpened(factors: Floats, gain: Floats, observed: Floats, model: Floats) -> Floats:
    """Richardson–Lucy steps, since factors are blurred once into the mesh and once out of it."""
    weights = blur(model, _ROUND_TRIP)
    for _ in range(_REPEATS):
        achieved = model * (blur(model * factors, _ROUND_TRIP) / weights)
        factors = factors * (1 + gain * (observed / np.maximum(achieved, 1e-100) - 1))
    return factors


def _ghosts(length: int, step: int) -> int:
    return min(_GHOSTS, math.ceil((length - 1) / step) + 1)


class _Pyramid:
    """A mesh and its sums on coarse lattices."""

    def __init__(self, values: Floats, mirrored: tuple[int, ...]) -> None:
        self.values = values
        self._image = tuple(
            slice(None, None, -1 if axis in mirrored else 1) for axis in range(values.ndim)
        )
        self._along_r: dict[int, Floats] = {}  # the sums along r alone, by step

    def at(self, steps: Sequence[int]) -> Floats:
        """The sums, image included, under cubic B-splines that lie `steps` apart."""
        if steps[0] not in self._along_r:
            band = _splines(len(self.values), steps[0], radial=True)[0]
            self._along_r[steps[0]] = _apply(band, self.values)
        values = self._along_r[steps[0]] if len(steps) > 1 else self._along_r.pop(steps[0])
        for step in steps[1:]:
            values = _apply(_splines(len(values), step, radial=False)[0], values)
        near_axis = values[: 2 * _ghosts(len(self.values), steps[0]) + 1]
        near_axis += near_axis[self._image]
        return values

    def multiply(self, factors: Floats, steps: Sequence[int]) -> None:
        """Multiply the mesh by the spline that has the coefficients `factors`."""
        for axis, step in enumerate(steps):
            factors = _apply(_splines(self.values.shape[axis], step, radial=not axis)[1], factors)
        self.values *= factors
        self._along_r.clear()


def _apply(band: _Band, values: Floats) -> Floats:
    """Apply a band to the first axis, and move that axis to the end."""
    return _banded(*band, values.reshape(len(values), -1)).reshape(*values.shape[1:], -1)


@kernel
def _banded(first: NDArray[np.intp], weights: Floats, values: Floats) -> Floats:
    """The transpose of a banded matrix times `values`, (n, m)."""
    sums, row = np.empty((values.shape[1], len(first))), np.empty(values.shape[1])
    flat = values.ravel()
    for point, start in enumerate(first):
        taps = weights[point]
        if len(row) == 1:
            total, under = 0.0, flat[start:]
            for tap in range(len(taps)):
                total += taps[tap] * under[tap]
            sums[0, point] = total
            continue
        row[:] = 0.0
        for tap in range(len(taps)):
            weight, line = taps[tap], values[start + tap]
            for k in range(len(row)):
                row[k] += weight * line[k]
        for k in range(len(row)):
            sums[k, point] = row[k]
    return sums


@lru_cache(maxsize=256)
def _splines(length: int, step: int, radial: bool) -> tuple[_Band, _Band]:
    """The bands from a mesh to a lattice of cubic B-splines `step` apart, and back."""
    zero = 0 if radial else length // 2
    reach = math.ceil((length - 1 - zero) / step) + 1
    knots = zero + step * np.arange(-_ghosts(length, step) if radial else -reach, reach + 1)
    points = np.arange(length)

    def spline(offsets: NDArray[np.intp]) -> Floats:
        distance = np.abs(offsets) / step
        outer, inner = np.maximum(2 - distance, 0), np.maximum(1 - distance, 0)
        return (outer * outer * outer - 4 * inner * inner * inner) / 6

    taps = min(4 * step - 1, length)
    under = np.clip(knots - 2 * step + 1, 0, length - taps)[:, None] + np.arange(taps)
    first = np.clip((points - knots[0]) // step - 1, 0, len(knots) - 4)
    over = first[:, None] + np.arange(4)
    return (
        _Band(under[:, 0].copy(), spline(under - knots[:, None])),
        _Band(first, spline(knots[over] - points[:, None])),
    )


@lru_cache(maxsize=256)
def _window(length: int, width: float) -> _Band:
    reach = math.ceil(2.5 * width)
    taps, points = min(2 * reach + 1, length), np.arange(length)[:, None]
    index = np.clip(points - reach, 0, length - taps) + np.arange(taps)
    offsets = index - points
    weights = np.exp(-0.5 * (offsets / width) ** 2) * (np.abs(offsets) <= reach)
    return _Band(index[:, 0].copy(), weights)
