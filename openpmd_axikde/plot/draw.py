"""Drawing pictures with matplotlib, in prefixed units."""

import math
import textwrap
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm, Normalize, SymLogNorm
from matplotlib.figure import Figure

from ..arrays import Floats
from .panels import LOG_RANGE, Limits, Panel, Picture, View, fitted_view
from .prefixes import prefixed
from .style import DENSITY_COLORMAP, SIGNED_COLORMAP, new_figure

_STRAY_SIGN = 0.01  # less of the other sign than this share of the peak is not worth a colour
_POWERS = {1: "", 2: "²", 3: "³"}


def draw(
    picture: Picture,
    log: bool = False,
    clim: Limits | None = None,
    views: Sequence[View] | None = None,
    figure: Figure | None = None,
) -> Figure:
    """Draw the picture. `clim` bounds the first panel's colours or curves, and those like it."""
    panels, columns = picture.panels, picture.columns
    rows = math.ceil(len(panels) / columns)
    stacked = all(p.colour is None and p.x.values is panels[0].x.values for p in panels)
    if figure is None:
        width = (7.0, 12.0, 14.0)[min(columns, 3) - 1]
        figure = new_figure(width, 4.6 if rows == 1 else 0.8 + rows * (2.3 if stacked else 3.4))
    views = views or [fitted_view(panel, log) for panel in panels]
    leading = panels[0].colour or panels[0].y
    for index, (panel, view) in enumerate(zip(panels, views, strict=True)):
        axes = figure.add_subplot(rows, columns, index + 1)
        given = clim if (panel.colour or panel.y).name == leading.name else None
        if panel.colour is None:
            _draw_curves(axes, panel, replace(view, y=given or view.y), log, bool(given))
        else:
            _draw_map(axes, panel, view, log, given)
        axes.set_title(panel.title, size="medium", parse_math=False)
        if stacked and index < len(panels) - columns:
            axes.set_xlabel("")
    letters = int(10 * figure.get_figwidth())
    title = "\n".join(textwrap.fill(line, letters) for line in picture.title.splitlines())
    figure.suptitle(title, parse_math=False)
    return figure


def _scaled(limits: Limits, unit: str) -> tuple[float, str]:
    return prefixed(max(map(abs, limits)), unit) if unit else (1.0, "")


def _label(name: str, unit: str) -> str:
    return f"{name} ({unit})" if unit else name


def _set_x(axes: Axes, panel: Panel, view: View) -> tuple[Floats, float, str]:
    """Label and bound the horizontal axis; return its points as drawn, their factor and unit."""
    name, values, base = panel.x
    origin = view.middle if view.follows else 0.0
    low, high = view.x[0] - origin, view.x[1] - origin
    scale, unit = _scaled((low, high), base)
    label = _label(name, unit)
    if view.follows:
        factor, origin_unit = prefixed(abs(origin), base)
        digits = 3 + max(int(np.log10(abs(origin) / (high - low) + 1)), 0)
        start = f"{origin * factor:.{digits}g} {origin_unit}".replace("-", "−")
        label = f"{name} − {name}₀ ({unit}),   {name}₀ = {start}"
    axes.set_xlabel(label)
    if low < high:
        margin = 0.0 if panel.focus is not None or panel.colour else 0.04 * (high - low)
        axes.set_xlim((low - margin) * scale, (high + margin) * scale)
    return (values - origin) * scale, scale, unit


def _density_unit(
    size: Limits, unit: str, divisors: Sequence[tuple[int, float, str]]
) -> tuple[float, str]:
    """The factor and unit of a density, over powers of the units that the axes are drawn in.

    Each of the `divisors` is a power, and the factor and unit of an axis.
    """
    powers: Counter[str] = Counter()
    factor = 1.0
    for power, scale, name in divisors:
        powers[f"({name})" if "/" in name else name] += power
        factor /= scale**power
    scale, unit = _scaled((size[0] * factor, size[1] * factor), unit)
    below = " ".join(name + _POWERS[power] for name, power in powers.items() if power)
    if below:
        unit = f"{unit or 1}/({below})" if " " in below else f"{unit or 1}/{below}"
    return factor * scale, unit


