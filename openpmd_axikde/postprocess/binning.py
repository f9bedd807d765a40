"""Reading particles onto a mesh that fits them, as a rule in one pass."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats
from ..beam import Beam
from ..io import NoLiveParticles
from .extent import Axis, Points, Span, fit_mesh, outside, wants_any
from .population import Population

Bins = TypeVar("Bins")
Coordinates = Callable[[Beam], Sequence[Floats]]  # one (n,) array for each axis of the mesh

_STRAYS_KEPT = 256  # of each chunk


class Located(NamedTuple):
    """A chunk of particles with their coordinates, and the indices of those off the mesh."""

    beam: Beam
    columns: Sequence[Floats]
    left_out: NDArray[np.intp]


@dataclass
class Tally:
    """The macroparticles on a mesh and outside it, with their unsigned charge in C."""

    count: int = 0
    charge: float = 0.0
    outside_count: int = 0
    outside_charge: float = 0.0


def sampled(population: Population, coordinates: Coordinates) -> Points:
    return Points(np.array(coordinates(population.sample)), np.abs(population.sample.weight))


def sample_mesh(
    populations: Sequence[Population], coordinates: Coordinates, axes: Sequence[Axis]
) -> list[Span]:
    """The mesh that fits the populations' samples."""
    samples = [sampled(each, coordinates) for each in populations]
    return fit_mesh(samples, axes, all(each.complete for each in populations))


def on_fitted_mesh(
    populations: Sequence[Population],
    coordinates: Coordinates,
    axes: Sequence[Axis],
    bin_all: Callable[[list[Span], list[Iterator[Located]]], Bins],
    mesh: list[Span] | None = None,
) -> Bins:
    """What `bin_all` makes of the mesh and of each population's chunks, which it must exhaust.

    The mesh is the `sample_mesh`, which the caller may have already. Only if the reading meets
    particles outside it that are no outliers is it widened, and the file read again.
    """
    strays: list[list[Points]] = [[] for _ in populations]

    def read(mesh: list[Span]) -> Bins:
        pairs = zip(populations, strays, strict=True)
        return bin_all(mesh, [_located(each, coordinates, mesh, found) for each, found in pairs])

    bins = read(mesh or sample_mesh(populations, coordinates, axes))
    if all(each.complete for each in populations):
        return bins
    seen = [(sampled(p, coordinates), found) for p, found in zip(populations, strays, strict=True)]
    if not any(found and wants_any(Points.join(found), sample, axes) for sample, found in seen):
        return bins
    return read(fit_mesh([Points.join([sample, *found]) for sample, found in seen], axes, False))


def bin_charges(
    populations: Sequence[Population],
    coordinates: Coordinates,
    axes: Sequence[Axis],
    new_bins: Callable[[list[Span]], Any],
) -> tuple[Any, Tally]:
    """Bins for all populations together, on a fitted mesh.

    Their `add` is given each chunk's particles on the mesh, with coordinates and unsigned charges.
    """

    def bin_all(mesh: list[Span], chunks: list[Iterator[Located]]) -> tuple[Any, Tally]:
        bins, tally = new_bins(mesh), Tally()
        for beam, columns, left_out in chain(*chunks):
            q = beam.weight * np.abs(beam.charge)
            if len(left_out):
                tally.outside_count += len(left_out)
                tally.outside_charge += float(q[left_out].sum())
                inside = np.delete(np.arange(len(beam)), left_out)
                beam, q, columns = beam.select(inside), q[inside], [c[inside] for c in columns]
            tally.count += len(beam)
            tally.charge += float(q.sum())
            bins.add(beam, columns, q)
        return bins, tally

    for each in populations:
        each.sample.require_known("charge")
    bins, tally = on_fitted_mesh(populations, coordinates, axes, bin_all)
    if not tally.count:
        raise NoLiveParticles("no particle lies within the limits given")
    return bins, tally


def _located(
    population: Population, coordinates: Coordinates, mesh: Sequence[Span], strays: list[Points]
) -> Iterator[Located]:
    """The chunks. Some of the particles that lie outside the mesh are added to `strays`."""
    own = []
    for chunk in population.chunks():
        columns = coordinates(chunk)
        left_out = outside(columns, mesh)
        if len(left_out):
            if not all(np.isfinite(each[left_out]).all() for each in columns):
                chunk.require_finite()
            stride = math.ceil(len(left_out) / _STRAYS_KEPT)
            picks = left_out[::stride]
            values = np.array([each[picks] for each in columns])
            own.append(Points(values, np.abs(chunk.weight[picks]) * stride))
        yield Located(chunk, columns, left_out)
    strays += [points for share in population.ranks.gather(own) for points in share]
