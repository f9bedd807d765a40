"""Plane waves that stand above the shot noise of the whole beam, though nowhere above the local.

For counts n, a model μ of them and the variance V = Σw² of the whole beam, the periodogram

    P(k) = |Σ (n − μ)·exp(−i k·x)|² / V

of pure shot noise is exponential with mean one, and a wave of s standard deviations gives s²/2.
Wherever P is significant against the beam's outline, the estimate must not fall short of the
particles by more than about a standard deviation. What it lacks is added wave by wave, strongest
first, as in Högbom's CLEAN. So an edge, which the estimate already holds, costs almost no noise.
"""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from ..arrays import Floats
from ..blas import one_blas_thread
from ..mesh.shares import hats

_FALSE_ALARM = 0.01  # the chance that noise passes for the longest wave
_MOST_WAVES = 8
_PERIOD = 12  # of the transform, in rms beam sizes: a wave between two bins then keeps 93%
_LINE_WIDTH = 1  # bins on either side of a wave that need no second look
_SHORTFALL = 0.5  # standard deviations
_LEAST_POWER = 1.0  # a smaller shortfall is left as it is


def missing_waves(
    counts: Floats, outline: Floats, estimate: Floats, variance: float, axes: Sequence[Floats]
) -> Floats:
    """The positive factor Π(1 + a·cos(k·x + φ)) that `estimate` lacks of the `counts`.

    `axes` holds the coordinates of the mesh's points, which need not be evenly spaced.
    """
    periodogram, factor = _Periodogram(counts, variance, axes), np.ones(counts.shape)
    significant = periodogram(counts - outline) > periodogram.threshold
    if not significant.any():
        return factor
    power = significant * periodogram(counts - estimate)
    for _ in range(_MOST_WAVES):
        strongest = np.unravel_index(power.argmax(), power.shape)
        if power[strongest] < _LEAST_POWER:
            break
        power[tuple(slice(max(i - _LINE_WIDTH, 0), i + _LINE_WIDTH + 1) for i in strongest)] = 0
        model, basis = (estimate * factor).ravel(), periodogram.cosine_and_sine(strongest)
        with one_blas_thread():
            basis -= (basis @ model / model.sum())[:, None]
            lacking = basis @ (counts.ravel() - model)
            amplitudes = np.linalg.lstsq((basis * model) @ basis.T, lacking, rcond=0.1)[0]
            change = (amplitudes @ basis).reshape(counts.shape)
        deviations = math.sqrt(max(amplitudes @ lacking, 0) * model.sum() / variance)
        if deviations**2 > 2 * _LEAST_POWER:
            factor *= np.maximum(1 + (1 - _SHORTFALL / deviations) * change, 0.1)
    return factor


class _Periodogram:
    """P(k) by a fast transform, after sharing the mesh's points among evenly spaced ones."""

    def __init__(self, counts: Floats, variance: float, axes: Sequence[Floats]) -> None:
        self._axes, self._shares, self._wavenumbers = axes, [], []
        noises, modes = [], []
        for axis, x in enumerate(axes):
            enclosed = np.moveaxis(counts, axis, 0).reshape(len(x), -1).sum(axis=1).cumsum()
            low, high = x[np.searchsorted(enclosed, enclosed[-1] * np.array([0.16, 0.84]))]
            step = np.diff(x).min()
            width = max((high - low) / step, 1) / 2  # the rms size, in steps
            size = 32 * math.ceil(min(_PERIOD * width, 4 * len(x)) / 32)
            phases = 2 * np.pi * (np.fft.fftfreq if axis < len(axes) - 1 else np.fft.rfftfreq)(size)
            self._shares.append(hats((x - x[len(x) // 2]) / step, size, periodic=True))
            self._wavenumbers.append(phases / step)
            noises.append(((2 + np.cos(phases)) / 3).astype(np.float32))  # of linear binning
            modes.append(np.log1p(np.abs(phases) * width, dtype=np.float32))
        self._noise = np.float32(variance) * reduce(np.multiply.outer, noises)
        # Short waves are many and need more evidence. A factor over one bounds the total chance.
        self.threshold = 1.75 * reduce(np.add.outer, modes) - math.log(_FALSE_ALARM)

    def __call__(self, values: Floats) -> Floats:
        for shares in self._shares:
            values = shares.spread(values.reshape(len(values), -1)).T
        even = values.astype(np.float32, order="C").reshape([each.size for each in self._shares])
        return np.abs(np.fft.rfftn(even)) ** 2 / self._noise

    def cosine_and_sine(self, index: Sequence[np.intp]) -> Floats:
        """The two waves of one bin of the periodogram at the mesh's points, (2, points)."""
        along = zip(self._wavenumbers, index, self._axes, strict=True)
        wave = reduce(np.multiply.outer, (np.exp(1j * k[i] * x) for k, i, x in along)).ravel()
        return np.array([wave.real, wave.imag])