def _draw_curves(axes: Axes, panel: Panel, view: View, log: bool, exact: bool) -> None:
    """With `exact`, the view's y is given by the user, and gets no margin."""
    x, x_scale, x_unit = _set_x(axes, panel, view)
    scale, unit = _density_unit(view.y, panel.y.unit, [(panel.per[0], x_scale, x_unit)])
    for curve in np.atleast_2d(panel.y.values) * scale:
        if panel.style == "dots":
            axes.plot(x, curve, ".", markersize=2, alpha=0.5, markeredgewidth=0, rasterized=True)
        else:
            (line,) = axes.plot(x, curve, marker="o" if len(x) < 30 else "", markersize=4)
        if panel.style == "filled":
            axes.fill_between(x, curve, color=line.get_color(), alpha=0.15, linewidth=0)
    if panel.legend:
        for text in axes.legend(axes.lines, panel.legend, frameon=False).get_texts():
            text.set_parse_math(False)
    axes.set_ylabel(_label(panel.y.name, unit))
    axes.ticklabel_format(useOffset=False)
    axes.grid(alpha=0.25)
    low, high = view.y[0] * scale, view.y[1] * scale
    if log and panel.from_zero and low > 0:
        axes.set_yscale("log")
        axes.set_ylim((low, high) if exact else (low / 1.5, high * 1.5))
    elif exact:
        axes.set_ylim(low, high)
    elif panel.from_zero and low >= 0 and high > 0:
        axes.set_ylim(0, 1.08 * high)
    elif high > low:
        margin = max(0.06 * (high - low), 1e-7 * abs(high))
        axes.set_ylim(low - margin, high + margin)


def _draw_map(axes: Axes, panel: Panel, view: View, log: bool, clim: Limits | None) -> None:
    assert panel.colour is not None
    x, x_scale, x_unit = _set_x(axes, panel, view)
    y_scale, y_unit = _scaled(view.y, panel.y.unit)
    name, values, unit = panel.colour
    divisors = [(panel.per[0], x_scale, x_unit), (panel.per[1], y_scale, y_unit)]
    scale, unit = _density_unit(clim or view.colour, unit, divisors)

    low, high = view.colour
    signed = min(-low, high) > _STRAY_SIGN * max(-low, high) or (clim and clim[0] < 0 < clim[1])
    peak = max(-low, high) * scale or 1.0
    limits = np.multiply(clim, scale) if clim else (-peak if signed else 0.0, peak)
    norm, values = _norm(limits[0], limits[1], bool(signed), log), values.T * scale
    if not signed:
        if -low > high:  # electrons are drawn bright too
            name, values = f"−{name}", -values
        values = np.maximum(values, 1e-3 * (norm.vmin or 0.0))  # 0 has no logarithm

    colours = SIGNED_COLORMAP if signed else DENSITY_COLORMAP
    image = _show(axes, x, panel.y.values * y_scale, values, cmap=colours, norm=norm)
    # A shared view may be larger than this frame's mesh.
    axes.set_facecolor("white" if signed else image.cmap(0.0))
    axes.set(ylabel=_label(panel.y.name, y_unit), ylim=np.multiply(view.y, y_scale))
    axes.ticklabel_format(useOffset=False)
    axes.figure.colorbar(image, ax=axes, label=_label(name, unit))


def _norm(low: float, high: float, signed: bool, log: bool) -> Normalize:
    """The colour scale between two limits: of signed values, or else of their sizes."""
    if not signed:
        low, high = sorted((abs(low), abs(high)))
    if not log:
        return Normalize(low, high)
    if signed:
        return SymLogNorm(math.sqrt(LOG_RANGE) * max(-low, high), vmin=low, vmax=high)
    return LogNorm(low or LOG_RANGE * high, high, clip=True)


def _show(axes: Axes, x: Floats, y: Floats, values: Floats, **colours: Any) -> ScalarMappable:
    """Draw values (ny, nx): smoothly as an image, unless the points are unevenly spaced."""
    if any(np.ptp(steps) > 0.01 * steps.min() for steps in (np.diff(x), np.diff(y))):
        return axes.pcolormesh(x, y, values, rasterized=True, **colours)
    dx, dy = (x[1] - x[0]) / 2, (y[1] - y[0]) / 2
    extent = x[0] - dx, x[-1] + dx, y[0] - dy, y[-1] + dy
    return axes.imshow(
        values, extent=extent, origin="lower", aspect="auto", interpolation="bilinear", **colours
    )
