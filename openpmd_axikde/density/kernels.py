"""The axisymmetric kernels: Cartesian Gaussians of unit bandwidth, averaged over the polar angle.

Equation numbers are those of "Kernel Density Estimators for Axisymmetric Particle Beams". Lengths
are in units of the position bandwidth and velocities in units of the velocity bandwidth, so θ′ is
in units of their ratio. All arguments broadcast. The log forms avoid differences of large squares.
"""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import i0e

from ..arrays import Floats
from ..jit import inline, kernel

_LOG_TWO_PI = math.log(2 * math.pi)
_NEGLIGIBLE = 40.0  # e-folds below the largest term of a sum
_MAX_DEPTH = 36  # halvings of the circle: enough for arguments up to 1e9


def log_radial_kernel(r: ArrayLike, r_sample: ArrayLike) -> Floats:
    """The logarithm of `radial_kernel`."""
    r, r_sample = np.abs(r, dtype=float), np.abs(r_sample, dtype=float)
    return np.log(i0e(r * r_sample)) - (r - r_sample) ** 2 / 2 - _LOG_TWO_PI


def radial_kernel(r: ArrayLike, r_sample: ArrayLike) -> Floats:
    """Eq. 5: exp(−(r² + r̃²)/2)·I₀(r·r̃)/2π, which integrates to one with 2πr dr."""
    return np.exp(log_radial_kernel(r, r_sample))


def log_full_kernel(
    r: ArrayLike,
    rp: ArrayLike,
    thetap: ArrayLike,
    r_sample: ArrayLike,
    rp_sample: ArrayLike,
    thetap_sample: ArrayLike,
) -> Floats:
    """The logarithm of `full_kernel`."""
    r, r_sample = np.asarray(r, dtype=float), np.asarray(r_sample, dtype=float)
    velocity = np.asarray(rp) + 1j * r * np.asarray(thetap)
    sample_velocity = np.asarray(rp_sample) + 1j * r_sample * np.asarray(thetap_sample)
    overlap = r * r_sample + velocity * sample_velocity.conjugate()  # its modulus is Eq. 8
    turn = np.exp(1j * np.angle(overlap))  # brings the sample closest to the point
    squared_gap = np.abs(r - turn * r_sample) ** 2 + np.abs(velocity - turn * sample_velocity) ** 2
    return np.log(i0e(np.abs(overlap))) - squared_gap / 2 - 2 * _LOG_TWO_PI


def full_kernel(
    r: ArrayLike,
    rp: ArrayLike,
    thetap: ArrayLike,
    r_sample: ArrayLike,
    rp_sample: ArrayLike,
    thetap_sample: ArrayLike,
) -> Floats:
    """Eqs. 7 and 8, a density in (x, y, x′, y′): it integrates to one with 2πr dr dr′ r dθ′."""
    return np.exp(log_full_kernel(r, rp, thetap, r_sample, rp_sample, thetap_sample))


def log_reduced_kernel(
    r: ArrayLike, rp: ArrayLike, r_sample: ArrayLike, rp_sample: ArrayLike, thetap_sample: ArrayLike
) -> Floats:
    """The logarithm of `reduced_kernel`."""
    tangential = np.multiply(r_sample, thetap_sample, dtype=float)
    return _log_angle_mean(r, rp, r_sample, rp_sample, tangential) - 1.5 * _LOG_TWO_PI


def reduced_kernel(
    r: ArrayLike, rp: ArrayLike, r_sample: ArrayLike, rp_sample: ArrayLike, thetap_sample: ArrayLike
) -> Floats:
    """Eqs. 9 to 11: `full_kernel` integrated over r·θ′. It integrates to one with 2πr dr dr′."""
    return np.exp(log_reduced_kernel(r, rp, r_sample, rp_sample, thetap_sample))


def log_generalized_bessel_i0(u: ArrayLike, v: ArrayLike, phi: ArrayLike) -> Floats:
    """The logarithm of `generalized_bessel_i0`."""
    half_phase = (np.asarray(phi, dtype=float) + np.pi * np.less(v, 0)) / 2
    u, v = np.abs(u, dtype=float), np.abs(v, dtype=float)
    # Less u + v, the exponent is that of the reduced kernel for this sample, at (√u, 0).
    radius, speed = np.sqrt(u), 2 * np.sqrt(v)
    velocity = speed * np.sin(half_phase), speed * np.cos(half_phase)
    return u + v + _log_angle_mean(radius, 0.0, radius, *velocity)


def generalized_bessel_i0(u: ArrayLike, v: ArrayLike, phi: ArrayLike) -> Floats:
    """Eq. 12 at order zero: the mean over θ of exp(u·cos θ + v·cos(2θ + φ))."""
    return np.exp(log_generalized_bessel_i0(u, v, phi))


def _log_angle_mean(*arguments: ArrayLike) -> Floats:
    """The log of the mean over θ of exp(`_exponent`), for broadcast arguments."""
    table = np.stack(np.broadcast_arrays(*arguments), axis=-1, dtype=float)
    return _log_angle_means(table.reshape(-1, 5)).reshape(table.shape[:-1])[()]


@inline
def _exponent(row: Floats, angle: float) -> float:
    """Minus half the squared distance in (x, y, x′) from a point to a sample turned by `angle`."""
    r, rp, radius, radial, tangential = row[0], row[1], row[2], row[3], row[4]
    cos, sin = math.cos(angle), math.sin(angle)
    velocity = radial * cos + tangential * sin
    return -((r - radius * cos) ** 2 + (radius * sin) ** 2 + (rp - velocity) ** 2) / 2


@kernel
def _log_angle_means(table: Floats) -> Floats:
    """The trapezoid rule, which is exact to rounding here, skipping arcs that cannot contribute.

    Arcs are halved, the higher one first, so the cost grows with the log of the arguments.
    """
    means = np.full(len(table), np.nan)
    arcs = np.empty((_MAX_DEPTH + 2, 4))  # start, width, and the exponent at both ends
    for index, row in enumerate(table):
        speed = math.hypot(row[3], row[4])
        curvature = abs(row[0] * row[2]) + abs(row[1]) * speed + speed**2
        peak = _exponent(row, 0.0)
        if not curvature - peak < math.inf:
            continue
        depth = math.ceil(min(math.log2(12 + 9 * math.sqrt(curvature)), _MAX_DEPTH))
        step = 2 * math.pi / 2.0**depth
        arcs[0] = 0.0, 2 * math.pi, peak, peak
        pending, total = 1, 1.0
        while pending:
            pending -= 1
            start, width, left, right = arcs[pending]
            ceiling = max(left, right) + curvature * width**2 / 8
            if width < 1.5 * step or ceiling < peak - _NEGLIGIBLE:
                continue
            width /= 2
            middle = _exponent(row, start + width)
            if middle > peak:
                total, peak = total * math.exp(peak - middle) + 1, middle
            else:
                total += math.exp(middle - peak)
            left_first = int(left > right)
            arcs[pending + left_first] = start, width, left, middle
            arcs[pending + 1 - left_first] = start + width, width, middle, right
            pending += 2
        means[index] = peak + math.log(total) - depth * math.log(2)
    return means
