"""Coordinates in which any axisymmetric beam is upright, about one unit wide, and bounded.

A velocity is measured from the beam's ridge, in units of its thickness there, so a thin, tilted,
curved or spinning beam becomes a plain blob. Each coordinate is then squeezed into (−1, 1) by
`squeeze`, which is linear in the core and logarithmic in a halo.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Floats
from ..jit import inline, kernel
from .particles import ROWS, RP, TANGENTIAL, VELOCITIES, WEIGHT, R, Z
from .quantiles import quantiles
from .ridge import dot, fit_flare, fit_ridge

CORE = 1.5  # the linear range of `squeeze`, in standard deviations of the narrowest feature
_TABLE_STEPS = 2048
_QUANTILES = np.array([0.1, 0.5, 0.9])
_RADIAL_QUANTILES = np.sqrt(-2 * np.log1p(-_QUANTILES))  # of a Gaussian with σ = 1
_LINEAR_QUANTILES = np.array([0.1257, 0.6745, 1.645])  # of its absolute value
_RESOLVED = 0.7  # the σ, in steps, from which sums over a grid are exact to 1e-4
_ENOUGH = 30  # equal particles, to judge a beam's shape by
_ROUNDING = 1e-6  # relative spreads below this may be float32's


class NoSpread(ValueError):
    """The particles lie on a line or a plane, which has no density and suggests no bandwidth."""

    def __init__(self, row: int) -> None:
        super().__init__(row)
        self.row = row

    def __str__(self) -> str:
        name = list(ROWS)[self.row]
        return f"the particles have no spread in {name}, so give a bandwidth or a resolution"


class BeamFrame(NamedTuple):
    """The map from a polar block to squeezed coordinates. Arrays are indexed by the block's row."""

    scales: Floats  # (4,): the linear range, on the axis; 0 for a row that is not used
    z_centre: float
    flares: Floats  # (4,): a velocity's scale grows as √(1 + (r·flare)²)
    ridges: Floats  # (4, 2, steps + 2): velocity over r, the sum of a table in r and one in z

    def stretch(self, rows: Sequence[int], r: Floats, squeezed: Floats) -> Floats:
        """Squeezed volume per real volume, at radii `r` with the `squeezed` block."""
        factor = np.ones(len(r))
        for row in rows:
            scale = self.scales[row] * np.sqrt(1 + np.minimum(r * self.flares[row], 1e100) ** 2)
            factor *= squeeze_slope(squeezed[row]) / scale
        return factor * squeeze_ratio(squeezed[R]) / self.scales[R]


@inline
def squeeze(x: Any) -> Any:
    """tanh(asinh(x)/4), by square roots alone, which vectorise."""
    x = min(max(x, -1e100), 1e100)
    root = np.sqrt(0.5 + 0.5 * np.sqrt(1.0 + x * x))
    return x / (2.0 * root * (1.0 + root))


def unsqueeze(s: Floats) -> Floats:
    """x, where s = squeeze(x)."""
    return s / squeeze_ratio(s)


def squeeze_ratio(s: Floats) -> Floats:
    """s/x, where s = squeeze(x)."""
    return (1 - s * s) ** 2 / (4 * (1 + s * s))


def squeeze_slope(s: Floats) -> Floats:
    """ds/dx, where s = squeeze(x)."""
    square = np.minimum(s * s, 1)
    return (1 - square) ** 3 / (4 * (1 + square * (6 + square)))


# The r and the z, in their linear ranges, at which a ridge is tabulated.
_TABLE_POINTS = unsqueeze(
    np.linspace([0, -1], 1, _TABLE_STEPS + 1).T[:, np.r_[: _TABLE_STEPS + 1, -1]] * (1 - 1e-9)
)


@inline
def _look_up(table: Floats, fraction: float) -> float:
    position = fraction * _TABLE_STEPS
    index = np.uint32(position)
    return table[index] + (position - index) * (table[index + np.uint32(1)] - table[index])


