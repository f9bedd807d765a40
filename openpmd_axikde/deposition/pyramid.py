"""The bands of one axis, an octave wide each, and the patches in which their detail is judged.

Repeating the split of `filters` gives a pyramid whose last band is the mean along the axis. The
products of radial and axial bands form a tight frame, with about four samples a mesh point.
"""

from functools import lru_cache, partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats
from ..mesh.shares import Shares, hats
from ..mesh.tiles import Entries, SparseMap, dense, sparse_map, work_rows
from .filters import SHARP, SHORT, AxisPoints, Filter, matrices
from .ring_kernel import fold

_NEGLIGIBLE = 0.02  # of a patch's largest weight
_PATCH = 5  # samples of a band from one patch to the next


class Patches(NamedTuple):
    """The patches of all bands of one axis, finest band first."""

    neighbours: SparseMap  # the mean of each patch and those beside it
    parents: SparseMap  # the value at each patch's place in the next coarser band
    starts: NDArray[np.intp]  # (bands + 1,): where the patches of each band start
    one_particle: NDArray[np.float32]  # (patches,): the variance with Σq² = 1 in each sample
    samples: NDArray[np.float32]  # (patches,): one over the largest weight of a sample in each
    noise_shares: Floats  # (bands,): of the whole shot noise


class Pyramid(NamedTuple):
    """Maps along one axis. Samples and patches are those of all bands, finest band first."""

    split: SparseMap  # from density times √size at the points to the samples
    merge: SparseMap  # its transpose and inverse
    pool: SparseMap  # from the samples to their mean in each patch
    unpool: SparseMap  # linear interpolation from the patches to the samples
    noise: SparseMap  # from Σq²/size at the points to the variance of a sample in each patch
    patches: Patches


@lru_cache(maxsize=8)
def pyramid(axis: AxisPoints) -> Pyramid:
    """The maps for this axis."""
    levels = [axis]
    while levels[-1].points > 1:
        levels.append(levels[-1].coarser())
    pairs = [SHORT if j < 2 else SHARP for j in range(len(levels) - 1)]
    splits = list(map(matrices, levels, pairs))
    highs, lows, backs = ([split[k] for split in splits] for k in range(3))
    highs.append(Entries.of(0, 0, [1.0]))  # the last band is its level
    centres = list(map(_patch_centres, levels))
    # Where the samples and the patches of each band start.
    samples = work_rows(0, [level.points for level in levels])
    patches = np.cumsum([0, *map(len, centres)]).tolist()

    between = partial(_interpolation, axis)
    unpools = list(map(between, centres, (level.positions for level in levels)))
    pools = [_mean(unpool.transposed()) for unpool in unpools]
    parents = list(map(between, [*centres[1:], centres[-1]], centres))
    neighbours = [_neighbours(len(each), axis.kind == "periodic") for each in centres]

    split, pool = _descending(levels, lows, highs, samples), _by_band(pools, patches, samples)

    shares = _noise_shares(levels, pairs, highs)
    one_particle = [
        (mean @ share) / (mean @ level.sizes)
        for mean, share, level in zip(pools, shares, levels, strict=True)
    ]
    if axis.kind == "radial":
        noise = _radial_noise(split, pool, axis, samples, shares)
    else:
        noise = _axial_noise(levels, pools, patches, shares)
    passed = np.array([share.sum() for share in shares])
    return Pyramid(
        split=split,
        merge=_rising(levels, backs, highs, samples),
        pool=pool,
        unpool=_by_band(unpools, samples, patches),
        noise=noise,
        patches=Patches(
            _by_band(neighbours, patches, patches),
            _by_band(parents, patches, [*patches[1:-1], *patches[-2:]]),
            np.array(patches),
            np.concatenate(one_particle).astype(np.float32),
            np.concatenate(list(map(_samples, pools))).astype(np.float32),
            passed / passed.sum(),
        ),
    )


def _descending(
    levels: list[AxisPoints], steps: list[Entries], ends: list[Entries], starts: list[int]
) -> SparseMap:
    """Go down the levels by `steps`, and from each by `ends` to the output rows at `starts`."""
    *rows, output = 0, *work_rows(levels[0].points, [level.points for level in levels[1:]])
    parts = [step.shifted(rows[j + 1], rows[j]) for j, step in enumerate(steps)]
    parts += [end.shifted(output + starts[j], rows[j]) for j, end in enumerate(ends)]
    return sparse_map(parts, levels[0].points, starts[-1], output)


