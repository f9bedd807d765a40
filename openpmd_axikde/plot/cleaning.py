"""The picture of raw against cleaned data, on a scale that shows the tails."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..arrays import Floats
from .style import DENSITY_COLORMAP, new_figure, scaled_unit

_CELL = (2.3, 1.7)  # inches
_LEVELS = {0: "0", 0.01: "1%", 0.1: "10%", 1: "100%"}  # of the peak


def plot_cleaning(result: Any) -> Figure:
    """Every profile and screen, raw and cleaned, with what the beam predicts for excluded ones.

    `result` is what `reconstruct_scan` returned.

    The scale is linear within the noise and logarithmic above it. All cells share one pair of
    axes, since laying out a hundred of those would take longer than the fit.
    """
    excluded = result.cleaned.excluded.measured if result.cleaned.excluded else []
    measured = [*result.cleaned.measured, *excluded]
    fits = [*result.reconstruction.fits, *result.predictions]
    widths = [one.signal.ndim for one in measured]
    columns = 2 * max(math.ceil(math.sqrt(sum(widths)) / 2), 2)
    starts, cell = [], 0
    for width in widths:
        starts.append(cell + cell % width)
        cell = starts[-1] + width
    rows = math.ceil(cell / columns)
    figure = new_figure(_CELL[0] * columns, _CELL[1] * rows + 0.7)
    figure.set(layout_engine="none", dpi=min(110, 5000 / (_CELL[0] * columns)))
    axes = figure.add_axes((0, 0, 1, rows / (rows + 0.7 / _CELL[1])))
    for index, (one, fit, start) in enumerate(zip(measured, fits, starts, strict=False)):
        corner = np.array([start % columns + 0.16, -(start // columns) - 0.85])
        name = one.name[-28:] + ", predicted" * (index >= len(result.cleaned.measured))
        if one.signal.ndim == 1:
            _draw_profile(axes, corner, one, fit.simulated)
            span = np.ptp(one.position)
        else:
            _draw_screen(axes, corner, one, fit.simulated)
            span = np.ptp(one.x)
        scale, unit = scaled_unit(span, "m")
        _write(axes, corner + np.array([0, 0.78]), name, size=8)
        _write(
            axes, corner + np.array([0, -0.08]), f"{scale * span:.3g} {unit} across", color="0.4"
        )
    axes.set(xlim=(0, columns), ylim=(-rows, 0), aspect="auto")
    axes.set_axis_off()
    notes = [
        "Wires: raw (grey) and background (blue) above its lowest level,\n"
        "cleaned (black), ignored (×) and the beam (red)."
    ]
    notes *= bool(result.cleaned.profiles)
    notes += ["Screens: raw, then cleaned with the beam's contours at 1%, 10% and 50%."] * bool(
        result.cleaned.screens
    )
    figure.text(0.01, 1 - 0.1 / figure.get_figheight(), "\n".join(notes), va="top")
    return figure


def _write(axes: Axes, at: Floats, text: str, size: float = 6, **style: str) -> None:
    axes.text(*at, text, size=size, va="center", parse_math=False, **style)  # type: ignore[arg-type, call-arg]


def _compressed(values: Floats, noise: float) -> Floats:
    """From shares of the peak to shares of a cell's height."""
    knee = np.clip(2 * noise, 1e-3, 0.1)
    return np.clip(0.15 + 0.8 * np.arcsinh(values / knee) / np.arcsinh(1 / knee), 0, 1)


def _draw_profile(axes: Axes, corner: Floats, one: Any, simulated: Floats) -> None:
    used, peak = np.isfinite(one.error), one.model.beam.max() / one.model.area
    noise, background = float(np.median(one.error[used])) / peak, one.raw - one.signal
    offset = background.min()  # which would hide the tails
    x = corner[0] + 0.8 * (one.position - one.position[0]) / np.ptp(one.position)

    def height(values: Floats) -> Floats:
        return corner[1] + 0.7 * _compressed(values / peak, noise)

    levels = height(peak * np.array(list(_LEVELS)))
    axes.plot(np.tile([x[0], x[-1], np.nan], len(levels)), levels.repeat(3), color="0.88", lw=0.5)
    for level, label in zip(levels, _LEVELS.values(), strict=True):
        if label != "1%" or noise < 0.01:
            _write(axes, np.array([x[0] - 0.01, level]), label, color="0.4", ha="right")
    axes.plot(x, height(one.raw - offset), color="0.7", lw=0.6)
    axes.plot(x, height(background - offset), color="C0", lw=0.8)
    axes.plot(x[used], height(one.signal[used]), "k.", ms=2)
    axes.plot(x[~used], height(one.signal[~used]), "x", color="C1", ms=3)
    axes.plot(x, height(simulated), color="C3", lw=0.9)


def _draw_screen(axes: Axes, corner: Floats, one: Any, simulated: Floats) -> None:
    peak, raw = one.model.beam.max(), one.raw
    noise = float(np.quantile(one.model.error, 0.25, method="nearest")) / peak
    for shift, image in enumerate((raw - np.quantile(raw, 0.05), one.image)):
        left, bottom = corner[0] + 0.85 * shift, corner[1]
        extent = (left, left + 0.8, bottom, bottom + 0.7)
        shown = _compressed(image.T / peak, noise)
        axes.imshow(shown, DENSITY_COLORMAP, vmin=0.1, vmax=1, origin="lower", extent=extent)
    levels = simulated.max() * np.array([0.01, 0.1, 0.5])
    if levels[0] > 0:
        axes.contour(simulated.T, levels, origin="lower", extent=extent, colors="c", linewidths=0.5)
