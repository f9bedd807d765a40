"""The estimator behind the bandwidths "auto" and "snapshot".

Both shrink the detail that is noise, and confine the result to the particles. They differ in the
floor: "auto" gives back every long wave, and "snapshot" those that stand out in the whole beam.
"""

import math
from functools import partial

import numpy as np

from ..arrays import Floats
from ..grid import Grid
from ..jit import kernel
from ..mesh.binning import Binned
from ..mesh.shares import collect
from ..mesh.tiles import Tiles, untiled
from .filters import Axis
from .floor import SHORTEST_WAVE, restore_long_waves, restore_spectral_lines
from .gains import WEIGHTS, Weights
from .pyramid import band_at_points
from .ring_kernel import filter_121, smooth
from .shrinkage import Frame, Shrunk, frame_of, shrink
from .smoothed import Smoothed
from .support import confined

MAX_RADIAL_POINTS = 4097
# The 1-2-1 filter removes a lattice of up to about this many cells a step. A coarser one needs a
# Gaussian as well, of this share of its step.
_FILTERED_STEP, _LATTICE_WIDTH = 2.2, 0.45
_NOISE_WIDTH = 1 / (2 * math.sqrt(math.pi))  # a Gaussian of h cells passes this / h of white noise


def adaptive_density(binned: Binned, linear: bool, weights: Weights = WEIGHTS) -> Smoothed:
    """The density of `binned`. If `linear`, it responds in proportion to any long wave."""
    grid = binned.grid
    if grid.nr > MAX_RADIAL_POINTS:
        raise ValueError(
            f"an adaptive bandwidth takes nr up to {MAX_RADIAL_POINTS}, not {grid.nr}: "
            "use a coarser grid, or give a bandwidth"
        )
    wavelength = SHORTEST_WAVE * grid.dz if linear else None
    if not binned.effective_count:
        return Smoothed(binned.rho, (0.0, 0.0), None, wavelength)
    radial, axial = Axis.pair(grid)
    frame = frame_of(radial, axial)
    charge, squares = _distinct(binned.charge, axial), _distinct(binned.squares, axial)
    unit = (binned.positive - binned.negative) / binned.effective_count

    if binned.lattice:
        smoothed = _unlatticed(binned, binned.lattice)
        estimate = _distinct(smoothed.rho * grid.volumes, axial)
        if linear:
            restore_long_waves(estimate, charge, np.abs(estimate), axial)
    else:
        shrunk = shrink(charge, squares, unit, frame, weights)
        estimate = _charges(shrunk.density, frame.r_roots * unit, frame.z_roots)
        if binned.sign:
            rippled = estimate
            estimate = weight = confined(
                rippled, charge, squares, float(binned.sign), grid.areas, grid.periodic_z
            )
            if not linear:  # cutting off ripples widens a beam, and weakens its field
                restore_long_waves(estimate, rippled, estimate, axial)
        else:  # the net charge does not say where the particles are, but Σq² does
            rough = shrink(squares, squares * unit**2, unit**2, frame, weights).density
            rippled = _charges(rough, frame.r_roots * unit**2, frame.z_roots)
            weight = confined(rippled, squares, squares * unit**2, 1.0, grid.areas, grid.periodic_z)
            weight /= unit
        if linear:
            restore_long_waves(estimate, charge, weight, axial)
        else:
            noise = shrunk.copies * unit**2 * binned.effective_count
            restore_spectral_lines(estimate, charge, weight, axial, noise)
        h_r, h_z = _typical_bandwidth(
            shrunk.band_gains, frame.across.noise_shares, frame.along.noise_shares
        )
        smoothed = Smoothed(
            estimate, (h_r * grid.dr, h_z * grid.dz), partial(_local_bandwidth, shrunk, frame, grid)
        )
    rho = _density(estimate, charge, grid.areas * (grid.dz * axial.steps), frame.z_roots, grid.nz)
    return Smoothed(rho, smoothed.bandwidth, smoothed.local_bandwidth, wavelength)


