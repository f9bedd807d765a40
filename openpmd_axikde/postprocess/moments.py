"""The charge, sizes, energy and emittances of a species, summed chunk by chunk."""

import math
from dataclasses import dataclass

import numpy as np

from ..beam.moments import RunningMoments
from ..beam.twiss import ellipse_area
from ..constants import c
from .population import Population


@dataclass(frozen=True)
class Moments:
    """Weighted moments of one species' chosen particles, as recorded. What is unknown is NaN."""

    species: str
    count: int = 0  # macroparticles
    charge: float = 0.0  # of the bunch, C
    mean_x: float = math.nan  # m
    mean_y: float = math.nan
    mean_z: float = math.nan
    mean_t: float = math.nan  # s
    sigma_x: float = math.nan  # rms about the mean
    sigma_y: float = math.nan
    sigma_z: float = math.nan
    sigma_t: float = math.nan
    kinetic_energy: float = math.nan  # J
    energy_spread: float = math.nan
    emittance_x: float = math.nan  # normalised, m
    emittance_y: float = math.nan


def moments_of(population: Population) -> Moments:
    """The moments from one reading."""
    mass = float(np.mean(population.sample.mass))
    groups = [["x"], ["y"], ["z"], ["t"]]  # of the quantities whose covariances are needed
    if population.sample.px is not None and not math.isnan(mass):
        groups = [["x", "px"], ["y", "py"], ["z"], ["t"], ["kinetic_energy"]]
    sums = [RunningMoments(len(names)) for names in groups]
    count, charge = 0, 0.0
    for chunk in population.chunks():
        count += len(chunk)
        charge += float(np.sum(chunk.charge * chunk.weight))
        for names, each in zip(groups, sums, strict=True):
            each.add([getattr(chunk, name) for name in names], chunk.weight)
        if not all(each.is_finite for each in sums):
            chunk.require_finite()

    values = {}
    for (name, *momentum), each in zip(groups, sums, strict=True):
        covariance = each.covariance
        keys = (f"mean_{name}", f"sigma_{name}") if name in "xyzt" else (name, "energy_spread")
        values[keys[0]], values[keys[1]] = float(each.mean[0]), math.sqrt(max(covariance[0, 0], 0))
        if momentum and mass:
            values[f"emittance_{name}"] = float(ellipse_area(covariance)) / (mass * c)
    return Moments(population.name, count, charge, **values)
