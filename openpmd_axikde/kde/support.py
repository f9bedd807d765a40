"""Keeping a density of one sign, and where its particles are."""

import numpy as np

from ..arrays import Floats
from ..grid import Grid
from .shares import Shares, collect, hats, spread

# Neighbourhoods (r, z), in Scott bandwidths: to tell empty space, and to give back its charge.
_NEAR, _AROUND = (0.7, 1.7), (6.0, 6.0)
_EMPTY, _FILLED = 0.05, 0.35  # binned over estimated charge in a neighbourhood
_TRACE = 1e-6


def confine(rho: Floats, charge: Floats, grid: Grid, scott: tuple[float, float]) -> Floats:
    """Remove the ripples that bias correction leaves below zero and in empty space.

    rho (C/m³) is an estimate from the binned `charge` (C, not negative), both (nr, nz); `scott` is
    the beam's Scott bandwidth in m. Each neighbourhood ends with the charge that was binned there.
    """

    def binned_over(estimate: Floats, widths: tuple[float, float]) -> Floats:
        across = _lattice(grid.r, 0.0, max(widths[0] * scott[0], grid.dr))
        middle = (grid.z_min + grid.z_max) / 2
        along = _lattice(grid.z, middle, max(widths[1] * scott[1], grid.dz))
        found, expected = spread(across, along, charge), spread(across, along, estimate)
        return collect(across, along, np.divide(found, expected, out=found, where=expected > 0))

    # A trace of the raw charge gives every particle something to scale up.
    trace = _TRACE * charge
    estimate = np.maximum(rho * grid.volumes, 0)
    filled = (binned_over(estimate + trace, _NEAR).clip(_EMPTY, _FILLED) - _EMPTY) / (
        _FILLED - _EMPTY
    )
    estimate = estimate * filled * filled * (3 - 2 * filled) + trace
    estimate *= binned_over(estimate, _AROUND)
    if grid.periodic_z and grid.z_period < grid.nz:  # the two end nodes are one point
        estimate[:, [0, -1]] = estimate[:, [0, -1]].mean(axis=1, keepdims=True)
    return estimate / grid.volumes


def _lattice(points: Floats, origin: float, spacing: float) -> Shares:
    positions = (points - origin) / spacing
    positions -= np.floor(positions[0])
    return hats(positions, int(positions[-1]) + 2)
