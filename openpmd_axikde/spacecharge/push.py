"""Kernels that interpolate axisymmetric fields to particles, and advance momenta."""

import math
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Floats, as_columns, require_finite
from ..constants import c
from ..jit import inline, kernel

Triple = tuple[Floats, ...]

# Few enough particles for their fields to stay in the first-level cache until they are pushed.
_BLOCK = 512


def checked_momenta(**momenta: Any) -> None:
    """Raise ValueError unless px, py and pz can be changed in place."""
    for name, array in momenta.items():
        if not (isinstance(array, np.ndarray) and array.ndim and array.dtype.kind == "f"):
            raise ValueError(f"{name} is changed in place, so it must be an array of floats")
        if not array.flags.writeable:
            raise ValueError(f"{name} is changed in place, but it is read-only")
    px, py, pz = momenta.values()
    if np.shares_memory(px, py) or np.shares_memory(px, pz) or np.shares_memory(py, pz):
        raise ValueError("px, py and pz are changed in place, so they must be separate arrays")


def checked_numbers(**numbers: Any) -> None:
    """Raise ValueError unless each is one finite number, and the mass is positive."""
    for name, number in numbers.items():
        if np.ndim(number) or not math.isfinite(number):
            raise ValueError(f"{name} must be one finite number, not {number!r}")
    if numbers.get("mass", 1) <= 0:
        raise ValueError(f"mass must be positive, not {numbers['mass']}")


def finite_columns(**named: Any) -> list[Floats]:
    """`as_columns`, and an error that names any NaN or infinity."""
    columns = as_columns(**named)
    with np.errstate(over="ignore", invalid="ignore"):
        if not math.isfinite(sum(_total(column) for column in columns)):
            require_finite(**dict(zip(named, columns, strict=True)))
    return columns


def _total(column: Floats) -> float:
    if column.dtype == np.float64 and column.flags.c_contiguous:
        return _sum(column)
    return float(column[: None if column.strides[0] else 1].sum())


@kernel
def _sum(column: Floats) -> float:
    total = 0.0
    for n in range(len(column)):
        total += column[n]
    return total


class Layout(NamedTuple):
    """A Grid, in a form that kernels accept."""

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


@kernel
def gather_chunk(grid: Layout, mesh: Triple, positions: Triple, out: Triple) -> int:
    """Fill `out` with the flattened Er, Ez and Btheta of `mesh`; count the particles outside."""
    x, y, z = positions
    length = grid.z_max - grid.z_min
    wraps = grid.periodic_z and grid.z_offset > 0
    corners = np.empty((2, _BLOCK), np.uint32)
    shares = np.empty((4, _BLOCK))
    outside = 0
    for start in range(0, len(x), _BLOCK):
        count = min(_BLOCK, len(x) - start)
        xs, ys, zs = x[start:], y[start:], z[start:]
        # Finding the cells is kept apart from reading them, so that it vectorises.
        for n in range(count):
            r = math.sqrt(xs[n] * xs[n] + ys[n] * ys[n])
            along = zs[n] - grid.z_min
            along -= length * np.floor(along / length) if grid.periodic_z else 0.0
            within = grid.periodic_z | ((zs[n] >= grid.z_min) & (zs[n] <= grid.z_max))
            inside = within & (r <= grid.r_max)
            outside += not inside

            u = min(max(r / grid.dr - grid.r_offset, 0.0), grid.nr - 1.0)
            v = along / grid.dz - grid.z_offset
            v += grid.nz if wraps & (v < 0) else 0.0
            v = min(max(v, 0.0), grid.nz - 1.0 + wraps)
            i = min(np.floor(u), grid.nr - 2.0)
            j = min(np.floor(v), grid.nz - 2.0 + wraps)
            corners[0, n] = np.int32(i * grid.nz + j)
            corners[1, n] = np.int32(i * grid.nz + (j + 1 if j + 1 < grid.nz else 0.0))
            shares[0, n] = u - i
            shares[1, n] = v - j
            shares[2, n] = inside
            # Er and Btheta fall to zero between the first cell centre and the axis.
            first = grid.r_offset * grid.dr
            shares[3, n] = inside * (r / first if r < first else 1.0)
        er, ez, bt = out[0][start:], out[1][start:], out[2][start:]
        row = np.uint32(grid.nz)
        for n in range(count):
            cell = corners[0, n], corners[1, n], row, shares[0, n], shares[1, n]
            er[n] = shares[3, n] * _bilinear(mesh[0], cell)
            ez[n] = shares[2, n] * _bilinear(mesh[1], cell)
            bt[n] = shares[3, n] * _bilinear(mesh[2], cell)
    return outside


