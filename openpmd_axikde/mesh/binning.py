"""Particles to charge on the r–z mesh: the only step whose cost grows with the particle count.

This is the mode m = 0 alone. `azimuthal` bins more modes, and takes over twice as long.
"""

import math
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..arrays import Floats, as_columns, plain, require_finite
from ..grid import Grid
from ..jit import chunks, equal_chunks, inline, kernel, parallel_map
from .lattices import even_picks, lattice_steps
from .scatter import BLOCK, new_block, new_sums, place, scatter, unpacked

_SLICE = 2**16  # particles converted to float64 at a time; also the least that is worth a thread
_PARTICLES_A_POINT = 16  # below this, a private mesh costs more than its thread gains
_MAX_TASKS = 64
_MAX_CHARGE = 1e100  # its square must not overflow
_GLANCE, _SUSPECT = 128, 6  # particles in a first look for a lattice, and repeats that suggest one
_HASH = 0x9E3779B97F4A7C15  # 2⁶⁴ over the golden ratio, for Knuth's multiplicative hashing


@dataclass(frozen=True, eq=False)
class Binned:
    """Charge on the mesh before smoothing. It adds up over chunks, species and MPI ranks."""

    grid: Grid
    sums: Floats  # (2, nr, nz): Σq in C and Σq² in C², shared among the points
    count: int = 0  # particles inside the mesh
    outside_count: int = 0
    outside_charge: float = 0.0  # C
    positive: float = 0.0  # C on the mesh from particles of each sign
    negative: float = 0.0
    # Σ|q|·(x, y, x², xy, y²) over the particles inside, in C and m
    moments: Floats = field(default_factory=lambda: np.zeros(5))
    lattice: tuple[float, float] | None = None  # its steps in r and z, m, if the particles form one

    @classmethod
    def empty(cls, grid: Grid) -> "Binned":
        return cls(grid, np.zeros((2, *grid.shape)))

    @property
    def charge(self) -> Floats:
        """The charge of each point, C, (nr, nz)."""
        return self.sums[0]

    @property
    def squares(self) -> Floats:
        """Σq² of each point, which is its shot noise, C², (nr, nz)."""
        return self.sums[1]

    @property
    def rho(self) -> Floats:
        """The unsmoothed density, C/m³, (nr, nz)."""
        return self.charge / self.grid.volumes

    @property
    def sign(self) -> int:
        """+1 or −1 where all charges have that sign, else 0."""
        return int(self.positive > 0) - int(self.negative < 0)

    @cached_property
    def effective_count(self) -> float:
        """The number of equal particles that would have the same relative noise."""
        noise = self.squares.sum()
        return float((self.positive - self.negative) ** 2 / noise) if noise else 0.0

    def __add__(self, other: "Binned") -> "Binned":
        return Binned(
            self.grid,
            self.sums + other.sums,
            self.count + other.count,
            self.outside_count + other.outside_count,
            self.outside_charge + other.outside_charge,
            self.positive + other.positive,
            self.negative + other.negative,
            self.moments + other.moments,
            max(filter(None, (self.lattice, other.lattice)), default=None),
        )


