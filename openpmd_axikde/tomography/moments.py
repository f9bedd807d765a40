"""The beam's first and second moments, from the centroids and sizes of its profiles."""

from dataclasses import dataclass
from itertools import combinations_with_replacement, compress

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import eigh, orth
from scipy.optimize import brentq
from scipy.special import softmax

from ..arrays import Floats
from ..profiles.noise import Mask
from .priors import Gaussian

NAMES = ("x", "x'", "y", "y'", "z", "delta")
OUTLIER = 2.5  # a reading that is off by more errors than this loses weight
MOST_OUTLIERS = 3  # that can draw a fit to them and still be found
PRIOR_WEIGHT = 10.0  # in particles: the prior holds a correlation to about 0.3
REAL_SCATTER = 0.05  # of a variance: by how much measured profiles usually disagree
SCATTERS = np.r_[0, np.geomspace(1e-3, 1, 60)]  # the values of that which are weighed
LOOSE = 0.3  # a correlation with a larger error is undetermined


@dataclass(frozen=True, eq=False)
class Readings:
    """Measured values with their errors, each (k,)."""

    value: Floats
    scale: Floats  # the size that a relative error refers to
    noise: Floats
    doubt: Floats  # a bound on what unseen tails or nonlinear optics may have changed

    @property
    def error(self) -> Floats:
        return np.sqrt(self.noise**2 + self.doubt**2 + (1e-4 * self.scale) ** 2)

    def weights(self, excess: Floats) -> Floats:
        """1/σ for a fit. Wide bounds rank the readings, but must not hand the fit to its prior."""
        # A reading that looks more exact than the others has usually just missed a tail.
        error = np.maximum(self.error, np.median(self.noise / self.scale) * self.scale)
        typical = np.median(error / self.scale)
        allowed = np.median(np.hypot(min(typical, 0.01), excess / self.scale))
        error = np.hypot(error, excess)
        return max(1, np.median(error / self.scale) / allowed) / error

    def excess(self, fitted: Floats, freedom: int, trusted: Mask) -> Floats:
        """The error that each reading needs beyond its own for the fit to be credible.

        It is a common share of `scale` that the `trusted` readings show (Paule and Mandel), and
        more for outliers.
        """
        residual = self.value - fitted
        freedom = max(freedom - int(np.sum(~trusted)), 1)

        def chi2(share: float) -> float:
            squares = trusted * residual**2 / (self.error**2 + (share * self.scale) ** 2)
            most = max(OUTLIER**2, 2 * freedom / len(squares))
            if freedom > 1:  # one reading alone says nothing of the others
                most = min(most, 4 * np.sort(squares)[-2])
            return float(np.minimum(squares, most).sum())

        share = 0.0
        if chi2(0) > freedom + 2 * np.sqrt(2 * freedom):
            largest = np.linalg.norm(residual / self.scale)
            share = brentq(lambda share: chi2(share) - freedom, 0, 2 * largest, rtol=1e-3)
        own = np.sqrt(np.maximum((residual / OUTLIER) ** 2 - self.error**2, 0))
        return np.maximum(share * self.scale, own)

    def scatter_chances(self, fitted: Floats, freedom: int, trusted: Mask) -> Floats:
        """The posterior of the relative error, among `SCATTERS`, that all have beyond their own.

        The `trusted` residuals follow Student's law. Beforehand, the error is as likely to be nil
        as to be near `REAL_SCATTER`, which is what counts if the readings are too few to disagree.
        """
        prior = softmax(-0.5 * np.log(SCATTERS[1:] / REAL_SCATTER) ** 2)
        variance = self.error**2 + (SCATTERS[:, None] * self.scale) ** 2
        squares = (self.value - fitted) ** 2 / variance * (freedom > 0)
        share = (freedom - np.sum(~trusted)) / trusted.sum()
        misfit = 7 * np.log1p(squares / 6) + share * np.log(variance)
        return softmax(np.log(np.r_[1, prior]) - misfit @ trusted / 2)

    def outlying(self, fitted: Floats, large: float) -> Mask:
        """Which readings are really off: by `large` times their scale, or far more than the rest.

        They must also miss the fit by more than their own errors allow.
        """
        miss = np.abs(self.value - fitted) / self.scale
        least = np.clip(6 * np.median(miss), large / 2, large)
        return miss > np.maximum(least, 3 * self.error / self.scale)

    def correction(self, fitted: Floats, excess: Floats) -> Floats:
        """The part of each residual that is a fault of the reading, not its noise."""
        return (fitted - self.value) * excess**2 / (excess**2 + self.error**2)


