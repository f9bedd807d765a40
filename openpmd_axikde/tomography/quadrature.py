"""Quasi-random particles, for averages that converge faster than those of random ones."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri
from scipy.stats import qmc

from ..arrays import Floats
from .optics import turn


def normal_points(count: int, dimension: int, rng: np.random.Generator) -> NDArray:
    """Scrambled Sobol points with a standard normal law, (count, d). `count` is a power of 2."""
    uniform = qmc.Sobol(dimension, seed=rng).random(count)
    return ndtri(uniform + 2.0**-31).astype(np.float32)


@dataclass(frozen=True, eq=False)
class Cloud:
    """Weighted particles that stand for a model, in whitened coordinates."""

    points: NDArray  # (n, d)
    weights: Floats  # (n,), sums to 1

    @classmethod
    def of(cls, points: NDArray) -> "Cloud":
        return cls(points, np.full(len(points), 1 / len(points)))

    def head(self, count: int) -> "Cloud":
        """The first particles, which are spread as evenly as the whole."""
        return Cloud(self.points[:count], self.weights[:count] / self.weights[:count].sum())

    def moments(self, axisymmetric: bool) -> tuple[Floats, Floats]:
        """The mean and the covariance, if need be of the average over all turns."""
        mean = self.weights @ self.points * (not axisymmetric)
        offsets = self.points - mean
        covariance = (offsets.T * self.weights) @ offsets
        if axisymmetric:
            covariance = (covariance + turn(turn(covariance, np.pi / 2).T, np.pi / 2)) / 2
        return mean, covariance
