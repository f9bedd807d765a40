"""How noisy the particles really are, compared with independent ones.

A quiet start (Halton, Sobol, Hammersley) has the variance 1/(1 + 1.4·n) of Poisson's in a sample
that holds n particles. A beam loaded as m mirrored or rotated copies has m times Poisson's. Arrays
are (radial patches, axial patches): `ratio` is the detail's energy over its Poisson variance, and
`count` is n.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..jit import inline, kernel
from ..mesh.vectors import rough_log

f32 = np.float32

_QUIET_RATE = 1.4  # as measured on Halton and Sobol starts, for n from 0.1 to 200
_REAL_DETAIL = 0.1  # the prior odds that a patch holds more than noise
# A beam counts as quiet, which is safe, unless the votes against are both most and many.
_QUIET_MAJORITY, _QUIET_VOTES = (-0.75, -0.25), (-250.0, -70.0)
_PATCH_SAMPLES = 16.0  # a patch takes part once about this many of its samples share a particle
_WHITE = (0.25, 0.5)  # the variance of log(ratio) in plain noise: surely, and at most
_ENOUGH_PATCHES = (15.0, 45.0)  # to tell copies from detail: not yet, and surely
_MOST_COPIES = 16.0


@inline
def smooth_step(value: Any, limits: tuple[float, float]) -> Any:
    """A smooth rise from 0 to 1 as the value goes from one limit to the other."""
    low, high = limits
    x = np.minimum(np.maximum((value - f32(low)) / f32(high - low), f32(0)), f32(1))
    return x * x * (f32(3) - f32(2) * x)


@inline
def quiet_share(count: Any, quietness: Any) -> Any:
    """The variance over Poisson's, for a `quietness` from 0 (random) to 1."""
    return f32(1) / (f32(1) + f32(_QUIET_RATE) * quietness * count)


@inline
def occupancy(count: Any) -> Any:
    """From 0 for an empty patch to 1 for a patch within the beam."""
    return count / (count + f32(1 / _PATCH_SAMPLES))


@kernel
def measure_quietness(ratio: NDArray[np.float32], count: NDArray[np.float32]) -> float:
    """From 0 to 1: each patch votes with its log-likelihood ratio of a quiet to a random start."""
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


@kernel
def finest_band(
    ratio: NDArray[np.float32], count: NDArray[np.float32], rows: int, columns: int
) -> tuple[float, float]:
    """The number of copies of each particle, and the mean of log(ratio) that they leave.

    Copies raise the finest band, of so many `rows` and `columns`, evenly. Real detail does not.
    """
    total = first = second = f32(0)
    for i in range(rows):
        for j in range(columns):
            weight, value = occupancy(count[i, j]), rough_log(ratio[i, j] + f32(1e-6))
            weight *= weight
            total += weight
            first += weight * value
            second += weight * value * value
    mean = np.float64(first) / (total + 1e-3)
    white = 1 - smooth_step(second / (total + 1e-3) - mean * mean, _WHITE)
    excess = min(max(mean, 0.0), np.log(_MOST_COPIES))
    excess *= white * smooth_step(np.float64(total), _ENOUGH_PATCHES)
    return np.exp(excess), mean - excess


@inline
def _likelihood(y: Any) -> Any:
    """Of log y, for the energy y in units of the noise: a bell about 1, and a plateau above it."""
    high = y * y / (f32(1) + y * y)
    bell = f32(4) * high / (f32(1) + y * y)
    return bell * bell + f32(_REAL_DETAIL) * high
