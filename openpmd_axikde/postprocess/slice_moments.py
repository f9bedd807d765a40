"""The current and the moments of a bunch's slices, from sums over the cells of a fine mesh.

A slice is a run of cells with n = (Σw)²/Σw² ≥ 32 effective particles. Its covariances are taken
about a straight line along the bunch, so a chirp or a tilt adds nothing. Variances are multiplied
by n/(n − 2) and squared emittances by n²/((n − 2)(n − 3)), which removes their bias for a normal
distribution. The values of the slices are then smoothed along the bunch.
"""

import math
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from ..arrays import Floats
from ..beam import Beam
from ..beam.twiss import ellipse_area
from ..constants import c
from .extent import Span
from .line_density import smooth_line
from .regression import SliceSmoother

SLICE_VALUES = (
    *("mean_x", "mean_y", "sigma_x", "sigma_y", "emittance_x", "emittance_y"),
    *("kinetic_energy", "energy_spread"),
)

# A particle's vector u: 1, its place in the bunch, x, px/mc, y, py/mc and its kinetic energy.
_ONE, _S, _X, _UX, _Y, _UY, _ENERGY = range(7)
# The entries of Σ w·u·uᵀ that are needed.
_PAIRS = [
    *((_ONE, row) for row in range(7)),
    *((_S, row) for row in range(_S, 7)),
    *((row, row) for row in range(_X, 7)),
    *((_X, _UX), (_Y, _UY)),
]
_BLOCK = 2**14  # particles whose products stay in the processor's cache
_FEWEST = 32  # effective particles in a slice
_SLICES = 128  # a slice ends once it has this share of the bunch's weight or length
_FAINT = 1e-3  # of the peak current; below it, slices have no values


