"""MENT: the maximum-entropy density in its exact form, the prior times one factor a measurement.

Its integrals are sums over particles from a proposal: a Gaussian in 2D, and a trained flow above.

The same factors also finish a trained flow, which then takes the prior's place. A flow is
continuous, so it leaves threads of charge in empty gaps, and only the few particles on those
threads tell it how to share the charge among beamlets. Thinning by the factors has neither trouble.
"""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp
from tqdm import tqdm

from ..arrays import Floats
from ..jit import parallel_map
from .flow import RidgeFlow
from .priors import Gaussian, Prior, standard_log_prob
from .problem import TURNS, Problem
from .projection import Constraints, Projector
from .quadrature import Cloud, normal_points, widen
from .reweighting import reweight
from .training import DivergenceError

MENT_TURNS = 15  # that stand for a full turn; odd, as opposite views of a round beam are alike
CHUNK = 2**15
MAX_POSITIONS = 2**26  # particles times channels, held in memory
LEAST_ACCEPTANCE = 0.02
THINNED_ACCEPTANCE = 0.4  # the least share of a flow's particles that thinning keeps
THINNING_SOFTNESS = 0.005  # a channel: so soft that a few iterations settle, and overfit little
THINNING_WORK = 330  # iterations times channels
CUT = 1.5e-4  # the share of the beam that the ceiling may take off


@dataclass(frozen=True, eq=False)
class ProductForm:
    """exp(ln prior − Σ potential(measured coordinates) − log_norm), in whitened coordinates."""

    kind: ClassVar[str] = "product-form"
    projector: Projector
    potential: Floats
    prior: Prior | None  # None is the standard normal
    proposal: RidgeFlow
    width: float  # of the wide half of the proposal's base
    log_norm: float = 0.0
    log_ceiling: float = 0.0  # of the density over the proposal's, for rejection sampling

    def log_prior(self, points: NDArray) -> Floats:
        if self.prior is None:
            return standard_log_prob(points)
        return self.prior.log_prob(self.projector.frame.place(points))

    def log_factor(self, points: NDArray) -> Floats:
        parts = np.split(points, range(CHUNK, len(points), CHUNK))
        potentials = [self.projector(part).potential(self.potential) for part in parts]
        return -np.concatenate(potentials) - self.log_norm

    def log_prob(self, points: NDArray) -> Floats:
        return self.log_prior(points) + self.log_factor(points)

    def propose(self, normal: NDArray) -> tuple[NDArray, Floats]:
        """Particles and ln of their density, from standard normal numbers (n, d + 1)."""
        base, log_weights = widen(normal, self.width)
        points, log_density = self.proposal.transform(base)
        return points, log_density - log_weights

    def candidates(self, rng: np.random.Generator) -> tuple[NDArray, Floats]:
        """A chunk of the proposal's particles, and ln of the density over the proposal's."""
        normal = rng.standard_normal((CHUNK, self.projector.gain.shape[1] + 1), np.float32)
        points, log_density = self.propose(normal)
        return points, self.log_prob(points) - log_density

    def sample(self, count: int, rng: np.random.Generator) -> NDArray:
        def accepted(rng: np.random.Generator) -> NDArray:
            points, log_ratio = self.candidates(rng)
            return points[log_ratio - self.log_ceiling > -rng.standard_exponential(CHUNK)]

        samples, found = [np.empty((0, self.projector.gain.shape[1]), np.float32)], 0
        while found < count:
            streams = rng.spawn(int((count - found) * np.exp(self.log_ceiling) / CHUNK) + 1)
            own = self.prior is None and not self.projector.functions  # users' code gets one thread
            samples += parallel_map(accepted, streams) if own else map(accepted, streams)
            found = sum(map(len, samples))
        return np.concatenate(samples)[:count]

    def state(self) -> dict[str, NDArray]:
        if self.prior is not None or self.projector.functions:
            raise ValueError(
                'a "ment" result holds your map or prior object, and code is never saved: '
                'save its samples, or use method="ment-flow"'
            )
        projector = self.projector
        return self.proposal.state() | {
            "gain": projector.gain,
            "bias": projector.bias,
            "shapes": projector.shapes,
            "turns": np.array(projector.turns),
            "potential": self.potential,
            "scalars": np.array([self.width, self.log_norm, self.log_ceiling]),
        }

    @classmethod
    def restore(cls, state: dict[str, NDArray], dimension: int) -> "ProductForm":
        frame, turns = Gaussian(np.zeros(dimension), np.eye(dimension)), int(state["turns"])
        projector = Projector(state["gain"], state["bias"], state["shapes"], turns, frame)
        potential, (width, log_norm, log_ceiling) = state["potential"], state["scalars"]
        counts = projector.shapes[projector.shapes != 0]  # the kernels trust these
        sound = potential.shape == (projector.size,) and 0 <= turns <= MENT_TURNS
        sound &= projector.gain.shape == (len(counts), dimension) and (counts >= 3).all()
        sound &= projector.shapes.shape[1] == 2 and bool(projector.shapes[:, 0].all())
        if not (sound and 0 <= log_ceiling <= -np.log(LEAST_ACCEPTANCE)):
            raise ValueError("the product form's arrays do not match each other")
        proposal = RidgeFlow.restore(state, dimension)
        return cls(projector, potential, None, proposal, width, log_norm, log_ceiling)


