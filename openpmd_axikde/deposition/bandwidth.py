"""Bandwidths: how they are given, and Scott's rule."""

import math
from typing import Any, Literal, cast

import numpy as np

from ..mesh.binning import Binned

Bandwidth = tuple[float, float] | Literal["auto", "snapshot", "scott"]


def given_widths(bandwidth: Any, count: int) -> tuple[float, ...] | None:
    """`count` floats, if `bandwidth` is so many real numbers or one for all; else None."""
    given = np.asarray(bandwidth, dtype=object)
    numeric = all(np.ndim(h) == 0 and np.asarray(h).dtype.kind in "fiu" for h in given.flat)
    if numeric and given.shape in ((), (count,)):
        return tuple(map(float, np.broadcast_to(given, count)))
    return None


def checked_bandwidth(bandwidth: Any) -> Bandwidth:
    """Return a bandwidth's name or a pair of floats; one number serves for both axes."""
    if isinstance(bandwidth, str) and bandwidth in ("auto", "snapshot", "scott"):
        return cast(Bandwidth, bandwidth)
    widths = given_widths(bandwidth, 2)
    if widths and all(0 <= h < math.inf for h in widths):
        return widths[0], widths[1]
    raise ValueError(
        'bandwidth must be "auto", "snapshot", "scott" or (h_r, h_z) in metres, '
        f"finite and not negative, not {bandwidth!r}"
    )


def scott_bandwidth(binned: Binned) -> tuple[float, float]:
    """(h_r, h_z) = (σx, σz)·n^(−1/6) in m, with the effective count n of unequal charges."""
    grid, weights = binned.grid, np.abs(binned.charge)
    across, along = weights.sum(axis=1), weights.sum(axis=0)
    if not (binned.effective_count and (total := across.sum())):
        return 0.0, 0.0
    z = grid.z - grid.z @ along / total
    # Binning widened the beam by a sixth of a cell².
    r_variance = grid.r**2 @ across / total - grid.dr**2 / 6
    z_variance = z**2 @ along / total - grid.dz**2 / 6
    factor = binned.effective_count ** (-1 / 6)
    return factor * math.sqrt(max(r_variance / 2, 0)), factor * math.sqrt(max(z_variance, 0))
