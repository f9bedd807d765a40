"""The r–z mesh."""

import math
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral, Real

import numpy as np

from .arrays import Floats

MAX_POINTS = 2**24
MAX_AXIS_POINTS = 2**16


@dataclass(frozen=True, init=False)
class Grid:
    """A uniform mesh on 0 ≤ r ≤ r_max and z_min ≤ z ≤ z_max, in metres.

    `nr` and `nz` count points. `centering` is "node" (points on both ends), "cell" (points half a
    step inside the ends) or a pair of them, for r and z. With `periodic_z` the period is
    z_max − z_min; the first and last z nodes are then one point, and hold the same value.

    >>> grid = ak.Grid(r_max=1e-3, z_min=0.0, z_max=4e-3, nr=11, nz=21)
    >>> round(grid.dr, 9), round(grid.dz, 9), grid.volumes.shape
    (0.0001, 0.0002, (11, 21))
    """

    r_max: float
    z_min: float
    z_max: float
    nr: int
    nz: int
    centering: tuple[str, str]
    periodic_z: bool

    def __init__(
        self,
        r_max: float,
        z_min: float,
        z_max: float,
        nr: int,
        nz: int,
        centering: str | tuple[str, str] = "node",
        periodic_z: bool = False,
    ) -> None:
        for name, length in (("r_max", r_max), ("z_min", z_min), ("z_max", z_max)):
            if not isinstance(length, Real) or not math.isfinite(length):
                raise ValueError(f"grid: {name} must be a finite number of metres, not {length!r}")
        if r_max <= 0:
            raise ValueError(f"grid: r_max must be positive, not {r_max}")
        if z_max <= z_min:
            raise ValueError(f"grid: z_max ({z_max}) must be above z_min ({z_min})")
        for name, count in (("nr", nr), ("nz", nz)):
            if not isinstance(count, Integral) or not 2 <= count <= MAX_AXIS_POINTS:
                raise ValueError(
                    f"grid: {name} must be an integer from 2 to {MAX_AXIS_POINTS}, not {count!r}"
                )
        if int(nr) * int(nz) > MAX_POINTS:
            raise ValueError(
                f"grid: nr × nz = {nr} × {nz} is over the limit of {MAX_POINTS} points"
            )
        pair = tuple(centering) if isinstance(centering, tuple | list) else (centering, centering)
        if len(pair) != 2 or any(kind not in ("node", "cell") for kind in pair):
            raise ValueError(
                f'grid: centering must be "node", "cell" or one of them for each axis, '
                f"not {centering!r}"
            )
        self.__dict__.update(
            r_max=float(r_max),
            z_min=float(z_min),
            z_max=float(z_max),
            nr=int(nr),
            nz=int(nz),
            centering=pair,
            periodic_z=bool(periodic_z),
        )
        if self.dz < 4 * math.ulp(max(abs(self.z_min), abs(self.z_max))):
            raise ValueError(
                f"grid: a z step of {self.dz:g} m is lost in rounding at z = {z_max} m"
            )
        if not 1e-100 < self.dr * self.dr * self.dz < 1e100:
            raise ValueError(f"grid: steps of {self.dr:g} m and {self.dz:g} m are out of range")

    @property
    def shape(self) -> tuple[int, int]:
        return self.nr, self.nz

    @property
    def offsets(self) -> tuple[float, float]:
        """How far the first point lies from the axis and from z_min, in steps: 0 or ½."""
        return 0.5 * (self.centering[0] == "cell"), 0.5 * (self.centering[1] == "cell")

    @property
    def dr(self) -> float:
        """The radial step, m."""
        return self.r_max / (self.nr - 1 + 2 * self.offsets[0])

    @property
    def dz(self) -> float:
        """The longitudinal step, m."""
        return (self.z_max - self.z_min) / self.z_period

    @property
    def z_period(self) -> int:
        """The number of steps from z_min to z_max: the distinct points of a periodic mesh."""
        return self.nz - (self.centering[1] == "node")

    @cached_property
    def r(self) -> Floats:
        """Radii of the points, m, (nr,)."""
        inset = self.offsets[0] * self.dr
        return _frozen(np.linspace(inset, self.r_max - inset, self.nr))

    @cached_property
    def z(self) -> Floats:
        """Longitudinal positions of the points, m, (nz,)."""
        inset = self.offsets[1] * self.dz
        return _frozen(np.linspace(self.z_min + inset, self.z_max - inset, self.nz))

    @cached_property
    def areas(self) -> Floats:
        """The area that each radial point collects charge from under linear binning, m², (nr,).

        These, not the geometric rings, keep a uniform beam flat at the axis and at r_max.
        """
        areas = 2 * (np.arange(self.nr) + self.offsets[0])
        if self.centering[0] == "node":
            areas[0] = 1 / 3
            areas[-1] = self.nr - 1 - 1 / 3
        else:
            areas[0] += 1 / 12
            areas[-1] -= 1 / 12
        return _frozen(np.pi * self.dr**2 * areas)

    @cached_property
    def lengths(self) -> Floats:
        """The length that each longitudinal point collects charge from, m, (nz,)."""
        lengths = np.full(self.nz, self.dz)
        if self.centering[1] == "node":
            lengths[[0, -1]] /= 2
        return _frozen(lengths)

    @cached_property
    def volumes(self) -> Floats:
        """The volume of each point, m³, (nr, nz): the charge is `(rho * volumes).sum()`."""
        return _frozen(np.outer(self.areas, self.lengths))


def _frozen(array: Floats) -> Floats:
    array.flags.writeable = False
    return array
