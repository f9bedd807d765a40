"""Kinds of particle: their names, charges and masses."""

import math
import re
from typing import NamedTuple

from .constants import c, e, m_e, m_n, m_p, m_u


class Species(NamedTuple):
    """A kind of particle."""

    name: str
    charge: float  # C, signed
    mass: float  # kg


# Relative tolerances: loose enough for constants typed to four digits, and tight enough to tell
# H⁻ from an antiproton.
CHARGE_TOLERANCE, MASS_TOLERANCE = 1e-2, 5e-4

_MEV = 1e6 * e / c**2  # kg


def _pair(name: str, antiparticle: str, charge_state: int, mass: float) -> tuple[Species, Species]:
    charge = charge_state * e
    return Species(name, charge, mass), Species(antiparticle, 0.0 - charge, mass)


# Spelled as in openPMD-beamphysics. The masses are from CODATA 2022, and for pions from the PDG.
KNOWN = (
    *_pair("electron", "positron", -1, m_e),
    *_pair("proton", "antiproton", 1, m_p),
    Species("H-", -e, m_p + 2 * m_e),
    Species("H2+", e, 2 * m_p + m_e),
    *_pair("deuteron", "antideuteron", 1, 3.3435837768e-27),
    Species("triton", e, 5.0073567512e-27),
    Species("helion", 2 * e, 5.0064127862e-27),
    Species("alpha", 2 * e, 6.6446573450e-27),
    *_pair("muon", "antimuon", -1, 1.883531627e-28),
    *_pair("tau", "antitau", -1, 3.16754e-27),
    *_pair("pion+", "pion-", 1, 139.57039 * _MEV),
    Species("pion0", 0.0, 134.9768 * _MEV),
    *_pair("neutron", "antineutron", 0, m_n),
    Species("photon", 0.0, 0.0),
)
_ALIASES = {
    "e-": "electron",
    "e+": "positron",
    "p": "proton",
    "h+": "proton",
    "hminus": "h-",
    "h-minus": "h-",
    "mu-": "muon",
    "mu+": "antimuon",
}
_BY_NAME = {species.name.lower(): species for species in KNOWN}
_SIGNS = str.maketrans("⁻−⁺", "--+", " ")
_ION = re.compile(r"ion\(q=([+-]?\d+),m=(\d+\.?\d*)u\)")
_ATOMS = re.compile(r"(?:#(\d+))?([A-Z][a-z]?)(\d*)")  # isotope, element, count
_GIVEN_MASS = re.compile(r".*@M(\d+\.?\d*)")  # Bmad's molecule of a stated mass
_CHARGED = re.compile(r"([^+-]+)([+-]\d+|\++|-+)")


def ion(charge_state: int, mass_in_u: float) -> Species:
    """An ion, from its charge in elementary charges and its own mass in atomic mass units."""
    if not 0 < mass_in_u < math.inf:
        raise ValueError(f"an ion's mass must be positive, not {mass_in_u} u")
    name = f"ion(q={charge_state:+d}, m={mass_in_u:.10g} u)"
    return Species(name, charge_state * e, mass_in_u * m_u)


def find_species(name: str) -> Species:
    """The kind of particle of that name.

    The names are electron, positron, proton, deuteron, triton, helion, alpha, H-, H2+, muon, tau,
    pion+, pion-, pion0, neutron and photon, with "anti" or "anti-" where there is an antiparticle,
    in any letter case and in the plural. An ion is a formula of openPMD's SpeciesType extension
    followed by its charge, such as "#12C+6", "He++" or "N2+1", or else "ion(q=6, m=11.997 u)".
    An element without an isotope has its standard atomic weight.

    >>> carbon = ak.find_species("#12C+6")
    >>> print(f"{carbon.charge:.4g} C, {carbon.mass:.4g} kg")
    9.613e-19 C, 1.992e-26 kg
    """
    text = name.translate(_SIGNS)
    if found := named_species(text):
        return found
    if (match := _CHARGED.fullmatch(text)) and (mass := neutral_mass(match[1])):
        formula, signs = match.groups()
        atoms = _ATOMS.fullmatch(formula)
        if atoms and atoms[3] and len(signs) == 1:
            raise ValueError(
                f"the particle {name!r} is ambiguous: write {formula.removesuffix(atoms[3])}{signs}"
                f"{atoms[3]} for one charged atom, or {text}1 for a molecule"
            )
        state = int(signs) if signs[-1].isdigit() else signs.count("+") - signs.count("-")
        return Species(text, state * e, mass - state * m_e)
    raise ValueError(
        f"unknown particle {name!r}: choose electron, positron, proton, antiproton, H-, H2+, "
        'deuteron, alpha, muon, antimuon, an ion such as "#12C+6", or "ion(q=6, m=11.997 u)"'
    )


def named_species(name: str) -> Species | None:
    """The species that has this name and not only a chemical formula, if there is one."""
    key = name.lower().translate(_SIGNS).replace("anti-", "anti").replace("anti_", "anti")
    if match := _ION.fullmatch(key):
        return ion(int(match[1]), float(match[2]))
    for spelling in (key, key.removesuffix("s")):
        if found := _BY_NAME.get(_ALIASES.get(spelling, spelling)):
            return found
    return None


def neutral_mass(formula: str) -> float | None:
    """The mass in kg of an atom or molecule, such as "Si", "#3He" or "#2H2O"; else None."""
    if match := _GIVEN_MASS.fullmatch(formula):
        return float(match[1]) * m_u
    if not formula or _ATOMS.sub("", formula):
        return None
    from periodictable import elements

    mass = 0.0
    for isotope, symbol, count in _ATOMS.findall(formula):
        # A beam of hydrogen is one of protons, not of the natural mixture with deuterium.
        nucleons = int(isotope or symbol == "H")
        try:
            element = elements.symbol(symbol)
            mass += (element[nucleons] if nucleons else element).mass * int(count or 1)
        except (ValueError, KeyError, TypeError):
            return None
    return mass * m_u


def identify_species(charge: float, mass: float) -> Species:
    """The species with this charge (C) and mass (kg): a known one, else an ion."""
    for species in KNOWN:
        if math.isclose(charge, species.charge, rel_tol=CHARGE_TOLERANCE) and math.isclose(
            mass, species.mass, rel_tol=MASS_TOLERANCE
        ):
            return species
    return ion(round(charge / e), mass / m_u)
