"""The paper's baseline: a histogram in which each particle has the weight 1/r."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Floats
from .estimate import DensityInput, as_source, checked_axes, checked_coordinates, require_few_points
from .frame import NoSpread
from .moments import moments
from .particles import ROWS, TANGENTIAL, WEIGHT, R, Source


def histogram_density(
    particles: DensityInput,
    *,
    bin_widths: Sequence[float] | None = None,
    momenta: bool | None = None,
    **points: ArrayLike,
) -> Floats:
    """The 1/r histogram, read at all combinations of the `points` in r and any of rp, thetap, z.

    The particles, units and normalisation are those of `Density`. `bin_widths` has one width for
    each coordinate (for θ′, in r·θ′), by default Scott's 3.5σ·n^(−1/(d + 2)). Bins have an edge at
    zero. Particles exactly on the axis, whose weight would be infinite, are left out.
    """
    coordinates = checked_coordinates(sorted(points, key=lambda name: ROWS.get(name, -1)))
    axes = checked_axes({name: points[name] for name in coordinates})
    require_few_points([len(axis) for axis in axes.values()])
    source, _ = as_source(particles, coordinates, momenta)
    rows = [ROWS[name] for name in coordinates]
    widths = _scott_widths(source, rows) if bin_widths is None else np.array(bin_widths, float)
    if widths.shape != (len(rows),) or not np.all((widths > 0) & np.isfinite(widths)):
        raise ValueError(f"bin_widths must hold a positive width for each of {', '.join(axes)}")

    grids = dict(zip(rows, np.ix_(*axes.values()), strict=True))
    if np.any(grids[R] < 0):
        raise ValueError("the points in r must not be negative")
    if TANGENTIAL in grids:
        grids[TANGENTIAL] = grids[TANGENTIAL] * grids[R]
    # Only the bins that hold a point are kept, so a far outlier or a fine width costs nothing.
    bins = [np.floor(grids[row] / width) for row, width in zip(rows, widths, strict=True)]
    edges = [np.union1d(index, index + 1) - 0.5 for index in bins]
    shape = [max(len(axis) - 1, 0) for axis in edges]
    if not math.prod(shape):
        return np.zeros([len(axis) for axis in axes.values()])
    require_few_points([length // 2 for length in shape])

    def add(sums: Floats, block: Floats) -> None:
        weights = np.divide(block[WEIGHT], block[R], np.zeros(block.shape[1]), where=block[R] > 0)
        sums += np.histogramdd(np.floor(block[rows].T / widths), edges, weights=weights)[0]

    parts, weight = source.accumulate(lambda: np.zeros(shape), add)
    holding = tuple(
        np.searchsorted(axis, index) - 1 for axis, index in zip(edges, bins, strict=True)
    )
    return np.sum(parts, axis=0)[holding] / (2 * np.pi * weight * widths.prod())


def _scott_widths(source: Source, rows: Sequence[int]) -> Floats:
    _, variance, count = moments(source)
    sizes = np.sqrt(variance[rows])
    if not sizes.all():
        raise NoSpread(rows[int(np.argmin(sizes))])
    return 3.5 * sizes * count ** (-1 / (len(rows) + 2))