def bin_particles(
    x: ArrayLike,
    y: ArrayLike | None,
    z: ArrayLike,
    q: ArrayLike,
    grid: Grid,
    scale: float = 1.0,
    nearest: bool = False,
    find_lattice: bool = True,
) -> Binned:
    """Share each charge q·scale linearly among its four nearest points, or give it to the nearest.

    x, y and z are in m and q·scale in C, each (n,) or a number. Without y, x is the radius.
    With `find_lattice` the result also says whether the particles form one.
    """
    columns = as_columns(x=x, y=0.0 if y is None else y, z=z, q=q)
    total, mesh = len(columns[0]), _mesh_of(grid)
    direct = all(c.dtype == np.float64 and c.flags.c_contiguous for c in columns)

    def task(span: slice) -> tuple[Floats, Floats]:
        count, tallies = span.stop - span.start, np.zeros(10)  # those of `_bin`, and lattice hints
        sums = new_sums(grid.nr, grid.nz + grid.periodic_z, count, "binning")
        for part in [slice(None)] if direct else chunks(count, _SLICE):
            xs, ys, zs, qs = [plain(column[span][part]) for column in columns]
            _bin(xs, ys, zs, qs, float(scale), mesh, nearest, sums, tallies)
            tallies[9] += find_lattice and _may_be_lattice(xs, ys, zs, even_picks(len(xs), _GLANCE))
        return unpacked(sums), tallies

    # The split depends on the input alone, so any number of threads gives the same bits.
    # It grows as the square root of the count, so that the private meshes stay a small cost.
    worth = total // max(_SLICE, _PARTICLES_A_POINT * grid.nr * grid.nz)
    spans = equal_chunks(total, min(worth, 1.6 * math.sqrt(worth), _MAX_TASKS))
    (sums, tallies), *others = parallel_map(task, spans)
    for more_sums, more_tallies in others:
        with np.errstate(invalid="ignore"):  # infinite charges are reported below
            sums += more_sums
            tallies += more_tallies

    positive, negative, outside, outside_charge = tallies[:4].tolist()
    if not (math.isfinite(outside_charge) and positive - negative < _MAX_CHARGE):
        require_finite(**dict(zip("xyzq", columns, strict=True)), scale=scale)
        raise ValueError(f"the charges add up to more than {_MAX_CHARGE:g}, or a value overflows")
    if grid.periodic_z:
        close_period(sums, grid)
    return Binned(
        grid,
        np.ascontiguousarray(sums[..., : grid.nz]),
        total - int(outside),
        int(outside),
        outside_charge,
        positive,
        negative,
        tallies[4:9],
        lattice_steps(*columns[:3]) if tallies[9] else None,
    )


def on_mesh(squared_radius: Floats, z: Floats, grid: Grid) -> NDArray[np.bool_]:
    """Which particles `bin_particles` keeps, from x² + y² in m² and z in m, each (n,)."""
    return _is_inside.py_func(squared_radius, z, _mesh_of(grid))  # type: ignore[attr-defined]


def particles_inside(
    x: ArrayLike, y: ArrayLike | None, z: ArrayLike, q: ArrayLike, grid: Grid
) -> tuple[Floats, Floats, Floats]:
    """r (m), z (m) and q of the particles that `bin_particles` keeps; z is wrapped if periodic."""
    x, y, z, q = (c.astype(float) for c in as_columns(x=x, y=0.0 if y is None else y, z=z, q=q))
    square = x * x + y * y
    inside = on_mesh(square, z, grid)
    if grid.periodic_z:
        z = grid.z_min + (z - grid.z_min) % (grid.z_max - grid.z_min)
    return np.minimum(np.sqrt(square[inside]), grid.r_max), z[inside], q[inside]


class _Mesh(NamedTuple):
    """A Grid, in a form that kernels accept."""

    most_square: float  # the limits of x² + y² and of z
    least_z: float
    most_z: float
    z_min: float
    per_dr: float
    per_dz: float
    r_offset: float
    z_offset: float
    period: float  # in steps; 0 for none


@lru_cache(maxsize=8)
def _mesh_of(grid: Grid) -> _Mesh:
    # The slack keeps a particle at r_max inside, however its radius was rounded.
    most_square = grid.r_max**2 * (1 + 6 * math.ulp(1.0))
    z_limits = (-1e300, 1e300) if grid.periodic_z else (grid.z_min, grid.z_max)
    steps, period = (1 / grid.dr, 1 / grid.dz), float(grid.z_period * grid.periodic_z)
    return _Mesh(most_square, *z_limits, grid.z_min, *steps, *grid.offsets, period)


