"""Thinning a trained flow: rejecting the particles of which it makes too many.

A flow is continuous, so it leaves threads of charge in empty gaps, and only the few particles on
those threads tell it how to share the charge among beamlets. Reweighting has neither trouble.
"""

from dataclasses import replace
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats
from .flow import RidgeFlow
from .ment import CHUNK, ProductForm, affordable, ceiling
from .problem import TURNS, Problem
from .projection import Constraints
from .quadrature import Cloud
from .reweighting import reweight

SOFTNESS = 0.005  # for each channel: so soft that a few iterations settle, and overfit little
WORK = 330  # iterations times channels
CUT = 2e-4  # the share of the beam that the ceiling may take off
LEAST_ACCEPTANCE = 0.4


class ThinnedFlow(ProductForm):
    """The flow `proposal` times the factors, whose product is cut off at the ceiling."""

    kind: ClassVar[str] = "thinned-flow"

    def log_prior(self, points: NDArray) -> Floats:
        return self.proposal.log_prob(points)

    def log_factor(self, points: NDArray) -> Floats:
        return np.minimum(super().log_factor(points), self.log_ceiling)

    def candidates(self, rng: np.random.Generator) -> tuple[NDArray, Floats]:
        points = self.proposal.sample(CHUNK, rng)
        return points, self.log_factor(points)


def thin(problem: Problem, flow: RidgeFlow, cloud: Cloud, aim: Floats) -> tuple[ThinnedFlow, Cloud]:
    """The least change to the flow, and to its `cloud`, that brings its masses close to `aim`."""
    projector = problem.projector(TURNS)
    channels, cloud = len(projector.gain), cloud.part(affordable(projector))
    masses = problem.constraints.split(np.maximum(aim, 0))
    targets = [replace(t, mass=m / m.sum()) for t, m in zip(problem.targets, masses, strict=True)]
    landing = projector(cloud.points)
    potential, _ = reweight(
        landing,
        np.log(cloud.weights),
        Constraints(targets, SOFTNESS * channels),
        np.zeros(len(aim)),
        (int(np.clip(WORK / channels / max(projector.turns, 1), 4, 30)),),
    )
    factors = np.exp(-landing.potential(potential))
    highest = float(cloud.weights @ factors) / LEAST_ACCEPTANCE
    cap = min(ceiling(factors, cloud.weights, CUT), highest)
    weights = cloud.weights * np.minimum(factors, cap)
    norm = weights.sum()
    model = ThinnedFlow(projector, potential, None, flow, 1.0, np.log(norm), np.log(cap / norm))
    return model, Cloud(cloud.points, weights / norm)
