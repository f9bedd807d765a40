"""Lines of the elements that scan.toml lists, with their strengths in each step."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.integrate import cumulative_trapezoid

from ...arrays import Floats
from ...beamline import Element, magnet
from ...species import find_species
from ..settings import BeamSettings, ElementSettings, Settings
from ..tables import heading, read_tables
from ..units import split_quantity, unit_factor
from .lattice import Lattice
from .steps import StepTable

QUADRUPOLE_COLUMN = r"(?:quad[ _])?(?:k1?l?|(?:integrated[ _])?gradient|strength)|quad"
_FIELD = r"(?:integrated[ _]|peak[ _]|solenoid[ _])?field|b[ _]?[z0]?"
SOLENOID_COLUMN = rf"{_FIELD}|(?:solenoid[ _])?current|i|solenoid"
_POSITION = r"z|s|position|pos"
MAP_PIECES = 200  # a finer field map is averaged


@dataclass(frozen=True, eq=False)
class _Part:
    """One entry of the list, which may stand for many elements."""

    name: str
    build: Callable[[float], list[Element]]  # from its strength: k, or the Larmor wave number
    units: dict[str, float]  # those that a strength may have, each with its factor; else empty
    length: float
    strength: str | None = None  # as typed, if it is the same in all steps
    column: str = ""  # else the regex of its column
    is_detector: bool = False


class Line:
    """The line of [quadrupole], [solenoid] or [[elements]]. `files` are the field maps read."""

    def __init__(self, settings: Settings, locate: Callable[[str], Path]) -> None:
        self._beam, self._locate = settings.beam, locate
        self.files: list[Path] = []
        listed: list[tuple[ElementSettings, str]] = [
            (one, re.escape(one.name or "")) for one in settings.elements
        ]
        self._sign = 1
        if quadrupole := settings.quadrupole:
            self._sign = 1 if quadrupole.positive_focuses == "x" else -1
            first = ElementSettings(type="quadrupole", name="quadrupole", length=quadrupole.length)
            last = ElementSettings(type="drift", length=quadrupole.drift)
            listed = [(first, QUADRUPOLE_COLUMN), (last, "")]
        if solenoid := settings.solenoid:
            keys = {name: value for name, value in vars(solenoid).items() if name != "drift"}
            first = ElementSettings(type="solenoid", name="solenoid", **keys)
            last = ElementSettings(type="drift", length=solenoid.drift)
            listed = [(first, SOLENOID_COLUMN), (last, "")]
        self._parts = [self._part(*one) for one in listed]

    @property
    def columns(self) -> str:
        """A regex for the columns of the strengths that vary; empty if none does."""
        return "|".join(f"(?:{part.column})" for part in self._parts if part.column)

    @property
    def varying(self) -> list[str]:
        return [part.name for part in self._parts if part.column]

    def lattices(self, steps: StepTable | None) -> list[Lattice]:
        """One for each row of `steps`, or the only one. It ends at the last detector."""
        count = len(steps.names) if steps else 1
        strengths = [np.broadcast_to(self._strengths(part, steps), count) for part in self._parts]
        lattices = []
        for row, values in enumerate(np.transpose(strengths)):
            names, elements = [], []
            for part, value in zip(self._parts, values, strict=True):
                pieces = part.build(value)
                names += [""] * (len(pieces) - 1) + [part.name]
                elements += pieces
            step = steps.names[row] if steps else None
            lattices.append(Lattice("[[elements]]", names, elements, step=step))
        return lattices

    @property
    def last_detector(self) -> str | None:
        return next((part.name for part in self._parts[::-1] if part.is_detector), None)

    def _part(self, entry: ElementSettings, column: str) -> _Part:
        beam, length, name = self._beam, entry.length or 0.0, entry.name or ""
        column = "" if entry.strength else column
        if entry.type == "quadrupole":
            per_field = 1 / beam.rigidity
            units = {"1/m^2": 1, "1/m": 1 / length, "T/m": per_field, "T": per_field / length}
            return _Part(
                name,
                lambda k: [magnet(length, beam.gamma, self._sign * k)],
                units,
                length,
                entry.strength,
                column,
            )
        if entry.type == "solenoid":
            lengths, fields = np.array([length]), np.ones(1)
            if entry.field_map:
                self.files.append(self._locate(entry.field_map))
                lengths, fields = read_field_map(self.files[-1])
            return _solenoid(entry, column, lengths, fields, beam)
        element = magnet(length, beam.gamma)
        if entry.matrix:
            matrix, size = element.matrix.copy(), len(entry.matrix)
            matrix[:size, :size] = entry.matrix
            if not 1e-12 < abs(np.linalg.det(matrix)) < 1e12:
                raise ValueError(f"the matrix {name} in [[elements]] is singular")
            element = Element(matrix, length)
        return _Part(name, lambda _: [element], {}, length, is_detector=entry.type == "detector")

    def _strengths(self, part: _Part, steps: StepTable | None) -> Floats | float:
        """k, or the Larmor wave number, in each step."""
        if not part.units:
            return 0.0
        values: Floats | float
        if part.strength is not None:
            where, name = f"the strength of {part.name or 'an element'} in [[elements]]", ""
            try:
                values, unit = split_quantity(part.strength, next(iter(part.units)))
            except ValueError as error:
                raise ValueError(f"{where}: {error}") from None
        else:
            assert steps is not None
            column, name, unit = _column(part, steps)
            where = f"{steps.table.origin}: the column {steps.table.header[column]}"
            values = steps.numbers(column)
        values = values * _factor(part, name, unit, where) if np.any(values) else values
        phase = np.abs(values) ** (0.5 if "1/m^2" in part.units else 1) * part.length
        if np.max(phase) > math.tau * (1 if "1/m^2" in part.units else 5):
            problem = "is too strong for any scan; check its unit"
            if steps is None or part.strength is not None:
                raise ValueError(f"{where} {problem}")
            raise steps.table.error(int(np.argmax(phase)), column, problem)
        return values


def _column(part: _Part, steps: StepTable) -> tuple[int, str, str]:
    """The index of a magnet's column, and the name and unit in its heading."""
    header = steps.table.header
    found = [(i, *parts) for i, cell in enumerate(header) if (parts := heading(cell, part.column))]
    # A table may list the current beside the field that it gives.
    fields = [one for one in found if re.fullmatch(_FIELD, one[1])]
    if len(found := fields or found) != 1:
        raise ValueError(
            f"{steps.table.origin} must have exactly one column for the strength of the "
            f"{part.name}, in a unit like {' or '.join(part.units)}; it has {len(found)}"
        )
    return found[0]


