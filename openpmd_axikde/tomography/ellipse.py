"""Emittances, Twiss values, the mismatch and phase advances."""

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Floats
from ..beam import Twiss
from ..beam.twiss import ellipse_area

PLANES = ("x", "y", "z")


def plane_slice(plane: str, dimension: int) -> slice:
    known = PLANES[: dimension // 2]
    if plane not in known:
        raise ValueError(f"a {dimension}D beam has the planes {', '.join(known)}, not {plane!r}")
    return slice(2 * PLANES.index(plane), 2 * PLANES.index(plane) + 2)


def twiss_values(covariances: Floats, plane: str) -> Floats:
    """(emittance, beta, alpha) along the first axis, for covariances (..., d, d)."""
    part = plane_slice(plane, covariances.shape[-1])
    block = covariances[..., part, part]
    emittance = ellipse_area(block)
    return np.array([emittance, block[..., 0, 0] / emittance, -block[..., 0, 1] / emittance])


def twiss(covariance: ArrayLike, plane: str = "x") -> Twiss:
    """The Twiss values of one plane of a (d, d) covariance in SI."""
    return Twiss(*twiss_values(np.asarray(covariance, float), plane).tolist())


def intrinsic_emittances(covariances: Floats) -> Floats:
    """The larger and the smaller eigen-emittance of x and y along the first axis, m.

    They are the moduli of the eigenvalues of Σ·J, which no linear optics change. Their product is
    the 4D emittance, √det Σ. `covariances` is (..., d, d) with d of 4 or 6.
    """
    sigma = covariances[..., :4, :4]
    turned = sigma @ np.kron(np.eye(2), [[0, 1], [-1, 0]])
    half = -np.einsum("...ij,...ji", turned, turned) / 4  # (ε₁² + ε₂²)/2
    product = np.abs(np.linalg.det(sigma))
    larger = half + np.sqrt(np.maximum(half**2 - product, 0))
    return np.sqrt([larger, product / larger])


def mismatch(covariances: Floats, plane: str, beta: float, alpha: float) -> Floats:
    """B = (β·γ₀ − 2α·α₀ + γ·β₀)/2 against the design's β₀ (m) and α₀. It is 1 for a match."""
    _, own_beta, own_alpha = twiss_values(covariances, plane)
    ratio = own_beta / beta
    return (ratio + (1 + (own_alpha - ratio * alpha) ** 2) / ratio) / 2


def core_emittances(points: Floats, plane: str, fraction: float) -> tuple[float, float]:
    """The area over π of the ellipse that holds this fraction of `points`, and their rms emittance.

    The ellipse has the shape of the whole beam's rms ellipse. For a Gaussian, its area is
    −2·ln(1 − fraction) rms emittances. `points` is (n, d); both results are geometric, in m.
    """
    if not 0 < fraction <= 1:
        raise ValueError(f"the fraction must be above 0 and at most 1, not {fraction}")
    pairs = points[:, plane_slice(plane, points.shape[1])]
    pairs = pairs - pairs.mean(axis=0)
    whole = np.cov(pairs.T)
    areas = np.sum(pairs @ np.linalg.inv(whole) * pairs, axis=1) * ellipse_area(whole)
    edge = float(np.quantile(areas, fraction))
    return edge, float(ellipse_area(np.cov(pairs[areas <= edge].T)))


def phase_advances(rows: Floats, covariance: Floats, plane: str) -> Floats:
    """The angle in [0, π) from which each of `rows`, (k, d), sees the normalised plane.

    It is NaN where more than 1% of the measured variance comes from the other transverse
    plane. Dispersion blurs a view, but does not turn it.
    """
    part = plane_slice(plane, len(covariance))
    normalised = rows[:, part] @ np.linalg.cholesky(covariance[part, part])
    others = rows.copy()
    others[:, part] = others[:, 4:] = 0
    own = (normalised**2).sum(axis=1)
    mixed = np.einsum("ki,ij,kj->k", others, covariance, others) >= 0.01 * own
    return np.where(mixed, np.nan, np.arctan2(normalised[:, 1], normalised[:, 0]) % np.pi)
