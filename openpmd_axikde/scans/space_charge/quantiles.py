"""What a detector would have seen, had space charge been linear."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.interpolate import PchipInterpolator, RegularGridInterpolator
from scipy.special import ndtr

from ...arrays import Floats
from ...tomography import Profile, ProfileFit, Screen

# The quantiles between which particles are averaged into one knot, evenly in normal scores.
_LEVELS = np.r_[0, ndtr(np.linspace(-3, 3, 16)), 1]
# An image is matched along each of these in turn, in units of its sizes, and last along x and y.
_ANGLES = np.radians([45, 135, 22.5, 112.5, 67.5, 157.5, 0, 90])

Move = Callable[[Floats], Floats]


@dataclass(frozen=True, eq=False)
class Moved:
    """A measurement with its quantiles moved, and the way back for its simulated reading."""

    measurement: Profile | Screen
    restore: Move = lambda reading: reading

    def fit_as_measured(self, fit: ProfileFit, plain: ProfileFit) -> ProfileFit:
        """`fit` at the positions and in the units of `plain`, a fit of the original measurement."""
        size = plain.measured_size * fit.simulated_size / fit.measured_size
        return replace(
            fit,
            position=plain.position,
            signal=plain.signal,
            error=plain.error,
            simulated=self.restore(fit.simulated),
            measured_size=plain.measured_size,
            simulated_size=size,
        )


def move(one: Profile | Screen, tracked: Floats, linear: Floats, rng: np.random.Generator) -> Moved:
    """Move `one` by the map from `tracked` to `linear`: the same particles, each (n, 6)."""
    view = one.view(6)
    blur = rng.normal(size=(len(linear), len(view))) * one.spread
    if isinstance(one, Screen):
        return _move_screen(one.completed(), tracked @ view.T + blur, linear @ view.T + blur)
    blur = blur[:, 0] + one.wire_width * rng.uniform(-0.5, 0.5, len(linear))
    return _move_profile(one, quantile_map(tracked @ view[0] + blur, linear @ view[0] + blur))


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


def _move_profile(profile: Profile, function: Move) -> Moved:
    position = profile.position
    width = np.diff(np.sort(position)).min() if profile.bin_width is None else profile.bin_width
    low, high = function(position - width / 2), function(position + width / 2)
    if profile.sampling == "bin":
        return Moved(replace(profile, position=(low + high) / 2, bin_width=high - low))
    stretch = (high - low) / width
    error = None if profile.error is None else profile.error / stretch
    moved = replace(
        profile, position=function(position), signal=profile.signal / stretch, error=error
    )
    return Moved(moved, lambda reading: reading * stretch)


def _move_screen(screen: Screen, tracked: Floats, linear: Floats) -> Moved:
    old = (screen.x, screen.y)
    ends = [quantile_map(tracked[:, i], linear[:, i])(old[i][[0, -1]]) for i in range(2)]
    x, y = (np.linspace(ends[i][0], ends[i][1], len(old[i])) for i in range(2))
    forth = _resampler(old, (x, y), _sliced_map(linear, tracked))
    error = (
        None
        if screen.error is None
        else forth(np.broadcast_to(screen.error, screen.image.shape), "linear")
    )
    moved = replace(screen, x=x, y=y, image=forth(screen.image, "cubic"), error=error)
    back = _resampler((x, y), old, _sliced_map(tracked, linear))
    return Moved(moved, lambda reading: back(reading, "cubic"))


def _sliced_map(source: Floats, target: Floats) -> Move:
    """A smooth map of the plane that takes one sample, (n, 2), to the distribution of the other."""
    old_sizes, new_sizes = source.std(axis=0), target.std(axis=0)
    points, stages = source / old_sizes, []
    for direction in np.c_[np.cos(_ANGLES), np.sin(_ANGLES)]:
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
    old: tuple[Floats, Floats], new: tuple[Floats, Floats], origin: Move
) -> Callable[[Floats, str], Floats]:
    """For images: from the `old` pixels to the `new` ones, whose content lay at their `origin`."""
    points = origin(np.stack(np.meshgrid(*new, indexing="ij"), axis=-1))
    slopes = np.stack([np.gradient(points, axis=axis) for axis in (0, 1)], axis=-1)
    areas = np.abs(np.linalg.det(slopes) / ((old[0][1] - old[0][0]) * (old[1][1] - old[1][0])))
    points = np.clip(points, [axis.min() for axis in old], [axis.max() for axis in old])
    return lambda image, method: areas * RegularGridInterpolator(old, image, method)(points)
