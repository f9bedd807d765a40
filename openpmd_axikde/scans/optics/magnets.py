"""Lines of the elements that scan.toml lists, with their strengths in each step."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path

import numpy as np
from scipy.integrate import cumulative_trapezoid

from ...arrays import Floats
from ...beamline import Element, magnet
from ...species import find_species
from ..patterns import locate
from ..settings import ElementSettings, Settings
from ..tables import Column, find_columns, read_tables
from ..units import split_quantity, unit_factor
from .lattice import Lattice
from .steps import StepTable

QUADRUPOLE_COLUMN = r"(?:quad[ _])?(?:k1?l?|(?:integrated[ _])?gradient|strength)|quad"
_FIELD = r"(?:integrated[ _]|peak[ _]|solenoid[ _])?field|b[ _]?[z0]?"
SOLENOID_COLUMN = rf"{_FIELD}|(?:solenoid[ _])?current|i|solenoid"
_MAP_COLUMNS = {"m": "z|s|position|pos", "T": _FIELD}  # of a field map, by their units
_CUSTOMARY_UNITS = {"k": "1/m^2", "k1": "1/m^2", "kl": "1/m", "k1l": "1/m"}
MAP_PIECES = 200  # a finer field map is averaged
# The phase, in rad, that one magnet may advance; more is a mistaken unit.
MAX_QUADRUPOLE_PHASE, MAX_LARMOR_ANGLE = math.tau, 5 * math.tau


def strength_columns(settings: Settings) -> dict[str, str]:
    """For the name of each magnet that varies from step to step, a regex for its column."""
    if settings.quadrupole:
        return {"quadrupole": QUADRUPOLE_COLUMN}
    if settings.solenoid:
        return {"solenoid": SOLENOID_COLUMN}
    magnets = [one for one in settings.elements if one.type in ("quadrupole", "solenoid")]
    return {one.name: re.escape(one.name) for one in magnets if one.name and not one.strength}


def listed_lattices(settings: Settings, folder: Path, steps: StepTable | None) -> list[Lattice]:
    """`settings.line` for each row of `steps`, or once if no magnet varies."""
    by_entry = [_elements(entry, settings, folder, steps) for entry in settings.line]
    names = []
    for entry, own in zip(settings.line, by_entry, strict=True):
        names += [""] * (len(own[0]) - 1) + [entry.name or ""]
    return [
        Lattice("[[elements]]", names, list(chain(*pieces)), step=step)
        for step, *pieces in zip(steps.names if steps else [None], *by_entry, strict=True)
    ]


def _elements(
    entry: ElementSettings, settings: Settings, folder: Path, steps: StepTable | None
) -> list[list[Element]]:
    """What one entry stands for in each step. A mapped solenoid is many short ones."""
    beam, length = settings.beam, entry.length or 0.0
    if entry.type == "quadrupole":
        per_field = 1 / beam.rigidity
        units = {"1/m^2": 1, "1/m": 1 / length, "T/m": per_field, "T": per_field / length}
        k = _strengths(entry, settings, steps, units, (MAX_QUADRUPOLE_PHASE / length) ** 2)
        if settings.quadrupole and settings.quadrupole.positive_focuses == "y":
            k = -k
        return [[magnet(length, beam.gamma, one)] for one in k]
    if entry.type == "solenoid":
        lengths, shape, peak = np.array([length]), np.ones(1), 1.0
        if entry.field_map:
            lengths, shape, peak = read_field_map(locate(entry.field_map, folder))
        per_field = math.copysign(0.5 / beam.rigidity, find_species(beam.species).charge)
        units, extent = {"T": per_field}, np.abs(shape) @ lengths
        if abs(shape @ lengths) > 0.1 * extent:  # not a bucked pair of coils
            units["T*m"] = per_field / (shape @ lengths)
        if entry.field_map and entry.map_current:
            units["A"] = per_field * peak / entry.map_current
        larmor = _strengths(entry, settings, steps, units, MAX_LARMOR_ANGLE / extent)
        pieces = list(zip(lengths.tolist(), shape, strict=True))
        return [[magnet(ds, beam.gamma, larmor=one * b) for ds, b in pieces] for one in larmor]
    element = magnet(length, beam.gamma)
    if entry.matrix:
        matrix, size = element.matrix.copy(), len(entry.matrix)
        matrix[:size, :size] = entry.matrix
        if not 1e-12 < abs(np.linalg.det(matrix)) < 1e12:
            raise ValueError(f"the matrix {entry.name or ''} in [[elements]] is singular")
        element = Element(matrix, length)
    return [[element]] * (len(steps.names) if steps else 1)


def _strengths(
    entry: ElementSettings,
    settings: Settings,
    steps: StepTable | None,
    units: dict[str, float],
    largest: float,
) -> Floats:
    """k, or the Larmor wave number, in each step. `units` has the factor of each possible unit."""
    too_strong = "is too strong for any scan; check its unit"
    if entry.strength or steps is None:
        try:
            value, unit = split_quantity(entry.strength, next(iter(units)))
            value *= value and _factor(unit, units)
            if abs(value) > largest:
                raise ValueError(f"it {too_strong}")
        except ValueError as error:
            name = entry.name or "an element"
            raise ValueError(f"the strength of {name} in [[elements]]: {error}") from None
        return np.full(len(steps.names) if steps else 1, value)
    table = steps.table
    found = find_columns(table.header, strength_columns(settings)[entry.name or ""])
    # A table may list the current beside the field that it gives.
    found = [one for one in found if re.fullmatch(_FIELD, one.name)] or found
    if len(found) != 1:
        raise ValueError(
            f"{table.origin} must have exactly one column for the strength of the "
            f"{entry.name}, in a unit like {' or '.join(units)}; it has {len(found)}"
        )
    column, name, unit = found[0]
    if "gradient" in name:
        units = {
            one: units[one] for one in units if one == ("T" if "integrated" in name else "T/m")
        }
    values = table.complete_numbers(column, steps.used)
    try:
        if values.any():
            values *= _factor(
                unit or _CUSTOMARY_UNITS.get(re.sub("^quad[ _]", "", name), ""), units
            )
    except ValueError as error:
        raise ValueError(f"{table.origin}: the column {table.header[column]}: {error}") from None
    if np.abs(values).max() > largest:
        raise table.error(int(np.abs(values).argmax()), column, too_strong)
    return values


def _factor(unit: str, units: dict[str, float]) -> float:
    """From a strength in `unit` to k or the Larmor wave number. The unit tells its kind."""
    unit = re.sub(r"^(?:1?/|per/)m2$|^m-2$", "1/m^2", unit)
    for target, factor in units.items():
        with suppress(ValueError):
            return factor * unit_factor(unit, target)
    hint = ", or a map_current for a current" if "T*m" in units and "A" not in units else ""
    raise ValueError(f"it needs a unit like {' or '.join(units)}{hint}")


def read_field_map(path: Path) -> tuple[Floats, Floats, float]:
    """An on-axis map in pieces: their lengths (m), their fields over the peak, and the peak (T)."""

    def columns(header: Sequence[str]) -> list[list[Column]]:
        return [find_columns(header, names) for names in _MAP_COLUMNS.values()]

    tables = read_tables(path, None, lambda cells: all(columns(cells)))
    if len(tables) != 1 or any(len(found) > 1 for found in columns(tables[0].header)):
        raise ValueError(
            f"{path} must have one column of each kind: z_mm and field_T, in any units"
        )
    z, field = (
        tables[0].factor(column, unit) * tables[0].complete_numbers(column.number)
        for (column,), unit in zip(columns(tables[0].header), _MAP_COLUMNS, strict=True)
    )
    z, repeats = np.unique(z, return_inverse=True)
    field = np.bincount(repeats, field) / np.bincount(repeats)
    if len(z) < 3 or not field.any() or max(np.ptp(z), np.abs(field).max()) > 100:
        raise ValueError(f"{path} needs 3 positions within 100 m, and a field from 0 to 100 T")
    if np.abs(field[[0, -1]]).max() > np.abs(field).max() / 2:
        raise ValueError(f"{path} ends inside the magnet; the map must hold both of its fringes")
    edges = np.linspace(z[0], z[-1], MAP_PIECES + 1)
    fine = np.union1d(z, edges)
    integral = cumulative_trapezoid(np.interp(fine, z, field), fine, initial=0)
    means = np.diff(np.interp(edges, fine, integral)) / np.diff(edges)
    peak = float(max(means, key=abs))
    return np.diff(edges), means / peak, peak