class ThinnedFlow(ProductForm):
    """The flow `proposal` times the factors, whose product is cut off at the ceiling."""

    kind: ClassVar[str] = "thinned-flow"

    def log_prior(self, points: NDArray) -> Floats:
        return self.proposal.log_prob(points)

    def log_factor(self, points: NDArray) -> Floats:
        return np.minimum(super().log_factor(points), self.log_ceiling)

    def candidates(self, rng: np.random.Generator) -> tuple[NDArray, Floats]:
        points = self.proposal.sample(CHUNK, rng)
        return points, self.log_factor(points)


def solve(
    problem: Problem, proposal: RidgeFlow, rng: np.random.Generator, progress: tqdm
) -> tuple[ProductForm, Cloud]:
    """Find the factors, and return them with the weighted particles that they were fitted on."""
    projector, prior = problem.projector(MENT_TURNS), problem.working_prior
    own_prior = None if prior is problem.frame else prior
    # A flow has stretched its own tails. A bare Gaussian must be widened to reach a halo.
    width = 1 + 2 / problem.dimension if len(proposal.axes) else max(_reach(problem) / 3, 1.2)
    form = ProductForm(projector, np.zeros(0), own_prior, proposal, width)
    count = min(2**16 if problem.dimension == 2 else 2**18, _affordable(projector))
    points, log_density = form.propose(normal_points(count, problem.dimension + 1, rng))
    log_weights = form.log_prior(points) - log_density - np.log(count)
    if not np.isfinite(log_weights.max()):
        raise ValueError("the prior is NaN or zero where the profiles put the beam")
    iterations = (10, 15, 50, 100) if problem.dimension == 2 else (15, 25, 30)
    progress.reset(total=sum(iterations))
    progress.set_description("factors")
    goal = problem.constraints, problem.first_multipliers(), iterations, progress.update
    form, weights = _with_factors(form, points, log_weights, *goal)
    if 1 / np.sum(weights**2) < LEAST_ACCEPTANCE / 4 * count:
        raise DivergenceError(
            '"ment" did not converge: a few particles took all the weight. The profiles may '
            'contradict each other in shape, which method="ment-flow" tolerates'
        )
    ceiling = _ceiling(count * weights, np.ones(count), 0.999 / LEAST_ACCEPTANCE)
    return replace(form, log_ceiling=np.log(ceiling)), Cloud(points, weights)


def thin(problem: Problem, flow: RidgeFlow, cloud: Cloud, aim: Floats) -> tuple[ProductForm, Cloud]:
    """The least change to the flow, and to its `cloud`, that brings its masses close to `aim`."""
    projector = problem.projector(TURNS)
    channels, cloud = len(projector.gain), cloud.part(_affordable(projector))
    masses = problem.constraints.split(np.maximum(aim, 0))
    targets = [replace(t, mass=m / m.sum()) for t, m in zip(problem.targets, masses, strict=True)]
    iterations = (int(np.clip(THINNING_WORK / channels / max(projector.turns, 1), 4, 30)),)
    goal = Constraints(targets, THINNING_SOFTNESS * channels), np.zeros(len(aim)), iterations
    form: ProductForm = ThinnedFlow(projector, np.zeros(0), None, flow, 1.0)
    form, weights = _with_factors(form, cloud.points, np.log(cloud.weights), *goal)
    ceiling = _ceiling(weights / cloud.weights, cloud.weights, 1 / THINNED_ACCEPTANCE)
    weights = np.minimum(weights, ceiling * cloud.weights)
    kept = weights.sum()
    form = replace(form, log_norm=form.log_norm + np.log(kept), log_ceiling=np.log(ceiling / kept))
    return form, Cloud(cloud.points, weights / kept)


def _with_factors(
    form: ProductForm, points: NDArray, log_weights: Floats, *goal: Any
) -> tuple[ProductForm, Floats]:
    """The form with the factors that `reweight` finds for this `goal`, and the new weights."""
    landing = form.projector(points)
    potential, weights = reweight(landing, log_weights, *goal)
    log_norm = logsumexp(log_weights - landing.potential(potential))
    return replace(form, potential=potential, log_norm=log_norm), weights


def _reach(problem: Problem) -> float:
    """How many rms sizes from its centre any profile still holds beam."""
    return max(
        np.abs(t.nodes(0)[t.mass > 1e-5] - t.moments(t.mass)[0]).max() / t.sizes(t.mass)[0]
        for t in problem.targets
    )


def _affordable(projector: Projector) -> int:
    """The most particles whose positions on all detectors are held at once, a power of 2."""
    count = MAX_POSITIONS // (len(projector.gain) * max(projector.turns, 1))
    return 1 << count.bit_length() - 1


def _ceiling(factors: Floats, weights: Floats, highest: float) -> float:
    """The lowest cap on `factors` of mean 1 that takes only the share `CUT` off the beam."""
    order = np.argsort(-factors)
    factors, weights = factors[order], weights[order]
    removed = np.cumsum(factors * weights) - factors * np.cumsum(weights)
    return float(
        np.clip(factors[np.searchsorted(removed, CUT * weights @ factors) - 1], 1, highest)
    )