@inline
def _bilinear(values: Floats, cell: tuple) -> float:
    left, right, row, f, g = cell
    inner = values[left] + g * (values[right] - values[left])
    outer = values[left + row] + g * (values[right + row] - values[left + row])
    return inner + f * (outer - inner)


@kernel
def kick_chunk(
    grid: Layout, mesh: Triple, positions: Triple, momenta: Triple, impulse: float, mc: float
) -> int:
    """`push` in the axisymmetric fields of `mesh`; count the particles outside."""
    fields = er, ez, bt = np.empty(_BLOCK), np.empty(_BLOCK), np.empty(_BLOCK)
    electric, magnetic = impulse / mc, impulse * c / (2 * mc)
    outside = 0
    for start in range(0, len(positions[0]), _BLOCK):
        block = slice(start, start + _BLOCK)
        x, y, z = positions[0][block], positions[1][block], positions[2][block]
        px, py, pz = momenta[0][block], momenta[1][block], momenta[2][block]
        outside += gather_chunk(grid, mesh, (x, y, z), fields)
        for n in range(len(x)):
            r = math.sqrt(x[n] * x[n] + y[n] * y[n])
            per_r = 1 / r if r > 0 else 0.0
            cos, sin = x[n] * per_r, y[n] * per_r
            u = px[n] / mc, py[n] / mc, pz[n] / mc
            field = electric * er[n], 0.0, electric * ez[n]
            dur, _, duz = _vay(u, cos, sin, field, magnetic * bt[n])
            px[n] += mc * dur * cos
            py[n] += mc * dur * sin
            pz[n] += mc * duz
    return outside


@kernel
def push(fields: Floats, px: Floats, py: Floats, pz: Floats, impulse: float, mc: float) -> None:
    """Advance the momenta in E and a transverse B, (6, n), for charge × time = `impulse`."""
    electric, magnetic = impulse / mc, impulse * c / (2 * mc)
    for n in range(len(px)):
        ex, ey, ez = electric * fields[0, n], electric * fields[1, n], electric * fields[2, n]
        strength = math.hypot(fields[3, n], fields[4, n])
        cos, sin = (fields[4, n] / strength, -fields[3, n] / strength) if strength else (1.0, 0.0)
        u = px[n] / mc, py[n] / mc, pz[n] / mc
        field = ex * cos + ey * sin, ey * cos - ex * sin, ez
        dur, dut, duz = _vay(u, cos, sin, field, magnetic * strength)
        px[n] += mc * (dur * cos - dut * sin)
        py[n] += mc * (dur * sin + dut * cos)
        pz[n] += mc * duz


@inline
def _vay(u: tuple, cos: float, sin: float, electric: tuple, tau: float) -> tuple:
    """The change of u = p/mc by the scheme of J.-L. Vay, Phys. Plasmas 15, 056701 (2008).

    Unlike Boris's, it keeps the near cancellation of E and v × B in a relativistic beam. The result
    and `electric`, qE·dt/mc, are along r = (cos, sin), θ and z. `tau` is qB·dt/2m, along θ.
    """
    (ux, uy, uz), (er, et, ez) = u, electric
    ur, across = ux * cos + uy * sin, ux * ux + uy * uy
    turn = tau / math.sqrt(1 + across + uz * uz)
    dur, duz = er - turn * uz, ez + turn * ur
    wr, wz = ur + dur, uz + duz
    wt2 = across - ur * ur + (et * (2 * (uy * cos - ux * sin) + et) if et else 0.0)
    sigma = 1 + wr * wr + wt2 + wz * wz - tau * tau
    turn = tau / math.sqrt((sigma + math.sqrt(sigma * sigma + 4 * tau * tau * (1 + wt2))) / 2)
    share = turn / (1 + turn * turn)
    return dur - share * (wz + turn * wr), et, duz + share * (wr - turn * wz)
