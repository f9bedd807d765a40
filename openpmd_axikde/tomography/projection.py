"""The forward model that all methods share: whitened particles → masses on the targets' nodes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import combinations_with_replacement

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import ive

from ..arrays import Floats
from ..profiles import Target
from .measurements import TorchMap
from .optics import Optics, track, turn
from .priors import Gaussian
from .projection_kernels import deposit, gather

YIELD = 0.4
SOFTNESS = 3e-4
LEAST_RIDGE = 2e-7
GOLDEN_ANGLE = np.pi * (3 - np.sqrt(5))


@dataclass(frozen=True, eq=False)
class Projector:
    """Where particles land: at gain·w + bias, or for some channels at gain·function(x) + bias.

    With `turns`, the beam is averaged over that many turns about its axis. One turn is by another
    angle for each particle.
    """

    gain: Floats  # (channels, d)
    bias: Floats  # (channels,)
    shapes: NDArray[np.int64]  # the node counts of each target, (targets, 2); 0 for no second axis
    turns: int
    frame: Gaussian  # x from w
    functions: Sequence[tuple[TorchMap, list[int]]] = ()  # each with its channels

    @classmethod
    def of(
        cls, targets: Sequence[Target], optics: Sequence[Optics], frame: Gaussian, turns: int
    ) -> "Projector":
        gain: list[Floats] = []
        bias: list[float] = []
        functions: dict[int, tuple[TorchMap, list[int]]] = {}
        for target, optic in zip(targets, optics, strict=True):
            rows, centre = optic.rows @ frame.factor, optic.rows @ frame.mean
            if optic.function is not None:
                _, channels = functions.setdefault(id(optic.function), (optic.function, []))
                channels += range(len(gain), len(gain) + len(rows))
                rows, centre = optic.view, 0 * centre
            gain.extend(rows / target.step[:, None])
            bias.extend((centre - target.origin) / target.step)
        shapes = np.array([(*target.mass.shape, 0)[:2] for target in targets])
        return cls(np.array(gain), np.array(bias), shapes, turns, frame, tuple(functions.values()))

    @cached_property
    def size(self) -> int:
        return int(np.maximum(self.shapes, 1).prod(axis=1).sum())

    @cached_property
    def layout(self) -> NDArray[np.int64]:
        """As `projection_kernels` takes it."""
        sizes, channels = np.maximum(self.shapes, 1).prod(axis=1), (self.shapes > 0).sum(axis=1)
        return np.c_[np.cumsum(sizes) - sizes, np.cumsum(channels) - channels, self.shapes]

    def __call__(self, points: NDArray) -> "Landing":
        """Send whitened `points`, (n, d), to all detectors."""
        angles = np.linspace(0, 2 * np.pi, self.turns, endpoint=False)[:, None]
        if self.turns == 1:
            angles = GOLDEN_ANGLE * np.arange(len(points))[None]
        copies = turn(points[None], angles).reshape(-1, 4) if self.turns else points
        positions = self.gain.astype(np.float32) @ copies.T.astype(np.float32, copy=False)
        linear, pull_backs = self.gain.astype(np.float32), []
        for function, channels in self.functions:
            arrived, pull_back = track(function, self.frame.place(copies))
            positions[channels] = self.gain[channels] @ arrived.T
            linear[channels] = 0
            pull_backs.append((pull_back, channels))
        positions += self.bias.astype(np.float32)[:, None]

        def to_points(slopes: NDArray) -> NDArray:
            gradient = (linear.T @ slopes).T
            for pull_back, channels in pull_backs:
                gradient += pull_back(slopes[channels].T @ self.gain[channels]) @ self.frame.factor
            if self.turns:
                gradient = turn(gradient.reshape(self.turns, -1, 4), -angles).mean(axis=0)
            return gradient

        return Landing(self, positions, to_points)


@dataclass(frozen=True, eq=False)
class Landing:
    """Particles on the detectors."""

    projector: Projector
    positions: NDArray
    to_points: Callable[[NDArray], NDArray]

    def masses(self, weights: Floats) -> Floats:
        """The flat array of the nodes' masses, for particles' `weights`, (n,)."""
        copies = max(self.projector.turns, 1)
        shares = np.tile(weights / copies, copies)
        out = np.zeros(self.projector.size)
        deposit(self.positions, shares.astype(np.float32), self.projector.layout, out)
        return out

    def potential(self, nodes: Floats) -> Floats:
        """The adjoint of `masses`: the sum of the nodes' splines at each particle, (n,)."""
        values = gather(self.positions, nodes.astype(np.float32), self.projector.layout, None)
        return values.reshape(max(self.projector.turns, 1), -1).mean(axis=0, dtype=float)

    def gradient(self, nodes: Floats) -> NDArray:
        """The gradient of `potential` by the whitened coordinates, (n, d)."""
        slopes = np.empty_like(self.positions)
        gather(self.positions, nodes.astype(np.float32), self.projector.layout, slopes)
        return self.to_points(slopes)


