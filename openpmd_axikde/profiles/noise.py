"""The noise of a row of samples or of an image, and where a signal stands out of it."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy.ndimage import binary_dilation, uniform_filter, uniform_filter1d

from ..arrays import Floats

QUARTILE_CHI2, MEDIAN_CHI2 = 0.1015, 0.4549  # of one degree of freedom
FAINT = 1e-5  # of the peak: less than this is no beam, even without noise
COUNTING_FLOOR = 2e-8  # no profile is taken for more exact than a histogram of 1/this particles
NOISE_FLOOR = 1e-4  # of the peak: no measurement is taken for less noisy
FEW_SAMPLES = 16

Mask = NDArray[np.bool_]


class Noise:
    """variance = given + constant + proportional·level, above a floor, for a peak of 1."""

    def __init__(self, given: Floats, constant: float, proportional: float, signal: Floats) -> None:
        self.given, self.terms = given, np.array([constant, proportional])
        # The first estimate is robust. What lies far above it is a sharp edge, not noise.
        self.limits = 4 * self.terms
        self.counting = COUNTING_FLOOR * np.abs(signal).sum()

    def variance(self, level: Floats) -> Floats:
        return FAINT**2 + self.given + self.terms[0] + (self.counting + self.terms[1]) * level

    def refine(self, level: Floats, residual: Floats, leverage: Floats) -> None:
        """One step towards the restricted maximum likelihood of the two estimated terms."""
        variance = self.variance(level)
        found, expected = (residual / variance) ** 2, np.maximum(1 - leverage, 1e-6) / variance
        ratios = found.sum() / expected.sum(), (found @ level) / (expected @ level)
        self.terms = np.minimum(self.terms * ratios, self.limits)


def differences(position: Floats, values: Floats, order: int) -> Floats:
    """Divided differences of the given order, scaled to keep the rms of white noise."""
    windows = sliding_window_view(position, order + 1)
    gaps = (windows[:, :, None] - windows[:, None, :]) / np.ptp(windows, axis=1)[:, None, None]
    weights = 1 / (gaps + np.eye(order + 1)).prod(axis=2)
    weights /= np.linalg.norm(weights, axis=1, keepdims=True)
    return (weights * sliding_window_view(values, order + 1)).sum(axis=1)


def noise_model(squares: Floats, level: Floats) -> tuple[float, float]:
    """Robust a and b in variance = a + b·level, from squared differences and levels up to 1."""
    quiet = level <= max(0.03, np.quantile(level, 0.25))
    loud = level > 0.1
    constant = np.median(squares[quiet]) / MEDIAN_CHI2
    if loud.sum() < 12:  # so coarse that the differences show the shape
        return constant, 0.0
    return constant, np.median(squares[loud] / level[loud]) / MEDIAN_CHI2 - constant


def profile_noise(position: Floats, signal: Floats, widths: Floats) -> tuple[float, float]:
    """A first estimate of a and b in variance = a + b·signal, for a signal that peaks at 1."""
    order = 4
    negative = signal[signal < 0]
    below_zero = float(negative @ negative) / max(len(negative), 1)
    if len(signal) < 3 * order:
        return below_zero, 0.0
    scale = sliding_window_view(widths, order + 1).mean(axis=1)
    squares = (scale * differences(position, signal / widths, order)) ** 2
    level = sliding_window_view(signal, order + 1).mean(axis=1)
    constant, proportional = noise_model(squares, level)
    # Constant noise also shows as scatter among the faintest samples. A coarse shape does not.
    if not len(negative):
        constant = min(constant, (10 * np.quantile(signal, 0.2)) ** 2)
        proportional = min(proportional, _relative_noise(position, signal / widths, order))
    return max(constant, below_zero), max(proportional, 0.1 * constant)


def _relative_noise(position: Floats, density: Floats, order: int) -> float:
    """A bound on the squared relative noise at the peak, from the quietest parts of ln `density`.

    Narrow peaks look like noise in the density, but are smooth in its logarithm.
    """
    squares = differences(position, np.log(np.where(density > 0, density, np.nan)), order) ** 2
    squares = squares[np.isfinite(squares)]
    return 2 * np.quantile(squares, 0.25) / QUARTILE_CHI2 if len(squares) >= 2 * order else np.inf


def holds_beam(signal: Floats, variance: Floats) -> Mask:
    """Where the signal, of any dimension and with a peak of 1, stands out of its noise.

    Averages over ever more samples are tried on what is left, so that a faint wide halo is found.
    """
    threshold = 2 + np.sqrt(2 * np.log(signal.size))
    found = np.zeros(signal.shape, bool)
    size = 1
    while size == 1 or size <= min(signal.shape) // 4:
        rest = ~binary_dilation(found)  # the foot of a peak is no halo
        mean = uniform_filter(signal * rest, size, mode="constant")
        scatter = uniform_filter(variance * rest, size, mode="constant")
        noise = np.sqrt(np.abs(scatter) / size**signal.ndim)
        found |= mean > threshold * noise + FAINT
        size = 2 * size + 1
    return found


def roughness(signal: Floats, order: int) -> Floats:
    """Differences of an even `order`, scaled so that white noise keeps its rms; (n - order,)."""
    return np.diff(signal, order) / math.sqrt(math.comb(2 * order, order))


def clipped_rms(values: Floats) -> float:
    """The rms without outliers. Unlike a median it is not zero for a signal of few ADC counts."""
    size = np.abs(values)
    return math.sqrt(np.mean(size[size <= 3 * np.quantile(size, 0.75)] ** 2))


def noise_level(signal: Floats) -> float:
    """The rms noise away from the beam, from how rough the lower half of the signal is."""
    level = uniform_filter1d(signal, 5)[2:-2]
    rough = roughness(signal, 4)
    low = clipped_rms(rough[level <= np.median(level)])
    # Half a short profile gives a noisy estimate, and one that is too low does the most harm.
    measured = float(np.clip(clipped_rms(rough), low, 1.5 * low))
    # In a tight window even the lower half holds the beam's edges, which may be sharp.
    lowest = np.argsort(level)[: max(len(level) // 5, 4)]
    measured = min(measured, 6 * float(np.median(np.abs(rough[lowest]))))
    if len(signal) < FEW_SAMPLES:  # every high difference then reaches into the beam
        measured = min(measured, 1.5 * math.hypot(*np.diff(signal)[[0, -1]]))
    span = float(np.ptp(signal))
    # An ADC's step bounds the noise from below; few distinct values in all are no such step.
    quantum = min(np.diff(np.unique(signal)).min(initial=span), 0.01 * span)
    return max(measured, quantum / math.sqrt(12), NOISE_FLOOR * span, np.finfo(float).tiny)
