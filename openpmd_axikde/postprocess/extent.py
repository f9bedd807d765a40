"""Fitting a mesh to a beam: all of it, except a few particles that are very far away."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats
from ..beam import Beam
from ..density.quantiles import quantiles
from ..grid import Grid

KERNEL_REACH = 4  # bandwidths of room around the beam
NOMINAL_SIZE = 1e-6  # m or rad, for a beam with no size at all

_TAIL = 0.005  # the share of the particles, on each side, that lies outside the core
_REACH = 2.5  # an outlier is further from the core than this many of its full widths
_FEWEST = 30  # among fewer particles none is an outlier
_UNSEEN = 1.5  # how much longer a file's tail may be than that of its sample
_MARGIN = 0.12  # room for smoothing, as a share of the half width


class Points(NamedTuple):
    """Particles in the r–z plane: metres, metres and unsigned weights, each (n,)."""

    r: Floats
    z: Floats
    weight: Floats

    @classmethod
    def of(cls, beam: Beam) -> "Points":
        return cls(np.hypot(beam.x, beam.y), beam.z.copy(), np.abs(beam.weight))

    @classmethod
    def join(cls, parts: Sequence["Points"]) -> "Points":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


class Spread(NamedTuple):
    """The interval that holds the core of a distribution."""

    low: float
    high: float

    @classmethod
    def of(cls, values: Floats, weight: Floats) -> "Spread":
        tail = max(_TAIL, 1.5 / len(values)) if len(values) >= _FEWEST else 0.0
        weight = weight.copy()
        weight[[values.argmin(), values.argmax()]] = weight.min()  # a heavy stray is still a stray
        return cls(*quantiles(values, weight, [tail, 1 - tail]))

    @classmethod
    def about_zero(cls, values: Floats, weight: Floats) -> "Spread":
        size = cls.of(np.abs(values), weight).high
        return cls(-size, size)

    @property
    def fence(self) -> tuple[float, float]:
        """The limits beyond which a value is an outlier."""
        reach = _REACH * (self.high - self.low)
        return self.low - reach, self.high + reach

    def admits(self, values: Floats) -> NDArray[np.bool_]:
        """Which values are no outliers."""
        low, high = self.fence
        return (low <= values) & (values <= high)

    def cover(self, values: Floats, complete: bool) -> tuple[float, float]:
        """The range of `values`; unless they are `complete`, longer by the tails they may miss."""
        low, high = values.min(), values.max()
        if not complete:
            low = max(low - _UNSEEN * max(self.low - low, 0), self.fence[0])
            high = min(high + _UNSEEN * max(high - self.high, 0), self.fence[1])
        return float(low), float(high)


@dataclass(frozen=True)
class GridChoice:
    """A mesh whose limits, in metres, follow the beam unless they are given."""

    nr: int = 129
    nz: int = 257
    r_max: float | None = None
    z_range: tuple[float, float] | None = None
    margins: tuple[float, float] = (0.0, 0.0)  # the least room around the beam in r and z

    def fit(self, species: Sequence[Points], complete: bool) -> Grid:
        """The mesh for the points of each species, which are `complete` or a sample."""
        limits = np.array([_limits(points, complete) for points in species])
        r_max, z_min, z_max = limits[:, 0].max(), limits[:, 1].min(), limits[:, 2].max()
        half_length = (z_max - z_min) / 2
        # A line or a disc takes its missing size from the other direction.
        rounding = 8 * self.nz * np.spacing(abs(z_max)) / _MARGIN
        if half_length <= rounding:
            half_length = max(r_max or NOMINAL_SIZE, rounding)
        r_max = r_max or half_length
        r_max += max(_MARGIN * r_max, self.margins[0])
        room = max(_MARGIN * half_length, self.margins[1])
        z_min, z_max = self.z_range or (z_min - room, z_max + room)
        return Grid(r_max if self.r_max is None else self.r_max, z_min, z_max, self.nr, self.nz)

    def wants_any(self, strays: Points, sample: Points) -> bool:
        """Whether any of the strays, which the sample's mesh left out, belongs on the mesh."""
        wanted = _inliers(Points.join([strays, sample]))[2][: len(strays.r)]
        if self.r_max is not None:
            wanted &= strays.r <= self.r_max
        if self.z_range is not None:
            wanted &= (self.z_range[0] <= strays.z) & (strays.z <= self.z_range[1])
        return bool(wanted.any())


def _inliers(points: Points) -> tuple[Spread, Spread, NDArray[np.bool_]]:
    radial, axial = Spread.about_zero(points.r, points.weight), Spread.of(points.z, points.weight)
    return radial, axial, radial.admits(points.r) & axial.admits(points.z)


def _limits(points: Points, complete: bool) -> tuple[float, float, float]:
    radial, axial, kept = _inliers(points)
    return radial.cover(points.r[kept], complete)[1], *axial.cover(points.z[kept], complete)
