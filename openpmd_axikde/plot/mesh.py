"""Pictures of r–z meshes, mirrored through the axis."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..arrays import Floats
from ..grid import Grid
from .style import DENSITY_COLORMAP, SIGNED_COLORMAP, new_figure, scaled_unit

_STRAY_SIGN = 0.01  # less of the other sign than this share of the peak is not worth a colour


class Panel(NamedTuple):
    """A quantity on a mesh: its values, (nr, nz), its symbol and its SI unit."""

    values: Floats
    symbol: str
    unit: str


def plot_meshes(grid: Grid, panels: Sequence[Panel], title: str = "") -> Figure:
    """A figure with one map for each panel, two to a row."""
    columns = min(len(panels), 2)
    rows = -(-len(panels) // columns)
    figure = new_figure(6.4 * columns, 4.0 * rows)
    for index, panel in enumerate(panels, 1):
        draw_mesh(figure.add_subplot(rows, columns, index), grid, panel)
    figure.suptitle(title, parse_math=False)
    return figure


def draw_mesh(axes: Axes, grid: Grid, panel: Panel) -> None:
    """Draw one map with its colour bar, in scaled units."""
    scale, unit = scaled_unit(panel.values, panel.unit)
    values = panel.values * scale
    low, high = min(values.min(), 0.0), max(values.max(), 0.0)
    if min(-low, high) > _STRAY_SIGN * max(-low, high) or low == high:
        peak = max(-low, high) or 1.0
        colors, low, high = SIGNED_COLORMAP, -peak, peak
    elif high > -low:
        colors, low = DENSITY_COLORMAP, 0.0
    else:
        colors, high = DENSITY_COLORMAP + "_r", 0.0

    # A short bunch far down the line is drawn about its own middle.
    middle, length = (grid.z_min + grid.z_max) / 2, grid.z_max - grid.z_min
    origin = round(middle, 1 - int(np.floor(np.log10(length)))) if abs(middle) > 5 * length else 0
    z = grid.z - origin
    r_scale, r_unit = scaled_unit(grid.r, "m")
    z_scale, z_unit = scaled_unit(z, "m")
    edge = (grid.r[-1] + grid.dr / 2) * r_scale
    image = axes.imshow(
        np.vstack([values[:0:-1] if grid.centering[0] == "node" else values[::-1], values]),
        extent=((z[0] - grid.dz / 2) * z_scale, (z[-1] + grid.dz / 2) * z_scale, -edge, edge),
        origin="lower",
        aspect="auto",
        cmap=colors,
        vmin=low,
        vmax=high,
    )
    shift = f" {'−' if origin > 0 else '+'} {abs(origin):.12g} m" if origin else ""
    axes.set(xlabel=f"z{shift} ({z_unit})", ylabel=f"r ({r_unit})")
    axes.figure.colorbar(image, ax=axes, label=f"{panel.symbol} ({unit})")
