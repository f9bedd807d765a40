"""Fields on a mesh, and what particles feel of them."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Floats
from ..constants import c
from ..grid import Grid
from ..jit import chunks, inline, kernel, parallel_map
from ..mesh.azimuthal import VectorField
from ..mesh.harmonics import cartesian
from ..mesh.placement import (
    BLOCK,
    COS,
    RADIUS,
    SIN,
    Block,
    Placement,
    Triple,
    block_of,
    corner_shares,
    new_block,
    place_block,
    slot,
    with_period,
)
from .checks import checked_momenta, checked_numbers, finite_columns


@dataclass(frozen=True, eq=False)
class Fields:
    """Lab-frame fields at the points of `grid`, each (nr, nz).

    With modes each is (2·modes − 1, nr, nz), in the order of `Depositor`, and there are also
    `Etheta` and `Br`. Bz is zero.
    """

    grid: Grid
    phi: Floats  # V
    Er: Floats  # V/m
    Ez: Floats  # V/m
    Btheta: Floats  # T
    Etheta: Floats | None = None  # V/m
    Br: Floats | None = None  # T

    def at(self, x: ArrayLike, y: ArrayLike, z: ArrayLike) -> tuple[Floats, Floats]:
        """E (V/m) and B (T) along x, y and z, each (3, n), at positions in m, (n,).

        The interpolation is linear in r and z. Outside the mesh the result is zero.
        """
        positions, (electric, magnetic) = finite_columns(x=x, y=y, z=z), self._vectors()
        values = np.empty((2, 3, len(positions[0])))

        def gather(chunk: slice) -> None:
            at = _pieces(positions, chunk)
            values[0, :, chunk], values[1, :, chunk] = electric(*at)[:3], magnetic(*at)[:3]

        parallel_map(gather, chunks(len(positions[0])))
        return values[0], values[1]

    def gather(self, x: ArrayLike, y: ArrayLike, z: ArrayLike) -> tuple[Floats, Floats, Floats]:
        """Er, Ez (V/m) and Btheta (T), each (n,), at positions in m, (n,). See also `at`."""
        positions = finite_columns(x=x, y=y, z=z)
        if np.ndim(self.Er) == 3:
            (ex, ey, ez), (bx, by, _) = self.at(*positions)
            angle = np.arctan2(positions[1], positions[0])
            cos, sin = np.cos(angle), np.sin(angle)
            return ex * cos + ey * sin, ez, by * cos - bx * sin
        mesh, rings, values = *self._rings(), np.empty((3, len(positions[0])))
        parallel_map(
            lambda chunk: _gather(mesh, rings, _pieces(positions, chunk), tuple(values[:, chunk])),
            chunks(len(positions[0])),
        )
        return values[0], values[1], values[2]

    def kick(
        self,
        x: ArrayLike,
        y: ArrayLike,
        z: ArrayLike,
        px: Floats,
        py: Floats,
        pz: Floats,
        *,
        charge: float,
        mass: float,
        dt: float,
    ) -> int:
        """Apply the Lorentz force for `dt` seconds of lab time, changing the momenta in place.

        Positions are in m and momenta in kg·m/s, each (n,). The momenta, `charge` (C) and `mass`
        (kg) are those of one real particle. Particles outside the mesh are left as they are, and
        their number is returned.
        """
        checked_momenta(px=px, py=py, pz=pz)
        columns = finite_columns(x=x, y=y, z=z, px=px, py=py, pz=pz)
        checked_numbers(charge=charge, mass=mass, dt=dt)
        impulse, mc = float(charge) * float(dt), float(mass) * c
        kick_pieces = (
            partial(_kick_in_modes, *self._vectors())
            if np.ndim(self.Er) == 3
            else partial(_kick_in_rings, *self._rings())
        )

        def kick(chunk: slice) -> int:
            at, momenta = _pieces(columns[:3], chunk), _pieces(columns[3:], chunk)
            outside = kick_pieces(at, momenta, impulse, mc)
            for column, piece in zip(columns[3:], momenta, strict=True):
                column[chunk] = piece  # free, unless the piece is a converted copy
            return outside

        return sum(parallel_map(kick, chunks(len(px))))

    def _checked(self, *arrays: Floats | None) -> list[Floats]:
        shape = (*np.shape(self.Er)[-3:-2], *self.grid.shape)
        checked = [np.zeros(shape) if array is None else array for array in arrays]
        if any(np.shape(array) != shape for array in checked):  # the kernels check no bounds
            raise ValueError(f"Er, Ez and Btheta must have the grid's shape, {shape}")
        return checked

    def _rings(self) -> tuple[Placement, Triple]:
        """The mesh, and Er, Ez and Btheta flattened. Without modes this needs no packed table."""
        arrays = self._checked(self.Er, self.Ez, self.Btheta)
        return Placement.of(self.grid), tuple(with_period(a, self.grid).ravel() for a in arrays)

    def _vectors(self) -> tuple[VectorField, VectorField]:
        """E and B."""
        arrays = self._checked(self.Er, self.Etheta, self.Ez, self.Br, self.Btheta, None)
        e, b = np.reshape(arrays, (2, 3, -1, *self.grid.shape))
        return VectorField(cartesian(*e), self.grid), VectorField(cartesian(*b), self.grid)


def _pieces(columns: list[Floats], chunk: slice) -> Triple:
    """A chunk of each column, as the one array type that the kernels are compiled for."""
    return tuple(np.require(column[chunk], float, ["C", "W"]) for column in columns)


@kernel
def _gather_block(mesh: Placement, rings: Triple, at: Triple, block: Block, out: Triple) -> int:
    """Interpolate Er, Ez and Btheta to a block of particles, and count those off the mesh."""
    (cells, rows), (x, y, z), (er, ez, btheta) = block, at, out
    outside = place_block(mesh, x, y, z, block)
    for n in range(len(x)):
        cell, row, shares = np.uint64(cells[n]), np.uint64(mesh.columns), corner_shares(rows, n)
        er[n] = _bilinear(rings[0], cell, row, shares)
        ez[n] = _bilinear(rings[1], cell, row, shares)
        btheta[n] = _bilinear(rings[2], cell, row, shares)
    return outside


@inline
def _bilinear(values: Floats, cell: Any, row: Any, shares: Any) -> float:
    ahead = cell + np.uint64(1)
    inner = shares[0] * values[cell] + shares[1] * values[ahead]
    return inner + shares[2] * values[cell + row] + shares[3] * values[ahead + row]


@kernel
def _gather(mesh: Placement, rings: Triple, at: Triple, out: Triple) -> None:
    block = _, rows = new_block(out[0])
    for start in range(0, len(at[0]), BLOCK):
        er, _, btheta = found = block_of(out, start)
        _gather_block(mesh, rings, block_of(at, start), block, found)
        if mesh.r_offset:  # Er and Btheta fall to zero between the first cell centre and the axis
            for n in range(len(er)):
                fall = min(rows[slot(RADIUS, n)] / mesh.r_offset, 1.0)
                er[n], btheta[n] = fall * er[n], fall * btheta[n]


@kernel
def _kick_in_rings(
    mesh: Placement, rings: Triple, at: Triple, momenta: Triple, impulse: float, mc: float
) -> int:
    """Kick for charge × time = `impulse`, and count the particles off the mesh."""
    block = _, rows = new_block(at[0])
    er, ez, btheta = found = np.empty(BLOCK), np.empty(BLOCK), np.empty(BLOCK)
    outside = 0
    for start in range(0, len(at[0]), BLOCK):
        outside += _gather_block(mesh, rings, block_of(at, start), block, found)
        px, py, pz = block_of(momenta, start)
        for n in range(len(px)):
            cos, sin = rows[slot(COS, n)], rows[slot(SIN, n)]
            fields = er[n] * cos, er[n] * sin, ez[n], -btheta[n] * sin, btheta[n] * cos
            px[n], py[n], pz[n] = _vay(px[n], py[n], pz[n], fields, impulse, mc)
    return outside


def _kick_in_modes(electric: VectorField, magnetic: VectorField, at: Triple, *rest: Any) -> int:
    return _kick_in(electric(*at), magnetic(*at), *rest)


@kernel
def _kick_in(e: Floats, b: Floats, momenta: Triple, impulse: float, mc: float) -> int:
    px, py, pz = momenta
    for n in range(len(px)):
        fields = e[0, n], e[1, n], e[2, n], b[0, n], b[1, n]
        px[n], py[n], pz[n] = _vay(px[n], py[n], pz[n], fields, impulse, mc)
    return len(px) - int(e[3].sum())


@inline
def _vay(px: float, py: float, pz: float, fields: tuple, impulse: float, mc: float) -> tuple:
    """The momentum after the scheme of J.-L. Vay, Phys. Plasmas 15, 056701 (2008).

    Unlike Boris's, it keeps the near cancellation of E and v × B in a relativistic beam. `fields`
    holds Ex, Ey, Ez, Bx and By. With u = p/mc and τ = qB·dt/2m it is

        w = u + qE·dt/mc + u × τ/γ,   u′ = w + (w × t + (w × t) × t)/(1 + t²),   t = τ/γ′,

    where 2γ′² = σ + √(σ² + 4τ² + 4(w·τ)²) and σ = 1 + w² − τ².
    """
    electric, magnetic, per_mc = impulse / mc, impulse * c / (2 * mc), 1 / mc
    ux, uy, uz = px * per_mc, py * per_mc, pz * per_mc
    tx, ty = magnetic * fields[3], magnetic * fields[4]
    per_gamma = 1 / math.sqrt(1 + ux * ux + uy * uy + uz * uz)
    dx = electric * fields[0] - uz * ty * per_gamma
    dy = electric * fields[1] + uz * tx * per_gamma
    dz = electric * fields[2] + (ux * ty - uy * tx) * per_gamma
    wx, wy, wz = ux + dx, uy + dy, uz + dz

    tau2, along = tx * tx + ty * ty, wx * tx + wy * ty
    sigma = 1 + wx * wx + wy * wy + wz * wz - tau2
    gamma2 = (sigma + math.sqrt(sigma * sigma + 4 * (tau2 + along * along))) / 2
    gamma, share, across = math.sqrt(gamma2), 1 / (gamma2 + tau2), wx * ty - wy * tx
    dx -= share * ty * (gamma * wz + across)
    dy += share * tx * (gamma * wz + across)
    dz += share * (gamma * across - wz * tau2)
    return px + mc * dx, py + mc * dy, pz + mc * dz
