"""An image as a few Gaussians on a quadratic background, read by a camera that clips."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.special import expit, ndtr

from ..arrays import Floats

MAX_COMPONENTS = 7
MAX_ITERATIONS = 30
DETECTION = 25.0  # by how much one more Gaussian must lower χ²
# Of the peak: the 1σ priors on the background's level, its two slopes and its three curvatures.
BACKGROUND_SCALES = np.array([0.05, 0.05, 0.05, 0.003, 0.003, 0.003])
DEEPEST = 0.12  # of the peak: the most that is believed to have been subtracted before clipping
STRAY_SIZE = 4.7  # times the core's: a Gaussian this wide, or as far out, may be stray light


@dataclass(frozen=True)
class Clipping:
    """A camera that reads `floor` for anything under `low`, and `high` for anything over that."""

    low: float = -math.inf
    floor: float = 0.0
    high: float = math.inf
    noise: float = 0.0  # the rms that is added to a pixel before

    def scaled(self, zero: float, unit: float) -> "Clipping":
        low, floor, high = ((level - zero) / unit for level in (self.low, self.floor, self.high))
        return Clipping(low, floor, high, self.noise / unit)

    def __call__(self, light: Floats, blur: Floats | float = 0.0) -> tuple[Floats, Floats]:
        """The mean reading, and its derivative, of pixels whose light differs by the rms `blur`."""
        reading, slope, sigma = (
            light.copy(),
            np.ones(light.shape),
            np.hypot(self.noise, blur) + 1e-9,
        )
        for sign, edge, value in ((1, self.low, self.floor), (-1, self.high, self.high)):
            if math.isfinite(edge):
                z = (edge - light) / sigma
                clipped, bell = ndtr(sign * z), np.exp(-z * z / 2) / math.sqrt(2 * math.pi)
                reading += (value - light) * clipped + sign * sigma * bell
                slope += (edge - value) * bell / sigma - clipped
        return reading, slope


@dataclass(frozen=True, eq=False)
class Mixture:
    """Σ exp(h − ((a·dx)² + (b·dx + c·dy)²)/2) and a background, on axes in σ of the core.

    `parameters` holds the background's six, then h, x, y, ln a, b and ln c of each Gaussian.
    """

    parameters: Floats
    reach: Floats  # (2,), the half widths of the image, over which the background varies

    def values(self, x: Floats, y: Floats) -> Floats:
        """Each Gaussian, (k, nx, ny)."""
        height, x0, y0, log_a, b, log_c = self.parameters[6:].reshape(-1, 6).T[..., None, None]
        dx, dy = x[:, None] - x0, y - y0
        return np.exp(height - ((np.exp(log_a) * dx) ** 2 + (b * dx + np.exp(log_c) * dy) ** 2) / 2)

    def log_slopes(self, x: Floats, y: Floats) -> Floats:
        """The derivatives of each Gaussian's logarithm by its parameters, (k, 6, nx, ny)."""
        _, x0, y0, log_a, b, log_c = self.parameters[6:].reshape(-1, 6).T[..., None, None]
        a, c, dx, dy = np.exp(log_a), np.exp(log_c), x[:, None] - x0, y - y0
        u, v = a * dx, b * dx + c * dy
        slopes = np.broadcast_arrays(1.0, a * u + b * v, c * v, -u * u, -v * dx, -v * c * dy)
        return np.stack(slopes, axis=1)

    def background_terms(self, x: Floats, y: Floats) -> Floats:
        """(6, nx, ny)."""
        u, v = np.meshgrid(x / self.reach[0], y / self.reach[1], indexing="ij")
        return np.array([u**0, u, v, u * u, u * v, v * v])

    def moments(self) -> tuple[Floats, Floats, Floats]:
        """Each Gaussian's integral over 2π, (k,), centre, (k, 2), and variances, (k, 2)."""
        height, x, y, log_a, b, log_c = self.parameters[6:].reshape(-1, 6).T
        a, c = np.exp(log_a), np.exp(log_c)
        return np.exp(height) / (a * c), np.c_[x, y], np.c_[a**-2, (1 + (b / a) ** 2) / c**2]

    def beam_chances(self) -> Floats:
        """How far each Gaussian counts as beam, (k,). Stray light is wide, or lies far out."""
        _, x, y, log_a, _, log_c = self.parameters[6:].reshape(-1, 6).T
        size = np.log1p((x * x + y * y) / 14) / 2 - (log_a + log_c) / 2
        return expit(12 * (math.log(STRAY_SIZE) - size))

    def log_sizes(self, shares: Floats) -> Floats:
        """ln of the rms sizes of these `shares` of the Gaussians, (2,)."""
        masses, centres, variances = self.moments()
        weights = shares * masses / (shares @ masses)
        return np.log(weights @ (variances + (centres - weights @ centres) ** 2)) / 2


