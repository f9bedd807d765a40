"""The fields of one source in uniform motion, at any particle.

With G = −∇φ in the lab frame and the source's velocity βc, E = G − β·(β·G) and B = β × G/c.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats, plain
from ..constants import c
from ..jit import inline, kernel
from ..mesh import mode_transfer
from ..mesh.mode_transfer import BLOCK, ON_MESH, VECTOR, Placement, gather_modes, slot, vector_table
from .elliptic import EllipticSolver
from .far import far_field
from .groups import Settings
from .pipe import induced_field
from .push import Triple
from .search import SAMPLE, sample
from .sources import MODES, Source

# With this share of the rms field in the last set of modes, the field is over 10% off.
_UNCONVERGED = 0.3


@dataclass(frozen=True, eq=False)
class MovingField:
    """The field of a source or, with `mirror_z`, of its image in a grounded plane there."""

    source: Source
    solver: EllipticSolver
    table: NDArray  # G on the source's mesh, as a `vector_table`
    induced: tuple[Placement, Floats] | None  # the pipe's G
    coasting_length: float | None
    mirror_z: float | None = None

    @cached_property
    def beta(self) -> tuple[float, float, float]:
        ux, uy, uz = self.source.u
        gamma = math.hypot(1, ux, uy, uz)
        return ux / gamma, uy / gamma, (uz if self.mirror_z is None else -uz) / gamma

    def gradient(self, x: Floats, y: Floats, z: Floats) -> Floats:
        """G in V/m at positions in m, and then 1 on the source's mesh or 0 off it: (4, n)."""
        source, group = self.source, self.source.group
        field = np.empty((4, len(x)))
        outside = gather_modes(source.placement, self.table, x, y, z, field)
        if not (outside or self.induced):
            return field
        # An image's field is the source's at the mirrored point, mirrored and with the other sign.
        signs = 1.0 if self.mirror_z is None else np.array([[-1.0], [-1.0], [1.0]])
        z = z if self.mirror_z is None else plain(2 * self.mirror_z - z)
        if outside:
            off = np.flatnonzero(field[3] == 0)
            gamma, positions = math.hypot(1, source.u[2]), np.array([x[off], y[off], z[off]])
            far = far_field(
                group.bunch, source.grid, source.slices, gamma, positions, self.coasting_length
            )
            field[:3, off] = signs * far
        if self.induced:
            induced = np.empty_like(field)
            gather_modes(*self.induced, x, y, z, induced)
            field[:3] += signs * induced[:3]
            field[:3] *= induced[3]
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
        self, positions: Triple, momenta: Triple, out: Triple, impulse: float, mc: float
    ) -> NDArray[np.intp]:
        """Add `impulse` × (E + v × B), without the pipe's; return the particles off the mesh.

        The new momenta go to `out`, which may be `momenta`. Those off the mesh stay as they were.
        """
        mesh, table, beta = self.source.placement, self.table, self.beta
        return _kick_on_mesh(mesh, table, beta, positions, momenta, out, impulse, mc)


def solved(source: Source, settings: Settings) -> list[MovingField]:
    """The field of the source, and that of its image if there is a cathode."""
    bunch, grid, length = source.group.bunch, source.grid, settings.coasting_length
    gamma, gap = math.hypot(1, source.u[2]), None
    if settings.cathode_z is not None:
        gap = max(bunch.centre[2] + grid.z_min * bunch.sizes[2] - settings.cathode_z, 0.0)
    solver = EllipticSolver(grid, bunch, gamma, len(source.density), gap, length)
    induced = None
    if settings.pipe_radius is not None:
        induced = induced_field(bunch, grid, source.density, gamma, settings.pipe_radius, length)
    parts = [
        MovingField(
            source,
            solver,
            vector_table(field, grid, settings.dtype, bunch.turn.T),
            induced,
            length,
            mirror_z,
        )
        for field, mirror_z in zip(solver(source.density), (None, settings.cathode_z), strict=False)
    ]
    if settings.modes is None and len(source.density) >= 2 * MODES[-2]:
        _require_convergence(parts[0])
    return parts


def _require_convergence(field: MovingField) -> None:
    """Refuse a beam whose particles owe much of their field to the last set of modes."""
    source, group = field.source, field.source.group
    highest = source.density.copy()
    highest[: 2 * MODES[-2] - 1] = 0
    tables = (
        field.table,
        vector_table(field.solver(highest)[0], source.grid, field.table.dtype, group.bunch.turn.T),
    )
    x, y, z, _, weight = sample(group.columns, SAMPLE)
    values, squares = np.empty((4, len(x))), []
    for table in tables:
        gather_modes(source.placement, table, x, y, z, values)
        squares.append(np.square(values[:2]).sum(axis=0) @ np.abs(weight))
    if squares[1] > _UNCONVERGED**2 * squares[0]:
        raise ValueError(
            "the field of this beam would be over 10% off: it has finer structure around its "
            f"centroid than {MODES[-1]} azimuthal modes hold, as a thin bunch that is strongly "
            "bent has, or particles on a few spokes. Give modes=64 for more, or modes=1 to average "
            "over the angle"
        )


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
    block = _, rows, _ = mode_transfer.new_block(table)
    kicked = np.empty(3 * BLOCK)  # writing to `out` at once would not vectorise
    off, count = np.empty(len(out[0]), np.intp), 0
    for start in range(0, len(out[0]), BLOCK):
        part = slice(start, start + BLOCK)
        x, y, z = positions[0][part], positions[1][part], positions[2][part]
        if mode_transfer.place_block(mesh, x, y, z, table, block):
            for n in range(len(x)):
                off[count] = start + n
                count += rows[slot(ON_MESH, n)] == 0
        px, py, pz = momenta[0][part], momenta[1][part], momenta[2][part]
        new = out[0][part], out[1][part], out[2][part]
        mode_transfer.gather_block(block, len(x), table, (x, y, z, px, py, pz, *new))
        for n in range(len(x)):
            gradient = rows[slot(VECTOR, n)], rows[slot(VECTOR + 1, n)], rows[slot(VECTOR + 2, n)]
            fx, fy, fz = _force(gradient, beta, px[n], py[n], pz[n], mc)
            kicked[slot(0, n)] = px[n] + impulse * fx
            kicked[slot(1, n)] = py[n] + impulse * fy
            kicked[slot(2, n)] = pz[n] + impulse * fz
        for axis in range(3):
            target = new[axis]
            for n in range(len(x)):
                target[n] = kicked[slot(axis, n)]
    return off[:count]
