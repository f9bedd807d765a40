"""The SDDS files of elegant's `matrix_output`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...arrays import Floats
from ...beamline import Beamline, Element
from ...extras import needs_extra
from .lattice import Lattice, elements_between, finite_columns, rescaled, with_slip

_MATRIX = [f"R{row}{column}" for row in range(1, 7) for column in range(1, 7)]
_TOLERANCE = 1e-3  # m, between a path length and a difference of positions


def read_sdds(path: Path, gamma: float) -> list[Lattice]:
    """Each page of a file with cumulative or individual matrices. `gamma` is the beam's."""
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
    if not pages or any(page.empty or not {"ElementName", *_MATRIX} <= set(page) for page in pages):
        raise ValueError(f"{path} lacks ElementName or R11 ... R66; write it with matrix_output")
    return [
        Lattice(
            str(path),
            [str(name) for name in page["ElementName"]],
            _elements(page, gamma, str(path)),
            step=str(step) if len(pages) > 1 else None,
        )
        for step, page in zip(steps, pages, strict=True)
    ]


def _elements(page: Any, gamma: float, origin: str) -> list[Element]:
    # Elegant's fifth coordinate is the path length, which grows towards the tail.
    matrices = rescaled(finite_columns(page[_MATRIX], origin).reshape(-1, 6, 6), -1, 1)
    is_individual, positions = "MaxError0" in page, None  # columns of individual_matrices=1 alone
    if {"s", "C5"} <= set(page):
        s, path = finite_columns(page[["s", "C5"]], origin).T
        lengths = np.diff(s, prepend=0)
        # The row _BEG_ stands at the start of the beam line, even where start_from names another.
        first = int(page["ElementName"].iloc[0] == "_BEG_" and len(page) > 1)
        lengths[:first] = 0
        lengths[first] = min(lengths[first], path[first] or abs(matrices[first, 0, 1]))
        positions = np.cumsum(lengths)
        # Before those columns came, only the path length told: it adds up in a cumulative file.
        own, summed = (
            np.sum(np.abs(one - lengths) < _TOLERANCE) for one in (path, np.diff(path, prepend=0))
        )
        is_individual |= own > summed
        if is_individual and _has_gaps(page, lengths - path):
            raise ValueError(
                f"{origin} has matrices of only some elements; set individual_matrices=0"
            )
    if is_individual:
        matrices = Beamline(tuple(Element(one, None) for one in matrices)).matrices[1:]
    return elements_between(with_slip(matrices, positions, gamma**-2), positions, origin)


def _has_gaps(page: Any, unexplained: Floats) -> bool:
    """Whether rows lie further apart than their paths are long, as after SDDS_output_match."""
    kinds = page.get("ElementType", [""] * len(page))
    # The C5 of these two is whatever the user typed.
    return bool(np.any((unexplained > _TOLERANCE) & ~np.isin(kinds, ["EMATRIX", "MALIGN"])))
