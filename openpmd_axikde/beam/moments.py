"""Weighted means and covariances of particles that may come in pieces."""

from collections.abc import Sequence

import numpy as np

from ..arrays import Floats

_BLOCK = 2**13  # particles: their table stays in the cache, and BLAS starts no threads for it


class RunningMoments:
    """The means and covariances of `size` quantities. Without any weight they are NaN.

    The sums run about the values of one particle. So a small spread keeps its digits, and the mean
    of equal values is exact.
    """

    def __init__(self, size: int) -> None:
        self.weight = 0.0
        self._origin = np.zeros((size, 1))
        self._first, self._second = np.zeros(size), np.zeros((size, size))

    @classmethod
    def of(cls, columns: Sequence[Floats], weight: Floats) -> "RunningMoments":
        moments = cls(len(columns))
        moments.add(columns, weight)
        return moments

    def add(self, columns: Sequence[Floats], weight: Floats) -> None:
        """Take more particles: their values of each quantity and their weights, each (n,)."""
        for start in range(0, len(weight), _BLOCK):
            table = np.array([column[start : start + _BLOCK] for column in columns], float)
            weights = weight[start : start + _BLOCK]
            if not self.weight:
                self._origin = table[:, [weights.argmax()]]
            table -= self._origin
            self.weight += weights.sum()
            self._first += np.vecdot(table, weights)
            for index, row in enumerate(table):
                self._second[index, index:] += np.vecdot(table[index:], row * weights)

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self._first).all())

    @property
    def mean(self) -> Floats:
        """(size,)."""
        return self._origin[:, 0] + self._first / (self.weight or np.nan)

    @property
    def covariance(self) -> Floats:
        """About the mean, (size, size)."""
        first, second = (sums / (self.weight or np.nan) for sums in (self._first, self._second))
        return second + np.triu(second, 1).T - np.outer(first, first)
