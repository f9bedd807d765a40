"""Sparse linear maps along one axis of a 2D array, in single precision and at vector speed.

An array is stored as tiles, (tiles, rows, WIDTH), each of which holds WIDTH columns of every row.
A map acts on the rows of one tile at a time, which stays in the processor's cache. `turn`
transposes the array, so that the next map acts along the other axis.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numpy.typing import NDArray

from ..arrays import Floats
from ..jit import inline, kernel
from .vectors import Emitter, intrinsic

Tiles = NDArray[np.float32]
Indices = NDArray[np.intp]

WIDTH = 16
_BLOCK = 4  # a map is stored as dense blocks of this many rows and columns
_ROW = ir.VectorType(ir.FloatType(), WIDTH)
_HALF_ROW = ir.VectorType(ir.FloatType(), WIDTH // 2)
_WORD = ir.IntType(32)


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
    group = 0
    while group < len(tile) // _BLOCK and not _any_nonzero(tile, group):
        group += 1
    return group < len(tile) // _BLOCK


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
    filled = np.empty(len(work) // _BLOCK, np.bool_)
    for group in range(inputs // _BLOCK):
        filled[group] = _any_nonzero(work, group)
    start = 0
    for index in range(len(ends)):
        group = inputs // _BLOCK + index
        filled[group] = _sum_blocks(work, group, filled, sources, weights, start, ends[index])
        start = ends[index]
    return work[len(work) - outputs :]


@kernel
def turn(rows: Tiles, result: Tiles, tile: int) -> None:
    """Store the rows of this tile as columns of `result`."""
    half = WIDTH // 2
    for other in range(len(result)):
        source, target = other * WIDTH**2, (other * result.shape[1] + tile * WIDTH) * WIDTH
        for i in (0, half):
            for j in (0, half):
                _transpose(rows, source + i * WIDTH + j, result, target + j * WIDTH + i)


@intrinsic
def copy_row(typing: Any, source: Any, row: Any, target: Any, place: Any) -> Any:
    """Copy a row of WIDTH numbers between contiguous arrays, counting rows from their starts."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        read, write = (
            Emitter(context, builder, kind, array).pointer(builder.mul(at, at.type(WIDTH)), _ROW)
            for kind, array, at in ((source, *arguments[:2]), (target, *arguments[2:]))
        )
        builder.store(builder.load(read, align=4), write, align=4)

    return types.void(source, types.intp, target, types.intp), generate


def _group_pointers(emit: Emitter, builder: Any, group: Any) -> list[Any]:
    first = builder.mul(group, group.type(_BLOCK * WIDTH))
    return [emit.pointer(builder.add(first, group.type(k * WIDTH)), _ROW) for k in range(_BLOCK)]


@intrinsic
def _any_nonzero(typing: Any, work: Any, group: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        emit, found = Emitter(context, builder, work, arguments[0]), ir.IntType(WIDTH)(0)
        for pointer in _group_pointers(emit, builder, arguments[1]):
            lanes = builder.fcmp_unordered("!=", builder.load(pointer, align=4), _ROW(None))
            found = builder.or_(found, builder.bitcast(lanes, found.type))
        return builder.icmp_unsigned("!=", found, found.type(0))

    return types.boolean(work, types.intp), generate


@intrinsic
def _sum_blocks(
    typing: Any, work: Any, group: Any, filled: Any, sources: Any, weights: Any, a: Any, b: Any
) -> Any:
    """Set a group of rows to the sum of the blocks a … b, and say whether any was not zero."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        rows, _, flags, origins, factors = (
            Emitter(context, builder, kind, array) if isinstance(kind, types.Array) else None
            for kind, array in zip(signature.args[:5], arguments, strict=False)
        )
        assert rows and flags and origins and factors
        sums = [cgutils.alloca_once_value(builder, _ROW(None)) for _ in range(_BLOCK)]
        used = cgutils.alloca_once_value(builder, cgutils.false_bit)
        first, last = arguments[5:]
        with cgutils.for_range(builder, last, start=first) as loop:
            origin = builder.sext(builder.load(origins.pointer(loop.index, _WORD)), first.type)
            flag = builder.load(flags.pointer(origin, ir.IntType(8)))
            with builder.if_then(builder.icmp_unsigned("!=", flag, flag.type(0))):
                builder.store(cgutils.true_bit, used)
                block = builder.mul(loop.index, first.type(_BLOCK**2))
                for j, pointer in enumerate(_group_pointers(rows, builder, origin)):
                    row = builder.load(pointer, align=4)
                    for i, total in enumerate(sums):
                        place = builder.add(block, first.type(_BLOCK * j + i))
                        factor = builder.load(factors.pointer(place, ir.FloatType()))
                        lanes = builder.insert_element(_ROW(None), factor, _WORD(0))
                        lanes = rows.lane(lanes, 0)
                        builder.store(rows.multiply_add(lanes, row, builder.load(total)), total)
        for total, pointer in zip(sums, _group_pointers(rows, builder, arguments[1]), strict=True):
            builder.store(builder.load(total), pointer, align=4)
        return builder.load(used)

    index = types.intp
    return types.boolean(work, index, filled, sources, weights, index, index), generate


@intrinsic
def _transpose(typing: Any, source: Any, start: Any, target: Any, place: Any) -> Any:
    """Transpose a square of 8 × 8 numbers, by swapping ever larger parts of pairs of rows."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        read, write = (
            [
                Emitter(context, builder, kind, array).pointer(
                    builder.add(at, at.type(k * WIDTH)), _HALF_ROW
                )
                for k in range(8)
            ]
            for kind, array, at in ((source, *arguments[:2]), (target, *arguments[2:]))
        )
        rows = [builder.load(pointer, align=4) for pointer in read]
        for bit in (1, 2, 4):
            rows = [
                builder.shuffle_vector(
                    rows[i & ~bit],
                    rows[i | bit],
                    ir.VectorType(_WORD, 8)(
                        [8 * bool(j & bit) + (j & ~bit | i & bit) for j in range(8)]
                    ),
                )
                for i in range(8)
            ]
        for row, pointer in zip(rows, write, strict=True):
            builder.store(row, pointer, align=4)

    return types.void(source, types.intp, target, types.intp), generate
