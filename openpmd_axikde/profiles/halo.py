"""The faint, wide part of each profile, and whether it is beam.

In one profile a halo passes for background, yet it can hold half the emittance. A scanner's
pedestal looks the same, and holds none. But a halo has the same share of the charge in every
profile, and much the same size relative to the core, while each background is a profile's own.

So each fit gives the likelihood of every wing on a grid, share·exp(−(r/width)^power), with its core
and its background marginalised. Bayes' rule weighs two readings of the scan: one wing in all the
profiles, which is a halo unless it is as faint and wide as pedestals are; or in each of them
nothing, a tail of its own or a pedestal. Each profile then takes its posterior mean, which changes
smoothly with the data.
"""

import math
from collections.abc import Sequence
from itertools import product

import numpy as np
from scipy.special import expit, gamma, gammaincc, logsumexp, softmax

from ..arrays import Floats
from .background import HUMP_SIZE, WING_ERROR
from .fit import Fit
from .mixture import PRIOR_SCALE

SHARES = np.r_[1e-5, np.geomspace(0.002, 0.8, 48)]  # of the core's charge; the first is none
SIZES = np.geomspace(1.5, 10, 28)  # rms, over the core's σ
POWERS = np.array([1.15, 2, 4])  # long tails, a Gaussian, and the flat top of a shell
POWER_CHANCES = np.array([0.3, 0.5, 0.2])
# The priors are judgements, from measured SNS beams and the random scans of the benchmarks.
# These are log-normal, each a median and a σ. Heights are over the core's, in projection.
HALO_SIZE, TAIL_SIZE, PEDESTAL_SIZE = (2.5, 0.3), (1.9, 0.3), (5.0, 0.35)
PEDESTAL_HEIGHT = (0.003, 0.8)
FAINTEST_HALO = 0.003
HALO_CHANCE, ALIKE_CHANCE = 0.04, 0.02  # that all profiles have one halo, or one pedestal
MISMATCHES = (0.03, 0.12)  # the σ of a halo's ln size between profiles, and of its ln share
# Without a halo: the scan's shares of profiles with nothing, a tail, a pedestal; and their chance.
MIXES = np.array([[0.998, 0.001, 0.001], [0.5, 0.49, 0.01], [0.1, 0.8, 0.1], [0.1, 0.2, 0.7]])
MIX_CHANCES = np.array([0.82, 0.06, 0.04, 0.04])
OWN_TAIL = 0.5  # of a profile's own tail; its Gaussians and residuals supply the rest
FALLING = (0.25, 0.5)  # the shares of a wing's variance in the window between which it is beam
STRAY = 0.01  # the chance that a profile does not show the scan's halo
SLOPES, HUMPS = (0.001, 0.005, 0.025), (0.0002, 0.001, 0.004)  # the priors' σ, of the peak
WIDE, FAINT = 1.6, 0.4  # a Gaussian this wide and this low is taken out, for the wings to replace
TAILS = 3.0  # σ of the core, from which a halo adds to the size that the core alone would give


def add_halos(fits: Sequence[Fit], halo: bool) -> None:
    """Fit each again, with its part of the scan's `halo` if that is wanted, and its background."""
    if not fits:
        return
    likelihoods = [_log_likelihood(fit) for fit in fits]
    marginal = np.array([logsumexp(one, axis=0) for one in likelihoods])
    chances = _posteriors(marginal, fits)
    for fit, likelihood, own in zip(fits, likelihoods, chances, strict=True):
        backgrounds = np.tensordot(softmax(likelihood, axis=0), own.sum(axis=0), 3)
        fit.scales = fit.terms.scales(*np.exp(backgrounds @ np.log(_background_scales(fit))))
        _, tail, pedestal, shared = own
        _set_wings(fit, tail * halo, shared * halo, pedestal)
        fit.solve()
        fit.grow(HUMP_SIZE if fit.readout.background else np.inf)


def _background_scales(fit: Fit) -> list[tuple[float, float]]:
    return list(product(SLOPES, HUMPS))[: None if fit.readout.background else 1]


