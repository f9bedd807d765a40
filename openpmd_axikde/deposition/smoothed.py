"""What the smoothing stage of a scheme returns."""

from collections.abc import Callable
from typing import NamedTuple

from ..arrays import Floats


class Smoothed(NamedTuple):
    """A density in C/m³, (nr, nz), and the bandwidths (h_r, h_z) in m that made it, if any."""

    rho: Floats
    bandwidth: tuple[float, float] | None = None
    local_bandwidth: Callable[[], tuple[Floats, Floats]] | None = None  # where it varies
    shortest_wavelength: float | None = None  # m: any longer wave along z keeps 80% or more
