"""Tables with a row for each step: which rows are in use, and the matrices that they list."""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ...arrays import Floats
from ..tables import STEP_COLUMNS, Column, Table, find_columns

MATRIX_COLUMN = r"r[ _]?[1-6][ _,]?[1-6]"
_YES, _NO = {"1", "true", "yes", "y"}, {"0", "false", "no", "n"}
_X_BLOCK, _Y_BLOCK = {"11", "12", "21", "22"}, {"33", "34", "43", "44"}
_COUPLING_BLOCKS = {"13", "14", "23", "24", "31", "32", "41", "42"}


class StepTable:
    """A table with a column of steps, and perhaps one that says which to use."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.names = table.labels(table.find(*STEP_COLUMNS) or 0)
        self.used: NDArray[np.bool_] = np.ones(len(self.names), bool)
        if (column := table.find("use")) is not None:
            for row, word in enumerate(table.labels(column)):
                if word.lower() not in _YES | _NO:
                    raise table.error(row, column, "is not 1 or 0")
                self.used[row] = word.lower() in _YES

    @staticmethod
    def is_header(cells: Sequence[str], columns: str) -> bool:
        """Whether a row names the steps, and a column that matches the regex `columns`."""
        has_steps = any(cell.lower() in STEP_COLUMNS for cell in cells)
        return has_steps and bool(find_columns(cells, columns))

    def matrices(self, axisymmetric: bool) -> Floats:
        """(steps, 6, 6) in SI, from the columns R11, … A round beam needs only those of x."""
        origin, columns = self.table.origin, defaultdict(list)
        for column in find_columns(self.table.header, MATRIX_COLUMN):
            columns[re.sub(r"\D", "", column.name)].append(column)
        if not columns:
            raise ValueError(
                f"{origin} lists the strengths of a magnet; add a [quadrupole] table or a "
                "[solenoid] table, with its length and the drift to the detector"
            )
        matrices = np.tile(np.eye(6), (len(self.names), 1, 1))
        for index, candidates in columns.items():
            row, column_index = (int(digit) - 1 for digit in index)
            matrices[:, row, column_index] = self._element(row, column_index, candidates)
        if axisymmetric and columns.keys() == _X_BLOCK:
            matrices[:, 2:4, 2:4] = matrices[:, :2, :2]
            return matrices
        needed = _X_BLOCK | _Y_BLOCK
        if columns.keys() & _COUPLING_BLOCKS:
            needed |= _COUPLING_BLOCKS
        if "66" in columns:
            needed |= {"16", "36"}
        if missing := sorted(needed - columns.keys()):
            raise ValueError(f"{origin} lacks the columns R{', R'.join(missing)}")
        return matrices

    def _element(self, i: int, j: int, candidates: list[Column]) -> Floats:
        """One matrix element in each step, from a column in a unit like cm, mm/mrad or cm/%."""
        target = ("", "m", "1/m")[j % 2 - i % 2]  # coordinates of even index are lengths
        factors, errors = {}, []
        for one in candidates:
            try:
                is_si = one.unit in ("", "1")
                factors[one.number] = 1 if is_si else self.table.factor(one, target, True)
            except ValueError as error:  # R12_error is another column, if there is an R12
                errors.append(error)
        if len(factors) > 1:
            raise ValueError(f"{self.table.origin} has two columns R{i + 1}{j + 1}")
        if not factors:
            raise errors[0]
        number, factor = factors.popitem()
        return factor * self.table.complete_numbers(number, self.used)
