"""Pictures of radial and phase-space densities, mirrored through the axis."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from scipy.constants import c, e

from ..arrays import Floats
from ..grid import Grid
from .mesh import Panel, draw_mesh
from .style import DENSITY_COLORMAP, new_figure, scaled_unit

_SLICE_QUANTILES = (0.04, 0.2, 0.4, 0.6, 0.8, 0.96)


def plot_density(
    values: Floats,
    r: Floats,
    rp: Floats | None = None,
    z: Floats | None = None,
    momenta: bool = False,
    title: str = "",
) -> Figure:
    """A figure of a density in SI on the rising points r and any of rp and z, in that order.

    With `momenta`, rp is in kg·m/s. With z, the points must be uniform and r must start at zero.
    """
    figure = new_figure(*((13, 6.6) if values.ndim == 3 else (6.4, 4.4)))
    figure.suptitle(title, parse_math=False)
    if rp is not None and z is not None:
        _draw_slices(figure, values, r, rp, z, momenta)
    elif rp is not None:
        draw_phase_space(figure.add_subplot(), values, r, rp, momenta)
    elif z is not None:
        grid = Grid(r[-1], z[0], z[-1], len(r), len(z))
        draw_mesh(figure.add_subplot(), grid, Panel(values, "density", "/m³"))
    else:
        draw_radial(figure.add_subplot(), values, r)
    return figure


def draw_radial(axes: Axes, values: Floats, r: Floats) -> None:
    """Draw a radial density in 1/m² at the radii r in m."""
    scale, unit = scaled_unit(r, "m")
    line = np.concatenate([values[::-1], values]) / scale**2
    across = np.concatenate([-r[::-1], r]) * scale
    axes.plot(across, line, color="C3")
    axes.fill_between(across, line, color="C3", alpha=0.15, linewidth=0)
    axes.set(xlabel=f"r ({unit})", ylabel=f"density (1/{unit}²)", xmargin=0, ylim=(0, None))


def draw_phase_space(axes: Axes, values: Floats, r: Floats, rp: Floats, momenta: bool) -> None:
    """Draw a density in SI, (len(r), len(rp)), with its colour bar."""
    r_scale, r_unit, rp_scale, rp_unit = _scales(r, rp, momenta)
    image = draw_mirrored(axes, values / (r_scale**2 * rp_scale), r * r_scale, rp * rp_scale)
    axes.set(xlabel=f"r ({r_unit})", ylabel=f"{'$p_r$' if momenta else 'r′'} ({rp_unit})")
    axes.figure.colorbar(image, ax=axes, label=f"density (per {r_unit}² and {rp_unit})")


def draw_mirrored(
    axes: Axes, values: Floats, r: Floats, rp: Floats, peak: float | None = None
) -> QuadMesh:
    """Draw a map and its image under (r, r′) → (−r, −r′), in the units given."""
    r_edges, rp_edges = np.maximum(_edges(r), 0), _edges(rp)
    norm = Normalize(0, peak or values.max() or 1)
    for sign in (-1, 1):
        image = axes.pcolormesh(
            sign * r_edges,
            sign * rp_edges,
            values.T,
            cmap=DENSITY_COLORMAP,
            norm=norm,
            rasterized=True,
        )
    return image


def _draw_slices(
    figure: Figure, values: Floats, r: Floats, rp: Floats, z: Floats, momenta: bool
) -> None:
    """The phase spaces of a few slices that span the bunch, each normalised to one."""
    current = np.einsum("ijk,i,j->k", values, 2 * np.pi * r * np.gradient(r), np.gradient(rp))
    running = np.cumsum(current)
    picks = np.searchsorted(running, np.multiply(_SLICE_QUANTILES, running[-1]))
    middle = z[np.searchsorted(running, running[-1] / 2)]
    z_scale, z_unit = scaled_unit(z - middle, "m")
    for axes, index in zip(figure.subplots(2, 3).flat, picks, strict=True):
        draw_phase_space(axes, values[..., index] / (current[index] or 1), r, rp, momenta)
        offset = (z[index] - middle) * z_scale
        axes.set_title(f"{offset:+.3g} {z_unit} from the middle", size="medium")


def _scales(r: Floats, rp: Floats, momenta: bool) -> tuple[float, str, float, str]:
    to_shown, unit = (c / e, "eV/c") if momenta else (1.0, "rad")
    rp_scale, rp_unit = scaled_unit(rp * to_shown, unit)
    return *scaled_unit(r, "m"), rp_scale * to_shown, rp_unit


def _edges(points: Floats) -> Floats:
    middles = (points[1:] + points[:-1]) / 2
    return np.concatenate([2 * points[:1] - middles[:1], middles, 2 * points[-1:] - middles[-1:]])
