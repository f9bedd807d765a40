"""What the report sets beside the tomography: its intervals, and the plain moment fit."""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import null_space

from ..arrays import Floats
from ..tomography import Longitudinal, Reconstruction, Twiss, twiss
from ..tomography.ellipse import plane_slice, twiss_values
from .cleaning.curve import moments
from .scan import CleanScan


def interval(
    cleaned: CleanScan, result: Reconstruction, plane: str, level: float
) -> tuple[Twiss, Twiss]:
    """The fit's own interval, widened by the error that the baselines have in common.

    A tail under the noise passes for baseline in every profile that sees it, and more profiles do
    not average that out. So the beam's size in any direction is as doubtful as one profile's.
    """
    doubt = np.median([profile.baseline_error for profile in cleaned.profiles] or [0.0])
    part = plane_slice(plane, result.dimension)
    replicas = result.uncertainty().covariances[:, part, part]
    strain = np.random.default_rng(result.seed).normal(0, doubt, replicas.shape)
    stretch = np.linalg.cholesky(result.covariance[part, part])
    stretch = stretch @ (np.eye(2) + strain) @ np.linalg.inv(stretch)
    values = twiss_values(stretch @ replicas @ stretch.transpose(0, 2, 1), "x")
    low, high = np.quantile(values, [(1 - level) / 2, (1 + level) / 2], axis=1)
    return Twiss(*low.tolist()), Twiss(*high.tolist())


def plain_moment_fit(cleaned: CleanScan, stated: Longitudinal, plane: str) -> Twiss | str:
    """Least squares on the squared rms sizes along x and y, each weighted by its inverse.

    It shares nothing with the tomography but the cleaning. Where it fails, it returns why.
    """
    sizes = [(row, variance) for row, variance in _upright_variances(cleaned) if variance > 0]
    if not sizes:
        return "undetermined"
    rows, variances = map(np.array, zip(*sizes, strict=True))
    first, second = np.triu_indices(4)
    design = rows[:, first] * rows[:, second] * (1 + (first != second)) / variances[:, None]
    reach = np.linalg.norm(rows[:, :4] / np.sqrt(variances)[:, None], axis=0)
    reach = np.where(reach > 1e-12 * reach.max(), reach, reach.max())
    scales = reach[first] * reach[second]
    own = (first // 2 == "xy".index(plane)) & (second // 2 == first // 2)
    if np.abs(null_space(design / scales, 1e-7)[own]).max(initial=0) > 0.01:
        return "undetermined"
    betatron = np.zeros((4, 4))
    wanted = 1 - stated.spread(rows) ** 2 / variances
    betatron[first, second] = np.linalg.lstsq(design / scales, wanted, 1e-7)[0] / scales
    betatron[second, first] = betatron[first, second]
    part = plane_slice(plane, 4)
    if np.linalg.eigvalsh(betatron[part, part])[0] <= 0:
        return "unphysical"
    is_6d = cleaned.scan.settings.fit.dimensions == 6
    return twiss(stated.covariance(betatron) if is_6d else betatron, plane)


def _upright_variances(cleaned: CleanScan) -> Iterator[tuple[Floats, float]]:
    """The (6,) row of each view along x or y, and its variance without the detector's blur."""
    scan, detector = cleaned.scan, cleaned.scan.settings.detector
    for profile in cleaned.profiles:
        if profile.plane != "u":
            is_binned = scan.sampling == "bin" and profile.is_even
            pitch = is_binned * (profile.position[1] - profile.position[0])
            blur = (pitch**2 + detector.wire_width**2) / 12 + detector.resolution**2
            yield scan.row(profile.step, profile.plane), profile.rms**2 - blur
    for screen in cleaned.screens:
        for plane, position, other in (("x", screen.x, 1), ("y", screen.y, 0)):
            _, rms = moments(position, screen.image.sum(axis=other))
            blur = (position[1] - position[0]) ** 2 / 12 + detector.resolution**2
            yield scan.row(screen.step, plane), rms**2 - blur
