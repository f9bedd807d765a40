"""Noise that is correlated from sample to sample: a wandering baseline, hum, or blotches.

The differences of neighbours miss it, and its crests would be fitted as beam. It shows in the
second differences of local means, away from the beam. Tails are convex and add to those, so only
their negative side is used. It belongs to the detector, so all readouts of a scan are pooled.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy import ndimage
from scipy.special import ndtri

from ..arrays import Floats
from .noise import DARK
from .readout import Readout

_QUANTILE = 0.1  # of the second differences
_SEEN_SHARE = 0.3  # of the variance: means over half the core's σ miss the slower rest


def wander(readouts: Sequence[Readout]) -> list[float]:
    """For each, the rms of the white noise that would move its local means as much as that does."""
    ratio = 1.0
    for axis in (0, -1):
        found = [_bends(readout, axis) for readout in readouts]
        if count := sum(len(bends) / size for bends, size in found):
            pooled = np.concatenate([bends for bends, _ in found])
            wary = min(_QUANTILE + 2 * math.sqrt(_QUANTILE / count), 1)  # two standard errors up
            ratio = max(ratio, np.quantile(pooled, wary) / ndtri(_QUANTILE))
    return [readout.least_noise * math.sqrt((ratio**2 - 1) / _SEEN_SHARE) for readout in readouts]


def _bends(readout: Readout, axis: int) -> tuple[Floats, int]:
    """The second differences along `axis`, over their σ in white noise; the samples in a mean."""
    box = np.ones(np.clip(readout.core.sigma / readout.pitch / 2, 3, 15).round().astype(int))
    signal = readout.measured(readout.signal) - readout.zero
    means = ndimage.convolve(signal, box / box.size, mode="constant", cval=np.nan)
    # Whatever a threshold has left is light.
    is_dark = (means < DARK * readout.core.peak) & (readout.threshold is None)
    means = np.moveaxis(np.where(is_dark, means, np.nan), axis, 0)
    lag = box.shape[axis]
    bends = means[2 * lag :] - 2 * means[lag:-lag] + means[: -2 * lag]
    return bends[np.isfinite(bends)] * math.sqrt(box.size / 6) / readout.least_noise, box.size
