"""Pictures of radial and phase-space densities, mirrored through the axis."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from ..arrays import Floats
from ..constants import c, e
from .panels import Panel, Picture, Quantity, mirrored
from .prefixes import quantity

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SLICE_QUANTILES = (0.04, 0.2, 0.4, 0.6, 0.8, 0.96)


def plot_density(
    values: Floats,
    r: Floats,
    rp: Floats | None = None,
    z: Floats | None = None,
    momenta: bool = False,
    title: str = "",
) -> "Figure":
    """A figure of a density in SI on the rising points r and any of rp and z, in that order.

    With `momenta`, rp is in kg·m/s.
    """
    from .draw import draw

    along = None if z is None else Quantity("z", np.asarray(z), "m")
    rp = None if rp is None else np.asarray(rp)
    return draw(density_picture(values, np.asarray(r), rp, along, momenta, title))


def density_picture(
    values: Floats, r: Floats, rp: Floats | None, along: Quantity | None, momenta: bool, title: str
) -> Picture:
    """The panels of `plot_density`, whose last axis is `along` the bunch, if there is one."""
    if rp is not None and along is not None:
        return Picture(_slices(values, r, rp, along, momenta), title, columns=3)
    if rp is not None:
        return Picture([_phase_space(values, r, rp, momenta)], title)
    across, values = mirrored(r, values)
    radius = Quantity("r", across, "m")
    if along is None:
        density = Quantity("density", values, "")
        panel = Panel(radius, density, per=(2, 0), focus=values, style="filled", from_zero=True)
    else:
        density = Quantity("density", values.T, "")
        panel = Panel(along, radius, density, per=(1, 2), focus=values.T, moving=True)
    return Picture([panel], title)


def _phase_space(values: Floats, r: Floats, rp: Floats, momenta: bool) -> Panel:
    if np.abs(rp + rp[::-1]).max() < 1e-6 * np.ptp(rp):  # the image of (r, r′) is (−r, −r′)
        r, values = mirrored(r, values, values[:, ::-1])
    velocity = Quantity("r′", rp, "rad")
    if momenta:
        velocity, values = Quantity("$p_r$", rp * (c / e), "eV/c"), values * (e / c)
    density = Quantity("density", values, "")
    return Panel(Quantity("r", r, "m"), velocity, density, per=(2, 1), focus=values)


def _slices(values: Floats, r: Floats, rp: Floats, along: Quantity, momenta: bool) -> list[Panel]:
    """The phase spaces of a few slices that span the bunch, each normalised to one."""
    line = np.einsum("ijk,i,j->k", values, 2 * np.pi * r * np.gradient(r), np.gradient(rp))
    running = np.cumsum(line)
    middle = along.values[np.searchsorted(running, running[-1] / 2)]
    whole = _phase_space(values.sum(axis=2), r, rp, momenta).focus
    return [
        replace(
            _phase_space(values[..., index] / (line[index] or 1), r, rp, momenta),
            focus=whole,
            title=f"{quantity(along.values[index] - middle, along.unit)} from the middle",
        )
        for index in np.searchsorted(running, np.multiply(_SLICE_QUANTILES, running[-1]))
    ]
