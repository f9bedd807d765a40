"""Tracking particles through a line, with the full field of the beam."""

import math

import numpy as np
from scipy.constants import c

from ..arrays import Floats
from ..spacecharge import SpaceCharge
from .elements import Beamline
from .envelope import Intensity, SlicedLine, defocusing, effective_matrices

# From one kick to the next, the logarithms of the two sizes and the phase of the plasma
# oscillation change by this much together.
STEP = 0.3
MODES = 9  # azimuthal; finer structure in a reconstructed beam is not measured


def track(line: Beamline, points: Floats, intensity: Intensity) -> Floats:
    """The (n, 6) coordinates at the end of `line` of equal macroparticles that start at `points`.

    The magnets are linear. Each kick takes the bunch as it crosses one plane, which holds as long
    as the beam's size changes little over the length that its field reaches.
    """
    if not line.length:
        return points @ line.matrix.T
    slices = SlicedLine.of(line, _edges(line, np.cov(points.T), intensity))
    _, charge, mass = intensity.species
    solver = SpaceCharge(
        modes=MODES, energy_bins=1, coasting_length=1.0 if intensity.current else None
    )
    rows = slices.maps[0] @ points.T
    for following, length, gain in zip(
        slices.maps[1:], slices.lengths, slices.momenta, strict=True
    ):
        beta_gamma = intensity.beta_gamma * gain
        momentum, speed = beta_gamma * mass * c, c * beta_gamma / math.hypot(1, beta_gamma)
        weight = (intensity.current / speed or intensity.charge) / abs(charge) / len(points)
        # The solver sees one velocity: the spreads of angle and energy change no field here.
        kicks = np.zeros((3, len(points)))
        kicks[2] = momentum
        (x, y, z), (px, py, pz), dt = rows[::2], kicks, abs(length) / speed
        solver.kick_in_place(x, y, z, px, py, pz, weight, charge=charge, mass=mass, dt=dt)
        kicks[2] -= momentum
        rows[1::2] += math.copysign(1 / momentum, length) * kicks
        rows = following @ rows
    return rows.T


def _edges(line: Beamline, covariance: Floats, intensity: Intensity) -> Floats:
    """Fractions of the length between which to kick once; closer where the field changes."""
    fine = SlicedLine.evenly([line], math.hypot(1, intensity.beta_gamma))
    rays = np.array(effective_matrices(fine, covariance, intensity))[:-1, 0, ::2]
    positions = rays @ covariance @ rays.mT
    force = defocusing(positions, intensity.beta_gamma * fine.momenta[0], intensity)
    log_sizes = np.log(np.linalg.eigvalsh(positions[:, :2, :2])) / 2
    change = np.abs(np.gradient(log_sizes, axis=0)).sum(axis=1)
    change += np.sqrt(force[:, 0, 0] + force[:, 1, 1]) * np.abs(fine.lengths[0])
    progress = np.r_[0, np.cumsum(change)]
    marks = np.linspace(0, progress[-1], 2 + int(progress[-1] / STEP))
    return np.interp(marks, progress, np.linspace(0, 1, len(progress)))
