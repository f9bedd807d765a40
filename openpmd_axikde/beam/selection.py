"""Choosing particles by conditions such as "uz > 10". The text is parsed, never evaluated."""

import math
import operator
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats
from ..constants import c, e

# Text, several texts, or openPMD-viewer's {"uz": [10, None]}.
Conditions = str | Sequence[str] | Mapping[str, Sequence[float | None]]

_SMALL = {"": 1.0, "m": 1e-3, "u": 1e-6, "n": 1e-9, "p": 1e-12, "f": 1e-15, "a": 1e-18}
_LARGE = {"m": 1e-3, "": 1.0, "k": 1e3, "M": 1e6, "G": 1e9, "T": 1e12}
_LENGTH = {"km": 1e3, "cm": 1e-2, "micron": 1e-6} | {f"{p}m": f for p, f in _SMALL.items()}
_TIME = {f"{prefix}s": factor for prefix, factor in _SMALL.items()}
_ANGLE = {f"{prefix}rad": factor for prefix, factor in _SMALL.items()}
_ENERGY = {"J": 1.0} | {f"{prefix}eV": factor * e for prefix, factor in _LARGE.items()}
_MOMENTUM = {"kgm/s": 1.0} | {f"{prefix}eV/c": factor * e / c for prefix, factor in _LARGE.items()}
_ABSURD = 1e-5  # J or kg·m/s: no particle has this much, so the unit was forgotten


def _momentum(particles: Any, axis: str) -> Floats:
    """One component of the momentum, or with no `axis` its size."""
    if not axis:
        return np.sqrt(sum(_momentum(particles, each) ** 2 for each in "xyz"))
    if (values := getattr(particles, f"p{axis}")) is None:
        raise ValueError(f"species {particles.species!r} has no momenta to select by")
    return values


def _rest_momentum(particles: Any, massless: bool = False) -> Floats:
    if not np.all(particles.mass >= 0 if massless else particles.mass > 0):
        raise ValueError(
            f"species {particles.species!r} is massless or its mass is not recorded: select by "
            "px, py, pz or p, or name its particle, as with --particle electron"
        )
    return particles.mass * c


def _energy(particles: Any) -> Floats:
    return c * np.sqrt(_momentum(particles, "") ** 2 + _rest_momentum(particles, True) ** 2)


class _Quantity(NamedTuple):
    of: Callable[[Any], Floats]
    units: Mapping[str, float]


def _along(axis: str) -> dict[str, _Quantity]:
    return {
        f"p{axis}": _Quantity(lambda p: _momentum(p, axis), _MOMENTUM),
        f"u{axis}": _Quantity(lambda p: _momentum(p, axis) * (1 / _rest_momentum(p)), {}),
    }


_QUANTITIES = {
    **{axis: _Quantity(operator.attrgetter(axis), _LENGTH) for axis in "xyz"},
    "r": _Quantity(lambda p: np.sqrt(p.x * p.x + p.y * p.y), _LENGTH),
    "t": _Quantity(lambda p: p.t, _TIME),
    **{name: each for axis in ("x", "y", "z", "") for name, each in _along(axis).items()},
    "xp": _Quantity(lambda p: _momentum(p, "x") / p.pz, _ANGLE),
    "yp": _Quantity(lambda p: _momentum(p, "y") / p.pz, _ANGLE),
    "gamma": _Quantity(lambda p: _energy(p) * (1 / (c * _rest_momentum(p))), {}),
    "energy": _Quantity(_energy, _ENERGY),
    "kinetic_energy": _Quantity(lambda p: _energy(p) - p.mass * c**2, _ENERGY),
    "weight": _Quantity(lambda p: p.weight, {}),
}
_ALIASES = {"radius": "r", "time": "t", "momentum": "p", "γ": "gamma", "e": "energy"}
_ALIASES |= dict.fromkeys(("w", "weighting"), "weight")
_ALIASES |= dict.fromkeys(("kinetic", "kineticenergy", "ekin"), "kinetic_energy")

_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_SPELLINGS = str.maketrans({"≤": "<=", "≥": ">=", "−": "-", "μ": "u", "·": " "})
_NUMBER = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)([A-Za-z/]*)")
_ABSOLUTE = re.compile(r"abs\((.+)\)|\|(.+)\|")


