"""The charge and mass of a species' particles, and how many a macroparticle stands for."""

import math
from functools import cached_property

import numpy as np

from ...arrays import Floats
from ...constants import e, m_e
from ...species import Species
from ..chunk import Chunk
from ..columns import Values
from .components import Components
from .identity import declared_particle, particle_of_macroparticle

_CHARGE, _NUMBER = [0, 0, 1, 1, 0, 0, 0], [0] * 7  # unitDimension
_ISOTOPE_SPREAD = 0.25  # helium-3 beside helium
_FEWEST_PARTICLES = 1e-3  # weights that add up to less are coulombs


class Macroparticles:
    """Takes each from the records, else from the `given` particle, the speciesType or the name."""

    def __init__(self, components: Components, given: Species | None) -> None:
        self.components, self._given = components, given
        weights = (path for path in ("weighting", "weight") if path in components.paths)
        self._weight_path = next(weights, None)

    @cached_property
    def _declared(self) -> tuple[Species, float | None]:
        species_type = self.components.stored.attribute("speciesType")
        return declared_particle(self.components.name, str(species_type) if species_type else None)

    @cached_property
    def _weights_are_charges(self) -> bool:
        path = self._weight_path
        if path is None:
            return self.components.stored.attribute("totalCharge") is not None
        dimension = self.components.dimension(path)
        if path == "weighting" or dimension == _CHARGE:
            return dimension == _CHARGE
        if dimension not in (None, _NUMBER):
            raise ValueError(
                f"the weight of species {self.components.name!r} is neither a number of particles "
                f"nor a charge: its unitDimension is {dimension}"
            )
        # Smilei counts particles. Bmad, which states a totalCharge, declares its coulombs as
        # numbers, and so does openpmd-api for a writer that declares nothing.
        if dimension is None or self.components.stored.attribute("totalCharge") is not None:
            return True
        return bool(
            0
            < np.max(np.abs(self.components.head().get(path))) * self.components.count
            < _FEWEST_PARTICLES
        )

    @property
    def _has_counts(self) -> bool:
        return self._weight_path is not None and not self._weights_are_charges

    @cached_property
    def _within_macroparticle(self) -> Species | None:
        """The real particle, if the charge record holds the charge of whole macroparticles."""
        if "charge" not in self.components.paths or self._has_counts:
            return None
        head = self.components.head()
        charge, mass = head.full(head.get("charge")), head.full(head.get("mass", math.nan))
        row, expected = np.argmax(np.abs(charge)), self._given or self._declared[0]
        return particle_of_macroparticle(charge[row], mass[row], expected, self._given is not None)

    def _recorded(self, chunk: Chunk, path: str) -> Values:
        weight = (lambda: chunk.weight) if self._has_counts else None
        return chunk.columns.get(path, weight=weight)

    def charge(self, chunk: Chunk) -> Values:
        """Of one real particle, in C."""
        if particle := self._within_macroparticle:
            return particle.charge
        if "charge" in self.components.paths:
            # WarpX gives an ionisable species the charge e, times each particle's level.
            return self._recorded(chunk, "charge") * chunk.columns.get("ionizationLevel", 1.0)
        if "chargeState" in self.components.paths and math.isnan(self._declared[0].charge):
            state = chunk.columns.stored("chargeState")
            return e * state  # type: ignore[operator]
        return (self._given or self._declared[0]).charge

    def mass(self, chunk: Chunk) -> Values:
        """Of one real particle, in kg."""
        if particle := self._within_macroparticle:
            return particle.mass
        if "mass" in self.components.paths:
            return self._recorded(chunk, "mass")
        particle, neutral = self._declared
        if given := self._given:  # it may name the isotope of a declared element, but no other
            if neutral is None or math.isclose(given.mass, neutral, rel_tol=_ISOTOPE_SPREAD):
                return given.mass
            return neutral
        return particle.mass if neutral is None else neutral - chunk.charge / e * m_e

    def weight(self, chunk: Chunk) -> Floats:
        """The number of real particles in each macroparticle."""
        columns, path = chunk.columns, self._weight_path
        if path is None and self._within_macroparticle:
            charges = columns.get("charge")
        elif not self._weights_are_charges:
            return columns.full(columns.get(path, 1.0) if path else 1.0)
        elif path is None:
            charges = (
                self.components.number("totalCharge")
                * self.components.number("chargeUnitSI", "", 1)
                / self.components.count
            )
        else:
            charges = columns.get(path)
        if not np.all(np.abs(chunk.charge) > 0):
            kind, neutral = self._declared
            example = f"{kind.name}+1" if neutral else "electron"
            raise ValueError(
                f"the weights are in coulombs, but the charge of one {kind.name!r} is zero or "
                f'unknown: name the particle, as in --particle "{example}" or '
                f'read_beam(..., particle="{example}")'
            )
        weight = columns.full(charges)
        weight /= chunk.charge
        return np.abs(weight, out=weight)  # some writers give the charges their sign
