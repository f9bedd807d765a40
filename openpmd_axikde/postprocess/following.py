"""Following particles from one iteration to the others by their ids."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

_FIBONACCI = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ over the golden ratio
_SPARE_BITS, _MOST_BITS = 4, 28  # of the hashes: the table has 16 places an id, up to 256 MB


class WithIds:
    """Chooses the particles that have one of some ids, as a `Selection` does by conditions."""

    def __init__(self, parts: Sequence[NDArray[np.uint64]] = ()) -> None:
        self._ids = np.sort(np.concatenate([np.zeros(0, np.uint64), *parts]))
        if np.any(self._ids[1:] == self._ids[:-1]):
            raise ValueError("the ids of the selected particles repeat, so they cannot be followed")
        # A table of hashes rules out most others, at a tenth of the cost of a search.
        self._bits = min(len(self._ids).bit_length() + _SPARE_BITS, _MOST_BITS)
        self._table = np.zeros(2**self._bits, bool)
        self._table[self._hashes(self._ids)] = True

    def __len__(self) -> int:
        return len(self._ids)

    def _hashes(self, ids: NDArray[np.uint64]) -> NDArray[np.int64]:
        """Fibonacci hashing, since codes pack their ranks into some of an id's bits."""
        return (ids * _FIBONACCI >> np.uint64(64 - self._bits)).view(np.int64)

    def __call__(self, particles: Any) -> NDArray[np.bool_]:
        ids = ids_of(particles)
        chosen = self._table[self._hashes(ids)]
        likely = ids[chosen]
        found = self._ids.searchsorted(likely).clip(max=len(self._ids) - 1)
        chosen[chosen] = self._ids[found] == likely
        return chosen


def ids_of(particles: Any) -> NDArray[np.uint64]:
    if particles.id is None:
        raise ValueError(f"species {particles.species!r} has no ids to follow it by")
    return particles.id
