"""Bandwidths: how they are given, and Scott's rule."""

import math
from typing import Any, Literal

import numpy as np

from .binning import Binned

Bandwidth = tuple[float, float] | Literal["auto", "scott"]


def checked_bandwidth(bandwidth: Any) -> Bandwidth:
    """Return "auto", "scott" or a pair of floats; one number serves for both axes."""
    if isinstance(bandwidth, str) and bandwidth in ("auto", "scott"):
        return "auto" if bandwidth == "auto" else "scott"
    lengths = np.asarray(bandwidth, dtype=object)
    if lengths.shape in ((), (2,)) and all(np.asarray(h).dtype.kind in "fiu" for h in lengths.flat):
        h_r, h_z = map(float, np.broadcast_to(lengths, 2))
        if 0 <= h_r < math.inf and 0 <= h_z < math.inf:
            return h_r, h_z
    raise ValueError(
        'bandwidth must be "auto", "scott" or (h_r, h_z) in metres, finite and not negative, '
        f"not {bandwidth!r}"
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
