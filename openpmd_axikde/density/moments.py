"""What one pass over the particles tells about each coordinate row of a polar block."""

import numpy as np

from ..arrays import Floats
from ..jit import kernel
from .particles import RP, TANGENTIAL, WEIGHT, R, Source, Z


def moments(source: Source) -> tuple[Floats, Floats, float]:
    """The weighted means and variances, each (4,), and the effective count (Σw)²/Σw²."""
    # The origin keeps the digits of a short bunch far downstream. That of the weights is zero.
    origin = np.append(source.pilot[:WEIGHT, 0], 0.0)
    parts, weight = source.accumulate(
        lambda: np.zeros((2, len(origin))), lambda sums, block: _add_moments(block, origin, sums)
    )
    mean, square = np.sum(parts, axis=0) / weight
    return (origin + mean)[:WEIGHT], (square - mean**2)[:WEIGHT].clip(0), weight / mean[WEIGHT]


def ring_limits(source: Source) -> Floats:
    """The lowest and highest values that the particles take as they turn about the axis, (4, 2)."""

    def add(largest: Floats, block: Floats) -> None:
        squared_speed = block[RP] ** 2 + block[TANGENTIAL] ** 2
        found = block[R].max(), squared_speed.max(), -block[Z].min(), block[Z].max()
        np.maximum(largest, found, out=largest)

    parts, _ = source.accumulate(lambda: np.full(4, -np.inf), add)
    radius, squared_speed, behind, ahead = np.max(parts, axis=0)
    speed = np.sqrt(squared_speed)
    return np.array([(0, radius), (-speed, speed), (-speed, speed), (-behind, ahead)])


@kernel
def _add_moments(block: Floats, origin: Floats, sums: Floats) -> None:
    for row in range(len(origin)):
        first = second = 0.0
        for k in range(block.shape[1]):
            offset = block[row, k] - origin[row]
            first += block[WEIGHT, k] * offset
            second += block[WEIGHT, k] * offset * offset
        sums[0, row] += first
        sums[1, row] += second
