"""The faint, wide part of each profile, and whether it is beam.

In one profile a halo passes for background, yet it can hold half the emittance. A scanner's
pedestal looks the same, and holds none. But a halo has the same share of the charge in every
profile, and much the same size relative to the core, while each background is a profile's own.

So each fit gives the likelihood of every wing on a grid of shapes, shares of the charge and sizes,
with its core and its background marginalised. Bayes' rule weighs two readings of the scan: one wing
in all the profiles, which is a halo unless it is as faint and wide as pedestals are; or in each of
them nothing, a tail of its own or a pedestal. Each profile then takes its posterior mean, which
changes smoothly with the data.
"""

import math
from collections.abc import Sequence
from itertools import product

import numpy as np
from scipy.linalg import eigh
from scipy.special import gamma, gammaincc, logsumexp, softmax

from ..arrays import Floats
from .background import HUMP_SIZE, WING_ERROR
from .fit import Fit
from .mixture import PRIOR_SCALE

SHARES = np.r_[1e-5, np.geomspace(0.002, 0.8, 72)]  # of the core's charge; the first is none
SIZES = np.geomspace(1.45, 10, 48)  # rms, over the core's σ
# A wing is a sum of layers exp(−r^2p) whose sizes are log-normal. Each shape has its p and the σ of
# that law. They are the flat top of a shell, a Gaussian, and a tail that is nearly exponential.
SHAPES = ((2, 0.05), (1, 0.05), (1, 0.33))
LAYERS = np.geomspace(0.5, 20, 54)  # rms, over the core's σ
POWERS = np.array([[1], [2]])
# The priors are judgements, from measured SNS beams and the random scans of the benchmarks.
# These are log-normal, each a median and a σ. Heights are over the core's, in projection.
HALO_SIZE, TAIL_SIZE, PEDESTAL_SIZE = (2.5, 0.3), (1.9, 0.3), (5.0, 0.35)
PEDESTAL_HEIGHT = (0.003, 0.8)
# The chance of each shape. A mismatch drives a halo of bounded reach; aberrations draw long tails.
HALO_SHAPES, OTHER_SHAPES = (0.25, 0.7, 0.05), (0.2, 0.4, 0.4)
HALO_CHANCE, ALIKE_CHANCE = 0.04, 0.02  # that all profiles have one halo, or one pedestal
MISMATCHES = (0.03, 0.12)  # the σ of a halo's ln size between profiles, and of its ln share
# Without a halo: the scan's shares of profiles with nothing, a tail, a pedestal; and their chance.
MIXES = np.array([[0.998, 0.001, 0.001], [0.5, 0.49, 0.01], [0.1, 0.8, 0.1], [0.1, 0.2, 0.7]])
MIX_CHANCES = np.array([0.55, 0.27, 0.08, 0.04])
MOST_BEYOND = 0.6  # of a wing's variance: with more beyond the window, it is no beam
STRAY = 0.01  # the chance that a profile does not show the scan's halo
SLOPES, HUMPS = (0.001, 0.005, 0.025), (0.0002, 0.001, 0.004)  # the priors' σ, of the peak
WIDE, FAINT = 1.45, 0.5  # a Gaussian this wide and this low is taken out, for the wings to replace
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
        _set_wings(fit, own[1] * halo, own[2])
        fit.solve()
        fit.grow(HUMP_SIZE if fit.readout.background else np.inf)


def _background_scales(fit: Fit) -> list[tuple[float, float]]:
    return list(product(SLOPES, HUMPS))[: None if fit.readout.background else 1]


def _log_normal(values: Floats, median: float | Floats, sigma: float) -> Floats:
    return -0.5 * (np.log(values / median) / sigma) ** 2


def _layer_charges(power: int, spread: float) -> Floats:
    """The charge in each layer of a wing of each of the `SIZES`, (sizes, powers, layers)."""
    medians = SIZES[:, None, None] * math.exp(-(spread**2))
    return softmax(_log_normal(LAYERS, medians, spread), axis=2) * (power == POWERS)


_WINGS = np.array([_layer_charges(*shape) for shape in SHAPES])


def _layers(fit: Fit, points: Floats) -> Floats:
    """Each layer with the core's charge at `points`, (d, n); (powers, layers, n)."""
    # What blurs the core does not grow with the halo.
    blur = fit.blur + fit.blur_of(np.full(fit.dimension, fit.readout.spread))
    (blurred, axes), half = eigh(blur, fit.core.covariance), fit.dimension / 2
    variances = 1 + np.outer(LAYERS**2 - 1, np.maximum(1 - blurred, 0))  # along those axes
    exponents = 0.5 / variances @ (axes.T @ (points - fit.core.centre[:, None])) ** 2
    exponents = _stretch(half)[..., None] * exponents
    exponents[1] **= 2
    heights = _stretch(half) ** half * gamma(1 + half) / gamma(1 + half / POWERS)
    heights = heights * fit.core.peak / np.sqrt(variances.prod(axis=1))
    return heights[..., None] * np.exp(-np.minimum(exponents, 100))


def _stretch(half: float) -> Floats:
    """The κ that gives exp(−(κ·r²/2)^p) a unit rms in twice `half` dimensions, (powers, 1)."""
    return gamma((half + 1) / POWERS) / gamma(half / POWERS) / half


def _beyond(radius: float, dimension: int) -> Floats:
    """The share of each wing's variance that lies beyond `radius`, (shapes, sizes)."""
    half = dimension / 2
    shares = gammaincc((half + 1) / POWERS, (_stretch(half) * (radius / LAYERS) ** 2 / 2) ** POWERS)
    return np.tensordot(_WINGS, LAYERS**2 * shares) / SIZES**2


