"""Wavelet shrinkage: split the binned charge into bands, scale each patch by its gain, and merge.

Bands in r and in z are independent, so the kernel can be narrow across an edge and wide along it.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..arrays import Floats
from ..jit import kernel, parallel_map
from ..mesh import tiles
from ..mesh.noise import PatchValues, f32
from ..mesh.scratch import scratch
from ..mesh.tiles import WIDTH, SparseMap, Tiles
from .filters import AxisPoints
from .gains import Weights, patch_gains
from .pyramid import Pyramid, pyramid

_POINTS_A_TASK, _MOST_TASKS = 2**15, 8  # fewer points are not worth a thread


class Shrunk(NamedTuple):
    """The result of `shrink`."""

    density: Tiles  # times √size; it has ripples, and may be negative
    gains: Tiles  # of each patch
    bandwidth: tuple[float, float]  # typical (h_r, h_z), in cells
    copies: float  # of each particle


class Bands(NamedTuple):
    """The bands of both axes, and √size of each of their points."""

    across: Pyramid
    along: Pyramid
    r_roots: Floats
    z_roots: Floats


@lru_cache(maxsize=8)
def bands_of(radial: AxisPoints, axial: AxisPoints) -> Bands:
    return Bands(pyramid(radial), pyramid(axial), np.sqrt(radial.sizes), np.sqrt(axial.sizes))


def shot_noise(
    squares: Floats, size: Floats, unit: float, frame: Bands
) -> tuple[PatchValues, PatchValues]:
    """For each patch, the particles in a sample, and the variance that one of them would give.

    The arguments are Σq² and ±Σ|q| of the distinct points, each (nr, nz), and a typical |q|.
    """
    across, along = frame.across, frame.along
    one_particle = across.patches.one_particle, along.patches.one_particle
    return _shot_noise(squares, size, unit, across.noise, along.noise, *frame[2:], *one_particle)


def shrink(
    charge: Floats,
    noise: tuple[PatchValues, PatchValues],
    unit: float,
    frame: Bands,
    weights: Weights,
) -> Shrunk:
    """Shrink Σq of the distinct points, (nr, nz), given its `shot_noise` and a typical |q|.

    Empty outer rings may be left off. The result is in units of that q.
    """
    across, along = frame.across, frame.along
    values = tiles.tiled(charge, 1 / (frame.r_roots * unit), 1 / frame.z_roots)
    tasks = min(len(frame.r_roots) * len(frame.z_roots) // _POINTS_A_TASK, _MOST_TASKS)

    def shared(
        name: str, function: Callable, matrix: SparseMap, source: Tiles, *others: object
    ) -> Tiles:
        """Run a kernel on the tiles of `source`. They are independent, so threads change no bit."""
        result = scratch(name, (matrix.outputs // WIDTH, len(source) * WIDTH, WIDTH), np.float32)
        result.fill(0)
        if tasks < 2:
            function(*others, matrix, source, result, 0, len(source))
            return result
        spans = [(len(source) * k // tasks, len(source) * (k + 1) // tasks) for k in range(tasks)]
        parallel_map(lambda span: function(*others, matrix, source, result, *span), spans)
        return result

    bands = shared("bands", tiles.map_tiles, across.split, values)
    details = scratch("details", (len(bands), along.split.outputs, WIDTH), np.float32)
    pooled = shared("pooled", _split, along.pool, bands, along.split, details)
    energy = tiles.transposed(tiles.mapped(across.pool, pooled))
    gains, bandwidth, copies = patch_gains(energy, *noise, across.patches, along.patches, weights)
    kept = shared(
        "bands", _merge, along.merge, tiles.mapped(across.unpool, gains), along.unpool, details
    )
    density = tiles.transposed(shared("pooled", tiles.map_tiles, across.merge, kept))
    return Shrunk(density, gains, bandwidth, copies)


@kernel
def _shot_noise(
    squares: Floats,
    size: Floats,
    unit: float,
    across: SparseMap,
    along: SparseMap,
    r_roots: Floats,
    z_roots: Floats,
    one_across: PatchValues,
    one_along: PatchValues,
) -> tuple[PatchValues, PatchValues]:
    per_r, per_z = 1 / (r_roots * r_roots * unit), 1 / (z_roots * z_roots)
    poisson, crowd = tiles.tiled(squares, per_r / unit, per_z), tiles.tiled(size, per_r, per_z)
    poisson = tiles.untiled(tiles.both_ways(across, along, poisson))
    crowd = tiles.untiled(tiles.both_ways(across, along, crowd))
    count, one_particle = np.zeros_like(poisson), np.zeros_like(poisson)
    for i in range(len(one_across)):
        for j in range(len(one_along)):
            charge = (poisson[i, j] + f32(1e-12)) / (abs(crowd[i, j]) + f32(1e-12))  # Σq²/Σ|q|
            one_particle[i, j] = charge * charge * one_across[i] * one_along[j]
            count[i, j] = poisson[i, j] / one_particle[i, j]
    return count, one_particle


@kernel
def _split(
    split: SparseMap,
    details: Tiles,
    pool: SparseMap,
    bands: Tiles,
    energy: Tiles,
    first: int,
    last: int,
) -> None:
    """Split these tiles of the radial `bands` along z into `details`, and pool their squares."""
    splitting, pooling = tiles.new_work(split), tiles.new_work(pool)
    squares = pooling.ravel()
    for tile in range(first, last):
        if not tiles.is_filled(bands[tile]):
            details[tile].ravel()[:] = 0
            continue
        tiles.copy(bands[tile], splitting)
        samples, kept = tiles.run(split, splitting).ravel(), details[tile].ravel()
        for k in range(len(samples)):
            kept[k] = samples[k]
            squares[k] = samples[k] * samples[k]
        tiles.turn(tiles.run(pool, pooling), energy, tile)


@kernel
def _merge(
    unpool: SparseMap,
    details: Tiles,
    merge: SparseMap,
    gains: Tiles,
    bands: Tiles,
    first: int,
    last: int,
) -> None:
    """Scale these tiles of `details` by their patches' gains, and merge them along z."""
    unpooling, merging = tiles.new_work(unpool), tiles.new_work(merge)
    kept = merging.ravel()
    for tile in range(first, last):
        if not tiles.is_filled(gains[tile]):  # as in most of the fine radial bands
            continue
        tiles.copy(gains[tile], unpooling)
        factors, samples = tiles.run(unpool, unpooling).ravel(), details[tile].ravel()
        for k in range(len(samples)):
            kept[k] = factors[k] * samples[k]
        tiles.turn(tiles.run(merge, merging), bands, tile)
