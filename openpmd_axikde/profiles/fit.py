"""The fit of one readout: Gaussians and a halo, on a smooth background.

    reading = threshold(Σ Gaussians + halo + background) + noise

Gaussians are added one by one for as long as each lowers χ² by more than chance would. A shape of
any kind is then a sum of a few, and a Gaussian beam costs no more than its three parameters.

The signal is in units of the core's peak, and positions are whitened by the core's covariance.
"""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy.ndimage import maximum_filter

from ..arrays import Floats
from .background import LinearTerms
from .mixture import PRIOR_MEAN, PRIOR_SCALE, Mixture
from .noise import Noise, estimate_noise, flicker_bound
from .readout import Core, Readout, along_axes, mesh_points

# Each dictionary is by the number of axes.
MAX_GAUSSIANS = {1: 14, 2: 8}
DETECTION = {1: 9.0, 2: 20.0}  # by how much one more Gaussian must lower χ² and the priors' share
SHAPE_ERROR = {1: 0.004, 2: 0.015}  # at the peak: the Gaussians need not fit more closely
CLIFF_DROP, CLIFF_WIDTH = 0.1, 0.4  # an edge is hard if it falls to this within this many σ
FAR_OFF = 10.0  # χ² a sample, above which a fit is far off
MAX_ITERATIONS = 15
FAINTEST = 1e-4  # of the peak: nor need they in the tails
USUAL_BACKGROUND = (0.01, 0.003)  # of the peak: the prior σ of a slope, and of each hump
TRIAL_SIZES = np.array([0.12, 0.25, 0.5, 1.0, 2.0])  # of the next Gaussian

Density = Callable[[Floats], Floats]


