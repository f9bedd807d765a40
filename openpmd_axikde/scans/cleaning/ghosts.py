"""Side peaks, and whether each is a beamlet or a ghost.

A ghost is what a wire picks up while another one crosses the beam. It is faint, and unlike a
beamlet it has no place in phase space: the other profiles lack the charge that it would put there.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.signal import find_peaks, peak_widths

from ...arrays import Floats
from .curve import Curve

_FWHM = 2.355  # σ
_FAINT = 0.1  # of the main peak; crosstalk reaches 5%
_VERY_FAINT = 0.02
_FAR = 12  # σ of the core
_APART = 6.5  # σ: a beamlet this far out along u is a separate peak along x or y too
_CROSSTALK = 0.06  # of the main peak: a fainter one must show in a second profile
_OUTSIDE = 3.0  # σ: nearer the centre, a beamlet is lost in the core
_ALIKE = 1.5  # the ratio of two heights
_MAX_PEAKS = 12  # a profile
_MAX_WITNESSES = 24  # other profiles that a peak is compared with
_TRIALS = 10_000  # places in phase space tried for a beamlet


@dataclass(frozen=True, eq=False)
class SidePeak:
    """A peak that a deep valley parts from the main one."""

    centre: float  # m
    sigma: float  # m
    height: float  # of the main peak
    distance: float  # from the core's centre, in its σ
    samples: slice

    def __str__(self) -> str:
        return f"a side peak of {self.height:.1%} at {self.centre * 1e3:.4g} mm"


class Peaks(NamedTuple):
    """The side peaks of one profile."""

    beamlets: list[SidePeak]
    ghosts: dict[SidePeak, str]  # with the evidence


def classify(
    curves: Sequence[Curve], suspects: Sequence[Curve], row_of: Callable[[str, str], Floats]
) -> list[Peaks]:
    """The side peaks of each curve; only those of the `suspects` can be ghosts.

    `row_of(step, plane)` is the (4,) row that projects phase space on a wire.
    """
    found = {curve: Peaks(side_peaks(curve), {}) for curve in curves}
    rows = {curve: row_of(curve.step, curve.plane) for curve in curves}

    def convict(curve: Curve, peak: SidePeak, evidence: str) -> None:
        found[curve].beamlets.remove(peak)
        found[curve].ghosts[peak] = evidence

    for curve in suspects:
        for peak in list(found[curve].beamlets):
            if evidence := _misplaced(peak, curve, curves):
                convict(curve, peak, evidence)
    # Ghosts can vouch for one another, so the test is repeated without those already found.
    while True:
        erased = {curve: erase(curve, list(found[curve].ghosts)) for curve in curves}
        contradicted = []
        for curve in suspects:
            others = [one for one in curves if one.plane == curve.plane and one is not curve]
            witnesses = {
                erased[one]: rows[one] for one in others[:: len(others) // _MAX_WITNESSES + 1]
            }
            contradicted += [
                (curve, peak)
                for peak in found[curve].beamlets
                if _is_contradicted(peak, curve, rows[curve], witnesses)
                or _is_alone(peak, curve, found)
            ]
        if not contradicted:
            break
        for curve, peak in contradicted:
            convict(curve, peak, "the other profiles lack it")
    for curve, peak in _lookalikes(found, suspects):
        convict(curve, peak, "other profiles have ghosts of that height")
    return list(found.values())


def _lookalikes(
    found: Mapping[Curve, Peaks], suspects: Sequence[Curve]
) -> list[tuple[Curve, SidePeak]]:
    """The remaining peaks that are as high as the ghosts, if they hardly outnumber them.

    Profiles that look from nearly one direction cannot expose a ghost that they all have.
    """
    heights = [max(peak.height for peak in one.ghosts) for one in found.values() if one.ghosts]
    if len(heights) < 2:
        return []
    low, high = min(heights) / _ALIKE, min(max(heights) * _ALIKE, _FAINT)
    alike = [
        (one, peak) for one in suspects for peak in found[one].beamlets if low < peak.height < high
    ]
    return alike if len(alike) < 1.5 * len(heights) else []


def side_peaks(curve: Curve) -> list[SidePeak]:
    """The significant peaks besides the main one."""
    # The core may span several peaks, so the width of one comes from their total length.
    bright = curve.widths[curve.signal > curve.core.peak / 2].sum()
    smooth, noise = curve.smoothed(0.75 * min(curve.core.sigma, bright / _FWHM))
    smooth -= max(np.quantile(smooth, 0.2), 0)  # the baseline so far is the lower end's
    main = int(smooth.argmax())
    padded = np.pad(np.maximum(smooth, 0), 1)  # so that a peak may touch an end
    floor = np.pad(noise, 1)
    tops, _ = find_peaks(padded, height=6 * floor, prominence=np.maximum(0.7 * padded, 4 * floor))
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
        distance = abs(centre - curve.core.centre) / curve.core.sigma
        found.append(SidePeak(centre, sigma, smooth[top] / smooth[main], distance, samples))
    return found


def erase(curve: Curve, peaks: Sequence[SidePeak]) -> Curve:
    """The curve with these peaks made empty holes."""
    hidden = np.zeros(len(curve.signal), bool)
    for peak in peaks:
        hidden[peak.samples] = True
    return replace(
        curve,
        signal=np.where(hidden, 0.0, curve.signal),
        error=np.where(hidden, np.inf, curve.error),
    )


def _misplaced(peak: SidePeak, curve: Curve, curves: Sequence[Curve]) -> str | None:
    """Why the peak is a ghost whatever the optics, if it is."""
    for other in curves:
        # On a wire of low gain, crosstalk can be as high as the beam.
        highest = max(0.5, _FAINT * other.core.peak / curve.core.peak)
        if peak.height < highest and curve.meets(peak.centre, other):
            return f"the {other.plane} wire crosses the beam there"
    is_far = peak.height < _FAINT and peak.distance > _FAR
    return f"it is {peak.distance:.0f}σ from the beam" if is_far else None


def _is_alone(peak: SidePeak, curve: Curve, found: Mapping[Curve, Peaks]) -> bool:
    """Whether a far peak has no fellow in x or y, where its own plane's profiles rule out little.

    That is so along u, which sees four dimensions, and for a peak near the noise.
    """
    upright = [
        peaks.beamlets for one, peaks in found.items() if one.plane != "u" and one is not curve
    ]
    is_faint = peak.height < (_FAINT if curve.plane == "u" else _VERY_FAINT)
    return is_faint and peak.distance > _APART and len(upright) >= 6 and not any(upright)


def _is_contradicted(
    peak: SidePeak, curve: Curve, row: Floats, others: Mapping[Curve, Floats]
) -> bool:
    """Whether a faint peak is missing from the other profiles wherever in phase space it lies.

    `others` has the rest of its plane, with the (4,) row that projects phase space on each.
    """
    if peak.height >= _FAINT or len(others) < 2:
        return False
    # Offsets in σ of each profile are combinations of a few orthonormal patterns.
    scaled = np.array([line / one.core.sigma for one, line in [(curve, row), *others.items()]])
    scaled = scaled[:, np.abs(scaled).max(axis=0) > 1e-9 * np.abs(scaled).max()]
    patterns, weights, _ = np.linalg.svd(
        scaled / np.linalg.norm(scaled, axis=0), full_matrices=False
    )
    patterns = patterns[:, weights > 1e-3 * weights[0]]
    own = patterns[0]
    if own @ own < 1e-12:
        return False
    offset = (peak.centre - curve.core.centre) / curve.core.sigma
    trials = np.random.default_rng(0).normal(size=(_TRIALS, len(own)))
    trials *= offset / math.sqrt(own @ own)
    trials += np.outer(offset - trials @ own, own / (own @ own))

    offsets = trials @ patterns[1:].T
    offsets = offsets[np.abs(offsets).max(axis=1) < 1.2 * _FAR]
    # The beamlet's height over the core's, were it nowhere narrower than the beam.
    height = peak.height * min(peak.sigma / curve.core.sigma, 1.0)
    against, seen, shown = np.zeros((3, len(offsets)))
    for other, offset_there in zip(others, offsets.T, strict=True):
        where = other.core.centre + other.core.sigma * offset_there
        smooth, noise = other.smoothed(other.core.sigma)
        room, surely = (
            np.interp(where, other.position, level) / other.core.peak
            for level in (smooth + noise, smooth - 3 * noise)
        )
        inside = (where > other.position[0]) & (where < other.position[-1])
        seen += inside
        against += inside & (room < 0.6 * height)
        shown += inside & (surely >= 0.3 * height) & (np.abs(offset_there) > _OUTSIDE)
    possible = (against <= 0.1 * len(others)) & (seen >= 0.7 * len(others))
    if peak.height < _CROSSTALK and peak.distance > 5 and len(others) >= 4:
        possible &= shown > 0
    return not possible.any()
