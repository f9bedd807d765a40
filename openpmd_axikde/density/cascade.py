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

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats
from ..mesh.shares import Shares
from .guess import marginal

Steps = tuple[int, ...]  # of a lattice, along each axis, in steps of the mesh

_SELF_OVERLAP = 151 / 315  # ∫B² for the cubic B-spline: the variance of a smoothed count, over it
_NEIGHBOUR_OVERLAP = 1.5  # Σρ² along an axis, for the correlations ρ of smoothed counts
_WINDOW = 2.0  # lattice steps over which evidence is pooled
_MARGIN = 0.5  # standard deviations of evidence that are put down to chance ...
_MARGIN_GROWTH = 1.0  # ... and more for each e-fold in the number of places looked at
_AXIS_MARGIN = 3.0  # ... and more again at the axis, as far as it is a small part of the beam
_OVERALL_MARGIN = 1.7  # standard deviations, for the sum over the whole beam
_LOCAL_ONLY = 4.0  # a squared score above this is no evidence about other places
_CLIPPED_LOSS = 3.0  # how much of a signal's power that limit and the margin take away
_REPEATS = 2
_ROUND_TRIP = 0.8  # the width of two splines in a row, in lattice steps
_NEGLIGIBLE = 1.0  # a correction's square, in variances of the noise
_GHOSTS = 1 + math.ceil(2.5 * _WINDOW)
_FINE = 0.3  # lattice steps below this many beam sizes
_FEWEST = 3.0  # particles under a kernel, below which nothing can stand out


