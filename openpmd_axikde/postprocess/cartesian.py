"""The deposit's estimator for densities along a line or in a plane."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..arrays import Floats
from ..deposition import Depositor
from ..grid import Grid
from .extent import Span, outside


class CartesianDeposit:
    """A density on one or two axes. The first is the r–z mesh's z, and the second its r."""

    def __init__(self, mesh: Sequence[Span]) -> None:
        self._mesh = mesh
        rows = mesh[1].points if len(mesh) > 1 else 2
        grid = Grid(1.0, mesh[0].low, mesh[0].high, rows, mesh[0].points)
        self._step = Depositor(grid, bandwidth="snapshot")
        self.count = self.outside_count = 0
        self.total = self.outside_total = 0.0

    def add(self, columns: Sequence[Floats], q: Floats) -> None:
        """Bin the amounts q, (n,), at these coordinates, each (n,)."""
        if len(left_out := outside(columns, self._mesh)):
            self.outside_count += len(left_out)
            self.outside_total += q[left_out].sum()
            q, *columns = (np.delete(each, left_out) for each in (q, *columns))
        self.count += len(q)
        self.total += q.sum()
        if len(columns) == 1:
            self._step.add(0.0, None, columns[0], q)
            return
        low, high, _ = self._mesh[1]
        r = (columns[1] - low) * (1 / (high - low))
        # A ring's volume grows with r, and so must its charge for the density to be Cartesian.
        self._step.add(r, None, columns[0], q * r)

    def finish(self) -> Floats:
        """The amount per unit of each coordinate, with one dimension for each."""
        rho, grid = self._step.finish(), self._step.grid
        values = rho.T if len(self._mesh) > 1 else grid.areas @ rho
        integral: Any = values
        for span in self._mesh:
            integral = np.trapezoid(integral, dx=span.step, axis=0)
        return values * (self.total / integral if integral else 0.0)
