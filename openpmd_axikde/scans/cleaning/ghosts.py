"""Whether each side peak is a beamlet or a ghost.

A ghost is what a wire picks up while another one crosses the beam. It is faint, and unlike a
beamlet it has no place in phase space.
"""

import math
from collections.abc import Sequence

from .beamlets import FAINT, FAR, Evidence, Wire
from .peaks import Peaks, SidePeak, side_peaks
from .sweeps import Sweep


def classify(
    sweeps: Sequence[Sweep], shielded: Sequence[bool], wires: Sequence[Wire]
) -> list[Peaks]:
    """The side peaks of each sweep. Those of a `shielded` one are all beamlets."""
    found, suspects = [Peaks() for _ in sweeps], []
    for index, sweep in enumerate(sweeps):
        for peak in side_peaks(sweep):
            if not shielded[index] and (reason := misplaced(peak, sweep, sweeps)):
                found[index].ghosts[peak] = reason
            elif not shielded[index] and peak.height < FAINT:
                suspects.append((index, peak))
            else:
                found[index].beamlets.append(peak)
    if not suspects:
        return found
    evidence = Evidence(sweeps, wires, found, suspects)
    for (index, peak), chance, growth in zip(
        suspects, evidence.chances(), evidence.growth, strict=True
    ):
        peaks = found[index]
        if chance > 0.5:
            peaks.beamlets.append(peak)
        else:
            peaks.ghosts[peak] = f"the other profiles give a beamlet there a chance of {chance:.0%}"
        peaks.doubt = math.hypot(peaks.doubt, growth * math.sqrt(abs(min(chance, 1 - chance))))
    return found


def misplaced(peak: SidePeak, sweep: Sweep, sweeps: Sequence[Sweep]) -> str | None:
    """Why the peak is a ghost whatever the optics, if it is."""
    for other in sweeps:
        # On a wire of low gain, crosstalk can be as high as the beam.
        highest = max(0.5, FAINT * other.core.peak / sweep.core.peak)
        if peak.height < highest and sweep.meets(peak.centre, other):
            return f"the {other.plane} wire crosses the beam there"
    is_far = peak.height < FAINT and abs(peak.distance) > FAR
    return f"it is {abs(peak.distance):.0f}σ from the beam" if is_far else None
