"""The chosen particles of one species at one iteration, as a sample and in chunks."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from ..beam import Beam
from ..io import NoLiveParticles, ParticleReader
from ..io.reader import SAMPLE_SIZE, Keep
from ..io.stored import CHUNK_SIZE
from ..ranks import Ranks

_FEWEST_SAMPLED = 2**12  # chosen particles, for a reader's sample to stand for them all
_MOST_HELD = 2 * CHUNK_SIZE  # chosen particles that stay in memory, to spare a second reading


@dataclass(frozen=True)
class Population:
    """Particles that are drifted to `time` (s) or `plane` (m), if given, and moved by −`centre`."""

    recorded: Beam  # all the particles, or with `read` a sample whose weights stand for all
    count: int  # of macroparticles; an estimate where there is `read`
    read: Callable[[], Iterable[Beam]] | None = None  # this rank's share
    ranks: Ranks = field(default_factory=Ranks)
    time: float | None = None
    plane: float | None = None
    centre: tuple[float, float] = (0.0, 0.0)

    @classmethod
    def of_beam(cls, beam: Beam, ranks: Ranks) -> "Population":
        """A beam that every rank holds."""
        if not len(beam):
            raise NoLiveParticles(f"no particle of species {beam.species!r} is selected")
        if len(beam) <= CHUNK_SIZE:
            beam.require_finite()
            return cls(beam, len(beam), None, ranks)
        sample = _thinned(beam, SAMPLE_SIZE / len(beam))
        pieces = beam.split(CHUNK_SIZE)[ranks.rank :: ranks.size]
        return cls(sample, len(beam), lambda: pieces, ranks)

    @classmethod
    def of_reader(
        cls, reader: ParticleReader, momenta: bool, ids: bool, keep: Keep | None, ranks: Ranks
    ) -> "Population":
        """The particles in a file. A small file or a sparse selection is read here, and held."""
        momenta |= reader.has_times  # for a drift
        if reader.count <= CHUNK_SIZE:
            return cls.of_beam(reader.read(momenta, ids, keep), ranks)
        read = partial(reader.chunks, momenta, ranks.rank, ranks.size, ids, keep)
        sample = reader.sample(momenta, ids, keep)
        count = reader.count * len(sample) // SAMPLE_SIZE
        if len(sample) < _FEWEST_SAMPLED:
            shares = ranks.gather(_collect(read()))
            if not (count := sum(seen for _, seen in shares)):
                raise reader.absence(keep)
            sample = Beam.join([piece for held, _ in shares for piece in held])
            if len(sample) == count:
                return cls.of_beam(sample, ranks)
        sample.require_finite()
        return cls(sample, count, lambda: _read_ahead(read()), ranks)

    @property
    def name(self) -> str:
        return self.recorded.species

    @property
    def complete(self) -> bool:
        """Whether `sample` is all of the particles."""
        return self.read is None

    @cached_property
    def sample(self) -> Beam:
        """Finite particles that stand for all."""
        return self._placed(self.recorded)

    def chunks(self) -> Iterator[Beam]:
        """This rank's share of the particles in pieces, each valid until the next is taken."""
        if self.read is not None:
            yield from map(self._placed, self.read())
        elif self.ranks.rank == 0:
            yield self.sample

    def _placed(self, beam: Beam) -> Beam:
        if self.time is not None:
            beam = beam.at_time(self.time)
        if self.plane is not None:
            beam = beam.at_z(self.plane)
        if any(self.centre):
            beam = replace(beam, x=beam.x - self.centre[0], y=beam.y - self.centre[1])
        return beam


def _read_ahead(pieces: Iterator[Beam]) -> Iterator[Beam]:
    """A second thread reads the next piece while the caller works on this one."""
    with ThreadPoolExecutor(1, thread_name_prefix="axikde-read") as pool:
        ahead = pool.submit(next, pieces, None)
        while piece := ahead.result():
            ahead = pool.submit(next, pieces, None)
            yield piece


def _thinned(beam: Beam, share: float) -> Beam:
    """A copy of a random share, which no order in the file can alias, with the weight of all."""
    picks = np.arange(len(beam))
    if share < 1:
        count = max(round(share * len(beam)), 1)
        offsets = np.random.default_rng(0).random(count)
        picks = ((np.arange(count) + offsets) * (len(beam) / count)).astype(np.intp)
    part = beam.select(picks)
    return replace(part, weight=part.weight * (len(beam) / len(part)))


def _collect(pieces: Iterable[Beam]) -> tuple[list[Beam], int]:
    """Copies of the pieces, thinned if there are too many particles, and the number seen."""
    held: list[Beam] = []
    seen, share = 0, 1.0
    for piece in pieces:
        seen += len(piece)
        held.append(_thinned(piece, share))
        if seen * share > _MOST_HELD:
            held, share = [_thinned(each, 1 / 4) for each in held], share / 4
    return held, seen
