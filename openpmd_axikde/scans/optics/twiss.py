"""Twiss tables in TFS, from MAD-X's TWISS and PTC_TWISS and from Xsuite.

| Writer | Told by | Phase, dispersion | Last coordinate | RE11 ... RE66 |
|---|---|---|---|---|
| MAD-X | neither of the others | MUX, DX | pt = β·δ | from the start; in a ring, one turn |
| PTC | NAME = PTC_TWISS, or MU1 | MU1, DISP1 | pt, or δ with time=false | from the start |
| Xsuite | XTRACK_VERSION | MUX, DX | δ | none, but W_MATRIX; rows at entrances |
"""

import json
import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ...arrays import Floats
from ...beamline import Element
from ...extras import needs_extra
from .lattice import Lattice, elements_between, finite_columns, rescaled, with_slip

_MATRIX = [f"RE{row}{column}" for row in range(1, 7) for column in range(1, 7)]
_TWISS = ["BETX", "ALFX", "MUX", "BETY", "ALFY", "MUY"]
_DISPERSION = ["DX", "DPX", "DY", "DPY"]
_PTC_NAMES = {"MU1": "MUX", "MU2": "MUY"} | {f"DISP{i}": n for i, n in enumerate(_DISPERSION, 1)}
# Zero throughout an uncoupled line: MAD-X's coupling matrix, and the cross terms of β.
_COUPLING = ["R11", "R12", "R21", "R22", "BETA12", "BETA21", "BETX2", "BETY1"]
# Likewise in the header. MAD-X takes that phase from a sum over all places with any coupling,
# even that which rounding leaves in a vertical bend.
_COUPLING_HEADERS = ["DQMIN", "DQMIN_PHASE", "BETA12MAX", "BETA21MAX"]
_STRENGTHS = ["KSI", "K1SL", "K1L", "TILT"]
_ZERO = 1e-7
_AGREEMENT = 0.01  # of matrices from two sets of columns, which may have been rounded


@dataclass(frozen=True, eq=False)
class _Table:
    frame: Any
    headers: dict[str, Any]
    origin: str

    def columns(self, names: list[str]) -> Floats:
        """(n, len(names)), with zeros for the columns that are absent."""
        return finite_columns(self.frame.reindex(columns=names, fill_value=0.0), self.origin)

    def header(self, name: str) -> float:
        value = self.headers.get(name)
        return float(value) if isinstance(value, int | float | np.number) else 0.0

    @cached_property
    def positions(self) -> Floats | None:
        return self.columns(["S"])[:, 0] if "S" in self.frame else None

    @cached_property
    def lacking(self) -> list[str]:
        """The columns that matrices from Twiss values would need. PTC leaves some at zero."""
        pairs = (_DISPERSION[:2], _DISPERSION[2:])
        needed = _TWISS + [slope for size, slope in pairs if size in self.frame]
        missing = [name for name in needed if name not in self.frame]
        if not missing and self.positions is not None and np.ptp(self.positions):
            return [name for name in ("MUX", "MUY") if not self.columns([name]).any()]
        return missing


def read_tfs(path: Path, gamma: float) -> Lattice:
    """A Twiss table, checked against itself. `gamma` is the beam's."""
    table, writer = _load(path)
    names = [str(name) for name in table.frame["NAME"]]
    dispersion, positions = table.columns(_DISPERSION), table.positions
    notes: list[str] = []
    matrices = _transfer_matrices(table)
    if matrices is None:
        matrices = _from_twiss(table, notes)
        if positions is not None and positions[0] > _ZERO:
            notes.append(
                f"{path.name} has no row for the start of its line, so unless [lattice] names a "
                f"start, the beam is given at {names[0]}."
            )
        positions = None if positions is None else positions - positions[0]
    elif not table.columns(["RE66"]).any() and not matrices[:, :4, 5].any():
        notes.append(f"{path.name} has only the transverse planes, so its bends disperse nothing.")
    own_gamma = table.header("GAMMA") if table.header("GAMMA") > 1 else gamma
    beta = math.sqrt(1 - own_gamma**-2)
    if writer == "Xsuite" or (writer == "PTC" and _is_per_delta(table, matrices, positions, beta)):
        beta = 1.0
    matrices = rescaled(matrices, beta, 1 / beta)
    has_slip = beta < 1 and matrices[:, 4, 5].any()
    matrices = with_slip(matrices, positions, gamma**-2 - has_slip * own_gamma**-2)
    elements = elements_between(matrices, positions, str(path))
    if table.headers.get("VALUES_AT", "entry" if writer == "Xsuite" else "") == "entry":
        names = ["", *names[:-1]]
    start = np.linalg.solve(matrices[0, :4, :4], beta * dispersion[0] - matrices[0, :4, 5])
    start[np.abs(start) < _ZERO * (1 + np.abs(dispersion[0]).max())] = 0
    is_stated = any(name in table.frame for name in _DISPERSION)
    return Lattice(str(path), names, elements, start * is_stated, notes=tuple(notes))


