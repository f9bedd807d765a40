"""The smooth density that one profile shows, with its errors.

The logarithm of the density is a quadratic spline, fitted to the samples through the detector's
response under a penalty on its third differences. A Gaussian costs nothing, so few or noisy points
give one; the weight of the penalty maximises the marginal likelihood, so clean data keep every
detail. The density is positive however negative the samples are, and no threshold trims its tails.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.linalg import lapack
from scipy.special import expit

from ..arrays import Floats
from .measurements import Profile
from .samples import Mask, Noise, bin_widths, holds_beam, profile_noise

MAX_KNOTS = 400
MAX_ITERATIONS = 24
VISIBLE = 4.0  # the signal-to-noise ratio, over one width of the beam, at which the tails begin
TAIL_FREEDOM = 0.3  # how far the bend of a tail may stray from the mean bend, over one width
FRINGE_REACH = 1.4  # beam widths past the last sample that shows beam
STIFFNESS_RANGE = (1e-2, 1e10)
KINK = 2.0  # a third difference this many times the usual one is an edge or a gap, and costs less


@dataclass(frozen=True)
class Response:
    """Each sample as a quadrature of the density: Σ weights·ρ(points), both (n, k), in m."""

    points: Floats
    weights: Floats


@dataclass(frozen=True)
class Fringe:
    """What a curve leaves unexplained just around the beam, where single samples are mostly noise.

    Each sample there stands for a `weight` of metres, and `excess` and `error` are densities.
    """

    position: Floats
    weight: Floats
    excess: Floats
    error: Floats


@dataclass(frozen=True)
class Curve:
    """ln ρ = Σ coefficients·B((u − first)/step − j) for `low` ≤ u ≤ `high`, in m."""

    first: float
    step: float
    low: float
    high: float
    width: float  # the σ of a Gaussian that is as concentrated, m
    pitch: float  # between the samples on the beam, m
    coefficients: Floats
    modes: Floats  # the errors of the coefficients are modes @ standard normal numbers
    freedom: float  # the number of parameters that the data needed beyond a Gaussian's three
    fringe: Fringe

    def evaluate(self, position: Floats) -> tuple[Floats, Floats]:
        """The density at `position`, and the derivatives of its logarithm by the coefficients.

        Past its ends the curve continues its last parabola, which is made to fall if it does not.
        """
        knots = (position - self.first) / self.step
        basis = spline_basis(knots, len(self.coefficients))
        logarithm = basis @ self.coefficients
        summit = self.coefficients.argmax()
        for end, outward, tip in (
            (self.low, -1, self.coefficients[2::-1]),
            (self.high, 1, self.coefficients[-3:]),
        ):
            beyond = outward * (position - end) / self.step
            middle = 1 if outward < 0 else len(self.coefficients) - 2
            edge = outward * ((end - self.first) / self.step - middle)
            bend, slope = tip[0] - 2 * tip[1] + tip[2], (tip[2] - tip[0]) / 2
            value = tip[1] + bend / 8 + slope * edge + bend * edge**2 / 2
            chord = (value - self.coefficients[summit]) / (abs(middle - summit) + 2)
            slope = min(slope + bend * edge, chord, 0)
            bend = min(bend, -((self.step / self.width) ** 2) / 4)
            logarithm = np.where(
                beyond > 0, value + (slope + bend * beyond / 2) * beyond, logarithm
            )
        return np.exp(logarithm), basis


def spline_basis(knots: Floats, count: int) -> Floats:
    """Quadratic B-splines on 0 … count − 1 at `knots`, (n, count). The end pieces continue."""
    nearest = np.clip(np.rint(knots), 1, count - 2).astype(int)
    offset = knots - nearest
    basis = np.zeros((len(knots), count))
    rows = np.arange(len(knots))
    basis[rows, nearest - 1] = (0.5 - offset) ** 2 / 2
    basis[rows, nearest] = 0.75 - offset**2
    basis[rows, nearest + 1] = (0.5 + offset) ** 2 / 2
    return basis


@cache
def gauss_legendre(count: int) -> tuple[Floats, Floats]:
    """Points and weights for the mean over −½ … ½."""
    points, weights = np.polynomial.legendre.leggauss(count)
    return points / 2, weights / 2


def fit_curve(profile: Profile) -> tuple[Curve, Response, Floats]:
    """The curve of a checked profile, its response, and its errors as given or estimated."""
    order = np.argsort(profile.position)
    widths = np.ones(len(order))
    if profile.bin_width is not None and profile.sampling == "bin":
        widths[:] = profile.bin_width
    elif profile.sampling == "bin":
        widths[order] = bin_widths(profile.position[order], profile.signal[order])
    errors = np.zeros(len(order)) if profile.error is None else np.array(profile.error)
    used = order[np.isfinite(errors[order])]
    peak = profile.signal[used].max()
    position, signal, gains = profile.position[used], profile.signal[used] / peak, widths[used]
    given = (errors[used] / peak) ** 2
    if given.any():  # an error of √0 counts is no more exact than its neighbours
        noise = Noise(np.maximum(given, given[given > 0].min()), 0.0, 0.0, signal)
    else:
        guess = profile_noise(position, signal, gains) if profile.error is None else (0.0, 0.0)
        noise = Noise(given, *guess, signal)

    lit = holds_beam(signal, noise.variance(np.zeros(len(used))))
    apertures = widths * (profile.sampling == "bin")
    first, step, low, high, width, pitch = _lay_knots(
        position, signal / gains, lit, apertures[used]
    )
    response = _response(profile, apertures, widths, step)
    knots = first + step * np.arange(max(int(np.ceil((high - first) / step - 0.501)) + 2, 3))

    floor = np.sqrt(noise.variance(np.zeros(len(used))))
    start = np.interp(knots, position, np.log(np.maximum(signal, floor) / gains))
    start -= 3 * np.abs(knots - np.clip(knots, position[lit][0], position[lit][-1])) / width
    faintest = VISIBLE * floor / gains * np.sqrt(np.gradient(position) / width)
    prior = _ShapePrior(np.interp(knots, position, np.log(faintest)), step / width)
    inside = (position >= low) & (position <= high)
    in_knots = Response(
        (response.points[used[inside]] - first) / step, response.weights[used[inside]]
    )
    coefficients, modes, freedom, predicted = _solve(start, signal, inside, in_knots, noise, prior)
    sigma = np.sqrt(noise.variance(predicted))
    errors[used] = peak * sigma
    outside = np.abs(position - np.clip(position, position[lit][0], position[lit][-1])) / width
    share = np.clip(2 * (FRINGE_REACH - outside) + 0.5, 0, 1) / (1 + (predicted / (2 * sigma)) ** 2)
    fringe = Fringe(
        position, share * np.gradient(position), (signal - predicted) / gains, sigma / gains
    )
    return (
        Curve(first, step, low, high, width, pitch, coefficients, modes, freedom, fringe),
        response,
        errors,
    )


def _lay_knots(
    position: Floats, density: Floats, lit: Mask, apertures: Floats
) -> tuple[float, float, float, float, float, float]:
    """The first knot, the step, the ends of the fitted range, and the profile's width and pitch."""
    spacing = np.gradient(position)
    beam = np.maximum(density, 0) * lit
    if not beam.any():
        raise ValueError("it is empty: no signal stands out of its noise")
    width = (beam @ spacing) ** 2 / (beam**2 @ spacing) / np.sqrt(4 * np.pi)
    pitch = float(np.median(spacing[lit]))
    margin = 2 * width + pitch
    near = np.flatnonzero(
        (position >= position[lit][0] - margin) & (position <= position[lit][-1] + margin)
    )
    low = position[near[0]] - apertures[near[0]] / 2
    high = position[near[-1]] + apertures[near[-1]] / 2
    # Knots on the samples, where those are neither needlessly fine nor coarse.
    step = width / 10 if pitch < width / 16 else pitch / np.ceil(2 * pitch / width)
    step = max(step, (high - low) / MAX_KNOTS)
    # Samples midway between the knots would be blind to a ripple of the coefficients.
    return min(low, position[near[0]] - step / 2) - step / 2, step, low, high, width, pitch


