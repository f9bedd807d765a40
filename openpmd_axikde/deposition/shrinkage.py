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
from ..mesh.scratch import scratch
from ..mesh.tiles import WIDTH, SparseMap, Tiles
from .filters import Axis
from .gains import Weights, patch_gains
from .pyramid import Pyramid, pyramid

_POINTS_A_TASK, _MOST_TASKS = 2**15, 8  # fewer points are not worth a thread


class Shrunk(NamedTuple):
    """The result of `shrink`."""

    density: Tiles  # times √size; it has ripples, and may be negative
    gains: Tiles  # of each patch
    bandwidth: tuple[float, float]  # typical (h_r, h_z), in cells
    copies: float  # of each particle


class Frame(NamedTuple):
    """The bands of both axes, and √size of each of their points."""

    across: Pyramid
    along: Pyramid
    r_roots: Floats
    z_roots: Floats


@lru_cache(maxsize=8)
def frame_of(radial: Axis, axial: Axis) -> Frame:
    return Frame(pyramid(radial), pyramid(axial), np.sqrt(radial.sizes), np.sqrt(axial.sizes))


def shrink(
    charge: Floats, squares: Floats, size: Floats, unit: float, frame: Frame, weights: Weights
) -> Shrunk:
    """From Σq, Σq² and ±Σ|q| of the distinct points, each (nr, nz), and a typical |q|.

    Empty outer rings may be left off. The result is in units of that q.
    """
    across, along = frame.across, frame.along
    values = tiles.tiled(charge, 1 / (frame.r_roots * unit), 1 / frame.z_roots)
    poisson, crowd = _noise(squares, size, unit, across.noise, along.noise, *frame[2:])
    tasks = min(len(frame.r_roots) * len(frame.z_roots) // _POINTS_A_TASK, _MOST_TASKS) or 1

    def shared(
        name: str, function: Callable, matrix: SparseMap, source: Tiles, *others: object
    ) -> Tiles:
        """Run a kernel on the tiles of `source`. They are independent, so threads change no bit."""
        result = scratch(name, (matrix.outputs // WIDTH, len(source) * WIDTH, WIDTH), np.float32)
        result.fill(0)
        spans = [(len(source) * k // tasks, len(source) * (k + 1) // tasks) for k in range(tasks)]
        parallel_map(lambda span: function(*others, matrix, source, result, *span), spans)
        return result

    bands = shared("bands", tiles.map_tiles, across.split, values)
    details = scratch("details", (len(bands), along.split.outputs, WIDTH), np.float32)
    pooled = shared("pooled", _split, along.pool, bands, along.split, details)
    energy = tiles.transposed(tiles.mapped(across.pool, pooled))
    gains, bandwidth, copies = patch_gains(
        energy, poisson, crowd, across.patches, along.patches, weights
    )
    kept = shared(
        "bands", _merge, along.merge, tiles.mapped(across.unpool, gains), along.unpool, details
    )
    density = tiles.transposed(shared("pooled", tiles.map_tiles, across.merge, kept))
    return Shrunk(density, gains, bandwidth, copies)


@kernel
def _noise(
    squares: Floats,
    size: Floats,
    unit: float,
    across: SparseMap,
    along: SparseMap,
    r_roots: Floats,
    z_roots: Floats,
) -> tuple[Tiles, Tiles]:
    """The Poisson variance of each patch, and the same sum of q in place of q²."""
    per_r, per_z = 1 / (r_roots * r_roots * unit), 1 / (z_roots * z_roots)
    variance, density = tiles.tiled(squares, per_r / unit, per_z), tiles.tiled(size, per_r, per_z)
    return tiles.both_ways(across, along, variance), tiles.both_ways(across, along, density)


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
