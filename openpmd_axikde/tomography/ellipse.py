"""Emittances, Twiss values and phase advances."""

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Floats
from ..beam import Twiss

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
    emittance = np.sqrt(np.linalg.det(block))
    return np.array([emittance, block[..., 0, 0] / emittance, -block[..., 0, 1] / emittance])


def twiss(covariance: ArrayLike, plane: str = "x") -> Twiss:
    """The Twiss values of one plane of a (d, d) covariance in SI."""
    return Twiss(*twiss_values(np.asarray(covariance, float), plane).tolist())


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
