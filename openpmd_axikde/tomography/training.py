"""Training a generator of particles to fit the targets, at the largest entropy if it has one."""

from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from ..arrays import Floats
from .priors import Prior
from .problem import Problem
from .quadrature import Cloud, normal_points

CLOUD_SIZE = 2**17
GOAL = 6e-5  # the misfit at which training ends
MAX_ROUNDS = 3
PENALTY = (3.0, 20.0)  # at the start and the end of the first round
MULTIPLIER_RATE = 0.02
EMPTY = 0.5  # particles: a mass under this many is not resolved by a batch
LATER_PACE = 0.4


class Generator(Protocol):
    def transform(self, base: NDArray) -> tuple[NDArray, Floats | None]: ...


Model = TypeVar("Model", bound=Generator, covariant=True)


class Learner(Protocol, Generic[Model]):
    """A generator in training."""

    def draw(self, base: NDArray) -> NDArray:
        """Whitened particles from standard normal ones, (n, d)."""
        ...

    def update(self, gradient: NDArray, pace: float) -> None:
        """Lower the mean of U − ln det over the last particles, given ∂U/∂x at each.

        `pace` runs from 1 to 0, and scales the learning rate.
        """
        ...

    def model(self) -> Model: ...


@dataclass(frozen=True)
class Schedule:
    """`steps` and `batch_size` are those of the first round. Later rounds run only if needed."""

    steps: int
    batch_size: int
    multipliers: bool = True  # else the plain penalty method
    rounds: int = MAX_ROUNDS


def train(
    learner: Learner[Model],
    problem: Problem,
    prior: Prior | None,
    schedule: Schedule,
    rng: np.random.Generator,
    progress: tqdm,
) -> tuple[Model, Cloud]:
    """Train in rounds, until the fit is good or stops improving, and return the best round.

    Without a `prior`, only the misfit is minimised.
    """
    base = normal_points(CLOUD_SIZE, problem.dimension, rng)
    trainer = _Trainer(learner, problem, prior, base, rng)
    untrained = problem.constraints.misfit(problem.masses(Cloud.of(base[: CLOUD_SIZE // 8])))
    best, lowest = None, np.inf
    for round_ in range(schedule.rounds):
        progress.reset(total=schedule.steps)
        progress.set_description(f"round {round_ + 1}")
        trainer.run(schedule, round_, progress)
        model = learner.model()
        cloud = Cloud.of(model.transform(base)[0])
        if not np.isfinite(cloud.points).all():
            break
        misfit = problem.constraints.misfit(problem.masses(cloud))
        stalled = misfit > 0.7 * lowest
        if misfit < lowest:
            best, lowest = (model, cloud), misfit
        if misfit < GOAL or stalled:
            break
    if best is None or lowest > 1.5 * untrained + 30 * GOAL:
        raise ValueError(
            "the training diverged: its beam fits worse than a Gaussian. Check the matrices, the "
            "units and the prior"
        )
    return best


class _Trainer:
    """Stochastic steps on the augmented Lagrangian."""

    def __init__(
        self,
        learner: Learner,
        problem: Problem,
        prior: Prior | None,
        base: NDArray,
        rng: np.random.Generator,
    ) -> None:
        self.learner, self.problem, self.prior, self.base, self.rng = (
            learner,
            problem,
            prior,
            base,
            rng,
        )
        self.projector = problem.projector()
        self.multipliers = np.zeros(self.projector.size)

    def run(self, schedule: Schedule, round_: int, progress: tqdm) -> None:
        size = min(schedule.batch_size * (2 if round_ else 1), CLOUD_SIZE)
        dimension = self.problem.dimension
        # The base is isotropic, so turning a batch at random makes it a fresh one.
        turns, _ = np.linalg.qr(self.rng.standard_normal((schedule.steps, dimension, dimension)))
        for step, rotation in enumerate(turns.astype(np.float32)):
            done = step / schedule.steps
            first = step % (CLOUD_SIZE // size) * size
            pace = np.cos(np.pi / 2 * done) ** 2 * min(1, (step + 1) / 10) * LATER_PACE**round_
            if schedule.multipliers:
                penalty = PENALTY[0] * (PENALTY[1] / PENALTY[0]) ** (1 if round_ else done)
            else:  # in stages, each starting from the solution of the last
                penalty = PENALTY[0] * 1.5 ** (10 * round_ + int(10 * done))
            points = self.learner.draw((rotation @ self.base[first : first + size].T).T)
            self.learner.update(self._gradient(points, penalty, schedule.multipliers), pace)
            progress.update()

    def _gradient(self, points: NDArray, penalty: float, multipliers: bool) -> NDArray:
        constraints, landing = self.problem.constraints, self.projector(points)
        masses = constraints.blur(landing.masses())
        goal = constraints.goal(masses)
        # This is ln(masses/goal) near the solution. Unlike that, it is bounded in empty bins.
        scale = (masses + goal) / 2 + EMPTY / len(points) + penalty * constraints.ridge
        force = penalty * (masses - goal - constraints.ridge * self.multipliers) / scale
        gradient = landing.gradient(constraints.blur(self.multipliers + force))
        if multipliers:
            self.multipliers += MULTIPLIER_RATE * force
        return gradient if self.prior is None else gradient - self._score(self.prior, points)

    def _score(self, prior: Prior, points: NDArray) -> NDArray:
        frame = self.problem.frame
        if prior is frame:
            return -points
        score = prior.score(frame.place(points)) @ frame.factor
        if np.isfinite(points).all() and not np.isfinite(score).all():
            raise ValueError('a flow needs a prior that is positive everywhere: use method="ment"')
        return score
