"""A smooth, positive density, whose logarithm is a quadratic spline.

Its third differences are penalised. A Gaussian costs nothing, so few or noisy points give one; the
weight of the penalty maximises the marginal likelihood, so clean data keep every detail.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.special import expit

from ..arrays import Floats

TAIL_FREEDOM = 0.3  # how far the bend of a tail may stray from the mean bend, over one width
STIFFNESS_RANGE = (1e-2, 1e10)
KINK = 2.0  # a third difference this many times the usual one is an edge or a gap, and costs less


@dataclass(frozen=True)
class LogSpline:
    """ln ρ = Σ coefficients·B((u − first)/step − j) for `low` ≤ u ≤ `high`, in m."""

    first: float
    step: float
    low: float
    high: float
    width: float  # the σ of a Gaussian that is as concentrated, m
    pitch: float  # between the samples on the beam, m
    coefficients: Floats

    def evaluate(self, position: Floats) -> tuple[Floats, Floats]:
        """The density at `position`, and the derivatives of its logarithm by the coefficients.

        Past its ends the spline continues its last parabola, which is made to fall if it does not.
        """
        knots = (position - self.first) / self.step
        basis = spline_basis(knots, len(self.coefficients))
        logarithm = basis @ self.coefficients
        summit = self.coefficients.argmax()
        for end, outward, tip in (
            (self.low, -1, self.coefficients[2::-1]),
            (self.high, 1, self.coefficients[-3:]),
        ):
            beyond = outward * (position - end) / self.step
            middle = 1 if outward < 0 else len(self.coefficients) - 2
            edge = outward * ((end - self.first) / self.step - middle)
            bend, slope = tip[0] - 2 * tip[1] + tip[2], (tip[2] - tip[0]) / 2
            value = tip[1] + bend / 8 + slope * edge + bend * edge**2 / 2
            chord = (value - self.coefficients[summit]) / (abs(middle - summit) + 2)
            slope = min(slope + bend * edge, chord, 0)
            bend = min(bend, -((self.step / self.width) ** 2) / 4)
            logarithm = np.where(
                beyond > 0, value + (slope + bend * beyond / 2) * beyond, logarithm
            )
        return np.exp(logarithm), basis


def spline_basis(knots: Floats, count: int) -> Floats:
    """Quadratic B-splines on 0 … count − 1 at `knots`, (n, count). The end pieces continue."""
    nearest = np.clip(np.rint(knots), 1, count - 2).astype(int)
    offset = knots - nearest
    basis = np.zeros((len(knots), count))
    rows = np.arange(len(knots))
    basis[rows, nearest - 1] = (0.5 - offset) ** 2 / 2
    basis[rows, nearest] = 0.75 - offset**2
    basis[rows, nearest + 1] = (0.5 + offset) ** 2 / 2
    return basis


@cache
def gauss_legendre(count: int) -> tuple[Floats, Floats]:
    """Points and weights for the mean over −½ … ½."""
    points, weights = np.polynomial.legendre.leggauss(count)
    return points / 2, weights / 2


class ShapePrior:
    """The penalty on the coefficients: smooth everywhere, and falling under the noise.

    `visible` is ln of the faintest density that counts at each knot; `step` is in beam widths.
    """

    def __init__(self, visible: Floats, step: float) -> None:
        self.visible, self.tail_scale = visible[1:-1], TAIL_FREEDOM * step**1.5
        self.second = np.diff(np.eye(len(visible)), 2, axis=0)
        self.third = np.diff(self.second, axis=0)
        self.stiffness = 100.0

    def rows(self, coefficients: Floats) -> Floats:
        """The matrix P of the penalty |P·coefficients|², as it stands near `coefficients`."""
        # Left alone, the tails would level off at the noise. They must not bend upwards, and they
        # lean a little towards the beam's mean bend. For a Gaussian neither costs anything.
        density = np.exp(coefficients[1:-1] - coefficients.max())
        dark = expit(2 * (self.visible - coefficients[1:-1])) / self.tail_scale
        leaning = 0.03 * dark[:, None] * (self.second - density @ self.second / density.sum())
        upwards = (dark[:, None] * self.second)[self.second @ coefficients > 0]
        return np.vstack([self._smoothness(coefficients), leaning, upwards])

    def _smoothness(self, coefficients: Floats) -> Floats:
        """The rows for the third differences. They yield at an edge, lest it pass for noise."""
        rows = self.third * np.sqrt(self.stiffness)
        return rows / np.hypot(1, rows @ coefficients / KINK)[:, None]

    def refine(self, coefficients: Floats, freedom: float) -> bool:
        """Fellner and Schall's update: the penalty should equal the freedom that it leaves.

        Returns whether it has settled.
        """
        ratio = freedom / (np.sum((self._smoothness(coefficients) @ coefficients) ** 2) + 1e-12)
        self.stiffness = np.clip(self.stiffness * np.clip(ratio, 0.1, 10) ** 1.5, *STIFFNESS_RANGE)
        return bool(freedom < 0.2 or 0.95 < ratio < 1.05 or self.stiffness in STIFFNESS_RANGE)