def _load(path: Path) -> tuple[_Table, str]:
    """The table with MAD-X's names for its columns, and the code that wrote it."""
    with needs_extra("tomography"):
        import tfs  # with pandas, half a second that other optics do not need

    try:
        frame = tfs.read(path).rename(columns=str.upper)
    except Exception as error:  # the library raises many kinds on a damaged file
        raise ValueError(f"{path} is not a readable TFS table: {error}") from None
    headers = {name.upper(): value for name, value in frame.headers.items()}
    if "R66" in frame:
        raise ValueError(
            f"{path} is a sector map, which does not say whether its matrices are per segment or "
            "cumulative; give the Twiss table instead"
        )
    if "NAME" not in frame or frame.empty or frame.columns.has_duplicates:
        raise ValueError(f"{path} needs a NAME column, no column twice, and at least one row")
    writer = "Xsuite" if {"XTRACK_VERSION", "__CLASS__"} & set(headers) else "MAD-X"
    filled = {own: name for own, name in _PTC_NAMES.items() if own in frame and frame[own].any()}
    if str(headers.get("NAME")).upper() == "PTC_TWISS" or filled:
        # PTC leaves MAD-X's own columns for the phases and the dispersion at zero.
        writer, used = "PTC", {own: name for own, name in _PTC_NAMES.items() if own in frame}
        frame = frame.drop(columns=list(_PTC_NAMES.values()), errors="ignore").rename(columns=used)
    return _Table(frame, headers, str(path)), writer


def _transfer_matrices(table: _Table) -> Floats | None:
    """The columns RE, in the writer's coordinates, if they lead from the start to each row."""
    matrices = table.columns(_MATRIX).reshape(-1, 6, 6).copy()
    transverse = matrices[:, :4, :4]
    if not transverse.any():
        return None  # the columns are absent, or were selected without RMATRIX
    if not set(_MATRIX[:24]) <= set(table.frame) or _are_one_turn_maps(table, transverse):
        return None
    for index in (4, 5):  # PTC's ICASE = 4 and 5 leave these out, and users may
        matrices[matrices[:, index, index] == 0, index, index] = 1
    if not table.lacking and not _is_coupled(table) and abs(np.linalg.det(transverse[0])) > _ZERO:
        expected = _from_twiss(table, [])[:, :4, :4]
        error = np.abs(transverse @ np.linalg.inv(transverse[0]) - expected).max(axis=(1, 2))
        if (wrong := error > _AGREEMENT * np.abs(expected).max(axis=(1, 2))).any():
            raise ValueError(
                f"{table.origin}: at {table.frame['NAME'].iloc[wrong.argmax()]}, RE11 ... RE66 "
                "contradict the Twiss columns; write the table anew, with one set or the other"
            )
    name = str(table.frame["NAME"].iloc[0])
    if name.upper().endswith("$START") and np.abs(transverse[0] - np.eye(4)).max() > _AGREEMENT:
        raise ValueError(f"{table.origin}: RE11 ... RE66 are not the identity at the start, {name}")
    return matrices


def _are_one_turn_maps(table: _Table, matrices: Floats) -> bool:
    """A periodic TWISS gives the map around the ring from each row. All have the same trace."""
    traces = np.trace(matrices, axis1=1, axis2=2)
    tunes = sum(2 * math.cos(math.tau * table.header(name)) for name in ("Q1", "Q2"))
    is_spread = np.ptp(matrices, axis=0).max() > _AGREEMENT
    is_same = np.ptp(traces) < 1e-5 and (is_spread or abs(traces[0] - tunes) < 1e-5)
    return bool(is_same and traces[0] < 4 - 1e-5)


