"""From raw traces or images to cleaned ones: their shots, the model of each, and its ghosts."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...arrays import Floats
from ...profiles import Fit, ProfileModel, fit_readouts, model_of
from ..settings import Cleaning, DetectorSettings
from ..trace import Image, Shot, Trace
from .actions import Action, is_kept
from .frames import camera_shots, without_other_light
from .ghosts import SidePeak, judge_side_peaks, without_ghosts
from .shots import Acquisition, average, by_profile, without_beam
from .traces import wire_shots

# A window shows no size if it misses more of the beam, or a trace ends at more of its peak.
_MOST_OUTSIDE, _HIGHEST_EDGE = 0.4, 0.6
_DOUBTFUL = 0.05  # of the size

# Of a step and a plane: the row, (4,), that projects phase space on the wire, and the rms that
# dispersion and the detector add, m.
View = Callable[[str, str], tuple[Floats, float]]


@dataclass(frozen=True, kw_only=True, eq=False)
class Cleaned(Shot):
    """The mean of a profile's shots without its background: centred, cropped and binned."""

    signal: Floats  # noise and all; in 1/m at unit area for a wire, in counts a pixel for a screen
    error: Floats  # 1σ; infinite in a hole, a ghost or a clipped sample
    raw: Floats  # the signal with its background
    model: ProfileModel
    size_error: float  # relative 1σ of the rms size, from the scatter of shots and from ghosts
    shots: int


@dataclass(frozen=True, kw_only=True, eq=False)
class CleanProfile(Cleaned):
    """Of a wire. Its arrays are (n,)."""

    position: Floats  # m, rising
    centroid: float  # m, on the file's axis
    rms: float  # m, without the wire's width and the bins'


@dataclass(frozen=True, kw_only=True, eq=False)
class CleanScreen(Cleaned):
    """Of a screen. Its arrays are (nx, ny)."""

    x: Floats  # m, (nx,)
    y: Floats  # m, (ny,)

    @property
    def image(self) -> Floats:
        return self.signal


def clean_wires(
    traces: Sequence[Trace],
    options: Cleaning,
    detector: DetectorSettings,
    view: View,
    actions: list[Action],
) -> list[CleanProfile]:
    """Clean the traces, and append what was done to `actions`."""
    live = _live(wire_shots(traces, options, detector, actions), options, actions)
    wires = _means(live, options, actions)
    views = [view(wire.step, wire.plane) for wire in wires]
    readouts = [
        replace(w.readout, spread=spread) for w, (_, spread) in zip(wires, views, strict=True)
    ]
    fits = fit_readouts(readouts, options.halo)
    shielded = [not options.ghosts or is_kept(wire, options) for wire in wires]
    peaks = judge_side_peaks(fits, wires, np.array([row for row, _ in views]), shielded)
    if any(peak.evidence for own in peaks for peak in own):
        fits = fit_readouts(list(map(without_ghosts, readouts, peaks)), options.halo)
    found = (_finished(*parts, options, actions) for parts in zip(wires, fits, peaks, strict=True))
    return [one for one in found if isinstance(one, CleanProfile)]


def clean_screens(
    images: Sequence[Image], options: Cleaning, detector: DetectorSettings, actions: list[Action]
) -> list[CleanScreen]:
    """Clean the images, and append what was done to `actions`."""
    live = _live(camera_shots(images, options, detector, actions), options, actions)
    screens = _means(without_other_light(live, options, actions), options, actions)
    fits = fit_readouts([screen.readout for screen in screens], options.halo)
    found = (_finished(*parts, [], options, actions) for parts in zip(screens, fits, strict=True))
    return [one for one in found if isinstance(one, CleanScreen)]


def _live(shots: list[Acquisition], options: Cleaning, actions: list[Action]) -> list[Acquisition]:
    dead = {
        shot: evidence
        for shot, evidence in without_beam(shots).items()
        if shot.readout.area <= 0 or (options.dead and not is_kept(shot, options))
    }
    names = {shot.name for shot in dead}
    actions[:] = [action for action in actions if action.name not in names]
    actions += [Action("dead", shot.name, f"left out: {why}") for shot, why in dead.items()]
    return [shot for shot in shots if shot not in dead]


