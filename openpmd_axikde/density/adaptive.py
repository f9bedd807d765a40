"""The "auto" estimator: bin once in the beam's own frame, then smooth the mesh adaptively.

Continued through the axis by (r, r′) → (−r, −r′), an axisymmetric density is smooth, and the
counts are that density times |r|. Fitting the counts so needs no 1/r weights. Nor does it mix the
tangential velocity into r′, as a kernel of finite width in x and y does for a spinning beam.
"""

import math
from collections.abc import Mapping, Sequence
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats
from ..jit import kernel, parallel_map
from ..mesh.scatter import BLOCK, new_block, new_sums, place, scatter, unpacked
from .cascade import blur, refine
from .clumping import clumping
from .frame import fit_frame, to_frame
from .guess import first_guess, marginal
from .particles import WEIGHT, R, Source, Totals, Z
from .quantiles import quantiles
from .splines import read_cubic

# Mesh steps in a unit of squeezed coordinate: per fourth root of the particle count, and the most
# that keep the occupied nodes in the processor's cache.
_POSITION_STEPS, _VELOCITY_STEPS = (11.0, 448), (5.0, 192)
_RADIAL_ONLY_STEPS = 2048
_NODES, _NODES_A_PARTICLE = (2**15, 2**19), 10  # for a mesh of three or four axes
_GAUSSIAN_TOP = 2.5  # a Gaussian's radius at 99% over its median, less some scatter
_GAUSSIAN_REACH = 0.45  # the squeezed coordinate at 5.5 σ
_CRAMPED_REACH = 0.1  # how far past the pilot a mesh of three or four axes reaches
_FEW = 200  # effective particles, below which the result is widened
_DOUBT, _MOST_DOUBT = 1.6, 0.5  # that blur's width in beam sizes: times √particles, and at most
_POINTS_A_TASK = 2**14


