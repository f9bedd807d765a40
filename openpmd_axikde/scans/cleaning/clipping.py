"""The levels at which a detector clips, from where its readings pile up."""

import math

import numpy as np

from ...arrays import Floats
from ...profiles.noise import Mask, thinned

_THRESHOLDED = 0.05  # the share of the pixels at the lowest count that shows a threshold


def saturation_level(values: Floats, noise: float) -> float:
    """The largest of the values, if they pile up there as no noisy peak does; else infinity."""
    top = np.nanmax(values)
    count, below = np.sum(values == top), values[values < top]
    gap = top - below.max(initial=-np.inf)
    is_pile = count > 2 + 2 * np.sum(below >= top - max(noise, gap))
    is_full_scale = top > 250 and math.log2(top + 1).is_integer()
    # A computed flat top is as level, but has no noise.
    return top if (is_pile and noise > 0) or (count > 1 and is_full_scale) else math.inf


def blanks(values: Floats) -> Mask:
    """The samples that hold a filler, such as the zeros of a mask, a dead column or a padded trace.

    They share the lowest value, under a level background that the beam stands on. A threshold
    looks otherwise: the values above it start abruptly, and rise from there.
    """
    finite = values[np.isfinite(values)]
    rest = finite[finite > (lowest := finite.min(initial=np.inf))]
    if len(finite) - len(rest) < 2 or not len(rest):
        return np.zeros(values.shape, bool)
    first, low, level, top = np.quantile(thinned(rest), [0.002, 0.05, 0.3, 0.999])
    spread, depth = level - low, level - lowest
    is_apart = depth > 7 * spread or (depth > 3 * spread and low - first > 0.7 * spread)
    return (values == lowest) & (is_apart and top - level > depth and spread > 0)


def threshold_level(values: Floats) -> float | None:
    """The level under which the values were set to the lowest one, if they pile up there."""
    levels, counts = np.unique(values, return_counts=True)
    if len(levels) < 3 or counts[0] <= max(_THRESHOLDED * values.size, counts[1]):
        return None
    # A threshold that zeroes the faint pixels leaves a gap; one that is subtracted leaves none.
    return float(levels[1] - np.diff(levels[1:]).min())
