"""The loop of envelope fits, reconstructions and tracking."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np

from ...arrays import Floats
from ...beamline import Intensity, SlicedLine, effective_matrices, track
from ...species import find_species
from ...tomography import Longitudinal, Profile, ProfileFit, Reconstruction, Screen, fit_moments
from ..scan import Scan
from .quantiles import Moved, move
from .sizes import MOST_FEEDBACK, EnvelopeFit

NEGLIGIBLE = 0.003  # a relative change of the emittances and of β
EVIDENT = 0.02  # a relative change of a squared size that cannot be negligible
SETTLED = 0.007  # the change of the emittances and of β that another round may be expected to make
# In each round of tracking. A scan that needs the third is also sensitive to the sample's noise.
PARTICLES = (2**15, 2**15, 2**17)

Measurements = list[Profile | Screen]


class LinearFit(Protocol):
    """The reconstruction with a scan's settings; a draft is rough and quick."""

    def __call__(self, measured: Measurements, /, draft: bool = False) -> Reconstruction: ...


@dataclass(frozen=True, eq=False)
class ScanFit:
    """A reconstruction, and what space charge did to it."""

    scan: Scan
    steps: list[str]  # of each measurement
    reconstruction: Reconstruction  # its fits are at the positions that were measured
    report: dict[str, Any]  # "model" says how space charge was treated
    compared: dict[str, Floats] = field(default_factory=dict)  # covariances "with" and "without" it
    amplify: Callable[[Floats], Floats] = lambda replicas: replicas  # what it does to the errors
    envelope: EnvelopeFit | None = None  # if the matrices hold it
    # By step, a sample of the beam there, (n, 6), as tracked and as its matrix takes it.
    samples: dict[str, tuple[Floats, Floats]] = field(default_factory=dict)

    def matrices(self, steps: list[str], varied: Scan | None = None) -> Floats:
        """To steps or places, (k, 6, 6), with the linear part of space charge.

        `varied` is the scan with other magnets, or with another energy, charge or bunch length.
        """
        scan = varied or self.scan
        if self.envelope is None or math.isinf(scan.lumping(steps)):
            return np.array([scan.matrix(step) for step in steps])
        slices, rows = _slices(scan, steps)
        stretch = (scan.settings.beam.sigma_z or 1) / (self.scan.settings.beam.sigma_z or 1)
        return self.envelope.matrices_of(slices, _intensity(scan), stretch)[rows]

    def growth(self, step: str) -> Floats:
        """The (6, 6) factor on a step's matrix that gives each plane its tracked rms ellipse."""
        growth = np.eye(6)
        if arrived := self._arrived(step):
            for plane in (slice(0, 2), slice(2, 4)):
                tracked, linear = (np.linalg.cholesky(np.cov(one[:, plane].T)) for one in arrived)
                growth[plane, plane] = tracked @ np.linalg.inv(linear)
        return growth

    def predict(self, measurement: Profile | Screen, step: str) -> ProfileFit:
        """A cleaned measurement that was not fitted, beside what the beam would show there."""
        measurement = replace(measurement, matrix=self.matrices([step])[0])
        plain = self.reconstruction.predict(measurement)
        if (arrived := self._arrived(step)) is None:
            return plain
        moved = move(measurement, *arrived, np.random.default_rng(0))
        return moved.fit_as_measured(self.reconstruction.predict(moved.measurement), plain)

    def _arrived(self, step: str) -> tuple[Floats, Floats] | None:
        if self.envelope is None or math.isinf(self.scan.lumping([step])):
            return None
        if step not in self.samples:
            rng = np.random.default_rng(0)
            sample = _sample(self.reconstruction, self.envelope, PARTICLES[0], rng)
            tracked = track(self.scan.line(step), sample, self.envelope.intensity)
            self.samples[step] = tracked, sample @ self.matrices([step])[0].T
        return self.samples[step]


def fit_scan(scan: Scan, measured: Measurements, steps: list[str], fit: LinearFit) -> ScanFit:
    """Run `fit` on the measurements, each of which was taken at the step of that index."""
    options, beam = scan.settings.fit, scan.settings.beam
    if not options.space_charge:
        return ScanFit(scan, steps, fit(measured), {"model": "off"})
    if not beam.current and not (beam.charge and beam.sigma_z):
        return ScanFit(scan, steps, fit(measured), {"model": "unstated"})
    slices, rows = _slices(scan, steps)
    is_trackable = math.isfinite(scan.lumping(steps))
    # Where space charge plainly matters, the fit without it is only a start, and a draft will do.
    is_evident = is_trackable and _size_change(scan, measured, slices) > EVIDENT
    plain = ScanFit(scan, steps, fit(measured, draft=is_evident), {"model": "negligible"})
    envelope = EnvelopeFit(
        slices, measured, rows, _intensity(scan), plain.reconstruction, bool(options.axisymmetric)
    )
    if not is_evident and envelope.first_order_effect() < NEGLIGIBLE:
        return plain
    if not is_trackable:
        return _estimated(plain, measured, envelope)
    return _tracked(replace(plain, envelope=envelope), measured, envelope, fit)