class Cells:
    """Sums over the particles between each two neighbouring points of a mesh along z or t.

    They are taken in NumPy, because numba's start alone takes longer for most bunches.
    """

    def __init__(self, along: str, sample: Beam, mesh: Sequence[Span]) -> None:
        self._along, self.span = along, mesh[0]
        # Sums about typical values keep the digits of small spreads.
        few = sample.select(slice(None, None, len(sample) // 15 + 1))
        self._typical = np.median(_phase_space(few), axis=1)
        # Rows: w·u·v for the `_PAIRS`, w², and q and q² with the shares of the upper point in each.
        self._sums = np.zeros((len(_PAIRS) + 5, self.span.points - 1))

    def add(self, beam: Beam, columns: Sequence[Floats], q: Floats) -> None:
        """Take particles on the mesh, with their places along it and their charges, each (n,)."""
        for start in range(0, len(beam), _BLOCK):
            part = slice(start, start + _BLOCK)
            self._add_block(beam.select(part), columns[0][part], q[part])
        if not np.isfinite(self._sums).all():
            beam.require_finite()

    def _add_block(self, beam: Beam, position: Floats, q: Floats) -> None:
        place = (position - self.span.low) * (1 / self.span.step)
        cell = np.minimum(place.astype(np.intp), self.span.points - 2)
        coordinates = _phase_space(beam)
        if self._along == "z":  # the current is q·vz per length
            q = q * beam.momenta[2] * c**2 / (coordinates[-1] + beam.mass * c**2)
        upper = q * (place - cell)
        u: list[Any] = [1.0, place, *map(np.subtract, coordinates, self._typical)]
        weighted = [beam.weight, *(beam.weight * each for each in u[1:])]
        products = (weighted[j] if i == _ONE else weighted[i] * u[j] for i, j in _PAIRS)
        rest = beam.weight**2, q, upper, q * q, q * upper
        for row, values in zip(self._sums, chain(products, rest), strict=True):
            row += np.bincount(cell, values, len(row))

    def current(self) -> Floats:
        """At the points, A."""
        whole, upper = self._sums[-4::2], self._sums[-3::2]
        sums, squares = np.pad(whole - upper, ((0, 0), (0, 1))) + np.pad(upper, ((0, 0), (1, 0)))
        return smooth_line(sums, squares.clip(0)) * math.copysign(1 / self.span.step, sums.sum())

    def slice_values(self, current: Floats) -> dict[str, Floats]:
        """The `SLICE_VALUES` at the points, NaN where the `current` is faint or particles few."""
        values = np.full((len(SLICE_VALUES), self.span.points), math.nan)
        # Each bunch has its own slices: between two of them, interpolation would invent values.
        filled = np.abs(current) > _FAINT * np.abs(current).max()
        for start, stop in np.flatnonzero(np.diff(filled, prepend=0, append=0)).reshape(-1, 2):
            sums = self._sums[: len(_PAIRS) + 1, start:stop]
            if sums[0].sum() ** 2 > _FEWEST / 2 * sums[-1].sum():
                sliced = np.add.reduceat(sums, _slice_starts(sums[0], sums[-1]), axis=1)
                places, found = self._smoothed(*_detrended(sliced))
                for row, each in zip(values, found, strict=True):
                    row[start:stop] = np.interp(
                        range(start, stop), places, each, math.nan, math.nan
                    )
        return dict(zip(SLICE_VALUES, values, strict=True))

    def _smoothed(self, n: Floats, mean: Floats, covariance: Floats) -> tuple[Floats, list[Floats]]:
        """The places of the slices in steps, and the `SLICE_VALUES` there."""
        rows = [_X, _Y, _ENERGY]
        planes = (covariance[:, p : p + 2, p : p + 2] for p in (_X, _Y))
        areas = [ellipse_area(plane) ** 2 * (n - 2) / (n - 3) for plane in planes]
        squares = np.column_stack([covariance[:, rows, rows].clip(0), *areas])
        means = mean[:, rows]
        if len(n) >= 4:
            smoother = SliceSmoother(mean[:, _S], n)
            squares = smoother.sizes(squares)
            means = smoother.means(means, squares[:, :3])
        sigma_x, sigma_y, spread, *emittances = np.sqrt(squares.T)
        x, y, energy = (means + self._typical[np.subtract(rows, _X)]).T
        return mean[:, _S], [x, y, sigma_x, sigma_y, *emittances, energy, spread]


def _phase_space(beam: Beam) -> list[Floats]:
    """x, px/mc, y, py/mc and the kinetic energy."""
    energy = beam.kinetic_energy
    if np.any(beam.mass == 0):
        raise ValueError(f"species {beam.species!r} is massless, so it has no slice emittance")
    (px, py, _), per_mc = beam.momenta, 1 / (beam.mass * c)
    return [beam.x, px * per_mc, beam.y, py * per_mc, energy]


def _slice_starts(weight: Floats, squares: Floats) -> list[int]:
    """The first cell of each slice, for the sums of w and w² in each cell."""
    occupied, total = np.flatnonzero(weight), weight.sum()
    fewest = min(_FEWEST, total**2 / squares.sum() / 3)
    longest, heaviest = (occupied[-1] - occupied[0]) / _SLICES, total / _SLICES
    starts, w, ww = [int(occupied[0])], 0.0, 0.0
    for cell, more, more_squares in zip(
        *(a.tolist() for a in (occupied, weight[occupied], squares[occupied])), strict=True
    ):
        if ww and w * w >= fewest * ww and (w >= heaviest or cell - starts[-1] >= longest):
            starts.append(cell)
            w = ww = 0.0
        w, ww = w + more, ww + more_squares
    return starts if w * w >= fewest * ww else starts[:-1] or starts


def _detrended(sums: Floats) -> tuple[Floats, Floats, Floats]:
    """Each slice's n, its mean u and its unbiased covariance about a line along the bunch.

    `sums` has a row for each of the `_PAIRS` and one for Σw², and a column for each slice.
    """
    moments, (i, j) = np.zeros((sums.shape[1], 7, 7)), np.transpose(_PAIRS)
    moments[:, i, j] = moments[:, j, i] = (sums[:-1] / sums[0]).T
    mean = moments[:, _ONE]
    covariance = moments - mean[:, :, None] * mean[:, None, :]
    trend, length = covariance[:, _S].copy(), covariance[:, _S, _S, None, None].clip(1e-6)
    covariance -= trend[:, :, None] * trend[:, None, :] / length
    n = (sums[0] ** 2 / sums[-1]).clip(4)  # a few heavy particles may end the bunch
    return n, mean, covariance * (n / (n - 2))[:, None, None]
