"""Comparing shots: leaving out those without beam, and averaging the rest."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from scipy.interpolate import make_interp_spline
from scipy.ndimage import uniform_filter

from ...profiles import Readout
from ..trace import Shot

MIN_SAMPLES = 5  # along each axis
DETECTION = 8  # σ of noise; high, since camera noise is correlated
_CLEAR = 40  # σ of noise
_WEAK_SHOT = 0.25  # of the area of the same wire's other shots
_WEAK_CHANNEL = 0.1  # of the area of the scan's strong profiles; gains differ by 2 or 3
_ODD_WIDTH = 1.5  # times wider or narrower than the same wire's other shots


@dataclass(frozen=True, kw_only=True, eq=False)
class Acquisition(Shot):
    """One pass of a wire or one frame of a camera, or the mean of several."""

    readout: Readout
    travel_scale: float | None = None  # as for a `Trace`
    shots: int = 1
    shot_error: float = 0.0  # relative 1σ of the rms size, from the scatter of shots

    def meets(self, position: float, other: "Acquisition") -> bool:
        """Whether `other`, on the same fork, is in the beam when this wire is at `position`."""
        if other.step != self.step or other.plane == self.plane:
            return False
        if not self.travel_scale or not other.travel_scale:
            return False
        there, core = position * self.travel_scale / other.travel_scale, other.readout.core
        return bool(abs(there - core.centre[0]) < 1.5 * core.sigma[0])


def by_profile(shots: Sequence[Acquisition]) -> list[list[Acquisition]]:
    """The shots of each step and plane."""
    groups = defaultdict(list)
    for shot in shots:
        groups[shot.step.casefold(), shot.plane].append(shot)
    return list(groups.values())


def _significance(readout: Readout) -> float:
    """The signal near the core over its noise."""
    size = np.minimum(2 * readout.core.sigma / readout.pitch + 1, readout.signal.shape).astype(int)
    height = np.ptp(uniform_filter(readout.filled, size)) * math.sqrt(size.prod())
    return max(height, readout.core.peak) / readout.least_noise if readout.area > 0 else 0.0


def without_beam(shots: Sequence[Acquisition]) -> dict[Acquisition, str]:
    """The dead channels, empty shots and stray shots, each with the evidence."""
    strength = {shot: _significance(shot.readout) for shot in shots}
    dead = {shot: "no beam above the noise" for shot in shots if strength[shot] < DETECTION}
    if not (live := [shot for shot in shots if shot not in dead]):
        return dead
    usual_area, usual_strength, usual_size = np.quantile(
        [(shot.readout.area, strength[shot], shot.readout.signal.size) for shot in live], 0.75, 0
    )
    for shot in live:
        readout, share = shot.readout, shot.readout.area / usual_area
        # A low gain shrinks the noise too; a dead channel that picks up crosstalk keeps its noise.
        is_faint = strength[shot] < _WEAK_CHANNEL * usual_strength
        if shot.travel_scale:  # on a fork, crosstalk is told by its place
            is_faint &= strength[shot] < _CLEAR or share < _WEAK_CHANNEL**2
        # A speck of noise can stand out: as a lone spike, or in a window that closed around it.
        is_speck = readout.signal.size < min(3 * MIN_SAMPLES, usual_size / 2)
        is_speck |= np.sum(readout.filled - readout.zero > 0.2 * readout.core.peak) == 1
        if share < _WEAK_CHANNEL and (is_faint or is_speck):
            dead[shot] = f"a dead channel or an empty shot, with {share:.1%} of the usual signal"
    fork = [max(own, key=strength.__getitem__) for own in by_profile(live) if own[0].travel_scale]
    for shot, other in product(live, fork):
        brightest = shot.readout.axes[0][shot.readout.filled.argmax()]
        if shot.readout.area < _WEAK_SHOT * other.readout.area and shot.meets(brightest, other):
            dead[shot] = f"a dead channel, with only crosstalk from the {other.plane} wire"
    for own in by_profile([shot for shot in live if shot not in dead]):
        areas = np.array([shot.readout.area for shot in own])
        widths = np.array([shot.readout.core.sigma.mean() for shot in own])
        areas, widths = areas / np.quantile(areas, 0.75), widths / np.median(widths)
        for shot, area, width in zip(own, areas, widths, strict=True):
            if area < _WEAK_SHOT and strength[shot] < max(map(strength.__getitem__, own)) / 2:
                dead[shot] = f"{area:.0%} of the signal of the other shots"
            elif len(own) > 2 and max(width, 1 / width) > _ODD_WIDTH:
                dead[shot] = f"{width:.1f} times as wide as the other shots"
    return dead


def average(shots: Sequence[Acquisition], align: bool) -> Acquisition:
    """The mean of the shots of one profile, if `align` moved to one centre.

    Its errors are those of the noise or, where that is larger, of the scatter between shots.
    """
    if len(shots) == 1:
        return replace(shots[0], shot=None)
    readouts = [shot.readout for shot in shots]
    first = max(readouts, key=lambda readout: np.isfinite(readout.error).sum())
    signals, errors = np.swapaxes([_resampled(one, first, align) for one in readouts], 0, 1)
    measured, areas = np.isfinite(errors), np.abs([readout.area for readout in readouts])
    # Where a shot is missing, the others stand in for its share of the charge.
    gains = (measured.T * areas / areas.mean()).T
    total, count = gains.sum(axis=0) + 1e-300, measured.sum(axis=0)
    signal = np.where(count, np.sum(signals * measured, axis=0) / total, first.filled - first.zero)
    scatter = np.sum((signals - gains * signal) ** 2 * measured, axis=0) / np.maximum(count - 1, 1)
    variance = np.sum(np.where(measured, errors, 0) ** 2, axis=0)
    variance = np.maximum(variance, uniform_filter(scatter * (count > 1), 5) * count)
    mean = replace(first, signal=signal + first.zero)
    # A camera's fixed pattern is the same in every shot, and does not average out.
    error = np.maximum(np.sqrt(variance) / np.where(count, total, 1), min(mean.noise, first.noise))
    sigmas = np.array([readout.core.sigma for readout in readouts])
    return replace(
        shots[0],
        shot=None,
        readout=replace(mean, error=np.where(count, error, np.inf)),
        shots=len(shots),
        shot_error=float(np.mean(sigmas.std(0, ddof=1) / sigmas.mean(0))) / math.sqrt(len(shots)),
    )


def _resampled(readout: Readout, onto: Readout, align: bool) -> np.ndarray:
    """The signal above `zero`, and its error, at the samples of another readout."""
    shifts, indices = align * (readout.core.centre - onto.core.centre), []
    for own, wanted, shift, pitch in zip(
        readout.axes, onto.axes, shifts, readout.pitch, strict=True
    ):
        extended = np.r_[own[0] - pitch, own, own[-1] + pitch]
        indices.append(np.interp(wanted + shift, extended, np.arange(-1, len(own) + 1)))
    signal = readout.filled - readout.zero
    for index in indices:
        padded = np.pad(signal, [(2, 2)] + [(0, 0)] * (signal.ndim - 1), mode="edge")
        signal = make_interp_spline(np.arange(len(padded)) - 2, padded)(index).T
    error = np.pad(
        np.where(readout.error > 0, readout.error, readout.noise), 1, constant_values=np.inf
    )
    return np.array([signal, error[np.ix_(*(one.round().astype(int) + 1 for one in indices))]])
