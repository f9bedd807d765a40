"""The Gaussian on which the profiles agree, and the profiles made to agree with it.

Real profiles contradict each other, and a model that chases them grows structure that is not there.
So the moments are fitted first, and each profile is shifted and stretched by the part of its
residual that its errors do not explain.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats
from ..profiles import Target
from ..profiles.noise import Mask
from .ellipse import PLANES, twiss_values
from .moments import SCATTERS, Readings, SecondMoments, fit_mean
from .optics import Optics
from .priors import Gaussian
from .quadrature import normal_points

SLACK = 0.01  # of a variance: a misfit too small to matter, which the prior may use
MAX_PULL = 0.008  # of an emittance, that the slack may cost
BEST_OPTICS = 1e-3  # of a variance: no matrices are known better
LARGE_MISMATCH = 0.1  # of a variance: so much is worth a warning even if all profiles scatter alike
LARGE_OFFSET = 0.15  # of a size, likewise


class Agreement:
    """The fit of the targets' moments.

    - plain: the least-squares covariance, with undetermined couplings at zero.
    - frame: the Gaussian closest to the prior, or to `plain`, that has the measured moments.
    - excess: the error of each measured variance, beyond its own, that their scatter shows.
    - leeway: the same with the slack.
    - scatter: the likeliest relative error that all variances have beyond their own.
    """

    def __init__(
        self,
        targets: Sequence[Target],
        optics: Sequence[Optics],
        size_errors: Floats,
        prior: Gaussian | None,
        axisymmetric: bool,
    ) -> None:
        self._left, self._right = (np.array([o.rows[k] for o in optics]) for k in (0, -1))
        self._targets, self._prior, self._axisymmetric = targets, prior, axisymmetric
        measured = self._centroids, self._widths = _readings(targets, optics, size_errors)
        _require_room(self._widths, np.array([target.mass.ndim == 1 for target in targets]))
        self.jitter = 2 * size_errors * self._widths.scale
        self._fit()
        for _ in range(3 if any(o.function is not None for o in optics) else 0):
            self._centroids, self._widths = _linearised(*measured, optics, self.frame)
            self._fit()

    def _fit(self) -> None:
        widths, prior = self._widths, self._prior
        self.moments = moments = SecondMoments(self._left, self._right, widths, self._axisymmetric)
        missing = moments.unseen & moments.is_size
        if not missing.any():
            covariance, self.excess = moments.fit(None)
            missing = moments.loose(covariance, BEST_OPTICS * widths.scale) & moments.is_size
        self.determined = not missing.any()
        if self.determined:
            covariance, self.excess = moments.uncollapsed(covariance, self.excess)
        else:
            if prior is None:
                raise ValueError(
                    f"the profiles do not determine {', '.join(moments.names(missing))}: each "
                    "plane needs at least three different phase advances, or else give a prior"
                )
            covariance, self.excess = moments.fit(prior)
        noise = np.clip(widths.noise / widths.scale, SLACK / 2, 0.05) * widths.scale
        self._scatter_chances = widths.scatter_chances(
            moments.predict(covariance), moments.freedom, moments.trusted
        )
        self._common_excess = np.min(self.excess / widths.scale) * widths.scale
        self.scatter = float(SCATTERS[np.searchsorted(np.cumsum(self._scatter_chances), 0.5)])
        # Few residuals can be small by chance, so a coupling must stand a larger scatter too.
        likely = SCATTERS[np.searchsorted(np.cumsum(self._scatter_chances), 0.85)] * widths.scale
        wary = np.hypot(noise, np.maximum(self.excess, likely * (moments.freedom > 0)))
        loose = missing | moments.loose(covariance, np.hypot(noise, self.excess))
        loose |= moments.loose(covariance, wary) & moments.is_coupling
        if not (loose & moments.unseen).any():  # a nearly singular fit hides what was never seen
            loose |= moments.unseen
        self.undetermined = moments.names(loose)
        self.plain = moments.without(covariance, loose)

        reference = prior or Gaussian.of(np.zeros(len(covariance)), self.plain)
        covariance = self._nearest(covariance, reference)
        centre = replace(reference, mean=reference.mean * (not self._axisymmetric))
        mean, self._centroid_excess = fit_mean(
            self._left, self._centroids, centre, fixed=self._axisymmetric
        )
        self.frame = Gaussian.of(mean, covariance)

    def _nearest(self, start: Floats, reference: Gaussian) -> Floats:
        """The covariance closest to the reference's, with as much slack as the emittances allow."""
        planes = PLANES[: len(start) // 2]
        before, slack = [twiss_values(start, plane)[0] for plane in planes], SLACK
        for _ in range(4):
            self.leeway = np.hypot(self.excess, slack * self._widths.scale)
            covariance = self.moments.solve(start, self.leeway, reference)
            after = [twiss_values(covariance, plane)[0] for plane in planes]
            pull = np.abs(np.log(after) - np.log(before)).max()
            if pull < MAX_PULL:
                break
            slack *= np.sqrt(0.8 * MAX_PULL / pull)
        return covariance

    def _fitted(self) -> tuple[Floats, Floats]:
        return self._left @ self.frame.mean, self.moments.predict(self.frame.covariance)

    def contradicting(self) -> Mask:
        """Which targets miss the fit by more than their errors allow."""
        means, variances = self._fitted()
        # The slack is the fit's own doing, so it does not count against a profile.
        wide = self._widths.outlying(variances, LARGE_MISMATCH) & (self.excess > 0)
        return wide | self._centroids.outlying(means, LARGE_OFFSET)

    def systematic_errors(self, count: int, rng: np.random.Generator) -> Floats:
        """Draws of the error that each variance has beyond its own, m², (count, k)."""
        common = rng.choice(SCATTERS, (count, 1), p=self._scatter_chances) * self._widths.scale
        return np.maximum(common, self.excess * (self.excess > 1.01 * self._common_excess))

    def reconciled(self) -> list[Target]:
        means, variances = self._fitted()
        shifts = self._centroids.correction(means, self._centroid_excess)
        growth = self._widths.correction(variances, self.leeway) / self._widths.scale
        stretches, moved = np.sqrt(np.maximum(1 + growth, 0.01)), []
        for index, target in enumerate(self._targets):
            # An image moves with its two marginals, which come just before it.
            axes = [index] if target.mass.ndim == 1 else [index - 2, index - 1]
            moved.append(target.moved(shifts[axes], stretches[axes]))
        return moved


def _require_room(widths: Readings, is_profile: Mask) -> None:
    """Refuse a known spread that leaves no room for a beam in the measured sizes."""
    left, margin = widths.value[is_profile], (0.1 * widths.scale + 3 * widths.error)[is_profile]
    if np.mean(left <= 0) > 0.5 or np.mean(left < -margin) > 0.2:
        raise ValueError(
            f"{np.sum(left <= 0)} profiles are narrower than their known spread alone: check the "
            "dispersion, sigma_delta and the detector's blur"
        )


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
