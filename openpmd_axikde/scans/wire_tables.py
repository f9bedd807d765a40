"""Reading the traces of wires: long tables, one column a profile, and one file a profile."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..arrays import Floats
from .pta import is_pta, parse_pta
from .settings import DetectorSettings, FileEntry
from .tables import (
    STEP_COLUMNS,
    Column,
    Table,
    heading,
    is_number,
    is_workbook,
    label,
    read_tables,
    read_text,
)
from .trace import Trace

MAX_TRACES = 10_000
MAX_SAMPLES = 200_000
_POSITION = r"(?:wire[ _])?position|pos"
_SIGNAL = r"signal|counts|intensity|amplitude|current"
_ERROR = r"(?:signal[ _])?error|uncertainty"
_ERROR_HEADING = rf"(?:{_ERROR}) ?(?:[(\[].*[)\]])?"
_PLANES = {"x": "x", "h": "x", "horizontal": "x", "y": "y", "v": "y", "vertical": "y"}
_PLANES |= {"u": "u", "diagonal": "u"}
_PLANE_WORD = re.compile(rf"(?<![a-z])({'|'.join(_PLANES)})(?![a-z])", re.IGNORECASE)
_SHOT_WORD = re.compile(r"(?<![a-z])shot[\s_]*(\w+?)(?![a-z0-9])", re.IGNORECASE)
_BRACKETS = re.compile(r"[(\[].*[)\]]")


class _Signal(NamedTuple):
    """A column of signals."""

    column: int
    position: int  # the column of its positions
    labels: dict[str, str]  # the step, plane and shot that the two headings hold


def read_traces(source: FileEntry, detector: DetectorSettings) -> list[Trace]:
    """The traces in one file, with positions in metres along each plane's own axis."""
    path = Path(source.file)
    if not is_workbook(path) and is_pta(content := read_text(path)):
        traces = [
            replace(trace, step=f"{label(source.step)} {trace.step}") if source.step else trace
            for trace in parse_pta(content, str(path))
        ]
    else:
        tables = read_tables(path, source.sheet, _is_header)
        if not tables and (source.step or source.plane):
            tables = [_with_header(table) for table in read_tables(path, source.sheet, None)]
        if not tables:
            raise ValueError(
                f"{path} has no column of positions; expected a header such as "
                "step,plane,position_mm,signal"
            )
        traces = [trace for table in tables for trace in _traces(table, source, detector)]
    scales = {"x": detector.scale_x, "y": detector.scale_y, "u": detector.scale_u}
    return [
        replace(
            trace,
            position=trace.position * scales[trace.plane],
            travel_scale=trace.travel_scale and trace.travel_scale / scales[trace.plane],
        )
        for trace in traces
    ]


def _position_heading(cell: str) -> tuple[str | None, str] | None:
    """The plane, if it names one, and the unit of a heading such as position_mm or "x (mm)"."""
    if found := heading(cell, _POSITION):
        return None, found[1]
    if (found := heading(cell, rf"[xyu][ _](?:{_POSITION})|[xyu]")) and (
        len(found[0]) > 1 or re.fullmatch("[cmuµμn]?m", found[1])
    ):
        return found[0][0], found[1]
    return None


def _is_header(cells: Sequence[str]) -> bool:
    # A line of export details, such as "Position unit, mm" or "Position, 12.5", is no header.
    names = [cell for cell in cells if cell]
    found = next(filter(None, map(_position_heading, names)), None)
    return len(names) > 1 and found is not None and not re.search(r"[:,;\t]|unit", found[1])


def _with_header(table: Table) -> Table:
    used = [column for column in range(len(table.header)) if any(table.texts(column))]
    if len(used) != 2:
        raise ValueError(f"{table.origin} has {len(used)} columns; name them in a header row")
    names = dict(zip(used, ["position", "signal"], strict=True))
    return replace(table, header=[names.get(column, "") for column in range(len(table.header))])


def _traces(table: Table, source: FileEntry, detector: DetectorSettings) -> Iterator[Trace]:
    """One trace for each column of signals and each group of rows with the same labels."""
    keys, key_columns = _row_labels(table)
    groups = defaultdict(list)
    for row, *own in zip(range(len(table.rows)), *keys.values(), strict=True):
        groups[tuple(own)].append(row)
    signals = list(_signals(table, key_columns, is_long="plane" in keys))
    if len(groups) * len(signals) > MAX_TRACES:
        raise ValueError(f"{table.origin} holds more than the limit of {MAX_TRACES:,} traces")
    if max(map(len, groups.values())) > MAX_SAMPLES:
        raise ValueError(f"{table.origin}: a trace is over the limit of {MAX_SAMPLES:,} samples")
    error = None
    if len(signals) == 1 and (column := table.find(_ERROR_HEADING)) is not None:
        error = table.numbers(column)
    # A sheet's name counts only for what nothing else says.
    common = _labels_in(table.sheet or "") | source.labels
    positions = {i: _positions(table, i, detector) for i in {one.position for one in signals}}
    for one in signals:
        position, signal = positions[one.position], table.numbers(one.column)
        is_filled = ~(np.isnan(position) & np.isnan(signal))  # columns may differ in length
        for values, rows in groups.items():
            labels = common | one.labels | dict(zip(keys, values, strict=True))
            for name in ("step", "plane"):
                if name not in labels:
                    raise ValueError(
                        f"{table.origin} does not say which {name} the column "
                        f"{table.header[one.column]} is; add a {name} column, name it like "
                        f'x_3, or put {{{name}}} in the file pattern: "scan_{{step}}_{{plane}}.csv"'
                    )
            if labels["plane"].lower() not in _PLANES:
                raise table.error(rows[0], table.find("plane", "axis") or 0, "is not x, y or u")
            used = np.array(rows)[is_filled[rows]]
            yield Trace(
                step=label(labels["step"]),
                plane=_PLANES[labels["plane"].lower()],
                shot=label(labels["shot"]) if "shot" in labels else None,
                position=position[used],
                signal=signal[used],
                error=None if error is None else error[used],
            )


