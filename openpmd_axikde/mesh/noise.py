"""The noise of binned particles: the one model that the deposit and the densities share.

Independent particles give a sum of weights the Poisson variance Σw². A sample that holds n
particles of a real beam has

    σ² = m · Σw² / (1 + 1.4·Q·n).

The excess m counts the mirrored or rotated copies of each particle. The quietness Q runs from 0 for
a random start to 1 for a quiet one (Halton, Sobol, Hammersley). Both are measured on patches, which
are small groups of samples of a band-pass filter: `ratio` is the mean square of a patch over its
Poisson variance, and `count` is its n.
"""

import math
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from ..arrays import Floats
from ..jit import inline, kernel
from .shares import hats
from .vectors import rough_log

f32 = np.float32
PatchValues = NDArray[np.float32]

_QUIET_RATE = 1.4  # as measured on Halton and Sobol starts, for n from 0.1 to 200
_REAL_DETAIL = 0.1  # the prior odds that a patch holds more than noise
# A beam counts as quiet, which is safe, unless the votes against are both most and many.
_QUIET_MAJORITY, _QUIET_VOTES = (-0.75, -0.25), (-250.0, -70.0)
_PATCH_SAMPLES = 16  # a patch takes part once so many of its samples share a particle
_WHITE = (0.25, 0.5)  # the variance of ln(ratio) in plain noise: surely, and at most
_ENOUGH_PATCHES = (15.0, 45.0)  # to tell copies from detail: not yet, and surely
_MOST_COPIES = 16.0
# A sixth difference is blind to structure that the mesh resolves. Linear binning leaves it 352 of
# the 924 variances that independent counts would give.
_ORDER = 6
_NOISE_STENCIL = np.array([1, 6, 15, 20, 15, 6, 1]) ** 2 * 352 / 924
_EDGE = 15  # medians, above which a sample is rough because of an edge
_LOG_BIAS = 0.3  # by which ln(ratio) of such a patch falls short on average, rounded up
_DOUBT = 1.5  # three standard deviations of it
_PROFILES = 12  # the other axes are summed into this many independent profiles


@inline
def smooth_step(value: Any, limits: tuple[float, float]) -> Any:
    """3x² − 2x³, where x rises from 0 to 1 as the value goes from one limit to the other."""
    low, high = limits
    x = np.minimum(np.maximum((value - f32(low)) / f32(high - low), f32(0)), f32(1))
    return x * x * (f32(3) - f32(2) * x)


array_smooth_step = smooth_step.py_func  # type: ignore[attr-defined]  # it needs no compiling


@inline
def quiet_share(count: Any, quietness: Any) -> Any:
    """1/(1 + 1.4·Q·n): the variance of a quiet start over Poisson's."""
    return f32(1) / (f32(1) + f32(_QUIET_RATE) * quietness * count)


@inline
def occupancy(count: Any) -> Any:
    """From 0 for an empty patch to 1 for a patch within the beam."""
    return count / (count + f32(1 / _PATCH_SAMPLES))


@kernel
def measure_quietness(ratio: PatchValues, count: PatchValues) -> float:
    """Q: each patch votes with its log-likelihood ratio of a quiet to a random start."""
    votes = turnout = f32(0)
    ratios, counts = ratio.ravel(), count.ravel()
    for k in range(len(ratios)):
        observed = min(ratios[k], f32(1e6)) + f32(1e-6)
        odds = _likelihood(observed / quiet_share(min(counts[k], f32(1e6)), f32(1)))
        vote = min(max(rough_log(odds / _likelihood(observed)), f32(-3)), f32(3))
        votes += vote
        turnout += abs(vote)
    majority = smooth_step(np.float64(votes / (turnout + f32(10))), _QUIET_MAJORITY)
    return min(majority, smooth_step(np.float64(votes), _QUIET_VOTES))


@inline
def _likelihood(y: Any) -> Any:
    """Of ln y, for the energy y in units of the noise: a bell about 1, and a plateau above it."""
    high = y * y / (f32(1) + y * y)
    bell = f32(4) * high / (f32(1) + y * y)
    return bell * bell + f32(_REAL_DETAIL) * high


@kernel
def _log_excess(ratio: PatchValues, count: PatchValues) -> tuple[float, float, float]:
    """The mean and the variance of ln(ratio) over the patches within the beam, and their number."""
    patches = first = second = f32(0)
    for i in range(ratio.shape[0]):
        for j in range(ratio.shape[1]):
            weight = occupancy(count[i, j]) ** 2
            value = rough_log(ratio[i, j] + f32(1e-6))
            patches += weight
            first += weight * value
            second += weight * value * value
    mean = np.float64(first) / (patches + 1e-3)
    return mean, np.float64(second) / (patches + 1e-3) - mean * mean, np.float64(patches)


@kernel
def measure_copies(ratio: PatchValues, count: PatchValues) -> tuple[float, float]:
    """m, from the patches of the finest band, and the mean of ln(ratio) that it leaves there.

    Copies raise that band evenly. Detail that the mesh does not resolve raises a part of it.
    """
    mean, variance, patches = _log_excess(ratio, count)
    even = (1 - smooth_step(variance, _WHITE)) * smooth_step(patches, _ENOUGH_PATCHES)
    log_copies = even * min(max(mean, 0.0), np.log(_MOST_COPIES))
    return np.exp(log_copies), mean - log_copies


def excess_by_scale(counts: Floats, squares: Floats, axis: int, scales: float = math.inf) -> Floats:
    """m along an axis of a mesh of Σw and Σw², at up to so many `scales` of 1, 2, 4, … steps.

    The last entry holds for all coarser scales, and is the number of copies. A lattice that has
    begun to move raises m only below its spacing.
    """
    counts, squares = (_profiles(mesh, axis) for mesh in (counts, squares))
    factors: list[float] = []
    while len(counts) > _ORDER:
        poisson = (sliding_window_view(squares, _ORDER + 1, axis=0) @ _NOISE_STENCIL).T
        ratios = np.diff(counts, _ORDER, axis=0).T[poisson > 0] ** 2 / poisson[poisson > 0]
        if len(ratios) < 2 * _PATCH_SAMPLES:
            break
        ratios = ratios[ratios <= _EDGE * np.median(ratios)]
        ratios = ratios[: len(ratios) - len(ratios) % _PATCH_SAMPLES]
        ratio = ratios.reshape(1, -1, _PATCH_SAMPLES).mean(axis=2).astype(f32)
        mean, _, patches = _log_excess(ratio, np.full_like(ratio, 100))
        mean += _LOG_BIAS
        doubt = _DOUBT * (patches**-0.5 + 1 / _PATCH_SAMPLES)
        if factors:  # lower only on clear evidence, since copies look the same at every scale
            factors.append(min(factors[-1], math.exp(max(mean + doubt, 0))))
        else:
            factors.append(math.exp(mean) if mean > doubt else 1.0)
        if factors[-1] == 1 or len(factors) == scales:
            break
        halving = hats(np.arange(len(counts)) / 2, len(counts) // 2 + 1)
        counts, squares = halving.spread(counts), halving.spread(squares)
    return np.array(factors or [1.0])


def _profiles(mesh: Floats, axis: int) -> Floats:
    """The mesh as a few profiles along the axis, (points, profiles)."""
    columns = np.moveaxis(mesh, axis, 0).reshape(mesh.shape[axis], -1)
    # Profiles of a few nodes would share their particles with the next, and seem quieter.
    width = max(columns.shape[1] // _PROFILES, 4)
    return np.add.reduceat(columns, np.arange(0, columns.shape[1], width), axis=1)
