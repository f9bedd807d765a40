"""Side peaks: beamlets and ghosts, before they are told apart."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.signal import find_peaks, peak_widths

from .curve import Curve

_FWHM = 2.355  # σ
_MAX_PEAKS = 12  # a profile


@dataclass(frozen=True, eq=False)
class SidePeak:
    """A peak that a deep valley parts from the main one."""

    centre: float  # m
    sigma: float  # m
    height: float  # of the main peak
    distance: float  # from the core's centre, in its σ, with its sign
    samples: slice

    def __str__(self) -> str:
        return f"a side peak of {self.height:.1%} at {self.centre * 1e3:.4g} mm"


@dataclass
class Peaks:
    """The side peaks of one profile."""

    beamlets: list[SidePeak] = field(default_factory=list)
    ghosts: dict[SidePeak, str] = field(default_factory=dict)  # with the evidence
    doubt: float = 0.0  # relative 1σ of the rms size, from peaks that could be either


def side_peaks(curve: Curve) -> list[SidePeak]:
    """The significant peaks besides the main one."""
    # The core may span several peaks, so the width of one comes from their total length.
    bright = curve.widths[curve.signal > curve.core.peak / 2].sum()
    smooth, noise = curve.smoothed(0.75 * min(curve.core.sigma, bright / _FWHM))
    smooth -= max(np.quantile(smooth, 0.2), 0)  # the baseline so far is the lower end's
    main = int(smooth.argmax())
    padded = np.pad(np.maximum(smooth, 0), 1)  # so that a peak may touch an end
    floor = np.pad(noise, 1)
    tops, _ = find_peaks(padded, height=5 * floor, prominence=np.maximum(0.45 * padded, 4 * floor))
    tops -= 1
    found: list[SidePeak] = []
    for top in np.sort(tops[np.argsort(smooth[tops])[-_MAX_PEAKS:]]):
        if top == main:
            continue
        low, high = sorted((top, main))
        valley = low + int(smooth[low:high].argmin())
        ends = np.ravel(peak_widths(padded, [top + 1])[2:]) - 1
        left, right = np.interp(ends, np.arange(len(smooth)), curve.position)
        sigma = float(max((right - left) / _FWHM, 0.5 * curve.widths[top]))
        centre = (left + right) / 2
        if found and centre == found[-1].centre:  # a top of two equal summits
            continue
        start, stop = np.searchsorted(curve.position, [centre - 3.5 * sigma, centre + 3.5 * sigma])
        samples = (
            slice(max(start, valley + 1), stop) if top > main else slice(start, min(stop, valley))
        )
        distance = (centre - curve.core.centre) / curve.core.sigma
        found.append(SidePeak(centre, sigma, smooth[top] / smooth[main], distance, samples))
    return found


def erase(curve: Curve, peaks: Iterable[SidePeak]) -> Curve:
    """The curve with these peaks made empty holes."""
    hidden = np.zeros(len(curve.signal), bool)
    for peak in peaks:
        hidden[peak.samples] = True
    return replace(
        curve,
        signal=np.where(hidden, 0.0, curve.signal),
        error=np.where(hidden, np.inf, curve.error),
    )
