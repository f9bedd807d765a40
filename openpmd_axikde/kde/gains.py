"""Which detail is real: its energy against the particle noise, patch by patch.

Arrays are (radial patches, axial patches) unless they are said to be by band. The constants are a
compromise over beams of many shapes, particle counts, meshes and kinds of start.
"""

from typing import NamedTuple

import numpy as np

from ..arrays import Floats
from .patches import Patches
from .shares import collect, spread

# Detail is kept from a multiple of its noise up. Real structure shows in the coarser bands too,
# so the multiple falls where they stand above their own noise.
_THRESHOLD_ALONE, _THRESHOLD_SUPPORTED = 8.0, 1.8
_HALF_SUPPORT = 4.0
_SINGLE_PATCH = 1.2  # the extra margin for one patch without its neighbours
_LEAST_PARTICLES = 0.2  # no patch counts as less noisy than this many particles

_RANDOM_LEVEL, _LEVEL_SCATTER = 0.85, 0.06  # a band's level in random samples: mean and rms
_FEW_MODES = 8.0  # a band with no more modes than this cannot tell a quiet start
_QUIET_EVIDENCE = (1.0, 2.4)  # standard errors below the random level: maybe, and surely
_JOINT_EVIDENCE = (1.5, 4.0)  # the same, summed over the bands
_QUIETER = 2.4  # the least factor by which a quiet start gains with each coarser band
_FILLED, _HIDDEN_QUIET = (3.0, 10.0), 0.75  # standing of the finest band; fall of the threshold
_MOST_COPIES = 8.0
_WHITE = 2.5  # the finest bands are noise alone while their levels differ by less than this


class _Power(NamedTuple):
    detail: Floats
    noise: Floats


def patch_gains(
    detail: Floats, noise: Floats, grain: Floats, count: Floats, across: Patches, along: Patches
) -> Floats:
    """The share of each patch's detail to keep, from 0 to 1 and continuous in the data.

    The arguments are the detail's energy, the energy that Poisson noise alone would have, that
    of one particle, and the effective number of particles.
    """
    floor = 1e-20 * noise.max()
    single = _Power(detail + floor, noise + floor)
    wide = _Power(*(collect(across.neighbours, along.neighbours, part) for part in single))
    actual, typical = _actual_noise(single, wide, count, across, along)

    # Without this, patches with no particle would keep the faint tails of their neighbours' noise.
    least = _LEAST_PARTICLES * grain * typical
    standing = wide.detail / (wide.noise * actual + least)
    support = np.minimum(across.parents.collect(standing), along.parents.collect(standing.T).T)
    threshold = (_THRESHOLD_ALONE - _THRESHOLD_SUPPORTED) / (1 + support / _HALF_SUPPORT)
    threshold += _THRESHOLD_SUPPORTED
    # Where structure fills even the finest band, a quiet start is quieter than it looks.
    finest = np.s_[: np.count_nonzero(across.band == 0), : np.count_nonzero(along.band == 0)]
    filled = (standing[finest] * count[finest]).sum() / count[finest].sum()
    threshold *= 1 - np.interp(filled, _FILLED, (0, _HIDDEN_QUIET)) * (2 - 2 * typical).clip(0, 1)
    standing = np.maximum(standing, single.detail / (_SINGLE_PATCH * single.noise * actual + least))
    doubt = np.minimum(threshold / standing, 1.0)
    gains = 1 - doubt * doubt * doubt
    gains[np.argmax(across.band) :, np.argmax(along.band) :] = 1  # the last band holds the charge
    return gains


def _actual_noise(
    single: _Power, wide: _Power, count: Floats, across: Patches, along: Patches
) -> tuple[Floats, Floats]:
    """The noise over the Poisson noise: in each patch, and in a typical patch of its band.

    Quiet starts have less, the more so the more particles a patch holds. Beams loaded as mirrored
    or rotated copies have more, by the same factor in every band.
    """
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

    least, most = level[:2, :2].min(), band_mean(wide.detail / wide.noise)[:2, :2].max()
    copies = 1 + (np.clip(least, 1, _MOST_COPIES) - 1) * np.clip(_WHITE - most / least, 0, 1)

    modes = np.outer(across.modes, along.modes) * total / band_mean(count)
    # One patch that is still by chance can pull the level down, but not this bounded mean.
    steady = 1 / band_mean(1 / (ratio / copies + 0.15)) - 0.15
    quiet = _inherit(_surely_quiet(steady, modes) * np.maximum(copies / level - 1, 0), _QUIETER)

    crowd = collect(across.neighbours, along.neighbours, count)
    crowd /= by_patch(band_mean(crowd))
    quiet = by_patch(quiet)
    return copies / (1 + quiet * crowd * crowd), copies / (1 + quiet)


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
