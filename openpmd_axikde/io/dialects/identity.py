"""What kind of particle a species holds, where its records do not say so outright."""

import math

import numpy as np

from ...constants import e, m_u
from ...species import (
    CHARGE_TOLERANCE,
    KNOWN,
    MASS_TOLERANCE,
    Species,
    find_species,
    identify_species,
    named_species,
    neutral_mass,
)
from ..plausible import MAX_CHARGE_STATE
from ..records import Values

_LIGHTEST_PER_CHARGE = 1.4 * m_u  # of a multiply charged ion; ³He²⁺ has 1.5 u


def declared_particle(name: str, species_type: str | None) -> tuple[Species, float | None]:
    """The particle that the speciesType names or, without one, the species' name.

    The charge and mass are NaN where they are unknown. For an atom or a molecule, whose speciesType
    leaves the charge open, the second result is the mass in kg when it is neutral.
    """
    unknown = Species(species_type or name, math.nan, math.nan)
    if species_type is None:
        return named_species(name) or unknown, None
    if mass := neutral_mass(species_type):
        return unknown, mass
    try:
        return find_species(species_type), None
    except ValueError:
        return unknown, None


def particle_of_macroparticle(
    charge: float, mass: float, expected: Species, is_given: bool
) -> Species | None:
    """The real particle, if this charge (C) and mass (kg, or NaN) are those of a macroparticle.

    Input beams of HiPACE++ are stored so, and leave out the charge's sign. A positive charge
    therefore needs the `expected` particle, from a name or from the user.
    """
    state = abs(charge) / e
    if not 0 < state < math.inf:
        return None
    own_mass = expected.mass if math.isnan(mass) else mass
    is_whole = state < MAX_CHARGE_STATE and abs(state - round(state)) < CHARGE_TOLERANCE * state
    if is_whole and (round(state) == 1 or not own_mass < state * _LIGHTEST_PER_CHARGE):
        return None
    for kind in (expected, *(KNOWN if charge < 0 and not is_given else ())):
        if kind.charge < 0 or (kind.charge > 0 and charge > 0):
            count = abs(charge / kind.charge)
            masses = (kind.mass, kind.mass * count)
            if any(math.isclose(own_mass, one, rel_tol=MASS_TOLERANCE) for one in masses):
                return kind
    return None


def require_agreement(given: Species, name: str, charge: Values, mass: Values) -> None:
    """Raise ValueError if the charge and mass in the file are not those of the given particle."""
    charge, mass = np.broadcast_arrays(np.atleast_1d(charge), mass)
    differs = np.abs(charge - given.charge) > CHARGE_TOLERANCE * abs(given.charge)
    differs |= np.abs(mass - given.mass) > MASS_TOLERANCE * given.mass
    differs &= (charge != 0) | (mass != 0) | (len(charge) == 1)  # a macroparticle of no weight
    if differs.any():
        q, m = charge[differs][0], mass[differs][0]
        known = f" ({identify_species(q, m).name})" if abs(q) < MAX_CHARGE_STATE * e and m else ""
        raise ValueError(
            f"the particle {given.name!r} contradicts the file, whose species {name!r} has the "
            f"charge {q / e:+.6g} e and the mass {m / m_u:.6g} u{known}: leave out --particle"
        )
