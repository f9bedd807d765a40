"""Particles to the azimuthal modes of a mesh, and modes back to particles.

Each point of the mesh holds its modes in vectors of eight lanes. The first stands for 1, a spare,
cos θ, sin θ, … sin 3θ, and each further one is the last turned by 4θ. The kernels work in the
precision of their sums or table. Their `streams` are the slices of doubles that the block came
from: what follows those is fetched while the memory bus is idle.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from ..arrays import Floats, as_columns, plain
from ..grid import Grid
from ..jit import chunks, inline, kernel
from .binning import close_period
from .placement import (
    BLOCK,
    COS,
    FREE,
    ON_MESH,
    SIN,
    Affine,
    Block,
    Placement,
    column_count,
    corner_shares,
    new_block,
    place_block,
    slot,
    with_period,
)
from .scratch import aligned_zeros
from .vectors import LINE, add_to, butterfly, lanes, load, prefetch, vector

_LANES = 8
_COS2, _SIN2, _COS3, _SIN3, VALUE = range(FREE, FREE + 5)  # VALUE is q, or three rows of a vector


class ModeSums:
    """The charge of particles in the modes m < `modes` of a grid. `values` add up over ranks.

    The grid is in metres, or in the coordinates that `own` gives.
    """

    def __init__(
        self, grid: Grid, modes: int, own: Affine | None = None, dtype: DTypeLike = float
    ) -> None:
        self._grid, self._modes = grid, modes
        self.placement = Placement.of(grid, own)
        width = _LANES * math.ceil(2 * modes / _LANES)
        self.values = aligned_zeros((grid.nr, column_count(grid), width), dtype)

    def add(
        self, x: ArrayLike, y: ArrayLike, z: ArrayLike, q: ArrayLike, scale: float = 1.0
    ) -> "ModeSums":
        """Bin those on the mesh of finite positions in m with the charges q·scale, each (n,)."""
        columns = as_columns(x=x, y=y, z=z, q=q)
        for part in chunks(len(columns[0])):
            xs, ys, zs, qs = (plain(column[part]) for column in columns)
            _bin(self.placement, xs, ys, zs, qs, float(scale), self.values)
        return self

    def charges(self, unit: float = 1.0) -> tuple[Floats, Floats]:
        """The components of the charge in C, (2·modes − 1, nr, nz), and Σq² in C², (nr, nz).

        The charges were given in multiples of `unit`, C.
        """
        grid, sums = self._grid, np.empty((2 * self._modes, *self.values.shape[:2]))
        _unpack(self.values, unit, sums)
        if grid.periodic_z:
            close_period(sums, grid)
        if grid.centering[0] == "node":
            sums[2:, 0] = 0
        return sums[1:, :, : grid.nz], sums[0, :, : grid.nz]


class VectorField:
    """A field that particles gather, from the modes of its x, y and z components.

    `components` is (3, 2·modes − 1, nr, nz), and is multiplied by the matrix `turn` if that is
    given. The grid is in metres, or in the coordinates that `own` gives.
    """

    def __init__(
        self,
        components: Floats,
        grid: Grid,
        own: Affine | None = None,
        dtype: DTypeLike = float,
        turn: Floats | None = None,
    ) -> None:
        self.placement = Placement.of(grid, own)
        vectors = components.shape[1] // _LANES + 1
        self.table = aligned_zeros((grid.nr, column_count(grid), vectors, 3, _LANES), dtype)
        turn = np.eye(3) if turn is None else np.ascontiguousarray(turn)
        _pack(with_period(components, grid), turn, self.table)

    def __call__(self, x: Floats, y: Floats, z: Floats) -> Floats:
        """The vector at positions in m, (n,), and then 1 on the mesh: (4, n), and zero off it."""
        values = np.empty((4, len(x)))
        _interpolate(self.placement, self.table, plain(x), plain(y), plain(z), values)
        return values


@kernel
def _unpack(sums: NDArray, unit: float, unpacked: Floats) -> None:
    for i in range(sums.shape[0]):
        for lane in range(len(unpacked)):
            # The mean of cos² is ½. The spare lane holds q², which comes first here.
            row, factor = (lane, 2 * unit) if lane > 1 else (1 - lane, unit ** (1 + lane))
            for j in range(sums.shape[1]):
                unpacked[row, i, j] = factor * sums[i, j, lane]


@kernel
def _pack(components: Floats, turn: Floats, table: NDArray) -> None:
    for i in range(table.shape[0]):
        for k in range(components.shape[1]):
            which, lane = np.uint64((k + 1) // _LANES), np.uint64((k + (k > 0)) % _LANES)
            x, y, z = components[0, k, i], components[1, k, i], components[2, k, i]
            for axis in range(3):
                a, b, c = turn[axis, 0], turn[axis, 1], turn[axis, 2]
                for j in range(table.shape[1]):
                    table[i, j, which, axis, lane] = a * x[j] + b * y[j] + c * z[j]


@kernel
def _bin(
    mesh: Placement, x: Floats, y: Floats, z: Floats, q: Floats, scale: float, sums: NDArray
) -> None:
    block = _, rows = new_block(sums)
    for start in range(0, len(x), BLOCK):
        part = slice(start, start + BLOCK)
        xs, ys, zs, qs = x[part], y[part], z[part], q[part]
        place_block(mesh, xs, ys, zs, block)
        for n in range(len(qs)):
            rows[slot(VALUE, n)] = scale * qs[n]
        scatter_block(block, len(qs), sums, (xs, ys, zs, qs))


@kernel
def _interpolate(
    mesh: Placement, table: NDArray, x: Floats, y: Floats, z: Floats, out: Floats
) -> None:
    block = _, rows = new_block(table)
    for start in range(0, len(x), BLOCK):
        part = slice(start, start + BLOCK)
        xs, ys, zs = x[part], y[part], z[part]
        place_block(mesh, xs, ys, zs, block)
        gather_block(block, len(xs), table, (xs, ys, zs))
        for k, row in enumerate((VALUE, VALUE + 1, VALUE + 2, ON_MESH)):
            target = out[k, part]
            for n in range(len(xs)):
                target[n] = rows[slot(row, n)]


@kernel
def scatter_block(block: Block, count: int, sums: NDArray, streams: Any) -> None:
    """Share q, q², q·cos θ, q·sin θ, … among four points, with q from the row VALUE."""
    _multiply_angles(block[1], count)
    if sums.shape[2] == _LANES:  # the common case runs a third faster with this as a constant
        _scatter(block, count, sums, _LANES, streams)
    else:
        _scatter(block, count, sums, sums.shape[2], streams)


@inline
def _scatter(block: Block, count: int, sums: NDArray, point: int, streams: Any) -> None:
    cells, rows = block
    row = sums.shape[1] * point
    for n in range(count):
        if n % LINE == 0:
            prefetch(streams, BLOCK + n)
        at, shares, q = cells[np.uint64(n)] * point, corner_shares(rows, n), rows[slot(VALUE, n)]
        _share(sums, at, point, row, _harmonics(rows, n, q) * q, shares)
        value = _harmonics(rows, n, rows.dtype.type(0)) * q
        for lane in range(_LANES, point, _LANES):
            value = _turned(value, rows, n)
            _share(sums, at + lane, point, row, value, shares)


@inline
def _share(sums: NDArray, at: int, point: int, row: int, value: Any, shares: Any) -> None:
    add_to(sums, at, value * shares[0])
    add_to(sums, at + point, value * shares[1])
    add_to(sums, at + row, value * shares[2])
    add_to(sums, at + row + point, value * shares[3])


@kernel
def gather_block(block: Block, count: int, table: NDArray, streams: Any) -> None:
    """Interpolate the table of a `VectorField` into three rows from VALUE on."""
    _multiply_angles(block[1], count)
    if table.shape[2] == 1:
        _gather(block, count, table, 1, streams)
    else:
        _gather(block, count, table, table.shape[2], streams)


@inline
def _gather(block: Block, count: int, table: NDArray, vectors: int, streams: Any) -> None:
    cells, rows = block
    point = vectors * 3 * _LANES
    row = table.shape[1] * point
    for n in range(count):
        if n % LINE == 0:
            prefetch(streams, BLOCK + n)
        at, shares = cells[np.uint64(n)] * point, corner_shares(rows, n)
        harmonics = _harmonics(rows, n, rows.dtype.type(0))
        x = harmonics * _mixed(table, at, point, row, shares)
        y = harmonics * _mixed(table, at + _LANES, point, row, shares)
        z = harmonics * _mixed(table, at + 2 * _LANES, point, row, shares)
        for _ in range(1, vectors):
            harmonics, at = _turned(harmonics, rows, n), at + 3 * _LANES
            x = x + harmonics * _mixed(table, at, point, row, shares)
            y = y + harmonics * _mixed(table, at + _LANES, point, row, shares)
            z = z + harmonics * _mixed(table, at + 2 * _LANES, point, row, shares)
        rows[slot(VALUE, n)], rows[slot(VALUE + 1, n)], rows[slot(VALUE + 2, n)] = _totals(x, y, z)


@inline
def _mixed(table: NDArray, at: int, point: int, row: int, shares: Any) -> Any:
    inner = load(table, at, _LANES) * shares[0] + load(table, at + point, _LANES) * shares[1]
    at += row
    return inner + load(table, at, _LANES) * shares[2] + load(table, at + point, _LANES) * shares[3]


@inline
def _totals(x: Any, y: Any, z: Any) -> Any:
    """The sums over the lanes of three vectors, which are quicker to find together."""
    xy, zz = butterfly(x, y, 4), butterfly(z, z, 4)
    quarters = butterfly(xy[0] + xy[1], zz[0] + zz[1], 2)
    pairs = quarters[0] + quarters[1]
    sums = lanes(pairs + butterfly(pairs, pairs, 1)[1])
    return sums[0], sums[4], sums[2]


@inline
def _multiply_angles(rows: NDArray, count: int) -> None:
    for n in range(count):
        cos, sin = rows[slot(COS, n)], rows[slot(SIN, n)]
        cos2, sin2 = cos * cos - sin * sin, (sin + sin) * cos
        rows[slot(_COS2, n)], rows[slot(_SIN2, n)] = cos2, sin2
        rows[slot(_COS3, n)] = cos2 * cos - sin2 * sin
        rows[slot(_SIN3, n)] = sin2 * cos + cos2 * sin


@inline
def _harmonics(rows: NDArray, n: int, spare: float) -> Any:
    """1, the spare, cos θ, sin θ, … sin 3θ."""
    low = rows.dtype.type(1), spare, rows[slot(COS, n)], rows[slot(SIN, n)]
    high = rows[slot(_COS2, n)], rows[slot(_SIN2, n)], rows[slot(_COS3, n)], rows[slot(_SIN3, n)]
    return vector(low + high)


@inline
def _turned(pairs: Any, rows: NDArray, n: int) -> Any:
    """Four pairs of cos mθ and sin mθ, each for m + 4."""
    cos2, sin2 = rows[slot(_COS2, n)], rows[slot(_SIN2, n)]
    cos, sin = cos2 * cos2 - sin2 * sin2, (sin2 + sin2) * cos2
    v = lanes(pairs)
    swapped = vector((v[1], v[0], v[3], v[2], v[5], v[4], v[7], v[6]))
    return pairs * cos + swapped * vector((-sin, sin, -sin, sin, -sin, sin, -sin, sin))
