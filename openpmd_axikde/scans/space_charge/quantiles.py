"""What a detector would have seen, had space charge been linear."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.ndimage import map_coordinates
from scipy.special import ndtr

from ...arrays import Floats
from ...profiles import Target
from ...profiles.targets import BINNING_VARIANCE
from ...tomography import Profile, ProfileFit, Screen

# The quantiles between which particles are averaged into one knot, evenly in normal scores.
_LEVELS = np.r_[0, ndtr(np.linspace(-3, 3, 16)), 1]
# An image is matched along each of these in turn, in units of its sizes, and last along x and y.
_ANGLES = np.radians([45, 135, 22.5, 112.5, 67.5, 157.5, 0, 90])
_DIRECTIONS = {1: np.ones((1, 1)), 2: np.c_[np.cos(_ANGLES), np.sin(_ANGLES)]}

Move = Callable[[Floats], Floats]


@dataclass(frozen=True, eq=False)
class Moved:
    """A measurement whose model has its quantiles moved. Its samples stay as they were."""

    measurement: Profile | Screen
    restore: Move = lambda reading: reading  # takes a simulated reading back to the samples

    def fit_as_measured(self, fit: ProfileFit, plain: ProfileFit) -> ProfileFit:
        """`fit` on the scale of `plain`, a fit of the original measurement."""
        return replace(
            fit,
            simulated=self.restore(fit.simulated),
            measured_size=plain.measured_size,
            simulated_size=plain.measured_size * fit.simulated_size / fit.measured_size,
        )


def move(one: Profile | Screen, tracked: Floats, linear: Floats, rng: np.random.Generator) -> Moved:
    """Move a cleaned measurement by the map from `tracked` to `linear` particles, each (n, 6)."""
    view = one.view(6)
    blur = rng.normal(size=(len(linear), len(view))) * one.spread
    source, goal = tracked @ view.T + blur, linear @ view.T + blur
    assert one.model is not None
    model, readout = one.model, one.model.readout
    targets = [
        _moved_target(target, source[:, axes], goal[:, axes], rng)
        for target, axes in zip(model.targets, model.target_axes, strict=True)
    ]
    # Each sample then reads the linear beam where its own particles have gone.
    if isinstance(one, Profile):
        function, position = quantile_map(source[:, 0], goal[:, 0]), readout.axes[0]
        step = readout.pitch[0]
        stretch = (function(position + step / 2) - function(position - step / 2)) / step
        resolution = readout.resolution * goal.std() / source.std()
        readout = replace(readout, axes=[function(position)], resolution=resolution)

    def restore(reading: Floats) -> Floats:
        if isinstance(one, Profile):
            return reading * stretch
        return _resampler(readout.axes, readout.axes, _sliced_map(source, goal))(reading, 3)

    return Moved(
        replace(one, fitted=(one, replace(model, readout=readout, targets=targets))), restore
    )


def quantile_map(source: Floats, target: Floats) -> Move:
    """The smooth rising map that takes one sample, (n,), to the distribution of the other."""
    bounds = np.unique(np.round(_LEVELS * len(source)).astype(int))
    old, new = (
        np.add.reduceat(np.sort(one), bounds[:-1]) / np.diff(bounds) for one in (source, target)
    )
    # Beyond the sample, distances from the median keep the ratio that its last knots have.
    middle, ends = len(old) // 2, [0, -1]
    far_old, far_new = (one[ends] + 0.2 * (one[ends] - one[middle]) for one in (old, new))
    inside = PchipInterpolator(np.insert(far_old, 1, old), np.insert(far_new, 1, new))
    slopes = (far_new - new[middle]) / (far_old - old[middle])

    def function(values: Floats) -> Floats:
        near = np.clip(values, *far_old)
        return inside(near) + (values - near) * np.where(values < near, *slopes)

    return function


def _moved_target(target: Target, source: Floats, goal: Floats, rng: np.random.Generator) -> Target:
    """On a mesh that is as much finer as the beam is smaller. The samples are (n, axes)."""
    ratios = goal.std(axis=0) / source.std(axis=0)
    step = ratios * target.step
    blur = math.sqrt(BINNING_VARIANCE) * rng.normal(size=source.shape)  # the masses hold that too
    source, goal = source + blur * target.step, goal + blur * step
    old, new = [target.nodes(axis) for axis in range(len(step))], []
    for axis, nodes in enumerate(old):
        low, high = quantile_map(source[:, axis], goal[:, axis])(nodes[[0, -1]])
        new.append(np.arange(low - step[axis], high + 2 * step[axis], step[axis]))
    resample = _resampler(old, new, _sliced_map(goal, source))
    mass = np.maximum(resample(target.mass, 3), 0)
    modes = np.array([resample(mode, 1) for mode in target.modes])
    measured = resample(target.measured.astype(float), 0) > 0
    return Target.of(new, mass / mass.sum(), modes / mass.sum(), measured)


def _sliced_map(source: Floats, target: Floats) -> Move:
    """A smooth map that takes one sample, (n, 1) or (n, 2), to the distribution of the other."""
    old_sizes, new_sizes = source.std(axis=0), target.std(axis=0)
    points, stages = source / old_sizes, []
    for direction in _DIRECTIONS[source.shape[1]]:
        along = points @ direction
        stages.append((direction, quantile_map(along, target / new_sizes @ direction)))
        points = points + np.outer(stages[-1][1](along) - along, direction)

    def function(points: Floats) -> Floats:
        points = points / old_sizes
        for direction, stage in stages:
            along = points @ direction
            points = points + (stage(along) - along)[..., None] * direction
        return points * new_sizes

    return function


def _resampler(
    old: list[Floats], new: list[Floats], origin: Move
) -> Callable[[Floats, int], Floats]:
    """Takes masses from the `old` even mesh to the `new` one, by splines of a given order.

    What belongs at a new node lay at its `origin`.
    """
    points = origin(np.stack(np.meshgrid(*new, indexing="ij"), axis=-1))
    index = (points - [axis[0] for axis in old]) / [axis[1] - axis[0] for axis in old]
    slopes = np.stack([np.gradient(index, axis=axis) for axis in range(len(new))], axis=-1)
    areas, index = np.abs(np.linalg.det(slopes)), np.moveaxis(index, -1, 0)
    return lambda mass, order: areas * map_coordinates(mass, index, order=order, mode="nearest")
