"""Which detail is real: its energy against the shot noise, patch by patch."""

from typing import NamedTuple

import numpy as np

from ..arrays import Floats
from .patches import Patches
from .shares import collect, spread

# Detail is kept from this multiple of its noise up: less where the coarser bands show structure.
_THRESHOLD_EXPECTED, _THRESHOLD_ALONE = 4.0, 6.9
_STRUCTURE = 4.0  # energy over noise at which a coarser band counts as showing structure
_SINGLE_PATCH = 1.15  # the extra margin for one patch without its neighbours
_RANDOM_LEVEL = 0.81  # the least that `_noise_level` is for a large random sample
_CONFIDENCE = 2.4  # standard errors by which a band must be below that to count as quiet
_QUIETER = 3.0  # a quiet start gets at least this much quieter with each coarser band
_MOST_COPIES = 8.0
_WHITE = 2.5


class _Power(NamedTuple):
    """The energy of the detail and of its Poisson noise in each patch."""

    detail: Floats
    noise: Floats


def patch_gains(
    detail: Floats, noise: Floats, weight: Floats, across: Patches, along: Patches
) -> Floats:
    """The share of each patch's detail to keep, from 0 to 1 and continuous in the data.

    Arrays are (radial patches, axial patches): the detail's energy, the energy that Poisson noise
    alone would have, and Σq² of the particles there.
    """
    floor = 1e-20 * noise.max()
    single = _Power(detail + floor, noise + floor)
    wide = _Power(*(collect(across.neighbours, along.neighbours, part) for part in single))
    actual = _actual_noise(single, wide, weight, across, along)

    standing = wide.detail / (wide.noise * actual)
    coarser = np.minimum(across.parents.collect(standing), along.parents.collect(standing.T).T)
    threshold = (_THRESHOLD_ALONE - _THRESHOLD_EXPECTED) / (1 + (coarser / _STRUCTURE) ** 2)
    threshold += _THRESHOLD_EXPECTED
    standing = np.maximum(standing, single.detail / (_SINGLE_PATCH * single.noise * actual))
    doubt = np.minimum(threshold / standing, 1.0)
    gains = 1 - doubt * doubt * doubt
    gains[np.ix_(across.band == across.band[-1], along.band == along.band[-1])] = 1  # the charge
    return gains


def _actual_noise(
    single: _Power, wide: _Power, weight: Floats, across: Patches, along: Patches
) -> Floats:
    """The noise over the Poisson noise, in each patch.

    Quiet starts have less, the more so the more particles a patch holds. Beams loaded as mirrored
    or rotated copies have more, by the same factor in every band.
    """

    def band_mean(values: Floats) -> Floats:
        return spread(across.whole, along.whole, weight * values) / total

    total = spread(across.whole, along.whole, weight)
    # A harmonic mean listens to the stillest parts of the beam, so real detail hardly raises it.
    still = (single.noise + wide.noise) / (single.detail + wide.detail)
    level = band_mean(still * np.sqrt(still)) ** (-2 / 3) / _RANDOM_LEVEL

    # Real structure is stronger in some of the finest bands than in others; noise is not.
    least, most = level[:2, :2].min(), band_mean(wide.detail / wide.noise)[:2, :2].max()
    copies = 1 + (np.clip(least, 1, _MOST_COPIES) - 1) * np.clip(_WHITE - most / least, 0, 1)

    modes = np.outer(across.modes, along.modes) * total / band_mean(weight)
    quiet = np.maximum(copies / level * np.exp(-_CONFIDENCE * np.sqrt(2 / modes)) - 1, 0)
    # Coarse bands are full of real structure, so they take after the finer ones.
    trend = np.outer(*(_QUIETER ** np.arange(count) for count in quiet.shape))
    quiet = trend * np.maximum.accumulate(np.maximum.accumulate(quiet / trend, 0), 1)

    crowd = collect(across.neighbours, along.neighbours, weight)
    crowd /= band_mean(crowd)[across.band][:, along.band]
    return copies / (1 + quiet[across.band][:, along.band] * crowd * crowd)
