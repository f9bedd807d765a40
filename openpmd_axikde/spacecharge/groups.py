"""Splitting a beam into bunches that each get a mesh of their own."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats, plain
from ..deposition.modes import fade_in
from ..deposition.schemes import Scheme
from .bunch import Bunch
from .energy import EnergyBins
from .search import SAMPLE, refit, sample, seek

MAX_GROUPS = 256  # the last one takes all that is left
# What a bunch leaves over fades in as a further bunch from this many particles (and this share of
# them, which Gaussian tails stay below), or from this share of the charge.
_FEWEST_LEFT, _TAIL_SHARE, _LEAST_CHARGE = 16, 1e-5, 1e-3
_SHAPELESS = 4  # so few particles lie on a line or near a plane, and are taken as round blobs


class Particles(NamedTuple):
    """Contiguous float64 columns in SI, and the charge and m·c of one real particle."""

    x: Floats
    y: Floats
    z: Floats
    px: Floats
    py: Floats
    pz: Floats
    weight: Floats
    charge: float
    mc: float


@dataclass(frozen=True)
class Settings:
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
class Group:
    """The densest bunch among some of the particles."""

    particles: Particles  # those that earlier groups left over, with the weight that they left
    indices: NDArray[np.intp] | slice  # theirs in the whole beam
    bunch: Bunch
    bins: EnergyBins
    drift: tuple[float, float]  # the bunch's mean px/mc and py/mc
    typical_weight: float

    @property
    def columns(self) -> list[Floats]:
        """x, y, z, pz and weight."""
        return [*self.particles[:3], self.particles.pz, self.particles.weight]

    def u(self, index: int) -> tuple[float, float, float]:
        """p/mc of an energy bin."""
        return *self.drift, self.bunch.u if len(self.bins.u) == 1 else float(self.bins.u[index])


def first_group(particles: Particles, settings: Settings) -> Group | None:
    """The densest bunch of the beam, or None if there is no charge to make a field."""
    return _group(particles, slice(None), settings, None, whole=False)


def next_group(
    group: Group, left: Floats, beam: Particles, settings: Settings, whole: bool
) -> Group | None:
    """The densest bunch of what `group` leaves over, if that matters; with `whole`, all of it.

    `left` holds the count and the |weight| left over, and the |weight| of the whole beam.
    """
    needed = max(
        left[0] / (_FEWEST_LEFT + _TAIL_SHARE * len(beam.x)), left[1] / (_LEAST_CHARGE * left[2])
    )
    if needed <= 1:
        return None
    before = group.particles
    weight = before.weight - group.bunch.member_weights(group.columns, before.mc)
    kept = np.flatnonzero(weight)
    columns = (*(column[kept] for column in before[:6]), weight[kept] * fade_in(needed, 1))
    particles = Particles._make([*map(plain, columns), *before[7:]])
    indices = kept if isinstance(group.indices, slice) else group.indices[kept]
    return _group(particles, indices, settings, group.bunch, whole)


def _group(
    particles: Particles,
    indices: NDArray[np.intp] | slice,
    settings: Settings,
    parent: Bunch | None,
    whole: bool,
) -> Group | None:
    x, y, z, px, py, pz, weight = sample(list(particles[:7]), SAMPLE)
    if not weight.any():
        return None
    mc = particles.mc
    upright = settings.cathode_z is not None  # the image needs the mesh square to the cathode
    if settings.energy_bins == 1:  # then energy does not split the beam either
        bunch = seek([x, y, z, plain(0 * pz + pz.mean()), weight], mc, upright, whole)
        bunch = replace(bunch, u_limits=Bunch.u_limits)
    else:
        bunch = seek([x, y, z, pz, weight], mc, upright, whole)
    bunch = refit(bunch, [*particles[:3], particles.pz, particles.weight], mc)
    if parent is not None:
        # A few strays have no shape of their own, so they borrow that of the bunch that they left.
        borrowed = parent.covariance / len(particles.x) ** 3
        bunch = replace(bunch, covariance=bunch.covariance + borrowed)
    elif len(particles.x) <= _SHAPELESS:
        size = np.trace(bunch.covariance) / len(particles.x) ** 2
        bunch = replace(bunch, covariance=bunch.covariance + size * np.eye(3))
    if not bunch.sizes[0]:
        if np.count_nonzero(particles.weight) == 1:
            return None
        raise ValueError(
            "the beam has no transverse size, so its own field is infinite: all of its charge has "
            "the same x and y"
        )
    members = np.abs(bunch.member_weights([x, y, z, pz, weight], mc))
    bins = EnergyBins.fit(pz / mc, members, settings.energy_bins)
    shares = members / members.sum()
    drift = _mean_beyond_noise(px / mc, shares), _mean_beyond_noise(py / mc, shares)
    return Group(particles, indices, bunch, bins, drift, float(shares @ members))


def _mean_beyond_noise(values: Floats, shares: Floats) -> float:
    """The mean of a sample, shrunk to zero where it is within three standard errors of it."""
    mean = float(shares @ values)
    deviations = shares * (values - mean)
    variance = float(deviations @ deviations)
    return mean - 9 * variance / mean if mean * mean > 9 * variance else 0.0
