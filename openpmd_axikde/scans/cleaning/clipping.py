"""The levels at which a detector clips, from where its readings pile up."""

import math

import numpy as np

from ...arrays import Floats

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


def threshold_level(values: Floats) -> float | None:
    """The level under which the values were set to the lowest one, if they pile up there."""
    levels, counts = np.unique(values, return_counts=True)
    if len(levels) < 3 or counts[0] <= max(_THRESHOLDED * values.size, counts[1]):
        return None
    # A threshold that zeroes the faint pixels leaves a gap; one that is subtracted leaves none.
    return float(levels[1] - np.diff(levels[1:]).min())
