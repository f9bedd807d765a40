"""The problem that a method solves: targets that agree in their moments, a prior and a frame."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from ..arrays import Floats
from ..profiles.targets import BINNING_VARIANCE
from .agreement import Agreement
from .detectors import Detector
from .moments import PRIOR_WEIGHT
from .optics import turn
from .priors import Gaussian, Prior, matrix_power
from .projection import GOLDEN_ANGLE, Constraints, Projector
from .quadrature import Cloud

CHUNK = 8192
SHAPE_FLOOR = 0.005  # of the peak
TURNS = 7  # that stand for a full turn of a model that is nearly round already


def agree(detectors: Sequence[Detector], prior: Prior | None, axisymmetric: bool) -> Agreement:
    """The fit of these detectors' moments."""
    return Agreement(
        [target for detector in detectors for target in detector.targets],
        [optics for detector in detectors for optics in detector.optics],
        np.concatenate([detector.size_errors for detector in detectors]),
        None if prior is None else prior.gaussian,
        axisymmetric,
    )


class Problem:
    """Everything that does not depend on the method."""

    def __init__(
        self, detectors: Sequence[Detector], prior: Prior | None, axisymmetric: bool
    ) -> None:
        self.detectors, self.stated_prior, self.axisymmetric = detectors, prior, axisymmetric
        self.optics = [optics for detector in detectors for optics in detector.optics]
        self.owners = np.repeat(np.arange(len(detectors)), [len(d.targets) for d in detectors])
        self.linear = all(optics.function is None for optics in self.optics)
        self.rows = np.array([optics.rows[0] for optics in self.optics])
        self.dimension = self.rows.shape[1]
        self.agreement = agreement = agree(detectors, prior, axisymmetric)
        self.frame, self.targets = agreement.frame, agreement.reconciled()
        self.prior = prior or Gaussian.of(self.frame.mean, agreement.plain)
        self.is_line = np.array([target.mass.ndim == 1 for target in self.targets])
        self.constraints = Constraints(self.targets)

    @property
    def working_prior(self) -> Prior:
        """A prior that leads to the same solution as the real one, but from much closer.

        Linear profiles fix any quadratic in their coordinates, and so a Gaussian prior may be
        replaced by the Gaussian closest to it that has the measured moments.
        """
        return self.frame if self.linear and isinstance(self.prior, Gaussian) else self.prior

    def loosen(self) -> None:
        """Fit the shapes only to `SHAPE_FLOOR`, for profiles whose fine detail no one beam has."""
        self.targets = [
            replace(one, tolerance=np.hypot(one.tolerance, SHAPE_FLOOR * one.mass.max()))
            for one in self.targets
        ]
        self.constraints = Constraints(self.targets)

    def projector(self, turns: int = 1) -> Projector:
        return Projector.of(self.targets, self.optics, self.frame, turns * self.axisymmetric)

    def directions(self, rng: np.random.Generator) -> Floats:
        """Those of whitened space, (k, d), along which the solution differs from a Gaussian."""
        found = []
        for optics in self.optics:
            rows = optics.rows @ self.frame.factor
            rows /= np.linalg.norm(rows, axis=1, keepdims=True)
            found.append(rows if len(rows) == 1 else rng.standard_normal((12, 2)) @ rows)
        directions = np.concatenate(found)
        if self.working_prior is not self.frame:
            directions = np.r_[
                directions, rng.standard_normal((len(directions) + 12, self.dimension))
            ]
        if self.axisymmetric:
            directions = np.tile(directions, (1 + 96 // len(directions), 1))
            directions = turn(directions, GOLDEN_ANGLE * np.arange(len(directions)))
        return directions

    def first_multipliers(self) -> Floats:
        """ln(Gaussian/measured), shared out among the profiles that look the same way.

        This is the solution for independent profiles. For others it is nearly right in the far
        tails, where training has too few particles to find it.
        """
        lines = np.flatnonzero(self.is_line)
        rows = self.rows[lines] @ self.frame.factor
        sizes = np.linalg.norm(rows, axis=1)
        rows /= sizes[:, None]
        if self.axisymmetric:  # each profile stands for one in x and one in y
            rows = np.r_[rows, turn(rows, np.pi / 2)]
        shares = np.diag(rows @ np.linalg.pinv(rows, 1e-2))[: len(lines)] * (1 + self.axisymmetric)
        guesses = [np.zeros(target.mass.size) for target in self.targets]
        for k, size, share in zip(lines, sizes, shares, strict=True):
            target = self.targets[k]
            if self.optics[k].function is None and target.spread[0] < size:
                variance = size**2 + target.spread[0] ** 2 + BINNING_VARIANCE * target.step[0] ** 2
                offsets = target.nodes(0) - self.rows[k] @ self.frame.mean
                gaussian = np.exp(-np.minimum(offsets**2 / (2 * variance), 600))
                guesses[k] = -share * np.log(0.05 + target.mass * gaussian.sum() / gaussian)
        return np.concatenate(guesses)

    def masses(self, cloud: Cloud) -> Floats:
        """What the detectors see of a cloud, as a flat array over all nodes."""
        projector = self.projector(TURNS)
        parts = (slice(start, start + CHUNK) for start in range(0, len(cloud.points), CHUNK))
        total = sum(projector(cloud.points[part]).masses(cloud.weights[part]) for part in parts)
        return self.constraints.blur(np.asarray(total))

    def shortfall(self, masses: Floats) -> Floats:
        """What a beam with these masses lacks of the fitted covariance, whitened, (d, d).

        Moments are compared inside the windows only, so a tail that was never seen moves nothing.
        """
        levers, response = self._moment_response
        return -response @ np.add.reduceat(levers * masses, self.constraints.starts)

    @cached_property
    def _moment_response(self) -> tuple[Floats, Floats]:
        """Of each target's moment to its masses, and of the covariance to those, (d, d, k)."""
        response = self.agreement.moments.response(
            self.frame.covariance, self.agreement.leeway, PRIOR_WEIGHT
        )
        levers = np.concatenate([target.levers() for target in self.targets])
        return levers, (self.frame.inverse @ response @ self.frame.inverse.T).transpose(1, 2, 0)

    def polish(self, cloud: Cloud) -> Gaussian:
        """The small affine map of whitened space that gives a model the fitted moments.

        It removes the scatter of stochastic training from the emittances.
        """
        mean, covariance = cloud.moments(self.axisymmetric)
        whiten = matrix_power(covariance, -0.5)
        strain = whiten @ self.shortfall(self.masses(cloud)) @ whiten
        strain /= max(1, np.abs(np.linalg.eigvalsh(strain)).max() / 0.1)
        factor = np.linalg.inv(whiten) @ matrix_power(np.eye(len(mean)) + strain, 0.5) @ whiten
        return Gaussian(mean - factor @ mean, factor)
