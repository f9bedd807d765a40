"""The faint, wide part of each profile, and whether it is beam.

In one profile a halo passes for baseline, yet it can hold half the emittance. A scanner's pedestal
looks the same, and holds none. But a halo has the same share of the charge in every profile, and
much the same size relative to the core, while each scanner has a pedestal of its own.

So each profile's tails are compared with a grid of components, share · exp(−|distance / width|^p).
Bayes' rule weighs two readings of the scan: one halo in all profiles; or in each profile nothing,
a tail of the beam or a pedestal. The result is the posterior mean, so it changes smoothly with the
data. Lengths are in σ of each profile's core.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, gamma, gammainc, logsumexp, softmax

from ..arrays import Floats
from .noise import FEW_SAMPLES
from .samples import MAX_DRIFT, Core, Readout, end_line

_SHARES = np.geomspace(0.002, 0.3, 70)[:, None]  # of the charge
# The rms size, and p: an exponential, a Gaussian, or the flat top of a shell in phase space.
_SIZES, _POWERS = (grid.ravel() for grid in np.meshgrid(np.geomspace(1.5, 10, 40), [1, 2, 4]))
_WIDTHS = _SIZES * np.sqrt(gamma(1 / _POWERS) / gamma(3 / _POWERS))
_PEAKS = 1 / (2 * _WIDTHS * gamma(1 + 1 / _POWERS))  # at unit area
_HEIGHTS = _SHARES * _PEAKS * math.sqrt(2 * math.pi)  # over the core's peak

# Priors, each a median and the σ of a logarithm.
_HALO_SIZE, _TAIL_SIZE, _PEDESTAL_SIZE = (2.5, 0.3), (1.9, 0.35), (6.0, 0.35)
PEDESTAL_HEIGHT = (0.003, 0.9)
_MISMATCHES = (0.02, 0.06, 0.12, 0.24)  # of the halo's ln size, between profiles
_HALO_CHANCE = 0.03
_STRAY = 0.01  # the chance that a profile does not show the scan's halo
# Without a halo: the scan's shares of profiles with nothing, a tail, a pedestal; and their chance.
_MIXTURES = np.array(
    [[0.99, 0.005, 0.005], [0.5, 0.49, 0.01], [0.1, 0.89, 0.01], [0.4, 0.1, 0.5], [0.05, 0.15, 0.8]]
)
_MIXTURE_CHANCES = np.array([0.8, 0.08, 0.08, 0.02, 0.02])
_GLIMPSED, _SEEN = 1.1, 1.8  # e-folds inside the window, from which a halo is possible, and kept
_OWN_TAIL = 0.5  # the share of a profile's own tail that the smooth shape does not follow
_ONE_SIDED = 0.05  # the chance that one tail has a shape of its own
_FARTHEST = 7.0  # beyond this, a pedestal that the profiles do not share is surely no beam
_TAIL_STARTS = (0, 2, 2.5, 3, 4, 5)
_SPAN = 0.9  # the quantile that stands for the other reading of the tails


@dataclass(frozen=True, eq=False)
class Tails:
    """The wide components of one profile, as densities in the unit of `Readout.samples`."""

    core: Core
    blur: float  # m
    beam: Floats  # the expected area of each shape and size that is beam
    instrument: Floats  # and that is not
    size_range: tuple[float, float]  # ln of how much smaller and larger the rms size may be

    def halo(self, position: Floats) -> Floats:
        return _shapes(position, self.core, self.blur) @ self.beam

    def pedestal(self, position: Floats) -> Floats:
        return _shapes(position, self.core, self.blur) @ self.instrument

    @classmethod
    def none(cls, readout: Readout) -> "Tails":
        return cls(readout.samples.core, 0.0, 0 * _SIZES, 0 * _SIZES, (0.0, 0.0))


def find_tails(readouts: Sequence[Readout], background: bool) -> list[Tails]:
    """The tails of each profile. Without a `background`, baselines are zero and all is beam."""
    if not readouts:
        return []
    reaches = np.array([np.abs(one.samples.distance).max() for one in readouts])
    falls = (reaches[:, None] / _WIDTHS) ** _POWERS
    gains, nothing = map(
        np.array, zip(*(_log_likelihood(r, background) for r in readouts), strict=True)
    )
    best = np.maximum(gains.max(axis=(1, 2)), nothing)
    likelihoods, nothing = np.exp(gains - best[:, None, None]), np.exp(nothing - best)

    shapes = np.where(_POWERS == 1, 0.1, 1)
    possible = shapes * expit(4 * np.log(np.median(falls, axis=0) / _GLIMPSED))
    tail = _normalised(_bell(_SIZES, _TAIL_SIZE) * shapes + 0 * _SHARES)
    pedestal = _normalised(_bell(_SIZES, _PEDESTAL_SIZE) * _bell(_HEIGHTS, PEDESTAL_HEIGHT))
    kinds = np.c_[nothing, np.tensordot(likelihoods, [tail, pedestal], ((1, 2), (1, 2)))]
    alone = kinds @ _MIXTURES.T + 1e-300  # the evidence, (profiles, mixtures)

    # Row h of `strays` is the law of a profile's shape and size if the scan has the halo h.
    apart = np.where(_POWERS[:, None] == _POWERS, np.log(_SIZES / _SIZES[:, None]), np.inf)
    strays = np.vstack([softmax(-0.5 * (apart / m) ** 2, axis=1) for m in _MISMATCHES])
    shared = (1 - _STRAY) * likelihoods @ strays.T + _STRAY * alone[:, -1, None, None]
    prior = _normalised(
        np.tile(_bell(_SIZES, _HALO_SIZE) * possible, len(_MISMATCHES)) + 0 * _SHARES
    )
    odds = np.log(shared).sum(axis=0) + np.log(_HALO_CHANCE * prior + 1e-300)
    posterior = softmax(np.r_[odds.ravel(), np.log(alone).sum(axis=0) + np.log(_MIXTURE_CHANCES)])
    halos, mixtures = posterior[: odds.size].reshape(odds.shape), posterior[odds.size :]

    common = (1 - _STRAY) * likelihoods * (halos / shared @ strays)
    weights = (mixtures / alone) @ _MIXTURES
    weights += _STRAY * np.outer((halos / shared).sum(axis=(1, 2)), _MIXTURES[-1])
    own = likelihoods * tail * weights[:, 1, None, None]
    instrument = likelihoods * pedestal * weights[:, 2, None, None]
    parts = zip(readouts, common, own, instrument, falls, strict=True)
    return [_tails(*part, background) for part in parts]


def _tails(
    readout: Readout, halo: Floats, tail: Floats, instrument: Floats, fall: Floats, background: bool
) -> Tails:
    """From the chances of each component as the scan's halo, as a tail and as a pedestal."""
    if len(readout.used) < FEW_SAMPLES:  # too few to show any tail
        return Tails.none(readout)
    # What hardly falls inside the window cannot be told from baseline, and is not continued.
    kept = expit(4 * np.log(fall / _SEEN)) if background else 1.0
    beam, fitted = halo + tail, (halo + _OWN_TAIL * tail) * kept
    variance = _SHARES * (_SIZES**2 - 1)
    inside = variance * gammainc(3 / _POWERS, np.minimum(fall, (_FARTHEST / _WIDTHS) ** _POWERS))
    # Where a component is beam and is well over the noise, the fit follows it anyway.
    noise = 3 * readout.samples.noise / readout.samples.core.peak
    hidden = variance * (1 - gammainc(3 / _POWERS, np.clip(np.log(_HEIGHTS / noise), 0, fall)))
    adopted, whole = np.sum(beam * kept * hidden), 1 + np.sum(beam * variance)
    hidden += (1 - kept) * (variance - hidden)  # the baseline may have taken that too
    low = _quantile(hidden, beam, 1 - _SPAN)
    high = _quantile(np.r_[hidden, inside], np.r_[beam, instrument], _SPAN)
    down, up = (math.log(max(1 + (value - adopted) / whole, 0.1)) / 2 for value in (low, high))
    own, other = ((_SHARES * chances).sum(axis=0) for chances in (fitted, instrument))
    area = max(readout.samples.area, 0)
    return Tails(
        core=readout.samples.core,
        blur=readout.blur,
        beam=area * own,
        instrument=area * other * background,
        size_range=(max(-down, 0), max(up, 0)),
    )


