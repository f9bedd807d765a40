"""The cleaning of a scan's wire profiles: shots, ghosts, and then the model of each."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...arrays import Floats
from ...profiles import ProfileModel, Readout, Tails, find_tails, fit_profile
from ..settings import Cleaning
from ..trace import Shot, Trace
from . import ghosts, shots, sweeps
from .actions import Action, is_kept
from .beamlets import Wire
from .peaks import Peaks, erase, side_peaks
from .sweeps import Sweep

SAMPLES_A_SIGMA = 6  # finer samples are joined, if there are more than MANY_SAMPLES
MANY_SAMPLES = 128
_REACH = 30  # σ of the core, out to which a trace is looked at
_MAX_EDGE = 0.6  # of the peak: cut off higher than this, a profile has no usable centre
_DOUBTFUL = 0.05  # of the size


@dataclass(frozen=True, kw_only=True, eq=False)
class CleanProfile(Shot):
    """The mean of a wire's shots without its background: centred, of unit area, noise and all."""

    position: Floats  # m, rising, (n,)
    signal: Floats  # 1/m, (n,)
    error: Floats  # 1σ, 1/m, (n,); infinite in a hole, a ghost or a saturated sample
    raw: Floats  # the signal with its baseline, pedestal and ghosts, 1/m, (n,)
    model: ProfileModel
    centroid: float  # m, on the file's axis
    size_error: float  # relative 1σ of the rms size, from the scatter of shots and from ghosts
    shots: int

    @property
    def rms(self) -> float:
        """The size without the wire's width and the bins', m."""
        return self.model.rms


def clean_wires(
    traces: Sequence[Trace],
    options: Cleaning,
    wire_of: Callable[[str, str], Wire],
    actions: list[Action],
    saturation: float | None = None,
) -> list[CleanProfile]:
    """Clean the traces and append what was done to `actions`.

    `wire_of(step, plane)` describes a live wire. `saturation` is the signal at which wires clip.
    """
    groups = shots.by_profile(_live_shots(traces, options, saturation, actions))
    means = [_shortened(shots.average(group, options.centre), options, actions) for group in groups]
    wires = [wire_of(one.step, one.plane) for one in means]
    # Side peaks are judged without the background, and that is first fitted without them.
    bare = [
        erase(
            one, [p for p in side_peaks(one) if p.height < 0.25 or ghosts.misplaced(p, one, means)]
        )
        for one in means
    ]
    models = _fit(bare, wires, options)
    cores = [
        replace(one, signal=one.signal - model.baseline - model.pedestal - model.halo)
        if isinstance(model, ProfileModel)
        else one
        for one, model in zip(means, models, strict=True)
    ]
    shielded = [not options.ghosts or is_kept(one, options) for one in means]
    peaks = ghosts.classify(cores, shielded, wires)
    real = [erase(one, found.ghosts) for one, found in zip(means, peaks, strict=True)]
    if not all(
        np.array_equal(one.error, other.error) for one, other in zip(bare, real, strict=True)
    ):
        models = _fit(real, wires, options)
    found = (
        _finished(*parts, options, actions) for parts in zip(means, peaks, models, strict=True)
    )
    return [profile for profile in found if profile]


def _live_shots(
    traces: Sequence[Trace], options: Cleaning, saturation: float | None, actions: list[Action]
) -> list[Sweep]:
    parts = [part for trace in traces for part in sweeps.split_sweeps(trace)]
    levels = [saturation] if saturation else sweeps.saturation_levels(parts)
    tidied = [sweeps.tidy(part, options, levels) for part in parts]
    dead = shots.without_beam([sweep for sweep, _ in tidied if sweep])
    live = []
    for sweep, notes in tidied:
        if sweep in dead and (sweep.area <= 0 or (options.dead and not is_kept(sweep, options))):
            actions.append(Action("dead", sweep.name, f"left out: {dead[sweep]}"))
        else:
            actions += notes
            live += [sweep] if sweep else []
    return sweeps.with_flicker(live)


