"""Coordinates in which any axisymmetric beam is upright, about one unit wide, and bounded.

A velocity is measured from the beam's ridge, in units of its thickness there, so a thin, tilted,
curved or spinning beam becomes a plain blob. Each coordinate is then squeezed into (−1, 1) by
`squeeze`, which is linear in the core and logarithmic in a halo.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial.chebyshev import chebvander

from ..arrays import Floats
from ..jit import inline, kernel
from .particles import ROWS, RP, TANGENTIAL, VELOCITIES, WEIGHT, R, Z

CORE = 1.5  # the linear range of `squeeze`, in standard deviations of the narrowest feature
_TABLE_STEPS = 2048
_MAX_TERMS = 10
_RIDGE_SOFTENING = 5.0  # beam sizes, beyond which polynomials in r² level off
_EXTRAPOLATION = 1.4  # how far past the pilot's radius the ridge keeps bending
_FLARE_RADII = np.array([math.inf, 4.0, 2.0, 1.0, 0.5, 0.25, 0.12])  # in beam sizes
_QUANTILES = np.array([0.1, 0.5, 0.9])
_RADIAL_QUANTILES = np.sqrt(-2 * np.log1p(-_QUANTILES))  # of a Gaussian with σ = 1
_LINEAR_QUANTILES = np.array([0.1257, 0.6745, 1.645])  # of its absolute value
_RESOLVED = 0.7  # the σ, in steps, from which sums over a grid are exact to 1e-4
_ROUNDING = 1e-6  # relative spreads below this may be float32's


class NoSpread(ValueError):
    """The particles lie on a line or a plane, which has no density and suggests no bandwidth."""

    def __init__(self, row: int) -> None:
        super().__init__(row)
        self.row = row

    def __str__(self) -> str:
        name = list(ROWS)[self.row]
        return f"the particles have no spread in {name} (a cold beam has none): give a bandwidth or a resolution"


class Frame(NamedTuple):
    """The map from a polar block to squeezed coordinates. Arrays are indexed by the block's row."""

    scales: Floats  # (4,): the linear range, on the axis; 0 for a row that is not used
    z_centre: float
    flares: Floats  # (4,): a velocity's scale grows as √(1 + (r·flare)²)
    ridges: Floats  # (4, 2, steps + 2): velocity over r, the sum of a table in r and one in z

    def stretch(self, rows: Sequence[int], r: Floats, squeezed: Floats) -> Floats:
        """Squeezed volume per real volume, at radii `r` with the `squeezed` block."""
        factor = np.ones(len(r))
        for row in rows:
            scale = self.scales[row] * np.sqrt(1 + np.minimum(r * self.flares[row], 1e100) ** 2)
            factor *= squeeze_slope(squeezed[row]) / scale
        return factor * squeeze_ratio(squeezed[R]) / self.scales[R]


@inline
def squeeze(x: Any) -> Any:
    """tanh(asinh(x)/4), by square roots alone, which vectorise."""
    x = min(max(x, -1e100), 1e100)
    root = np.sqrt(0.5 + 0.5 * np.sqrt(1.0 + x * x))
    return x / (2.0 * root * (1.0 + root))


def squeeze_ratio(s: Floats) -> Floats:
    """s/x, where s = squeeze(x)."""
    return (1 - s * s) ** 2 / (4 * (1 + s * s))


def squeeze_slope(s: Floats) -> Floats:
    """ds/dx, where s = squeeze(x)."""
    square = np.minimum(s * s, 1)
    return (1 - square) ** 3 / (4 * (1 + square * (6 + square)))


@inline
def _look_up(table: Floats, fraction: float) -> float:
    position = fraction * _TABLE_STEPS
    index = np.uint32(position)
    return table[index] + (position - index) * (table[index + np.uint32(1)] - table[index])


