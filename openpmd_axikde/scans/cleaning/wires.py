"""The cleaning of a scan's wire profiles, stage by stage."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...arrays import Floats
from ..settings import Cleaning
from ..tables import label
from ..trace import Trace
from . import ghosts, samples, shots, tails
from .curve import Action, Curve

MAX_SAMPLES = 128  # a longer profile is rebinned, but to no coarser than σ/6
_MAX_EDGE = 0.6  # of the peak: cut off higher than this, a profile has no usable centre


@dataclass(frozen=True, kw_only=True, eq=False)
class CleanProfile:
    """The mean of a wire's shots: centred, of unit area, and with its negative noise kept."""

    step: str
    plane: str
    position: Floats  # m, rising, (n,)
    signal: Floats  # 1/m, (n,)
    error: Floats  # 1σ, 1/m, (n,); infinite in a hole
    is_even: bool
    centroid: float  # m, on the file's axis
    rms: float  # m
    size_error: float  # relative 1σ of the rms, from the scatter of shots
    shots: int

    @property
    def name(self) -> str:
        return f"{self.step} {self.plane}"


def selects(pattern: str, step: str, plane: str, shot: str | None = None) -> bool:
    """Whether "step", "step plane" or "step plane shot" names this measurement."""
    wanted = [label(word).casefold() for word in pattern.split() if word.lower() != "shot"]
    names = [step, f"{step} {plane}", f"{step} {plane} {shot}"]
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

    def is_kept(curve: Curve) -> bool:
        shot = curve.name.partition(" shot ")[2]
        return any(selects(pattern, curve.step, curve.plane, shot) for pattern in options.keep)

    tidied = (
        samples.tidy(one, options, actions)
        for trace in traces
        for one in samples.split_sweeps(trace)
    )
    levels = dict(filter(None, tidied))
    for curve, reason in shots.without_beam(list(levels)).items():
        if curve.area <= 0 or (options.dead and not is_kept(curve)):
            actions.append(Action("dead", curve.name, f"left out: {reason}"))
            del levels[curve]
    groups = shots.by_profile(list(levels))
    curves = [shots.average(group, align=options.centre) for group in groups]
    suspects = [curve for curve in curves if options.ghosts and not is_kept(curve)]
    side_peaks = ghosts.classify(curves, suspects, row_of)

    cleaned = []
    for curve, group, peaks in zip(curves, groups, side_peaks, strict=True):
        actions += [
            Action("ghosts", curve.name, f"removed {peak}: {why}")
            for peak, why in peaks.ghosts.items()
        ]
        actions += [Action("beamlets", curve.name, f"kept {peak}") for peak in peaks.beamlets]
        curve = ghosts.erase(curve, list(peaks.ghosts))
        if len(group) > 1:
            detail = (
                f"averaged {len(group)} shots; the mean size is known to {curve.size_error:.1%}"
            )
            actions.append(Action("shots", curve.name, detail))
        if options.baseline:
            level = float(np.mean([levels[shot] for shot in group]))
            curve = _remove_baseline(curve, peaks, level, actions)
        edge = max(tails.edge_levels(curve)) if curve.area > 0 else 1.0
        if curve.area <= 0 or (edge > _MAX_EDGE and options.dead and not is_kept(curve)):
            actions.append(Action("dead", curve.name, "left out: the window misses half the beam"))
            continue
        if edge > 0.05:
            actions.append(Action("tails", curve.name, f"cut off at {edge:.0%} of the peak"))
        cleaned.append(_finish(curve, peaks.beamlets, len(group), options, actions))
    return cleaned


def _remove_baseline(
    curve: Curve, peaks: ghosts.Peaks, rough: float, actions: list[Action]
) -> Curve:
    """Correct the `rough` baseline, which is already subtracted."""
    hidden = [*peaks.ghosts, *(peak for peak in peaks.beamlets if peak.height < 0.25)]
    total, sloped = rough, False
    for _ in range(3):  # a large correction changes the core that the tails are measured by
        level, slope = tails.baseline(ghosts.erase(curve, hidden))
        # Where no tail is seen to end, trust the detector's zero over a long extrapolation.
        level = max(level, min(0.0, rough - 0.05 * curve.core.peak) - total)
        line = level + slope * (curve.position - curve.core.centre)
        curve = ghosts.erase(replace(curve, signal=curve.signal - line), list(peaks.ghosts))
        total, sloped = total + level, sloped or bool(slope)
        if abs(level) < 0.02 * curve.core.peak:
            break
    detail = f"subtracted {total / curve.core.peak:+.1%} of the peak" + ", and a slope" * sloped
    actions.append(Action("baseline", curve.name, detail))
    return curve


def _finish(
    curve: Curve,
    beamlets: list[ghosts.SidePeak],
    shot_count: int,
    options: Cleaning,
    actions: list[Action],
) -> CleanProfile:
    """Centre, crop, rebin and normalise."""
    beam = tails.extent(curve, beamlets)
    centroid, rms = tails.centre_and_size(curve, beam)
    area = float(curve.signal[beam] @ curve.widths[beam])
    position, signal, error = curve.position - centroid, curve.signal / area, curve.error / area
    actions.append(Action("noise", curve.name, f"{curve.noise / curve.core.peak:.2%} of the peak"))
    actions.append(Action("gain", curve.name, f"divided by its area, {area:.3g} signal·m"))
    if options.centre:
        actions.append(Action("centre", curve.name, f"the centroid was at {centroid * 1e3:.4g} mm"))

    # Empty samples next to the beam are data too: they tell the fit where it ends.
    reach = max(1.25 * np.abs(position[beam]).max(), 5 * rms, 4 * np.median(curve.widths))
    near = np.abs(position) <= reach
    if options.crop and not near.all() and near.sum() >= samples.MIN_SAMPLES:
        actions.append(
            Action("crop", curve.name, f"dropped {np.sum(~near)} samples far from the beam")
        )
        position, signal, error = position[near], signal[near], error[near]
    finest = min([curve.core.sigma, *(peak.sigma for peak in beamlets)])
    factor = min(
        math.ceil(len(position) / MAX_SAMPLES), int(finest / 6 / np.median(np.diff(position)))
    )
    if factor > 1:
        actions.append(Action("axis", curve.name, f"joined each {factor} neighbouring samples"))
        position, signal, error = (
            values[: len(values) // factor * factor].reshape(-1, factor)
            for values in (position, signal, error)
        )
        position, signal = position.mean(axis=1), signal.mean(axis=1)
        error = np.sqrt((error**2).sum(axis=1)) / factor
    return CleanProfile(
        step=curve.step,
        plane=curve.plane,
        position=position + (0.0 if options.centre else centroid),
        signal=signal,
        error=error,
        is_even=curve.is_even,
        centroid=centroid,
        rms=rms,
        size_error=curve.size_error,
        shots=shot_count,
    )
