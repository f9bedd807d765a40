"""Sparse maps between the points of an axis and another set of points, and their 2D products."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats
from ..jit import kernel


class Shares(NamedTuple):
    """How each of n points is shared among `size` targets."""

    targets: NDArray[np.intp]  # (n, taps)
    weights: Floats  # (n, taps)
    size: int  # the number of targets

    def spread(self, values: Floats) -> Floats:
        """Add the points' values, (n, m), to the targets: (size, m)."""
        return _spread(*self, np.ascontiguousarray(values))


def hats(positions: Floats, size: int, periodic: bool = False) -> Shares:
    """Linear shares of fractional positions, (n,), among the integers below `size`."""
    targets = np.floor(positions).astype(np.intp)[:, None] + np.arange(2)
    weights = 1 - np.abs(positions[:, None] - targets)
    return Shares(targets % size if periodic else targets.clip(0, size - 1), weights, size)


def spread(across: Shares, along: Shares, values: Floats) -> Floats:
    """Spread a 2D array along both axes."""
    return np.ascontiguousarray(along.spread(across.spread(values).T).T)


def collect(across: Shares, along: Shares, values: Floats) -> Floats:
    """The transpose of `spread`: read the targets' values at the points."""
    for shares in (along, across):
        values = _collect(shares.targets, shares.weights, np.ascontiguousarray(values.T))
    return values


@kernel
def _spread(targets: NDArray[np.intp], weights: Floats, size: int, values: Floats) -> Floats:
    sums = np.zeros((size, values.shape[1]))
    for point in range(len(targets)):
        for tap in range(targets.shape[1]):
            target, weight = targets[point, tap], weights[point, tap]
            for k in range(values.shape[1]):
                sums[np.uint64(target), k] += weight * values[point, k]
    return sums


@kernel
def _collect(targets: NDArray[np.intp], weights: Floats, values: Floats) -> Floats:
    sums = np.zeros((len(targets), values.shape[1]))
    for point in range(len(targets)):
        for tap in range(targets.shape[1]):
            target, weight = targets[point, tap], weights[point, tap]
            for k in range(values.shape[1]):
                sums[point, k] += weight * values[np.uint64(target), k]
    return sums
