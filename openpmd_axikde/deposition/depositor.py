"""Running a scheme: once, in a loop, in chunks or across MPI ranks."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..arrays import Floats, as_columns
from ..grid import Grid
from ..mesh.azimuthal import ModeSums
from ..mesh.binning import Binned, bin_particles, particles_inside
from ..mesh.harmonics import checked_modes
from ..ranks import sum_over_ranks
from .bandwidth import Bandwidth, checked_bandwidth
from .registry import find_scheme
from .smoothed import Smoothed


@dataclass(frozen=True)
class DepositReport:
    """What went into the last deposit."""

    charge: float  # C on the mesh
    count: int  # particles on the mesh
    outside_count: int  # particles left out
    outside_charge: float  # C left out
    effective_count: float  # equal particles that would be as noisy
    bandwidth: tuple[float, float] | None  # (h_r, h_z) in m; typical values for "auto"
    shortest_wavelength: float | None  # m: any longer wave along z keeps 80% or more, however faint
    # How far the charge was from round and centred. Mode 0 alone stands for it only near 0 and 1.
    centroid: tuple[float, float] | None  # (x, y) in m; all three are None without any y
    offset: float | None  # from the mesh's axis to the centroid, in rms sizes
    aspect: float | None  # the long rms size over the short one


class Depositor:
    """A reusable deposit on one grid. Call it with particles, or `add` chunks and `finish`.

    `bandwidth` is "auto", "snapshot", "scott" or (h_r, h_z) in m. "auto" keeps faint waves, as a
    simulation needs; "snapshot" removes all that is noise, for pictures. With `comm`, an mpi4py
    communicator, every rank must finish each step, and each gets the density of all ranks.
    A step never depends on earlier ones. Give each thread its own Depositor.

    The mesh's axis passes through `centre`, (x, y) in m. With `modes`, the density holds the
    azimuthal modes m = 0 … modes − 1 in openPMD's order, (2·modes − 1, nr, nz):
    ρ(θ) = rho[0] + Σ (rho[2m − 1]·cos mθ + rho[2m]·sin mθ). Each mode has its own ring kernel.
    "auto" leaves a mode above m = 2 at exactly zero if it holds only noise.

    >>> x, y, z = np.random.default_rng(0).normal(0, [[1.5e-3], [1e-3], [1e-3]], (3, 50_000))
    >>> step = ak.Depositor(ak.Grid(8e-3, -6e-3, 6e-3, 33, 49), modes=3)
    >>> step(x, y, z, -2e-15).shape
    (5, 33, 49)
    """

    report: DepositReport

    def __init__(
        self,
        grid: Grid,
        scheme: str = "axikde",
        bandwidth: Bandwidth = "auto",
        comm: Any = None,
        *,
        modes: int | None = None,
        centre: tuple[float, float] = (0.0, 0.0),
    ) -> None:
        if not isinstance(grid, Grid):
            raise ValueError(f"grid must be a Grid, not {type(grid).__name__}")
        self.grid = grid
        self.scheme = scheme
        self.bandwidth = checked_bandwidth(bandwidth)
        self.comm = comm
        self.modes = None if modes is None else checked_modes(modes, grid)
        if np.shape(centre) != (2,) or not all(map(math.isfinite, centre)):
            raise ValueError(f"centre must be a finite (x, y) in metres, not {centre!r}")
        self.centre = float(centre[0]), float(centre[1])
        self._shape = grid.shape if self.modes is None else (2 * self.modes - 1, *grid.shape)
        self._mode_sums: ModeSums | None = None
        self._stages = find_scheme(scheme)
        self._binned: Binned | None = None
        self._error: Exception | None = None
        self._local_bandwidth: Callable[[], tuple[Floats, Floats]] | None = None

    def __call__(
        self,
        x: ArrayLike,
        y: ArrayLike | None,
        z: ArrayLike,
        q: ArrayLike,
        out: NDArray | None = None,
    ) -> Floats:
        """The density of these particles in C/m³, (nr, nz): `add`, then `finish`."""
        self.add(x, y, z, q)
        return self.finish(out)

    def add(
        self, x: ArrayLike, y: ArrayLike | None, z: ArrayLike, q: ArrayLike, scale: float = 1.0
    ) -> None:
        """Bin more particles: x, y, z in m and charges q·scale in C, each (n,) or a number.

        With y=None, x is the radius. Bad input drops the whole step; with `comm` the error is
        raised by `finish`, on every rank.
        """
        earlier, self._binned = self._binned, None
        sums, self._mode_sums = self._mode_sums, None
        try:
            x, y = self._centred(x, y)
            binned = self._bin(x, y, z, q, scale)
            if y is not None and self.modes and self.modes > 1:
                self._mode_sums = (sums or ModeSums(self.grid, self.modes)).add(x, y, z, q, scale)
        except Exception as error:
            if self.comm is None:
                raise
            self._error = self._error or error
        else:
            self._binned = binned if earlier is None else earlier + binned

    def finish(self, out: NDArray | None = None) -> Floats:
        """Smooth what was added, set `report`, and start a new step.

        Returns the density in C/m³, (nr, nz), written over `out` if that is given.
        """
        binned, error = self._binned or Binned.empty(self.grid), self._error
        sums, self._binned, self._error, self._mode_sums = self._mode_sums, None, None, None
        error = error or _unusable(out, self._shape)
        if self.comm is not None:
            binned = sum_over_ranks(binned, error, self.comm)
        elif error:
            raise error
        smoothed = self._stages.smooth(binned, self.bandwidth)
        self._local_bandwidth = smoothed.local_bandwidth
        self.report = DepositReport(
            float(binned.charge.sum()),
            binned.count,
            binned.outside_count,
            binned.outside_charge,
            binned.effective_count,
            smoothed.bandwidth,
            smoothed.shortest_wavelength,
            *_roundness(binned, self.centre),
        )
        rho = smoothed.rho if self.modes is None else self._with_modes(smoothed, sums, self.modes)
        if out is None:
            return rho
        out[...] = rho
        return out

    def local_bandwidth(self) -> tuple[Floats, Floats]:
        """h_r and h_z in m at each point in the last step, each (nr, nz): what "auto" chose."""
        if self._local_bandwidth:
            return self._local_bandwidth()
        h_r, h_z = self.report.bandwidth or (0.0, 0.0)
        return np.full(self.grid.shape, h_r), np.full(self.grid.shape, h_z)

    def _centred(self, x: ArrayLike, y: ArrayLike | None) -> tuple[ArrayLike, ArrayLike | None]:
        if y is None:
            if any(self.centre) or (self.modes or 1) > 1:
                raise ValueError("modes and a centre need x and y, not only the radius")
        elif any(self.centre):
            x, y = as_columns(x=x, y=y)
            x = np.subtract(x, self.centre[0], dtype=float)
            y = np.subtract(y, self.centre[1], dtype=float)
        return x, y

    def _with_modes(self, smoothed: Smoothed, sums: ModeSums | None, modes: int) -> Floats:
        """All components of the density. The modes m > 0 take the kind of kernel that m = 0 has."""
        rho = np.zeros(self._shape)
        rho[0] = smoothed.rho
        if modes == 1:
            return rho
        from .modes import smooth_modes  # it loads SciPy, which is slow

        sums = sums or ModeSums(self.grid, modes)
        if self.comm is not None:
            self.comm.Allreduce(sums.values.copy(), sums.values)
        charge, squares = sums.charges()
        if smoothed.bandwidth is None:  # the scheme has no kernel
            rho[1:] = charge[1:] / self.grid.volumes
        elif squares.any():
            fixed = None if self.bandwidth in ("auto", "snapshot") else smoothed.bandwidth
            rho[1:] = smooth_modes(charge, squares, self.grid, fixed)
        return rho

    def _bin(
        self, x: ArrayLike, y: ArrayLike | None, z: ArrayLike, q: ArrayLike, scale: float
    ) -> Binned:
        assign = self._stages.assign
        adaptive = self.scheme == "axikde" and self.bandwidth in ("auto", "snapshot")
        binned = bin_particles(x, y, z, q, self.grid, scale, assign == "nearest", adaptive)
        if callable(assign) and binned.count:
            r, z, q = particles_inside(x, y, z, q, self.grid)
            charge = assign(r, z, q * scale, self.grid)
            if np.shape(charge) != self.grid.shape:
                raise ValueError(
                    f"the scheme {self.scheme!r} returned the shape {np.shape(charge)}, "
                    f"not the grid's {self.grid.shape}"
                )
            binned.charge[...] = charge
        return binned


def deposit(
    x: ArrayLike,
    y: ArrayLike | None,
    z: ArrayLike,
    q: ArrayLike,
    grid: Grid,
    scheme: str = "axikde",
    bandwidth: Bandwidth = "auto",
) -> Floats:
    """The charge density in C/m³, (nr, nz), of particles at x, y, z (m) with charges q (C).

    Particles outside the grid are left out, with a warning; a Depositor reports them instead.
    """
    step = Depositor(grid, scheme, bandwidth)
    rho = step(x, y, z, q)
    if outside := step.report.outside_count:
        warnings.warn(
            f"{outside} of {outside + step.report.count} particles "
            f"({step.report.outside_charge:.3g} C) are outside the grid and were left out",
            stacklevel=2,
        )
    return rho


def _roundness(binned: Binned, centre: tuple[float, float]) -> tuple:
    """The centroid, the offset and the aspect of a report."""
    x, y, xx, xy, yy = (binned.moments / (binned.positive - binned.negative or 1.0)).tolist()
    if not yy:
        return None, None, None
    xx, xy, yy = xx - x * x, xy - x * y, yy - y * y
    mean, half = max((xx + yy) / 2, 1e-300), math.hypot((xx - yy) / 2, xy)
    aspect = math.sqrt((mean + half) / (mean - half)) if mean > half else math.inf
    return (centre[0] + x, centre[1] + y), math.hypot(x, y) / math.sqrt(mean), aspect


def _unusable(out: NDArray | None, shape: tuple[int, ...]) -> ValueError | None:
    if out is None or (
        isinstance(out, np.ndarray)
        and out.shape == shape
        and out.dtype.kind == "f"
        and out.flags.writeable
    ):
        return None
    return ValueError(f"out must be a writable float array of the grid's shape {shape}")