class _Condition(NamedTuple):
    name: str
    absolute: bool
    compare: Callable[[Any, float], NDArray[np.bool_]]  # of the values and the limit
    limit: float  # SI


class Selection:
    """The particles that meet every one of some conditions.

    A condition compares one quantity with a number, as in "uz > 10", "abs(x) <= 5 um" or
    "50 MeV < energy < 1 GeV"; "and" joins several. The quantities are x, y, z, r, t, px, py, pz,
    p, the same over mc (ux, uy, uz, u), the slopes xp and yp, gamma, energy (the total),
    kinetic_energy and weight. A number with no unit is in SI.

    >>> beam = ak.Beam(x=[1e-6, 9e-6], y=0, z=0, t=0, weight=1, charge=0, mass=0)
    >>> ak.Selection("r < 5 µm")(beam).tolist()
    [True, False]
    """

    def __init__(self, conditions: Conditions) -> None:
        if isinstance(conditions, Mapping):
            conditions = [
                f"{name} {sign} {limit}"
                for name, limits in conditions.items()
                for sign, limit in zip("><", limits, strict=True)
                if limit is not None
            ]
        self.text = conditions if isinstance(conditions, str) else " and ".join(conditions)
        parts = re.split(r"\band\b|&&?|;", self.text, flags=re.IGNORECASE)
        self._conditions = [condition for part in parts for condition in _parse(part.strip())]

    def __repr__(self) -> str:
        return f"Selection({self.text!r})"

    def __call__(self, particles: Any) -> NDArray[np.bool_]:
        """Which particles are chosen, (n,), of a Beam or anything with the columns of one."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return reduce(operator.and_, (_meets(particles, each) for each in self._conditions))


def _meets(particles: Any, condition: _Condition) -> NDArray[np.bool_]:
    name, absolute, compare, limit = condition
    values = _QUANTITIES[name].of(particles)
    if name == "energy" and 0 < limit < np.min(particles.mass, initial=math.inf) * c**2 < math.inf:
        raise ValueError(
            f"energy is the total energy, and {limit / e:.4g} eV is below the rest energy of "
            f"species {particles.species!r}: select by kinetic_energy"
        )
    return compare(np.abs(values) if absolute else values, limit)


def _parse(text: str) -> Iterator[_Condition]:
    plain = unicodedata.normalize("NFKC", text).translate(_SPELLINGS)
    words = re.split(r"([<>]=?)", re.sub(r"(?<!\d)\s+|\s+(?!\d)", "", plain))
    numbers = [_NUMBER.fullmatch(word) for word in words[::2]]
    if [bool(number) for number in numbers] not in ([0, 1], [1, 0], [1, 0, 1]):
        raise ValueError(
            f'cannot read the selection {text!r}: write it as "uz > 10", "r < 2.5 mm" or '
            '"50 MeV < energy < 1 GeV", with a decimal point'
        )
    at = 2 * numbers.index(None)
    absolute = _ABSOLUTE.fullmatch(words[at].lower())
    typed = (absolute[1] or absolute[2]) if absolute else words[at].lower()
    name = _ALIASES.get(typed.replace("_", ""), typed.replace("_", ""))
    if name not in _QUANTITIES:
        raise ValueError(f"cannot select by {typed!r}: choose from {', '.join(_QUANTITIES)}")
    if len({bool(number[2]) for number in numbers if number and float(number[1])}) > 1:
        raise ValueError(f"in the selection {text!r}, give both numbers their unit")
    for index, number in enumerate(numbers):
        if number:
            sign = (
                words[at + 1] if 2 * index > at else words[1].translate(str.maketrans("<>", "><"))
            )
            limit = _in_si(float(number[1]), number[2], name)
            yield _Condition(name, bool(absolute), _COMPARISONS[sign], limit)


def _in_si(number: float, unit: str, name: str) -> float:
    units = _QUANTITIES[name].units
    if not unit and not (units in (_ENERGY, _MOMENTUM) and abs(number) > _ABSURD):
        return number
    alike = [unit] if unit in units else [each for each in units if each.lower() == unit.lower()]
    if len(alike) != 1:
        wanted = f"one of the units {', '.join(units)}" if units else "no unit"
        raise ValueError(
            f"cannot select by {f'{number:g} {unit}'.strip()!r}: {name} takes {wanted}"
        )
    return number * units[alike[0]]
