"""`SpaceCharge` in ImpactX, as a kick before each slice of an element.

from axikde_plugins import impactx
impactx.install(sim)        # at any time before sim.track_particles()
"""

from typing import Any

import numpy as np
from amrex.space3d import ParallelDescriptor
from impactx import Config, ImpactXParIter
from scipy.constants import c

import openpmd_axikde as ak

from ._canonical import kick

_COLUMNS = [f"{kind}_{axis}" for axis in "xyt" for kind in ("position", "momentum")]


class Hook:
    """The function that ImpactX calls before each slice. `kicks` counts those that it gave."""

    def __init__(self, earlier: Any, options: dict[str, Any]) -> None:
        self.kicks = 0
        self._earlier, self._options = earlier, options
        self._solver = ak.SpaceCharge(**options)
        self._coasting = False

    def __call__(self, sim: Any) -> None:
        if self._earlier:
            self._earlier(sim)
        beam, element = sim.beam, sim.tracking_element
        tiles = [
            tile.soa().to_numpy().real
            for level in range(beam.finest_level + 1)
            for tile in ImpactXParIter(beam, level=level)
        ]
        if not tiles:  # an envelope keeps ImpactX's own space charge
            return
        self._take_over(sim)
        if not element.ds:
            return
        coordinates = np.array(
            [np.concatenate([tile[name] for tile in tiles]) for name in _COLUMNS], float
        )
        weight = np.concatenate([tile["weighting"] for tile in tiles])
        ref, solver = beam.ref, self._solver
        if self._coasting:  # the weights then count the particles of one second
            solver = ak.SpaceCharge(**self._options, coasting_length=ref.beta * c)
        coordinates[5] *= -1  # pt is −δ
        length = element.ds / element.nslice
        kick(solver, coordinates, weight, ref.beta_gamma, ref.charge, ref.mass, length)
        coordinates[5] *= -1
        ends = np.cumsum([len(tile["weighting"]) for tile in tiles])
        for tile, piece in zip(tiles, np.split(coordinates, ends[:-1], axis=1), strict=True):
            for name, momentum in zip(_COLUMNS[1::2], piece[1::2], strict=True):
                tile[name][:] = momentum
        self.kicks += 1

    def _take_over(self, sim: Any) -> None:
        """Turn ImpactX's own solver off, whenever the script turned it on."""
        try:
            model = str(sim.space_charge).lower()
        except RuntimeError:  # it was never set
            return
        if model != "false":
            self._coasting = model == "2d"
            sim.space_charge = False


def install(sim: Any, **options: Any) -> Hook:
    """Let `openpmd_axikde.SpaceCharge(**options)` take the place of ImpactX's space charge.

    Each element gets `nslice` kicks, as it would from ImpactX. With `sim.space_charge = "2D"` the
    beam is unbunched. A "before_slice" hook that is already set still runs, before the kick.
    """
    if Config.have_gpu or (Config.have_mpi and ParallelDescriptor.NProcs() > 1):
        raise NotImplementedError("the hook needs all particles on one MPI rank and on the CPU")
    earlier = sim.hook["before_slice"] if "before_slice" in sim.hook else None  # noqa: SIM401
    sim.hook["before_slice"] = hook = Hook(earlier, options)
    return hook
