"""Transfer matrices from the tables of MAD-X and elegant.

Matrices act on (x, x′, y, y′, z, δ), with δ = Δp/p and the head of the bunch at z > 0.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from ..arrays import Floats
from ..extras import needs_extra
from .schema import suggest

_INDICES = [f"{row}{column}" for row in range(1, 7) for column in range(1, 7)]
_TWISS = ["BETX", "ALFX", "MUX", "BETY", "ALFY", "MUY"]
_DISPERSION = ["DX", "DPX", "DY", "DPY"]


@dataclass(frozen=True, eq=False)
class Beamline:
    """The elements of one table, in order."""

    origin: str
    names: list[str]
    matrices: Floats  # (n, 6, 6), from the start of the table to each element's exit
    dispersion: Floats | None = None  # (n, 4), per δ, if the table states it
    step: str | None = None  # of a page, if the file has several

    def index(self, name: str) -> int:
        """The row of the only element of that name."""
        rows = [i for i, other in enumerate(self.names) if other.casefold() == name.casefold()]
        if not rows:
            raise ValueError(f"{self.origin} has no element {name}; {suggest(name, self.names)}")
        if len(rows) > 1:
            raise ValueError(f"{self.origin} has {len(rows)} elements called {name}; rename one")
        return rows[0]


def read_tfs(path: Path, beam_beta: float) -> Beamline:
    """A Twiss table. `beam_beta` = v/c stands in if the table does not state its energy."""
    with needs_extra("tomography"):
        import tfs  # with pandas, half a second that other optics do not need

    try:
        frame = tfs.read(path).rename(columns=str.upper)
        gamma = float({key.upper(): value for key, value in frame.headers.items()}.get("GAMMA", 0))
    except Exception as error:  # the library raises many kinds on a damaged file
        raise ValueError(f"{path} is not a readable TFS table: {error}") from None
    if "R66" in frame:
        raise ValueError(
            f"{path} is a sector map, which does not say whether its matrices are per segment or "
            "cumulative; give the Twiss table instead"
        )
    if "NAME" not in frame or frame.empty:
        raise ValueError(f"{path} needs a NAME column and at least one row")

    def columns(names: list[str]) -> Floats:
        """Absent columns are zero."""
        return _finite(frame.reindex(columns=names, fill_value=0.0), str(path))

    # MAD-X's last coordinates are -cΔt and pt = ΔE/pc, so z = β·t and pt = β·δ.
    beta = math.sqrt(1 - gamma**-2) if gamma > 1 else beam_beta
    dispersion = beta * columns(_DISPERSION)
    matrices = columns([f"RE{index}" for index in _INDICES]).reshape(-1, 6, 6)
    if np.all(np.abs(np.linalg.det(matrices)) > 1e-9):
        to_madx = np.array([1, 1, 1, 1, 1 / beta, beta])
        matrices = matrices * to_madx / to_madx[:, None]
    elif np.abs(columns(["R11", "R12", "R21", "R22"])).max() > 1e-9:
        raise ValueError(f"{path} is coupled; run TWISS with RMATRIX and keep RE11 ... RE66")
    elif missing := [name for name in _TWISS if name not in frame] + [
        slope
        for size, slope in (("DX", "DPX"), ("DY", "DPY"))
        if size in frame and slope not in frame
    ]:
        raise ValueError(f"{path} lacks the columns {', '.join(missing)}")
    elif columns(["BETX", "BETY"]).min() <= 0:
        raise ValueError(f"{path}: BETX and BETY must be positive")
    else:
        matrices = _from_twiss(columns(_TWISS), dispersion)
    return Beamline(str(path), [str(name) for name in frame["NAME"]], matrices, dispersion)


def _from_twiss(twiss: Floats, dispersion: Floats) -> Floats:
    """Matrices from (β, α, μ/2π) of x and y, (n, 6), and the dispersion per δ, (n, 4)."""
    matrices = np.tile(np.eye(6), (len(twiss), 1, 1))
    for plane in range(2):
        beta, alpha, tune = twiss[:, 3 * plane : 3 * plane + 3].T
        cos, sin = np.cos(2 * np.pi * tune), np.sin(2 * np.pi * tune)
        from_normalised = np.array(
            [[beta * cos, beta * sin], [-alpha * cos - sin, cos - alpha * sin]]
        ).transpose(2, 0, 1) / np.sqrt(beta[:, None, None])
        block = slice(2 * plane, 2 * plane + 2)
        matrices[:, block, block] = from_normalised @ np.linalg.inv(from_normalised[0])
    transverse = matrices[:, :4, :4]
    matrices[:, :4, 5] = dispersion - transverse @ dispersion[0]
    return matrices


def read_sdds(path: Path) -> list[Beamline]:
    """Each page of a file from elegant's matrix_output, cumulative or individual."""
    with needs_extra("tomography"):
        import pysdds

    try:
        content = pysdds.read(path)
        pages = [content.columns_to_df(page) for page in range(content.n_pages)]
        steps: Sequence[int] = next((p.data for p in content.parameters if p.name == "Step"), [])
    except Exception as error:  # the library raises many kinds on a damaged file
        raise ValueError(f"{path} is not a readable SDDS file: {error}") from None
    if len(set(steps)) != len(pages):
        steps = range(1, len(pages) + 1)
    needed = ["ElementName", *(f"R{index}" for index in _INDICES)]
    if not pages or any(page.empty or not set(needed) <= set(page) for page in pages):
        raise ValueError(f"{path} lacks ElementName or R11 ... R66; write it with matrix_output")
    lines = []
    for step, page in zip(steps, pages, strict=True):
        matrices = _finite(page[needed[1:]], str(path)).reshape(-1, 6, 6)
        if _is_individual(page, str(path)):
            matrices = np.array(list(accumulate(matrices, lambda total, one: one @ total)))
        to_elegant = np.array([1, 1, 1, 1, -1, 1])  # its path length grows towards the tail
        lines.append(
            Beamline(
                str(path),
                [str(name) for name in page["ElementName"]],
                matrices * to_elegant / to_elegant[:, None],
                step=str(step) if len(pages) > 1 else None,
            )
        )
    return lines


def _is_individual(page: Any, origin: str) -> bool:
    """Whether each matrix spans one element. Its path length C5 then does not add up."""
    if not {"s", "C5"} <= set(page):
        return "MaxError0" in page
    s, length = _finite(page[["s", "C5"]], origin).T
    tolerance = 1e-3 * max(np.abs(s).max(), 1.0)
    if "MaxError0" not in page and np.all(np.abs(np.diff(length - s)) < tolerance):
        return False
    if np.any(np.abs(length - np.diff(s, prepend=s[0] - length[0])) > tolerance):
        raise ValueError(f"{origin} has matrices of only some elements; set individual_matrices=0")
    return True


def _finite(frame: Any, origin: str) -> Floats:
    try:
        values = frame.to_numpy(dtype=float)
    except (ValueError, TypeError):
        raise ValueError(f"{origin} has text where its optics should be numbers") from None
    if len(bad := np.argwhere(~np.isfinite(values))):
        row, column = bad[0]
        raise ValueError(f"{origin}: {frame.columns[column]} is missing in row {row + 1}")
    return values
