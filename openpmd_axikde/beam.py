"""A bunch of macroparticles of one species."""

from dataclasses import dataclass

from .arrays import Floats


@dataclass(frozen=True, kw_only=True, eq=False)
class Beam:
    """Macroparticles of one species, in SI. Every array has shape (n,)."""

    x: Floats  # m
    y: Floats  # m
    z: Floats  # m
    t: Floats  # s
    weight: Floats  # real particles a macroparticle
    px: Floats | None = None  # kg·m/s of one real particle
    py: Floats | None = None
    pz: Floats | None = None
    charge: float  # C of one real particle, signed
    mass: float  # kg of one real particle
    species: str = "beam"

    @property
    def q(self) -> Floats:
        """The charge of each macroparticle, C, (n,)."""
        return self.charge * self.weight

    @property
    def total_charge(self) -> float:
        """The signed charge of the bunch, C."""
        return float(self.charge * self.weight.sum())
