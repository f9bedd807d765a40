"""Splitting a beam into bunches that each get a mesh of their own."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats, plain
from ..deposition.schemes import Scheme
from .bunch import ANY_ENERGY, Bunch
from .energy import EnergyBins
from .search import SAMPLE, refit, sample, seek

_SHAPELESS = 4  # so few particles lie on a line or near a plane, and are taken as round blobs
_SURELY_DRIFTING = 3.0  # standard errors of the mean transverse momentum


@dataclass(frozen=True)
class Options:
    """The checked options of `SpaceCharge`, and the precision of its meshes."""

    pipe_radius: float | None
    cathode_z: float | None
    coasting_length: float | None
    scheme: Scheme | None
    mesh: tuple[int, int] | None
    modes: int | None
    energy_bins: int | None
    dtype: type = np.float32


@dataclass(frozen=True, eq=False)
class Macroparticles:
    """Particles of one kind. Their columns are in SI, and `plain`."""

    positions: tuple[Floats, ...]
    momenta: tuple[Floats, ...]  # of one real particle, as are the charge and m·c
    weight: Floats
    charge: float
    mc: float
    indices: NDArray[np.intp] | None = None  # in the whole beam, if they are a part of it

    @property
    def columns(self) -> list[Floats]:
        """x, y, z, pz and weight: all that a source's density depends on."""
        return [*self.positions, self.momenta[2], self.weight]

    def part(self, shares: Floats) -> "Macroparticles":
        """These shares of the weights, (n,), without the particles that then have none."""
        kept = np.flatnonzero(shares * self.weight)
        return replace(
            self,
            positions=tuple(plain(column[kept]) for column in self.positions),
            momenta=tuple(plain(column[kept]) for column in self.momenta),
            weight=plain(self.weight[kept] * shares[kept]),
            indices=kept if self.indices is None else self.indices[kept],
        )


@dataclass(frozen=True, eq=False)
class Group:
    """Some particles, and the densest bunch among them."""

    particles: Macroparticles
    bunch: Bunch
    bins: EnergyBins
    drift: tuple[float, float]  # the bunch's mean px/mc and py/mc
    typical_weight: float

    def u(self, energy_bin: int) -> tuple[float, float, float]:
        """p/mc of an energy bin."""
        uz = self.bunch.u if len(self.bins.u) == 1 else float(self.bins.u[energy_bin])
        return *self.drift, uz

    def membership(self) -> Floats:
        """How much each particle belongs to the bunch, from 0 to 1, (n,)."""
        return self.bunch.membership(self.particles.columns, self.particles.mc)


def densest_group(
    particles: Macroparticles, options: Options, parent: Bunch | None, whole: bool
) -> Group | None:
    """The densest bunch, or with `whole` all as one; None if there is no charge to make a field.

    `parent` is the bunch that left these particles over, if any.
    """
    columns = [*particles.positions, *particles.momenta, particles.weight]
    x, y, z, px, py, pz, weight = sample(columns, SAMPLE)
    if not weight.any():
        return None
    mc, count = particles.mc, len(particles.weight)
    upright = options.cathode_z is not None  # the image needs the mesh square to the cathode
    if options.energy_bins == 1:  # then energy does not split the beam either
        bunch = seek([x, y, z, plain(0 * pz + pz.mean()), weight], mc, upright, whole)
        bunch.u_limits = ANY_ENERGY
    else:
        bunch = seek([x, y, z, pz, weight], mc, upright, whole)
    bunch = refit(bunch, particles.columns, mc)
    if parent is not None:
        # A few strays have no shape of their own, so they borrow that of the bunch that they left.
        bunch = replace(bunch, covariance=bunch.covariance + parent.covariance / count**3)
    elif count <= _SHAPELESS:
        blob = np.trace(bunch.covariance) / count**2 * np.eye(3)
        bunch = replace(bunch, covariance=bunch.covariance + blob)
    if not bunch.sizes[0]:
        if np.count_nonzero(particles.weight) == 1:
            return None
        raise ValueError(
            "the beam has no transverse size, so its own field is infinite: all of its charge has "
            "the same x and y"
        )
    members = np.abs(weight) * bunch.membership([x, y, z, pz], mc)
    bins = EnergyBins.fit(pz / mc, members, options.energy_bins)
    shares = members / members.sum()
    drift = _mean_beyond_noise(px / mc, shares), _mean_beyond_noise(py / mc, shares)
    return Group(particles, bunch, bins, drift, float(shares @ members))


def _mean_beyond_noise(values: Floats, shares: Floats) -> float:
    """The mean of a sample, shrunk to zero where it is within a few standard errors of that."""
    mean = float(shares @ values)
    deviations = shares * (values - mean)
    noise = _SURELY_DRIFTING**2 * float(deviations @ deviations)
    return mean - noise / mean if mean * mean > noise else 0.0
