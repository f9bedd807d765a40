"""The current profile, and the emittances, sizes and energy of a bunch's slices."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Unpack

import numpy as np

from ..arrays import Floats
from ..beam import Particles
from ..constants import e
from ..plot.panels import Panel, Picture, Quantity
from ..plot.prefixes import quantity
from .binning import bin_charges
from .extent import Axis, checked_axis
from .frames import Job, run
from .inputs import Choice, Input, Snapshot
from .placement import ALONG, along_the_bunch, check_along
from .results import TableResult
from .slice_moments import SLICE_VALUES, Cells

_POINTS, _MOST_POINTS = 1025, 8193


@dataclass(frozen=True, eq=False, repr=False)
class Slices(TableResult):
    """Smooth profiles along a bunch, each (n,). Slice values are NaN where particles are few."""

    along: str  # "z" or "t"
    position: Floats  # z in m or t in s
    current: Floats  # A, positive along the bunch's motion whatever its charge
    mean_x: Floats  # m
    mean_y: Floats
    sigma_x: Floats  # rms about the slice's own centre, m
    sigma_y: Floats
    emittance_x: Floats  # normalised, m
    emittance_y: Floats
    kinetic_energy: Floats  # J
    energy_spread: Floats  # rms, without the chirp, J
    count: int  # macroparticles within the limits
    outside_count: int

    def _columns(self) -> dict[str, Any]:
        return {
            "iteration": np.full(len(self.position), self.origin.label),
            self.along: self.position,
            **{name: getattr(self, name) for name in ("current", *SLICE_VALUES)},
        }

    def lines(self) -> Iterator[str]:
        def at_peak(values: Floats, unit: str) -> str:
            return quantity(values[np.argmax(self.current)], unit)

        yield f"{' + '.join(self.origin.species)}: {self.count} macroparticles"
        if self.outside_count:
            yield f"  left out: {self.outside_count} outside the limits; see --range"
        yield from self._placement()
        where = f"{self.along} = {at_peak(self.position, ALONG[self.along].unit)}"
        mean, spread = at_peak(self.kinetic_energy / e, "eV"), at_peak(self.energy_spread / e, "eV")
        yield f"peak current {at_peak(self.current, 'A')} at {where}, and there:"
        yield f"  rms size        x {at_peak(self.sigma_x, 'm')}, y {at_peak(self.sigma_y, 'm')}"
        x, y = at_peak(self.emittance_x, "m"), at_peak(self.emittance_y, "m")
        yield f"  emittance       x {x}, y {y}"
        yield f"  kinetic energy  {mean}, rms {spread}"

    def picture(self) -> Picture:
        def panel(name: str, unit: str, *curves: Floats, **style: Any) -> Panel:
            y, legend = Quantity(name, np.array(curves), unit), "xy" if len(curves) > 1 else ()
            return Panel(along, y, focus=self.current, moving=True, legend=tuple(legend), **style)

        along = Quantity(self.along, self.position, ALONG[self.along].unit)
        panels = [
            panel("current", "A", self.current, from_zero=True, style="filled"),
            panel("kinetic energy", "eV", self.kinetic_energy / e),
            panel("norm. emittance", "m", self.emittance_x, self.emittance_y, from_zero=True),
            panel("energy spread", "eV", self.energy_spread / e, from_zero=True),
            panel("rms size", "m", self.sigma_x, self.sigma_y, from_zero=True),
            panel("centroid", "m", self.mean_x, self.mean_y),
        ]
        return Picture(panels, self._title(), columns=2)


def slices(
    particles: Particles,
    points: int | None = None,
    *,
    along: str | None = None,
    limits: tuple[float, float] | None = None,
    **choice: Unpack[Choice],
) -> Any:
    """The current profile and the slice values of any particles: `axikde slices`.

    It takes what `as_beam` takes and the keywords of `Choice`, and returns `Slices`, or `Frames` of
    them. `along` is "z" for the bunch at one time, or "t" for the bunch at one plane. By default
    it is as the particles were recorded; otherwise they are drifted. The profiles have 1025
    `points` or more, between `limits` in m or s that by default fit the bunch.

    The current keeps the detail that stands above its shot noise. The slice values are those of
    thin slices about a straight line along the bunch, so a chirp or a tilt adds nothing. Particles
    of unlike masses have a common current, but no slice values.

    >>> x, y, z = np.random.default_rng(0).normal(0, 1e-3, (3, 10_000))
    >>> particle = {"px": 0, "py": 0, "pz": 1e-19, "charge": 1e-19, "mass": 1e-30}
    >>> beam = ak.Beam(x=x, y=y, z=z, t=0, weight=1e5, **particle)
    >>> print(f"{ak.slices(beam).current.max():.0f} A")
    12 A
    """
    check_along(along)
    axis = Axis(_POINTS if points is None else points, limits, _MOST_POINTS, refine=points is None)
    job = Job(Slices, partial(_slices, along, checked_axis(along or "z", axis)), momenta=True)
    return run(Input(particles, choice), job)


def _slices(along: str | None, axis: Axis, snapshot: Snapshot) -> Slices:
    populations, name = along_the_bunch(snapshot.populations, along)
    axes = [replace(axis, nominal=ALONG[name].nominal)]
    new_cells = partial(Cells, name, populations[0].sample)
    cells, tally = bin_charges(populations, lambda beam: [getattr(beam, name)], axes, new_cells)
    current = cells.current()
    masses = np.concatenate([np.unique(each.sample.mass) for each in populations])
    is_one_kind = np.allclose(masses, masses[0], rtol=0.01, atol=0)
    return Slices(
        snapshot.origin_of(populations),
        name,
        cells.span.values,
        current,
        count=tally.count,
        outside_count=tally.outside_count,
        **cells.slice_values(current * is_one_kind),
    )
