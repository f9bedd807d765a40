"""The loop of envelope fits, reconstructions and tracking."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np

from ...arrays import Floats
from ...beamline import Intensity, Slices, effective_matrices, track
from ...species import find_species
from ...tomography import Longitudinal, Profile, ProfileFit, Reconstruction, Screen, fit_moments
from ..scan import Scan
from . import wording
from .chart import LOG_EMITTANCES
from .quantiles import Moved, move
from .sizes import EnvelopeFit, feedback

NEGLIGIBLE = 0.003  # a relative change of the emittances and of β
EVIDENT = 0.02  # a relative change of a squared size that cannot be negligible
SETTLED = 0.007  # the change of the emittances and of β that another round may be expected to make
ROUNDS = 3  # of tracking
PARTICLES = 2**15

Measurements = list[Profile | Screen]


class Fit(Protocol):
    """The linear reconstruction with a scan's settings; a draft is rough and quick."""

    def __call__(self, measured: Measurements, /, draft: bool = False) -> Reconstruction: ...


@dataclass(frozen=True, kw_only=True, eq=False)
class SpaceChargeFit:
    """A reconstruction, and what space charge did to it."""

    reconstruction: Reconstruction  # its fits are at the positions that were measured
    measured: Measurements  # the linear measurements that it was fitted to
    report: dict[str, Any]
    headline: list[str] = field(default_factory=list)  # sentences for the top of the report
    caveats: list[str] = field(default_factory=list)
    _scan: Scan
    _steps: list[str]
    _envelope: EnvelopeFit | None = None  # if the matrices hold space charge
    _samples: dict[str, tuple[Floats, Floats]] = field(default_factory=dict)  # the last, by step

    def matrix(self, step: str) -> Floats:
        """The (6, 6) matrix to a step or a place, with the linear part of space charge."""
        return self._matrices(self._scan, [step])[0]

    def varied(self, scan: Scan) -> Measurements:
        """`measured` with the matrices of one of `Scan.variations`."""
        return _with_matrices(self.measured, self._matrices(scan, self._steps))

    def growth(self, step: str, angle: float) -> float:
        """The tracked rms size along that direction (rad), over the one that `matrix` gives."""
        if (arrived := self._arrived(step)) is None:
            return 1.0
        tracked, linear = (one[:, [0, 2]] @ [math.cos(angle), math.sin(angle)] for one in arrived)
        return float(tracked.std() / linear.std())

    def predict(self, measurement: Profile | Screen, step: str) -> ProfileFit:
        """A cleaned measurement that was not fitted, beside what the beam would show there."""
        measurement = replace(measurement, matrix=self.matrix(step))
        plain = self.reconstruction.predict(measurement)
        if (arrived := self._arrived(step)) is None:
            return plain
        moved = move(measurement, *arrived, np.random.default_rng(0))
        return moved.fit_as_measured(self.reconstruction.predict(moved.measurement), plain)

    def _arrived(self, step: str) -> tuple[Floats, Floats] | None:
        """A sample of the beam at a step, (n, 6), tracked and by `matrix`."""
        line = self._scan.line(step)
        if self._envelope is None or not math.isfinite(line.lumping):
            return None
        if step not in self._samples:
            sample = _sample(self.reconstruction, self._envelope, np.random.default_rng(0))
            tracked = track(line, sample, self._envelope.intensity)
            self._samples[step] = tracked, sample @ self.matrix(step).T
        return self._samples[step]

    def _matrices(self, scan: Scan, steps: list[str]) -> Floats:
        lines = [scan.line(step) for step in steps]
        if self._envelope is None or not all(math.isfinite(line.lumping) for line in lines):
            return np.array([line.matrix for line in lines])
        return self._envelope.matrices_of(_slices(scan, steps), _intensity(scan))