def fit_mixture(
    axes: list[Floats],
    image: Floats,
    weight: Floats,
    clipping: Clipping,
    binning: Floats,
    freedom: float,
) -> tuple[Mixture, Floats]:
    """The mixture with as many Gaussians as the image shows, and its parameters' covariance.

    The image peaks at about 1, and has the errors 1/`weight`. Each of its bins is the mean of
    `binning` pixels along the axes. `freedom` scales the priors of the background.
    """
    reach = np.array([np.abs(axis).max() for axis in axes])
    terms = Mixture(np.zeros(6), reach).background_terms(*axes)
    scales = BACKGROUND_SCALES * np.r_[freedom > 0, np.full(5, freedom)] + 1e-9

    def linearised(parameters: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """The residuals, their derivatives and the priors' precisions; the pixels' weights."""
        mixture = Mixture(parameters, reach)
        values, slopes = mixture.values(*axes), mixture.log_slopes(*axes)
        light = values.sum(axis=0) + np.tensordot(parameters[:6], terms, 1)
        rises = zip(np.gradient(light), binning, strict=True)
        blur = np.sqrt(sum(rise**2 * (1 - count**-2.0) / 12 for rise, count in rises))
        reading, slope = clipping(light, blur)
        jacobian = np.r_[terms, (values[:, None] * slopes).reshape(-1, *image.shape)]
        jacobian *= slope * weight
        # Weak priors keep a Gaussian that the image does not fix from running away.
        precision = np.r_[scales, np.tile([30, 10, 10, 1, 2, 1], len(values))] ** -2.0
        residual = ((image - reading) * weight).ravel()
        return residual, jacobian.reshape(len(parameters), -1), precision, slope * weight

    def solve(parameters: Floats) -> tuple[Floats, float, tuple[Floats, ...]]:
        """Levenberg and Marquardt's steps. Returns the parameters, χ² and the linearisation."""
        state, damping = linearised(parameters), 1e-3
        chi2 = float(state[0] @ state[0] + state[2] @ parameters**2)
        for _ in range(MAX_ITERATIONS):
            residual, jacobian, precision, _ = state
            information = jacobian @ jacobian.T + np.diag(precision)
            pull = jacobian @ residual - precision * parameters
            if parameters[0] <= -DEEPEST and pull[0] < 0:
                information[0, 0] *= 1e9
            step = np.linalg.solve(information + damping * np.diag(np.diag(information)), pull)
            trial = parameters + step / max(1, np.abs(step).max())
            trial[0] = max(trial[0], -DEEPEST)
            tried = linearised(trial)
            gain = chi2 - float(tried[0] @ tried[0] + precision @ trial**2)
            damping *= 0.2 if gain > 0 else 10
            if gain > 0:
                parameters, state, chi2 = trial, tried, chi2 - gain
            if 0 <= gain < 0.2 * max(chi2 / image.size, 1) and damping < 1e-3:
                break
        return parameters, chi2, state

    # No Gaussians fall as fast as a hard edge, and a dished background must not make up for that.
    # So the flank counts less, by as much as the first Gaussian overshoots the image there.
    parameters = solve(np.zeros(12))[0]
    first = Mixture(parameters, reach).values(*axes)[0]
    flank = (first > 0.005) & (first < 0.1) & (weight > 0) & (freedom > 0)
    level = np.tensordot(parameters[:3], terms[:3], 1)
    excess = (clipping(first + level)[0] - image)[flank].sum() / max(first[flank].sum(), 1e-9)
    weight = weight / np.hypot(1, weight * first * np.clip(4 * excess - 0.2, 0, 1) * (first < 0.5))
    parameters, chi2, state = solve(parameters)
    while len(parameters) < 6 * (1 + MAX_COMPONENTS):
        residual, jacobian, precision, weights = state
        new = _candidates(axes, residual.reshape(image.shape) * weights, weights, parameters[6:12])
        shapes = Mixture(np.r_[np.zeros(6), new.ravel()], reach).values(*axes) * weights
        shapes = shapes.reshape(len(new), -1)
        overlap = jacobian @ shapes.T
        taken = np.linalg.solve(jacobian @ jacobian.T + np.diag(precision), overlap)
        norms = np.maximum((shapes**2).sum(axis=1) - (overlap * taken).sum(axis=0), 1e-9)
        heights = shapes @ residual / norms
        best = int(np.argmax(heights * np.sqrt(norms)))
        least = DETECTION * max(chi2 / image.size, 1)
        if heights[best] <= 0 or heights[best] ** 2 * norms[best] < least / 4:
            break
        new[best, 0] = math.log(min(heights[best], 0.3) / 2)
        larger = solve(np.r_[parameters, new[best]])
        if chi2 - larger[1] < least:
            break
        parameters, chi2, state = larger
    covariance = np.linalg.inv(state[1] @ state[1].T + np.diag(state[2]))
    return Mixture(parameters, reach), covariance * max(chi2 / image.size, 1)


def _candidates(axes: list[Floats], pull: Floats, weights: Floats, core: Floats) -> Floats:
    """Gaussians to try next, (k, 6): around the core, and where most is left unexplained."""
    found = [
        [0, *core[1:3], core[3] - math.log(size), core[4] / size, core[5] - math.log(size)]
        for size in (0.5, 1.7, 2.5, 4)
    ]
    steps = np.array([abs(axis[1] - axis[0]) for axis in axes])
    for size in (0.4, 1, 3, 8):
        signal, power = (
            gaussian_filter(one, size / steps, mode="constant") for one in (pull, weights**2)
        )
        i, j = np.unravel_index(np.argmax(signal / np.sqrt(power + 1e-9 * power.max())), pull.shape)
        found.append([0, axes[0][i], axes[1][j], -math.log(size), 0, -math.log(size)])
    return np.array(found)
