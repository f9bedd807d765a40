"""Particles as the estimators take them: in chunks, checked, and in polar coordinates."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..arrays import Floats, as_columns, plain, require_finite
from ..beam import Beam
from ..jit import equal_chunks, kernel, parallel_map
from ..mesh.lattices import even_picks

# The rows of a polar block: radius, radial velocity, tangential velocity r·θ′, z and weight.
R, RP, TANGENTIAL, Z, WEIGHT = range(5)
ROWS = {"r": R, "rp": RP, "thetap": TANGENTIAL, "z": Z}
VELOCITIES = (RP, TANGENTIAL)

Columns = dict[str, NDArray]  # x and y, and any of xp, yp, pz, z and weights; each (n,)

# Particles in a polar block. It stays in the cache, if its rows are not a power of two apart.
_SLICE = 2**15 + 72
PILOT_SIZE = 2**14
_PILOT_CANDIDATES = 2**17
# The fewest particles that are worth a thread. Radii alone cost no more than reading them.
_TASK_SIZE, _RADIAL_TASK_SIZE = 2**17, 2**18
_MAX_TASKS = 16
_TASK_MEMORY = 2**27  # bytes, for the private sums of all tasks
_FORWARD_SHARE = 0.95


@dataclass(frozen=True)
class Source:
    """About `count` particles, which `chunks` yields as often as asked, and a sample of them.

    Where the columns hold pz, the velocities are xp/pz and yp/pz, and a particle that does not
    move forwards is left out.
    """

    count: int
    sample: Columns
    chunks: Callable[[], Iterable[Columns]]

    @classmethod
    def of(cls, **arrays: ArrayLike | None) -> "Source":
        """Particles held in memory. Arrays given as None are left out."""
        given = {name: values for name, values in arrays.items() if values is not None}
        columns = dict(zip(given, as_columns(**given), strict=True))
        return cls(len(columns["x"]), columns, partial(iter, [columns]))

    @cached_property
    def _candidates(self) -> tuple[NDArray[np.intp], Floats]:
        """The indices and weights of a part of the sample that is quick to search."""
        count = len(self.sample["x"])
        if not count:
            raise ValueError("there are no particles, so there is no density")
        weights = self.sample.get("weights", np.broadcast_to(1.0, count))
        most = _PILOT_CANDIDATES if "weights" in self.sample else PILOT_SIZE
        picks = even_picks(count, most)
        if not weights[picks].any():
            picks = np.arange(count)
        weights = weights[picks].astype(float, copy=False)
        if not np.isfinite(weights).all():
            require_finite(weights=self.sample["weights"])
        if not weights.any():
            raise ValueError("the weights are all zero, so there is no density")
        return picks, weights

    @cached_property
    def unit_weight(self) -> float:
        """A large weight, with its sign: charges serve as weights, and no square underflows."""
        weights = self._candidates[1]
        return float(max(weights.max(), weights.min(), key=abs))

    @cached_property
    def pilot_columns(self) -> Columns:
        """A few particles, with their weights, that stand for the whole beam."""
        picks, weights = self._candidates
        if np.count_nonzero(weights) > PILOT_SIZE:
            # Drawing in proportion to weight finds the few that matter, if few do.
            cumulative = np.cumsum(np.abs(weights / self.unit_weight))
            levels = (even_picks(2**32, PILOT_SIZE) + 0.5) / 2**32
            drawn = np.searchsorted(cumulative, levels * cumulative[-1])
            drawn, repeats = np.unique(drawn, return_counts=True)
            picks, weights = picks[drawn], repeats.astype(float) * self.unit_weight
        return {name: column[picks] for name, column in self.sample.items()} | {"weights": weights}

    @cached_property
    def pilot(self) -> Floats:
        """Those of `pilot_columns` that have a positive weight, as a polar block."""
        block = np.zeros((5, len(self.pilot_columns["x"])))
        self._to_polar(self.pilot_columns, slice(None), block, self.sample)
        if not block[WEIGHT].any():
            raise ValueError("no particle moves forwards, so there are no slopes: use momenta")
        return block.compress(block[WEIGHT] > 0, axis=1)

    @cached_property
    def effective_count(self) -> float:
        """(Σw)²/Σw², the number of equal particles with the same noise, as the sample suggests."""
        weights = self._candidates[1] / self.unit_weight
        return float(self.count * weights.mean() ** 2 / np.mean(weights**2))

    def accumulate(
        self, new_sums: Callable[[], Any], add: Callable[[Any, Floats], object]
    ) -> tuple[list[Any], float]:
        """Pass all the particles as polar blocks to `add(sums, block)`, which may overwrite them.

        Rows that the columns do not give hold arbitrary finite values. Returns the private sums of
        each task, an array or a list of them, and Σw in units of `unit_weight`. The split into
        tasks depends on the input alone, so any number of threads gives the same bits.
        """
        sums = [new_sums()]
        size = sum(map(np.size, sums[0])) if isinstance(sums[0], list) else sums[0].size
        affordable = min(_TASK_MEMORY // (8 * size), self.count // size, _MAX_TASKS)
        weight = 0.0
        scratch: list[Floats] = []

        def task(chunk: Columns, share: tuple[int, slice]) -> float:
            (index, part), total = share, 0.0
            for start in range(part.start, part.stop, _SLICE):
                size = min(_SLICE, part.stop - start)
                block = scratch[index][: 5 * size].reshape(5, size)
                total += self._to_polar(chunk, slice(start, start + size), block, chunk)
                add(sums[index], block)
            return total

        for chunk in self.chunks():
            count = len(chunk["x"])
            worth = count // (_TASK_SIZE if {"xp", "z"} & set(chunk) else _RADIAL_TASK_SIZE)
            parts = equal_chunks(count, min(worth, affordable))
            sums += [new_sums() for _ in parts[len(sums) :]]
            scratch += [np.zeros(5 * _SLICE) for _ in parts[len(scratch) :]]
            weight += sum(parallel_map(partial(task, chunk), list(enumerate(parts))))
        return sums, weight

    def _to_polar(self, columns: Columns, part: slice, block: Floats, whole: Columns) -> float:
        """Fill `block` and return Σw. A value that is not finite is looked up in `whole`."""
        names = "x", "y", "xp", "yp", "pz", "z", "weights"
        arrays = (plain(columns[name][part]) if name in columns else _ABSENT for name in names)
        weight, negative, check = _to_polar(1 / self.unit_weight, block, *arrays)
        if not math.isfinite(check):
            require_finite(**whole)
            raise ValueError("the coordinates or weights are too large: their squares overflow")
        if negative:
            raise ValueError("the weights have both signs, but a density needs them to have one")
        return weight


def beam_columns(beam: Beam, coordinates: Iterable[str], momenta: bool) -> Columns:
    """The arrays of a beam that these coordinates need; velocities are `momenta` or slopes."""
    columns = {"x": beam.x, "y": beam.y, "weights": beam.weight}
    if "rp" in coordinates:
        columns["xp"], columns["yp"], pz = beam.momenta
        if not momenta:
            columns["pz"] = pz
    if "z" in coordinates:
        columns["z"] = beam.z
    return columns


def moves_forwards(beam: Beam) -> bool:
    """Whether slopes describe the beam: nearly all of it is within 45° of the +z direction."""
    stride = len(beam) // _PILOT_CANDIDATES + 1
    px, py, pz, weight = (column[::stride] for column in (*beam.momenta, beam.weight))
    forwards = pz * np.abs(pz) > px * px + py * py
    return bool(np.abs(weight).sum(where=forwards) >= _FORWARD_SHARE * np.abs(weight).sum())


_ABSENT = plain(np.empty(0))


@kernel
def _to_polar(
    weight_scale: float,
    block: Floats,
    x: Floats,
    y: Floats,
    xp: Floats,
    yp: Floats,
    pz: Floats,
    z: Floats,
    weights: Floats,
) -> tuple[float, int, float]:
    """Return Σw, the number of negative weights, and a sum that is finite if all input is."""
    r, radial, tangential, w = block[R], block[RP], block[TANGENTIAL], block[WEIGHT]
    check = total = 0.0
    negative = 0
    for k in range(len(x)):
        r[k] = np.sqrt(x[k] * x[k] + y[k] * y[k])
        w[k] = weights[k] * weight_scale if len(weights) else 1.0
        check += r[k]
    for k in range(len(xp)):
        # On the axis any direction serves as the radial one.
        cos, sin = (x[k] / r[k], y[k] / r[k]) if r[k] > 0.0 else (1.0, 0.0)
        radial[k] = xp[k] * cos + yp[k] * sin
        tangential[k] = yp[k] * cos - xp[k] * sin
        check += xp[k] * xp[k] + yp[k] * yp[k]
    for k in range(len(pz)):
        per_pz = 1.0 / pz[k] if pz[k] > 0.0 else 0.0
        radial[k] *= per_pz
        tangential[k] *= per_pz
        w[k] *= pz[k] > 0.0
        check += pz[k]
    for k in range(len(z)):
        block[Z, k] = z[k]
        check += z[k] * z[k]
    for k in range(len(x)):
        total += w[k]
        check += w[k] * w[k]
        negative += w[k] < 0.0
    return total, negative, check