def fit_scan(scan: Scan, measured: Measurements, steps: list[str], fit: Fit) -> SpaceChargeFit:
    """Run `fit` on the measurements, each of which was taken at the step of that index."""
    settings, beam, names = scan.settings, scan.settings.beam, list(dict.fromkeys(steps))
    is_on = settings.fit.space_charge and bool(beam.current or (beam.charge and beam.sigma_z))
    is_trackable = is_on and all(math.isfinite(scan.line(name).lumping) for name in names)
    # Where space charge plainly matters, the fit without it is only a start, and a draft will do.
    is_draft = is_trackable and _size_change(scan, measured, names) > EVIDENT
    plain = fit(measured, draft=is_draft)
    outcome = SpaceChargeFit(
        reconstruction=plain,
        measured=measured,
        report={"model": "off"},
        caveats=list(scan.optics.notes),
        _scan=scan,
        _steps=steps,
    )
    if not settings.fit.space_charge:
        return outcome
    if not is_on:
        caveats = [*outcome.caveats, wording.UNSTATED]
        return replace(outcome, report={"model": "unstated"}, caveats=caveats)
    rows = [names.index(step) for step in steps]
    intensity, axisymmetric = _intensity(scan), settings.fit.axisymmetric
    envelope = EnvelopeFit(_slices(scan, names), measured, rows, intensity, plain, axisymmetric)
    if not is_draft and envelope.first_order_effect() < NEGLIGIBLE:
        return replace(outcome, report={"model": "negligible"})
    return _tracked(outcome, envelope, fit) if is_trackable else _estimated(outcome, envelope)


def _size_change(scan: Scan, measured: Measurements, steps: list[str]) -> float:
    """About the most by which space charge changes ln of a squared size; 0 if that is not known."""
    beam = scan.settings.beam
    longitudinal = Longitudinal(sigma_z=beam.sigma_z or 0, sigma_delta=0)
    try:
        betatron = fit_moments(
            measured, longitudinal=longitudinal, axisymmetric=scan.settings.fit.axisymmetric
        )
    except ValueError:  # a plane is left to the prior
        return 0.0
    covariance, sizes = longitudinal.covariance(betatron), []
    slices = _slices(scan, steps)
    for scale in (0.0, 1.0):
        rows = effective_matrices(slices, covariance, _intensity(scan), scale)[-1][:, [0, 2]]
        sizes.append(np.sum(rows @ covariance * rows, axis=-1))
    return float(np.abs(np.log(sizes[1] / sizes[0])).max())


def _tracked(outcome: SpaceChargeFit, envelope: EnvelopeFit, fit: Fit) -> SpaceChargeFit:
    scan, steps, plain = outcome._scan, outcome._steps, outcome.reconstruction
    settings, names = scan.settings, list(dict.fromkeys(steps))
    rows = [names.index(step) for step in steps]
    envelope.fit(outcome.measured)
    result, moves = plain, []  # the plain result's shape will do for a first round
    for rounds in range(1, ROUNDS + 1):
        moved = _moved(outcome, result, envelope)
        measured = [one.measurement for one in moved]
        moves.append(envelope.fit(measured))
        change = float(np.abs(moves[-1]).max())
        # The nonlinear part of space charge changes with the beam by about its own share.
        is_last = change * np.abs(moves[0]).max() < SETTLED or rounds == ROUNDS
        if rounds == 1 or is_last:
            measured = _with_matrices(measured, envelope.matrices(envelope.point)[rows])
            result = fit(measured)
        if is_last:
            break
        if rounds == 2:  # Aitken's extrapolation
            repeat = min(feedback(moves), np.abs(moves[0]).max())
            envelope.point = envelope.point + moves[-1] * repeat / (1 - repeat)

    # What a table skips between its rows is as uncertain as a share of the charge.
    lumping = max(scan.line(name).lumping for name in names)
    errors = {"charge": math.hypot(settings.errors.charge, min(lumping, 1))}
    errors |= {"sigma_z": settings.errors.sigma_z} if settings.beam.charge else {}
    replicas = envelope.replica_map(result.covariance, errors, moves, result.seed)
    fits = [
        moved[i].fit_as_measured(*pair)
        for i, pair in enumerate(zip(result.fits, plain.fits, strict=True))
    ]
    widened = replace(result, fits=tuple(fits), _uncertainty=result.uncertainty().mapped(replicas))
    report = {
        "model": "tracked",
        "rounds": rounds,
        "errors": {name: getattr(settings.errors, name) for name in errors},
        "with": wording.twiss_values(result.covariance, settings.beam.beta_gamma),
        "without": wording.twiss_values(plain.covariance, settings.beam.beta_gamma),
    }
    spreads = [
        np.std(envelope.chart.point(one.uncertainty().covariances) @ LOG_EMITTANCES.T, axis=0)
        for one in (result, widened)
    ]
    return replace(
        outcome,
        reconstruction=widened,
        measured=measured,
        report=report,
        headline=wording.dominated(*spreads),
        caveats=outcome.caveats + wording.tracking_caveats(lumping, change),
        _envelope=envelope,
    )


