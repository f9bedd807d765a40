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
from .bunches import gaps_between_bunches, parted
from .cascade import blur, refine
from .frame import fit_frame, squeeze_ratio, squeeze_slope, to_frame
from .guess import first_guess, marginal
from .lattice import filled_cells
from .noise import excess_noise
from .particles import WEIGHT, R, Source, Z
from .quantiles import quantiles
from .splines import read_cubic
from .waves import missing_waves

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
_LINE_NODES = 2**12 + 1  # of the line density along z ...
_LINE_REACH = 8.0  # ... which ends at this many linear ranges of the frame
_RESOLUTION_BLUR = 0.5  # steps of a given resolution: it keeps 93% of a wave four steps long
_POINTS_A_TASK = 2**14


class AdaptiveEstimate:
    """The density in the `rows` of a polar block: the sum of those of the beam's bunches.

    A beam that is thinner than the `resolution` given for a row is widened to about that.
    """

    def __init__(self, source: Source, rows: Sequence[int], resolution: Mapping[int, float]):
        source = filled_cells(source)
        gaps = gaps_between_bunches(source.pilot[Z]) if Z in rows else np.empty((2, 0))
        share = source.effective_count / source.pilot[WEIGHT].sum()
        self._bunches = bunches = [
            _Bunch(pilot, share * pilot[WEIGHT].sum(), rows, resolution)
            for pilot in parted(source.pilot, gaps)
        ]

        def add(sums: list[Floats], block: Floats) -> None:
            for index, part in enumerate(parted(block, gaps)):
                bunches[index].bin(part, *sums[2 * index : 2 * index + 2])

        tasks, totals = source.accumulate(lambda: [a for b in bunches for a in b.new_sums()], add)
        sums = [reduce(np.ndarray.__iadd__, each) for each in zip(*tasks, strict=True)]
        for bunch, mesh, line in zip(bunches, sums[::2], sums[1::2], strict=True):
            bunch.fit(unpacked(mesh), line, totals.weight)

    def __call__(self, points: Floats) -> Floats:
        """The density at a polar block of points with r ≥ 0."""
        starts = range(_POINTS_A_TASK, points.shape[1], _POINTS_A_TASK)
        return np.concatenate(parallel_map(self._read, np.hsplit(points, list(starts))))

    def _read(self, points: Floats) -> Floats:
        return reduce(np.add, (bunch.read(points) for bunch in self._bunches))


