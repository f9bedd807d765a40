"""Particles on a regular lattice, each of which stands for the whole of its cell.

To an estimator a lattice is the strongest of waves. So each particle is replaced by several that
are spread over its cell, which leaves the density that the lattice was meant to have.
"""

import math
from collections.abc import Iterator

import numpy as np

from ..arrays import Floats
from .particles import Columns, R, Source, Z

_ROUNDING = 1e-4  # of the interquartile range: closer values are one level of the lattice
_FEWEST_LEVELS, _FEWEST_REPEATS = 5, 4
_REGULAR = 0.2  # the median change of the logarithm from one spacing to the next, at most
# From one replacement to the next, in cells. Irrational strides fill a cell evenly.
_STRIDES = {"r": math.sqrt(2), "x": math.sqrt(2), "y": math.sqrt(3), "z": (1 + math.sqrt(5)) / 2}
_ENOUGH = 2**20  # particles after the replacement, so that they add little noise


def filled_cells(source: Source) -> Source:
    """The source with its lattice filled, or itself if its particles lie on none."""
    pilot, sample = source.pilot, source.pilot_columns
    found = {"r": _cells(pilot[R], radial=True), "z": _cells(pilot[Z])}
    if found["r"] is None and (across := _cells(sample["x"])) is not None:
        found |= {"x": across, "y": _cells(sample["y"])}
    cells = {name: edges for name, edges in found.items() if edges is not None}
    if not cells:
        return source
    source.accumulate(lambda: np.zeros(1), lambda sums, block: None)  # names any bad value
    # Copies would repeat the noise of any coordinate that is not on the lattice.
    whole = "xp" not in sample and ("z" in cells or "z" not in sample) and set(cells) != {"z"}
    copies = math.ceil(_ENOUGH / source.count) if whole else 1
    slope = 0j  # the beam's mean divergence and spin, which a moved particle must follow
    if "xp" in sample and (position := sample["x"] + 1j * sample["y"]).any():
        slope = np.vdot(position, sample["xp"] + 1j * sample["yp"]) / np.vdot(position, position)

    def filled(columns: Columns, random: np.random.Generator) -> Columns:
        moved = {name: np.repeat(column, copies) for name, column in columns.items()}
        for name, (low, high) in cells.items():
            values = np.hypot(columns["x"], columns["y"]) if name == "r" else columns[name]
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
            shift = (
                moved["x"] + 1j * moved["y"] - np.repeat(columns["x"] + 1j * columns["y"], copies)
            )
            change = slope * shift
            moved["xp"], moved["yp"] = moved["xp"] + change.real, moved["yp"] + change.imag
        return moved

    if copies > 1:
        return Source.of(**filled(_joined(source), np.random.default_rng(0)))

    def chunks() -> Iterator[Columns]:
        random = np.random.default_rng(0)
        return (filled(chunk, random) for chunk in source.chunks())

    return Source(source.count, filled(sample, np.random.default_rng(0)), chunks)


def _joined(source: Source) -> Columns:
    chunks = list(source.chunks())
    return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}


def _cells(values: Floats, radial: bool = False) -> tuple[Floats, Floats] | None:
    """The lower and upper edges of the cells, if the values repeat at regular spacings."""
    values = np.sort(values).astype(float, copy=False)
    # The quartiles, since one far stray must not make everything else look like rounding.
    spread = values[3 * len(values) // 4] - values[len(values) // 4]
    levels = values[np.append(True, np.diff(values) > _ROUNDING * spread)]
    if not _FEWEST_LEVELS <= len(levels) <= len(values) / _FEWEST_REPEATS:
        return None
    gaps = np.diff(levels)
    if np.median(np.abs(np.diff(np.log(gaps)))) > _REGULAR:
        return None
    # A gap that is much wider than the next is empty space, as are the two ends.
    gaps = np.concatenate([[np.inf], gaps, [np.inf]])
    below, above = gaps[:-1], gaps[1:]
    low = levels - np.where(below > 1.9 * above, above, below) / 2
    high = levels + np.where(above > 1.9 * below, below, above) / 2
    if radial and low[0] < above[0]:
        low[0] = 0
    return low, high
