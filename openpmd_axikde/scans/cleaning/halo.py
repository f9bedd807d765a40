"""A faint, wide halo, which the profiles show together though each alone may not.

In one profile such a halo passes for baseline and its ends are lost in the noise, yet it can hold
half the emittance. Its share of the charge is the same in every profile, and its size over the
core's is much the same. So one halo, exp(-|distance / width|^power), is fitted to all their tails
at once. Lengths are in σ of each profile's core unless stated.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import orth
from scipy.special import expit, gamma, gammaincc, logsumexp, softmax

from ...arrays import Floats
from .curve import Action, Core, Curve

_SHARES = np.geomspace(0.004, 0.3, 80)  # of the charge
# Its rms size, and its shape: a Gaussian, or the flat top of a shell in phase space.
_SIZES, _POWERS = (grid.ravel() for grid in np.meshgrid(np.geomspace(1.5, 6, 41), [2, 4]))
_WIDTHS = _SIZES * np.sqrt(gamma(1 / _POWERS) / gamma(3 / _POWERS))
_PEAKS = 1 / (2 * _WIDTHS * gamma(1 + 1 / _POWERS))  # at unit area
_GROWTH = 0.5 * np.log1p(_SHARES[:, None] * (_SIZES**2 - 1))  # ln of the whole beam's rms size
_USUAL_SIZE, _SIZE_RANGE = 2.2, 0.3  # the prior of the size, and the σ of its logarithm
_MISMATCHES = (0.02, 0.06, 0.12, 0.24)  # by how much that logarithm may differ between profiles
# By how many e-folds a halo must fall inside the windows to be fitted, and to count as an error.
_SEEN, _GLIMPSED = 3.4, 1.1
_VISIBLE = 0.2  # the faintest density at unit area that one profile shows, over its noise
_TAIL_STARTS = (2, 2.5, 3, 4)  # σ from the centre
_ODDS = 30  # that a halo needs against none
_LEAST_SIZE = 2.3  # a narrower one is a tail that each profile shows better by itself
_DISSENT = 0.13  # the share of profiles that may fit better without it
_SHAPE_ERROR = 0.3  # of its density: no halo has quite that shape
_END = 7.0  # e-folds, down to which it is continued
_CORE_REACH = 3.0  # σ of the core


@dataclass(frozen=True, eq=False)
class Halo:
    """The halo in one profile."""

    core: Core
    blur: float  # m, the rms that widens the core and the halo alike
    heights: Floats  # of each shape and size, times its probability
    reach: float  # m from the centre, as far as it matters
    size_error: float  # relative 1σ of the profile's rms size, beyond what all profiles share

    def __call__(self, position: Floats) -> Floats:
        return _shapes(position, self.core, self.blur) @ self.heights


def _shapes(position: Floats, core: Core, blur: float) -> Floats:
    """Each halo at unit area, 1/m, (n, shapes and sizes)."""
    blur = min(blur, core.sigma)
    scales = np.sqrt(core.sigma**2 - blur**2 + (blur / _SIZES) ** 2)
    distance = np.abs(position[:, None] - core.centre) / (scales * _WIDTHS)
    return _PEAKS / scales * np.exp(-(distance**_POWERS))


def find_halo(
    curves: Sequence[Curve], blurs: Sequence[float], actions: list[Action]
) -> tuple[list[Halo], float]:
    """The halo in each curve, or none, and the relative error that it leaves in all their sizes.

    Side peaks must have been erased. `blurs` is the rms that dispersion and the detector add, m.
    """
    reach = np.median([np.abs(curve.distance).max() for curve in curves] or [0])
    fall = (reach / _WIDTHS) ** _POWERS
    if fall.max() < _GLIMPSED:
        return [], 0.0

    def fitted(starts: Sequence[float], least_fall: float) -> _Fit:
        gains = [_gain(curve, blur, starts) for curve, blur in zip(curves, blurs, strict=True)]
        return _Fit(np.array(gains), fall > least_fall)

    # The errors trust neither the windows to hold the halo nor the core to be Gaussian.
    possible = fitted(_TAIL_STARTS, _GLIMPSED)
    # On its own, a profile loses the part of a halo below the level of its ends or of its noise.
    noise = np.median([curve.noise / curve.core.peak for curve in curves])
    visible = np.clip(np.log(_SHARES[:, None] * _PEAKS / (_VISIBLE * noise)), 0, fall)
    hidden = possible.rms(_GROWTH * gammaincc(1 + 3 / _POWERS, visible))
    if fall.max() < _SEEN or not (fit := fitted((0, *_TAIL_STARTS), _SEEN)).is_halo():
        return [], hidden * float(expit(possible.odds - math.log(_ODDS / 10)))
    detail = (
        f"{fit.mean(_SHARES[:, None]):.1%} of the charge, at {fit.mean(_SIZES):.1f} times the "
        "core's size; it stands in for the tails under the noise and past the windows"
    )
    actions.append(Action("halo", "all profiles", detail))
    error = possible.rms(_GROWTH - fit.mean(_GROWTH))
    return list(fit.halos(curves, blurs)), math.hypot(error, hidden / 2)


class _Fit:
    """The posterior of the scan's halo, from the `gains`, (profiles, shares, sizes).

    The scan has a share, one of the `allowed` shapes and sizes, and a mismatch, by which each
    profile's size strays from the scan's.
    """

    def __init__(self, gains: Floats, allowed: np.ndarray) -> None:
        apart = np.log(_SIZES / _SIZES[allowed, None])
        apart[~allowed | (_POWERS[allowed, None] != _POWERS)] = np.inf
        self._strays = np.vstack([softmax(-0.5 * (apart / m) ** 2, axis=1) for m in _MISMATCHES])
        best = gains.max(axis=2, keepdims=True)
        self._likelihoods = np.exp(gains - best)
        self._evidence = self._likelihoods @ self._strays.T + 1e-300
        self._votes = np.log(self._evidence) + best
        prior = -0.5 * (np.log(_SIZES[allowed] / _USUAL_SIZE) / _SIZE_RANGE) ** 2
        odds = self._votes.sum(axis=0) + np.log(
            softmax(np.tile(prior, len(_MISMATCHES))) / len(_SHARES)
        )
        self._posterior, self.odds = softmax(odds), float(logsumexp(odds))  # ln, against no halo

    def is_halo(self) -> bool:
        votes = np.sum(self._posterior * self._votes, axis=(1, 2))
        return bool(
            self.odds - votes.max() > math.log(_ODDS)  # not on one profile's word
            and np.mean(votes < -1) < _DISSENT  # a shoulder or an arm shows in some profiles only
            and self.mean(_SIZES) > _LEAST_SIZE
        )

    def _averaged(self, values: Floats) -> Floats:
        """The mean over the profiles of values on (shares, sizes), for each halo of the scan."""
        return np.mean((self._likelihoods * values) @ self._strays.T / self._evidence, axis=0)

    def mean(self, values: Floats) -> float:
        return float(np.sum(self._posterior * self._averaged(values)))

    def rms(self, values: Floats) -> float:
        return math.sqrt(np.sum(self._posterior * self._averaged(values) ** 2))

    def halos(self, curves: Sequence[Curve], blurs: Sequence[float]) -> Iterator[Halo]:
        shared = self.rms(_GROWTH - self.mean(_GROWTH))
        joints = self._likelihoods * (self._posterior / self._evidence @ self._strays)
        for curve, blur, joint in zip(curves, blurs, joints, strict=True):
            shares, core = _SHARES @ joint, curve.core
            variance = np.sum(joint * (_GROWTH - np.sum(joint * _GROWTH)) ** 2)
            yield Halo(
                core=core,
                blur=blur,
                heights=shares * curve.area,
                reach=core.sigma * np.average(_WIDTHS * _END ** (1 / _POWERS), weights=shares),
                size_error=math.sqrt(max(variance - shared**2, 0)),
            )


def _gain(curve: Curve, blur: float, starts: Sequence[float]) -> Floats:
    """By how much each halo raises the log likelihood of this curve's tails, (shares, sizes).

    The baseline is free, and so is a nearly Gaussian core on each side. The tails begin at the
    first of the `starts` from which that fits.
    """
    halos = _shapes(curve.position, curve.core, blur) * max(curve.area, 0)
    gain = np.zeros(_GROWTH.shape)
    for start in starts:
        used = (np.abs(curve.distance) >= start) & np.isfinite(curve.error)
        distance, weight = curve.distance[used, None], 1 / curve.error[used, None]
        core = np.exp(-0.5 * distance**2) * distance ** np.arange(3)
        free = np.c_[distance ** np.arange(2), core * (distance > 0), core * (distance < 0)]
        freedom = len(distance) - free.shape[1] - 2
        if freedom < 4:
            break
        basis = orth(free * weight)
        left = np.c_[curve.signal[used], halos[used]] * weight
        left -= basis @ (basis.T @ left)
        signal, shapes, shares = left[:, 0], left[:, 1:], _SHARES[:, None]
        drop = 2 * shares * (signal @ shapes) - shares**2 * (shapes**2).sum(axis=0)
        chi2 = signal @ signal - max(drop.max(), 0)
        gain = drop / (2 * max(chi2 / freedom, 1))
        if chi2 < freedom + 3 * math.sqrt(2 * freedom):
            break
    return gain


def with_halo(rest: Curve, beam: slice, halo: Halo) -> tuple[Curve, slice]:
    """A curve from which `halo` was subtracted, with it again, and the samples that now hold beam.

    Outside the `beam` of the rest, the samples are drawn to the halo as far as their noise exceeds
    its error. They are continued past the window, where that does not cut the core.
    """
    pitch = float(np.median(rest.widths))
    window = np.abs(rest.position[[0, -1]] - halo.core.centre)
    counts = (halo.reach - window) / pitch * (window > _CORE_REACH * rest.core.sigma)
    added = np.clip(counts, 0, len(rest.position)).astype(int)
    ends = rest.position[[0, -1]] + pitch * added * [-1, 1]
    position = np.pad(rest.position, added, "linear_ramp", end_values=ends)
    signal, error = np.pad(rest.signal, added), np.pad(rest.error, added, constant_values=np.inf)
    inner = np.zeros(len(position), bool)
    inner[added[0] :][beam] = True
    expected = halo(position)
    doubt = _SHAPE_ERROR * expected + 0.02 * rest.noise
    drawn = (error**-2.0 + ~inner * doubt**-2.0 + 1e-300) ** -0.5
    signal = expected + signal * np.where(inner, 1.0, (drawn / error) ** 2)
    lit = np.flatnonzero(inner | (np.abs(position - halo.core.centre) < halo.reach))
    whole = replace(rest, position=position, signal=signal, error=np.where(inner, error, drawn))
    return whole, slice(lit[0], lit[-1] + 1)
