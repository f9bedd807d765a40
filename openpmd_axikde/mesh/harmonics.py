"""Azimuthal modes on an r–z mesh.

A quantity with the modes m = 0 … M has 2M + 1 real components, in openPMD's order:
f(θ) = f[0] + Σ (f[2m − 1]·cos mθ + f[2m]·sin mθ).
"""

from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats
from ..grid import MAX_POINTS, Grid

MAX_MODES = 64
_MAX_EIGENMODE_VALUES = 2**25


def checked_modes(modes: Any, grid: Grid | None = None) -> int:
    """The number of modes, if it is valid and they fit the memory on this grid."""
    if (
        not isinstance(modes, Integral)
        or isinstance(modes, bool)
        or not 1 <= int(modes) <= MAX_MODES
    ):
        raise ValueError(
            f"modes must be an integer from 1 (m = 0 alone) to {MAX_MODES}, not {modes!r}"
        )
    count = int(modes)
    if grid and count > 1:
        points, values = (2 * count - 1) * grid.nr * grid.nz, count * grid.nr**2
        if points > MAX_POINTS or values > _MAX_EIGENMODE_VALUES:
            raise ValueError(
                f"{count} modes on {grid.nr} × {grid.nz} points are over the limits: (2·modes − 1)"
                f"·nr·nz ≤ {MAX_POINTS} and modes·nr² ≤ {_MAX_EIGENMODE_VALUES}"
            )
    return count


def orders(components: int) -> NDArray[np.intp]:
    """The m of each component: 0, 1, 1, 2, 2, …"""
    return (np.arange(components) + 1) // 2


def harmonics(angles: Floats, components: int) -> Floats:
    """1, cos θ, sin θ, cos 2θ, … at the angles, (components, angles)."""
    quarter_turns = np.maximum(np.arange(components) - 1, 0) % 2
    return np.cos(np.outer(orders(components), angles) - np.pi / 2 * quarter_turns[:, None])


def cartesian(radial: Floats, azimuthal: Floats, axial: Floats) -> Floats:
    """The modes of x, y and z components, (3, components + 2, …), from those of r, θ and z."""
    count = len(radial) + 2
    angles = 2 * np.pi * np.arange(count) / count
    values = harmonics(angles, count)
    analysis = np.linalg.inv(values.T)
    cos, sin, one = (analysis @ (values[:-2] * factor).T for factor in (values[1], values[2], 1))
    turn = np.block([[cos, -sin, 0 * one], [sin, cos, 0 * one], [0 * one, 0 * one, one]])
    stacked = np.concatenate([radial, azimuthal, axial])
    return (turn @ stacked.reshape(len(stacked), -1)).reshape(3, count, *radial.shape[1:])
