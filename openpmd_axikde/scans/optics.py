"""The transfer matrix of each step: from a table, a quadrupole scan or a lattice code."""

import cmath
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ..arrays import Floats
from .lattices import Beamline, read_sdds, read_tfs
from .profiles import STEP
from .schema import suggest
from .settings import Settings, Source
from .tables import Table, heading, label, read_tables, require_readable
from .units import unit_factor

_LARGEST = 1e30  # beyond any optics, and safe to multiply
_ELEMENT = r"r[ _]?[1-6][ _,]?[1-6]"
_STRENGTH = r"(?:quad[ _])?(?:k1?l?|(?:integrated[ _])?gradient|strength)|quad"
_USE = dict.fromkeys(["1", "true", "yes", "y"], True) | dict.fromkeys(
    ["0", "false", "no", "n"], False
)
_BLOCKS = [
    ["11", "12", "21", "22"],
    ["33", "34", "43", "44"],
    ["13", "14", "23", "24", "31", "32", "41", "42"],
]


@dataclass
class Optics:
    """Matrices on (x, x′, y, y′, z, δ), (6, 6), by the case-folded name of their step."""

    # None is a step that the table says not to use. A lattice may repeat a name.
    matrices: dict[str, list[Floats | None]] = field(default_factory=lambda: defaultdict(list))
    dispersion: Floats | None = None  # (4,), per δ, where the matrices start, if a table states it

    def matrix(self, step: str) -> Floats | None:
        """The matrix of a step; "HEBT_Diag:WS01" and "WS01" find each other."""
        name = step.casefold()
        found = self.matrices.get(name) or [
            matrix
            for other, matrices in self.matrices.items()
            if name.endswith(f":{other}") or other.endswith(f":{name}")
            for matrix in matrices
        ]
        if not found:
            raise ValueError(
                f"the optics have no step {step}; {suggest(step, self.matrices)} "
                f'(or leave it out with exclude = ["{step}"] under [cleaning])'
            )
        if any(not np.array_equal(other, found[0]) for other in found):  # type: ignore[arg-type]
            raise ValueError(f"the optics give {len(found)} different matrices for step {step}")
        return found[0]


def quadrupole_matrix(k: float, length: float, drift: float) -> Floats:
    """A thick quadrupole (k in 1/m², positive focusing x; length in m), then a drift; (6, 6)."""
    matrix = np.eye(6)
    for first, strength in ((0, k), (2, -k)):
        phase = cmath.sqrt(strength) * length
        cos = cmath.cos(phase).real
        sine_length = length * (cmath.sin(phase) / phase).real if phase else length
        lens = np.array([[cos, sine_length], [-strength * sine_length, cos]])
        matrix[first : first + 2, first : first + 2] = np.array([[1, drift], [0, 1]]) @ lens
    return matrix


def read_optics(sources: Sequence[Source], settings: Settings) -> Optics:
    """The optics in these files, whose kind is told from their content."""
    optics = Optics()
    beta = settings.beam.beta_gamma / math.hypot(1, settings.beam.beta_gamma)
    for source in sources:
        path = Path(source.file)
        require_readable(path)
        with path.open("rb") as file:
            head = file.read(100_000)
        if head.startswith(b"SDDS"):
            for line in read_sdds(path):
                _add_beamline(optics, line, source.step, settings)
        elif re.search(rb"^\s?\$[ \t]+%", head, re.MULTILINE):
            _add_beamline(optics, read_tfs(path, beta), source.step, settings)
        elif tables := read_tables(path, source.sheet, _is_header):
            for table in tables:
                _add_table(optics, table, settings)
        else:
            raise ValueError(
                f"{path} is neither TFS, SDDS, nor a table with a column called step and either "
                "R11, R12, ... or one of k, gradient_T/m and integrated_gradient_kG"
            )
    return optics


def _add_beamline(optics: Optics, line: Beamline, step: str | None, settings: Settings) -> None:
    """Each element is a step, unless the file or its page is one."""
    start = line.index(settings.lattice.start) if settings.lattice.start else None
    matrices = line.matrices
    if start is not None:
        if abs(np.linalg.det(matrices[start])) < 1e-12:
            raise ValueError(f"{line.origin}: the matrix of {settings.lattice.start} is singular")
        matrices = matrices @ np.linalg.inv(matrices[start])
    if line.dispersion is not None and optics.dispersion is None:
        optics.dispersion = line.dispersion[start or 0]
    if step := " ".join(filter(None, [step, line.step])):
        end = line.index(settings.lattice.end) if settings.lattice.end else -1
        optics.matrices[label(step).casefold()].append(matrices[end])
    for name, matrix in zip(line.names, matrices, strict=True):
        optics.matrices[f"{step} {name}".strip().casefold()].append(matrix)


