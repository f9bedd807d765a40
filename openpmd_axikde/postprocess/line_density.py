"""A density along one line, by the deposit's rule: detail is kept where it stands above its noise.

The r–z estimator needs a plane to tell noise from detail. Here the kernels exp(−x)·Σ xⁿ/n!, with
x = (kh)²/2, n ≤ 3 and h doubling, split the line into bands. Each is multiplied by
max(0, 1 − (τ/SNR)²), where SNR is its local mean square over that of its shot noise. A band with
m independent values has τ = ln m, which noise seldom reaches anywhere.
"""

import math
from functools import lru_cache

import numpy as np
from numpy.fft import irfft, rfft

from ..arrays import Floats

_WINDOW = 1.5  # the rms width over which a band's power is averaged, in units of its coarser h
_WAVE = 4.5  # standard deviations of the whole line's noise, from which a faint wave is kept
_SHORTEST_WAVE = 100  # effective particles a period; quiet starts have spectral lines below that


@lru_cache(maxsize=4)
def _bands(size: int) -> tuple[Floats, Floats, Floats, Floats]:
    """The spectra of the bands, of their squared kernels, of their windows and of shot noise."""
    k = 2 * np.pi * np.fft.rfftfreq(size)
    widths = 2.0 ** np.arange(math.log2(size) - 4)[:, None]
    x = (k * widths) ** 2 / 2
    kernels = np.exp(-x.clip(max=99)) * (1 + x + x**2 / 2 + x**3 / 6)
    bands = -np.diff(kernels, axis=0, prepend=1.0)
    shot = 1 - 2 / 3 * np.sin(k / 2) ** 2  # linear binning correlates neighbours
    squared = rfft(irfft(bands * np.sqrt(shot), size) ** 2).real
    return bands, squared, np.exp(-(_WINDOW**2 * x).clip(max=99)), shot


def smooth_line(sums: Floats, squares: Floats) -> Floats:
    """The smoothed Σq a step at each point, from Σq and Σq² as linear binning shares them, (n,)."""
    count, size, unit = len(sums), 2 * (len(sums) - 1), math.sqrt(squares.sum()) or 1.0
    # Mirrored at its ends, where the points collect from half a step, a cut bunch stays level.
    line, variance = (
        np.concatenate([each, each[-2:0:-1]]) for each in (sums / unit, squares / unit**2)
    )
    line[[0, count - 1]] *= 2
    variance[[0, count - 1]] *= 4
    if size <= 16 or not sums.any():
        return line[:count] * unit
    bands, squared, windows, shot = _bands(size)
    details = irfft(bands * rfft(line), size)
    power = irfft(windows * rfft(details**2), size).clip(1e-30)
    noise = irfft(windows * squared * rfft(variance), size).clip(1e-14)
    # Copies of a particle, as at the several angles of an r–z code, add to the noise.
    copies = max(np.quantile(power[0] / noise[0], 0.7, weights=variance, method="inverted_cdf"), 1)
    threshold = copies * np.log(count / 2.0 ** np.arange(len(bands)))[:, None].clip(1)
    removed = (details * np.minimum(threshold * noise / power, 1) ** 2).sum(axis=0)[:count]

    # A wave may be faint everywhere, yet plain in the spectrum. The bunch's length widens its line.
    length, spectrum = np.abs(sums).sum() ** 2 / np.sum(sums**2), rfft(removed, size)
    is_wave = np.abs(spectrum) ** 2 > _WAVE**2 * copies * shot
    is_wave[int(size * (sums.sum() / unit) ** 2 / length / _SHORTEST_WAVE) :] = False
    near = np.ones(2 * min(math.ceil(size / length), size // 8) + 1)
    waves = irfft(spectrum * (np.convolve(is_wave, near, "same") > 0), size)[:count]

    smooth = (line[:count] - removed + waves) * unit
    if np.sign(sums.min()) * np.sign(sums.max()) >= 0:  # the kernels ripple through zero
        smooth[smooth * np.sign(sums.sum()) < 0] = 0.0
        smooth *= sums.sum() / np.trapezoid(smooth)
    return smooth
