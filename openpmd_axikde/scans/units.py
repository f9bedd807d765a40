"""Quantities with units, as people type them."""

import functools
import math
import re
from typing import TYPE_CHECKING

from ..extras import needs_extra

if TYPE_CHECKING:
    import pint

_QUANTITY = re.compile(r"\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*(.*?)\s*", re.DOTALL)
# pint evaluates arithmetic, so it is given only products of names with one-digit powers.
_FACTOR = r"(?:[^\W\d_²³]{1,20}|[°%])(?:(?:\^|\*\*)-?[1-9]|⁻?[²³¹])?"
_UNIT = re.compile(rf"(?:1 ?/ ?)?{_FACTOR}(?:(?: ?[/*·] ?| ){_FACTOR}){{0,3}}")
_USUAL = "m cm mm um nm rad mrad deg eV keV MeV GeV keV/c MeV/c GeV/c pC nC T mT T/m kG kG/m"
# The π of "π mm mrad" says that the ellipse's area is π times the number, and is no factor.
_PI_LABEL = re.compile(
    r"^(?:\\?pi|π)(?:[\s*·.×-]+|(?=[muµμn]))|[\s*·.×-]+(?:pi|π)(?![a-z])", re.IGNORECASE
)


@functools.cache
def _registry() -> "pint.UnitRegistry":
    with needs_extra("tomography"):
        import pint

    # pint's own gauss belongs to the Gaussian system and does not convert to tesla.
    registry: pint.UnitRegistry = pint.UnitRegistry(
        preprocessors=[lambda text: re.sub(r"(?:G|[Gg]auss)\b", "si_gauss", text)]
    )
    registry.define("si_gauss = 1e-4 * tesla")
    return registry


def unit_factor(unit: str, target: str, usual: str = "", angles_are_ratios: bool = False) -> float:
    """How many `target` one `unit` is. Errors suggest its right spelling, or else `usual`."""
    registry = _registry()
    spelled = {name.lower(): name for name in _USUAL.split()}.get(unit.lower(), unit)
    hint = f"; did you mean {spelled}?" if spelled != unit else usual and f"; use one like {usual}"
    try:
        if not _UNIT.fullmatch(unit):
            raise ValueError
        given = registry.Quantity(1.0, unit)
    except (AttributeError, ValueError, TypeError):  # the bases of pint's errors
        raise ValueError(f'"{unit}" is not a unit{hint}') from None
    # Root units tell an angle from a plain ratio, which dimensions do not.
    is_alike = given.to_root_units().units == registry.Quantity(1.0, target).to_root_units().units
    if not (is_alike or (angles_are_ratios and given.is_compatible_with(target))):
        raise ValueError(f'"{unit}" does not convert to {target or "a plain number"}{hint}')
    if unit not in (spelled, unit.lower()):  # meV and MM are a slip of the shift key, 1e9 off
        raise ValueError(f'"{unit}" is an unlikely unit{hint}')
    return float(given.to(target).magnitude)


def split_quantity(value: object, usual: str) -> tuple[float, str]:
    """The number and the unit in text such as "0.6 mm". Errors suggest the unit `usual`."""
    match = _QUANTITY.fullmatch(str(value).replace("−", "-"))
    if not match or not math.isfinite(number := float(match[1])):
        raise ValueError(
            f'expected a number{usual and " and a unit"}, such as "{f"1.5 {usual}".strip()}"'
        )
    unit = " ".join(match[2].split())
    if unit.startswith(","):
        raise ValueError("write the number with a decimal point and no comma")
    return number, unit


def parse_quantity(value: object, target: str, usual: str) -> float:
    """The number of `target` units in text such as "0.6 mm". Errors suggest the unit `usual`.

    A bare number is accepted where `usual` is empty, and zero needs no unit.
    """
    number, unit = split_quantity(value, usual)
    if unit:
        return number * unit_factor(unit, target, usual)
    if usual and number != 0:
        likely = usual if 0.01 <= abs(number) < 1e5 else target  # 250e-12 is not in pC
        raise ValueError(f'the unit is missing; write for example "{number:g} {likely}"')
    return number


def parse_emittance(value: object) -> float:
    """An emittance in m, from text such as "0.5 um", "0.5 mm mrad" or "0.5 π mm·mrad"."""
    number, unit = split_quantity(value, "um")
    unit = re.sub(r"(?<=m)[-.×]?(?=[muµμ]rad)|[-.×](?=rad)", " ", _PI_LABEL.sub("", unit))
    if not unit:
        return parse_quantity(number, "m", "um")
    return number * unit_factor(unit, "m", "um or mm mrad", angles_are_ratios=True)