def _is_header(cells: Sequence[str]) -> bool:
    return any(re.fullmatch(STEP, cell, re.IGNORECASE) for cell in cells) and any(
        heading(cell, f"{_ELEMENT}|{_STRENGTH}") for cell in cells
    )


def _add_table(optics: Optics, table: Table, settings: Settings) -> None:
    steps = table.labels(table.find_first(STEP.split("|")) or 0)
    used = np.ones(len(steps), bool)
    if (column := table.find("use")) is not None:
        for row, word in enumerate(table.labels(column)):
            if word.lower() not in _USE:
                raise table.error(row, column, "is not 1 or 0")
            used[row] = _USE[word.lower()]
    read = _quadrupole_matrices if settings.quadrupole else _listed_matrices
    for step, use, matrix in zip(steps, used, read(table, used, settings), strict=True):
        optics.matrices[step.casefold()].append(matrix if use else None)


def _required_numbers(table: Table, column: int, used: np.ndarray) -> Floats:
    values = table.numbers(column)
    if (bad := used & ~(np.abs(values) < _LARGEST)).any():
        raise table.error(int(bad.argmax()), column, "must be a number")
    return np.where(used, values, 0.0)


def _listed_matrices(table: Table, used: np.ndarray, settings: Settings) -> Floats:
    matrices = np.tile(np.eye(6), (len(used), 1, 1))
    given = set()
    for column, cell in enumerate(table.header):
        name, unit = heading(cell, _ELEMENT) or ("", "")
        if not name or not re.fullmatch(r"(?:1|[mu]?m|[mu]?rad)?(?:/(?:m?m|m?rad))?", unit):
            continue
        index = re.sub(r"\D", "", name)
        if index in given:
            raise ValueError(f"{table.origin} has two columns R{index}")
        if re.search("[mu]m|[mu]rad", unit) and unit not in ("mm/mrad", "mrad/mm"):
            raise ValueError(f"{table.origin}: {cell} must be in metres and radians")
        given.add(index)
        matrices[:, int(index[0]) - 1, int(index[1]) - 1] = _required_numbers(table, column, used)
    if not given:
        raise ValueError(
            f"{table.origin} lists quadrupole strengths; add a [quadrupole] table with its length "
            "and the drift to the wire"
        )
    if settings.fit.axisymmetric and given == set(_BLOCKS[0]):
        matrices[:, 2:4, 2:4] = matrices[:, :2, :2]
        return matrices
    needed = {*_BLOCKS[0], *_BLOCKS[1]}
    if given & set(_BLOCKS[2]):
        needed |= set(_BLOCKS[2])
    if "66" in given:
        needed |= {"16", "36"}
    if missing := sorted(needed - given):
        raise ValueError(f"{table.origin} lacks the columns R{', R'.join(missing)}")
    return matrices


def _quadrupole_matrices(table: Table, used: np.ndarray, settings: Settings) -> Floats:
    assert settings.quadrupole is not None
    length, rigidity = settings.quadrupole.length, settings.beam.rigidity
    columns = [
        (i, *found) for i, cell in enumerate(table.header) if (found := heading(cell, _STRENGTH))
    ]
    if len(columns) != 1:
        raise ValueError(
            f"{table.origin} must have exactly one column of k, gradient or integrated_gradient, "
            f"since [quadrupole] is given; it has {len(columns)}"
        )
    column, name, unit = columns[0]
    # The unit tells the kind of strength; k alone has a customary one.
    unit = unit or {"k": "1/m^2", "k1": "1/m^2", "kl": "1/m", "k1l": "1/m"}.get(
        name.removeprefix("quad_"), ""
    )
    unit = re.sub(r"^(?:1?/|per/)m2$|^m-2$", "1/m^2", unit)
    to_k = {"1/m^2": 1, "1/m": 1 / length, "T/m": 1 / rigidity, "T": 1 / (rigidity * length)}
    if "gradient" in name:
        to_k = {target: to_k[target] for target in ["T" if "integrated" in name else "T/m"]}
    for target, factor in to_k.items():
        try:
            factor *= unit_factor(unit, target)
        except ValueError:
            continue
        sign = 1 if settings.quadrupole.positive_focuses == "x" else -1
        strengths = sign * factor * _required_numbers(table, column, used)
        if (phase := np.sqrt(np.abs(strengths)) * length).max() > 2 * np.pi:
            raise table.error(
                int(phase.argmax()), column, "is too strong for any scan; check its unit"
            )
        return np.array(
            [quadrupole_matrix(k, length, settings.quadrupole.drift) for k in strengths]
        )
    raise ValueError(
        f"{table.origin}: the column {table.header[column]} needs a unit like {' or '.join(to_k)}, "
        "as in gradient_T/m or integrated_gradient_kG"
    )
