"""Finding the cells of an r–z mesh that particles lie in, a block of particles at a time.

A block is scratch space with one row for each quantity. `place_block` fills it in loops that
vectorise, and the loops that then read or write the mesh particle by particle have little to do.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats
from ..grid import Grid
from ..jit import inline, kernel

Point = tuple[float, float, float]
Triple = tuple[Floats, ...]  # three columns, such as x, y and z
Block = tuple[NDArray[np.int32], NDArray]  # each particle's cell, and the rows

# Few enough particles to stay in the first-level cache. With a power of two, all rows of a block
# would compete for the same lines of it.
BLOCK = 336
# The rows of a block. The first four are the shares of a cell's corners, which are zero off the
# mesh. RADIUS and HEIGHT are in steps. The rows from FREE on are the caller's.
ON_MESH, RADIUS, HEIGHT, COS, SIN, FREE = range(4, 10)
_ROWS = FREE + 7
_FAR = 1e9  # steps; the square of this fits single precision


class Affine(NamedTuple):
    """A map from a position p to the coordinates x·(p − origin), y·(p − origin), z·(p − origin)."""

    origin: Point
    x: Point
    y: Point
    z: Point

    @classmethod
    def of(cls, origin: Point, matrix: Floats) -> "Affine":
        """From the (3, 3) matrix with the rows x, y and z."""
        return cls._make([origin, *map(tuple, matrix.tolist())])


class Placement(NamedTuple):
    """Where a mesh lies among the particles. Lengths are in its steps, from its axis and z_min."""

    affine: Affine  # from metres to steps
    shift: float  # added along z
    r_offset: float  # of the first point
    z_offset: float
    r_max: float
    z_max: float
    periodic: bool
    rows: int
    columns: int  # a periodic mesh repeats its first point at the end

    @classmethod
    def of(cls, grid: Grid, own: Affine | None = None) -> "Placement":
        """For a grid in metres, or in the coordinates that `own` gives."""
        per_dr, per_dz = 1 / grid.dr, 1 / grid.dz
        # A particle exactly on a boundary of a grid in metres is rounded just as that boundary is.
        shift = -grid.z_min * per_dz if own else 0.0
        own = own or Affine((0.0, 0.0, grid.z_min), (1, 0, 0), (0, 1, 0), (0, 0, 1))
        rows = zip(own[1:], (per_dr, per_dr, per_dz), strict=True)
        affine = Affine._make([own.origin, *((x * by, y * by, z * by) for (x, y, z), by in rows)])
        r_offset, z_offset = grid.offsets
        r_max, z_max = grid.r_max * per_dr, (grid.z_max - grid.z_min) * per_dz
        shape = grid.nr, column_count(grid)
        return cls(affine, shift, r_offset, z_offset, r_max, z_max, grid.periodic_z, *shape)


def column_count(grid: Grid) -> int:
    """The points along z of arrays that blocks are placed on."""
    return grid.z_period + 1 if grid.periodic_z else grid.nz


def with_period(values: Floats, grid: Grid) -> Floats:
    """Values at the points of the grid, (…, nz), as a contiguous array of `column_count`."""
    if column_count(grid) > grid.nz:
        values = np.concatenate([values, values[..., :1]], axis=-1)
    return np.require(values, float, ["C", "W"])


@inline
def mapped(affine: Affine, x: float, y: float, z: float, real: Any) -> Point:
    """The image of a position. Its distance from the origin is first rounded to the type `real`."""
    dx, dy, dz = real(x - affine.origin[0]), real(y - affine.origin[1]), real(z - affine.origin[2])
    return (
        real(affine.x[0]) * dx + real(affine.x[1]) * dy + real(affine.x[2]) * dz,
        real(affine.y[0]) * dx + real(affine.y[1]) * dy + real(affine.y[2]) * dz,
        real(affine.z[0]) * dx + real(affine.z[1]) * dy + real(affine.z[2]) * dz,
    )


@inline
def slot(row: int, n: int) -> Any:
    """Where particle n is in a row of a block. Constant strides let LLVM vectorise over rows."""
    return np.uint64(row * BLOCK) + np.uint64(n)


@inline
def block_of(columns: Triple, start: int) -> Triple:
    """The part of three columns that the block from `start` on holds."""
    part = slice(start, start + BLOCK)
    return columns[0][part], columns[1][part], columns[2][part]


@inline
def new_block(like: NDArray) -> Block:
    """A block in the precision of this array."""
    return np.empty(BLOCK, np.int32), np.empty(_ROWS * BLOCK, like.dtype)


@kernel
def place_block(mesh: Placement, x: Floats, y: Floats, z: Floats, block: Block) -> int:
    """Fill the block for at most BLOCK particles, and count those off the mesh.

    Between the axis and a first point beside it, cos θ and sin θ fall as r, and so mode m as r^m.
    """
    cells, rows = block
    real, count = rows.dtype.type, np.uint64(len(x))
    one, zero, far = real(1), real(0), real(_FAR)
    r_offset, z_offset = real(mesh.r_offset), real(mesh.z_offset)
    r_max, z_max = real(mesh.r_max), real(mesh.z_max)
    for n in range(count):
        a, b, height = mapped(mesh.affine, x[n], y[n], z[n], real)
        rows[slot(COS, n)], rows[slot(SIN, n)] = min(max(a, -far), far), min(max(b, -far), far)
        rows[slot(HEIGHT, n)] = height + real(mesh.shift)
    if mesh.periodic:
        for n in range(count):
            turns = (rows[slot(HEIGHT, n)] - z_offset) / z_max
            rows[slot(HEIGHT, n)] = (turns - np.floor(turns)) * z_max + z_offset
        z_max += one

    first, columns, outside = real(max(mesh.r_offset, 1e-15)), np.int32(mesh.columns), np.int32(0)
    last_row, last_column = real(mesh.rows - 1), real(mesh.columns - 1)
    for n in range(count):
        a, b, height = rows[slot(COS, n)], rows[slot(SIN, n)], rows[slot(HEIGHT, n)]
        r = np.sqrt(a * a + b * b)
        per_r = one / max(r, first)
        inside = one if (r <= r_max) & (height >= zero) & (height <= z_max) else zero
        rows[slot(COS, n)], rows[slot(SIN, n)] = a * per_r, b * per_r
        rows[slot(RADIUS, n)], rows[slot(ON_MESH, n)] = r, inside
        outside = np.int32(outside + np.int32(inside == zero))

        across = min(r - r_offset if r > r_offset else zero, last_row)  # NaN gets a cell too
        along = min(height - z_offset if height > z_offset else zero, last_column)
        i, j = min(np.floor(across), last_row - one), min(np.floor(along), last_column - one)
        outer, ahead = inside * (across - i), along - j
        inner, behind = inside - outer, one - ahead
        cells[n] = np.int32(np.int32(i) * columns) + np.int32(j)
        rows[slot(0, n)], rows[slot(1, n)] = inner * behind, inner * ahead
        rows[slot(2, n)], rows[slot(3, n)] = outer * behind, outer * ahead
    return int(outside)


@inline
def corner_shares(rows: NDArray, n: int) -> Any:
    """Particle n's shares of its cell's first point, the next in z, the next in r, and the last."""
    return rows[slot(0, n)], rows[slot(1, n)], rows[slot(2, n)], rows[slot(3, n)]
