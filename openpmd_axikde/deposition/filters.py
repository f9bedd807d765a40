"""One step of the pyramid: an axis split into its finest detail and an axis half as fine.

On the eigenmodes of the mesh's Laplacian the ring kernel (in z, the Gaussian) is exp(−x), with
x = (kh)²/2. The low-pass filter L is that times the first p terms of exp(x), so it has no bias
below the order 2p in kh. The high-pass filter is H = √(1 − L²). As L² + H² = 1, they form a tight
frame: their transposes put the axis back together. Both act on density times √(size of the point).
"""

import math
from collections.abc import Callable
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from ..arrays import Floats
from ..grid import Grid
from ..mesh.tiles import Entries
from .ring_kernel import fold

Response = Callable[[Floats], Floats]


class Filter(NamedTuple):
    """A pair of filters. Lengths are in steps of the axis that is split."""

    terms: int  # p
    bandwidth: float  # h: the least for which every second point samples what L passes
    high_reach: int  # beyond these, the weights of H and L are below 1e-4
    low_reach: int

    def low(self, wavenumbers: Floats) -> Floats:
        """L at wavenumbers in radians a step."""
        x = (self.bandwidth * wavenumbers) ** 2 / 2
        return np.exp(-x) * sum(x**n / math.factorial(n) for n in range(self.terms))

    def high(self, wavenumbers: Floats) -> Floats:
        """H at wavenumbers in radians a step."""
        return np.sqrt(np.maximum(1 - self.low(wavenumbers) ** 2, 0))


# A sharper cut leaves less noise, but is affordable only where the axis has become short.
SHORT, SHARP = Filter(4, 2.9, 12, 15), Filter(8, 3.65, 20, 23)


class AxisPoints(NamedTuple):
    """The distinct points of one axis, `offset` steps from its start."""

    kind: str  # "radial", "bounded" or "periodic"
    steps: int
    offset: float

    @property
    def points(self) -> int:
        return self.steps + (self.kind != "periodic" and not self.offset)

    @property
    def positions(self) -> Floats:
        """As fractions of the axis."""
        return (np.arange(self.points) + self.offset) / self.steps

    @property
    def sizes(self) -> Floats:
        """Each point's share of the cross-section or the length."""
        if self.kind == "periodic" or self.points == 1:
            return np.full(self.points, 1 / self.points)
        grid = Grid(1.0, 0.0, 1.0, self.points, self.points, "cell" if self.offset else "node")
        return grid.areas / np.pi if self.kind == "radial" else grid.lengths

    @classmethod
    def pair(cls, grid: Grid) -> tuple["AxisPoints", "AxisPoints"]:
        """The radial and the longitudinal axis of a grid."""
        along = cls("periodic" if grid.periodic_z else "bounded", grid.z_period, grid.offsets[1])
        return cls("radial", grid.nr - (not grid.offsets[0]), grid.offsets[0]), along

    def coarser(self, factor: float = 2) -> "AxisPoints":
        return AxisPoints(self.kind, int(np.ceil(self.steps / factor)), 0.5)


def matrices(axis: AxisPoints, pair: Filter) -> tuple[Entries, Entries, Entries]:
    """H; L, on to the coarser axis; and L back from there. Each is exact for a uniform density."""
    coarse = axis.coarser()
    matrix = _radial_filter if axis.kind == "radial" else _axial_filter
    high, low = (
        matrix(axis, axis, pair.high, pair.high_reach),
        matrix(axis, coarse, pair.low, pair.low_reach),
    )
    roots, coarse_roots = np.sqrt(axis.sizes), np.sqrt(coarse.sizes)
    points = np.arange(axis.points)
    leak = Entries(points, points, -(high @ roots) / roots)
    high = Entries.of(*map(np.concatenate, zip(high, leak, strict=True)))
    back = low.transposed()
    return (
        high,
        low.scaled(coarse_roots / (low @ roots)),
        back.scaled(roots / (back @ coarse_roots)),
    )


def _window(source: AxisPoints, target: AxisPoints, reach: int) -> tuple[np.ndarray, Floats]:
    """The source points in reach of each target point, unfolded, and their distances in steps."""
    centres = target.positions[:, None] * source.steps - source.offset
    index = np.floor(centres + 1e-9).astype(np.intp) + np.arange(-reach, reach + 2)
    return index, np.where(np.abs(index - centres) < reach + 0.75, np.abs(index - centres), np.inf)


def _axial_filter(
    source: AxisPoints, target: AxisPoints, response: Response, reach: int
) -> Entries:
    index, distances = _window(source, target, reach)
    values = np.interp(distances, *_impulse_response(response), right=0)
    columns = fold(index, source.steps, source.offset, source.kind == "periodic")
    values *= np.sqrt(target.sizes[:, None] / source.sizes[columns])
    # Mirror images fall on the same point, and are added up here.
    places, place = np.unique(
        np.arange(target.points)[:, None] * source.points + columns, return_inverse=True
    )
    return Entries.of(*np.divmod(places, source.points), np.bincount(place.ravel(), values.ravel()))


@cache
def _impulse_response(response: Response) -> tuple[Floats, Floats]:
    """Distances in steps, and the filter's weights there."""
    period, fineness = 127, 128  # an odd period has no mode that interpolation would count twice
    weights = np.fft.irfft(response(2 * np.pi * np.fft.rfftfreq(period)), period * fineness)
    count = period * fineness // 2
    return np.arange(count) / fineness, weights[:count] * fineness


def _radial_filter(
    source: AxisPoints, target: AxisPoints, response: Response, reach: int
) -> Entries:
    """Mode for mode a coarser mesh has the same shapes, so its points sample the band."""
    index, distances = _window(source, target, reach)
    gains = response(np.pi * np.arange(target.points) / source.steps)
    dense = (_radial_modes(target) * gains) @ _radial_modes(source)[:, : target.points].T
    rows, taps = np.nonzero((index >= 0) & (index < source.points) & np.isfinite(distances))
    return Entries(rows, index[rows, taps], dense[rows, index[rows, taps]])


@lru_cache(maxsize=2)
def _radial_modes(axis: AxisPoints) -> Floats:
    """Orthonormal eigenvectors of the finite-volume Laplacian with closed ends, in columns."""
    r, areas = axis.positions, axis.sizes
    faces = r[1:] + r[:-1]
    diagonal = (np.append(faces, 0) + np.append(0, faces)) / areas
    # SciPy's tridiagonal solver would take longer to import than this takes on a usual mesh.
    below = np.diag(-faces / np.sqrt(areas[1:] * areas[:-1]), -1)
    modes = np.linalg.eigh(np.diag(diagonal) + below)[1]
    return modes * np.sign(modes[0])
