"""The ring kernel times a Gaussian in z, applied to binned charge at a cost free of the bandwidth.

A Gaussian of width h is two of width h/√2 in a row. The first spreads each point's charge over
relay points h/2 apart, which resolve it; the second reads the relays' density back with the same
shares. Whatever the shares are, that conserves charge, keeps a uniform beam flat and is positive.
As h → 0 it becomes cloud in cell. From h = 4 steps up it is within about 1% of the direct sum.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats
from ..grid import Grid
from ..mesh.shares import Shares, collect, spread

# Linear binning has already added between 0 and 1/4 cell² of variance to each particle.
# Taking off this much gives the smallest worst error for a single particle.
_BINNING_VARIANCE = 0.135
_REACH = 6.5  # standard deviations at which a Gaussian is cut off
_WIDEST = 3.0  # mesh lengths; a wider kernel gives the same flat result


class _Relay(NamedTuple):
    shares: Shares  # from the mesh points; each gives away all it has
    sizes: Floats  # the area (m²) or length (m) that each relay point stands for


def smooth(charge: Floats, grid: Grid, bandwidth: tuple[float, float]) -> Floats:
    """The density (C/m³) of binned `charge` (C), both (nr, nz), with bandwidths (h_r, h_z) in m."""
    across, along = _radial_relay(grid, bandwidth[0]), _axial_relay(grid, bandwidth[1])
    relayed = spread(across.shares, along.shares, charge) / np.outer(across.sizes, along.sizes)
    return collect(across.shares, along.shares, relayed)


def shortest_wavelength(h_z: float, grid: Grid) -> float:
    """The wavelength in m from which binning and a Gaussian of h_z (m) keep 80% of a wave."""
    # A Gaussian passes exp(−(kh)²/2), and binning adds a sixth of a cell² to h².
    return 2 * math.pi * math.hypot(h_z, grid.dz / math.sqrt(6)) / math.sqrt(-2 * math.log(0.8))


def filter_121(rho: Floats, grid: Grid) -> Floats:
    """One conservative pass of the binomial filter over rho (C/m³, (nr, nz)), in r and in z."""
    r_faces = np.pi * grid.dr * (grid.r[1:] + grid.r[:-1])[:, None]
    flux = np.pad(r_faces * np.diff(rho, axis=0), ((1, 1), (0, 0)))
    rho = rho + np.diff(flux, axis=0) / (4 * grid.areas[:, None])
    neighbours = fold(np.arange(-1, grid.nz + 1), grid.z_period, grid.offsets[1], grid.periodic_z)
    return rho / 2 + (rho[:, neighbours[:-2]] + rho[:, neighbours[2:]]) / 4


def fold(index: NDArray[np.intp], steps: int, offset: float, periodic: bool) -> NDArray[np.intp]:
    """Wrap or mirror the points index + offset, with an offset of 0 or ½, into 0 … steps."""
    if periodic:
        return index % steps
    index = index % (2 * steps)
    return np.minimum(index, 2 * steps - round(2 * offset) - index)


@lru_cache(maxsize=8)
def _axial_relay(grid: Grid, bandwidth: float) -> _Relay:
    steps, offset = grid.z_period, grid.offsets[1]
    points = np.arange(grid.nz)[:, None] + offset
    width, count = _half_width(bandwidth / grid.dz, steps)
    spacing = steps / count
    index = _window(points / spacing - offset, width / spacing)
    shares = np.exp(-0.5 * (((index + offset) * spacing - points) / width) ** 2)
    return _relay(fold(index, count, offset, grid.periodic_z), shares, grid.lengths)


@lru_cache(maxsize=8)
def _radial_relay(grid: Grid, bandwidth: float) -> _Relay:
    from scipy import special  # slow to import, and the default bandwidth does without it

    steps, offset = round(grid.r_max / grid.dr), grid.offsets[0]
    points = np.arange(grid.nr)[:, None] + offset
    width, count = _half_width(bandwidth / grid.dr, steps)
    spacing = steps / count if count == steps else steps / (count + 0.25)
    index = _window(points / spacing - offset, width / spacing)
    if count == steps:
        radii = np.arange(index.max() + 1) + offset
        areas = np.maximum(radii, 1 / 6)
    else:  # the zeros of J0 integrate smooth functions exactly over the plane, axis included
        zeros = special.jn_zeros(0, index.max() + 1)
        radii, areas, offset = zeros * spacing / np.pi, special.j1(zeros) ** -2.0, 0.5
    exists = index >= 0
    index = np.maximum(index, 0)
    ring = np.exp(-0.5 * ((radii[index] - points) / width) ** 2)
    ring *= special.i0e(radii[index] * points / width**2)
    return _relay(
        fold(index, count, offset, False), np.where(exists, areas[index] * ring, 0), grid.areas
    )


def _half_width(bandwidth: float, steps: int) -> tuple[float, int]:
    """The width of each of the two Gaussians, in cells, and the number of steps between relays."""
    variance = max(min(bandwidth, _WIDEST * steps) ** 2 - _BINNING_VARIANCE, 0.0) / 2
    if variance >= 1:
        return math.sqrt(variance), min(math.ceil(steps / math.sqrt(variance / 2)), steps)
    # Sampled on the mesh, a narrow Gaussian loses variance: take the width that has the right one.
    widths, cells = np.linspace(0.05, 1, 96), np.arange(-7, 8)[:, None]
    samples = np.exp(-0.5 * (cells / widths) ** 2)
    return float(np.interp(variance, (cells**2 * samples).sum(0) / samples.sum(0), widths)), steps


def _window(centres: Floats, width: float) -> NDArray[np.intp]:
    reach = round(_REACH * width)
    return np.rint(centres).astype(np.intp) + np.arange(-reach, reach + 1)


def _relay(targets: NDArray[np.intp], weights: Floats, mesh_sizes: Floats) -> _Relay:
    weights = weights / weights.sum(axis=1, keepdims=True)
    sizes = np.bincount(targets.ravel(), (weights * mesh_sizes[:, None]).ravel())
    return _Relay(Shares(targets, weights, len(sizes)), sizes.astype(float))
