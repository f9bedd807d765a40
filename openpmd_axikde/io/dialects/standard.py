"""The base standard and its BeamPhysics extension, with the habits of the codes that use them."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...arrays import Floats
from ...constants import c
from ...species import Species
from ..reader import Chunk, ParticleReader
from ..records import HEAD, Records, Rows, Values
from ..stored import StoredIteration
from .identity import require_agreement
from .macroparticles import MacroparticleProperties

_STATUS, _CATHODE, _ALIVE = "particleStatus", 0, 1
_TIMES = ("time", "timeOffset", "timeScraped", "stepScraped", "position/t")


class Standard(ParticleReader):
    """`particle` supplies the charge and mass that the records lack, and must agree with them."""

    def __init__(
        self, records: Records, iteration: StoredIteration, particle: Species | None
    ) -> None:
        super().__init__(records, iteration)
        self._label, self._given = iteration.label, particle
        self._macroparticles = MacroparticleProperties(records, particle)
        self._id_path = next((path for path in ("id", "particleId") if path in records), "")
        self.has_times = any(path in records for path in _TIMES)
        self.at_cathode = _STATUS in records and self._awaits_emission()

    def quantity(self, name: str, chunk: Chunk) -> Any:
        match name:
            case "x" | "y" | "z":
                return self._position(chunk, name)
            case "px" | "py" | "pz":
                return self._momentum(chunk, name[1]) if self._has_momenta else None
            case "t":
                return self._time(chunk.rows)
            case "id":
                return self._ids(chunk.rows) if self._id_path else None
            case "live":
                live = _CATHODE if self.at_cathode else _ALIVE
                return _STATUS not in self.records or chunk.rows.stored(_STATUS) == live
            case "charge" | "mass" | "weight":
                return getattr(self._macroparticles, name)(chunk)
        raise AttributeError(f"a chunk of particles has no attribute {name!r}")

    def require_given_particle(self) -> None:
        """Raise ValueError if the records contradict the particle that the user named."""
        if self._given is not None and self.count:
            head = Chunk(self, self.records.head())
            charge, mass = (self.quantity(name, head) for name in ("charge", "mass"))
            require_agreement(self._given, self.name, charge, mass)

    @cached_property
    def _has_momenta(self) -> bool:
        return all(f"momentum/{axis}" in self.records for axis in self.records.axes)

    def _position(self, chunk: Chunk, axis: str) -> Floats:
        if axis == "z" and self._z_is_delay:
            return chunk.rows.full(0.0)
        return _with_offset(chunk, "position", axis)

    def _momentum(self, chunk: Chunk, axis: str) -> Floats:
        return _with_offset(chunk, "momentum", axis)

    def _time(self, rows: Rows) -> Floats:
        time: Values = self.time
        # WarpX records when particles met a boundary; its older versions do so by the step.
        if "timeScraped" in self.records:
            time = rows.get("timeScraped")
        elif "stepScraped" in self.records:
            step = self.time / max(self._label, 1)
            time = rows.get("stepScraped") * step + rows.get("deltaTimeScraped")
        elif self.has_times:
            time = rows.get("time") + rows.get("timeOffset")
        return time if isinstance(time, np.ndarray) else np.broadcast_to(float(time), len(rows))

    def _ids(self, rows: Rows) -> NDArray[np.uint64]:
        ids = rows.stored(self._id_path, np.uint64)
        return ids if isinstance(ids, np.ndarray) else rows.full(ids).astype(np.uint64)

    @cached_property
    def _z_is_delay(self) -> bool:
        """Cheetah records a bunch at one plane, but writes c·t into z as well."""
        if "time" not in self.records or not self.count:
            return False
        z, t = map(self.records.head().get, ("position/z", "time"))
        # A short bunch at one plane far down the line has z ≈ c·t too, but no spread in z.
        spreads_agree = np.ptp(z) > c * np.ptp(t) / 2 > 0
        return bool(spreads_agree and np.allclose(z, c * t, rtol=1e-6, atol=0))

    def _awaits_emission(self) -> bool:
        """Whether some particles are in the cathode and none has left it."""
        waiting = False
        for span in (range(min(self.count, HEAD)), *self._spans()):  # the head decides as a rule
            status = Rows(self.records, [span]).stored(_STATUS)
            if np.any(status == _ALIVE):
                return False
            waiting |= bool(np.any(status == _CATHODE))
        return waiting and not self._z_is_delay  # Cheetah marks its lost particles with 0


def _with_offset(chunk: Chunk, record: str, axis: str) -> Floats:
    values, offset = (
        chunk.rows.get(f"{name}/{axis}", weight=lambda: chunk.weight)
        for name in (record, f"{record}Offset")
    )
    if isinstance(offset, np.ndarray) or offset:
        values += offset
    return chunk.rows.full(values)
