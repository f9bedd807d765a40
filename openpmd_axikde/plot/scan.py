"""The picture of a scan's report."""

import math
import os
from collections.abc import Sequence
from functools import partial
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure, SubFigure

from ..arrays import Floats
from ..tomography import ProfileFit
from .style import DENSITY_COLORMAP, new_figure, save_figure, scaled_unit

_COORDINATES = [("x", "m"), ("x′", "rad"), ("y", "m"), ("y′", "rad"), ("z", "m"), ("δ", "")]
_STACK = 8  # profiles above one another
_MAX_PANELS = 16
_REACH = 6  # rms sizes that are shown
_LINES, _LETTERS = 44, 88  # of text, that fit at full size
_SAMPLES = 300_000


def plot_scan(result: Any) -> Figure:
    """Measured against fitted profiles, a corner plot, the phase advances and the numbers.

    `result` is what `reconstruct_scan` returned.
    """
    figure = new_figure(15, 12)
    top, bottom = figure.subfigures(2, 1, squeeze=False, height_ratios=[1, 1.35]).flat
    corner, numbers = bottom.subfigures(1, 2, width_ratios=[1.1, 1])
    _draw_fits(top, result.reconstruction.fits, [one.plane for one in result.cleaned.measured])
    _draw_corner(corner, result.reconstruction.sample(_SAMPLES))
    advances = {plane: result.report[plane]["phase_advances_deg"] for plane in "xy"}
    _draw_coverage(corner, advances)
    text = result.key_results(_LETTERS)
    size = 9 * min(1, _LINES / len(text.splitlines()))
    numbers.text(0.02, 0.98, text, va="top", family="monospace", size=size, parse_math=False)
    return figure


def saved(figure: Figure, path: str | os.PathLike[str] | None) -> Figure:
    """The figure, written to `path` if there is one."""
    if path is not None:
        save_figure(figure, path)
    return figure


