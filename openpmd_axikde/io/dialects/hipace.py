"""Output of HiPACE++, whose true units are in attributes of its own.

A run in normalised units states them for a plasma of 1 m⁻³. Lengths, times and the number of
particles in a macroparticle all go as one over the square root of the density.
"""

import math

from ...constants import e, epsilon_0, m_e
from ...species import Species
from ..records import Records
from ..stored import StoredIteration, StoredSpecies
from .standard import Standard

MARK, DENSITY = "HiPACE++_use_reference_unitSI", "HiPACE++_Plasma_Density"


class _ReferenceUnits(Records):
    def __init__(self, name: str, stored: StoredSpecies, scale: float) -> None:
        super().__init__(name, stored)
        self._scale = scale

    def _unit(self, path: str) -> float:
        unit = self.number("HiPACE++_reference_unitSI", path, super()._unit(path))
        return unit * self._scale if path.startswith(("position", "weighting")) else unit


def hipace(
    name: str, iteration: StoredIteration, particle: Species | None, density: float | None
) -> Standard:
    """The species in SI. `density` (m⁻³) is the unit of a run in normalised units."""
    stored, scale = iteration.species[name], 1.0
    if stated := stored.attribute(DENSITY):
        if density is None and stated == 1:
            raise ValueError(
                f"{stored.file} is HiPACE++ output in normalised units, and does not hold the "
                "plasma density that they refer to: give it in m⁻³, as in --plasma-density 1e24 "
                "or read_beam(..., plasma_density=1e24)"
            )
        density = density or stated
        scale = math.sqrt(stated / density)
        frequency = e * math.sqrt(density / (epsilon_0 * m_e))
        iteration = iteration._replace(time=iteration.time / frequency, dt=iteration.dt / frequency)
    return Standard(_ReferenceUnits(name, stored, scale), iteration, particle)
