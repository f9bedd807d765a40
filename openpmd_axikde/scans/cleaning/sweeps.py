"""Cleaning one shot: its axis, sign, rough baseline, holes, spikes and noise."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from scipy.interpolate import Akima1DInterpolator
from scipy.ndimage import find_objects, label, median_filter

from ...arrays import Floats
from ...profiles import Samples
from ...profiles.noise import clipped_rms, noise_level, roughness
from ...profiles.samples import MAX_DRIFT, end_line, ends
from ..settings import Cleaning
from ..trace import Shot, Trace
from .actions import Action

MIN_SAMPLES = 5
_FLAT = 1e-100  # the underflowing tail of a computed profile, in any unit
# A run below the first share of the peak, between samples above the second, is a dropout.
_DROPOUTS = [(0.01, 0.15), (0.1, 0.35)]


@dataclass(frozen=True, kw_only=True, eq=False)
class Sweep(Shot, Samples):
    """One pass of a wire, or the mean of several. A hole holds an interpolated signal."""

    flicker: float | None  # the relative 1σ at the peak beyond the noise, if the samples show it
    baseline: Floats  # (n,), what has been subtracted from the signal
    travel_scale: float | None = None
    shots: int = 1
    shot_error: float = 0.0  # relative 1σ of the rms size, from the scatter of shots

    def meets(self, position: float, other: "Sweep") -> bool:
        """Whether `other`, on the same fork, is in the beam when this wire is at `position`."""
        if other.step != self.step or other.plane == self.plane:
            return False
        if not self.travel_scale or not other.travel_scale:
            return False
        there = position * self.travel_scale / other.travel_scale
        return abs(there - other.core.centre) < 1.5 * other.core.sigma


def saturation_level(values: Floats, noise: float) -> float:
    """The largest of the values, if they pile up there as no noisy peak does; else infinity."""
    top = np.nanmax(values)
    count, below = np.sum(values == top), values[values < top]
    gap = top - below.max(initial=-np.inf)
    is_pile = count > 2 + 2 * np.sum(below >= top - max(noise, gap))
    is_full_scale = top > 250 and math.log2(top + 1).is_integer()
    # A computed flat top is as level, but has no noise.
    return top if (is_pile and noise > 0) or (count > 1 and is_full_scale) else math.inf


def saturation_levels(traces: Sequence[Trace]) -> list[float]:
    """The readings at which any of the traces clips, whichever way its signal points."""
    levels = set()
    for trace in traces:
        signal = trace.signal[np.isfinite(trace.signal)]
        if len(signal) >= MIN_SAMPLES and np.ptp(signal) > _FLAT:
            sign = -1 if _points_down(signal) else 1
            noise = min(float(np.std(end)) for end in ends(signal))
            if np.ptp(signal) > 20 * noise > 1e-5 * np.ptp(signal) or not noise:
                levels.add(sign * saturation_level(sign * signal, noise))
    return list(levels)


def split_sweeps(trace: Trace) -> Iterator[Trace]:
    """A trace that crosses the beam several times, as one shot a crossing."""
    steps = np.diff(trace.position).tolist()
    starts, direction = [0], 0.0
    for index, step in enumerate(steps, 1):
        if step * direction < 0:
            # After an odd stride, the turning point is already the first of the way back.
            stride, usual = abs(steps[index - 2]), abs(steps[max(index - 3, 0)])
            starts.append(index - (abs(step) < 1.5 * usual and stride > 1.5 * usual))
            direction = 0.0
        else:
            direction = direction or step
    parts = [slice(*ends) for ends in pairwise([*starts, len(trace.position)])]
    if len(parts) == 1 or not all(_is_whole_sweep(trace, part) for part in parts):
        yield trace
        return
    for number, part in enumerate(parts, 1):
        yield replace(
            trace,
            shot=f"{trace.shot}.{number}" if trace.shot else str(number),
            position=trace.position[part],
            signal=trace.signal[part],
            error=None if trace.error is None else trace.error[part],
        )


def _is_whole_sweep(trace: Trace, part: slice) -> bool:
    """Whether these samples span most of the trace's range, or start and end outside the beam."""
    if part.stop - part.start < 2 * MIN_SAMPLES:
        return False
    signal = np.nan_to_num(trace.signal, posinf=0, neginf=0)
    tips = signal[part][[0, -1]] - np.median(np.concatenate(ends(signal)))
    is_wide = np.ptp(trace.position[part]) > 0.7 * np.ptp(trace.position)
    return bool(is_wide or np.abs(tips).max() < 0.2 * np.ptp(signal))


