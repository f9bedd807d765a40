"""Quantities with units, as people type them."""

import functools
import math
import re

from ..extras import needs_extra

with needs_extra("tomography"):
    import pint

_QUANTITY = re.compile(r"\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*(.*?)\s*", re.DOTALL)
# pint evaluates arithmetic, so it is given only products of names with one-digit powers.
_FACTOR = r"(?:[^\W\d_²³]{1,20}|[°%])(?:(?:\^|\*\*)-?[1-9]|⁻?[²³¹])?"
_UNIT = re.compile(rf"(?:1 ?/ ?)?{_FACTOR}(?:(?: ?[/*·] ?| ){_FACTOR}){{0,3}}")
_USUAL = "m cm mm um nm rad mrad deg eV keV MeV GeV keV/c MeV/c GeV/c pC nC T T/m kG kG/m"


@functools.cache
def _registry() -> pint.UnitRegistry:
    registry: pint.UnitRegistry = pint.UnitRegistry(on_redefinition="ignore")
    # pint's own gauss belongs to the Gaussian system and does not convert to tesla.
    registry.define("gauss = 1e-4 * tesla = G")
    return registry


def unit_factor(unit: str, target: str, usual: str = "") -> float:
    """How many `target` one `unit` is. Errors suggest its right spelling, or else `usual`."""
    registry = _registry()
    spelled = {name.lower(): name for name in _USUAL.split()}.get(unit.lower(), unit)
    hint = f"; did you mean {spelled}?" if spelled != unit else usual and f"; use one like {usual}"
    try:
        if not _UNIT.fullmatch(unit):
            raise ValueError
        given = registry.Quantity(1.0, unit)
    except (pint.PintError, ValueError, TypeError):
        raise ValueError(f'"{unit}" is not a unit{hint}') from None
    # Root units tell an angle from a plain ratio, which dimensions do not.
    if given.to_root_units().units != registry.Quantity(1.0, target).to_root_units().units:
        raise ValueError(f'"{unit}" does not convert to {target or "a plain number"}{hint}')
    if unit not in (spelled, unit.lower()):  # meV and MM are a slip of the shift key, 1e9 off
        raise ValueError(f'"{unit}" is an unlikely unit{hint}')
    return float(given.to(target).magnitude)


def parse_quantity(value: object, target: str, usual: str) -> float:
    """The number of `target` units in text such as "0.6 mm". Errors suggest the unit `usual`.

    A bare number is accepted where `usual` is empty, and zero needs no unit.
    """
    match = _QUANTITY.fullmatch(str(value).replace("−", "-"))
    if not match or not math.isfinite(number := float(match[1])):
        raise ValueError(
            f'expected a number{usual and " and a unit"}, such as "{f"1.5 {usual}".strip()}"'
        )
    unit = " ".join(match[2].split())
    if unit.startswith(","):
        raise ValueError("write the number with a decimal point and no comma")
    if unit:
        return number * unit_factor(unit, target, usual)
    if usual and number != 0:
        likely = usual if 0.01 <= abs(number) < 1e5 else target  # 250e-12 is not in pC
        raise ValueError(f'the unit is missing; write for example "{match[1]} {likely}"')
    return number
