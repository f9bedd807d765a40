"""The way from the start to each step and to each named place."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ...arrays import Floats
from ...beamline import Beamline
from ..schema import suggest
from ..tables import by_value, label
from .lattice import Lattice


class _Place(NamedTuple):
    lattice: Lattice
    start: int
    end: int


@dataclass
class ScanOptics:
    """Lines by the case-folded name of their step or place."""

    # None is a step that the table says not to use. A lattice may repeat a name.
    places: dict[str, list[_Place | None]] = field(default_factory=lambda: defaultdict(list))
    dispersion: Floats | None = None  # (4,), per δ, where the matrices start, if a table states it
    notes: list[str] = field(default_factory=list)  # what the files leave open, in sentences
    _lines: dict[str, Beamline | None] = field(default_factory=dict, init=False, repr=False)

    def add(
        self,
        lattice: Lattice,
        step: str | None,
        start: str | None = None,
        end: str | None = None,
        use: bool = True,
    ) -> None:
        """Each element is a place. With a `step`, that is one too, at `end`, and prefixes them."""
        first = lattice.row(start) if start else -1
        if lattice.dispersion is not None and self.dispersion is None:
            self.dispersion = (lattice.between(-1, first).matrix @ [*lattice.dispersion, 0, 1])[:4]
        self.notes += [note for note in lattice.notes if note not in self.notes]
        step = " ".join(map(label, filter(None, [step, lattice.step])))
        rows = [(f"{step} {name}".strip(), row) for row, name in enumerate(lattice.names) if name]
        if step:
            rows.append((step, lattice.row(end) if end else len(lattice.names) - 1))
        for name, row in rows:
            self.places[name.casefold()].append(_Place(lattice, first, row) if use else None)

    def line(self, step: str) -> Beamline | None:
        """The line to a step or a place, or None if it is not to be used."""
        if step not in self._lines:
            lines = [one and one.lattice.between(one.start, one.end) for one in self._find(step)]
            if not lines:
                raise ValueError(
                    f"the optics have no step {step}; {suggest(step, self.places)} "
                    f'(or leave it out with exclude = ["{step}"] under [cleaning])'
                )
            matrices = [np.zeros((6, 6)) if line is None else line.matrix for line in lines]
            if not np.allclose(matrices, matrices[0], rtol=1e-9, atol=1e-12):
                raise ValueError(f"the optics give {len(lines)} different matrices for step {step}")
            self._lines[step] = lines[0]
        return self._lines[step]

    def matrix(self, step: str) -> Floats | None:
        """The (6, 6) matrix to a step or a place, or None if it is not to be used."""
        line = self.line(step)
        return None if line is None else line.matrix

    def __contains__(self, step: str) -> bool:
        return bool(self._find(step))

    def _find(self, step: str) -> list[_Place | None]:
        """Failing an exact name, "0.50" finds "0.5", and "Diag:WS01" and "WS01" each other."""
        if (name := step.casefold()) in self.places:
            return self.places[name]
        words = by_value(name).split()
        return [
            place
            for other, places in self.places.items()
            if len(other.split()) == len(words)
            and all(map(_is_alike, words, by_value(other).split()))
            for place in places
        ]


def _is_alike(word: str, other: str) -> bool:
    return word == other or word.endswith(f":{other}") or other.endswith(f":{word}")
