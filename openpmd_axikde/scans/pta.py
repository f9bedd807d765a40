"""The text files of the SNS Profile Tools and Analysis application (PTA), and of harps.

A wire scanner's block is its name, a table of statistics, the raw table and a table of fits.
A harp's is the time, its name, and rows of position and signal for x, y and u in turn.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import dropwhile, islice, pairwise, takewhile

import numpy as np

from ..arrays import Floats
from .tables import is_number, label, to_number
from .trace import Trace

_RAW_HEADER = re.compile(r"\s*Position\s+X\s+Raw\s+Y\s+Raw\s+Z\s+Raw\s*", re.IGNORECASE)
_STATISTICS_HEADER = re.compile(r"\s*Name\s+X\s+Fit\b", re.IGNORECASE)
_TIME = re.compile(r"\s*start\s+time", re.IGNORECASE)
_NEXT_HEADER = re.compile(r"\s*(Position|PVLoggerID|start\s+time|```)", re.IGNORECASE)
_HARP = re.compile(rf"^{_TIME.pattern}.*\n\s*\S*harp\S*\s*\n(?=\s*[-+−\d.])", re.I | re.MULTILINE)
# Each plane's columns of position (mm) and signal. A wire scanner's column 0 is actuator travel,
# and its headings mislead: "X Raw" is the vertical profile and "Z Raw" the horizontal one.
_WIRE_COLUMNS = {"x": (4, 3), "y": (5, 1), "u": (6, 2)}
_HARP_COLUMNS = {"x": (0, 1), "y": (2, 3), "u": (4, 5)}

NumberedLine = tuple[int, str]


def is_pta(content: str) -> bool:
    lines = content[:100_000].splitlines()
    return bool(_HARP.search(content[:1000])) or any(
        _RAW_HEADER.fullmatch(line) or _STATISTICS_HEADER.match(line) for line in lines
    )


def parse_pta(content: str, origin: str) -> list[Trace]:
    """The three planes of each device, whose name is the step. A repeated device is a new shot."""
    lines = [row for row in enumerate(content.splitlines(), 1) if row[1].strip().strip("-\t ")]
    is_harp = _HARP.search(content[:1000])
    traces = []
    shots: Counter[str] = Counter()
    for device, table in (_harp_tables if is_harp else _wire_tables)(lines, origin):
        shots[device] += 1
        spans = [float(last) - float(first) for first, last in table[[0, -1]].T]
        traces += [
            Trace(
                step=label(device),
                plane=plane,
                shot=str(shots[device]) if shots[device] > 1 else None,
                position=table[:, position] * 1e-3,
                signal=table[:, signal],
                travel_scale=None if is_harp or not spans[position] else spans[0] / spans[position],
            )
            for plane, (position, signal) in (_HARP_COLUMNS if is_harp else _WIRE_COLUMNS).items()
        ]
    return traces


def _wire_tables(lines: list[NumberedLine], origin: str) -> Iterator[tuple[str, Floats]]:
    starts = [i - 1 for i, (_, line) in enumerate(lines) if i and _STATISTICS_HEADER.match(line)]
    tables = sum(bool(_RAW_HEADER.fullmatch(line)) for _, line in lines)
    if len(starts) < max(tables, 1):
        raise ValueError(
            f"{origin} looks like a PTA file, but names {len(starts)} scanners for {tables} raw "
            'tables; each name must stand above a heading "Name  X Fit ..."'
        )
    for start, stop in pairwise([*starts, len(lines)]):
        raw = dropwhile(lambda row: not _RAW_HEADER.fullmatch(row[1]), lines[start:stop])
        yield _named_table(lines[start], islice(raw, 1, None), 7, origin)


def _harp_tables(lines: list[NumberedLine], origin: str) -> Iterator[tuple[str, Floats]]:
    for index, (_, line) in enumerate(lines[:-1]):
        if _TIME.match(line):
            yield _named_table(lines[index + 1], islice(lines, index + 2, None), 6, origin)


def _named_table(
    name: NumberedLine, lines: Iterable[NumberedLine], width: int, origin: str
) -> tuple[str, Floats]:
    """A device's name, and the (n, width) numbers down to the next heading."""
    device, rows = name[1].strip(), []
    for number, line in takewhile(lambda row: not _NEXT_HEADER.match(row[1]), lines):
        cells = line.split()
        if len(cells) != width or "," in line or not all(map(is_number, cells)):
            raise ValueError(
                f"{origin}, line {number}: expected the {width} numbers of a PTA table; "
                "is the file cut short or edited?"
            )
        rows.append(list(map(to_number, cells)))
    if not rows:
        raise ValueError(f"{origin}, line {name[0]}: {device} has no rows of raw readings")
    return device, np.array(rows)
