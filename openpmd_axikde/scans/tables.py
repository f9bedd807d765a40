"""Tables in CSV and spreadsheet files, as people save them."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Floats
from ..extras import needs_extra
from .schema import suggest
from .units import unit_factor

with needs_extra("tomography"):
    import python_calamine

MAX_FILE_BYTES = 200_000_000
MAX_CELLS = 20_000_000
STEP_COLUMNS = ["step", "scanner", "setting", "name"]  # the first that a table has names its steps
LARGEST = 1e30  # beyond any optics, and safe to multiply
_TITLE_ROWS = 200  # how far down a header is looked for
_WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_MISSING = {"", "-", "na", "n/a", "#n/a", "null", "none", "#div/0!", "#value!", "#num!"}
_DECIMAL = re.compile(r"[-+−]?\d*[.,]\d+(?:[eE][-+]?\d+)?")
_AMBIGUOUS = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")  # 1.083 is one or a thousand
_GROUPED = re.compile(r"[-+−]?[1-9]\d{0,2}([\s.,])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?")
_CASED = {unit.lower(): unit for unit in ("T", "mT", "T/m", "G", "kG", "kG/m", "A")}
_NUMERIC_START = re.compile(r"\W*(?!1 ?/)\d")  # of a number, even a mistyped one, but not of 1/m
_BRACKETED = re.compile(r"(.*?)[\s_]*[(\[]([^()\[\]]*)[)\]]")

# A line number and the cells. Tuples spare the garbage collector most of a large file's time.
Row = tuple[int, tuple[str, ...]]
HeaderTest = Callable[[Sequence[str]], bool]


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


def _ungrouped(cell: str) -> str:
    """Without the marks that part thousands, unless one might be a decimal mark, as in 1,083."""
    grouped = _GROUPED.fullmatch(cell)
    return cell.replace(grouped[1], "") if grouped and not _AMBIGUOUS.fullmatch(cell) else cell


def to_number(cell: str) -> float:
    """The number in a cell, with either decimal mark; a ValueError if there is none."""
    return float(_ungrouped(cell).replace("−", "-").replace(",", "."))


def is_number(cell: str) -> bool:
    """Whether a cell holds one number. With a plain space in it, it may be two."""
    try:
        to_number(cell)
    except ValueError:
        return False
    return " " not in cell


def label(cell: str) -> str:
    """The name of a step or a shot. 3, 03 and 3.0 are the same, but 1.1 and 1.10 are not."""
    name = " ".join(unicodedata.normalize("NFC", cell).split())  # macOS parts é in file names
    if not is_number(name):
        return name
    value = by_value(name)
    zeros = re.fullmatch(r".*[.,]\d*[1-9](0+)", name)
    return value + zeros[1] if zeros and "e" not in value else value


def by_value(name: str) -> str:
    """A name with each number in it written in the shortest way."""
    words = name.split()
    return " ".join(f"{to_number(one) + 0.0:.15g}" if is_number(one) else one for one in words)


class Column(NamedTuple):
    """A column of a table, with the name and the unit in its heading."""

    number: int
    name: str  # in lower case
    unit: str


def find_columns(header: Sequence[str], names: str) -> list[Column]:
    """The columns that are headed like name_mm or "Name (mm)"; `names` is a regex."""
    headings = (heading(cell, names) for cell in header)
    return [Column(number, *found) for number, found in enumerate(headings) if found]


def heading(cell: str, names: str) -> tuple[str, str] | None:
    """The name and unit in a heading, if the name matches the regex `names`."""
    # Capitals throughout, or a capital to each word, hide the case of a unit.
    is_shouted, name, unit = cell.isupper() or cell.istitle(), cell[:200], ""
    if match := _BRACKETED.fullmatch(name):
        name, unit = match[1], match[2].strip()
    match = re.fullmatch(rf"({names})(?:(?: in |[\s_,/]+)(.+))?", name, re.IGNORECASE)
    if not match or (unit and match[2]):
        return None
    unit = unit or (match[2] or "").replace("_per_", "/").replace("_", "/")
    if is_shouted:
        unit = _CASED.get(unit.lower(), unit.lower())
    # µ is the only letter of a unit that a legacy encoding loses.
    return match[1].lower(), unit.replace("\ufffd", "µ")


@dataclass(frozen=True)
class Table:
    """The rows below a header. Cells are stripped text, and empty rows are gone."""

    origin: str  # the file and sheet, for errors
    sheet: str | None
    header: list[str]
    rows: list[Row]
    may_group_digits: bool = False  # as text that is not parted by commas may, with points

    def __post_init__(self) -> None:
        if not self.rows:
            raise ValueError(f"{self.origin} has a header but no rows")
        for line, cells in self.rows:
            if len(cells) > len(self.header) and any(cells[len(self.header) :]):
                raise ValueError(
                    f"{self.origin}, line {line}: {len(cells)} cells in a table of "
                    f"{len(self.header)} columns; is a decimal comma also the separator?"
                )

    def find(self, *names: str) -> int | None:
        """The column whose whole heading matches a regex, for the first of `names` that has one."""
        for name in names:
            found = [i for i, cell in enumerate(self.header) if re.fullmatch(name, cell, re.I)]
            if len(found) > 1:
                first, second = (self.header[i] for i in found[:2])
                raise ValueError(f"{self.origin}: the columns {first} and {second} mean the same")
            if found:
                return found[0]
        return None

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
        if self.may_group_digits:
            self._refuse_thousands_points(cells, column)
        try:
            if not self._has_decimal_commas:
                return np.array(cells, dtype=float)
        except ValueError:
            pass
        return np.array([self._number(cell, row, column) for row, cell in enumerate(cells)])

    def complete_numbers(self, column: int, needed: ArrayLike = True) -> Floats:
        """A column that has a number in each of the `needed` rows; the others get zero."""
        values = np.where(needed, self.numbers(column), 0.0)
        if not (is_known := np.abs(values) < LARGEST).all():
            raise self.error(int(is_known.argmin()), column, "must be a number")
        return values

    def factor(self, column: Column, target: str, angles_are_ratios: bool = False) -> float:
        """How many `target` the unit of a column is."""
        try:
            return unit_factor(column.unit, target, target, angles_are_ratios)
        except ValueError as error:
            name = self.header[column.number]
            raise ValueError(f"{self.origin}: in the column {name}, {error}") from None

    def _refuse_thousands_points(self, cells: list[str], column: int) -> None:
        """Between 987 and 995, a 1.083 is more likely a thousand than one."""
        pointed = next((row for row, cell in enumerate(cells) if "." in cell), None)
        if pointed is None or not _AMBIGUOUS.fullmatch(cells[pointed]):
            return
        digits = max(len(cell.lstrip("-+−")) * cell.lstrip("-+−").isdigit() for cell in cells)
        if digits in (2, 3) and not self._has_decimal("."):
            problem = "may have a thousands or a decimal point; save the numbers without grouping"
            raise self.error(pointed, column, problem)

    def _number(self, cell: str, row: int, column: int) -> float:
        if cell.lower() in _MISSING:
            return math.nan
        if _ungrouped(cell) != cell:
            return to_number(cell)
        if not is_number(cell):
            raise self.error(row, column, "is not a plain number; correct it or leave it empty")
        if "," in cell and not self._has_decimal_commas:
            raise self.error(row, column, "may have a thousands or a decimal comma; use a point")
        if "." in cell and self._has_decimal_commas:
            raise self.error(row, column, "has a point, but other numbers have decimal commas")
        return to_number(cell)

    @cached_property
    def _has_decimal_commas(self) -> bool:
        return self._has_decimal(",")

    def _has_decimal(self, mark: str) -> bool:
        """Whether any number has this mark where it cannot part thousands."""
        return any(
            mark in cell and _DECIMAL.fullmatch(cell) and not _AMBIGUOUS.fullmatch(cell)
            for _, cells in self.rows
            if mark in "".join(cells)
            for cell in cells
        )


def read_tables(path: Path, sheet: str | None, is_header: HeaderTest | None) -> list[Table]:
    """The table of a text file, or that of each sheet of a workbook that has one.

    A table starts at the first row that `is_header` accepts. With None it has no header, and
    starts with its numbers.
    """

    def find(origin: str, name: str | None, rows: Iterator[Row], groups: bool) -> list[Table]:
        found = _below_header(rows, is_header) if is_header else _bare_numbers(rows)
        return [Table(origin, name, *found, groups)] if found else []

    if is_workbook(path):
        sheets = _sheets(path, sheet)
        return [
            table
            for name, rows in sheets
            for table in find(f"{path}, sheet {name}", name, rows, False)
        ]
    content = read_text(path)
    try:
        # Those that allow a decimal comma go before the comma.
        found = (find(str(path), None, _split(content, mark), mark != ",") for mark in "\t;, ")
        return next(filter(None, found), [])
    except csv.Error as error:
        raise ValueError(f"{path} is not a CSV table: {error}") from None


def _split(content: str, separator: str) -> Iterator[Row]:
    lines = io.StringIO(content.expandtabs(1) if separator == " " else content)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    return ((reader.line_num, tuple(map(str.strip, cells))) for cells in reader)


def _sheets(path: Path, only: str | None) -> Iterator[tuple[str, Iterator[Row]]]:
    require_readable(path)
    merges = path.suffix.lower() != ".ods"
    try:
        with python_calamine.CalamineWorkbook.from_object(io.BytesIO(path.read_bytes())) as book:
            names = [name for name in book.sheet_names if (only or name).lower() == name.lower()]
            if only and not names:
                raise ValueError(f"{path} has no sheet {only}; {suggest(only, book.sheet_names)}")
            for name in names:
                sheet = book.get_sheet_by_name(name, load_merged_cells=merges)
                if math.prod(end + 1 for end in sheet.end or ()) > MAX_CELLS:
                    raise ValueError(f"{path}: {name} spans over the limit of {MAX_CELLS:,} cells")
                rows = sheet.to_python(skip_empty_area=False)
                # A step or a plane is often written once, in a cell merged down its rows.
                for (top, column), (bottom, _) in sheet.merged_cell_ranges if merges else ():
                    for row in rows[top + 1 : bottom + 1]:
                        row[column : column + 1] = rows[top][column : column + 1]
                yield name, enumerate((tuple(map(_cell_text, row)) for row in rows), 1)
    except python_calamine.CalamineError as error:
        raise ValueError(f"{path} is not a readable workbook: {error}") from None


def _cell_text(cell: object) -> str:
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell).strip()


def _below_header(rows: Iterator[Row], is_header: HeaderTest) -> tuple[list[str], list[Row]] | None:
    for _, header in islice(rows, _TITLE_ROWS):
        if header and header[0].startswith("#"):  # as numpy.savetxt writes it
            header = (*filter(None, [header[0].lstrip("# ")]), *header[1:])
        if is_header(header):
            body = [row for row in _filled(rows) if row[1] != header]  # joined files repeat it
            if body and not any(map(_NUMERIC_START.match, body[0][1])):  # a row of units
                header = tuple(map(_with_unit, header, [*body.pop(0)[1], *[""] * len(header)]))
            return list(header), body
    return None


def _with_unit(name: str, cell: str) -> str:
    """A heading with the cell below it, from a row of units."""
    unit = cell.strip("()[]-")
    is_new = unit and not _BRACKETED.fullmatch(name[:200]) and not name.endswith(f"_{unit}")
    return f"{name} ({unit})" if is_new else name


def _bare_numbers(rows: Iterator[Row]) -> tuple[list[str], list[Row]] | None:
    above: list[Row] = []
    for line, cells in islice(rows, _TITLE_ROWS):
        numbers = sum(map(is_number, cells))
        if numbers > 1 and numbers == sum(map(bool, cells)):
            body = [row for row in above if len(row[1]) == len(cells)] + [(line, cells)]
            return [""] * len(cells), body + _filled(rows)
        # A first row with a mistyped number is data, and must not pass for a title.
        above = [*above, (line, cells)] if numbers else []
    return None


def _filled(rows: Iterator[Row]) -> list[Row]:
    return [row for row in rows if any(row[1]) and not _is_remark(row[1])]


def _is_remark(cells: Sequence[str]) -> bool:
    # Beside other cells, "#3" is a step and "#N/A" a hole.
    return cells[0].startswith(("# ", "```")) or (cells[0].startswith("#") and not any(cells[1:]))
