"""What one iteration holds."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, fields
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
from .moments import Moments, moments_of, with_units
from .results import TableResult

_DOTS = 5000  # of each species in a picture


@dataclass(frozen=True, eq=False, repr=False)
class Info(TableResult):
    """What one iteration holds. Index it by a species' name for its `Moments`."""

    moments: Sequence[Moments]
    notes: dict[str, dict[str, str]]  # for each species, what is not a number
    samples: Sequence[Beam]  # a few particles of each species, for the picture

    def __getitem__(self, species: str) -> Moments:
        return {each.species: each for each in self.moments}[species]

    def table(self) -> dict[str, Any]:
        return with_units(columns_of([self]))

    def lines(self) -> Iterator[str]:
        if self.origin.iteration is not None and math.isfinite(self.origin.time):
            yield f"t = {quantity(self.origin.time, 's')}"
        yield from self._placement()
        if not self.moments:
            yield "no particles"
        for found in self.moments:
            notes, values = self.notes[found.species], asdict(found)
            if not found.count:
                yield f"{found.species}: {notes['reason']}"
                continue
            yield f"{found.species}: {found.count}{notes['of']} macroparticles"
            rows = {"particle": notes["particle"], "charge": quantity(found.charge, "C")}
            for name, unit in zip("xyzt", "mmms", strict=True):
                mean, rms = (quantity(values[f"{kind}_{name}"], unit) for kind in ("mean", "sigma"))
                rows[name] = f"{mean}, rms {rms}"
            if "momenta" in notes:
                rows["momenta"] = notes["momenta"]
            else:
                mean, rms = (
                    quantity(J / e, "eV") for J in (found.kinetic_energy, found.energy_spread)
                )
                rows["kinetic energy"] = f"{mean}, rms {rms}"
                planes = (f"{p} {quantity(values[f'emittance_{p}'], 'm')}" for p in "xy")
                rows["emittance"] = ", ".join(planes) + " (normalised)"
            rows["recorded"] = notes["recorded"]
            yield from (f"  {name:16}{text}" for name, text in rows.items())

    def picture(self) -> Picture:
        if not self.samples:
            raise ValueError(f"iteration {self.origin.iteration} has no particle to draw")
        panels = []
        for beam in self.samples:
            at_one_plane = np.ptp(beam.t) > 0 and not np.ptp(beam.z)
            along = Quantity("t", beam.t, "s") if at_one_plane else Quantity("z", beam.z, "m")
            x, y = Quantity("x", beam.x, "m"), Quantity("y", beam.y, "m")
            last = y
            if beam.pz is not None and np.all(beam.mass > 0):
                last = Quantity("uz", beam.pz / (beam.mass * c), "")
            dots = partial(Panel, style="dots", title=beam.species if len(self.samples) > 1 else "")
            panels += [dots(x, y), dots(along, x, moving=True), dots(along, last, moving=True)]
        return Picture(panels, self._title(), columns=3)


def columns_of(infos: Sequence[Info]) -> dict[str, Any]:
    """An array for each of the `Moments`, with a row for each iteration and species."""
    rows = [(info.origin, each) for info in infos for each in info.moments]
    return {
        "iteration": np.array([origin.iteration or 0 for origin, _ in rows]),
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
    return run(Input(particles, choice), Job(Info, describe, momenta=True, takes_none=True))


def describe(snapshot: Snapshot, described: bool = True) -> Info:
    """One iteration's `Info`; unless it is `described`, the numbers alone."""
    moments, notes, samples = [], {}, []
    for each in snapshot.populations:
        found, charge, mass = moments_of(each)
        moments.append(found)
        if not described:
            continue
        sample = each.sample
        samples.append(sample.select(np.arange(0, len(sample), len(sample) // _DOTS + 1)))
        stored, chosen = (
            snapshot.stored[each.name],
            "selected" if snapshot.origin.selection else "live",
        )
        recorded = "at different times, as at one plane" if found.sigma_t else "at one time"
        notes[each.name] = {
            "of": f" {chosen} of {stored}" if found.count < stored else "",
            "particle": identify_species(charge, mass).name
            if mass > 0 and abs(charge) >= 0
            else "unknown",
            "recorded": "in the cathode; t is the time of emission"
            if sample.at_cathode
            else recorded,
        } | ({"momenta": "not recorded"} if sample.px is None else {})
    for name, reason in snapshot.empty.items():
        moments.append(Moments(name))
        notes[name] = {"reason": str(reason)}
    return Info(snapshot.origin, moments, notes, samples)
