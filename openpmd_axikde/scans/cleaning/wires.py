"""The cleaning of a scan's wire profiles, stage by stage."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ...arrays import Floats
from ..settings import Cleaning
from ..tables import label
from ..trace import Shot, Trace
from . import ghosts, samples, shots, tails
from .curve import Action, Curve

MAX_SAMPLES = 128  # a longer profile is rebinned, but to no coarser than σ/6
_MAX_EDGE = 0.6  # of the peak: cut off higher than this, a profile has no usable centre

Note = Callable[[str, str], None]  # records an action's kind and detail


@dataclass(frozen=True, kw_only=True, eq=False)
class CleanProfile(Shot):
    """The mean of a wire's shots: centred, of unit area, and with its negative noise kept."""

    position: Floats  # m, rising, (n,)
    signal: Floats  # 1/m, (n,)
    error: Floats  # 1σ, 1/m, (n,); infinite in a hole
    is_even: bool
    centroid: float  # m, on the file's axis
    rms: float  # m
    shot_error: float  # relative 1σ of the rms, from the scatter of shots
    baseline_error: float  # the same, from the baseline
    shots: int

    @property
    def size_error(self) -> float:
        return math.hypot(self.shot_error, self.baseline_error)


def selects(pattern: str, one: Shot) -> bool:
    """Whether "step", "step plane" or "step plane shot" names this measurement."""
    wanted = [label(word).casefold() for word in pattern.split() if word.lower() != "shot"]
    names = [one.step, f"{one.step} {one.plane}", f"{one.step} {one.plane} {one.shot}"]
    return any(wanted == [label(word).casefold() for word in name.split()] for name in names)


def clean_wires(
    traces: Sequence[Trace],
    options: Cleaning,
    row_of: Callable[[str, str], Floats],
    actions: list[Action],
) -> list[CleanProfile]:
    """Clean the traces and append what was done to `actions`.

    `row_of(step, plane)` is the (4,) row that projects phase space on a live wire.
    """
    groups = shots.by_profile(_live_shots(traces, options, actions))
    curves = [shots.average(group, align=options.centre) for group in groups]
    suspects = [curve for curve in curves if options.ghosts and not _is_kept(curve, options)]
    side_peaks = ghosts.classify(curves, suspects, row_of)
    cleaned = map(partial(_clean_profile, options=options, actions=actions), curves, side_peaks)
    return [profile for profile in cleaned if profile]


def _is_kept(curve: Curve, options: Cleaning) -> bool:
    return any(selects(pattern, curve) for pattern in options.keep)


def _live_shots(traces: Sequence[Trace], options: Cleaning, actions: list[Action]) -> list[Curve]:
    sweeps = [sweep for trace in traces for sweep in samples.split_sweeps(trace)]
    tidied = [samples.tidy(sweep, options) for sweep in sweeps]
    dead = shots.without_beam([curve for curve, _ in tidied if curve])
    live = []
    for curve, notes in tidied:
        if curve in dead and (curve.area <= 0 or (options.dead and not _is_kept(curve, options))):
            actions.append(Action("dead", curve.name, f"left out: {dead[curve]}"))
        else:
            actions += notes
            live += [curve] if curve else []
    return samples.with_flicker(live)


