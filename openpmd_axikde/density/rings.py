"""A particle's angle-averaged kernel as a few weighted Cartesian Gaussians: its virtual samples.

In units of the bandwidths, a particle turned by θ about the axis adds to the density at y = 0 a
Gaussian centred on its turned x and velocities, with the weight exp(−y²/2). The mean over θ is a
midpoint sum over the arc on which that weight matters. Only x ≥ 0 is sampled: the other half of
the ring is the image of this one under (x, velocities) → −(x, velocities).

`velocities` counts those in the density: none, r′, or r′ and r·θ′.
"""

import math
from typing import Any

import numpy as np

from ..arrays import Floats
from ..jit import inline, kernel
from .particles import RP, TANGENTIAL, WEIGHT, R, Z

MAX_TURNS = 2**13  # angles θ > 0 of one particle
_CUT = 4.05  # |y| at which the weight is dropped, 3e-4 of its peak
_SPACING = 1.5  # bandwidths between neighbouring samples; the ripple is 3e-4
_SORTED_TURNS = 63
# The rows that follow those of a polar block in a block of rings.
_TURNS, _COS, _SIN, _STEP_COS, _STEP_SIN = range(5, 10)


@kernel
def arcs_and_turns(block: Floats, start: int, stop: int, velocities: int) -> tuple[Floats, Floats]:
    """For some particles, the largest θ that matters and the number of angles that resolve it."""
    r, weight = block[R][start:stop], block[WEIGHT][start:stop]
    radial, tangential = block[RP][start:stop], block[TANGENTIAL][start:stop]
    arcs, turns = np.empty(len(r)), np.empty(len(r))
    for k in range(len(r)):
        sine = _CUT / max(r[k], _CUT)
        arcs[k] = sine + (math.pi / 2 - 1) * sine**3  # never below asin
        # How fast the sample moves as it turns, where its weight is large.
        speed = radial[k] ** 2 * (min(1.5 * sine**2, 1.0) if velocities == 1 else 1.0)
        speed = np.sqrt(r[k] ** 2 + (speed + tangential[k] ** 2 if velocities else 0.0))
        needed = np.ceil(arcs[k] * (speed + 0.7 * sine) / _SPACING)
        turns[k] = (needed if needed < MAX_TURNS else MAX_TURNS) if weight[k] else 0.0
    return arcs, turns


@kernel
def new_rings(block: Floats, start: int, stop: int, velocities: int) -> Floats:
    """Some particles at their first angle, those with the most angles first.

    So ordered, the particles that have any one angle lie together, and `turn` vectorises.
    """
    arcs, turns = arcs_and_turns(block, start, stop, velocities)
    places = np.zeros(_SORTED_TURNS + 2, np.uint32)
    ranks = (_SORTED_TURNS - np.minimum(turns, _SORTED_TURNS)).astype(np.uint32)
    for rank in ranks:
        places[rank + np.uint32(1)] += 1
    places = np.cumsum(places)
    rings = np.empty((10, len(turns)))
    for k, rank in enumerate(ranks):
        place, source = places[rank], np.uint64(start + k)
        places[rank] += 1
        for row in range(5):
            rings[row, place] = block[row, source]
        rings[_TURNS, place], rings[_SIN, place] = turns[k], arcs[k]
    for k in range(len(turns)):
        step = rings[_SIN, k] / max(rings[_TURNS, k], 1.0)
        sin = _sine(step / 2)
        cos = np.sqrt(1 - sin * sin)
        rings[WEIGHT, k] *= step / (2 * math.pi if velocities else math.pi)
        rings[_COS, k], rings[_SIN, k] = cos, sin
        rings[_STEP_COS, k], rings[_STEP_SIN, k] = 1 - 2 * sin * sin, 2 * sin * cos
    return rings


@kernel
def turn(
    rings: Floats, done: int, velocities: int, with_z: bool, samples: Floats
) -> tuple[int, int]:
    """Fill the polar block `samples` from the angles after the first `done`, as far as it holds.

    Returns the angles now done and the number of samples, which is zero at the end. It must hold
    two samples for each ring.
    """
    turns, cos, sin = rings[_TURNS], rings[_COS], rings[_SIN]
    r, radial, tangential, weight = rings[R], rings[RP], rings[TANGENTIAL], rings[WEIGHT]
    z, step_cos, step_sin = rings[Z], rings[_STEP_COS], rings[_STEP_SIN]
    xs, radials, tangentials, zs = samples[R], samples[RP], samples[TANGENTIAL], samples[Z]
    shares = samples[WEIGHT]
    active, count = len(turns), 0
    while True:
        while active and turns[active - 1] <= done:
            active -= 1
        if not active or count + 2 * active > samples.shape[1]:
            return done, count
        # Where the samples at θ and at −θ go. Unsigned, so that no index wraps around.
        size, plus, minus = np.uint64(active), np.uint64(count), np.uint64(count + active)
        for k in range(size):
            xs[plus + k] = r[k] * cos[k]
            shares[plus + k] = weight[k] * _decay(0.5 * (r[k] * sin[k]) ** 2) * (turns[k] > done)
        if velocities:
            _copy(xs, minus, xs, plus, size)
            _copy(shares, minus, shares, plus, size)
            _mix(radials, plus, minus, size, radial, cos, tangential, sin)
        if velocities > 1:
            _mix(tangentials, minus, plus, size, tangential, cos, radial, sin)
        if with_z:
            _copy(zs, plus, z, np.uint64(0), size)
            _copy(zs, minus, z, np.uint64(0), size)
        for k in range(size):
            cos[k], sin[k] = (
                cos[k] * step_cos[k] - sin[k] * step_sin[k],
                sin[k] * step_cos[k] + cos[k] * step_sin[k],
            )
        count += 2 * active if velocities else active  # without them, θ and −θ are one sample
        done += 1


@inline
def _copy(out: Floats, to: Any, values: Floats, start: Any, size: Any) -> None:
    for k in range(size):
        out[to + k] = values[start + k]


@inline
def _mix(
    out: Floats, plus: Any, minus: Any, size: Any, a: Floats, cos: Floats, b: Floats, sin: Floats
) -> None:
    for k in range(size):
        out[plus + k] = a[k] * cos[k] + b[k] * sin[k]
    for k in range(size):
        out[minus + k] = a[k] * cos[k] - b[k] * sin[k]


@inline
def _sine(x: Any) -> Any:
    """sin x to 2e-9 for |x| ≤ π/4. Unlike the library's, it vectorises."""
    square = x * x
    return x * (1 - square / 6 * (1 - square / 20 * (1 - square / 42 * (1 - square / 72))))


@inline
def _decay(x: Any) -> Any:
    """exp(−x) to 5e-6 for x ≥ 0. Unlike the library's, it vectorises."""
    x = (x if x < 24.0 else 24.0) / 16
    return (1 - x * (1 - x / 2 * (1 - x / 3 * (1 - x / 4)))) ** 16
