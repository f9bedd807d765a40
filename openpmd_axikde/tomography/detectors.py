"""Each measurement, ready to be fitted: its targets, its optics, and its comparison with a beam."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..arrays import Floats
from .curve import fit_curve
from .longitudinal import Longitudinal
from .measurements import DIMENSIONS, Measurement, Profile, Screen
from .optics import Optics
from .targets import (
    Target,
    profile_target,
    screen_errors,
    screen_target,
    simulate_profile,
)

MAX_MEASUREMENTS = 1000
MODEL_ERROR = 0.015  # of the peak: the misfit that the gain of a simulated profile allows for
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
    size_error: float
    position: Floats
    signal: Floats
    error: Floats
    simulate: Callable[[Target, Floats], Floats]  # the reading, from the last target and its masses

    def compare(self, targets: Sequence[Target], masses: Sequence[Floats]) -> ProfileFit:
        """With a beam that puts `masses` on `targets`, which are this detector's, perhaps moved."""
        simulated = self._at_best_gain(self.simulate(targets[-1], masses[-1]))
        measured, fitted = (
            self.targets[0].sizes(self.targets[0].mass)[0],
            targets[0].sizes(masses[0])[0],
        )
        return ProfileFit(
            self.name, self.position, self.signal, self.error, simulated, measured, fitted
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
    detectors = []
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
            detectors.append(_detector(measurement, size, longitudinal, axisymmetric))
    return detectors


def _detector(
    measurement: Measurement, dimension: int, longitudinal: Longitudinal | None, axisymmetric: bool
) -> Detector:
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
    name = str(measurement.name)
    if isinstance(measurement, Screen):
        return _screen_detector(name, measurement, optics, spread)
    curve, response, error = fit_curve(measurement)
    return Detector(
        name,
        [profile_target(curve, spread[0])],
        [optics],
        measurement.size_error,
        measurement.position,
        measurement.signal,
        error,
        partial(simulate_profile, response),
    )


def _screen_detector(name: str, screen: Screen, optics: Optics, spread: Floats) -> Detector:
    error = screen_errors(screen)
    marginals = []
    for axis, position in enumerate((screen.x, screen.y)):
        signal, noise = screen.image.sum(axis=1 - axis), np.linalg.norm(error, axis=1 - axis)
        profile = Profile(position, signal, screen.matrix, error=noise, sampling=screen.sampling)
        marginals.append(profile_target(fit_curve(profile.checked())[0], spread[axis]))
    target = screen_target(replace(screen, spread=tuple(spread)), error, marginals)

    def simulate(target: Target, mass: Floats) -> Floats:  # its blur already holds the pixel's
        return target.density(mass, *np.meshgrid(screen.x, screen.y, indexing="ij"))

    return Detector(
        name,
        [*marginals, target],
        [optics.axis(0), optics.axis(1), optics],
        0.0,
        np.r_[screen.x, screen.y],
        screen.image,
        np.hypot(error, 1e-5 * screen.image.max()),
        simulate,
    )
