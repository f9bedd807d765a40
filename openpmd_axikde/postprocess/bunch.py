"""A species in a file as the estimators want it: at one time, perhaps centred, in chunks."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

import numpy as np

from ..beam import Beam
from ..io import ParticleReader
from .extent import GridChoice, Points, Spread
from .ranks import Ranks
from .roundness import Roundness


@dataclass(frozen=True)
class Bunch:
    """A reader's particles, drifted to `time` (s) if that is given, and moved by −`centre` (m)."""

    reader: ParticleReader
    ranks: Ranks
    time: float | None = None
    centre: tuple[float, float] = (0.0, 0.0)
    _samples: dict[bool, Beam] = field(default_factory=dict)  # as recorded, by `momenta`

    def sample(self, momenta: bool = False) -> Beam:
        """A finite sample that stands for the bunch, and is all of it if `reader.is_small`."""
        momenta |= self.time is not None or True in self._samples  # spares a second reading
        if momenta not in self._samples:
            self._samples[momenta] = self.reader.sample(momenta)
            self._samples[momenta].require_finite()
        return self._placed(self._samples[momenta])

    def chunks(self, momenta: bool = False) -> Iterator[Beam]:
        """This rank's share of the particles in pieces, each valid until the next is taken."""
        if self.reader.is_small:
            if self.ranks.rank == 0:
                yield self.sample(momenta)
            return
        momenta |= self.time is not None
        recorded = self.reader.chunks(momenta, self.ranks.rank, self.ranks.size)
        # A second thread reads the next piece while the caller works on this one.
        with ThreadPoolExecutor(1, thread_name_prefix="axikde-read") as pool:
            ahead = pool.submit(next, recorded, None)
            while piece := ahead.result():
                ahead = pool.submit(next, recorded, None)
                yield self._placed(piece)

    def _placed(self, beam: Beam) -> Beam:
        if self.time is not None:
            beam = beam.at_time(self.time)
        if any(self.centre):
            beam = replace(beam, x=beam.x - self.centre[0], y=beam.y - self.centre[1])
        return beam


def at_one_time(bunches: Sequence[Bunch]) -> list[Bunch]:
    """The bunches drifted to their mean time, stragglers apart, if their times differ at all."""
    if not any(bunch.reader.has_times for bunch in bunches):
        return list(bunches)
    samples = [bunch.sample() for bunch in bunches]
    times = np.concatenate([sample.t for sample in samples])
    spread = Spread.of(times, np.concatenate([np.abs(sample.weight) for sample in samples]))
    sums = np.zeros(3)
    for chunk in (chunk for bunch in bunches for chunk in bunch.chunks()):
        weight, delay = np.abs(chunk.weight) * spread.admits(chunk.t), chunk.t - spread.low
        sums += weight.sum(), np.sum(weight * delay), np.count_nonzero(delay)
        if not np.isfinite(sums).all():
            chunk.require_finite()
    total, moment, differing = np.sum(bunches[0].ranks.gather(sums), axis=0)
    if not differing:
        return list(bunches)
    return [replace(bunch, time=float(spread.low + moment / total)) for bunch in bunches]


def centred(bunches: Sequence[Bunch]) -> list[Bunch]:
    """The bunches about their common centroid, far outliers apart."""
    samples = [bunch.sample() for bunch in bunches]
    guess = np.median(np.hstack([(sample.x, sample.y) for sample in samples]), axis=1)
    near = [replace(bunch, centre=(guess[0], guess[1])) for bunch in bunches]
    roundness = _roundness(near, (chunk for bunch in near for chunk in bunch.chunks()))
    x, y = guess + Roundness(bunches[0].ranks.gather(roundness)).centroid
    return [replace(bunch, centre=(float(x), float(y))) for bunch in bunches]


def sampled_roundness(bunches: Sequence[Bunch]) -> Roundness:
    """The roundness of the bunches together, far outliers apart, from their samples alone."""
    return _roundness(bunches, (bunch.sample() for bunch in bunches))


def _roundness(bunches: Sequence[Bunch], pieces: Iterable[Beam]) -> Roundness:
    grid = GridChoice().fit([Points.of(bunch.sample()) for bunch in bunches], complete=False)
    roundness = Roundness()
    for piece in pieces:
        roundness.add(piece, grid)
    return roundness