def _clean_profile(
    curve: Curve, peaks: ghosts.Peaks, options: Cleaning, actions: list[Action]
) -> CleanProfile | None:
    def note(kind: str, detail: str) -> None:
        actions.append(Action(kind, curve.name, detail))

    if curve.shots > 1:
        note(
            "shots",
            f"averaged {curve.shots} shots; their mean size is known to {curve.shot_error:.1%}",
        )
    for peak, evidence in peaks.ghosts.items():
        note("ghosts", f"removed {peak}: {evidence}")
    curve = ghosts.erase(curve, list(peaks.ghosts))
    if options.baseline:
        curve = _remove_baseline(curve, peaks, note)
    # A sloping baseline can pass for a peak until it is subtracted.
    left = ghosts.side_peaks(curve)
    beamlets = [
        p for p in peaks.beamlets if any(abs(p.centre - q.centre) < 2 * p.sigma for q in left)
    ]
    for peak in beamlets:
        note("beamlets", f"kept {peak}")
    beam = tails.extent(curve, beamlets)
    area = float(curve.signal[beam] @ curve.widths[beam])
    edge = max(tails.edge_levels(curve))
    if area <= 0 or (edge > _MAX_EDGE and options.dead and not _is_kept(curve, options)):
        note("dead", "left out: the window does not hold the beam's peak and both its flanks")
        return None
    if edge > 0.05:
        note("tails", f"cut off at {edge:.0%} of the peak; the fit continues the tail")
    centroid, rms = tails.centre_and_size(curve, beam)
    note("noise", f"{curve.noise / curve.core.peak:.2%} of the peak")
    note("gain", f"divided by its area, {area:.3g} signal·m")
    if options.centre:
        note("centre", f"the centroid was at {centroid * 1e3:.4g} mm")

    # Empty samples next to the beam are data too: they tell the fit where it ends.
    offset = np.abs(curve.position - centroid)
    near = offset <= max(1.25 * offset[beam].max(), 5 * rms, 4 * np.median(curve.widths))
    if not options.crop or near.sum() < samples.MIN_SAMPLES:
        near[:] = True
    if not near.all():
        note("crop", f"dropped {np.sum(~near)} samples far from the beam")
    finest = min([curve.core.sigma, *(peak.sigma for peak in beamlets)])
    position, signal, error = _rebin(curve, near, finest / 6, note)
    return CleanProfile(
        step=curve.step,
        plane=curve.plane,
        position=position - options.centre * centroid,
        signal=signal / area,
        error=error / area,
        is_even=curve.is_even,
        centroid=centroid,
        rms=rms,
        shot_error=curve.shot_error,
        baseline_error=curve.baseline_error,
        shots=curve.shots,
    )


def _remove_baseline(curve: Curve, peaks: ghosts.Peaks, note: Note) -> Curve:
    """Correct the rough baseline that each shot has already lost."""
    hidden = [*peaks.ghosts, *(peak for peak in peaks.beamlets if peak.height < 0.25)]
    # Where no tail is seen to end, trust the detector's zero over a long extrapolation.
    lowest = min(0.0, curve.baseline - 0.05 * curve.core.peak)
    sloped = False
    for _ in range(3):  # a large correction changes the core that the tails are measured by
        level, slope, error = tails.baseline(ghosts.erase(curve, hidden))
        level = max(level, lowest - curve.baseline)
        signal = curve.signal - level - slope * (curve.position - curve.core.centre)
        curve = replace(curve, signal=signal, baseline=curve.baseline + level)
        curve, sloped = ghosts.erase(curve, list(peaks.ghosts)), sloped or bool(slope)
        if abs(level) < 0.02 * curve.core.peak:
            break
    share = curve.baseline / curve.core.peak
    note("baseline", f"subtracted {share:+.1%} of the peak" + ", and a slope" * sloped)
    doubt = error * tails.size_sensitivity(curve) if curve.area > 0 else 0.0
    return replace(curve, baseline_error=doubt)


def _rebin(
    curve: Curve, kept: np.ndarray, longest: float, note: Note
) -> tuple[Floats, Floats, Floats]:
    """The `kept` positions, signals and errors; if many, in bins of up to `longest` metres."""
    count = int(kept.sum())
    pitch = np.median(curve.widths[kept])
    factor = max(min(math.ceil(count / MAX_SAMPLES), int(longest / pitch)), 1)
    if factor > 1:
        note("axis", f"joined each {factor} neighbouring samples")
    position, signal, error = (
        values[kept][: count // factor * factor].reshape(-1, factor)
        for values in (curve.position, curve.signal, curve.error)
    )
    return position.mean(axis=1), signal.mean(axis=1), np.sqrt((error**2).sum(axis=1)) / factor
