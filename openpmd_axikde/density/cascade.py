"""Adaptive smoothing of counts on a mesh, by corrections from coarse scales to fine ones.

A smooth first guess is compared with the counts at every combination of scales, one for each
axis. Where the two differ by more than shot noise, the guess is multiplied by their smoothed
ratio. So it never turns negative, and it is sharp only where, and only along the axes that, the
particles demand.

The first axis is r, from zero. The others have an odd number of points, with zero in the middle.
A coarse lattice has a few ghost rows at r < 0, which hold the image of the beam through the axis.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats
from ..kde.shares import _collect as collect

_SELF_OVERLAP = 151 / 315  # ∫B² for the cubic B-spline: the variance of a smoothed count, over it
_NEIGHBOUR_OVERLAP = 1.5  # Σρ² along an axis, for the correlations ρ of smoothed counts
_WINDOW = 2.0  # lattice steps over which evidence is pooled
_MARGIN = 0.5  # standard deviations of evidence that are put down to chance ...
_MARGIN_GROWTH = 0.5  # ... and more for each e-fold in the number of places looked at
_LOCAL_ONLY = 4.0  # a squared score above this is no evidence about other places
_REPEATS = 3
_NEGLIGIBLE = 0.3  # a correction's square, in variances of the noise
_GHOSTS = 1 + math.ceil(2.5 * _WINDOW)
_FEWEST = 3.0  # particles under a kernel, below which nothing can stand out


class _Band(NamedTuple):
    """A banded matrix: each output point sums `shares` of the input points at `index`."""

    index: NDArray[np.intp]
    shares: Floats


def refine(
    guess: Floats, counts: Floats, squares: Floats, widths: Sequence[float], mirrored: Sequence[int]
) -> Floats:
    """The expected counts, given a positive `guess` of them, Σw as `counts` and Σw² as `squares`.

    `widths` is the beam's size along each axis, in steps. The image of the beam has the axes
    `mirrored` reversed.
    """
    typical_weight = squares.sum() / counts.sum()
    seen, noise, expected = (_Pyramid(mesh, mirrored) for mesh in (counts, squares, guess.copy()))
    too_fine: list[tuple[int, ...]] = []
    for steps in _ladder(counts.shape, widths):
        if any(all(map(int.__le__, steps, other)) for other in too_fine):
            continue
        observed, ghosts = seen.at(steps), _ghosts(len(counts), steps[0])
        # The weight of one particle nearby, shrunk to the typical one where there are few.
        unit = (noise.at(steps) + typical_weight**2 / 4) / (observed + typical_weight / 4)
        unit *= _SELF_OVERLAP ** len(steps)
        centre = (n // 2 if axis in mirrored else slice(None) for axis, n in enumerate(unit.shape))
        unit[(ghosts, *list(centre)[1:])] *= 2  # a particle and its image fall under one kernel
        particles = observed / unit
        if particles.max() < _FEWEST:
            too_fine.append(steps)
            continue
        model = expected.at(steps)
        gain = _gain(particles, model / unit, ghosts)
        for _ in range(_REPEATS):
            change = gain * (observed / np.maximum(model, 1e-100) - 1)
            if np.vdot(change * change, model / unit) < _NEGLIGIBLE:
                break
            expected.multiply(1 + change, steps)
            model = expected.at(steps)
    return expected.values


def blur(values: Floats, width: float) -> Floats:
    """Sum over a Gaussian window of peak one and of `width` steps along every axis."""
    for length in values.shape:
        values = _apply(_window(length, width), values)
    return values


def _ladder(shape: Sequence[int], widths: Sequence[float]) -> list[tuple[int, ...]]:
    """All combinations of lattice steps, in the order of their finest scale, coarsest first."""
    halves = shape[0] - 1, *(length // 2 for length in shape[1:])
    steps = [[2**level for level in range(half.bit_length() + 1)] for half in halves]

    def coarseness(combination: tuple[int, ...]) -> tuple[float, ...]:
        return min(step / width for step, width in zip(combination, widths, strict=True)), *combination

    return sorted(product(*steps), key=coarseness, reverse=True)


def _gain(observed: Floats, expected: Floats, ghosts: int) -> Floats:
    """The share of the difference between two numbers of particles that is not noise, 0 to 1."""
    scores = 4 * (np.sqrt(observed + 0.375) - np.sqrt(expected + 0.375)) ** 2  # Anscombe's, squared
    chance = -np.expm1(-0.65 * (observed + expected))  # their mean under Poisson noise
    places = _sum_once(chance, ghosts)
    scatter = 2 * _NEIGHBOUR_OVERLAP**observed.ndim  # variance of a sum of scores, over its mean

    nearby = blur(chance, _WINDOW)
    margin = _MARGIN + _MARGIN_GROWTH * np.log1p(places / (nearby + 1))
    threshold = nearby + margin * np.sqrt(1.5 * scatter / 2 ** (observed.ndim / 2) * nearby + 1)
    local = 1 - threshold / np.maximum(blur(scores, _WINDOW), threshold)

    # Weak structure that fills the beam stands out only in the sum over all of it.
    threshold = places + (_MARGIN + _MARGIN_GROWTH) * math.sqrt(scatter * places + 1)
    overall = 1 - threshold / max(_sum_once(np.minimum(scores, _LOCAL_ONLY), ghosts), threshold)
    return np.maximum(local, overall)


def _sum_once(values: Floats, ghosts: int) -> float:
    return float(values[ghosts:].sum() - values[ghosts].sum() / 2)


def _ghosts(length: int, step: int) -> int:
    return min(_GHOSTS, math.ceil((length - 1) / step) + 1)


class _Pyramid:
    """A mesh and its sums on coarse lattices. The partial sums of the last call are kept."""

    def __init__(self, values: Floats, mirrored: Sequence[int]) -> None:
        self.values, self._mirrored = values, mirrored
        self._partial: list[tuple[int, Floats]] = []

    def at(self, steps: Sequence[int]) -> Floats:
        """The sums, image included, under cubic B-splines that lie `steps` apart."""
        values = self.values
        for axis, step in enumerate(steps):
            if axis >= len(self._partial) or self._partial[axis][0] != step:
                band = _splines(len(values), step, radial=not axis)[0]
                self._partial[axis:] = [(step, _apply(band, values))]
            values = self._partial[axis][1]
        self._partial.pop()
        near_axis = values[: 2 * _ghosts(len(self.values), steps[0]) + 1]
        near_axis += np.flip(near_axis, self._mirrored)
        return values

    def multiply(self, factors: Floats, steps: Sequence[int]) -> None:
        """Multiply the mesh by the spline that has the coefficients `factors`."""
        for axis in reversed(range(len(steps))):
            band = _splines(self.values.shape[axis], steps[axis], radial=not axis)[1]
            columns = np.ascontiguousarray(factors.reshape(-1, factors.shape[-1]).T)
            factors = collect(*band, columns).reshape(-1, *factors.shape[:-1])
        self.values *= factors
        self._partial.clear()


def _apply(band: _Band, values: Floats) -> Floats:
    """Apply a band to the first axis, and move that axis to the end."""
    applied = collect(*band, values.reshape(len(values), -1))
    return np.ascontiguousarray(applied.T).reshape(*values.shape[1:], -1)


@lru_cache(maxsize=256)
def _splines(length: int, step: int, radial: bool) -> tuple[_Band, _Band]:
    """The bands from a mesh to a lattice of cubic B-splines `step` apart, and back."""
    zero = 0 if radial else length // 2
    reach = math.ceil((length - 1 - zero) / step) + 1
    knots = zero + step * np.arange(-_ghosts(length, step) if radial else -reach, reach + 1)
    points = np.arange(length)

    def spline(offsets: NDArray[np.intp]) -> Floats:
        distance = np.abs(offsets) / step
        return (np.maximum(2 - distance, 0) ** 3 - 4 * np.maximum(1 - distance, 0) ** 3) / 6

    taps = min(4 * step - 1, length)
    under = np.clip(knots - 2 * step + 1, 0, length - taps)[:, None] + np.arange(taps)
    first = np.clip((points - knots[0]) // step - 1, 0, len(knots) - 4)
    over = first[:, None] + np.arange(4)
    return _Band(under, spline(under - knots[:, None])), _Band(over, spline(knots[over] - points[:, None]))


@lru_cache(maxsize=256)
def _window(length: int, width: float) -> _Band:
    reach = math.ceil(2.5 * width)
    taps, points = min(2 * reach + 1, length), np.arange(length)[:, None]
    index = np.clip(points - reach, 0, length - taps) + np.arange(taps)
    offsets = index - points
    return _Band(index, np.exp(-0.5 * (offsets / width) ** 2) * (np.abs(offsets) <= reach))
