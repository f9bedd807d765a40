"""Measurements as the masses that the beam must put on a mesh of quadratic B-splines.

The beam is binned with the same splines, so both carry the same blur and the sizes have no bias.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from ..arrays import Floats
from .curve import Curve, Response, gauss_legendre, spline_basis
from .measurements import Screen
from .samples import Mask, holds_beam, noise_model

BINNING_VARIANCE = 0.25  # of a quadratic B-spline, in steps²
MISPLACED = 0.008  # the share of the beam that a model may put on the wrong side of any point
SCREEN_NODES = 48
MISSED_VARIANCE = 0.012  # the share that the faint tails of a structured beam typically hide


@dataclass(frozen=True, eq=False)
class Shoulder:
    """A faint rim of the beam that a curve may have missed."""

    shape: Floats  # the masses that add 1 m² of variance
    variance: float  # m², that the samples show there
    error: float  # m², of that
    expected: float  # m², what a curve of this kind typically misses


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
    shoulder: Shoulder | None = None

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
        nodes, weights = self._positions(), mass.ravel() / max(mass.sum(), 1e-300)
        mean = nodes @ weights
        offsets = nodes - mean[:, None]
        return mean, (offsets * weights) @ offsets.T - np.diag(BINNING_VARIANCE * self.step**2)

    def moments(self, mass: Floats) -> tuple[float, float]:
        """The mean and the variance of the beam that has these masses, without the known spread.

        On two axes they are the mean along the first and the cross moment.
        """
        mean, covariance = self._mean_and_covariance(mass)
        return mean[0], (covariance - np.diag(self.spread**2))[0, -1]

    def sizes(self, mass: Floats) -> Floats:
        """The rms sizes that the detector sees, known spread included, m, (axes,)."""
        return np.sqrt(np.maximum(np.diag(self._mean_and_covariance(mass)[1]), 0))

    def disagrees(self, mass: Floats) -> bool:
        """Whether these masses miss the measured shape by far more than its errors."""
        wanted, found = self.mass * self.measured, mass * self.measured
        difference = wanted - found * wanted.sum() / max(found.sum(), 1e-300)
        for axis in range(mass.ndim):
            difference = difference.cumsum(axis)
        noise = np.linalg.norm(self.tolerance[wanted > 0.01 * wanted.max()])
        return bool(np.abs(difference).max() > MISPLACED + 4 * noise)

    def moved(self, shift: Floats, stretch: Floats) -> "Target":
        """The target stretched about its mean and then shifted, along each axis."""
        mean, _ = self._mean_and_covariance(self.mass)
        origin = mean + shift + stretch * (self.origin - mean)
        return replace(self, origin=origin, step=stretch * self.step)

    def with_shoulder(self, share: float) -> "Target":
        """The target with that share of its shoulder, and of the shoulder's noise."""
        if self.shoulder is None:
            return self
        shape, error = share * self.shoulder.shape, self.shoulder.error
        mass = np.maximum(self.mass + self.shoulder.variance * shape, 0.1 * self.mass)
        return replace(
            self,
            mass=mass / mass.sum(),
            tolerance=self.tolerance + 2 * error * shape,
            variance_error=np.hypot(self.variance_error, share * error),
        )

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


def profile_target(curve: Curve, spread: float) -> Target:
    """Bin a profile's curve, with its continuation past the window."""
    reach = np.ceil(10 * curve.width / curve.step)
    knots = curve.first + curve.step * np.arange(-reach, len(curve.coefficients) + reach)
    density, _ = curve.evaluate(knots)
    filled = np.r_[
        knots[density > 1e-7 * density.max()], curve.fringe.position[curve.fringe.weight > 0]
    ]
    # Binning blurs by half a step, so features as narrow as the knots need a finer mesh.
    sharpness = np.sqrt(4 * np.sum(np.diff(np.sqrt(density / density.sum())) ** 2))
    step = curve.step / np.clip(np.ceil(2.5 * sharpness), 1, 3)
    origin, count = filled.min() - 3 * step, int(np.ptp(filled) / step) + 8

    offsets, weights = gauss_legendre(3)
    knots = (np.arange(1, count - 1)[:, None] + offsets).ravel()
    density, sensitivity = curve.evaluate(origin + step * knots)
    area = float(step * density @ np.tile(weights, count - 2))
    density *= step / area
    binning = spline_basis(knots, count).T * (density * np.tile(weights, count - 2))
    mass = binning.sum(axis=1)
    modes = binning @ sensitivity @ curve.modes
    modes -= np.outer(mass, modes.sum(axis=0))

    nodes = origin + step * np.arange(count)
    offset = nodes - nodes @ mass
    variance = offset**2 @ mass
    tolerance = np.minimum(np.linalg.norm(modes, axis=1), mass)
    measured = np.ones(count, bool)
    unseen = 0.0
    for end, outward in ((curve.low, -1), (curve.high, 1)):
        # The real tail may be anything from nothing to an exponential as long as the beam is wide.
        beyond = outward * (nodes - end)
        length = np.sqrt(variance)
        tail = np.interp(end, nodes, mass) * np.exp(-np.maximum(beyond, 0) / length) * (beyond > 0)
        tolerance += tail
        measured &= beyond <= 0
        unseen += tail @ np.abs(offset**2 - variance) / 2
    variance_error = float(np.linalg.norm(offset**2 @ modes))
    if mass @ measured < 0.5:
        raise ValueError(
            "it is flat, or most of its beam lies outside its window: subtract any baseline, or "
            "leave it out"
        )
    if variance < min(2 * variance_error, (curve.pitch / 2) ** 2):
        raise ValueError(
            f"it is a lone spike, and steps of {curve.pitch:.3g} m do not resolve its size: leave "
            "it out, or scan in finer steps"
        )
    return Target(
        origin=np.array([origin]),
        step=np.array([step]),
        spread=np.array([spread]),
        mass=mass,
        tolerance=tolerance,
        measured=measured,
        modes=modes,
        mean_error=float(np.linalg.norm(offset @ modes)),
        variance_error=variance_error,
        unseen_variance=float(unseen),
        shoulder=_shoulder(curve, nodes, mass, area),
    )


