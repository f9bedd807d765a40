"""The chance that a faint side peak is a beamlet, from all the profiles and their optics.

A beamlet is a place in phase space, so the peaks that it makes lie where the optics put them. Each
pair of peaks fixes such a place, which claims the other peaks that it lands on. These readings of
the scan are weighed by how well the profiles' second and third moments agree through the optics,
once the unclaimed peaks are removed.
"""

from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
from scipy.linalg import orth
from scipy.special import betaln, softmax

from ...arrays import Floats
from ...profiles.noise import Mask

FAINT = 0.1  # of the main peak: a higher one is no ghost, since crosstalk reaches 5%
_MAX_TRIED = 48  # peaks
_MAX_CLAIMS = 200
_MAX_BEAMLETS = 6
_SCATTERS = np.geomspace(1, 0.01, 7)  # by which the variances may disagree
# What a beamlet's log odds gain from a peak that fixes one of its coordinates, from a further peak
# that agrees, and from a height between that of crosstalk and FAINT.
_FREE_ODDS, _PEAK_ODDS, _TALL_ODDS = -1.1, 2.5, 3.0
_MANY_ODDS = -11.0  # of a beam with so many parts that every peak is one


class ScanMoments(NamedTuple):
    """What the k profiles surely show. Lengths are in σ of each one's core, from its centre."""

    sure: Floats  # (k, 4): ∫ uⁿ·ρ du for n = 0 to 3, without the suspects
    noise: Floats  # (k, 4)
    blur: Floats  # (k,), the rms that dispersion and the detector add
    rows: Floats  # (k, 4), which project phase space on the wires
    haunted: Mask  # (k,), whether a profile has a ghost besides


def beamlet_chances(
    scan: ScanMoments, owners: np.ndarray, added: Floats, heights: Floats
) -> Floats:
    """For each of s suspects: its profile, (s,), its moments, (s, 4), and its height, (s,)."""
    norms = np.linalg.norm(scan.rows, axis=0)
    # Any point of phase space lands at a combination of these few orthonormal patterns.
    patterns = orth(scan.rows / np.maximum(norms, 1e-9 * norms.max() + 1e-300), 1e-3)
    claims, priors = _claims(patterns[owners], added, heights)
    belongs = owners[:, None] == np.arange(len(patterns))

    def agreement(kept: Mask) -> Floats:
        """ln of the likelihood of each row's ghosts, and that the rest is one beam."""
        totals = scan.sure + np.einsum("rs,sk,sn->rkn", kept, belongs, added, optimize=True)
        _, mean, square, cube = np.moveaxis(totals / totals[..., :1], -1, 0)
        moments = {2: square - mean**2 - scan.blur**2, 3: cube - 3 * mean * square + 2 * mean**3}
        # Crosstalk tends to be in all profiles or in few.
        haunted = np.sum(~kept @ belongs | scan.haunted, axis=1)
        found = betaln(haunted + 1, len(patterns) - haunted + 1)
        for order, values in moments.items():
            scale = np.abs(scan.sure[:, 2] / scan.sure[:, 0]) * 3 ** (order - 2)
            noise = scan.noise[:, order] / scan.sure[:, 0]
            found += _likelihood(values, _forms(patterns, order), noise, scale)
        return found

    extremes = np.array([[False], [True]]).repeat(len(owners), axis=1)
    readings, odds = [extremes], [agreement(extremes) + np.array([0, _MANY_ODDS])]
    best, best_odds, prior = extremes[0], odds[0][0], 0.0
    for _ in range(_MAX_BEAMLETS):
        if not (apart := ~(claims & best).any(axis=1)).any():
            break
        readings.append(claims[apart] | best)
        odds.append(agreement(readings[-1]) + prior + priors[apart])
        if odds[-1].max() <= best_odds:
            break
        winner = odds[-1].argmax()
        best, best_odds, prior = readings[-1][winner], odds[-1].max(), prior + priors[apart][winner]
    return softmax(np.concatenate(odds)) @ np.concatenate(readings)


def _claims(patterns: Floats, added: Floats, heights: Floats) -> tuple[Mask, Floats]:
    """The sets of suspects that one beamlet could explain, (c, s), and ln of their odds, (c,)."""
    charges, distances = added[:, 0], added[:, 1] / added[:, 0]
    tried = np.argsort(-heights)[:_MAX_TRIED]
    pairs = np.array(list(combinations_with_replacement(tried, 2)))
    places = np.linalg.pinv(patterns[pairs], 0.02) @ distances[pairs][..., None]
    lands = np.abs((patterns @ places)[..., 0] - distances) < 1
    lands &= np.abs(np.log(charges / charges[pairs[:, :1]])) < np.log(2.5)
    claims = np.unique(np.r_[lands[lands.any(axis=1)], np.eye(len(charges), dtype=bool)], axis=0)
    # As many peaks as the place has coordinates fit wherever they are.
    free = np.linalg.matrix_rank(claims[..., None] * patterns, rtol=0.1)
    tall = np.interp((claims * heights).max(axis=1), (FAINT / 2, FAINT), (0, _TALL_ODDS))
    odds = tall + _FREE_ODDS * (1 + free) + _PEAK_ODDS * (claims.sum(axis=1) - free)
    likeliest = np.argsort(odds)[-_MAX_CLAIMS:]
    return claims[likeliest], odds[likeliest]


def _forms(patterns: Floats, order: int) -> Floats:
    """A basis of the values that one beam's moments of this order can take in the profiles."""
    powers = combinations_with_replacement(range(patterns.shape[1]), order)
    return orth(np.transpose([patterns[:, list(axes)].prod(axis=1) for axes in powers]), 1e-7)


def _likelihood(values: Floats, basis: Floats, noise: Floats, scale: Floats) -> Floats:
    """ln of the likelihood that each row of values lies in the span of `basis`, with any scatter.

    The errors are Student's with three degrees of freedom, so one faulty profile decides nothing.
    """
    residual, found = np.zeros(values.shape), []
    for scatter in _SCATTERS:  # narrowing, so that the outliers show one by one
        spread = noise**2 + (scatter * scale) ** 2
        weighted = basis.T * 4 / (3 * spread + residual**2)[:, None]
        information = weighted @ basis
        fitted = basis @ np.linalg.solve(information, weighted @ values[..., None])
        residual = values - fitted[..., 0]
        misfit = 4 * np.log1p(residual**2 / (3 * spread)) + np.log(spread)
        found.append(-(misfit.sum(axis=1) + np.linalg.slogdet(information)[1]) / 2)
    return np.logaddexp.reduce(found)
