"""Samples along one axis, and the rough measures of them that a fit starts from."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.ndimage import uniform_filter1d

from ..arrays import Floats
from .noise import Noise, differences, profile_noise

MAX_DRIFT = 0.08  # of the peak: an end that is higher than the other by more is cut-off beam
_CORE_LEVEL = 0.25  # of the peak
_CORE_RMS = 0.6806  # the rms of a unit Gaussian's excess over that level


class Core(NamedTuple):
    """The bright part of a profile, which tails, ghosts and baselines hardly affect."""

    centre: float  # m
    sigma: float  # m, the σ of a Gaussian with such a core
    peak: float


@dataclass(frozen=True, kw_only=True, eq=False)
class Samples:
    """A density at rising positions."""

    position: Floats  # m, (n,)
    signal: Floats  # (n,)
    error: Floats  # 1σ, (n,); infinite in a hole
    noise: float  # 1σ of a sample away from the beam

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
        count = round(np.ptp(self.position) / np.median(np.diff(self.position))) + 1
        if len(self.position) < count < 4 * len(self.position):  # bridge the gaps first
            even = np.linspace(self.position[0], self.position[-1], count)
            return replace(
                self, position=even, signal=np.interp(even, self.position, self.signal)
            ).core
        # Smooth just enough that noise does not reach the level.
        peak = max(self.signal.max(), self.noise)
        samples = min(
            math.ceil((4 * self.noise / (_CORE_LEVEL * peak)) ** 2), len(self.signal) // 8
        )
        smooth = uniform_filter1d(self.signal, samples | 1)
        peak = float(smooth.max())
        excess = np.maximum(smooth - _CORE_LEVEL * peak, 0) * self.widths
        centre, variance = weighted_moments(
            self.position[:, None], excess if peak > 0 else self.widths
        )
        sigma = max(math.sqrt(variance.item()) / _CORE_RMS, 0.5 * self.widths[smooth.argmax()])
        return Core(centre.item(), sigma, max(peak, self.noise))

    @cached_property
    def distance(self) -> Floats:
        """Each position in σ of the core, from its centre, (n,)."""
        return (self.position - self.core.centre) / self.core.sigma

    @cached_property
    def area(self) -> float:
        """The integral of the signal near the core."""
        near = np.abs(self.position - self.core.centre) < 4 * self.core.sigma
        return float(self.signal[near] @ self.widths[near])

    def smoothed(self, length: float) -> tuple[Floats, Floats]:
        """The running mean over `length` metres, and its noise."""
        low = np.searchsorted(self.position, self.position - length / 2)
        high = np.searchsorted(self.position, self.position + length / 2, side="right")
        total = np.concatenate([[0.0], np.cumsum(self.signal)])
        return (total[high] - total[low]) / (high - low), self.noise / np.sqrt(high - low)


def ends(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first and the last tenth."""
    count = max(len(values) // 10, 1)
    return values[:count], values[-count:]


def end_line(position: Floats, signal: Floats) -> Floats:
    """The line through the medians of both `ends`, at each position."""
    places, levels = (np.median(ends(values), axis=1) for values in (position, signal))
    return levels[0] + np.diff(levels) * (position - places[0]) / np.diff(places)


def weighted_moments(points: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The mean, (d,), and the covariance, (d, d), of `points`, (n, d), with signed weights."""
    shares = weights / max(weights.sum(), 1e-300)
    mean = shares @ points
    offsets = points - mean
    return mean, (offsets.T * shares) @ offsets


@dataclass(frozen=True, kw_only=True, eq=False)
class Readout:
    """What a detector read along one axis, in any order. The fields are those of `Profile`."""

    position: Floats
    signal: Floats
    error: Floats | None = None
    sampling: str = "bin"
    bin_width: Floats | None = None
    wire_width: float = 0.0
    blur: float = 0.0  # m, the rms that dispersion and the detector add to core and halo alike

    @cached_property
    def used(self) -> np.ndarray:
        """The indices of the measured samples, by rising position."""
        order = np.argsort(self.position)
        return order if self.error is None else order[np.isfinite(self.error[order])]

    @cached_property
    def gains(self) -> Floats:
        """What each sample reads for a density of 1, (n,): its bin's width, or 1 for a point."""
        gains, order = np.ones(len(self.position)), np.argsort(self.position)
        if self.sampling == "bin" and self.bin_width is not None:
            gains[:] = self.bin_width
        elif self.sampling == "bin":
            gains[order] = bin_widths(self.position[order], self.signal[order])
        return gains

    @cached_property
    def peak(self) -> float:
        return float(self.signal[self.used].max())

    def noise(self) -> Noise:
        """That of the `used` samples over their peak, as given or as first estimated."""
        signal = self.signal[self.used] / self.peak
        if self.error is None:
            guess = profile_noise(self.position[self.used], signal, self.gains[self.used])
            return Noise(np.zeros(len(signal)), *guess, signal)
        given = (self.error[self.used] / self.peak) ** 2
        # An error of √0 counts is no more exact than its neighbours.
        return Noise(np.maximum(given, given[given > 0].min(initial=given.max())), 0, 0, signal)

    @cached_property
    def samples(self) -> Samples:
        """The `used` samples as a density, in units of the peak signal."""
        signal, gains = self.signal[self.used] / self.peak, self.gains[self.used]
        error = np.sqrt(self.noise().variance(np.maximum(signal, 0))) / gains
        return Samples(
            position=self.position[self.used],
            signal=signal / gains,
            error=error,
            noise=float(np.quantile(error, 0.25)),
        )


def bin_widths(position: Floats, signal: Floats) -> Floats:
    """The widths of the bins at the ascending centres `position`.

    Uneven centres do not fix their bins: the edges may lie midway, the bins may touch with each
    centre in the middle, or equal bins may be missing. The smoothest density decides.
    """
    steps = np.diff(position)
    midway = np.gradient(position)
    if np.ptp(steps) < 0.02 * steps.mean():
        return np.full(len(position), steps.mean())
    # Touching bins obey w[i] + w[i+1] = 2·step[i], which leaves an alternating term free.
    signs = (-1.0) ** np.arange(len(position))
    touching = -signs * np.r_[0, np.cumsum(2 * steps * signs[:-1])]
    touching -= signs * np.median(np.diff(touching) / np.diff(signs))
    candidates = [midway, np.full(len(position), np.median(steps))]
    if (touching > 0).all():
        candidates.append(touching)

    def roughness(widths: Floats) -> float:
        density = signal / widths
        return float(np.abs(differences(position, density, 2)).sum() / np.abs(density).sum())

    return min(candidates, key=roughness)
