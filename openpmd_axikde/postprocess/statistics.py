"""The moments of a species, summed chunk by chunk."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.constants import c

from ..arrays import Floats
from ..beam import Beam
from ..io import ParticleReader

_COLUMNS = ("x", "y", "z", "t", "px", "py", "kinetic")


@dataclass(frozen=True)
class Statistics:
    """Weighted moments of the live particles, in SI. What a file cannot give is NaN."""

    count: int
    total_charge: float
    charge: float  # the mean of a real particle
    mass: float
    mean: dict[str, float]  # of x, y, z, t, px, py and the kinetic energy
    rms: dict[str, float]
    emittance: dict[str, float]  # normalised, of x and y


def statistics(reader: ParticleReader) -> Statistics:
    """Read the species once and return its moments."""
    sample = reader.sample()
    origin = np.median(_table(sample), axis=1, keepdims=True)  # keeps small sizes' digits
    count, sums = 0, np.zeros(3)
    first, second = np.zeros(len(_COLUMNS)), np.zeros((len(_COLUMNS), len(_COLUMNS)))
    for chunk in [sample] if reader.is_small else reader.chunks():
        table = _table(chunk)
        table -= origin
        count += len(chunk)
        sums += [np.sum(chunk.weight * each) for each in (1.0, chunk.charge, chunk.mass)]
        first += table @ chunk.weight
        second += (table * chunk.weight) @ table.T
    total, total_charge, total_mass = sums
    with np.errstate(invalid="ignore", divide="ignore"):
        first /= total
        covariance = second / total - np.outer(first, first)
        emittance = {
            plane: np.sqrt(np.linalg.det(covariance[np.ix_(pair, pair)]).clip(0))
            / (total_mass / total * c)
            for plane, pair in (("x", [0, 4]), ("y", [1, 5]))
        }
        return Statistics(
            count,
            total_charge,
            total_charge / total,
            total_mass / total,
            dict(zip(_COLUMNS, origin[:, 0] + first, strict=True)),
            dict(zip(_COLUMNS, np.sqrt(covariance.diagonal().clip(0)), strict=True)),
            emittance,
        )


def _table(beam: Beam) -> Floats:
    table = np.full((len(_COLUMNS), len(beam)), math.nan)
    table[:4] = beam.x, beam.y, beam.z, beam.t
    if beam.px is not None and not np.isnan(beam.mass).any():
        table[4:] = *beam.momenta[:2], beam.energy - beam.mass * c**2
    return table
