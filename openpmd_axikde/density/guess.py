"""A smooth first guess at the counts on a mesh of squeezed coordinates, from simple shapes."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from ..arrays import Floats
from .frame import squeeze_ratio, squeeze_slope, unsqueeze

# A Gaussian and five ever flatter tops, exp(−|x|^p), then three heavy tails, (1 + x²/ν)^−ν.
_POWERS, _TAILS = np.array([2, 2.7, 4, 7, 16, 60, 2, 2, 2]), np.array([8, 3, 1.6])
_PRIORS = np.array([1.0] + [0.1] * 8)
_FAR = 30.0  # beam sizes, beyond which a particle counts no more towards a mean
_POOLS_AN_E_FOLD = 32
_TABLE_SIZE = 600
_SEARCH_SPANS = 2.0, 0.67, 0.22, 0.074, 0.025, 0.008, 0.003  # of the log of the scale, in turn
_TRIALS = np.linspace(-1, 1, 7)  # in spans


def first_guess(counts: Floats, axes: Sequence[Floats], areas: Floats, particles: float) -> Floats:
    """Positive expected counts at the points `axes`, of which r is the first and has `areas`.

    It blends a product of profiles, as in a cylinder, with nested ellipsoids, as in a water bag,
    by how likely each makes the `counts` of so many `particles`.
    """
    shares = counts / counts.sum()
    xs = [unsqueeze(s) for s in axes]
    cells = [areas, *(np.ones(len(s)) for s in axes[1:])]
    sizes = [cell / squeeze_slope(s) for cell, s in zip(cells, axes, strict=True)]
    sizes[0] /= squeeze_ratio(axes[0])
    profiles = [
        _fit(np.abs(xs[axis]), sizes[axis], cells[axis], marginal(shares, axis), particles)
        for axis in range(len(axes))
    ]
    product = reduce(np.multiply.outer, profiles)
    if len(axes) == 1:
        return counts.sum() * product

    # In a round Gaussian the mean radius is π/2 times the mean |x|.
    widths = np.array(
        [profile @ np.abs(x).clip(max=_FAR) for profile, x in zip(profiles, xs, strict=True)]
    )
    widths[0] /= np.pi / 2
    squares = [(x / width) ** 2 for x, width in zip(xs, widths.clip(1e-9), strict=True)]
    distances = np.sqrt(reduce(np.add.outer, squares))
    volumes, strays = (reduce(np.multiply.outer, each) for each in (sizes, cells))
    nested = _fit(distances, volumes, strays, shares, particles)
    evidence = particles * np.sum(shares * np.log(nested / product))
    return counts.sum() * (product + (nested - product) * (1 + math.tanh(evidence / 2)) / 2)


def marginal(mesh: Floats, axis: int) -> Floats:
    """The sums over all axes but one."""
    return mesh.sum(axis=tuple(other for other in range(mesh.ndim) if other != axis))


def _fit(x: Floats, sizes: Floats, strays: Floats, shares: Floats, particles: float) -> Floats:
    """The expected shares of cells at x ≥ 0, of order one, with `sizes`, given the observed ones.

    Each shape gets its likeliest scale, and they are averaged by how probable the data make them.
    A few particles' worth is spread like `strays`, since no later factor could make up for a zero.
    """
    floor = min(3 / particles, 1e-3) * strays / strays.sum()
    typical = max(np.sum(shares * x.clip(max=_FAR)), 1e-6)
    pools = (np.arcsinh(x / typical) * _POOLS_AN_E_FOLD).astype(np.intp).ravel()
    pooled = [np.bincount(pools, each.ravel()) for each in (sizes, x * x * sizes, floor, shares)]
    pooled_sizes, moments, pooled_floor, pooled_shares = (each[pooled[0] > 0] for each in pooled)
    pooled_x = np.sqrt(moments / pooled_sizes)

    log_scales = np.full((len(_POWERS), 1), math.log(typical))
    for span in _SEARCH_SPANS:
        tried = log_scales + span * _TRIALS
        masses = _shapes(pooled_x, tried) * pooled_sizes
        totals = masses.sum(axis=-1, keepdims=True) / (1 - floor.sum())
        scores = np.log(masses / totals + pooled_floor) @ pooled_shares
        best = np.arange(len(_POWERS)), scores.argmax(axis=1)
        log_scales = tried[best][:, None]
    odds = _PRIORS * np.exp(particles * (scores[best] - scores.max()))

    table = np.concatenate([[0], np.geomspace(typical / 100, x.max() + typical, _TABLE_SIZE)])
    log_shape = np.log(odds / totals[best][:, 0] @ _shapes(table, log_scales)[:, 0])
    masses = sizes * np.exp(np.interp(x * x, table * table, log_shape))
    return (1 - floor.sum()) * masses / masses.sum() + floor


def _shapes(x: Floats, log_scales: Floats) -> Floats:
    """Each shape at each of its scales, with a peak of one, (shapes, scales, len(x))."""
    powers = np.exp((_POWERS[:, None] * np.log(np.maximum(x, 1e-12))).clip(-300, 300))
    per_scale = np.exp((-_POWERS[:, None] * log_scales).clip(-300, 300))
    exponents = powers[:, None] * per_scale[..., None]
    heavy, tails = exponents[-len(_TAILS) :], _TAILS[:, None, None]
    heavy[...] = tails * np.log1p(heavy / tails)
    return np.exp(-np.minimum(exponents, 200))
