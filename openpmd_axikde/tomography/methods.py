"""`reconstruct`: from measurements to a beam, by any of the methods."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
from tqdm import tqdm

from ..arrays import Floats
from ..blas import one_blas_thread
from ..profiles import Target
from . import ment
from .detectors import ProfileFit, build_detectors
from .distribution import Distribution, Model, PriorModel
from .flow import RidgeFlow, RidgeLearner
from .longitudinal import Longitudinal
from .measurements import Measurement
from .moments import moment_name, moment_pairs
from .priors import Gaussian, Prior, as_prior
from .problem import Problem, agree
from .quadrature import Cloud, normal_points
from .result import Reconstruction
from .training import DivergenceError, Schedule, train
from .uncertainty import Uncertainty

CHOICES = {
    "method": ("ment-flow", "ment", "gpsr"),
    "flow": ("fast", "nsf"),
    "schedule": ("multipliers", "penalty"),
}
# The share of the beam in the wrong place that names a profile: if the others fit, and at most.
MISPLACED = (0.008, 0.04)
LIMITS = {"seed": (0, 2**63 - 1), "steps": (20, 10**6), "batch_size": (512, 2**16)}


class ContradictionWarning(UserWarning):
    """No one beam fits all the profiles within their errors."""


@one_blas_thread()
def reconstruct(
    profiles: Iterable[Measurement],
    method: str = "ment-flow",
    prior: Any = None,
    seed: int = 0,
    *,
    longitudinal: Longitudinal | None = None,
    axisymmetric: bool = False,
    flow: str = "fast",
    schedule: str = "multipliers",
    device: str = "cpu",
    steps: int | None = None,
    batch_size: int | None = None,
    progress: bool | None = None,
    draft: bool = False,
) -> Reconstruction:
    """The beam closest to the prior that has the measured profiles and screens.

    - method: "ment-flow", a normalising flow of maximum entropy; "ment", the exact product form; or
      "gpsr", a plain network that fits the profiles and has no entropy.
    - prior: a covariance, a (mean, covariance) pair, or an object with `log_prob` and `sample`, in
      SI. By default it is the Gaussian with the measured moments.
    - longitudinal: puts the dispersion, and the matrices' z and δ columns, in the forward model.
      The result is then the 4D betatron distribution, and its `to_beam` adds this plane.
    - axisymmetric: find a round 4D beam. Profiles of one plane suffice, with 2×2 or 4×4 matrices.
    - flow: "fast", or "nsf" for zuko's neural spline flow.
    - schedule: "multipliers" (augmented Lagrangian), or "penalty" for the plain penalty method.
    - device: the torch device of "nsf" and "gpsr".
    - steps, batch_size: of the first round of training, to replace the defaults.
    - progress: whether to show a bar; by default only on a terminal.
    - draft: the same moments with a rough shape, from one short round of the fast flow.

    >>> u = np.linspace(-5e-3, 5e-3, 41)
    >>> turns = [[[np.cos(a), np.sin(a)], [-np.sin(a), np.cos(a)]] for a in (0, 1, 2)]
    >>> profiles = [ak.Profile(u, np.exp(-u**2 / 2e-6), m, sampling="point") for m in turns]
    >>> round(1e6 * ak.reconstruct(profiles, "ment").twiss("x").emittance, 2)
    1.0
    """
    settings = _Settings(method, flow, schedule, device, seed, steps, batch_size)
    if draft:
        settings = replace(settings, method="ment-flow", flow="fast", device="cpu")
    if not isinstance(profiles, Iterable):
        raise ValueError(
            f"profiles must be a list of Profile or Screen, not {type(profiles).__name__}"
        )
    belief = None if prior is None else as_prior(prior, seed)
    dimension = None if belief is None else len(belief.gaussian.mean)
    if dimension not in (None, 4) and (longitudinal or axisymmetric):
        raise ValueError("with axisymmetric= or longitudinal=, the prior must be 4D")
    detectors = build_detectors(list(profiles), dimension, longitudinal, axisymmetric)
    if not detectors:
        result = _prior_alone(belief, settings, bool(axisymmetric))
    else:
        problem = Problem(detectors, belief, bool(axisymmetric))
        with tqdm(
            unit="step", leave=False, disable=None if progress is None else not progress
        ) as bar:
            try:
                solution = (_draft if draft else _solve)(problem, settings, bar)
            except DivergenceError:
                problem.loosen()
                solution = _solve(problem, settings, bar)
        result = _assess(problem, *solution, settings)
    if result.contradicting:
        message = (
            "no one beam fits these, so the result is a compromise: " + result.describe_misfits()
        )
        warnings.warn(message, ContradictionWarning, stacklevel=3)
    return replace(result, longitudinal=longitudinal)


def fit_moments(
    profiles: Iterable[Measurement],
    *,
    longitudinal: Longitudinal | None = None,
    axisymmetric: bool = False,
) -> Floats:
    """The covariance of the default prior, (d, d), without any training."""
    detectors = build_detectors(list(profiles), None, longitudinal, axisymmetric)
    if not detectors:
        raise ValueError("there are no profiles")
    return agree(detectors, None, axisymmetric).plain


@dataclass(frozen=True)
class _Settings:
    method: str
    flow: str
    schedule: str
    device: str
    seed: int
    steps: int | None
    batch_size: int | None

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if getattr(self, name) not in choices:
                listed = ", ".join(f'"{choice}"' for choice in choices)
                raise ValueError(f"{name} must be one of {listed}, not {getattr(self, name)!r}")
        for name, (low, high) in LIMITS.items():
            value = getattr(self, name)
            if value is None and name != "seed":
                continue
            if not isinstance(value, Integral) or not low <= int(value) <= high:
                raise ValueError(f"{name} must be an integer from {low} to {high}, not {value!r}")
        if self.flow != "fast" and self.method != "ment-flow":
            raise ValueError(f'flow="{self.flow}" needs method="ment-flow"')
        if str(self.device) != "cpu" and self.flow == "fast" and self.method != "gpsr":
            raise ValueError(
                'device= is for flow="nsf" and method="gpsr"; the others run on the CPU'
            )

    def training(self, steps: int, batch_size: int) -> Schedule:
        return Schedule(
            self.steps or steps, self.batch_size or batch_size, self.schedule == "multipliers"
        )


def _draft(problem: Problem, settings: _Settings, bar: tqdm) -> tuple[Model, Cloud]:
    rng = np.random.default_rng(settings.seed)
    learner = RidgeLearner(problem.directions(rng), rng)
    schedule = Schedule(200, 2048, rounds=1, cloud_size=2**16)
    try:
        return train(learner, problem, problem.working_prior, schedule, rng, bar)
    except DivergenceError:  # the Gaussian of the moment fit will do
        points = normal_points(schedule.cloud_size, problem.dimension, rng)
        return RidgeFlow.identity(problem.dimension), Cloud.of(points, np.zeros(len(points)))


def _solve(problem: Problem, settings: _Settings, bar: tqdm) -> tuple[Model, Cloud]:
    rng = np.random.default_rng(settings.seed)
    if settings.method == "gpsr" or settings.flow == "nsf":
        from .neural import Generator, NetworkLearner, SplineFlow

        gpsr = settings.method == "gpsr"
        network = (Generator if gpsr else SplineFlow)(
            problem.dimension, int(settings.seed), settings.device
        )
        prior = None if gpsr else problem.working_prior
        schedule = settings.training(600, 4096 if gpsr else 2048)
        schedule = replace(schedule, cloud_size=2**17, rounds=2)
        return train(NetworkLearner(network), problem, prior, schedule, rng, bar)

    if settings.method == "ment" and problem.dimension == 2:
        return ment.solve(problem, RidgeFlow.identity(2), rng, bar)
    learner = RidgeLearner(problem.directions(rng), rng)
    if settings.method == "ment":
        schedule = replace(settings.training(400, 4096), cloud_size=2**17, rounds=1)
        proposal, _ = train(learner, problem, problem.frame, schedule, rng, bar)
        return ment.solve(problem, proposal, rng, bar)
    # More profiles make each step dearer, and guide it better.
    steps = 500 + 55 * problem.dimension - min(len(problem.targets), 150)
    schedule = settings.training(steps, 4096)
    # Thinning by a user's map would put that code into the result, which then could not be saved.
    finish = ment.thin if problem.linear else None
    return train(learner, problem, problem.working_prior, schedule, rng, bar, finish)


def _assess(problem: Problem, model: Model, cloud: Cloud, settings: _Settings) -> Reconstruction:
    """Place a trained model in SI, and compare it with the measurements and the prior."""
    frame = problem.frame
    if settings.method != "ment":  # which is exact as it stands
        polish = problem.polish(cloud)
        cloud = Cloud(polish.place(cloud.points), cloud.weights)
        frame = Gaussian(frame.place(polish.mean), frame.factor @ polish.factor)
    distribution = Distribution(model, frame, problem.axisymmetric)
    mean, whitened = cloud.moments(problem.axisymmetric)
    covariance = problem.frame.factor @ whitened @ problem.frame.factor.T

    masses = problem.constraints.split(problem.masses(cloud))
    fits: list[ProfileFit] = []
    misplaced = np.array(list(map(Target.misplaced, problem.targets, masses)))
    least = np.clip(4 * np.median(misplaced), *MISPLACED)
    contradicting, off = [], problem.agreement.contradicting() | (misplaced > least)
    for index, detector in enumerate(problem.detectors):
        own = np.flatnonzero(problem.owners == index)
        fits.append(detector.compare([problem.targets[k] for k in own], [masses[k] for k in own]))
        if off[own].any():
            contradicting.append(detector.name)
    return Reconstruction(
        method=settings.method,
        seed=int(settings.seed),
        distribution=distribution,
        mean=problem.frame.place(mean),
        covariance=covariance,
        moment_covariance=problem.agreement.plain,
        relative_entropy=None
        if settings.method == "gpsr"
        else _entropy(problem, distribution, cloud),
        fits=tuple(fits),
        rows=problem.rows[problem.is_line],
        undetermined=problem.agreement.undetermined,
        contradicting=tuple(contradicting),
        _uncertainty=Uncertainty(problem, cloud, covariance, int(settings.seed)),
    )


def _entropy(problem: Problem, distribution: Distribution, cloud: Cloud) -> float:
    head = cloud.part(2**11 if problem.axisymmetric else 2**15)
    points = problem.frame.place(head.points[head.weights > 0])
    excess = distribution.log_prob(points) - problem.prior.log_prob(points)
    return -float(head.weights[head.weights > 0] @ excess)


def _prior_alone(prior: Prior | None, settings: _Settings, axisymmetric: bool) -> Reconstruction:
    if prior is None:
        raise ValueError(
            "there are no profiles and no prior, so no size or divergence is determined"
        )
    if axisymmetric:
        raise ValueError("axisymmetric=True needs at least one profile")
    frame = prior.gaussian
    model = RidgeFlow.identity(len(frame.mean)) if prior is frame else PriorModel(prior)
    return Reconstruction(
        method=settings.method,
        seed=int(settings.seed),
        distribution=Distribution(model, frame, False),
        mean=frame.mean,
        covariance=frame.covariance,
        moment_covariance=frame.covariance,
        relative_entropy=0.0,
        rows=np.empty((0, len(frame.mean))),
        undetermined=tuple(map(moment_name, moment_pairs(len(frame.mean)))),
    )