def _quantile(values: Floats, chances: Floats, level: float) -> float:
    """Of positive values that have these chances, and are zero otherwise."""
    order = np.argsort(-values, axis=None)
    rank = np.searchsorted(np.cumsum(chances.ravel()[order]), 1 - level)
    return float(np.r_[values.ravel()[order], 0][rank])


def _bell(values: Floats, law: tuple[float, float]) -> Floats:
    return np.exp(-0.5 * (np.log(values / law[0]) / law[1]) ** 2)


def _normalised(weights: Floats) -> Floats:
    return weights / weights.sum()


def _shapes(position: Floats, core: Core, blur: float) -> Floats:
    """Each component at unit area, 1/m, (n, shapes and sizes)."""
    blur = min(blur, core.sigma)
    scales = np.sqrt(core.sigma**2 - blur**2 + (blur / _SIZES) ** 2)
    distance = np.abs(position[:, None] - core.centre) / (scales * _WIDTHS)
    first, second, third = np.split(distance, 3, axis=1)  # far faster than an array of powers
    return _PEAKS / scales * np.exp(-np.minimum(np.c_[first, second**2, (third**2) ** 2], 200))


def _log_likelihood(readout: Readout, background: bool) -> tuple[Floats, float]:
    """Of this profile's tails with each component, (shares, shapes and sizes), and with none.

    Either side may instead show a shoulder or a beamlet, which says nothing of a halo.
    """
    left, right = (_side_gain(readout, side, background) for side in (-1, 1))
    odd_left, odd_right = (logsumexp(gain, b=_ONE_SIDED / gain.size) for gain in (left, right))
    either = np.logaddexp(left + odd_right, odd_left + right)
    return np.logaddexp(left + right, either), float(logsumexp([0, odd_left, odd_right]))


