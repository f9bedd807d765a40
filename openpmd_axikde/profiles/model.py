"""What one trace or image shows: the beam on a mesh with its errors, and the background."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..arrays import Floats
from .fit import Fit
from .halo import add_halos
from .masses import target_of
from .readout import Readout, weighted_moments
from .targets import Target
from .wander import wander

SEEN = 6.0  # σ of the noise, by which a beam must stand out
SPIKE = 0.88  # of the beam: if one sample holds more, the size is not resolved
DEEPEST = 0.11  # of the peak: the most that a threshold is believed to have taken off
UNSEEN_ERROR = 0.16  # of what the unseen part adds to a size, for each Gaussian
SHOULDER = 0.05  # of the faintest density that shows: a shoulder may reach to where the fit is this
FARTHEST = 7.0  # σ of the core, beyond which a pedestal is surely no beam
_TARGET_AXES = {1: [[0]], 2: [[0], [1], [0, 1]]}  # of a trace, and of an image


@dataclass(frozen=True, kw_only=True, eq=False)
class ProfileModel:
    """Arrays have the shape and the unit of the readout's signal."""

    readout: Readout
    targets: list[Target]  # the beam; for an image, first its projections on x and y
    beam: Floats  # as a detector would read it that neither clips nor has a background
    halo: Floats  # the part of that which the scan's profiles share
    background: Floats
    pedestal: Floats  # the part of that which is no straight line
    error: Floats  # 1σ, as given or estimated
    area: float  # of the beam, signal·m or signal·m²
    outside: float  # the share of the beam that misses the window
    size_range: Floats  # (d, 2): ln of how much smaller and larger the tails could make each size

    @property
    def target_axes(self) -> list[list[int]]:
        """The readout's axes that each of the `targets` has."""
        return _TARGET_AXES[len(self.readout.axes)]

    @property
    def centroid(self) -> Floats:
        """m, (d,)."""
        return self.targets[-1].centroid

    @property
    def rms(self) -> Floats:
        """The sizes without the wire's width and the bins', m, (d,)."""
        return self.targets[-1].sizes(self.targets[-1].mass)

    def error_at(self, axes: list[Floats]) -> Floats:
        """That of one of the detector's own samples, on the mesh with these axes."""
        pairs = zip(axes, self.readout.axes, strict=True)
        nearest = [np.interp(u, own, np.arange(len(own))).round().astype(int) for u, own in pairs]
        return self.error[np.ix_(*nearest)] * np.sqrt(np.prod(self.readout.joined))

    def shifted(self, distance: Floats) -> "ProfileModel":
        """The same, with `distance`, (d,), added to all positions."""
        return replace(
            self,
            readout=replace(self.readout, axes=list(map(np.add, self.readout.axes, distance))),
            targets=[
                replace(one, origin=one.origin + distance[axes])
                for one, axes in zip(self.targets, self.target_axes, strict=True)
            ],
        )


def fit_readouts(readouts: Sequence[Readout], halo: bool = True) -> list[Fit]:
    """Fit the readouts of one beam: first each alone, and then with what they have in common."""
    fits = list(map(_first_fit, readouts, wander(readouts)))
    flickers = [fit.noise.proportional for fit in fits if fit.noise.proportional >= 0]
    several = sum(len(fit.mixture) > 1 for fit in fits)
    for fit in fits:
        fit.structure = min((0.5 + 2 * several) / len(fits), 1)
        fit.usual_flicker = float(np.median(flickers or [0]))
    add_halos(fits, halo)
    return fits


def _first_fit(readout: Readout, least_error: float) -> Fit:
    """Zeros around a beam with a hard edge look like a threshold, but one that is far too deep."""
    fit = Fit(readout, least_error)
    deepest = DEEPEST * min(2 / len(fit.mixture), 1)  # many Gaussians fit at any depth
    if not readout.threshold or fit.terms.background(fit.amounts).min() > -deepest:
        return fit
    signal = readout.signal - readout.threshold.floor
    return Fit(replace(readout, signal=signal, background=False, threshold=None), least_error)


