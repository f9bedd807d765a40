"""Measurements as the masses that the beam must put on a mesh of quadratic B-splines.

The beam is binned with the same splines, so both carry the same blur and the sizes have no bias.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np
from scipy import ndimage

from ..arrays import Floats
from .noise import Mask
from .readout import mesh_points, weighted_moments

BINNING_VARIANCE = 0.25  # of a quadratic B-spline, in steps²
CONTINUATION_ERROR = 0.5  # of a mass that is a continuation past the window


@dataclass(frozen=True, eq=False)
class Target:
    """Masses on the nodes origin + step·index of a mesh with one or two axes, in m."""

    origin: Floats  # (axes,)
    step: Floats  # (axes,)
    spread: Floats  # (axes,), the rms blur that the forward model must add to the beam
    mass: Floats  # sums to 1
    modes: Floats  # (k, *mass.shape): the masses' error is a sum of these times normal numbers
    tolerance: Floats  # how far a mass may be off
    measured: Mask  # False where the mass is a continuation past the window

    @classmethod
    def of(cls, nodes: list[Floats], mass: Floats, modes: Floats, measured: Mask) -> "Target":
        """On the even mesh with the axes `nodes`. The gain is free, so no mode changes the sum."""
        origin, second = np.transpose([axis[:2] for axis in nodes])
        modes = modes - np.multiply.outer(modes.reshape(len(modes), -1).sum(axis=1), mass)
        tolerance = np.linalg.norm(modes, axis=0) + CONTINUATION_ERROR * mass * ~measured
        return cls(origin, second - origin, 0 * origin, mass, modes, tolerance, measured)

    def projected(self, axis: int) -> "Target":
        """An image's projection on one of its axes."""
        mass, modes = self.mass.sum(axis=1 - axis), self.modes.sum(axis=2 - axis)
        measured = (self.mass * self.measured).sum(axis=1 - axis) > mass / 2
        return Target.of([self.nodes(axis)], mass, modes, measured)

    @property
    def centroid(self) -> Floats:
        return self._mean_and_covariance(self.mass)[0]

    @cached_property
    def _offsets(self) -> Floats:
        """Of each node from the centroid, m, (axes, *mass.shape)."""
        return (self._positions().T - self.centroid).T.reshape(-1, *self.mass.shape)

    @property
    def mean_error(self) -> float:
        """The 1σ of the first of the `moments`, m."""
        return float(np.linalg.norm(np.tensordot(self.modes, self._offsets[0], self.mass.ndim)))

    @property
    def variance_error(self) -> float:
        """The 1σ of the second of the `moments`, m²."""
        products = self._offsets[0] * self._offsets[-1]
        return float(np.linalg.norm(np.tensordot(self.modes, products, self.mass.ndim)))

    @property
    def unseen_variance(self) -> float:
        """By how much other tails past the window would change that moment, m²."""
        products = self._offsets[0] * self._offsets[-1]
        levers = np.abs(products - np.sum(products * self.mass))
        return CONTINUATION_ERROR * float(np.sum((levers * self.mass)[~self.measured]))

    def nodes(self, axis: int) -> Floats:
        return self.origin[axis] + self.step[axis] * np.arange(self.mass.shape[axis])

    def _positions(self) -> Floats:
        """Of all nodes, (axes, nodes)."""
        return mesh_points([self.nodes(axis) for axis in range(self.mass.ndim)]).T

    def levers(self) -> Floats:
        """The derivatives by the masses, flattened, of the second moment inside the window."""
        nodes, inside = self._positions(), self.measured.ravel() / self.mass[self.measured].sum()
        weights = self.mass.ravel() * inside
        offsets = nodes - (nodes @ weights)[:, None]
        products = offsets[0] * offsets[-1]
        return (products - products @ weights) * inside

    def _mean_and_covariance(self, mass: Floats) -> tuple[Floats, Floats]:
        mean, covariance = weighted_moments(self._positions().T, mass.ravel())
        return mean, covariance - np.diag(BINNING_VARIANCE * self.step**2)

    def moments(self, mass: Floats) -> tuple[float, float]:
        """The mean and the variance of the beam that has these masses, without the known spread.

        On two axes they are the mean along the first and the cross moment.
        """
        mean, covariance = self._mean_and_covariance(mass)
        return mean[0], (covariance - np.diag(self.spread**2))[0, -1]

    def sizes(self, mass: Floats) -> Floats:
        """The rms sizes that the detector sees, known spread included, m, (axes,)."""
        return np.sqrt(np.maximum(np.diag(self._mean_and_covariance(mass)[1]), 0))

    def misplaced(self, mass: Floats) -> float:
        """The share of the beam that these masses put on the wrong side of some point.

        What the noise could explain is taken off.
        """
        wanted, found = self.mass * self.measured, mass * self.measured
        difference = wanted - found * wanted.sum() / max(found.sum(), 1e-300)
        for axis in range(mass.ndim):
            difference = difference.cumsum(axis)
        noise = np.linalg.norm(self.tolerance[wanted > 0.01 * wanted.max()])
        return float(max(np.abs(difference).max() - 2 * noise, 0))

    def moved(self, shift: Floats, stretch: Floats) -> "Target":
        """The target stretched about its mean and then shifted, along each axis."""
        origin = self.centroid + shift + stretch * (self.origin - self.centroid)
        return replace(self, origin=origin, step=stretch * self.step)

    def noise(self, rng: np.random.Generator) -> Floats:
        """One draw of the error of the masses."""
        return np.tensordot(rng.standard_normal(len(self.modes)), self.modes, 1)

    def reading(self, mass: Floats, axes: list[Floats], resolution: Floats) -> Floats:
        """What a detector reads of the beam with these masses, up to a gain.

        Its samples lie on the mesh with these `axes`, and collect over the rms `resolution`, m.
        """
        # A spline of order 2, binned with splines of order 2, gives one of order 5 at the nodes.
        coefficients, points = ndimage.spline_filter(mass, order=5), mesh_points(axes)
        shifts = np.array(list(product((-1, 1), repeat=len(axes))))[:, None] * resolution
        index = np.moveaxis((points + shifts - self.origin) / self.step, -1, 0)
        density = ndimage.map_coordinates(coefficients, index, order=2, prefilter=False)
        return np.maximum(density.mean(axis=0), 0).reshape(tuple(map(len, axes)))
