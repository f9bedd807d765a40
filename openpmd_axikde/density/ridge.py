"""Fitting the line along which a beam lies in (r, velocity), and how its thickness grows."""

import math
from typing import Any

import numpy as np
from numpy.polynomial.chebyshev import chebvander

from ..arrays import Floats
from ..blas import product
from .quantiles import quantiles

_MAX_TERMS = 10
_SOFTENING = 5.0  # beam sizes, beyond which the polynomial in r² levels off
_EXTRAPOLATION = 1.4  # how far past the particles' radius the ridge keeps bending
_REWEIGHTINGS = 3
_FLARE_RADII = np.array([math.inf, 4.0, 2.0, 1.0, 0.5, 0.25, 0.12])  # in beam sizes


def fit_ridge(
    r: Floats, z: Floats | None, velocity: Floats, weight: Floats, table_points: Floats
) -> tuple[Floats, Floats]:
    """Fit velocity ≈ r·(P(r) + Q(z)) by least squares with Cauchy's robust weights.

    The particles' arrays are (n,). Returns their residuals, and P and Q at the r and the z in
    `table_points`, (2, m). Both are polynomials, in z and in r²/(r² + softening²).
    """
    degree = min(int(math.sqrt(len(r)) / 4), _MAX_TERMS - 1)
    median, top = quantiles(r, weight, [0.5, 0.999])
    softening = _SOFTENING * (median or 1.0)
    square = np.minimum(np.append(r, table_points[0]), _EXTRAPOLATION * top) ** 2
    variables = [square / (square + softening**2) * (1 + (softening / (top or 1.0)) ** 2)]
    if z is not None:
        low, high = quantiles(z, weight, [0.001, 0.999])
        variables.append((np.append(z, table_points[1]).clip(low, high) - low) / (high - low or 1))
    terms = [chebvander(2 * variable - 1, degree).T for variable in variables]
    bases = [each[:, : len(r)] * r for each in terms]

    tables, fitted = np.zeros_like(table_points), np.zeros((len(bases), len(r)))
    leverage = weight / (1 + np.minimum(r / softening, 1e30) ** 4)
    residual = velocity
    for _ in range(_REWEIGHTINGS):
        spread = quantiles(np.abs(residual), weight, 0.5)
        trust = leverage / (1 + (residual / (4 * spread)) ** 2) if spread else leverage
        for index, basis in enumerate(bases):
            target = residual + fitted[index]
            coefficients = _fit_fewest_terms(basis, target, trust)
            tables[index] = dot(terms[index][:, len(r) :].T, coefficients)
            fitted[index] = dot(basis.T, coefficients)
            residual = target - fitted[index]
    return residual, tables


def fit_flare(r: Floats, residual: Floats, weight: Floats) -> float:
    """The likeliest 1/ℓ for a thickness ∝ √(1 + r²/ℓ²), as where slices have unequal slopes."""
    size = quantiles(r, weight, 0.5)
    if not size:
        return 0.0
    flares = 1 / (_FLARE_RADII * size)
    growth = np.sqrt(1 + np.outer(flares, r) ** 2)
    distances = np.minimum(np.abs(residual), quantiles(np.abs(residual), weight, 0.99) or math.inf)
    costs = np.log(dot(distances / growth, weight)) + dot(np.log(growth), weight)  # Laplace's law
    costs[1:] += 0.02 + 4 * dot(weight, weight)  # a flare must earn its place
    return float(flares[np.argmin(costs)])


def dot(left: Floats, right: Floats) -> Any:
    """Σ over the last axis. BLAS's threads would stall it tenfold on a busy machine."""
    return np.einsum("...k,...k->...", left, right)


def _fit_fewest_terms(basis: Floats, target: Floats, weight: Floats) -> Floats:
    """Weighted least squares on as many leading rows of `basis` as stand out from the noise."""
    weighted = basis * weight
    gram = product(weighted, basis.T)
    coefficients = np.zeros(len(basis))
    if not gram[0, 0]:
        return coefficients
    root = np.linalg.cholesky(gram + 1e-11 * np.diag(np.maximum(gram.diagonal(), gram[0, 0])))
    components = np.linalg.solve(root, dot(weighted, target))
    residual = target - dot(basis.T, np.linalg.solve(root.T, components))
    noise = dot(weight**2, residual**2) / weight.sum()  # the variance of each component
    gains = np.cumsum(components**2 - math.log(len(target) + 1) * noise)  # Schwarz's criterion
    count = int(np.argmax(gains)) + 1
    coefficients[:count] = np.linalg.solve(root[:count, :count].T, components[:count])
    return coefficients
