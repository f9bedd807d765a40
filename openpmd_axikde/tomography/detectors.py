"""Each measurement, ready to be fitted: its targets, its optics, and its comparison with a beam."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from ..arrays import Floats
from ..profiles import ProfileModel, Target, fit_readouts, model_of
from .longitudinal import Longitudinal
from .measurements import DIMENSIONS, Measurement, readout_of
from .optics import Optics

MAX_MEASUREMENTS = 1000
MODEL_ERROR = 0.015  # of the peak: the misfit that the gain of a simulated profile allows for
OTHER_READING = 1.3  # σ: where the other reading of the tails lies, inside a 90% interval
SIMULATION_NOISE = {1: 0.003, 2: 0.01}  # of the peak, at the peak of a profile and of an image


@dataclass(frozen=True, eq=False)
class ProfileFit:
    """One measurement beside its simulation, in the order and the units of the input.

    For a screen, `position` holds the x and then the y of the pixels, and the sizes are along x.
    """

    name: str
    position: Floats  # m
    signal: Floats
    error: Floats  # as given or estimated
    simulated: Floats
    measured_size: float  # m, rms, without the wire's width and the bins'
    simulated_size: float
    oversize: float = 0.0  # measured over simulated rms size, less 1, along the worse axis
    offset: float = 0.0  # the measured centroid less the simulated, over the rms size
    misplaced: float = 0.0  # the share of the beam that the fit has in the wrong place

    @property
    def misfit(self) -> tuple[float, str]:
        """By how much it is off in its worst respect, as a fraction and in words."""
        wider = "wider" if self.oversize > 0 else "narrower"
        return max(
            (abs(self.oversize), f"{self.name} is {abs(self.oversize):.1%} {wider} than the fit"),
            (abs(self.offset) / 3, f"{self.name} is {abs(self.offset):.2f} rms sizes off centre"),
            (2 * self.misplaced, f"{self.name} has {self.misplaced:.1%} of its charge elsewhere"),
        )

    @property
    def chi2(self) -> float:
        """χ² for each measured point. About 1 is a fit to the noise, the simulation's included."""
        used = np.isfinite(self.error)
        own = SIMULATION_NOISE[self.signal.ndim] * np.sqrt(np.abs(self.simulated))
        own *= np.sqrt(np.abs(self.simulated).max())
        return float(
            np.mean(((self.signal - self.simulated) / np.hypot(self.error, own))[used] ** 2)
        )

    @property
    def divergence(self) -> float:
        """The KL divergence from the positive part of the signal to the simulation."""
        used = np.isfinite(self.error)
        p, q = (np.maximum(values[used], 0) for values in (self.signal, self.simulated))
        p, q = p / p.sum(), q / max(q.sum(), 1e-300) + 5e-7
        return float(p[p > 0] @ np.log(p / q * q.sum(), where=p > 0, out=np.zeros_like(p))[p > 0])


@dataclass(frozen=True, eq=False)
class Detector:
    """A profile has one target. A screen has those of its two marginals, and then its own."""

    name: str
    targets: list[Target]
    optics: list[Optics]
    size_errors: Floats  # of each target: the relative 1σ of its size, beyond the noise
    size_ranges: Floats  # (targets, 2): ln of how much smaller and larger its tails could make it
    position: Floats
    signal: Floats
    error: Floats
    simulate: Callable[[Target, Floats], Floats]  # the reading, from the last target and its masses

    def compare(self, targets: Sequence[Target], masses: Sequence[Floats]) -> ProfileFit:
        """With a beam that puts `masses` on `targets`, which are this detector's, perhaps moved."""
        simulated = self._at_best_gain(self.simulate(targets[-1], masses[-1]))
        lines = slice(min(len(targets), 2))
        measured = np.array([one.sizes(one.mass)[0] for one in self.targets[lines]])
        fitted = np.array([t.sizes(m)[0] for t, m in zip(targets[lines], masses, strict=False)])
        centroid = self.targets[0].moments(self.targets[0].mass)[0]
        return ProfileFit(
            self.name,
            self.position,
            self.signal,
            self.error,
            simulated,
            measured[0],
            fitted[0],
            oversize=float(max(measured / (fitted + 1e-300) - 1, key=abs)),
            offset=float((centroid - targets[0].moments(masses[0])[0]) / measured[0]),
            misplaced=max(map(Target.misplaced, targets, masses)),
        )

    def _at_best_gain(self, simulated: Floats) -> Floats:
        used = np.isfinite(self.error)
        peak = self.signal[used].max()
        signal, error = self.signal[used] / peak, self.error[used] / peak
        weighted = simulated[used] / (error**2 + MODEL_ERROR**2 * (np.abs(signal) + 0.01))
        return peak * simulated * (weighted @ signal) / max(weighted @ simulated[used], 1e-300)


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None


