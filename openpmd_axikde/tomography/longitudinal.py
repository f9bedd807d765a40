"""The longitudinal plane that a transverse scan does not measure, and the 6D beam made with it."""

import math
from dataclasses import dataclass, fields
from numbers import Real

import numpy as np
from scipy import constants

from ..arrays import Floats
from ..beam import Beam
from ..species import Species, find_species

# Each shape draws numbers of mean 0 and variance 1.
SHAPES = {
    "gaussian": lambda rng, count: rng.standard_normal(count),
    "uniform": lambda rng, count: math.sqrt(3) * rng.uniform(-1, 1, count),
    "parabolic": lambda rng, count: math.sqrt(5) * (2 * rng.beta(2, 2, count) - 1),
}


@dataclass(frozen=True, kw_only=True)
class Longitudinal:
    """A stated longitudinal plane, and the dispersion where the matrices start.

    - sigma_z: m, the rms length in the laboratory. The head is at z > 0.
    - sigma_delta: the rms of δ = Δp/p, chirp included.
    - chirp: dδ/dz in 1/m. The rest of δ is Gaussian.
    - shape: of the line density, "gaussian", "uniform" or "parabolic".
    - dispersion_x, dispersion_y: m per Δp/p.
    - dispersion_xp, dispersion_yp: their slopes, rad per Δp/p.
    """

    sigma_z: float
    sigma_delta: float
    chirp: float = 0.0
    shape: str = "gaussian"
    dispersion_x: float = 0.0
    dispersion_xp: float = 0.0
    dispersion_y: float = 0.0
    dispersion_yp: float = 0.0

    def __post_init__(self) -> None:
        for name in (field.name for field in fields(self) if field.name != "shape"):
            value = getattr(self, name)
            if not isinstance(value, Real) or not math.isfinite(value):
                raise ValueError(f"{name} must be a finite number in SI units, not {value!r}")
            object.__setattr__(self, name, float(value))
        if self.sigma_z < 0:
            raise ValueError(f"sigma_z must not be negative, but is {self.sigma_z} m")
        if not 0 <= self.sigma_delta <= 0.15:
            raise ValueError(f"sigma_delta is Δp/p, from 0 to 0.15, not {self.sigma_delta}")
        if abs(self.chirp) * self.sigma_z > self.sigma_delta * (1 + 1e-9):
            raise ValueError(
                f"the chirp alone spreads δ by {abs(self.chirp) * self.sigma_z:.3g}, but "
                f"sigma_delta, which includes it, is {self.sigma_delta:.3g}"
            )
        if self.shape not in SHAPES:
            raise ValueError(f"shape must be one of {', '.join(SHAPES)}, not {self.shape!r}")

    @property
    def dispersion(self) -> Floats:
        """(D_x, D_x′, D_y, D_y′)."""
        return np.array(
            [self.dispersion_x, self.dispersion_xp, self.dispersion_y, self.dispersion_yp]
        )

    @property
    def _factor(self) -> Floats:
        """(x, x′, y, y′, z, δ) from two independent numbers of variance 1, (6, 2)."""
        correlated = self.chirp * self.sigma_z
        delta = [correlated, math.sqrt(max(self.sigma_delta**2 - correlated**2, 0))]
        return np.vstack([np.outer(self.dispersion, delta), [self.sigma_z, 0], delta])

    def spread(self, rows: Floats) -> Floats:
        """The rms that this plane adds to each coordinate rows·x, m. `rows` is (k, 6)."""
        return np.linalg.norm(rows @ self._factor, axis=1)

    def covariance(self, betatron: Floats) -> Floats:
        """The 6D covariance of a beam with this plane and the (4, 4) `betatron` covariance."""
        return np.pad(betatron, (0, 2)) + self._factor @ self._factor.T

    def extend(self, betatron: Floats, rng: np.random.Generator) -> Floats:
        """6D coordinates from 4D betatron coordinates, (n, 4)."""
        count = len(betatron)
        points = np.c_[SHAPES[self.shape](rng, count), rng.standard_normal(count)] @ self._factor.T
        points[:, :4] += betatron
        return points


def make_beam(points: Floats, species: str | Species, energy: float, charge: float) -> Beam:
    """The snapshot at t = 0 of particles whose (x, x′, y, y′, z, δ) are known at one plane."""
    name, particle_charge, mass = find_species(species) if isinstance(species, str) else species
    if not isinstance(energy, Real) or not 1 <= energy < math.inf:
        raise ValueError(f"energy is the kinetic energy in eV, at least 1, not {energy!r}")
    if not isinstance(charge, Real) or not 0 < abs(charge) < math.inf:
        raise ValueError(f"charge must be a finite number of coulombs other than 0, not {charge!r}")
    if not particle_charge or (charge < 0 and particle_charge > 0):
        raise ValueError(f"a bunch of {name} cannot carry a charge of {charge} C")
    x, xp, y, yp, z, delta = points.T
    if delta.min() <= -1:
        raise ValueError(f"δ = Δp/p reaches {delta.min():.3g}, and no momentum is left at −1")
    kinetic = energy * constants.e / constants.c
    momentum = math.sqrt(kinetic * (kinetic + 2 * mass * constants.c))
    pz = momentum * (1 + delta) / np.sqrt(1 + xp**2 + yp**2)
    return Beam(
        x=x + xp * z,
        y=y + yp * z,
        z=z.copy(),
        t=np.zeros(len(z)),
        weight=np.full(len(z), abs(charge / particle_charge) / len(z)),
        px=xp * pz,
        py=yp * pz,
        pz=pz,
        charge=particle_charge,
        mass=mass,
        species=name,
    )
