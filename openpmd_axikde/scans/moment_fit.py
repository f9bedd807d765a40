"""The plain fit of the rms sizes, which shares nothing with the tomography but the cleaning."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.linalg import null_space

from ..arrays import Floats
from ..tomography import Longitudinal
from .cleaning import CleanScan

_RANK = 1e-7  # of the largest singular value


def plain_covariance(
    cleaned: CleanScan, stated: Longitudinal, row_of: Callable[[str, float], Floats]
) -> Floats:
    """The (4, 4) betatron covariance by least squares on the relative variances along x and y.

    It need not be positive definite, and is NaN where the sizes do not determine it.
    `row_of(step, angle)` is the (6,) row that a size is of.
    """
    covariance = np.full((4, 4), np.nan)
    views = [
        (row, variance) for row, variance in _upright_variances(cleaned, row_of) if variance > 0
    ]
    if not views:
        return covariance
    rows = np.array([row / np.sqrt(variance) for row, variance in views])
    units = np.linalg.norm(rows[:, :4], axis=0)
    units[units < 1e-12 * units.max()] = units.max()  # a coordinate that nothing sees
    first, second = np.triu_indices(4)
    scales = units[first] * units[second]
    design = rows[:, first] * rows[:, second] * (1 + (first != second)) / scales
    values = np.linalg.lstsq(design, 1 - stated.spread(rows) ** 2, _RANK)[0] / scales
    values[np.linalg.norm(null_space(design, _RANK), axis=1) > 0.01] = np.nan
    covariance[first, second] = covariance[second, first] = values
    return covariance


def _upright_variances(
    cleaned: CleanScan, row_of: Callable[[str, float], Floats]
) -> Iterator[tuple[Floats, float]]:
    """The (6,) row of each view along x or y, and its variance without the detector's blur."""
    detector = cleaned.scan.settings.detector
    sizes = [(one.step, one.plane, one.rms) for one in cleaned.profiles if one.plane != "u"]
    for screen in cleaned.screens:
        sizes += [(screen.step, p, rms) for p, rms in zip("xy", screen.model.rms, strict=True)]
    for step, plane, rms in sizes:
        yield row_of(step, cleaned.scan.angle(plane)), rms**2 - detector.resolution**2
