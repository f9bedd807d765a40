"""The linear floor: the low radial moments of each slice are given back to an estimate.

Shrinkage deletes whatever is faint, however coherent, and with it the restoring force of a wave.
Let w(r, z) be a slice's charge, normalised to one, and u(r, z) its share inside r. Let φ_m be the
polynomials in t that are orthonormal under w, with t = u for a flat-topped beam and 1 − √(1 − u)
for one with tails. Either way t grows about as r², but follows the slice's own size and is bounded
in a halo. φ_0, φ_1 and φ_2 are then close to a change of current, a breathing mode and a hollowing
mode. With filters F_m along z, the floor adds

    Δq = w · Σ_m φ_m · F_m[Σ_r φ_m · (binned charge − estimate)].

Arrays of the mesh hold the charge of its distinct points, (nr, nz), in any one unit.
"""

import math
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats
from ..jit import kernel
from ..mesh.noise import array_smooth_step, smooth_step
from .filters import AxisPoints
from .ring_kernel import fold

LowPass = tuple[Floats, NDArray[np.intp], Floats]

_MOMENTS = 3
SHORTEST_WAVE = 8  # cells: a wave of the current keeps 80% or more from this length up
_CUTS, _STEEPNESS = (0.92, 0.53, 0.24), 12  # F_m = 1/(1 + (k/cut)^steepness); k in radians a cell
_REACH = 20.0  # radians of the wave at the cut, beyond which a filter's weights are negligible
_KURTOSIS = (4 / 3, 2.0)  # ⟨r⁴⟩/⟨r²⟩² of a uniform and of a Gaussian beam
_UNRESOLVED = 1e-4  # the mean square of a polynomial that its slice has too few rings for
# The floor changes a density by at most this share times √(particles in its slice), and by no more
# than itself. Without the limit, a few hundred particles would give spikes.
_MOST_CHANGE = 0.28
_LINE = (7.0, 12.0)  # power over shot noise at which a spectral line is noise, and surely is not
_SHAPE_NOISE = 2.0  # the least for the higher moments, in which quiet starts have lines of 5σ
_REST = (1.0, 3.0)  # the same, for the rest of a line that is known to be real


@kernel
def restore_long_waves(
    estimate: Floats, charge: Floats, weight: Floats, unit: Floats, low_pass: LowPass
) -> None:
    """Add the floor to `estimate`, with the fixed `long_wave_filters` F_m.

    `weight` is a smooth charge of one sign where the particles are. It may be `estimate` itself.
    `unit`, (nz,), is the size of a typical particle's charge in each slice.
    """
    filters, points, lengths = low_pass
    t, basis, totals, residuals = _slices(estimate, charge, weight)
    line = np.empty(len(points))
    for m in range(_MOMENTS):
        moment = residuals[m]
        for k in range(len(points)):
            line[k] = moment[points[k]] / lengths[points[k]]
        for j in range(len(moment)):
            total, window = 0.0, line[j:]
            for k in range(filters.shape[1]):
                total += filters[m, k] * window[k]
            moment[j] = total * lengths[j]
    _add(estimate, weight, unit, t, basis, totals, residuals)


def restore_spectral_lines(
    estimate: Floats, charge: Floats, weight: Floats, unit: Floats, axis: AxisPoints, noise: float
) -> None:
    """The same, with filters that pass the waves that stand above the whole beam's shot `noise`.

    That is Σq², in the square of the unit of charge.
    """
    t, basis, totals, lacking = _slices(estimate, charge, weight)
    period = axis.steps * (1 if axis.kind == "periodic" else 2)
    index = fold(np.arange(period), axis.steps, axis.offset, axis.kind == "periodic")
    lengths = axis.sizes * axis.steps
    rows = np.vstack([charge.sum(axis=0), lacking]) / lengths
    current, *residuals = np.fft.rfft(rows[:, index])
    binning = (2 + np.cos(2 * np.pi * np.fft.rfftfreq(period))) / 3
    power = np.abs([current, *residuals]) ** 2 / (noise * binning * period / axis.steps)
    if axis.kind != "periodic":  # mirroring splits a line's power between neighbours
        power = np.array([np.convolve(row, [0.25, 0.5, 0.25])[1:-1] for row in power])
    # Stray particles can make a higher moment noisier than the beam's core does.
    power[2:] /= np.maximum(np.median(power[2:], axis=1, keepdims=True) / math.log(2), _SHAPE_NOISE)
    lines = array_smooth_step(power[1:], _LINE)
    # A wave that shrinkage has kept in part still stands out in the current itself.
    lines[0] = np.maximum(
        lines[0], array_smooth_step(power[0], _LINE) * array_smooth_step(power[1], _REST)
    )
    # A wave in a bunch is as wide a line as the spectrum of the bunch.
    overlap = np.fft.irfft(np.abs(np.fft.rfft(totals, period)) ** 2, period)
    widened = np.fft.rfft(np.fft.irfft(lines, period) * overlap / overlap[0]).real
    passed = np.fft.irfft(np.clip(lines + 2 * widened, 0, 1) * residuals, period)
    _add(estimate, weight, unit, t, basis, totals, passed[:, : axis.points] * lengths)