@kernel
def to_frame(frame: Frame, block: Floats) -> None:
    """Turn a polar block, with r ≥ 0, into squeezed coordinates in place."""
    r, z = block[R], block[Z]
    per_r, has_z = 1 / frame.scales[R], frame.scales[Z] > 0
    if has_z:
        for k in range(len(r)):
            z[k] = squeeze((z[k] - frame.z_centre) / frame.scales[Z])
    radii = r.copy() if frame.scales[VELOCITIES[0]] else r
    for k in range(len(r)):
        r[k] = squeeze(r[k] * per_r)
    for row in VELOCITIES:
        if not frame.scales[row]:
            continue
        velocity, across, along = block[row], frame.ridges[row, 0], frame.ridges[row, 1]
        scale, flare = frame.scales[row], frame.flares[row]
        for k in range(len(r)):
            velocity[k] -= radii[k] * _look_up(across, r[k])
        for k in range(len(r) if has_z else 0):
            velocity[k] -= radii[k] * _look_up(along, 0.5 + 0.5 * z[k])
        for k in range(len(r)):
            velocity[k] = squeeze(velocity[k] / (scale * np.sqrt(1.0 + (radii[k] * flare) ** 2)))


def fit_frame(pilot: Floats, steps: Mapping[int, float], resolution: Mapping[int, float]) -> Frame:
    """The frame of a pilot block, for a mesh with `steps` a unit along each of the rows in use.

    Where the beam is thinner than its row's `resolution`, that becomes the length of a step.
    """
    scales, flares, ridges = np.zeros(4), np.zeros(4), np.zeros((4, 2, _TABLE_STEPS + 2))
    r, weight = pilot[R], pilot[WEIGHT] / pilot[WEIGHT].sum()

    def set_scale(row: int, size: float) -> None:
        thin = size < _RESOLVED * resolution.get(row, 0.0)
        scales[row] = resolution[row] * steps[row] / 4 if thin else CORE * size
        if not scales[row]:
            raise NoSpread(row)

    set_scale(R, _core_size(r, weight, _RADIAL_QUANTILES))
    z_centre, z = 0.0, None
    if Z in steps:
        z_centre = float(_quantiles(pilot[Z], weight, 0.5))
        offsets = pilot[Z] - z_centre
        set_scale(Z, _core_size(np.abs(offsets), weight, _LINEAR_QUANTILES))
        z = offsets / scales[Z]
    for row in set(steps) & set(VELOCITIES):
        residual, ridges[row] = _fit_ridge(r / scales[R], z, pilot[row], weight)
        ridges[row] /= scales[R]
        speed = math.sqrt(_quantiles(pilot[RP] ** 2 + pilot[TANGENTIAL] ** 2, weight, 0.9))
        if _is_cold(r, residual, speed):
            set_scale(row, 0.0)
            continue
        flare = _fit_flare(r, residual, weight)
        size = _core_size(np.abs(residual) / np.hypot(1, r * flare), weight, _LINEAR_QUANTILES)
        set_scale(row, size)
        flares[row] = flare * min(CORE * size / scales[row], 1.0)
    return Frame(scales, z_centre, flares, ridges)


def _quantiles(values: Floats, weight: Floats, levels: Any) -> Any:
    equal = weight.min() == weight.max()  # then no sort is needed
    # The nudge keeps rounding from deciding between two particles.
    levels = np.add(levels, 1e-9)
    return np.quantile(values, levels, weights=None if equal else weight, method="inverted_cdf")


def _core_size(distances: Floats, weight: Floats, gaussian_quantiles: Floats) -> float:
    """The σ of the narrowest Gaussian that shares a quantile with the distances."""
    sizes = _quantiles(distances, weight, _QUANTILES) / gaussian_quantiles
    if not sizes[-1]:
        return math.sqrt(weight @ distances**2)
    # Among few particles, or with some exactly at the centre, the lowest quantile means nothing.
    return float(sizes[sizes > sizes[-1] * max(30 / len(distances), 1e-3)].min(initial=sizes[-1]))


