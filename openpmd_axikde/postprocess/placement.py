"""Bringing particles to one time and to the axis, and saying how round they are."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..beam import Beam
from ..plot.prefixes import quantity
from .extent import Axis, Points, Spread, inliers
from .population import Population

NOTABLE_OFFSET = 0.3  # rms sizes
_NOTABLE_ASPECT = 1.25
_ANY_AXIS = Axis(257, most_points=4097)


class Coordinate(NamedTuple):
    unit: str
    nominal: float  # the half length of a mesh, for a bunch that has none


ALONG = {"z": Coordinate("m", 1e-6), "t": Coordinate("s", 1e-15)}


def at_one_time(populations: Sequence[Population]) -> list[Population]:
    """The particles drifted to their mean time, stragglers apart, if their times differ at all."""
    samples = [each.sample for each in populations]
    for sample in samples:
        sample.require_emitted()
    times = np.concatenate([sample.t for sample in samples])
    if not np.ptp(times):
        return list(populations)
    spread = Spread.of(times, np.concatenate([np.abs(each.weight) for each in samples]), _ANY_AXIS)
    sums = np.zeros(2)
    for chunk in (chunk for each in populations for chunk in each.chunks()):
        weight = np.abs(chunk.weight) * spread.admits(chunk.t)
        sums += weight.sum(), np.sum(weight * (chunk.t - spread.core[0]))
        if not np.isfinite(sums).all():
            chunk.require_finite()
    total, moment = np.sum(populations[0].ranks.gather(sums), axis=0)
    return [replace(each, time=float(spread.core[0] + moment / total)) for each in populations]


def along_the_bunch(
    populations: Sequence[Population], along: str | None
) -> tuple[list[Population], str]:
    """The particles at one time for `along` = "z", or at one plane for "t"; and that name.

    By default it is "t" for particles that were recorded at one plane or are in the cathode.
    """
    t, z = np.hstack([(each.sample.t, each.sample.z) for each in populations])
    at_one_plane = populations[0].sample.at_cathode or (np.ptp(t) > 0 and not np.ptp(z))
    if (along or ("t" if at_one_plane else "z")) == "z":
        return at_one_time(populations), "z"
    if at_one_plane:
        return list(populations), "t"
    return [replace(each, plane=float(np.median(z))) for each in populations], "t"


def checked_along(along: str | None) -> None:
    if along not in (None, "z", "t"):
        raise ValueError(f'along must be "z" or "t", not {along!r}')


def centred(populations: Sequence[Population]) -> list[Population]:
    """The particles about their common centroid, far outliers apart."""
    points = Points.join([_positions(each.sample) for each in populations])
    spreads, _ = inliers(points, [_ANY_AXIS] * 3)
    sums = np.zeros(3)
    for chunk in (chunk for each in populations for chunk in each.chunks()):
        x, y, z = spreads
        weight = np.abs(chunk.weight) * (x.admits(chunk.x) & y.admits(chunk.y) & z.admits(chunk.z))
        sums += weight.sum(), np.sum(weight * chunk.x), np.sum(weight * chunk.y)
        if not np.isfinite(sums).all():
            chunk.require_finite()
    total, *moments = np.sum(populations[0].ranks.gather(sums), axis=0).tolist()
    centre = moments[0] / (total or 1), moments[1] / (total or 1)
    return [replace(each, centre=centre) for each in populations]


def _positions(beam: Beam) -> Points:
    return Points(np.array([beam.x, beam.y, beam.z]), np.abs(beam.weight))


class Roundness(NamedTuple):
    """How far a beam is from centred and round."""

    centroid: tuple[float, float]  # m
    sizes: tuple[float, float]  # rms along the longer and the shorter principal axis, m

    @classmethod
    def of(cls, samples: Sequence[Beam], r_max: float) -> "Roundness":
        """Of the particles within `r_max` (m) of the axis."""
        sums = np.zeros(6)
        for beam in samples:
            x, y = beam.x, beam.y
            w = np.abs(beam.weight) * (x * x + y * y <= r_max * r_max)
            wx, wy = w * x, w * y
            sums += w.sum(), wx.sum(), wy.sum(), (wx * x).sum(), (wx * y).sum(), (wy * y).sum()
        mx, my, xx, xy, yy = (sums[1:] / (sums[0] or 1.0)).tolist()
        xx, xy, yy = xx - mx * mx, xy - mx * my, yy - my * my
        mean, split = (xx + yy) / 2, math.hypot((xx - yy) / 2, xy)
        return cls((mx, my), (math.sqrt(max(mean + split, 0)), math.sqrt(max(mean - split, 0))))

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
        where = point(self.centroid)
        yield f"  centroid {self.offset:.2g} rms sizes off the axis ({where}){advice}"
        longer, shorter = (quantity(size, "m") for size in self.sizes)
        verdict = "round" if self.aspect <= _NOTABLE_ASPECT else "not round"
        if averaged and verdict != "round":
            verdict += ", so averaged over angle"
        yield f"  {verdict}: rms sizes {longer} and {shorter}, ratio {self.aspect:.3f}"


def point(xy: tuple[float, float]) -> str:
    return f"x = {quantity(xy[0], 'm')}, y = {quantity(xy[1], 'm')}"


def _ratio(top: float, bottom: float, if_both_vanish: float) -> float:
    return top / bottom if bottom else math.inf if top else if_both_vanish
