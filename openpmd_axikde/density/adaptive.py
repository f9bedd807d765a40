"""The "auto" estimator: bin once in the beam's own frame, then smooth the mesh adaptively.

Continued through the axis by (r, r′) → (−r, −r′), an axisymmetric density is smooth, and the
counts are that density times |r|. Fitting the counts so needs no 1/r weights. Nor does it mix the
tangential velocity into r′, as a kernel of finite width in x and y does for a spinning beam.
"""

import math
from collections.abc import Mapping, Sequence
from functools import reduce

import numpy as np

from ..arrays import Floats
from ..jit import parallel_map
from ..mesh.noise import excess_by_scale
from .binning import Binning, ring_areas
from .bunches import gaps_between_bunches, parted
from .cascade import blur, refine
from .frame import BeamFrame, fit_frame, squeeze_ratio, squeeze_slope, to_frame, unsqueeze
from .guess import first_guess, marginal
from .lattice import filled_cells
from .particles import WEIGHT, R, Source, Z
from .splines import read_cubic
from .waves import missing_waves

# Mesh steps in a unit of squeezed coordinate: per fourth root of the particle count, and the most
# that keep the occupied nodes in the processor's cache.
_POSITION_STEPS, _VELOCITY_STEPS = (11.0, 448), (5.0, 192)
_RADIAL_ONLY_STEPS = 2048
_NODES, _NODES_A_PARTICLE = (2**15, 2**19), 10  # for a mesh of three or four axes
_GAUSSIAN_REACH = 0.45  # the squeezed coordinate at 5.5 σ
_CRAMPED_REACH = 0.1  # how far past the pilot a mesh of three or four axes reaches
_FEW = 200  # effective particles, below which the result is widened and holds no waves
_DOUBT, _MOST_DOUBT = 1.6, 0.5  # that blur's width in beam sizes: times √particles, and at most
_ROUGH_LINE = 2.0  # times the noise of the mesh, from which the radial line shows a lattice
# The radial line assumes this many times the noise. At 1, it spoils one smooth beam in fifty.
_SECOND_LOOK = 1.3
_LINE_NODES = {R: 2**10 + 1, Z: 2**12 + 1}
_LINE_REACH, _LINE_MARGIN = 8.0, 0.2  # in linear ranges of the frame: at most, and past the pilot
_RESOLUTION_BLUR = 0.5  # steps of a given resolution: it keeps 93% of a wave four steps long
_POINTS_A_TASK = 2**14


class AdaptiveEstimate:
    """The density in the `rows` of a polar block: the sum of those of the beam's bunches.

    A beam that is thinner than the `resolution` given for a row is widened to about that.
    """

    def __init__(self, source: Source, rows: Sequence[int], resolution: Mapping[int, float]):
        source = filled_cells(source)
        gaps = np.empty((2, 0))
        if Z in rows:
            gaps = gaps_between_bunches(source.pilot[Z], resolution.get(Z, 0.0))
        share = source.effective_count / source.pilot[WEIGHT].sum()
        self._bunches = bunches = [
            _Bunch(pilot, share * pilot[WEIGHT].sum(), rows, resolution)
            for pilot in parted(source.pilot, gaps)
        ]

        def new_sums() -> list[Floats]:
            return [binning.new_sums() for bunch in bunches for binning in bunch.binnings]

        def add(sums: list[Floats], block: Floats) -> None:
            remaining = iter(sums)
            for bunch, part in zip(bunches, parted(block, gaps), strict=True):
                bunch.bin(part, [next(remaining) for _ in bunch.binnings])

        tasks, weight = source.accumulate(new_sums, add)
        sums = (reduce(np.ndarray.__iadd__, each) for each in zip(*tasks, strict=True))
        for bunch in bunches:
            bunch.fit([binning.totals(next(sums)) for binning in bunch.binnings], weight)

    def __call__(self, points: Floats) -> Floats:
        """The density at a polar block of points with r ≥ 0."""
        starts = range(_POINTS_A_TASK, points.shape[1], _POINTS_A_TASK)
        return np.concatenate(parallel_map(self._read, np.hsplit(points, list(starts))))

    def _read(self, points: Floats) -> Floats:
        return reduce(np.add, (bunch.read(points) for bunch in self._bunches))


