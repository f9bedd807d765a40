"""Kernels that interpolate the fields to particles and advance their momenta."""

import math
from typing import NamedTuple

import numpy as np
from scipy.constants import c

from ..arrays import Floats
from ..jit import inline, kernel

Triple = tuple[Floats, ...]

# Few enough particles for their fields to stay in the first-level cache until they are pushed.
_BLOCK = 512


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
    """Advance `momenta` by Vay's scheme, for charge × time = `impulse`; count those outside.

    Unlike Boris's scheme, it keeps the near cancellation of E and v × B in a relativistic beam.
    """
    fields = np.empty(_BLOCK), np.empty(_BLOCK), np.empty(_BLOCK)
    electric, magnetic = impulse / mc, impulse * c / (2 * mc)
    outside = 0
    for start in range(0, len(positions[0]), _BLOCK):
        block = slice(start, start + _BLOCK)
        x, y, z = positions[0][block], positions[1][block], positions[2][block]
        px, py, pz = momenta[0][block], momenta[1][block], momenta[2][block]
        outside += gather_chunk(grid, mesh, (x, y, z), fields)
        er, ez, bt = fields
        for n in range(len(x)):
            r = math.sqrt(x[n] * x[n] + y[n] * y[n])
            per_r = 1 / r if r > 0 else 0.0
            cos, sin = x[n] * per_r, y[n] * per_r
            # Only the radial and longitudinal momenta change. u is p/mc.
            ux, uy, uz = px[n] / mc, py[n] / mc, pz[n] / mc
            ur = ux * cos + uy * sin
            ut2 = ux * ux + uy * uy - ur * ur
            dur, duz = _vay(ur, ut2, uz, electric * er[n], electric * ez[n], magnetic * bt[n])
            px[n] += mc * dur * cos
            py[n] += mc * dur * sin
            pz[n] += mc * duz
    return outside


@inline
def _vay(ur: float, ut2: float, uz: float, er: float, ez: float, tau: float) -> tuple[float, float]:
    """The change of ur and uz. `ut2` is uθ², `er` and `ez` are qE·dt/mc, `tau` is qB·dt/2m."""
    turn = tau / math.sqrt(1 + ur * ur + ut2 + uz * uz)
    dur, duz = er - turn * uz, ez + turn * ur
    wr, wz = ur + dur, uz + duz
    sigma = 1 + wr * wr + ut2 + wz * wz - tau * tau
    turn = tau / math.sqrt((sigma + math.sqrt(sigma * sigma + 4 * tau * tau * (1 + ut2))) / 2)
    share = turn / (1 + turn * turn)
    return dur - share * (wz + turn * wr), duz + share * (wr - turn * wz)