def _side_gain(readout: Readout, side: int, background: bool) -> Floats:
    """By how much each component raises the log likelihood of one tail.

    A nearly Gaussian core is free, and so is the baseline if there is one. The tail begins at the
    first distance from which that fits.
    """
    samples, gain = readout.samples, np.zeros(_HEIGHTS.shape)
    own = side * samples.distance >= 0
    distance, weight = side * samples.distance[own, None], 1 / samples.error[own, None]
    components = _shapes(samples.position[own], samples.core, readout.blur) * max(samples.area, 0)
    free = np.c_[
        distance ** np.arange(background), np.exp(-0.5 * distance**2) * distance ** np.arange(3)
    ]
    drift = end_line(samples.position, samples.signal)
    drift *= background and np.ptp(drift) < MAX_DRIFT * samples.core.peak
    values = np.c_[(samples.signal - drift)[own], components] * weight

    def projected(start: float, terms: int) -> tuple[Floats, Floats, float, int]:
        """Each component's overlap with the signal and with itself, χ² and its freedom."""
        used = distance[:, 0] >= start
        basis, _ = np.linalg.qr((free * weight)[used, :terms])
        left = values[used] - basis @ (basis.T @ values[used])
        products = left[:, 0] @ left
        return products[1:], (left[:, 1:] ** 2).sum(axis=0), products[0], used.sum() - terms - 1

    for start in _TAIL_STARTS:
        overlaps, norms, chi2, freedom = projected(start, free.shape[1])
        if freedom < 3:
            break
        drop = _SHARES * (2 * overlaps - _SHARES * norms)
        chi2 -= max(drop.max(), 0)
        gain = drop / (2 * max(chi2 / freedom, 1))
        if chi2 < freedom + 3 * math.sqrt(2 * freedom):
            break
    # The core cannot be negative, so no component is higher than the signal outside it.
    bounds = (projected(start, background)[:2] for start in _TAIL_STARTS[1:4])
    excess = [
        np.maximum(_SHARES * norms - seen, 0) ** 2 / (norms + 1e-30) for seen, norms in bounds
    ]
    return gain - np.max(excess, axis=0) / 2
