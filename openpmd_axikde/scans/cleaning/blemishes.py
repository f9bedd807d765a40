"""Islands of light on a screen that are no beam. Each would count with its distance squared.

A fixed feature looks the same at every step: a reflection, the screen's frame, a hot column. A
speck is far thinner than the beam: a hit by radiation, or a time stamp.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from ...arrays import Floats
from ...profiles import Readout
from ...profiles.noise import Mask, thinned
from ...profiles.readout import block_means
from ...profiles.stray_light import CELLS

_CLEAR, _SHORE = 6, 3  # σ of the noise: the height that makes an island, and that at which it ends
_STEADY = 0.3  # of its light: by how much a fixed feature may exceed its darkest in a usual step
_LEAST_CHANGE = 0.02  # of all the variance from step to step: an island with more is the beam
_FLOOR_NOISE = 0.25  # of a pixel's: that of the darkest readings, averaged over 3 × 3 pixels
_MOST_STEPS = 9  # that are compared
_THIN = 4  # pixels: no square of this side in a speck keeps a tenth of its height
_SAME_CHARGE = 0.2  # by how much that of a beamlet may seem to change


def fixed_features(readouts: Sequence[Readout]) -> Floats:
    """Their light, from one frame of each step on one camera."""
    if len(readouts) < 3:
        return np.zeros(readouts[0].signal.shape)
    chosen = readouts[:: math.ceil(len(readouts) / _MOST_STEPS)]
    noise = np.median([one.least_noise for one in chosen])
    lights = [(one.signal - np.median(thinned(one.signal))) / noise for one in chosen]
    frames = np.array(lights, np.float32)
    variance = frames.var(axis=0)
    variance *= variance > _SHORE**2
    # The beam only adds light, so the darkest reading of each pixel shows it at its smallest.
    darkest, usual = (one - np.median(one) for one in (frames.min(0), np.median(frames, axis=0)))
    floor = np.minimum(darkest, usual)  # pixels that were filled in have no noise to darken them
    floor -= _surroundings(floor)
    islands = _islands(ndimage.uniform_filter(floor, 3), _FLOOR_NOISE)
    light, excess, change = (
        np.bincount(islands.ravel(), one.ravel()) for one in (floor, usual - darkest, variance)
    )
    is_fixed = (excess < _STEADY * light) & (change < _LEAST_CHANGE * change.sum())
    return noise * floor * is_fixed[islands] * (islands > 0)


def specks(readouts: Sequence[Readout]) -> list[Mask]:
    """Their pixels in each frame. A beamlet may be as thin, but has the same charge in most."""
    found = list(map(_thin_islands, readouts))
    seconds = np.array([np.sort(shares)[-2] for _, _, shares in found if len(shares) > 2])
    agreeing = np.sum(np.abs(seconds / seconds[:, None] - 1) < _SAME_CHARGE / 2, axis=1)
    is_real = agreeing.max(initial=0) > max(len(seconds) / 2, 1)
    beamlet = seconds[agreeing.argmax()] if is_real else 0.0
    return [
        (is_thin & (np.abs(shares - beamlet) > _SAME_CHARGE * beamlet))[islands]
        for islands, is_thin, shares in found
    ]


def _thin_islands(readout: Readout) -> tuple[np.ndarray, Mask, Floats]:
    """The `_islands`; whether each is thin in a beam that is not; its charge over the largest."""
    light, noise = readout.signal - np.median(thinned(readout.signal)), readout.least_noise
    islands = _islands(light, noise)
    owners, lit = islands[islands > 0], light[islands > 0]
    peaks, bodies = np.zeros((2, islands.max() + 1))
    np.maximum.at(peaks, owners, lit)
    np.maximum.at(bodies, owners, ndimage.minimum_filter(light, _THIN)[islands > 0])
    is_thin, charges = bodies < peaks / 10 - noise, np.bincount(owners, lit, len(peaks))
    is_thin &= charges[is_thin].sum() < charges[~is_thin].sum()
    return islands, is_thin, charges / (charges.max() or 1)


def _surroundings(image: Floats) -> Floats:
    """The median over a third of each side, which follows stray light and passes over islands."""
    cells = block_means(image, np.ceil(np.array(image.shape) / CELLS).astype(int))
    cells = ndimage.median_filter(cells, CELLS // 3, mode="reflect")
    return ndimage.zoom(cells, np.divide(image.shape, cells.shape), order=1)


def _islands(light: Floats, noise: float) -> np.ndarray:
    """The number of each pixel's island, or zero."""
    regions, count = ndimage.label(light > _SHORE * noise, np.ones((3, 3)))
    is_island = np.bincount(regions[light > _CLEAR * noise], minlength=count + 1) > 0
    return (is_island * is_island.cumsum())[regions]
