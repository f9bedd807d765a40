"""The self-fields of deposited particles: one solve for each species and energy bin."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ..arrays import Floats
from ..beam import Beam
from ..constants import c
from ..grid import Grid
from .placement import Roundness

_MOST_MODES = 65


@dataclass(frozen=True)
class SelfFields:
    """The lab-frame fields in open space, each shaped as the charge density."""

    phi: Floats  # V
    Er: Floats  # V/m
    Etheta: Floats
    Ez: Floats
    Br: Floats  # T
    Btheta: Floats
    gammas: list[float]  # of the rest frame of each energy bin of each charged species


def energy_shares(sample: Beam, grid: Grid) -> tuple[list[float], Callable[[Beam], Floats] | None]:
    """pz/mc of each energy bin and, if there are several, what gives the particles' shares in them.

    Only the particles on the mesh have a say. Photons have no rest frame, and need none.
    """
    from ..spacecharge.energy import EnergyBins  # slow to import, and seldom wanted

    def momentum(beam: Beam) -> Floats:
        beam.require_known("mass")
        return beam.momenta[2] / (beam.mass * c)

    inside = (np.hypot(sample.x, sample.y) <= grid.r_max) & (sample.z >= grid.z_min)
    charges = np.abs(sample.q) * (inside & (sample.z <= grid.z_max))
    if not sample.q.any():
        return [], None
    bins = EnergyBins.fit(momentum(sample), charges if charges.any() else sample.q)
    return bins.u.tolist(), (lambda beam: bins.shares(momentum(beam))) if len(bins.u) > 1 else None


def modes_for(shapes: Sequence[Roundness]) -> int:
    """The azimuthal modes that the fields of beams of these shapes need."""
    from ..spacecharge.bunch import modes_needed

    return min(
        max(modes_needed(min(each.aspect, 1e3), each.offset) for each in shapes), _MOST_MODES
    )


def self_fields(
    groups: Sequence[tuple[float, Floats]], grid: Grid, shape: tuple[int, ...]
) -> SelfFields:
    """The sum of the fields of charge densities in C/m³, each moving with its own pz/mc."""
    from ..spacecharge import FieldSolver

    solver, total = FieldSolver(grid), np.zeros((6, *shape))
    for u, rho in groups:
        fields = solver(rho.reshape(-1, *grid.shape), math.hypot(1, u))
        for summed, name in zip(total, ("phi", "Er", "Etheta", "Ez", "Br", "Btheta"), strict=True):
            backwards = u < 0 and name.startswith("B")
            summed += (-1 if backwards else 1) * getattr(fields, name).reshape(shape)
    return SelfFields(*total, [math.hypot(1, u) for u, _ in groups])  # type: ignore[call-arg]
