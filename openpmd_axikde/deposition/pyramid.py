"""The bands of one axis, an octave wide each, and the patches in which their detail is judged.

Repeating the split of `filters` gives a pyramid whose last band is the mean along the axis. The
products of radial and axial bands form a tight frame, with about four samples a mesh point.
"""

from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats
from ..mesh.shares import Shares, hats
from ..mesh.tiles import Entries, SparseMap, dense, sparse_map, work_rows
from .filters import SHARP, SHORT, Axis, Filter, matrices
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
def pyramid(axis: Axis) -> Pyramid:
    """The maps for this axis."""
    levels = [axis]
    while levels[-1].points > 1:
        levels.append(levels[-1].coarser())
    pairs = [SHORT if j < 2 else SHARP for j in range(len(levels) - 1)]
    splits = list(map(matrices, levels, pairs))
    highs, lows, backs = ([split[k] for split in splits] for k in range(3))
    highs.append(Entries.of(0, 0, [1.0]))  # the last band is its level
    counts = [level.points for level in levels]
    samples = work_rows(0, counts)
    centres = list(map(_patch_centres, levels))
    patches = np.cumsum([0, *map(len, centres)]).tolist()

    def descending(steps: list[Entries], ends: list[Entries], at: list[int]) -> SparseMap:
        """Take the points down the levels by `steps`, and each level to the output by `ends`."""
        *rows, start = 0, *work_rows(axis.points, counts[1:])
        parts = [step.shifted(rows[j + 1], rows[j]) for j, step in enumerate(steps)]
        parts += [end.shifted(start + at[j], rows[j]) for j, end in enumerate(ends)]
        return sparse_map(parts, axis.points, at[-1], start)

    def by_band(parts: list[Entries], rows: list[int], columns: list[int]) -> SparseMap:
        shifted = [part.shifted(rows[j], columns[j]) for j, part in enumerate(parts)]
        return sparse_map(shifted, columns[-1], rows[-1])

    rows = work_rows(samples[-1], counts[:0:-1])[::-1]
    rising = [high.transposed().shifted(rows[j], samples[j]) for j, high in enumerate(highs)]
    rising += [back.shifted(rows[j], rows[j + 1]) for j, back in enumerate(backs)]

    def between(source: Floats, target: Floats) -> Entries:
        return _interpolation(axis, source, target)

    unpools = list(map(between, centres, (level.positions for level in levels)))
    pools = [_mean(unpool.transposed()) for unpool in unpools]
    shares = _noise_shares(levels, pairs, highs)
    noises = [
        pool.transposed().scaled(share).transposed()
        for pool, share in zip(pools, shares, strict=True)
    ]
    split, pool = descending(lows, highs, samples), by_band(pools, patches, samples)
    if axis.kind == "radial":
        noise = _radial_noise(split, pool, axis, samples, shares)
    else:  # a band's samples hear about the mean over their cells
        means = [
            _mean(between(coarse.positions, fine.positions).scaled(fine.sizes).transposed())
            for fine, coarse in pairwise(levels)
        ]
        noise = descending(means, noises, patches)
    one_particle = [
        (noise @ np.ones(level.points)) / (pool @ level.sizes)
        for noise, pool, level in zip(noises, pools, levels, strict=True)
    ]
    neighbours = [
        Entries.of(index[:, None], beside, [0.25, 0.5, 0.25])
        for index in (np.arange(len(each)) for each in centres)
        for beside in [
            fold(index[:, None] + np.arange(-1, 2), len(index), 0.5, axis.kind == "periodic")
        ]
    ]
    parents = list(map(between, [*centres[1:], centres[-1]], centres))
    passed = np.array([share.sum() for share in shares])
    return Pyramid(
        split,
        sparse_map(rising, samples[-1], axis.points, rows[0]),
        pool,
        by_band(unpools, samples, patches),
        noise,
        Patches(
            by_band(neighbours, patches, patches),
            by_band(parents, patches, [*patches[1:-1], *patches[-2:]]),
            np.array(patches),
            np.concatenate(one_particle).astype(np.float32),
            np.concatenate(list(map(_samples, pools))).astype(np.float32),
            passed / passed.sum(),
        ),
    )


def band_at_points(axis: Axis, band: int) -> Shares:
    """How the points of the axis read the patches of one band."""
    level = axis
    for _ in range(band):
        level = level.coarser()
    starts = pyramid(axis).patches.starts
    _, columns, weights = _interpolation(axis, _patch_centres(level), axis.positions)
    return Shares(columns.reshape(-1, 2) + starts[band], weights.reshape(-1, 2), starts[-1])


def _patch_centres(level: Axis) -> Floats:
    """As fractions of the axis."""
    centres = level.coarser(_PATCH).positions
    # The first ring has so small a volume that detail which is real beside it may be noise there.
    has_axis = level.kind == "radial" and level.points > 1
    return np.append(level.positions[0], centres) if has_axis else centres


def _interpolation(axis: Axis, source: Floats, target: Floats) -> Entries:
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


def _radial_noise(
    split: SparseMap, pool: SparseMap, axis: Axis, starts: list[int], shares: list[Floats]
) -> SparseMap:
    """The map to the patches' variance from the squared weights themselves.

    They peak on the axis, so a mean over the cell would miss the noise of a narrow beam.
    """
    squares = dense(split)[:, : axis.points] ** 2
    for start, share in zip(starts, shares, strict=False):
        band = squares[start : start + len(share)]
        band *= share.sum() / band.sum()  # binning has damped the finest bands
    weights = dense(pool) @ squares
    rows, columns = np.nonzero(weights > _NEGLIGIBLE * weights.max(axis=1, keepdims=True))
    return sparse_map([Entries(rows, columns, weights[rows, columns])], axis.points, len(weights))


def _noise_shares(levels: list[Axis], pairs: list[Filter], highs: list[Entries]) -> list[Floats]:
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