def tidy(
    trace: Trace, options: Cleaning, saturation: Sequence[float]
) -> tuple[Sweep | None, list[Action]]:
    """The trace as a sweep, or None if it holds nothing, and what was done to it."""
    actions = []

    def note(kind: str, detail: str) -> None:
        actions.append(Action(kind, trace.name, detail))

    # Positions are rounded to 0.1 pm, so that those which differ by rounding count as one.
    valid = np.isfinite(trace.position) & np.isfinite(trace.signal)
    position, index, counts = np.unique(
        trace.position[valid].round(13), return_inverse=True, return_counts=True
    )
    signal = np.bincount(index, trace.signal[valid]) / counts
    if len(position) < MIN_SAMPLES or np.ptp(signal) < _FLAT:
        reason = f"only {len(position)} samples" if len(position) < MIN_SAMPLES else "a flat signal"
        note("dead", f"left out: {reason}")
        return None, actions
    if counts.max() > 1:
        note("axis", f"averaged the samples at {np.sum(counts > 1)} repeated positions")
    elif np.any(np.diff(index) < 0):
        note("axis", "put the positions in rising order")

    baseline, is_zero = np.zeros(len(signal)), signal == 0
    clipped = np.isin(signal, saturation)
    if options.baseline:
        if _points_down(signal):
            signal = -signal
            note("polarity", "the beam's signal is negative; changed its sign")
        baseline = _rough_baseline(position, signal)
    signal = signal - baseline
    noise = noise_level(signal)
    good = ~_glitches(signal, is_zero, noise) if options.holes else np.ones(len(signal), bool)
    good |= clipped & (signal > signal.max() / 2)
    if not good.all():
        note("holes", f"ignored dropouts or spikes in {np.sum(~good)} of {len(good)} samples")

    complete, rows = _complete_grid(position)
    if missing := max(len(complete) - len(position), np.sum(~valid)):
        note("holes", f"missing samples: {missing}")
    filled = Akima1DInterpolator(position[good], signal[good], method="makima")(
        np.clip(complete, position[good][0], position[good][-1])
    )
    error = np.full(len(complete), np.inf)
    flicker: float | None = 0.0  # errors that are given hold it already
    if options.noise:
        noise = options.noise * max(np.abs(filled).max(), noise)
        error[rows[good]] = noise
    elif trace.error is not None:
        if not np.all(trace.error[valid] >= 0):
            raise ValueError(f"the errors of {trace.name} must be numbers, and not negative")
        given = np.sqrt(np.bincount(index, trace.error[valid] ** 2)) / counts
        error[rows[good]] = np.where(given > 0, given, noise)[good]
    else:
        error[rows[good]] = noise
        flicker = _flicker(filled, noise)
    clipped &= signal > signal.max() / 2
    if clipped.any() and np.sum(good & ~clipped) >= MIN_SAMPLES:
        note("saturation", f"{clipped.sum()} samples are clipped; the flanks give the peak")
        error[rows[clipped]] = np.inf
    sweep = Sweep(
        step=trace.step,
        plane=trace.plane,
        shot=trace.shot,
        position=complete,
        signal=filled,
        error=error,
        noise=noise,
        flicker=flicker,
        baseline=np.interp(complete, position, baseline),
        travel_scale=trace.travel_scale,
    )
    if not sweep.is_even:
        note("axis", "uneven steps: each signal is read as the density at its position")
    return sweep, actions


def _rough_baseline(position: Floats, signal: Floats) -> Floats:
    """The line through both ends, or the level of the lower one if an end may hold beam."""
    line, lowest = end_line(position, signal), np.median(ends(signal), axis=1).min()
    smooth = median_filter(signal, 3) - lowest
    bright = np.flatnonzero(smooth >= smooth.max() / 2)
    is_clear = min(bright[0], len(signal) - bright[-1]) > 3 * len(bright)
    return line if is_clear and np.ptp(line) < MAX_DRIFT * smooth.max() else 0 * line + lowest


def _points_down(signal: Floats) -> bool:
    level = np.median(np.concatenate(ends(signal)))
    smooth = median_filter(signal, 3)
    below, above = np.maximum(level - smooth, 0), np.maximum(smooth - level, 0)
    # The median hides a beam one sample wide, so the extremes must agree.
    return bool(below @ below > 4 * above @ above and level - signal.min() > signal.max() - level)


