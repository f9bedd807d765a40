"""Particles to the azimuthal modes of a mesh, and modes back to particles.

The kernels keep 1, a spare, cos θ, sin θ, … sin 3θ in eight lanes, and turn those by 4θ for each
further four modes. They work in the precision of their sums or table, on blocks of particles:
`place_block` finds the cells, then `scatter_block` or `gather_block` uses them.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from ..arrays import Floats, as_columns, plain
from ..grid import Grid
from ..jit import inline, kernel
from .lanes import LANES, add_product, load, prefetch, repeat, store, swap_pairs, times, totals
from .scratch import aligned_zeros

# Few enough particles to stay in the first-level cache. With a power of two, all rows of a block
# would compete for the same lines of it.
BLOCK = 336
_SLICE = 2**15  # particles converted to float64 at a time
_IDENTITY = (0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0, 1)
_FAR = 1e9  # steps; the square of this fits single precision
# The rows of a block. The first four are the shares of a cell's corners; lengths are in steps.
COS, SIN, _COS2, _SINCOS, _COS4, _SIN4, ON_MESH, RADIUS, HEIGHT, CHARGE, VECTOR = range(4, 15)
_ROWS = VECTOR + 3
_PATTERNS = np.array(
    [
        [1, 0, 0, 0, 1, 0, 0, 0],
        [0, 0, 1, 0, 0, 0, 1, 0],
        [0, 0, 0, 1, 0, 0, 0, 1],
        [1, 1, 1, 1, 0, 0, 0, 0],
        [0, 0, 0, 0, 1, 1, 1, 1],
        [0, 0, 0, 0, -2, 2, -2, 2],
        [-1, 1, -1, 1, -1, 1, -1, 1],
        [0, 1, 0, 0, 0, 0, 0, 0],
    ],
    float,
)


class Placement(NamedTuple):
    """The affine map from particles to the steps of a mesh, and the mesh's limits in steps.

    The mesh sees the matrix xx … zz times the distance from (x, y, z), plus `shift` along z.
    """

    x: float
    y: float
    z: float
    xx: float
    xy: float
    xz: float
    yx: float
    yy: float
    yz: float
    zx: float
    zy: float
    zz: float
    shift: float
    r_offset: float
    z_offset: float
    r_max: float
    z_max: float
    period: float  # 0 for none

    @classmethod
    def of(cls, grid: Grid, affine: tuple[float, ...] = _IDENTITY) -> "Placement":
        """`affine` holds x, y, z and xx … zz of the map to the grid's own coordinates."""
        across = (value / grid.dr for value in affine[3:9])
        along = *(value / grid.dz for value in affine[9:]), -grid.z_min / grid.dz
        limits = grid.r_max / grid.dr, grid.z_period, grid.z_period * grid.periodic_z
        return cls._make(map(float, (*affine[:3], *across, *along, *grid.offsets, *limits)))


def new_mode_sums(grid: Grid, modes: int, dtype: DTypeLike = float) -> NDArray:
    """Zeroed sums for `bin_modes`. They add over chunks and ranks."""
    return aligned_zeros((grid.nr, _columns(grid), LANES * math.ceil(2 * modes / LANES)), dtype)


def binned_modes(
    x: ArrayLike, y: ArrayLike, z: ArrayLike, q: ArrayLike, grid: Grid, modes: int, scale: float = 1
) -> Floats:
    """The sums of `bin_modes` for finite positions in m and charges q·scale in C, each (n,)."""
    columns, sums = as_columns(x=x, y=y, z=z, q=q), new_mode_sums(grid, modes)
    for start in range(0, len(columns[0]), _SLICE):
        xs, ys, zs, qs = (plain(column[start : start + _SLICE]) for column in columns)
        bin_modes(Placement.of(grid), xs, ys, zs, qs * scale, sums)
    return sums


def mode_charges(sums: NDArray, grid: Grid, modes: int, unit: float = 1.0) -> tuple[Floats, Floats]:
    """The components of the charge in C, (2·modes − 1, nr, nz), and Σq² in C², (nr, nz).

    The charges were binned in multiples of `unit`, C.
    """
    slots = np.empty((2 * modes, *sums.shape[:2]))
    _unpack(sums, unit, slots)
    if grid.periodic_z:  # the first and the last column are one point
        slots[..., 0] = slots[..., -1] = (
            (slots[..., 0] + slots[..., -1]) * grid.lengths[0] / grid.dz
        )
    if grid.centering[0] == "node":
        slots[2:, 0] = 0
    return slots[1:, :, : grid.nz], slots[0, :, : grid.nz]


