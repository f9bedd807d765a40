"""Which detail is real: its signal-to-noise ratio, patch by patch.

The gain of a patch rises smoothly from 0 to 1 with a weighted sum of the terms that `Weights`
names. benchmarks/fit_gains.py fits the weights.
"""

import math
from typing import NamedTuple

import numpy as np

from ..arrays import Floats
from ..jit import kernel
from ..mesh.tiles import Tiles, both_ways, mapped, retiled, transposed, untiled
from ..mesh.vectors import rough_log
from .noise import f32, finest_band, measure_quietness, occupancy, quiet_share, smooth_step
from .pyramid import Patches

NOISE_WIDTH = 1 / (2 * math.sqrt(math.pi))  # a Gaussian of h cells passes this / h of white noise
_DOUBT = 0.35  # of the Poisson noise
_LEAST_RATIO, _LEAST_SHARE = 0.1, 0.01  # these keep the logarithms bounded


class Weights(NamedTuple):
    """The weight of each term of the evidence. SNR is the detail's energy over the noise's."""

    offset: float
    patch: float  # log SNR of the patch
    neighbours: float  # log SNR of the patch and those around it
    parents: float  # the same in the next coarser band of each axis, where real detail shows too
    places: float  # log of the number of the band's patches within the beam
    particles: float  # log of the particles a sample
    quiet: float  # log of the noise over Poisson's, which is only an estimate
    quietness: float  # 1 for a quiet start, whose field errors are small and easily spoilt
    unresolved: float  # the excess of the finest band: such a beam has little to gain
    small: float  # log(1 + 20 / patches of the finest band within the beam): likewise
    axis_noise: float  # not a term: on the axis a gain is at most Wiener's, 1 − this/SNR
    least_particles: float  # not a term: a patch is given the noise of so many more particles


WEIGHTS = Weights(-0.783, 0.14, 0.245, 0.099, 0.063, -0.022, 0.132, 0.62, 0.35, 0.62, 0.8, 16.3)


@kernel
def patch_gains(
    energy: Tiles, poisson: Tiles, crowd: Tiles, across: Patches, along: Patches, weights: Weights
) -> tuple[Tiles, tuple[float, float], float]:
    """The share of each patch's detail to keep, which is continuous in the data.

    The arguments are the mean square of the samples in each patch, their Poisson variance, and
    the same sum of q in place of q², for charges of about one.
    Also returns the typical bandwidth, and the copies of each particle.
    """
    detail, noise, units = untiled(energy), untiled(poisson), untiled(crowd)
    rows, columns = len(across.one_particle), len(along.one_particle)
    ratio, count = np.zeros_like(detail), np.zeros_like(detail)
    for i in range(rows):
        for j in range(columns):
            # The variance from one particle a sample, with the charge that particles have here.
            charge = (noise[i, j] + f32(1e-12)) / (abs(units[i, j]) + f32(1e-12))
            units[i, j] = charge * charge * across.one_particle[i] * along.one_particle[j]
            count[i, j] = noise[i, j] / units[i, j]
            ratio[i, j] = detail[i, j] / (noise[i, j] + f32(1e-20))
    copies, unresolved = finest_band(ratio, count, across.starts[1], along.starts[1])
    quietness, many = f32(measure_quietness(ratio, count)), f32(copies)

    w = weights
    evidence, occupied = np.zeros_like(detail), np.zeros_like(detail)
    for i in range(rows):
        for j in range(columns):
            n = count[i, j] / many
            share = quiet_share(n, quietness)
            least = f32(w.least_particles) / (across.samples[i] * along.samples[j])
            noise[i, j] = many * many * units[i, j] * share * (n + least)
            log_ratio = rough_log(detail[i, j] / noise[i, j] + f32(_LEAST_RATIO))
            occupied[i, j] = occupancy(n)
            evidence[i, j] = (
                f32(w.patch) * log_ratio
                + f32(w.quiet) * rough_log(share + f32(_LEAST_SHARE))
                + f32(w.particles) * rough_log(n + f32(_LEAST_SHARE))
            )
    _add_surroundings(evidence, energy, retiled(noise), across, along, weights)

    places = _band_sums(occupied, np.ones_like(occupied), across.starts, along.starts)
    gains, offsets = evidence, np.zeros(detail.shape[1], np.float32)
    common = w.offset + w.quietness * quietness
    common += w.unresolved * min(max(unresolved, 0.0), 3.0)
    common += w.small * np.log1p(20 / (places[0, 0] + 0.1))
    for a in range(len(places)):
        for b in range(places.shape[1]):
            offset = common + w.places * np.log1p(places[a, b])
            offsets[along.starts[b] : along.starts[b + 1]] = offset
        for i in range(across.starts[a], across.starts[a + 1]):
            for j in range(columns):
                gains[i, j] = smooth_step(evidence[i, j] + offsets[j], (0.0, 1.0))
        # Detail that is real beside the axis would bring the first rings' large noise with it.
        for ring in range(across.starts[a], across.starts[a] + (2 if a == 0 else 1)):
            for j in range(columns):
                snr = detail[ring, j] / noise[ring, j] + f32(1e-6)
                if a == 0:  # unless the start is surely quiet, some Poisson noise is assumed here
                    doubt = f32(_DOUBT) * (f32(1) - quietness) + f32(1e-6)
                    snr = min(snr, ratio[ring, j] / doubt + f32(1e-6))
                gains[ring, j] = min(gains[ring, j], max(f32(1) - f32(w.axis_noise) / snr, f32(0)))
    gains[rows - 1, columns - 1] = 1  # the last band holds the charge
    kept = _band_sums(count, gains, across.starts, along.starts)
    totals = _band_sums(count, np.ones_like(count), across.starts, along.starts)
    bandwidth = _typical_bandwidth(kept / totals, across.noise_shares, along.noise_shares)
    gains[rows:], gains[:, columns:] = 0, 0  # the padding
    return retiled(gains), bandwidth, copies


