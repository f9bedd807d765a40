"""From a wire's raw trace to an acquisition: its sweeps, axis, sign, dropouts and saturation."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import median_filter

from ...arrays import Floats
from ...profiles import Readout
from ..settings import Cleaning, DetectorSettings
from ..trace import Trace
from .actions import Action
from .clipping import blanks, saturation_level
from .shots import MIN_SAMPLES, Acquisition

_FLAT = 1e-100  # the underflowing tail of a computed profile, in any unit
_LONGEST_DROPOUT = 5  # samples
_ABRUPT = 2.5  # times the bend of the trace beside it, by which a glitch leaves the trace


def wire_shots(
    traces: Sequence[Trace], options: Cleaning, detector: DetectorSettings, actions: list[Action]
) -> list[Acquisition]:
    """Each sweep of each trace that holds a signal. What was done is appended to `actions`."""
    sweeps = [sweep for trace in traces for sweep in _sweeps(trace)]
    # All wires share their electronics, and one that clips in a single sample could not show it.
    levels = [detector.saturation] if detector.saturation else list(map(_clipping_level, sweeps))
    return list(filter(None, (_tidy(one, options, detector, levels, actions) for one in sweeps)))


def _ends(values: Floats) -> Floats:
    """The first and the last tenth, (2, k)."""
    count = max(len(values) // 10, 1)
    return np.array([values[:count], values[-count:]])


def _clipping_level(trace: Trace) -> float:
    """The reading at which a trace clips, whichever way its signal points; else infinity."""
    signal = trace.signal[np.isfinite(trace.signal)]
    if len(signal) < MIN_SAMPLES or np.ptp(signal) < _FLAT:
        return math.inf
    sign, noise = -1 if _points_down(signal) else 1, float(_ends(signal).std(axis=1).min())
    is_beam = np.ptp(signal) > 20 * noise > 1e-5 * np.ptp(signal) or not noise
    return sign * saturation_level(sign * signal, noise) if is_beam else math.inf


def _sweeps(trace: Trace) -> Iterator[Trace]:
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
    tips = signal[part][[0, -1]] - np.median(_ends(signal))
    is_wide = np.ptp(trace.position[part]) > 0.7 * np.ptp(trace.position)
    return bool(is_wide or np.abs(tips).max() < 0.2 * np.ptp(signal))


def _tidy(
    trace: Trace,
    options: Cleaning,
    detector: DetectorSettings,
    clipping_levels: Sequence[float],
    actions: list[Action],
) -> Acquisition | None:
    def note(kind: str, detail: str) -> None:
        actions.append(Action(kind, trace.name, detail))

    # Positions are rounded to 0.1 pm, so that those which differ by rounding count as one.
    valid = np.isfinite(trace.position) & np.isfinite(trace.signal)
    valid &= ~(blanks(trace.signal) & options.holes)
    position, index, counts = np.unique(
        trace.position[valid].round(13), return_inverse=True, return_counts=True
    )
    signal = np.bincount(index, trace.signal[valid]) / counts
    if len(position) < MIN_SAMPLES or np.ptp(signal) < _FLAT:
        reason = f"only {len(position)} samples" if len(position) < MIN_SAMPLES else "a flat signal"
        note("dead", f"left out: {reason}")
        return None
    if counts.max() > 1:
        note("axis", f"averaged the samples at {np.sum(counts > 1)} repeated positions")
    elif np.any(np.diff(index) < 0):
        note("axis", "put the positions in rising order")

    if not valid.all():
        note("holes", f"missing samples: {np.sum(~valid)}")

    error = np.zeros(len(signal))
    if trace.error is not None:
        if not np.all(trace.error[valid] >= 0):
            raise ValueError(f"the errors of {trace.name} must be numbers, and not negative")
        error = np.sqrt(np.bincount(index, trace.error[valid] ** 2)) / counts
    is_clipped = np.isin(signal, clipping_levels)
    if options.baseline and _points_down(signal):
        signal = -signal
        note("polarity", "the beam's signal is negative; changed its sign")
    is_clipped &= signal > (signal.max() + signal.min()) / 2
    steps = np.diff(position) / np.median(np.diff(position))
    # Bins are even, though some may be missing.
    if not (is_even := np.abs(steps - np.maximum(steps.round(), 1)).max() < 0.05):
        note("axis", "uneven steps: each signal is read as the density at its position")
    bin_width = np.median(np.diff(position)) * is_even * (detector.sampling == "bin")
    readout = Readout(
        axes=[position],
        signal=signal,
        error=error,
        resolution=np.hypot([bin_width], detector.wire_width) / math.sqrt(12),
        background=options.baseline,
    )
    is_bad = _glitches(readout) & ~is_clipped & options.holes
    if is_bad.any():
        note("holes", f"ignored dropouts or spikes in {is_bad.sum()} of {len(is_bad)} samples")
    if is_clipped.any() and np.sum(~is_bad & ~is_clipped) >= MIN_SAMPLES:
        note("saturation", f"{is_clipped.sum()} samples are clipped; the flanks give the peak")
        is_bad |= is_clipped
    return Acquisition(
        step=trace.step,
        plane=trace.plane,
        shot=trace.shot,
        readout=replace(readout, error=np.where(is_bad, np.inf, error)),
        travel_scale=trace.travel_scale,
    )


def _points_down(signal: Floats) -> bool:
    level = np.median(_ends(signal))
    smooth = median_filter(signal, 3)
    below, above = np.maximum(level - smooth, 0), np.maximum(smooth - level, 0)
    # The median hides a beam one sample wide, so the extremes must agree.
    return bool(below @ below > 4 * above @ above and level - signal.min() > signal.max() - level)


def _glitches(readout: Readout) -> np.ndarray:
    """One glitch can hide another beside it, so the trace is searched again without the first."""
    signal, noise = readout.signal - readout.zero, readout.noise + 1e-4 * np.ptp(readout.signal)
    found = _abrupt_samples(signal, noise)
    if found.any():
        mended = np.interp(readout.axes[0], readout.axes[0][~found], signal[~found])
        found |= _abrupt_samples(mended, noise)
    return found & (np.sum(~found) >= MIN_SAMPLES)


def _abrupt_samples(signal: Floats, noise: float) -> np.ndarray:
    """Spikes of one sample, and dropouts: short level runs below both their neighbours.

    Either leaves the line between its neighbours by far more than the trace bends beside it, which
    no resolved peak or valley does.
    """
    found = np.zeros(len(signal), bool)
    has_other_beam = median_filter(signal, 3).max() > 8 * noise  # else the spike may be the beam
    padded = np.pad(signal, 3, mode="median", stat_length=3)
    for length in range(1, min(_LONGEST_DROPOUT, len(signal) // 4) + 1):
        windows = sliding_window_view(padded, length + 6)
        run, walls = windows[:, 3:-3], windows[:, [2, -3]]
        line = np.linspace(walls[:, 0], walls[:, 1], length + 2, axis=1)[:, 1:-1]
        bend = np.abs(np.diff(windows, 2)[:, [0, -1]]).max(axis=1)
        leap = np.abs(run - line).max(axis=1)
        is_abrupt = leap > np.maximum(_ABRUPT * bend, 6 * noise + 0.2 * line.max(axis=1))
        is_low = run.max(axis=1) < np.minimum(walls.min(axis=1) - 4 * noise, walls.mean(axis=1) / 2)
        is_low &= np.ptp(run, axis=1) < 4 * noise
        # A reading that sticks is exactly level, and may lie above the trace at one end.
        is_stuck = (length > 1) & (np.ptp(run, axis=1) == 0) & (run[:, :1] != walls).all(axis=1)
        is_spike = (length == 1) & (run[:, 0] > 1.3 * np.abs(walls).sum(axis=1)) & has_other_beam
        # A missed pulse reads nothing between two samples that read beam, however steep the flank.
        is_missed = (length == 1) & (run[:, 0] + 8 * noise < walls.min(axis=1))
        is_missed &= run[:, 0] < np.sqrt(np.abs(walls.prod(axis=1))) / 8
        for start in np.flatnonzero(is_abrupt & (is_low | is_stuck | is_spike) | is_missed):
            found[start : start + length] = True
    return found
