"""What is believed of the beam before any measurement."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Floats, require_finite
from .measurements import DIMENSIONS

MOMENT_SAMPLES = 50_000


class Prior(Protocol):
    """A density on points (n, d) in SI, and the Gaussian with its mean and covariance."""

    @property
    def gaussian(self) -> "Gaussian": ...

    def sample(self, count: int, seed: int) -> Floats: ...

    def log_prob(self, points: Floats) -> Floats: ...

    def score(self, points: Floats) -> Floats:
        """The gradient of `log_prob`, (n, d)."""
        ...


@dataclass(frozen=True, eq=False)
class Gaussian:
    """The law of mean + factor·w, for standard normal w. It is also the frame that whitens it."""

    mean: Floats
    factor: Floats

    @classmethod
    def of(cls, mean: Floats, covariance: Floats) -> "Gaussian":
        # Unlike Cholesky's, this root keeps the symmetries of the covariance, such as roundness.
        sizes = np.sqrt(np.diag(covariance))
        return cls(mean, sizes[:, None] * matrix_power(covariance / np.outer(sizes, sizes), 0.5))

    @property
    def gaussian(self) -> "Gaussian":
        return self

    @property
    def covariance(self) -> Floats:
        return self.factor @ self.factor.T

    @cached_property
    def inverse(self) -> Floats:
        return np.linalg.inv(self.factor).astype(float)

    @property
    def log_volume(self) -> float:
        return float(np.linalg.slogdet(self.factor).logabsdet)

    def whiten(self, points: Floats) -> Floats:
        return (points - self.mean) @ self.inverse.T

    def place(self, whitened: Floats) -> Floats:
        points = whitened @ self.factor.T
        points += self.mean
        return points

    def sample(self, count: int, seed: int) -> Floats:
        return self.place(np.random.default_rng(seed).standard_normal((count, len(self.mean))))

    def log_prob(self, points: Floats) -> Floats:
        return standard_log_prob(self.whiten(points)) - self.log_volume

    def score(self, points: Floats) -> Floats:
        return -self.whiten(points) @ self.inverse


class _ArrayPrior:
    """An object whose `sample(n)` and `log_prob(x)` speak NumPy."""

    def __init__(self, source: Any, samples: Floats) -> None:
        self.source, self.gaussian = source, _gaussian_of(samples)

    def sample(self, count: int, seed: int) -> Floats:
        return np.asarray(self.source.sample(count), float)  # it keeps its own random state

    def log_prob(self, points: Floats) -> Floats:
        return np.asarray(self.source.log_prob(points), float).reshape(len(points))

    def score(self, points: Floats) -> Floats:
        step, centre = 1e-3, self.log_prob(points)
        shifted = [self.log_prob(points + step * column) for column in self.gaussian.factor.T]
        with np.errstate(invalid="ignore"):
            return (np.array(shifted) - centre).T / step @ self.gaussian.inverse


class _TensorPrior:
    """An object whose `sample` and `log_prob` speak torch."""

    def __init__(self, source: Any, seed: int) -> None:
        from .torch_bridge import TorchDensity

        density = TorchDensity(source)
        self.gaussian = _gaussian_of(density.sample(MOMENT_SAMPLES, seed))
        self.sample, self.log_prob, self.score = density.sample, density.log_prob, density.score


def as_prior(prior: Any, seed: int) -> Prior:
    """From a covariance, a (mean, covariance) pair, or an object with `log_prob` and `sample`."""
    if hasattr(prior, "log_prob") and hasattr(prior, "sample"):
        if hasattr(prior, "event_shape"):  # a torch distribution, whose sample takes a shape
            return _TensorPrior(prior, seed)
        samples = prior.sample(MOMENT_SAMPLES)
        if hasattr(samples, "detach"):
            return _TensorPrior(prior, seed)
        return _ArrayPrior(prior, np.asarray(samples, float))
    if isinstance(prior, tuple | list) and len(prior) == 2 and np.ndim(prior[1]) == 2:
        return _checked_gaussian(*prior)
    return _checked_gaussian(None, prior)


def _gaussian_of(samples: Floats) -> Gaussian:
    if samples.ndim != 2:
        raise ValueError(f"the prior's samples must have shape (n, d), not {samples.shape}")
    return _checked_gaussian(samples.mean(axis=0), np.cov(samples.T))


def _checked_gaussian(mean: ArrayLike | None, covariance: ArrayLike) -> Gaussian:
    matrix = np.asarray(covariance)
    if matrix.dtype.kind not in "fiu" or matrix.shape not in [(d, d) for d in DIMENSIONS]:
        raise ValueError(
            "the prior must be a 2×2, 4×4 or 6×6 covariance, a (mean, covariance) pair, or an "
            "object with log_prob and sample"
        )
    centre = np.zeros(len(matrix)) if mean is None else np.asarray(mean, float)
    if centre.shape != (len(matrix),):
        raise ValueError(f"the prior's mean must have shape ({len(matrix)},), not {centre.shape}")
    require_finite(**{"the prior's mean": centre, "the prior's covariance": matrix})
    matrix = matrix.astype(float)
    if (np.diag(matrix) > 0).all():
        sizes = np.sqrt(np.diag(matrix))
        correlation = matrix / np.outer(sizes, sizes)
        symmetric = np.allclose(correlation, correlation.T, rtol=0, atol=1e-5)
        if symmetric and np.linalg.eigvalsh(correlation)[0] > 1e-12:
            return Gaussian.of(centre, (matrix + matrix.T) / 2)
    raise ValueError("the prior's covariance must be symmetric and positive definite")


def standard_log_prob(points: Floats) -> Floats:
    """ln of the standard normal density at `points`, (n, d)."""
    return -0.5 * (np.einsum("ij,ij->i", points, points) + points.shape[1] * np.log(2 * np.pi))


def matrix_power(matrix: Floats, power: float) -> Floats:
    """A real power of a symmetric positive-definite matrix."""
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * values**power) @ vectors.T
