"""Sparse linear maps along one axis of a 2D array, in single precision and at vector speed.

An array is stored as tiles, (tiles, rows, WIDTH), each of which holds WIDTH columns of every row.
A map acts on the rows of one tile at a time, which stays in the processor's cache. `turn`
transposes the array, so that the next map acts along the other axis.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats
from ..jit import inline, kernel
from .vectors import any_nonzero, butterfly, load, store, vector

Tiles = NDArray[np.float32]
Indices = NDArray[np.intp]

WIDTH = 16
_BLOCK = 4  # a map is stored as dense blocks of this many rows and columns
_GROUP = _BLOCK * WIDTH  # numbers in the rows that one block reads or writes
_HALF = WIDTH // 2
_ZEROS = (np.float32(0),) * WIDTH


class Entries(NamedTuple):
    """A sparse matrix as three arrays of one length. Entries at the same place add up."""

    rows: Indices
    columns: Indices
    values: Floats

    @classmethod
    def of(cls, *arrays: Any) -> "Entries":
        """From rows, columns and values that broadcast together."""
        return cls(*(array.ravel() for array in np.broadcast_arrays(*arrays)))

    def __matmul__(self, vector: Floats) -> Floats:
        return np.bincount(self.rows, self.values * vector[self.columns]).astype(float)

    def transposed(self) -> "Entries":
        return Entries(self.columns, self.rows, self.values)

    def scaled(self, factors: Floats) -> "Entries":
        """With each row multiplied by its factor."""
        return self._replace(values=self.values * factors[self.rows])

    def shifted(self, rows: int, columns: int) -> "Entries":
        return Entries(self.rows + rows, self.columns + columns, self.values)


class SparseMap(NamedTuple):
    """A chain of sparse matrices on a column of work rows: the input, then what is derived.

    Each derived row is a weighted sum of earlier ones, and the last `outputs` are the result.
    """

    ends: NDArray[np.int32]  # where the blocks of each group of derived rows end
    sources: NDArray[np.int32]  # the group of rows that each block reads
    weights: Tiles  # (blocks, source row, derived row)
    inputs: int  # both counts are padded to whole tiles
    outputs: int


def padded(count: int, multiple: int = WIDTH) -> int:
    return -(-count // multiple) * multiple


def work_rows(inputs: int, counts: Sequence[int]) -> list[int]:
    """Where each intermediate result of so many rows starts, and then the output."""
    return np.cumsum([padded(inputs), *(padded(count, _BLOCK) for count in counts)]).tolist()


def sparse_map(parts: Sequence[Entries], inputs: int, outputs: int, start: int = 0) -> SparseMap:
    """The map with these entries among the work rows, whose output begins at the row `start`.

    Without `start` it is a single matrix, and the entries count their rows from zero.
    """
    rows, columns, values = map(np.concatenate, zip(*parts, strict=True))
    inputs, outputs = padded(inputs), padded(outputs)
    derived = outputs + (start and start - inputs)
    rows = rows - (start and inputs)
    rows, columns, values = (array[values != 0] for array in (rows, columns, values))
    span = inputs + derived
    blocks, block = np.unique(rows // _BLOCK * span + columns // _BLOCK, return_inverse=True)
    places = (block * _BLOCK + columns % _BLOCK) * _BLOCK + rows % _BLOCK
    weights = np.bincount(places, values, len(blocks) * _BLOCK**2).astype(np.float32)
    ends = np.searchsorted(blocks // span, np.arange(derived // _BLOCK), side="right")
    sources = (blocks % span).astype(np.int32)
    weights = weights.reshape(-1, _BLOCK, _BLOCK)
    return SparseMap(ends.astype(np.int32), sources, weights, inputs, outputs)


def dense(matrix: SparseMap) -> Floats:
    """The map as one matrix, with its padding."""
    ones = np.ones(matrix.inputs)
    return untiled(mapped(matrix, tiled(np.diag(ones), ones, ones))).T.astype(float)


@kernel
def tiled(values: Floats, row_factors: Floats, column_factors: Floats) -> Tiles:
    """The tiles of a 2D array times a factor for each row and column; missing rows are zero."""
    rows, columns = len(row_factors), len(column_factors)
    tiles = np.zeros((-(-columns // WIDTH), -(-rows // WIDTH) * WIDTH, WIDTH), np.float32)
    line = np.zeros(len(tiles) * WIDTH, np.float32)
    for i in range(len(values)):
        source, factor = values[i], row_factors[i]
        for j in range(columns):
            line[j] = source[j] * factor * column_factors[j]
        for tile in range(len(tiles)):
            copy_row(line, tile, tiles, tile * tiles.shape[1] + i)
    return tiles


@kernel
def untiled(tiles: Tiles) -> NDArray[np.float32]:
    """The plain 2D array, with its padding."""
    values = np.empty((tiles.shape[1], len(tiles) * WIDTH), np.float32)
    for i in range(len(values)):
        for tile in range(len(tiles)):
            copy_row(tiles, tile * len(values) + i, values, i * len(tiles) + tile)
    return values


@kernel
def retiled(values: NDArray[np.float32]) -> Tiles:
    """The inverse of `untiled`."""
    tiles = np.empty((values.shape[1] // WIDTH, len(values), WIDTH), np.float32)
    for i in range(len(values)):
        for tile in range(len(tiles)):
            copy_row(values, i * len(tiles) + tile, tiles, tile * len(values) + i)
    return tiles


@kernel
def both_ways(across: SparseMap, along: SparseMap, values: Tiles) -> Tiles:
    """Apply one map to the rows and one to the columns."""
    return mapped(along, mapped(across, values))


@kernel
def mapped(matrix: SparseMap, values: Tiles) -> Tiles:
    """Apply the map to the rows, and transpose the result."""
    result = np.zeros((matrix.outputs // WIDTH, len(values) * WIDTH, WIDTH), np.float32)
    map_tiles(matrix, values, result, 0, len(values))
    return result


@kernel
def transposed(values: Tiles) -> Tiles:
    result = np.empty((values.shape[1] // WIDTH, len(values) * WIDTH, WIDTH), np.float32)
    for tile in range(len(values)):
        turn(values[tile], result, tile)
    return result


@kernel
def map_tiles(matrix: SparseMap, values: Tiles, result: Tiles, first: int, last: int) -> None:
    """The part of `mapped` that these tiles give. `result` starts at zero."""
    work = new_work(matrix)
    for tile in range(first, last):
        if is_filled(values[tile]):
            copy(values[tile], work)
            turn(run(matrix, work), result, tile)


@inline
def new_work(matrix: SparseMap) -> Tiles:
    """Room for the work rows of one tile. The caller puts the input into the first of them."""
    size = (matrix.inputs + _BLOCK * len(matrix.ends)) * WIDTH
    memory = np.empty(size + WIDTH, np.float32)
    start = (-np.intp(memory.ctypes.data) // memory.itemsize) % WIDTH  # a row is one cache line
    return memory[start : start + size].reshape(-1, WIDTH)


@kernel
def is_filled(tile: Tiles) -> bool:
    """Whether any value is not zero."""
    start = 0
    while start < tile.size and not any_nonzero(load(tile, start, _GROUP)):
        start += _GROUP
    return start < tile.size


@inline
def copy(source: Tiles, target: Tiles) -> None:
    for row in range(len(source)):
        copy_row(source, row, target, row)


@kernel
def run(matrix: SparseMap, work: Tiles) -> Tiles:
    """Fill the derived rows, and return those of the output.

    Groups of rows that are zero cost nothing: most lie outside the beam or hold no detail.
    """
    ends, sources, weights, inputs, outputs = matrix
    filled = np.zeros(len(work) // _BLOCK, np.bool_)
    for group in range(inputs // _BLOCK):
        filled[group] = any_nonzero(load(work, group * _GROUP, _GROUP))
    start = np.uint64(0)
    for index in range(len(ends)):
        a = b = c = d = vector(_ZEROS)  # the four rows of the group
        used, end = False, np.uint64(ends[index])
        for block in range(start, end):
            if filled[np.uint64(sources[block])]:
                used = True
                for j in range(_BLOCK):
                    row = load(work, sources[block] * _GROUP + j * WIDTH, WIDTH)
                    a, b = a + row * weights[block, j, 0], b + row * weights[block, j, 1]
                    c, d = c + row * weights[block, j, 2], d + row * weights[block, j, 3]
        group, start = inputs // _BLOCK + index, end
        filled[np.uint64(group)] = used
        for j, row in enumerate((a, b, c, d)):
            store(work, group * _GROUP + j * WIDTH, row)
    return work[len(work) - outputs :]


@kernel
def turn(rows: Tiles, result: Tiles, tile: int) -> None:
    """Store the rows of this tile as columns of `result`."""
    for other in range(len(result)):
        source, target = other * WIDTH**2, (other * result.shape[1] + tile * WIDTH) * WIDTH
        for i in (0, _HALF):
            for j in (0, _HALF):
                _transpose(rows, source + i * WIDTH + j, result, target + j * WIDTH + i)


@inline
def copy_row(source: Tiles, row: int, target: Tiles, place: int) -> None:
    """Copy a row of WIDTH numbers between contiguous arrays, counting rows from their starts."""
    store(target, place * WIDTH, load(source, row * WIDTH, WIDTH))


@inline
def _transpose(source: Tiles, start: int, target: Tiles, place: int) -> None:
    """Transpose a square of 8 × 8 numbers, by swapping ever larger parts of pairs of rows."""
    a, b = _pair(source, start)
    c, d = _pair(source, start + 2 * WIDTH)
    e, f = _pair(source, start + 4 * WIDTH)
    g, h = _pair(source, start + 6 * WIDTH)
    (a, c), (b, d) = butterfly(a, c, 2), butterfly(b, d, 2)
    (e, g), (f, h) = butterfly(e, g, 2), butterfly(f, h, 2)
    (a, e), (b, f) = butterfly(a, e, 4), butterfly(b, f, 4)
    (c, g), (d, h) = butterfly(c, g, 4), butterfly(d, h, 4)
    for k, row in enumerate((a, b, c, d, e, f, g, h)):
        store(target, place + k * WIDTH, row)


@inline
def _pair(source: Tiles, start: int) -> Any:
    return butterfly(load(source, start, _HALF), load(source, start + WIDTH, _HALF), 1)
