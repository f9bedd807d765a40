"""The fast flow: a chain of monotone maps, each along one direction.

Tomography constrains a beam along its measured directions, and so the layers start on those. They
need no neural network: each is a unit vector a and a piecewise quadratic f, and does
x ← x + a·(f(a·x) − a·x). The slope of f is linear between knots and constant beyond the last.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats
from ..jit import parallel_map
from .flow_kernels import BLOCK, invert, pull, push
from .priors import standard_log_prob

MAX_LAYERS = 128
KNOTS = 33
SPACING = 0.28  # in rms sizes of the beam
CHUNK = 32 * BLOCK
LEARNING_RATE = 1.5e-2
MOMENTUM, MEMORY, QUIET = 0.9, 0.99, 2e-3  # Adam's β₁, β₂ and ε


@dataclass(frozen=True, eq=False)
class RidgeFlow:
    """The flow from standard normal to whitened coordinates, as `flow_kernels` takes it."""

    kind: ClassVar[str] = "ridge-flow"
    axes: NDArray
    tables: NDArray
    spacing: float

    @classmethod
    def identity(cls, dimension: int) -> "RidgeFlow":
        return cls(np.empty((0, dimension), np.float32), np.empty((0, 2, 3), np.float32), 1.0)

    def transform(self, base: NDArray) -> tuple[NDArray, Floats]:
        """The images of `base`, (n, d), and ln of the density at each."""
        points, volume = np.empty(base.shape, np.float32), np.empty(len(base))

        def work(start: int) -> None:
            part = base[start : start + CHUNK]
            blocks = _to_blocks(part / np.float32(self.spacing))
            stretch = np.ones((len(blocks), BLOCK))
            tape = np.empty((1, len(self.axes), BLOCK), np.float32)
            push(blocks, self.axes, self.tables, tape, stretch)
            points[start : start + CHUNK] = self.spacing * _from_blocks(blocks)[: len(part)]
            volume[start : start + CHUNK] = stretch.ravel()[: len(part)]

        parallel_map(work, range(0, len(base), CHUNK))
        return points, standard_log_prob(base) - np.log(volume)

    def sample(self, count: int, rng: np.random.Generator) -> NDArray:
        return self.transform(rng.standard_normal((count, self.axes.shape[1]), np.float32))[0]

    def log_prob(self, points: Floats) -> Floats:
        base = np.array(points / self.spacing, float, order="C")
        parts = np.split(base, range(CHUNK, len(base), CHUNK))
        log_volumes = parallel_map(lambda part: invert(part, self.axes, self.tables), parts)
        return standard_log_prob(base * self.spacing) - np.concatenate(log_volumes)

    def state(self) -> dict[str, NDArray]:
        return {"axes": self.axes, "tables": self.tables, "spacing": np.array(self.spacing)}

    @classmethod
    def restore(cls, state: dict[str, NDArray], dimension: int) -> "RidgeFlow":
        axes, tables = (np.ascontiguousarray(state[key], np.float32) for key in ("axes", "tables"))
        layers, segments, _ = tables.shape
        if axes.shape != (layers, dimension) or tables.shape[2] != 3 or segments < 2:
            raise ValueError("the flow's arrays do not match each other")
        return cls(axes, tables, float(state["spacing"]))


class RidgeLearner:
    """A `RidgeFlow` in training, with Adam. It starts as the identity.

    A layer's parameters are ln f′ at the knots, f(0), and a vector along a.
    """

    def __init__(self, directions: Floats, rng: np.random.Generator) -> None:
        """`directions`, (k, d), are those that matter most, in whitened coordinates."""
        count, dimension = directions.shape
        layers = np.clip(count, 48 + 8 * dimension, MAX_LAYERS)
        order = np.concatenate([rng.permutation(count) for _ in range(1 + layers // count)])
        axes = _unit(directions)[order[:layers]]
        axes += 0.05 * rng.standard_normal(axes.shape)
        self.parameters = np.c_[np.zeros((len(axes), KNOTS + 1)), _unit(axes)]
        self.velocity, self.power = np.zeros((2, *self.parameters.shape))
        self.steps = 0
        self._to_tables = _table_map()
        self._tape = np.empty((0, len(axes), BLOCK), np.float32)

    def _coefficients(self) -> Floats:
        """f′ − 1 at the knots, and f(0)."""
        return np.c_[np.expm1(self.parameters[:, :KNOTS]), self.parameters[:, KNOTS]]

    def model(self) -> RidgeFlow:
        tables = (self._coefficients() @ self._to_tables).reshape(-1, KNOTS + 1, 3)
        axes = self.parameters[:, KNOTS + 1 :]
        return RidgeFlow(axes.astype(np.float32), tables.astype(np.float32), SPACING)

    def draw(self, base: NDArray) -> NDArray:
        self._flow = flow = self.model()
        self._blocks = blocks = _to_blocks(base / np.float32(SPACING))
        if len(self._tape) != len(blocks):
            self._tape = np.empty((len(blocks), *self._tape.shape[1:]), np.float32)
        push(blocks, flow.axes, flow.tables, self._tape, np.ones((len(blocks), BLOCK)))
        return np.float32(SPACING) * _from_blocks(blocks)[: len(base)]

    def gradient(self, gradient: NDArray, weights: Floats) -> Floats:
        """Of the weighted mean of U − ln det over the last draw, by the parameters, given ∂U/∂x."""
        axes = self._flow.axes
        blocks = _to_blocks((SPACING * weights).astype(np.float32)[:, None] * gradient)
        shares = _to_blocks(weights[:, None])[:, 0]
        by_axes, by_tables = pull(
            self._blocks, blocks, axes, self._flow.tables, self._tape, np.ascontiguousarray(shares)
        )
        by_coefficients = by_tables.reshape(len(axes), -1) @ self._to_tables.T
        by_coefficients[:, :KNOTS] *= np.exp(self.parameters[:, :KNOTS])
        by_axes -= axes * np.sum(axes * by_axes, axis=1, keepdims=True)
        return np.c_[by_coefficients, by_axes]

    def update(self, gradient: NDArray, weights: Floats, pace: float) -> None:
        slope = self.gradient(gradient, weights)
        self.steps += 1
        self.velocity += (1 - MOMENTUM) * (slope - self.velocity)
        self.power += max(1 - MEMORY, 1 / self.steps) * (slope**2 - self.power)
        self.parameters -= pace * LEARNING_RATE * self.velocity / (np.sqrt(self.power) + QUIET)
        self.parameters[:, KNOTS + 1 :] = _unit(self.parameters[:, KNOTS + 1 :])


def _table_map() -> Floats:
    """The matrix from a layer's coefficients to its flattened table."""
    slopes = np.eye(KNOTS + 1)[:, :KNOTS]
    left, right = np.c_[slopes[:, :1], slopes], np.c_[slopes, slopes[:, -1:]]
    shift = np.cumsum((left + right) / 2, axis=1) - (left + right) / 2
    shift -= shift[:, [(KNOTS + 1) // 2]]
    shift[KNOTS] = 1
    return np.stack([shift, left, (right - left) / 2], axis=-1).reshape(KNOTS + 1, -1)


def _unit(vectors: Floats) -> Floats:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def _to_blocks(points: NDArray) -> NDArray:
    """(n, d) → (count, d, BLOCK), filled up with zeros."""
    if len(points) % BLOCK:
        points = np.pad(points, ((0, -len(points) % BLOCK), (0, 0)))
    blocks = points.reshape(-1, BLOCK, points.shape[1]).transpose(0, 2, 1)
    return np.ascontiguousarray(blocks, np.float32)


def _from_blocks(blocks: NDArray) -> NDArray:
    """The inverse of `_to_blocks`, with each coordinate contiguous."""
    return blocks.transpose(1, 0, 2).reshape(blocks.shape[1], -1).T
