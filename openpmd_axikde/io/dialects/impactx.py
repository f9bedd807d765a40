"""Output of ImpactX's beam monitors."""

from typing import Any

import numpy as np

from ...arrays import Floats
from ...constants import c
from ...species import Species
from ..reader import Chunk, NoLiveParticles
from ..records import Records, Rows
from ..stored import StoredIteration
from .standard import Standard


class ImpactX(Standard):
    """A bunch at fixed s, in the frame that follows the reference particle: z is s."""

    def __init__(
        self, records: Records, iteration: StoredIteration, particle: Species | None
    ) -> None:
        super().__init__(records, iteration, particle)
        if "s_lost" in records or not records.number("mass_ref", default=0) > 0:
            raise NoLiveParticles(
                "no live particle: this is a file of lost particles, with no reference particle"
            )
        names = ("mass", "charge", "gamma", "beta_gamma", "s", "t")
        self._reference = {name: records.number(f"{name}_ref") for name in names}
        self.time, self.dt = self._reference["t"] / c, 0.0  # the iteration's "time" is s

    def quantity(self, name: str, chunk: Chunk) -> Any:
        return (
            self._reference[name] if name in ("charge", "mass") else super().quantity(name, chunk)
        )

    def _position(self, chunk: Chunk, axis: str) -> Floats:
        return chunk.rows.full(chunk.rows.get(f"position/{axis}", self._reference["s"]))

    def _momentum(self, chunk: Chunk, axis: str) -> Floats:
        gamma, beta_gamma = self._reference["gamma"], self._reference["beta_gamma"]
        unit = beta_gamma * self._reference["mass"] * c
        stored = chunk.rows.full(chunk.rows.get(f"momentum/{axis.replace('z', 't')}"))
        if axis != "z":
            return stored * unit
        # (p/p_ref)² = 1 − 2·pt/β + pt², which keeps its digits for slow beams.
        squared = 1 + stored * (stored - 2 * gamma / beta_gamma)
        with np.errstate(invalid="ignore"):
            return np.sqrt(squared * unit**2 - np.square(chunk.px) - np.square(chunk.py))

    def _time(self, rows: Rows) -> Floats:
        return rows.full(rows.get("position/t") / c + self.time)
