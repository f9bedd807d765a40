"""From a camera's raw frame to an acquisition: hot pixels, dark frames, clipping, stray light."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage

from ...arrays import Floats
from ...profiles import Readout, Threshold
from ...profiles.stray_light import stray_light
from ..settings import Cleaning, DetectorSettings
from ..trace import Image
from .actions import Action
from .clipping import saturation_level, threshold_level
from .shots import Acquisition, by_profile

_NEIGHBOURS = np.array([[1, 1, 1], [1, 0, 1], [1, 1, 1]], bool)


def camera_shots(
    images: Sequence[Image], options: Cleaning, detector: DetectorSettings, actions: list[Action]
) -> list[Acquisition]:
    """Each frame that holds a signal. What was done is appended to `actions`."""
    return list(filter(None, (_tidy(image, options, detector, actions) for image in images)))


def without_stray_light(shots: Sequence[Acquisition]) -> list[Acquisition]:
    """Frames with the same pixels are taken to share a camera, and so its stray light."""

    def camera(readout: Readout) -> tuple[float, ...]:
        return (*readout.signal.shape, *readout.pitch)

    steps = defaultdict(list)
    for own in by_profile(shots):
        if not own[0].readout.threshold:
            steps[camera(own[0].readout)].append(own[0].readout)
    lights = {key: stray_light(readouts) for key, readouts in steps.items()}
    return [
        replace(shot, readout=_less(shot.readout, lights.get(camera(shot.readout), 0.0)))
        for shot in shots
    ]


def _less(readout: Readout, pattern: Floats | float) -> Readout:
    """Without a pattern of about zero mean. Pixels under a threshold keep its level."""
    floor = readout.threshold.floor if readout.threshold else -math.inf
    return replace(readout, signal=readout.signal - pattern * (readout.signal > floor))


def _tidy(
    image: Image, options: Cleaning, detector: DetectorSettings, actions: list[Action]
) -> Acquisition | None:
    def note(kind: str, detail: str) -> None:
        actions.append(Action(kind, image.name, detail))

    is_missing = ~np.isfinite(image.counts)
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
        readout = replace(readout, threshold=Threshold(level, counts.min(), 0.0))
        readout = replace(readout, threshold=Threshold(level, counts.min(), readout.noise))
    if image.background is not None:
        readout = _less(readout, image.background - image.background.mean() * options.baseline)

    around = ndimage.maximum_filter(readout.signal, footprint=_NEIGHBOURS, mode="mirror")
    base = np.quantile(readout.signal[::3, ::3], 0.25)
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
