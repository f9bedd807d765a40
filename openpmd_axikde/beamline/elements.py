"""Elements, and the lines that they make."""

import math
import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate

import numpy as np
from scipy.linalg import expm, inv, logm

from ..arrays import Floats

FOCUSING = np.ix_([1, 3], [0, 2])  # the slopes' response to the positions
# The rate of a turn about the axis, on (x, x′, y, y′).
ROTATION = np.kron([[0, 1], [-1, 0]], np.eye(2))


@dataclass(frozen=True, eq=False)
class Element:
    """A stretch of a line: its (6, 6) matrix and its length in m.

    The length is None if it is not known, and negative if the stretch is passed backwards.
    """

    matrix: Floats
    length: float | None
    exponent: Floats | None = None  # the logarithm of the matrix, where it is known beforehand

    @cached_property
    def logarithm(self) -> Floats | None:
        """G with matrix = exp(G), or None if no real one is to be had.

        exp(t·G) leads to the fraction t of the length. That is exact inside a drift, a
        quadrupole, a sector bend or a solenoid, and a smooth stand-in for several elements.
        """
        if self.exponent is not None:
            return self.exponent
        excess = self.matrix - np.eye(6)
        if np.abs(excess @ excess).max() < 1e-9:  # a drift or a thin lens
            return excess
        if abs(np.linalg.det(self.matrix)) < 1e-12:
            return None
        with warnings.catch_warnings(action="ignore"):  # of an inexact result, tested below
            logarithm = logm(self.matrix).real
        return logarithm if np.allclose(expm(logarithm), self.matrix, rtol=0, atol=1e-6) else None

    @property
    def lumping(self) -> float:
        """How far the element is from a uniform one, inside which dx/ds = x′; 0 for a magnet."""
        if self.length == 0:
            return 0.0
        if self.length is None or self.logarithm is None:
            return math.inf
        return float(np.abs(self.logarithm[[0, 2], [1, 3]] / self.length - 1).max())

    def reversed(self) -> "Element":
        """The way back from the exit to the entrance."""
        return Element(inv(self.matrix), self.length and -self.length)

    def scaled(self, factor: float) -> "Element":
        """With the fields of quadrupoles and solenoids times `factor`. Bends keep their angle."""
        if self.length == 0:
            matrix = self.matrix.copy()
            matrix[FOCUSING] *= factor
            return replace(self, matrix=matrix, exponent=None)
        if self.length is None or self.logarithm is None:
            raise ValueError("the optics do not say where the magnets are")
        exponent = self.logarithm.copy()
        angle, bend = exponent[0, 2], exponent[[1, 3], 5]
        weak_focusing = (angle**2 * np.eye(2) + np.outer(bend, bend)) / self.length
        exponent[FOCUSING] += (factor - 1) * (exponent[FOCUSING] + weak_focusing)
        exponent[FOCUSING] -= (factor**2 - 1) * angle**2 / self.length * np.eye(2)
        exponent[:4, :4] += (factor - 1) * angle * ROTATION
        return Element(expm(exponent), self.length, exponent)


def magnet(length: float, gamma: float, k: float = 0.0, larmor: float = 0.0) -> Element:
    """A drift, a thick quadrupole or a hard-edged solenoid with both of its fringes.

    length: m. gamma: the beam's Lorentz factor.
    k: 1/m², positive focusing x.
    larmor: the wave number qB/2p in rad/m. The beam turns by −larmor·length about +z.

    Inside a solenoid the slopes are the canonical momenta over p, so solenoids that abut add up
    to any field profile.
    """
    rates = np.zeros((6, 6))
    rates[[0, 2, 4], [1, 3, 5]] = 1, 1, gamma**-2
    rates[[1, 3], [0, 2]] = -k - larmor**2, k - larmor**2
    rates[:4, :4] += larmor * ROTATION
    return Element(expm(length * rates), length, length * rates)


@dataclass(frozen=True, eq=False)
class Beamline:
    """Elements in the order in which the beam passes them."""

    elements: tuple[Element, ...]

    @cached_property
    def matrices(self) -> Floats:
        """From the start to each element's entrance, and to the end, (n + 1, 6, 6)."""
        totals = accumulate(self.elements, lambda total, one: one.matrix @ total, initial=np.eye(6))
        return np.array(list(totals))

    @property
    def matrix(self) -> Floats:
        """From the start to the end, (6, 6)."""
        return self.matrices[-1]

    @property
    def length(self) -> float:
        """m; negative for a line that is passed backwards."""
        return sum(one.length or 0.0 for one in self.elements)

    @cached_property
    def lumping(self) -> float:
        """The mean of the elements' `lumping` along the line; infinite if it cannot be tracked."""
        total = sum(
            one.lumping * abs(1 if one.length is None else one.length) for one in self.elements
        )
        return total and total / abs(self.length or 1)

    @property
    def phase_advance(self) -> float:
        """About the most that the lenses can advance a matched beam's phase, rad."""
        power = sum(np.abs(one.matrix[FOCUSING]).max() for one in self.elements)
        return math.sqrt(power * abs(self.length))

    def scaled(self, factor: float) -> "Beamline":
        """With the fields of all quadrupoles and solenoids times `factor`."""
        return Beamline(tuple(one.scaled(factor) for one in self.elements))

    def at(self, fractions: Floats) -> Floats:
        """The matrices to these fractions of the length, strictly inside it, (n, 6, 6)."""
        if not self.length:
            return np.tile(np.eye(6), (len(fractions), 1, 1))
        edges = np.cumsum([0.0, *(one.length or 0.0 for one in self.elements)]) / self.length
        rows = np.searchsorted(edges, fractions, side="right") - 1
        inside = (fractions - edges[rows]) / (edges[rows + 1] - edges[rows])
        exponents = np.array([self.elements[row].logarithm for row in rows])
        return expm(inside[:, None, None] * exponents) @ self.matrices[rows]