def _fit_ridge(
    r: Floats, z: Floats | None, velocity: Floats, weight: Floats
) -> tuple[Floats, Floats]:
    """Fit velocity ≈ r·(P(r²) + Q(z)) robustly, with r and z in units of their scales.

    Returns the residuals, and P and Q tabulated over the squeezed coordinates.
    """
    terms = min(int(math.sqrt(len(r)) / 4) + 1, _MAX_TERMS)
    median, top = _quantiles(r, weight, [0.5, 0.999])
    softening = _RIDGE_SOFTENING * (median or 1.0)
    squeezed = np.linspace(0, 1 - 1e-9, _TABLE_STEPS + 2) * (1 + 1 / _TABLE_STEPS)
    squeezed = np.minimum(squeezed, 1 - 1e-9)

    def radial_terms(r: Floats) -> Floats:
        r = np.minimum(r, _EXTRAPOLATION * top)
        level = r * r / (r * r + softening**2) * (1 + (softening / (top or 1.0)) ** 2)
        return chebvander(2 * level - 1, terms - 1).T

    parts = [(radial_terms(r) * r, radial_terms(squeezed / squeeze_ratio(squeezed)))]
    if z is not None:
        low, high = _quantiles(z, weight, [0.001, 0.999])
        signed = np.maximum(2 * squeezed - 1, -1 + 1e-9)

        def axial_terms(z: Floats) -> Floats:
            level = (np.clip(z, low, high) - low) / (high - low or 1.0)
            return chebvander(2 * level - 1, terms - 1).T

        parts.append((axial_terms(z) * r, axial_terms(signed / squeeze_ratio(signed))))

    tables, fitted = np.zeros((2, _TABLE_STEPS + 2)), np.zeros((2, len(r)))
    leverage = weight / (1 + (r / softening) ** 4)
    residual = velocity
    for _ in range(3):
        spread = _quantiles(np.abs(residual), weight, 0.5)
        trust = leverage / (1 + (residual / (4 * spread)) ** 2) if spread else leverage
        for index, (basis, tabulated) in enumerate(parts):
            target = residual + fitted[index]
            coefficients = _fit_fewest_terms(basis, target, trust)
            fitted[index], tables[index] = coefficients @ basis, coefficients @ tabulated
            residual = target - fitted[index]
    return residual, tables


def _fit_fewest_terms(basis: Floats, target: Floats, weight: Floats) -> Floats:
    """Weighted least squares on as many leading rows of `basis` as stand out from the noise."""
    weighted = basis * weight
    gram = weighted @ basis.T
    coefficients = np.zeros(len(basis))
    if not gram[0, 0]:
        return coefficients
    root = np.linalg.cholesky(gram + 1e-12 * gram[0, 0] * np.eye(len(basis)))
    components = np.linalg.solve(root, weighted @ target)
    residual = target - np.linalg.solve(root.T, components) @ basis
    noise = weight**2 @ residual**2 / weight.sum()  # the variance of each component
    gains = np.cumsum(components**2 - math.log(len(target) + 1) * noise)  # Schwarz's criterion
    count = int(np.argmax(gains)) + 1
    coefficients[:count] = np.linalg.solve(root[:count, :count].T, components[:count])
    return coefficients


def _is_cold(r: Floats, residual: Floats, speed: float) -> bool:
    """Whether the residuals are only rounding and misfit: neighbours in r then share theirs."""
    misfit = np.abs(residual).mean()
    if misfit <= _ROUNDING * speed:
        return True
    order = np.argsort(r[:: len(r) // 2048 + 1])
    r, residual = (column[:: len(r) // 2048 + 1][order] for column in (r, residual))
    steps = np.diff(residual)[np.diff(r) > _ROUNDING * r[1:]]
    return len(steps) > 30 and np.median(np.abs(steps)) < 0.03 * np.median(np.abs(residual))


def _fit_flare(r: Floats, residual: Floats, weight: Floats) -> float:
    """The likeliest 1/ℓ for a thickness ∝ √(1 + r²/ℓ²), as where slices have unequal slopes."""
    size = _quantiles(r, weight, 0.5)
    if not size:
        return 0.0
    flares = 1 / (_FLARE_RADII * size)
    growth = np.sqrt(1 + np.outer(flares, r) ** 2)
    distances = np.minimum(np.abs(residual), _quantiles(np.abs(residual), weight, 0.99) or math.inf)
    costs = np.log(distances / growth @ weight) + np.log(growth) @ weight  # of a Laplace law
    costs[1:] += 0.02 + 4 * weight @ weight  # a flare must earn its place
    return float(flares[np.argmin(costs)])
