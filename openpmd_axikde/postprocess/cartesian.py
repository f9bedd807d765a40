"""The deposit's estimator for densities along a line or in a plane."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..arrays import Floats
from ..deposition import Depositor
from ..grid import Grid
from .extent import Span


class CartesianDeposit:
    """A density on one or two axes. The first is the r–z mesh's z, and the second its r."""

    def __init__(self, mesh: Sequence[Span]) -> None:
        self._mesh = mesh
        rows = mesh[1].points if len(mesh) > 1 else 2
        self._step = Depositor(Grid(1.0, 0.0, 1.0, rows, mesh[0].points), bandwidth="auto")
        self.count = self.outside_count = 0
        self.total = self.outside_total = 0.0

    def add(self, columns: Sequence[Floats], q: Floats) -> None:
        """Bin the amounts q, (n,), at these coordinates, each (n,)."""
        pairs = zip(columns, self._mesh, strict=True)
        z, *r = unit = [(each - span.low) * (1 / (span.high - span.low)) for each, span in pairs]
        inside = np.all([(each >= 0) & (each <= 1) for each in unit], axis=0)
        kept, count = q * inside, int(np.count_nonzero(inside))
        self.count, self.outside_count = self.count + count, self.outside_count + len(q) - count
        self.total += kept.sum()
        self.outside_total += q.sum() - kept.sum()
        # A ring's volume grows with r, and so must its charge for the density to be Cartesian.
        self._step.add(r[0] if r else 0.0, None, z, kept * r[0] if r else kept)

    def finish(self) -> Floats:
        """The amount per unit of each coordinate, with one dimension for each."""
        rho, grid = self._step.finish(), self._step.grid
        values = rho.T if len(self._mesh) > 1 else grid.areas @ rho
        integral: Any = values
        for span in self._mesh:
            integral = np.trapezoid(integral, dx=span.step, axis=0)
        return values * (self.total / integral if integral else 0.0)
