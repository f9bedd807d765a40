"""Particles as a file stores them: what the backends hand to the dialects."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

import numpy as np

CHUNK_SIZE = 2**18  # particles read at a time; their columns stay in the processor's cache
Loader = Callable[[Sequence[range], np.ndarray], None]  # fills an array from these index ranges

# The records that some dialect uses. The backends skip all others.
RECORDS = frozenset(
    {
        *("position", "positionOffset", "momentum", "momentumOffset", "time", "timeOffset"),
        *("weighting", "weight", "charge", "mass", "chargeState", "ionizationLevel"),
        *("particleStatus", "id", "particleId", "s_lost"),
        *("timeScraped", "stepScraped", "deltaTimeScraped"),
    }
)


class NoLiveParticles(ValueError):
    """The file is sound, but holds no live particle of the chosen species."""


class StoredSpecies(Protocol):
    """A species in an open iteration. Nothing is read from the file until it is asked for."""

    file: str  # for messages
    is_standard: bool  # whether it claims openPMD 1, which requires a unitSI

    @property
    def paths(self) -> Collection[str]:
        """Those of its columns, such as "position/x" and "weighting"."""

    def shape(self, path: str) -> tuple[int, ...]: ...

    def content(self, path: str) -> float | Loader:
        """A column in the file's units; a number if it is constant."""

    def attribute(self, name: str, path: str = "") -> Any:
        """An attribute of the species, or of a record or column: a value, a list or None."""


class StoredIteration(NamedTuple):
    """The species of an iteration by name, with its number, time and time step in seconds."""

    label: int
    time: float
    dt: float
    species: Mapping[str, StoredSpecies]


class Source(Protocol):
    """A file, a set of files or a stream."""

    @property
    def labels(self) -> Iterable[int]:
        """The iteration numbers in order. A stream advances as they are taken."""

    def open(self, label: int) -> AbstractContextManager[StoredIteration]: ...

    def close(self) -> None: ...
