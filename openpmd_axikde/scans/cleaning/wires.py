"""The cleaning of a scan's wire profiles, stage by stage."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest

import numpy as np

from ...arrays import Floats
from ..settings import Cleaning
from ..tables import label
from ..trace import Shot, Trace
from . import ghosts, samples, shots, tails
from .beamlets import View
from .curve import Action, Curve
from .halo import Halo, find_halo, with_halo
from .peaks import Peaks, erase, side_peaks

MAX_SAMPLES = 128  # a longer profile is rebinned, but to no coarser than σ/6
_MAX_EDGE = 0.6  # of the peak: cut off higher than this, a profile has no usable centre
_DOUBTFUL = 0.05  # of the size

Note = Callable[[str, str], None]  # records an action's kind and detail


@dataclass(frozen=True, kw_only=True, eq=False)
class CleanProfile(Shot):
    """The mean of a wire's shots: centred, of unit area, and with its negative noise kept."""

    position: Floats  # m, rising, (n,)
    signal: Floats  # 1/m, (n,)
    error: Floats  # 1σ, 1/m, (n,); infinite in a hole
    measured: tuple[float, float]  # m; outside these positions the signal leans on a fitted halo
    is_even: bool
    centroid: float  # m, on the file's axis
    rms: float  # m
    size_error: float  # relative 1σ of the rms beyond the noise: shots, baseline, ghosts and halo
    shared_error: float  # the same, of what the other profiles get wrong alike
    shots: int


def selects(pattern: str, one: Shot) -> bool:
    """Whether "step", "step plane" or "step plane shot" names this measurement."""
    wanted = [label(word).casefold() for word in pattern.split() if word.lower() != "shot"]
    names = [one.step, f"{one.step} {one.plane}", f"{one.step} {one.plane} {one.shot}"]
    return any(wanted == [label(word).casefold() for word in name.split()] for name in names)


def clean_wires(
    traces: Sequence[Trace],
    options: Cleaning,
    view_of: Callable[[str, str], View],
    actions: list[Action],
) -> list[CleanProfile]:
    """Clean the traces and append what was done to `actions`.

    `view_of(step, plane)` says what a live wire sees.
    """
    groups = shots.by_profile(_live_shots(traces, options, actions))
    curves = [shots.average(group, align=options.centre) for group in groups]
    if options.baseline:
        curves = [_remove_baseline(curve, curves) for curve in curves]
    views = [view_of(curve.step, curve.plane) for curve in curves]
    bare = [_bare(curve, curves) for curve in curves if options.halo]
    halos, tail_error = find_halo(bare, [view.blur for view in views], actions)
    for index, halo in enumerate(halos):  # it is put back once the rest is clean
        curve = curves[index]
        curves[index] = replace(curve, signal=curve.signal - halo(curve.position))
    if options.baseline:  # again, since a halo or a side peak may have shown only by now
        curves = [_remove_baseline(curve, curves) for curve in curves]
    shielded = [not options.ghosts or _is_kept(curve, options) for curve in curves]
    cleaned = (
        _clean_profile(*parts, tail_error, options, actions)
        for parts in zip_longest(curves, ghosts.classify(curves, shielded, views), halos)
    )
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
    curve: Curve,
    peaks: Peaks,
    halo: Halo | None,
    tail_error: float,
    options: Cleaning,
    actions: list[Action],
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
    curve, beamlets = erase(curve, peaks.ghosts), peaks.beamlets
    if options.baseline:
        share = curve.baseline / curve.core.peak
        note("baseline", f"subtracted {share:+.1%} of the peak" + ", and a slope" * curve.sloped)
    for peak in beamlets:
        note("beamlets", f"kept {peak}")
    if peaks.doubt > _DOUBTFUL:
        note("doubt", f"a side peak may be a ghost or a beamlet; ±{peaks.doubt:.0%} on the size")
    beam = tails.extent(curve, beamlets, 2 if halo else 0.5)  # a halo stands for what is faint
    measured = np.array([-np.inf, np.inf])
    if halo:
        measured = curve.position[beam][[0, -1]]
        curve, beam = with_halo(curve, beam, halo)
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
        measured=tuple(measured - options.centre * centroid),
        is_even=curve.is_even,
        centroid=centroid,
        rms=rms,
        size_error=math.hypot(
            curve.shot_error, curve.baseline_error, peaks.doubt, halo.size_error if halo else 0
        ),
        shared_error=math.hypot(curve.baseline_error, tail_error),
        shots=curve.shots,
    )


def _bare(curve: Curve, curves: Sequence[Curve]) -> Curve:
    """The curve without the side peaks that are no part of its core, which would lift the tails."""
    peaks = side_peaks(curve)
    return erase(curve, [p for p in peaks if p.height < 0.25 or ghosts.misplaced(p, curve, curves)])


def _remove_baseline(curve: Curve, curves: Sequence[Curve]) -> Curve:
    """Correct the rough baseline that each shot has already lost."""
    # Where no tail is seen to end, trust the detector's zero over a long extrapolation.
    lowest = min(0.0, curve.baseline + np.quantile(curve.signal, 0.05) - 0.05 * curve.core.peak)
    for _ in range(3):  # a large correction changes the core that the tails are measured by
        bare = _bare(curve, curves)
        level, slope, error = tails.baseline(bare)
        level = max(level, lowest - curve.baseline)
        curve = replace(
            curve,
            signal=curve.signal - level - slope * (curve.position - bare.core.centre),
            baseline=curve.baseline + level,
            sloped=curve.sloped or bool(slope),
        )
        if abs(level) < 0.02 * curve.core.peak:
            break
    doubt = error * tails.size_sensitivity(bare) if bare.area > 0 else 0.0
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
