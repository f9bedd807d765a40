"""MENT: the maximum-entropy density in its exact form, the prior times one factor a measurement.

Its integrals are sums over particles from a proposal: a Gaussian in 2D, and a trained flow above.
"""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp
from tqdm import tqdm

from ..arrays import Floats
from ..jit import parallel_map
from .flow import RidgeFlow
from .priors import Gaussian, Prior, standard_log_prob
from .problem import Problem
from .projection import Projector
from .quadrature import Cloud, normal_points, widen
from .reweighting import reweight

TURNS = 15  # that stand for a full turn; odd, because opposite views of a round beam are alike
CHUNK = 2**15
MAX_POSITIONS = 2**26  # particles times channels, held in memory
LEAST_ACCEPTANCE = 0.02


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
        sound = potential.shape == (projector.size,) and 0 <= turns <= TURNS
        sound &= projector.gain.shape == (len(counts), dimension) and (counts >= 3).all()
        sound &= projector.shapes.shape[1] == 2 and bool(projector.shapes[:, 0].all())
        if not (sound and 0 <= log_ceiling <= -np.log(LEAST_ACCEPTANCE)):
            raise ValueError("the product form's arrays do not match each other")
        proposal = RidgeFlow.restore(state, dimension)
        return cls(projector, potential, None, proposal, width, log_norm, log_ceiling)


def solve(
    problem: Problem, proposal: RidgeFlow, rng: np.random.Generator, progress: tqdm
) -> tuple[ProductForm, Cloud]:
    """Find the factors, and return them with the weighted particles that they were fitted on."""
    projector, prior = problem.projector(TURNS), problem.working_prior
    own_prior = None if prior is problem.frame else prior
    # A flow has stretched its own tails. A bare Gaussian must be widened to reach a halo.
    width = 1 + 2 / problem.dimension if len(proposal.axes) else max(_reach(problem) / 3, 1.2)
    form = ProductForm(projector, np.zeros(0), own_prior, proposal, width)
    count = min(2**16 if problem.dimension == 2 else 2**18, affordable(projector))
    points, log_density = form.propose(normal_points(count, problem.dimension + 1, rng))
    log_weights, landing = form.log_prior(points) - log_density, projector(points)
    if not np.isfinite(log_weights.max()):
        raise ValueError("the prior is NaN or zero where the profiles put the beam")

    iterations = (10, 15, 50, 100) if problem.dimension == 2 else (15, 25, 30)
    progress.reset(total=sum(iterations))
    progress.set_description("factors")
    potential, weights = reweight(
        landing,
        log_weights,
        problem.constraints,
        problem.first_multipliers(),
        iterations,
        progress.update,
    )
    log_norm = logsumexp(log_weights - landing.potential(potential)) - np.log(count)
    cap = np.clip(count * ceiling(weights, np.ones(count), 1e-4), 1, 0.999 / LEAST_ACCEPTANCE)
    form = replace(form, potential=potential, log_norm=log_norm, log_ceiling=np.log(cap))
    if 1 / np.sum(weights**2) < LEAST_ACCEPTANCE / 4 * count:
        raise ValueError(
            '"ment" did not converge: a few particles took all the weight. The profiles may '
            'contradict each other in shape, which method="ment-flow" tolerates'
        )
    return form, Cloud(points, weights)


def _reach(problem: Problem) -> float:
    """How many rms sizes from its centre any profile still holds beam."""
    return max(
        np.abs(t.nodes(0)[t.mass > 1e-5] - t.moments(t.mass)[0]).max() / t.sizes(t.mass)[0]
        for t in problem.targets
    )


def affordable(projector: Projector) -> int:
    """The most particles whose positions on all detectors are held at once, a power of 2."""
    count = MAX_POSITIONS // (len(projector.gain) * max(projector.turns, 1))
    return 1 << count.bit_length() - 1


def ceiling(factors: Floats, weights: Floats, cut: float) -> float:
    """The lowest cap on the `factors` that takes only the share `cut` off their weighted sum."""
    order = np.argsort(-factors)
    factors, weights = factors[order], weights[order]
    removed = np.cumsum(factors * weights) - factors * np.cumsum(weights)
    return float(factors[np.searchsorted(removed, cut * weights @ factors) - 1])
