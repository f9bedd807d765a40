"""Opening a series, and choosing its iterations and species."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ..beam import Beam, Conditions, Selection
from ..species import find_species
from .backends.api import ApiFile, ApiStream
from .dialects import reader_for
from .paths import ADIOS2_SUFFIXES, find_files
from .reader import NoLiveParticles, ParticleReader
from .stored import StoredFile, StoredIteration


@dataclass(frozen=True)
class Iteration:
    """An open iteration."""

    label: int
    stored: StoredIteration
    plasma_density: float | None = None

    @property
    def species(self) -> list[str]:
        """The names of its species."""
        return sorted(self.stored.species)

    def reader(self, species: str | None = None, particle: str | None = None) -> ParticleReader:
        """A reader for one species; None stands for the only one.

        `particle`, such as "electron", supplies a charge and a mass that the file lacks. It is an
        error if the file's records give others.
        """
        if not self.species:
            raise NoLiveParticles("the file holds no particle species")
        choices = ", ".join(self.species)
        if species is None and len(self.species) > 1:
            raise ValueError(f"there are several species, so choose one: {choices}")
        wanted = self.species[0] if species is None else species
        alike = [name for name in self.species if name.casefold() == wanted.casefold()]
        name = alike[0] if len(alike) == 1 else wanted
        if name not in self.species:
            raise ValueError(f"there is no species {species!r}; the choices are {choices}")
        kind = None if particle is None else find_species(particle)
        return reader_for(name, self.stored, kind, self.plasma_density)


class BeamSeries:
    """The particles in a file, a %T pattern, a folder or an ADIOS2 stream (.sst).

    It reads in chunks, so the particles need not fit in memory. `plasma_density`, in m⁻³, is the
    unit of a HiPACE++ run in normalised units.

    >>> with ak.BeamSeries("examples/data/warpx_rz") as series, series.open(10) as iteration:
    ...     sum(len(chunk) for chunk in iteration.reader("protons").chunks())
    1500
    """

    def __init__(self, path: str | os.PathLike[str], plasma_density: float | None = None) -> None:
        if plasma_density is not None and not 0 < plasma_density < math.inf:
            raise ValueError(f"the plasma density must be positive, not {plasma_density}")
        self._plasma_density = plasma_density
        self.path = Path(path).expanduser()
        self.is_stream = self.path.suffix == ".sst"
        self._numbered = {0: self.path} if self.is_stream else find_files(self.path)
        self.files = list(self._numbered.values())
        # Of several files each is open only while it is read, so a bad one spoils no other.
        self._file = _open_file(*self.files) if len(self.files) == 1 else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._file:
            self._file.close()

    def labels(self, iteration: int | range | None = None) -> Sequence[int] | Iterator[int]:
        """The iteration numbers: all, those in a range, or one, which if negative counts back.

        For a stream they come from an iterator that waits for each step.
        """
        present = self._file.labels if self._file else self._numbered
        if self.is_stream:
            return self._stream_labels(present, iteration)
        labels = list(present)
        if not labels:
            raise ValueError(f"{self.path} holds no readable iteration")
        if iteration is None:
            return labels
        if isinstance(iteration, range):
            chosen = [label for label in labels if label in iteration]
        elif -len(labels) <= iteration < 0:
            chosen = [labels[iteration]]
        else:
            chosen = [label for label in labels if label == iteration]
        if not chosen:
            which = "in that range" if isinstance(iteration, range) else iteration
            raise ValueError(f"{self.path} has no iteration {which}; it has {listed(labels)}")
        return chosen

    def _stream_labels(self, steps: Iterable[int], iteration: int | range | None) -> Iterator[int]:
        if isinstance(iteration, int):
            if iteration < 0:
                raise ValueError("a stream cannot be counted from its end: name the iteration")
            iteration = range(iteration, iteration + 1)
        found = False
        for label in steps:
            if iteration is None or label in iteration:
                found = True
                yield label
            if iteration is not None and label >= iteration.stop - 1:
                break
        if not found:
            raise ValueError(f"the stream {self.path} ended without the iteration asked for")

    @contextmanager
    def open(self, label: int) -> Iterator[Iteration]:
        """Open one of the `labels`. Its readers are valid until the block ends."""
        with ExitStack() as stack:
            file, inner = self._file, [label]
            if file is None:
                file = stack.enter_context(closing(_open_file(path := self._numbered[label])))
                if len(inner := list(file.labels)) != 1:
                    raise ValueError(f"{path} holds {len(inner)} iterations: read it by itself")
            stored = stack.enter_context(file.open(*inner))
            for species in stored.species.values():
                stack.callback(species.close)
            yield Iteration(label, stored, self._plasma_density)

    def open_one(self, iteration: int | str | None = None) -> AbstractContextManager[Iteration]:
        """Open the iteration of that number, by default the last."""
        if isinstance(iteration, str) and iteration != "last":
            raise ValueError(f'the iteration is a number or "last", not {iteration!r}')
        number = -1 if iteration is None or isinstance(iteration, str) else iteration
        return self.open(next(iter(self.labels(number))))


def _open_file(path: Path) -> StoredFile:
    if path.suffix == ".sst":
        return ApiStream(path)
    if not path.stat().st_size and not path.is_dir():
        raise ValueError(f"{path} is empty")
    if path.suffix in (*ADIOS2_SUFFIXES, ".json"):
        return ApiFile(path)
    from .backends.hdf5 import Hdf5File  # h5py is slow to import

    return Hdf5File(path)


def listed(labels: Sequence[int]) -> str:
    """The iteration numbers as text, shortened if they are many."""
    return ", ".join(map(str, labels if len(labels) <= 12 else [*labels[:6], "…", *labels[-3:]]))


def read_beam(
    path: str | os.PathLike[str],
    species: str | None = None,
    iteration: int | str | None = None,
    particle: str | None = None,
    *,
    select: Conditions | None = None,
    plasma_density: float | None = None,
) -> Beam:
    """Read the live particles of one species, as recorded and in SI.

    `path` is a file, a %T pattern or a folder. `species` may be left out if there is only one.
    `iteration` is the number that the code gave it, by default the last. `particle`, such as
    "electron", supplies a charge and a mass that the file lacks; it is an error if the file's
    records give others. `select` holds conditions such as "uz > 10", which are applied chunk by
    chunk. `plasma_density`, in m⁻³, is the unit of a HiPACE++ run in normalised units.

    A cathode distribution has `at_cathode` set, and each particle's emission time in `t`.

    >>> beam = ak.read_beam("examples/data/warpx_rz", species="protons")
    >>> print(len(beam), f"{beam.total_charge:.3g} C")
    1500 5e-12 C
    """
    keep = Selection(select) if select else None
    with BeamSeries(path, plasma_density) as series, series.open_one(iteration) as opened:
        return opened.reader(species, particle).read(ids=True, keep=keep)
