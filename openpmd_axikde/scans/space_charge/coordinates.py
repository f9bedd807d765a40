"""Coordinates for transverse covariances, in which every point is a possible beam."""

from collections.abc import Callable

import numpy as np

from ...arrays import Floats

_X, _Y = slice(0, 2), slice(2, 4)
IS_COUPLING = np.arange(10) >= 6
# Times the coordinates, these give the logarithms of the two emittances over the centre's.
LOG_EMITTANCES = np.eye(10)[[0, 3]]
# The coordinates that a round beam has: both planes alike, and the angular momentum.
ROUND = np.array([*np.hstack([np.eye(3), np.eye(3), np.zeros((3, 4))]), [0] * 6 + [0, 1, -1, 0]]).T
FARTHEST = 6.0  # that a replica moves along any coordinate, a factor of 400 in an emittance
_PAULI = np.array([[[1, 0], [0, 1]], [[1, 0], [0, -1]], [[0, 1], [1, 0]]], float)


class BeamCoordinates:
    """Ten coordinates about the two planes of a covariance.

    Each plane is F·exp(S)·Fᵀ, where F·Fᵀ is the centre's. The symmetric S gives three coordinates:
    the logarithm of the emittance and two of the mismatch. The last four are the correlations C of
    the normalised planes, as C·(1 − CᵀC)^−½.
    """

    def __init__(self, centre: Floats) -> None:
        self._factors = np.linalg.cholesky([centre[_X, _X], centre[_Y, _Y]])

    def covariance(self, point: Floats) -> Floats:
        """(..., 4, 4) from (..., 10)."""
        strains = np.tensordot(point[..., :6].reshape(*point.shape[:-1], 2, 3), _PAULI, 1)
        x, y = np.moveaxis(self._factors @ _function(strains, lambda s: np.exp(s / 2)), -3, 0)
        free = point[..., 6:].reshape(x.shape)
        cross = x @ free @ _function(free.mT @ free, lambda s: (1 + s) ** -0.5) @ y.mT
        return np.block([[x @ x.mT, cross], [cross.mT, y @ y.mT]])

    def point(self, covariance: Floats) -> Floats:
        """(..., 10) from the transverse part of (..., d, d)."""
        inverses = np.linalg.inv(self._factors)
        planes = np.stack([covariance[..., _X, _X], covariance[..., _Y, _Y]], axis=-3)
        whitened = inverses @ planes @ inverses.mT
        strains = np.tensordot(_function(whitened, np.log), _PAULI, ((-2, -1), (1, 2))) / 2
        x, y = np.moveaxis(_function(whitened, lambda s: s**-0.5) @ inverses, -3, 0)
        bound = x @ covariance[..., _X, _Y] @ y.mT
        free = bound @ _function(bound.mT @ bound, lambda s: np.maximum(1 - s, 1e-9) ** -0.5)
        shape = (*covariance.shape[:-2], -1)
        return np.concatenate([strains.reshape(shape), free.reshape(shape)], axis=-1)

    def carrier(self, covariance: Floats, point: Floats) -> Floats:
        """The (..., d, d) map from a beam of this covariance to `point`; it keeps z and δ."""
        before, after = map(np.linalg.cholesky, (covariance[..., :4, :4], self.covariance(point)))
        transverse = after @ np.linalg.inv(before)
        carrier = np.tile(np.eye(covariance.shape[-1]), (*transverse.shape[:-2], 1, 1))
        carrier[..., :4, :4] = transverse
        return carrier

    def moved(self, covariances: Floats, start: Floats, changes: Floats) -> Floats:
        """(n, d, d) covariances whose transverse parts are taken to `start` + `changes`."""
        carriers = self.carrier(covariances, start + np.clip(changes, -FARTHEST, FARTHEST))
        return carriers @ covariances @ carriers.mT


def _function(symmetric: Floats, function: Callable[[Floats], Floats]) -> Floats:
    """The function of symmetric matrices, (..., 2, 2), through their eigenvalues."""
    values, vectors = np.linalg.eigh(symmetric)
    return (vectors * function(values)[..., None, :]) @ vectors.mT