def refine(
    guess: Floats,
    counts: Floats,
    squares: Floats,
    mirrored: tuple[int, ...],
    clumps: Mapping[int, Floats],
) -> Floats:
    """The expected counts, given a positive `guess` of them, Σw as `counts` and Σw² as `squares`.

    The beam's image has the axes `mirrored` reversed. `clumps` holds the `clumping` of some axes.
    """
    typical_weight = squares.sum() / counts.sum()
    seen, noise, expected = (_Pyramid(mesh, mirrored) for mesh in (counts, squares, guess.copy()))
    widths = _widths(counts)
    too_fine: list[Steps] = []
    corrected: set[Steps] = set()
    for steps in _ladder(counts.shape, widths):
        if not _is_promising(steps, widths, corrected):
            continue
        if any(all(map(int.__le__, steps, other)) for other in too_fine):
            continue
        observed, ghosts = seen.at(steps), _ghosts(len(counts), steps[0])
        # The weight of one particle nearby, shrunk to the typical one where there are few.
        unit = (noise.at(steps) + typical_weight**2 / 4) / (observed + typical_weight / 4)
        excess = (
            each.take(steps[axis].bit_length() - 1, mode="clip") for axis, each in clumps.items()
        )
        unit *= max(excess) * _SELF_OVERLAP ** len(steps)
        centre = (n // 2 if axis in mirrored else slice(None) for axis, n in enumerate(unit.shape))
        unit[(ghosts, *list(centre)[1:])] *= 2  # a particle and its image fall under one kernel
        particles = observed / unit
        if particles.max() < _FEWEST:
            too_fine.append(steps)
            continue
        model = np.maximum(expected.at(steps), 1e-100)
        gain = _gain(particles, model / unit, ghosts)
        change = gain * (observed / model - 1)
        if np.sum(change * change * model / unit) > _NEGLIGIBLE:
            expected.multiply(_sharpened(1 + change, gain, observed, model), steps)
            corrected.add(steps)
    return expected.values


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


def _gain(observed: Floats, expected: Floats, ghosts: int) -> Floats:
    """The share of the difference between two numbers of particles that is not noise, 0 to 1."""
    scores = 4 * (np.sqrt(observed + 0.375) - np.sqrt(expected + 0.375)) ** 2  # Anscombe's, squared
    chance = -np.expm1(-0.65 * (observed + expected))  # their mean under Poisson noise
    places = _sum_once(chance, ghosts)
    scatter = 2 * _NEIGHBOUR_OVERLAP**observed.ndim  # variance of a sum of scores, over its mean

    nearby = blur(chance, _WINDOW)
    margin = _MARGIN + _MARGIN_GROWTH * np.log1p(places / (nearby + 1))
    # At the axis each particle is in the window twice, and a few of them would make a tall spike.
    rows = (np.arange(len(observed)) - ghosts).reshape(-1, *[1] * (observed.ndim - 1))
    elsewhere = places / (nearby + places)
    margin += _AXIS_MARGIN * np.exp(-0.5 * (rows / _WINDOW) ** 2) * elsewhere**2
    threshold = nearby + margin * np.sqrt(1.5 * scatter / 2 ** (observed.ndim / 2) * nearby + 1)
    local = 1 - threshold / np.maximum(blur(scores, _WINDOW), threshold)

    # Weak structure that fills the beam stands out only in the sum over all of it. At one contrast
    # it is worth least where particles are few, as near the axis.
    particles = (observed + expected) / 2
    weight = np.sqrt(particles)
    excess = _sum_once(weight * (np.minimum(scores, _LOCAL_ONLY) - chance), ghosts)
    excess -= _OVERALL_MARGIN * math.sqrt(scatter * _sum_once(particles * chance, ghosts))
    signal = particles * (_CLIPPED_LOSS * max(excess, 0) / _sum_once(weight * particles, ghosts))
    return np.maximum(local, signal / (1 + signal))


def _sharpened(factors: Floats, gain: Floats, observed: Floats, model: Floats) -> Floats:
    """Richardson–Lucy steps, since factors are blurred once into the mesh and once out of it."""
    weights = blur(model, _ROUND_TRIP)
    for _ in range(_REPEATS):
        achieved = model * (blur(model * factors, _ROUND_TRIP) / weights)
        factors = factors * (1 + gain * (observed / np.maximum(achieved, 1e-100) - 1))
    return factors


def _sum_once(values: Floats, ghosts: int) -> float:
    return float(values[ghosts:].sum() - values[ghosts].sum() / 2)


def _ghosts(length: int, step: int) -> int:
    return min(_GHOSTS, math.ceil((length - 1) / step) + 1)


class _Pyramid:
    """A mesh and its sums on coarse lattices."""

    def __init__(self, values: Floats, mirrored: tuple[int, ...]) -> None:
        self.values, self._mirrored = values, mirrored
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
        near_axis += np.flip(near_axis, self._mirrored)
        return values

    def multiply(self, factors: Floats, steps: Sequence[int]) -> None:
        """Multiply the mesh by the spline that has the coefficients `factors`."""
        for axis in reversed(range(len(steps))):
            band = _splines(self.values.shape[axis], steps[axis], radial=not axis)[1]
            columns = factors.reshape(-1, factors.shape[-1]).T
            factors = band.collect(columns).reshape(-1, *factors.shape[:-1])
        self.values *= factors
        self._along_r.clear()


def _apply(band: Shares, values: Floats) -> Floats:
    """Apply a band to the first axis, and move that axis to the end."""
    applied = band.collect(values.reshape(len(values), -1))
    return np.ascontiguousarray(applied.T).reshape(*values.shape[1:], -1)


@lru_cache(maxsize=256)
def _splines(length: int, step: int, radial: bool) -> tuple[Shares, Shares]:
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
    return Shares(under, spline(under - knots[:, None]), length), Shares(
        over, spline(knots[over] - points[:, None]), len(knots)
    )


@lru_cache(maxsize=256)
def _window(length: int, width: float) -> Shares:
    reach = math.ceil(2.5 * width)
    taps, points = min(2 * reach + 1, length), np.arange(length)[:, None]
    index = np.clip(points - reach, 0, length - taps) + np.arange(taps)
    offsets = index - points
    return Shares(index, np.exp(-0.5 * (offsets / width) ** 2) * (np.abs(offsets) <= reach), length)