def _size_change(scan: Scan, measured: Measurements, slices: SlicedLine) -> float:
    """About the most by which space charge changes ln of a squared size; 0 if that is not known."""
    longitudinal = Longitudinal(sigma_z=scan.settings.beam.sigma_z or 0, sigma_delta=0)
    axisymmetric = bool(scan.settings.fit.axisymmetric)
    try:
        betatron = fit_moments(measured, longitudinal=longitudinal, axisymmetric=axisymmetric)
    except ValueError:  # a plane is left to the prior
        return 0.0
    covariance, sizes = longitudinal.covariance(betatron), []
    for scale in (0.0, 1.0):
        rows = effective_matrices(slices, covariance, _intensity(scan), scale)[-1][:, [0, 2]]
        sizes.append(np.sum(rows @ covariance * rows, axis=-1))
    return float(np.abs(np.log(sizes[1] / sizes[0])).max())


def _tracked(
    start: ScanFit, measured: Measurements, envelope: EnvelopeFit, fit: LinearFit
) -> ScanFit:
    """The rounds of tracking, from the fit without space charge."""
    envelope.fit(measured)
    result = plain = start.reconstruction  # its shape will do for a first round
    moves = []
    for rounds, count in enumerate(PARTICLES, 1):
        moved = _moved(start, measured, result, envelope, count)
        moves.append(envelope.fit([one.measurement for one in moved]))
        first_change, change = np.abs(moves[0]).max(), np.abs(moves[-1]).max()
        # The nonlinear part of space charge changes with the beam by about its own share.
        is_last = change * first_change < SETTLED or rounds == len(PARTICLES)
        if rounds == 1 or is_last:
            pairs = zip(moved, start.matrices(start.steps), strict=True)
            result = fit([replace(one.measurement, matrix=matrix) for one, matrix in pairs])
        if is_last:
            break
        if rounds == 2:  # Aitken's extrapolation
            repeat = np.clip(moves[1] @ moves[0] / (moves[0] @ moves[0]), 0, MOST_FEEDBACK)
            envelope.point = envelope.point + moves[-1] * repeat / (1 - repeat)
    fits = map(Moved.fit_as_measured, moved, result.fits, plain.fits)
    settings = start.scan.settings
    stated = ["charge", "sigma_z"] if settings.beam.charge else ["charge"]
    report = {
        "model": "tracked",
        "rounds": rounds,
        "last_change": float(change),
        "lumping": start.scan.lumping(start.steps),
        "errors": {name: getattr(settings.errors, name) for name in stated},
    }
    return replace(
        start,
        reconstruction=replace(result, fits=tuple(fits)),
        report=report,
        compared={"with": result.covariance, "without": plain.covariance},
        amplify=envelope.replica_map(result.covariance, moves, result.seed),
    )


def _moved(
    fitted: ScanFit,
    measured: Measurements,
    shape: Reconstruction,
    envelope: EnvelopeFit,
    count: int,
) -> list[Moved]:
    """The measurements as they would be if the field of this beam were linear."""
    rng = np.random.default_rng([shape.seed, 4])
    sample, steps = _sample(shape, envelope, count, rng), list(dict.fromkeys(fitted.steps))
    for step, matrix in zip(steps, fitted.matrices(steps), strict=True):
        tracked = track(fitted.scan.line(step), sample, envelope.intensity)
        fitted.samples[step] = tracked, sample @ matrix.T
    pairs = zip(measured, fitted.steps, strict=True)
    return [move(one, *fitted.samples[step], rng) for one, step in pairs]


def _estimated(plain: ScanFit, measured: Measurements, envelope: EnvelopeFit) -> ScanFit:
    """The fit stays as it is, and the change that guessed lines would make becomes a 1σ error."""
    covariance, coordinates = plain.reconstruction.covariance, envelope.coordinates
    envelope.fit(measured, scale=0.0)
    shift = envelope.fit(measured)

    def amplify(replicas: Floats) -> Floats:
        draws = np.random.default_rng([plain.reconstruction.seed, 5]).normal(size=len(replicas))
        return coordinates.moved(replicas, coordinates.point(replicas), np.outer(draws, shift))

    guess = coordinates.covariance(coordinates.point(covariance) + shift)
    compared = {"with": guess, "without": covariance}
    return replace(plain, report={"model": "estimated"}, compared=compared, amplify=amplify)


def _sample(
    result: Reconstruction, envelope: EnvelopeFit, count: int, rng: np.random.Generator
) -> Floats:
    """Particles of the result's shape with exactly the envelope fit's second moments, (n, 6)."""
    points = result.sample(count)
    if result.longitudinal:
        points = result.longitudinal.extend(points, rng)
    order = [4, 5, 0, 1, 2, 3]  # with z and δ first, their plane keeps its stated shape
    have, wanted = np.cov(points.T), envelope.covariance(envelope.point)
    ridge = np.diag(1e-12 * np.diag(wanted) + 1e-40)  # z or δ may have no spread of their own
    before, after = (np.linalg.cholesky((one + ridge)[order][:, order]) for one in (have, wanted))
    points -= points.mean(axis=0)
    points[:, order] = points[:, order] @ np.linalg.solve(before.T, after.T)
    return points + np.pad(result.mean, (0, 6 - result.dimension))


def _slices(scan: Scan, steps: list[str]) -> tuple[SlicedLine, list[int]]:
    """The lines of the different steps, and the index of each step's line."""
    names = list(dict.fromkeys(steps))
    slices = SlicedLine.evenly([scan.line(name) for name in names], scan.settings.beam.gamma)
    return slices, [names.index(step) for step in steps]


def _intensity(scan: Scan) -> Intensity:
    beam = scan.settings.beam
    return Intensity(
        species=find_species(beam.species),
        beta_gamma=beam.beta_gamma,
        charge=abs(beam.charge or 0),
        current=abs(beam.current or 0),
    )
