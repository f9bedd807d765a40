"""What one iteration holds."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from functools import partial
from typing import Any, Unpack

import numpy as np

from ..beam import Beam, Particles
from ..constants import c, e
from ..plot.panels import Panel, Picture, Quantity
from ..plot.prefixes import quantity
from ..species import identify_species
from .frames import Job, run
from .inputs import Choice, Input, Snapshot
from .moments import Moments, moments_of
from .placement import ALONG, recorded_along
from .results import TableResult

_DOTS = 5000  # of each species in a picture


@dataclass(frozen=True, eq=False, repr=False)
class Info(TableResult):
    """What one iteration holds. Index it by a species' name for its `Moments`."""

    moments: Sequence[Moments]
    samples: Sequence[Beam] = ()  # a few particles of each species, for the picture
    description: Sequence[str] = ()  # of the species, line by line

    def __getitem__(self, species: str) -> Moments:
        return {each.species: each for each in self.moments}[species]

    def _columns(self) -> dict[str, Any]:
        return columns_of([self])

    def lines(self) -> Iterator[str]:
        if self.origin.iteration is not None and math.isfinite(self.origin.time):
            yield f"t = {quantity(self.origin.time, 's')}"
        yield from self._placement()
        yield from self.description or ["no particles"]

    def picture(self) -> Picture:
        panels = []
        for beam in self.samples:
            name = recorded_along(np.ptp(beam.z), np.ptp(beam.t))
            along = Quantity(name, getattr(beam, name), ALONG[name].unit)
            x, y = Quantity("x", beam.x, "m"), Quantity("y", beam.y, "m")
            last = y
            if beam.pz is not None and np.all(beam.mass > 0):
                last = Quantity("uz", beam.pz / (beam.mass * c), "")
            dots = partial(Panel, style="dots", title=beam.species if len(self.samples) > 1 else "")
            panels += [dots(x, y), dots(along, x, moving=True), dots(along, last, moving=True)]
        nothing = Quantity("", np.zeros(0), "")
        panels = panels or [Panel(nothing, nothing, title="no particles")]
        return Picture(panels, self._title(), columns=3)


def columns_of(infos: Sequence[Info]) -> dict[str, Any]:
    """An array for each of the `Moments`, with a row for each iteration and species."""
    rows = [(info.origin, each) for info in infos for each in info.moments]
    return {
        "iteration": np.array([origin.label for origin, _ in rows]),
        "time": np.array([origin.time for origin, _ in rows]),
        **{f.name: np.array([getattr(each, f.name) for _, each in rows]) for f in fields(Moments)},
    }


def info(particles: Particles, **choice: Unpack[Choice]) -> Any:
    """Each species' charge, sizes, energy and emittances: `axikde info`.

    It takes what `as_beam` takes and the keywords of `Choice`, and returns an `Info`, or `Frames`
    of them. Its picture shows a sample of the particles, which helps to choose a selection.

    >>> beam = ak.Beam(x=[-1e-3, 1e-3], y=0, z=0, t=0, weight=1, charge=1e-19, mass=1e-27)
    >>> ak.info(beam)["beam"].sigma_x
    0.001
    """
    choice["species"] = choice.get("species") or "all"
    return run(Input(particles, choice), Job(Info, _described, momenta=True, takes_none=True))


def measured(snapshot: Snapshot) -> Info:
    """An `Info` with the numbers alone."""
    moments = [*map(moments_of, snapshot.populations), *map(Moments, snapshot.empty)]
    return Info(snapshot.origin, moments)


def _described(snapshot: Snapshot) -> Info:
    numbers, samples, lines = measured(snapshot), [], []
    chosen = "selected" if snapshot.origin.selection else "live"
    for each in snapshot.populations:
        found, stored, sample = numbers[each.name], snapshot.stored[each.name], each.sample
        samples.append(sample.select(np.arange(0, len(sample), len(sample) // _DOTS + 1)))
        share = f" {chosen} of {stored}" if found.count < stored else ""
        lines.append(f"{each.name}: {found.count}{share} macroparticles")
        lines += [f"  {name:16}{text}" for name, text in _rows(found, sample)]
    lines += [f"{name}: {reason}" for name, reason in snapshot.empty.items()]
    return Info(snapshot.origin, numbers.moments, samples, lines)


def _rows(found: Moments, sample: Beam) -> Iterator[tuple[str, str]]:
    def spread(mean: float, rms: float, unit: str) -> str:
        return f"{quantity(mean, unit)}, rms {quantity(rms, unit)}"

    charge, mass = float(np.mean(sample.charge)), float(np.mean(sample.mass))
    is_known = not math.isnan(charge + mass) and (mass > 0 or not charge)
    yield "particle", identify_species(charge, mass).name if is_known else "unknown"
    yield "charge", quantity(found.charge, "C")
    for name, unit in zip("xyzt", "mmms", strict=True):
        yield name, spread(getattr(found, f"mean_{name}"), getattr(found, f"sigma_{name}"), unit)
    if sample.px is None:
        yield "momenta", "not recorded"
    else:
        x, y = quantity(found.emittance_x, "m"), quantity(found.emittance_y, "m")
        yield "kinetic energy", spread(found.kinetic_energy / e, found.energy_spread / e, "eV")
        yield "emittance", f"x {x}, y {y} (normalised)"
    if sample.at_cathode:
        yield "recorded", "in the cathode; t is the time of emission"
    else:
        several = found.sigma_t > 0
        yield "recorded", "at different times, as at one plane" if several else "at one time"
