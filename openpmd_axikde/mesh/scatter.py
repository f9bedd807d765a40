"""The one linear-binning loop, for any 2D mesh.

Callers work in blocks of BLOCK samples: a vectorised pass of their own finds the mesh coordinates
and stores them with `place`, then `scatter` adds the block to the sums.
"""

from typing import Any

import numpy as np

from ..arrays import Floats
from ..jit import inline, kernel
from .scratch import aligned_zeros, scratch
from .vectors import LINE, add_to, prefetch, vector

BLOCK = 248  # its scratch rows fit the first-level cache, and are not a power of two apart
_CACHED_POINTS = 2**16


def new_sums(rows: int, columns: int, samples: float = np.inf, name: str | None = None) -> Floats:
    """Zeroed sums for `scatter` on a mesh of rows × columns. They add; `unpacked` reads them.

    A sample adds Σw and Σw² for a point and the next one in its row. Overlapping additions stall
    the processor, so each entry has its own room for the next point, if the mesh fits the cache and
    the `samples` are many. With a `name` they are `scratch` space.
    """
    entry = 4 if rows * columns <= min(_CACHED_POINTS, samples / 4) else 2
    # A spare row and spare columns take the far corners of samples on the last points. Rows are
    # never a multiple of 4 kB apart, which would stall it too.
    width = 8 * (columns // 8) + 12
    shape = rows + 1, width, entry
    if name is None:
        return aligned_zeros(shape, np.float64)[:, :columns]
    sums = scratch(name, shape, np.float64)
    sums.fill(0.0)
    return sums[:, :columns]


@kernel
def unpacked(sums: Floats) -> Floats:
    """Σw and Σw² of each point, (2, rows, columns)."""
    totals = np.empty((2, sums.shape[0] - 1, sums.shape[1]))
    for i in range(totals.shape[1]):
        row, first, second = sums[i], totals[0, i], totals[1, i]
        for j in range(len(first)):
            first[j], second[j] = row[j, 0], row[j, 1]
        for j in range(len(first) - 1 if sums.shape[2] == 4 else 0):
            first[j + 1] += row[j, 2]
            second[j + 1] += row[j, 3]
    return totals


@inline
def new_block() -> tuple[Any, Floats]:
    """Scratch space for one block: each sample's corner, and its two fractions and weight."""
    return np.empty(BLOCK, np.int32), np.empty((3, BLOCK))


@inline
def place(block: Any, k: int, sums: Floats, row: float, column: float, weight: float) -> None:
    """Store sample k at fractional mesh coordinates. Any value, NaN too, is clamped to the mesh."""
    corners, values = block
    last_row, last_column = sums.shape[0] - 2.0, sums.shape[1] - 1.0
    row = row if row > 0.0 else 0.0
    row = row if row < last_row else last_row
    column = column if column > 0.0 else 0.0
    column = column if column < last_column else last_column
    i, j = np.floor(row), np.floor(column)
    corners[k] = np.int32(i * (sums.strides[0] // 8) + j * sums.shape[2])
    values[0, k] = row - i
    values[1, k] = column - j
    values[2, k] = weight


@inline
def scatter(block: Any, count: int, sums: Floats, sources: Any) -> None:
    """Share the first `count` samples of the block among their four nearest points.

    `sources` is a tuple of the slices that the block was made from. What follows them in memory is
    fetched meanwhile, because this loop leaves the memory bus idle.
    """
    corners, values = block
    stride = sums.strides[0] // 8
    whole = count - count % LINE
    for line in range(0, whole, LINE):
        prefetch(sources, BLOCK + line)
        for offset in range(LINE):
            k = np.uint64(line + offset)  # unsigned, so that no index wraps around
            _add_sample(sums, corners[k], stride, values[0, k], values[1, k], values[2, k])
    for rest in range(whole, count):
        _add_sample(sums, corners[rest], stride, values[0, rest], values[1, rest], values[2, rest])


@inline
def row_shares(g: float, w: float) -> Any:
    """The vector of w and w² for a point, and for the next in its row, which has the share g."""
    columns = vector((-1.0, -1.0, 1.0, 1.0)) * g + vector((1.0, 1.0, 0.0, 0.0))
    return columns * (vector((1.0, w, 1.0, w)) * w)


@inline
def _add_sample(sums: Floats, corner: int, stride: int, f: float, g: float, w: float) -> None:
    """Add w and w² to four points, with the shares f of the next row and g of the next column."""
    row = row_shares(g, w)
    add_to(sums, corner, row * (vector((1.0, 1.0, 1.0, 1.0)) - f))
    add_to(sums, corner + stride, row * f)