@kernel
def _add_surroundings(
    evidence: Tiles, energy: Tiles, noise: Tiles, across: Patches, along: Patches, weights: Weights
) -> None:
    """Add the terms of the neighbours and the parents to the plain array `evidence`."""
    wide = both_ways(across.neighbours, along.neighbours, energy)
    ratios, noises = wide.ravel(), both_ways(across.neighbours, along.neighbours, noise).ravel()
    for k in range(len(ratios)):
        ratios[k] = ratios[k] / (noises[k] + f32(1e-20)) + f32(_LEAST_RATIO)
    in_r = untiled(transposed(mapped(across.parents, wide))).ravel()
    in_z = untiled(mapped(along.parents, transposed(wide))).ravel()
    ratios, total = untiled(wide).ravel(), evidence.ravel()
    for k in range(len(ratios)):
        parents = rough_log(in_r[k] + f32(1e-3)) + rough_log(in_z[k] + f32(1e-3))
        total[k] += f32(weights.neighbours) * rough_log(ratios[k]) + f32(weights.parents) * parents


@kernel
def _band_sums(weight: Tiles, values: Tiles, rows: np.ndarray, columns: np.ndarray) -> Floats:
    """Σ weight·value over the patches of each band, which start at these rows and columns."""
    sums, line = np.full((len(rows) - 1, len(columns) - 1), 1e-20), np.empty_like(weight[0])
    for a in range(len(sums)):
        line[:] = 0
        for i in range(rows[a], rows[a + 1]):
            for j in range(len(line)):
                line[j] += weight[i, j] * values[i, j]
        for b in range(sums.shape[1]):
            for j in range(columns[b], columns[b + 1]):
                sums[a, b] += line[j]
    return sums


@kernel
def _typical_bandwidth(gains: Floats, across: Floats, along: Floats) -> tuple[float, float]:
    """In cells: those of the Gaussian that passes as much noise as the bands with these gains."""
    in_r = in_z = 0.0
    for band in range(len(across)):
        in_r += across[band] * gains[band].max()
    for band in range(len(along)):
        in_z += along[band] * gains[:, band].max()
    return NOISE_WIDTH / in_r, NOISE_WIDTH / in_z
