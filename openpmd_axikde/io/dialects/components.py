"""What a file declares about the columns of a species: their lengths, units and weighting."""

import math

from ...constants import c
from ..columns import Columns, Component
from ..stored import StoredSpecies

HEAD = 1024  # rows
_NEVER_WEIGHTED = ("position", "positionOffset", "weighting", "weight", "particleStatus", "id")
_LENGTH, _ENERGY = [1, 0, 0, 0, 0, 0, 0], [2, 1, -2, 0, 0, 0, 0]
# A time that is declared as a length is c·t, and a momentum that is declared as an energy is c·p.
_TIMES_C = {"time": _LENGTH, "timeOffset": _LENGTH, "momentum": _ENERGY, "momentumOffset": _ENERGY}


class Components:
    """The columns of a species with a position along each of `axes`, looked up as they are used."""

    def __init__(self, name: str, stored: StoredSpecies, axes: str = "xyz") -> None:
        self.name, self.stored, self.paths = name, stored, stored.paths
        self._components: dict[str, Component | None] = {}
        self._powers: dict[str, float] = dict.fromkeys(_NEVER_WEIGHTED, 0)
        self.count = self._count(axes)

    def _length(self, path: str) -> int:
        if len(shape := self.stored.shape(path)) != 1:
            raise ValueError(f"{self.name}/{path} has the shape {shape}, not (n,)")
        return shape[0]

    def _count(self, axes: str) -> int:
        if not self.paths:
            return 0
        for path in (f"position/{axis}" for axis in axes):
            if path not in self.paths:
                raise ValueError(
                    f"species {self.name!r} has no {path}: three dimensions are needed"
                )
        # FBPIC and Wake-T give constant records the shape [1].
        count = self._length("position/x")
        if count == 1 and not callable(self.stored.content("position/x")):
            return max(map(self._length, self.paths))
        return count

    def get(self, path: str) -> Component | None:
        """The column at this path, if there is one."""
        if path not in self._components:
            self._components[path] = self._declared(path) if path in self.paths else None
        return self._components[path]

    def _declared(self, path: str) -> Component:
        content = self.stored.content(path)
        if not content:  # zero in any unit
            return Component(0.0, 1.0, 0)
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
        return Component(content, unit, self._powers[record])

    def dimension(self, path: str) -> list[float] | None:
        """The unitDimension, which belongs to the record, but in BeamPhysics to the column."""
        record = path.partition("/")[0] if self.stored.is_standard else path
        return self.stored.attribute("unitDimension", record)

    def _unit(self, path: str) -> float:
        return self.number("unitSI", path, None if self.stored.is_standard else 1.0)

    def number(self, name: str, path: str = "", default: float | None = None) -> float:
        """An attribute of the species or of a column. Without a default it is required."""
        value = self.stored.attribute(name, path)
        if value is None and default is None:
            raise ValueError(f"{self.stored.file}: {self.name}/{path} lacks the attribute {name}")
        value = default if value is None else value
        if not isinstance(value, int | float) or math.isnan(value):
            raise OSError(f"{self.stored.file}: {name} of {self.name}/{path} is not a number")
        return value

    def head(self) -> Columns:
        """The first rows, which stand for the species where its meaning depends on its values."""
        return Columns(self.get, [range(min(self.count, HEAD))], {})