def vector_table(
    components: Floats, grid: Grid, dtype: DTypeLike = float, turn: Floats | None = None
) -> NDArray:
    """The modes of x, y and z components, (3, components, nr, nz), packed for `gather_modes`.

    The vector is first multiplied by the matrix `turn`, if that is given.
    """
    if _columns(grid) > grid.nz:
        components = np.concatenate([components, components[..., :1]], axis=3)
    groups = components.shape[1] // LANES + 1
    table = aligned_zeros((*components.shape[2:], groups, 3, LANES), dtype)
    _pack(
        np.ascontiguousarray(components),
        np.eye(3) if turn is None else np.ascontiguousarray(turn),
        table,
    )
    return table


def _columns(grid: Grid) -> int:
    """A periodic mesh repeats its first point at the end."""
    return grid.z_period + 1 if grid.periodic_z else grid.nz


@kernel
def _unpack(sums: NDArray, unit: float, slots: Floats) -> None:
    for i in range(sums.shape[0]):
        for lane in range(len(slots)):
            # The mean of cos² is ½. The spare lane holds q², which comes first here.
            row, factor = (lane, 2 * unit) if lane > 1 else (1 - lane, unit ** (1 + lane))
            for j in range(sums.shape[1]):
                slots[row, i, j] = factor * sums[i, j, lane]