def _draw_fits(figure: SubFigure, fits: Sequence[ProfileFit], planes: Sequence[str]) -> None:
    """A panel for each screen, and for each stack of a plane's profiles."""
    panels: list[Sequence[ProfileFit]] = []
    for plane in ("x", "y", "u", "screen"):
        own = [fit for fit, other in zip(fits, planes, strict=True) if other == plane]
        count = len(own) if plane == "screen" else math.ceil(len(own) / _STACK)
        panels += [own[len(own) * i // count : len(own) * (i + 1) // count] for i in range(count)]
    shown = panels[:_MAX_PANELS]
    rows = 1 if len(shown) <= 6 else 2
    for index, panel in enumerate(shown, 1):
        axes = figure.add_subplot(rows, math.ceil(len(shown) / rows), index)
        if panel[0].signal.ndim == 2:
            _draw_screen(axes, panel[0])
        else:
            _draw_stack(axes, panel, text_size=8 if rows == 1 else 6)
    marks = ", ".join(dict.fromkeys("colour" if one == "screen" else "dots" for one in planes))
    rest = "; cleaning.png has the rest" if shown != panels else ""
    figure.suptitle(f"Measured ({marks}) and fitted (lines){rest}")


def _draw_stack(axes: Axes, fits: Sequence[ProfileFit], text_size: float) -> None:
    """Profiles of unlike widths above one another, each scaled to its rms size and its peak."""
    for row, fit in enumerate(fits):
        measured = np.isfinite(fit.error)
        floor, gain = -row, 0.92 / max(fit.signal[measured].max(), fit.simulated.max())
        position = fit.position / fit.measured_size
        axes.axhline(floor, color="0.85", linewidth=0.6)
        axes.plot(position[measured], floor + gain * fit.signal[measured], "k.", ms=2.5)
        axes.plot(position, floor + gain * fit.simulated, color="C3", linewidth=1)
        scale, unit = scaled_unit(fit.measured_size, "m")
        place, top = axes.get_yaxis_transform(), floor + 0.85
        write = partial(axes.text, transform=place, va="top", size=text_size, parse_math=False)
        write(0.01, top, fit.name[:40])
        write(0.99, top, f"{scale * fit.measured_size:.3g} {unit}\nχ² {fit.chi2:.1f}", ha="right")
    axes.set_xlim(np.clip(axes.get_xlim(), -_REACH, _REACH).tolist())
    axes.set(yticks=[], ylim=(0.85 - len(fits), 1.1), xlabel="position / rms size")


def _draw_screen(axes: Axes, fit: ProfileFit) -> None:
    scale, unit = scaled_unit(fit.position, "m")
    x, y = np.split(scale * fit.position, [len(fit.signal)])
    axes.pcolormesh(x, y, fit.signal.T, cmap=DENSITY_COLORMAP)
    levels = fit.simulated.max() * np.array([0.05, 0.25, 0.6])
    axes.contour(x, y, fit.simulated.T, levels, colors="c", linewidths=0.8)
    lit = np.nonzero(fit.simulated >= 0.01 * fit.simulated.max())
    xlim, ylim = (
        position.take([index.min() - margin, index.max() + margin], mode="clip")
        for position, index, margin in zip((x, y), lit, 1 + np.ptp(lit, axis=1) // 4, strict=True)
    )
    axes.set(xlabel=f"x ({unit})", ylabel=f"y ({unit})", xlim=xlim, ylim=ylim, box_aspect=1)
    axes.set_title(fit.name, size=9, parse_math=False)


def _draw_corner(figure: SubFigure, samples: Floats) -> None:
    count, bins = samples.shape[1], 70
    low, high = np.quantile(samples[:20_000], [0.001, 0.999], axis=0)
    low, high = low - 0.1 * (high - low), high + 0.1 * (high - low)
    inside = np.all((samples >= low) & (samples < high), axis=1)
    cells = ((samples[inside] - low) / (high - low) * bins).astype(int).clip(max=bins - 1)
    edges, labels = [], []
    for (name, unit), first, last in zip(_COORDINATES, low, high, strict=False):
        scale, shown = scaled_unit([first, last], unit) if unit else (1e3, "‰")
        edges.append(scale * np.linspace(first, last, bins + 1))
        labels.append(f"{name} ({shown})")
    grid = figure.add_gridspec(count, count)
    for column, row in combinations_with_replacement(range(count), 2):
        axes = figure.add_subplot(grid[row, column])
        if row == column:
            axes.stairs(np.bincount(cells[:, row], minlength=bins), edges[row], color="k")
            axes.set_yticks([])
        else:
            counts = np.bincount(cells[:, row] * bins + cells[:, column], minlength=bins**2)
            image = counts.reshape(bins, bins)
            axes.pcolorfast(
                edges[column], edges[row], image, cmap=DENSITY_COLORMAP, norm=PowerNorm(0.6)
            )
            axes.set_ylabel(labels[row] * (column == 0))
        axes.set(xlim=edges[column][[0, -1]], xlabel=labels[column] * (row == count - 1))
        axes.tick_params(labelsize=8, labelbottom=row == count - 1, labelleft=column == 0)
    figure.suptitle("Phase space" + ", without dispersion" * (count == 4))


def _draw_coverage(figure: SubFigure, advances: dict[str, list[float]]) -> None:
    """In the corner plot's empty corner: the directions from which each plane was projected."""
    for plane, left in (("x", 0.55), ("y", 0.8)):
        if not advances[plane]:  # coupled optics have none
            continue
        axes = figure.add_axes((left, 0.74, 0.16, 0.2), polar=True, in_layout=False)
        axes.vlines(np.radians(advances[plane]), 0, 1, color="C3")
        axes.set(thetamin=0, thetamax=180, ylim=(0, 1), yticks=[], xticks=np.radians([45, 90, 135]))
        axes.tick_params(labelsize=8)
        axes.set_title(f"Phase advances in {plane}", size=9, y=0.05)
