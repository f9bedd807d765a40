"""The fit of the envelope equations to the measured rms sizes, and its errors."""

import itertools
import math
from collections.abc import Callable

import numpy as np
from scipy.optimize import least_squares

from ...arrays import Floats
from ...beamline import Intensity, SlicedLine, effective_matrices
from ...tomography import Profile, Reconstruction, Screen
from ...tomography.detectors import build_detectors
from ...tomography.moments import moment_name
from .coordinates import IS_COUPLING, LOG_EMITTANCES, ROUND, BeamCoordinates

MODEL_ERROR = 0.01  # of a squared size: the least by which it is expected to miss
COLDER = (0.4, 0.1)  # factors on the emittances, at which a fit may also start
OUTLIER = 3.0  # in errors, beyond which a size loses weight
# The Gaussian prior about the fit without space charge, in `BeamCoordinates`.
PRIOR_WIDTHS = np.where(IS_COUPLING, 0.5, 2.0)
LOWEST = 0.02  # of an emittance: where an interval ends that reaches down to zero
MOST_FEEDBACK = 0.8  # the share of a round's move that the next is taken to repeat, at most
_STEP = 1e-4  # of finite differences


def size_views(one: Profile | Screen) -> Floats:
    """What each size is of, (k, 6). A screen's third, across its diagonal, holds its tilt."""
    views = one.view(6)
    if isinstance(one, Profile):
        return views
    return np.vstack([views, views[0] + views[1] * np.ptp(one.x) / np.ptp(one.y)])


def squared_sizes(measured: list[Profile | Screen]) -> tuple[Floats, Floats]:
    """Those of all `size_views` without the detectors' blur, and their errors, m², each (k,)."""
    found = []
    for one, detector in zip(measured, build_detectors(measured, None, None, False), strict=True):
        moments = np.array([target.moments(target.mass)[1] for target in detector.targets])
        errors = np.array([target.variance_error for target in detector.targets])
        errors = np.hypot(errors, 2 * detector.size_errors * moments)
        if isinstance(one, Screen):  # whose moments are ⟨x²⟩, ⟨y²⟩ and ⟨xy⟩
            slope = size_views(one)[2, 2]
            shares = np.array([1, slope**2, 2 * slope])
            moments[2], errors[2] = shares @ moments, np.linalg.norm(shares * errors)
        found.append([moments, errors])
    variances, errors = np.concatenate(found, axis=1)
    return variances, errors


