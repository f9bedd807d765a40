"""Parting a beam along z into bunches, each of which then gets a frame and a mesh of its own."""

import numpy as np

from ..arrays import Floats
from ..mesh.noise import array_smooth_step
from .particles import WEIGHT, Z

_GROUP = 12  # neighbouring particles whose span measures the line density
_CONTRAST = 30.0  # of the peaks on both sides over a valley; chance alone gives up to 10
_MOST_BUNCHES = 64  # a longer train is treated as one modulated bunch


def gaps_between_bunches(z: Floats, resolution: float) -> Floats:
    """The deep valleys in the line density of a sample of z: middles and widths, (2, gaps).

    Those narrower than the `resolution` are not to be shown, and part nothing.
    """
    gaps: list[tuple[float, float]] = []
    pending = [np.unique(z)]
    while pending and len(gaps) < _MOST_BUNCHES:
        z = pending.pop()
        spans = np.diff(z[::_GROUP])
        if len(spans) < 3:
            continue
        behind, ahead = np.minimum.accumulate(spans), np.minimum.accumulate(spans[::-1])[::-1]
        contrast = (spans > resolution) * spans / np.maximum(behind, ahead)
        if contrast[valley := int(np.argmax(contrast))] > _CONTRAST:
            start = _GROUP * valley
            after = start + 1 + np.argmax(np.diff(z[start : start + _GROUP + 1]))
            middle = (z[after - 1] + z[after]) / 2
            densest = np.array([spans[:valley].argmin(), valley + spans[valley:].argmin()])
            gaps.append((middle, np.abs(z[_GROUP * densest] - middle).min() / 2))
            pending += [z[:after], z[after:]]
    if pending or not gaps:
        return np.empty((2, 0))
    middles, widths = np.transpose(sorted(gaps))
    room = np.diff(middles, prepend=-np.inf, append=np.inf)
    return np.array([middles, np.minimum(widths, np.minimum(room[:-1], room[1:]) / 2)])


def parted(block: Floats, gaps: Floats) -> list[Floats]:
    """A polar block for each bunch. Across a gap, weight passes smoothly from one to the next."""
    if not gaps.size:
        return [block]
    middles, widths = gaps
    ends = np.column_stack([middles - widths / 2, middles + widths / 2]).ravel()
    places = np.interp(block[Z], ends, np.arange(1, len(ends) + 1) // 2)
    parts = []
    for bunch in range(len(middles) + 1):
        inside = np.abs(places - bunch) < 1
        part = block.compress(inside, axis=1)
        part[WEIGHT] *= array_smooth_step(1 - np.abs(places[inside] - bunch), (0, 1))
        parts.append(part)
    return parts
