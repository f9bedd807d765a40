"""Σw and Σw² of polar blocks on a uniform mesh, in one to four dimensions."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats
from ..jit import kernel
from ..mesh.scatter import BLOCK, new_block, new_sums, place, row_shares, scatter, unpacked
from ..mesh.vectors import add_to
from .particles import WEIGHT


class Binning(NamedTuple):
    """A mesh over some rows of a polar block. Each field has one entry an axis.

    Particles are shared linearly along the first and the last axis, and go to the nearest node
    along the others. Those outside are left out.
    """

    rows: NDArray[np.intp]
    lows: Floats  # the first node
    steps: Floats  # in one unit of the coordinate
    shape: NDArray[np.intp]

    def new_sums(self) -> Floats:
        return new_sums(math.prod(self.shape[:-1].tolist()), int(self.shape[-1]))

    def add(self, sums: Floats, block: Floats) -> None:
        if len(self.rows) == 1:
            _bin_line(block[self.rows[0]], block[WEIGHT], self.lows[0], self.steps[0], sums)
        else:
            _bin(*self, block, sums)

    def totals(self, sums: Floats) -> Floats:
        """Σw and Σw² at the nodes, (2, *shape)."""
        if len(self.shape) == 1:
            return unpacked(sums)[:, 0]
        return np.moveaxis(unpacked(sums).reshape(2, *self.shape[1:-1], self.shape[0], -1), -2, 1)


def ring_areas(nodes: int) -> Floats:
    """∫ r dr under each node's share of linear binning, in steps."""
    return np.maximum(np.arange(nodes), 1 / 6)


@kernel
def _bin_line(values: Floats, weights: Floats, low: float, steps: float, sums: Floats) -> None:
    """The same as `_bin` for a single axis, in half the time."""
    for k in range(len(values)):
        column = (values[k] - low) * steps
        if 0 <= column <= sums.shape[1] - 1.0:
            node = np.floor(column)
            add_to(sums, np.intp(node) * sums.shape[2], row_shares(column - node, weights[k]))


@kernel
def _bin(
    rows: NDArray[np.intp],
    lows: Floats,
    steps: Floats,
    shape: NDArray[np.intp],
    block: Floats,
    sums: Floats,
) -> None:
    """The columns of `sums` are the last axis. Its rows are the middle axes, then the first."""
    scratch, layers, last = new_block(), np.zeros(BLOCK), len(rows) - 1
    row_low, row_steps, last_row = lows[0], steps[0], shape[0] - 1.0
    column_low, column_steps, last_column = lows[last], steps[last], shape[last] - 1.0
    for start in range(0, block.shape[1], BLOCK):
        part = slice(start, start + BLOCK)
        firsts, lasts, weights = block[rows[0]][part], block[rows[last]][part], block[WEIGHT][part]
        for axis in range(1, last):
            values = block[rows[axis]][part]
            for k in range(len(weights)):
                node = np.rint((values[k] - lows[axis]) * steps[axis])
                layer = node + (layers[k] * shape[axis] if axis > 1 else 0.0)
                layers[k] = layer if 0 <= node < shape[axis] else np.nan
        for k in range(len(weights)):
            row, column = (firsts[k] - row_low) * row_steps, (lasts[k] - column_low) * column_steps
            inside = (layers[k] >= 0) & (row <= last_row) & (column >= 0) & (column <= last_column)
            row += layers[k] * (last_row + 1)
            place(scratch, k, sums, row, column, weights[k] if inside else 0.0)
        scatter(scratch, len(weights), sums, (firsts,))
