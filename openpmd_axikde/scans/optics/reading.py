"""From the `optics` of scan.toml to a line for each step."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...beamline import Element
from ..settings import Settings, Source
from ..sources import expand
from ..tables import read_tables, require_readable
from .elegant import read_sdds
from .lattice import Lattice
from .magnets import QUADRUPOLE_COLUMN, Line
from .places import ScanOptics
from .segments import read_segment
from .steps import MATRIX_COLUMN, StepTable
from .twiss import read_tfs


def read_optics(settings: Settings, folder: Path, segments: Mapping[str | None, Any]) -> ScanOptics:
    """The optics in the files, whose kind is told from their content, and in Cheetah `segments`."""
    optics, ends = ScanOptics(), (settings.lattice.start, settings.lattice.end)
    line = Line(settings, lambda name: Path(expand(Source(file=name), folder)[0].file))
    for step, segment in segments.items():
        for lattice in read_segment(segment, settings.beam):
            optics.add(lattice, step, *ends)
    if settings.elements and not line.varying:
        if settings.optics:
            raise ValueError("every magnet in [[elements]] has its strength, so drop optics")
        optics.add(line.lattices(None)[0], None, *ends)
    elif not settings.optics and not segments:
        wanted = f" for the strengths of {', '.join(line.varying)}" * bool(line.varying)
        raise ValueError(f'optics is missing; add for example optics = "optics.csv"{wanted}')
    for source in (one for entry in settings.optics for one in expand(entry, folder)):
        optics.files.append(path := Path(source.file))
        require_readable(path)
        with path.open("rb") as file:
            head = file.read(100_000)
        if head.startswith(b"SDDS"):
            for lattice in read_sdds(path, settings.beam.gamma):
                optics.add(lattice, source.step, *ends)
        elif re.search(rb"^\s?\$[ \t]+%", head, re.MULTILINE):
            optics.add(read_tfs(path, settings.beam.gamma), source.step, *ends)
        else:
            _add_tables(optics, source, line, settings)
    optics.files += line.files
    return optics


def _add_tables(optics: ScanOptics, source: Source, line: Line, settings: Settings) -> None:
    columns = line.columns or f"{MATRIX_COLUMN}|{QUADRUPOLE_COLUMN}|field"
    if settings.quadrupole or settings.solenoid:
        columns += f"|{MATRIX_COLUMN}"  # for a message about the column that it lacks
    path = Path(source.file)
    tables = read_tables(path, source.sheet, lambda cells: StepTable.is_header(cells, columns))
    if not tables:
        wanted = "R11, R12, ... or one of k, gradient_T/m, integrated_gradient_kG and field_T"
        if settings.elements:
            wanted = f"one for each of {', '.join(line.varying)}, with its unit"
        raise ValueError(
            f"{path} is neither TFS, SDDS, nor a table with a column called step and {wanted}"
        )
    for steps in map(StepTable, tables):
        start, end = None, None
        if line.columns:
            lattices = line.lattices(steps)
        else:
            lattices = [
                Lattice(str(path), [""], [Element(matrix, None)], step=name)
                for name, matrix in zip(
                    steps.names, steps.matrices(settings.fit.axisymmetric), strict=True
                )
            ]
        if settings.elements:
            start, end = settings.lattice.start, settings.lattice.end or line.last_detector
        for lattice, use in zip(lattices, steps.used, strict=True):
            optics.add(lattice, source.step, start, end, use)
            if source.step:  # the table's own names still count, where no other file has them
                optics.add(lattice, None, start, end, use)
