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
from scipy import ndimage

from ..arrays import Floats
from ..jit import kernel
from ..kde.scatter import BLOCK, new_block, new_sums, place, scatter
from .cascade import blur, refine
from .clumping import clumping
from .frame import fit_frame, squeeze_ratio, squeeze_slope, to_frame
from .particles import WEIGHT, R, Source, Totals, Z
from .profiles import fit_profile

# Mesh steps in a unit of squeezed coordinate: per fourth root of the particle count, and at most.
_POSITION_STEPS, _VELOCITY_STEPS = (13.0, 768), (6.0, 384)
_RADIAL_ONLY_STEPS = 2048
_NODES, _NODES_A_PARTICLE = (2**15, 2**19), 10  # for a mesh of three or four axes
_GAUSSIAN_REACH = 0.45  # the squeezed coordinate at 5.5 σ
_CRAMPED_REACH = 0.1  # how far past the pilot a mesh of three or four axes reaches


class AdaptiveEstimate:
    """The density in the `rows` of a polar block, from one pass over the particles.

    A beam that is thinner than the `resolution` given for a row is widened to about that.
    """

    def __init__(self, source: Source, rows: Sequence[int], resolution: Mapping[int, float]):
        self._rows = list(rows)
        self._steps = _mesh_steps(rows, source.effective_count)
        self._frame = fit_frame(source.pilot, dict(zip(rows, self._steps, strict=True)), resolution)
        sums, totals = self._bin(source)
        if not sums.any():
            raise ValueError("none of the particles is near those of their sample")
        counts, squares = self._cropped(sums, totals.effective_count)
        self._halves = np.array([len(counts) - 1, *(n // 2 for n in counts.shape[1:])])
        clumps = {
            axis: clumping(counts, squares, axis) for axis, row in enumerate(rows) if row in (R, Z)
        }
        particles = counts.sum() ** 2 / squares.sum() / max(each[-1] for each in clumps.values())

        # ∫ r dr under each node's share of linear binning, in steps.
        areas = np.maximum(np.arange(len(counts)), 1 / 6).reshape(-1, *[1] * (len(rows) - 1))
        mirrored = [axis for axis, row in enumerate(rows) if row != Z]
        guess, widths = self._first_guess(counts, particles, areas.ravel())
        density = refine(guess, counts, squares, widths, mirrored, clumps) / areas
        density = np.concatenate([np.flip(density[1:], mirrored), density])
        # Binning and the spline that reads the mesh widen the beam by half a step², undone here.
        density *= density / np.maximum(blur(density, math.sqrt(0.5)), 1e-100)
        volume = 2 * np.pi * (density[-len(counts) :] * areas).sum() / self._steps[0]
        self._coefficients = density * (counts.sum() / totals.weight * self._steps.prod() / volume)

    def __call__(self, points: Floats) -> Floats:
        """The density at a polar block of points with r ≥ 0."""
        squeezed = points.copy()
        to_frame(self._frame, squeezed)
        nodes = squeezed[self._rows] * self._steps[:, None] + self._halves[:, None]
        values = ndimage.map_coordinates(self._coefficients, nodes, prefilter=False)
        return values * self._frame.stretch(self._rows, points[R], squeezed)

    def _bin(self, source: Source) -> tuple[Floats, Totals]:
        """Σw and Σw² along a last axis, on a mesh with r ≥ 0."""
        reach = np.ones(len(self._rows))
        if len(self._rows) > 2:
            squeezed = source.pilot.copy()
            to_frame(self._frame, squeezed)
            reach = np.abs(squeezed[self._rows]).max(axis=1).clip(_GAUSSIAN_REACH) + _CRAMPED_REACH
        halves = np.minimum(np.ceil(reach * self._steps), self._steps - 1).astype(np.intp)
        shape = [halves[0] + 1, *(2 * halves[1:] + 1)]
        rows, columns = (math.prod(shape[:-1]), shape[-1]) if len(shape) > 1 else (shape[0], 1)
        axes = np.array(self._rows)

        def add(sums: Floats, block: Floats) -> None:
            to_frame(self._frame, block)
            _bin(block, axes, self._steps, halves, sums)

        parts, totals = source.accumulate(lambda: new_sums(rows, columns), add)
        sums = reduce(np.ndarray.__iadd__, parts)[:rows, :columns]
        if len(shape) > 2:  # `_bin` keeps r next to last, where it is shared linearly
            return np.moveaxis(sums.reshape(*shape[1:-1], shape[0], -1, 2), -3, 0), totals
        return sums.reshape(*shape, 2), totals

    def _cropped(self, sums: Floats, particles: float) -> tuple[Floats, Floats]:
        """Σw and Σw² over the beam and a margin, which holds the tails that few particles miss."""
        window = []
        for axis, steps in enumerate(self._steps):
            centre = sums.shape[axis] // 2 if axis else 0
            furthest = np.abs(np.flatnonzero(_marginal(sums[..., 0], axis)) - centre).max()
            half = furthest + math.ceil(_GAUSSIAN_REACH * particles ** (-1 / 3) * steps) + 3
            window.append(slice(max(centre - half, 0), centre + half + 1))
        return sums[(*window, 0)].copy(), sums[(*window, 1)].copy()

    def _first_guess(
        self, counts: Floats, particles: float, areas: Floats
    ) -> tuple[Floats, list[float]]:
        """A product of simple shapes with the sum of `counts`, and its width in steps on each axis."""
        profiles, widths = [], []
        for axis, (steps, half) in enumerate(zip(self._steps, self._halves, strict=True)):
            s = np.arange(-half if axis else 0, half + 1) / steps
            cells = np.ones(len(s)) if axis else areas
            sizes = cells / squeeze_slope(s) / (1 if axis else squeeze_ratio(s))
            shares = _marginal(counts, axis) / counts.sum()
            profiles.append(fit_profile(s / squeeze_ratio(s), sizes, cells, shares, particles))
            widths.append(max(steps * math.sqrt(shares @ s**2 / (1 if axis else 2)), 1.0))
        return counts.sum() * reduce(np.multiply.outer, profiles), widths


def _mesh_steps(rows: Sequence[int], count: float) -> Floats:
    if len(rows) == 1:
        return np.array([float(_RADIAL_ONLY_STEPS)])
    rules = [_POSITION_STEPS if row in (R, Z) else _VELOCITY_STEPS for row in rows]
    steps = np.array([min(factor * max(count, 500) ** 0.25, most) for factor, most in rules])
    if len(rows) > 2:  # the mesh spans about one unit along each axis, and half a unit along r
        nodes = np.clip(_NODES_A_PARTICLE * count, *_NODES)
        steps *= min(2 * nodes / steps.prod(), 1) ** (1 / len(rows))
    return np.round(steps)


def _marginal(mesh: Floats, axis: int) -> Floats:
    return mesh.sum(axis=tuple(other for other in range(mesh.ndim) if other != axis))


@kernel
def _bin(
    block: Floats, rows: NDArray[np.intp], steps: Floats, halves: NDArray[np.intp], sums: Floats
) -> None:
    """Bin squeezed coordinates: linearly along r and the last axis, to the nearest on the others."""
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
