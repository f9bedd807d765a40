"""The fields of one source in uniform motion, at any particle.

With G = −∇φ in the lab frame and the source's velocity βc, E = G − β·(β·G) and B = β × G/c.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.constants import c

from ..arrays import Floats, plain
from ..jit import kernel
from ..mesh.harmonics import Placement, gather_modes, vector_table
from .elliptic import EllipticSolver
from .far import far_field
from .pipe import induced_field
from .sources import Settings, Source


@dataclass(frozen=True, eq=False)
class MovingField:
    """The field of a source or, with `mirror_z`, of its image in a grounded plane there."""

    source: Source
    table: Floats  # G on the source's mesh, as a `vector_table`
    induced: tuple[Placement, Floats] | None  # the pipe's G
    coasting_length: float | None
    mirror_z: float | None = None

    @property
    def beta(self) -> tuple[float, float, float]:
        ux, uy, uz = self.source.u
        gamma = math.hypot(1, ux, uy, uz)
        return ux / gamma, uy / gamma, (uz if self.mirror_z is None else -uz) / gamma

    def gradient(self, x: Floats, y: Floats, z: Floats) -> Floats:
        """G in V/m at positions in m, and then 1 on the source's mesh or 0 off it: (4, n)."""
        source, group = self.source, self.source.group
        field = np.empty((4, len(x)))
        outside = gather_modes(group.placement, self.table, x, y, z, field)
        if not (outside or self.induced):
            return field
        # An image's field is the source's at the mirrored point, mirrored and with the other sign.
        signs = 1.0 if self.mirror_z is None else np.array([[-1.0], [-1.0], [1.0]])
        z = z if self.mirror_z is None else plain(2 * self.mirror_z - z)
        if outside:
            off = np.flatnonzero(field[3] == 0)
            slices = group.grid.areas @ source.density[0] * group.grid.lengths
            gamma, positions = math.hypot(1, source.u[2]), np.array([x[off], y[off], z[off]])
            far = far_field(group.bunch, group.grid, slices, gamma, positions, self.coasting_length)
            field[:3, off] = signs * far
        if self.induced:
            induced = np.empty_like(field)
            gather_modes(*self.induced, x, y, z, induced)
            field[:3] += signs * induced[:3]
            field[:3] *= induced[3]
        return field

    def add_to(self, fields: Floats, x: Floats, y: Floats, z: Floats) -> None:
        """Add E and B at these positions to `fields`, (6, n)."""
        _add_fields(self.gradient(x, y, z), *self.beta, fields)


def solved(source: Source, settings: Settings) -> list[MovingField]:
    """The field of the source, and that of its image if there is a cathode."""
    bunch, grid, length = source.group.bunch, source.group.grid, settings.coasting_length
    gamma, gap = math.hypot(1, source.u[2]), None
    if settings.cathode_z is not None:
        gap = max(bunch.centre[2] + grid.z_min * bunch.sizes[2] - settings.cathode_z, 0.0)
    solver = EllipticSolver(grid, bunch, gamma, len(source.density), gap, length)
    induced = None
    if settings.pipe_radius is not None:
        induced = induced_field(bunch, grid, source.density, gamma, settings.pipe_radius, length)
    return [
        MovingField(source, vector_table(field), induced, length, mirror_z)
        for field, mirror_z in zip(solver(source.density), (None, settings.cathode_z), strict=False)
    ]


@kernel
def _add_fields(gradient: Floats, bx: float, by: float, bz: float, fields: Floats) -> None:
    gx, gy, gz = gradient[0], gradient[1], gradient[2]
    x, y, z = fields[0], fields[1], fields[2]
    for n in range(len(gx)):
        along = bx * gx[n] + by * gy[n] + bz * gz[n]
        x[n] += gx[n] - bx * along
        y[n] += gy[n] - by * along
        z[n] += gz[n] - bz * along
    x, y, z = fields[3], fields[4], fields[5]
    for n in range(len(gx)):
        x[n] += (by * gz[n] - bz * gy[n]) * (1 / c)
        y[n] += (bz * gx[n] - bx * gz[n]) * (1 / c)
        z[n] += (bx * gy[n] - by * gx[n]) * (1 / c)
