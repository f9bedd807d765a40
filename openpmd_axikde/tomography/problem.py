"""The problem that a method solves: targets that agree in their moments, a prior and a frame."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats
from .detectors import Detector
from .moments import Readings, SecondMoments, fit_mean
from .optics import Optics, turn
from .priors import Gaussian, Prior, matrix_power
from .projection import GOLDEN_ANGLE, Constraints, Projector
from .quadrature import Cloud, normal_points
from .targets import BINNING_VARIANCE, Target

CHUNK = 8192
LEAST_MISMATCH = 0.01  # of a variance; half of that of a size
LEAST_OFFSET = 0.03  # of a size


class Problem:
    """Everything that does not depend on the method.

    Real profiles contradict each other, and a model that chases them ends up with structure that is
    not there. So the moments are fitted first, and each profile is shifted and stretched by the part
    of its residual that its errors do not explain. Consistent profiles stay as they are.
    """

    def __init__(
        self, detectors: Sequence[Detector], prior: Prior | None, axisymmetric: bool
    ) -> None:
        self.detectors, self.axisymmetric = detectors, axisymmetric
        self.targets = [target for detector in detectors for target in detector.targets]
        self.optics = [optics for detector in detectors for optics in detector.optics]
        self.owners = np.repeat(np.arange(len(detectors)), [len(d.targets) for d in detectors])
        self.linear = all(optics.function is None for optics in self.optics)
        self.rows = np.array([optics.rows[0] for optics in self.optics])
        self.dimension = self.rows.shape[1]
        if prior is not None and len(prior.gaussian.mean) != self.dimension:
            raise ValueError(
                f"the prior has {len(prior.gaussian.mean)} dimensions, but the reconstruction has "
                f"{self.dimension}"
            )

        size_errors = np.array([detectors[owner].size_error for owner in self.owners])
        measured = centroids, widths = _readings(self.targets, self.optics, size_errors)
        self.jitter = 2 * size_errors * widths.scale
        for _ in range(0 if self.linear else 3):
            self._fit_moments(centroids, widths, prior)
            centroids, widths = _linearised(*measured, self.optics, self.frame)
        self._fit_moments(centroids, widths, prior)
        self._reconcile(centroids, widths)
        self.constraints = Constraints(self.targets)

    def _fit_moments(self, centroids: Readings, widths: Readings, prior: Prior | None) -> None:
        right = np.array([optics.rows[-1] for optics in self.optics])
        self.moments = moments = SecondMoments(self.rows, right, widths, self.axisymmetric)
        loose = moments.unseen
        if not (loose & moments.is_size).any():
            plain, excess = moments.fit(None)
            loose = moments.loose(plain, excess)
        self.determined = not (loose & moments.is_size).any()
        if self.determined:
            self.moment_covariance = moments.without(plain, loose)
            reference = Gaussian.of(np.zeros(self.dimension), self.moment_covariance)
        elif prior is None:
            raise ValueError(
                f"the profiles do not determine {', '.join(moments.names(loose & moments.is_size))}: "
                "each plane needs at least three different phase advances, or else give a prior"
            )
        if prior is not None:
            reference = prior.gaussian
        covariance, self.excess = moments.fit(reference)
        if not self.determined:
            self.moment_covariance = covariance
            loose = loose | moments.loose(covariance, self.excess)
        self.undetermined = moments.names(loose)

        centre = replace(reference, mean=reference.mean * (not self.axisymmetric))
        mean, self.centroid_excess = fit_mean(self.rows, centroids, centre, fixed=self.axisymmetric)
        self.frame = Gaussian.of(mean, covariance)
        self.prior = prior or replace(reference, mean=mean)

    def _reconcile(self, centroids: Readings, widths: Readings) -> None:
        means, variances = self.rows @ self.frame.mean, self.moments.predict(self.frame.covariance)
        off = widths.contradicts(variances, LEAST_MISMATCH) | centroids.contradicts(
            means, LEAST_OFFSET
        )
        self.contradicting = set(self.owners[off])
        shifts = centroids.correction(means, self.centroid_excess)
        stretches = np.sqrt(
            np.maximum(1 + widths.correction(variances, self.excess) / widths.scale, 0.01)
        )
        for index, target in enumerate(self.targets):
            # An image moves with its two marginals, which come just before it.
            axes = [index] if target.mass.ndim == 1 else [index - 2, index - 1]
            self.targets[index] = target.moved(shifts[axes], stretches[axes])

    @property
    def working_prior(self) -> Prior:
        """A prior that leads to the same solution as the real one, but from much closer.

        Linear profiles fix any quadratic in their coordinates, and so a Gaussian prior may be
        replaced by the Gaussian closest to it that has the measured moments.
        """
        return self.frame if self.linear and isinstance(self.prior, Gaussian) else self.prior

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
        lines = [k for k, target in enumerate(self.targets) if target.mass.ndim == 1]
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
                empty = 1e-6 * np.minimum(1, 1e3 * gaussian)
                guesses[k] = share * np.log(gaussian / gaussian.sum() / (target.mass + empty))
        return np.concatenate(guesses)

    def masses(self, cloud: Cloud) -> Floats:
        """What the detectors see of a cloud, as a flat array over all nodes."""
        projector = self.projector()
        parts = (slice(start, start + CHUNK) for start in range(0, len(cloud.points), CHUNK))
        total = sum(projector(cloud.points[part]).masses(cloud.weights[part]) for part in parts)
        return self.constraints.blur(np.asarray(total))

    def polish(self, cloud: Cloud) -> Gaussian:
        """The small affine map of whitened space that gives a model the fitted moments.

        It removes the scatter of stochastic training from the emittances. Moments are compared
        inside the windows only, so a tail that was never seen moves nothing.
        """
        masses = self.constraints.split(self.masses(cloud))
        found, wanted = np.transpose(
            [
                [
                    target.moments(mass * target.measured),
                    target.moments(target.mass * target.measured),
                ]
                for target, mass in zip(self.targets, masses, strict=True)
            ],
            (1, 2, 0),
        )
        response = self.moments.response(self.frame.covariance, self.excess)
        change = (
            self.frame.inverse
            @ np.tensordot(wanted[1] - found[1], response, 1)
            @ self.frame.inverse.T
        )
        mean, covariance = cloud.moments(self.axisymmetric)
        whiten = matrix_power(covariance, -0.5)
        strain = whiten @ change @ whiten
        strain /= max(1, np.abs(np.linalg.eigvalsh(strain)).max() / 0.1)
        factor = np.linalg.inv(whiten) @ matrix_power(np.eye(len(mean)) + strain, 0.5) @ whiten
        return Gaussian(mean - factor @ mean, factor)


def _readings(
    targets: Sequence[Target], optics: Sequence[Optics], size_errors: Floats
) -> tuple[Readings, Readings]:
    """The centroid and the second moment of each target."""
    means, variances = np.transpose([target.moments(target.mass) for target in targets])
    sizes = [target.sizes(target.mass) for target in targets]
    scale = np.array([size[0] * size[-1] for size in sizes])
    first_size = np.array([size[0] for size in sizes])
    unseen = np.array([target.unseen_variance for target in targets])
    noise = np.hypot([target.variance_error for target in targets], 2 * size_errors * scale)
    return (
        Readings(
            means - [optic.offset[0] for optic in optics],
            first_size,
            np.array([target.mean_error for target in targets]),
            unseen / scale * first_size / 2,
        ),
        Readings(variances, scale, noise, unseen),
    )


def _linearised(
    centroids: Readings, widths: Readings, optics: Sequence[Optics], beam: Gaussian
) -> tuple[Readings, Readings]:
    """The readings without what nonlinear optics add to them for a Gaussian `beam`."""
    points = beam.place(normal_points(4096, len(beam.mean), np.random.default_rng(0)))

    def moments(arrived: NDArray) -> Floats:
        arrived = arrived[np.isfinite(arrived).all(axis=1)]
        return np.array([arrived[:, 0].mean(), np.cov(arrived[:, 0], arrived[:, -1])[0, 1]])

    added = np.transpose(
        [moments(o(points)) - moments(points @ o.rows.T + o.offset) for o in optics]
    )
    # Odd moments of the real beam can add terms that are of first order in the nonlinearity.
    strength = np.sqrt(np.abs(added[1]) / widths.scale)
    added[1] = np.clip(added[1], -widths.scale, 0.75 * widths.scale)
    return (
        replace(
            centroids,
            value=centroids.value - added[0],
            doubt=centroids.doubt + strength * centroids.scale,
        ),
        replace(
            widths, value=widths.value - added[1], doubt=widths.doubt + strength * widths.scale
        ),
    )