def _shortened(sweep: Sweep, options: Cleaning, actions: list[Action]) -> Sweep:
    """Without the samples far from the beam, and with needlessly fine ones joined."""
    near = np.abs(sweep.distance) < _REACH
    if not options.crop or near.sum() < sweeps.MIN_SAMPLES:
        near[:] = True
    if not near.all():
        actions.append(
            Action("crop", sweep.name, f"dropped {np.sum(~near)} samples far from the beam")
        )
    count, finest = int(near.sum()), min([sweep.core.sigma, *(p.sigma for p in side_peaks(sweep))])
    longest = int(finest / SAMPLES_A_SIGMA / np.median(sweep.widths[near]))
    factor = max(min(math.ceil(count / MANY_SAMPLES), longest), 1)
    if factor > 1:
        actions.append(Action("axis", sweep.name, f"joined each {factor} neighbouring samples"))
    position, signal, error, baseline = (
        values[near][: count // factor * factor].reshape(-1, factor)
        for values in (sweep.position, sweep.signal, sweep.error, sweep.baseline)
    )
    return replace(
        sweep,
        position=position.mean(axis=1),
        signal=signal.mean(axis=1),
        error=np.sqrt((error**2).sum(axis=1)) / factor,
        baseline=baseline.mean(axis=1),
        noise=sweep.noise / math.sqrt(factor),
    )


def _fit(
    means: Sequence[Sweep], wires: Sequence[Wire], options: Cleaning
) -> list[ProfileModel | str]:
    """The model of each profile, or why it has none."""
    readouts = [
        Readout(
            position=one.position,
            signal=one.signal,
            error=one.error,
            sampling=wire.sampling if one.is_even else "point",
            wire_width=wire.width,
            blur=wire.blur,
        )
        for one, wire in zip(means, wires, strict=True)
    ]

    def model(readout: Readout, tails: Tails) -> ProfileModel | str:
        try:
            return fit_profile(readout, tails, options.baseline)
        except ValueError as fault:
            return str(fault).partition(": ")[0]

    tails = find_tails(readouts, options.baseline) if options.halo else map(Tails.none, readouts)
    return list(map(model, readouts, tails))


def _finished(
    sweep: Sweep, peaks: Peaks, model: ProfileModel | str, options: Cleaning, actions: list[Action]
) -> CleanProfile | None:
    def note(kind: str, detail: str) -> None:
        actions.append(Action(kind, sweep.name, detail))

    if isinstance(model, str):
        note("dead", f"left out: {model}")
        return None
    peak = model.beam.max()
    edge = max(model.beam[[0, -1]]) / peak
    if edge > _MAX_EDGE and options.dead and not is_kept(sweep, options):
        note("dead", "left out: the window does not hold the beam's peak and both its flanks")
        return None
    if sweep.shots > 1:
        note(
            "shots",
            f"averaged {sweep.shots} shots; their mean size is known to {sweep.shot_error:.1%}",
        )
    for ghost, evidence in peaks.ghosts.items():
        note("ghosts", f"removed {ghost}: {evidence}")
    for beamlet in peaks.beamlets:
        note("beamlets", f"kept {beamlet}")
    if peaks.doubt > _DOUBTFUL:
        note("doubt", f"a side peak may be a ghost or a beamlet; ±{peaks.doubt:.0%} on the size")
    if options.baseline:
        low, high = (sweep.baseline + model.baseline)[[0, -1]] / peak
        note("baseline", f"subtracted a line from {low:+.1%} to {high:+.1%} of the peak")
    if model.pedestal.max() > 0.001 * peak + sweep.noise / 2:
        note("pedestal", f"subtracted a wide hump of {model.pedestal.max() / peak:.1%} of the peak")
    if (share := model.halo @ sweep.widths / model.area) > 0.01:
        note("halo", f"fitted wide tails with {share:.1%} of the charge")
    if edge > 0.05:
        note("tails", f"cut off at {edge:.0%} of the peak; the fit continues the tail")
    note("noise", f"{sweep.noise / peak:.2%} of the peak")
    note("gain", f"divided by its area, {model.area:.3g} signal·m")
    if options.centre:
        note("centre", f"the centroid was at {model.centroid * 1e3:.4g} mm")
    centred = model.shifted(-model.centroid * options.centre)
    return CleanProfile(
        step=sweep.step,
        plane=sweep.plane,
        position=centred.readout.position,
        signal=(sweep.signal - model.baseline - model.pedestal) / model.area,
        error=model.error / model.area,
        raw=(sweep.signal + sweep.baseline) / model.area,
        model=centred,
        centroid=model.centroid,
        size_error=math.hypot(sweep.shot_error, peaks.doubt),
        shots=sweep.shots,
    )
