"""Depositing bunches on a mesh that fits them, as a rule in one reading of the file."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.constants import c

from ..arrays import Floats
from ..deposition import Depositor, DepositReport
from ..deposition.bandwidth import Bandwidth
from ..grid import Grid
from ..io import NoLiveParticles
from .bunch import Bunch
from .extent import KERNEL_REACH, GridChoice, Points
from .roundness import Roundness

_STRAYS_KEPT = 256  # of each chunk


@dataclass(frozen=True)
class Deposit:
    """The charge density of one bunch."""

    bunch: Bunch
    grid: Grid
    rho: Floats  # C/m³, (nr, nz)
    report: DepositReport
    roundness: Roundness
    strays: list[Points]  # some of the particles that the mesh leaves out


def deposit_bunches(
    bunches: Sequence[Bunch], choice: GridChoice, scheme: str, bandwidth: Bandwidth
) -> list[Deposit]:
    """Deposit each bunch, with its own bandwidth, on one mesh.

    The mesh is fitted to a sample. Only if the reading then meets particles outside it that are
    no outliers is it widened, and the file read again.
    """
    if not isinstance(bandwidth, str):
        margins = KERNEL_REACH * bandwidth[0], KERNEL_REACH * bandwidth[1]
        choice = replace(choice, margins=margins)
    complete = all(bunch.reader.is_small for bunch in bunches)
    samples = [Points.of(bunch.sample()) for bunch in bunches]
    grid = choice.fit(samples, complete)
    deposits = [_deposit(bunch, grid, scheme, bandwidth) for bunch in bunches]
    seen = list(zip(samples, (deposit.strays for deposit in deposits), strict=True))
    if not complete and any(
        strays and choice.wants_any(Points.join(strays), sample) for sample, strays in seen
    ):
        grid = choice.fit([Points.join([sample, *strays]) for sample, strays in seen], complete)
        deposits = [_deposit(bunch, grid, scheme, bandwidth) for bunch in bunches]
    if not any(deposit.report.count for deposit in deposits):
        raise NoLiveParticles("no particle lies within the limits given for the mesh")
    return deposits


def _deposit(bunch: Bunch, grid: Grid, scheme: str, bandwidth: Bandwidth) -> Deposit:
    bunch.sample().require_known("charge")
    step = Depositor(grid, scheme, bandwidth, comm=bunch.ranks.comm)
    roundness, strays = Roundness(), []
    for chunk in bunch.chunks():
        if len(outside := roundness.add(chunk, grid)):
            stride = math.ceil(len(outside) / _STRAYS_KEPT)
            r, z, weight = Points.of(chunk.select(outside[::stride]))
            strays.append(Points(r, z, weight * stride))
        if np.ndim(chunk.charge):
            step.add(chunk.x, chunk.y, chunk.z, chunk.q)
        else:
            step.add(chunk.x, chunk.y, chunk.z, chunk.weight, scale=float(chunk.charge))
    shares = bunch.ranks.gather((roundness, strays))
    rho = step.finish()
    roundness = Roundness(share for share, _ in shares)
    strays = [points for _, share in shares for points in share]
    return Deposit(bunch, grid, rho, step.report, roundness, strays)


@dataclass(frozen=True)
class SelfFields:
    """The lab-frame fields of some bunches in open space, each (nr, nz)."""

    phi: Floats  # V
    Er: Floats  # V/m
    Ez: Floats  # V/m
    Btheta: Floats  # T
    gammas: list[float]  # of each charged bunch's rest frame


def self_fields(deposits: Sequence[Deposit]) -> SelfFields:
    """Solve for each bunch in the frame of its mean longitudinal momentum, and add the fields."""
    from ..spacecharge import space_charge_fields  # slow to import, and seldom wanted

    total, gammas = np.zeros((4, *deposits[0].grid.shape)), []
    for deposit in deposits:
        if not deposit.rho.any():  # photons have no rest frame, and need none
            continue
        sample = deposit.bunch.sample(momenta=True)
        beta_gamma = sample.mean(sample.momenta[2] * sample.gamma * c / sample.energy)
        gammas.append(math.hypot(1, beta_gamma))
        fields = space_charge_fields(deposit.rho, deposit.grid, gamma=gammas[-1])
        total += fields.phi, fields.Er, fields.Ez, math.copysign(1, beta_gamma) * fields.Btheta
    return SelfFields(total[0], total[1], total[2], total[3], gammas)
