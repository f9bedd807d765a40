"""The fit of one image.

A mixture of Gaussians finds the background, and stands for the beam where the camera does not show
it: under the noise or a threshold, in saturated pixels and off the image. Everywhere else the
pixels themselves count. The two projections of that density are then fitted like any profile.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage
from scipy.optimize import approx_fprime

from ..arrays import Floats
from .mixture import Clipping, Mixture, fit_mixture
from .noise import FAINT, Mask, holds_beam, noise_model
from .samples import Readout, weighted_moments
from .tails import Tails
from .targets import HALO_SHAPE_ERROR, Target, screen_target
from .wires import SHAPE_ERROR, ProfileModel, fit_profile

REACH = 12  # σ of the core, out to which an image is looked at
MIXTURE_BINS = 64  # along each axis
APERTURE = 0.2  # of a bin's noise: where the beam is fainter, the pixels add only noise
_ADEQUATE = 2.0  # the χ² a pixel up to which the Gaussians are trusted under a threshold
_LEAST_MISMATCH = 0.015  # by which the ratios of size to core truly differ between images
_CORE_LEVEL, _CORE_RMS = 0.25, 0.636  # the rms of a unit Gaussian's excess over that level


@dataclass(frozen=True, kw_only=True, eq=False)
class ImageModel:
    """What one image shows. Arrays are (nx, ny), in the unit of the image."""

    marginals: list[ProfileModel]  # along x and y
    target: Target
    density: Floats  # the pixels where they show the beam, and the mixture elsewhere
    background: Floats
    error: Floats  # as given or estimated
    size_error: Floats  # (2,), relative 1σ of the rms sizes, from the fit of background and tails
    outside: float  # the share of the beam that misses the image

    def shifted(self, distance: Floats) -> "ImageModel":
        """The same, with `distance`, (2,), added to all positions."""
        return replace(
            self,
            marginals=list(map(ProfileModel.shifted, self.marginals, distance)),
            target=replace(self.target, origin=self.target.origin + distance),
        )


def pooled(models: Sequence[ImageModel]) -> list[ImageModel]:
    """The models, with sizes that lean on each other as far as their errors explain their scatter.

    A faint halo leaves each image's size uncertain, but its ratio to the core's size is much the
    same in all. The logarithms of those ratios are shrunk towards their mean (empirical Bayes).
    """
    if len(models) < 3:
        return list(models)
    ratios = np.log(
        [[m.rms / m.readout.samples.core.sigma for m in one.marginals] for one in models]
    )
    variances = np.array([one.size_error for one in models]) ** 2 + 1e-12
    between = max(ratios.var(ddof=1) - variances.mean(), 0) + _LEAST_MISMATCH**2
    mean = np.average(ratios, weights=1 / (variances + between))
    stretches = np.exp((mean - ratios) * variances / (variances + between))
    return [
        replace(
            one,
            marginals=[
                replace(marginal, target=marginal.target.moved(np.zeros(1), stretch[[axis]]))
                for axis, marginal in enumerate(one.marginals)
            ],
            target=one.target.moved(np.zeros(2), stretch),
        )
        for one, stretch in zip(models, stretches, strict=True)
    ]


def pixel_noise(image: Floats, valid: Mask) -> tuple[float, Floats]:
    """The rms noise without light, and that of each pixel, from the `valid` pixels' roughness."""
    level = ndimage.uniform_filter(image, 3) - np.quantile(image, 0.1)
    level = np.maximum(level / level.max(), 0)
    squares = np.diff(np.diff(image, 2, axis=0), 2, axis=1) ** 2 / 36
    # Next to clipped pixels, those that the noise has lifted are too few to show it.
    clear = ndimage.minimum_filter(valid, 5)[1:-1, 1:-1]
    clear |= clear.sum() < 9
    constant, proportional = noise_model(squares[clear], level[1:-1, 1:-1][clear])
    constant = max(constant, (FAINT * np.ptp(image)) ** 2)
    return math.sqrt(constant), np.sqrt(constant + max(proportional, 0) * level)


