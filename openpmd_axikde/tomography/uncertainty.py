"""Error bars, from resampling the measurements."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri

from ..arrays import Floats
from ..blas import one_blas_thread
from .ellipse import Twiss, plane_slice, twiss_values
from .optics import turn
from .priors import Gaussian
from .problem import Problem
from .projection import GOLDEN_ANGLE, Constraints
from .quadrature import Cloud
from .reweighting import reweight

REPLICAS = 4000
REWEIGHTINGS = 32
PARTICLES = 2**15


class DensityBand(NamedTuple):
    """A density along one coordinate, with the band that noise alone allows, each (bins,).

    The band says nothing of how far the beam may differ where the profiles do not constrain it.
    """

    density: Floats
    low: Floats
    high: Floats
    label: str = "noise only"


class Uncertainty:
    """Replicas of a reconstruction, each for another draw of the measurements' errors."""

    def __init__(self, problem: Problem, cloud: Cloud, covariance: Floats, seed: int) -> None:
        self._problem, self._cloud, self._covariance, self._seed = problem, cloud, covariance, seed
        self._changes = np.zeros((0, *covariance.shape))
        self._maps: tuple[Callable[[Floats], Floats], ...] = ()

    def mapped(self, function: Callable[[Floats], Floats]) -> "Uncertainty":
        """The replicas after a last `function` of their covariances, (n, d, d) to (n, d, d)."""
        other = self.widened([])
        other._maps += (function,)
        return other

    def widened(self, changes: Sequence[Floats]) -> "Uncertainty":
        wider = Uncertainty(self._problem, self._cloud, self._covariance, self._seed)
        wider._changes = np.array([*self._changes, *changes]).reshape(-1, *self._covariance.shape)
        wider._maps = self._maps
        return wider

    @cached_property
    def covariances(self) -> Floats:
        """The covariance of each replica, (replicas, d, d).

        They hold the noise, each profile's `size_error`, and the scatter of profiles that
        contradict each other.
        """
        problem, rng = self._problem, np.random.default_rng([self._seed, 1])
        moments, nominal = problem.agreement.moments, self._covariance
        response = moments.response(problem.frame.covariance, problem.agreement.excess, 1)
        # The scatter is itself estimated from the residuals, which makes its errors Student's.
        freedom = max(moments.freedom, 3)
        errors = problem.agreement.excess * np.sqrt(freedom / rng.chisquare(freedom, (REPLICAS, 1)))
        through_moments = problem.linear and problem.agreement.determined
        errors = np.hypot(
            errors, moments.readings.noise if through_moments else problem.agreement.jitter
        )
        changes = np.tensordot(errors * rng.standard_normal(errors.shape), response, 1)
        if not through_moments:
            cloud, factor = self._cloud.part(PARTICLES), problem.frame.factor
            start = cloud.moments(problem.axisymmetric)[1]
            ends = [Cloud(cloud.points, w).moments(problem.axisymmetric)[1] for w in self._weights]
            mixing = rng.standard_normal((REPLICAS, REWEIGHTINGS)) / np.sqrt(REWEIGHTINGS)
            changes += np.tensordot(mixing, factor @ (ends - start) @ factor.T, 1)
        changes += np.tensordot(
            rng.standard_normal((REPLICAS, len(self._changes))), self._changes, 1
        )
        replicas = _replicas(nominal, changes)
        for function in self._maps:
            replicas = function(replicas)
        return replicas

    def interval(
        self, plane: str = "x", level: float = 0.9, shared_error: float = 0.0
    ) -> tuple[Twiss, Twiss]:
        """The lower and upper ends of the central intervals that hold `level` of the replicas.

        `shared_error` is a relative error of the size that all profiles looking one way have in
        common, so that more of them do not average it out.
        """
        tail, part = _tail(level), plane_slice(plane, len(self._covariance))
        strain = np.random.default_rng([self._seed, 3]).normal(0, shared_error, (REPLICAS, 2, 2))
        factor = np.linalg.cholesky(self._covariance[part, part])
        stretch = np.eye(2) + factor @ strain @ np.linalg.inv(factor)
        replicas = stretch @ self.covariances[:, part, part] @ stretch.transpose(0, 2, 1)
        low, high = np.quantile(twiss_values(replicas, "x"), [tail, 1 - tail], axis=1)
        return Twiss(*low.tolist()), Twiss(*high.tolist())

    def std(self, plane: str = "x") -> Twiss:
        """The 1σ errors: half the widths of the 68% intervals."""
        low, high = self.interval(plane, 0.6827)
        return Twiss(*(np.subtract(high, low) / 2).tolist())

    def density_band(self, axis: int, edges: ArrayLike, level: float = 0.9) -> DensityBand:
        """The density of coordinate number `axis` in the bins between `edges`, in SI."""
        points, edges = self._cloud.points, np.asarray(edges, float)
        if axis not in range(points.shape[1]):
            raise ValueError(f"axis must be from 0 to {points.shape[1] - 1}, not {axis!r}")
        if self._problem.axisymmetric:
            points = turn(points, GOLDEN_ANGLE * np.arange(len(points)))
        values = self._problem.frame.place(points)[:, axis]

        def density(weights: Floats) -> Floats:
            return np.histogram(values[: len(weights)], edges, weights=weights)[0] / np.diff(edges)

        centre = density(self._cloud.weights)
        reach = -ndtri(_tail(level)) * np.std([density(w) for w in self._weights], axis=0, ddof=1)
        return DensityBand(centre, np.maximum(centre - reach, 0), centre + reach)

    @cached_property
    @one_blas_thread()
    def _weights(self) -> list[Floats]:
        """The particles' weights after the least change that follows each draw of the noise."""
        problem, rng = self._problem, np.random.default_rng([self._seed, 2])
        cloud = self._cloud.part(PARTICLES)
        landing = problem.projector()(cloud.points)
        fitted = problem.constraints.split(problem.constraints.blur(landing.masses(cloud.weights)))
        log_weights, replicas = np.log(cloud.weights + 1e-300), []
        for _ in range(REWEIGHTINGS):
            targets = [
                replace(target, mass=mass + np.clip(target.noise(rng), -0.9 * mass, 0.9 * mass))
                for target, mass in zip(problem.targets, fitted, strict=True)
            ]
            constraints = Constraints([replace(t, mass=t.mass / t.mass.sum()) for t in targets])
            replicas.append(
                reweight(landing, log_weights, constraints, 0 * constraints.mass, (15,))[1]
            )
        return replicas


def _replicas(nominal: Floats, changes: Floats) -> Floats:
    """nominal + changes to first order, and always positive definite, (replicas, d, d)."""
    whole, correction = _exponential(nominal, changes), np.zeros(changes.shape)
    # A wide error of a coupling would grow the planes' own moments, so those are put back.
    for plane in (slice(start, start + 2) for start in range(0, len(nominal), 2)):
        wanted = _exponential(nominal[plane, plane], changes[:, plane, plane])
        found = np.linalg.cholesky(whole[:, plane] @ whole[:, plane].mT)
        correction[:, plane, plane] = np.linalg.cholesky(wanted @ wanted.mT) @ np.linalg.inv(found)
    factors = correction @ whole
    return factors @ factors.mT


def _exponential(nominal: Floats, changes: Floats) -> Floats:
    """Square roots of the covariances, with the changes applied to their logarithm."""
    frame = Gaussian.of(np.zeros(len(nominal)), nominal)
    values, vectors = np.linalg.eigh(frame.inverse @ changes @ frame.inverse.T)
    return frame.factor @ (vectors * np.exp(np.clip(values, -10, 10) / 2)[:, None]) @ vectors.mT


def _tail(level: float) -> float:
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, not {level}")
    return (1 - level) / 2
