"""Side peaks: beamlets and ghosts, before they are told apart."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.signal import find_peaks, peak_widths

from .sweeps import MIN_SAMPLES, Sweep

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


def side_peaks(sweep: Sweep) -> list[SidePeak]:
    """The significant peaks besides the main one."""
    # The core may span several peaks, so the width of one comes from their total length.
    bright = sweep.widths[sweep.signal > sweep.core.peak / 2].sum()
    smooth, noise = sweep.smoothed(0.75 * min(sweep.core.sigma, bright / _FWHM))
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
        left, right = np.interp(ends, np.arange(len(smooth)), sweep.position)
        sigma = float(max((right - left) / _FWHM, 0.5 * sweep.widths[top]))
        centre = (left + right) / 2
        if found and centre == found[-1].centre:  # a top of two equal summits
            continue
        start, stop = np.searchsorted(sweep.position, [centre - 3.5 * sigma, centre + 3.5 * sigma])
        samples = (
            slice(max(start, valley + 1), stop) if top > main else slice(start, min(stop, valley))
        )
        distance = (centre - sweep.core.centre) / sweep.core.sigma
        found.append(SidePeak(centre, sigma, smooth[top] / smooth[main], distance, samples))
    return found


def erase(sweep: Sweep, peaks: Iterable[SidePeak]) -> Sweep:
    """The sweep with these peaks made empty holes, unless too little would be left."""
    hidden = np.zeros(len(sweep.signal), bool)
    for peak in peaks:
        hidden[peak.samples] = True
    hidden &= np.isfinite(sweep.error[~hidden]).sum() >= MIN_SAMPLES
    return replace(
        sweep,
        signal=np.where(hidden, 0.0, sweep.signal),
        error=np.where(hidden, np.inf, sweep.error),
    )


def extent(sweep: Sweep, beamlets: Sequence[SidePeak]) -> slice:
    """The samples out to where the signal, averaged over a σ, sinks to half its noise."""
    smooth, noise = sweep.smoothed(sweep.core.sigma)
    bright = np.flatnonzero(smooth >= min(0.5 * sweep.core.peak, smooth.max()))
    first = min([bright[0], *(peak.samples.start for peak in beamlets)])
    last = max([bright[-1], *(peak.samples.stop - 1 for peak in beamlets)])
    empty = np.flatnonzero(smooth < noise / 2)
    return slice(
        empty[empty < first].max(initial=-1) + 1, empty[empty > last].min(initial=len(smooth))
    )
