"""The paper's estimator with given bandwidths, at a cost that barely depends on the points asked.

Virtual samples are binned with cubic splines and the mesh is blurred once. Linear binning would
need steps of h/12 to keep a lone particle within 1e-3; splines do it at 0.4 h, which also keeps
three and four dimensions in memory. Where even that mesh is too large, the kernels are so narrow
that each reaches few points, and they are summed directly.
"""

import math
from collections.abc import Sequence
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats
from ..jit import kernel
from .moments import ring_limits
from .particles import RP, VELOCITIES, WEIGHT, R, Source, Z
from .rings import MAX_TURNS, arcs_and_turns, new_rings, turn
from .splines import bin_cubic, read_cubic

_STEP = 0.4  # of the mesh, in bandwidths
_REACH = 5.6  # bandwidths at which a Gaussian is cut off, 2e-7 of its peak
_PAD = math.ceil(_REACH / _STEP)
_BORDER = 5  # nodes: two for the spline that reads the mesh, and three for samples beyond it
_POOL_STEP = 1 / 64  # bandwidths; pooling radii so finely changes a kernel by 1e-4
_SMALL_MESH, _MAX_MESH = 2**19, 2**25  # nodes
_MAX_MEAN_TURNS = MAX_TURNS // 4
_BATCH = 1032  # particles; with a power of two, all rows would compete for the same cache lines
# Rough costs in ns: a node blurred along one axis; a direct sample, and each point that it tests.
_NODE_COST, _SAMPLE_COST, _TEST_COST = 20.0, 30.0, 2.0


class _Mesh(NamedTuple):
    first: Floats  # the first node along each axis, in steps
    coefficients: Floats  # of the cubic spline through the density


class ExactEstimate:
    """The density in the `rows` of a polar block, with `bandwidths`, (4,), indexed by row."""

    def __init__(self, source: Source, rows: Sequence[int], bandwidths: Floats) -> None:
        self._source, self._rows = source, np.array(rows)
        self._velocities = len(set(rows) & set(VELOCITIES))
        self._per_width = 1 / bandwidths
        self._signs = np.where(self._rows == Z, 1.0, -1.0)[:, None]
        volume = bandwidths[R] * bandwidths[self._rows].prod()
        self._scale = 1 / (volume * (2 * math.pi) ** ((len(rows) + 1) / 2))
        self._mesh: _Mesh | None = None
        pilot = self._in_bandwidths(source.pilot.copy())
        turns = arcs_and_turns(pilot, 0, pilot.shape[1], self._velocities)[1].mean()
        self._samples = 2 * turns * source.count
        if turns > _MAX_MEAN_TURNS:
            raise ValueError(
                f"the velocity bandwidth {bandwidths[RP]:g} is thousands of times smaller than the "
                'particles\' velocities: check its unit, or use "auto", which follows a thin beam'
            )

    def __call__(self, points: Floats) -> Floats:
        """The density at a polar block of points with r ≥ 0."""
        scaled = self._in_bandwidths(points.copy())[self._rows]
        near_axis = np.flatnonzero(scaled[0] < _REACH)
        both = np.hstack([scaled, scaled[:, near_axis] * self._signs])
        values, images = np.split(self._half_ring_sums(both), [points.shape[1]])
        values[near_axis] += images
        return values * self._scale

    def _in_bandwidths(self, block: Floats) -> Floats:
        if Z in self._rows:
            block[Z] -= self._source.pilot[Z, 0]  # keeps the digits of a short bunch far away
        for row in {*self._rows, *(VELOCITIES if self._velocities else ())}:
            block[row] *= self._per_width[row]
        return block

    @cached_property
    def _limits(self) -> Floats:
        """The box, in bandwidths, outside which the density is zero, (axes, 2)."""
        limits = ring_limits(self._source)
        return self._in_bandwidths(limits)[self._rows] + (-_REACH, _REACH)

    def _half_ring_sums(self, points: Floats) -> Floats:
        """The mean over the particles of Σ weight·exp(−distance²/2), at points in bandwidths."""
        first, shape = _cover(points.min(axis=1), points.max(axis=1))
        if _node_count(shape) > _SMALL_MESH:  # worth a pass to learn where the beam ends
            box = np.column_stack([points.min(axis=1), points.max(axis=1)])
            first, shape = _cover(*np.clip(box, *np.hsplit(self._limits, 2)).T)
        mesh = self._mesh
        if mesh is None or np.any(
            (first < mesh.first) | (first + shape > mesh.first + mesh.coefficients.shape)
        ):
            tests = points.shape[1] * min(2 * _PAD / shape[0], 1)
            direct_cost = self._samples * (_SAMPLE_COST + _TEST_COST * tests)
            size = _node_count(shape)
            mesh_cost = size * len(shape) * _NODE_COST
            if size > _SMALL_MESH and (size > _MAX_MESH or direct_cost < mesh_cost):
                return self._direct_sums(points)
            self._mesh = mesh = _Mesh(first, self._blurred(first, shape.astype(np.intp)))
        return read_cubic(mesh.coefficients, points / _STEP - mesh.first[:, None])

    def _sum_rings(
        self, source: Source, first: Floats, shape: NDArray[np.intp], points: Floats
    ) -> Floats:
        def add(sums: Floats, block: Floats) -> None:
            self._in_bandwidths(block)
            _add_rings(block, self._velocities, self._rows, first, shape, points, sums)

        parts, weight = source.accumulate(lambda: np.zeros(shape.prod()), add)
        sums = reduce(np.ndarray.__iadd__, parts)
        sums /= weight
        return sums

    def _blurred(self, first: Floats, shape: NDArray[np.intp]) -> Floats:
        from scipy import ndimage  # slow to import, and "auto" does without it

        source = self._source
        if len(shape) == 1 and (first[0] + shape[0]) * _STEP / _POOL_STEP < source.count / 4:
            source = self._pooled((first[0] + shape[0]) * _STEP)
        mesh = self._sum_rings(source, first, shape, np.empty((0, 0))).reshape(shape)
        # The two splines, binning and reading, bring a variance and a kurtosis of their own.
        width = math.sqrt(1 / _STEP**2 - 2 / 3)
        x = np.arange(-_PAD, _PAD + 1) / width
        taps = (
            np.exp(-x * x / 2) * (1 + (x**4 - 6 * x * x + 3) / (360 * width**4)) / (width * _STEP)
        )
        for axis in range(len(shape)):
            ndimage.correlate1d(mesh, taps, axis, output=mesh, mode="constant")
        return mesh

    def _pooled(self, top: float) -> Source:
        """Far fewer particles with the same radial density out to `top` bandwidths."""
        step, first = _POOL_STEP / self._per_width[R], np.array([-1.0])
        shape = np.array([math.ceil((top + _REACH) / _POOL_STEP)])

        def add(sums: Floats, block: Floats) -> None:
            bin_cubic(block, block.shape[1], self._rows, step, first, shape, sums)

        parts, _ = self._source.accumulate(lambda: np.zeros(shape), add)
        weights = np.sum(parts, axis=0).clip(0)
        return Source.of(x=(np.arange(len(weights)) + first) * step, y=0.0, weights=weights)

    def _direct_sums(self, points: Floats) -> Floats:
        order = np.argsort(points[0])
        ordered = np.ascontiguousarray(points[:, order])
        values = np.empty(len(order))
        values[order] = self._sum_rings(self._source, np.empty(0), np.array(order.shape), ordered)
        return values


