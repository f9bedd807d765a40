"""The fit of one profile: a smooth shape and a halo through the detector, on a background."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag, lapack

from ..arrays import Floats
from .noise import Mask, Noise, holds_beam
from .samples import MAX_DRIFT, Readout, end_line, ends
from .spline import LogSpline, ShapePrior, gauss_legendre, spline_basis
from .tails import PEDESTAL_HEIGHT, Tails
from .targets import HALO_SHAPE_ERROR, Target, profile_target

MAX_KNOTS = 400
MAX_ITERATIONS = 24
SETTLING = (4, 7)  # the iterations that a baseline is held for, and until outliers are judged
VISIBLE = 4.0  # the signal-to-noise ratio, over one width of the beam, at which the tails begin
SLOPE_SCALE = (
    0.002  # of the peak: that of the Cauchy prior on the baseline's rise over half the window
)
OUTLIER = 4.0  # errors, from which a sample loses weight as under Student's law
SHAPE_ERROR = 0.05  # of the signal: a smaller misfit makes no outlier


@dataclass(frozen=True)
class Response:
    """Each sample as a quadrature of the density: Σ weights·ρ(points), both (n, k), in m."""

    points: Floats
    weights: Floats


class _Linear(NamedTuple):
    """The halo and, if there is a background, the pedestal and a line; with their priors."""

    terms: Floats  # (n, k)
    expected: Floats  # (k,)
    scales: Floats  # (k,)


@dataclass(frozen=True, kw_only=True, eq=False)
class ProfileModel:
    """What one profile shows. Arrays are (n,), in the order and the unit of the signal."""

    readout: Readout
    target: Target  # the beam's density
    response: Response
    beam: Floats  # what the detector reads of that density
    halo: Floats  # the wide part of that
    baseline: Floats
    pedestal: Floats
    error: Floats  # as given or estimated
    area: float  # of the beam, signal·m
    size_range: tuple[float, float]  # ln of how much smaller and larger the tails could make it

    @property
    def centroid(self) -> float:
        return float(self.target.moments(self.target.mass)[0])

    @property
    def rms(self) -> float:
        """The size without the wire's width and the bins', m."""
        return float(self.target.sizes(self.target.mass)[0])

    def shifted(self, distance: float) -> "ProfileModel":
        """The same, with `distance` added to all positions."""
        return replace(
            self,
            readout=replace(self.readout, position=self.readout.position + distance),
            target=replace(self.target, origin=self.target.origin + distance),
            response=replace(self.response, points=self.response.points + distance),
        )

    def simulate(self, target: Target, mass: Floats) -> Floats:
        """What the detector reads from a beam with these masses, up to a gain."""
        return (self.response.weights * target.density(mass, self.response.points)).sum(axis=1)


def fit_profile(readout: Readout, tails: Tails, background: bool) -> ProfileModel:
    """Fit the signed samples by penalised least squares. A ValueError says why they show no beam.

    With a `background`, the signal must be roughly free of its baseline. What is left of that is
    fitted as a line, the pedestal as `tails` has it, and outliers lose their weight.
    """
    used, peak, gains, noise = readout.used, readout.peak, readout.gains, readout.noise()
    position, signal = readout.position[used], readout.signal[used] / peak
    wide = np.c_[tails.halo(readout.position), tails.pedestal(readout.position)] * gains[:, None]
    linear, amounts = _linear_part(readout, wide, background)
    terms = linear.terms
    pedestal = wide[used, 1]
    noise.given = noise.given + (HALO_SHAPE_ERROR / 2 * pedestal) ** 2

    # The instrument may show this much: a pedestal, and a drift from one end to the other.
    drift = np.clip(end_line(position, signal), 0, MAX_DRIFT)
    unsure = pedestal + background * (PEDESTAL_HEIGHT[0] + drift)
    floor = noise.variance(np.zeros(len(used)))
    lit = holds_beam(signal - pedestal - unsure, floor)
    apertures = gains * (readout.sampling == "bin")
    spline = _first_spline(position, signal / gains[used], lit, apertures[used])
    response = _response(readout, apertures, spline.step)
    knots = spline.first + spline.step * np.arange(len(spline.coefficients))
    start = np.log(np.maximum(signal - terms[used] @ amounts, np.sqrt(floor)) / gains[used])
    outside = np.abs(knots - np.clip(knots, position[lit][0], position[lit][-1])) / spline.width
    faintest = VISIBLE * np.sqrt(floor * np.gradient(position) / spline.width) + unsure
    visible = np.interp(knots, position, np.log(faintest / gains[used]))
    # Past the samples that show beam, the shape must fall, or it could trade with the baseline.
    visible += background * 10 * outside
    prior = ShapePrior(visible, spline.step / spline.width)
    inside = (position >= spline.low) & (position <= spline.high)
    in_knots = Response(
        (response.points[used[inside]] - spline.first) / spline.step, response.weights[used[inside]]
    )
    first = np.r_[np.interp(knots, position, start) - 3 * outside, amounts]
    linear = linear._replace(terms=terms[used])
    found, modes, predicted = _solve(first, signal, inside, in_knots, linear, noise, prior)

    count = len(knots)
    spline, amounts = replace(spline, coefficients=found[:count]), np.r_[found[count:], 0]
    share = max(amounts[0], 0)
    window = position[[0, -1]] + apertures[used[[0, -1]]] * [-0.5, 0.5]
    target, area = profile_target(spline, tails.halo, share, modes[: count + 1], window)
    error = np.full(len(gains), np.inf)
    error[used] = peak * np.sqrt(noise.variance(predicted))
    shape = spline.evaluate(response.points.ravel())[0].reshape(response.points.shape)
    return ProfileModel(
        readout=readout,
        target=target,
        response=response,
        beam=peak * ((response.weights * shape).sum(axis=1) + share * wide[:, 0]),
        halo=peak * share * wide[:, 0],
        baseline=peak * (terms[:, 2:] @ found[count + 2 :]),
        pedestal=peak * amounts[1] * wide[:, 1],
        error=error,
        area=peak * area * float(np.median(gains)),
        size_range=tails.size_range,
    )


def _linear_part(readout: Readout, wide: Floats, background: bool) -> tuple[_Linear, Floats]:
    """The terms beside the spline, from the halo and the pedestal (n, 2); and amounts to start at.

    A smooth shape could hold any part of the baseline, so the lower end of the trace anchors that.
    The beam that is left there is the end's slope times the length over which such a tail falls.
    """
    if not background:
        return _Linear(wide[:, :1], np.ones(1), np.array([HALO_SHAPE_ERROR])), np.ones(1)
    samples, gain = readout.samples, np.median(readout.gains)
    signal, order = samples.signal * gain, np.arange(len(samples.signal))
    lower = min(ends(order), key=lambda end: np.median(signal[end]))
    anchor, half = np.median(samples.position[lower]), np.ptp(samples.position) / 2
    near = np.argsort(np.abs(samples.position - anchor))[: max(len(lower), 3)]
    distance, offsets = (anchor - samples.core.centre) / samples.core.sigma, samples.distance[near]
    offsets = np.sign(distance) * (offsets - offsets.mean())
    fall = -(offsets @ signal[near] + samples.noise * gain * np.linalg.norm(offsets))
    left = np.clip(
        fall / (offsets @ offsets * abs(distance) + 1e-12), 0, np.exp(-(distance**2) / 2)
    )
    left = max(left, wide[readout.used[lower]].sum(axis=1).mean())
    level, error = np.median(signal[lower]) - left, np.hypot(left / 2, samples.noise * gain)
    line = end_line(samples.position, signal)
    slope = (line[-1] - line[0]) / 2 * (np.ptp(line) < MAX_DRIFT)
    terms = np.c_[wide, np.ones(len(wide)), (readout.position - anchor) / half]
    scales = np.array([HALO_SHAPE_ERROR, HALO_SHAPE_ERROR, error, SLOPE_SCALE])
    return _Linear(terms, np.array([1, 1, level, 0]), scales), np.array([1, 1, level, slope])


def _first_spline(position: Floats, density: Floats, lit: Mask, apertures: Floats) -> LogSpline:
    """Knots over the samples that show beam, with a margin. Its coefficients are zero."""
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
    first = min(low, position[near[0]] - step / 2) - step / 2
    count = max(int(np.ceil((high - first) / step - 0.501)) + 2, 3)
    return LogSpline(first, step, low, high, width, pitch, np.zeros(count))


def _response(readout: Readout, apertures: Floats, step: float) -> Response:
    def rule(length: float) -> tuple[Floats, Floats]:
        return gauss_legendre(min(int(np.ceil(1.5 * length / step)) + 1, 12))

    in_bin, bin_weights = rule(apertures.max())
    on_wire, wire_weights = rule(readout.wire_width)
    offsets = apertures[:, None, None] * in_bin[:, None] + readout.wire_width * on_wire
    points = readout.position[:, None] + offsets.reshape(len(apertures), -1)
    return Response(points, np.outer(readout.gains, np.outer(bin_weights, wire_weights)))


def _solve(
    found: Floats,
    signal: Floats,
    inside: Mask,
    response: Response,
    added: _Linear,
    noise: Noise,
    prior: ShapePrior,
) -> tuple[Floats, Floats, Floats]:
    """Gauss–Newton steps, in turn with updates of the penalty, the noise and the weights.

    The parameters are the spline's coefficients and then the amounts of the `added` terms, from
    `found`. Returns them, their error modes and the beam's signal. `response` is in knots, for
    the samples `inside` the spline's range.
    """
    terms, linear = added.terms, len(added.expected)
    count, has_background = len(found) - linear, linear > 1
    flat = spline_basis(response.points.ravel(), count)
    basis = flat.reshape(*response.points.shape, -1)
    jacobian = np.c_[np.zeros((len(signal), count)), terms]
    beam, misfit = np.maximum(signal, 0), np.zeros(len(signal))

    def shares(trial: Floats) -> Floats:
        return response.weights * np.exp(np.clip(flat @ trial[:count], -150, 150)).reshape(
            basis.shape[:2]
        )

    def predict(trial: Floats) -> Floats:
        predicted = terms @ trial[count:]
        predicted[inside] += shares(trial).sum(axis=1)
        return predicted

    def residuals(trial: Floats, weight: Floats, rows: Floats) -> Floats:
        return np.r_[
            (signal - predict(trial)) * weight, rows @ (np.r_[np.zeros(count), expected] - trial)
        ]

    for iteration in range(MAX_ITERATIONS):
        variance, expected, scales = noise.variance(beam), added.expected, added.scales.copy()
        if has_background:
            scales[-1] = np.hypot(scales[-1], found[-1])
        if has_background and iteration < SETTLING[0]:
            expected, scales = found[count:], scales / 100
        elif has_background and iteration >= SETTLING[1]:
            variance *= 1 + misfit**2 / (OUTLIER**2 * (variance + (SHAPE_ERROR * beam) ** 2))
        weight, rows = variance**-0.5, block_diag(prior.rows(found[:count]), np.diag(1 / scales))
        jacobian[inside, :count] = (shares(found)[:, None, :] @ basis)[:, 0]
        system = np.vstack([jacobian * weight[:, None], rows])
        before, modes = residuals(found, weight, rows), _inverse_root(system.T @ system)
        change, gain = modes @ (modes.T @ (before @ system)), 0.0
        for _ in range(20):
            after = residuals(found + change, weight, rows)
            gain = float(before @ before - after @ after)
            if gain >= 0:
                break
            change /= 2
        found = found + change
        misfit = signal - predict(found)
        beam = np.maximum(signal - misfit - terms[:, 1:] @ found[count + 1 :], 0)
        if iteration >= 2 + has_background * 2:
            leverage = np.sum((system[: len(signal)] @ modes) ** 2, axis=1)
            noise.refine(beam, misfit, leverage)
            taken = linear - np.sum((rows[-linear:] @ modes) ** 2)
            settled = prior.refine(found[:count], max(leverage.sum() - taken - 3, 0))
            if settled and gain < 0.05 and iteration >= SETTLING[1] * has_background:
                break
    # Smoothing rounds off shoulders and so widens the beam. Fitting what it left over undoes that.
    own, penalty = _inverse_root(system[:, :count].T @ system[:, :count]), rows[:-linear, :count]
    found[:count] += np.minimum(own @ (own.T @ (penalty @ found[:count] @ penalty)), 0.5)
    return found, modes, beam


def _inverse_root(information: Floats) -> Floats:
    """A matrix M with M·Mᵀ = information⁻¹, regularised just enough to survive rounding."""
    diagonal = np.diag(information)
    factor, _ = lapack.dpotrf(information + np.diag(1e-14 * diagonal + 1e-6), clean=True)
    return lapack.dtrtri(factor)[0]
