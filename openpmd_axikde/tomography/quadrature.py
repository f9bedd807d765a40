"""Quasi-random particles, for averages that converge faster than those of random ones."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri
from scipy.stats import qmc

from ..arrays import Floats
from ..profiles.readout import weighted_moments
from .optics import turn


def normal_points(count: int, dimension: int, rng: np.random.Generator) -> NDArray:
    """Scrambled Sobol points with a standard normal law, (count, d). `count` is a power of 2."""
    uniform = qmc.Sobol(dimension, seed=rng).random(count)
    return ndtri(uniform + 2.0**-31).astype(np.float32)


def widen(normal: NDArray, width: float | None = None) -> tuple[NDArray, Floats]:
    """Points (n, d) that visit the tails often, from standard normal numbers (n, d + 1).

    Half are drawn `width` times wider. The second result is ln of the weights that undo this.
    """
    dimension = normal.shape[1] - 1
    width = width or 1 + 2 / dimension
    points = normal[:, 1:] * np.where(normal[:, :1] < 0, np.float32(width), np.float32(1))
    squares = np.einsum("ij,ij->i", points, points).astype(float)
    excess = np.exp(squares / 2 * (1 - width**-2)) / width**dimension
    return points, -np.log((1 + excess) / 2)


@dataclass(frozen=True, eq=False)
class Cloud:
    """Weighted particles that stand for a model, in whitened coordinates."""

    points: NDArray  # (n, d)
    weights: Floats  # (n,), sums to 1

    @classmethod
    def of(cls, points: NDArray, log_weights: Floats) -> "Cloud":
        weights = np.exp(log_weights - log_weights.max())
        return cls(points, weights / weights.sum())

    def part(self, count: int, start: int = 0) -> "Cloud":
        """A run of the particles, which is spread as evenly as the whole."""
        weights = self.weights[start : start + count]
        return Cloud(self.points[start : start + count], weights / weights.sum())

    def moments(self, axisymmetric: bool) -> tuple[Floats, Floats]:
        """The mean and the covariance, if need be of the average over all turns."""
        mean, covariance = weighted_moments(self.points, self.weights)
        if axisymmetric:
            mean, covariance = 0 * mean, covariance + np.outer(mean, mean)
            covariance = (covariance + turn(turn(covariance, np.pi / 2).T, np.pi / 2)) / 2
        return mean, covariance