def image_core(image: Floats, noise: float) -> tuple[Floats, Floats, float]:
    """The centre and the σ of the bright part, in pixels, each (2,), and its peak over the rest."""
    for size in (1, 3, 7, 15, 31):  # smooth just enough that noise does not reach the level
        smooth = ndimage.uniform_filter(image, size)
        smooth = smooth - np.quantile(smooth, 0.25)
        if _CORE_LEVEL * smooth.max() > 6 * noise / size:
            break
    excess = np.maximum(smooth - _CORE_LEVEL * smooth.max(), 0) + 1e-300
    centre, sigma = _centres_and_sizes([np.arange(1.0 * count) for count in image.shape], excess)
    return centre, np.maximum(sigma / _CORE_RMS, 0.5), float(smooth.max())


def binned(values: Floats, factors: np.ndarray) -> Floats:
    """The means over blocks of `factors` along each axis. What is left over is dropped."""
    counts = np.array(values.shape) // factors
    whole = values[tuple(slice(count) for count in counts * factors)]
    return whole.reshape(np.c_[counts, factors].ravel()).mean(
        axis=tuple(range(1, 2 * len(counts), 2))
    )


def fit_image(
    axes: list[Floats],
    image: Floats,
    error: Floats,
    sampling: str = "bin",
    clipping: Clipping | None = None,
) -> ImageModel:
    """Fit an image at the even positions `axes`, m. An infinite `error` marks a missing pixel.

    With a `clipping`, even one that clips nothing, the image has a background too.
    """
    seen = np.isfinite(error)
    sigma = np.where(seen, np.hypot(error, FAINT * np.ptp(image)), 0)
    centre, size, peak = image_core(image, float(np.median(sigma[seen])))
    zero = float(np.quantile(image, 0.25)) if clipping else 0.0
    camera = (clipping or Clipping()).scaled(zero, peak)
    light, sigma = (image - zero) / peak, sigma / peak
    scaled = [(np.arange(n) - c) / s for n, c, s in zip(image.shape, centre, size, strict=True)]
    freedom = float(np.mean(light > camera.floor + 1e-9)) if camera.low > -np.inf else 1.0
    freedom *= bool(clipping)
    mixture, covariance, pixels = _fit_near_core(scaled, light, sigma, camera, freedom)

    # From here on, the image is padded as far as the beam reaches.
    chances = mixture.beam_chances() if clipping else np.ones(len(covariance) // 6 - 1)
    pads = _padding(mixture, chances, scaled)
    frame = tuple(slice(low, low + n) for (low, _), n in zip(pads, image.shape, strict=True))
    axes, scaled = (list(map(_extended, some, pads)) for some in (axes, scaled))
    light, sigma, seen = (np.pad(values, pads) for values in (light, sigma, seen))
    beam, stray = np.tensordot([chances, 1 - chances], mixture.values(*scaled), 1)
    background = stray + np.tensordot(mixture.parameters[:6], mixture.background_terms(*scaled), 1)
    (reading, slope), (dark, _) = camera(beam + background), camera(background)
    residual = (light - reading) * seen
    aperture = seen / (1 + (APERTURE * sigma / (beam * math.sqrt(pixels) + 1e-30)) ** 2)
    # What stands out is beam even if the mixture has missed it; on a background, only beside it.
    missed = holds_beam(residual, sigma**2) & seen
    if clipping:
        missed &= ndimage.binary_propagation(aperture > 0.5, mask=missed | (aperture > 0.5))
    aperture = np.maximum(aperture, missed)
    density = beam + aperture * residual
    if camera.low > -np.inf:
        # Gaussians that fit the lit pixels badly say little of the rest, and never reach far.
        lit = seen & (light > camera.floor)
        misfit = residual[lit] ** 2 / (sigma**2 + (SHAPE_ERROR * light) ** 2)[lit]
        trust = min(_ADEQUATE / misfit.mean(), 1)
        distance = ndimage.distance_transform_edt(~lit, 1 / size)
        highest = (camera.low + 3 * camera.noise - background) * np.exp(-distance)
        density = np.where(lit, density, np.minimum(density, np.maximum(highest, 0)))
        density = trust * density + (1 - trust) * aperture * (light - dark)
    noise, assumed = aperture * sigma, SHAPE_ERROR * beam * (1 - aperture * np.clip(slope, 0, 1))

    # What the camera does not show at all may be off by a part of what it adds to the sizes.
    shown = np.maximum(reading - dark, 0) * seen
    rms, shown_rms = (_centres_and_sizes(scaled, one)[1] for one in (beam, shown))
    added = np.abs(np.log(rms / (shown_rms + 1e-9))) * HALO_SHAPE_ERROR / 2
    # A camera's pixels may collect over less than their pitch.
    fill = bool(clipping) * (sampling == "bin") / (24 * (rms * size) ** 2)
    sizes = mixture.log_sizes(chances)
    down, up = (mixture.log_sizes(chances**power) - sizes for power in (3, 0.5))
    ranges = np.hypot(added, [down, np.hypot(up, fill)])
    marginals = []
    for axis, position in enumerate(axes):
        errors = np.hypot(np.linalg.norm(noise, axis=1 - axis), assumed.sum(axis=1 - axis))
        signal = density.sum(axis=1 - axis)
        readout = Readout(position=position, signal=signal, error=errors, sampling=sampling)
        tails = replace(Tails.none(readout), size_range=tuple(ranges[:, axis]))
        marginals.append(fit_profile(readout, tails, background=False))
    inside, targets = np.pad(np.ones(image.shape, bool), pads), [one.target for one in marginals]
    return ImageModel(
        marginals=marginals,
        target=screen_target(axes, density, np.hypot(noise, assumed), inside, targets),
        density=peak * density[frame],
        background=zero + peak * background[frame],
        error=np.where(seen, peak * sigma, np.inf)[frame],
        size_error=_size_errors(mixture, covariance, chances) * bool(clipping),
        outside=float(1 - beam[frame].sum() / beam.sum()),
    )


def _padding(mixture: Mixture, chances: Floats, axes: list[Floats]) -> np.ndarray:
    """The pixels to add before and after each axis, (2, 2), for 4σ of each Gaussian of the beam."""
    _, centres, variances = (one[chances >= chances.max() / 2] for one in mixture.moments())
    reaches = 4 * np.sqrt(variances)
    ends = zip(axes, (centres - reaches).min(axis=0), (centres + reaches).max(axis=0), strict=True)
    pads = [np.clip([u[0] - low, high - u[-1]] / (u[1] - u[0]), 0, len(u)) for u, low, high in ends]
    return np.array(pads, int)


def _size_errors(mixture: Mixture, covariance: Floats, chances: Floats) -> Floats:
    """The relative errors of the mixture's two rms sizes, from those of its parameters."""
    slopes = approx_fprime(
        mixture.parameters,
        lambda trial: replace(mixture, parameters=trial).log_sizes(chances),
        1e-5,
    )
    return np.sqrt(np.diag(slopes @ covariance @ slopes.T))


def _fit_near_core(
    axes: list[Floats], light: Floats, sigma: Floats, camera: Clipping, freedom: float
) -> tuple[Mixture, Floats, int]:
    """`fit_mixture` on coarse bins, and the pixels in a bin. A missing pixel has no `sigma`."""
    near = [np.abs(axis) < REACH for axis in axes]
    factors = np.array([math.ceil(one.sum() / MIXTURE_BINS) for one in near])
    image, variance, missing = (
        binned(values[np.ix_(*near)], factors) for values in (light, sigma**2, sigma == 0)
    )
    level = np.maximum(ndimage.uniform_filter(image, 3), 0)
    weight = (missing == 0) / np.sqrt(variance / factors.prod() + (SHAPE_ERROR * level) ** 2 + 1e-8)
    coarse = [
        binned(axis[one], factors[[k]])
        for k, (axis, one) in enumerate(zip(axes, near, strict=True))
    ]
    return *fit_mixture(coarse, image, weight, camera, factors, freedom), int(factors.prod())


def _extended(axis: Floats, pad: np.ndarray) -> Floats:
    step = (axis[-1] - axis[0]) / (len(axis) - 1)
    return axis[0] + step * np.arange(-pad[0], len(axis) + pad[1])


def _centres_and_sizes(axes: list[Floats], image: Floats) -> tuple[Floats, Floats]:
    along = [weighted_moments(axis[:, None], image.sum(axis=1 - k)) for k, axis in enumerate(axes)]
    return np.ravel([mean for mean, _ in along]), np.sqrt([one.item() for _, one in along])
