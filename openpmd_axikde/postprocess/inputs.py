"""Opening any particles, and choosing their iterations, species and members."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self, TypedDict

import numpy as np
from numpy.typing import NDArray

from ..beam import Conditions, Particles, Selection, as_beam
from ..beam.foreign import location
from ..io import BeamSeries, Iteration, NoLiveParticles
from ..io.reader import Keep
from ..ranks import Ranks
from ..species import find_species
from .population import Population

Iterations = int | str | range | Sequence[int] | None


class Choice(TypedDict, total=False):
    """The keywords that choose particles, in every call that post-processes them.

    `species` may be left out if there is only one; "all" takes them together. `iteration` is the
    number that the code gave it, by default the last. With "all", a range or a list, the call
    returns `Frames`, and `skip_bad` leaves out iterations that fail.

    `select` holds conditions such as "uz > 10": see `Selection`. With `select_at`, they choose
    particles at that iteration (−1 for the last), which are then followed by their ids.

    `particle`, such as "electron", supplies a charge and a mass that the file lacks, and
    `plasma_density` in 1/m³ the units of a normalised file.
    """

    species: str | None
    iteration: Iterations
    select: Conditions | None
    select_at: int | None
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
    """Particles in files or in memory, and the choice among them. Enter it to open the files."""

    def __init__(self, particles: Particles, choice: Choice, ranks: Ranks | None = None) -> None:
        if unknown := set(choice) - set(Choice.__annotations__):
            raise TypeError(f"there is no keyword {unknown.pop()!r}")
        self.choice, self.ranks = choice, ranks or Ranks()
        self.iteration = choice.get("iteration")
        conditions = choice.get("select")
        self._selection = Selection(conditions) if conditions else None
        self._followed: dict[str, _Ids] | None = None
        self._series: BeamSeries | None = None
        self.files: Sequence[Path] = ()
        self.path: str | None = None
        if found := location(particles):
            self.path, own = found
            self.iteration = own if self.iteration is None else self.iteration
        elif self.iteration not in (None, "all", "last", -1) or choice.get("select_at") is not None:
            raise ValueError("particles in memory have no iterations to choose from")
        else:
            self._beam = as_beam(particles)
            if name := choice.get("particle"):
                kind = find_species(name)
                self._beam = replace(self._beam, charge=kind.charge, mass=kind.mass)
        if isinstance(self.iteration, str) and self.iteration not in ("all", "last"):
            raise ValueError(f'iteration is a number, a range, "last" or "all": {self.iteration!r}')
        if choice.get("select_at") is not None and self._selection is None:
            raise ValueError("--select-at follows the particles that --select chooses: give both")

    @property
    def is_series(self) -> bool:
        """Whether iterations were asked for in the plural."""
        return (
            not (self.iteration is None or np.isscalar(self.iteration)) or self.iteration == "all"
        )

    @property
    def is_stream(self) -> bool:
        return self._series is not None and self._series.is_stream

    def __enter__(self) -> Self:
        self._stack = ExitStack()
        if self.path is not None:
            series = BeamSeries(self.path, plasma_density=self.choice.get("plasma_density"))
            self._series, self.files = self._stack.enter_context(series), series.files
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def labels(self, iteration: Iterations) -> Iterable[int]:
        """The numbers of these iterations. Those of a stream come as it runs."""
        if self._series is None:
            return [0]
        if isinstance(iteration, range) or (isinstance(iteration, str) and iteration == "all"):
            return self._series.labels(iteration if isinstance(iteration, range) else None)
        one = iteration is None or isinstance(iteration, str)
        numbers = [-1] if one else np.ravel(np.asarray(iteration)).tolist()
        labels = (label for number in numbers for label in self._series.labels(number))
        return labels if self.is_stream else list(dict.fromkeys(labels))

    def follow(self) -> None:
        """Find the particles that `select_at` chooses, once. Their ids take 8 bytes each."""
        at = self.choice.get("select_at")
        if at is None or self._series is None or self._followed is not None:
            return
        if self.is_stream:
            raise ValueError("a stream cannot be read twice, so --select-at cannot follow it")
        followed = {}
        with self._series.open_one(at) as opened:
            for name in self._names(opened):
                reader = opened.reader(name, self.choice.get("particle"))
                if reader.count and not reader.has_ids:
                    raise ValueError(f"species {reader.name!r} has no ids to follow it by")
                pieces = reader.chunks(False, ids=True, keep=self._selection)
                followed[reader.name] = _Ids([np.array(piece.id) for piece in pieces])
        if not any(map(len, followed.values())):
            raise ValueError(f"no particle is selected at iteration {opened.label}")
        self._followed, self._followed_from = followed, opened.label

    @contextmanager
    def snapshot(self, label: int, momenta: bool, ids: bool) -> Iterator[Snapshot]:
        """Open one of the `labels`, with the momenta and ids if they are wanted and stored."""
        text = self._selection.text if self._selection else ""
        if self._series is None:
            beam = self._beam.select(self._selection(self._beam)) if self._selection else self._beam
            population = Population.of_beam(beam, self.ranks)
            time = float(np.median(population.sample.t))
            origin = Origin((beam.species,), None, time, 0.0, text)
            yield Snapshot([population], origin, {}, {beam.species: len(self._beam)})
            return
        if self._followed is not None:
            text += f" at iteration {self._followed_from}"
        with self._series.open(label) as opened:
            populations, empty = [], {}
            readers = [
                opened.reader(each, self.choice.get("particle")) for each in self._names(opened)
            ]
            for reader in readers:
                keep: Keep | None = self._selection
                if self._followed is not None:
                    keep = self._followed.get(reader.name) or _Ids([])
                try:
                    populations.append(Population.of_reader(reader, momenta, ids, keep, self.ranks))
                except NoLiveParticles as error:
                    empty[reader.name] = error
            names = tuple(each.name for each in populations)
            time, dt = (readers[0].time, readers[0].dt) if readers else (math.nan, 0.0)
            if populations and readers[0].has_times:
                time = float(np.median(populations[0].sample.t))
            stored = {reader.name: reader.count for reader in readers}
            yield Snapshot(populations, Origin(names, label, time, dt, text), empty, stored)

    def _names(self, opened: Iteration) -> Sequence[str | None]:
        species = self.choice.get("species")
        every = str(species).lower() == "all" and species not in opened.species
        return opened.species if every else [species]


class _Ids:
    """Chooses the particles that have one of some ids."""

    def __init__(self, parts: Sequence[NDArray[np.uint64]]) -> None:
        self._ids = np.sort(np.concatenate([np.zeros(0, np.uint64), *parts]))
        if np.any(self._ids[1:] == self._ids[:-1]):
            raise ValueError("the ids of the selected particles repeat, so they cannot be followed")
        # A table of hashes rules out most others, at a tenth of the cost of a search.
        self._bits = min(len(self._ids).bit_length() + 4, 28)
        self._table = np.zeros(2**self._bits, bool)
        self._table[self._hashes(self._ids)] = True

    def __len__(self) -> int:
        return len(self._ids)

    def _hashes(self, ids: NDArray[np.uint64]) -> NDArray[np.int64]:
        """Fibonacci hashing, since codes pack their ranks into some of an id's bits."""
        return (ids * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(64 - self._bits)).view(np.int64)

    def __call__(self, particles: Any) -> NDArray[np.bool_]:
        if (ids := particles.id) is None:
            raise ValueError(f"species {particles.species!r} has no ids to follow it by")
        chosen = self._table[self._hashes(ids)]
        likely = ids[chosen]
        found = self._ids.searchsorted(likely).clip(max=len(self._ids) - 1)
        chosen[chosen] = self._ids[found] == likely
        return chosen
