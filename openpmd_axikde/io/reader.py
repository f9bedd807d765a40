"""Reading one species of one iteration: whole, in chunks or as a sample."""

import math
import os
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ..beam import Beam
from .chunk import Chunk, common_value
from .columns import Buffers
from .dialects import Standard
from .stored import CHUNK_SIZE, NoLiveParticles

Keep = Callable[[Chunk], NDArray[np.bool_]]  # marks the particles that are wanted

MAX_PARTICLES = 10**10
_BYTES_EACH = 64  # of a particle in memory
_SAMPLE_BLOCKS = 256
_SAMPLE_BLOCK_SIZE = 256
_SAMPLE_SIZE = _SAMPLE_BLOCKS * _SAMPLE_BLOCK_SIZE
_FEWEST_SAMPLED = _SAMPLE_SIZE // 16  # live particles, for the blocks to stand for the species


class ParticleReader:
    """The live particles of one species, as recorded. `count` includes those that are not live.

    Its methods read momenta and ids only if they are wanted. `keep` is a function such as a
    `Selection`. The columns that it uses are read first, and the others only where it keeps any.
    """

    def __init__(self, dialect: Standard) -> None:
        self._dialect = dialect
        self.name = dialect.name
        self.count = dialect.count
        self.time, self.dt = dialect.time, dialect.dt  # s, of the iteration
        self.has_times = dialect.has_times  # whether each particle may have its own time
        self.has_ids = dialect.id_path is not None
        if self.count > MAX_PARTICLES:
            raise ValueError(
                f"species {self.name!r} has {self.count:.3g} particles, "
                f"over the limit of {MAX_PARTICLES:.0e}"
            )

    @property
    def has_momenta(self) -> bool:
        """Whether the file holds all three components of the momentum."""
        return self._dialect.has_momenta

    @property
    def at_cathode(self) -> bool:
        """Whether this is a cathode distribution, in which t is each particle's emission time."""
        return self._dialect.at_cathode

    @property
    def is_small(self) -> bool:
        """Whether the particles fit in one chunk, so that `sample` returns them all."""
        return self.count <= CHUNK_SIZE

    def read(self, momenta: bool = True, ids: bool = False, keep: Keep | None = None) -> Beam:
        """All the particles. Raises NoLiveParticles if there is none."""
        if keep is None:
            _require_memory(self.count)
            beam = self._read([range(self.count)], momenta, ids, None)
        else:
            spans = self._spans(0, 1)
            parts = [part for span in spans if (part := self._read([span], momenta, ids, keep))]
            if not parts:
                raise NoLiveParticles(f"no particle of species {self.name!r} passes the selection")
            beam = joined(parts)
        if not len(beam):
            raise self._all_dead()
        return replace(beam, t=np.require(beam.t, requirements=["C", "W"]))

    def views(self, part: int = 0, parts: int = 1) -> Iterator[Chunk]:
        """All rows, live or not, in pieces that read each column when it is first used.

        Memory is reused: a piece is valid until the next but one. With `parts`, only the pieces of
        one contiguous share of the file.
        """
        buffers: list[Buffers] = [{}, {}]
        for span in self._spans(part, parts):
            buffers.reverse()
            yield self._dialect.chunk([span], buffers[0])

    def chunks(
        self,
        momenta: bool = True,
        part: int = 0,
        parts: int = 1,
        ids: bool = False,
        keep: Keep | None = None,
    ) -> Iterator[Beam]:
        """The particles in pieces, none of them empty. They are valid and shared as `views` are."""
        buffers: list[Buffers] = [{}, {}]
        for span in self._spans(part, parts):
            if chunk := _wanted(self._dialect.chunk([span], buffers[0]), keep):
                buffers.reverse()
                yield chunk.beam(momenta, ids)

    def sample(self, momenta: bool = True, ids: bool = False, keep: Keep | None = None) -> Beam:
        """Blocks spread evenly from the file's first particle to its last, so sorting is harmless.

        Their weights are scaled up to stand for the whole species. With `keep`, the sample may be
        empty although some particles pass.
        """
        if self.is_small:
            beam = self._read([range(self.count)], momenta, ids, keep)
            if keep is None and not len(beam):
                raise self._all_dead()
            return beam
        last = self.count - _SAMPLE_BLOCK_SIZE
        starts = (last * block // (_SAMPLE_BLOCKS - 1) for block in range(_SAMPLE_BLOCKS))
        beam = self._read([range(at, at + _SAMPLE_BLOCK_SIZE) for at in starts], momenta, ids, keep)
        if keep is None and len(beam) < _FEWEST_SAMPLED:
            return self._survivors(momenta, ids)
        return replace(beam, weight=beam.weight * (self.count / _SAMPLE_SIZE))

    def _survivors(self, momenta: bool, ids: bool) -> Beam:
        """A sample from the whole file, since a few live particles may lie between the blocks."""
        live = sum(len(view.select(view.live)) for view in self.views())
        if not live:
            raise self._all_dead()
        stride = math.ceil(live / _SAMPLE_SIZE)
        pieces = self.chunks(momenta, ids=ids)
        # Indices, unlike a slice, copy out of the buffers.
        beam = joined([piece.select(np.arange(0, len(piece), stride)) for piece in pieces])
        return replace(beam, weight=beam.weight * (live / len(beam)))

    def _spans(self, part: int, parts: int) -> Iterator[range]:
        starts = range(0, self.count, CHUNK_SIZE)
        for start in starts[len(starts) * part // parts : len(starts) * (part + 1) // parts]:
            yield range(start, min(start + CHUNK_SIZE, self.count))

    def _read(self, spans: list[range], momenta: bool, ids: bool, keep: Keep | None) -> Beam:
        if not self.count:
            raise NoLiveParticles(f"no live particle: species {self.name!r} is empty")
        return _wanted(self._dialect.chunk(spans, {}), keep).beam(momenta, ids)

    def _all_dead(self) -> NoLiveParticles:
        return NoLiveParticles(
            f"no live particle: the particleStatus of all {self.count} of species {self.name!r} "
            "says that they are lost"
        )


def _wanted(chunk: Chunk, keep: Keep | None) -> Chunk:
    chunk = chunk.select(chunk.live)
    return chunk.select(keep(chunk)) if keep is not None and len(chunk) else chunk


def joined(parts: list[Beam]) -> Beam:
    """The pieces as one beam, with one charge and one mass if all share them."""
    if len(parts) == 1:
        return parts[0]
    beam = Beam.join(parts)
    charge, mass = (common_value(np.asarray(one), beam.weight) for one in (beam.charge, beam.mass))
    return replace(beam, charge=charge, mass=mass)


def _require_memory(count: int) -> None:
    """Unix grants more memory than it has, and kills the process later. Windows refuses at once."""
    needed = count * _BYTES_EACH
    if hasattr(os, "sysconf") and needed > os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"):
        raise ValueError(
            f"{count:.3g} particles need {needed / 1e9:.0f} GB, more memory than this machine "
            "has: select some of them, or use `axikde deposit` or BeamSeries, which read in chunks"
        )
