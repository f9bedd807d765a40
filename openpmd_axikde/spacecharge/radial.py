"""Eigenmodes of the finite-volume radial Laplacian, from the axis to a grounded wall.

Between the mesh and the wall lie rings that widen with radius, so a few dozen of them reach a wall
far enough to stand for open space. Lengths are in radial steps: one set of modes serves every mesh
with the same number of points, whatever its size.
"""

from functools import lru_cache

import numpy as np
from scipy.special import j0

from ..arrays import Floats
from ..grid import Grid
from ..mesh.laplacian import Laplacian, unit_mesh

# Steps in log(r) outside the mesh grow by this factor, up to this size. Both set errors near 1e-4.
_GROWTH = 1.15
_WIDEST_STEP = 0.15
# A wall on the last point is put this far outside it, in log(r), which saves a special case.
_NARROWEST_GAP = 1e-12
# LAPACK takes the coupling of rings beyond about ten times this radius for zero.
_FARTHEST_RING = 1e7
# No more than this many of the widest modes are changed by a distant wall.
_WALL_MODES = 20
# A mode m > 0 falls at least as 1/r, so a wall beyond this many r_max changes it by under 1e-6.
_FARTHEST_WALL = 1e3


@lru_cache(maxsize=4)
def radial_modes(
    count: int, centering: str, wall: float, orders: int = 1
) -> list[tuple[Floats, Floats]]:
    """Wavenumbers (modes,) and values on the mesh (count, modes), for a wall at `wall`·r_max.

    There is one such pair for each azimuthal order m below `orders`. The modes are orthonormal
    over the whole cross-section, weighted by area.
    """
    mesh = unit_mesh(count, centering)
    return [_eigenmodes(mesh, min(wall, _FARTHEST_WALL) if m else wall, m) for m in range(orders)]


def _eigenmodes(mesh: Grid, wall: float, m: int) -> tuple[Floats, Floats]:
    r = mesh.r
    steps = _outer_steps(1 / r[-1], max(np.log(wall * mesh.r_max / r[-1]), _NARROWEST_GAP))
    skipped = np.count_nonzero(np.cumsum(steps) > np.log(_FARTHEST_RING / r[-1]))
    steps = steps[: len(steps) - skipped]
    squares, modes = _with_outer_rings(mesh, steps, m).eigenmodes()
    wavenumbers, modes = np.sqrt(squares), modes[: mesh.nr]
    if not skipped:
        return wavenumbers, modes

    # Far out the rings are copies of each other but for scale, and so are their modes. Each skipped
    # ring adds one more copy, and shrinks the wavenumbers of the modes that touch the wall.
    copies = np.append(np.arange(_WALL_MODES), np.full(skipped, _WALL_MODES))
    shrink = np.exp(
        -steps[-1] * np.append(np.full(_WALL_MODES, skipped), np.arange(skipped, 0, -1))
    )
    low = wavenumbers[copies] * shrink
    wide = modes[0, copies] * shrink * j0(np.outer(r, low))
    return np.append(low, wavenumbers[_WALL_MODES:]), np.hstack([wide, modes[:, _WALL_MODES:]])


def _with_outer_rings(mesh: Grid, steps: Floats, m: int) -> Laplacian:
    """The mesh, and beyond it rings at these steps in log(r). The last step ends on the wall."""
    inner, last = Laplacian.of(mesh, m), mesh.r[-1]
    radii, widths = last * np.exp(np.cumsum(steps[:-1])), steps[:-1] + steps[1:]
    areas = np.append(inner.areas, np.pi * radii**2 * widths)
    centrifugal = np.append(inner.centrifugal, np.pi * m**2 * widths)
    # The mesh's last ring now reaches half way to the next.
    areas[mesh.nr - 1] += max(np.pi * (last**2 * (1 + steps[0]) - mesh.r_max**2), 0)
    centrifugal[mesh.nr - 1] += np.pi * m**2 * max(steps[0] - 2 * mesh.offsets[0] / last, 0)
    couplings = np.append(inner.couplings[:-1], 2 * np.pi / steps)
    return Laplacian(areas, couplings, centrifugal, inner.zero_on_axis)


def _outer_steps(first: float, total: float) -> Floats:
    """Growing steps that start near `first` and add up to `total`."""
    steps = [min(first, _WIDEST_STEP)]
    while sum(steps) < total:
        steps.append(min(steps[-1] * _GROWTH, _WIDEST_STEP))
    return np.array(steps) * (total / sum(steps))
