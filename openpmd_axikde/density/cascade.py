"""Adaptive smoothing of counts on a mesh, by corrections from coarse scales to fine ones.

A smooth first guess is compared with the counts at every combination of scales, one for each
axis. Where the two differ by more than shot noise, the guess is multiplied by their smoothed
ratio. So it never turns negative, and it is sharp only where, and only along the axes that, the
particles demand. With n and μ the particles that are seen and expected under a spline,

    μ ← μ·[1 + g·(n/μ − 1)],    g = max(0, 1 − χ₀²/χ²),    χ² = Σ 4·(√(n + ⅜) − √(μ + ⅜))².

That is James and Stein's shrinkage, on Anscombe's transform of the counts. χ² is summed over a
window of knots, and χ₀² is what shot noise could give there.

The first axis is r, from zero. The others have an odd number of points, with zero in the middle.
A scale is a grid of cubic B-splines, whose knots lie some mesh steps apart. It has a few ghost rows
at r < 0, which hold the image of the beam through the axis.
"""

import math
from collections.abc import Callable, Mapping, Sequence, Set
from functools import lru_cache
from itertools import product
from operator import truediv
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats
from ..jit import kernel
from .guess import marginal

Steps = tuple[int, ...]  # between knots, along each axis, in steps of the mesh

_SELF_OVERLAP = 151 / 315  # ∫B² for the cubic B-spline: the variance of a smoothed count, over it
_NEIGHBOUR_OVERLAP = 1.5  # Σρ² along an axis, for the correlations ρ of smoothed counts
_SPARSE = 1.3  # under pure noise, a term of χ² has a mean of about 1 − exp(−this·μ)
_WINDOW = 2.0  # knots over which evidence is pooled
_MARGIN = 0.5  # standard deviations of evidence that are put down to chance ...
_AXIS_MARGIN = 3.0  # ... and more at the axis, as far as it is a small part of the beam
_OVERALL_MARGIN = 1.7  # standard deviations, for the sum over the whole beam
_LOCAL_ONLY = 4.0  # a squared score above this is no evidence about other places
_CLIPPED_LOSS = 3.0  # how much of a signal's power that limit and the margin take away
_EDGE_POWER = 4  # of the gain: a correction counts as an edge or a peak only near a gain of one
_REPEATS = 2  # of the deconvolution
_ROUND_TRIP = 0.8  # the width of two splines in a row, in knots
_NEGLIGIBLE = 1.0  # a correction's square, in variances of the noise, that is not worth its time
_GHOSTS = 1 + math.ceil(2.5 * _WINDOW)
_FINE = 0.3  # a scale is fine below this many beam sizes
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

    The beam's image has the axes `mirrored` reversed. `excess` holds the `excess_by_scale` of some
    axes. The second result is the outline: the guess with only the corrections that are far above
    the noise, such as edges and peaks. Scales of over `coarsest` steps are left out.
    """
    typical_weight = squares.sum() / counts.sum()
    equal_weights = np.abs(squares - typical_weight * counts).max() < 1e-9 * squares.max()
    meshes = counts, squares, guess.copy(), guess.copy()
    seen, noise, expected, outline = (_SplineSums(mesh, mirrored) for mesh in meshes)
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
        if equal_weights:
            unit: Floats = np.full(observed.shape, typical_weight)
        else:
            unit = (noise.at(steps) + typical_weight**2 / 4) / (observed + typical_weight / 4)
        unit *= _excess_at(steps, excess) * _SELF_OVERLAP ** len(steps)
        centre = (n // 2 if axis in mirrored else slice(None) for axis, n in enumerate(unit.shape))
        unit[(ghosts, *list(centre)[1:])] *= 2  # a particle and its image fall under one kernel
        particles = observed / unit
        if particles.max() < _FEWEST:
            too_fine.append(steps)
            continue
        model = np.maximum(expected.at(steps), 1e-100)
        if (gain := _gain(particles, model / unit, ghosts)) is None:
            continue
        if np.sum((gain * (observed - model)) ** 2 / (model * unit)) < _NEGLIGIBLE:
            continue
        factors = _corrections(gain, observed, model)
        expected.multiply(factors, steps)
        outline.multiply(1 + (factors - 1) * gain**_EDGE_POWER, steps)
        corrected.add(steps)
    return expected.values, outline.values


def blur(values: Floats, width: float) -> Floats:
    """Sum over a Gaussian window of peak one and of `width` steps along every axis."""
    for length in values.shape:
        values = _apply(_window(length, width), values)
    return values


def _excess_at(steps: Steps, excess: Mapping[int, Floats]) -> float:
    """The noise over Poisson's at this scale, along the axis that has most."""
    return max(each[min(steps[axis].bit_length(), len(each)) - 1] for axis, each in excess.items())


