"""The longitudinal phase space: charge over the place in the bunch and the kinetic energy."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Unpack

import numpy as np

from ..arrays import Floats
from ..beam import Beam, Particles
from ..constants import e
from ..deposition import Depositor
from ..grid import Grid
from ..io import Mesh
from ..plot.panels import Panel, Picture, Quantity
from ..plot.prefixes import quantity
from .binning import bin_charges
from .extent import Axis, Span, checked_axis
from .frames import Job, run
from .inputs import Choice, Input, Snapshot
from .placement import ALONG, along_the_bunch, check_along
from .results import MeshResult


@dataclass(frozen=True, eq=False, repr=False)
class LongitudinalDensity(MeshResult):
    """The unsigned charge per unit of z, or of t, and of kinetic energy."""

    along: str  # "z" or "t"
    position: Floats  # z in m or t in s, (n,)
    kinetic_energy: Floats  # J, (m,)
    values: Floats  # C/(m J) or C/(s J), (n, m)
    charge: float  # C on the mesh
    count: int  # macroparticles on the mesh
    outside_charge: float
    outside_count: int

    def lines(self) -> Iterator[str]:
        names, unit = " + ".join(self.origin.species), ALONG[self.along].unit
        yield f"{names}: {quantity(self.charge, 'C')} in {self.count} macroparticles"
        if self.outside_count:
            yield (
                f"  left out: {self.outside_count} outside the mesh, with "
                f"{quantity(self.outside_charge, 'C')}; see --range and --energy-range"
            )
        yield from self._placement()
        low, high = (quantity(limit / e, "eV") for limit in self.kinetic_energy[[0, -1]])
        yield (
            f"mesh: {' × '.join(map(str, self.values.shape))} points, "
            f"{quantity(np.ptp(self.position), unit)} long around {self.along} = "
            f"{quantity(self.position.mean(), unit)}, kinetic energy from {low} to {high}"
        )

    def meshes(self) -> list[Mesh]:
        axes = {
            name: (points[0], np.ptp(points) / (len(points) - 1), len(points))
            for name, points in ((self.along, self.position), ("energy", self.kinetic_energy))
        }
        dimension = {"L": -2.0 - (self.along == "z"), "M": -1, "T": 3 - (self.along == "t"), "I": 1}
        attributes = {
            "axisUnits": f"{ALONG[self.along].unit},J",
            "chargeOutside": self.outside_charge,
        }
        return [Mesh("longitudinal_density", self.values, axes, dimension, attributes)]

    def picture(self) -> Picture:
        along = Quantity(self.along, self.position, ALONG[self.along].unit)
        energy = Quantity("kinetic energy", self.kinetic_energy / e, "eV")
        density = Quantity("charge density", self.values * e, "C")
        panel = Panel(along, energy, density, per=(1, 1), focus=self.values, moving=True)
        return Picture([panel], self._title())


def longitudinal_density(
    particles: Particles,
    grid: tuple[int, int] | None = None,
    *,
    along: str | None = None,
    limits: tuple[float, float] | None = None,
    energy_range: tuple[float, float] | None = None,
    **choice: Unpack[Choice],
) -> Any:
    """The (z, energy) density of any particles: `axikde density longitudinal`.

    It takes what `as_beam` takes and the keywords of `Choice`, and returns a `LongitudinalDensity`,
    or `Frames` of them. `along` and `limits` are those of `slices`; `energy_range` bounds the
    kinetic energy in J. `grid` has the number of points along each, by default 257 or more.

    >>> z, spread = np.random.default_rng(0).normal(0, 1e-3, (2, 5000))
    >>> pz = 1e-20 * (1 + 9 * z + spread)
    >>> beam = ak.Beam(x=0, y=0, z=z, t=0, px=0, py=0, pz=pz, weight=1, charge=1e-19, mass=1e-30)
    >>> ak.longitudinal_density(beam).values.shape
    (257, 257)
    """
    check_along(along)
    counts = (257, 257) if grid is None else grid
    if np.shape(counts) != (2,):
        raise ValueError(f"grid must be the numbers of points in position and energy, not {grid!r}")
    position = checked_axis(along or "z", Axis(counts[0], limits, 4097, refine=grid is None))
    # A faint witness far above the rest in energy is no outlier.
    energy = checked_axis("energy", Axis(counts[1], energy_range, nominal=e, tail=0.0))
    Grid(1.0, 0.0, 1.0, *counts)  # it refuses too many points before any file is read
    job = Job(LongitudinalDensity, partial(_density, along, position, energy), momenta=True)
    return run(Input(particles, choice), job)


def _density(
    along: str | None, position: Axis, energy: Axis, snapshot: Snapshot
) -> LongitudinalDensity:
    populations, name = along_the_bunch(snapshot.populations, along)

    def coordinates(beam: Beam) -> tuple[Floats, Floats]:
        return getattr(beam, name), beam.kinetic_energy

    axes = replace(position, nominal=ALONG[name].nominal), energy
    plane, tally = bin_charges(populations, coordinates, axes, _Plane)
    return LongitudinalDensity(
        snapshot.origin_of(populations),
        name,
        plane.position.values,
        plane.energy.values,
        plane.shape() * tally.charge,
        **vars(tally),
    )


class _Plane:
    """The r–z deposit's estimator for a Cartesian density, with the energy laid along r."""

    def __init__(self, mesh: Sequence[Span]) -> None:
        self.position, self.energy = position, energy = mesh
        grid = Grid(1.0, position.low, position.high, energy.points, position.points)
        self._depositor = Depositor(grid, bandwidth="snapshot")

    def add(self, beam: Beam, columns: Sequence[Floats], q: Floats) -> None:
        """Bin the charges q at these positions and energies, each (n,)."""
        position, energy = columns
        r = (energy - self.energy.low) * (1 / (self.energy.high - self.energy.low))
        # A ring's volume grows with r, and so must its charge for the density to be Cartesian.
        self._depositor.add(r, None, position, q * r)

    def shape(self) -> Floats:
        """The density with the integral 1, (positions, energies)."""
        values = self._depositor.finish().T
        integral = np.trapezoid(np.trapezoid(values, dx=self.energy.step), dx=self.position.step)
        return values / (integral or 1.0)