def model_of(fit: Fit) -> ProfileModel:
    """The beam that a fit shows. A ValueError says why it shows none."""
    readout, shape = fit.readout, fit.readout.signal.shape
    beam = fit.beam(fit.points, fit.blur)
    level = np.average(beam, weights=fit.weight**2) * readout.background
    if np.linalg.norm((beam - level) * fit.weight) < SEEN:
        raise ValueError("it is empty: no signal stands out of its noise")
    target, area = target_of(fit)
    targets = [target.projected(axis) for (axis,) in _TARGET_AXES[fit.dimension][:-1]] + [target]
    if (outside := float(target.mass[~target.measured].sum())) > 0.5:
        raise ValueError(
            "it is flat, or most of its beam lies outside its window: subtract any baseline, or "
            "leave it out"
        )
    for axis, pitch in enumerate(readout.pitch):
        line = np.moveaxis(beam.reshape(shape), axis, 0).reshape(shape[axis], -1).sum(axis=1)
        if line.max() > SPIKE * line.sum() or target.sizes(target.mass)[axis] < pitch / 10:
            raise ValueError(
                f"it is a lone spike, and steps of {pitch:.3g} m do not resolve its size: leave it "
                "out, or scan in finer steps"
            )
    return ProfileModel(
        readout=readout,
        targets=targets,
        beam=fit.unit * beam.reshape(shape),
        halo=fit.unit * (max(fit.amounts[0], 0) * fit.terms.values[0]).reshape(shape),
        background=readout.zero + fit.unit * fit.terms.background(fit.amounts).reshape(shape),
        pedestal=fit.unit * fit.terms.pedestal(fit.amounts).reshape(shape),
        error=fit.unit * fit.error.reshape(shape),
        area=fit.unit * area,
        outside=outside,
        size_range=_size_range(fit, beam, target),
    )


def _size_range(fit: Fit, beam: Floats, target: Target) -> Floats:
    """How far the other readings of the tails would move each size, as in `ProfileModel`."""
    readout, radii = fit.readout, np.linalg.norm(fit.points, axis=0)

    def log_sizes(density: Floats) -> Floats:
        variances = np.diag(weighted_moments(readout.points, density * readout.cells)[1])
        return np.log(np.maximum(variances, readout.pitch**2 / 12)) / 2

    # The more Gaussians a shape needs, the less they say of where it was not seen.
    whole = np.log(target.sizes(target.mass) ** 2 + readout.resolution**2) / 2
    shown = beam * np.minimum(fit.predict(fit.mixture, fit.amounts)[1], 1)
    unseen = min(UNSEEN_ERROR * len(fit.mixture), 1) * np.abs(whole - log_sizes(shown))
    # The pedestal may be beam, and somewhat more than its mean.
    is_far = radii >= min(FARTHEST, np.quantile(radii, 0.8))
    pedestal = fit.terms.pedestal(fit.amounts)
    hump = (pedestal - pedestal[is_far].mean()) * ~is_far
    # A beam that is no Gaussian may have faint shoulders that pass for background.
    body = fit.mixture.values(fit.points, fit.blur).sum(axis=0)
    shoulder = fit.structure * fit.faintest * (body > SHOULDER * fit.faintest) * readout.background
    raised = [np.maximum(log_sizes(beam + one) - log_sizes(beam), 0) for one in (hump, shoulder)]
    # A camera's pixels may collect over less than their pitch.
    if fit.dimension == 2 and readout.background:
        raised[0] += (readout.pitch / readout.joined / np.exp(whole)) ** 2 / 24
    parts = [np.outer(unseen, [1, 1]), np.outer(raised[0], [0, 1.3]), np.outer(raised[1], [0.5, 1])]
    return np.hypot(np.linalg.norm(parts, axis=0), fit.halo_range)