def _log_likelihood(fit: Fit) -> Floats:
    """Of each wing, (backgrounds, shapes, shares, sizes). The wide Gaussians leave the fit.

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
    shapes = np.tensordot(_WINGS, _layers(fit, fit.points)).reshape(-1, len(left)) * gain
    # What the Gaussians miss of the core's shape is no evidence for a wing. It is much alike in
    # all the samples under one of them.
    alike = np.prod(np.maximum(fit.extents(mixture)[1].min(axis=0) / fit.readout.pitch, 1))
    misses = alike * fit.misfit() * fit.beam(fit.points, fit.blur)
    weight = fit.weight / np.sqrt(1 + fit.weight**2 * misses)
    columns, slopes = np.vstack([left, shapes]) * weight, slopes * weight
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
    return found.reshape(len(found), len(SHARES), len(SHAPES), -1).transpose(0, 2, 1, 3)


def _posteriors(log_likelihoods: Floats, fits: Sequence[Fit]) -> Floats:
    """The chance that each wing of each profile is nothing, beam or a pedestal.

    It is (profiles, 3, shapes, shares, sizes), from likelihoods without the second axis.
    """
    likelihoods = np.exp(log_likelihoods - log_likelihoods.max(axis=(1, 2, 3), keepdims=True))
    # Whoever set a window saw the beam fall in it, and only a background can have a pedestal.
    allowed = np.ones((len(fits), 3, len(SHAPES), 1, len(SIZES)))
    for own, fit in zip(allowed, fits, strict=True):
        own[1, :, 0] = np.maximum(
            1 - _beyond(np.abs(fit.points).max(), fit.dimension) / MOST_BEYOND, 0
        )
        own[2] = fit.readout.background
    is_some = SHARES[:, None] > SHARES[0]
    nothing = _prior(~is_some, 0 * SIZES)
    tail = _prior(is_some, _log_normal(SIZES, *TAIL_SIZE))
    halo = _prior(is_some, _log_normal(SIZES, *HALO_SIZE), HALO_SHAPES)
    heights = _log_normal(SHARES[:, None] / SIZES, *PEDESTAL_HEIGHT)
    pedestal = _prior(is_some, _log_normal(SIZES, *PEDESTAL_SIZE) + heights)

    # The evidence of each profile if its wing is its own, (profiles, mixes).
    separate = likelihoods[:, None] * allowed * [nothing, tail, pedestal]
    alone = separate.sum(axis=(2, 3, 4)) @ MIXES.T + 1e-300
    # And if the scan has one wing, (profiles, mismatches, shapes, shares, sizes). Row h of each
    # matrix is the law of a profile's share or size, if the scan's wing has h.
    shares, sizes = (np.array([[_scatter(u, one)] for one in MISMATCHES]) for u in (SHARES, SIZES))
    shared = shares @ likelihoods[:, None] @ sizes.mT + STRAY * alone[:, -1, None, None, None, None]
    common = allowed.mean(axis=0) * [0 * nothing, HALO_CHANCE * halo, ALIKE_CHANCE * pedestal]
    either = common.sum(axis=0) + 1e-300

    odds = np.log(shared).sum(axis=0) + np.log(either / len(MISMATCHES))
    scan = softmax(np.r_[np.log(alone).sum(axis=0) + np.log(MIX_CHANCES), odds.ravel()])
    # What the other profiles say of each reading, for each profile.
    mixes, wings = scan[: len(MIXES)] / alone, scan[len(MIXES) :].reshape(odds.shape) / shared
    mixes[:, -1] += STRAY * wings.sum(axis=(1, 2, 3, 4))
    wings = (shares.mT @ (wings[:, None] * (common / either)[:, None]) @ sizes).sum(axis=2)
    return separate * (mixes @ MIXES)[..., None, None, None] + likelihoods[:, None] * wings


def _prior(
    allowed: np.ndarray, logarithm: Floats, shapes: Sequence[float] = OTHER_SHAPES
) -> Floats:
    """On the whole grid, from its logarithm over the shares and sizes."""
    return np.reshape(shapes, (-1, 1, 1)) * softmax(np.where(allowed, logarithm, -np.inf))


def _scatter(grid: Floats, sigma: float) -> Floats:
    return softmax(_log_normal(grid, grid[:, None], sigma), axis=1)


def _set_wings(fit: Fit, chances: Floats, pedestals: Floats) -> None:
    """Give the fit the mean of the wings with these chances, and the range of the others."""
    # An unlikely halo may be huge, and the plain mean would then widen every beam. So the likelier
    # of "some" and "none" counts twice.
    dimension, chance = fit.dimension, min(chances.sum(), 1)
    weights = chances * chance / (chance**2 + (1 - chance) ** 2)
    charges = SHARES @ weights
    layers = np.tensordot([charges, SHARES @ pedestals], _WINGS, 2)
    fit.wings = lambda points: np.tensordot(layers, _layers(fit, points))
    fit.terms.values[:2] = fit.wings(fit.points)
    added = SHARES[:, None] * (_beyond(TAILS, dimension) * (SIZES**2 - 1))[:, None]
    mean, whole = np.sum(weights * added), 1 + np.sum(charges * (SIZES**2 - 1))
    values, chances = np.r_[0, added.ravel()], np.r_[1 - chance, chances.ravel()]
    ends = np.quantile(values, [0.1, 0.9], weights=chances, method="inverted_cdf")
    others = np.maximum(np.array([-1, 1]) * np.log1p((ends - mean) / whole) / 2, 0)
    fit.halo_range = np.hypot(others, WING_ERROR / 5 * mean / whole)  # no wing is quite on the grid