def _row_labels(table: Table) -> tuple[dict[str, list[str]], set[int | None]]:
    """The step, plane and shot of each row, as far as columns give them, and those columns."""
    columns = {
        "step": table.find(*STEP_COLUMNS),
        "plane": table.find("plane", "axis"),
        "shot": table.find("shot"),
    }
    keys = {name: table.labels(column) for name, column in columns.items() if column is not None}
    device = table.find("detector", "scanner")
    if "step" in keys and device is not None and all(table.texts(device)):
        places = list(zip(keys["step"], table.labels(device), strict=True))
        if len(set(places)) > len(set(keys["step"])):  # one setting, seen at several places
            keys["step"] = list(map(" ".join, places))
    return keys, {*columns.values(), device}


def _signals(table: Table, labels: set[int | None], is_long: bool) -> Iterator[_Signal]:
    """Pair each column of signals with the nearest column of positions on its left."""
    headings = {i: cell for i, cell in enumerate(table.header) if cell and i not in labels}
    positions = {i: found[0] for i, cell in headings.items() if (found := _position_heading(cell))}
    if is_long and len(positions) > 1:  # a column such as x_mm is then a note
        positions = {i: None for i, plane in positions.items() if plane is None}
    others = {
        i: _BRACKETS.sub("", cell).strip()
        for i, cell in headings.items()
        if not _position_heading(cell) and not heading(cell, _ERROR)
    }
    signals, are_labelled = _signal_columns(table, others, is_long)
    if not signals:
        raise ValueError(f"{table.origin} has no column called signal")
    if not positions or (is_long and not are_labelled and len(positions) + len(signals) > 2):
        raise ValueError(f"{table.origin} must have one column of positions and one of signals")
    for signal in signals:
        position = max((i for i in positions if i < signal), default=min(positions))
        named = _labels_in(others[signal]) if are_labelled else {}
        plane = positions[position]
        yield _Signal(signal, position, {"plane": plane} | named if plane else named)


def _signal_columns(table: Table, names: dict[int, str], is_long: bool) -> tuple[list[int], bool]:
    """Which of the columns `names` hold signals, and whether their names say which profile."""
    for word in _SIGNAL.split("|"):
        if exact := [i for i, name in names.items() if name.lower() == word]:
            return exact, False
    with_unit = [i for i, name in names.items() if heading(name, _SIGNAL)]
    planes = {i: plane for i, name in names.items() if (plane := _labels_in(name).get("plane"))}
    # A V on its own is more likely volts than vertical.
    if not is_long and {plane.lower() for plane in planes.values()} - {"v"}:
        return list(planes), True
    if with_unit or (is_long and table.find("step") is not None):
        return with_unit, len(with_unit) > 1
    numeric = [i for i in names if any(map(is_number, table.texts(i)))]
    return numeric, len(numeric) > 1


def _labels_in(name: str) -> dict[str, str]:
    """The step, plane and shot in a name such as "x_3", "WS01 y" or "step 3 x shot 2"."""
    labels = {}
    name = re.sub(rf"(?<![a-z])(?:{_SIGNAL}|step)(?![a-z])", " ", name, flags=re.I)
    for field, word in {"shot": _SHOT_WORD, "plane": _PLANE_WORD}.items():
        # "H" or "V" may be part of a name like WS_H_2, so x, y and u go first.
        if matches := sorted(word.finditer(name), key=lambda m: m[1].lower() not in "xyu"):
            labels[field] = matches[0][1]
            name = name[: matches[0].start()] + name[matches[0].end() :]
    if step := name.strip(" _.:,/").rstrip("- "):
        labels["step"] = step
    return labels


def _positions(table: Table, column: int, detector: DetectorSettings) -> Floats:
    """A column of positions in metres."""
    _, unit = _position_heading(table.header[column]) or (None, "")
    factor = table.factor(Column(column, "", unit), "m") if unit else detector.position_unit
    if factor is None:
        raise ValueError(
            f"{table.origin} does not give the unit of its positions; call the column for example "
            'position_mm, or set position_unit = "mm" under [detector]'
        )
    return table.numbers(column) * factor
