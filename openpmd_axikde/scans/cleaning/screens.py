"""The cleaning of screen images: hot pixels, dark frames, clipping and shots; then the model."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from ...arrays import Floats
from ...profiles import Clipping, ImageModel, fit_image
from ...profiles.images import REACH, binned, image_core, pixel_noise, pooled
from ...profiles.noise import NOISE_FLOOR, clipped_rms, roughness
from ...profiles.stray_light import stray_light
from ..settings import Cleaning
from ..trace import Image, Shot
from .actions import Action, is_kept
from .shots import DETECTION, WEAK_SHOT
from .sweeps import MIN_SAMPLES, saturation_level

BINS_A_SIGMA = 6  # finer pixels are joined
_THRESHOLDED = 0.05  # the share of the pixels at the lowest count that shows a threshold
_MOST_OUTSIDE = 0.4  # of the beam: an image that misses more shows no size
_NEIGHBOURS = np.array([[1, 1, 1], [1, 0, 1], [1, 1, 1]], bool)


@dataclass(frozen=True, kw_only=True, eq=False)
class CleanScreen(Shot):
    """The mean of a screen's shots without its background: centred, cropped and binned."""

    plane: str = "screen"
    x: Floats  # m, (nx,)
    y: Floats  # m, (ny,)
    image: Floats  # counts a pixel, (nx, ny)
    error: Floats  # 1σ, (nx, ny); infinite where the camera clipped
    raw: Floats  # the image with its background, (nx, ny)
    model: ImageModel
    size_error: float  # relative 1σ of the rms sizes, from the scatter of shots
    shots: int


class _Frame(NamedTuple):
    image: Image
    counts: Floats  # without hot pixels and the dark frames' pattern
    centre: Floats  # (2,), in pixels
    sigma: Floats
    strength: float  # the core's signal over its noise


def clean_screens(
    images: Sequence[Image], options: Cleaning, actions: list[Action], sampling: str = "bin"
) -> list[CleanScreen]:
    """Clean the images and append what was done to `actions`."""
    steps = defaultdict(list)
    for image in images:
        steps[image.step].append(image)
    groups = list(filter(None, (_live_frames(shots, options, actions) for shots in steps.values())))
    if options.baseline:
        groups = _without_stray_light(groups)
    found = (_clean_step(frames, options, actions, sampling) for frames in groups)
    screens = [screen for screen in found if screen]
    models = [screen.model for screen in screens]
    pairs = zip(screens, pooled(models) if options.halo else models, strict=True)
    return [replace(screen, model=model) for screen, model in pairs]


def _live_frames(images: list[Image], options: Cleaning, actions: list[Action]) -> list[_Frame]:
    """The shots of one step that hold beam."""
    if len({image.counts.shape for image in images}) > 1:
        raise ValueError(f"the images of step {images[0].step} differ in size")
    every, frames = [_frame(image, options, actions) for image in images], []
    least = max(DETECTION, WEAK_SHOT * np.quantile([frame.strength for frame in every], 0.75))
    for frame in every:
        if frame.strength >= least or (frame.strength and is_kept(frame.image, options)):
            frames.append(frame)
        else:
            actions.append(Action("dead", frame.image.name, "left out: no beam above the noise"))
    return frames


def _without_stray_light(groups: list[list[_Frame]]) -> list[list[_Frame]]:
    """Steps with the same size of image and of pixel are taken to share a camera."""
    cameras = defaultdict(list)
    for frames in groups:
        cameras[frames[0].counts.shape, frames[0].image.pixel].append(frames[0])
    light = {
        camera: stray_light([one.counts for one in own], [(one.centre, one.sigma) for one in own])
        for camera, own in cameras.items()
    }
    return [
        [
            one._replace(counts=_less(one.counts, light[one.counts.shape, one.image.pixel]))
            for one in frames
        ]
        for frames in groups
    ]


def _less(counts: Floats, pattern: Floats) -> Floats:
    """Without a pattern of about zero mean. Clipped pixels stay, so that their levels hold."""
    return counts - pattern * ((counts > np.nanmin(counts)) & (counts < np.nanmax(counts)))


