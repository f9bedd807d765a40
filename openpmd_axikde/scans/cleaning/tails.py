"""The ends of a profile: the baseline under its tails, where the beam ends, and what is cut off."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...arrays import Floats
from .curve import Curve, moments
from .peaks import SidePeak

_TAIL_STARTS = (0, 1, 1.5, 2, 2.5, 3, 4, 5, 7, 10, 15, 25)  # σ from the centre
_PRECISION = 0.4  # of the noise: going further in for a better level would only add bias
_SLOPE_PASSES = 4
_MAX_DRIFT = 0.08  # of the peak: an end that is higher than the other by more is cut-off beam
_FLANK = (2.6, 3.2)  # σ from the centre
_EMPTY = 6  # σ from the centre
_AGREEMENT = 2.0  # variances


class _Asymptote(NamedTuple):
    level: float
    variance: float
    position: float  # m, where the level was mostly measured


def baseline(curve: Curve) -> tuple[float, float, float]:
    """The line that the tails approach: its level under the core, its slope per m, its 1σ error.

    The mean of the ends would be too high in a window that is tight or cuts the beam off: at
    ±3.5σ it takes 8% from the variance. So each tail is fitted by a Gaussian on a constant.
    The line is flat unless the two constants clearly differ.
    """
    slope = 0.0
    for attempt in range(_SLOPE_PASSES):
        signal = curve.signal - slope * (curve.position - curve.core.centre)
        ends = [end for side in (-1, 1) if (end := _asymptote(curve, signal, side))]
        if len(ends) < 2:
            return (ends[0].level, slope, math.sqrt(ends[0].variance)) if ends else (0.0, 0.0, 0.0)
        left, right = ends
        step, variance = right.level - left.level, left.variance + right.variance
        if step**2 < (1 if slope else 9) * variance or abs(step) > _MAX_DRIFT * curve.core.peak:
            break
        slope += step / (right.position - left.position)
        if not attempt and _is_level(curve, slope):  # so the nearer end is still in the beam's tail
            far = max(ends, key=lambda end: abs(end.position))
            return far.level, 0.0, math.sqrt(far.variance)
    level = (left.level * right.variance + right.level * left.variance) / variance
    error = math.sqrt(left.variance * right.variance / variance * max(step**2 / variance, 1))
    return level, slope, error


def _is_level(curve: Curve, slope: float) -> bool:
    """Whether the empty stretches far from the beam, each on its own, rule out this slope."""
    moment = leverage = 0.0
    for side in (-1, 1):
        far = (side * curve.distance > _EMPTY) & np.isfinite(curve.error)
        if far.any():
            offset = curve.position[far] - curve.position[far].mean()
            moment += offset @ curve.signal[far]
            leverage += offset @ offset
    # χ² with the slope, less that without it.
    return slope * (slope * leverage - 2 * moment) > 9 * curve.noise**2


def size_sensitivity(curve: Curve) -> float:
    """The relative change of the rms size per unit of baseline, counted out to 3.5σ."""
    lever = (curve.distance**2 - 1) * (np.abs(curve.distance) < 3.5)
    return abs(float(lever @ curve.widths / (2 * curve.area)))


def _asymptote(curve: Curve, signal: Floats, side: int) -> _Asymptote | None:
    """The constant under one tail, from as much of the tail as one Gaussian describes."""
    distance = side * curve.distance[::side]
    usable = (distance > 0) & np.isfinite(curve.error[::side])
    distance, signal = distance[usable], signal[::side][usable]
    weight = curve.error[::side][usable] ** -2.0
    if len(distance) < 3:
        return None
    fewest = min(max(len(curve.signal) // 10, 4), len(distance))
    if distance[-1] < _FLANK[1]:  # a short piece of a flank says nothing of where it levels off
        fewest = max(fewest, np.sum(distance > distance[-1] - 1))
    starts = np.minimum(np.searchsorted(distance, _TAIL_STARTS), len(distance) - fewest)
    chosen = None
    outer: list[tuple[float, float]] = []
    # From the outside in, for as long as the fit is good and agrees with those further out.
    for start in np.unique(starts)[::-1]:
        part = slice(start, None)
        level, variance, unseen, is_good = _fit_tail(distance[part], signal[part], weight[part])
        agrees = all((level - other) ** 2 < _AGREEMENT * spread for other, spread in outer)
        if chosen and not (is_good and agrees):
            break
        # Tails are not quite Gaussian: the less of the way was measured, the less the fit counts.
        variance += (0.5 * unseen) ** 2
        outer.append((level, variance))
        middle = np.average(
            distance[part], weights=weight[part] * (distance[part] >= min(3, distance[-1]))
        )
        chosen = _Asymptote(level, variance, side * middle * curve.core.sigma)
        if variance < (_PRECISION * curve.noise) ** 2:
            break
    return chosen


def _fit_tail(distance: Floats, signal: Floats, weight: Floats) -> tuple[float, float, float, bool]:
    """Fit level + a·exp(-distance²/2w²), averaged over the widths w by their probability.

    Returns the level, its variance, the Gaussian at the last sample, and whether χ² is plausible.
    """
    widths = np.geomspace(0.2, max(1.3, distance[-1] / 2.5), 150)  # in σ of the core
    shape = np.exp((distance[0] ** 2 - distance**2) / (2 * widths[:, None] ** 2))
    shape_mean, signal_mean = shape @ weight / weight.sum(), np.average(signal, weights=weight)
    shape -= shape_mean[:, None]
    leverage = shape**2 @ weight + 1e-12 * weight.sum()
    amplitude = shape @ (weight * signal) / leverage
    chi2 = (signal - signal_mean - amplitude[:, None] * shape) ** 2 @ weight
    scale = max(chi2.min() / max(len(signal) - 3, 1), 1.0)
    odds = -0.5 * chi2 / scale - np.log(widths) ** 2
    odds = np.exp(odds - odds.max())
    # What is left at the end of a Gaussian much wider than the core cannot be told from baseline.
    last = shape[:, -1] + shape_mean
    # But a window that ends on the flank hides how wide the core is, and all of the fall is beam.
    beam_share = np.maximum(
        np.interp(widths, (1.15, 1.5), (1, 0)), np.interp(distance[-1], _FLANK, (1, 0))
    )
    shape_mean -= (1 - beam_share) * last
    levels = signal_mean - amplitude * shape_mean
    level = np.average(levels, weights=odds)
    noise = scale * (1 / weight.sum() + shape_mean**2 / leverage)
    return (
        float(level),
        float(np.average(noise + (levels - level) ** 2, weights=odds)),
        float(np.average(amplitude * last, weights=odds)),
        bool(chi2.min() < len(signal) + 3 * math.sqrt(2 * len(signal))),
    )


def extent(curve: Curve, beamlets: Sequence[SidePeak], level: float = 0.5) -> slice:
    """The samples out to where the signal, averaged over a σ, sinks to `level` times its noise."""
    smooth, noise = curve.smoothed(curve.core.sigma)
    bright = np.flatnonzero(smooth >= min(0.5 * curve.core.peak, smooth.max()))
    first = min([bright[0], *(peak.samples.start for peak in beamlets)])
    last = max([bright[-1], *(peak.samples.stop - 1 for peak in beamlets)])
    empty = np.flatnonzero(smooth < level * noise)
    return slice(
        empty[empty < first].max(initial=-1) + 1, empty[empty > last].min(initial=len(smooth))
    )


def edge_levels(curve: Curve) -> tuple[float, float]:
    """The signal at each end of the window over the peak; zero where it is only noise."""
    smooth, noise = curve.smoothed(curve.core.sigma / 2)
    low, high = (smooth[i] / curve.core.peak * (smooth[i] > 3 * noise[i]) for i in (0, -1))
    return float(low), float(high)


def centre_and_size(curve: Curve, beam: slice) -> tuple[float, float]:
    """The centroid and rms size, m, with each cut-off tail continued as a Gaussian."""
    positions: list[Floats] = [curve.position[beam]]
    weights: list[Floats] = [(curve.signal * curve.widths)[beam]]
    touches = (beam.start == 0, beam.stop == len(curve.signal))
    for end, level, touching in zip((0, -1), edge_levels(curve), touches, strict=True):
        reach = curve.position[end] - curve.core.centre
        if touching and 0 < level < 1 and abs(reach) > curve.core.sigma:
            level = min(max(curve.signal[end] / curve.core.peak, level / 2), level)
            sigma = abs(reach) / math.sqrt(-2 * math.log(level))
            step = math.copysign(sigma / 16, reach)
            beyond = reach + math.copysign(curve.widths[end] / 2, reach) + step * np.arange(0.5, 80)
            positions.append(curve.core.centre + beyond)
            weights.append(curve.core.peak * np.exp(-0.5 * (beyond / sigma) ** 2) * abs(step))
    return moments(np.concatenate(positions), np.concatenate(weights))
