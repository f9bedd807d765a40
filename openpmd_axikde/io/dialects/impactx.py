"""Output of ImpactX's beam monitors."""

import numpy as np

from ...arrays import Floats
from ...constants import c
from ...species import Species
from ..chunk import Chunk
from ..columns import Values
from ..stored import NoLiveParticles, StoredIteration
from .components import Components
from .standard import Standard


class ImpactX(Standard):
    """A bunch at fixed s, in the frame that follows the reference particle: z is s."""

    axes = "xyt"

    def __init__(
        self, components: Components, iteration: StoredIteration, particle: Species | None
    ) -> None:
        super().__init__(components, iteration, particle)
        if "s_lost" in components.paths or not components.number("mass_ref", default=0) > 0:
            raise NoLiveParticles(
                "no live particle: this is a file of lost particles, with no reference particle"
            )
        names = ("mass", "charge", "gamma", "beta_gamma", "s", "t")
        self._reference = {name: components.number(f"{name}_ref") for name in names}
        self.time, self.dt = self._reference["t"] / c, 0.0  # the iteration's "time" is s

    def _position(self, chunk: Chunk, axis: str) -> Floats:
        return chunk.columns.full(chunk.columns.get(f"position/{axis}", self._reference["s"]))

    def _momentum(self, chunk: Chunk, axis: str) -> Floats:
        gamma, beta_gamma = self._reference["gamma"], self._reference["beta_gamma"]
        unit = beta_gamma * self._reference["mass"] * c
        stored = chunk.columns.full(chunk.columns.get(f"momentum/{axis.replace('z', 't')}"))
        if axis != "z":
            return stored * unit
        # (p/p_ref)² = 1 − 2·pt/β + pt², which keeps its digits for slow beams.
        squared = 1 + stored * (stored - 2 * gamma / beta_gamma)
        with np.errstate(invalid="ignore"):
            return np.sqrt(squared * unit**2 - np.square(chunk.px) - np.square(chunk.py))  # type: ignore[arg-type]

    def _t(self, chunk: Chunk) -> Floats:
        return chunk.columns.full(chunk.columns.get("position/t") / c + self.time)

    def _charge(self, chunk: Chunk) -> Values:
        return self._reference["charge"]

    def _mass(self, chunk: Chunk) -> Values:
        return self._reference["mass"]