class Constraints:
    """All targets as flat arrays over their nodes."""

    def __init__(self, targets: Sequence[Target], softness: float = SOFTNESS) -> None:
        self.shapes = [target.mass.shape for target in targets]
        self.sizes = np.array([target.mass.size for target in targets])
        self.starts = np.cumsum(self.sizes) - self.sizes
        self.mass = np.concatenate([target.mass.ravel() for target in targets])
        self.tolerance = np.concatenate([target.tolerance.ravel() for target in targets])
        self.measured = np.concatenate([target.measured.ravel() for target in targets])
        # How far each mass gives way for each nat that its multiplier costs.
        self.ridge = YIELD * self.tolerance + softness * self.mass + LEAST_RIDGE
        self._seen = np.add.reduceat(self.mass * self.measured, self.starts)
        blurred = any(target.spread.any() for target in targets)
        self._blurs = _blur_factors(targets) if blurred else []

    def blur(self, nodes: Floats) -> Floats:
        """Add each target's known spread. This is its own adjoint."""
        for factor in self._blurs:
            nodes = factor @ nodes
        return nodes

    def goal(self, masses: Floats) -> Floats:
        """The targets, at the gains that match `masses` inside the windows."""
        gains = np.add.reduceat(masses * self.measured, self.starts) / self._seen
        return np.where(self.measured, self.mass * np.repeat(gains, self.sizes), self.mass)

    def without_gain(self, multipliers: Floats) -> Floats:
        """The multipliers less the part that would only fix each target's gain."""
        means = np.add.reduceat(multipliers * self.mass * self.measured, self.starts) / self._seen
        return multipliers - np.repeat(means, self.sizes) * self.measured

    def without_moments(self, multipliers: Floats) -> Floats:
        """The multipliers less the part that would fix each target's moments up to the second."""
        basis, transposed = self._quadratics
        return multipliers - basis @ (transposed @ (self.mass * multipliers))

    @cached_property
    def _quadratics(self) -> tuple[sparse.csr_array, sparse.csc_array]:
        basis = sparse.block_diag(list(map(_quadratics, self.split(self.mass))), format="csr")
        return basis, basis.T

    def misfit(self, masses: Floats) -> float:
        """About the mean KL divergence from the targets, beyond what their tolerance explains."""
        goal = self.goal(masses)
        terms = ((masses - goal) ** 2 - 4 * self.tolerance**2) / (
            masses + goal + 2 * self.tolerance + 1e-5
        )
        return float(np.maximum(terms, 0).sum() / len(self.sizes))

    def split(self, nodes: Floats) -> list[Floats]:
        parts = np.split(nodes, self.starts[1:])
        return [part.reshape(shape) for part, shape in zip(parts, self.shapes, strict=True)]


def _quadratics(mass: Floats) -> Floats:
    """A basis of the quadratics on the nodes, orthonormal under `mass`, (nodes, k)."""
    terms = [np.ones(mass.size), *np.indices(mass.shape).reshape(mass.ndim, -1)]
    products = np.transpose([a * b for a, b in combinations_with_replacement(terms, 2)])
    return products @ np.linalg.inv(np.linalg.qr(np.sqrt(mass).reshape(-1, 1) * products, "r"))


def _blur_factors(targets: Sequence[Target]) -> list[sparse.csr_array]:
    """One block-diagonal matrix for each axis."""

    def block(target: Target, blurred: int) -> sparse.sparray:
        factors = []
        for axis, count in enumerate(target.mass.shape):
            # The discrete Gaussian has exactly the given variance, however small that is.
            variance = (target.spread[axis] / target.step[axis]) ** 2 * (axis == blurred)
            kernel = ive(np.arange(count), variance)
            distance = np.abs(np.subtract.outer(np.arange(count), np.arange(count)))
            factors.append(sparse.csr_array((kernel * (kernel > 1e-8))[distance]))
        return reduce(sparse.kron, factors)

    axes = range(max(target.mass.ndim for target in targets))
    return [sparse.block_diag([block(t, axis) for t in targets], format="csr") for axis in axes]
