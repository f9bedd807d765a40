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

from ..arrays import Floats, plain
from ..blas import one_blas_thread
from ..mesh.mode_transfer import binned_modes, gather_modes, mode_charges, vector_table
from .bunch import Bunch
from .elliptic import EllipticSolver
from .far import far_field
from .moving import MovingField
from .solution import Solution

# Slopes of the interpolation, which is linear in pieces, and of the solver by the moments are
# difference quotients over this many rms sizes.
_STEP = 1e-7


def pull_back(solution: Solution, force_bar: Floats) -> Floats:
    """From the gradient by the force, (3, n), to that by x, y, z, pz and weight, (5, n)."""
    particles = solution.particles
    if np.shape(force_bar) != (3, len(particles.x)):
        raise ValueError(f"the gradient must have the force's shape, {(3, len(particles.x))}")
    result = np.zeros((5, len(particles.x)))
    with one_blas_thread():
        for field in solution.parts:
            _add_part(result, solution, field, particles.charge * np.asarray(force_bar, float))
    result[3] /= particles.mc
    if solution.parts and solution.parts[0].coasting_length:
        result[2] = 0
    return result


def _add_part(result: Floats, solution: Solution, field: MovingField, force_bar: Floats) -> None:
    """One source's share. The force per charge is G⊥·(1 − β·β_source) and Gz·(1 − β_source²)."""
    source, group, bunch = field.source, field.source.group, field.source.group.bunch
    beam, own = solution.particles, group.particles
    positions, centre = np.array(beam[:3]), np.array(bunch.centre)[:, None]
    u, source_beta = beam.pz / beam.mc, field.beta[2]
    gamma = np.hypot(1, u)

    # The particles as they feel the field.
    gradient = field.gradient(*beam[:3])
    across = 1 - source_beta * u / gamma
    gradient_bar = force_bar * [across, across, np.full_like(u, 1 - source_beta**2)]
    transverse = np.einsum("kn,kn->n", force_bar[:2], gradient[:2])
    result[3] -= source_beta * transverse / gamma**3
    beta_bar = -transverse @ (u / gamma) - 2 * source_beta * force_bar[2] @ gradient[2]
    felt_bar = _slopes(field.gradient, positions, gradient, gradient_bar, bunch)
    result[:3] += felt_bar
    on_mesh = gradient[3] > 0

    # The particles as they make it.
    table_bar = _table_bar(field, positions, gradient_bar)
    own_u = own.pz / own.mc
    member = bunch.membership(*own[:3], own_u)
    share = group.bins.shares(own_u)[source.bin]
    share_slope = (
        group.bins.shares(own_u + _STEP * np.hypot(1, own_u))[source.bin] - share
    ) / _STEP
    charge = own.charge * own.weight * member
    made_at, field_bar = np.array(own[:3]), np.tensordot(bunch.turn, table_bar, 1)
    charge_bar, made_bar = _charge_bar(field, field_bar, made_at, charge * share)
    far_work = np.vdot(gradient_bar[:, ~on_mesh], gradient[:3, ~on_mesh])
    charge_bar += far_work / (source.slices.sum() or math.inf)
    rapidity_bar = charge * charge_bar * share_slope
    weight_bar = own.charge * member * share * charge_bar

    # The moments. All energy bins move with the mean rapidity.
    centre_bar = -felt_bar.sum(axis=1) - made_bar.sum(axis=1)
    torque = (felt_bar * on_mesh) @ (positions - centre).T + made_bar @ (made_at - centre).T
    off = positions[:, ~on_mesh], gradient_bar[:, ~on_mesh]
    covariance_bar, mean_bar = _moments_bar(field, torque, table_bar, *off)
    mean_bar += beta_bar * (1 - source_beta**2) - rapidity_bar.sum()
    total = np.abs(own.weight) @ member
    offsets, mean_u_bar = made_at - centre, mean_bar / math.hypot(1, bunch.u)
    pulled = covariance_bar @ offsets
    portion = np.abs(own.weight) * member / total
    made_bar += portion * (centre_bar[:, None] + 2 * pulled)
    moved = centre_bar @ offsets + np.einsum("kn,kn->n", pulled, offsets)
    moved += mean_u_bar * (own_u - bunch.u) - np.vdot(covariance_bar, bunch.covariance)
    weight_bar += np.where(own.weight < 0, -member, member) * moved / total

    which = group.indices
    result[:3, which] += made_bar
    result[3, which] += rapidity_bar / np.hypot(1, own_u) + portion * mean_u_bar
    result[4, which] += weight_bar * (1 if own is beam else own.weight / beam.weight[which])


def _slopes(
    gather: Callable[..., Floats], positions: Floats, values: Floats, bars: Floats, bunch: Bunch
) -> Floats:
    """The gradient of Σ bars·values by the positions, where values = gather(x, y, z)."""
    slopes = np.empty_like(positions)
    for axis, step in enumerate(_STEP * np.linalg.inv(bunch.matrix).T):
        change = gather(*map(plain, positions + step[:, None])) - values
        # A particle that steps off the mesh is left out.
        slopes[axis] = np.einsum("kn,kn->n", change[: len(bars)], bars) * (change[3] == 0)
    return bunch.matrix.T @ slopes / _STEP


def _table_bar(field: MovingField, positions: Floats, gradient_bar: Floats) -> Floats:
    """The transpose of the gather, (3, components, nr, nz)."""
    bunch, grid = field.source.group.bunch, field.source.grid
    x, y, z = bunch.matrix @ (positions - np.array(bunch.centre)[:, None])
    modes = field.solver.components // 2 + 1
    sums = (binned_modes(x, y, z, values, grid, modes) for values in gradient_bar)
    table_bar = np.array([mode_charges(each, grid, modes)[0] for each in sums])
    table_bar[:, 1:] /= 2
    return table_bar


def _charge_bar(
    field: MovingField, field_bar: Floats, positions: Floats, q: Floats
) -> tuple[Floats, Floats]:
    """The gradients by the charges q, (n,), and by their positions, (3, n)."""
    source = field.source
    if source.spectrum is None:
        return np.zeros_like(q), np.zeros_like(positions)
    sums_bar = np.zeros((3, *source.density.shape))
    density_bar = field.solver.transposed(field_bar)
    sums_bar[0], sums_bar[1, 0] = source.spectrum.pull_back(source.gains, density_bar)
    sums_bar[0, 1:] *= 2
    table = vector_table(sums_bar, source.grid)

    def gather(x: Floats, y: Floats, z: Floats) -> Floats:
        values = np.empty((4, len(x)))
        gather_modes(source.placement, table, x, y, z, values)
        return values

    values = gather(*map(plain, positions))
    slopes = _slopes(gather, positions, values, np.array([q, q * q]), source.group.bunch)
    return values[0] + 2 * q * values[1], slopes


def _moments_bar(
    field: MovingField, torque: Floats, table_bar: Floats, far_at: Floats, far_bar: Floats
) -> tuple[Floats, float]:
    """The gradients by the covariance and by the mean rapidity, at a fixed density on the mesh.

    `torque` is Σ x_bar ⊗ (x − centre) over the particles whose place on the mesh matters.
    """
    source, length = field.source, field.coasting_length
    bunch, grid = source.group.bunch, source.grid
    to_lab = np.linalg.inv(bunch.matrix)

    def value(other: Bunch, boost: float) -> float:
        gamma = math.cosh(math.asinh(source.u[2]) + boost)
        terms = field.solver.quadrature
        solver = EllipticSolver(grid, other, gamma, len(source.density), None, length, terms)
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
