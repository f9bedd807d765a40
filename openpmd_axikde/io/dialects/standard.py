"""The base standard and its BeamPhysics extension, with the habits of the codes that use them."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...arrays import Floats
from ...constants import c
from ...species import Species
from ..chunk import Chunk
from ..columns import Buffers, Columns, Values
from ..stored import CHUNK_SIZE, StoredIteration
from .components import HEAD, Components
from .identity import require_agreement
from .macroparticles import Macroparticles
from .plausible import implausibility

_CATHODE, _ALIVE = 0, 1  # particleStatus


class Standard:
    """A species whose quantities are read in SI, chunk by chunk.

    `particle` supplies the charge and mass that the records lack, and must agree with the others.
    """

    axes = "xyz"

    def __init__(
        self, components: Components, iteration: StoredIteration, particle: Species | None
    ) -> None:
        self.components, self.name, self.count = components, components.name, components.count
        self.time, self.dt, self._label = iteration.time, iteration.dt, iteration.label
        self._given, self._macroparticles = particle, Macroparticles(components, particle)
        times = ("time", "timeOffset", "timeScraped", "stepScraped", "position/t")
        self.has_times = any(path in components.paths for path in times)
        ids = (path for path in ("id", "particleId") if path in components.paths)
        self.id_path = next(ids, None)
        self._plausible: set[str] = set()

    @cached_property
    def has_momenta(self) -> bool:
        return all(f"momentum/{axis}" in self.components.paths for axis in self.axes)

    def chunk(self, spans: list[range], buffers: Buffers) -> Chunk:
        """The rows in these index ranges."""
        return Chunk(self, Columns(self.components.get, spans, buffers))

    def read(self, quantity: str, chunk: Chunk) -> Any:
        """One attribute of a chunk. The first values of each are checked to be plausible."""
        values: Any
        if quantity in ("x", "y", "z"):
            values = self._position(chunk, quantity)
        elif quantity in ("px", "py", "pz"):
            values = self._momentum(chunk, quantity[1]) if self.has_momenta else None
        else:
            values = getattr(self, f"_{quantity}")(chunk)
        if quantity not in self._plausible and values is not None and len(chunk):
            self._require_plausible(quantity, values)
            if quantity == "weight" and np.isfinite(total := values.sum()):
                total *= np.max(np.abs(chunk.charge))
                self._require_plausible("total_charge", total * self.count / len(chunk))
            elif quantity == "pz" and isinstance(chunk.mass, float) and chunk.mass:
                self._require_plausible("beta_gamma", values[:HEAD] / (chunk.mass * c))
        return values

    def _require_plausible(self, quantity: str, values: Values) -> None:
        if reason := implausibility(quantity, values):
            self._plausible.clear()
            file = self.components.stored.file
            raise ValueError(f"species {self.name!r} in {file} is physically absurd: {reason}")
        self._plausible.add(quantity)

    # Coordinates.

    def _with_offset(self, chunk: Chunk, record: str, axis: str) -> Floats:
        values, offset = (
            chunk.columns.get(f"{name}/{axis}", weight=lambda: chunk.weight)
            for name in (record, f"{record}Offset")
        )
        if isinstance(offset, np.ndarray) or offset:
            values += offset
        return chunk.columns.full(values)

    def _position(self, chunk: Chunk, axis: str) -> Floats:
        if axis == "z" and self._z_is_delay:
            return chunk.columns.full(0.0)
        return self._with_offset(chunk, "position", axis)

    def _momentum(self, chunk: Chunk, axis: str) -> Floats:
        return self._with_offset(chunk, "momentum", axis)

    def _t(self, chunk: Chunk) -> Floats:
        get = chunk.columns.get
        if (
            "timeScraped" in self.components.paths
        ):  # WarpX's record of the particles that met a boundary
            time = get("timeScraped")
        elif (
            "stepScraped" in self.components.paths
        ):  # from before WarpX had steps of varying length
            time = get("stepScraped") * (self.time / max(self._label, 1)) + get("deltaTimeScraped")
        elif self.has_times:
            time = get("time") + get("timeOffset")
        else:
            time = self.time
        return time if isinstance(time, np.ndarray) else np.broadcast_to(float(time), len(chunk))

    @cached_property
    def _z_is_delay(self) -> bool:
        """Cheetah records a bunch at one plane, but writes c·t into z as well."""
        paths = ("position/z", "time")
        if not all((one := self.components.get(path)) and callable(one.content) for path in paths):
            return False
        z, t = map(self.components.head().get, paths)
        # A short bunch at one plane far down the line has z ≈ c·t too, but no spread in z.
        spreads_agree = np.ptp(z) > c * np.ptp(t) / 2 > 0
        return bool(spreads_agree and np.allclose(z, c * t, rtol=1e-6, atol=0))

    # Which particles count.

    def _id(self, chunk: Chunk) -> NDArray[np.uint64] | None:
        ids = chunk.columns.stored(self.id_path, np.uint64) if self.id_path else None
        return np.full(len(chunk), ids).astype(np.uint64) if isinstance(ids, float) else ids

    def _live(self, chunk: Chunk) -> NDArray[np.bool_] | None:
        if (status := chunk.columns.stored("particleStatus")) is None:
            return None
        live = np.asarray(status == (_CATHODE if self.at_cathode else _ALIVE))
        return None if live.all() else np.broadcast_to(live, len(chunk))

    @cached_property
    def at_cathode(self) -> bool:
        """Whether no particle has been emitted yet, so that `t` is the time of emission."""
        if "particleStatus" not in self.components.paths or not self.count:
            return False
        waiting = False
        starts = [0, *range(HEAD, self.count, CHUNK_SIZE)]
        for start, stop in zip(starts, [*starts[1:], self.count], strict=True):
            status = Columns(self.components.get, [range(start, stop)], {}).stored("particleStatus")
            if np.any(status == _ALIVE):
                return False
            waiting |= bool(np.any(status == _CATHODE))
            if isinstance(status, float):
                break
        return waiting and not self._z_is_delay  # Cheetah marks its lost particles with 0

    # The kind of particle, and how many a macroparticle stands for.

    def _charge(self, chunk: Chunk) -> Values:
        return self._macroparticles.charge(chunk)

    def _mass(self, chunk: Chunk) -> Values:
        return self._macroparticles.mass(chunk)

    def _weight(self, chunk: Chunk) -> Floats:
        return self._macroparticles.weight(chunk)

    def require_given_particle(self) -> None:
        """Raise ValueError if the records contradict the particle that the user named."""
        if self._given is not None and self.count:
            head = Chunk(self, self.components.head())
            require_agreement(self._given, self.name, self._charge(head), self._mass(head))
