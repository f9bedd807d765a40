"""Which detail is real: the gain of each patch, from its signal-to-noise ratio S.

With the noise σ² of `mesh.noise`, S is the mean square of the detail over σ², and the gain is

    g = smooth_step(w₀ + w₁·ln S + w₂·ln S_neighbours + w₃·ln S_parents + w₄·ln(σ²/σ²_Poisson)
                    + w₅·Q + w₆·ln(1 + P) + w₇·ln(1 + 20/P_finest) + w₈·U + w₉·ln n).

The parents are the next coarser bands of both axes, in which real detail shows too. P is the number
of a band's patches that lie within the beam, and U the mean ln S of the finest band, from 0 to 3.
Arrays are (radial patches, axial patches), with the patches of all bands in a row.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Floats
from ..jit import inline, kernel
from ..mesh.noise import (
    PatchValues,
    f32,
    measure_copies,
    measure_quietness,
    occupancy,
    quiet_share,
    smooth_step,
)
from ..mesh.tiles import Tiles, both_ways, mapped, retiled, transposed, untiled
from ..mesh.vectors import rough_log
from .pyramid import Patches

NOISE_WIDTH = 1 / (2 * math.sqrt(math.pi))  # a Gaussian of h cells passes this / h of white noise
_DOUBT = 0.35  # of Poisson's noise
_LEAST_RATIO, _LEAST_SHARE = 0.1, 0.01  # these keep the logarithms bounded


class Weights(NamedTuple):
    """The constants of the gain, which benchmarks/fit_gains.py fits."""

    offset: float  # w₀
    patch: float  # w₁
    neighbours: float  # w₂
    parents: float  # w₃
    quiet: float  # w₄: the noise of a quiet start is only an estimate
    quietness: float  # w₅: its field errors are small, and easily spoilt
    places: float  # w₆
    small: float  # w₇: a beam that covers few cells has little to gain
    unresolved: float  # w₈: nor has one with detail finer than a cell
    particles: float  # w₉, for the n particles in a sample
    axis_noise: float  # on the axis a gain is at most Wiener's, 1 − this/S
    least_particles: float  # a patch is given the noise of so many more particles


WEIGHTS = Weights(-0.783, 0.14, 0.245, 0.099, 0.132, 0.62, 0.063, 0.62, 0.35, -0.022, 0.8, 16.3)


@kernel
def patch_gains(
    energy: Tiles,
    count: PatchValues,
    one_particle: PatchValues,
    across: Patches,
    along: Patches,
    weights: Weights,
) -> tuple[Tiles, tuple[float, float], float]:
    """The gains, which are continuous in the data; the typical bandwidth; and the copies m.

    `energy` is the mean square of the samples in each patch, `count` the particles in a sample,
    and `one_particle` the Poisson variance that one particle a sample would give.
    """
    detail, w = untiled(energy), weights
    rows, columns = len(across.samples), len(along.samples)
    ratio: Any = detail / (count * one_particle + f32(1e-20))
    finest = slice(across.starts[1]), slice(along.starts[1])
    copies, unresolved = measure_copies(ratio[finest], count[finest])
    quietness = f32(measure_quietness(ratio, count))

    noise, gains = np.zeros_like(detail), np.zeros_like(detail)
    for i in range(rows):
        for j in range(columns):
            distinct = count[i, j] / f32(copies)
            share = quiet_share(distinct, quietness)
            least = f32(w.least_particles) / (across.samples[i] * along.samples[j])
            noise[i, j] = f32(copies**2) * one_particle[i, j] * share * (distinct + least)
            gains[i, j] = f32(w.quiet) * rough_log(share + f32(_LEAST_SHARE))
            gains[i, j] += f32(w.particles) * rough_log(distinct + f32(_LEAST_SHARE))
    neighbours, parents = _log_snr(energy, retiled(noise), across, along)
    priors = _priors(occupancy(count / f32(copies)), across, along, w)
    priors += f32(w.quietness * quietness + w.unresolved * min(max(unresolved, 0.0), 3.0))
    for i in range(rows):
        for j in range(columns):
            evidence = (
                gains[i, j]
                + priors[i, j]
                + f32(w.patch) * rough_log(detail[i, j] / noise[i, j] + f32(_LEAST_RATIO))
                + f32(w.neighbours) * neighbours[i, j]
                + f32(w.parents) * parents[i, j]
            )
            gains[i, j] = smooth_step(evidence, (0.0, 1.0))
    # Detail that is real beside the axis would bring the first rings' large noise with it.
    for ring in across.starts[:-1]:
        _limit_to_wiener(gains[ring], detail[ring], noise[ring], w.axis_noise)
    # In the finest band some shot noise is assumed there, unless the start is surely quiet.
    for ring in range(2):
        assumed = f32(_DOUBT * (1 - quietness)) * count[ring] * one_particle[ring]
        _limit_to_wiener(gains[ring], detail[ring], np.maximum(noise[ring], assumed), w.axis_noise)
    gains[rows - 1, columns - 1] = 1  # the last band holds the charge
    return retiled(gains), _typical_bandwidth(gains, count, across, along), copies


@kernel
def _priors(occupied: PatchValues, across: Patches, along: Patches, w: Weights) -> PatchValues:
    """The terms of w₀, w₆ and w₇, which are the same for all patches of a band."""
    places, priors = _band_sums(occupied, across, along), np.zeros_like(occupied)
    common = w.offset + w.small * np.log1p(20 / (places[0, 0] + 0.1))
    for a in range(places.shape[0]):
        for b in range(places.shape[1]):
            rows, columns = across.starts[a : a + 2], along.starts[b : b + 2]
            prior = common + w.places * np.log1p(places[a, b])
            priors[rows[0] : rows[1], columns[0] : columns[1]] = prior
    return priors


@kernel
def _log_snr(
    energy: Tiles, noise: Tiles, across: Patches, along: Patches
) -> tuple[PatchValues, PatchValues]:
    """ln S of each patch with its neighbours, and the sum of the same for its two parents."""
    snr = both_ways(across.neighbours, along.neighbours, energy)
    ratios, noises = snr.ravel(), both_ways(across.neighbours, along.neighbours, noise).ravel()
    for k in range(len(ratios)):
        ratios[k] = ratios[k] / (noises[k] + f32(1e-20)) + f32(_LEAST_RATIO)
    own, parents = untiled(snr), untiled(transposed(mapped(across.parents, snr)))
    in_z = untiled(mapped(along.parents, transposed(snr)))
    for i in range(own.shape[0]):
        for j in range(own.shape[1]):
            own[i, j] = rough_log(own[i, j])
            parents[i, j] = rough_log(parents[i, j] + f32(1e-3)) + rough_log(in_z[i, j] + f32(1e-3))
    return own, parents


@kernel
def _limit_to_wiener(
    gains: PatchValues, detail: PatchValues, noise: PatchValues, factor: float
) -> None:
    """Lower one row of gains to at most 1 − factor/S."""
    for j in range(len(gains)):
        wiener = f32(1) - f32(factor) * noise[j] / (detail[j] + f32(1e-20))
        gains[j] = min(gains[j], max(wiener, f32(0)))


@kernel
def _typical_bandwidth(
    gains: PatchValues, count: PatchValues, across: Patches, along: Patches
) -> tuple[float, float]:
    """In cells: those of the Gaussian that passes as much noise as the bands' mean gains do."""
    means = _band_sums(count * gains, across, along) / _band_sums(count, across, along)
    return NOISE_WIDTH / _passed(means, across), NOISE_WIDTH / _passed(means.T, along)


@inline
def _passed(gains: Floats, patches: Patches) -> float:
    """The share of the noise that the bands of the first axis pass, each at its largest gain."""
    passed = 0.0
    for band, share in enumerate(patches.noise_shares):
        passed += share * max(gains[band])
    return passed


@kernel
def _band_sums(values: PatchValues, across: Patches, along: Patches) -> Floats:
    """The sum over the patches of each band, (radial bands, axial bands)."""
    sums = np.full((len(across.noise_shares), len(along.noise_shares)), 1e-20)
    for a in range(sums.shape[0]):
        line = np.zeros_like(values[0])
        for i in range(across.starts[a], across.starts[a + 1]):
            for j in range(len(line)):
                line[j] += values[i, j]
        for b in range(sums.shape[1]):
            for j in range(along.starts[b], along.starts[b + 1]):
                sums[a, b] += line[j]
    return sums
