"""What a scheme is, and the schemes that come with the package."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from ..arrays import Floats
from ..grid import Grid
from ..mesh.binning import Binned
from .adaptive import adaptive_density
from .bandwidth import Bandwidth, scott_bandwidth
from .ring_kernel import filter_121, shortest_wavelength, smooth
from .smoothed import Smoothed

# (r in m, z in m, q in C, each (n,); grid) to the charge of each point in C, (nr, nz).
Assignment = Callable[[Floats, Floats, Floats, Grid], Floats]


def _unsmoothed(binned: Binned, bandwidth: Bandwidth) -> Smoothed:
    return Smoothed(binned.rho, shortest_wavelength=4 * binned.grid.dz)


@dataclass(frozen=True)
class Scheme:
    """A deposit in two stages.

    `assign` puts particles on the mesh: "linear", "nearest", or a function that gets the checked
    particles inside the mesh. It may run once a chunk or MPI rank; the results are added.
    `smooth` then turns the sum into a density, once.
    """

    assign: Literal["linear", "nearest"] | Assignment = "linear"
    smooth: Callable[[Binned, Bandwidth], Smoothed] = _unsmoothed
    summary: str = ""

    def __post_init__(self) -> None:
        if not callable(self.assign) and self.assign not in ("linear", "nearest"):
            raise ValueError(f'assign must be "linear", "nearest" or a function: {self.assign!r}')


def _kde(binned: Binned, bandwidth: Bandwidth) -> Smoothed:
    if bandwidth == "auto" or bandwidth == "snapshot":
        return adaptive_density(binned, linear=bandwidth == "auto")
    if bandwidth == "scott":
        bandwidth = scott_bandwidth(binned)
    wavelength = shortest_wavelength(bandwidth[1], binned.grid)
    return Smoothed(smooth(binned.charge, binned.grid, bandwidth), bandwidth, None, wavelength)


def _filtered(binned: Binned, bandwidth: Bandwidth) -> Smoothed:
    return Smoothed(filter_121(binned.rho, binned.grid), shortest_wavelength=8 * binned.grid.dz)


BUILT_IN = {
    "axikde": Scheme(smooth=_kde, summary="axisymmetric kernel density estimate"),
    "cic": Scheme(summary="cloud in cell: linear in r and z"),
    "cic-filtered": Scheme(smooth=_filtered, summary="cloud in cell, then a 1-2-1 filter"),
    "ngp": Scheme(assign="nearest", summary="nearest grid point"),
}
