"""Reading one species of one iteration: whole, in chunks or as a sample."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..beam import Beam
from ..beam.beam import common_value
from .plausible import implausibility
from .records import Buffers, Records, Rows
from .stored import CHUNK_SIZE, StoredIteration

MAX_PARTICLES = 10**10
SAMPLE_SIZE = 2**16
_SAMPLE_BLOCKS = 256
_BYTES_EACH = 64  # of a particle in memory


class NoLiveParticles(ValueError):
    """The file is sound, but holds no live particle of the chosen species."""


class Chunk:
    """Rows of a species with the attributes of a `Beam`, each read when it is first used."""

    def __init__(self, reader: "ParticleReader", rows: Rows) -> None:
        self.rows, self.species = rows, reader.name
        self._reader = reader
        self._known: dict[str, Any] = {}

    def __len__(self) -> int:
        return len(self.rows)

    def __getattr__(self, name: str) -> Any:
        if name not in self._known:
            self._known[name] = self._reader.quantity(name, self)
            self._reader.require_plausible(name, self)
        return self._known[name]

    def select(self, mask: NDArray[np.bool_] | bool) -> "Chunk":
        """The rows where `mask` is true. This chunk must not be used afterwards."""
        if np.all(mask):
            return self
        picks = np.flatnonzero(mask)
        chosen = Chunk(self._reader, self.rows.select(picks))
        chosen._known = {name: v[picks] if np.ndim(v) else v for name, v in self._known.items()}
        return chosen

    def beam(self, momenta: bool, ids: bool) -> Beam:
        """All the rows, with momenta and ids if they are wanted and stored."""
        names = ["x", "y", "z", "t", "weight", *["px", "py", "pz"] * momenta, *["id"] * ids]
        return Beam(
            charge=common_value(self.charge, self.weight),
            mass=common_value(self.mass, self.weight),
            **{name: getattr(self, name) for name in names},
            species=self.species,
            at_cathode=self._reader.at_cathode,
        )


Keep = Callable[[Chunk], NDArray[np.bool_]]  # marks the particles that are wanted


class ParticleReader(ABC):
    """The live particles of one species, as recorded. `count` includes those that are not live.

    Its methods read momenta and ids only if they are wanted. `keep` is a function such as a
    `Selection`. The columns that it uses are read first, and the others only where it keeps any.
    What the records mean is up to the subclasses in `dialects`.
    """

    has_times: bool  # whether each particle may have its own time
    at_cathode: bool  # whether none has been emitted yet, so that `t` is the time of emission

    def __init__(self, records: Records, iteration: StoredIteration) -> None:
        self.records, self.name, self.count = records, records.name, records.count
        self.time, self.dt = iteration.time, iteration.dt  # s
        self._plausible: set[str] = set()
        if self.count > MAX_PARTICLES:
            raise ValueError(
                f"species {self.name!r} has {self.count:.3g} particles, "
                f"over the limit of {MAX_PARTICLES:.0e}"
            )

    @abstractmethod
    def quantity(self, name: str, chunk: Chunk) -> Any:
        """The values of an attribute of `Beam` in SI, or the mask "live" of the rows that count."""

    def require_plausible(self, name: str, chunk: Chunk) -> None:
        """Raise ValueError if the first values that are read of a quantity are absurd."""
        if name in self._plausible or not len(chunk):
            return
        if reason := implausibility(name, chunk, self.count):
            file = self.records.stored.file
            raise ValueError(f"species {self.name!r} in {file} is physically absurd: {reason}")
        self._plausible.add(name)

    def read(self, momenta: bool = True, ids: bool = False, keep: Keep | None = None) -> Beam:
        """All the particles. Raises NoLiveParticles if there is none."""
        spans = list(self._spans())
        if keep is None and spans:
            _require_memory(self.count)
            spans = [range(self.count)]
        chunks = (self._chunk([span], {}, keep) for span in spans)
        parts = [chunk.beam(momenta, ids) for chunk in chunks if chunk]
        if not parts:
            raise self.absence(keep)
        beam = Beam.join(parts) if len(parts) > 1 else parts[0]
        return beam if beam.t.flags.writeable else replace(beam, t=beam.t.copy())

    def chunks(
        self,
        momenta: bool = True,
        part: int = 0,
        parts: int = 1,
        ids: bool = False,
        keep: Keep | None = None,
    ) -> Iterator[Beam]:
        """The particles in pieces, none of them empty; with `parts`, one share of the file.

        Memory is reused: a piece is valid until the next but one.
        """
        buffers: list[Buffers] = [{}, {}]
        for span in self._spans(part, parts):
            if chunk := self._chunk([span], buffers[0], keep):
                buffers.reverse()
                yield chunk.beam(momenta, ids)

    def sample(self, momenta: bool = True, ids: bool = False, keep: Keep | None = None) -> Beam:
        """Those among `SAMPLE_SIZE` rows of a larger species, with weights that stand for all.

        The rows are blocks from the file's first particle to its last, so sorting is harmless.
        """
        size = SAMPLE_SIZE // _SAMPLE_BLOCKS
        starts = np.linspace(0, self.count - size, _SAMPLE_BLOCKS, dtype=int).tolist()
        blocks = [range(start, start + size) for start in starts]
        beam = self._chunk(blocks, {}, keep).beam(momenta, ids)
        return replace(beam, weight=beam.weight * (self.count / SAMPLE_SIZE))

    def absence(self, keep: Keep | None) -> NoLiveParticles:
        """The error for a reading that found no particle."""
        if not self.count:
            return NoLiveParticles(f"no live particle: species {self.name!r} is empty")
        if keep is not None:
            return NoLiveParticles(f"no particle of species {self.name!r} passes the selection")
        return NoLiveParticles(
            f"no live particle: the particleStatus of all {self.count} of species {self.name!r} "
            "says that they are lost"
        )

    def _spans(self, part: int = 0, parts: int = 1) -> Iterator[range]:
        starts = range(0, self.count, CHUNK_SIZE)
        for start in starts[len(starts) * part // parts : len(starts) * (part + 1) // parts]:
            yield range(start, min(start + CHUNK_SIZE, self.count))

    def _chunk(self, spans: list[range], buffers: Buffers, keep: Keep | None) -> Chunk:
        chunk = Chunk(self, Rows(self.records, spans, buffers))
        chunk = chunk.select(chunk.live)
        return chunk.select(keep(chunk)) if keep is not None and chunk else chunk


def _require_memory(count: int) -> None:
    """Unix grants more memory than it has, and kills the process later. Windows refuses at once."""
    needed = count * _BYTES_EACH
    if hasattr(os, "sysconf") and needed > os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"):
        raise ValueError(
            f"{count:.3g} particles need {needed / 1e9:.0f} GB, more memory than this machine "
            "has: select some of them, or use `axikde deposit` or BeamSeries, which read in chunks"
        )
