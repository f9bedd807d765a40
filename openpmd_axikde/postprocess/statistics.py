"""The charge, sizes, energy and emittances of each species, at one iteration or over all."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, fields, replace
from functools import partial
from typing import Any, Unpack

import numpy as np

from ..arrays import Floats
from ..beam import Beam, Particles
from ..beam.twiss import ellipse_area
from ..constants import c, e
from ..plot.panels import Panel, Picture, Quantity
from ..plot.prefixes import prefixed, quantity
from ..species import identify_species
from .frames import Frames, Job, Report, run, warn_of_skips
from .inputs import Choice, Input, Snapshot
from .population import Population
from .results import TableResult

_BLOCK = 2**14  # particles whose table stays in the processor's cache
_DOTS = 5000  # of each species in a picture


@dataclass(frozen=True)
class Moments:
    """Weighted moments of one species' chosen particles, as recorded. What is unknown is NaN."""

    species: str
    count: int = 0  # macroparticles
    charge: float = 0.0  # of the bunch, C
    mean_x: float = math.nan  # m
    mean_y: float = math.nan
    mean_z: float = math.nan
    mean_t: float = math.nan  # s
    sigma_x: float = math.nan  # rms about the mean
    sigma_y: float = math.nan
    sigma_z: float = math.nan
    sigma_t: float = math.nan
    kinetic_energy: float = math.nan  # J
    energy_spread: float = math.nan
    emittance_x: float = math.nan  # normalised, m
    emittance_y: float = math.nan


def _table(columns: dict[str, Any]) -> dict[str, Any]:
    """The columns with their units in their names, and energies in eV."""
    table = {}
    for name, values in columns.items():
        if "energy" in name:
            table[f"{name}_eV"] = np.divide(values, e)
        elif name in ("iteration", "species", "count"):
            table[name] = values
        else:
            unit = "C" if name == "charge" else "s" if name.endswith(("_t", "time")) else "m"
            table[f"{name}_{unit}"] = values
    return table


@dataclass(frozen=True, eq=False, repr=False)
class Info(TableResult):
    """What one iteration holds. Index it by a species' name for its `Moments`."""

    moments: Sequence[Moments]
    notes: dict[str, dict[str, str]]  # for each species, what is not a number
    samples: Sequence[Beam]  # a few particles of each species, for the picture

    def __getitem__(self, species: str) -> Moments:
        return {each.species: each for each in self.moments}[species]

    def table(self) -> dict[str, Any]:
        return _table(_columns([self]))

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


def _columns(infos: Sequence[Info]) -> dict[str, Any]:
    rows = [(info.origin, each) for info in infos for each in info.moments]
    return {
        "iteration": np.array([origin.iteration or 0 for origin, _ in rows]),
        "time": np.array([origin.time for origin, _ in rows]),
        **{f.name: np.array([getattr(each, f.name) for _, each in rows]) for f in fields(Moments)},
    }


@dataclass(frozen=True, eq=False, repr=False)
class History(TableResult):
    """The `Moments` over the iterations, with a row for each iteration and species.

    `iteration`, `time` and each field of `Moments` is an array (rows,) in SI: `history.sigma_x`.
    """

    columns: dict[str, Any]

    def __getattr__(self, name: str) -> Any:
        if name not in self.__dict__.get("columns", ()):
            raise AttributeError(f"a History has no {name!r}")
        return self.columns[name]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self.columns]

    def table(self) -> dict[str, Any]:
        return _table(self.columns)

    @property
    def _length(self) -> Quantity:
        if np.any(self.sigma_t > 0) and not np.any(self.sigma_z > 0):
            return Quantity("rms duration", self.sigma_t, "s")
        return Quantity("rms length", self.sigma_z, "m")

    def lines(self) -> Iterator[str]:
        shown = [
            Quantity("time", self.time, "s"),
            Quantity("charge", self.charge, "C"),
            Quantity("σx", self.sigma_x, "m"),
            Quantity("σy", self.sigma_y, "m"),
            self._length._replace(name="σt" if self._length.unit == "s" else "σz"),
            Quantity("Ekin", self.kinetic_energy / e, "eV"),
            Quantity("σE", self.energy_spread / e, "eV"),
            Quantity("εnx", self.emittance_x, "m"),
            Quantity("εny", self.emittance_y, "m"),
        ]
        columns = [
            [name, *map(str, self.columns[name])] for name in ("iteration", "species", "count")
        ]
        for name, values, unit in shown:
            scale, unit = prefixed(np.nanmax(np.abs(values), initial=0.0), unit)
            cells = (f"{value * scale:.4g}" if math.isfinite(value) else "-" for value in values)
            columns.append([f"{name} ({unit})", *cells])
        widths = [max(map(len, column)) for column in columns]
        yield from ("  ".join(map(str.rjust, row, widths)) for row in zip(*columns, strict=True))

    def picture(self) -> Picture:
        labels, first, row = np.unique(self.iteration, return_index=True, return_inverse=True)
        names, column = np.unique(self.species, return_inverse=True)
        x = Quantity("time", self.time[first], "s")
        if not np.all(np.diff(x.values) > 0):
            x = Quantity("iteration", labels.astype(float), "")

        def panel(name: str, unit: str, *planes: Floats) -> Panel:
            curves = np.full((len(names), len(planes), len(labels)), math.nan)
            curves[column, :, row] = np.transpose(planes)
            who, which = names if len(names) > 1 else [""], "xy" if len(planes) > 1 else [""]
            legend = [f"{each} {plane}".strip() for each in who for plane in which]
            y = Quantity(name, curves.reshape(-1, len(labels)), unit)
            return Panel(x, y, legend=legend if len(legend) > 1 else (), from_zero=True)

        panels = [
            panel("|charge|", "C", np.abs(self.charge)),
            panel("kinetic energy", "eV", self.kinetic_energy / e),
            panel("norm. emittance", "m", self.emittance_x, self.emittance_y),
            panel("energy spread", "eV", self.energy_spread / e),
            panel("rms size", "m", self.sigma_x, self.sigma_y),
            panel(self._length.name, self._length.unit, self._length.values),
        ]
        return Picture(panels, self._title(), columns=2)


