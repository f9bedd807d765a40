"""The charge and mass of a species' particles, and how many a macroparticle stands for."""

import math
from functools import cached_property

import numpy as np

from ...arrays import Floats
from ...constants import e, m_e
from ...species import Species
from ..reader import Chunk
from ..records import Records, Values
from .identity import declared_particle, particle_of_macroparticle

_CHARGE, _NUMBER = [0, 0, 1, 1, 0, 0, 0], [0] * 7  # unitDimension
_ISOTOPE_SPREAD = 0.25  # helium-3 beside helium
_FEWEST_PARTICLES = 1e-3  # weights that add up to less are coulombs


class MacroparticleProperties:
    """Takes each from the records, else from the `given` particle, the speciesType or the name."""

    def __init__(self, records: Records, given: Species | None) -> None:
        self.records, self._given = records, given
        self._weight_path = next(
            (path for path in ("weighting", "weight") if path in records), None
        )

    @cached_property
    def _declared(self) -> tuple[Species, float | None]:
        species_type = self.records.stored.attribute("speciesType")
        return declared_particle(self.records.name, str(species_type) if species_type else None)

    @cached_property
    def _weights_are_charges(self) -> bool:
        path = self._weight_path
        if path is None:
            return self.records.stored.attribute("totalCharge") is not None
        dimension = self.records.dimension(path)
        if path == "weighting" or dimension == _CHARGE:
            return dimension == _CHARGE
        if dimension not in (None, _NUMBER):
            raise ValueError(
                f"the weight of species {self.records.name!r} is neither a number of particles "
                f"nor a charge: its unitDimension is {dimension}"
            )
        # Smilei counts particles. Bmad, which states a totalCharge, declares its coulombs as
        # numbers, and so does openpmd-api for a writer that declares nothing.
        if dimension is None or self.records.stored.attribute("totalCharge") is not None:
            return True
        largest = np.max(np.abs(self.records.head().get(path)))
        return bool(0 < largest * self.records.count < _FEWEST_PARTICLES)

    @property
    def _has_counts(self) -> bool:
        return self._weight_path is not None and not self._weights_are_charges

    @cached_property
    def _within_macroparticle(self) -> Species | None:
        """The real particle, if the charge record holds the charge of whole macroparticles."""
        if "charge" not in self.records or self._has_counts:
            return None
        head = self.records.head()
        charge, mass = head.full(head.get("charge")), head.full(head.get("mass", math.nan))
        row, expected = np.argmax(np.abs(charge)), self._given or self._declared[0]
        return particle_of_macroparticle(charge[row], mass[row], expected, self._given is not None)

    def _recorded(self, chunk: Chunk, path: str) -> Values:
        weight = (lambda: chunk.weight) if self._has_counts else None
        return chunk.rows.get(path, weight=weight)

    def charge(self, chunk: Chunk) -> Values:
        """Of one real particle, in C."""
        if particle := self._within_macroparticle:
            return particle.charge
        if "charge" in self.records:
            # WarpX gives an ionisable species the charge e, times each particle's level.
            return self._recorded(chunk, "charge") * chunk.rows.get("ionizationLevel", 1.0)
        if "chargeState" in self.records and math.isnan(self._declared[0].charge):
            return e * chunk.rows.stored("chargeState")
        return (self._given or self._declared[0]).charge

    def mass(self, chunk: Chunk) -> Values:
        """Of one real particle, in kg."""
        if particle := self._within_macroparticle:
            return particle.mass
        if "mass" in self.records:
            return self._recorded(chunk, "mass")
        particle, neutral = self._declared
        if given := self._given:  # it may name the isotope of a declared element, but no other
            if neutral is None or math.isclose(given.mass, neutral, rel_tol=_ISOTOPE_SPREAD):
                return given.mass
            return neutral
        return particle.mass if neutral is None else neutral - chunk.charge / e * m_e

    def weight(self, chunk: Chunk) -> Floats:
        """The number of real particles in each macroparticle."""
        rows, path = chunk.rows, self._weight_path
        if path is None and self._within_macroparticle:
            charges = rows.get("charge")
        elif not self._weights_are_charges:
            return rows.full(rows.get(path, 1.0) if path else 1.0)
        elif path is None:
            unit = self.records.number("chargeUnitSI", default=1)
            charges = self.records.number("totalCharge") * unit / self.records.count
        else:
            charges = rows.get(path)
        if not np.all(np.abs(chunk.charge) > 0):
            kind, neutral = self._declared
            example = f"{kind.name}+1" if neutral else "electron"
            raise ValueError(
                f"the weights are in coulombs, but the charge of one {kind.name!r} is zero or "
                f'unknown: name the particle, as in --particle "{example}" or '
                f'read_beam(..., particle="{example}")'
            )
        weight = rows.full(charges)
        weight /= chunk.charge
        return np.abs(weight, out=weight)  # some writers give the charges their sign