def _flicker(signal: Floats, noise: float) -> float | None:
    """By how much the core is rougher than the tails, as a relative rms at the peak."""
    bright = signal[3:-3] > 0.25 * signal.max()
    if bright.sum() < 8 or signal.max() <= 0:  # too few samples to tell noise from shape
        return None
    excess = max(clipped_rms(roughness(signal, 6)[bright]) ** 2 - (1.5 * noise) ** 2, 0.0)
    return math.sqrt(excess / (signal.max() * signal[3:-3][bright].mean()))


def with_flicker(sweeps: Sequence[Sweep]) -> list[Sweep]:
    """Add the noise that grows with the signal. A beam too narrow to show it takes the scan's."""
    usual = np.median([one.flicker for one in sweeps if one.flicker is not None] or [0.0])

    def noisier(sweep: Sweep) -> Sweep:
        signal = np.maximum(sweep.signal, 0)
        # Counting noise grows as the root of the signal, and a flickering charge in proportion.
        level = signal**0.75 * signal.max() ** 0.25
        added = (usual if sweep.flicker is None else sweep.flicker) * level
        return replace(sweep, error=np.hypot(sweep.error, added))

    return list(map(noisier, sweeps))


def _glitches(signal: Floats, is_zero: np.ndarray, noise: float) -> np.ndarray:
    """Samples that no resolved beam explains: spikes, dips, and abrupt runs without signal."""
    median = median_filter(signal, 5, mode="mirror")
    peak = median.max()
    # Five samples flatten a narrow peak, and would make it seem resolved.
    width = np.sum(median > median_filter(signal, 3).max() / 2)
    if peak < 8 * noise:
        return np.zeros(len(signal), bool)
    least = np.maximum(0.5 * np.maximum(signal, median), max(0.05 * peak, 6 * noise))
    rise, beside = np.maximum(signal - median, 0), np.convolve(signal, [1, 0, 1], "same")
    # A narrow beamlet also stands above the median, but it lifts its neighbours.
    spikes = (rise > least) & (np.convolve(rise, [1, 0, 1], "same") < 0.25 * rise)
    spikes &= beside < signal
    dropouts = _DROPOUTS
    if width < 5:  # barely resolved: only a lone sample, off the peak or without signal, stands out
        spikes &= (beside < 0.25 * signal + 6 * noise) & (median < peak / 2)
        least, dropouts, width = np.full(len(signal), np.inf), _DROPOUTS[:1], 1

    # A flank that falls to the end of the window is no dip, though its mirror image makes it one.
    dips = median_filter(signal, 5, mode="nearest") - signal > least
    padded = np.pad(signal, 2, mode="edge")
    for floor, wall in dropouts:
        for run in _runs(signal < floor * peak + 3 * noise):
            # A wide empty stretch lies between beamlets, however sharp their edges.
            if run.stop - run.start <= width:
                dips[run] |= (
                    min(padded[run.start + 1], padded[run.stop + 2]) > wall * peak + 6 * noise
                )
    for run in _runs(dips):
        # The valley between two peaks has walls that go on rising on both sides.
        left = padded[run.start] - padded[run.start + 1]
        right = padded[run.stop + 3] - padded[run.stop + 2]
        dips[run] = min(left, right) <= 3 * noise
    # A reading that sticks, or is exactly zero, at a value that the ends never have is a failure.
    repeats = np.diff(signal) == 0
    stuck = is_zero | np.r_[repeats, False] | np.r_[False, repeats]
    for run in _runs(stuck & ~np.isin(signal, np.concatenate(ends(signal)))):
        wall = max(signal[run.start - 1], signal[run.stop])
        dips[run] |= wall - signal[run].max() > 0.1 * peak + 6 * noise
    # A missed pulse reads nothing between two samples that read beam, however faint.
    lower = np.minimum(padded[1:-3], padded[3:-1])
    bad = spikes | dips | (signal < 0.1 * lower + noise) & (lower - signal > 8 * noise)
    return bad & (np.sum(~bad) >= MIN_SAMPLES)


def _runs(mask: np.ndarray) -> list[slice]:
    return [run for (run,) in find_objects(label(mask)[0])]


def _complete_grid(position: Floats) -> tuple[Floats, np.ndarray]:
    """An even grid with its missing positions put back, and the rows of the given ones in it."""
    steps = np.diff(position)
    multiples = steps / np.median(steps)
    whole = np.round(multiples)
    if np.abs(multiples - whole).max() > 0.05 or whole.min() < 1 or whole.sum() > 2 * len(steps):
        return position, np.arange(len(position))
    rows = np.concatenate([[0], np.cumsum(whole)]).astype(int)
    return np.interp(np.arange(rows[-1] + 1), rows, position), rows
