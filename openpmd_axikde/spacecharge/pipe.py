"""The field of the charge that a bunch induces on a round, grounded pipe.

It is the difference between two solutions on a mesh about the pipe's axis, with and without the
pipe. That difference is smooth on the scale of the pipe, so a coarse mesh and a few modes hold it
however small, flat or far off the axis the bunch is.
"""

import math

import numpy as np

from ..arrays import Floats
from ..grid import Grid
from ..mesh.azimuthal import ModeSums, VectorField
from ..mesh.harmonics import cartesian, harmonics
from .axial import falling_slope
from .bunch import Bunch
from .solver import FieldSolver

_RADIAL_POINTS = 33
_MODES, _ERROR = (3, 5, 9, 17), 1e-3  # few counts of modes, so that the solver's set-up is reused
# Along the pipe the whole field falls as exp(−2.4·γz/radius). It ends after so many radii.
_SCREENING = 3.0


def induced_field(
    bunch: Bunch, grid: Grid, density: Floats, gamma: float, radius: float, length: float | None
) -> VectorField:
    """−∇φ in V/m, on a mesh beyond which the pipe screens the bunch.

    `density` and `length` are as for `BunchSolver`. Taking the smoothed density, and a whole
    number of its steps in z, lets the two fields cancel as they should in a long bunch.
    """
    if length:
        mesh = Grid(radius, -length / 2, length / 2, _RADIAL_POINTS, 2, periodic_z=True)
    else:
        step, margin = bunch.sizes[2] * grid.dz, _SCREENING * radius / gamma
        first = bunch.centre[2] + bunch.sizes[2] * grid.z_min
        coarse = step * math.ceil(margin / (step * grid.nz))
        before = math.ceil(margin / coarse)
        count = math.ceil((grid.nz - 1) * step / coarse) + 2 * before
        low = first - before * coarse
        mesh = Grid(radius, low, low + count * coarse, _RADIAL_POINTS, count + 1)
    # Mode m of the induced field falls as (r/radius)^2m, with r the radius of the charge.
    widest = math.sqrt(bunch.covariance.diagonal()[:2].max())
    filled = (math.hypot(*bunch.centre[:2]) + 2 * widest) / radius
    modes = next((count for count in _MODES if filled ** (2 * count) < _ERROR), _MODES[-1])

    x, y, z, q = _quadrature(bunch, grid, density, modes)
    rho = ModeSums(mesh, modes).add(x, y, z, q).charges()[0] / mesh.volumes
    piped, free = FieldSolver(mesh, pipe_radius=radius)(rho, gamma), FieldSolver(mesh)(rho, gamma)
    assert piped.Etheta is not None and free.Etheta is not None
    fall = falling_slope((piped.phi - free.phi).reshape(-1, mesh.nz, 1)).reshape(rho.shape)
    field = cartesian(piped.Er - free.Er, piped.Etheta - free.Etheta, fall / mesh.dz)
    return VectorField(field, mesh)


def _quadrature(bunch: Bunch, grid: Grid, density: Floats, modes: int) -> list[Floats]:
    """x, y, z and q of points that stand for the density in integrals of so many modes."""
    count = len(density) // 2 + modes + 1
    angles = 2 * np.pi * np.arange(count) / count
    q = np.tensordot(harmonics(angles, len(density)) / count, density * grid.volumes, (0, 0))
    x, y = (np.outer(part(angles), grid.r)[..., None] for part in (np.cos, np.sin))
    own = np.reshape(np.broadcast_arrays(x, y, grid.z), (3, -1))
    return [*(np.linalg.inv(bunch.matrix) @ own + np.array(bunch.centre)[:, None]), q.ravel()]
