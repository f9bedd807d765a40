"""From the `optics` of scan.toml to a line for each step."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ...beamline import Element
from ..settings import FileEntry, Settings
from ..tables import read_tables, require_readable
from .elegant import read_sdds
from .lattice import Lattice
from .magnets import QUADRUPOLE_COLUMN, listed_lattices, strength_columns
from .places import ScanOptics
from .segments import read_segment
from .steps import MATRIX_COLUMN, StepTable
from .twiss import read_tfs


def read_optics(
    settings: Settings, folder: Path, files: Sequence[FileEntry], segments: Mapping[str | None, Any]
) -> ScanOptics:
    """The optics in `files`, whose kind is told from their content, and in Cheetah `segments`."""
    optics, ends = ScanOptics(), (settings.lattice.start, settings.lattice.end)
    varying = ", ".join(strength_columns(settings))
    for step, segment in segments.items():
        for lattice in read_segment(segment, settings.beam):
            optics.add(lattice, step, *ends)
    if settings.elements and not varying:
        if files:
            raise ValueError("every magnet in [[elements]] has its strength, so drop optics")
        optics.add(listed_lattices(settings, folder, None)[0], None, *ends)
    elif not files and not segments:
        wanted = f" for the strengths of {varying}" if varying else ""
        raise ValueError(f'optics is missing; add for example optics = "optics.csv"{wanted}')
    for entry in files:
        require_readable(path := Path(entry.file))
        with path.open("rb") as file:
            head = file.read(100_000)
        if head.startswith(b"SDDS"):
            for lattice in read_sdds(path, settings.beam.gamma):
                optics.add(lattice, entry.step, *ends)
        elif re.search(rb"^\s?\$[ \t]+%", head, re.MULTILINE):  # the row of a TFS table's types
            optics.add(read_tfs(path, settings.beam.gamma), entry.step, *ends)
        else:
            for steps in _step_tables(entry, settings):
                _add_steps(optics, steps, entry.step, settings, folder)
    return optics


def _step_tables(entry: FileEntry, settings: Settings) -> list[StepTable]:
    """The tables of matrices or of strengths in a file."""
    strengths = strength_columns(settings)
    if settings.elements:
        columns = "|".join(strengths.values())
        wanted = f"one for each of {', '.join(strengths)}, with its unit"
    else:  # a table of the wrong kind is found too, for a message about what it lacks
        columns = "|".join([MATRIX_COLUMN, *(strengths.values() or [QUADRUPOLE_COLUMN, "field"])])
        wanted = "R11, R12, ... or one of k, gradient_T/m, integrated_gradient_kG and field_T"
    path = Path(entry.file)
    tables = read_tables(path, entry.sheet, lambda cells: StepTable.is_header(cells, columns))
    if not tables:
        raise ValueError(
            f"{path} is neither TFS, SDDS, nor a table with a column called step and {wanted}"
        )
    return list(map(StepTable, tables))


def _add_steps(
    optics: ScanOptics, steps: StepTable, prefix: str | None, settings: Settings, folder: Path
) -> None:
    if settings.line:
        lattices = listed_lattices(settings, folder, steps)
    else:
        matrices = steps.matrices(bool(settings.fit.axisymmetric))
        lattices = [
            Lattice(steps.table.origin, [""], [Element(matrix, None)], step=name)
            for name, matrix in zip(steps.names, matrices, strict=True)
        ]
    start, end = None, None
    if settings.elements:
        detectors = [one.name for one in settings.elements if one.type == "detector"]
        start, end = settings.lattice.start, settings.lattice.end or [None, *detectors][-1]
    for lattice, use in zip(lattices, steps.used, strict=True):
        for step in {prefix, None}:  # the table's own names count too, where no other file has them
            optics.add(lattice, step, start, end, use)
