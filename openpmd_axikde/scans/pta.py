"""The text files of the SNS Profile Tools and Analysis application (PTA), and of harps."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import dropwhile, islice, pairwise, takewhile

import numpy as np

from ..arrays import Floats
from .tables import is_number
from .trace import Trace

_RAW_HEADER = re.compile(r"\s*Position\s+X\s+Raw\s+Y\s+Raw\s+Z\s+Raw\s*", re.IGNORECASE)
_STATISTICS_HEADER = re.compile(r"\s*Name\s+X\s+Fit\b", re.IGNORECASE)
_TIME = re.compile(r"\s*start time", re.IGNORECASE)
_NEXT_HEADER = re.compile(r"\s*(Position|PVLoggerID|start time)", re.IGNORECASE)
# A harp's file is the time, the device, and rows of position and signal for x, y and u in turn.
_HARP = re.compile(r"^\s*start time.*\n\s*(\S*harp\S*)\s*\n(?=\s*[-+−\d.])", re.I | re.MULTILINE)
# The headings mislead: "X Raw" is the vertical profile and "Z Raw" the horizontal one.
# Each plane maps to its columns of signal and of position; column 0 is actuator travel.
_COLUMNS = {"x": (3, 4), "y": (1, 5), "u": (2, 6)}

Line = tuple[int, str]  # its number and its text


def is_pta(content: str) -> bool:
    lines = content[:100_000].splitlines()
    return bool(_HARP.search(content[:1000])) or any(
        _RAW_HEADER.fullmatch(line) or _STATISTICS_HEADER.match(line) for line in lines
    )


def parse_pta(content: str, origin: str) -> list[Trace]:
    """The three wires of each scanner, whose name is the step. A repeated scanner is a new shot."""
    lines = [row for row in enumerate(content.splitlines(), 1) if row[1].strip("-\t ")]
    if _HARP.search(content[:1000]):
        return _harp_traces(lines, origin)
    # A scanner's block is its name, a table of statistics, the raw table and a table of fits.
    starts = [i - 1 for i, (_, line) in enumerate(lines) if i and _STATISTICS_HEADER.match(line)]
    tables = sum(bool(_RAW_HEADER.fullmatch(line)) for _, line in lines)
    if len(starts) < max(tables, 1):
        raise ValueError(
            f"{origin} looks like a PTA file, but names {len(starts)} scanners for {tables} raw "
            'tables; each name must stand above a heading "Name  X Fit ..."'
        )
    traces = []
    shots: Counter[str] = Counter()
    for start, stop in pairwise([*starts, len(lines)]):
        scanner = lines[start][1].strip()
        table = _raw_table(lines[start:stop], origin)
        shots[scanner] += 1
        for plane, (signal, position) in _COLUMNS.items():
            span = float(table[-1, position]) - float(table[0, position])
            travel = float(table[-1, 0]) - float(table[0, 0])
            traces.append(
                Trace(
                    step=scanner,
                    plane=plane,
                    shot=str(shots[scanner]) if shots[scanner] > 1 else None,
                    position=table[:, position] * 1e-3,
                    signal=table[:, signal],
                    travel_scale=travel / span if span else None,
                )
            )
    return traces


def _harp_traces(lines: list[Line], origin: str) -> list[Trace]:
    """The three planes of each reading of a harp. Joined files are further shots."""
    traces = []
    shots: Counter[str] = Counter()
    for start in (i for i, (_, line) in enumerate(lines[:-1]) if _TIME.match(line)):
        harp = lines[start + 1][1].strip()
        table = np.reshape(_numbers(lines[start + 2 :], 6, "harp", origin), (-1, 3, 2))
        shots[harp] += 1
        for plane, (position, signal) in zip("xyu", table.transpose(1, 2, 0), strict=True):
            shot = str(shots[harp]) if shots[harp] > 1 else None
            traces.append(
                Trace(step=harp, plane=plane, shot=shot, position=position * 1e-3, signal=signal)
            )
    return traces


def _numbers(lines: Iterable[Line], width: int, kind: str, origin: str) -> list[list[float]]:
    """The rows of numbers down to the next heading."""
    rows = []
    for number, line in takewhile(lambda row: not _NEXT_HEADER.match(row[1]), lines):
        cells = line.split()
        if len(cells) != width or "," in line or not all(map(is_number, cells)):
            raise ValueError(
                f"{origin}, line {number}: expected the {width} numbers of a PTA {kind} table; "
                "is the file cut short or edited?"
            )
        rows.append([float(cell.replace("−", "-")) for cell in cells])
    return rows


def _raw_table(block: list[Line], origin: str) -> Floats:
    """The (n, 7) numbers under the raw table's heading."""
    below = islice(dropwhile(lambda row: not _RAW_HEADER.fullmatch(row[1]), block), 1, None)
    rows = _numbers(below, 7, "raw", origin)
    if not rows:
        number, name = block[0]
        raise ValueError(
            f"{origin}, line {number}: {name.strip()} has no rows under the heading "
            "Position, X Raw, Y Raw, Z Raw"
        )
    return np.array(rows)
