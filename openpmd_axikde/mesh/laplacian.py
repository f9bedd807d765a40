"""The finite-volume form of −∇⊥² on rings, for the azimuthal mode m, and its eigenmodes."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh_tridiagonal

from ..arrays import Floats
from ..grid import Grid


class Laplacian(NamedTuple):
    """area_i·(−∇⊥²f)_i = Σ_j coupling_ij·(f_i − f_j) + centrifugal_i·f_i, in radial steps."""

    areas: Floats  # (rings,)
    couplings: Floats  # of each ring to the next; beyond the last one f = 0
    centrifugal: Floats  # area·m²/r²
    zero_on_axis: bool  # as a mode m > 0 is, if the first point lies there

    @classmethod
    def of(cls, mesh: Grid, m: int) -> "Laplacian":
        """On a `unit_mesh`, with no flux through r_max.

        It keeps the parabola of a uniform beam exact, and r^m for m = 1 and 2.
        """
        r = mesh.r
        couplings = np.pi * (r[1:] + r[:-1]) if m else 4 * mesh.areas[:-1].cumsum() / np.diff(r**2)
        centrifugal = 2 * np.pi * m**2 / np.maximum(r, 0.5)
        centrifugal[-1] *= 0.5 + mesh.offsets[0]
        return cls(mesh.areas, np.append(couplings, 0), centrifugal, m > 0 and r[0] == 0)

    def eigenmodes(self) -> tuple[Floats, Floats]:
        """k², rising, and the eigenmodes in columns, orthonormal when weighted by area."""
        roots, inward = np.sqrt(self.areas), np.append(0, self.couplings[:-1])
        diagonal = (self.couplings + inward + self.centrifugal) / self.areas
        beside = -self.couplings[:-1] / (roots[:-1] * roots[1:])
        beside[0] *= not self.zero_on_axis
        # This driver resolves the tiny eigenvalues of wide modes; divide and conquer does not.
        squares, vectors = eigh_tridiagonal(diagonal, beside, lapack_driver="stemr")
        vectors[0] *= not self.zero_on_axis
        return np.maximum(squares, 0), vectors / roots[:, None]


def unit_mesh(count: int, centering: str) -> Grid:
    """A grid of so many radial points, one unit apart."""
    return Grid(count - (centering == "node"), 0, 1, count, 2, centering)
