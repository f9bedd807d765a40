"""Azimuthal modes on an r–z mesh: particles to modes, and modes back to particles.

A quantity with the modes m = 0 … M has 2M + 1 real components, in openPMD's order:
f(θ) = f[0] + Σ (f[2m − 1]·cos mθ + f[2m]·sin mθ).
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..arrays import Floats, as_columns, plain
from ..grid import Grid
from ..jit import inline, kernel
from .lanes import LANES, add_scaled, lane, load, pack, store

# Few enough particles for their cells and harmonics to stay in the first-level cache.
BLOCK = 128
_SLICE = 2**15  # particles converted to float64 at a time


class Placement(NamedTuple):
    """A Grid in a form that kernels accept, and the affine map from particles onto it.

    The mesh sees (xx·Δx + xy·Δy, xy·Δx + yy·Δy, zz·Δz), with Δ measured from (x, y, z).
    """

    r_max: float
    z_min: float
    z_max: float
    dr: float
    dz: float
    r_offset: float
    z_offset: float
    nr: int
    nz: int
    periodic_z: bool
    x: float = 0.0
    y: float = 0.0
    z: float = 0.0
    xx: float = 1.0
    xy: float = 0.0
    yy: float = 1.0
    zz: float = 1.0

    @classmethod
    def of(cls, grid: Grid, *affine: float) -> "Placement":
        """`affine` are the last fields, from x on."""
        sizes = (grid.r_max, grid.z_min, grid.z_max, grid.dr, grid.dz, *grid.offsets)
        return cls(*sizes, grid.nr, grid.nz, grid.periodic_z, *map(float, affine))


def orders(components: int) -> NDArray[np.intp]:
    """The m of each component: 0, 1, 1, 2, 2, …"""
    return (np.arange(components) + 1) // 2


def harmonics(angles: Floats, components: int) -> Floats:
    """1, cos θ, sin θ, cos 2θ, … at the angles, (components, angles)."""
    quarter_turns = np.maximum(np.arange(components) - 1, 0) % 2
    return np.cos(np.outer(orders(components), angles) - np.pi / 2 * quarter_turns[:, None])


def radial_couplings(grid: Grid, m: int) -> tuple[Floats, Floats]:
    """The finite-volume form of −∇⊥² for mode m, times each point's area.

    Return the couplings between neighbours, (nr − 1,), and the m²/r² term, (nr,). They keep the
    parabola of a uniform beam exact, and r^m for m = 1 and 2. A mode m > 0 is zero at a node on
    the axis, which the caller leaves out.
    """
    r = grid.r / grid.dr
    if m == 0:
        return 4 * np.cumsum(grid.areas[:-1]) / np.diff(grid.r**2), np.zeros(grid.nr)
    centrifugal = 2 * np.pi * m**2 / np.maximum(r, 0.5)
    centrifugal[-1] *= 0.5 + grid.offsets[0]
    return np.pi * (r[1:] + r[:-1]), centrifugal


def aligned_zeros(*shape: int) -> Floats:
    """Zeros that start on a cache line, so that no four-wide access straddles two."""
    size = math.prod(shape)
    memory = np.zeros(size + 8)
    start = -memory.ctypes.data // memory.itemsize % 8
    return memory[start : start + size].reshape(shape)


def new_mode_sums(grid: Grid, modes: int) -> Floats:
    """Zeroed sums for `bin_modes`, (nr, nz, slots). They add over chunks and ranks."""
    return aligned_zeros(grid.nr, grid.nz, LANES * math.ceil(2 * modes / LANES))


def binned_modes(
    x: ArrayLike, y: ArrayLike, z: ArrayLike, q: ArrayLike, grid: Grid, modes: int, scale: float
) -> Floats:
    """The sums of `bin_modes` for finite positions in m and charges q·scale in C, each (n,)."""
    columns, sums = as_columns(x=x, y=y, z=z, q=q), new_mode_sums(grid, modes)
    for start in range(0, len(columns[0]), _SLICE):
        xs, ys, zs, qs = (plain(column[start : start + _SLICE]) for column in columns)
        bin_modes(Placement.of(grid), xs, ys, zs, qs * scale, sums)
    return sums


def mode_charges(sums: Floats, grid: Grid, modes: int) -> tuple[Floats, Floats]:
    """The components of the charge in C, (2·modes − 1, nr, nz), and Σq² in C², (nr, nz)."""
    slots = _slots_first(sums, 2 * modes)
    if grid.periodic_z and grid.z_period < grid.nz:  # the end nodes are one point
        slots[..., 0] = slots[..., -1] = (slots[..., 0] + slots[..., -1]) / 2
    if grid.centering[0] == "node":
        slots[2:, 0] = 0
    return slots[1:], slots[0]


@kernel
def _slots_first(sums: Floats, count: int) -> Floats:
    slots = np.empty((count, sums.shape[0], sums.shape[1]))
    for i in range(sums.shape[0]):
        for slot in range(count):
            factor = 1.0 if slot < 2 else 2.0  # the mean of cos² is ½
            for j in range(sums.shape[1]):
                slots[slot, i, j] = factor * sums[i, j, slot]
    return slots


@inline
def locate(mesh: Placement, r: float, z: float) -> tuple[bool, float, float, float, float]:
    """Whether (r, z) is on the mesh; its cell's two inner points, flattened; its two fractions."""
    length = mesh.z_max - mesh.z_min
    wraps = mesh.periodic_z and mesh.z_offset > 0
    along = z - mesh.z_min
    along -= length * np.floor(along / length) if mesh.periodic_z else 0.0
    inside = (mesh.periodic_z | ((z >= mesh.z_min) & (z <= mesh.z_max))) & (r <= mesh.r_max)
    u, v = r / mesh.dr - mesh.r_offset, along / mesh.dz - mesh.z_offset
    v += mesh.nz if wraps & (v < 0) else 0.0
    # Written so that NaN lands on the mesh too.
    u = min(u if u > 0.0 else 0.0, mesh.nr - 1.0)
    v = min(v if v > 0.0 else 0.0, mesh.nz - 1.0 + wraps)
    i, j = min(np.floor(u), mesh.nr - 2.0), min(np.floor(v), mesh.nz - 2.0 + wraps)
    return inside, i * mesh.nz + j, i * mesh.nz + (j + 1 if j + 1 < mesh.nz else 0.0), u - i, v - j


