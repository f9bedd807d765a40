"""The noise of a detector, and the threshold that may hide it."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

from ..arrays import Floats

Mask = NDArray[np.bool_]

DARK, BRIGHT = 0.03, 0.1  # of the peak: the levels that show each term of the noise
QUARTILE_CHI2 = 0.1015  # of one degree of freedom
ENOUGH = 100_000  # samples
FEW_SAMPLES = 8  # fewer bright ones cannot tell noise from shape


class Noise(NamedTuple):
    """variance = constant + proportional·level, for a signal that peaks at 1."""

    constant: float
    proportional: float  # NaN if too few samples show it

    def variance(self, level: Floats) -> Floats:
        return self.constant + np.fmax(self.proportional * level, 0)


def _stride(values: Floats) -> int:
    """The stride along each axis that leaves enough samples for a level or a noise."""
    return math.ceil((values.size / ENOUGH) ** (1 / values.ndim))


def thinned(values: Floats) -> Floats:
    """Evenly spread samples of a large frame; all of a small one."""
    return values[(slice(None, None, _stride(values)),) * values.ndim]


def estimate_noise(values: Floats, level: Floats) -> Noise:
    """From the second differences of `values` along each axis, which a smooth signal hardly has.

    `level` is the signal over its peak. NaN marks a sample that does not count.
    """
    skip = _stride(values)
    for _ in range(values.ndim):
        left, middle, right = (values[k : len(values) - 2 + k : skip] for k in range(3))
        values = (left - 2 * middle + right).T / math.sqrt(6)
        level = np.mean([level[k : len(level) - 2 + k : skip] for k in range(3)], axis=0).T
    usable = np.isfinite(values)
    if not usable.any():
        return Noise(0.0, math.nan)
    squares, level = values[usable] ** 2, level[usable]
    constant = clipped_mean(squares[level <= max(DARK, np.quantile(level, 0.3))])
    bright = level > BRIGHT
    if bright.sum() < FEW_SAMPLES:
        return Noise(constant, math.nan)
    # Chance alone makes either estimate the larger one, so a small excess counts for nothing.
    if (excess := clipped_mean(squares[bright]) - constant) < constant:
        return Noise(clipped_mean(squares), 0.0)
    return Noise(constant, excess / level[bright].mean())


def flicker_bound(signal: Floats) -> float:
    """A bound on `Noise.proportional`, from the smoothest parts of the signal's logarithm.

    Narrow peaks that are not yet fitted look like noise, but their logarithms are parabolas.
    """
    squares = np.diff(np.log(np.where(signal > 0, signal, np.nan)), 4) ** 2 / math.comb(8, 4)
    squares = squares[np.isfinite(squares)]
    return 2 * np.quantile(squares, 0.25) / QUARTILE_CHI2 if len(squares) > FEW_SAMPLES else np.inf


def clipped_mean(squares: Floats) -> float:
    """The mean without outliers. Unlike a median it is not zero for a signal of few ADC counts."""
    return float(squares[squares <= 10 * np.quantile(squares, 0.75)].mean())


class Threshold(NamedTuple):
    """A detector that reads `floor` for anything under `level`, after adding `noise` rms."""

    level: float
    floor: float
    noise: float = 0.0
    most_noise: float = 0.0  # that it may have, where too few pixels show it

    def scaled(self, zero: float, unit: float) -> "Threshold":
        return Threshold(*(np.subtract(self, [zero, zero, 0, 0]) / unit))

    def reading(self, signal: Floats, spread: Floats) -> tuple[Floats, Floats]:
        """The mean reading and its derivative, in bins over which `signal` has the rms `spread`."""
        sigma = np.hypot(self.noise, spread) + 1e-9
        z = (self.level - signal) / sigma
        under, bell = ndtr(z), np.exp(-z * z / 2) / math.sqrt(2 * math.pi)
        return (
            signal + (self.floor - signal) * under + sigma * bell,
            1 - under + (self.level - self.floor) * bell / sigma,
        )
