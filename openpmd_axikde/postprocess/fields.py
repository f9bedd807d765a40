"""The self-fields of deposited particles: one solve for each species and energy bin."""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from ..arrays import Floats
from ..beam import Beam
from ..constants import c
from ..grid import Grid
from .placement import Roundness

if TYPE_CHECKING:
    from ..spacecharge import Fields

_MOST_MODES = 63
_MOST_VALUES = 2**23  # of one field component, over all its modes
_ASPECT_A_MODE = 0.9  # a beam that is flatter for each mode has a field over 10% off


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


def modes_for(shapes: Sequence[Roundness], points: int) -> int:
    """The azimuthal modes that the fields of beams of these shapes need, on so many points."""
    from ..spacecharge.bunch import modes_needed

    most = min(_MOST_MODES, _MOST_VALUES // (2 * points) + 2)
    if (aspect := max(each.aspect for each in shapes)) > _ASPECT_A_MODE * most:
        raise ValueError(
            f"the beam is {aspect:.3g} times as wide as high, too flat for its fields on an r–z "
            "mesh: ak.SpaceCharge().fields(beam) gives them at the particles"
        )
    needed = max(modes_needed(each.aspect, each.offset) for each in shapes)
    return min(needed, most)


def self_fields(
    groups: Sequence[tuple[float, Floats]], grid: Grid, shape: tuple[int, ...]
) -> "Fields":
    """The sum of the fields of charge densities in C/m³, each moving with its own pz/mc."""
    from ..spacecharge import Fields, FieldSolver

    solver = FieldSolver(grid)
    total = {name: np.zeros(shape) for name in ("phi", "Er", "Etheta", "Ez", "Br", "Btheta")}
    for u, rho in groups:
        fields = solver(rho, math.hypot(1, u))
        for name, summed in total.items():
            summed += (-1 if u < 0 and name.startswith("B") else 1) * getattr(fields, name)
    return Fields(grid, **total)