def _rising(
    levels: list[AxisPoints], steps: list[Entries], ends: list[Entries], starts: list[int]
) -> SparseMap:
    """The reverse of `_descending`, with `steps` that go up."""
    rows = work_rows(starts[-1], [level.points for level in levels[:0:-1]])[::-1]
    parts = [end.transposed().shifted(rows[j], starts[j]) for j, end in enumerate(ends)]
    parts += [step.shifted(rows[j], rows[j + 1]) for j, step in enumerate(steps)]
    return sparse_map(parts, starts[-1], levels[0].points, rows[0])


def _by_band(parts: list[Entries], rows: list[int], columns: list[int]) -> SparseMap:
    """The matrix with one block for each band, which start at these rows and columns."""
    shifted = [part.shifted(rows[j], columns[j]) for j, part in enumerate(parts)]
    return sparse_map(shifted, columns[-1], rows[-1])


def band_at_points(axis: AxisPoints, band: int) -> Shares:
    """How the points of the axis read the patches of one band."""
    level = axis
    for _ in range(band):
        level = level.coarser()
    starts = pyramid(axis).patches.starts
    _, columns, weights = _interpolation(axis, _patch_centres(level), axis.positions)
    return Shares(columns.reshape(-1, 2) + starts[band], weights.reshape(-1, 2), starts[-1])


def _patch_centres(level: AxisPoints) -> Floats:
    """As fractions of the axis."""
    centres = level.coarser(_PATCH).positions
    # The first ring has so small a volume that detail which is real beside it may be noise there.
    has_axis = level.kind == "radial" and level.points > 1
    return np.append(level.positions[0], centres) if has_axis else centres


def _interpolation(axis: AxisPoints, source: Floats, target: Floats) -> Entries:
    """Linear, between two sets of positions along the axis."""
    if axis.kind == "periodic":
        places = (target - source[0]) * len(source)
    else:
        places = np.interp(target, source, np.arange(len(source)))
    columns, weights, _ = hats(places, len(source), axis.kind == "periodic")
    return Entries.of(np.arange(len(target))[:, None], columns, weights)


def _mean(weights: Entries) -> Entries:
    return weights.scaled(1 / np.bincount(weights.rows, weights.values))


def _samples(pool: Entries) -> Floats:
    largest = np.zeros(pool.rows.max() + 1)
    np.maximum.at(largest, pool.rows, pool.values)
    return 1 / largest


def _neighbours(count: int, periodic: bool) -> Entries:
    """The 1-2-1 mean over so many patches."""
    index = np.arange(count)[:, None]
    return Entries.of(
        index, fold(index + np.arange(-1, 2), count, 0.5, periodic), [1 / 4, 1 / 2, 1 / 4]
    )


def _axial_noise(
    levels: list[AxisPoints], pools: list[Entries], starts: list[int], shares: list[Floats]
) -> SparseMap:
    """The map to the patches' variance. A sample has its share of the mean noise over its cell."""
    means = [
        _mean(
            _interpolation(fine, coarse.positions, fine.positions).scaled(fine.sizes).transposed()
        )
        for fine, coarse in pairwise(levels)
    ]
    noises = [
        pool._replace(values=pool.values * share[pool.columns])
        for pool, share in zip(pools, shares, strict=True)
    ]
    return _descending(levels, means, noises, starts)


def _radial_noise(
    split: SparseMap, pool: SparseMap, axis: AxisPoints, starts: list[int], shares: list[Floats]
) -> SparseMap:
    """The same, from the squared weights of the filters themselves.

    They peak on the axis, so a mean over the cell would miss the noise of a narrow beam.
    """
    squares = dense(split)[:, : axis.points] ** 2
    for start, share in zip(starts, shares, strict=False):
        band = squares[start : start + len(share)]
        band *= share.sum() / band.sum()  # binning has damped the finest bands
    weights = dense(pool) @ squares
    rows, columns = np.nonzero(weights > _NEGLIGIBLE * weights.max(axis=1, keepdims=True))
    return sparse_map([Entries(rows, columns, weights[rows, columns])], axis.points, len(weights))


def _noise_shares(
    levels: list[AxisPoints], pairs: list[Filter], highs: list[Entries]
) -> list[Floats]:
    """The variance of each sample of each band, for shot noise of unit variance before binning."""
    wavenumbers = np.pi * (np.arange(64) + 0.5) / 64
    power, shares = (2 + np.cos(wavenumbers)) / 3, []  # the spectrum that linear binning leaves
    for level, pair, high in zip(levels, pairs, highs, strict=False):
        # A sample near an end hears the mirror image of the noise as well.
        norms = np.bincount(high.rows, high.values**2)
        response = pair.high(wavenumbers) ** 2
        shares.append(norms * np.average(power, weights=response))
        finer = wavenumbers * level.coarser().steps / level.steps
        power = np.interp(finer, wavenumbers, power) * pair.low(finer) ** 2
    return [*shares, np.ones(1)]