@inline
def new_block(components: int) -> tuple[Any, Floats, Floats]:
    """Room for a block's cells, the shares of their corners, and the harmonics from row 1 on."""
    basis = np.zeros((max(components + 1, 4), BLOCK))
    return np.empty((2, BLOCK), np.int32), np.empty((4, BLOCK)), basis


@kernel
def place_block(mesh: Placement, x: Floats, y: Floats, z: Floats, block: Any) -> None:
    """Fill the block for these particles. Row 1 of the harmonics is 1 on the mesh and 0 off it."""
    cells, shares, basis = block
    left, right, on_mesh, cos, sin = cells[0], cells[1], basis[1], basis[2], basis[3]
    radii, heights, across, along = shares[0], shares[1], shares[2], shares[3]
    # Mode m falls as r^m between the first cell centre and the axis.
    first = max(mesh.r_offset, 1e-100) * mesh.dr
    # Each loop writes few arrays, or LLVM gives up checking that they do not overlap.
    for n in range(len(x)):
        dx, dy = x[n] - mesh.x, y[n] - mesh.y
        a, b = mesh.xx * dx + mesh.xy * dy, mesh.xy * dx + mesh.yy * dy
        r = math.sqrt(a * a + b * b)
        per_r = 1 / max(r, first)
        radii[n], cos[n], sin[n] = r, a * per_r, b * per_r
    for n in range(len(x)):
        inside, low, high, f, g = locate(mesh, radii[n], mesh.zz * (z[n] - mesh.z))
        left[n], right[n] = np.int32(low), np.int32(high)
        on_mesh[n], across[n], along[n] = inside, f, g
    for n in range(len(x)):
        f, g = across[n], along[n]
        inner, outer = on_mesh[n] * (1 - f), on_mesh[n] * f
        radii[n], heights[n] = inner * (1 - g), inner * g
        across[n], along[n] = outer * (1 - g), outer * g
    for row in range(4, len(basis), 2):
        last_cos, last_sin = basis[row - 2], basis[row - 1]
        next_cos, next_sin = basis[row], basis[row + 1]
        for n in range(len(x)):
            a, b = last_cos[n], last_sin[n]
            next_cos[n], next_sin[n] = a * cos[n] - b * sin[n], b * cos[n] + a * sin[n]