class _Bunch:
    """One bunch, of about `count` effective particles, on a mesh in its own frame.

    The line density along z is then refined on a far finer mesh, which resolves microbunching.
    """

    def __init__(
        self, pilot: Floats, count: float, rows: Sequence[int], resolution: Mapping[int, float]
    ) -> None:
        self._rows, self._z_resolution = list(rows), resolution.get(Z, 0.0)
        self._steps = _mesh_steps(rows, pilot, count)
        self._frame = fit_frame(pilot, dict(zip(rows, self._steps, strict=True)), resolution)
        squeezed = self._squeezed(pilot)[self._rows]
        self._sizes = np.sqrt(np.mean(squeezed**2, axis=1))
        reach = np.ones(len(rows))
        if len(rows) > 2:  # too large a mesh to span all space, or to be as fine as wished
            reach = np.quantile(np.abs(squeezed), 0.9995, axis=1)
            reach = reach.clip(_GAUSSIAN_REACH, 1 - _CRAMPED_REACH) + _CRAMPED_REACH
            self._steps = _affordable(self._steps, reach, count)
        self._halves = np.minimum(np.ceil(reach * self._steps), self._steps - 1).astype(np.intp)
        self._shape = [self._halves[0] + 1, *(2 * self._halves[1:] + 1)]
        self._line_z = self._line_factor = np.empty(0)
        if Z in rows:
            centre, size = self._frame.z_centre, self._frame.scales[Z]
            reached = np.clip((pilot[Z] - centre) / size, -_LINE_REACH, _LINE_REACH)
            self._line_z = size * np.linspace(reached.min() - 0.2, reached.max() + 0.2, _LINE_NODES)

    def new_sums(self) -> tuple[Floats, Floats]:
        """Zeroed sums for the main mesh, whose r is never negative, and for the line along z."""
        shape = self._shape if len(self._shape) > 1 else [*self._shape, 1]
        return new_sums(math.prod(shape[:-1]), shape[-1]), np.zeros((len(self._line_z), 2))

    def bin(self, block: Floats, mesh: Floats, line: Floats) -> None:
        """Add a polar block, which is overwritten, to the sums."""
        if len(z := self._line_z):
            _bin_line(block[Z], block[WEIGHT], self._frame.z_centre + z[0], z[1] - z[0], line)
        to_frame(self._frame, block)
        _bin(block, np.array(self._rows), self._steps, self._halves, mesh)

    def fit(self, mesh: Floats, line: Floats, beam_weight: float) -> None:
        """Estimate the density from Σw and Σw² on the two meshes."""
        if not mesh.any():
            raise ValueError("none of the particles is near those of their sample")
        shape = self._shape
        if len(shape) > 2:  # `_bin` keeps r next to last, where it is shared linearly
            mesh = np.moveaxis(mesh.reshape(2, *shape[1:-1], shape[0], -1), -2, 1)
        weight, squared_weight = mesh.reshape(2, -1).sum(axis=1)
        count = weight**2 / squared_weight
        counts, squares = self._cropped(mesh.reshape(2, *shape), count)
        self._halves = np.array([len(counts) - 1, *(n // 2 for n in counts.shape[1:])])
        axes = [
            np.arange(-half if axis else 0, half + 1) / steps
            for axis, (half, steps) in enumerate(zip(self._halves, self._steps, strict=True))
        ]
        mirrored = tuple(axis for axis, row in enumerate(self._rows) if row != Z)
        positions = [axis for axis, row in enumerate(self._rows) if row in (R, Z)]
        excess = {axis: excess_noise(counts, squares, axis) for axis in positions}
        copies = max(each[-1] for each in excess.values())
        areas = _areas(len(counts))
        guess = first_guess(counts, axes, areas, count / copies)
        areas = areas.reshape(-1, *[1] * (len(axes) - 1))

        expected, outline = refine(guess, counts, squares, mirrored, excess)
        # Roughness along r betrays a lattice that has begun to move, whose comb is not wanted.
        with_waves = count >= _FEW and excess[0][0] <= copies
        if with_waves:  # they are sought in the plane of the first and the last axis
            between = tuple(range(1, len(axes) - 1))
            plane = [s / squeeze_ratio(s) for s in (axes[0], *axes[1:][-1:])]
            meshes = counts.sum(between), outline.sum(between), expected.sum(between)
            waves = missing_waves(*meshes, copies * squared_weight, plane)
            expected *= np.expand_dims(waves, between)

        density = expected / areas
        density = np.concatenate([np.flip(density[1:], mirrored), density])
        # Binning and the spline that reads the mesh widen the beam by half a step², undone here.
        density *= density / np.maximum(blur(density, math.sqrt(0.5)), 1e-100)
        if count < _FEW:
            density = self._widened(density, count)
        rings = density[self._halves[0] :] * areas
        volume = 2 * np.pi / (self._steps[0] * self._steps.prod())
        self._coefficients = density * (weight / beam_weight / (volume * rings.sum()))
        if Z in self._rows and with_waves:
            fitted = marginal(rings, len(axes) - 1) * (weight / rings.sum())
            self._fit_line(line, marginal(outline, len(axes) - 1), fitted, copies)

    def _fit_line(self, sums: Floats, outline: Floats, fitted: Floats, copies: float) -> None:
        """Set the detail that the counts on the line add to those `fitted` on the main mesh."""
        counts, squares = sums.T.copy()
        step, size = self._line_z[1] - self._line_z[0], self._frame.scales[Z]
        squeezed = np.tanh(np.arcsinh(self._line_z / size) / 4)
        nodes = squeezed[None] * self._steps[-1] + self._halves[-1]
        widths = (
            squeeze_slope(squeezed) * self._steps[-1] * step / size
        )  # in steps of the main mesh
        floor = 1e-9 * counts.mean()
        outline, fitted = (read_cubic(each, nodes) * widths + floor for each in (outline, fitted))
        excess = {0: np.array([copies])}
        line, edges = refine(fitted, counts, squares, (0,), excess, coarsest=4 / widths.min())
        outline *= edges / fitted
        line *= missing_waves(counts, outline, line, copies * squares.sum(), [self._line_z])
        if (width := _RESOLUTION_BLUR * self._z_resolution / step) > 0.5:
            taps = np.exp(-0.5 * np.linspace(-3, 3, 2 * min(round(3 * width), 500) + 1) ** 2)
            line = np.convolve(line, taps, "same")
            line *= line / np.convolve(line, taps, "same")  # twicing: long waves lose nothing
        self._line_factor = line / fitted

    def read(self, points: Floats) -> Floats:
        """The bunch's part of the density at a polar block of points."""
        squeezed = self._squeezed(points)
        nodes = squeezed[self._rows] * self._steps[:, None] + self._halves[:, None]
        values = read_cubic(self._coefficients, nodes)
        if len(self._line_factor):
            z = points[Z] - self._frame.z_centre
            values *= np.interp(z, self._line_z, self._line_factor, left=1, right=1)
        return values * self._frame.stretch(self._rows, points[R], squeezed)

    def _squeezed(self, block: Floats) -> Floats:
        squeezed = block.copy()
        to_frame(self._frame, squeezed)
        return squeezed

    def _widened(self, density: Floats, particles: float) -> Floats:
        """Blur by the doubt that few particles leave about the beam's size, against spikes."""
        from scipy import ndimage  # slow to import, and seldom wanted

        sizes = self._sizes * self._steps
        sizes[0] /= math.sqrt(2)  # the size in x
        doubt = min(_DOUBT * (particles**-0.5 - _FEW**-0.5), _MOST_DOUBT)
        return ndimage.gaussian_filter(density, doubt * sizes, mode="constant")

    def _cropped(self, sums: Floats, particles: float) -> Floats:
        """Σw and Σw² over the beam and a margin, which holds the tails that few particles miss."""
        window = [slice(None)]
        for axis, steps in enumerate(self._steps):
            centre = self._shape[axis] // 2 if axis else 0
            furthest = np.abs(np.flatnonzero(marginal(sums[0], axis)) - centre).max()
            half = furthest + math.ceil(_GAUSSIAN_REACH * particles ** (-1 / 3) * steps) + 3
            half += -half % math.ceil(steps / 32)  # few sizes, so that their matrices are reused
            window.append(slice(max(centre - half, 0), centre + half + 1))
        return np.ascontiguousarray(sums[tuple(window)])


def _areas(count: int) -> Floats:
    """∫ r dr under each node's share of linear binning, in steps."""
    return np.maximum(np.arange(count), 1 / 6)


def _mesh_steps(rows: Sequence[int], pilot: Floats, count: float) -> Floats:
    """The number of mesh steps in a unit of each squeezed coordinate."""
    if len(rows) == 1:
        return np.array([float(_RADIAL_ONLY_STEPS)])
    rules = [_POSITION_STEPS if row in (R, Z) else _VELOCITY_STEPS for row in rows]
    steps = np.array([min(factor * max(count, 500) ** 0.25, most) for factor, most in rules])
    if len(rows) > 2:
        return _affordable(steps, _GAUSSIAN_REACH + _CRAMPED_REACH, count)
    # A beam that ends sooner than a Gaussian has an edge to resolve, and leaves nodes to spare.
    median, top = quantiles(pilot[R], pilot[WEIGHT], [0.5, 0.99])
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


@kernel
def _bin_line(z: Floats, weights: Floats, first: float, step: float, sums: Floats) -> None:
    """Add w and w² linearly to `sums`, (nodes, 2), with evenly spaced nodes from `first` on."""
    for k in range(len(z)):
        place = (z[k] - first) / step
        if 0 <= place < len(sums) - 1:
            node, weight = np.uint32(place), weights[k]
            upper = (place - node) * weight
            sums[node, 0] += weight - upper
            sums[node, 1] += (weight - upper) * weight
            sums[node + np.uint32(1), 0] += upper
            sums[node + np.uint32(1), 1] += upper * weight
