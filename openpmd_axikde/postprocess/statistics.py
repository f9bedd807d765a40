"""The moments of a species, summed chunk by chunk."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.constants import c

from ..arrays import Floats
from ..beam import Beam
from ..io import ParticleReader

_COLUMNS = ("x", "y", "z", "t", "px", "py", "kinetic")
_PAIRS = [*range(7), 0, 1], [*range(7), 4, 5]  # the squares, x·px and y·py
_BLOCK = 2**13  # particles whose table stays in the processor's cache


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
    sample.require_finite()
    origin = np.median(_table(sample), axis=1, keepdims=True)  # keeps small sizes' digits
    count, sums = 0, np.zeros(3)
    first, second = np.zeros(len(_COLUMNS)), np.zeros(len(_PAIRS[0]))
    for chunk in [sample] if reader.is_small else reader.chunks():
        chunk.require_finite()
        count += len(chunk)
        for start in range(0, len(chunk), _BLOCK):
            block = chunk.select(slice(start, start + _BLOCK))
            table = _table(block)
            table -= origin
            weighted = table * block.weight
            sums += [np.sum(block.weight * each) for each in (1.0, block.charge, block.mass)]
            first += weighted.sum(axis=1)
            second += [weighted[i] @ table[j] for i, j in zip(*_PAIRS, strict=True)]
    total, total_charge, total_mass = sums
    with np.errstate(invalid="ignore", divide="ignore"):
        first /= total
        central = second / total - first[_PAIRS[0]] * first[_PAIRS[1]]
        variance, correlation = np.split(central, [len(_COLUMNS)])
        areas = np.sqrt((variance[0:2] * variance[4:6] - correlation**2).clip(0))
        return Statistics(
            count,
            total_charge,
            total_charge / total,
            total_mass / total,
            dict(zip(_COLUMNS, origin[:, 0] + first, strict=True)),
            dict(zip(_COLUMNS, np.sqrt(variance.clip(0)), strict=True)),
            dict(zip("xy", areas / (total_mass / total * c), strict=True)),
        )


def _table(beam: Beam) -> Floats:
    table = np.full((len(_COLUMNS), len(beam)), math.nan)
    table[:4] = beam.x, beam.y, beam.z, beam.t
    if beam.px is not None and not np.isnan(beam.mass).any():
        table[4:] = *beam.momenta[:2], beam.energy - beam.mass * c**2
    return table
