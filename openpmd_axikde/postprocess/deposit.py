"""The charge density of any particles on an r–z mesh that fits them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack

import numpy as np

from ..arrays import Floats
from ..beam import Beam, Particles
from ..deposition import Depositor, DepositReport
from ..deposition.bandwidth import Bandwidth
from ..grid import Grid
from ..io import Mesh, NoLiveParticles, rz_mesh
from ..plot.panels import Panel, Picture, Quantity, mirrored
from ..plot.prefixes import quantity
from ..ranks import Ranks
from .binning import Located, on_fitted_mesh, sample_mesh
from .extent import KERNEL_REACH, Axis, Span
from .frames import Job, run
from .inputs import Choice, Input, Snapshot
from .placement import NOTABLE_OFFSET, Roundness, at_one_time, centred
from .population import Population
from .results import MeshResult, bandwidth_rule
from .self_fields import SpeciesCharge, modes_for, self_fields

if TYPE_CHECKING:
    from ..spacecharge import Fields

_POINTS, _MOST_POINTS = (129, 257), (513, 4097)  # along r and z


@dataclass(frozen=True, eq=False, repr=False)
class Deposit(MeshResult):
    """A charge density and, if they were asked for, its fields.

    If `fields` or `modes` were asked for, `rho` and the fields have the shape (2k − 1, nr, nz) of
    k azimuthal modes in openPMD: mode 0, and then the cosine and the sine part of each higher one.
    """

    grid: Grid  # about the axis `origin.centre`
    rho: Floats  # C/m³, (nr, nz)
    fields: "Fields | None"  # in the lab frame and in open space
    gammas: Sequence[float]  # of the rest frame of each species' energy bins, for the fields
    reports: Sequence[DepositReport]  # one for each of `origin.species`
    roundness: Sequence[Roundness]
    scheme: str
    bandwidth: Bandwidth

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Floats:
        return np.array(self.rho, dtype, copy=copy)

    @property
    def _modes(self) -> int:
        return len(self.rho) // 2 + 1 if self.rho.ndim == 3 else 1

    def lines(self) -> Iterator[str]:
        for name, report, shape in zip(
            self.origin.species, self.reports, self.roundness, strict=True
        ):
            yield f"{name}: charge {quantity(report.charge, 'C')} in {report.count} particles"
            if report.outside_count:
                yield (
                    f"  left out: {report.outside_count} outside the mesh, with "
                    f"{quantity(report.outside_charge, 'C')}; --r-max and --z-range set its limits"
                )
            yield from self._placement()
            if report.bandwidth is None:
                yield f"  scheme {self.scheme}, no bandwidth"
            else:
                h_r, h_z = (quantity(h, "m") for h in report.bandwidth)
                yield f"  scheme {self.scheme}, bandwidth h_r = {h_r}, h_z = {h_z}"
            yield from shape.lines(self._modes == 1, any(self.origin.centre))
        grid = self.grid
        modes = f", {self._modes} azimuthal modes" if self._modes > 1 else ""
        yield (
            f"mesh: {grid.nr} × {grid.nz}{modes}, r to {quantity(grid.r_max, 'm')}, "
            f"{quantity(grid.z_max - grid.z_min, 'm')} long "
            f"around z = {quantity((grid.z_min + grid.z_max) / 2, 'm')}"
        )
        if (fields := self.fields) is not None:
            radial, axial = (
                np.abs(_cut(self.grid, each)[1]).max() for each in (fields.Er, fields.Ez)
            )
            yield (
                f"fields: γ = {', '.join(f'{gamma:.4g}' for gamma in self.gammas) or 'none'}; "
                f"largest |Er| {quantity(radial, 'V/m')}, |Ez| {quantity(axial, 'V/m')}"
            )

    def meshes(self) -> list[Mesh]:
        attributes: dict[str, object] = {
            "scheme": self.scheme,
            "chargeOutside": sum(report.outside_charge for report in self.reports),
        }
        if widths := [h for report in self.reports for h in report.bandwidth or ()]:
            attributes |= {"bandwidth": widths, "bandwidthRule": bandwidth_rule(self.bandwidth)}
        meshes = [rz_mesh("rho", self.rho, self.grid, {"L": -3, "T": 1, "I": 1}, attributes)]
        if (fields := self.fields) is None:
            return meshes
        electric: dict[str, Any] = {"r": fields.Er, "t": fields.Etheta, "z": fields.Ez}
        magnetic: dict[str, Any] = {"r": fields.Br, "t": fields.Btheta, "z": 0 * fields.Ez}
        attributes = attributes | {"gamma": self.gammas}
        return [
            *meshes,
            rz_mesh("phi", fields.phi, self.grid, {"L": 2, "M": 1, "T": -3, "I": -1}, attributes),
            rz_mesh("E", electric, self.grid, {"L": 1, "M": 1, "T": -3, "I": -1}, attributes),
            rz_mesh("B", magnetic, self.grid, {"M": 1, "T": -2, "I": -1}, attributes),
        ]

    def picture(self) -> Picture:
        across, rho = _cut(self.grid, self.rho)
        mean = self.rho[0] if self.rho.ndim == 3 else self.rho
        if mean.min() * mean.max() >= 0:  # a finite sum of modes ripples through zero
            rho = np.where(rho * mean.sum() > 0, rho, 0.0)
        maps, name = [Quantity("ρ", rho.T, "C/m³")], "r" if self._modes == 1 else "x"
        if (fields := self.fields) is not None:
            phi, radial, axial = (
                _cut(self.grid, a)[1].T for a in (fields.phi, fields.Er, fields.Ez)
            )
            if name == "x":
                radial = np.where(across < 0, -radial, radial)
            maps += [
                Quantity("φ", phi, "V"),
                Quantity(f"$E_{name}$", radial, "V/m"),
                Quantity("$E_z$", axial, "V/m"),
            ]
        z, r = Quantity("z", self.grid.z, "m"), Quantity(name, across, "m")
        panels = [Panel(z, r, each, focus=rho.T, moving=True) for each in maps]
        return Picture(panels, self._title(), min(len(panels), 2))


def _cut(grid: Grid, values: Floats) -> list[Floats]:
    """x and the values in the plane y = 0."""
    if values.ndim == 2:
        return mirrored(grid.r, values)
    cosines = values[[0, *range(1, len(values), 2)]]
    return mirrored(
        grid.r, cosines.sum(0), np.tensordot((-1.0) ** np.arange(len(cosines)), cosines, 1)
    )


class _Settings(NamedTuple):
    grid: Grid | None
    axes: list[Axis]
    scheme: str
    bandwidth: Bandwidth
    fields: bool
    modes: int | None
    center: bool | None


def deposit_particles(
    particles: Particles,
    grid: Grid | tuple[int, int] | None = None,
    scheme: str = "axikde",
    bandwidth: Bandwidth = "snapshot",
    *,
    r_max: float | None = None,
    z_range: tuple[float, float] | None = None,
    fields: bool = False,
    modes: int | None = None,
    center: bool | None = None,
    comm: Any = None,
    **choice: Unpack[Choice],
) -> Any:
    """The form of `deposit` that takes any particles."""
    # A depositor refuses a bad scheme, bandwidth or number of modes before any file is read.
    bandwidth = Depositor(Grid(1.0, 0.0, 1.0, 2, 2), scheme, bandwidth, modes=modes).bandwidth
    axes = _axes(grid, r_max, z_range)
    if not isinstance(bandwidth, str):
        axes = [replace(a, room=KERNEL_REACH * h) for a, h in zip(axes, bandwidth, strict=True)]
    if axes[0].limits:  # they stand for one mesh throughout a series, so its axis stays put
        center = bool(center)
    given = grid if isinstance(grid, Grid) else None
    settings = _Settings(given, axes, scheme, bandwidth, fields, modes, center)
    job = Job(Deposit, partial(_deposit, settings), momenta=fields)
    return run(Input(particles, choice, Ranks(comm)), job)


def _axes(
    grid: Grid | tuple[int, int] | None, r_max: float | None, z_range: tuple[float, float] | None
) -> list[Axis]:
    """The radial and the longitudinal axis. One with given points or limits is not refined."""
    if isinstance(grid, Grid):
        if r_max is not None or z_range is not None:
            raise ValueError("a Grid has its own limits: leave out r_max and z_range")
        r_max, z_range = grid.r_max, (grid.z_min, grid.z_max)
        grid = grid.shape
    if grid is not None and np.shape(grid) != (2,):
        raise ValueError(f"grid must be a Grid or the numbers of points (nr, nz), not {grid!r}")
    counts = _POINTS if grid is None else grid
    Grid(1.0 if r_max is None else r_max, *(z_range or (0.0, 1.0)), *counts)  # it refuses bad ones
    limits = None if r_max is None else (0.0, r_max), z_range
    return [
        Axis(count, ends, most, refine=grid is None and ends is None, about_zero=name == "r")
        for name, count, ends, most in zip("rz", counts, limits, _MOST_POINTS, strict=True)
    ]


def _cylindrical(beam: Beam) -> tuple[Floats, Floats]:
    r = beam.x * beam.x
    r += beam.y * beam.y
    return np.sqrt(r, out=r), beam.z


def _deposit(settings: _Settings, snapshot: Snapshot) -> Deposit:
    populations = at_one_time(snapshot.populations)
    for each in populations:
        each.sample.require_known("charge")
    mesh, center = None, settings.center
    if center is None and not settings.fields:
        mesh = sample_mesh(populations, _cylindrical, settings.axes)
        shape = Roundness.of([each.sample for each in populations], mesh[0].high)
        center = shape.offset > NOTABLE_OFFSET
    if center or center is None:
        populations, mesh = centred(populations), None

    def bin_all(mesh: list[Span], chunks: list[Iterator[Located]]) -> tuple[Grid, list[_Deposited]]:
        r, z = mesh
        grid = settings.grid or Grid(r.high, z.low, z.high, r.points, z.points)
        modes = settings.modes
        if settings.fields and modes is None:
            modes = modes_for([each.sample for each in populations], grid)
        return grid, list(map(partial(_one_species, settings, grid, modes), populations, chunks))

    grid, species = on_fitted_mesh(populations, _cylindrical, settings.axes, bin_all, mesh)
    if not any(each.report.count for each in species):
        raise NoLiveParticles("no particle lies within the limits given for the mesh")
    rho = sum((each.rho for each in species[1:]), species[0].rho)
    charges = [each.charge for each in species if each.charge]
    return Deposit(
        snapshot.origin_of(populations),
        grid,
        rho,
        self_fields(charges, grid, len(rho) // 2 + 1) if charges else None,
        [gamma for each in charges for gamma in each.gammas],
        [each.report for each in species],
        [Roundness.of([each.sample], grid.r_max) for each in populations],
        settings.scheme,
        settings.bandwidth,
    )


class _Deposited(NamedTuple):
    rho: Floats
    report: DepositReport
    charge: SpeciesCharge | None  # for the fields


def _one_species(
    settings: _Settings,
    grid: Grid,
    modes: int | None,
    population: Population,
    chunks: Iterator[Located],
) -> _Deposited:
    ranks = population.ranks
    new = partial(Depositor, grid, settings.scheme, settings.bandwidth, ranks.comm, modes=modes)
    depositor, charge = new(), SpeciesCharge(population, grid, new) if settings.fields else None
    for chunk, _, _ in chunks:
        try:
            q, scale = (chunk.q, 1.0) if np.ndim(chunk.charge) else (chunk.weight, chunk.charge)
            depositor.add(chunk.x, chunk.y, chunk.z, q, scale=float(scale))
            if charge:
                charge.add(chunk)
        except ValueError:
            chunk.require_finite()  # names the record, as the file does
            raise
    ranks.gather(None)  # a rank that has failed meets the others here
    rho = depositor.finish()
    if charge:
        charge.finish(rho)
    return _Deposited(rho, depositor.report, charge)
