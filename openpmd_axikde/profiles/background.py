"""The terms of a fit that are linear, with their normal priors.

In order they are the halo, a pedestal that is centred on the beam, a level, a ramp along each axis,
and humps. The humps are broad Gaussians on an even mesh, for any other smooth background.
"""

import math

import numpy as np

from ..arrays import Floats
from .noise import Mask
from .readout import Readout, mesh_points

HUMP_SIZE = 4.0  # σ of the core. What is narrower is beam, unless it lies far out.
WING_ERROR = 0.3  # of its density: no halo or pedestal has quite the shape that is assumed
LEVEL_ERROR = 0.008  # of the peak: how much of the outermost samples' signal may be beam
SUBTRACTED = 400  # the depth of a threshold is about this times its noise and the slope's σ


class LinearTerms:
    """For a signal of peak 1 above the readout's `zero`, at `radii`, (n,), in σ of the core."""

    def __init__(self, readout: Readout, radii: Floats) -> None:
        self._readout = readout
        self.values = np.vstack([np.zeros((2, len(radii))), *_smooth_terms(readout)])  # (t, n)
        self.expected = (np.arange(len(self.values)) < 2).astype(float)  # the priors' means, (t,)
        # Gaussians could trade with a deep background, so the outermost samples anchor its level.
        is_outer = (rims := radii / radii.max()) >= 0.8
        outer = (readout.filled.ravel()[is_outer] - readout.zero) / readout.core.peak
        self.expected[2:3] = 0 if readout.threshold else np.median(outer)
        # They hold beam only as far as they still fall outwards.
        fall = _fall(readout, rims[is_outer], is_outer) / readout.core.peak
        flank = min(3 * math.exp(-(radii.max() ** 2) / 2), fall)
        self._level = LEVEL_ERROR + outer.std() / 2 + flank
        darkest = (readout.filled.min() - readout.zero) / readout.core.peak
        self._lowest = darkest - min(2 * self._level, fall + LEVEL_ERROR / 4)

    def scales(self, slope: float, hump: float) -> Floats:
        """The priors' σ, (t,), with these for each ramp and each hump."""
        readout, level = self._readout, self._level
        if readout.threshold:
            level = 1e-4 + SUBTRACTED * slope * readout.threshold.most_noise / readout.core.peak
        leading = [WING_ERROR, WING_ERROR, level] + [slope] * len(readout.axes)
        return np.r_[leading, np.full(len(self.values), hump)][: len(self.values)]

    def background(self, amounts: Floats) -> Floats:
        return amounts[1:] @ self.values[1:]

    def undermined(self, amounts: Floats) -> tuple[Floats, Floats]:
        """Where the background lies deeper under the darkest sample than any beam explains.

        Returned are by how much it does at those samples, (m,), and its terms there, (t, m).
        """
        depths = self._lowest - self.background(amounts)
        is_deep = (depths > 0) & (self._readout.background and not self._readout.threshold)
        return depths[is_deep], self.values[:, is_deep] * (np.arange(len(amounts)) > 0)[:, None]

    def pedestal(self, amounts: Floats) -> Floats:
        """The `background` without its level and its ramps."""
        line = slice(2, 3 + len(self._readout.axes))
        return self.background(amounts) - amounts[line] @ self.values[line]


def _fall(readout: Readout, radii: Floats, is_outer: Mask) -> float:
    """−d(signal)/d(radius) in these samples, less twice its error. Each side has its own level."""
    sides = (readout.points[is_outer] > readout.core.centre) @ (1 + np.arange(len(readout.axes)))
    offsets = radii - (np.bincount(sides, radii) / np.maximum(np.bincount(sides), 1))[sides]
    if (lever := math.sqrt(offsets @ offsets)) < 1e-6:
        return math.inf
    drop = -float(offsets @ readout.filled.ravel()[is_outer]) / lever
    return max(drop - 2 * readout.noise, 0) / lever


def _smooth_terms(readout: Readout) -> list[Floats]:
    points = readout.points
    if not readout.background or readout.threshold:  # which hides all but the level
        return [np.ones(len(points))] * readout.background
    spans = np.ptp(points, axis=0)
    ramps = 2 * (points - points.mean(axis=0)) / spans
    sizes = np.maximum(HUMP_SIZE * readout.core.sigma, spans / 15)
    centres = mesh_points([np.arange(-1, 1 + span, 1.5) for span in spans / sizes])
    offsets = (points - points.min(axis=0)) / sizes - centres[:, None]
    return [np.ones(len(points)), *ramps.T, *np.exp(-(offsets**2).sum(axis=2) / 2)]
