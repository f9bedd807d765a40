"""Tables in CSV and spreadsheet files, as people save them."""

import csv
import io
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np
import python_calamine

from ..arrays import Floats
from .schema import suggest

MAX_FILE_BYTES = 200_000_000
MAX_CELLS = 20_000_000
_TITLE_ROWS = 200  # how far down a header is looked for
_WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_MISSING = {"", "-", "na", "n/a", "#n/a", "null", "none"}
_COMMA_NUMBER = re.compile(r"[-+−]?\d*,\d+(?:[eE][-+]?\d+)?")
_MAYBE_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2},\d{3}")
_BRACKETED = re.compile(r"(.*?)[\s_]*[(\[]([^()\[\]]*)[)\]]")

Row = tuple[int, list[str]]  # its line number and its cells


def read_text(path: Path) -> str:
    """The text of a file. Bytes that are not UTF-8 survive as U+FFFD, harmless in a remark."""
    require_readable(path)
    content = path.read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in content:
        raise ValueError(f"{path} is not UTF-8 text; save it as CSV UTF-8 or as .xlsx")
    return content


def require_readable(path: Path) -> None:
    size = path.stat().st_size
    if size == 0:
        raise ValueError(f"{path} is empty")
    if size > MAX_FILE_BYTES:
        raise ValueError(f"{path} is larger than the limit of {MAX_FILE_BYTES // 10**6} MB")


def is_workbook(path: Path) -> bool:
    return path.suffix.lower() in _WORKBOOKS


def is_number(cell: str) -> bool:
    try:
        float(cell.replace("−", "-").replace(",", "."))
    except ValueError:
        return False
    return True


def label(cell: str) -> str:
    """The name of a step or a shot, with 3, 03 and 3.0 made the same."""
    if is_number(cell):
        return f"{float(cell.replace('−', '-').replace(',', '.')) + 0.0:.15g}"
    return " ".join(cell.split())


def heading(cell: str, names: str) -> tuple[str, str] | None:
    """The name and unit in a heading like name_mm or "Name (mm)"; `names` is a regex."""
    unit = ""
    if match := _BRACKETED.fullmatch(cell[:200]):
        cell, unit = match[1], match[2].strip()
    match = re.fullmatch(rf"({names})(?:(?: in |[\s_,/]+)(.+))?", cell[:200], re.IGNORECASE)
    if not match or (unit and match[2]):
        return None
    if not unit and match[2]:
        unit = match[2].replace("_per_", "/").replace("_", "/")
        if cell.isupper() or cell.istitle():  # the case of the unit is lost
            unit = {"kg": "kG", "t": "T", "t/m": "T/m"}.get(unit.lower(), unit.lower())
    # µ is the only letter of a unit that a legacy encoding loses.
    return match[1].lower(), unit.replace("\ufffd", "µ")


@dataclass(frozen=True)
class Table:
    """The rows below a header. Cells are stripped text, and empty rows are gone."""

    origin: str  # the file and sheet, for errors
    sheet: str | None
    header: list[str]
    rows: list[Row]

    def find(self, names: str) -> int | None:
        """The column whose whole heading matches the regex `names`, in any letter case."""
        found = [i for i, cell in enumerate(self.header) if re.fullmatch(names, cell, re.I)]
        if len(found) > 1:
            first, second = (self.header[i] for i in found[:2])
            raise ValueError(f"{self.origin}: the columns {first} and {second} mean the same")
        return found[0] if found else None

    def find_first(self, names: list[str]) -> int | None:
        """The column of the first of `names` that the table has."""
        return next((column for name in names if (column := self.find(name)) is not None), None)

    def texts(self, column: int) -> list[str]:
        return [cells[column] if column < len(cells) else "" for _, cells in self.rows]

    def error(self, row: int, column: int, problem: str) -> ValueError:
        name = self.header[column] or f"column {column + 1}"
        cell = self.texts(column)[row][:40]
        return ValueError(f'{self.origin}, line {self.rows[row][0]}: {name} "{cell}" {problem}')

    def labels(self, column: int) -> list[str]:
        """A column of names, none of them empty."""
        cells = self.texts(column)
        if "" in cells:
            raise self.error(cells.index(""), column, "is empty; every row needs one")
        names = {cell: label(cell) for cell in set(cells)}
        return [names[cell] for cell in cells]

    def numbers(self, column: int) -> Floats:
        """A column of numbers, NaN where a cell is empty or says that it is."""
        cells = self.texts(column)
        try:
            if not self._has_decimal_commas:
                return np.array(cells, dtype=float)
        except ValueError:
            pass
        return np.array([self._number(cell, row, column) for row, cell in enumerate(cells)])

    def _number(self, cell: str, row: int, column: int) -> float:
        if cell.lower() in _MISSING:
            return math.nan
        if not is_number(cell):
            raise self.error(row, column, "is not a plain number; correct it or leave it empty")
        if "," in cell and not self._has_decimal_commas:
            raise self.error(row, column, "may have a thousands or a decimal comma; use a point")
        if "." in cell and self._has_decimal_commas:
            raise self.error(row, column, "has a point, but other numbers have decimal commas")
        return float(cell.replace("−", "-").replace(",", "."))

    @cached_property
    def _has_decimal_commas(self) -> bool:
        return any(
            _COMMA_NUMBER.fullmatch(cell) and not _MAYBE_THOUSANDS.fullmatch(cell)
            for _, cells in self.rows
            for cell in cells
            if "," in cell
        )