class AdaptiveEstimate:
    """The density in the `rows` of a polar block, from one pass over the particles.

    A beam that is thinner than the `resolution` given for a row is widened to about that.
    """

    def __init__(self, source: Source, rows: Sequence[int], resolution: Mapping[int, float]):
        self._rows = list(rows)
        self._steps = _mesh_steps(rows, source)
        self._frame = fit_frame(source.pilot, dict(zip(rows, self._steps, strict=True)), resolution)
        reach = np.ones(len(rows))
        if len(rows) > 2:  # too large a mesh to span all space, or to be as fine as wished
            reach = np.quantile(np.abs(self._squeezed(source.pilot)[self._rows]), 0.9995, axis=1)
            reach = reach.clip(_GAUSSIAN_REACH, 1 - _CRAMPED_REACH) + _CRAMPED_REACH
            self._steps = _affordable(self._steps, reach, source.effective_count)
        sums, totals = self._bin(source, reach)
        if not sums.any():
            raise ValueError("none of the particles is near those of their sample")
        counts, squares = self._cropped(sums, totals.effective_count)
        self._halves = np.array([len(counts) - 1, *(n // 2 for n in counts.shape[1:])])
        density = self._smoothed(counts, squares)
        if totals.effective_count < _FEW:
            density = self._widened(density, source.pilot, totals.effective_count)
        self._coefficients = density * (counts.sum() / totals.weight / self._integral(density))

    def __call__(self, points: Floats) -> Floats:
        """The density at a polar block of points with r ≥ 0."""
        starts = range(_POINTS_A_TASK, points.shape[1], _POINTS_A_TASK)
        return np.concatenate(parallel_map(self._read, np.hsplit(points, list(starts))))

    def _read(self, points: Floats) -> Floats:
        squeezed = self._squeezed(points)
        nodes = squeezed[self._rows] * self._steps[:, None] + self._halves[:, None]
        values = read_cubic(self._coefficients, nodes)
        return values * self._frame.stretch(self._rows, points[R], squeezed)

    def _squeezed(self, block: Floats) -> Floats:
        squeezed = block.copy()
        to_frame(self._frame, squeezed)
        return squeezed

    def _bin(self, source: Source, reach: Floats) -> tuple[Floats, Totals]:
        """Σw and Σw² along a last axis, on a mesh with r ≥ 0."""
        halves = np.minimum(np.ceil(reach * self._steps), self._steps - 1).astype(np.intp)
        shape = [halves[0] + 1, *(2 * halves[1:] + 1)]
        rows, columns = (math.prod(shape[:-1]), shape[-1]) if len(shape) > 1 else (shape[0], 1)
        axes = np.array(self._rows)

        def add(sums: Floats, block: Floats) -> None:
            to_frame(self._frame, block)
            _bin(block, axes, self._steps, halves, sums)

        parts, totals = source.accumulate(lambda: new_sums(rows, columns), add)
        sums = np.moveaxis(unpacked(reduce(np.ndarray.__iadd__, parts)), 0, -1)
        if len(shape) > 2:  # `_bin` keeps r next to last, where it is shared linearly
            return np.moveaxis(sums.reshape(*shape[1:-1], shape[0], -1, 2), -3, 0), totals
        return sums.reshape(*shape, 2), totals

    def _smoothed(self, counts: Floats, squares: Floats) -> Floats:
        """Spline coefficients, on both sides of the axis, of a density up to a factor."""
        axes = [
            np.arange(-half, half + 1) / steps
            for half, steps in zip(self._halves, self._steps, strict=True)
        ]
        axes[0] = axes[0][-len(counts) :]
        positions = [axis for axis, row in enumerate(self._rows) if row in (R, Z)]
        mirrored = tuple(axis for axis, row in enumerate(self._rows) if row != Z)
        clumps = {axis: clumping(counts, squares, axis) for axis in positions}
        particles = counts.sum() ** 2 / squares.sum() / max(each[-1] for each in clumps.values())
        areas = _areas(len(counts))
        guess = first_guess(counts, axes, areas, particles)
        areas = areas.reshape(-1, *[1] * (len(axes) - 1))

        density = refine(guess, counts, squares, mirrored, clumps) / areas
        density = np.concatenate([np.flip(density[1:], mirrored), density])
        # Binning and the spline that reads the mesh widen the beam by half a step², undone here.
        return density * (density / np.maximum(blur(density, math.sqrt(0.5)), 1e-100))

    def _widened(self, density: Floats, pilot: Floats, particles: float) -> Floats:
        """Blur by the doubt that few particles leave about the beam's size, against spikes."""
        from scipy import ndimage  # slow to import, and seldom wanted

        sizes = np.sqrt(np.mean(self._squeezed(pilot)[self._rows] ** 2, axis=1)) * self._steps
        sizes[0] /= math.sqrt(2)  # the size in x
        doubt = min(_DOUBT * (particles**-0.5 - _FEW**-0.5), _MOST_DOUBT)
        return ndimage.gaussian_filter(density, doubt * sizes, mode="constant")

    def _integral(self, density: Floats) -> float:
        rings = marginal(density, 0)[self._halves[0] :]
        return 2 * np.pi * (rings @ _areas(len(rings))) / (self._steps[0] * self._steps.prod())

    def _cropped(self, sums: Floats, particles: float) -> tuple[Floats, Floats]:
        """Σw and Σw² over the beam and a margin, which holds the tails that few particles miss."""
        window = []
        for axis, steps in enumerate(self._steps):
            centre = sums.shape[axis] // 2 if axis else 0
            furthest = np.abs(np.flatnonzero(marginal(sums[..., 0], axis)) - centre).max()
            half = furthest + math.ceil(_GAUSSIAN_REACH * particles ** (-1 / 3) * steps) + 3
            half += -half % math.ceil(steps / 32)  # few sizes, so that their matrices are reused
            window.append(slice(max(centre - half, 0), centre + half + 1))
        kept = sums[tuple(window)]
        return kept[..., 0].copy(), kept[..., 1].copy()


def _areas(count: int) -> Floats:
    """∫ r dr under each node's share of linear binning, in steps."""
    return np.maximum(np.arange(count), 1 / 6)


def _mesh_steps(rows: Sequence[int], source: Source) -> Floats:
    """The number of mesh steps in a unit of each squeezed coordinate."""
    if len(rows) == 1:
        return np.array([float(_RADIAL_ONLY_STEPS)])
    count = source.effective_count
    rules = [_POSITION_STEPS if row in (R, Z) else _VELOCITY_STEPS for row in rows]
    steps = np.array([min(factor * max(count, 500) ** 0.25, most) for factor, most in rules])
    if len(rows) > 2:
        return _affordable(steps, _GAUSSIAN_REACH + _CRAMPED_REACH, count)
    # A beam that ends sooner than a Gaussian has an edge to resolve, and leaves nodes to spare.
    median, top = quantiles(source.pilot[R], source.pilot[WEIGHT], [0.5, 0.99])
    steps[0] *= max(_GAUSSIAN_TOP * median / top, 1) ** 2 if top else 1
    return np.round(steps.clip(max=_RADIAL_ONLY_STEPS))


def _affordable(steps: Floats, reach: Floats | float, count: float) -> Floats:
    """The steps, cut down alike so that a mesh out to `reach` has few enough nodes."""
    nodes = np.prod(2 * reach * steps) / 2
    share = min(np.clip(_NODES_A_PARTICLE * count, *_NODES) / nodes, 1)
    return np.round(steps * share ** (1 / len(steps)))


@kernel
def _bin(
    block: Floats, rows: NDArray[np.intp], steps: Floats, halves: NDArray[np.intp], sums: Floats
) -> None:
    """Bin squeezed coordinates: linearly in r and the last axis, to the nearest in the others."""
    scratch = new_block()
    offsets = np.zeros(BLOCK)
    last = len(rows) - 1
    r_steps, r_half = steps[0], float(halves[0])
    last_steps, last_half = (steps[last], float(halves[last])) if last else (0.0, 0.0)
    for start in range(0, block.shape[1], BLOCK):
        part = slice(start, start + BLOCK)
        radii, ends, weights = block[R][part], block[rows[last]][part], block[WEIGHT][part]
        for axis in range(1, last):
            values, half = block[rows[axis]][part], halves[axis]
            for k in range(len(radii)):
                node = np.rint(values[k] * steps[axis])
                weights[k] *= abs(node) <= half
                offsets[k] = (offsets[k] * (2 * half + 1) if axis > 1 else 0.0) + node + half
        for k in range(len(radii)):
            row, column = radii[k] * r_steps, ends[k] * last_steps
            weight = weights[k] if (row <= r_half) & (abs(column) <= last_half) else 0.0
            place(scratch, k, sums, offsets[k] * (r_half + 1) + row, column + last_half, weight)
        scatter(scratch, len(radii), sums, (radii,))