@kernel
def _pack(components: Floats, turn: Floats, table: NDArray) -> None:
    for i in range(table.shape[0]):
        for k in range(components.shape[1]):
            group, lane = np.uint64((k + 1) // LANES), np.uint64((k + (k > 0)) % LANES)
            x, y, z = components[0, k, i], components[1, k, i], components[2, k, i]
            for axis in range(3):
                a, b, c = turn[axis, 0], turn[axis, 1], turn[axis, 2]
                for j in range(table.shape[1]):
                    table[i, j, group, axis, lane] = a * x[j] + b * y[j] + c * z[j]


@inline
def slot(row: int, n: int) -> Any:
    """Where particle n is in a row of a block. Constant strides let LLVM vectorise over rows."""
    return np.uint64(row * BLOCK) + np.uint64(n)


@inline
def new_block(like: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """Room for the cells and the rows of a block, and the constant lanes, in this precision."""
    rows = np.empty(_ROWS * BLOCK, like.dtype)
    return np.empty(BLOCK, np.int32), rows, _PATTERNS.astype(like.dtype)


@kernel
def place_block(mesh: Placement, x: Floats, y: Floats, z: Floats, on: NDArray, block: Any) -> int:
    """Fill the block for particles on the sums or the table `on`; count those off the mesh."""
    cells, rows, _ = block
    real = rows.dtype.type
    one, zero, far = real(1), real(0), real(_FAR)
    xx, xy, xz = real(mesh.xx), real(mesh.xy), real(mesh.xz)
    yx, yy, yz = real(mesh.yx), real(mesh.yy), real(mesh.yz)
    zx, zy, zz = real(mesh.zx), real(mesh.zy), real(mesh.zz)
    r_max, z_max, shift = real(mesh.r_max), real(mesh.z_max), real(mesh.shift)
    count = np.uint64(len(x))
    for n in range(count):
        dx, dy, dz = real(x[n] - mesh.x), real(y[n] - mesh.y), real(z[n] - mesh.z)
        rows[slot(COS, n)] = min(max(xx * dx + xy * dy + xz * dz, -far), far)
        rows[slot(SIN, n)] = min(max(yx * dx + yy * dy + yz * dz, -far), far)
        rows[slot(HEIGHT, n)] = zx * dx + zy * dy + zz * dz + shift
    if mesh.period:
        for n in range(count):
            turns = (rows[slot(HEIGHT, n)] - mesh.z_offset) / mesh.period
            rows[slot(HEIGHT, n)] = (turns - np.floor(turns)) * mesh.period + mesh.z_offset
        z_max += one

    # Mode m falls as r^m between the first cell centre and the axis.
    first, columns, outside = real(max(mesh.r_offset, 1e-15)), np.int32(on.shape[1]), np.int32(0)
    r_offset, z_offset = real(mesh.r_offset), real(mesh.z_offset)
    last_row, last_column = real(on.shape[0] - 1), real(on.shape[1] - 1)
    for n in range(count):
        a, b, height = rows[slot(COS, n)], rows[slot(SIN, n)], rows[slot(HEIGHT, n)]
        r = np.sqrt(a * a + b * b)
        per_r = one / max(r, first)
        cos, sin = a * per_r, b * per_r
        cos2, sincos = cos * cos - sin * sin, sin * cos
        rows[slot(COS, n)], rows[slot(SIN, n)], rows[slot(_COS2, n)], rows[slot(_SINCOS, n)] = (
            cos,
            sin,
            cos2,
            sincos,
        )
        sin2 = sincos + sincos
        rows[slot(_COS4, n)], rows[slot(_SIN4, n)] = cos2 * cos2 - sin2 * sin2, cos2 * (sin2 + sin2)
        rows[slot(RADIUS, n)] = r
        inside = one if (r <= r_max) & (height >= zero) & (height <= z_max) else zero
        across = min(r - r_offset if r > r_offset else zero, last_row)  # NaN lands on the mesh too
        along = min(height - z_offset if height > z_offset else zero, last_column)
        i, j = min(np.floor(across), last_row - one), min(np.floor(along), last_column - one)
        outer, g = inside * (across - i), along - j
        cells[n] = np.int32(np.int32(i) * columns) + np.int32(j)
        rows[slot(0, n)], rows[slot(1, n)] = (inside - outer) * (one - g), (inside - outer) * g
        rows[slot(2, n)], rows[slot(3, n)], rows[slot(ON_MESH, n)] = (
            outer * (one - g),
            outer * g,
            inside,
        )
        outside = np.int32(outside + np.int32(inside == zero))
    return int(outside)


@inline
def _first_harmonics(rows: NDArray, n: int, patterns: Any) -> Any:
    """(1, e^iθ, 1, e^iθ) times (1, 1, e^2iθ, e^2iθ)."""
    base = add_product(patterns[0], patterns[1], repeat(rows, slot(COS, n)))
    base = add_product(base, patterns[2], repeat(rows, slot(SIN, n)))
    cos = add_product(patterns[3], patterns[4], repeat(rows, slot(_COS2, n)))
    sin = times(patterns[5], repeat(rows, slot(_SINCOS, n)))
    return add_product(times(base, cos), swap_pairs(base), sin)


@inline
def _next_harmonics(last: Any, rows: NDArray, n: int, patterns: Any) -> Any:
    sin = times(patterns[6], repeat(rows, slot(_SIN4, n)))
    return add_product(times(last, repeat(rows, slot(_COS4, n))), swap_pairs(last), sin)


@inline
def _loaded(p: NDArray) -> Any:
    return load(p, 0), load(p, 8), load(p, 16), load(p, 24), load(p, 32), load(p, 40), load(p, 48)


@inline
def _fetch_ahead(streams: Any, n: int) -> None:
    """While the memory bus is idle, fetch the next block of each slice of doubles in `streams`."""
    if n & 7 == 0:
        prefetch(streams, BLOCK + n)


@inline
def _corners(rows: NDArray, n: int) -> Any:
    a, b = repeat(rows, slot(0, n)), repeat(rows, slot(1, n))
    return a, b, repeat(rows, slot(2, n)), repeat(rows, slot(3, n))


@kernel
def scatter_block(block: Any, count: int, sums: NDArray, streams: Any) -> None:
    """Share q, q², q·cos θ, q·sin θ, … among four points, with q from the row CHARGE."""
    if sums.shape[2] == LANES:  # the common case runs a third faster with this as a constant
        _scatter(block, count, sums, 1, streams)
    else:
        _scatter(block, count, sums, sums.shape[2] // LANES, streams)


@inline
def _scatter(block: Any, count: int, sums: NDArray, groups: int, streams: Any) -> None:
    cells, rows, constants = block
    patterns, spare = _loaded(constants), load(constants, 56)
    point = groups * LANES
    row = sums.shape[1] * point
    for n in range(count):
        _fetch_ahead(streams, n)
        offset, shares = cells[np.uint64(n)] * point, _corners(rows, n)
        q = repeat(rows, slot(CHARGE, n))
        value = times(_first_harmonics(rows, n, patterns), q)
        _share(sums, offset, point, row, add_product(value, times(spare, q), q), shares)
        for group in range(1, groups):
            value = _next_harmonics(value, rows, n, patterns)
            _share(sums, offset + group * LANES, point, row, value, shares)


@inline
def _share(sums: NDArray, at: int, point: int, row: int, value: Any, shares: Any) -> None:
    store(sums, at, add_product(load(sums, at), value, shares[0]))
    store(sums, at + point, add_product(load(sums, at + point), value, shares[1]))
    store(sums, at + row, add_product(load(sums, at + row), value, shares[2]))
    store(sums, at + row + point, add_product(load(sums, at + row + point), value, shares[3]))


@kernel
def gather_block(block: Any, count: int, table: NDArray, streams: Any) -> None:
    """Interpolate a `vector_table` into three rows from VECTOR on. Off the mesh it is zero."""
    if table.shape[2] == 1:
        _gather(block, count, table, 1, streams)
    else:
        _gather(block, count, table, table.shape[2], streams)


@inline
def _gather(block: Any, count: int, table: NDArray, groups: int, streams: Any) -> None:
    cells, rows, constants = block
    patterns = _loaded(constants)
    point = groups * 3 * LANES
    row = table.shape[1] * point
    for n in range(count):
        _fetch_ahead(streams, n)
        at, shares = cells[np.uint64(n)] * point, _corners(rows, n)
        harmonics = _first_harmonics(rows, n, patterns)
        x = times(harmonics, _mixed(table, at, point, row, shares))
        y = times(harmonics, _mixed(table, at + LANES, point, row, shares))
        z = times(harmonics, _mixed(table, at + 2 * LANES, point, row, shares))
        for _ in range(1, groups):
            harmonics = _next_harmonics(harmonics, rows, n, patterns)
            at += 3 * LANES
            x = add_product(x, harmonics, _mixed(table, at, point, row, shares))
            y = add_product(y, harmonics, _mixed(table, at + LANES, point, row, shares))
            z = add_product(z, harmonics, _mixed(table, at + 2 * LANES, point, row, shares))
        rows[slot(VECTOR, n)], rows[slot(VECTOR + 1, n)], rows[slot(VECTOR + 2, n)] = totals(
            x, y, z
        )


@inline
def _mixed(table: NDArray, at: int, point: int, row: int, shares: Any) -> Any:
    value = add_product(times(load(table, at), shares[0]), load(table, at + point), shares[1])
    value = add_product(value, load(table, at + row), shares[2])
    return add_product(value, load(table, at + row + point), shares[3])


@kernel
def bin_modes(mesh: Placement, x: Floats, y: Floats, z: Floats, q: Floats, sums: NDArray) -> None:
    """Add the particles that are on the mesh to the sums."""
    block = new_block(sums)
    for start in range(0, len(x), BLOCK):
        part = slice(start, start + BLOCK)
        place_block(mesh, x[part], y[part], z[part], sums, block)
        charges = q[part]
        for n in range(len(charges)):
            block[1][slot(CHARGE, n)] = charges[n]
        scatter_block(block, len(charges), sums, (x[part], y[part], z[part]))


@kernel
def gather_modes(
    mesh: Placement, table: NDArray, x: Floats, y: Floats, z: Floats, out: Floats
) -> int:
    """Interpolate a `vector_table` to the particles, and count those off the mesh.

    `out` is (4, n): the vector, which is zero off the mesh, and 1 on the mesh or 0 off it.
    """
    block = new_block(table)
    outside = 0
    for start in range(0, len(x), BLOCK):
        part, count = slice(start, start + BLOCK), min(BLOCK, len(x) - start)
        outside += place_block(mesh, x[part], y[part], z[part], table, block)
        gather_block(block, count, table, (x[part], y[part], z[part]))
        for k in range(4):
            source, target = block[1][BLOCK * (VECTOR + k if k < 3 else ON_MESH) :], out[k, part]
            for n in range(count):
                target[n] = source[n]
    return outside