def _clean_step(
    frames: list[_Frame], options: Cleaning, actions: list[Action], sampling: str
) -> CleanScreen | None:
    first = frames[0].image

    def note(kind: str, detail: str) -> None:
        actions.append(Action(kind, f"{first.step} screen", detail))

    # Shots are aligned to the nearest pixel, which needs no interpolation.
    centres, sigmas = np.array([(frame.centre, frame.sigma) for frame in frames]).transpose(1, 0, 2)
    shifts = np.round(options.centre * (centres - centres[0])).astype(int)
    sigma = sigmas.mean(axis=0)
    reach = REACH * sigma if options.crop else np.inf
    starts = np.maximum(-shifts.min(axis=0), np.floor(centres[0] - reach)).astype(int)
    stops = np.minimum(first.counts.shape - shifts.max(axis=0), centres[0] + reach + 1).astype(int)
    if min(stops - starts) < MIN_SAMPLES:
        raise ValueError(f"the images of step {first.step} have too little in common to average")
    windows = [tuple(map(slice, starts + shift, stops + shift)) for shift in shifts]
    stack = np.array([frame.counts[at] for frame, at in zip(frames, windows, strict=True)])
    raw = np.array([frame.image.counts[at] for frame, at in zip(frames, windows, strict=True)])
    low, floor, high = _clip_levels(raw, first.saturation)
    valid = np.all((raw < high) & ((raw > floor) | (low == -np.inf)), axis=0)
    mean = stack.mean(axis=0)
    noise, error = pixel_noise(mean, valid)
    if high < np.inf:
        note("saturation", f"fitted {np.sum(raw >= high)} pixels at {high:g} as lower bounds")
    if low > -np.inf:
        note(
            "threshold",
            f"fitted the {np.mean(raw <= floor):.0%} of the pixels at {floor:g} as upper bounds",
        )

    factors = np.maximum(sigma // BINS_A_SIGMA, 1).astype(int)
    image, error = binned(mean, factors), np.sqrt(binned(error**2, factors) / factors.prod())
    error = np.maximum(error, NOISE_FLOOR * np.ptp(image))
    if options.noise:
        error[:] = options.noise * np.ptp(image)
    axes = [
        pixel
        * (binned(np.arange(starts[k], stops[k]), factors[[k]]) - (first.counts.shape[k] - 1) / 2)
        for k, pixel in enumerate(first.pixel)
    ]
    clipping = Clipping(low, floor, high, noise * math.sqrt(len(frames)))
    error = np.where(
        options.baseline | (binned(raw.max(axis=0) >= high, factors) == 0), error, np.inf
    )
    try:
        model = fit_image(
            axes,
            image,
            error,
            sampling if factors.max() == 1 else "bin",
            clipping if options.baseline else None,
        )
    except ValueError as fault:
        note("dead", f"left out: {fault}")
        return None
    if model.outside > _MOST_OUTSIDE and options.dead and not is_kept(first, options):
        note("dead", f"left out: {model.outside:.0%} of the beam misses the image")
        return None
    if model.outside > 0.005:
        note("tails", f"{model.outside:.1%} of the beam misses the image; the fit continues it")
    if options.baseline:
        note("baseline", f"subtracted {model.background.min():.4g} to {model.background.max():.4g}")
    note("crop", "kept {} × {} bins of {} × {} pixels".format(*image.shape, *factors))
    shift = -np.array([marginal.centroid for marginal in model.marginals]) * options.centre
    return CleanScreen(
        step=first.step,
        x=axes[0] + shift[0],
        y=axes[1] + shift[1],
        image=image - model.background,
        error=np.where(binned(valid, factors) == 1, model.error, np.inf),
        raw=binned(np.where(np.isfinite(raw), raw, stack).mean(axis=0), factors),
        model=model.shifted(shift),
        size_error=float(np.mean(sigmas.std(axis=0) / sigma)) / math.sqrt(max(len(frames) - 1, 1)),
        shots=len(frames),
    )


def _frame(image: Image, options: Cleaning, actions: list[Action]) -> _Frame:
    counts = image.counts
    if image.background is not None:
        counts = _less(counts, image.background - np.nanmean(image.background) * options.baseline)
    bad = ~np.isfinite(counts)
    counts = np.where(bad, np.median(counts[~bad]) if not bad.all() else 0.0, counts)
    if not np.ptp(counts):
        return _Frame(image, counts, np.zeros(2), np.ones(2), 0.0)
    rough = roughness(counts[:: 1 + len(counts) // 200], 2).ravel()
    noise = max(
        clipped_rms(rough[rough != 0] if rough.any() else rough), NOISE_FLOOR * np.ptp(counts)
    )
    around = ndimage.maximum_filter(counts, footprint=_NEIGHBOURS, mode="mirror")
    level = np.quantile(counts[::3, ::3], 0.25)
    bad |= options.holes & (counts - level > 3 * np.maximum(around - level, 0) + 8 * noise)
    if bad.any():
        actions.append(Action("holes", image.name, f"replaced {bad.sum()} hot or missing pixels"))
    counts = np.where(bad, around, counts)
    centre, sigma, peak = image_core(counts, noise)
    # Noise alone has its bright pixels all over the image, so that its core fills that.
    smooth = ndimage.uniform_filter(counts, np.maximum(sigma, 1).astype(int))
    is_beam = np.ptp(smooth) > peak / 4
    return _Frame(image, counts, centre, sigma, is_beam * peak * math.sqrt(sigma.prod()) / noise)


def _clip_levels(raw: Floats, stated: float | None) -> tuple[float, float, float]:
    """The `low`, `floor` and `high` of a `Clipping`, from where the counts pile up."""
    values, numbers = np.unique(raw[np.isfinite(raw)], return_counts=True)
    noise = clipped_rms(roughness(raw[0], 2).ravel()[np.isfinite(roughness(raw[0], 2).ravel())])
    high = stated or saturation_level(raw, noise)
    low = -math.inf
    if len(values) > 2 and numbers[0] > max(_THRESHOLDED * raw.size, numbers[1]):
        # A threshold that zeroes the faint pixels leaves a gap; one that is subtracted leaves none.
        low = values[1] - np.diff(values[1:]).min()
    return low, float(values[0]), high if values[-1] >= high else math.inf
