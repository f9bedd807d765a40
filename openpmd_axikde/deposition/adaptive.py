"""The estimator behind the bandwidths "auto" and "snapshot".

Both shrink the detail that is noise, and confine the result to the particles. They differ in the
floor: "auto" gives back every long wave, and "snapshot" those that stand out in the whole beam.
"""

from functools import partial

import numpy as np

from ..arrays import Floats
from ..grid import Grid
from ..jit import kernel
from ..mesh.binning import Binned
from ..mesh.shares import collect
from ..mesh.tiles import Tiles, untiled
from .filters import AxisPoints
from .floor import SHORTEST_WAVE, long_wave_filters, restore_long_waves, restore_spectral_lines
from .gains import NOISE_WIDTH, WEIGHTS, Weights
from .lattice import lattice_density
from .pyramid import band_at_points
from .shrinkage import Bands, Shrunk, bands_of, shot_noise, shrink
from .smoothed import Smoothed
from .support import confined, marginals

MAX_RADIAL_POINTS = 4097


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
    if binned.lattice:
        return lattice_density(binned, binned.lattice)
    radial, axial = AxisPoints.pair(grid)
    frame = bands_of(radial, axial)
    charge, squares = _distinct(binned.charge, axial), _distinct(binned.squares, axial)
    unit = (binned.positive - binned.negative) / binned.effective_count  # a typical particle, C

    sign = float(binned.sign)
    # Where particles have both signs the net charge does not say where they are, but Σq² does.
    size = charge if sign else squares / unit
    by_ring, by_slice, units = marginals(size, squares, unit)
    rings = by_ring[:, 1].nonzero()[0][-1] + 1  # the density is zero beyond them
    charge, squares, size = charge[:rings], squares[:rings], size[:rings]
    poisson = shot_noise(squares, size, unit, frame)

    def shrunk_charge(sums: Floats) -> tuple[Shrunk, Floats]:
        shrunk = shrink(sums, poisson, unit, frame, weights)
        return shrunk, _charges(shrunk.density, frame.r_roots[:rings], frame.z_roots, unit)

    shrunk, rippled = shrunk_charge(size)
    limits = by_ring, by_slice, sign or 1.0, grid.areas, shrunk.bandwidth, grid.periodic_z
    estimate = weight = confined(rippled, size, *limits)
    if not sign:
        shrunk, estimate = shrunk_charge(charge)
    if linear:
        restore_long_waves(estimate, charge, weight, units, long_wave_filters(axial))
    else:
        noise = shrunk.copies * unit**2 * binned.effective_count
        restore_spectral_lines(estimate, charge, weight, units, axial, noise)

    rho = _density(estimate, charge, grid.areas * (grid.dz * axial.steps), frame.z_roots, grid.nz)
    h_r, h_z = shrunk.bandwidth
    local = partial(_local_bandwidth, shrunk.gains, frame, grid)
    return Smoothed(rho, (h_r * grid.dr, h_z * grid.dz), local, wavelength)


def _distinct(sums: Floats, axial: AxisPoints) -> Floats:
    """The two end nodes of a periodic mesh as one point."""
    if sums.shape[1] == axial.points:
        return sums
    joined = sums[:, :-1].copy()
    joined[:, 0] += sums[:, -1]
    return joined


@kernel
def _charges(density: Tiles, r_factors: Floats, z_factors: Floats, unit: float) -> Floats:
    values, charges = untiled(density), np.empty((len(r_factors), len(z_factors)))
    for i in range(len(r_factors)):
        for j in range(len(z_factors)):
            charges[i, j] = values[i, j] * (unit * r_factors[i]) * z_factors[j]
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
    rho, per_length, change = np.zeros((len(tubes), nz)), 1 / (z_roots * z_roots), lacking / size
    for i in range(len(estimate)):
        for j in range(len(z_roots)):
            rho[i, j] = (estimate[i, j] + change * abs(estimate[i, j])) * per_length[j] / tubes[i]
        if nz > len(z_roots):
            rho[i, nz - 1] = rho[i, 0]
    return rho


def _local_bandwidth(patch_gains: Tiles, frame: Bands, grid: Grid) -> tuple[Floats, Floats]:
    """h_r and h_z in m at each point, each (nr, nz). They mean little outside the beam."""
    radial, axial = AxisPoints.pair(grid)
    across, along = frame.across.patches.noise_shares, frame.along.patches.noise_shares
    gains, shape = untiled(patch_gains).astype(float), (radial.points, axial.points)
    in_r, in_z = np.zeros((*shape, len(across))), np.zeros((*shape, len(along)))
    for j, k in np.ndindex(len(across), len(along)):
        kept = collect(band_at_points(radial, j), band_at_points(axial, k), gains)
        np.maximum(in_r[..., j], kept, out=in_r[..., j])
        np.maximum(in_z[..., k], kept, out=in_z[..., k])
    columns = np.arange(grid.nz) % axial.points
    h_r, h_z = grid.dr / (in_r @ across), grid.dz / (in_z @ along)
    return NOISE_WIDTH * h_r[:, columns], NOISE_WIDTH * h_z[:, columns]