class SecondMoments:
    """Fits of a covariance Σ to readings of left·Σ·right, where both are (k, d)."""

    def __init__(self, left: Floats, right: Floats, readings: Readings, round_: bool) -> None:
        self.readings = readings
        self.pairs, basis = _basis(left.shape[1], round_)
        # No coordinate can be much larger than the narrowest profile that sees it allows.
        reach = (np.abs(left) / np.sqrt(readings.scale)[:, None] * (left == right)).max(axis=0)
        reach = np.tile(np.maximum(reach[:2], reach[2:]), 2) if round_ else reach
        self.units = 1 / np.where(reach > 0, reach, 1)
        self.basis = basis * np.outer(self.units, self.units)
        self.design = np.einsum("ki,pij,kj->kp", left, self.basis, right)
        _, strengths, directions = np.linalg.svd(self.design / readings.scale[:, None])
        rank = int((strengths > 1e-11 * strengths[0]).sum())
        self.freedom = len(left) - rank
        self.unseen = np.linalg.norm(directions[rank:], axis=0) > 1e-4
        self._first_excess, self.trusted = self._screened()
        self.is_size = np.array([i == j for i, j in self.pairs])
        self.is_coupling = np.array([i // 2 != j // 2 for i, j in self.pairs])

    def names(self, which: Mask) -> tuple[str, ...]:
        return tuple(map(moment_name, compress(self.pairs, which)))

    def predict(self, covariance: Floats) -> Floats:
        return self.design @ self._parameters(covariance)

    def fit(self, prior: Gaussian | None) -> tuple[Floats, Floats]:
        """`solve`, in turn with the excess errors that the readings need. Returns both."""
        covariance = np.diag(self.units**2)
        excess = self._first_excess
        for _ in range(15):
            covariance = self.solve(covariance, excess, prior)
            before = excess
            excess = self.readings.excess(self.predict(covariance), self.freedom, self.trusted)
            if np.all(np.abs(excess - before) < 0.1 * np.hypot(excess, self.readings.error)):
                break
        return covariance, excess

    def _screened(self) -> tuple[Floats, Mask]:
        """Errors to start from, and which readings can be trusted.

        A wrong size that draws the fit to it shows only if left out. So the readings are left out
        one by one, each time the one that lowers χ² the most. They count as wrong up to the last
        that lowers it by far more than any rival for the same fault.
        """
        readings, excess = self.readings, 0.02 * self.readings.scale
        error, kept = np.hypot(readings.error, excess), np.ones(len(excess), bool)
        design, value = self.design / error[:, None], readings.value / error

        def drops() -> tuple[Floats, float]:
            """Of χ² without each reading that is kept, and χ² itself."""
            basis = orth(design * kept[:, None], 1e-9)
            residual = kept * (value - basis @ (value @ basis))
            return residual**2 / np.maximum(1 - (basis**2).sum(axis=1), 1e-6), residual @ residual

        after, trusted = drops()[0], kept.copy()
        for freedom in range(self.freedom - 1, self.freedom // 2 - 1, -1)[:MOST_OUTLIERS]:
            before, worst = after, after.argmax()
            kept[worst] = False
            after, chi2 = drops()
            rival = np.delete(before - after, worst).max()
            if freedom and before[worst] - rival > OUTLIER**2 * max(chi2 / freedom, 0.25):
                fitted = design @ np.linalg.lstsq(design[kept], value[kept])[0]
                excess = np.where(kept, excess, np.abs(value - fitted) * error)
                trusted = kept.copy()
        return excess, trusted

    def uncollapsed(self, covariance: Floats, excess: Floats) -> tuple[Floats, Floats]:
        """A `fit`, redone with wider errors if only the barrier keeps an emittance from zero.

        Sizes that hardly any beam has are less exact than they claim, even if too few to show it.
        """
        softer = self.solve(covariance, excess, None, trust=0.5)
        before, after = (
            np.linalg.det((one * same_plane(len(one)))[:4, :4]) for one in (covariance, softer)
        )
        if after < 1.25 * before:
            return covariance, excess
        least = np.hypot(REAL_SCATTER * self.readings.scale, self.readings.error)
        excess = np.maximum(excess, least)
        return self.solve(covariance, excess, None), excess

    def loose(self, covariance: Floats, error: Floats) -> Mask:
        """Which moments readings with these errors leave undetermined, near `covariance`."""
        in_plane = covariance * same_plane(len(covariance))
        metric = self._metric(np.linalg.cholesky(in_plane)) / np.sqrt(2)
        before = np.linalg.norm(np.linalg.pinv(metric), axis=1)
        system = np.vstack([self.design / error[:, None], metric])
        after = np.linalg.norm(np.linalg.pinv(system), axis=1)
        return after > np.where(self.is_coupling, LOOSE, 2 * LOOSE) * before

    def without(self, covariance: Floats, loose: Mask) -> Floats:
        """The covariance with its `loose` couplings set to zero, still positive definite."""
        kept = np.tensordot(
            self._parameters(covariance) * ~(self.is_coupling & loose), self.basis, 1
        )
        in_plane = kept * same_plane(len(kept))
        margin = eigh(covariance, covariance * same_plane(len(kept)), eigvals_only=True)[0]
        while eigh(kept, in_plane, eigvals_only=True)[0] < margin / 2:
            kept = in_plane + 0.9 * (kept - in_plane)
        return kept

    def response(self, covariance: Floats, excess: Floats, prior_weight: float) -> Floats:
        """How the fit moves with each reading, (k, d, d)."""
        weights = self.readings.weights(excess)
        metric = self._metric(np.linalg.cholesky(covariance)) * np.sqrt(prior_weight / 2)
        inverse = np.linalg.pinv(np.vstack([self.design * weights[:, None], metric]))
        return np.tensordot((inverse[:, : len(weights)] * weights).T, self.basis, 1)

    def _parameters(self, covariance: Floats) -> Floats:
        return np.array([covariance[i, j] / (self.units[i] * self.units[j]) for i, j in self.pairs])

    def _metric(self, factor: NDArray) -> Floats:
        """The basis in the coordinates that `factor` whitens, (d², parameters)."""
        inverse = np.linalg.inv(factor)
        return (inverse @ self.basis @ inverse.T).reshape(len(self.basis), -1).T

    def solve(
        self, covariance: Floats, excess: Floats, prior: Gaussian | None, trust: float = 1.0
    ) -> Floats:
        """The positive-definite covariance that fits best, by Newton's method from `covariance`.

        It minimises χ²/2 plus a weight times the divergence from the prior. Without a prior, that
        divergence's −ln det remains as a barrier, and every size must be seen. `trust` scales 1/σ.
        """
        weights = trust * self.readings.weights(excess)
        for _ in range(100):
            factor = np.linalg.cholesky(covariance)
            metric, pull, root = self._metric(factor), np.eye(len(factor)), np.sqrt(0.5)
            if prior is not None:
                relative = prior.inverse @ factor
                pull -= relative.T @ relative
                # A prior that is far too narrow must not pull harder than one that is too wide.
                root *= np.sqrt(PRIOR_WEIGHT) / max(1, np.linalg.norm(relative, 2))
            residual = (self.readings.value - self.predict(covariance)) * weights
            system = np.vstack([self.design * weights[:, None], root * metric])
            norms = np.linalg.norm(system, axis=0)
            step = np.linalg.lstsq(system / norms, np.r_[residual, root * pull.ravel()])[0] / norms
            strain = np.linalg.eigvalsh((metric @ step).reshape(factor.shape))
            covariance = covariance + np.tensordot(step, self.basis, 1) / max(1, -strain[0] / 0.7)
            if np.abs(strain).max() < 1e-3:
                break
        return covariance


def fit_mean(
    rows: Floats, readings: Readings, reference: Gaussian, *, fixed: bool
) -> tuple[Floats, Floats]:
    """The mean closest to the reference's that has the measured centroids, and their excess errors.

    With `fixed`, the mean is that of the reference whatever they say.
    """
    design = rows @ reference.factor * (not fixed)
    residual = readings.value - rows @ reference.mean
    freedom = len(rows) - np.linalg.matrix_rank(design / readings.scale[:, None], tol=1e-3)
    mean, excess = reference.mean, 0.02 * readings.scale
    for _ in range(8):
        weights = readings.weights(excess)
        system = np.vstack([design * weights[:, None], np.eye(len(mean))])
        shift = np.linalg.lstsq(system, np.r_[residual * weights, np.zeros(len(mean))])[0]
        mean = reference.mean + reference.factor @ shift
        before, excess = excess, readings.excess(rows @ mean, freedom, np.ones(len(rows), bool))
        if np.allclose(excess, before, rtol=0.1, atol=0):
            break
    return mean, excess


def moment_pairs(dimension: int) -> list[tuple[int, int]]:
    return list(combinations_with_replacement(range(dimension), 2))


def moment_name(pair: tuple[int, int]) -> str:
    first, second = (NAMES[index] for index in pair)
    return f"<{first}^2>" if first == second else f"<{first} {second}>"


def _basis(dimension: int, round_: bool) -> tuple[list[tuple[int, int]], Floats]:
    """The independent moments, and the symmetric matrix that each one multiplies."""
    pairs = moment_pairs(2 if round_ else dimension)
    pairs += [(0, 3)] * round_  # the angular momentum
    basis = np.zeros((len(pairs), dimension, dimension))
    for matrix, (i, j) in zip(basis, pairs, strict=True):
        matrix[i, j] = matrix[j, i] = 1
    if round_:
        basis[:3, 2:, 2:] = basis[:3, :2, :2]
        basis[3, 1, 2] = basis[3, 2, 1] = -1
    return pairs, basis


def same_plane(dimension: int) -> NDArray:
    """Ones on the 2×2 blocks of the diagonal."""
    return np.kron(np.eye(dimension // 2), np.ones((2, 2)))
