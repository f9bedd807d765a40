"""Gradients through the space-charge force, from the transposes of the steps that make it.

The transpose of the gather is the deposit and the other way round, and the smoothing and the
solver have their own. The mesh moves with the bunch's ten moments, which pass their gradient on to
every member. A name that ends in `_bar` is the gradient with respect to that quantity.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import combinations_with_replacement

import numpy as np

from ..arrays import Floats
from ..blas import one_blas_thread
from ..mesh.azimuthal import ModeSums, VectorField
from .beam_field import BeamField
from .bunch import Bunch
from .bunch_field import BunchField
from .bunch_solver import BunchSolver
from .far_field import far_field
from .groups import Group, Macroparticles

# Slopes of the interpolation, which is linear in pieces, and of the solver by the moments are
# difference quotients over this many rms sizes.
_STEP = 1e-7


def pull_back(field: BeamField, force_bar: Floats) -> Floats:
    """From the gradient by the force, (3, n), to that by x, y, z, pz and weight, (5, n)."""
    beam = field.particles
    if np.shape(force_bar) != (3, len(beam.weight)):
        raise ValueError(f"the gradient must have the force's shape, {(3, len(beam.weight))}")
    result = np.zeros((5, len(beam.weight)))
    with one_blas_thread():
        for part in field.parts:
            _add_part(result, beam, part, beam.charge * np.asarray(force_bar, float))
    result[3] /= beam.mc
    if field.parts and field.parts[0].coasting_length:
        result[2] = 0
    return result


def _add_part(result: Floats, beam: Macroparticles, field: BunchField, force_bar: Floats) -> None:
    """Add one source's share of the gradient by x, y, z, pz/mc and weight.

    The force per charge is G⊥·(1 − β·β_source) and Gz·(1 − β_source²).
    """
    group, bunch, source_beta = field.source.group, field.source.group.bunch, field.beta[2]
    u, own = beam.momenta[2] / beam.mc, group.particles
    gamma = np.hypot(1, u)

    # The particles as they feel the field.
    gradient = field.gradient(*beam.positions)
    across = 1 - source_beta * u / gamma
    gradient_bar = force_bar * [across, across, np.full_like(u, 1 - source_beta**2)]
    transverse = np.einsum("kn,kn->n", force_bar[:2], gradient[:2])
    result[3] -= source_beta * transverse / gamma**3
    beta_bar = -transverse @ (u / gamma) - 2 * source_beta * force_bar[2] @ gradient[2]
    felt_bar = _slopes(field.gradient, beam.positions, gradient, gradient_bar, bunch)
    result[:3] += felt_bar

    # The particles as they make it.
    off = gradient[3] == 0
    table_bar = _table_bar(field, beam.positions, gradient_bar)
    far_work = float(np.vdot(gradient_bar[:, off], gradient[:3, off]))
    own_bar, shift_bar = _source_bar(field, table_bar, far_work)

    # The moments, with which the mesh moves. All energy bins move with the mean rapidity.
    offsets = bunch.offsets(*beam.positions)
    centre_bar = -felt_bar.sum(axis=1) - own_bar[:3].sum(axis=1)
    torque = (felt_bar * ~off) @ offsets.T + own_bar[:3] @ bunch.offsets(*own.positions).T
    far = offsets[:, off], gradient_bar[:, off]
    covariance_bar, rapidity_bar = _shape_bar(field, torque, table_bar, *far)
    rapidity_bar += beta_bar * (1 - source_beta**2) - shift_bar
    _add_moments(own_bar, group, centre_bar, covariance_bar, rapidity_bar / math.hypot(1, bunch.u))

    which = slice(None) if own.indices is None else own.indices
    weight = beam.weight[which]
    own_bar[4] *= np.divide(own.weight, weight, out=np.ones(len(weight)), where=weight != 0)
    result[:, which] += own_bar


def _add_moments(
    bars: Floats, group: Group, centre_bar: Floats, covariance_bar: Floats, u_bar: float
) -> None:
    """Pass the gradients by the bunch's moments on to x, y, z, pz/mc and weight of its members."""
    own, bunch, member = group.particles, group.bunch, group.membership()
    offsets, total = bunch.offsets(*own.positions), np.abs(own.weight) @ member
    pulled, portion = covariance_bar @ offsets, np.abs(own.weight) * member / total
    bars[:3] += portion * (centre_bar[:, None] + 2 * pulled)
    bars[3] += portion * u_bar
    moved = centre_bar @ offsets + np.einsum("kn,kn->n", pulled, offsets)
    moved += u_bar * (own.momenta[2] / own.mc - bunch.u) - np.vdot(covariance_bar, bunch.covariance)
    bars[4] += np.where(own.weight < 0, -member, member) * moved / total


