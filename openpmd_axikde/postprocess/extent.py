"""Fitting a mesh to a beam: it resolves the main bunch, and holds all that is not very far away."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats
from ..density.quantiles import quantiles
from ..mesh.lattices import pitch_of

KERNEL_REACH = 4  # bandwidths of room around the beam

_TAIL = 0.005  # the share of the particles, on each side, that lies outside the core
_REACH = 2.5  # an outlier is further from the core than this many of its full widths
_FEWEST = 30  # among fewer particles none is an outlier
_UNSEEN = 1.5  # how much longer a file's tail may be than that of its sample
_MARGIN = 0.12  # room for smoothing, as a share of the half width
# Steps across the densest third of the beam: those wanted, and those that a satellite must leave.
_WANTED_STEPS, _FEWEST_STEPS = 6, 2
_LEVELS = np.linspace(0, 1, 49)


class Points(NamedTuple):
    """Particles as coordinates, (axes, n), and unsigned weights, (n,)."""

    values: Floats
    weight: Floats

    @classmethod
    def join(cls, parts: Sequence["Points"]) -> "Points":
        return cls(*(np.concatenate(each, axis=-1) for each in zip(*parts, strict=True)))


@dataclass(frozen=True)
class Axis:
    """One axis of a mesh. Its limits follow the beam, unless they are given."""

    points: int
    limits: tuple[float, float] | None = None
    most_points: int = 0  # a satellite that would need more is left out; with 0, none is
    refine: bool = True  # whether the step is halved, up to `most_points`, to resolve the bunch
    about_zero: bool = False  # whether the values are radii, or sizes of either sign
    room: float = 0.0  # the least margin around the beam
    nominal: float = 1e-6  # the half width for a beam that has none
    tail: float = _TAIL


class Span(NamedTuple):
    """A fitted axis."""

    low: float
    high: float
    points: int

    @property
    def values(self) -> Floats:
        return np.linspace(*self)

    @property
    def step(self) -> float:
        return (self.high - self.low) / (self.points - 1)


class Spread(NamedTuple):
    """Where the core of a distribution lies, and where outliers begin."""

    core: tuple[float, float]
    fence: tuple[float, float]
    detail: float = 0.0  # the width of the densest third; 0 if that says nothing
    pitch: float = 0.0  # of the values, if they are evenly spaced

    @classmethod
    def of(cls, values: Floats, weight: Floats, axis: Axis) -> "Spread":
        """Outliers lie `_REACH` core widths out, or beyond any mesh that resolves the bunch."""
        weight = weight.copy()
        weight[[values.argmin(), values.argmax()]] = weight.min()  # a heavy stray is still a stray
        if len(values) < _FEWEST or not weight.any():
            return cls((values.min(), values.max()), (-math.inf, math.inf))
        tail = max(axis.tail, 1.5 / len(values))
        found = quantiles(values, weight, [tail, 1 - tail, *_LEVELS])
        (low, high), marks, third = found[:2].tolist(), found[2:], len(_LEVELS) // 3
        low = -high if axis.about_zero else low
        reach = _REACH * (high - low)
        first, last = low - reach, high + reach
        start = np.argmin(marks[third:] - marks[:-third])
        detail = float(marks[start + third] - marks[start])
        middle = 0.0 if axis.about_zero else float(marks[start + third // 2])
        if detail <= 1e3 * math.ulp(middle) or not axis.most_points:
            return cls((low, high), (first, last))
        longest = axis.most_points * detail / _FEWEST_STEPS / (1 if axis.about_zero else 2)
        near = np.abs(values - middle) <= longest
        holds_bunch = marks[start + third] - middle <= longest and weight @ near > weight.sum() / 2
        if holds_bunch and max(middle - low, high - middle) > longest:
            return cls.of(values[near], weight[near], axis)
        return cls((low, high), (first, last), detail, pitch_of(values))

    def admits(self, values: Floats) -> NDArray[np.bool_]:
        """Which values are no outliers."""
        return (self.fence[0] <= values) & (values <= self.fence[1])

    def cover(self, values: Floats, complete: bool) -> tuple[float, float]:
        """The range of `values`; unless they are `complete`, longer by the tails they may miss."""
        low, high = float(values.min()), float(values.max())
        if not complete:
            low = max(low - _UNSEEN * max(self.core[0] - low, 0), self.fence[0])
            high = min(high + _UNSEEN * max(high - self.core[1], 0), self.fence[1])
        return low, high


def inliers(points: Points, axes: Sequence[Axis]) -> tuple[list[Spread], NDArray[np.bool_]]:
    """The spread along each axis, and which particles are outliers along none, (n,)."""
    pairs = list(zip(points.values, axes, strict=True))
    spreads = [Spread.of(values, points.weight, axis) for values, axis in pairs]
    return spreads, np.all(list(map(Spread.admits, spreads, points.values)), axis=0)


def fit_mesh(species: Sequence[Points], axes: Sequence[Axis], complete: bool) -> list[Span]:
    """The mesh for the points of each species, which are `complete` or a sample."""
    covered, details, pitches = [], [], []
    for points in species:
        spreads, kept = inliers(points, axes)
        pairs = zip(spreads, points.values, strict=True)
        covered.append([spread.cover(values[kept], complete) for spread, values in pairs])
        details.append([spread.detail or math.inf for spread in spreads])
        pitches.append([spread.pitch for spread in spreads])
    lows, highs = np.min(covered, axis=0)[:, 0], np.max(covered, axis=0)[:, 1]
    columns = lows, highs, np.min(details, axis=0), np.max(pitches, axis=0)
    return list(map(_span, axes, *(column.tolist() for column in columns)))


def _span(axis: Axis, low: float, high: float, detail: float, pitch: float) -> Span:
    middle, half = (0.0, high) if axis.about_zero else ((low + high) / 2, (high - low) / 2)
    rounding = 8 * max(axis.points, axis.most_points) * math.ulp(middle) / _MARGIN
    if half <= max(rounding, 1e-60):
        half = max(axis.nominal, rounding)
    half += max(_MARGIN * half, axis.room)
    low, high = axis.limits or (0.0 if axis.about_zero else middle - half, middle + half)
    points = axis.points
    wanted = min(_WANTED_STEPS * (high - low) / detail + 1, axis.most_points)
    while axis.refine and points < wanted:
        points = 2 * points - 1
    if pitch and axis.refine and axis.limits is None:
        # Linear binning of a lattice is flat only where the step is a multiple of its pitch.
        step = pitch * math.ceil((high - low) / (points - 1) / pitch)
        points = math.ceil((high - low) / step) + 1
        high = low + step * (points - 1)
    return Span(low, high, points)


def outside(columns: Sequence[Floats], mesh: Sequence[Span]) -> NDArray[np.intp]:
    """The indices of the particles that are not on the mesh, from one (n,) array for each axis."""
    pairs = list(zip(columns, mesh, strict=True))
    if all(span.low <= each.min() and each.max() <= span.high for each, span in pairs):
        return np.zeros(0, np.intp)
    return np.flatnonzero(~np.all([(s.low <= each) & (each <= s.high) for each, s in pairs], 0))


def wants_any(strays: Points, sample: Points, axes: Sequence[Axis]) -> bool:
    """Whether any of the strays, which the sample's mesh left out, belongs on the mesh."""
    wanted = inliers(Points.join([strays, sample]), axes)[1][: len(strays.weight)]
    for values, axis in zip(strays.values, axes, strict=True):
        if axis.limits is not None:
            wanted &= (axis.limits[0] <= values) & (values <= axis.limits[1])
    return bool(wanted.any())


def checked_axis(name: str, axis: Axis) -> Axis:
    """The axis, if a mesh can have it."""
    if not (isinstance(axis.points, int | np.integer) and 2 <= axis.points <= 2**16):
        raise ValueError(f"the mesh needs at least 2 points along {name}, and at most {2**16}")
    if axis.limits is not None and not 1e-100 < axis.limits[1] - axis.limits[0] < 1e100:
        raise ValueError(
            f"the mesh cannot run from {name} = {axis.limits[0]:g} to {axis.limits[1]:g}"
        )
    return axis