def _node_count(shape: Floats) -> float:
    return float(np.minimum(shape, _MAX_MESH + 1).prod())


def _cover(low: Floats, high: Floats) -> tuple[Floats, Floats]:
    """The first node and the shape of a mesh that feeds a box, on one lattice for all boxes."""
    first = np.floor(low / _STEP) - _PAD - _BORDER
    first[0] = max(first[0], -_PAD - _BORDER)
    return first, np.ceil(high / _STEP) + _PAD + _BORDER + 1 - first


@kernel
def _add_rings(
    block: Floats,
    velocities: int,
    rows: NDArray[np.intp],
    first: Floats,
    shape: NDArray[np.intp],
    points: Floats,
    sums: Floats,
) -> None:
    """Add a block's virtual samples to the mesh of this `shape` or, if there are any, `points`."""
    samples, with_z = np.empty((5, 2 * _BATCH)), rows[-1] == Z
    for start in range(0, block.shape[1], _BATCH):
        rings = new_rings(block, start, start + _BATCH, velocities)
        done, count = 0, 1
        while count:
            done, count = turn(rings, done, velocities, with_z, samples)
            if points.size:
                _add_directly(samples, count, rows, points, sums)
            else:
                bin_cubic(samples, count, rows, _STEP, first, shape, sums)


@kernel
def _add_directly(
    samples: Floats, count: int, rows: NDArray[np.intp], points: Floats, sums: Floats
) -> None:
    """Add each sample's Gaussian to the points within its reach, which are sorted by radius."""
    radii = points[0]
    for k in range(count):
        x = samples[R, k]
        for point in range(np.searchsorted(radii, x - _REACH), len(radii)):
            squared = (radii[point] - x) ** 2
            if squared > 1.001 * _REACH**2:
                break
            for axis in range(1, len(rows)):
                squared += (points[axis, point] - samples[rows[axis], k]) ** 2
            if squared < _REACH**2:
                sums[point] += samples[WEIGHT, k] * math.exp(-squared / 2)