def _response(profile: Profile, apertures: Floats, gains: Floats, step: float) -> Response:
    def rule(length: float) -> tuple[Floats, Floats]:
        return gauss_legendre(min(int(np.ceil(1.5 * length / step)) + 1, 12))

    in_bin, bin_weights = rule(apertures.max())
    on_wire, wire_weights = rule(profile.wire_width)
    offsets = apertures[:, None, None] * in_bin[:, None] + profile.wire_width * on_wire
    points = profile.position[:, None] + offsets.reshape(len(gains), -1)
    return Response(points, np.outer(gains, np.outer(bin_weights, wire_weights)))


class _ShapePrior:
    """The penalty on the coefficients: smooth everywhere, and falling under the noise.

    `visible` is ln of the faintest density that counts at each knot; `step` is in beam widths.
    """

    def __init__(self, visible: Floats, step: float) -> None:
        self.visible, self.tail_scale = visible[1:-1], TAIL_FREEDOM * step**1.5
        self.second = np.diff(np.eye(len(visible)), 2, axis=0)
        self.third = np.diff(self.second, axis=0)
        self.stiffness = 100.0

    def rows(self, coefficients: Floats) -> Floats:
        """The matrix P of the penalty |P·coefficients|², as it stands near `coefficients`."""
        # Left alone, the tails would level off at the noise. They must not bend upwards, and they
        # lean a little towards the beam's mean bend. For a Gaussian neither costs anything.
        density = np.exp(coefficients[1:-1] - coefficients.max())
        dark = expit(2 * (self.visible - coefficients[1:-1])) / self.tail_scale
        leaning = 0.03 * dark[:, None] * (self.second - density @ self.second / density.sum())
        upwards = (dark[:, None] * self.second)[self.second @ coefficients > 0]
        return np.vstack([self._smoothness(coefficients), leaning, upwards])

    def _smoothness(self, coefficients: Floats) -> Floats:
        """The rows for the third differences. They yield at an edge, lest it pass for noise."""
        rows = self.third * np.sqrt(self.stiffness)
        return rows / np.hypot(1, rows @ coefficients / KINK)[:, None]

    def refine(self, coefficients: Floats, freedom: float) -> bool:
        """Fellner and Schall's update: the penalty should equal the freedom that it leaves.

        Returns whether it has settled.
        """
        ratio = freedom / (np.sum((self._smoothness(coefficients) @ coefficients) ** 2) + 1e-12)
        self.stiffness = np.clip(self.stiffness * np.clip(ratio, 0.1, 10) ** 1.5, *STIFFNESS_RANGE)
        return bool(freedom < 0.2 or 0.95 < ratio < 1.05 or self.stiffness in STIFFNESS_RANGE)