def _widths(counts: Floats) -> list[float]:
    """The beam's rms size along each axis, in steps; along r it is that of x."""
    widths = []
    for axis, length in enumerate(counts.shape):
        offsets = np.arange(length) - (length // 2 if axis else 0)
        variance = np.average(offsets**2, weights=marginal(counts, axis)) / (1 if axis else 2)
        widths.append(math.sqrt(1 + variance))
    return widths


def _ladder(shape: Sequence[int], widths: Sequence[float]) -> list[Steps]:
    """All combinations of scales, in the order of their finest one, coarsest first."""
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
    """g, from the numbers of particles n and μ. None stands for zero everywhere."""
    scores = 4 * (np.sqrt(observed + 3 / 8) - np.sqrt(expected + 3 / 8)) ** 2
    particles = (observed + expected) / 2
    chance = 1 - np.exp(-_SPARSE * np.minimum(particles, 25))  # the mean score under pure noise
    places = chance[ghosts:].sum() - chance[ghosts].sum() / 2
    scatter = 3 * (_NEIGHBOUR_OVERLAP / math.sqrt(2)) ** scores.ndim  # χ²'s variance over its mean
    gain, nearby = (blur(each, _WINDOW).reshape(len(chance), -1) for each in (scores, chance))
    if not _shrink(gain, nearby, places, scatter, ghosts):
        return None
    signal = expected * _mean_contrast(scores[ghosts:], chance[ghosts:], particles[ghosts:])
    return np.maximum(gain.reshape(scores.shape), signal / (1 + signal))


def _mean_contrast(scores: Floats, chance: Floats, particles: Floats) -> float:
    """The mean of (n/μ − 1)² over the whole beam that is not noise.

    Detail that fills the beam is likely to go on where particles are too few to prove it, as near
    the axis. Times μ, this is the S of Wiener's gain S/(1 + S).
    """
    weight = np.sqrt(particles)
    surplus = np.sum(weight * (np.minimum(scores, _LOCAL_ONLY) - chance))
    deviation = math.sqrt(2 * _NEIGHBOUR_OVERLAP**scores.ndim * np.sum(particles * chance))
    proven = max(surplus - _OVERALL_MARGIN * deviation, 0)
    return _CLIPPED_LOSS * proven / np.sum(weight * particles)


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


def _corrections(gain: Floats, observed: Floats, model: Floats) -> Floats:
    """The factors 1 + g·(n/μ − 1), sharpened by steps of Richardson and Lucy's deconvolution.

    That makes up for their being blurred once into the mesh and once out of it.
    """
    factors = 1 + gain * (observed / model - 1)
    weights = blur(model, _ROUND_TRIP)
    for _ in range(_REPEATS):
        achieved = model * (blur(model * factors, _ROUND_TRIP) / weights)
        factors = factors * (1 + gain * (observed / np.maximum(achieved, 1e-100) - 1))
    return factors


def _ghosts(length: int, step: int) -> int:
    return min(_GHOSTS, math.ceil((length - 1) / step) + 1)


class _SplineSums:
    """A mesh and its sums under the splines of any scale."""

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
    """The bands from a mesh to cubic B-splines `step` apart, and back."""
    zero = 0 if radial else length // 2
    reach = math.ceil((length - 1 - zero) / step) + 1
    knots = zero + step * np.arange(-_ghosts(length, step) if radial else -reach, reach + 1)

    def spline(offsets: Floats) -> Floats:
        outer, inner = np.maximum(2 - np.abs(offsets), 0), np.maximum(1 - np.abs(offsets), 0)
        return (outer * outer * outer - 4 * inner * inner * inner) / 6

    return (
        _band(knots, length, 4 * step - 1, lambda offsets: spline(offsets / step)),
        _band((np.arange(length) - knots[0]) / step, len(knots), 4, spline),
    )


@lru_cache(maxsize=256)
def _window(length: int, width: float) -> _Band:
    reach = math.ceil(2.5 * width)

    def gaussian(offsets: Floats) -> Floats:
        return np.exp(-0.5 * (offsets / width) ** 2) * (np.abs(offsets) <= reach)

    return _band(np.arange(length), length, 2 * reach + 1, gaussian)


def _band(centres: NDArray, length: int, taps: int, profile: Callable[[Floats], Floats]) -> _Band:
    """Rows that hold profile(column − centre) on so many of `length` columns about each centre."""
    first = np.floor(centres).astype(np.intp) - (taps - 1) // 2
    first = first.clip(0, max(length - taps, 0))
    return _Band(first, profile((first - centres)[:, None] + np.arange(min(taps, length))))
