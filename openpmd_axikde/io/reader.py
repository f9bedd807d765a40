"""Reading one species of one iteration: whole, in chunks or as a sample."""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ..arrays import Floats
from ..beam import Beam
from .dialects import Columns, Standard
from .stored import CHUNK_SIZE, NoLiveParticles

MAX_PARTICLES = 10**10
_SAMPLE_BLOCKS = 256
_SAMPLE_BLOCK_SIZE = 256
_SAMPLE_SIZE = _SAMPLE_BLOCKS * _SAMPLE_BLOCK_SIZE
_FEWEST_SAMPLED = _SAMPLE_SIZE // 16  # live particles, for the blocks to stand for the species


class ParticleReader:
    """The live particles of one species, as recorded. `count` includes those that are not live."""

    def __init__(self, dialect: Standard) -> None:
        self._dialect = dialect
        self.name = dialect.name
        self.count = dialect.count
        self.has_momenta = dialect.has_momenta
        self.has_times = dialect.has_times  # whether each particle may have its own time
        if self.count > MAX_PARTICLES:
            raise ValueError(
                f"species {self.name!r} has {self.count:.3g} particles, "
                f"over the limit of {MAX_PARTICLES:.0e}"
            )

    @property
    def is_small(self) -> bool:
        """Whether the particles fit in one chunk, so that `sample` returns them all."""
        return self.count <= CHUNK_SIZE

    def read(self, momenta: bool = True) -> Beam:
        """All the particles. Raises NoLiveParticles if there is none."""
        needed = self.count * 8 * len(("x", "y", "z", "t", "weight", "px", "py", "pz"))
        if needed > os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"):
            raise ValueError(
                f"{self.count:.3g} particles need {needed / 1e9:.0f} GB, more memory than this "
                "machine has; `axikde deposit` and BeamSeries read in chunks"
            )
        if not self.count:
            raise NoLiveParticles(f"no live particle: species {self.name!r} is empty")
        beam = self._read([range(self.count)], momenta, {})
        if not len(beam):
            raise self._all_dead()
        return replace(beam, t=np.require(beam.t, requirements=["C", "W"]))

    def chunks(self, momenta: bool = True, part: int = 0, parts: int = 1) -> Iterator[Beam]:
        """The particles in pieces. Memory is reused: a piece is valid until the next but one.

        With `parts`, only the pieces of one contiguous share of the file.
        """
        starts = range(0, self.count, CHUNK_SIZE)
        buffers: list[dict[str, Floats]] = [{}, {}]
        for start in starts[len(starts) * part // parts : len(starts) * (part + 1) // parts]:
            span = range(start, min(start + CHUNK_SIZE, self.count))
            if piece := self._read([span], momenta, buffers[0]):
                buffers.reverse()
                yield piece

    def sample(self, momenta: bool = True) -> Beam:
        """Blocks spread evenly from the file's first particle to its last, so sorting is harmless.

        Their weights are scaled up to stand for the whole species.
        """
        if self.is_small:
            return self.read(momenta)
        last = self.count - _SAMPLE_BLOCK_SIZE
        starts = (last * block // (_SAMPLE_BLOCKS - 1) for block in range(_SAMPLE_BLOCKS))
        beam = self._read([range(at, at + _SAMPLE_BLOCK_SIZE) for at in starts], momenta, {})
        if len(beam) < _FEWEST_SAMPLED:
            return self._survivors(momenta)
        return replace(beam, weight=beam.weight * (self.count / _SAMPLE_SIZE))

    def _survivors(self, momenta: bool) -> Beam:
        """A sample from the whole file, since a few live particles may lie between the blocks."""
        live = sum(map(len, self.chunks(momenta=False)))
        if not live:
            raise self._all_dead()
        stride = math.ceil(live / _SAMPLE_SIZE)
        # Indices, unlike a slice, copy out of the buffers.
        parts = [piece.select(np.arange(0, len(piece), stride)) for piece in self.chunks(momenta)]
        beam = Beam.join(parts)
        return replace(beam, weight=beam.weight * (live / len(beam)))

    def _read(self, spans: Sequence[range], momenta: bool, buffers: dict[str, Floats]) -> Beam:
        return self._dialect.beam(Columns(self._dialect.stored, spans, buffers), momenta)

    def _all_dead(self) -> NoLiveParticles:
        return NoLiveParticles(
            f"no live particle: none of the {self.count} of species {self.name!r} has "
            "particleStatus 1, so they are lost or still in the cathode"
        )
