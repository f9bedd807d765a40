"""`SpaceCharge` as a physics process of Ocelot.

from axikde_plugins.ocelot import SpaceCharge
navigator.add_physics_proc(SpaceCharge(), first_element, last_element)
"""

from typing import Any

import numpy as np
from ocelot.common.globals import m_e_GeV
from ocelot.cpbd.physics_proc import PhysProc
from scipy.constants import c, e

import openpmd_axikde as ak

from ._canonical import kick

_MESH_OPTIONS = ("nmesh_xyz", "low_order_kick", "random_mesh")


class SpaceCharge(PhysProc):
    """Takes the place of Ocelot's `SpaceCharge`, with a kick every `step` unit steps.

    Ocelot tracks electrons. For other particles give their `mass` in kg and `charge` in C; its
    elements then still take the electron's mass. Ocelot's own mesh options are accepted and have
    no effect. The other `options` go to `openpmd_axikde.SpaceCharge`.
    """

    def __init__(
        self,
        step: int = 1,
        *,
        mass: float = m_e_GeV * 1e9 * e / c**2,
        charge: float = -e,
        **options: Any,
    ) -> None:
        super().__init__(step)
        self.mass, self.charge = mass, charge
        self.solver = ak.SpaceCharge(
            **{name: value for name, value in options.items() if name not in _MESH_OPTIONS}
        )

    def apply(self, p_array: Any, dz: float) -> None:
        """Kick the particles for `dz` m of the line."""
        if not dz:
            return
        gamma = p_array.E * 1e9 * e / (self.mass * c**2)
        if not gamma > 1:
            raise ValueError(
                f"space charge needs the beam's total energy, but p_array.E = {p_array.E} GeV is "
                "not above the rest energy"
            )
        coordinates = np.ascontiguousarray(p_array.rparticles, float)
        weight = np.abs(p_array.q_array / self.charge)
        u0 = np.sqrt((gamma - 1) * (gamma + 1))
        kick(self.solver, coordinates, weight, u0, self.charge, self.mass, dz)
        p_array.rparticles[:] = coordinates