def _shapes(fit: Fit, points: Floats) -> Floats:
    """Each wing with the core's charge at `points`, (d, n); (powers, sizes, n)."""
    core, dimension = fit.core, fit.dimension
    offsets = points - core.centre[:, None]
    squares = (offsets * np.linalg.solve(core.covariance, offsets)).sum(axis=0)
    # What blurs the core does not grow with the halo.
    blur = fit.blur + fit.blur_of(np.full(dimension, fit.readout.spread))
    blurred = min(np.trace(np.linalg.solve(core.covariance, blur)) / dimension, 1)
    widths = _widths(dimension) * np.sqrt(1 - blurred + blurred / SIZES**2)
    heights = core.peak * 2 ** (dimension / 2) * gamma(1 + dimension / 2) / widths**dimension
    heights /= gamma(1 + dimension / POWERS)[:, None]
    exponents = (squares ** (POWERS[:, None] / 2))[:, None] / (widths ** POWERS[:, None])[..., None]
    return heights[..., None] * np.exp(-np.minimum(exponents, 100))


def _widths(dimension: int) -> Floats:
    """Those that give each power the rms `SIZES`, (powers, sizes)."""
    ratios = gamma(dimension / POWERS) / gamma((dimension + 2) / POWERS)
    return np.sqrt(dimension * ratios)[:, None] * SIZES


def _beyond(radius: float, dimension: int) -> Floats:
    """The share of each wing's variance that lies beyond `radius`, (powers, sizes)."""
    powers = POWERS[:, None]
    return gammaincc((dimension + 2) / powers, (radius / _widths(dimension)) ** powers)


def _log_likelihood(fit: Fit) -> Floats:
    """Of each wing, (backgrounds, powers, shares, sizes). The wide Gaussians leave the fit.

    All else is linearised, so that its integral over the normal priors is a Schur complement.
    """
    mixture, dimension = fit.mixture, fit.dimension
    heights = mixture.values(fit.points, fit.blur).max(axis=1)
    core_size = np.linalg.slogdet(fit.core.covariance)[1] / (2 * dimension)
    is_wide = (mixture.log_sizes > core_size + math.log(WIDE)) & (heights < FAINT * heights.max())
    is_wide &= np.linalg.norm(mixture.centres, axis=1) < TAILS * np.exp(mixture.log_sizes)
    reading, gain, slopes = fit.predict(mixture, fit.amounts)
    wide = mixture[is_wide].values(fit.points, fit.blur).sum(axis=0)
    left = (
        fit.signal - reading + gain * (wide + (fit.amounts - fit.terms.expected) @ fit.terms.values)
    )
    # A lopsided tail says nothing against a halo, so the wide Gaussians may still move sideways.
    freedom = np.minimum(PRIOR_SCALE[dimension], 0.5) * ~is_wide[:, None]
    freedom[:, 1 : 1 + dimension] = 1
    shapes = _shapes(fit, fit.points).reshape(-1, len(left)) * gain
    columns = np.vstack([left, shapes]) * fit.weight
    slopes *= fit.weight
    information, overlaps = slopes @ slopes.T, slopes @ columns.T
    products, squares = columns @ columns[0], (columns**2).sum(axis=1)
    chi2, volumes = [], []
    for scales in _background_scales(fit):
        prior = np.r_[freedom.ravel(), fit.terms.scales(*scales)]
        matrix = information * np.outer(prior, prior) + np.eye(len(prior))
        taken = np.linalg.solve(np.linalg.cholesky(matrix), overlaps * prior[:, None])
        seen, norms = products - taken[:, 0] @ taken, squares - (taken**2).sum(axis=0)
        chi2.append(seen[0] - SHARES[:, None] * (2 * seen[1:] - SHARES[:, None] * norms[1:]))
        volumes.append(np.linalg.slogdet(matrix)[1])
    # Where no wing fits well, the differences between them count for less.
    excess = max(np.min(chi2) / fit.count, 1)
    found = -(np.array(chi2) / excess + np.reshape(volumes, (-1, 1, 1))) / 2
    fit.mixture = mixture[~is_wide]
    return found.reshape(len(found), len(SHARES), len(POWERS), -1).transpose(0, 2, 1, 3)


