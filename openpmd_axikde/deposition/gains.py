"""Which detail is real: its energy against the particle noise, patch by patch.

Arrays are (radial patches, axial patches). The weights were fitted on 260 random beam shapes, with
many particle counts, meshes and kinds of start, for low errors and above all for none over CIC's.
"""

import math

import numpy as np

from ..arrays import Floats
from ..jit import kernel
from ..mesh.shares import collect
from .noise import Power, actual_noise
from .patches import Patches

# The evidence for a patch's detail is a weighted sum of logarithms. The gain rises from 0 to 1
# as the evidence does.
_OFFSET = -1.69
_WIDE, _SINGLE = 0.48, 0.30  # of detail over noise: with the neighbouring patches, and alone
_PARENTS = 0.103  # of the same in the next coarser band of each axis: real structure shows there
_QUIET = 0.27  # of a quiet start's share of the Poisson noise, which is only an estimate
# A quiet start is quieter than it looks if the beam spans few points, or the finest band is still.
_FEW_POINTS, _SMALL_BEAM = 300.0, 0.55
_RANDOM_STANDING, _STILL = 0.15, 1.67
_LEAST_STANDING, _LEAST_QUIET = 0.1, 0.01  # these keep the logarithms bounded
_LEAST_PARTICLES = 0.2  # no patch counts as less noisy than this many particles


def patch_gains(
    detail: Floats, noise: Floats, grain: Floats, count: Floats, across: Patches, along: Patches
) -> Floats:
    """The share of each patch's detail to keep, from 0 to 1 and continuous in the data.

    The arguments are the detail's energy, the energy that Poisson noise alone would have, that
    of one particle, and the effective number of particles.
    """
    floor = 1e-20 * noise.max()
    single = Power(detail + floor, noise + floor)
    wide = Power(*(collect(across.neighbours, along.neighbours, part) for part in single))
    actual = actual_noise(single, wide, count, across, along)
    factor = actual.copies * actual.quiet

    # Without this, patches with no particle would keep the faint tails of their neighbours' noise.
    least = _LEAST_PARTICLES * actual.copies * grain * actual.typical
    standing = wide.detail / (wide.noise * factor + least) + _LEAST_STANDING
    alone = single.detail / (single.noise * factor + least) + _LEAST_STANDING
    parents = across.parents.collect(standing) * along.parents.collect(standing.T).T
    log_standing = np.log(standing)

    finest = np.s_[: np.count_nonzero(across.band == 0), : np.count_nonzero(along.band == 0)]
    stillness = _RANDOM_STANDING - np.average(log_standing[finest], weights=count[finest])
    offset = _OFFSET + _STILL * min(max(stillness, 0), 1)
    offset += _SMALL_BEAM * math.log1p(_FEW_POINTS / actual.finest_modes)

    evidence = offset + _WIDE * log_standing + _SINGLE * np.log(alone)
    evidence += _PARENTS * np.log(parents) + _QUIET * np.log(actual.quiet + _LEAST_QUIET)
    gains = smooth_step(evidence, 0.0, 1.0)
    gains[np.argmax(across.band) :, np.argmax(along.band) :] = 1  # the last band holds the charge
    return gains


@kernel
def smooth_step(values: Floats, low: float, high: float) -> Floats:
    """A smooth rise from 0 to 1 as the values go from `low` to `high`."""
    steps, flat = np.empty(values.size), values.ravel()
    for k in range(len(flat)):
        x = min(max((flat[k] - low) / (high - low), 0.0), 1.0)
        steps[k] = x * x * (3 - 2 * x)
    return steps.reshape(values.shape)
