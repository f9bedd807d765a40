"""Opening any particles, and choosing their iterations, species and members."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypedDict

import numpy as np

from ..beam import Conditions, Particles, Selection, as_beam
from ..beam.foreign import location
from ..io import BeamSeries, Iteration, NoLiveParticles, ParticleReader
from ..ranks import Ranks
from ..species import find_species
from .following import WithIds, ids_of
from .population import Population


class Choice(TypedDict, total=False):
    """The keywords that choose particles, in every call that post-processes them.

    `species` may be left out if there is only one; "all" takes them together. `iteration` is the
    number that the code gave it, by default the last. With "all", a range or a list, the call
    returns `Frames`, and `skip_bad` leaves out iterations that fail.

    `select` holds conditions such as "uz > 10": see `Selection`. With `select_at`, they choose
    particles at that iteration (or "last"), which are then followed by their ids.

    `particle`, such as "electron", supplies a charge and a mass that the file lacks, and
    `plasma_density` in 1/m³ the units of a normalised file.
    """

    species: str | None
    iteration: int | str | range | Sequence[int] | None
    select: Conditions | None
    select_at: int | str | None
    particle: str | None
    plasma_density: float | None
    skip_bad: bool


@dataclass(frozen=True)
class Origin:
    """Where a result's particles came from, and how they were placed."""

    species: tuple[str, ...]
    iteration: int | None  # None for particles in memory
    time: float  # s
    dt: float  # s
    selection: str = ""
    drifted: bool = False
    centre: tuple[float, float] = (0.0, 0.0)  # x and y of the mesh's axis, m
    files: Sequence[Path] = field(default=(), repr=False)

    @property
    def label(self) -> int:
        """The iteration's number in the files that are written."""
        return self.iteration or 0


@dataclass(frozen=True)
class Snapshot:
    """The chosen particles of one iteration, valid while it is open."""

    populations: list[Population]
    origin: Origin
    empty: dict[str, NoLiveParticles]  # the species that have no such particle
    stored: dict[str, int]  # the macroparticles of each species, chosen or not

    def origin_of(self, placed: Sequence[Population]) -> Origin:
        """The origin of a result of these populations, after they were moved."""
        time, centre = placed[0].time, placed[0].centre
        drifted = time is not None
        time = self.origin.time if time is None else time
        return replace(self.origin, time=time, drifted=drifted, centre=centre)


class Input:
    """Particles in files or in memory, and the choice among them.

    Its methods take the series that `open` gives, which is None for particles in memory.
    """

    def __init__(self, particles: Particles, choice: Choice, ranks: Ranks | None = None) -> None:
        if unknown := set(choice) - set(Choice.__annotations__):
            raise TypeError(f"there is no keyword {unknown.pop()!r}")
        self._choice, self.ranks = choice, ranks or Ranks()
        self.path, own = location(particles)
        self.iteration = own if choice.get("iteration") is None else choice["iteration"]
        self.is_stream = str(self.path).endswith(".sst")
        # A stream's steps cannot be read again, so those that succeed are kept.
        self.skips_bad = choice.get("skip_bad") or self.is_stream
        conditions, self._select_at = choice.get("select"), choice.get("select_at")
        self._selection = Selection(conditions) if conditions else None
        self._selected = self._selection.text if self._selection else ""
        self._followed: dict[str, WithIds] = {}  # by species

        if isinstance(self.iteration, str) and self.iteration not in ("all", "last"):
            raise ValueError(f'iteration is a number, a range, "last" or "all": {self.iteration!r}')
        if self._select_at is not None and self._selection is None:
            raise ValueError("--select-at follows the particles that --select chooses: give both")
        if self._select_at is not None and self.is_stream:
            raise ValueError("a stream cannot be read twice, so --select-at cannot follow it")
        if self.is_stream and self.ranks.size > 1:
            raise ValueError("a stream is followed by one process: leave out mpirun")
        if self.path is None:
            if self.iteration not in (None, "all", "last", -1) or self._select_at is not None:
                raise ValueError("particles in memory have no iterations to choose from")
            self._beam = as_beam(particles)
            if name := choice.get("particle"):
                kind = find_species(name)
                self._beam = replace(self._beam, charge=kind.charge, mass=kind.mass)

    @property
    def is_series(self) -> bool:
        """Whether iterations were asked for in the plural."""
        if isinstance(self.iteration, str):
            return self.iteration == "all"
        return isinstance(self.iteration, Iterable)

    def open(self) -> AbstractContextManager[BeamSeries | None]:
        if self.path is None:
            return nullcontext()
        return BeamSeries(self.path, self._choice.get("plasma_density"))

    def labels(self, series: BeamSeries | None) -> Iterable[int]:
        """The numbers of the chosen iterations: a list, or those of a stream as it runs."""
        if series is None:
            return [0]
        if isinstance(self.iteration, range):
            return series.labels(self.iteration)
        if isinstance(self.iteration, str | None):
            return series.labels(None if self.iteration == "all" else -1)
        numbers = np.ravel(self.iteration).tolist()
        labels = (label for number in numbers for label in series.labels(number))
        return labels if self.is_stream else list(dict.fromkeys(labels))

    def follow(self, series: BeamSeries | None) -> None:
        """Find the particles that `select_at` chooses, once. Their ids take 8 bytes each."""
        if series is None or self._select_at is None or self._followed:
            return
        followed = {}
        with series.open_one(self._select_at) as opened:
            for reader in self._readers(opened):
                pieces = reader.chunks(momenta=False, ids=True, keep=self._selection)
                followed[reader.name] = WithIds([ids_of(piece).copy() for piece in pieces])
        if not any(map(len, followed.values())):
            raise ValueError(f"no particle is selected at iteration {opened.label}")
        self._followed = followed
        self._selected += f" at iteration {opened.label}"

    @contextmanager
    def snapshot(
        self, series: BeamSeries | None, label: int, momenta: bool, ids: bool
    ) -> Iterator[Snapshot]:
        """Open one of the `labels`, with the momenta and ids if they are wanted and stored."""
        if series is None:
            beam = self._beam.select(self._selection(self._beam)) if self._selection else self._beam
            population = Population.of_beam(beam, self.ranks)
            time = float(np.median(population.sample.t))
            origin = Origin((beam.species,), None, time, 0.0, self._selected)
            yield Snapshot([population], origin, {}, {beam.species: len(self._beam)})
            return
        with series.open(label) as opened:
            readers, populations, empty = self._readers(opened), [], {}
            for reader in readers:
                keep = (
                    self._followed.get(reader.name, WithIds())
                    if self._followed
                    else self._selection
                )
                try:
                    populations.append(Population.of_reader(reader, momenta, ids, keep, self.ranks))
                except NoLiveParticles as error:
                    empty[reader.name] = error
            time, dt = (readers[0].time, readers[0].dt) if readers else (math.nan, 0.0)
            if populations and readers[0].has_times:
                time = float(np.median(populations[0].sample.t))
            names = tuple(each.name for each in populations)
            origin = Origin(names, label, time, dt, self._selected, files=series.files)
            yield Snapshot(populations, origin, empty, {each.name: each.count for each in readers})

    def _readers(self, opened: Iteration) -> list[ParticleReader]:
        species = self._choice.get("species")
        every = str(species).lower() == "all" and species not in opened.species
        names: Sequence[str | None] = opened.species if every else [species]
        return [opened.reader(name, self._choice.get("particle")) for name in names]
