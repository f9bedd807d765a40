"""Smoothing values that were measured slice by slice, such as emittances.

These are no densities: they do not add up, and do not fall to zero at the ends of the bunch. Their
trend is the posterior mean of a Gaussian process, a straight line plus a part with the covariance
a²·exp(−Δs²/2ℓ²), averaged over a and ℓ by their likelihood.
The average also runs over two meanings of s: the place in the
bunch, and the share of the particles behind it, which widens a current spike. What the trend misses
is split into bands by kernels of doubling width, and as in the deposit each band is kept only where
it stands above its noise.
"""

from itertools import pairwise

import numpy as np

from ..arrays import Floats

_LENGTHS = 2.0 ** np.linspace(-4.2, -0.7, 6)  # ℓ, over the length of the bunch
_AMPLITUDES = 2.0 ** np.arange(-2, 32)  # a², over the variance of the bunch's mean
_WAVES = 28  # sines that stand for the process, on twice the length of the bunch
_THRESHOLD = 9.0  # the signal-to-noise ratio, in power, at which a band's gain leaves zero
_NORMAL_MEDIAN = 0.6745  # of the size of a standard normal number


class SliceSmoother:
    """For four or more slices at the rising places `s`, (n,), with `counts` effective particles."""

    def __init__(self, s: Floats, counts: Floats) -> None:
        self._s, self._counts = (s - s[0]) / (s[-1] - s[0]), counts
        s, self._roots = self._s, np.sqrt(counts)[:, None]
        # Times the roots, the noise is white. The process is fitted beside the line.
        self._line = np.linalg.qr(self._roots * np.vander(s, 2))[0]
        k = np.pi / 2 * np.arange(1, _WAVES + 1)
        places = np.array([s, (np.cumsum(counts) - counts / 2) / counts.sum()])
        waves = self._roots * np.sin((places[..., None] + 0.5) * k) / np.sqrt(counts.sum())
        waves -= self._line @ (self._line.T @ waves)
        spectra = np.sqrt(_LENGTHS[:, None]) * np.exp(-((_LENGTHS[:, None] * k) ** 2) / 4)
        scaled = (waves[:, None] * spectra[:, None, :]).reshape(-1, len(s), _WAVES)
        powers, turns = np.linalg.eigh(scaled.mT @ scaled)
        self._modes = scaled @ turns / np.sqrt(powers.clip(1e-14))[:, None, :]
        signal = _AMPLITUDES[:, None] * powers[:, None, :].clip(0)  # (lengths, amplitudes, modes)
        self._gains, self._cost = signal / (1 + signal), np.log1p(signal).sum(axis=2)[..., None]

        # Widths count slices, which are thin where the current is high.
        steps = np.subtract.outer(*[np.arange(len(s))] * 2)
        profiles = (np.exp(-0.5 * (np.arange(len(s)) / h).clip(max=9) ** 2) for h in (1, 2, 4, 8))
        windows = [profile[np.abs(steps)] * counts for profile in profiles]
        kernels = [np.eye(len(s)), *(each / each.sum(axis=1, keepdims=True) for each in windows)]
        self._bands = [(fine - coarse, coarse) for fine, coarse in pairwise(kernels)]

    def means(self, values: Floats, variance: Floats) -> Floats:
        """Smooth values (n, k), to which each particle adds a noise of this variance, (n, k)."""
        noise = np.broadcast_to(variance, values.shape) / self._counts[:, None]
        trend = self._trend(values, np.sqrt(self._counts @ noise / len(noise)))
        residual = values - trend
        for band, window in self._bands:
            detail = band @ residual
            power, limit = window @ detail**2, _THRESHOLD * (window @ (band**2 @ noise))
            trend += detail * (power - limit).clip(0) / np.where(power, power, 1.0)
        return trend

    def sizes(self, values: Floats) -> Floats:
        """Smooth values (n, k) that are not negative, on a logarithmic scale, keeping their mean.

        Their noise depends on the beam's tails and on how it was sampled, so it is measured, from
        the distance of each value from the line through its neighbours.
        """
        s, counts = self._s[:, None], self._counts[:, None]
        peak = values.max(axis=0)
        relative = (values / np.where(peak, peak, 1.0)).clip(1e-30)
        logs = np.log(relative)
        left = (s[2:] - s[1:-1]) / (s[2:] - s[:-2])
        distance = logs[1:-1] - left * logs[:-2] - (1 - left) * logs[2:]
        expected = 1 / counts[1:-1] + left**2 / counts[:-2] + (1 - left) ** 2 / counts[2:]
        variance = np.median(distance**2 / expected, axis=0) / _NORMAL_MEDIAN**2
        # The mean of a logarithm falls short by half its variance.
        smooth = np.exp(self.means(logs + (variance / counts / 2).clip(max=1), variance))
        return peak * smooth * np.average(relative / smooth, 0, self._counts)

    def _trend(self, values: Floats, sigma: Floats) -> Floats:
        sigma = np.maximum(sigma, 1e-12 * np.abs(values).max(axis=0) + 1e-100)
        white = self._roots * values / sigma
        line = self._line @ (self._line.T @ white)
        parts = self._modes.mT @ (white - line)
        evidence = (self._gains @ parts**2 - self._cost) / 2  # (lengths, amplitudes, k)
        odds = np.exp((evidence - evidence.max(axis=(0, 1))).clip(-99))
        gains = self._gains.mT @ odds / odds.sum(axis=(0, 1))
        process = (self._modes @ (gains * parts)).sum(axis=0)
        return (line + process) * sigma / self._roots
