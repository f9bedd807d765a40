"""Particles on a regular lattice, each of which stands for the whole of its cell.

To an estimator a lattice is the strongest of waves. So each particle is replaced by several that
are spread over its cell, which leaves the density that the lattice was meant to have.
"""

import math
from collections.abc import Iterator

import numpy as np

from ..arrays import Floats
from ..mesh.lattices import GOLDEN, cell_edges, even_picks, regular_layers
from .particles import PILOT_SIZE, Columns, Source

Cells = dict[str, tuple[Floats, Floats]]  # the `cell_edges` along some of r, x, y and z

_LEAST_SHARING = 4  # particles of the sample in a layer
# From one replacement to the next, in cells. Irrational strides fill a cell evenly.
_STRIDES = {"r": math.sqrt(2), "x": math.sqrt(2), "y": math.sqrt(3), "z": GOLDEN}
_ENOUGH = 2**20  # particles after the replacement, so that they add little noise


def filled_cells(source: Source) -> Source:
    """The source with its lattice filled, or itself if its particles lie on none."""
    source.pilot  # noqa: B018 (it names what is wrong with the sample)
    picks = even_picks(len(source.sample["x"]), PILOT_SIZE)
    sample = {name: column[picks] for name, column in source.sample.items()}
    if not (cells := _cells(sample)):
        return source
    # This pass only checks the particles as given.
    source.accumulate(lambda: np.zeros(1), lambda sums, block: None)
    # Copies would repeat the noise of any coordinate that is not on the lattice.
    whole = "xp" not in sample and ("z" in cells or "z" not in sample) and set(cells) != {"z"}
    copies = math.ceil(_ENOUGH / source.count) if whole else 1
    slope = 0j  # the beam's mean divergence and spin, which a moved particle must follow
    if "xp" in sample and (position := sample["x"] + 1j * sample["y"]).any():
        slope = np.vdot(position, sample["xp"] + 1j * sample["yp"]) / np.vdot(position, position)

    def chunks() -> Iterator[Columns]:
        random = np.random.default_rng(0)
        return (_filled(chunk, cells, copies, slope, random) for chunk in source.chunks())

    sample = _filled(source.pilot_columns, cells, copies, slope, np.random.default_rng(0))
    return Source(source.count * copies, sample, chunks)


def _cells(sample: Columns) -> Cells:
    """The cells along z, and along r or else x and y."""
    cells: Cells = {}
    for name in ("z", "r", "x", "y"):
        if name != "r" and name not in sample:
            continue
        if (layers := regular_layers(_coordinate(sample, name), _LEAST_SHARING)) is not None:
            cells[name] = cell_edges(layers, radial=name == "r")
        if "r" in cells:
            break
    return cells


def _coordinate(columns: Columns, name: str) -> Floats:
    return np.sqrt(columns["x"] ** 2.0 + columns["y"] ** 2.0) if name == "r" else columns[name]


def _filled(
    columns: Columns, cells: Cells, copies: int, slope: complex, random: np.random.Generator
) -> Columns:
    """So many copies of each particle, at places that are spread evenly over its cell."""
    moved = {name: np.repeat(column, copies) for name, column in columns.items()}
    x, y = moved["x"], moved["y"]
    for name, (low, high) in cells.items():
        values = _coordinate(columns, name)
        cell = np.searchsorted(high, values).clip(max=len(high) - 1)
        inside = (low[cell] <= values) & (values <= high[cell])
        start, end = (np.where(inside, edge[cell], values)[:, None] for edge in (low, high))
        shares = (random.random((len(values), 1)) + _STRIDES[name] * np.arange(copies)) % 1
        if name == "r":  # evenly in area
            r = np.sqrt(start**2 + shares * (end**2 - start**2))
            angle = np.arctan2(columns["y"], columns["x"])[:, None]
            moved["x"], moved["y"] = (r * np.cos(angle)).ravel(), (r * np.sin(angle)).ravel()
        else:
            moved[name] = (start + shares * (end - start)).ravel()
    if slope:
        change = slope * (moved["x"] - x + 1j * (moved["y"] - y))
        moved["xp"], moved["yp"] = moved["xp"] + change.real, moved["yp"] + change.imag
    return moved
