"""Parting a beam along z into bunches, each of which then gets a frame and a mesh of its own."""

import numpy as np

from ..arrays import Floats

_GROUP = 12  # neighbouring particles whose span measures the line density
_CONTRAST = 30.0  # of the peaks on both sides over a valley; chance alone gives up to 10
_MOST_BUNCHES = 64  # a longer train is treated as one modulated bunch


def gaps_between_bunches(z: Floats) -> Floats:
    """The sorted places of the deep valleys in the line density of a sample of z, (n,)."""
    cuts: list[float] = []
    pending = [np.unique(z)]
    while pending and len(cuts) < _MOST_BUNCHES:
        z = pending.pop()
        spans = np.diff(z[::_GROUP])
        if len(spans) < 3:
            continue
        behind, ahead = np.minimum.accumulate(spans), np.minimum.accumulate(spans[::-1])[::-1]
        contrast = spans / np.maximum(behind, ahead)
        if contrast.max() > _CONTRAST:
            start = _GROUP * np.argmax(contrast)
            after = start + 1 + np.argmax(np.diff(z[start : start + _GROUP + 1]))
            cuts.append((z[after - 1] + z[after]) / 2)
            pending += [z[:after], z[after:]]
    return np.sort([] if pending else cuts)
