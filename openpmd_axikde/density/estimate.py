"""A density that can be evaluated anywhere: the one entry to all the estimators."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Floats, as_columns, require_finite
from ..beam import Beam, as_beam
from ..deposition.bandwidth import given_widths
from ..grid import MAX_POINTS
from .adaptive import AdaptiveEstimate
from .exact import ExactEstimate
from .frame import NoSpread
from .moments import moments
from .particles import ROWS, RP, TANGENTIAL, R, Source, Z, beam_columns, moves_forwards

_FAR = 1e75  # beyond any beam, and safe to multiply

Bandwidth = str | float | Sequence[float]
DensityInput = Beam | Source | Mapping[str, ArrayLike | None]

_SPACES = [("r",), ("r", "rp"), ("r", "rp", "thetap")]
_SPACES += [(*space, "z") for space in _SPACES]


class Density:
    """The density of an axisymmetric beam, as a function of its `coordinates`.

    `particles` is anything that `as_beam` takes, or a mapping of (n,) arrays: x and y in m and, as
    needed, xp, yp, z in m and weights. `coordinates` is "r", "r rp" or "r rp thetap", each with or
    without a final "z". The density integrates to one with 2πr dr, times dr′, r dθ′ and dz for
    those that it has.

    `bandwidth` is "auto", "scott", or for the paper's estimator h_r, h_rp and h_z as far as they
    apply; h_rp serves both velocities. `resolution` maps r, rp or z to the finest detail that
    "auto" or "scott" may show, which keeps a thin beam from falling between the points of a grid.

    A Beam's velocities are slopes px/pz if it moves along +z and otherwise momenta in kg·m/s;
    `momenta` forces either. For z it is drifted to one time. With a bandwidth other than "auto" the
    particles are read at the first call, and again for points outside the range of those before, so
    they must not change.

    Particles that the mesh of "auto" cannot hold count in the normalisation, but add no density.
    They lie beyond 1,000 core sizes or, with three or four coordinates, beyond about ten unless the
    tails are heavy. One call evaluates at most 2²⁴ points.

    >>> x, y = np.random.default_rng(0).normal(size=(2, 100_000))
    >>> density = ak.Density({"x": x, "y": y}, "r")
    >>> print(f"{2 * np.pi * density(0.0):.1f}")
    1.0
    """

    def __init__(
        self,
        particles: DensityInput,
        coordinates: str | Sequence[str] = "r",
        bandwidth: Bandwidth = "auto",
        *,
        momenta: bool | None = None,
        resolution: Mapping[str, float] | None = None,
    ) -> None:
        self.coordinates = checked_coordinates(coordinates)
        source, self.momenta = as_source(particles, self.coordinates, momenta)
        rows = [ROWS[name] for name in self.coordinates]
        families = [row for row in rows if row != TANGENTIAL]
        least = _checked_resolution(resolution or {}, self.coordinates)
        bandwidth = checked_bandwidth(bandwidth, self.coordinates)
        self.bandwidth: tuple[float, ...] | None = None  # None for "auto", which has no single one
        self._estimate: AdaptiveEstimate | ExactEstimate
        if bandwidth == "auto":
            self._estimate = AdaptiveEstimate(source, rows, least)
            return
        if isinstance(bandwidth, str):
            bandwidth = _scott(source, families, len(rows) + 1, least)
        self.bandwidth = bandwidth
        widths = np.ones(4)
        widths[families] = bandwidth
        widths[TANGENTIAL] = widths[RP]
        self._estimate = ExactEstimate(source, rows, widths)

    def __call__(self, *points: ArrayLike) -> Floats:
        """The density at scattered points: one array for each coordinate, broadcast together.

        A negative r stands for the far side of the axis: the density at (−r, −r′) is that at
        (r, r′). θ′ is in rad per unit of the variable that the primes differentiate by.
        """
        arrays = [np.asarray(array) for array in points]
        named = self._named([array.ravel() for array in arrays])
        shape = np.broadcast_shapes(*(array.shape for array in arrays))
        require_few_points(shape)
        block = np.zeros((5, math.prod(shape)))
        for name, array in zip(named, arrays, strict=True):
            block[ROWS[name]].reshape(shape)[...] = np.clip(array.astype(float), -_FAR, _FAR)
        block[RP] *= np.where(block[R] < 0, -1.0, 1.0)
        block[R] = np.abs(block[R])
        block[TANGENTIAL] *= block[R]
        return (self._estimate(block) if block.size else block[R]).reshape(shape)[()]

    def on_grid(self, *axes: ArrayLike) -> Floats:
        """The density at all combinations of one 1D array of points for each coordinate."""
        return self(*np.ix_(*self._named(axes).values()))

    def _named(self, arrays: Sequence[ArrayLike]) -> dict[str, Floats]:
        if len(arrays) != len(self.coordinates):
            raise ValueError(f"give one array of points for each of {', '.join(self.coordinates)}")
        return checked_axes(dict(zip(self.coordinates, arrays, strict=True)))


def checked_axes(axes: Mapping[str, ArrayLike]) -> dict[str, Floats]:
    """The points along each coordinate as finite 1D arrays."""
    checked = {}
    for name, points in axes.items():
        label = f"the points in {name}"
        checked[name] = as_columns(**{label: points})[0].astype(float, copy=False)
        require_finite(**{label: checked[name]})
    return checked


def require_few_points(shape: Sequence[int]) -> None:
    """Raise ValueError if a result of this shape is over the limit."""
    if math.prod(shape) > MAX_POINTS:
        size = " × ".join(map(str, shape))
        raise ValueError(f"{size} points are over the limit of {MAX_POINTS} for one call")


def checked_coordinates(coordinates: str | Sequence[str]) -> tuple[str, ...]:
    """The names as a tuple, if a density has them."""
    if isinstance(coordinates, str):
        coordinates = coordinates.replace(",", " ").split()
    if tuple(coordinates) not in _SPACES:
        choices = ", ".join(repr(" ".join(space)) for space in _SPACES)
        raise ValueError(f"coordinates must be one of {choices}, not {' '.join(coordinates)!r}")
    return tuple(coordinates)


def checked_bandwidth(bandwidth: Any, coordinates: Sequence[str]) -> str | tuple[float, ...]:
    """Return "auto", "scott" or a float for each bandwidth; one number serves for all."""
    if isinstance(bandwidth, str) and bandwidth in ("auto", "scott"):
        return bandwidth
    names = [f"h_{name}" for name in coordinates if name != "thetap"]
    widths = given_widths(bandwidth, len(names))
    if widths and all(1e-100 < h < 1e100 for h in widths):
        return widths
    raise ValueError(
        f'bandwidth must be "auto", "scott" or ({", ".join(names)}), positive and finite, '
        f"not {bandwidth!r}"
    )


def as_source(
    particles: DensityInput, coordinates: Sequence[str], momenta: bool | None
) -> tuple[Source, bool]:
    """The particles as a source for these coordinates, and whether its velocities are momenta."""
    if isinstance(particles, Source):
        return particles, bool(momenta)
    if not isinstance(particles, Mapping):
        particles = as_beam(particles)
        if "z" in coordinates:
            particles = particles.at_time()
        if momenta is None:
            momenta = "rp" in coordinates and not moves_forwards(particles)
        return Source.of(**beam_columns(particles, coordinates, momenta)), momenta
    needed = ["x", "y", *["xp", "yp"] * ("rp" in coordinates), *["z"] * ("z" in coordinates)]
    if missing := [name for name in needed if particles.get(name) is None]:
        raise ValueError(f"a density in {', '.join(coordinates)} needs {' and '.join(missing)}")
    if unknown := set(particles) - {"x", "y", "xp", "yp", "z", "weights"}:
        raise ValueError(f"{unknown.pop()!r} is none of x, y, xp, yp, z and weights")
    return Source.of(**{name: particles.get(name) for name in (*needed, "weights")}), bool(momenta)


def _checked_resolution(given: Mapping[str, float], coordinates: Sequence[str]) -> dict[int, float]:
    for name, step in given.items():
        if name not in coordinates or name == "thetap" or not 0 < step < math.inf:
            raise ValueError(f"resolution takes a positive step in r, rp or z, not {name}={step}")
    least = {ROWS[name]: float(step) for name, step in given.items()}
    if RP in least:
        least[TANGENTIAL] = least[RP]
    return least


def _scott(
    source: Source, rows: Sequence[int], dimensions: int, least: Mapping[int, float]
) -> tuple[float, ...]:
    """σ·n^(−1/(d + 4)), with Cartesian sizes σ; r counts twice among the d dimensions."""
    mean, variance, count = moments(source)
    squares = variance + mean**2
    speed = squares[RP] + squares[TANGENTIAL]
    sizes = np.sqrt([squares[R] / 2, speed / 2, speed / 2, variance[Z]])
    widths = sizes * count ** (-1 / (dimensions + 4))
    for row in rows:
        if not widths[row] and row not in least:
            raise NoSpread(row)
    return tuple(float(widths[row] or least[row]) for row in rows)
