"""How noisy the particles really are, as the stillest patches of the fine bands show.

Quiet starts have less than Poisson noise, the more so the more particles a patch holds. Beams
loaded as mirrored or rotated copies have more, by the same factor in every band. Arrays are
(radial patches, axial patches) unless they are said to be by band.
"""

from typing import NamedTuple

import numpy as np

from ..arrays import Floats
from ..mesh.shares import collect, spread
from .patches import Patches

_RANDOM_LEVEL, _LEVEL_SCATTER = 0.85, 0.06  # a band's level in random samples: mean and rms
_FEW_MODES = 8.0  # a band with no more modes than this cannot tell a quiet start
_QUIET_EVIDENCE = (1.0, 2.4)  # standard errors below the random level: maybe, and surely
_JOINT_EVIDENCE = (1.5, 4.0)  # the same, summed over the bands
_QUIETER = 2.4  # the least factor by which a quiet start gains with each coarser band
_MOST_COPIES = 8.0
_WHITE = 2.5  # a band is noise alone while its mean is less than this times the level


class Power(NamedTuple):
    """The energy of the detail in each patch, and that which Poisson noise alone would have."""

    detail: Floats
    noise: Floats


class Noise(NamedTuple):
    """The actual noise over the Poisson noise is `copies` times `quiet`."""

    copies: float
    quiet: Floats | float  # 1 for a random start
    typical: Floats | float  # the same in a typical patch of the band
    finest_modes: float  # of the finest band, within the beam


def actual_noise(
    single: Power, wide: Power, count: Floats, across: Patches, along: Patches
) -> Noise:
    """From each patch alone, each with its neighbours, and its effective number of particles."""
    total = spread(across.whole, along.whole, count)

    def band_mean(values: Floats) -> Floats:
        return spread(across.whole, along.whole, count * values) / total

    def by_patch(values: Floats) -> Floats:
        return values[across.band][:, along.band]

    # A patch with less than a particle has nothing to say, and counts as random.
    say = 2 * count * count
    ratio = (say * (single.detail + wide.detail) / (single.noise + wide.noise) + 1) / (say + 1)
    # This mean listens to the stillest parts of the beam, so real detail hardly raises it.
    level = band_mean(1 / (ratio * ratio)) ** -0.5 / _RANDOM_LEVEL

    # Copies fill two of the finest bands at least with plain noise, whose mean is its level.
    least = level[:2, :2].min()
    mean = np.sort(band_mean(wide.detail / wide.noise)[:2, :2], axis=None)[:2].max()
    copies = 1 + (min(max(least, 1), _MOST_COPIES) - 1) * min(max(_WHITE - mean / least, 0), 1)

    modes = np.outer(across.modes, along.modes) * total / band_mean(count)
    # One patch that is still by chance can pull the level down, but not this bounded mean.
    steady = 1 / band_mean(1 / (ratio / copies + 0.15)) - 0.15
    quiet = _inherit(_surely_quiet(steady, modes) * np.maximum(copies / level - 1, 0), _QUIETER)
    if not quiet.any():
        return Noise(copies, 1.0, 1.0, modes[0, 0])

    crowd = collect(across.neighbours, along.neighbours, count)
    crowd /= by_patch(band_mean(crowd))
    quiet = by_patch(quiet)
    return Noise(copies, 1 / (1 + quiet * crowd * crowd), 1 / (1 + quiet), modes[0, 0])


def _surely_quiet(level: Floats, modes: Floats) -> Floats:
    """By band, from 0 to 1: how sure it is that a level from so many modes is not low by chance."""
    error = np.sqrt(2.5 / np.maximum(modes - _FEW_MODES, 1e-3) + _LEVEL_SCATTER**2)
    evidence = np.log(_RANDOM_LEVEL / np.maximum(level, 1e-9)) / error
    # Among so many bands one is often still by chance; in a quiet start several are.
    voters = np.interp(modes, (_FEW_MODES, 3 * _FEW_MODES), (0, 1)).sum()
    jointly = np.maximum(evidence - 1, 0).sum() / np.sqrt(voters + 1)
    each = _inherit(np.interp(evidence, _QUIET_EVIDENCE, (0, 1)), 1.0)
    return each * np.interp(jointly, _JOINT_EVIDENCE, (0, 1))


def _inherit(by_band: Floats, factor: float) -> Floats:
    """Raise each band to `factor` times the finer ones: its own noise is hidden by the beam."""
    trend = np.outer(*(factor ** np.arange(count) for count in by_band.shape))
    return trend * np.maximum.accumulate(np.maximum.accumulate(by_band / trend, axis=0), axis=1)