def _means(shots: list[Acquisition], options: Cleaning, actions: list[Action]) -> list[Acquisition]:
    """Of each profile, cropped and binned."""
    means = []
    for own in by_profile(shots):
        whole = own[0].readout.signal.size
        if options.crop:
            own = [replace(shot, readout=shot.readout.cropped()) for shot in own]
        mean = average(own, options.centre)
        readout = mean.readout
        if options.noise:
            stated = options.noise * readout.core.peak
            readout = replace(readout, error=np.where(np.isinf(readout.error), np.inf, stated))
        means.append(replace(mean, readout=(readout := readout.binned())))
        if readout.signal.size < whole:
            kept = " × ".join(map(str, readout.signal.shape))
            actions.append(
                Action("crop", mean.name, f"kept {kept} bins of {np.prod(readout.joined)} samples")
            )
    return means


def _finished(
    mean: Acquisition, fit: Fit, peaks: list[SidePeak], options: Cleaning, actions: list[Action]
) -> Cleaned | None:
    def note(kind: str, detail: str) -> None:
        actions.append(Action(kind, mean.name, detail))

    try:
        model = model_of(fit)
    except ValueError as fault:
        note("dead", f"left out: {str(fault).partition(': ')[0]}")
        return None
    edge, filled = 0.0, model.readout.filled
    if fit.dimension == 1:  # a sloping background may have taken the edge out of the beam
        rise = abs(filled[-1] - filled[0]) / (np.ptp(filled) + 1e-300)
        edge = max(model.beam[[0, -1]].max() / model.beam.max(), rise)
    if (
        (model.outside > _MOST_OUTSIDE or edge > _HIGHEST_EDGE)
        and options.dead
        and not is_kept(mean, options)
    ):
        note("dead", "left out: the window does not hold the beam's peak and its flanks")
        return None
    if mean.shots > 1:
        note("shots", f"averaged {mean.shots}; their mean size is known to {mean.shot_error:.1%}")
    for peak in peaks:
        if peak.evidence:
            note("ghosts", f"removed {peak}: {peak.evidence}")
        else:
            note("beamlets", f"kept {peak}")
    if (doubt := math.hypot(*(peak.doubt for peak in peaks))) > _DOUBTFUL:
        note("doubt", f"a side peak may be a ghost or a beamlet; ±{doubt:.0%} on the size")
    for kind, detail in _described(model, options):
        note(kind, detail)

    centred, is_wire = model.shifted(-model.centroid * options.centre), fit.dimension == 1
    unit = model.area if is_wire else 1.0
    raw, threshold = model.readout.signal, model.readout.threshold
    is_hidden = raw <= threshold.floor + threshold.noise / 4 if threshold else False
    shared: dict[str, Any] = {
        "step": mean.step,
        "plane": mean.plane,
        "signal": np.where(is_hidden, 0, raw - model.background) / unit,
        "error": np.where(is_hidden, np.inf, model.error / unit),
        "raw": raw / unit,
        "model": centred,
        "size_error": math.hypot(mean.shot_error, doubt),
        "shots": mean.shots,
    }
    axes = centred.readout.axes
    if not is_wire:
        return CleanScreen(**shared, x=axes[0], y=axes[1])
    return CleanProfile(
        **shared, position=axes[0], centroid=model.centroid.item(), rms=model.rms.item()
    )


def _described(model: ProfileModel, options: Cleaning) -> list[tuple[str, str]]:
    """The kind and the detail of each action that the model stands for."""
    peak, noise, found = model.beam.max(), np.quantile(model.error, 0.1, method="lower"), []
    if options.baseline:
        low, high = model.background.min() / peak, model.background.max() / peak
        found.append(("baseline", f"subtracted {low:+.1%} to {high:+.1%} of the peak"))
    if (hump := np.ptp(model.pedestal)) > 0.001 * peak + noise / 2:
        found.append(("pedestal", f"subtracted a wide hump of {hump / peak:.1%} of the peak"))
    if (share := model.halo.ravel() @ model.readout.cells / model.area) > 0.01:
        found.append(("halo", f"fitted wide tails with {share:.1%} of the charge"))
    if model.outside > 0.005:
        found.append(("tails", f"{model.outside:.1%} misses the window; the fit continues it"))
    found.append(("noise", f"{noise / peak:.2%} of the peak"))
    found.append(("gain", f"the signal's integral is {model.area:.3g}"))
    if options.centre:
        place = ", ".join(f"{1e3 * one:.4g}" for one in model.centroid)
        found.append(("centre", f"the centroid was at {place} mm"))
    return found
