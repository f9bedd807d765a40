"""Training a generator of particles to fit the targets, at the largest entropy if it has one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from ..arrays import Floats
from .priors import Prior
from .problem import Problem
from .quadrature import Cloud, normal_points, widen

GOAL = 1.5e-4  # the misfit at which training ends
ALLOWANCE = 4e-5  # the misfit that is traded for entropy
PENALTY = (3.0, 18.0)  # at the start and the end of the first round
FEW_TARGETS = 6  # more of them pull the same way, and their noise would cost entropy
MOMENT_PENALTY = 4.0
MULTIPLIER_RATE = 0.025
EMPTY = 0.3  # particles: a batch does not resolve less than this
# Only the particles in a gap between beamlets can move charge across it, so gaps must clear late.
# At first, masses under this share of the Gaussian's are not resolved either.
GAP = 0.3
LATER_PACE = 0.35  # the learning rate of each round, over that of the one before


class DivergenceError(ValueError):
    """The training ended further from the targets than it began."""


class Transform(Protocol):
    def transform(self, base: NDArray) -> tuple[NDArray, Floats | None]: ...


Trained = TypeVar("Trained", bound=Transform, covariant=True)


class Learner(Protocol, Generic[Trained]):
    """A generator in training."""

    def draw(self, base: NDArray) -> NDArray:
        """Whitened particles from standard normal ones, (n, d)."""
        ...

    def update(self, gradient: NDArray, weights: Floats, pace: float) -> None:
        """Lower the weighted mean of U − ln det over the last particles, given ∂U/∂x at each.

        `pace` runs from 1 to 0, and scales the learning rate.
        """
        ...

    def model(self) -> Trained: ...


@dataclass(frozen=True)
class Schedule:
    """`steps` and `batch_size` are those of the first round. Later rounds run only if needed."""

    steps: int
    batch_size: int
    multipliers: bool = True  # else the plain penalty method
    rounds: int = 4
    cloud_size: int = 2**18  # the particles that batches come from, and that judge each round


def train(
    learner: Learner[Trained],
    problem: Problem,
    prior: Prior | None,
    schedule: Schedule,
    rng: np.random.Generator,
    progress: tqdm,
    finish: Callable[[Problem, Trained, Cloud, Floats], tuple[Any, Cloud]] | None = None,
) -> tuple[Any, Cloud]:
    """Train in rounds, until the fit is good or stops improving, and return the best round.

    Without a `prior`, only the misfit is minimised. `finish` replaces each round's model and its
    cloud before they are judged, and is told the masses that the training aimed at.
    """
    count = schedule.cloud_size // (1 if problem.linear else 4)  # users' maps are slow
    count *= max(target.mass.ndim for target in problem.targets)  # and images have many nodes
    base = Cloud.of(*widen(normal_points(count, problem.dimension + 1, rng)))
    trainer = _Trainer(learner, problem, prior, base, schedule)
    untrained = problem.constraints.misfit(trainer.gaussian)
    best, lowest, previous = None, np.inf, np.inf
    for round_ in range(schedule.rounds):
        with np.errstate(all="ignore"):  # a divergence is reported below
            trainer.run(round_, rng, progress)
            model = learner.model()
            cloud = Cloud(model.transform(base.points)[0], base.weights)
        if not np.isfinite(cloud.points).all():
            break
        if finish is not None:
            model, cloud = finish(problem, model, cloud, trainer.aim)
        misfit = problem.constraints.misfit(problem.masses(cloud))
        stalled = 0.75 * previous < misfit < 1.25 * previous  # as it does on contradictions
        previous = misfit
        if misfit < lowest:
            best, lowest = (model, cloud), misfit
        if misfit < GOAL or stalled:
            break
    if best is None or lowest > 1.5 * untrained + 20 * GOAL:
        raise DivergenceError(
            "the training diverged: its beam fits worse than a Gaussian. Check the matrices, the "
            "units and the prior"
        )
    return best


class _Trainer:
    """Stochastic steps on the augmented Lagrangian, or on the penalty alone."""

    def __init__(
        self,
        learner: Learner,
        problem: Problem,
        prior: Prior | None,
        base: Cloud,
        schedule: Schedule,
    ) -> None:
        self.learner, self.problem, self.prior = learner, problem, prior
        self.base, self.schedule, self.projector = base, schedule, problem.projector()
        self.gaussian = problem.masses(base.part(2**14))
        guessed = schedule.multipliers and prior is not None  # the guess balances the prior's pull
        self.guess = problem.constraints.without_gain(problem.first_multipliers()) * guessed
        self.moment_multipliers = np.zeros((problem.dimension, problem.dimension))
        self.multipliers, self.aim = self.guess.copy(), problem.constraints.mass

    def run(self, round_: int, rng: np.random.Generator, progress: tqdm) -> None:
        schedule, dimension = self.schedule, self.problem.dimension
        # Later rounds cost as much as the first, in fewer and quieter steps.
        steps = schedule.steps // (2 if round_ else 1)
        size = min(schedule.batch_size * (2 if round_ else 1), len(self.base.points))
        progress.reset(total=steps)
        progress.set_description(f"round {round_ + 1}")
        # The base is isotropic, so rotating a batch at random makes it a fresh one.
        rotations, _ = np.linalg.qr(rng.standard_normal((steps, dimension, dimension)))
        for step, rotation in enumerate(rotations.astype(np.float32)):
            done = step / steps
            if schedule.multipliers:
                penalty = PENALTY[0] * (PENALTY[1] / PENALTY[0]) ** (1 if round_ else done)
                penalty *= min(1, FEW_TARGETS / len(self.problem.targets)) ** (2 / 3)
            else:  # in stages, each starting from the solution of the last
                penalty = PENALTY[0] * 1.5 ** (10 * round_ + int(10 * done))
            cooling = np.cos(np.pi / 2 * done) ** 2
            empty = EMPTY / size + GAP * cooling**2 / 4**round_ * self.gaussian
            batch = self.base.part(size, step % (len(self.base.points) // size) * size)
            points = self.learner.draw((rotation @ batch.points.T).T)
            gradient = self._constraint_gradient(Cloud(points, batch.weights), penalty, empty)
            if self.prior is not None:
                gradient -= self._score(self.prior, points)
            pace = cooling * min(1, (step + 1) / 10) * LATER_PACE**round_
            self.learner.update(gradient, batch.weights, pace)
            progress.update()

    def _constraint_gradient(self, batch: Cloud, penalty: float, empty: Floats) -> NDArray:
        constraints, landing = self.problem.constraints, self.projector(batch.points)
        masses = constraints.blur(landing.masses(batch.weights))
        goal, multipliers = constraints.goal(masses), self.multipliers
        # A mass that gives way by s·λ of itself adds s²·<λ²>/2 to the misfit, and gains entropy.
        # The moments have a slack of their own, and take no part in this.
        shape = constraints.without_moments(multipliers)
        tension = goal @ shape**2 / len(constraints.sizes)
        traded = goal * np.sqrt(2 * ALLOWANCE * tension) / (tension + 0.05)
        relaxation = traded * shape + constraints.ridge * (multipliers - self.guess)
        self.aim = goal + traded * shape
        # This is penalty·ln(masses/goal) near the solution, but stays bounded in empty bins.
        scale = (masses + goal) / 2 + empty
        force = (masses - goal - relaxation) / (scale / penalty + constraints.ridge + traded)
        force = constraints.without_gain(force)
        gradient = landing.gradient(constraints.blur(multipliers + force))
        # Linear profiles imply the moments, but enforce those that they barely see too slowly.
        pull = MOMENT_PENALTY * self.problem.linear * self.problem.shortfall(masses)
        gradient -= batch.points @ (self.moment_multipliers + pull).astype(np.float32)
        if self.schedule.multipliers:
            self.multipliers += MULTIPLIER_RATE * force
            self.moment_multipliers += MULTIPLIER_RATE * pull
        return gradient

    def _score(self, prior: Prior, points: NDArray) -> NDArray:
        frame = self.problem.frame
        if prior is frame:
            return -points
        score = prior.score(frame.place(points)) @ frame.factor
        if np.isfinite(points).all() and not np.isfinite(score).all():
            raise ValueError('a flow needs a prior that is positive everywhere: use method="ment"')
        return score
