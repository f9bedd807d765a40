"""The envelope equations: second moments under the linear part of the beam's own field.

That part is the field of the uniform ellipsoid, or elliptic cylinder, with the beam's second
moments (F. Sacherer, IEEE Trans. Nucl. Sci. 18, 1105, 1971).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.constants import c, epsilon_0
from scipy.special import elliprd

from ..arrays import Floats
from ..species import Species
from .elements import Beamline

KICKS = 48  # on any line, and as many more for each turn of phase advance


@dataclass(frozen=True, kw_only=True)
class Intensity:
    """What sets a beam's own field: the charge of a bunch in C, or else a steady current in A."""

    species: Species
    beta_gamma: float  # at the start
    charge: float = 0.0
    current: float = 0.0


@dataclass(frozen=True, eq=False)
class SlicedLine:
    """A line cut up for k kicks. Any axes before those shown count lines."""

    maps: Floats  # to the first kick, from each to the next, and to the end, (k + 1, 6, 6)
    lengths: Floats  # m, that each kick stands for, (k,)
    momenta: Floats  # at each kick, over the momentum at the start, (k,)

    @classmethod
    def of(cls, line: Beamline, edges: Floats) -> "SlicedLine":
        """With a kick half way between each two `edges`, which run from 0 to 1."""
        totals = np.array([np.eye(6), *line.at((edges[1:] + edges[:-1]) / 2), line.matrix])
        # Acceleration shrinks the area in (x, x′) and in (y, y′) as 1/p.
        momenta = np.abs(np.linalg.det(totals[1:-1, :4, :4])) ** -0.5
        return cls(totals[1:] @ np.linalg.inv(totals[:-1]), line.length * np.diff(edges), momenta)

    @classmethod
    def guessed(cls, matrix: Floats, gamma: float, count: int) -> "SlicedLine":
        """For a bare matrix: straight rays from the start to the end, over a length like R12.

        Only the positions at the end come out right, not the slopes.
        """
        length = max(np.linalg.norm(matrix[np.ix_([0, 2], [1, 3])], "nuc") / 2, 1e-9)
        lens, drift = np.eye(6), np.zeros((6, 6))
        lens[[1, 3]] = (matrix - np.eye(6))[[0, 2]] / length
        drift[[0, 2, 4], [1, 3, 5]] = 1, 1, gamma**-2
        steps = np.r_[0.5, np.ones(count - 1), 0.5] * length / count
        maps = np.eye(6) + steps[:, None, None] * drift
        maps[0] = maps[0] @ lens
        gain = max(abs(np.linalg.det(matrix[:4, :4])), 1e-12) ** -0.5
        return cls(maps, np.full(count, length / count), np.linspace(1, gain, count))

    @classmethod
    def evenly(cls, lines: Sequence[Beamline], gamma: float) -> "SlicedLine":
        """Several lines with as many kicks each. Those that cannot be tracked are guessed."""
        count = round(KICKS * (1 + max(line.phase_advance for line in lines) / math.tau))
        each = [
            cls.of(line, np.linspace(0, 1, count + 1))
            if math.isfinite(line.lumping)
            else cls.guessed(line.matrix, gamma, count)
            for line in lines
        ]
        return cls(*(np.array([vars(one)[name] for one in each]) for name in vars(each[0])))


def defocusing(positions: Floats, beta_gamma: Floats, intensity: Intensity) -> Floats:
    """d(x′, y′, δ)/ds per unit of (x, y, z), 1/m², (..., 3, 3).

    positions: the covariance of (x, y, z), m², (..., 3, 3). beta_gamma: (...).

    Along a principal axis of a bunch at rest, x″/x = qQ·R_D(σy², σz², σx²)/(4πε₀·5^1.5·mc²β²γ²),
    with Carlson's integral R_D. Without bunches, x″/x = K/(2σx(σx + σy)), with the perveance
    K = qI/(2πε₀mc³β³γ³).
    """
    _, charge, mass = intensity.species
    strength = abs(charge) / (4 * np.pi * epsilon_0 * mass * c**2 * beta_gamma[..., None] ** 2)
    if intensity.current:
        variances, axes = _principal(positions[..., :2, :2])
        sizes = np.sqrt(variances)
        line_charge = intensity.current / (c * beta_gamma[..., None])  # in the rest frame
        gradients = line_charge / (sizes * sizes.sum(axis=-1, keepdims=True))
        axes = np.concatenate([axes, np.zeros_like(axes[..., :1, :])], axis=-2)
    else:
        boost = np.ones((*np.shape(beta_gamma), 3, 1))
        boost[..., 2, 0] = np.hypot(1, beta_gamma)
        variances, axes = _principal(boost * positions * boost.mT)
        others = variances[..., [1, 2, 0]], variances[..., [2, 0, 1]]
        gradients = intensity.charge * 5**-1.5 * elliprd(*others, variances)
        axes = boost * axes
    return (axes * (strength * gradients)[..., None, :]) @ axes.mT


def _principal(covariance: Floats) -> tuple[Floats, Floats]:
    variances, axes = np.linalg.eigh(covariance)
    floor = 1e-15 * variances[..., -1:]  # rounding may make one negative
    return np.maximum(variances, floor), axes


def effective_matrices(
    slices: SlicedLine, covariance: Floats, intensity: Intensity, scale: float = 1.0
) -> list[Floats]:
    """From the start to each kick and to the end, with space charge, each (..., 6, 6).

    covariance: of the beam at the start, (..., 6, 6), broadcast against the lines of `slices`.
    scale: a factor on the intensity.
    """
    totals = [slices.maps[..., 0, :, :] + np.zeros_like(covariance)]
    for kick in range(slices.lengths.shape[-1]):
        total = totals[-1].copy()
        rays = total[..., ::2, :]
        if scale:
            beta_gamma = np.asarray(intensity.beta_gamma * slices.momenta[..., kick])
            force = defocusing(rays @ covariance @ rays.mT, beta_gamma, intensity)
            total[..., 1::2, :] += scale * slices.lengths[..., kick, None, None] * force @ rays
        totals.append(slices.maps[..., kick + 1, :, :] @ total)
    totals[-1][np.abs(totals[-1]) < 1e-13] = 0  # rounding must not couple the planes
    return totals