def _distinct(sums: Floats, axial: Axis) -> Floats:
    """The two end nodes of a periodic mesh as one point."""
    if sums.shape[1] == axial.points:
        return sums
    joined = sums[:, :-1].copy()
    joined[:, 0] += sums[:, -1]
    return joined


def _unlatticed(binned: Binned, steps: tuple[float, float]) -> Smoothed:
    """A lattice has no shot noise to shrink, but a pattern that a fixed kernel must remove."""
    grid = binned.grid
    h_r, h_z = (
        _LATTICE_WIDTH * math.sqrt(max(step**2 - (_FILTERED_STEP * cell) ** 2, 0))
        for step, cell in zip(steps, (grid.dr, grid.dz), strict=True)
    )
    rho = filter_121(smooth(binned.charge, grid, (h_r, h_z)), grid)
    return Smoothed(rho, (math.hypot(h_r, grid.dr / 2**0.5), math.hypot(h_z, grid.dz / 2**0.5)))


@kernel
def _charges(density: Tiles, r_factors: Floats, z_factors: Floats) -> Floats:
    values, charges = untiled(density), np.empty((len(r_factors), len(z_factors)))
    for i in range(len(r_factors)):
        for j in range(len(z_factors)):
            charges[i, j] = values[i, j] * r_factors[i] * z_factors[j]
    return charges


@kernel
def _density(estimate: Floats, charge: Floats, tubes: Floats, z_roots: Floats, nz: int) -> Floats:
    """The density at all `nz` points, with exactly the binned charge.

    `tubes` are the volumes of the rings over the whole length.
    """
    found, wanted = estimate.ravel(), charge.ravel()
    lacking, size = 0.0, 1e-300
    for k in range(len(found)):
        lacking += wanted[k] - found[k]
        size += abs(found[k])
    rho, per_length, change = np.empty((len(tubes), nz)), 1 / (z_roots * z_roots), lacking / size
    for i in range(len(tubes)):
        for j in range(len(z_roots)):
            rho[i, j] = (estimate[i, j] + change * abs(estimate[i, j])) * per_length[j] / tubes[i]
        if nz > len(z_roots):
            rho[i, nz - 1] = rho[i, 0]
    return rho


@kernel
def _typical_bandwidth(gains: Floats, across: Floats, along: Floats) -> tuple[float, float]:
    """In cells: those of the Gaussian that passes as much noise as the bands with these gains."""
    in_r = in_z = 0.0
    for band in range(len(across)):
        in_r += across[band] * gains[band].max()
    for band in range(len(along)):
        in_z += along[band] * gains[:, band].max()
    return _NOISE_WIDTH / in_r, _NOISE_WIDTH / in_z


def _local_bandwidth(shrunk: Shrunk, frame: Frame, grid: Grid) -> tuple[Floats, Floats]:
    """h_r and h_z in m at each point, each (nr, nz). They mean little outside the beam."""
    radial, axial = Axis.pair(grid)
    across, along = frame.across.noise_shares, frame.along.noise_shares
    gains, shape = untiled(shrunk.gains).astype(float), (radial.points, axial.points)
    in_r, in_z = np.zeros((*shape, len(across))), np.zeros((*shape, len(along)))
    for j, k in np.ndindex(len(across), len(along)):
        kept = collect(band_at_points(radial, j), band_at_points(axial, k), gains)
        np.maximum(in_r[..., j], kept, out=in_r[..., j])
        np.maximum(in_z[..., k], kept, out=in_z[..., k])
    columns = np.arange(grid.nz) % axial.points
    h_r, h_z = grid.dr / (in_r @ across), grid.dz / (in_z @ along)
    return _NOISE_WIDTH * h_r[:, columns], _NOISE_WIDTH * h_z[:, columns]
