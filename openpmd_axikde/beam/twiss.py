"""The rms ellipse of one transverse plane."""

import math
from typing import NamedTuple

import numpy as np

from ..arrays import Floats


class Twiss(NamedTuple):
    """The rms ellipse of (x, x′), whose covariance is ε·[[β, −α], [−α, γ]]."""

    emittance: float  # geometric, m
    beta: float  # m
    alpha: float

    @property
    def gamma(self) -> float:
        """(1 + α²)/β, 1/m."""
        return (1 + self.alpha**2) / self.beta

    @classmethod
    def of(cls, covariance: Floats) -> "Twiss":
        """From the covariance of x (m) and x′, (2, 2). With no area, β and α are NaN."""
        emittance = float(ellipse_area(covariance))
        beta, minus_alpha = (covariance[0] / (emittance or math.nan)).tolist()
        return cls(emittance, beta, -minus_alpha)


def ellipse_area(covariance: Floats) -> Floats:
    """√(⟨u²⟩⟨v²⟩ − ⟨uv⟩²) of covariances (..., 2, 2): the rms ellipse's area over π."""
    squared = covariance[..., 0, 0] * covariance[..., 1, 1] - covariance[..., 0, 1] ** 2
    return np.sqrt(np.maximum(squared, 0.0))