@kernel
def to_frame(frame: BeamFrame, block: Floats) -> None:
    """Turn a polar block, with r ≥ 0, into squeezed coordinates in place."""
    r, z = block[R], block[Z]
    per_r, has_z = 1 / frame.scales[R], frame.scales[Z] > 0
    if has_z:
        for k in range(len(r)):
            z[k] = squeeze((z[k] - frame.z_centre) / frame.scales[Z])
    radii = r.copy() if frame.scales[VELOCITIES[0]] else r
    for k in range(len(r)):
        r[k] = squeeze(r[k] * per_r)
    for row in VELOCITIES:
        if not frame.scales[row]:
            continue
        velocity, across, along = block[row], frame.ridges[row, 0], frame.ridges[row, 1]
        per_scale, flare = 1 / frame.scales[row], frame.flares[row]
        for k in range(len(r)):
            velocity[k] -= radii[k] * _look_up(across, r[k])
        for k in range(len(r) if has_z else 0):
            velocity[k] -= radii[k] * _look_up(along, 0.5 + 0.5 * z[k])
        for k in range(len(r) if flare else 0):
            velocity[k] /= np.sqrt(1.0 + (radii[k] * flare) ** 2)
        for k in range(len(r)):
            velocity[k] = squeeze(velocity[k] * per_scale)


def fit_frame(
    pilot: Floats, steps: Mapping[int, float], resolution: Mapping[int, float]
) -> BeamFrame:
    """The frame of a pilot block, for a mesh with `steps` a unit along each of the rows in use.

    Where the beam is thinner than its row's `resolution`, that becomes the length of a step.
    """
    scales, flares, ridges = np.zeros(4), np.zeros(4), np.zeros((4, 2, _TABLE_STEPS + 2))
    r, weight = pilot[R], _evened(pilot[WEIGHT])

    def set_scale(row: int, size: float) -> None:
        thin = size < _RESOLVED * resolution.get(row, 0.0)
        scales[row] = resolution[row] * steps[row] / 4 if thin else CORE * size
        if not scales[row]:
            raise NoSpread(row)

    set_scale(R, _core_size(r, weight, _RADIAL_QUANTILES))
    z_centre, z = 0.0, None
    if Z in steps:
        z_centre = float(quantiles(pilot[Z], weight, 0.5))
        offsets = pilot[Z] - z_centre
        set_scale(Z, _core_size(np.abs(offsets), weight, _LINEAR_QUANTILES))
        z = offsets / scales[Z]
    for row in set(steps) & set(VELOCITIES):
        residual, ridges[row] = fit_ridge(r / scales[R], z, pilot[row], weight, _TABLE_POINTS)
        ridges[row] /= scales[R]
        speed = math.sqrt(quantiles(pilot[RP] ** 2 + pilot[TANGENTIAL] ** 2, weight, 0.9))
        if _is_cold(r, residual, speed):
            set_scale(row, 0.0)
            continue
        flare = fit_flare(r, residual, weight)
        size = _core_size(np.abs(residual) / np.hypot(1, r * flare), weight, _LINEAR_QUANTILES)
        set_scale(row, size)
        flares[row] = flare * min(CORE * size / scales[row], 1.0)
    return BeamFrame(scales, z_centre, flares, ridges)


def _evened(weight: Floats) -> Floats:
    """Shares that add up to one, flattened if a few particles would make a beam thin by chance."""
    while weight.sum() ** 2 < min(_ENOUGH, 0.7 * len(weight)) * dot(weight, weight):
        weight = weight**0.7
    return weight / weight.sum()


def _core_size(distances: Floats, weight: Floats, gaussian_quantiles: Floats) -> float:
    """The σ of the narrowest Gaussian that shares a quantile with the distances."""
    sizes = quantiles(distances, weight, _QUANTILES) / gaussian_quantiles
    if not sizes[-1]:
        return math.sqrt(dot(weight, distances**2))
    # Among few particles, or with some exactly at the centre, the lowest quantile means nothing.
    return float(sizes[sizes > sizes[-1] * max(30 / len(distances), 1e-3)].min(initial=sizes[-1]))


def _is_cold(r: Floats, residual: Floats, speed: float) -> bool:
    """Whether the residuals are only rounding and misfit: neighbours in r then share theirs."""
    misfit = np.abs(residual).mean()
    if misfit <= _ROUNDING * speed:
        return True
    stride = len(r) // 2048 + 1
    picks = stride * np.argsort(r[::stride])
    r, residual = r[picks], residual[picks]
    steps = np.diff(residual)[np.diff(r) > _ROUNDING * r[1:]]
    return len(steps) > 30 and np.median(np.abs(steps)) < 0.03 * np.median(np.abs(residual))
