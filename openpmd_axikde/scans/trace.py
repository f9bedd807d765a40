"""Measurements as they come from a file."""

from dataclasses import dataclass

from ..arrays import Floats


@dataclass(frozen=True, kw_only=True, eq=False)
class Shot:
    """Which measurement this is."""

    step: str
    plane: str  # x, y, u or screen
    shot: str | None = None

    @property
    def name(self) -> str:
        return f"{self.step} {self.plane}" + (f" shot {self.shot}" if self.shot else "")


@dataclass(frozen=True, kw_only=True, eq=False)
class Trace(Shot):
    """One shot of one wire. NaN marks a missing sample."""

    position: Floats  # m, (n,), in any order
    signal: Floats  # any unit, (n,)
    error: Floats | None = None  # 1σ, in the unit of the signal, (n,)
    # Actuator travel per unit of position, if the wires of a step are known to share a fork.
    travel_scale: float | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class Image(Shot):
    """One shot of a screen."""

    plane: str = "screen"
    counts: Floats  # (nx, ny), with x and y increasing along the axes
    pixel: tuple[float, float]  # m
    background: Floats | None = None  # (nx, ny), the mean of the frames without beam
    saturation: float | None = None  # the count at which pixels clip, if it is stated
