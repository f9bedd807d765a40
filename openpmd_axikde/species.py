"""Kinds of particle: their names, charges and masses."""

import math
import re
from typing import NamedTuple

from scipy import constants


class Species(NamedTuple):
    """A kind of particle."""

    name: str
    charge: float  # C, signed
    mass: float  # kg


_MUON_MASS = constants.value("muon mass")

# The names are those of openPMD's SpeciesType extension, as openPMD-beamphysics spells them.
KNOWN = (
    Species("electron", -constants.e, constants.m_e),
    Species("positron", constants.e, constants.m_e),
    Species("proton", constants.e, constants.m_p),
    Species("antiproton", -constants.e, constants.m_p),
    Species("H-", -constants.e, constants.m_p + 2 * constants.m_e),
    Species("H2+", constants.e, 2 * constants.m_p + constants.m_e),
    Species("deuteron", constants.e, constants.value("deuteron mass")),
    Species("alpha", 2 * constants.e, constants.value("alpha particle mass")),
    Species("muon", -constants.e, _MUON_MASS),
    Species("antimuon", constants.e, _MUON_MASS),
)
_ALIASES = {
    "e-": "electron",
    "e+": "positron",
    "p": "proton",
    "h+": "proton",
    "anti-proton": "antiproton",
    "hminus": "h-",
    "h-minus": "h-",
    "mu-": "muon",
    "mu+": "antimuon",
    "anti-muon": "antimuon",
}
_BY_NAME = {species.name.lower(): species for species in KNOWN}
_ION = re.compile(r"ion\(q=([+-]?\d+),m=(\d+\.?\d*)u\)")
_SIGNS = str.maketrans("⁻−⁺", "--+", " ")


def ion(charge_state: int, mass_in_u: float) -> Species:
    """An ion, from its charge in elementary charges and its own mass in atomic mass units."""
    if not 0 < mass_in_u < math.inf:
        raise ValueError(f"an ion's mass must be positive, not {mass_in_u} u")
    name = f"ion(q={charge_state:+d}, m={mass_in_u:.10g} u)"
    return Species(name, charge_state * constants.e, mass_in_u * constants.m_u)


def find_species(name: str) -> Species:
    """The species of that name, such as "electron", "Protons", "H-" or "ion(q=6, m=11.997 u)"."""
    key = name.lower().translate(_SIGNS)
    if match := _ION.fullmatch(key):
        return ion(int(match[1]), float(match[2]))
    for spelling in (key, key.removesuffix("s")):
        if found := _BY_NAME.get(_ALIASES.get(spelling, spelling)):
            return found
    names = ", ".join(species.name for species in KNOWN)
    raise ValueError(f'unknown particle {name!r}: choose {names} or "ion(q=6, m=11.997 u)"')


def identify_species(charge: float, mass: float) -> Species:
    """The species with this charge (C) and mass (kg): a known one, else an ion."""
    for species in KNOWN:
        # Loose enough for constants typed to four digits; tight enough to tell H⁻ from antiprotons.
        if math.isclose(charge, species.charge, rel_tol=1e-2) and math.isclose(
            mass, species.mass, rel_tol=5e-4
        ):
            return species
    return ion(round(charge / constants.e), mass / constants.m_u)
