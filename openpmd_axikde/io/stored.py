"""Particles as a file stores them: what the backends hand to the dialects."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol

from ..arrays import Floats

CHUNK_SIZE = 2**18  # particles read at a time; their columns stay in the processor's cache
Loader = Callable[[Sequence[range], Floats], None]  # fills an array from these index ranges

# The records and species attributes that some dialect uses. The backends skip all others.
RECORDS = frozenset(
    {
        *("position", "positionOffset", "momentum", "momentumOffset", "time", "timeOffset"),
        *("weighting", "weight", "charge", "mass", "ionizationLevel", "particleStatus", "s_lost"),
    }
)
ATTRIBUTES = frozenset(
    {
        *("speciesType", "totalCharge", "chargeUnitSI"),
        *("charge_ref", "mass_ref", "gamma_ref", "beta_gamma_ref", "s_ref", "t_ref"),
    }
)


class NoLiveParticles(ValueError):
    """The file is sound, but holds no live particle of the chosen species."""


@dataclass(frozen=True)
class Component:
    """One column of a species, such as position/x."""

    shape: tuple[int, ...]
    unit: float  # unitSI
    weighting_power: float  # the power of the weighting that the stored values include
    content: float | Loader  # a number for a constant component


@dataclass(frozen=True)
class StoredSpecies:
    """The columns of a species by path, and its attributes."""

    components: dict[str, Component]
    attributes: dict[str, Any]


@dataclass(frozen=True)
class StoredIteration:
    """The species of an iteration by name, with its time and time step in seconds."""

    time: float
    dt: float
    species: dict[str, StoredSpecies]


class Source(Protocol):
    """A file, a set of files or a stream."""

    @property
    def labels(self) -> Iterable[int]:
        """The iteration numbers in order. A stream advances as they are taken."""

    def open(self, label: int) -> AbstractContextManager[StoredIteration]: ...

    def close(self) -> None: ...
