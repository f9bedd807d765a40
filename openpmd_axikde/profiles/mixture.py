"""A sum of Gaussians in one or two dimensions, as a detector of finite resolution sees it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..arrays import Floats

# For each row of parameters, by the number of axes: the mean and the σ of its normal prior.
PRIOR_MEAN = {1: np.array([-1.0, 0, -0.3]), 2: np.array([-1.0, 0, 0, -0.3, -0.3, 0])}
PRIOR_SCALE = {1: np.array([3, 3, 0.8]), 2: np.array([3, 3, 3, 0.8, 0.8, 1])}


@dataclass(frozen=True, eq=False)
class Mixture:
    """Σ exp(a)·N(u; μ, L·Lᵀ + B)·(2π)^(d/2), where B is the covariance of the detector's blur.

    A row of `parameters` holds a, μ, the logarithms of L's diagonal, and in 2D its corner L₂₁.
    Lengths are in σ of the beam's core, so that zeros stand for that core at a height of 1.
    """

    parameters: Floats  # (k, 3) or (k, 6)
    floor: Floats | float = 0.0  # (d, d), added to L·Lᵀ in all but the first

    @classmethod
    def round(cls, centres: Floats, sizes: Floats) -> "Mixture":
        """Gaussians of height 1 at `centres`, (k, d), with the same σ along each axis, (k,)."""
        count, dimension = centres.shape
        logs = np.log(sizes)[:, None].repeat(dimension, axis=1)
        return cls(np.c_[logs.sum(axis=1), centres, logs, np.zeros((count, dimension - 1))])

    def __len__(self) -> int:
        return len(self.parameters)

    def __getitem__(self, which: np.ndarray) -> "Mixture":
        return replace(self, parameters=self.parameters[which])

    @property
    def dimension(self) -> int:
        return self.parameters.shape[1] // 3

    @property
    def centres(self) -> Floats:
        return self.parameters[:, 1 : 1 + self.dimension]

    @property
    def log_sizes(self) -> Floats:
        """ln of each Gaussian's σ, as the geometric mean over its axes, (k,)."""
        return self.parameters[:, 1 + self.dimension : 1 + 2 * self.dimension].mean(axis=1)

    @cached_property
    def roots(self) -> Floats:
        """Each L, (k, d, d)."""
        dimension = self.dimension
        roots = np.exp(self.parameters[:, 1 + dimension : 1 + 2 * dimension, None])
        roots = roots * np.eye(dimension)
        roots[:, 1:, 0] = self.parameters[:, 1 + 2 * dimension :]
        return roots

    @property
    def covariances(self) -> Floats:
        """Without the blur, (k, d, d)."""
        covariances = self.roots @ self.roots.mT
        covariances[1:] += self.floor
        return covariances

    def values(self, points: Floats, blur: Floats) -> Floats:
        """Each Gaussian at `points`, (d, n), with the `blur` B, (d, d); (k, n)."""
        return self._evaluated(points, blur)[0]

    def linearised(self, points: Floats, blur: Floats) -> tuple[Floats, Floats]:
        """The sum of the `values`, (n,), and its derivatives by the parameters, (k·p, n).

        With Σ = L·Lᵀ + B and z = Σ⁻¹(u − μ), ∂ ln/∂μ = z and ∂ ln/∂L = (z·zᵀ − Σ⁻¹)·L.
        """
        values, pulls, inverse = self._evaluated(points, blur)
        turned, offsets = self.roots.mT @ pulls, inverse @ self.roots
        diagonal = pulls * turned - offsets.diagonal(0, 1, 2)[..., None]
        diagonal *= self.roots.diagonal(0, 1, 2)[..., None]
        corner = pulls[:, 1:] * turned[:, :1] - offsets[:, 1:, :1]
        slopes = np.concatenate([np.ones_like(pulls[:, :1]), pulls, diagonal, corner], axis=1)
        slopes *= values[:, None]
        return values.sum(axis=0), slopes.reshape(-1, points.shape[1])

    def _evaluated(self, points: Floats, blur: Floats) -> tuple[Floats, Floats, Floats]:
        inverse = np.linalg.inv(self.covariances + blur).astype(float, copy=False)
        offsets = points - self.centres[..., None]
        pulls = inverse @ offsets
        heights = self.parameters[:, 0] + np.log(np.linalg.det(inverse)) / 2
        exponents = heights[:, None] - (pulls * offsets).sum(axis=1) / 2
        return np.exp(np.maximum(exponents, -100)), pulls, inverse
