"""How far a beam is from round and centred, at much less than the cost of reading it."""

import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats
from ..beam import Beam
from ..grid import Grid
from ..jit import kernel


class Roundness:
    """The transverse moments of the particles on a mesh, summed over chunks."""

    def __init__(self, parts: Iterable["Roundness"] = ()) -> None:
        self._sums: Floats = sum((part._sums for part in parts), np.zeros(6))

    def add(self, beam: Beam, grid: Grid) -> NDArray[np.intp]:
        """Take in the particles on the mesh, and return the indices of the others."""
        outside = np.empty(len(beam), np.bool_)
        x, y, z, weight = (np.ascontiguousarray(a) for a in (beam.x, beam.y, beam.z, beam.weight))
        self._sums += np.array(
            _moments(x, y, z, weight, grid.r_max, grid.z_min, grid.z_max, outside)
        )
        if not np.isfinite(self._sums).all():
            beam.require_finite()
        return np.flatnonzero(outside)

    @property
    def _means(self) -> Floats:
        return self._sums[1:] / (self._sums[0] or 1.0)

    @property
    def centroid(self) -> tuple[float, float]:
        """The mean x and y, m."""
        x, y = self._means[:2]
        return float(x), float(y)

    @property
    def sizes(self) -> tuple[float, float]:
        """The rms sizes along the shorter and the longer principal axis, m."""
        x, y, xx, xy, yy = self._means
        variances = np.linalg.eigvalsh([[xx - x * x, xy - x * y], [xy - x * y, yy - y * y]])
        shorter, longer = np.sqrt(variances.clip(0))
        return float(shorter), float(longer)

    @property
    def aspect(self) -> float:
        """The longer rms size over the shorter: 1 for a round beam."""
        return _ratio(self.sizes[1], self.sizes[0], 1.0)

    @property
    def offset(self) -> float:
        """The centroid's distance from the axis in rms sizes."""
        return _ratio(math.hypot(*self.centroid), math.hypot(*self.sizes) / math.sqrt(2), 0.0)


def _ratio(top: float, bottom: float, if_both_vanish: float) -> float:
    return top / bottom if bottom else math.inf if top else if_both_vanish


@kernel
def _moments(
    x: Floats,
    y: Floats,
    z: Floats,
    weight: Floats,
    r_max: float,
    z_min: float,
    z_max: float,
    outside: NDArray[np.bool_],
) -> tuple[float, float, float, float, float, float]:
    total = sx = sy = sxx = sxy = syy = 0.0
    for i in range(len(x)):
        inside = (x[i] * x[i] + y[i] * y[i] <= r_max * r_max) & (z_min <= z[i]) & (z[i] <= z_max)
        outside[i] = not inside
        w = abs(weight[i]) * inside
        total += w + 0.0 * z[i]  # NaN if z is not finite
        sx += w * x[i]
        sy += w * y[i]
        sxx += w * x[i] * x[i]
        sxy += w * x[i] * y[i]
        syy += w * y[i] * y[i]
    return total, sx, sy, sxx, sxy, syy
