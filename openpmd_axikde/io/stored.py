"""Particles as a file stores them: what the backends hand to the reader."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

import numpy as np

CHUNK_SIZE = 2**18  # particles read at a time; their columns stay in the processor's cache
Loader = Callable[[Sequence[range], np.ndarray], None]  # fills an array from these index ranges


class StoredSpecies(ABC):
    """A species in an open iteration. Nothing is read from the file until it is asked for.

    A path names a record or a column, such as "weighting" or "position/x"; "" is the species.
    """

    def __init__(self, group: Any, file: str, is_standard: bool) -> None:
        self.file = file  # for messages
        self.is_standard = is_standard  # whether it claims openPMD 1, which requires a unitSI
        self._nodes = {"": group}

    def __contains__(self, path: str) -> bool:
        record, _, axis = path.partition("/")
        return record in self.members("") and (not axis or axis in self.members(record))

    def close(self) -> None:
        self._nodes.clear()

    def _node(self, path: str) -> Any:
        if not self._nodes:
            raise ValueError("the iteration has been closed")
        if path not in self._nodes:
            self._nodes[path] = self._open(self._nodes[""], path)
        return self._nodes[path]

    @abstractmethod
    def _open(self, group: Any, path: str) -> Any:
        """The library's object for a path in the species' group."""

    @abstractmethod
    def members(self, path: str) -> Collection[str]:
        """The names of the species' records, or of a record's columns."""

    @abstractmethod
    def attribute(self, name: str, path: str = "") -> Any:
        """A number or text, a list of them, or None if there is no such attribute."""

    @abstractmethod
    def shape(self, path: str) -> tuple[int, ...]:
        """Of a column."""

    @abstractmethod
    def content(self, path: str) -> float | Loader:
        """A column in the file's units; a number if it is constant."""


class StoredIteration(NamedTuple):
    """The species of an iteration by name, with its number, time and time step in seconds."""

    label: int
    time: float
    dt: float
    species: Mapping[str, StoredSpecies]


class StoredFile(Protocol):
    """A file or a stream."""

    @property
    def labels(self) -> Iterable[int]:
        """The iteration numbers in order. A stream advances as they are taken."""

    def open(self, label: int) -> AbstractContextManager[StoredIteration]: ...

    def close(self) -> None: ...