def _posteriors(log_likelihoods: Floats, fits: Sequence[Fit]) -> Floats:
    """The chance that each wing of each profile is nothing, a tail, a pedestal or the halo.

    It is (profiles, 4, powers, shares, sizes), from likelihoods without the second axis.
    """
    likelihoods = np.exp(log_likelihoods - log_likelihoods.max(axis=(1, 2, 3), keepdims=True))
    dimension, background = fits[0].dimension, fits[0].readout.background
    is_some = SHARES[:, None] > SHARES[0]
    heights = _log_normal(SHARES[:, None] / SIZES, *PEDESTAL_HEIGHT)
    halo = _prior(is_some, _log_normal(SIZES, *HALO_SIZE))
    reach = np.median([np.abs(fit.points).max() for fit in fits])
    inside = 1 - _beyond(reach, dimension)[:, None]
    # What is fainter than most pedestals is seldom a halo. And whoever vouches that there is no
    # background saw the beam fall to nothing in the window.
    halo *= expit(3 * np.log(SHARES[:, None] / SIZES / FAINTEST_HALO)) if background else inside**6
    own = [
        _prior(~is_some, 0 * SIZES),
        _prior(is_some, _log_normal(SIZES, *TAIL_SIZE)),
        _prior(is_some, _log_normal(SIZES, *PEDESTAL_SIZE) + heights) * background,
    ]
    kinds = likelihoods[:, None] * own
    alone = kinds.sum(axis=(2, 3, 4)) @ MIXES.T + 1e-300  # the evidence, (profiles, mixes)
    # Row h of each matrix is the law of a profile's share or size, if the scan's halo has h.
    shares, sizes = (np.array([[_scatter(u, one)] for one in MISMATCHES]) for u in (SHARES, SIZES))
    shared = shares @ likelihoods[:, None] @ sizes.mT + STRAY * alone[:, -1, None, None, None, None]
    either = HALO_CHANCE * halo + ALIKE_CHANCE * own[2] + 1e-300
    odds = np.log(shared).sum(axis=0) + np.log(either / len(MISMATCHES))
    scan = softmax(np.r_[np.log(alone).sum(axis=0) + np.log(MIX_CHANCES), odds.ravel()])
    mixes, halos = scan[: len(MIXES)] / alone, scan[len(MIXES) :].reshape(odds.shape) / shared
    mixes[:, -1] += STRAY * halos.sum(axis=(1, 2, 3, 4))
    chances = kinds * (mixes @ MIXES)[..., None, None, None]
    beam, pedestal = (
        likelihoods * (shares.mT @ (halos * part / either) @ sizes).sum(axis=1)
        for part in (HALO_CHANCE * halo, ALIKE_CHANCE * own[2])
    )
    chances = np.concatenate([chances, beam[:, None]], axis=1)
    # What hardly falls inside the windows cannot be told from a baseline, and counts as a pedestal.
    flat = chances[:, [1, 3]] * np.interp(inside, FALLING, (background, 0))
    chances[:, [1, 3]] -= flat
    chances[:, 2] += pedestal + flat.sum(axis=1)
    return chances


def _prior(allowed: np.ndarray, logarithm: Floats) -> Floats:
    """On the whole grid, from its logarithm over the shares and sizes."""
    return POWER_CHANCES[:, None, None] * softmax(np.where(allowed, logarithm, -np.inf))


def _log_normal(values: Floats, median: float | Floats, sigma: float) -> Floats:
    return -0.5 * (np.log(values / median) / sigma) ** 2


def _scatter(grid: Floats, sigma: float) -> Floats:
    return softmax(_log_normal(grid, grid[:, None], sigma), axis=1)


def _set_wings(fit: Fit, tails: Floats, halos: Floats, pedestals: Floats) -> None:
    """Give the fit the mean of the wings with these chances, and the range of the others."""
    # An unlikely halo may be huge, and the plain mean would then widen every beam. So each counts
    # less by what it adds to the variance, and the likelier of "some" and "none" counts twice.
    chances = tails + halos
    dimension, chance = fit.dimension, min(chances.sum(), 1)
    weights = chance * chances / (1 + SHARES[:, None] * (SIZES**2 - 1))
    weights /= weights.sum() + (1 - chance) ** 2
    weights *= (OWN_TAIL * tails + halos) / (chances + 1e-300)
    charges = SHARES @ weights
    fit.wings = lambda points: np.tensordot([charges, SHARES @ pedestals], _shapes(fit, points), 2)
    fit.terms.values[:2] = fit.wings(fit.points)
    added = SHARES[:, None] * (_beyond(TAILS, dimension) * (SIZES**2 - 1))[:, None]
    mean, whole = np.sum(weights * added), 1 + np.sum(charges * (SIZES**2 - 1))
    values, chances = np.r_[0, added.ravel()], np.r_[1 - chance, chances.ravel()]
    ends = np.quantile(values, [0.1, 0.9], weights=chances, method="inverted_cdf")
    others = np.maximum(np.array([-1, 1]) * np.log1p((ends - mean) / whole) / 2, 0)
    fit.halo_range = np.hypot(others, WING_ERROR / 5 * mean / whole)  # no wing is quite on the grid
