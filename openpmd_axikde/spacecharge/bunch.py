"""Finding a bunch among satellites, strays and other energy groups, and its own coordinates."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..arrays import Floats, as_columns, plain
from ..jit import inline, kernel, parallel_map

# Membership of a bunch falls from 1 to 0 between these many rms sizes from its centroid.
CORE, REACH = 4.75, 5.5
SAMPLE = 2048
CHUNK = 2**15
_FEWEST = 16  # particles whose second moments mean something
# A smaller spread of rapidity counts as this one: so small a difference never splits a bunch.
_NARROWEST_RAPIDITY = 0.05
_FLATTEST = 1e4
_THINNEST = 1e-9  # the length of a sheet of charge, over its width
# The search starts from the densest such share of the charge in z, then in rapidity, x and y.
_SEED_SHARES = (0.03, 0.45, 0.45, 0.45)
_MAX_ROUNDS = 40


class Window(NamedTuple):
    """The centre, the symmetric map to unit sizes, and the limits of a fourth coordinate."""

    x: float
    y: float
    z: float
    xx: float
    xy: float
    yy: float
    zz: float
    lowest: float = -2e100
    low: float = -1e100
    high: float = 1e100
    highest: float = 2e100


@dataclass(frozen=True)
class Bunch:
    """The first and second moments of a bunch, in m and m². `u` is its mean pz/mc."""

    centre: tuple[float, float, float]
    xx: float
    xy: float
    yy: float
    zz: float
    u: float = 0.0
    u_limits: tuple[float, ...] = Window(*[0.0] * 7)[7:]

    @cached_property
    def sizes(self) -> tuple[float, float, float]:
        """The rms sizes along the long and the short transverse axis, and along z, m."""
        mean, half = (self.xx + self.yy) / 2, math.hypot((self.xx - self.yy) / 2, self.xy)
        long = math.sqrt(mean + half)
        short = math.sqrt(max(mean - half, (long / _FLATTEST) ** 2))
        return long, short, max(math.sqrt(self.zz), _THINNEST * long)

    @property
    def aspect(self) -> float:
        """The long transverse size over the short one."""
        return self.sizes[0] / self.sizes[1]

    @property
    def tilt(self) -> float:
        """The angle from the x axis to the long axis, rad."""
        return math.atan2(2 * self.xy, self.xx - self.yy) / 2

    @cached_property
    def affine(self) -> tuple[float, ...]:
        """The centre, then xx, xy, yy and zz of the map Σ^(−1/2) that makes the bunch round."""
        long, short, length = (1 / size for size in self.sizes)
        mean, half = (long + short) / 2, (long - short) / 2
        cos, sin = half * math.cos(2 * self.tilt), half * math.sin(2 * self.tilt)
        return *self.centre, mean + cos, sin, mean - cos, length

    def window(self, mc: float = 1.0) -> Window:
        """For kernels whose fourth coordinate is mc·u."""
        return Window(*self.affine, *(mc * limit for limit in self.u_limits))

    def membership(self, x: ArrayLike, y: ArrayLike, z: ArrayLike, u: ArrayLike) -> Floats:
        """How much each particle belongs to the bunch, from 0 to 1, (n,)."""
        columns = [plain(column) for column in as_columns(x=x, y=y, z=z, u=u, weight=1.0)]
        return self.member_weights(columns, 1.0)

    def member_weights(self, columns: list[Floats], mc: float) -> Floats:
        """weight × membership of the particles x, y, z, pz, weight."""
        x, y, z, pz, weight = columns
        return _weigh_members(self.window(mc), x, y, z, pz, weight)


def find_bunch(
    x: Floats, y: Floats, z: Floats, pz: Floats, weight: Floats, mc: float = 1.0
) -> Bunch:
    """The densest connected bunch of these particles, with |weight| as their weights.

    x, y and z are in m, and pz/mc is γβz; all are (n,). The search starts from the densest spot of
    a sample, and repeats "take the moments of what lies within five rms sizes" until that settles.
    One pass over all particles then gives the moments.
    """
    columns = [plain(column) for column in as_columns(x=x, y=y, z=z, pz=pz, weight=weight)]
    return refit(seek(sample(columns, SAMPLE), mc), columns, mc)


def sample(columns: list[Floats], count: int) -> list[Floats]:
    """About `count` of the particles, or all if few of those carry weight (the last column)."""
    if len(columns[0]) <= count:
        return columns
    chosen = _spread_indices(len(columns[0]), count)
    picked = [plain(column[chosen]) for column in columns]
    weight = np.abs(picked[-1])
    return picked if weight.sum() > 4 * _FEWEST * weight.max() else columns


@lru_cache(maxsize=8)
def _spread_indices(total: int, count: int) -> NDArray[np.intp]:
    """One index from each of `count` equal stretches, placed so as to match no lattice."""
    steps = np.arange(count)
    inside = np.random.default_rng(0).random(count)
    return np.minimum((steps + inside) * (total / count), total - 1).astype(np.intp)


def seek(particles: list[Floats], mc: float, whole: bool = False) -> Bunch:
    """The iteration of `find_bunch`. With `whole` it starts from all particles instead."""
    x, y, z, pz, weight = particles
    columns = [x, y, z, plain(np.arcsinh(pz / mc)), weight]
    window = None if whole else _seed(*columns)
    settled = 0.0
    for _ in range(_MAX_ROUNDS):
        total, bunch, spread = _moments(window, columns)
        long, short, length = bunch.sizes
        if whole and not long:
            return bunch
        if not whole and not (total and long < _FLATTEST * short and length > _THINNEST * long):
            # The seed was one row or plane of a lattice.
            return seek(particles, mc, whole=True)
        spread = max(spread, _NARROWEST_RAPIDITY)
        limits = [bunch.u + step * spread for step in (-REACH, -CORE, CORE, REACH)]
        if abs(total - settled) <= 1e-4 * total:
            break
        window, settled = Window(*bunch.affine, *limits), total
    u_limits = tuple(math.sinh(min(max(limit, -200), 200)) for limit in limits)
    return Bunch(bunch.centre, bunch.xx, bunch.xy, bunch.yy, bunch.zz, math.sinh(bunch.u), u_limits)


def refit(bunch: Bunch, columns: list[Floats], mc: float) -> Bunch:
    """The moments of all members of `bunch` among the particles x, y, z, pz, weight."""
    fit = _moments(bunch.window(mc) if bunch.sizes[0] else None, columns)[1]
    return Bunch(fit.centre, fit.xx, fit.xy, fit.yy, fit.zz, fit.u / mc, bunch.u_limits)


def modes_needed(aspect: float, offset: float = 0.0) -> int:
    """How many modes a round mesh needs for about 1% of the field of a Gaussian beam.

    `aspect` is its long rms size over its short one, `offset` the distance from its centroid to
    the mesh's axis in rms sizes. Mode 2n of an oval beam falls as ((aspect − 1)/(aspect + 1))ⁿ.
    """
    ratio = min((aspect - 1) / (aspect + 1), 0.999)
    oval = 2 * math.floor(math.log(0.015) / math.log(ratio)) if ratio > 0 else 0
    shifted = math.ceil(3 * min(offset, 100) * math.sqrt(aspect)) + 1 if offset > 0.015 else 0
    return 1 + oval + shifted


def chunks(count: int, size: int = CHUNK) -> list[slice]:
    """Slices that cover `count` particles."""
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def _seed(x: Floats, y: Floats, z: Floats, rapidity: Floats, weight: Floats) -> Window | None:
    chosen = np.arange(len(x))
    spans = []
    for values, share in zip((z, rapidity, x, y), _SEED_SHARES, strict=True):
        chosen = chosen[np.argsort(values[chosen])]
        start, stop = _shortest_span(values[chosen], np.abs(weight[chosen]), share)
        chosen = chosen[start:stop]
        low, high = float(values[chosen[0]]), float(values[chosen[-1]])
        spans.append(((low + high) / 2, high - low))
    (z0, length), (middle, spread), (x0, width), (y0, height) = spans
    if not (width and height and length):
        return None
    spread = max(spread, _NARROWEST_RAPIDITY)
    limits = (middle + step * spread for step in (-REACH, -CORE, CORE, REACH))
    return Window(x0, y0, z0, 1 / width, 0.0, 1 / height, 1 / length, *limits)


@kernel
def _shortest_span(values: Floats, weight: Floats, share: float) -> tuple[int, int]:
    """The shortest run of sorted values that holds this share of the weight, and enough of them."""
    needed, held, stop = share * weight.sum(), 0.0, 0
    best = 0, len(values)
    for start in range(len(values)):
        while stop < len(values) and (held < needed or stop - start < _FEWEST):
            held += weight[stop]
            stop += 1
        if held < needed or stop - start < _FEWEST:
            break
        if values[stop - 1] - values[start] < values[best[1] - 1] - values[best[0]]:
            best = start, stop
        held -= weight[start]
    return best


def _moments(window: Window | None, columns: list[Floats]) -> tuple[float, Bunch, float]:
    """The members' weight, their moments and the rms of their fourth coordinate.

    Without a window all particles are members.
    """
    x0, y0, z0, w0 = (float(column[0]) for column in columns[:4])
    if window is None:
        window = Window(x0, y0, z0, 0.0, 0.0, 0.0, 0.0)
    parts = parallel_map(
        lambda part: _sum_moments(window, w0, *(column[part] for column in columns)),
        chunks(len(columns[0]), 4 * CHUNK),
    )
    total, *sums = (sum(each) for each in zip(*parts, strict=True))
    if not math.isfinite(total + sum(sums)):
        raise FloatingPointError("the particles' second moments are not finite")
    x, y, z, w, xx, xy, yy, zz, ww = (each / (total or 1.0) for each in sums)
    xx, yy, zz, ww = (max(b - a * a, 0.0) for a, b in ((x, xx), (y, yy), (z, zz), (w, ww)))
    centre = (window.x + x, window.y + y, window.z + z)
    return total, Bunch(centre, xx, xy - x * y, yy, zz, w0 + w), math.sqrt(ww)


@inline
def membership(window: Window, dx: float, dy: float, dz: float, w: float) -> float:
    """From 0 to 1, at these distances from the centre and this fourth coordinate."""
    a, b = window.xx * dx + window.xy * dy, window.xy * dx + window.yy * dy
    inside = (REACH**2 - max(a * a + b * b, (window.zz * dz) ** 2)) / (REACH**2 - CORE**2)
    above = (w - window.lowest) / (window.low - window.lowest)
    below = (window.highest - w) / (window.highest - window.high)
    return max(min(min(inside, 1.0), min(above, below)), 0.0)


@kernel
def _sum_moments(
    window: Window, w0: float, x: Floats, y: Floats, z: Floats, w: Floats, weight: Floats
) -> tuple[float, ...]:
    total = sx = sy = sz = sw = sxx = sxy = syy = szz = sww = 0.0
    for n in range(len(x)):
        dx, dy, dz, dw = x[n] - window.x, y[n] - window.y, z[n] - window.z, w[n] - w0
        share = abs(weight[n]) * membership(window, dx, dy, dz, w[n])
        total += share
        sx += share * dx
        sy += share * dy
        sz += share * dz
        sw += share * dw
        sxx += share * dx * dx
        sxy += share * dx * dy
        syy += share * dy * dy
        szz += share * dz * dz
        sww += share * dw * dw
    return total, sx, sy, sz, sw, sxx, sxy, syy, szz, sww


@kernel
def _weigh_members(
    window: Window, x: Floats, y: Floats, z: Floats, w: Floats, weight: Floats
) -> Floats:
    members = np.empty(len(x))
    for n in range(len(x)):
        dx, dy, dz = x[n] - window.x, y[n] - window.y, z[n] - window.z
        members[n] = weight[n] * membership(window, dx, dy, dz, w[n])
    return members
