"""Tables with a row for each step: which rows are in use, and the matrices that they list."""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ...arrays import Floats
from ..profiles import STEP
from ..tables import Table, heading
from ..units import unit_factor

MATRIX_COLUMN = r"r[ _]?[1-6][ _,]?[1-6]"
_LARGEST = 1e30  # beyond any optics, and safe to multiply
_USE = dict.fromkeys(["1", "true", "yes", "y"], True) | dict.fromkeys(
    ["0", "false", "no", "n"], False
)
_BLOCKS = [
    ["11", "12", "21", "22"],
    ["33", "34", "43", "44"],
    ["13", "14", "23", "24", "31", "32", "41", "42"],
]


class StepTable:
    """A table with a column of steps, and perhaps one that says which to use."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.names = table.labels(table.find_first(STEP.split("|")) or 0)
        self.used: NDArray[np.bool_] = np.ones(len(self.names), bool)
        if (column := table.find("use")) is not None:
            for row, word in enumerate(table.labels(column)):
                if word.lower() not in _USE:
                    raise table.error(row, column, "is not 1 or 0")
                self.used[row] = _USE[word.lower()]

    @staticmethod
    def is_header(cells: Sequence[str], columns: str) -> bool:
        """Whether a row names the steps, and a column that matches the regex `columns`."""
        has_steps = any(re.fullmatch(STEP, cell, re.IGNORECASE) for cell in cells)
        return has_steps and any(heading(cell, columns) for cell in cells)

    def numbers(self, column: int) -> Floats:
        """A column that has a number in each row in use."""
        values = self.table.numbers(column)
        if (bad := self.used & ~(np.abs(values) < _LARGEST)).any():
            raise self.table.error(int(bad.argmax()), column, "must be a number")
        return np.where(self.used, values, 0.0)

    def matrices(self, axisymmetric: bool) -> Floats:
        """(steps, 6, 6) in SI, from the columns R11, … A round beam needs only those of x."""
        origin = self.table.origin
        matrices = np.tile(np.eye(6), (len(self.names), 1, 1))
        given, unreadable = set(), {}
        for column, cell in enumerate(self.table.header):
            if not (found := heading(cell, MATRIX_COLUMN)):
                continue
            index = re.sub(r"\D", "", found[0])
            row, to = (int(digit) - 1 for digit in index)
            try:
                factor = _to_si(found[1], row, to)
            except ValueError as error:  # R12_error is another column, if there is an R12
                unreadable[index] = f"{origin}: in the column {cell}, {error}"
                continue
            if index in given:
                raise ValueError(f"{origin} has two columns R{index}")
            given.add(index)
            matrices[:, row, to] = factor * self.numbers(column)
        for index in unreadable.keys() - given:
            raise ValueError(unreadable[index])
        if not given:
            raise ValueError(
                f"{origin} lists the strengths of a magnet; add a [quadrupole] table or a "
                "[solenoid] table, with its length and the drift to the detector"
            )
        if axisymmetric and given == set(_BLOCKS[0]):
            matrices[:, 2:4, 2:4] = matrices[:, :2, :2]
            return matrices
        needed = {*_BLOCKS[0], *_BLOCKS[1]}
        if given & set(_BLOCKS[2]):
            needed |= set(_BLOCKS[2])
        if "66" in given:
            needed |= {"16", "36"}
        if missing := sorted(needed - given):
            raise ValueError(f"{origin} lacks the columns R{', R'.join(missing)}")
        return matrices


def _to_si(unit: str, row: int, column: int) -> float:
    """The factor of a unit like cm, mm/mrad or cm/% on the matrix element of these indices."""
    if unit in ("", "1"):
        return 1.0
    target = ("", "m", "1/m")[column % 2 - row % 2]  # coordinates of even index are lengths
    return unit_factor(unit, target, target, angles_are_ratios=True)
