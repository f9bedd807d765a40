"""The picture of a scan's report."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure, SubFigure

from ...arrays import Floats
from ...plot.style import DENSITY_COLORMAP, new_figure, scaled_unit
from ...tomography import ProfileFit
from ..cleaning import CleanScreen
from ..report import Report
from ..report_text import caveats, twiss_table

if TYPE_CHECKING:
    from ..pipeline import ScanResult

_COORDINATES = [("x", "m"), ("x′", "rad"), ("y", "m"), ("y′", "rad"), ("z", "m"), ("δ", "")]
_STACK = 8  # profiles above one another
_MAX_PANELS = 16
_REACH = 6  # rms sizes that are shown
_LINES = 30  # of text, that fit at full size
_SAMPLES = 300_000


def plot_scan(result: "ScanResult") -> Figure:
    """Measured against fitted profiles, a corner plot, the phase advances and the numbers."""
    figure = new_figure(15, 12)
    top, bottom = figure.subfigures(2, 1, squeeze=False, height_ratios=[1, 1.35]).flat
    corner, right = bottom.subfigures(1, 2, width_ratios=[1.1, 1])
    _draw_fits(top, result)
    _draw_corner(corner, result.reconstruction.sample(_SAMPLES))
    coverage, numbers = right.subfigures(2, 1, height_ratios=[1, 2.3])
    for plane, axes in zip("xy", coverage.subplots(1, 2, subplot_kw={"polar": True}), strict=True):
        _draw_coverage(axes, result.report, plane)
    text = f"{twiss_table(result.report)}\n\n{caveats(result.report, 88)}"
    size = 9 * min(1, _LINES / len(text.splitlines()))
    numbers.text(0.02, 0.98, text, va="top", family="monospace", size=size, parse_math=False)
    return figure


def _draw_fits(figure: SubFigure, result: "ScanResult") -> None:
    profiles, screens = result.cleaned.profiles, result.cleaned.screens
    fits = result.reconstruction.fits
    stacks: list[list[ProfileFit]] = []
    for plane in "xyu":
        own = [fit for fit, one in zip(fits, profiles, strict=False) if one.plane == plane]
        count = math.ceil(len(own) / _STACK)
        stacks += [own[len(own) * i // count : len(own) * (i + 1) // count] for i in range(count)]
    panels = min(len(stacks) + len(screens), _MAX_PANELS)
    rows = 1 if panels <= 6 else 2
    grid = figure.add_gridspec(rows, math.ceil(panels / rows))
    axes = [figure.add_subplot(grid[index]) for index in range(panels)]
    for panel, stack in zip(axes, stacks, strict=False):
        _draw_stack(panel, stack, text_size=8 if panels <= 6 else 6)
    for panel, screen, fit in zip(
        axes[len(stacks) :], screens, fits[len(profiles) :], strict=False
    ):
        _draw_screen(panel, screen, fit.simulated)
    left_out = len(stacks) + len(screens) > panels
    marks = "dots" + ", colour" * bool(screens)
    figure.suptitle(
        f"Measured ({marks}) and fitted (lines)" + "; cleaning.png has the rest" * left_out
    )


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
        notes = {
            "left": fit.name,
            "right": f"{scale * fit.measured_size:.3g} {unit}\nχ² {fit.chi2:.1f}",
        }
        for x, (side, note) in zip((0.01, 0.99), notes.items(), strict=True):
            place = axes.get_yaxis_transform()
            axes.text(
                x,
                floor + 0.85,
                note[:40],
                transform=place,
                ha=side,
                va="top",
                size=text_size,
                parse_math=False,
            )
    axes.set_xlim(np.clip(axes.get_xlim(), -_REACH, _REACH).tolist())
    axes.set(yticks=[], ylim=(0.85 - len(fits), 1.1), xlabel="position / rms size")


def _draw_screen(axes: Axes, screen: CleanScreen, simulated: Floats) -> None:
    scale, unit = scaled_unit(np.concatenate([screen.x, screen.y]), "m")
    x, y = scale * screen.x, scale * screen.y
    axes.pcolormesh(x, y, screen.image.T, cmap=DENSITY_COLORMAP)
    levels = simulated.max() * np.array([0.05, 0.25, 0.6])
    axes.contour(x, y, simulated.T, levels, colors="c", linewidths=0.8)
    reach = [_REACH * scale * one.rms for one in screen.model.marginals]
    centre = [scale * one.centroid for one in screen.model.marginals]
    xlim, ylim = (
        np.clip(u[[0, -1]], c - r, c + r) for u, c, r in zip((x, y), centre, reach, strict=True)
    )
    axes.set(xlim=xlim, ylim=ylim)
    axes.set(xlabel=f"x ({unit})", ylabel=f"y ({unit})", box_aspect=1)
    axes.set_title(screen.name, size=9, parse_math=False)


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
    for row in range(count):
        for column in range(row + 1):
            axes = figure.add_subplot(grid[row, column])
            if row == column:
                axes.stairs(np.bincount(cells[:, row], minlength=bins), edges[row], color="k")
                axes.set_yticks([])
            else:
                image = np.bincount(cells[:, row] * bins + cells[:, column], minlength=bins**2)
                extent = (*edges[column][[0, -1]], *edges[row][[0, -1]])
                axes.imshow(
                    image.reshape(bins, bins),
                    DENSITY_COLORMAP,
                    PowerNorm(0.6),
                    aspect="auto",
                    origin="lower",
                    extent=extent,
                )
                axes.set_ylabel(labels[row] * (column == 0))
            axes.set(xlim=edges[column][[0, -1]], xlabel=labels[column] * (row == count - 1))
            axes.tick_params(labelsize=8, labelbottom=row == count - 1, labelleft=column == 0)
    figure.suptitle("Phase space" + ", without dispersion" * (count == 4))


def _draw_coverage(axes: Axes, report: Report, plane: str) -> None:
    """The directions in normalised phase space along which the plane was projected."""
    axes.vlines(np.radians(report[plane]["phase_advances_deg"]), 0, 1, color="C3")
    axes.set(thetamin=0, thetamax=180, yticks=[], ylim=(0, 1), xticks=np.radians(range(0, 181, 45)))
    axes.tick_params(labelsize=8)
    axes.set_title(f"Phase advances in {plane}", size=10, y=0.05)
