"""A line with named rows, as lattice codes and tables of elements give it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...arrays import Floats
from ...beamline import Beamline, Element
from ..schema import suggest
from ..tables import LARGEST


@dataclass(frozen=True, eq=False)
class Lattice:
    """Each row is the exit of the element of that index."""

    origin: str  # for errors
    names: Sequence[str]
    elements: Sequence[Element]
    dispersion: Floats | None = None  # at the start, per δ, (4,), if the table states it
    step: str | None = None  # if the file holds a line for each of several
    notes: tuple[str, ...] = ()  # what the table leaves open, in sentences for the report

    def row(self, name: str) -> int:
        """The row of the only element of that name."""
        rows = [i for i, other in enumerate(self.names) if other.casefold() == name.casefold()]
        if not rows:
            known = suggest(name, filter(None, self.names))
            raise ValueError(f"{self.origin} has no element {name}; {known}")
        if len(rows) > 1:
            raise ValueError(f"{self.origin} has {len(rows)} elements called {name}; rename one")
        return rows[0]

    def between(self, start: int, end: int) -> Beamline:
        """From one row to another, which may lie upstream. Row −1 is the lattice's own start."""
        if end >= start:
            return Beamline(tuple(self.elements[start + 1 : end + 1]))
        return Beamline(tuple(one.reversed() for one in self.elements[end + 1 : start + 1][::-1]))


def elements_between(matrices: Floats, positions: Floats | None, origin: str) -> list[Element]:
    """The elements of a table of cumulative matrices, (n, 6, 6), at distances from its start, m."""
    if (singular := ~(np.abs(np.linalg.det(matrices)) > 1e-12)).any():
        raise ValueError(f"{origin}: the matrix in row {singular.argmax() + 1} is singular")
    pieces = matrices @ np.linalg.inv([np.eye(6), *matrices[:-1]])
    if positions is None or (np.diff(positions, prepend=0) < -1e-6).any():
        return [Element(piece, None) for piece in pieces]
    lengths = np.diff(positions, prepend=0)
    return list(map(Element, pieces, np.where(lengths > 1e-9, lengths, 0.0).tolist()))


def rescaled(matrices: Floats, z: float, delta: float) -> Floats:
    """Matrices in our coordinates, from a code whose last two are z/`z` and δ/`delta`."""
    scales = np.array([1, 1, 1, 1, z, delta])
    return matrices * scales[:, None] / scales


def with_slip(matrices: Floats, positions: Floats | None, slip: float) -> Floats:
    """Cumulative matrices in which z also gains `slip`·δ in each metre: 1/γ² for a path length."""
    matrices = matrices.copy()
    if positions is not None:
        gains = slip * np.diff(positions, prepend=0)[:, None] * matrices[:, 5]
        matrices[:, 4] += np.cumsum(gains, axis=0)
    return matrices


def finite_columns(frame: Any, origin: str) -> Floats:
    """The numbers of a pandas frame, none of them missing."""
    try:
        values = frame.to_numpy(dtype=float)
    except (ValueError, TypeError):
        raise ValueError(f"{origin} has text where its optics should be numbers") from None
    if len(bad := np.argwhere(~(np.abs(values) < LARGEST))):
        row, column = bad[0]
        raise ValueError(f"{origin}: {frame.columns[column]} is missing in row {row + 1}")
    return values