def _shoulder(curve: Curve, nodes: Floats, mass: Floats, area: float) -> Shoulder | None:
    """`area` is the integral of the curve, which `mass` has normalised."""
    fringe, mean = curve.fringe, nodes @ mass
    squares = (nodes - mean) ** 2
    variance = float(squares @ mass)
    shape = np.interp(nodes, fringe.position, fringe.weight / np.gradient(fringe.position), 0, 0)
    shape *= squares > 2 * variance
    if shape.sum() < 1:
        return None
    lever = fringe.weight * ((fringe.position - mean) ** 2 - variance) / area
    return Shoulder(
        shape / (shape @ (squares - variance)),
        float(lever @ fringe.excess),
        float(np.linalg.norm(lever * fringe.error)),
        MISSED_VARIANCE * variance * min(curve.freedom / 4, 1),
    )


def with_shoulders(targets: list[Target]) -> list[Target]:
    """Add what lies under the noise around each profile, as far as that pays.

    The tails of a curve that is not Gaussian are a guess, whose error is alike in all profiles. The
    plain sum of the samples there has no such bias, but more noise, which only many profiles
    average out. This share of it has the least squared error.
    """
    gain = sum((t.shoulder.expected / t.shoulder.error) ** 2 for t in targets if t.shoulder)
    return [target.with_shoulder(gain / (1 + gain)) for target in targets]


def simulate_profile(response: Response, target: Target, mass: Floats) -> Floats:
    """What the detector reads from a beam with these masses, up to a gain."""
    return (response.weights * target.density(mass, response.points)).sum(axis=1)


def screen_errors(screen: Screen) -> Floats:
    """The rms noise of each pixel, as given or estimated."""
    if screen.error is not None:
        return np.asarray(screen.error)
    peak = screen.image.max()
    level = np.maximum(ndimage.uniform_filter(screen.image / peak, 3), 0)
    squares = np.diff(np.diff(screen.image / peak, 2, axis=0), 2, axis=1) ** 2 / 36
    constant, proportional = noise_model(squares.ravel(), level[1:-1, 1:-1].ravel())
    return peak * np.sqrt(constant + max(proportional, 0) * level)


def screen_target(screen: Screen, errors: Floats, marginals: list[Target]) -> Target:
    """Bin an image on a coarse mesh. The targets of its two marginals say where the beam is."""
    origin, step, binning = np.zeros(2), np.zeros(2), []
    pixel = np.array([np.ptp(axis) / (len(axis) - 1) for axis in (screen.x, screen.y)])
    for axis, (position, marginal) in enumerate(zip((screen.x, screen.y), marginals, strict=True)):
        filled = marginal.nodes(0)[marginal.mass > 1e-4 * marginal.mass.max()]
        step[axis] = pixel[axis] * max(np.ceil(np.ptp(filled) / SCREEN_NODES / pixel[axis]), 1)
        origin[axis] = position[np.abs(position - filled[0]).argmin()] - 3 * step[axis]
        count = int(np.ptp(filled) / step[axis]) + 8
        knots = (position - origin[axis]) / step[axis]
        covered = (knots >= 0.5) & (knots <= count - 1.5)
        binning.append(spline_basis(knots, count).T * covered)
    mass = binning[0] @ screen.image @ binning[1].T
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
    # Binning a pixel's content at its centre blurs it by the pixel, so the beam is blurred alike.
    pixel_variance = pixel**2 / 12 * (screen.sampling == "bin")
    return Target(
        origin=origin,
        step=step,
        spread=np.sqrt(np.square(screen.spread) + pixel_variance),
        mass=mass / total,
        tolerance=noise / total,
        measured=np.ones(mass.shape, bool),
        mean_error=marginals[0].mean_error,
        variance_error=float(np.linalg.norm(lever * errors) / total),
        unseen_variance=float(
            np.abs(np.outer(*offsets)).ravel()
            @ (noise * np.clip(1 - mass / (3 * noise + 1e-300), 0, 1) * lit).ravel()
            / total
        ),
    )
