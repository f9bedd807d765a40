"""The chance that a faint side peak is a beamlet, from all the profiles and their optics.

Places in phase space are tried. Each needs room for its charge in every profile, and claims the
peaks that it lands on. These readings of the scan are then weighed by how well the profiles' second
and third moments agree through the optics, once the unclaimed peaks are removed.

Lengths are in σ of each profile's core, from its centre, and charges are shares of the core's.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
from scipy.linalg import orth
from scipy.special import betaln, softmax

from ...arrays import Floats
from .peaks import Peaks, SidePeak, erase, extent
from .sweeps import Sweep

FAINT = 0.1  # of the main peak: a higher one is no ghost, since crosstalk reaches 5%
FAR = 12  # σ: no faint beamlet is further out
_OUTSIDE = 3.0  # σ: nearer the centre, a beamlet is lost in the core
_PLACES = 30_000  # tried for each peak
_BEST_PLACES = 1000  # of those, which claim peaks
_MAX_TRIED = 48  # peaks
_MAX_READINGS = 200
_MAX_BEAMLETS = 4
_SCATTERS = np.geomspace(1, 0.01, 7)  # by which the variances may disagree
# What a beamlet's log odds gain from a peak that fixes one of its coordinates, from a further peak
# that agrees, and from a profile with charge on its flank there.
_FREE_ODDS, _PEAK_ODDS, _FLANK_ODDS = -1.1, 2.5, 1.3
_TALL_ODDS = 3.0  # from its height, between that of crosstalk and FAINT
_MANY_ODDS = -11.0  # of a beam with so many parts that every peak with room is one

Reading = frozenset[int]  # the numbers of the suspects that are part of the beam


class Wire(NamedTuple):
    """What a wire sees."""

    row: Floats  # (4,), which projects phase space on it
    blur: float  # m, the rms that dispersion and the detector add
    sampling: str = "bin"
    width: float = 0.0  # m


class Evidence:
    """What the sweeps say of the `suspects`: side peaks, each with the index of its sweep."""

    def __init__(
        self,
        sweeps: Sequence[Sweep],
        wires: Sequence[Wire],
        settled: Sequence[Peaks],
        suspects: Sequence[tuple[int, SidePeak]],
    ) -> None:
        sweeps = [erase(sweep, peaks.ghosts) for sweep, peaks in zip(sweeps, settled, strict=True)]
        self._haunted = {index for index, peaks in enumerate(settled) if peaks.ghosts}
        self._sweeps, self._peaks = sweeps, [peak for _, peak in suspects]
        self._owners = np.array([index for index, _ in suspects])
        self._smoothed = [sweep.smoothed(sweep.core.sigma) for sweep in sweeps]
        sigmas = np.array([sweep.core.sigma for sweep in sweeps])
        self._blur = np.array([wire.blur for wire in wires]) / sigmas
        rows = np.array([wire.row for wire in wires]) / sigmas[:, None]
        norms = np.linalg.norm(rows, axis=0)
        # Any point of phase space lands at a combination of these few orthonormal patterns.
        self._patterns = orth(rows / np.maximum(norms, 1e-9 * norms.max()), 1e-3)
        self._forms = {order: _forms(self._patterns, order) for order in (2, 3)}

        sure, self._noise = [], np.zeros((len(sweeps), 4))
        self._added = np.zeros((len(suspects), 4))
        for index, sweep in enumerate(sweeps):
            # The charge of each sample and its first three moments, for a signal of 1.
            levers = (sweep.widths / sweep.area * sweep.distance ** np.arange(4)[:, None]).T
            own = {k: self._peaks[k] for k in np.flatnonzero(self._owners == index)}
            bare = erase(sweep, own.values())
            beam = extent(bare, settled[index].beamlets)
            sure.append(bare.signal[beam] @ levers[beam])
            for number, peak in own.items():
                self._added[number] = sweep.signal[peak.samples] @ levers[peak.samples]
            used = np.r_[beam, *(peak.samples for peak in own.values())]
            self._noise[index] = sweep.noise * np.linalg.norm(levers[used], axis=0)
        self._sure = np.array(sure)
        # ln of the factor by which each suspect widens its profile.
        self.growth = np.log1p(np.abs(self._added[:, 2] / self._sure[self._owners, 2])) / 2

    def chances(self) -> Floats:
        """The probability that each suspect is a beamlet."""
        count = len(self._peaks)
        claims: dict[Reading, float] = {}
        for number in range(0, count, math.ceil(count / _MAX_TRIED)):
            for claimed, prior in self._claims(number):
                claims[claimed] = max(prior, claims.get(claimed, -math.inf))
        likeliest = sorted(claims, key=claims.__getitem__)[-_MAX_READINGS:]
        best: Reading = frozenset()
        whole = best.union(*claims)
        odds = {whole: self._agreement(whole) + _MANY_ODDS, best: self._agreement(best)}
        prior = 0.0
        for _ in range(_MAX_BEAMLETS):
            priors = {best | one: prior + claims[one] for one in likeliest if not best & one}
            odds |= {one: self._agreement(one) + value for one, value in priors.items()}
            winner = max(priors, key=odds.__getitem__, default=best)
            if odds[winner] <= odds[best]:
                break
            best, prior = winner, priors[winner]
        is_kept = np.array([[number in one for number in range(count)] for one in odds])
        return softmax(list(odds.values())) @ is_kept

    def _claims(self, number: int) -> Iterator[tuple[Reading, float]]:
        """The suspects that a beamlet at this one could also explain, with ln of its odds."""
        peak, norm = self._peaks[number], np.linalg.norm(self._patterns[self._owners[number]])
        if norm < 1e-6:
            return
        places, support = self._places(number)
        distances, charges = [peak.distance for peak in self._peaks], self._added[:, 0]
        lands = np.abs(places @ self._patterns[self._owners].T - distances) < 1
        lands &= (charges < 2.5 * charges[number]) & (charges > 0.4 * charges[number])
        tall = np.interp(peak.height, (FAINT / 2, FAINT), (0, _TALL_ODDS))
        for row in np.unique(np.packbits(lands, axis=1), axis=0, return_index=True)[1]:
            claimed = np.flatnonzero(lands[row])
            # As many peaks as the place has coordinates fit wherever they are.
            free = np.linalg.matrix_rank(self._patterns[self._owners[claimed]], 0.1 * norm)
            odds = _FREE_ODDS * (1 + free) + _PEAK_ODDS * (len(claimed) - free)
            odds += _FLANK_ODDS * (support[row] - len(claimed))
            yield frozenset(claimed.tolist()), tall + odds

    def _places(self, number: int) -> tuple[Floats, Floats]:
        """Places with room for a beamlet at this suspect, and how many profiles show each."""
        peak, own = self._peaks[number], self._patterns[self._owners[number]]
        rng, shape = np.random.default_rng(0), (_PLACES, len(own))
        places = rng.normal(size=shape) * rng.choice([0.15, 0.5, 1], shape)
        places *= peak.distance / math.sqrt(own @ own)
        places += np.outer(peak.distance - places @ own, own / (own @ own))
        # The beamlet's height over the core's, were it nowhere narrower than the beam.
        height = peak.height * min(peak.sigma / self._sweeps[self._owners[number]].core.sigma, 1)
        against, shown = np.zeros((2, _PLACES))
        for sweep, pattern, (smooth, noise) in zip(
            self._sweeps, self._patterns, self._smoothed, strict=True
        ):
            there = places @ pattern
            room, surely = (
                np.interp(there, sweep.distance, level / sweep.core.peak / height, np.nan, np.nan)
                for level in (smooth + noise, smooth - 3 * noise)
            )
            against += (room < 0.6) + np.isnan(room) / 3
            shown += (surely > 0.3) & (surely < 4) & (np.abs(there) > _OUTSIDE)
            possible = (against < 0.4 + 0.05 * len(self._sweeps)) & (np.abs(there) < 1.2 * FAR)
            places, against, shown = places[possible], against[possible], shown[possible]
        best = np.argsort(against - shown, kind="stable")[:_BEST_PLACES]
        return places[best], (shown - against)[best]

    def _agreement(self, reading: Reading) -> float:
        """ln of the likelihood that the ghosts are as many, and the moments those of one beam."""
        kept, totals = list(reading), self._sure.copy()
        np.add.at(totals, self._owners[kept], self._added[kept])
        _, mean, square, cube = (totals / totals[:, :1]).T
        moments = {2: square - mean**2 - self._blur**2, 3: cube - 3 * mean * square + 2 * mean**3}
        # Crosstalk tends to be in all profiles or in few.
        haunted = len(self._haunted.union(np.delete(self._owners, kept)))
        total = betaln(haunted + 1, len(self._sweeps) - haunted + 1)
        for order, moment in moments.items():
            scale = np.abs(self._sure[:, 2] / self._sure[:, 0]) * _OUTSIDE ** (order - 2)
            total += _likelihood(moment, self._forms[order], self._noise[:, order], scale)
        return total


def _forms(patterns: Floats, order: int) -> Floats:
    """A basis of the values that one beam's moments of this order can take in the profiles."""
    powers = combinations_with_replacement(range(patterns.shape[1]), order)
    return orth(np.transpose([patterns[:, list(axes)].prod(axis=1) for axes in powers]), 1e-7)


def _likelihood(values: Floats, basis: Floats, noise: Floats, scale: Floats) -> float:
    """ln of the likelihood that the values lie in the span of `basis`, whatever their scatter.

    The errors are Student's with three degrees of freedom, so one faulty profile decides nothing.
    """
    residual, found = np.zeros(len(values)), []
    for scatter in _SCATTERS:  # narrowing, so that the outliers show one by one
        spread = noise**2 + (scatter * scale) ** 2
        weighted = basis.T * 4 / (3 * spread + residual**2)
        information = weighted @ basis
        residual = values - basis @ np.linalg.solve(information, weighted @ values)
        misfit = 4 * np.log1p(residual**2 / (3 * spread)) + np.log(spread)
        found.append(-(misfit.sum() + np.linalg.slogdet(information)[1]) / 2)
    return float(np.logaddexp.reduce(found))
