"""Keeping a density of one sign, and where its particles are."""

import math

import numpy as np

from ..arrays import Floats
from ..grid import Grid
from ..mesh.binning import Binned
from ..mesh.shares import Shares, collect, hats, spread
from .bandwidth import scott_bandwidth
from .gains import smooth_step

# Neighbourhoods (r, z), in Scott bandwidths: to tell empty space, and to give back its charge.
_NEAR, _SLIM, _AROUND = (0.7, 1.7), (4.0, 0.3), (6.0, 6.0)
_EMPTY = (0.05, 0.35)  # binned over estimated charge nearby: empty, and surely not
_HOLE = (0.1, 0.2)  # density over the highest one further out: a hole, and surely none
_INNERMOST = (0.5, 4.0)  # particles enclosed by a radius that is inside the hole, and surely not
_MOVED = (0.5, 2.0)  # limits on the factor that restores a neighbourhood's charge
_TRACE = 1e-6


def confine(rho: Floats, binned: Binned) -> Floats:
    """Remove the ripples that bias correction leaves below zero and in empty space.

    rho, in C/m³, (nr, nz), is an estimate from `binned`, whose charges have one sign. Each
    neighbourhood ends with the charge that was binned there.
    """
    grid, scott = binned.grid, scott_bandwidth(binned)
    near, slim, around = (_lattices(grid, scott, widths) for widths in (_NEAR, _SLIM, _AROUND))
    volumes = binned.sign * grid.volumes
    charge, rippled = binned.sign * binned.charge, rho * volumes

    # A trace of the raw charge gives every particle something to scale up.
    trace = _TRACE * charge
    estimate = np.maximum(rippled, 1e-200)
    found = estimate + trace
    filled = np.minimum(_ratio(charge, found, near), _ratio(charge, found, slim))
    hole = _outside_hole((estimate / volumes).sum(axis=1) * binned.sign, binned)
    estimate *= smooth_step(filled, *_EMPTY) * hole
    # Cutting off ripples widens a thin beam and weakens its field, unless the charge stays close.
    estimate *= _ratio(rippled, estimate, near, _MOVED)
    estimate += trace
    estimate *= _ratio(charge, estimate, around)
    if grid.periodic_z and grid.z_period < grid.nz:  # the two end nodes are one point
        estimate[:, [0, -1]] = estimate[:, [0, -1]].mean(axis=1, keepdims=True)
    return estimate / volumes


def _lattices(
    grid: Grid, scott: tuple[float, float], widths: tuple[float, float]
) -> tuple[Shares, Shares]:
    """Neighbourhoods in r and in z, of these widths in Scott bandwidths."""
    # The first ring is made wider than the rest, because it holds so few particles.
    rings = grid.r / max(widths[0] * scott[0], 1.5 * grid.dr) - 0.5
    slices = (grid.z - (grid.z_min + grid.z_max) / 2) / max(widths[1] * scott[1], grid.dz)
    slices -= math.floor(slices[0])
    return hats(rings, int(rings[-1]) + 2), hats(slices, int(slices[-1]) + 2)


def _ratio(
    wanted: Floats,
    found: Floats,
    lattices: tuple[Shares, Shares],
    limits: tuple[float, float] | None = None,
) -> Floats:
    """At each point, the ratio of two charges over the neighbourhoods that it lies in."""
    top, bottom = spread(*lattices, wanted), spread(*lattices, found)
    if limits:
        top = top.clip(limits[0] * bottom, limits[1] * bottom)
    return collect(*lattices, np.divide(top, bottom, out=top, where=bottom > 0))


def _outside_hole(profile: Floats, binned: Binned) -> Floats:
    """(nr, 1): 0 inside the innermost particles of a hollow beam, and 1 elsewhere.

    `profile` is the density summed along z, (nr,), in any unit. Ripples meet on the axis, where
    they would draw a thread of charge through the hole.
    """
    depth = profile / np.maximum.accumulate(profile[::-1])[::-1]
    charge, squares = binned.sums.sum(axis=2).cumsum(axis=1)
    enclosed = np.divide(charge**2, squares, out=squares, where=squares > 0)  # effective particles
    return np.maximum(smooth_step(depth, *_HOLE), smooth_step(enclosed, *_INNERMOST))[:, None]
