"""Whether each side peak of a wire's profile is a beamlet or a ghost.

A ghost is what a wire picks up while another one crosses the beam. It is faint, and unlike a
beamlet it has no place in phase space.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from scipy.signal import find_peaks

from ...arrays import Floats
from ...profiles import Fit, Readout
from ...profiles.noise import Mask
from .beamlets import FAINT, ScanMoments, beamlet_chances
from .shots import MIN_SAMPLES, Acquisition

FAR = 12  # σ of the core: no faint beamlet is further out
_VALLEY = 0.45  # of a peak's height: a valley this deep parts it from the next


@dataclass(eq=False)
class SidePeak:
    """A peak besides the highest one."""

    samples: Mask  # those that it dominates
    centre: float  # m
    distance: float  # from the core's centre, in its σ, with its sign
    height: float  # of the highest peak
    moments: Floats  # (4,): as in `ScanMoments`
    evidence: str | None = None  # that it is a ghost
    doubt: float = 0.0  # relative 1σ of the rms size, if it could be either

    def __str__(self) -> str:
        return f"a side peak of {self.height:.1%} at {self.centre * 1e3:.4g} mm"


def judge_side_peaks(
    fits: Sequence[Fit], wires: Sequence[Acquisition], rows: Floats, shielded: Sequence[bool]
) -> list[list[SidePeak]]:
    """The side peaks of each fit.

    `rows`, (k, 4), project phase space on the wires. A `shielded` profile has no ghosts.
    """
    found, suspects, sure = [], [], []
    for index, (fit, wire) in enumerate(zip(fits, wires, strict=True)):
        peaks, moments = _side_peaks(fit)
        for peak in [] if shielded[index] else peaks:
            peak.evidence = _misplaced(peak, wire, wires)
            suspects += [(index, peak)] * (not peak.evidence and peak.height < FAINT)
            moments = moments - peak.moments * bool(peak.evidence or peak.height < FAINT)
        found.append(peaks)
        sure.append(moments)
    if suspects:
        owners, peaks = np.array([index for index, _ in suspects]), [peak for _, peak in suspects]
        sigmas = np.array([fit.root.item() for fit in fits])
        scan = ScanMoments(
            sure=np.array(sure),
            noise=np.array(list(map(_moment_noise, fits, found))),
            blur=np.array([np.hypot(f.readout.spread, f.readout.resolution[0]) for f in fits])
            / sigmas,
            rows=rows / sigmas[:, None],
            haunted=np.array([any(peak.evidence for peak in own) for own in found]),
        )
        added, heights = np.array([p.moments for p in peaks]), np.array([p.height for p in peaks])
        chances = beamlet_chances(scan, owners, added, heights)
        for peak, owner, chance in zip(peaks, owners, chances, strict=True):
            if chance < 0.5:
                peak.evidence = f"the other profiles give a beamlet there a chance of {chance:.0%}"
            growth = math.log1p(abs(peak.moments[2] / sure[owner][2])) / 2
            peak.doubt = growth * math.sqrt(abs(min(chance, 1 - chance)))
    return found


def without_ghosts(readout: Readout, peaks: Sequence[SidePeak]) -> Readout:
    """With the ghosts' samples missing, unless too few would be left."""
    error = readout.error.copy()
    for peak in peaks:
        error[peak.samples & bool(peak.evidence)] = np.inf
    return replace(readout, error=error) if np.isfinite(error).sum() >= MIN_SAMPLES else readout


def _side_peaks(fit: Fit) -> tuple[list[SidePeak], Floats]:
    """Also the moments of the whole beam."""
    distance = np.linspace(fit.points.min() - 1, fit.points.max() + 1, 4 * fit.points.size)
    values, levers = fit.mixture.values(distance[None], fit.blur), np.vander(distance, 4, True)
    total, levers = values.sum(axis=0), levers * (distance[1] - distance[0])
    tops = find_peaks(np.pad(total, 1), prominence=_VALLEY * np.pad(total, 1) + 1e-4)[0] - 1
    valleys = [left + total[left:right].argmin() for left, right in pairwise(tops)]
    basins = np.searchsorted(distance[valleys], fit.mixture.centres[:, 0])
    own, faintest = fit.mixture.values(fit.points, fit.blur), fit.error.min() / 5
    peaks = [
        SidePeak(
            samples=own[basins == number].sum(axis=0)
            > np.maximum(own[basins != number].sum(axis=0), faintest),
            centre=(fit.readout.core.centre + fit.root * distance[top]).item(),
            distance=distance[top],
            height=float(total[top] / total.max()),
            moments=values[basins == number].sum(axis=0) @ levers,
        )
        for number, top in enumerate(tops)
        if top != total.argmax() and (basins == number).any()
    ]
    return peaks, fit.beam(distance[None], fit.blur) @ levers


def _moment_noise(fit: Fit, peaks: Sequence[SidePeak]) -> Floats:
    """That of sums over the samples on the core and on the side peaks, (4,)."""
    distance = fit.points[0]
    used = (np.abs(distance) < 3) & (fit.weight > 0)
    for peak in peaks:
        used |= (np.abs(distance - peak.distance) < 1.5) & (fit.weight > 0)
    errors = (fit.error * fit.readout.cells)[used] / fit.root.item()
    return np.linalg.norm(np.vander(distance[used], 4, True).T * errors, axis=1)


def _misplaced(peak: SidePeak, wire: Acquisition, wires: Sequence[Acquisition]) -> str | None:
    """Why the peak is a ghost whatever the optics, if it is."""
    for other in wires:
        # On a wire of low gain, crosstalk can be as high as the beam.
        highest = max(0.5, FAINT * other.readout.core.peak / wire.readout.core.peak)
        if peak.height < highest and wire.meets(peak.centre, other):
            return f"the {other.plane} wire crosses the beam there"
    is_far = peak.height < FAINT and abs(peak.distance) > FAR
    return f"it is {abs(peak.distance):.0f}σ from the beam" if is_far else None