def _slopes(
    gather: Callable[..., Floats], positions: tuple, values: Floats, bars: Floats, bunch: Bunch
) -> Floats:
    """The gradient of Σ bars·values by the positions, where values = gather(x, y, z)."""
    slopes = np.empty((3, values.shape[1]))
    for axis, step in enumerate(_STEP * np.linalg.inv(bunch.matrix).T):
        change = gather(*map(np.add, positions, step)) - values
        # A particle that steps off the mesh is left out.
        slopes[axis] = np.einsum("kn,kn->n", change[: len(bars)], bars) * (change[3] == 0)
    return bunch.matrix.T @ slopes / _STEP


def _table_bar(field: BunchField, positions: tuple, gradient_bar: Floats) -> Floats:
    """The transpose of the gather, (3, components, nr, nz)."""
    source, modes, (x, y, z) = field.source, field.solver.components // 2 + 1, positions
    sums = (ModeSums(source.grid, modes, source.group.bunch.affine) for _ in range(3))
    pairs = zip(sums, gradient_bar, strict=True)
    table_bar = np.array([each.add(x, y, z, values).charges()[0] for each, values in pairs])
    table_bar[:, 1:] /= 2
    return table_bar


def _source_bar(field: BunchField, table_bar: Floats, far_work: float) -> tuple[Floats, float]:
    """The gradient by x, y, z, pz/mc and weight of the source's particles, on a fixed mesh.

    Also return that by a common shift of their rapidities. `far_work` is Σ G_bar·G off the mesh,
    where G grows with the source's whole charge.
    """
    source, group, bunch = field.source, field.source.group, field.source.group.bunch
    own, member = group.particles, group.membership()
    u, charge = own.momenta[2] / own.mc, own.charge * own.weight * member
    gamma, share = np.hypot(1, u), group.bins.shares(u)[source.energy_bin]
    share_slope = (group.bins.shares(u + _STEP * gamma)[source.energy_bin] - share) / _STEP
    q, bars = charge * share, np.zeros((5, len(u)))
    q_bar = np.full(len(u), far_work / (source.slices.sum() or math.inf))
    if source.spectrum is not None:
        density_bar = field.solver.transposed(np.tensordot(bunch.turn, table_bar, 1))
        sums_bar = np.zeros((3, *source.density.shape))  # by Σq and Σq², and an unused third
        sums_bar[0], sums_bar[1, 0] = source.spectrum.pull_back(density_bar)
        sums_bar[0, 1:] *= 2
        gather = VectorField(sums_bar, source.grid, bunch.affine)
        values = gather(*own.positions)
        bars[:3] = _slopes(gather, own.positions, values, np.array([q, q * q]), bunch)
        q_bar += values[0] + 2 * q * values[1]
    rapidity_bar = charge * q_bar * share_slope
    bars[3], bars[4] = rapidity_bar / gamma, own.charge * member * share * q_bar
    return bars, rapidity_bar.sum()


def _shape_bar(
    field: BunchField, torque: Floats, table_bar: Floats, far_at: Floats, far_bar: Floats
) -> tuple[Floats, float]:
    """The gradients by the covariance and by the mean rapidity, at a fixed density on the mesh.

    `torque` is Σ x_bar ⊗ (x − centre) over the particles whose place on the mesh matters. Those off
    the mesh have the offsets `far_at`, and the gradient `far_bar` by their G.
    """
    source, length = field.source, field.coasting_length
    bunch, grid = source.group.bunch, source.grid
    to_lab = np.linalg.inv(bunch.matrix)

    def value(other: Bunch, boost: float) -> float:
        gamma = math.cosh(math.asinh(source.u[2]) + boost)
        terms = field.solver.quadrature
        solver = BunchSolver(grid, other, gamma, len(source.density), None, length, terms)
        total = np.vdot(torque, to_lab @ (other.matrix - bunch.matrix))
        total += np.vdot(np.tensordot(other.turn, table_bar, 1), solver(source.density)[0])
        if far_at.size:
            total += np.vdot(far_bar, far_field(other, grid, source.slices, gamma, far_at, length))
        return float(total)

    base, own_bar = value(bunch, 0.0), np.zeros((3, 3))
    for i, j in combinations_with_replacement(range(2 if length else 3), 2):
        change = np.outer(to_lab[:, i], to_lab[:, j]) * (_STEP / 2)
        other = replace(bunch, covariance=bunch.covariance + change + change.T)
        own_bar[i, j] = own_bar[j, i] = (value(other, 0.0) - base) / _STEP
    faster = replace(bunch, u=math.sinh(math.asinh(bunch.u) + _STEP))
    return bunch.matrix.T @ own_bar @ bunch.matrix, (value(faster, _STEP) - base) / _STEP