class EnvelopeFit:
    """A beam's second moments, such that the envelope equations give the measured sizes.

    slices: of each step's line. rows: the index of each measurement's line.
    plain: the result without space charge, in 4D or 6D.
    """

    def __init__(
        self,
        slices: SlicedLine,
        measured: list[Profile | Screen],
        rows: list[int],
        intensity: Intensity,
        plain: Reconstruction,
        axisymmetric: bool,
    ) -> None:
        self.slices, self.intensity, self._plain = slices, intensity, plain
        views = list(map(size_views, measured))
        self._views, self._rows = np.concatenate(views), np.repeat(rows, list(map(len, views)))
        self.coordinates = BeamCoordinates(plain.covariance)
        self.point = self.coordinates.point(plain.covariance)
        # Of each ln σ²: the inverse of its error, and the factor by which the misses exceed those.
        self._weights, self._scatter = np.full(len(self._rows), 1 / MODEL_ERROR), 1.0
        # The field of a tilt that was not measured must not couple the planes: the next
        # reconstruction would take that for a view of the coupling.
        is_coupling_open = any("x" in name and "y" in name for name in plain.undetermined)
        self._is_upright = is_coupling_open and not slices.maps[..., :2, 2:4].any()
        self._known = np.ones((6, 6))  # likewise for a tilt against z, in a 6D fit
        for i, j in itertools.product(range(4), (4, 5)):
            self._known[i, j] = self._known[j, i] = moment_name((i, j)) not in plain.undetermined
        # The fit moves along the columns of the basis, which are those that change any size.
        self._basis = ROUND if axisymmetric else np.eye(10)
        self._bare = self.matrices(self.point, 0.0)  # without space charge
        self._basis = self._basis[:, np.abs(self._frozen_slopes(self._bare)).max(axis=0) > 1e-6]
        self.point[IS_COUPLING & ~self._basis.any(axis=1)] = 0

    def covariance(self, point: Floats) -> Floats:
        """Of the whole beam at the start, (..., 6, 6), from (..., 10)."""
        if self._plain.longitudinal is None:
            carrier = self.coordinates.carrier(self._plain.covariance, point)
            return carrier @ self._plain.covariance @ carrier.mT
        covariance = np.zeros((*point.shape[:-1], 6, 6))
        covariance[..., :4, :4] = self.coordinates.covariance(point)
        return covariance + self._plain.longitudinal.covariance(np.zeros((4, 4)))

    def matrices(self, point: Floats, scale: float = 1.0) -> Floats:
        """To the end of each line, (..., lines, 6, 6), with `scale` times the intensity."""
        source = self._source(point)[..., None, :, :]
        return effective_matrices(self.slices, source, self.intensity, scale)[-1]

    def matrices_of(self, slices: SlicedLine, intensity: Intensity, stretch: float) -> Floats:
        """Those of the fitted beam in other lines, (lines, 6, 6), with σz times `stretch`."""
        scales = np.array([1, 1, 1, 1, stretch, 1])
        source = self._source(self.point) * np.outer(scales, scales)
        return effective_matrices(slices, source, intensity)[-1]

    def _source(self, point: Floats) -> Floats:
        """The covariance of the beam that makes the field."""
        return self.covariance(np.where(IS_COUPLING & self._is_upright, 0, point)) * self._known

    def first_order_effect(self) -> float:
        """About the relative change of an emittance or of β that space charge would make."""
        change = self._log_sizes(self.point) - self._log_sizes(self.point, self._bare)
        return float(np.abs(self._response(self._frozen_slopes(self._bare)) @ change).max())

    def fit(self, measured: list[Profile | Screen], scale: float = 1.0) -> Floats:
        """Move `point` to the best fit of these measurements' sizes, and return the move."""
        variances, errors = squared_sizes(measured)
        wanted = np.log(np.maximum(variances, 1e-6 * errors))
        self._weights = 1 / np.hypot(errors / np.exp(wanted), MODEL_ERROR)

        def residuals(points: Floats) -> Floats:
            misses = self._log_sizes(points, self.matrices(points, scale)) - wanted
            misses *= self._weights / self._scatter
            misses *= np.sqrt(2 / (1 + np.hypot(1, misses / OUTLIER)))  # a pseudo-Huber loss
            return np.concatenate([misses, points / PRIOR_WIDTHS], axis=-1)

        # Space charge can pass for a much larger emittance.
        starts = np.array([self.point, *map(self._colder, COLDER)])
        start = starts[np.sum(residuals(starts) ** 2, axis=1).argmin()]
        best = least_squares(
            lambda move: residuals(start + self._basis @ move),
            np.zeros(self._basis.shape[1]),
            lambda move: _slopes(residuals, start + self._basis @ move, self._basis.T),
            ftol=1e-3,
            max_nfev=25,
        )
        freedom = len(wanted) - len(best.x)
        if freedom > 0:
            excess = math.sqrt(np.sum(best.fun[: len(wanted)] ** 2) / freedom)
            self._scatter = max(1.0, self._scatter * excess)
        before, self.point = self.point, start + self._basis @ best.x
        return self.point - before

    def replica_map(
        self, nominal: Floats, moves: list[Floats], seed: int
    ) -> Callable[[Floats], Floats]:
        """From replicas of a fit with fixed matrices, (n, d, d), to those of this one.

        Another beam would have other matrices. With the slopes J₀ of ln σ² at fixed matrices and
        J of the whole model, that multiplies each error by 1 + J⁺(J₀ − J). If each of the `moves`
        that `point` made in the rounds of tracking repeats a share r of the one before, the rounds
        multiply it by 1/(1 − r) as well, and what is left of the last move is a further error.
        """
        sizes = np.abs(moves).max(axis=1)
        # Moves as small as the error of the sizes tell nothing of the feedback.
        repeat = min(np.max(sizes[1:] / (sizes[:-1] + 2 * MODEL_ERROR), initial=0), MOST_FEEDBACK)
        unsettled = moves[-1] * np.clip(sizes[0], repeat, 1)
        frozen = self._frozen_slopes(self.matrices(self.point))
        full = _slopes(self._log_sizes, self.point, self._basis.T)
        gain = np.eye(10) + self._response(full) @ (frozen - full) @ np.linalg.pinv(self._basis)
        centre = self.coordinates.point(nominal)

        def function(replicas: Floats) -> Floats:
            draws = np.random.default_rng([seed, 5]).normal(size=(len(replicas), 1))
            changes = (self.coordinates.point(replicas) - centre) @ gain.T + draws * unsettled
            changes /= 1 - repeat
            # The sizes answer to ε², which an error can take to zero where ln ε would stay finite.
            logs = changes @ LOG_EMITTANCES.T
            lower = np.log(np.maximum(1 + 2 * logs, LOWEST**2)) / 2
            changes += np.where(logs < 0, lower - logs, 0) @ LOG_EMITTANCES
            return self.coordinates.moved(replicas, centre, changes)

        return function

    def _colder(self, factor: float) -> Floats:
        """`point` with the same sizes and convergence, and its emittances times `factor`."""
        covariance = self.coordinates.covariance(np.where(IS_COUPLING, 0, self.point))
        for i in (0, 2):
            correlated = covariance[i, i + 1] ** 2 / covariance[i, i]
            covariance[i + 1, i + 1] += (factor**2 - 1) * (covariance[i + 1, i + 1] - correlated)
        move = self.coordinates.point(covariance) - self.point
        return self.point + self._basis @ np.linalg.lstsq(self._basis, move)[0]

    def _log_sizes(self, point: Floats, matrices: Floats | None = None) -> Floats:
        """ln of the squared sizes, (..., k); by default with the point's own matrices."""
        matrices = self.matrices(point) if matrices is None else matrices
        rows = (self._views[:, None] @ matrices[..., self._rows, :, :])[..., 0, :]
        return np.log(np.sum(rows @ self.covariance(point) * rows, axis=-1))

    def _frozen_slopes(self, matrices: Floats) -> Floats:
        """Of `_log_sizes` along the basis, with these matrices held fixed, (k, p)."""
        return _slopes(lambda point: self._log_sizes(point, matrices), self.point, self._basis.T)

    def _response(self, slopes: Floats) -> Floats:
        """Of the fitted point to the logarithms of the squared sizes, (10, k)."""
        weights, prior = self._weights / self._scatter, self._basis / PRIOR_WIDTHS[:, None]
        inverse = np.linalg.pinv(np.vstack([slopes * weights[:, None], prior]))
        return self._basis @ inverse[:, : len(weights)] * weights


def _slopes(function: Callable[[Floats], Floats], at: Floats, directions: Floats) -> Floats:
    """The derivatives along each of the (p, len(at)) directions, (k, p), from one call."""
    values = function(at + _STEP * np.vstack([0 * at, directions]))
    return (values[1:] - values[0]).T / _STEP
