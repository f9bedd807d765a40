"""The fields of one source in uniform motion, at any particle.

With G = −∇φ in the lab frame and the source's velocity βc, E = G − β·(β·G) and B = β × G/c.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats
from ..constants import c
from ..jit import inline, kernel
from ..mesh.azimuthal import VALUE, VectorField, gather_block
from ..mesh.placement import (
    BLOCK,
    ON_MESH,
    Placement,
    Triple,
    block_of,
    new_block,
    place_block,
    slot,
)
from .bunch_solver import BunchSolver
from .far_field import far_field
from .groups import Macroparticles, Options
from .pipe import induced_field
from .sources import ChargeSource


@dataclass(frozen=True, eq=False)
class BunchField:
    """The field of a source or, with `mirror_z`, of its image in a grounded plane there."""

    source: ChargeSource
    solver: BunchSolver
    on_mesh: VectorField  # G on the source's mesh
    induced: VectorField | None  # the pipe's G
    coasting_length: float | None
    mirror_z: float | None = None

    @cached_property
    def beta(self) -> tuple[float, float, float]:
        ux, uy, uz = self.source.u
        gamma = math.hypot(1, ux, uy, uz)
        return ux / gamma, uy / gamma, (uz if self.mirror_z is None else -uz) / gamma

    def gradient(self, x: Floats, y: Floats, z: Floats) -> Floats:
        """G in V/m at positions in m, and then 1 on the source's mesh or 0 off it: (4, n)."""
        source, field = self.source, self.on_mesh(x, y, z)
        # An image's field is the source's at the mirrored point, mirrored and with the other sign.
        signs = 1.0 if self.mirror_z is None else np.array([[-1.0], [-1.0], [1.0]])
        z = z if self.mirror_z is None else 2 * self.mirror_z - z
        if len(off := np.flatnonzero(field[3] == 0)):
            bunch, gamma = source.group.bunch, math.hypot(1, source.u[2])
            offsets = bunch.offsets(x[off], y[off], z[off])
            far = far_field(bunch, source.grid, source.slices, gamma, offsets, self.coasting_length)
            field[:3, off] = signs * far
        if self.induced:
            induced = self.induced(x, y, z)
            field[:3] += signs * induced[:3]
            field[:3] *= induced[3]  # beyond its mesh, the pipe screens all
        return field

    def add_fields(self, fields: Floats, x: Floats, y: Floats, z: Floats) -> None:
        """Add E and B at these positions to `fields`, (6, n)."""
        _add_fields(self.gradient(x, y, z), self.beta, fields)

    def add_force(
        self, force: Floats, x: Floats, y: Floats, z: Floats, momenta: Floats, mc: float
    ) -> None:
        """Add E + v × B on particles with these positions and momenta, (3, n), to `force`."""
        _add_force(self.gradient(x, y, z), self.beta, momenta, mc, force)

    def kick_on_mesh(
        self, particles: Macroparticles, chunk: slice, dt: float, out: Triple
    ) -> NDArray[np.intp]:
        """Kick a chunk for `dt` s, without the pipe's field; return those in it off the mesh.

        The new momenta go to `out`, which may be the old ones. Those off the mesh stay the same.
        """
        triples = particles.positions, particles.momenta, out
        at, old, new = (tuple(column[chunk] for column in each) for each in triples)
        mesh, table, impulse = self.on_mesh.placement, self.on_mesh.table, particles.charge * dt
        return _kick_on_mesh(mesh, table, self.beta, at, old, new, impulse, particles.mc)