class _Bunch:
    """One bunch, of about `count` effective particles, on a mesh in its own frame.

    The mesh starts at r = 0, and has zero in the middle of its other axes.
    """

    def __init__(
        self, pilot: Floats, count: float, rows: Sequence[int], resolution: Mapping[int, float]
    ) -> None:
        self._rows, steps = list(rows), _mesh_steps(rows, count)
        self._frame = fit_frame(pilot, dict(zip(rows, steps, strict=True)), resolution)
        squeezed = self._squeezed(pilot)[self._rows]
        self._sizes = np.sqrt(np.mean(squeezed**2, axis=1))
        reach = np.ones(len(rows))
        if len(rows) > 2:  # too large a mesh to span all space, or to be as fine as wished
            reach = np.quantile(np.abs(squeezed), 0.9995, axis=1)
            reach = reach.clip(_GAUSSIAN_REACH, 1 - _CRAMPED_REACH) + _CRAMPED_REACH
            steps = _affordable(steps, reach, count)
        above = np.minimum(np.ceil(reach * steps), steps - 1).astype(np.intp)
        below = np.append(0, above[1:])
        self._steps = steps
        fine = [Z] if Z in rows else []
        if len(rows) > 1 and resolution.get(R, 0.0) * steps[0] < 3.9 * self._frame.scales[R]:
            fine.append(R)  # a mesh step at the axis, 4·scale/steps, is longer than the resolution
        self._lines = [
            _Line(row, pilot[row], self._frame, resolution.get(row, 0.0)) for row in fine
        ]
        mesh = Binning(np.array(rows), -below / steps, steps, below + above + 1)
        self.binnings = [mesh, *(line.binning for line in self._lines)]

    def bin(self, block: Floats, sums: Sequence[Floats]) -> None:
        """Add a polar block, which is overwritten, to the sums of the `binnings`."""
        for binning, line in zip(self.binnings[1:], sums[1:], strict=True):
            binning.add(line, block)
        to_frame(self._frame, block)
        self.binnings[0].add(sums[0], block)

    def fit(self, sums: Sequence[Floats], beam_weight: float) -> None:
        """Estimate the density from the totals of the `binnings`."""
        weight, squared_weight = sums[0].reshape(2, -1).sum(axis=1)
        if not weight:
            raise ValueError("none of the particles is near those of their sample")
        count = weight**2 / squared_weight
        counts, squares = self._cropped(sums[0], count)
        self._halves = np.array([len(counts) - 1, *(n // 2 for n in counts.shape[1:])])
        axes = [
            np.arange(-half if axis else 0, half + 1) / steps
            for axis, (half, steps) in enumerate(zip(self._halves, self._steps, strict=True))
        ]
        mirrored = tuple(axis for axis, row in enumerate(self._rows) if row != Z)
        positions = [axis for axis, row in enumerate(self._rows) if row in (R, Z)]
        excess = {axis: excess_by_scale(counts, squares, axis) for axis in positions}
        copies = max(each[-1] for each in excess.values())
        areas = ring_areas(len(counts))
        guess = first_guess(counts, axes, areas, count / copies)
        expected, outline = refine(guess, counts, squares, mirrored, excess)
        # Roughness along r betrays a lattice that has begun to move, whose comb is not wanted.
        roughness = excess[0][0]
        for line, line_sums in zip(self._lines, sums[1:], strict=True):
            if line.row == R:
                finest = excess_by_scale(line_sums[0], line_sums[1], 0, scales=1)[0]
                roughness = max(roughness, finest / _ROUGH_LINE)
        with_waves = count >= _FEW and roughness <= copies
        if with_waves:  # they are sought in the plane of the first and the last axis
            between = tuple(range(1, len(axes) - 1))
            plane = [unsqueeze(s) for s in (axes[0], *axes[1:][-1:])]
            meshes = counts.sum(between), outline.sum(between), expected.sum(between)
            waves = missing_waves(*meshes, copies * squared_weight, plane)
            expected *= np.expand_dims(waves, between)

        areas = areas.reshape(-1, *[1] * (len(axes) - 1))
        density = self._spline_through(expected / areas, mirrored, count)
        rings = density[self._halves[0] :] * areas
        volume = 2 * np.pi / (self._steps[0] * self._steps.prod())
        self._coefficients = density * (weight / beam_weight / (volume * rings.sum()))
        rings *= weight / rings.sum()
        if with_waves:
            for line, line_sums in zip(self._lines, sums[1:], strict=True):
                axis = self._rows.index(line.row)
                profiles = marginal(outline, axis), marginal(rings, axis)
                line.fit(line_sums, profiles, self._steps[axis], copies)

    def read(self, points: Floats) -> Floats:
        """The bunch's part of the density at a polar block of points."""
        squeezed = self._squeezed(points)
        nodes = squeezed[self._rows] * self._steps[:, None] + self._halves[:, None]
        values = read_cubic(self._coefficients, nodes)
        for line in self._lines:
            values *= line.read(points)
        return values * self._frame.stretch(self._rows, points[R], squeezed)

    def _squeezed(self, block: Floats) -> Floats:
        squeezed = block.copy()
        to_frame(self._frame, squeezed)
        return squeezed

    def _spline_through(self, density: Floats, mirrored: tuple[int, ...], count: float) -> Floats:
        """The coefficients that `read` needs, on both sides of the axis."""
        density = np.concatenate([np.flip(density[1:], mirrored), density])
        # Binning and the spline widen the beam by half a step², which is undone here.
        density *= density / np.maximum(blur(density, math.sqrt(0.5)), 1e-100)
        if count >= _FEW:
            return density
        from scipy import ndimage  # slow to import, and seldom wanted

        # Few particles leave the beam's size in doubt. Blurring by that doubt prevents spikes.
        sizes = self._sizes * self._steps
        sizes[0] /= math.sqrt(2)  # the size in x
        doubt = min(_DOUBT * (count**-0.5 - _FEW**-0.5), _MOST_DOUBT)
        return ndimage.gaussian_filter(density, doubt * sizes, mode="constant")

    def _cropped(self, sums: Floats, particles: float) -> Floats:
        """Σw and Σw² over the beam and a margin, which holds the tails that few particles miss."""
        window = [slice(None)]
        for axis, steps in enumerate(self._steps):
            centre = sums[0].shape[axis] // 2 if axis else 0
            furthest = np.abs(np.flatnonzero(marginal(sums[0], axis)) - centre).max()
            half = furthest + math.ceil(_GAUSSIAN_REACH * particles ** (-1 / 3) * steps) + 3
            half += -half % math.ceil(steps / 32)  # few sizes, so that their matrices are reused
            window.append(slice(max(centre - half, 0), centre + half + 1))
        return np.ascontiguousarray(sums[tuple(window)])


class _Line:
    """The bunch's profile along r or z, on nodes far closer than those of its mesh.

    The detail that they add, such as microbunching or thin rings, is a factor on the density.
    """

    def __init__(self, row: int, pilot: Floats, frame: BeamFrame, resolution: float) -> None:
        self.row, self._scale = row, frame.scales[row]
        self._centre = frame.z_centre if row == Z else 0.0
        reached = np.clip((pilot - self._centre) / self._scale, -_LINE_REACH, _LINE_REACH)
        low = reached.min() - _LINE_MARGIN if row == Z else 0.0
        high, nodes = reached.max() + _LINE_MARGIN, _LINE_NODES[row]
        if row == R and resolution:  # a blur, as along z, would move particles on to the axis
            nodes = int(min(nodes, 2 + 2 * high * self._scale / resolution))
        self._x = np.linspace(low, high, nodes)  # in linear ranges of the frame
        self._factor, step = np.ones(nodes), self._scale * (self._x[1] - low)
        self._blur = _RESOLUTION_BLUR * resolution / step if row == Z else 0.0
        first = self._centre + self._scale * low
        self.binning = Binning(*np.atleast_1d(row, first, 1 / step, nodes))

    def fit(self, sums: Floats, profiles: Sequence[Floats], steps: float, copies: float) -> None:
        """Refine two `profiles` of the mesh, which has so many `steps`: its outline and its fit."""
        counts, squares = sums
        s, radial = np.tanh(np.arcsinh(self._x) / 4), self.row == R
        per_x = steps * (self._x[1] - self._x[0])
        widths = per_x * squeeze_slope(s)  # of the nodes, in steps of the mesh
        areas = per_x * squeeze_ratio(s) * ring_areas(len(s)) if radial else 1.0

        def on_line(profile: Floats) -> Floats:
            if radial:
                profile = np.pad(
                    profile / ring_areas(len(profile)), (len(profile) - 1, 0), "reflect"
                )
            values = read_cubic(profile, s[None] * steps + len(profile) // 2)
            return (values + 1e-9 * profile.mean()) * widths * areas

        outline, fitted = map(on_line, profiles)
        noise = copies * (_SECOND_LOOK if radial else 1.0)
        excess = {0: np.array([noise])}
        line, edges = refine(fitted, counts, squares, (0,), excess, coarsest=4 / widths.min())
        outline *= edges / fitted
        line *= missing_waves(counts, outline, line, noise * squares.sum(), [self._x])
        self._factor = self._resolved(line) / fitted

    def read(self, points: Floats) -> Floats:
        """The factor at a polar block of points."""
        x = (points[self.row] - self._centre) / self._scale
        return np.interp(x, self._x, self._factor, left=1, right=1)

    def _resolved(self, line: Floats) -> Floats:
        """Without the detail that is finer than the resolution. Long waves lose nothing."""
        if self._blur < 0.5:
            return line
        taps = np.exp(-0.5 * np.linspace(-3, 3, 2 * min(round(3 * self._blur), 500) + 1) ** 2)
        line = np.convolve(line, taps, "same")
        return line * line / np.convolve(line, taps, "same")


def _mesh_steps(rows: Sequence[int], count: float) -> Floats:
    """The number of mesh steps in a unit of each squeezed coordinate."""
    if len(rows) == 1:
        return np.array([float(_RADIAL_ONLY_STEPS)])
    rules = [_POSITION_STEPS if row in (R, Z) else _VELOCITY_STEPS for row in rows]
    steps = np.array([min(factor * max(count, 500) ** 0.25, most) for factor, most in rules])
    if len(rows) > 2:
        return _affordable(steps, _GAUSSIAN_REACH + _CRAMPED_REACH, count)
    return np.round(steps)


def _affordable(steps: Floats, reach: Floats | float, count: float) -> Floats:
    """The steps, cut down alike so that a mesh out to `reach` has few enough nodes."""
    nodes = np.prod(2 * reach * steps) / 2
    share = min(np.clip(_NODES_A_PARTICLE * count, *_NODES) / nodes, 1)
    return np.round(steps * share ** (1 / len(steps)))