def close_period(sums: Floats, grid: Grid) -> None:
    """Join the columns of a periodic mesh at z_min and one period on, which are one point."""
    sums[..., 0] += sums[..., grid.z_period]
    if grid.z_period < grid.nz:  # both end nodes are this point, and each has half its volume
        sums[..., 0] /= 2
        sums[..., grid.z_period] = sums[..., 0]


@kernel
def _may_be_lattice(x: Floats, y: Floats, z: Floats, picks: NDArray[np.intp]) -> bool:
    """Whether several of these particles repeat an r, or several a z, by a hash table for each."""
    seen, repeats = np.full((2, 512), np.nan), np.zeros(2, np.intp)
    for k in picks:
        square = np.float64(x[k] * x[k] + y[k] * y[k]).view(np.int64) >> 33  # six digits of r²
        for axis, value in enumerate((np.float64(square), z[k])):
            slot = np.float64(value).view(np.uint64) * np.uint64(_HASH) >> np.uint64(55)
            repeats[axis] += seen[axis, slot] == value
            seen[axis, slot] = value
    return max(repeats[0], repeats[1]) >= _SUSPECT


@inline
def _is_inside(square: Any, z: Any, mesh: _Mesh) -> Any:
    return (square <= mesh.most_square) & (z >= mesh.least_z) & (z <= mesh.most_z)


@kernel
def _bin(
    x: Floats,
    y: Floats,
    z: Floats,
    q: Floats,
    scale: float,
    mesh: _Mesh,
    nearest: bool,
    sums: Floats,
    tallies: Floats,
) -> None:
    """Add to `sums`, and to `tallies` the positive and the negative charge; the count and charge
    outside, which is NaN if any input is not finite; and the moments."""
    _, _, _, z_min, per_dr, per_dz, r_offset, z_offset, period = mesh
    block = new_block()
    rows, columns, kept = block[1][0], block[1][1], block[1][2]
    total = size = outside = outside_charge = 0.0
    x_sum = y_sum = xx_sum = xy_sum = yy_sum = 0.0
    for start in range(0, len(x), BLOCK):
        part = slice(start, start + BLOCK)
        xs, ys, zs, qs = x[part], y[part], z[part], q[part]
        left_out = 0.0
        for k in range(len(xs)):
            square = xs[k] * xs[k] + ys[k] * ys[k]
            inside = _is_inside(square, zs[k], mesh)
            charge = qs[k] * (scale if inside else 0.0)
            qx, qy = abs(charge) * xs[k], abs(charge) * ys[k]
            left_out += 0.0 if inside else 1.0
            total, size = total + charge, size + abs(charge)
            x_sum, y_sum = x_sum + qx, y_sum + qy
            xx_sum, xy_sum, yy_sum = xx_sum + qx * xs[k], xy_sum + qx * ys[k], yy_sum + qy * ys[k]
            rows[k], kept[k] = np.sqrt(square) * per_dr - r_offset, charge
            columns[k] = (zs[k] - z_min) * per_dz - z_offset
        outside += left_out
        if left_out:
            for k in range(len(xs)):
                nan_unless_finite = 0.0 * (xs[k] + ys[k] + zs[k])
                outside_charge += (0.0 if kept[k] else qs[k] * scale) + nan_unless_finite
        if period:
            for k in range(len(xs)):
                columns[k] -= period * np.floor(columns[k] / period)
        if nearest:
            for k in range(len(xs)):
                rows[k], columns[k] = np.floor(rows[k] + 0.5), np.floor(columns[k] + 0.5)
        for k in range(len(xs)):
            place(block, k, sums, rows[k], columns[k], kept[k])
        scatter(block, len(xs), sums, (xs, ys, zs, qs))
    moments = x_sum, y_sum, xx_sum, xy_sum, yy_sum
    found = (size + total) / 2, (total - size) / 2, outside, outside_charge, *moments
    for k in range(len(found)):
        tallies[k] += found[k]
