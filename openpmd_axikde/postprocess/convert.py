"""Rewriting a beam for a simulation code, in chunks."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

from ..beam import Particles
from ..io import OutputGuard, write_pieces
from ..io.paths import with_iteration
from ..plot.panels import Picture
from ..plot.prefixes import quantity
from .frames import Job, run
from .info import info
from .inputs import Choice, Input, Snapshot
from .results import PathLike, Result


@dataclass(frozen=True, eq=False, repr=False)
class Converted(Result):
    """A beam that has been written."""

    path: Path
    count: int  # macroparticles
    charge: float  # C

    def lines(self) -> Iterator[str]:
        yield f"Wrote {self.count} particles, {quantity(self.charge, 'C')}, to {self.path}"

    def __repr__(self) -> str:
        return next(self.lines())

    def picture(self) -> Picture:
        return info(self.path).picture()

    def write(self, path: PathLike, code: str = "openpmd") -> None:
        """Write the same beam once more, perhaps for another code."""
        convert(self.path, path, code)


def convert(
    particles: Particles, path: PathLike, code: str = "openpmd", **choice: Unpack[Choice]
) -> Converted:
    """Write one species as `write_beam` does, without holding it in memory: `axikde convert`.

    It takes what `as_beam` takes and the keywords of `Choice`.
    """
    source, target = Input(particles, choice), with_iteration(Path(path).expanduser(), 0)
    if source.is_series:
        raise ValueError("a beam file holds one iteration: choose one")

    def write(snapshot: Snapshot) -> Converted:
        if len(snapshot.populations) > 1:
            names = " or ".join(snapshot.origin.species)
            raise ValueError(f"a beam file holds one species: {names}")
        OutputGuard(snapshot.origin.files).check_openpmd(target)
        attributes = {"source": Path(source.path).name} if source.path else {}
        beam = write_pieces(snapshot.populations[0].chunks, target, code, attributes)
        return Converted(snapshot.origin, target, beam.count, beam.charge * beam.weight)

    return run(source, Job(Converted, write, momenta=True, ids=True))
