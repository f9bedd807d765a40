"""The cleaning of screen images, guided by their projections."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import maximum_filter

from ...arrays import Floats
from ..settings import Cleaning
from ..trace import Image, Shot, Trace
from . import samples, shots, tails
from .curve import NOISE_FLOOR, Action, Curve, clipped_rms, roughness
from .peaks import side_peaks

MAX_SIDE = 64  # pixels after binning
_NEIGHBOURS = np.array([[1, 1, 1], [1, 0, 1], [1, 1, 1]], bool)


@dataclass(frozen=True, kw_only=True, eq=False)
class CleanScreen(Shot):
    """The mean of a screen's shots: centred, cropped, binned and of unit sum."""

    plane: str = "screen"
    x: Floats  # m, (nx,)
    y: Floats  # m, (ny,)
    image: Floats  # (nx, ny)
    error: Floats  # 1σ, (nx, ny)
    shots: int


def clean_screens(
    images: Sequence[Image], options: Cleaning, actions: list[Action]
) -> list[CleanScreen]:
    """Clean the images and append what was done to `actions`."""
    groups = defaultdict(list)
    for image in images:
        counts = _level(image.counts, options, image.name, actions)
        curves = [_projection(counts, axis, image) for axis in range(2)]
        if any(curve is None or shots.without_beam([curve]) for curve in curves):
            actions.append(Action("dead", image.name, "left out: no beam above the noise"))
        else:
            groups[image.step].append((counts, curves))
    return [_combine(step, group, options, actions) for step, group in groups.items()]


def _noise(counts: Floats) -> float:
    rough = clipped_rms(roughness(counts, 2).ravel())
    return max(rough, NOISE_FLOOR * float(np.ptp(counts)), np.finfo(float).tiny)


def _level(counts: Floats, options: Cleaning, name: str, actions: list[Action]) -> Floats:
    """The image without its background, and with hot and missing pixels replaced."""
    missing = ~np.isfinite(counts)
    counts = np.where(missing, np.median(counts[~missing]) if not missing.all() else 0.0, counts)
    if options.baseline:
        frame = np.ones(counts.shape, bool)
        rim = max(min(counts.shape) // 20, 1)
        frame[rim:-rim, rim:-rim] = False
        # A mean, since the median of a few ADC counts is off by up to half a count.
        offsets = counts[frame] - np.median(counts[frame])
        level = counts[frame][np.abs(offsets) <= 6 * np.quantile(np.abs(offsets), 0.9)].mean()
        counts = counts - level
        actions.append(Action("baseline", name, f"subtracted {level:.4g} from each pixel"))
    around = maximum_filter(counts, footprint=_NEIGHBOURS, mode="mirror")
    hot = options.holes & (counts > 3 * np.maximum(around, 0) + 8 * _noise(counts))
    if (bad := hot | missing).any():
        actions.append(Action("holes", name, f"replaced {bad.sum()} hot or missing pixels"))
    return np.where(bad, around, counts)


def _projection(counts: Floats, axis: int, image: Image) -> Curve | None:
    size = counts.shape[axis]
    position = (np.arange(size) - (size - 1) / 2) * image.pixel[axis]
    trace = Trace(step=image.step, plane="xy"[axis], position=position, signal=counts.sum(1 - axis))
    return samples.tidy(trace, Cleaning(baseline=False, holes=False))[0]


def _combine(
    step: str, group: list[tuple[Floats, list]], options: Cleaning, actions: list[Action]
) -> CleanScreen:
    name = f"{step} screen"
    if len({counts.shape for counts, _ in group}) > 1:
        raise ValueError(f"the images of step {step} differ in size")
    axes, rows, factors = [], [], []
    for axis in range(2):
        curves = [curves[axis] for _, curves in group]
        pixel, size = curves[0].widths[0], len(curves[0].position)
        beams = [tails.extent(curve, side_peaks(curve)) for curve in curves]
        centres, sizes = np.array(list(map(tails.centre_and_size, curves, beams))).T
        # Shots are aligned to the nearest pixel, which needs no interpolation.
        shifts = np.round(options.centre * (centres - centres[0]) / pixel).astype(int)
        position = curves[0].position - options.centre * np.mean(centres - shifts * pixel)
        index = np.arange(max(-shifts.min(), 0), size - max(shifts.max(), 0))
        if options.crop:
            offset = np.abs(curves[0].position - centres[0])
            reach = max(1.1 * offset[beams[0]].max(), 4.5 * sizes.max(), 4 * pixel)
            index = index[offset[index] <= reach]
        factor = math.ceil(len(index) / MAX_SIDE)
        if len(index) < samples.MIN_SAMPLES:
            raise ValueError(f"the images of step {step} have too little in common to average")
        index = index[: len(index) // factor * factor]
        axes.append(position[index].reshape(-1, factor).mean(axis=1))
        rows.append(index + shifts[:, None])
        factors.append(factor)
    blocks = (len(axes[0]), factors[0], len(axes[1]), factors[1])
    binned = np.array(
        [
            counts[np.ix_(x, y)].reshape(blocks).sum(axis=(1, 3))
            for (counts, _), x, y in zip(group, *rows, strict=True)
        ]
    )
    totals = binned.sum(axis=(1, 2))
    if totals.min() <= 0:
        raise ValueError(f"an image of step {step} holds no beam; exclude it under [cleaning]")
    image = binned.sum(axis=0) / totals.sum()
    noise = math.hypot(*(_noise(counts) for counts, _ in group)) * math.sqrt(math.prod(factors))
    variance = np.full(image.shape, (noise / totals.sum()) ** 2)
    if options.noise:
        variance[:] = (options.noise * image.max()) ** 2
    elif len(group) > 1:
        scatter = (binned / totals[:, None, None]).var(axis=0, ddof=1) / len(group)
        variance = np.maximum(variance, scatter)
    detail = f"kept {len(axes[0])} × {len(axes[1])} bins of {factors[0]} × {factors[1]} pixels"
    actions.append(Action("crop", name, f"{detail}, from {len(group)} shots"))
    return CleanScreen(
        step=step, x=axes[0], y=axes[1], image=image, error=np.sqrt(variance), shots=len(group)
    )
