"""The stored columns of a species in SI, by the units and the weighting that the file declares."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats
from ..constants import c
from .stored import Loader, StoredSpecies

Values = Floats | float  # a number for a constant column
Buffers = dict[str, np.ndarray]  # by path; passing the same ones again reuses their memory

HEAD = 1024  # the first rows, which stand for a species where its meaning depends on its values
_NEVER_WEIGHTED = ("position", "positionOffset", "weighting", "weight", "particleStatus", "id")
_LENGTH, _ENERGY = [1, 0, 0, 0, 0, 0, 0], [2, 1, -2, 0, 0, 0, 0]  # unitDimension
# A time that is declared as a length is c·t, and a momentum that is declared as an energy is c·p.
_TIMES_C = {"time": _LENGTH, "timeOffset": _LENGTH, "momentum": _ENERGY, "momentumOffset": _ENERGY}


class StoredColumn(NamedTuple):
    """A stored column with what the file declares about it."""

    content: float | Loader
    unit: float  # its factor to SI
    weighting_power: float  # the power of the weighting that the stored values include


class Records:
    """The columns of a species with a position along each of `axes`, looked up as they are used."""

    def __init__(self, name: str, stored: StoredSpecies, axes: str = "xyz") -> None:
        self.name, self.stored, self.axes = name, stored, axes
        self._columns: dict[str, StoredColumn | None] = {}
        self._powers: dict[str, float] = dict.fromkeys(_NEVER_WEIGHTED, 0)
        missing = [path for axis in axes if (path := f"position/{axis}") not in stored]
        if missing and set(stored.members("")) - {"particlePatches"}:
            raise ValueError(f"species {name!r} has no {missing[0]}: three dimensions are needed")
        self.count = 0 if missing else self._length("position/x")

    def __contains__(self, path: str) -> bool:
        return path in self.stored

    def column(self, path: str) -> StoredColumn | None:
        """The column at this path, if there is one."""
        if path not in self._columns:
            self._columns[path] = self._declared(path) if path in self.stored else None
        return self._columns[path]

    def head(self) -> "Rows":
        return Rows(self, [range(min(self.count, HEAD))])

    def dimension(self, path: str) -> list[float] | None:
        """The unitDimension, which belongs to the record, but in BeamPhysics to the column."""
        record = path.partition("/")[0] if self.stored.is_standard else path
        return self.stored.attribute("unitDimension", record)

    def number(self, name: str, path: str = "", default: float | None = None) -> float:
        """An attribute of the species or of a column. Without a default it is required."""
        value = self.stored.attribute(name, path)
        if value is None and default is None:
            raise ValueError(f"{self.stored.file}: {self.name}/{path} lacks the attribute {name}")
        value = default if value is None else value
        if not isinstance(value, int | float) or math.isnan(value):
            raise OSError(f"{self.stored.file}: {name} of {self.name}/{path} is not a number")
        return value

    def _unit(self, path: str) -> float:
        return self.number("unitSI", path, None if self.stored.is_standard else 1.0)

    def _length(self, path: str) -> int:
        if len(shape := self.stored.shape(path)) != 1:
            raise ValueError(f"{self.name}/{path} has the shape {shape}, not (n,)")
        return shape[0]

    def _declared(self, path: str) -> StoredColumn:
        content = self.stored.content(path)
        if not content:  # zero in any unit
            return StoredColumn(0.0, 1.0, 0)
        # A constant's length is not checked, since FBPIC and Wake-T give it as 1.
        if callable(content) and (length := self._length(path)) != self.count:
            raise ValueError(
                f"the records of species {self.name!r} differ in length: {path} has {length}, "
                f"and position/x has {self.count}"
            )
        if (record := path.partition("/")[0]) not in self._powers:
            weighted = self.stored.attribute("macroWeighted", record)
            self._powers[record] = self.number("weightingPower", record, 0) if weighted else 0
        unit = self._unit(path)
        if record in _TIMES_C and self.dimension(path) == _TIMES_C[record]:
            unit /= c
        return StoredColumn(content, unit, self._powers[record])


@dataclass
class Rows:
    """Some rows of a species: the index ranges `spans`, and of those the `picks`, if given."""

    records: Records
    spans: Sequence[range]
    buffers: Buffers = field(default_factory=dict)
    picks: NDArray[np.intp] | None = None

    def __len__(self) -> int:
        return sum(map(len, self.spans)) if self.picks is None else len(self.picks)

    def select(self, picks: NDArray[np.intp]) -> "Rows":
        """Those at these rising indices. What lies before and after them will not be read."""
        spans, picks = self.spans, picks if self.picks is None else self.picks[picks]
        if not len(picks):
            spans = []
        elif len(spans) == 1:
            spans, picks = [spans[0][picks[0] : picks[-1] + 1]], picks - picks[0]
        return replace(self, spans=spans, picks=picks)

    def stored(self, path: str, dtype: type = np.float64) -> np.ndarray | float:
        """A column that exists, as it is stored."""
        column = self.records.column(path)
        assert column is not None
        if not callable(column.content):
            return column.content
        length = sum(map(len, self.spans))
        if path not in self.buffers or len(self.buffers[path]) < length:
            self.buffers[path] = np.empty(length, dtype)
        values = self.buffers[path][:length]
        if length:
            column.content(self.spans, values)
        return values if len(self) == length else values[self.picks]

    def get(
        self, path: str, default: float = 0.0, weight: Callable[[], Floats] | None = None
    ) -> Values:
        """The column in SI, or `default` if it is absent. The caller may change the array.

        With the `weight`, a value that is stored for a macroparticle is that of a real particle.
        """
        if (column := self.records.column(path)) is None:
            return default
        # The weight comes first, because checking it may read this column into the same buffer.
        counts = weight() if column.weighting_power and weight is not None else None
        values = self.stored(path)
        if column.unit != 1:
            values *= column.unit
        if counts is not None:
            values /= np.where(counts, counts, 1.0) ** column.weighting_power
        return values

    def full(self, values: Values) -> Floats:
        """The values as an array."""
        return values if isinstance(values, np.ndarray) else np.full(len(self), float(values))