def _factor(part: _Part, name: str, unit: str, where: str) -> float:
    """From a strength in `unit` to the one that builds the part. The unit tells its kind."""
    customary = {"k": "1/m^2", "k1": "1/m^2", "kl": "1/m", "k1l": "1/m"}
    unit = unit or customary.get(re.sub("^quad[ _]", "", name), "")
    unit = re.sub(r"^(?:1?/|per/)m2$|^m-2$", "1/m^2", unit)
    targets = list(part.units)
    if "gradient" in name:
        targets = ["T" if "integrated" in name else "T/m"]
    for target in targets:
        try:
            return part.units[target] * unit_factor(unit, target)
        except ValueError:
            continue
    hint = ", or a map_current for a current" * ("T*m" in targets and "A" not in targets)
    raise ValueError(f"{where} needs a unit like {' or '.join(targets)}{hint}")


def _solenoid(
    entry: ElementSettings, column: str, lengths: Floats, fields: Floats, beam: BeamSettings
) -> _Part:
    """Abutting solenoids with these lengths (m), and fields (T) in these proportions."""
    peak = fields[np.abs(fields).argmax()]
    shape = fields / peak
    per_field = math.copysign(0.5 / beam.rigidity, find_species(beam.species).charge)
    units = {"T": per_field}
    if abs(shape @ lengths) > 0.1 * (np.abs(shape) @ lengths):  # not a bucked pair of coils
        units["T*m"] = per_field / (shape @ lengths)
    if entry.field_map and entry.map_current:
        units["A"] = per_field * peak / entry.map_current

    def build(larmor: float) -> list[Element]:
        pairs = zip(lengths.tolist(), shape, strict=True)
        return [magnet(length, beam.gamma, larmor=larmor * share) for length, share in pairs]

    length = float(np.abs(shape) @ lengths)
    return _Part(entry.name or "", build, units, length, entry.strength, column)


def read_field_map(path: Path) -> tuple[Floats, Floats]:
    """The lengths (m) and the mean fields (T) of the pieces of an on-axis map, each (n,)."""

    def columns(cells: Sequence[str]) -> list[list[tuple[int, str]]]:
        return [
            [(i, found[1]) for i, cell in enumerate(cells) if (found := heading(cell, names))]
            for names in (_POSITION, _FIELD)
        ]

    tables = read_tables(path, None, lambda cells: all(columns(cells)))
    if len(tables) != 1 or any(len(found) > 1 for found in columns(tables[0].header)):
        raise ValueError(
            f"{path} must have one column of each kind: z_mm and field_T, in any units"
        )
    (table,), values = tables, []
    for ((column, unit),), target in zip(columns(table.header), ("m", "T"), strict=True):
        try:
            factor = unit_factor(unit, target, target)
        except ValueError as error:
            raise ValueError(f"{path}: in the column {table.header[column]}, {error}") from None
        values.append(factor * table.numbers(column))
        if not (known := np.isfinite(values[-1])).all():
            raise table.error(int(known.argmin()), column, "must be a number")
    z, field = values
    z, repeats = np.unique(z, return_inverse=True)
    field = np.bincount(repeats, field) / np.bincount(repeats)
    if len(z) < 3 or not field.any() or max(np.ptp(z), np.abs(field).max()) > 100:
        raise ValueError(f"{path} needs 3 positions within 100 m, and a field from 0 to 100 T")
    if np.abs(field[[0, -1]]).max() > np.abs(field).max() / 2:
        raise ValueError(f"{path} ends inside the magnet; the map must hold both of its fringes")
    edges = np.linspace(z[0], z[-1], MAP_PIECES + 1)
    fine = np.union1d(z, edges)
    integral = cumulative_trapezoid(np.interp(fine, z, field), fine, initial=0)
    return np.diff(edges), np.diff(np.interp(edges, fine, integral)) / np.diff(edges)
