"""Keeping a density of one sign, and where its particles are."""

import math

import numpy as np

from ..arrays import Floats
from .bandwidth import scott_bandwidth
from .binning import Binned
from .shares import Shares, collect, hats, spread

# Neighbourhoods (r, z), in Scott bandwidths: to tell empty space, and to give back its charge.
_NEAR, _AROUND = [(0.7, 1.7), (4.0, 0.3)], (6.0, 6.0)
_EMPTY = (0.05, 0.35)  # binned over estimated charge nearby: empty, and surely not
_HOLE = (0.3, 0.55)  # density over the highest one further out: a hole, and surely none
_INNERMOST = (0.5, 4.0)  # particles enclosed by a radius that is inside the hole, and surely not
_TRACE = 1e-6


def confine(rho: Floats, binned: Binned) -> Floats:
    """Remove the ripples that bias correction leaves below zero and in empty space.

    rho, in C/m³, (nr, nz), is an estimate from `binned`, whose charges have one sign. Each
    neighbourhood ends with the charge that was binned there.
    """
    grid, scott = binned.grid, scott_bandwidth(binned)
    charge = binned.sign * binned.charge

    def binned_over(estimate: Floats, widths: tuple[float, float]) -> Floats:
        middle = (grid.z_min + grid.z_max) / 2
        # The first ring is made wider than the rest, because it holds so few particles.
        rings = grid.r / max(widths[0] * scott[0], 1.5 * grid.dr) - 0.5
        slices = (grid.z - middle) / max(widths[1] * scott[1], grid.dz)
        across, along = _lattice(rings), _lattice(slices - math.floor(slices[0]))
        found, expected = spread(across, along, charge), spread(across, along, estimate)
        return collect(across, along, np.divide(found, expected, out=found, where=expected > 0))

    # A trace of the raw charge gives every particle something to scale up.
    trace = _TRACE * charge
    rho = np.maximum(binned.sign * rho, 1e-200)
    estimate = rho * grid.volumes
    filled = np.minimum(*(binned_over(estimate + trace, widths) for widths in _NEAR))
    estimate *= _step(filled, _EMPTY) * _outside_hole(rho, binned)
    estimate += trace
    estimate *= binned_over(estimate, _AROUND)
    if grid.periodic_z and grid.z_period < grid.nz:  # the two end nodes are one point
        estimate[:, [0, -1]] = estimate[:, [0, -1]].mean(axis=1, keepdims=True)
    return binned.sign * estimate / grid.volumes


def _outside_hole(rho: Floats, binned: Binned) -> Floats:
    """(nr, 1): 0 inside the innermost particle of a hollow beam, and 1 elsewhere.

    Ripples meet on the axis, where they would draw a thread of charge through the hole.
    """
    profile, rings = rho.sum(axis=1), binned.charge.sum(axis=1)
    depth = profile / np.maximum.accumulate(profile[::-1])[::-1]
    enclosed = np.cumsum(rings) * (binned.effective_count / rings.sum())
    return np.maximum(_step(depth, _HOLE), _step(enclosed, _INNERMOST))[:, None]


def _step(values: Floats, span: tuple[float, float]) -> Floats:
    """A smooth rise from 0 to 1 over the span."""
    x = ((values - span[0]) * (1 / (span[1] - span[0]))).clip(0, 1)
    return x * x * (3 - 2 * x)


def _lattice(positions: Floats) -> Shares:
    return hats(positions, int(positions[-1]) + 2)
