"""What a picture shows, and which part of it is in view. It loads no matplotlib."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from ..arrays import Floats

Limits = tuple[float, float]

LOG_RANGE = 1e-4  # the faintest value on a logarithmic scale, over the peak
_VISIBLE = 0.03  # the same on a linear scale
_TAIL = 0.02  # of the beam, at each end, may be out of view where it is fainter than that
_MARGIN = 0.2  # room on each side of what is visible, as a share of its width
_FAR = 2  # a bunch this many of its lengths from zero is drawn about its own middle


class Quantity(NamedTuple):
    """Values with their name and their unit, which takes an SI prefix when it is drawn."""

    name: str
    values: Floats
    unit: str


@dataclass(frozen=True)
class Panel:
    """One pair of axes: a map of `colour`, (nx, ny), or else curves `y`, (nx,) or (curves, nx)."""

    x: Quantity
    y: Quantity
    colour: Quantity | None = None
    per: tuple[int, int] = (0, 0)  # the powers of x's and y's units that divide the colour's
    focus: Floats | None = None  # a density, shaped as the values, that decides what is in view
    style: Literal["line", "filled", "dots"] = "line"
    legend: Sequence[str] = ()
    from_zero: bool = False  # whether the curves are sizes, which a logarithmic scale suits too
    moving: bool = False  # whether x is a place along the bunch
    title: str = ""


class Picture(NamedTuple):
    """Panels, row by row. Curves in one column that share their x are stacked."""

    panels: Sequence[Panel]
    title: str = ""
    columns: int = 1


@dataclass(frozen=True)
class View:
    """The ranges that a panel shows, in the units of its quantities."""

    x: Limits
    y: Limits
    colour: Limits
    middle: float  # the mean x of the beam
    follows: bool = False  # whether x is counted from `middle`


def fitted_view(panel: Panel, log: bool) -> View:
    """The view that holds all of the beam that the scale makes visible."""
    x, y = panel.x.values, panel.y.values
    x_range, y_range, middle = _range(x), _range(y), float(np.mean(_range(x)))
    if panel.focus is not None and (density := np.abs(panel.focus)).any():
        seen = density > (LOG_RANGE if log else _VISIBLE) * density.max()
        profile = density.reshape(len(x), -1).sum(axis=1)
        middle = float(x[0] + profile @ (x - x[0]) / profile.sum())
        seen_x = seen.reshape(len(x), -1).any(axis=1) | _central(profile)
        x_range = _around(x, seen_x)
        if panel.colour:
            y_range = _around(y, seen.any(axis=0) | _central(density.sum(axis=0)))
        else:
            y_range = _range(y[..., (x_range[0] <= x) & (x <= x_range[1])])
    if panel.colour is None and log and panel.from_zero and y_range[1] > 0:
        y_range = max(y_range[0], LOG_RANGE * y_range[1]), y_range[1]
    colour = _range(panel.colour.values) if panel.colour else (0.0, 0.0)
    far = panel.moving and abs(middle) > _FAR * (x_range[1] - x_range[0]) > 0
    if far:  # a round origin reads best
        middle = round(middle, 1 - int(np.floor(np.log10(x_range[1] - x_range[0]))))
    return View(x_range, y_range, colour, middle, far)


def shared_views(views: Sequence[View], moving: bool) -> list[View]:
    """One panel's views in all frames, with common ranges. The window follows a moving beam."""
    y, colour = _range([view.y for view in views]), _range([view.colour for view in views])
    whole = _range([view.x for view in views])
    low, high = _range([np.subtract(view.x, view.middle) for view in views])
    if moving and whole[1] - whole[0] > _FAR * (high - low):
        return [View((v.middle + low, v.middle + high), y, colour, v.middle, True) for v in views]
    return [replace(views[0], x=whole, y=y, colour=colour)] * len(views)


def _range(values: Floats | Sequence) -> Limits:
    finite = np.extract(np.isfinite(values), values)
    return (float(finite.min()), float(finite.max())) if finite.size else (np.nan, np.nan)


def _central(profile: Floats) -> np.ndarray:
    share = np.cumsum(profile) / profile.sum()
    return (share > _TAIL) & (share < 1 - _TAIL)


def _around(points: Floats, seen: np.ndarray) -> Limits:
    first, last = np.flatnonzero(seen)[[0, -1]]
    room = int(_MARGIN * (last - first)) + 1
    return _range(points[[max(first - room, 0), min(last + room, len(points) - 1)]])


def mirrored(points: Floats, values: Floats, far_side: Floats | None = None) -> list[Floats]:
    """Rising radii (nr,) and values (nr, ...), continued through the axis with `far_side`."""
    back = np.s_[:0:-1] if points[0] == 0 else np.s_[::-1]
    far_side = values if far_side is None else far_side
    return [np.concatenate([-points[back], points]), np.concatenate([far_side[back], values])]
