"""How many points a bunch's mesh needs."""

import math
from functools import lru_cache

import numpy as np

from ..arrays import Floats
from ..grid import Grid
from .bunch import REACH, Bunch
from .groups import Options
from .search import SAMPLE, sample

# The mesh is refined in r or z while its shortest waves hold more than this share of the power of
# the charge's profiles. A hard edge holds half as much.
_ROUGHEST = (0.02, 0.004)
_MOST_POINTS, _MOST_WAVES, _LONGEST = 2**20, 2**18, 8192  # nr·nz·modes, nr²·modes and nz
# With this share of the power in the finest waves, the field is 10% off or more.
_UNRESOLVED = 0.1
_LATTICE = 256  # fewer distinct values than this in a sample make a lattice


def mesh_shape(count: int) -> tuple[int, int]:
    """(nr, nz) for so many particles: fine enough that their noise outweighs the mesh's error."""
    count = min(max(count, 4000), 10**8)
    return 1 + 8 * round(1.6 * count**0.1), 1 + 32 * round(0.45 * count**0.16)


def shape_needed(
    charge: Floats, squares: Floats, grid: Grid, columns: list[Floats]
) -> tuple[int, int]:
    """(nr, nz) for this charge: the grid's own if that will do, or cannot be refined."""
    profiles = charge.sum(axis=2), charge.sum(axis=1) * (grid.dz / grid.lengths)
    noise, shape, modes = len(charge) * squares.sum(), list(grid.shape), len(charge) // 2 + 1
    for axis, profile in enumerate(profiles):
        profile[1:] /= math.sqrt(2)  # the rms of a harmonic
        ripple = profile[:, 2:] - 2 * profile[:, 1:-1] + profile[:, :-2]
        # Of the noise Σq², linear binning and this filter pass a sixth. It is counted thrice.
        excess, power = np.vdot(ripple, ripple) / 16 - noise / 2, np.vdot(profile, profile)
        if excess <= _ROUGHEST[axis] * power or _is_lattice(columns, axis):
            continue
        points = _MOST_POINTS // (modes * shape[1 - axis])
        most = min(points, _LONGEST if axis else math.isqrt(_MOST_WAVES // modes)) // 16 * 16
        if shape[axis] <= most:
            factor = min(max(excess / (_ROUGHEST[axis] * power), 1.1), 4)
            shape[axis] = 1 + min(16 * math.ceil((shape[axis] - 1) * factor / 16), most)
        elif excess > _UNRESOLVED * power:
            raise ValueError(
                f"the field of this beam would be over 10% off: it has finer structure in "
                f"{'rz'[axis]} than {shape[axis]} points hold. Give mesh=(nr, nz) to average "
                "over it"
            )
    return shape[0], shape[1]


def _is_lattice(columns: list[Floats], axis: int) -> bool:
    """Whether the particles lie on a few rings or planes, which stand for a smooth beam."""
    x, y, z = sample(columns, SAMPLE)[:3]
    return len(np.unique(z if axis else np.hypot(x, y).astype(np.float32))) < _LATTICE


def own_grid(bunch: Bunch, nr: int, nz: int, options: Options) -> Grid:
    """The mesh in the bunch's own coordinates. It starts no earlier than the cathode."""
    if options.coasting_length:
        return _shared_grid(-0.5, 0.5, nr, 2)
    if options.cathode_z is None:
        return _shared_grid(-REACH, REACH, nr, nz)
    cathode = (options.cathode_z - bunch.centre[2]) / bunch.sizes[2]
    return _shared_grid(min(max(-REACH, cathode - 1e-9), 0.0), REACH, nr, nz)


@lru_cache(maxsize=16)
def _shared_grid(z_min: float, z_max: float, nr: int, nz: int) -> Grid:
    return Grid(REACH, z_min, z_max, nr, nz)  # a Grid caches its volumes