def read_tables(
    path: Path, sheet: str | None, is_header: Callable[[list[str]], bool] | None
) -> list[Table]:
    """The table of a text file, or that of each sheet of a workbook that has one.

    A table starts at the first row that `is_header` accepts. With None it has no header, and
    starts at the first row of two or more numbers.
    """
    starts = is_header or (
        lambda cells: sum(map(bool, cells)) > 1 and all(map(is_number, filter(None, cells)))
    )
    if is_workbook(path):
        sheets = _sheets(path, sheet)
        found = [
            _table(f"{path}, sheet {name}", name, rows, starts, bool(is_header))
            for name, rows in sheets.items()
        ]
        return [table for table in found if table]
    content = read_text(path)
    # A comma comes after the separators that allow decimal commas, unless a header decides.
    for separator in "\t;, " if is_header else "\t; ,":
        try:
            if table := _table(
                str(path), None, _split(content, separator), starts, bool(is_header)
            ):
                return [table]
        except csv.Error as error:
            raise ValueError(f"{path} is not a CSV table: {error}") from None
    return []


def _split(content: str, separator: str) -> Iterator[Row]:
    lines = io.StringIO(content.expandtabs(1) if separator == " " else content)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    return ((reader.line_num, [cell.strip() for cell in cells]) for cells in reader)


def _sheets(path: Path, only: str | None) -> dict[str, Iterator[Row]]:
    require_readable(path)
    try:
        with python_calamine.CalamineWorkbook.from_object(io.BytesIO(path.read_bytes())) as book:
            names = [name for name in book.sheet_names if (only or name).lower() == name.lower()]
            if not names:
                raise ValueError(
                    f"{path} has no sheet {only}; {suggest(only or '', book.sheet_names)}"
                )
            sheets = {name: book.get_sheet_by_name(name) for name in names}
    except python_calamine.CalamineError as error:
        raise ValueError(f"{path} is not a readable workbook: {error}") from None
    if (
        sum((sheet.total_height + 1) * (sheet.total_width + 1) for sheet in sheets.values())
        > MAX_CELLS
    ):
        raise ValueError(f"{path} spans more than the limit of {MAX_CELLS:,} cells")
    return {
        name: enumerate(
            ([str(cell).strip() for cell in row] for row in sheet.to_python(skip_empty_area=False)),
            1,
        )
        for name, sheet in sheets.items()
    }


def _table(
    origin: str,
    sheet: str | None,
    rows: Iterator[Row],
    starts: Callable[[list[str]], bool],
    has_header: bool,
) -> Table | None:
    for line, first in islice(rows, _TITLE_ROWS):  # noqa: B007
        if has_header and first and first[0].startswith("#"):  # as numpy.savetxt writes it
            first = ([first[0].lstrip("# ")] if first[0].strip("#") else []) + first[1:]
        if starts(first):
            break
    else:
        return None
    body = [row for row in rows if any(row[1]) and not row[1][0].startswith(("# ", "```"))]
    if has_header:
        header = first
        body = [row for row in body if row[1] != header]  # files joined end to end repeat it
        if body and _is_units_row(body[0][1]):
            units = dict(enumerate(cell.strip("()[]-") for cell in body.pop(0)[1]))
            header = [
                f"{name} ({units[i]})"
                if units.get(i)
                and not _BRACKETED.fullmatch(name)
                and not name.endswith(f"_{units[i]}")
                else name
                for i, name in enumerate(header)
            ]
    else:
        header, body = [""] * len(first), [(line, first), *body]
    if not body:
        raise ValueError(f"{origin} has a header but no rows")
    for line, cells in body:
        if len(cells) > len(header) and any(cells[len(header) :]):
            raise ValueError(
                f"{origin}, line {line}: {len(cells)} cells in a table of {len(header)} columns; "
                "is a decimal comma also the separator?"
            )
    return Table(origin, sheet, header, body)


def _is_units_row(cells: list[str]) -> bool:
    return not any(map(is_number, cells))
