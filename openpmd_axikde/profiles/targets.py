"""Measurements as the masses that the beam must put on a mesh of quadratic B-splines.

The beam is binned with the same splines, so both carry the same blur and the sizes have no bias.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from ..arrays import Floats
from .noise import Mask, holds_beam
from .samples import weighted_moments
from .spline import LogSpline, gauss_legendre, spline_basis

BINNING_VARIANCE = 0.25  # of a quadratic B-spline, in steps²
SCREEN_NODES = 48
HALO_SHAPE_ERROR = 0.3  # of its density: no halo has quite the shape that is fitted


@dataclass(frozen=True, eq=False)
class Target:
    """Masses on the nodes origin + step·index of a mesh with one or two axes, in m."""

    origin: Floats  # (axes,)
    step: Floats  # (axes,)
    spread: Floats  # (axes,), the rms blur that the forward model must add to the beam
    mass: Floats  # sums to 1
    tolerance: Floats  # how far a mass may be off
    measured: Mask  # False where the mass is a continuation past the window
    modes: Floats | None = None  # noise is modes @ normal numbers; without them it is `tolerance`
    mean_error: float = 0.0  # m, from noise
    variance_error: float = 0.0  # m², from noise; on two axes, of the cross moment
    unseen_variance: float = 0.0  # m², what tails past the window could add

    def nodes(self, axis: int) -> Floats:
        return self.origin[axis] + self.step[axis] * np.arange(self.mass.shape[axis])

    def _positions(self) -> Floats:
        """Of all nodes, (axes, nodes)."""
        indices = np.indices(self.mass.shape).reshape(self.mass.ndim, -1)
        return self.origin[:, None] + self.step[:, None] * indices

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
        mean, _ = self._mean_and_covariance(self.mass)
        origin = mean + shift + stretch * (self.origin - mean)
        return replace(self, origin=origin, step=stretch * self.step)

    def noise(self, rng: np.random.Generator) -> Floats:
        """One draw of the error of the masses."""
        if self.modes is None:
            return self.tolerance * rng.standard_normal(self.mass.shape)
        return self.modes @ rng.standard_normal(self.modes.shape[1])

    def density(self, mass: Floats, *position: Floats) -> Floats:
        """The density that has these masses, up to a factor, at one array of positions an axis."""
        # A spline of order 2, binned with splines of order 2, gives one of order 5 at the nodes.
        coefficients = ndimage.spline_filter(mass, order=5)
        index = [(u - self.origin[axis]) / self.step[axis] for axis, u in enumerate(position)]
        return np.maximum(ndimage.map_coordinates(coefficients, index, order=2, prefilter=False), 0)


def profile_target(
    spline: LogSpline,
    halo: Callable[[Floats], Floats],
    share: float,
    errors: Floats,
    window: Floats,
) -> tuple[Target, float]:
    """Bin the density spline + share·halo, past the ends of the `window` too. Also its integral.

    The errors of the spline's coefficients and, last, of the share are errors @ normal numbers.
    """
    reach = np.ceil(30 * spline.width / spline.step)
    knots = spline.first + spline.step * np.arange(-reach, len(spline.coefficients) + reach)
    density, _ = spline.evaluate(knots)
    filled = knots[density + share * halo(knots) / 100 > 1e-7 * density.max()]
    # Binning blurs by half a step, so features as narrow as the knots need a finer mesh.
    sharpness = np.sqrt(4 * np.sum(np.diff(np.sqrt(density / density.sum())) ** 2))
    step = spline.step / np.clip(np.ceil(2.5 * sharpness), 1, 3)
    origin, count = filled.min() - 3 * step, int(np.ptp(filled) / step) + 8

    offsets, weights = gauss_legendre(3)
    knots = (np.arange(1, count - 1)[:, None] + offsets).ravel()
    binning = spline_basis(knots, count).T * np.tile(step * weights, count - 2)
    density, sensitivity = spline.evaluate(origin + step * knots)
    wide = binning @ halo(origin + step * knots)
    mass = binning @ density + share * wide
    area = float(mass.sum())
    modes = np.c_[binning @ (density[:, None] * sensitivity), wide] @ errors / area
    mass /= area
    modes -= np.outer(mass, modes.sum(axis=0))

    nodes = origin + step * np.arange(count)
    offset = nodes - nodes @ mass
    variance = offset**2 @ mass
    # Where the halo is all there is, its shape is mostly assumed.
    wide *= share / area
    unsure = HALO_SHAPE_ERROR * wide * (wide / (mass + 1e-300)) ** 4
    tolerance = np.minimum(np.hypot(np.linalg.norm(modes, axis=1), unsure), mass)
    measured = np.ones(count, bool)
    unseen = 0.0
    for end, outward in zip(window, (-1, 1), strict=True):
        # The real tail may be anything from nothing to an exponential as long as the beam is wide.
        beyond = outward * (nodes - end)
        length = np.sqrt(variance)
        tail = (
            np.interp(end, nodes, mass - wide, 0, 0)
            * np.exp(-np.maximum(beyond, 0) / length)
            * (beyond > 0)
        )
        tolerance += tail
        measured &= beyond <= 0
        unseen += tail @ np.abs(offset**2 - variance) / 2
    variance_error = float(np.linalg.norm(offset**2 @ modes))
    if mass @ measured < 0.5:
        raise ValueError(
            "it is flat, or most of its beam lies outside its window: subtract any baseline, or "
            "leave it out"
        )
    if variance < min(2 * variance_error, (spline.pitch / 2) ** 2):
        raise ValueError(
            f"it is a lone spike, and steps of {spline.pitch:.3g} m do not resolve its size: leave "
            "it out, or scan in finer steps"
        )
    target = Target(
        origin=np.array([origin]),
        step=np.array([step]),
        spread=np.zeros(1),
        mass=mass,
        tolerance=tolerance,
        measured=measured,
        modes=modes,
        mean_error=float(np.linalg.norm(offset @ modes)),
        variance_error=variance_error,
        unseen_variance=float(unseen),
    )
    return target, area


def screen_target(
    axes: list[Floats], image: Floats, errors: Floats, seen: Mask, marginals: list[Target]
) -> Target:
    """Bin an image on a coarse mesh. The targets of its two marginals say where the beam is.

    `axes` are the even positions of the pixels, of which only those `seen` were measured.
    """
    origin, step, binning = np.zeros(2), np.zeros(2), []
    pixel = np.array([np.ptp(axis) / (len(axis) - 1) for axis in axes])
    for axis, (position, marginal) in enumerate(zip(axes, marginals, strict=True)):
        filled = marginal.nodes(0)[marginal.mass > 1e-4 * marginal.mass.max()]
        step[axis] = pixel[axis] * max(np.ceil(np.ptp(filled) / SCREEN_NODES / pixel[axis]), 1)
        origin[axis] = position[np.abs(position - filled[0]).argmin()] - 3 * step[axis]
        count = int(np.ptp(filled) / step[axis]) + 8
        knots = (position - origin[axis]) / step[axis]
        covered = (knots >= 0.5) & (knots <= count - 1.5)
        binning.append(spline_basis(knots, count).T * covered)
    mass = binning[0] @ image @ binning[1].T
    variance = binning[0] ** 2 @ errors**2 @ binning[1].T ** 2
    lit = holds_beam(mass / mass.max(), variance / mass.max() ** 2)
    lit = ndimage.binary_dilation(lit, iterations=2)

    offsets = [
        origin[axis] + step[axis] * np.arange(mass.shape[axis]) - marginal.moments(marginal.mass)[0]
        for axis, marginal in enumerate(marginals)
    ]
    lever = binning[0].T @ (np.outer(*offsets) * lit) @ binning[1]
    mass = np.maximum(mass, 0) * lit
    total, noise = mass.sum(), np.sqrt(variance)
    return Target(
        origin=origin,
        step=step,
        spread=np.zeros(2),
        mass=mass / total,
        tolerance=noise / total,
        measured=binning[0] @ ~seen @ binning[1].T < 0.5,
        mean_error=marginals[0].mean_error,
        variance_error=float(np.linalg.norm(lever * errors) / total),
        unseen_variance=float(
            np.abs(np.outer(*offsets)).ravel()
            @ (noise * np.clip(1 - mass / (3 * noise + 1e-300), 0, 1) * lit).ravel()
            / total
        ),
    )