@kernel
def bin_modes(mesh: Placement, x: Floats, y: Floats, z: Floats, q: Floats, sums: Floats) -> None:
    """Share q², q, q·cos θ, q·sin θ, … of the particles on the mesh among their four points."""
    slots = sums.shape[2]
    row = mesh.nz * slots
    block = cells, shares, basis = new_block(slots - 1)
    for start in range(0, len(x), BLOCK):
        part = slice(start, start + BLOCK)
        place_block(mesh, x[part], y[part], z[part], block)
        charges = q[part]
        for n in range(len(charges)):
            basis[0, n] = charges[n]
        for n in range(len(charges)):
            left, right = cells[0, n] * slots, cells[1, n] * slots
            a, b = charges[n] * shares[0, n], charges[n] * shares[1, n]
            c, d = charges[n] * shares[2, n], charges[n] * shares[3, n]
            for group in range(slots // LANES):
                k = LANES * group
                value = pack(basis[k, n], basis[k + 1, n], basis[k + 2, n], basis[k + 3, n])
                _add(sums, left + k, value, a)
                _add(sums, right + k, value, b)
                _add(sums, left + row + k, value, c)
                _add(sums, right + row + k, value, d)


@inline
def _add(sums: Floats, offset: int, value: Any, factor: float) -> None:
    store(sums, offset, add_scaled(load(sums, offset), value, factor))


def cartesian(radial: Floats, azimuthal: Floats, axial: Floats) -> Floats:
    """The modes of x, y and z components, (3, components + 2, …), from those of r, θ and z."""
    count = len(radial) + 2
    angles = 2 * np.pi * np.arange(count) / count
    values = harmonics(angles, count)
    analysis = np.linalg.inv(values.T)
    cos, sin, one = (analysis @ (values[:-2] * factor).T for factor in (values[1], values[2], 1))
    turn = np.block([[cos, -sin, 0 * one], [sin, cos, 0 * one], [0 * one, 0 * one, one]])
    stacked = np.concatenate([radial, azimuthal, axial])
    return (turn @ stacked.reshape(len(stacked), -1)).reshape(3, count, *radial.shape[1:])


def vector_table(components: Floats) -> Floats:
    """The modes of x, y and z components, (3, components, nr, nz), packed for `gather_modes`."""
    table = aligned_zeros(*components.shape[2:], components.shape[1], LANES)
    _interleave(np.ascontiguousarray(components), table)
    return table


@kernel
def _interleave(components: Floats, table: Floats) -> None:
    nr, nz, count = table.shape[:3]
    for i in range(nr):
        for k in range(count):
            x, y, z = components[0, k, i], components[1, k, i], components[2, k, i]
            for j in range(nz):
                store(table, ((i * nz + j) * count + k) * LANES, pack(x[j], y[j], z[j], 0.0))


@kernel
def gather_modes(
    mesh: Placement, table: Floats, x: Floats, y: Floats, z: Floats, out: Floats
) -> int:
    """Interpolate a `vector_table` to the particles, and count those off the mesh.

    `out` is (4, n): the vector, which is zero off the mesh, and 1 on the mesh or 0 off it.
    """
    count = table.shape[2]
    point = count * LANES
    row = mesh.nz * point
    block = cells, shares, basis = new_block(count)
    zero = pack(0.0, 0.0, 0.0, 0.0)
    on_mesh = 0.0
    for start in range(0, len(x), BLOCK):
        part = slice(start, start + BLOCK)
        place_block(mesh, x[part], y[part], z[part], block)
        out_x, out_y, out_z, flags = out[0, part], out[1, part], out[2, part], out[3, part]
        for n in range(len(x[part])):
            flags[n] = basis[1, n]
            on_mesh += basis[1, n]
        for n in range(len(x[part])):
            left, right = cells[0, n] * point, cells[1, n] * point
            a = b = c = d = zero
            for k in range(count):
                harmonic = basis[k + 1, n]
                a = add_scaled(a, load(table, left + LANES * k), harmonic)
                b = add_scaled(b, load(table, right + LANES * k), harmonic)
                c = add_scaled(c, load(table, left + row + LANES * k), harmonic)
                d = add_scaled(d, load(table, right + row + LANES * k), harmonic)
            value = add_scaled(add_scaled(zero, a, shares[0, n]), b, shares[1, n])
            value = add_scaled(add_scaled(value, c, shares[2, n]), d, shares[3, n])
            out_x[n], out_y[n], out_z[n] = lane(value, 0), lane(value, 1), lane(value, 2)
    return len(x) - int(on_mesh)