def _solve(
    coefficients: Floats,
    signal: Floats,
    inside: Mask,
    response: Response,
    noise: Noise,
    prior: _ShapePrior,
) -> tuple[Floats, Floats, float, Floats]:
    """Gauss–Newton steps, in turn with updates of the penalty and the noise.

    Returns the coefficients, their error modes, their freedom and the predicted signal. `response`
    is in knots, for the samples `inside` the curve's range; the others only tell the noise.
    """
    basis = spline_basis(response.points.ravel(), len(coefficients))
    basis = basis.reshape(*response.points.shape, -1)
    predicted, leverage = np.maximum(signal, 0) * inside, np.zeros(len(signal))

    def shares(trial: Floats) -> Floats:
        return response.weights * np.exp(np.minimum(basis @ trial, 150))

    def residuals(trial: Floats, weight: Floats, rows: Floats) -> Floats:
        return np.concatenate(
            [(signal[inside] - shares(trial).sum(axis=1)) * weight, -rows @ trial]
        )

    for iteration in range(MAX_ITERATIONS):
        weight, rows = noise.variance(predicted)[inside] ** -0.5, prior.rows(coefficients)
        jacobian = ((shares(coefficients) * weight[:, None])[:, None, :] @ basis)[:, 0]
        system, before = np.vstack([jacobian, rows]), residuals(coefficients, weight, rows)
        modes = _inverse_root(system.T @ system)
        change, gain = modes @ (modes.T @ (before @ system)), 0.0
        for _ in range(20):
            after = residuals(coefficients + change, weight, rows)
            gain = float(before @ before - after @ after)
            if gain >= 0:
                break
            change /= 2
        coefficients = coefficients + change
        predicted[inside] = shares(coefficients).sum(axis=1)
        if iteration >= 2:
            leverage[inside] = np.sum((jacobian @ modes) ** 2, axis=1)
            noise.refine(predicted, signal - predicted, leverage)
            freedom = max(leverage.sum() - 3, 0)
            if prior.refine(coefficients, freedom) and gain < 0.05:
                break
    # Smoothing rounds off shoulders and so widens the beam. Fitting what it left over undoes that.
    left_over = modes @ (modes.T @ (rows @ coefficients @ rows))
    return coefficients + np.minimum(left_over, 0.5), modes, freedom, predicted


def _inverse_root(information: Floats) -> Floats:
    """A matrix M with M·Mᵀ = information⁻¹, regularised just enough to survive rounding."""
    diagonal = np.diag(information)
    factor, _ = lapack.dpotrf(information + np.diag(1e-14 * diagonal + 1e-6), clean=True)
    return lapack.dtrtri(factor)[0]
