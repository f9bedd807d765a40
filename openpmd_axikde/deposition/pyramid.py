"""The bands of one axis, an octave wide each, and the patches in which their detail is judged.

Repeating the split of `filters` gives a pyramid whose last band is the mean along the axis. The
products of radial and axial bands form a tight frame, with about four samples a mesh point.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats
from ..mesh.shares import Shares, hats
from ..mesh.tiles import Entries, SparseMap, sparse_map, work_rows
from .filters import SHARP, SHORT, Axis, Filter, matrices

_PATCH = 5  # samples of a band from one patch to the next


class Pyramid(NamedTuple):
    """Maps along one axis. Samples and patches are those of all bands, finest band first."""

    split: SparseMap  # from density times √size at the points to the samples
    merge: SparseMap  # its transpose and inverse
    pool: SparseMap  # from the samples to their mean in each patch
    unpool: SparseMap  # linear interpolation from the patches to the samples
    noise: SparseMap  # from Σq²/size at the points to the variance of a sample in each patch
    neighbours: SparseMap  # the mean of each patch and those beside it
    parents: SparseMap  # the value at each patch's place in the next coarser band
    starts: NDArray[np.intp]  # (bands + 1,): where the patches of each band start
    one_particle: NDArray[np.float32]  # (patches,): the variance with Σq² = 1 in each sample
    noise_shares: Floats  # (bands,): of the whole shot noise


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
    patch_axes = [level.coarser(_PATCH) for level in levels]
    patches = np.cumsum([0, *(patch.points for patch in patch_axes)]).tolist()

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

    unpools = list(map(_interpolation, patch_axes, levels))
    pools = [_mean(unpool.transposed()) for unpool in unpools]
    means = [
        _mean(_interpolation(coarse, fine).scaled(fine.sizes).transposed())
        for fine, coarse in zip(levels, levels[1:], strict=False)
    ]
    shares = _noise_shares(levels, pairs, highs)
    noises = [
        pool.transposed().scaled(share).transposed()
        for pool, share in zip(pools, shares, strict=True)
    ]
    one_particle = [
        (noise @ np.ones(level.points)) / (pool @ level.sizes)
        for noise, pool, level in zip(noises, pools, levels, strict=True)
    ]
    neighbours = [
        Entries(*map(np.concatenate, zip(*sides, strict=True))).scaled(np.full(patch.points, 0.5))
        for patch in patch_axes
        for sides in [[_interpolation(patch, patch, shift) for shift in (-0.5, 0.5)]]
    ]
    parents = list(map(_interpolation, [*patch_axes[1:], patch_axes[-1]], patch_axes))
    passed = np.array([share.sum() for share in shares])
    return Pyramid(
        descending(lows, highs, samples),
        sparse_map(rising, samples[-1], axis.points, rows[0]),
        by_band(pools, patches, samples),
        by_band(unpools, samples, patches),
        descending(means, noises, patches),
        by_band(neighbours, patches, patches),
        by_band(parents, patches, [*patches[1:-1], *patches[-2:]]),
        np.array(patches),
        np.concatenate(one_particle).astype(np.float32),
        passed / passed.sum(),
    )


def band_at_points(axis: Axis, band: int) -> Shares:
    """How the points of the axis read the patches of one band."""
    starts = pyramid(axis).starts
    count = starts[band + 1] - starts[band]
    columns, weights, _ = hats(axis.positions * count - 0.5, count, axis.kind == "periodic")
    return Shares(columns + starts[band], weights, starts[-1])


def _interpolation(source: Axis, target: Axis, shift: float = 0.0) -> Entries:
    places = target.positions * source.steps - source.offset + shift
    columns, weights, _ = hats(places, source.points, source.kind == "periodic")
    return Entries.of(np.arange(target.points)[:, None], columns, weights)


def _mean(weights: Entries) -> Entries:
    return weights.scaled(1 / np.bincount(weights.rows, weights.values))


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