def _is_coupled(table: _Table) -> bool:
    """By the best evidence that the table holds."""
    matrices, names = table.columns(_MATRIX).reshape(-1, 6, 6), set(table.frame)
    signs = [table.columns(_COUPLING), matrices[:, :2, 2:4], matrices[:, 2:4, :2]]
    if not names & set(_COUPLING) and not matrices.any():
        solenoid, skew, upright, tilt = table.columns(_STRENGTHS).T
        signs += [solenoid, skew, upright * np.sin(2 * tilt)]
        horizontal, vertical = (table.columns([name]).any() for name in ("DX", "DY"))
        if not set(_STRENGTHS) <= names and (horizontal or not vertical):
            signs.append(np.array([table.header(name) for name in _COUPLING_HEADERS]))
    return any(np.abs(sign).max() > _ZERO for sign in signs)


def _from_twiss(table: _Table, notes: list[str]) -> Floats:
    """Matrices from the first row, W(s)·Rotation(μ)·W(0)⁻¹ with the normalising matrices W."""
    coupled = _is_coupled(table)
    if coupled and "W_MATRIX" not in table.frame:
        raise ValueError(
            f"{table.origin} is coupled, or has tilted magnets; run TWISS with initial conditions "
            "and RMATRIX, and keep RE11 ... RE66 (from Xsuite, keep W_matrix)"
        )
    if table.lacking:
        raise ValueError(
            f"{table.origin} lacks the columns {', '.join(table.lacking)} (from PTC, MU1 and MU2), "
            "and has no full set RE11 ... RE66 from the start of a line"
        )
    if not {*_COUPLING, *_COUPLING_HEADERS[1:], "KSI", "RE13"} & {*table.frame, *table.headers}:
        notes.append(
            f"{Path(table.origin).name} does not say whether its line couples x and y, and is "
            "taken not to."
        )
    twiss, dispersion = table.columns(_TWISS), table.columns(_DISPERSION)
    if twiss[:, [0, 3]].min() <= 0:
        raise ValueError(f"{table.origin}: BETX and BETY must be positive")
    normalising, rotation = np.zeros((2, len(twiss), 4, 4))
    for plane, block in enumerate((slice(0, 2), slice(2, 4))):
        beta, alpha, tune = twiss[:, 3 * plane : 3 * plane + 3].T
        cos, sin = np.cos(math.tau * tune), np.sin(math.tau * tune)
        rotation[:, block, block] = np.transpose([[cos, sin], [-sin, cos]], (2, 0, 1))
        root = [[beta, 0 * beta], [-alpha, 1 + 0 * beta]] / np.sqrt(beta)
        normalising[:, block, block] = np.transpose(root, (2, 0, 1))
    if coupled:
        try:
            normalising = np.array(list(map(json.loads, table.frame["W_MATRIX"])), float)[:, :4, :4]
        except (ValueError, TypeError, IndexError):
            raise ValueError(f"{table.origin}: W_MATRIX does not hold 6×6 matrices") from None
    matrices = np.tile(np.eye(6), (len(twiss), 1, 1))
    matrices[:, :4, :4] = normalising @ rotation @ np.linalg.inv(normalising[0] @ rotation[0])
    matrices[:, :4, 5] = dispersion - matrices[:, :4, :4] @ dispersion[0]
    return matrices


def _is_per_delta(table: _Table, matrices: Floats, positions: Floats | None, beta: float) -> bool:
    """Whether PTC ran with time=false, which its header does not say."""
    if beta > 1 - _AGREEMENT or not (table.columns(_DISPERSION).any() or matrices[:, :4, 5].any()):
        return False  # it makes no difference
    pieces: list[Element] = elements_between(matrices, positions, table.origin)
    straight = [one for one in pieces if one.length and np.abs(one.matrix[:4, 5]).max() < 1e-5]
    if straight and table.columns(["RE56"]).any():
        # Faster particles get ahead in time, but their path is no shorter.
        longest = max(straight, key=lambda one: one.length or 0)
        return bool(longest.matrix[4, 5] < (beta**-2 - 1) / 2 * (longest.length or 0))
    for one in pieces:
        if one.length and one not in straight and one.lumping < 0.1 and one.logarithm is not None:
            # Whatever its edges and gradient, a bend's focusing in x and y adds up to 1/ρ².
            angle = np.hypot(*one.logarithm[[1, 3], 5])
            focusing = -one.length * (one.logarithm[1, 0] + one.logarithm[3, 2])
            if focusing > 0:
                return bool(angle**2 * beta < focusing)
    raise ValueError(
        f"{table.origin} does not show whether PTC ran with time=true or false, which changes its "
        "dispersion; write every element, with RMATRIX and RE11 ... RE66"
    )
