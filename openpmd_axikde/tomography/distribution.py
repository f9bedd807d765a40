"""A model of the beam, placed in SI units."""

from dataclasses import dataclass
from numbers import Integral
from typing import ClassVar, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import logsumexp

from ..arrays import Floats, require_finite
from ..blas import one_blas_thread
from .optics import turn
from .priors import Gaussian, Prior

MAX_SAMPLES = 10**8
TURNS = 24  # over which the density of a round beam is averaged


class Model(Protocol):
    """A distribution in whitened coordinates, on points (n, d)."""

    kind: ClassVar[str]

    def sample(self, count: int, rng: np.random.Generator) -> NDArray: ...

    def log_prob(self, points: Floats) -> Floats: ...

    def state(self) -> dict[str, NDArray]:
        """The arrays to save."""
        ...


@dataclass(frozen=True, eq=False)
class PriorModel:
    """A user's prior, which no measurement has changed."""

    kind: ClassVar[str] = "prior"
    prior: Prior

    def sample(self, count: int, rng: np.random.Generator) -> NDArray:
        return self.prior.gaussian.whiten(self.prior.sample(count, int(rng.integers(2**62))))

    def log_prob(self, points: Floats) -> Floats:
        frame = self.prior.gaussian
        return self.prior.log_prob(frame.place(points)) + frame.log_volume

    def state(self) -> dict[str, NDArray]:
        raise ValueError(
            "with no profiles the result is your prior object, and code is never saved"
        )


@dataclass(frozen=True, eq=False)
class Distribution:
    """`model` placed by `frame`, and if `axisymmetric` averaged over all turns about the axis."""

    model: Model
    frame: Gaussian
    axisymmetric: bool

    @one_blas_thread()
    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        if not isinstance(count, Integral) or not 0 <= count <= MAX_SAMPLES:
            raise ValueError(f"the count must be an integer from 0 to {MAX_SAMPLES}, not {count!r}")
        points = self.model.sample(int(count), rng)
        if self.axisymmetric:
            points = turn(points, rng.uniform(0, 2 * np.pi, count))
        return self.frame.place(points)

    @one_blas_thread()
    def log_prob(self, points: ArrayLike) -> Floats:
        points, dimension = np.asarray(points, float), len(self.frame.mean)
        if points.shape[-1:] != (dimension,):
            raise ValueError(f"the points must have shape (n, {dimension}), not {points.shape}")
        require_finite(points=points)
        whitened = self.frame.whiten(points.reshape(-1, dimension))
        if self.axisymmetric:
            angles = 2 * np.pi * np.arange(TURNS) / TURNS
            turned = [self.model.log_prob(turn(whitened, angle)) for angle in angles]
            values = logsumexp(turned, axis=0) - np.log(TURNS)
        else:
            values = self.model.log_prob(whitened)
        return values.reshape(points.shape[:-1]) - self.frame.log_volume
