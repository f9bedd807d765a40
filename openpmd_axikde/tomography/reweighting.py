"""Maximum entropy on a fixed set of particles: the convex dual problem."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize

from ..arrays import Floats
from .projection import Constraints, Landing

SETTLED = 1e-5  # a misfit that more iterations would not notably lower


def reweight(
    landing: Landing,
    log_weights: Floats,
    constraints: Constraints,
    guess: Floats,
    iterations: tuple[int, ...],
    on_step: Callable[[], object] = lambda: None,
) -> tuple[Floats, Floats]:
    """The nodes' potential that tilts the weights until they fit, and the tilted weights.

    The multipliers λ minimise ln Σ exp(log_weights − potential) + λ·mass + ridge·(λ − guess)²/2,
    by L-BFGS. It restarts, rescaled, for each entry of `iterations` that it needs.
    """
    ridge = constraints.ridge + 0.02 / len(log_weights)  # the particles resolve no less

    def tilt(multipliers: Floats) -> tuple[float, Floats]:
        exponent = log_weights - landing.potential(constraints.blur(multipliers))
        top = exponent.max()
        weights = np.exp(exponent - top)
        return top + np.log(weights.sum()), weights / weights.sum()

    def dual(scaled: Floats, scale: Floats) -> tuple[float, Floats]:
        multipliers = constraints.without_gain(scaled * scale)
        log_sum, weights = tilt(multipliers)
        relaxation = ridge * (multipliers - guess)
        residual = constraints.blur(landing.masses(weights)) - relaxation
        on_step()
        value = log_sum + multipliers @ constraints.mass + relaxation @ (multipliers - guess) / 2
        return value, scale * (constraints.goal(residual) - residual)

    multipliers = guess = constraints.without_gain(guess)
    _, weights = tilt(multipliers)
    for done, count in enumerate(iterations):
        masses = constraints.blur(landing.masses(weights))
        if done and constraints.misfit(masses) < SETTLED:
            break
        scale = (np.maximum(masses, constraints.mass) + ridge) ** -0.5
        options = {"maxiter": count, "maxfun": 2 * count, "gtol": 1e-5}
        found = minimize(dual, multipliers / scale, scale, "L-BFGS-B", jac=True, options=options)
        multipliers = constraints.without_gain(found.x * scale)
        _, weights = tilt(multipliers)
    return constraints.blur(multipliers), weights
