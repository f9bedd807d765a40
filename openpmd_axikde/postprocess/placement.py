"""Bringing particles to one time and to the axis, and saying how round they are."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..arrays import Floats
from ..beam import Beam
from ..beam.moments import RunningMoments
from ..constants import c
from ..plot.prefixes import quantity
from .binning import sampled
from .extent import Axis, Points, Spread, inliers
from .population import Population

NOTABLE_OFFSET = 0.3  # rms sizes
_NOTABLE_ASPECT = 1.25
_ANY_AXIS = Axis(257, most_points=4097)


class Along(NamedTuple):
    """A coordinate along the bunch."""

    unit: str
    nominal: float  # the half length of a mesh, for a bunch that has none


ALONG = {"z": Along("m", 1e-6), "t": Along("s", 1e-15)}


def recorded_along(spread_z: float, spread_t: float) -> str:
    """The coordinate that holds the length of a bunch with these spreads, in m and s.

    A screen in a code that steps in time leaves a little spread in z too.
    """
    return "t" if c * spread_t > spread_z else "z"


def check_along(along: str | None) -> None:
    if along not in (None, *ALONG):
        raise ValueError(f'along must be "z" or "t", not {along!r}')


def along_the_bunch(
    populations: Sequence[Population], along: str | None
) -> tuple[list[Population], str]:
    """The particles at one time for `along` = "z", or at one plane for "t"; and that name.

    By default it is "t" for particles that were recorded at one plane or are in the cathode.
    """
    if populations[0].sample.at_cathode and along != "z":
        return list(populations), "t"
    z, t = np.hstack([(each.sample.z, each.sample.t) for each in populations])
    if (along or recorded_along(np.ptp(z), np.ptp(t))) == "z":
        return at_one_time(populations), "z"
    return [replace(each, plane=float(np.median(z))) for each in populations], "t"


def at_one_time(populations: Sequence[Population]) -> list[Population]:
    """The particles drifted to their mean time, stragglers apart, if their times differ at all."""
    for each in populations:
        each.sample.require_emitted()
    if not np.ptp(np.concatenate([each.sample.t for each in populations])):
        return list(populations)
    (time,) = _mean_without_outliers(populations, "t")
    return [replace(each, time=time) for each in populations]


def centred(populations: Sequence[Population]) -> list[Population]:
    """The particles about their common centroid, far outliers apart."""
    x, y, _ = _mean_without_outliers(populations, "xyz")
    return [replace(each, centre=(x, y)) for each in populations]


def _mean_without_outliers(populations: Sequence[Population], names: str) -> list[float]:
    def coordinates(beam: Beam) -> list[Floats]:
        return [getattr(beam, name) for name in names]

    points = Points.join([sampled(each, coordinates) for each in populations])
    spreads, _ = inliers(points, [_ANY_AXIS] * len(names))
    moments = RunningMoments(len(names))
    for chunk in (chunk for each in populations for chunk in each.chunks()):
        columns = coordinates(chunk)
        admitted = np.all(list(map(Spread.admits, spreads, columns)), axis=0)
        moments.add(columns, np.abs(chunk.weight) * admitted)
        if not moments.is_finite:
            chunk.require_finite()
    shares = populations[0].ranks.gather(moments)
    total = sum(share.weight for share in shares) or 1.0
    return np.nansum([share.mean * (share.weight / total) for share in shares], axis=0).tolist()


class Roundness(NamedTuple):
    """How far a beam is from centred and round."""

    centroid: tuple[float, float]  # m
    sizes: tuple[float, float]  # rms along the longer and the shorter principal axis, m

    @classmethod
    def of(cls, samples: Sequence[Beam], r_max: float) -> "Roundness":
        """Of the particles within `r_max` (m) of the axis."""
        moments = RunningMoments(2)
        for beam in samples:
            within = beam.x**2 + beam.y**2 <= r_max**2
            moments.add([beam.x, beam.y], np.abs(beam.weight) * within)
        if not moments.weight:
            return cls((0.0, 0.0), (0.0, 0.0))
        x, y = moments.mean.tolist()
        shorter, longer = np.sqrt(np.linalg.eigvalsh(moments.covariance).clip(0)).tolist()
        return cls((x, y), (longer, shorter))

    @property
    def aspect(self) -> float:
        """The longer rms size over the shorter: 1 for a round beam."""
        return _ratio(*self.sizes, 1.0)

    @property
    def offset(self) -> float:
        """The centroid's distance from the axis in rms sizes."""
        return _ratio(math.hypot(*self.centroid), math.hypot(*self.sizes) / math.sqrt(2), 0.0)

    def lines(self, averaged: bool, centred: bool) -> Iterator[str]:
        """In words, for a result that may be `averaged` over the angle."""
        smeared = averaged and not centred and self.offset > NOTABLE_OFFSET
        advice = ": smeared into a ring, unless --center is given" if smeared else ""
        where = "" if centred else f" ({point(self.centroid)})"
        yield f"  centroid {self.offset:.2f} rms sizes off the axis{where}{advice}"
        longer, shorter = (quantity(size, "m") for size in self.sizes)
        verdict = "round" if self.aspect <= _NOTABLE_ASPECT else "not round"
        if averaged and verdict != "round":
            verdict += ", so averaged over angle"
        yield f"  {verdict}: rms sizes {longer} and {shorter}, ratio {self.aspect:.3f}"


def point(xy: tuple[float, float]) -> str:
    return f"x = {quantity(xy[0], 'm')}, y = {quantity(xy[1], 'm')}"


def _ratio(top: float, bottom: float, if_both_vanish: float) -> float:
    return top / bottom if bottom else math.inf if top else if_both_vanish