@lru_cache(maxsize=8)
def long_wave_filters(axis: AxisPoints) -> LowPass:
    """Each filter's weights; the points that they fall on, past both ends; the points' lengths."""
    cuts = np.array(_CUTS)[:, None]
    reach = round(_REACH / cuts.min())
    offsets = np.arange(-reach, reach + 1)
    responses = 1 / (1 + (2 * np.pi * np.fft.rfftfreq(8 * reach) / cuts) ** _STEEPNESS)
    weights = np.fft.irfft(responses)[:, offsets] * (np.abs(offsets) * cuts <= _REACH)
    points = np.arange(-reach, axis.points + reach)
    return (
        np.ascontiguousarray(weights / weights.sum(axis=1, keepdims=True)),
        fold(points, axis.steps, axis.offset, axis.kind == "periodic"),
        axis.sizes,
    )


@kernel
def _slices(estimate: Floats, charge: Floats, weight: Floats) -> tuple:
    """The radial polynomials of each slice, and the moments that the estimate lacks.

    Returns t, (nr, nz); the coefficients of φ_m, (m, power of t, nz); the charge of each slice,
    (nz,); and Σ_r φ_m·(binned charge − estimate), (m, nz).
    """
    nr, nz = weight.shape
    totals, tails = _totals_and_tails(weight)
    t, share = np.empty((nr, nz), np.float32), np.empty(nz)
    outside, per_total = np.ones(nz), 1 / totals
    powers, lacking = np.zeros((2 * _MOMENTS - 1, nz)), np.zeros((_MOMENTS, nz))
    for i in range(nr):
        for j in range(nz):
            share[j] = weight[i, j] * per_total[j]
            rest = np.float32(max(outside[j] - share[j] / 2, 0.0))
            t[i, j] = np.float32(1) - rest - tails * (np.sqrt(rest) - rest)
            outside[j] -= share[j]
        for power in range(1, len(powers)):
            for j in range(nz):
                share[j] *= t[i, j]
                powers[power, j] += share[j]
        for j in range(nz):
            share[j] = charge[i, j] - estimate[i, j]
        for power in range(_MOMENTS):
            for j in range(nz):
                lacking[power, j] += share[j]
                share[j] *= t[i, j]
    powers[0] = 1.0
    basis, residuals = _orthonormal(powers), np.zeros((_MOMENTS, nz))
    for m in range(_MOMENTS):
        for power in range(m + 1):
            for j in range(nz):
                residuals[m, j] += basis[m, power, j] * lacking[power, j]
    return t, basis, totals, residuals


@kernel
def _totals_and_tails(weight: Floats) -> tuple[Floats, np.float32]:
    """The charge of each slice, and a number from 0 for a flat-topped beam to 1 for a Gaussian."""
    totals, zeroth, second, fourth = np.zeros(weight.shape[1]), 0.0, 0.0, 0.0
    for i in range(len(weight)):
        ring, square = 0.0, (i + 0.25) ** 2
        for j in range(len(totals)):
            totals[j] += weight[i, j]
            ring += weight[i, j]
        zeroth, second, fourth = zeroth + ring, second + ring * square, fourth + ring * square**2
    for j in range(len(totals)):
        totals[j] = totals[j] or 1e-200  # an empty slice stays empty
    return totals, np.float32(smooth_step(fourth / second * (zeroth / second), _KURTOSIS))


@kernel
def _orthonormal(powers: Floats) -> Floats:
    """The coefficients of φ_m by Gram–Schmidt, from each slice's means of the powers of t."""
    basis = np.zeros((_MOMENTS, _MOMENTS, powers.shape[1]))
    for j in range(powers.shape[1]):
        for m in range(_MOMENTS):
            basis[m, m, j], square = 1.0, powers[2 * m, j]
            for lower in range(m):
                overlap = 0.0
                for power in range(lower + 1):
                    overlap += basis[lower, power, j] * powers[m + power, j]
                for power in range(lower + 1):
                    basis[m, power, j] -= overlap * basis[lower, power, j]
                square -= overlap * overlap
            scale = 1 / np.sqrt(max(square, _UNRESOLVED))
            for power in range(m + 1):
                basis[m, power, j] *= scale
    return basis


@kernel
def _add(
    estimate: Floats,
    weight: Floats,
    unit: Floats,
    t: NDArray[np.float32],
    basis: Floats,
    totals: Floats,
    moments: Floats,
) -> None:
    """Add w·Σ_m φ_m·moments[m] to `estimate`, as far as `_MOST_CHANGE` allows."""
    nr, nz = estimate.shape
    terms, change, limits = np.zeros((_MOMENTS, nz)), np.empty(nz), np.empty(nz)
    for j in range(nz):
        limits[j] = min(_MOST_CHANGE * np.sqrt(abs(totals[j]) / unit[j]), 1.0)
    for m in range(_MOMENTS):
        for power in range(m + 1):
            for j in range(nz):
                terms[power, j] += moments[m, j] * basis[m, power, j] / totals[j]
    for i in range(nr):
        for j in range(nz):
            total = 0.0
            for power in range(_MOMENTS):
                total = total * t[i, j] + terms[_MOMENTS - 1 - power, j]
            change[j] = weight[i, j] * min(max(total, -limits[j]), limits[j])
        for j in range(nz):  # apart, because `weight` may be `estimate`
            estimate[i, j] += change[j]