def info(particles: Particles, **choice: Unpack[Choice]) -> Any:
    """Each species' charge, sizes, energy and emittances: `axikde info`.

    It takes what `as_beam` takes and the keywords of `Choice`, and returns an `Info`, or `Frames`
    of them. Its picture shows a sample of the particles, which helps to choose a selection.

    >>> beam = ak.Beam(x=[-1e-3, 1e-3], y=0, z=0, t=0, weight=1, charge=1e-19, mass=1e-27)
    >>> ak.info(beam)["beam"].sigma_x
    0.001
    """
    choice["species"] = choice.get("species") or "all"
    return run(Input(particles, choice), Job(Info, _info, momenta=True, takes_none=True))


def history(
    particles: Particles,
    *,
    workers: int = 1,
    report: Report = warn_of_skips,
    **choice: Unpack[Choice],
) -> History:
    """The charge, sizes, energy and emittances over the iterations: `axikde history`.

    It takes what `as_beam` takes and the keywords of `Choice`; by default all iterations and
    each species. Where no particle is chosen the charge is 0 and the rest NaN. `workers` and
    `report` are those of `Frames`.
    """
    choice["species"] = choice.get("species") or "all"
    source = Input(particles, choice)
    source.iteration = "all" if source.iteration is None else source.iteration
    frames = Frames(source, Job(Info, partial(_info, described=False), True, takes_none=True))
    frames.workers = workers
    infos = list(frames.results(report))
    columns = _columns(infos)
    if not columns["count"].any():
        raise ValueError(
            f"no iteration has a {'selected' if choice.get('select') else 'live'} particle"
        )
    names = tuple(dict.fromkeys(columns["species"].tolist()))
    return History(replace(infos[0].origin, species=names, iteration=None, time=math.nan), columns)


def _info(snapshot: Snapshot, described: bool = True) -> Info:
    moments, notes, samples = [], {}, []
    for each in snapshot.populations:
        found, charge, mass = _moments(each)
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


def _dots(a: Floats, b: Any) -> Floats:
    """Not by BLAS, whose threads would spin on the core that reads the next chunk."""
    return np.einsum("...n,...n", a, b)


def _coordinates(beam: Beam) -> list[Floats]:
    """x, y, z and t, and where they are known px, py and the kinetic energy."""
    if beam.px is None or np.isnan(np.ravel(beam.mass)[0]):
        return [beam.x, beam.y, beam.z, beam.t]
    return [beam.x, beam.y, beam.z, beam.t, *beam.momenta[:2], beam.kinetic_energy]


def _moments(population: Population) -> tuple[Moments, float, float]:
    """The moments, and the mean charge and mass of a real particle, from one reading."""
    count, totals, sums = 0, np.zeros(3), np.zeros((3, 7))
    origin, table = None, np.empty((7, min(population.count + 1, _BLOCK)))
    for chunk in population.chunks():
        count += len(chunk)
        for start in range(0, len(chunk), table.shape[1]):
            block = chunk.select(slice(start, start + table.shape[1]))
            columns, weight = _coordinates(block), block.weight
            if origin is None:  # a typical value keeps the digits of small spreads
                origin = np.sort([each[:: len(each) // 16 + 1] for each in columns])
                origin = origin[:, origin.shape[1] // 2]
            rows = table[: len(columns), : len(block)]
            for row, column, typical in zip(rows, columns, origin, strict=True):
                np.subtract(column, typical, out=row)
            weighted = rows * weight
            sums[:2, : len(rows)] += weighted.sum(axis=1), _dots(weighted, rows)
            sums[2, :2] += _dots(weighted[:2], rows[4:6]) if len(rows) > 4 else 0.0
        total, weight = chunk.weight.sum(), chunk.weight
        totals += [
            _dots(weight, x) if np.ndim(x) else total * x for x in (1, chunk.charge, chunk.mass)
        ]
        if not np.isfinite(sums).all():
            chunk.require_finite()
    assert origin is not None
    with np.errstate(invalid="ignore", divide="ignore"):
        sums[:, len(origin) :] = math.nan
        (first, second, mixed), (_, charge, mass) = sums / totals[0], totals / totals[0]
        variance, correlation = (second - first**2).clip(0), mixed[:2] - first[:2] * first[4:6]
        covariance = np.array([[variance[:2], correlation], [correlation, variance[4:6]]])
        emittances = ellipse_area(covariance.T) / (mass * c)
    mean, rms = first + np.resize(origin, 7), np.sqrt(variance)
    values = [totals[1], *mean[:4], *rms[:4], mean[6], rms[6], *emittances]
    return Moments(population.name, count, *map(float, values)), float(charge), float(mass)
