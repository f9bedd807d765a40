"""From a fit to the beam's masses on a mesh, with their errors."""

import math

import numpy as np
from scipy.special import softmax

from ..arrays import Floats
from .fit import Fit
from .readout import along_axes, mesh_points, weighted_moments
from .targets import BINNING_VARIANCE, Target

# Each dictionary is by the number of axes.
MOST_NODES = {1: 200, 2: 56}  # along each axis
NEGLECTED = {1: 1e-6, 2: 3e-5}  # the share of the charge that may lie beyond the mesh
DRAWS = 128  # of the errors
SMOOTHING = 0.3  # σ of the core


def target_of(fit: Fit) -> tuple[Target, float]:
    """The beam, and its integral in the fit's unit times m or m²."""
    readout, nodes = fit.readout, _nodes(fit)
    signed, modes = _density(fit, nodes)
    density, points = (
        np.maximum(signed, np.linalg.norm(modes, axis=0) / 5 + 1e-12),
        mesh_points(nodes),
    )
    if signed.sum() < density.sum() / 2:
        raise ValueError("it is empty: its signal sums to nothing")
    low, high = readout.points[[0, -1]] + np.outer([-0.5, 0.5], readout.pitch)
    measured = ((points >= low) & (points <= high)).all(axis=1).reshape(density.shape)
    target = Target.of(nodes, density / density.sum(), modes / density.sum(), measured)
    # Lifting the noisy tails above zero must neither move nor widen the beam.
    shift = weighted_moments(points, signed.ravel())[0] - target.centroid
    stretch = np.clip(target.sizes(signed) / (target.sizes(density) + 1e-300), 0.9, 1)
    return target.moved(shift, stretch), float(density.sum() * target.step.prod())


def _nodes(fit: Fit) -> list[Floats]:
    """The axes of an even mesh that holds the beam and resolves its sharpest part, m."""
    readout, mixture, neglected = fit.readout, fit.mixture, NEGLECTED[fit.dimension]
    (centres, sizes), shares = fit.extents(mixture), softmax(mixture.parameters[:, 0])
    reach = np.sqrt(2 * np.log1p(shares / neglected))[:, None] * sizes
    radii = np.arange(40.0)
    halo = fit.wings(np.eye(fit.dimension)[0, :, None] * radii)[0] * radii**fit.dimension
    width = radii[halo > 30 * neglected].max(initial=0) * readout.core.sigma
    low = np.minimum((centres - reach).min(axis=0), readout.core.centre - width)
    high = np.maximum((centres + reach).max(axis=0), readout.core.centre + width)
    sharpest = (shares @ (sizes**2 + readout.pitch**2 / 12) ** -1) ** -0.5
    step = np.clip(readout.pitch, sharpest / 8, sharpest / 2.5)
    step = np.maximum(step, (high - low) / MOST_NODES[fit.dimension])
    return [np.arange(a - 2 * h, b + 2.5 * h, h) for a, b, h in zip(low, high, step, strict=True)]


def _density(fit: Fit, nodes: list[Floats]) -> tuple[Floats, Floats]:
    """The beam's density at the nodes, and `DRAWS` modes of its error along a first axis.

    To the Gaussians and the halo is added what they leave over, through a Wiener filter. So the
    samples decide wherever they show the beam, and the model only where they do not.
    """
    readout, shape = fit.readout, tuple(map(len, nodes))
    reading, _, slopes = fit.predict(fit.mixture, fit.amounts)
    residual, error = np.where(fit.weight > 0, [fit.signal - reading, fit.error], 0)
    sharp, smooth = _wiener_gains(fit, error)
    near = list(map(_kernel, nodes, readout.axes, readout.widths, 0 * readout.pitch))
    wide = list(map(_kernel, nodes, readout.axes, readout.widths, SMOOTHING * readout.core.sigma))

    def filtered(values: Floats, structure: float) -> Floats:
        parts = [(values * gain).reshape(-1, *readout.signal.shape) for gain in (sharp, smooth)]
        return along_axes(near, parts[0]) + structure * along_axes(wide, parts[1])

    points = fit.whitened(mesh_points(nodes))
    blur = fit.blur_of(math.sqrt(BINNING_VARIANCE) * np.array([u[1] - u[0] for u in nodes]))
    density = fit.beam(points, blur).reshape(shape) + filtered(residual, fit.structure)[0]

    # All this is linear in the noise and in the priors' means, so draws of those give its error.
    rng, precision = np.random.default_rng(0), fit.priors(fit.mixture, fit.amounts)[1]
    noise, weighted = rng.standard_normal((DRAWS, len(error))) * error, slopes * fit.weight**2
    pulls = noise @ weighted.T + rng.standard_normal((DRAWS, len(precision))) * np.sqrt(precision)
    changes = np.linalg.solve(weighted @ slopes.T + np.diag(precision), pulls.T).T
    by_parameters = np.vstack([fit.mixture.linearised(points, blur)[1], fit.wings(points)[0]])
    modes = (changes[:, : len(by_parameters)] @ by_parameters).reshape(DRAWS, *shape)
    modes += filtered(noise - changes @ slopes, math.sqrt(fit.structure))
    return density, modes / math.sqrt(DRAWS)


def _wiener_gains(fit: Fit, error: Floats) -> tuple[Floats, Floats]:
    """The shares of each residual that are kept as they are, and that are kept smoothed.

    The first is how far the residuals exceed the noise. The rest counts wherever the beam is
    brighter than the noise, since a feature too weak for a Gaussian of its own still has a size.
    """
    beam = fit.beam(fit.points, fit.blur) * (error > 0)
    misfit = beam * fit.misfit()
    sharp = misfit / (misfit + error**2 + 1e-30)
    return sharp, (1 - sharp) * beam**2 / (beam**2 + fit.faintest**2)


def _kernel(nodes: Floats, position: Floats, widths: Floats, sigma: float) -> Floats:
    """The matrix that smooths a density at `position` by at least `sigma`, onto the `nodes`."""
    sigmas = np.maximum(sigma, np.maximum(0.5 * (nodes[1] - nodes[0]), 0.5 * widths))
    exponents = np.minimum(((nodes[:, None] - position) / sigmas) ** 2 / 2, 100)
    return np.exp(-exponents) * widths / (math.sqrt(2 * math.pi) * sigmas)
