"""The text files of the SNS Profile Tools and Analysis application (PTA)."""

import re
from itertools import takewhile

import numpy as np

from .tables import is_number
from .trace import Trace

_RAW_HEADER = re.compile(r"\s*Position\s+X Raw\s+Y Raw\s+Z Raw\s*", re.IGNORECASE)
_STATISTICS_HEADER = re.compile(r"\s*Name\s+X Fit\b", re.IGNORECASE)
# The headings mislead: "X Raw" is the vertical profile and "Z Raw" the horizontal one.
# Each plane maps to its columns of signal and of position; column 0 is actuator travel.
_COLUMNS = {"x": (3, 4), "y": (1, 5), "u": (2, 6)}


def is_pta(content: str) -> bool:
    return any(_RAW_HEADER.fullmatch(line) for line in content[:100_000].splitlines())


def parse_pta(content: str, origin: str) -> list[Trace]:
    """The three wires of each scanner, whose name is the step. A repeated scanner is a new shot."""
    lines = [(number, line) for number, line in enumerate(content.splitlines(), 1) if line.strip()]
    traces: list[Trace] = []
    scanner = None
    for index, (number, line) in enumerate(lines):
        if _STATISTICS_HEADER.match(line) and index:
            scanner = lines[index - 1][1].strip()
        elif _RAW_HEADER.fullmatch(line):
            if scanner is None:
                raise ValueError(f"{origin}, line {number}: no scanner is named above this table")
            table = _raw_table(lines, index + 1, origin)
            repeats = sum(trace.step == scanner for trace in traces) // len(_COLUMNS)
            for plane, (signal, position) in _COLUMNS.items():
                span = np.ptp(table[:, position])
                traces.append(
                    Trace(
                        step=scanner,
                        plane=plane,
                        shot=str(repeats + 1) if repeats else None,
                        position=table[:, position] * 1e-3,
                        signal=table[:, signal],
                        travel_scale=float(np.ptp(table[:, 0]) / span) if span > 0 else None,
                    )
                )
            scanner = None
    return traces


def _raw_table(lines: list[tuple[int, str]], start: int, origin: str) -> np.ndarray:
    """The (n, 7) numbers from lines[start] to the next heading."""
    rest = (lines[i] for i in range(start, len(lines)) if lines[i][1].strip("-\t "))
    rows = []
    for number, line in takewhile(
        lambda item: (
            len(item[1].split()) > 1
            and not item[1].lstrip().lower().startswith(("position", "pvlogger"))
        ),
        rest,
    ):
        cells = line.split()
        if len(cells) != 7 or "," in line or not all(map(is_number, cells)):
            raise ValueError(
                f"{origin}, line {number}: expected the 7 numbers of a PTA raw table; "
                "is the file cut short or edited?"
            )
        rows.append([float(cell.replace("−", "-")) for cell in cells])
    if not rows:
        raise ValueError(f"{origin}, line {lines[start - 1][0]}: the raw table has no rows")
    return np.array(rows)
