"""From a camera's raw frame to an acquisition: hot pixels, dark frames, clipping, stray light."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import ndimage

from ...arrays import Floats
from ...profiles import Readout, Threshold
from ...profiles.noise import Mask, thinned
from ...profiles.stray_light import stray_light
from ..settings import Cleaning, DetectorSettings
from ..trace import Image
from .actions import Action
from .blemishes import fixed_features, specks
from .clipping import blanks, saturation_level, threshold_level
from .shots import Acquisition, by_profile

_NEIGHBOURS = np.array([[1, 1, 1], [1, 0, 1], [1, 1, 1]], bool)
_NOISE_AN_EXCESS = 3  # σ over the mean by which the pixels that noise lifts exceed a threshold


def camera_shots(
    images: Sequence[Image], options: Cleaning, detector: DetectorSettings, actions: list[Action]
) -> list[Acquisition]:
    """Each frame that holds a signal. What was done is appended to `actions`."""
    return list(filter(None, (_tidy(image, options, detector, actions) for image in images)))


def without_other_light(
    shots: Sequence[Acquisition], options: Cleaning, actions: list[Action]
) -> list[Acquisition]:
    """Frames with the same pixels are taken to share a camera, and so its stray light."""
    cameras = defaultdict(list)
    for shot in shots:
        cameras[*shot.readout.signal.shape, *shot.readout.pitch].append(shot)
    cleaned: dict[Acquisition, Readout] = {}
    for own in cameras.values():
        firsts = [own.index(step[0]) for step in by_profile(own)]
        frames = [shot.readout for shot in own]
        if options.ghosts and (fixed := fixed_features([frames[k] for k in firsts])).any():
            frames = [_less(frame, fixed) for frame in frames]
            detail = f"subtracted light that stays put, in {np.count_nonzero(fixed)} pixels"
            actions += [Action("fixed", own[k].name, detail) for k in firsts]
        if options.holes:
            frames = list(map(partial(_without_specks, actions), own, frames, specks(frames)))
        if options.baseline and (whole := [frames[k] for k in firsts if not frames[k].threshold]):
            light = stray_light(whole)
            frames = [_less(frame, light) for frame in frames]
        cleaned |= dict(zip(own, frames, strict=True))
    return [replace(shot, readout=cleaned[shot]) for shot in shots]


def _without_specks(
    actions: list[Action], shot: Acquisition, frame: Readout, is_speck: Mask
) -> Readout:
    if not is_speck.any():
        return frame
    actions.append(Action("holes", shot.name, f"replaced {is_speck.sum()} pixels in specks"))
    level, error = np.median(thinned(frame.signal)), np.where(is_speck, 0, frame.error)
    return replace(frame, signal=np.where(is_speck, level, frame.signal), error=error)


def _less(readout: Readout, pattern: Floats) -> Readout:
    """Without a pattern of about zero mean. Pixels under a threshold keep its level."""
    floor = readout.threshold.floor if readout.threshold else -math.inf
    signal = readout.signal - pattern * (readout.signal > floor)
    return replace(readout, signal=np.maximum(signal, floor))


def _threshold(readout: Readout, level: float, floor: float) -> Threshold:
    """Its noise shows in how far the stray pixels around the beam exceed it.

    The noise on the beam is only a bound: in a histogram of particles it is all shot noise.
    """
    signal, bound = readout.signal, replace(readout, threshold=Threshold(level, floor)).noise
    is_lit = signal > floor
    strays = signal[is_lit & (ndimage.uniform_filter(1.0 * is_lit, 5) < 0.3)] - signal[is_lit].min()
    noise = min(_NOISE_AN_EXCESS * strays.sum() / (len(strays) + 1), bound)
    return Threshold(level, floor, noise, noise + (bound - noise) / (len(strays) + 1))


def _tidy(
    image: Image, options: Cleaning, detector: DetectorSettings, actions: list[Action]
) -> Acquisition | None:
    def note(kind: str, detail: str) -> None:
        actions.append(Action(kind, image.name, detail))

    is_missing = ~np.isfinite(image.counts) | blanks(image.counts) & options.holes
    if is_missing.all() or not np.ptp(counts := image.counts[~is_missing]):
        note("dead", "left out: a flat signal")
        return None
    pixel = np.array(image.pixel)
    readout = Readout(
        axes=[
            size * (np.arange(n) - (n - 1) / 2)
            for size, n in zip(pixel, image.counts.shape, strict=True)
        ],
        signal=np.where(is_missing, np.median(counts), image.counts),
        error=np.zeros(is_missing.shape),
        resolution=pixel / math.sqrt(12) * (detector.sampling == "bin"),
        background=options.baseline,
    )
    if options.baseline and (level := threshold_level(counts)) is not None:
        note("threshold", f"fitted {np.mean(counts <= level):.0%} of the pixels as under {level:g}")
        readout = replace(readout, threshold=_threshold(readout, level, counts.min()))
    if image.background is not None:
        readout = _less(readout, image.background - image.background.mean() * options.baseline)

    around = ndimage.maximum_filter(readout.signal, footprint=_NEIGHBOURS, mode="mirror")
    base = np.quantile(thinned(readout.signal), 0.25)
    is_hot = readout.signal - base > 3 * np.maximum(around - base, 0) + 8 * readout.noise
    if (is_bad := is_missing | is_hot & options.holes).any():
        note("holes", f"replaced {is_bad.sum()} hot or missing pixels")
    is_clipped = image.counts >= (image.saturation or saturation_level(counts, readout.noise))
    if (is_clipped := is_clipped & ~is_bad & ~is_clipped.all()).any():
        note("saturation", f"{is_clipped.sum()} pixels are clipped; the flanks give the peak")
    signal, error = (
        np.where(is_bad, around, readout.signal),
        np.where(is_clipped, np.inf, readout.error),
    )
    readout = replace(readout, signal=signal, error=error)
    return Acquisition(step=image.step, plane=image.plane, shot=image.shot, readout=readout)