def build_detectors(
    measurements: Sequence[Measurement],
    dimension: int | None,
    longitudinal: Longitudinal | None,
    axisymmetric: bool,
) -> list[Detector]:
    """Check the measurements and prepare them. `dimension` is the prior's, if there is one."""
    if len(measurements) > MAX_MEASUREMENTS:
        raise ValueError(f"{len(measurements)} profiles are over the limit of {MAX_MEASUREMENTS}")
    checked = []
    for index, measurement in enumerate(measurements):
        if not isinstance(measurement, Measurement):
            kind = type(measurement).__name__
            raise ValueError(f"profile {index} must be a Profile or a Screen, not {kind}")
        label = f"{type(measurement).__name__.lower()} {index}"
        name = label if measurement.name is None else str(measurement.name)
        with _naming(label if measurement.name is None else f"{label} ({name})"):
            checked.append(replace(measurement.checked(), name=name))

    sizes = [m.dimension if callable(m.matrix) else len(m.matrix) for m in checked]
    known = [size for size in sizes if size is not None]
    usual = dimension or (max(known, key=known.count) if known else None)
    allowed: Sequence[int | None] = [usual]
    if axisymmetric or longitudinal:  # the reconstruction is 4D
        allowed = [2] * bool(axisymmetric) + [4] + [6] * bool(longitudinal)
    prepared = []
    for measurement, size in zip(checked, sizes, strict=True):
        with _naming(str(measurement.name)):
            size = size or usual
            if size not in DIMENSIONS:
                raise ValueError("its map needs dimension=2, 4 or 6, or a prior that tells it")
            if size not in allowed:
                listed = " or ".join(f"{n}×{n}" for n in allowed)
                raise ValueError(
                    f"its matrix is {size}×{size}, but the other profiles, the prior or the "
                    f"options call for {listed}"
                )
            prepared.append((measurement, *_optics(measurement, size, longitudinal, axisymmetric)))
    unfitted = {
        one: readout_of(one, spread.min()).cropped().binned()
        for one, _, spread in prepared
        if one.model is None
    }
    fits = dict(zip(unfitted, fit_readouts(list(unfitted.values())), strict=True))
    detectors = []
    for one, optics, spread in prepared:
        with _naming(str(one.name)):
            detectors.append(_detector(one, one.model or model_of(fits[one]), optics, spread))
    return _doubting_odd_tails(detectors) if detectors else []


def typical_range(detectors: Sequence[Detector]) -> Floats:
    """The median of the `size_ranges` of profiles and of the screens' marginals, (2,)."""
    return np.median(np.concatenate([one.size_ranges[:2] for one in detectors]), axis=0)


def _doubting_odd_tails(detectors: list[Detector]) -> list[Detector]:
    """A size whose tails are less sure than the others' counts for less in a fit.

    At a waist, tails under the noise can hold a fifth of the variance.
    """
    typical, doubted = typical_range(detectors), []
    for one in detectors:
        odd = np.maximum(one.size_ranges - typical, 0).mean(axis=1) / OTHER_READING
        doubted.append(replace(one, size_errors=np.hypot(one.size_errors, odd)))
    return doubted


def _optics(
    measurement: Measurement, dimension: int, longitudinal: Longitudinal | None, axisymmetric: bool
) -> tuple[Optics, Floats]:
    """What each axis sees of the fitted coordinates, and the rms that all else adds to it, m."""
    optics = Optics.of(measurement.matrix, measurement.view(dimension))
    if optics.function is not None and dimension != 4 and (longitudinal or axisymmetric):
        raise ValueError("with axisymmetric= or longitudinal=, a map must act on 4 coordinates")
    spread = np.atleast_1d(measurement.spread).astype(float)
    rows = np.pad(optics.rows, ((0, 0), (0, 6 - dimension)))
    if longitudinal is not None:
        dispersive = longitudinal.spread(rows)
        if len(dispersive) == 2 and dispersive.all():
            raise ValueError(
                "dispersion along both axes of a screen is not modelled: pass profiles"
            )
        spread = np.hypot(spread, dispersive)
    if longitudinal or axisymmetric:
        optics = replace(optics, rows=rows[:, :4])
        if not optics.rows.any(axis=1).all():
            raise ValueError("it sees nothing of the transverse planes")
    return optics, spread


def _detector(one: Measurement, model: ProfileModel, optics: Optics, spread: Floats) -> Detector:
    count = len(model.targets)
    # A model from a scan's cleaning has the very samples, or those that space charge has moved.
    source = one if one.model is None else model.readout
    gains = one.gains if one.model is None else 1.0
    error = gains * model.error_at(one.axes) if one.error is None else np.asarray(one.error)
    return Detector(
        str(one.name),
        [
            replace(target, spread=spread[axes])
            for target, axes in zip(model.targets, model.target_axes, strict=True)
        ],
        [optics] if count == 1 else [optics.axis(0), optics.axis(1), optics],
        one.size_error * np.array([1, 1, 0.5])[:count],
        np.r_[model.size_range, [[0, 0]]][:count],
        np.concatenate(one.axes),
        one.signal,
        error,
        lambda target, mass: gains * target.reading(mass, source.axes, source.resolution),
    )
