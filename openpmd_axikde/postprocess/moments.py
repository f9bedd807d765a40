"""The charge, sizes, energy and emittances of a species, summed chunk by chunk."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..arrays import Floats
from ..beam import Beam
from ..beam.twiss import ellipse_area
from ..constants import c, e
from .population import Population

_BLOCK = 2**14  # particles whose table stays in the processor's cache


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


def with_units(columns: dict[str, Any]) -> dict[str, Any]:
    """The columns with their units in their names, and energies in eV."""
    table = {}
    for name, values in columns.items():
        if "energy" in name:
            table[f"{name}_eV"] = np.divide(values, e)
        elif name in ("iteration", "species", "count"):
            table[name] = values
        else:
            unit = "C" if name == "charge" else "s" if name.endswith(("_t", "time")) else "m"
            table[f"{name}_{unit}"] = values
    return table


def _dots(a: Floats, b: Any) -> Floats:
    """Not by BLAS, whose threads would spin on the core that reads the next chunk."""
    return np.einsum("...n,...n", a, b)


def _coordinates(beam: Beam) -> list[Floats]:
    """x, y, z and t, and where they are known px, py and the kinetic energy."""
    if beam.px is None or np.isnan(np.ravel(beam.mass)[0]):
        return [beam.x, beam.y, beam.z, beam.t]
    return [beam.x, beam.y, beam.z, beam.t, *beam.momenta[:2], beam.kinetic_energy]


def moments_of(population: Population) -> tuple[Moments, float, float]:
    """The moments, and the mean charge and mass of a real particle, from one reading."""
    count, totals, sums = 0, np.zeros(3), np.zeros((3, 7))
    origin, table = None, np.empty((7, min(population.count + 1, _BLOCK)))
    for chunk in population.chunks():
        count += len(chunk)
        for start in range(0, len(chunk), table.shape[1]):
            block = chunk.select(slice(start, start + table.shape[1]))
            columns, weight = _coordinates(block), block.weight
            if origin is None:  # a typical value keeps the digits of small spreads
                origin = np.sort([each[:: len(each) // 16 + 1] for each in columns])
                origin = origin[:, origin.shape[1] // 2]
            rows = table[: len(columns), : len(block)]
            for row, column, typical in zip(rows, columns, origin, strict=True):
                np.subtract(column, typical, out=row)
            weighted = rows * weight
            sums[:2, : len(rows)] += weighted.sum(axis=1), _dots(weighted, rows)
            sums[2, :2] += _dots(weighted[:2], rows[4:6]) if len(rows) > 4 else 0.0
        total, weight = chunk.weight.sum(), chunk.weight
        totals += [
            _dots(weight, x) if np.ndim(x) else total * x for x in (1, chunk.charge, chunk.mass)
        ]
        if not np.isfinite(sums).all():
            chunk.require_finite()
    assert origin is not None
    with np.errstate(invalid="ignore", divide="ignore"):
        sums[:, len(origin) :] = math.nan
        (first, second, mixed), (_, charge, mass) = sums / totals[0], totals / totals[0]
        variance, correlation = (second - first**2).clip(0), mixed[:2] - first[:2] * first[4:6]
        covariance = np.array([[variance[:2], correlation], [correlation, variance[4:6]]])
        emittances = ellipse_area(covariance.T) / (mass * c)
    mean, rms = first + np.resize(origin, 7), np.sqrt(variance)
    values = [totals[1], *mean[:4], *rms[:4], mean[6], rms[6], *emittances]
    return Moments(population.name, count, *map(float, values)), float(charge), float(mass)