def solved(source: ChargeSource, options: Options) -> list[BunchField]:
    """The field of the source, and that of its image if there is a cathode."""
    bunch, grid, length = source.group.bunch, source.grid, options.coasting_length
    gamma, gap, induced = math.hypot(1, source.u[2]), None, None
    if options.cathode_z is not None:
        gap = max(bunch.centre[2] + grid.z_min * bunch.sizes[2] - options.cathode_z, 0.0)
    if options.pipe_radius is not None:
        induced = induced_field(bunch, grid, source.density, gamma, options.pipe_radius, length)
    solver = BunchSolver(grid, bunch, gamma, len(source.density), gap, length)
    fields = (
        VectorField(field, grid, bunch.affine, options.dtype, bunch.turn.T)
        for field in solver(source.density)
    )
    return [
        BunchField(source, solver, field, induced, length, mirror_z)
        for field, mirror_z in zip(fields, (None, options.cathode_z), strict=False)
    ]


@kernel
def _add_fields(gradient: Floats, beta: tuple, fields: Floats) -> None:
    bx, by, bz = beta
    gx, gy, gz = gradient[0], gradient[1], gradient[2]
    x, y, z = fields[0], fields[1], fields[2]
    for n in range(len(gx)):
        along = bx * gx[n] + by * gy[n] + bz * gz[n]
        x[n] += gx[n] - bx * along
        y[n] += gy[n] - by * along
        z[n] += gz[n] - bz * along
    x, y, z = fields[3], fields[4], fields[5]
    for n in range(len(gx)):
        x[n] += (by * gz[n] - bz * gy[n]) / c
        y[n] += (bz * gx[n] - bx * gz[n]) / c
        z[n] += (bx * gy[n] - by * gx[n]) / c


@inline
def _force(gradient: tuple, beta: tuple, px: float, py: float, pz: float, mc: float) -> tuple:
    """E + v × B = G·(1 − β·v/c) + β·((v/c − β)·G)."""
    (gx, gy, gz), (bx, by, bz) = gradient, beta
    per_energy = 1 / math.sqrt(mc * mc + px * px + py * py + pz * pz)
    across = 1 - (bx * px + by * py + bz * pz) * per_energy
    along = (gx * px + gy * py + gz * pz) * per_energy - (bx * gx + by * gy + bz * gz)
    return gx * across + bx * along, gy * across + by * along, gz * across + bz * along


@kernel
def _add_force(gradient: Floats, beta: tuple, momenta: Floats, mc: float, force: Floats) -> None:
    px, py, pz = momenta[0], momenta[1], momenta[2]
    for n in range(len(px)):
        vector = gradient[0, n], gradient[1, n], gradient[2, n]
        fx, fy, fz = _force(vector, beta, px[n], py[n], pz[n], mc)
        force[0, n] += fx
        force[1, n] += fy
        force[2, n] += fz


@kernel
def _kick_on_mesh(
    mesh: Placement,
    table: NDArray,
    beta: tuple,
    positions: Triple,
    momenta: Triple,
    out: Triple,
    impulse: float,
    mc: float,
) -> NDArray[np.intp]:
    block = _, rows = new_block(table)
    kicked = np.empty(3 * BLOCK)  # writing to `out` at once would not vectorise
    off, count = np.empty(len(out[0]), np.intp), 0
    for start in range(0, len(out[0]), BLOCK):
        x, y, z = block_of(positions, start)
        if place_block(mesh, x, y, z, block):
            for n in range(len(x)):
                off[count] = start + n
                count += rows[slot(ON_MESH, n)] == 0
        (px, py, pz), new = block_of(momenta, start), block_of(out, start)
        gather_block(block, len(x), table, (x, y, z, px, py, pz, *new))
        for n in range(len(x)):
            gradient = rows[slot(VALUE, n)], rows[slot(VALUE + 1, n)], rows[slot(VALUE + 2, n)]
            fx, fy, fz = _force(gradient, beta, px[n], py[n], pz[n], mc)
            kicked[slot(0, n)] = px[n] + impulse * fx
            kicked[slot(1, n)] = py[n] + impulse * fy
            kicked[slot(2, n)] = pz[n] + impulse * fz
        for axis in range(3):
            target = new[axis]
            for n in range(len(x)):
                target[n] = kicked[slot(axis, n)]
    return off[:count]
