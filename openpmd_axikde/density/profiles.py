"""A first guess at a beam's profile along one axis, from a few simple shapes."""

import math

import numpy as np

from ..arrays import Floats

# (1 + |x|^p/ν)^−ν as (p, ν, prior): a Gaussian, three heavy tails and four ever flatter tops.
_SHAPES = np.array(
    [
        (2, 1e6, 1.0),
        (2, 8, 0.1),
        (2, 3, 0.1),
        (2, 1.6, 0.1),
        (2.7, 1e6, 0.1),
        (4, 1e6, 0.1),
        (7, 1e6, 0.1),
        (16, 1e6, 0.1),
    ]
)
_POOLED_CELLS = 96
_SEARCH_SPANS = 2.0, 0.67, 0.22, 0.074, 0.025, 0.008, 0.003  # of the log of the scale, in turn


def fit_profile(
    x: Floats, sizes: Floats, strays: Floats, shares: Floats, particles: float
) -> Floats:
    """The expected shares of cells at x, of order one, with `sizes`, given the `shares` observed.

    Each shape gets its likeliest scale, and they are averaged by how probable the data make them.
    A few particles' worth is spread like `strays`, since no later factor could make up for a zero.
    """
    starts = np.arange(0, len(x), len(x) // _POOLED_CELLS + 1)
    pooled_sizes, pooled = np.add.reduceat(sizes, starts), np.add.reduceat(shares, starts)
    pooled_x = np.sqrt(np.add.reduceat(x * x * sizes, starts) / pooled_sizes)
    floor = min(3 / particles, 1e-3) * strays / strays.sum()
    pooled_floor = np.add.reduceat(floor, starts)

    log_scales = np.full((len(_SHAPES), 1), math.log(pooled @ pooled_x.clip(1e-3, 30)))
    for span in _SEARCH_SPANS:
        tried = log_scales + np.linspace(-span, span, 7)
        scores = np.log(_profiles(pooled_x, pooled_sizes, tried, pooled_floor)) @ pooled
        log_scales = np.take_along_axis(tried, scores.argmax(axis=1)[:, None], axis=1)
    scores = particles * scores.max(axis=1)
    odds = _SHAPES[:, 2] * np.exp(scores - scores.max())
    return odds / odds.sum() @ _profiles(np.abs(x), sizes, log_scales, floor)[:, 0]


def _profiles(x: Floats, sizes: Floats, log_scales: Floats, floor: Floats) -> Floats:
    """The shares of the cells for each shape and each of its scales, (shapes, scales, cells)."""
    power, tail = _SHAPES.T[:2, :, None, None]
    reach = np.exp(power * (np.log(np.maximum(x, 1e-9)) - log_scales[..., None]))
    masses = sizes * np.exp(np.maximum(-tail * np.log1p(reach / tail), -200))
    return (1 - floor.sum()) * masses / masses.sum(axis=-1, keepdims=True) + floor
