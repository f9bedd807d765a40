"""Cutting a bent or clumpy bunch into pieces that a mesh resolves.

A mesh that is scaled to the rms sizes of a thin, bent bunch cannot resolve its thickness. Each half
of it bends about a third as much, and the fields of the halves add up to that of the whole. Each
half of an array of beamlets likewise needs fewer azimuthal modes.
"""

import math
from collections.abc import Iterator

import numpy as np

from ..arrays import Floats
from ..deposition.modes import fade_in
from ..jit import kernel
from .bunch import REACH
from .groups import Group, Macroparticles
from .search import SAMPLE, sample

# Cutting fades in from this ratio of the bunch's width to that of its slices. There the uncut
# bunch is about 2% off.
_BENT = 1.4
_HOPELESS = 8.0  # here it is 10% off
CLUMPY, _TOO_CLUMPY = 0.04, 0.2  # the same for the error that `find_clumps` estimates
_MOST_CUTS = 6  # each into two
_PARTICLES_A_SLICE = 6  # on average over the whole mesh, of which the bunch fills a third
_FEWEST = 128  # particles; in fewer, noise alone can make the slices look thin
_OVERLAP = 0.5  # rms sizes, to each side of a cut. A sharper cut makes Ez noisier.
_NO_WIDTH = 0.01  # rms sizes: a sheet is not bent by the rounding of its positions


def cut_share(group: Group, clumpiness: float, cuts: int) -> tuple[float, int]:
    """The share of the bunch's charge to be cut in two, and the axis of `Bunch.axes` to cut.

    `clumpiness` is the error of its field with all the modes. The bunch comes from so many `cuts`,
    and is refused if it would need more than are allowed.
    """
    bunch, columns = group.bunch, sample(group.particles.columns, SAMPLE)
    weight = np.abs(columns[4]) * bunch.membership(columns, group.particles.mc)
    weight /= weight.sum()
    count = 1 / float(weight @ weight)
    if count <= _FEWEST:
        return 0.0, 0
    own = bunch.axes @ bunch.matrix @ bunch.offsets(*columns[:3])
    slices = int(min(count, SAMPLE)) // _PARTICLES_A_SLICE
    bend, axis = max((_bend(own[k], own[k - 1], own[k - 2], weight, slices), k) for k in range(3))
    if cuts < _MOST_CUTS:
        share, axis = max((fade_in(bend, _BENT), axis), (fade_in(clumpiness, CLUMPY), 0))
        return share * fade_in(count, _FEWEST), axis
    if bend > _HOPELESS or clumpiness > _TOO_CLUMPY:
        raise ValueError(
            "the field of this beam would be over 10% off: it has finer structure than "
            f"{2**_MOST_CUTS} pieces hold, as a tight coil or hundreds of thin beamlets have. "
            "Give modes=1 to average over the angle"
        )
    return 0.0, axis


def halves(group: Group, share: float, axis: int) -> Iterator[Macroparticles]:
    """This share of the bunch on either side of its centroid along that axis."""
    bunch, members = group.bunch, share * group.membership()
    along = (bunch.axes @ bunch.matrix)[axis] @ bunch.offsets(*group.particles.positions)
    ahead = (1 + np.sin(np.pi / 2 * np.clip(along / _OVERLAP, -1, 1))) / 2
    yield group.particles.part(members * ahead)
    yield group.particles.part(members * (1 - ahead))


@kernel
def _bend(along: Floats, a: Floats, b: Floats, weight: Floats, count: int) -> float:
    """The mean distance from the axis over that from each slice's centroid, for `count` slices.

    Both are taken in the direction in which those centroids move most. Lengths are in rms sizes.
    """
    slices, sums = np.empty(len(a), np.intp), np.zeros((count, 3))
    for n in range(len(a)):
        k = slices[n] = int(min(max((along[n] / REACH + 1) / 2 * count, 0), count - 1))
        sums[k, 0] += weight[n]
        sums[k, 1] += weight[n] * a[n]
        sums[k, 2] += weight[n] * b[n]
    mixed = excess = 0.0
    for k in range(count):
        held = max(sums[k, 0], 1e-300)
        sums[k, 1], sums[k, 2] = sums[k, 1] / held, sums[k, 2] / held
        mixed += sums[k, 0] * 2 * sums[k, 1] * sums[k, 2]
        excess += sums[k, 0] * (sums[k, 1] ** 2 - sums[k, 2] ** 2)
    angle = math.atan2(mixed, excess) / 2
    cos, sin = math.cos(angle), math.sin(angle)
    width = thickness = _NO_WIDTH
    for n in range(len(a)):
        k = slices[n]
        width += weight[n] * abs(cos * a[n] + sin * b[n])
        thickness += weight[n] * abs(cos * (a[n] - sums[k, 1]) + sin * (b[n] - sums[k, 2]))
    return width / thickness
