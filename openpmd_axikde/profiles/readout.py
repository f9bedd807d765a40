"""What a detector read, along one axis or two, and the rough measures that a fit starts from."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from ..arrays import Floats
from .noise import Threshold, estimate_noise, thinned

CORE_LEVEL = 0.25  # of the peak
# Each dictionary is by the number of axes.
CORE_RMS = {1: 0.6806, 2: 0.636}  # of a unit Gaussian's excess over that level
USUAL_BINS = {1: 200, 2: 64}  # along each axis
LEAST_REACH, MOST_REACH = {1: 20, 2: 12}, 30  # σ of the core, out to which samples are kept
BINS_A_SIGMA = 2.5  # which binning leaves at least


class Core(NamedTuple):
    """The Gaussian with the same bright part, which tails, ghosts and baselines hardly affect."""

    centre: Floats  # (d,)
    covariance: Floats  # (d, d)
    peak: float

    @property
    def sigma(self) -> Floats:
        return np.sqrt(np.diag(self.covariance))

    @classmethod
    def of(cls, points: Floats, cells: Floats, signal: Floats) -> "Core":
        """From a smooth `signal`, (n,), at `points`, (n, d), that stand for `cells`, (n,)."""
        excess = np.maximum(signal - CORE_LEVEL * signal.max(), 0) + 1e-100
        centre, covariance = weighted_moments(points, excess * cells)
        return cls(centre, covariance / CORE_RMS[len(centre)] ** 2, float(signal.max()))


@dataclass(frozen=True, kw_only=True, eq=False)
class Readout:
    """A wire's trace or a screen's image, as a density in any unit."""

    axes: list[Floats]  # m, rising; one for each axis of the signal
    signal: Floats
    error: Floats  # 1σ; zero where it is to be estimated, and infinite where nothing was measured
    resolution: Floats  # m, (d,): the rms over which a bin and a wire collect
    spread: float = 0.0  # m, the rms that dispersion and the detector add to core and halo alike
    background: bool = False  # whether the signal has one
    threshold: Threshold | None = None
    joined: tuple[int, ...] = (1,)  # the detector's samples in each of these, along each axis

    @cached_property
    def points(self) -> Floats:
        """The position of each sample, m, (n, d)."""
        return mesh_points(self.axes)

    @cached_property
    def pitch(self) -> Floats:
        """The usual step along each axis, m, (d,)."""
        return np.array([np.median(np.diff(axis)) for axis in self.axes])

    @cached_property
    def widths(self) -> list[Floats]:
        """The stretch of each axis that a sample stands for, m. A stray one stands for little."""
        return [np.minimum(np.gradient(u), 10 * np.quantile(np.diff(u), 0.8)) for u in self.axes]

    @cached_property
    def cells(self) -> Floats:
        """The product of the `widths`, (n,)."""
        return reduce(np.multiply.outer, self.widths).ravel()

    @cached_property
    def filled(self) -> Floats:
        """The signal, with the nearest measured value wherever there is none."""
        if not (missing := np.isinf(self.error)).any():
            return self.signal
        return self.signal[tuple(ndimage.distance_transform_edt(missing, return_indices=True)[1])]

    @cached_property
    def noise(self) -> float:
        """The rms noise away from the beam, roughly."""
        low = np.quantile(thinned(self.filled), 0.1)
        level = (self.filled - low) / (self.filled.max() - low + 1e-300)
        return math.sqrt(estimate_noise(self.measured(self.signal), level).constant)

    @property
    def least_noise(self) -> float:
        """The same, but not zero even in a computed signal."""
        return self.noise + 1e-4 * self.core.peak

    def measured(self, values: Floats) -> Floats:
        """`values` with NaN where the samples are missing, or a threshold has hidden the noise."""
        shown = np.isfinite(self.error)
        if self.threshold:
            clear = ndimage.minimum_filter(self.signal > self.threshold.floor + 1e-9, 3)
            shown &= clear | (clear.sum() < 3**clear.ndim * 4)
        return np.where(shown, values.reshape(shown.shape), np.nan)

    @cached_property
    def _smooth(self) -> Floats:
        """The signal, smoothed just enough that noise does not reach the core's level."""
        for size in (1, 3, 7, 15, 31):
            smooth = ndimage.uniform_filter(self.filled, size) if size > 1 else self.filled
            is_quiet = CORE_LEVEL * np.ptp(smooth) > 7 * self.noise / size ** (smooth.ndim / 2)
            if is_quiet or 8 * size > min(smooth.shape):
                break
        return smooth

    @cached_property
    def zero(self) -> float:
        """The level of the background, roughly."""
        return float(np.quantile(thinned(self._smooth), 0.1)) if self.background else 0.0

    @cached_property
    def core(self) -> Core:
        """Of the signal above `zero`."""
        signal = self._smooth - self.zero
        bright = np.nonzero(signal >= min(CORE_LEVEL * signal.max(), signal.max()))
        points, widths = (
            np.transpose(list(map(np.take, one, bright))) for one in (self.axes, self.widths)
        )
        core = Core.of(points, widths.prod(axis=1), signal[bright])
        return core._replace(covariance=core.covariance + np.diag(self.pitch**2) / 6)

    @cached_property
    def area(self) -> float:
        """The integral of the signal above `zero`, near the core."""
        parts = zip(self.axes, self.widths, self.core.centre, self.core.sigma, strict=True)
        sums = [[widths * (np.abs(u - centre) < 4 * sigma)] for u, widths, centre, sigma in parts]
        return along_axes(list(map(np.array, sums)), self.filled - self.zero).item()

    def cropped(self) -> "Readout":
        """Without the empty stretches far from the beam."""
        size = np.ceil(3 * self.core.sigma / self.pitch).astype(int)
        smooth = ndimage.uniform_filter(self.filled, size, mode="wrap")
        least = 5 * self.noise / math.sqrt(size.prod()) + 1e-4 * self.core.peak
        lit = smooth - np.median(thinned(smooth)) * self.background > least
        window = []
        for axis, position in enumerate(self.axes):
            distance = np.abs(position - self.core.centre[axis]) / self.core.sigma[axis]
            farthest = distance[np.nonzero(lit)[axis]].max(initial=0)
            near = np.flatnonzero(
                distance < np.clip(1.3 * farthest, LEAST_REACH[lit.ndim], MOST_REACH)
            )
            window.append(slice(near[0], near[-1] + 1) if len(near) > 4 else slice(None))
        axes = [position[part] for position, part in zip(self.axes, window, strict=True)]
        return replace(self, axes=axes, signal=self.signal[*window], error=self.error[*window])

    def binned(self) -> "Readout":
        """With needlessly fine samples joined. A bin with a missing sample is missing."""
        needed = np.round(np.array(self.signal.shape) / USUAL_BINS[self.signal.ndim])
        allowed = self.core.sigma / self.pitch // BINS_A_SIGMA
        factors = np.maximum(np.minimum(needed, allowed), 1).astype(int)
        return replace(
            self,
            axes=[block_means(u, factors[[axis]]) for axis, u in enumerate(self.axes)],
            signal=block_means(self.signal, factors),
            error=np.sqrt(block_means(self.error**2, factors) / factors.prod()),
            resolution=np.sqrt(self.resolution**2 + (factors**2 - 1) * self.pitch**2 / 12),
            joined=tuple(factors),
        )


def mesh_points(axes: list[Floats]) -> Floats:
    """Each node of the mesh with these axes, (n, d)."""
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))


def block_means(values: Floats, factors: np.ndarray) -> Floats:
    """The means over blocks of `factors` along each axis. What is left over is dropped."""
    counts = np.array(values.shape) // factors
    blocks = values[*map(slice, counts * factors)].reshape(np.c_[counts, factors].ravel())
    return blocks.mean(axis=tuple(range(1, blocks.ndim, 2)))


def along_axes(matrices: list[Floats], values: Floats) -> Floats:
    """Apply one matrix to each of the last axes of `values`."""
    for matrix in matrices:
        values = np.tensordot(values, matrix, (-len(matrices), 1))
    return values


def weighted_moments(points: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The mean, (d,), and the covariance, (d, d), of `points`, (n, d), with signed weights."""
    shares = weights / max(weights.sum(), 1e-9 * np.abs(weights).sum() + 1e-300)
    mean = shares @ points
    offsets = points - mean
    return mean, (offsets.T * shares) @ offsets
