"""A profile on its way through the cleaning, and the measures that each stage takes of it."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.ndimage import uniform_filter1d

from ...arrays import Floats
from ..trace import Shot

NOISE_FLOOR = 1e-4  # of the peak: even computed profiles are fitted no closer
FEW_SAMPLES = 16
_CORE_LEVEL = 0.25  # of the peak
_CORE_RMS = 0.6806  # the rms of a unit Gaussian's excess over that level


class Action(NamedTuple):
    """One thing that the cleaning did."""

    kind: str  # the key under [cleaning] that overrides it, where there is one
    name: str  # step, plane and perhaps shot
    detail: str


class Core(NamedTuple):
    """The bright part of a profile, which tails, ghosts and baselines hardly affect."""

    centre: float  # m
    sigma: float  # m, the σ of a Gaussian with such a core
    peak: float


@dataclass(frozen=True, kw_only=True, eq=False)
class Curve(Shot):
    """Samples at rising positions. A hole holds an interpolated signal and an infinite error."""

    position: Floats  # m, (n,)
    signal: Floats  # (n,)
    error: Floats  # 1σ, (n,)
    noise: float  # 1σ of a sample away from the beam
    flicker: float | None  # the relative 1σ at the peak beyond the noise, if the samples show it
    baseline: float  # what has been subtracted from the signal
    sloped: bool = False  # whether a slope has been subtracted too
    travel_scale: float | None = None
    shots: int = 1
    shot_error: float = 0.0  # relative 1σ of the rms size, from the scatter of shots
    baseline_error: float = 0.0  # the same, from the baseline

    @cached_property
    def widths(self) -> Floats:
        """The stretch that each sample stands for, m, (n,)."""
        steps = np.gradient(self.position)
        # A stray position, far from all others, stands for no more than a few steps.
        return np.minimum(steps, 10 * np.quantile(steps, 0.8))

    @cached_property
    def is_even(self) -> bool:
        steps = np.diff(self.position)
        return bool(np.ptp(steps) < 0.02 * steps.mean())

    @cached_property
    def core(self) -> Core:
        # Smooth just enough that noise does not reach the level.
        peak = max(self.signal.max(), self.noise)
        samples = min(
            math.ceil((4 * self.noise / (_CORE_LEVEL * peak)) ** 2), len(self.signal) // 8
        )
        smooth = uniform_filter1d(self.signal, samples | 1)
        peak = float(smooth.max())
        excess = np.maximum(smooth - _CORE_LEVEL * peak, 0) * self.widths
        centre, rms = moments(self.position, excess if peak > 0 else self.widths)
        sigma = max(rms / _CORE_RMS, 0.5 * self.widths[smooth.argmax()])
        return Core(centre, sigma, max(peak, self.noise))

    @cached_property
    def distance(self) -> Floats:
        """Each position in σ of the core, from its centre, (n,)."""
        return (self.position - self.core.centre) / self.core.sigma

    @cached_property
    def area(self) -> float:
        """The integral of the signal near the core."""
        near = np.abs(self.position - self.core.centre) < 4 * self.core.sigma
        return float(self.signal[near] @ self.widths[near])

    def meets(self, position: float, other: "Curve") -> bool:
        """Whether `other`, on the same fork, is in the beam when this wire is at `position`."""
        if other.step != self.step or other.plane == self.plane:
            return False
        if not self.travel_scale or not other.travel_scale:
            return False
        there = position * self.travel_scale / other.travel_scale
        return abs(there - other.core.centre) < 1.5 * other.core.sigma

    def smoothed(self, length: float) -> tuple[Floats, Floats]:
        """The running mean over `length` metres, and its noise."""
        low = np.searchsorted(self.position, self.position - length / 2)
        high = np.searchsorted(self.position, self.position + length / 2, side="right")
        total = np.concatenate([[0.0], np.cumsum(self.signal)])
        return (total[high] - total[low]) / (high - low), self.noise / np.sqrt(high - low)


def moments(position: Floats, weight: Floats) -> tuple[float, float]:
    """The mean and rms of positions with signed weights."""
    mean = position @ weight / weight.sum()
    return float(mean), math.sqrt(max((position - mean) ** 2 @ weight / weight.sum(), 0.0))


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
