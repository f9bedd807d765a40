"""`SpaceCharge` as a differentiable element of Cheetah.

from axikde_plugins.cheetah import SpaceChargeKick
segment = cheetah.Segment([drift, SpaceChargeKick(torch.tensor(0.2)), drift])
"""

from typing import Any

import cheetah
import torch
from scipy.constants import c, e

import openpmd_axikde as ak

from ._canonical import at_one_time, kicked


class SpaceChargeKick(cheetah.SpaceChargeKick):
    """Takes the place of Cheetah's element, with the same arguments; those of its grid are unused.

    Gradients flow to the particles, their charges and survival probabilities, the energy and
    `effect_length` (m). The force is worked out on the CPU in double precision, for one beam of a
    batch at a time.
    """

    def track(self, incoming: cheetah.ParticleBeam) -> cheetah.ParticleBeam:
        """The beam with its momenta changed by the space charge over `effect_length`."""
        if not isinstance(incoming, cheetah.ParticleBeam):
            raise TypeError(f"space charge needs a ParticleBeam, not {type(incoming).__name__}")
        species, particles = incoming.species, incoming.particles
        rest_energy, charge = float(species.mass_eV), float(species.num_elementary_charges) * e
        mass = rest_energy * e / c**2
        gamma = incoming.energy.double().unsqueeze(-1) / rest_energy
        u0 = ((gamma - 1) * (gamma + 1)).sqrt()
        x, px, y, py, tau, delta, one = particles.double().unbind(-1)
        # Cheetah's beams carry their charge with either sign.
        charges = incoming.particle_charges.double() * incoming.survival_probabilities
        weight = torch.where(charges < 0, -charges, charges) / abs(charge)

        *position, u = at_one_time(x, px, y, py, tau, delta, u0)
        columns = torch.broadcast_tensors(*position, u * (mass * c), weight)
        beams = zip(*(column.reshape(-1, x.shape[-1]) for column in columns), strict=True)
        forces = [_force(*beam, charge=charge, mass=mass) for beam in beams]
        force = torch.stack(forces, dim=1).reshape(3, *columns[0].shape)
        scale = self.effect_length.double().unsqueeze(-1) * gamma / (u0 * mass * c**2)
        dux, duy, duz = (part * scale for part in force)
        px, py, delta = kicked(px, py, delta, dux, duy, duz, u0)
        outgoing = (part.to(particles.dtype) for part in (x, px, y, py, tau, delta, one))
        return cheetah.ParticleBeam(
            torch.stack(torch.broadcast_tensors(*outgoing), dim=-1),
            incoming.energy,
            particle_charges=incoming.particle_charges,
            survival_probabilities=incoming.survival_probabilities,
            s=incoming.s,
            species=species,
        )


def _force(*columns: torch.Tensor, charge: float, mass: float) -> torch.Tensor:
    weight = columns[-1]
    if weight.requires_grad and not weight.any():  # the force still has a slope by the charge
        return _Force.apply(charge, mass, *columns[:-1], torch.ones_like(weight)) * weight.mean()
    return _Force.apply(charge, mass, *columns)


class _Force(torch.autograd.Function):
    """The force in N, (3, n), from x, y, z, pz and weight of one beam."""

    @staticmethod
    def forward(context: Any, charge: float, mass: float, *columns: torch.Tensor) -> torch.Tensor:
        x, y, z, pz, weight = (column.numpy(force=True).copy() for column in columns)
        force, context.adjoint = ak.SpaceCharge().differentiable_force(
            x, y, z, pz, weight, charge=charge, mass=mass
        )
        return torch.from_numpy(force).to(columns[0].device)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        columns = torch.from_numpy(context.adjoint(gradient.numpy(force=True)))
        return None, None, *columns.to(gradient.device)