def _moved(outcome: SpaceChargeFit, shape: Reconstruction, envelope: EnvelopeFit) -> list[Moved]:
    """The measurements as they would be if the field of this beam were linear."""
    rng, moved = np.random.default_rng([shape.seed, 4]), {}
    sample, names = _sample(shape, envelope, rng), dict.fromkeys(outcome._steps)
    for name, matrix in zip(names, envelope.matrices(envelope.point), strict=True):
        tracked = track(outcome._scan.line(name), sample, envelope.intensity)
        outcome._samples[name] = tracked, sample @ matrix.T
        for index in (i for i, step in enumerate(outcome._steps) if step == name):
            moved[index] = move(outcome.measured[index], *outcome._samples[name], rng)
    return [moved[index] for index in sorted(moved)]


def _estimated(outcome: SpaceChargeFit, envelope: EnvelopeFit) -> SpaceChargeFit:
    """The fit stays as it is, and the change that guessed lines would make becomes a 1σ error."""
    plain = outcome.reconstruction
    envelope.fit(outcome.measured, scale=0.0)
    chart, shift = envelope.chart, envelope.fit(outcome.measured)

    def replicas(covariances: Floats) -> Floats:
        draws = np.random.default_rng([plain.seed, 5]).normal(size=(len(covariances), 1))
        carrier = chart.carrier(
            covariances, chart.point(covariances) + np.clip(draws * shift, -6, 6)
        )
        return carrier @ covariances @ carrier.mT

    beta_gamma = envelope.intensity.beta_gamma
    report = {
        "model": "estimated",
        "with": wording.twiss_values(
            chart.covariance(chart.point(plain.covariance) + shift), beta_gamma
        ),
        "without": wording.twiss_values(plain.covariance, beta_gamma),
    }
    return replace(
        outcome,
        reconstruction=replace(plain, _uncertainty=plain.uncertainty().mapped(replicas)),
        report=report,
        headline=[wording.untracked(shift)],
    )


def _sample(result: Reconstruction, envelope: EnvelopeFit, rng: np.random.Generator) -> Floats:
    """Particles of the result's shape with exactly the envelope fit's second moments, (n, 6)."""
    points = result.sample(PARTICLES)
    if result.longitudinal:
        points = result.longitudinal.extend(points, rng)
    mean = np.pad(result.mean, (0, 6 - result.dimension))
    points -= points.mean(axis=0)
    # With z and δ first, the longitudinal plane keeps its stated shape. It may have no spread.
    order, wanted = [4, 5, 0, 1, 2, 3], envelope.covariance(envelope.point)
    have = np.cov(points.T)
    order = [
        i for i in order if i < 4 or have[i, i] - (i == 5) * _chirped(have) > 1e-9 * have[i, i]
    ]
    before, after = (np.linalg.cholesky(one[np.ix_(order, order)]) for one in (have, wanted))
    points[:, order] = points[:, order] @ (after @ np.linalg.inv(before)).T
    return points + mean


def _chirped(covariance: Floats) -> float:
    """The variance of δ that goes with z."""
    return covariance[4, 4] and covariance[4, 5] ** 2 / covariance[4, 4]


def _slices(scan: Scan, steps: list[str]) -> Slices:
    return Slices.evenly([scan.line(step) for step in steps], scan.settings.beam.gamma)


def _intensity(scan: Scan) -> Intensity:
    beam = scan.settings.beam
    return Intensity(
        species=find_species(beam.species),
        beta_gamma=beam.beta_gamma,
        charge=abs(beam.charge or 0),
        current=abs(beam.current or 0),
    )


def _with_matrices(measured: Measurements, matrices: Floats) -> Measurements:
    return [replace(one, matrix=matrix) for one, matrix in zip(measured, matrices, strict=True)]
