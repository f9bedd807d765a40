"""The field of a bunch at particles off its mesh.

There the bunch is taken as its own line charge along z, with the Gaussian cross-section that has
its second moments. That is exact for a Gaussian, and for any other shape up to the quadrupole term,
be it long, flat or a pancake. In the rest frame 1/distance is a sum of Gaussians of widths s, and

    φ = Σ_s Λ_s(z)·exp(−x²/2a − y²/2b)·s²·Δln s/(2πε₀·√(ab)),   a = σx² + s², b = σy² + s²,

where Λ_s is the line charge smoothed over s.
"""

import math

import numpy as np

from ..arrays import Floats
from ..constants import epsilon_0
from ..grid import Grid
from ..jit import kernel
from .bunch import Bunch

_LOG_STEP = 0.5  # Δln s
_WIDTHS = 128  # they span 28 decades
_WIDEST = 30.0  # wider Gaussians than this many distances add nothing to the field
_FAINT = 12.0  # a Gaussian whose exponent is below minus this adds nothing either
_TABLE_STEP = 0.03  # of Λ_s, in asinh(z/σz)
_POINT_LIKE = 100.0  # beyond so many rms sizes the bunch is a point charge


def far_field(
    bunch: Bunch,
    grid: Grid,
    slices: Floats,
    gamma: float,
    offsets: Floats,
    length: float | None = None,
) -> Floats:
    """−∇φ in V/m, (3, n), at these offsets from the bunch's centre in m, (3, n).

    `slices` is the charge in C at each z of `grid`, which is in the bunch's own coordinates. A
    coasting beam has the `length` in m that its charge fills.
    """
    long, short, size = bunch.sizes
    turn = np.diag([1, 1, 0 if length else gamma]) @ bunch.axes @ bunch.turn
    at_rest = turn @ offsets
    field = np.empty_like(at_rest)
    if length:
        line = np.array([slices.sum() / length])
        _sum_gaussians(at_rest, long, short, 0.0, np.zeros(1), line, field)
    else:
        rest_size = gamma * size
        _sum_gaussians(at_rest, long, short, rest_size, rest_size * grid.z, gamma * slices, field)
    return turn.T @ field / epsilon_0


@kernel
def _sum_gaussians(
    at: Floats, long: float, short: float, size: float, z: Floats, charge: Floats, out: Floats
) -> None:
    """ε₀ times the rest-frame field of charges at z, or without a `size` of an endless line."""
    narrowest = (min(short, size) if size else short) / 4
    squares = (narrowest * np.exp(_LOG_STEP * np.arange(_WIDTHS))) ** 2
    per_a, per_b = 1 / (long**2 + squares), 1 / (short**2 + squares)
    weights = squares * np.sqrt(per_a * per_b) * _LOG_STEP / (2 * np.pi)
    largest, total = max(long, size), charge.sum()
    middle = int(math.asinh(_POINT_LIKE * largest / size) / _TABLE_STEP) + 2 if size else 0
    # Λ_s and its slope are worked out only where a particle asks for them.
    table = np.empty((2 * middle + 2, _WIDTHS, 2))
    known = np.zeros((2 * middle + 2, _WIDTHS), np.bool_)
    for n in range(at.shape[1]):
        x, y, height = at[0, n], at[1, n], at[2, n]
        distance = math.sqrt(x * x + y * y + height * height)
        if size and distance > _POINT_LIKE * largest:
            strength = total / (4 * np.pi * distance**3)
            out[0, n], out[1, n], out[2, n] = strength * x, strength * y, strength * height
            continue
        place = math.asinh(height / size) / _TABLE_STEP + middle if size else 0.0
        row = int(place)
        widest = math.log(_WIDEST * max(distance, largest) / narrowest) / _LOG_STEP
        fx = fy = fz = 0.0
        for s in range(min(int(widest), _WIDTHS - 1), -1, -1):
            exponent = (x * x * per_a[s] + y * y * per_b[s]) / 2
            if exponent > _FAINT:
                break
            line, slope = total, 0.0
            if size:
                line = 0.0
                for end in (row, row + 1):
                    if not known[end, s]:
                        here = size * math.sinh((end - middle) * _TABLE_STEP)
                        table[end, s, 0], table[end, s, 1] = _smoothed(z, charge, here, squares[s])
                        known[end, s] = True
                    line += (1 - abs(place - end)) * table[end, s, 0]
                    slope += (1 - abs(place - end)) * table[end, s, 1]
            term = weights[s] * math.exp(-exponent)
            fx += term * line * x * per_a[s]
            fy += term * line * y * per_b[s]
            fz -= term * slope
        out[0, n], out[1, n], out[2, n] = fx, fy, fz


@kernel
def _smoothed(z: Floats, charge: Floats, here: float, square: float) -> tuple[float, float]:
    """Λ_s and its slope. Each slice is a Gaussian too, just wide enough for a smooth sum."""
    per_variance = 1 / (square + 0.5 * (z[1] - z[0]) ** 2)
    line = slope = 0.0
    for j in range(len(z)):
        exponent = (here - z[j]) ** 2 * per_variance / 2
        if charge[j] and exponent < 20:
            term = charge[j] * math.exp(-exponent)
            line += term
            slope -= term * (here - z[j]) * per_variance
    norm = math.sqrt(per_variance / (2 * np.pi))
    return norm * line, norm * slope
