"""Comparing shots: leaving out those without beam, and averaging the rest."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.ndimage import uniform_filter1d

from ...profiles.noise import FEW_SAMPLES, noise_level
from .sweeps import Sweep

DETECTION = 8  # σ of noise; high, since camera noise is correlated
_CLEAR = 40  # σ of noise
WEAK_SHOT = 0.25  # of the area of the same wire's other shots
_WEAK_CHANNEL = 0.1  # of the area of the scan's strong profiles; gains differ by 2 or 3
_ODD_WIDTH = 1.5  # times wider or narrower than the same wire's other shots


def by_profile(sweeps: Sequence[Sweep]) -> list[list[Sweep]]:
    """The shots of each step and plane."""
    groups = defaultdict(list)
    for sweep in sweeps:
        groups[sweep.step.casefold(), sweep.plane].append(sweep)
    return list(groups.values())


def significance(sweep: Sweep) -> float:
    """The signal near the core over its noise."""
    if sweep.area <= 0:
        return 0.0
    smooth, noise = sweep.smoothed(3 * sweep.core.sigma)
    # The baseline so far is the lower end's, so pure noise lies a little above it.
    floor = max(float(np.quantile(smooth, 0.1)), 0.0)
    return float(max(((smooth - floor) / noise).max(), sweep.core.peak / sweep.noise))


def without_beam(sweeps: Sequence[Sweep]) -> dict[Sweep, str]:
    """The dead channels, empty shots and stray shots, each with the evidence."""
    strength = {sweep: significance(sweep) for sweep in sweeps}
    dead = {sweep: "no beam above the noise" for sweep in sweeps if strength[sweep] < DETECTION}
    live = [sweep for sweep in sweeps if sweep not in dead]
    if not live:
        return dead
    typical_area = np.quantile([sweep.area for sweep in live], 0.75)
    typical_strength = np.quantile([strength[sweep] for sweep in live], 0.75)
    typical_length = np.quantile([len(sweep.signal) for sweep in live], 0.75)
    for sweep in live:
        # A low gain shrinks the noise too; a dead channel that picks up crosstalk keeps its noise.
        is_faint = strength[sweep] < _WEAK_CHANNEL * typical_strength
        share = sweep.area / typical_area
        if sweep.travel_scale:  # on a fork, crosstalk is told by its place
            is_faint &= strength[sweep] < _CLEAR or share < _WEAK_CHANNEL**2
        # A speck of noise can stand out: as a lone spike, or in a window that closed around it.
        is_scrap = len(sweep.signal) < min(FEW_SAMPLES, typical_length / 2)
        is_scrap |= np.sum(sweep.signal > 0.2 * sweep.signal.max()) == 1
        if share < _WEAK_CHANNEL and (is_faint or is_scrap):
            dead[sweep] = f"a dead channel or an empty shot, with {share:.1%} of the usual signal"
    fork = [
        max(shots, key=strength.__getitem__) for shots in by_profile(live) if shots[0].travel_scale
    ]
    for sweep, other in product(live, fork):
        brightest = sweep.position[sweep.signal.argmax()]
        if sweep.area < WEAK_SHOT * other.area and sweep.meets(brightest, other):
            dead[sweep] = f"a dead channel, with only crosstalk from the {other.plane} wire"
    for shots in by_profile([sweep for sweep in live if sweep not in dead]):
        area = np.quantile([shot.area for shot in shots], 0.75)
        sigma = np.median([shot.core.sigma for shot in shots])
        strongest = max(strength[shot] for shot in shots)
        for shot in shots:
            if shot.area < WEAK_SHOT * area and strength[shot] < 0.5 * strongest:
                dead[shot] = f"{shot.area / area:.0%} of the signal of the other shots"
            elif len(shots) > 2 and abs(math.log(shot.core.sigma / sigma)) > math.log(_ODD_WIDTH):
                dead[shot] = f"{shot.core.sigma / sigma:.1f} times as wide as the other shots"
    return dead


def average(shots: Sequence[Sweep], align: bool) -> Sweep:
    """The mean of shots of one wire, scaled to one area and, if `align`, moved to one centre.

    Its errors are those of the noise or, where that is larger, of the scatter between shots.
    """
    first = max(shots, key=lambda shot: np.isfinite(shot.error).sum())
    if len(shots) == 1:
        return replace(first, shot=None)
    area = float(np.mean([shot.area for shot in shots]))
    signals, weights, variances = np.zeros((3, len(shots), len(first.position)))
    for row, shot in enumerate(shots):
        position = first.position + align * (shot.core.centre - first.core.centre)
        inside = np.clip(position, shot.position[0], shot.position[-1])
        gain = shot.area / area if min(shot.area, area) > 0 else 1.0
        nearest = (
            np.interp(inside, shot.position, np.arange(len(shot.position))).round().astype(int)
        )
        error = shot.error[nearest] / gain
        measured = np.isfinite(error) & (np.abs(position - inside) < 0.5 * shot.widths[nearest])
        signals[row] = CubicSpline(shot.position, shot.signal)(inside) / gain
        weights[row] = measured * (gain / shot.noise) ** 2
        variances[row] = np.where(measured, error, 0.0) ** 2
    count = np.count_nonzero(weights, axis=0)
    # Shots differ in shape as well as in noise, so none may outweigh the others by much.
    weights = np.minimum(weights, 2 * np.median(weights.max(axis=1)))
    weights /= np.where(count, weights.sum(axis=0), 1.0)
    signal = np.where(count, (weights * signals).sum(axis=0), first.signal)
    scatter = (weights * (signals - signal) ** 2).sum(axis=0) / np.maximum(count - 1, 1)
    variance = np.maximum((weights**2 * variances).sum(axis=0), uniform_filter1d(scatter, 5))
    # A camera's fixed pattern is the same in every shot, and does not average out.
    single = float(np.median([shot.noise for shot in shots]))
    noise = float(np.clip(noise_level(signal), single / math.sqrt(len(shots)), single))
    sigmas = np.array([shot.core.sigma for shot in shots])
    return replace(
        first,
        shot=None,
        shots=len(shots),
        signal=signal,
        error=np.where(count, np.maximum(np.sqrt(variance), noise), np.inf),
        noise=noise,
        shot_error=float(sigmas.std(ddof=1) / sigmas.mean()) / math.sqrt(len(shots)),
    )