class Fit:
    """The state of the fit, first of this readout alone. Arrays over samples are flat, (n,)."""

    def __init__(self, readout: Readout, wander: float) -> None:
        """`wander` is the least error of a sample, in the readout's unit."""
        self.readout, self.dimension, self._wander = readout, len(readout.axes), wander
        self.unit, self.root = readout.core.peak, np.linalg.cholesky(readout.core.covariance)
        self.points, self.blur = self.whitened(readout.points), self.blur_of(readout.resolution)
        self.signal = (readout.signal.ravel() - readout.zero) / self.unit
        self.threshold = readout.threshold and readout.threshold.scaled(readout.zero, self.unit)
        self.count = int(np.isfinite(readout.error).sum())
        self._most_flicker = flicker_bound(readout.measured(self.signal))

        # What the scan's other profiles will tell.
        self.wings: Density = lambda points: np.zeros((2, points.shape[1]))  # halo and pedestal
        self.halo_range = np.zeros(2)  # ln of how much smaller and larger other halos make it
        self.usual_flicker = 0.0  # `Noise.proportional`, for a beam too narrow to show its own
        self.structure = 0.0  # the chance that the beam is no Gaussian, even if it looks like one

        # Narrower Gaussians could hide charge between the samples.
        floor = self.blur_of(np.sqrt(np.maximum(readout.pitch**2 / 4 - readout.resolution**2, 0)))
        self.mixture = Mixture(np.zeros((1, 3 * self.dimension)), floor)
        self.terms = LinearTerms(readout, np.linalg.norm(self.points, axis=0))
        self.amounts: Floats = self.terms.expected
        self.scales = self.terms.scales(*USUAL_BACKGROUND)
        self._weigh(np.maximum(self.signal, 0), self.signal, 1.0)
        self.solve()
        self.grow(np.inf)

    def whitened(self, positions: Floats) -> Floats:
        """From metres, (n, d), to the fit's coordinates, (d, n)."""
        return np.linalg.solve(self.root, (positions - self.readout.core.centre).T)

    def blur_of(self, rms: Floats) -> Floats:
        """The covariance, (d, d), of a blur with this rms along each axis, m."""
        root = np.linalg.solve(self.root, np.diag(rms))
        return root @ root.T

    def beam(self, points: Floats, blur: Floats) -> Floats:
        """The density of the Gaussians and of the halo."""
        own = self.mixture.values(points, blur).sum(axis=0)
        return own + max(self.amounts[0], 0) * self.wings(points)[0]

    @property
    def faintest(self) -> float:
        """The density under which noise hides a feature as wide as the core."""
        samples = np.prod(self.readout.core.sigma / self.readout.pitch)
        return float(self.error.min() / np.sqrt(samples)) / 2

    @cached_property
    def core(self) -> Core:
        """Of the first fit, which shows it even if the detector saturates or cuts it off."""
        points = mesh_points([np.linspace(-6, 6, 121 // self.dimension)] * self.dimension)
        core = Core.of(points, np.ones(len(points)), self.beam(points.T, self.blur))
        return core._replace(covariance=core.covariance + 1e-3 * np.eye(self.dimension))

    @cached_property
    def _overshoot(self) -> Floats:
        """What the Gaussians may spill over an edge that is steeper than any of them."""
        readout = self.readout
        signal = np.maximum(readout.filled - readout.zero, 0) / self.unit
        reach = np.round(CLIFF_WIDTH * readout.core.sigma / readout.pitch).astype(int)
        spill = CLIFF_DROP * maximum_filter(signal, 2 * reach + 1) - signal
        # Without a background that they could sink, they had better follow the edge.
        return np.maximum(spill - readout.noise / self.unit, 0).ravel() * readout.background

    def misfit(self) -> float:
        """The variance by which the fit misses the samples beyond their noise, at a signal of 1."""
        beam = self.beam(self.points, self.blur) * (self.weight > 0)
        residual = self.signal - self.predict(self.mixture, self.amounts)[0]
        bright = beam > 0.01 * beam.max()
        return max(np.sum(residual[bright] ** 2 - self.error[bright] ** 2) / beam[bright].sum(), 0)

    def _weigh(self, level: Floats, residual: Floats, gain: Floats | float) -> None:
        """Estimate the noise, and weigh the samples by it."""
        readout = self.readout
        self.noise = estimate_noise(readout.measured(residual), level.reshape(readout.signal.shape))
        flicker = np.nan_to_num(self.noise.proportional, nan=self.usual_flicker)
        law = Noise(self.noise.constant, min(flicker, self._most_flicker))
        variance = law.variance(level) + (FAINTEST / 10) ** 2
        if not law.proportional:  # the residuals then tell it more exactly than their differences
            freedom = max(1 - self.mixture.parameters.size / self.count, 0.5)
            ratio = np.nanmean(readout.measured(residual**2 / variance)) / freedom
            variance *= np.clip(ratio, 0.8, 1.3)
        given = readout.error.ravel() / self.unit
        self.error = np.where(given > 0, given, np.sqrt(variance))
        self.error = np.maximum(self.error, self._wander / self.unit)
        self.error *= np.maximum(gain, 1)  # at a threshold, noise switches pixels on and off
        allowed = SHAPE_ERROR[self.dimension] ** 2 * level + FAINTEST**2 + self._overshoot**2
        self.weight = (self.error**2 + allowed) ** -0.5

    def predict(self, mixture: Mixture, amounts: Floats) -> tuple[Floats, Floats, Floats]:
        """The readings; their derivatives by the light, (n,), and by all parameters, (p, n)."""
        terms = self.terms.values
        light, slopes = mixture.linearised(self.points, self.blur)
        light, slopes = light + amounts @ terms, np.concatenate([slopes, terms])
        if not self.threshold:
            return light, np.ones(len(light)), slopes
        # Within a bin the light varies, and so does the share of its pixels that are clipped.
        steps = np.reshape(np.gradient(light.reshape(self.readout.signal.shape)), (-1, len(light)))
        spread = np.sqrt(np.sum(steps.T**2 * (1 - np.power(self.readout.joined, -2.0)), 1) / 12)
        reading, gain = self.threshold.reading(light, spread)
        return reading, gain, slopes * gain

    def priors(self, mixture: Mixture, amounts: Floats) -> tuple[Floats, Floats]:
        """How far each parameter lies from its prior's mean, and the prior's precision; (p,)."""
        offsets = (mixture.parameters - PRIOR_MEAN[self.dimension]).ravel()
        scales = np.tile(PRIOR_SCALE[self.dimension], len(mixture))
        offsets = np.append(offsets, amounts - self.terms.expected)
        return offsets, np.append(scales, self.scales) ** -2.0

    def _linear_system(self, mixture: Mixture, amounts: Floats) -> tuple[float, Floats, Floats]:
        """χ² with the priors' share, and the matrix and the right side of Gauss and Newton."""
        reading, _, slopes = self.predict(mixture, amounts)
        offsets, precision = self.priors(mixture, amounts)
        # Gaussians would sink the background to imitate a hard edge, so that counts as a misfit.
        depths, terms = (self.weight.max() * one for one in self.terms.undermined(amounts))
        residual = np.r_[(self.signal - reading) * self.weight, depths]
        slopes = np.c_[slopes * self.weight, np.pad(terms, ((mixture.parameters.size, 0), (0, 0)))]
        return (
            float(residual @ residual + precision @ offsets**2),
            slopes @ slopes.T + np.diag(precision),
            slopes @ residual - precision * offsets,
        )

    def solve(self) -> float:
        """Levenberg and Marquardt's steps from the present state. Returns χ²."""
        chi2, information, pull = self._linear_system(self.mixture, self.amounts)
        damping, count = 1e-4, self.mixture.parameters.size
        for _ in range(MAX_ITERATIONS):
            step: np.ndarray = np.linalg.solve(
                information + damping * np.diag(np.diag(information)), pull
            )
            if (expected := step @ pull) < 0.05 + 0.002 * chi2:
                break
            step /= max(1, np.abs(step[:count]).max())
            moved = self.mixture.parameters + step[:count].reshape(len(self.mixture), -1)
            mixture = self._near_window(Mixture(moved, self.mixture.floor))
            trial = self._linear_system(mixture, self.amounts + step[count:])
            damping *= 0.2 if chi2 - trial[0] > 0.2 * expected else 5
            if trial[0] < chi2:
                self.mixture, self.amounts = mixture, self.amounts + step[count:]
                chi2, information, pull = trial
        return chi2

    def extents(self, mixture: Mixture) -> tuple[Floats, Floats]:
        """The centre of each Gaussian and its σ along each axis, m, each (k, d)."""
        variances = (self.root @ mixture.covariances @ self.root.T).diagonal(0, 1, 2)
        return self.readout.core.centre + mixture.centres @ self.root.T, np.sqrt(variances)

    def _near_window(self, mixture: Mixture) -> Mixture:
        """With each Gaussian moved to within its own σ of the window.

        One high sample at its edge would otherwise be the flank of a peak of any height.
        """
        (centres, sizes), (low, high) = self.extents(mixture), self.readout.points[[0, -1]]
        mixture.centres[:] = self.whitened(np.clip(centres, low - sizes, high + sizes)).T
        return mixture

    def grow(self, widest: float) -> None:
        """Add Gaussians for as long as the data ask for them; none with a σ over `widest`."""
        most = min(MAX_GAUSSIANS[self.dimension], (self.count - 2) // (3 * self.dimension))
        while True:
            reading, gain, _ = self.predict(self.mixture, self.amounts)
            self._weigh(self.beam(self.points, self.blur), self.signal - reading, gain)
            chi2 = self.solve()
            # A fit that is far off must not end at one trial that led nowhere.
            trials = 3 if chi2 > FAR_OFF * self.count else 1
            if len(self.mixture) >= most or not any(
                self._kept(new, chi2, widest) for new in self._candidates()[:trials]
            ):
                return

    def _kept(self, new: Floats, chi2: float, widest: float) -> bool:
        """Fit with one more Gaussian, and take it out again unless it lowers `chi2` enough."""
        before = self.mixture, self.amounts
        self.mixture = Mixture(np.vstack([self.mixture.parameters, new]), self.mixture.floor)
        after = self.solve()
        # A poor fit may mean correlated noise, or that many more Gaussians are needed.
        least = DETECTION[self.dimension] * math.sqrt(max(after / self.count, 1))
        if chi2 - after >= least and self.mixture.log_sizes.max() <= math.log(widest):
            return True
        self.mixture, self.amounts = before
        return False

    def _candidates(self) -> Floats:
        """The parameters of the Gaussians that promise to lower χ², the best first.

        Tried are a matched filter's best place for each size, and wide ones on the core.
        """
        readout = self.readout
        reading, gain, slopes = self.predict(self.mixture, self.amounts)
        residual, weight = (self.signal - reading) * self.weight, gain * self.weight
        pull, power = (one.reshape(readout.signal.shape) for one in (residual * weight, weight**2))
        places = []
        for kernels in self._kernels:
            norms = along_axes([kernel**2 for kernel in kernels], power)
            places.append(np.argmax(along_axes(kernels, pull) / np.sqrt(norms + 1e-6)))
        centres = np.r_[self.points.T[places], np.zeros((2, self.dimension))]
        trials = Mixture.round(centres, np.r_[TRIAL_SIZES, 1.7, 3])
        shapes, count = trials.values(self.points, self.blur) * weight, self.mixture.parameters.size
        slopes = slopes[:count] * self.weight
        # Only the part of a shape counts that the present Gaussians cannot imitate.
        overlaps = slopes @ shapes.T
        precision = self.priors(self.mixture, self.amounts)[1][:count]
        information = slopes @ slopes.T + np.diag(precision)
        norms = (shapes**2).sum(axis=1) - (overlaps * np.linalg.solve(information, overlaps)).sum(0)
        heights = np.maximum(shapes @ residual, 0) / (np.abs(norms) + 1e-6)
        # Noise has many places to raise a peak of its own, so those need more evidence.
        is_apart = self.beam(centres.T, self.blur) < 2 * self.error.min()
        promises = heights**2 * norms / np.where(is_apart, 2, 1 / 3)
        trials.parameters[:, 0] += np.log(np.clip(heights, 1e-9, 0.5) * 0.7)
        order = np.argsort(-promises)
        return trials.parameters[order[promises[order] > DETECTION[self.dimension]]]

    @cached_property
    def _kernels(self) -> list[list[Floats]]:
        """For each of the `TRIAL_SIZES`, a Gaussian filter along each axis."""
        pairs = zip(self.readout.axes, self.readout.core.sigma, strict=True)
        squares = [((u[:, None] - u) / sigma) ** 2 for u, sigma in pairs]
        return [[np.exp(-np.minimum(s / size**2, 90) / 2) for s in squares] for size in TRIAL_SIZES]
