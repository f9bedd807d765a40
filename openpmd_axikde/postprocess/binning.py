"""Reading particles onto a mesh that fits them, as a rule in one pass."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from ..arrays import Floats
from ..beam import Beam
from .extent import Axis, Points, Span, fit_mesh, outside, wants_any
from .population import Population

Binned = TypeVar("Binned")
Coordinates = Callable[[Beam], Sequence[Floats]]  # one (n,) array for each axis of the mesh

_STRAYS_KEPT = 256  # of each chunk


def sampled(population: Population, coordinates: Coordinates) -> Points:
    return Points(np.array(coordinates(population.sample)), np.abs(population.sample.weight))


def on_fitted_mesh(
    populations: Sequence[Population],
    coordinates: Coordinates,
    axes: Sequence[Axis],
    bin_all: Callable[[list[Span], list[Iterator[Beam]]], Binned],
    mesh: list[Span] | None = None,
) -> Binned:
    """What `bin_all` makes of the mesh and of each population's chunks, which it must exhaust.

    The mesh is fitted to a sample. Only if the reading then meets particles outside it that are
    no outliers is it widened, and the file read again.
    """
    complete = all(each.complete for each in populations)
    samples = [] if complete and mesh else [sampled(each, coordinates) for each in populations]
    mesh = mesh or fit_mesh(samples, axes, complete)
    if complete:
        return bin_all(mesh, [each.chunks() for each in populations])
    strays: list[list[Points]] = [[] for _ in populations]
    pairs = zip(populations, strays, strict=True)
    binned = bin_all(mesh, [_watched(each, coordinates, mesh, found) for each, found in pairs])
    seen = list(zip(samples, strays, strict=True))
    if not any(found and wants_any(Points.join(found), sample, axes) for sample, found in seen):
        return binned
    mesh = fit_mesh([Points.join([sample, *found]) for sample, found in seen], axes, complete)
    return bin_all(mesh, [each.chunks() for each in populations])


def _watched(
    population: Population, coordinates: Coordinates, mesh: Sequence[Span], strays: list[Points]
) -> Iterator[Beam]:
    """The chunks. Some of the particles that lie outside the mesh are added to `strays`."""
    own = []
    for chunk in population.chunks():
        columns = coordinates(chunk)
        if len(left_out := outside(columns, mesh)):
            stride = math.ceil(len(left_out) / _STRAYS_KEPT)
            picks = left_out[::stride]
            if not all(np.isfinite(each[left_out]).all() for each in columns):
                chunk.require_finite()
            values = np.array([each[picks] for each in columns])
            own.append(Points(values, np.abs(chunk.weight[picks]) * stride))
        yield chunk
    strays += [points for share in population.ranks.gather(own) for points in share]
