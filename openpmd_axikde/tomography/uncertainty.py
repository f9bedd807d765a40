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
from .detectors import OTHER_READING, typical_range
from .ellipse import Twiss, intrinsic_emittances, twiss_values
from .moments import moment_name, same_plane
from .optics import turn
from .priors import Gaussian
from .problem import Problem, agree
from .projection import GOLDEN_ANGLE, Constraints
from .quadrature import Cloud
from .reweighting import reweight

REPLICAS = 4000
REWEIGHTINGS = 32
PARTICLES = 2**15
SHARED_SCATTER = 0.4  # of the sizes' scatter: the part that more profiles do not average out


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
        self._maps: tuple[Callable[[Floats], Floats], ...] = ()

    def mapped(self, function: Callable[[Floats], Floats]) -> "Uncertainty":
        """The replicas after a last `function` of their covariances, (n, d, d) to (n, d, d)."""
        other = Uncertainty(self._problem, self._cloud, self._covariance, self._seed)
        other._maps = (*self._maps, function)
        return other

    @property
    def scatter(self) -> float:
        """The relative error beyond their own that the profiles' sizes show by disagreeing."""
        return self._problem.agreement.scatter / 2

    @cached_property
    def tail_range(self) -> Floats:
        """ln of how much smaller and larger the other readings of the tails make a typical size."""
        return typical_range(self._problem.detectors)

    @cached_property
    def covariances(self) -> Floats:
        """The covariance of each replica, (replicas, d, d).

        They hold the noise, each profile's `size_error`, the systematic error that the profiles'
        disagreement shows, and both readings of tails that may be beam or instrument.
        """
        problem, rng = self._problem, np.random.default_rng([self._seed, 1])
        agreement, readings = problem.agreement, problem.agreement.moments.readings
        response = agreement.moments.response(problem.frame.covariance, agreement.excess, 1)
        through_moments = problem.linear and agreement.determined
        own = np.hypot(readings.noise, readings.doubt / 2) if through_moments else agreement.jitter
        own = np.hypot(own, self.tail_range.mean() / OTHER_READING * readings.scale)
        errors = np.hypot(own, agreement.systematic_errors(REPLICAS, rng))
        changes = np.tensordot(errors * rng.standard_normal(errors.shape), response, 1)
        # The other reading moves all profiles at once. What it does to a typical one comes last.
        # A range that reaches far past the others is ruled out by them.
        ranges = np.concatenate([detector.size_ranges for detector in problem.detectors])
        odd = np.clip(ranges - self.tail_range, 0, self.tail_range + 0.02).T
        odd *= readings.scale / OTHER_READING
        shared = rng.standard_normal((REPLICAS, 1))
        changes += np.tensordot(2 * shared * np.where(shared > 0, odd[1], odd[0]), response, 1)
        if not through_moments:
            cloud, factor = self._cloud.part(PARTICLES), problem.frame.factor
            start = cloud.moments(problem.axisymmetric)[1]
            ends = [Cloud(cloud.points, w).moments(problem.axisymmetric)[1] for w in self._weights]
            mixing = rng.standard_normal((REPLICAS, REWEIGHTINGS)) / np.sqrt(REWEIGHTINGS)
            changes += np.tensordot(mixing, factor @ (ends - start) @ factor.T, 1)
        replicas = _replicas(self._covariance, changes)
        # Whatever makes the sizes disagree is partly alike in neighbouring steps.
        common = np.hypot(self.tail_range / OTHER_READING, SHARED_SCATTER * self.scatter)
        replicas = self._strained(replicas, shared[:, 0], *common)
        for function in self._maps:
            replicas = function(replicas)
        return replicas

    def _strained(self, replicas: Floats, size: Floats, down: float, up: float) -> Floats:
        """With an error of the sizes that more profiles do not average out: ln of its 1σ each way.

        It scales both transverse planes by the normal numbers `size`, and deforms each a little.
        """
        normal = np.random.default_rng([self._seed, 3]).standard_normal((REPLICAS, 2, 2))
        stretch = np.tile(np.eye(replicas.shape[1]), (REPLICAS, 1, 1))
        for index in range(min(replicas.shape[1] // 2, 2)):
            part = slice(2 * index, 2 * index + 2)
            first, second = normal[:, index * (not self._problem.axisymmetric)].T
            first, second = (down + up) / 4 * np.array([first, second])
            shear = np.transpose([[first, second], [second, -first]])
            shear = shear + np.sqrt(1 + first**2 + second**2)[:, None, None] * np.eye(2)
            factor = np.linalg.cholesky(self._covariance[part, part])
            growth = np.exp(size * np.where(size > 0, up, down))[:, None, None]
            stretch[:, part, part] = growth * factor @ shear @ np.linalg.inv(factor)
        return stretch @ replicas @ stretch.mT

    def refitted(self, matrices: Sequence[Floats | None]) -> Floats:
        """The moments' fit with another matrix for each measurement; None leaves one out."""
        problem, detectors = self._problem, []
        for detector, matrix in zip(problem.detectors, matrices, strict=True):
            if matrix is not None:
                rows = [one.view @ matrix[: one.view.shape[1]] for one in detector.optics]
                optics = [
                    replace(one, rows=row[:, : problem.dimension])
                    for one, row in zip(detector.optics, rows, strict=True)
                ]
                detectors.append(replace(detector, optics=optics))
        return agree(detectors, problem.stated_prior, problem.axisymmetric).frame.covariance

    def interval(
        self, plane: str = "x", level: float = 0.9, shared_error: float = 0.0
    ) -> tuple[Twiss, Twiss]:
        """The lower and upper ends of the central intervals that hold `level` of the replicas.

        `shared_error` is a relative error of the size that all profiles looking one way have in
        common, so that more of them do not average it out.
        """
        size = np.random.default_rng([self._seed, 7]).standard_normal(REPLICAS)
        replicas = self._strained(self.covariances, size, shared_error, shared_error)
        low, high = central(twiss_values(replicas, plane), level)
        return Twiss(*low.tolist()), Twiss(*high.tolist())

    def intrinsic_interval(self, level: float = 0.9) -> tuple[Floats, Floats]:
        """The ends of the intervals of the larger and the smaller intrinsic emittance, and of ε₄D.

        Errors only ever split the two, so the intervals reach as far as a beam without coupling
        unless the scan rules that out. Where it does not fix the coupling, they span all that any
        coupling allows: from zero to εx + εy, to the smaller of the two, and to their product.
        """
        replicas = self.covariances[:, :4, :4]
        if not self._known_couplings.all():
            x, y = (twiss_values(replicas, plane)[0] for plane in "xy")
            return np.zeros(3), central(np.array([x + y, np.minimum(x, y), x * y]), level)[1]
        readings = [replicas] if self.is_coupled() else [replicas, replicas * same_plane(4)]
        pairs = [intrinsic_emittances(one) for one in readings]
        ends = np.array([central(np.r_[pair, [pair.prod(axis=0)]], level) for pair in pairs])
        best = intrinsic_emittances(self._covariance)
        # The replicas are split by the errors once more than the fit is, so they are mirrored too.
        mirrored = np.r_[best, best.prod()] ** 2 / ends[0]
        ends = np.r_[ends.reshape(-1, 3), mirrored]
        low, high = ends.min(axis=0), ends.max(axis=0)
        low[0], high[1] = max(low[:2]), min(high[:2])
        return low, high

    @property
    def _known_couplings(self) -> Floats:
        """1 for each of ⟨xy⟩, ⟨xy′⟩, ⟨x′y⟩ and ⟨x′y′⟩ that the scan fixes, and else 0."""
        names = [moment_name((i, j)) for i in (0, 1) for j in (2, 3)]
        return np.array([name not in self._problem.agreement.undetermined for name in names], float)

    def is_coupled(self) -> bool:
        """Whether the scan rules out, at 99%, that x and y are independent to second order."""
        sizes = np.sqrt(np.diag(self._covariance))
        fitted, replicas = (
            (one / np.outer(sizes, sizes))[..., :2, 2:4].reshape(-1, 4) * self._known_couplings
            for one in (self._covariance, self.covariances)
        )
        inverse = np.linalg.pinv(np.cov(replicas.T) + 1e-6 * np.eye(4))
        found, chance = (
            np.sum(d @ inverse * d, axis=1) for d in (fitted, replicas - replicas.mean(axis=0))
        )
        return bool(found[0] > np.quantile(chance, 0.99))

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


def central(values: Floats, level: float) -> Floats:
    """The two ends of the interval that holds `level` of the values along their last axis."""
    return np.quantile(values, [_tail(level), 1 - _tail(level)], axis=-1)


def _tail(level: float) -> float:
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, not {level}")
    return (1 - level) / 2
