"""The density of particles on a regular lattice.

They have no shot noise to shrink, but a pattern from the beat of the lattice with the mesh. A fixed
kernel removes it. A lattice that fits the mesh leaves none, and is not smoothed.
"""

import math

import numpy as np

from ..arrays import Floats
from ..mesh.binning import Binned
from .ring_kernel import filter_121, shortest_wavelength, smooth
from .smoothed import Smoothed

# The 1-2-1 filter removes a lattice of up to about this many cells a step. A coarser one needs a
# Gaussian as well, of this share of its step.
_FILTERED_STEP, _WIDTH = 2.2, 0.45
_FAINTEST = 1e-4  # relative differences below this are no pattern
_SHORT = 0.7  # the fourth over the second difference of a wave of 7 cells


def lattice_density(binned: Binned, steps: tuple[float, float]) -> Smoothed:
    """The density, for a lattice with these steps (m) in r and z."""
    grid, size = binned.grid, np.abs(binned.charge)
    h_r, h_z = (
        _WIDTH * math.sqrt(max(step**2 - (_FILTERED_STEP * cell) ** 2, 0))
        for step, cell in zip(steps, (grid.dr, grid.dz), strict=True)
    )
    rho = smooth(binned.charge, grid, (h_r, h_z))
    if _has_pattern(size.sum(axis=1), grid.areas) or _has_pattern(size.sum(axis=0), grid.lengths):
        rho = filter_121(rho, grid)  # its variance is half a cell²
        h_r, h_z = math.hypot(h_r, grid.dr / math.sqrt(2)), math.hypot(h_z, grid.dz / math.sqrt(2))
    return Smoothed(rho, (h_r, h_z), None, shortest_wavelength(h_z, grid))


def _has_pattern(charge: Floats, sizes: Floats) -> bool:
    """Whether short waves bend most of the profile more than the beam's own shape does."""
    profile = charge / sizes
    if not charge[2:-2].any():
        return False
    second, fourth = (
        np.quantile(np.abs(bends), 0.5, weights=charge[2:-2], method="inverted_cdf")
        for bends in (np.diff(profile, 2)[1:-1], np.diff(profile, 4))
    )
    return bool(fourth > _SHORT * second + _FAINTEST * np.average(profile, weights=charge))
