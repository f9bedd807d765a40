"""Finding a bunch among satellites, strays and other energy groups."""

import math

import numpy as np

from ..arrays import Floats, plain
from ..jit import chunks, kernel, parallel_map
from ..mesh.lattices import even_picks
from ..mesh.placement import Affine
from .bunch import ANY_ENERGY, CORE, FLATTEST, REACH, THINNEST, Bunch, Window, membership

SAMPLE = 1024  # particles that stand for all where a few per cent will do
_CHUNK = 2**17  # particles that are worth a thread
_FEWEST = 16  # particles whose second moments mean something
# A smaller spread of rapidity counts as this one: so small a difference never splits a bunch.
_NARROWEST_RAPIDITY = 0.05
# The search starts from the densest such share of the charge in z, then in rapidity, x and y.
_SEED_SHARES = (0.03, 0.45, 0.45, 0.45)
_MAX_ROUNDS = 40
_SETTLED = 1e-3  # the search ends when the members' charge changes by less than this share


def sample(columns: list[Floats], count: int) -> list[Floats]:
    """About `count` of the particles, or all if few of those carry weight (the last column)."""
    if len(columns[0]) <= count:
        return columns
    chosen = even_picks(len(columns[0]), count)
    picked = np.empty((len(columns), count))
    for column, row in zip(columns, picked, strict=True):
        column.take(chosen, out=row, mode="clip")
    picked.flags.writeable = False
    weight = np.abs(picked[-1])
    return list(picked) if weight.sum() > 4 * _FEWEST * weight.max() else columns


def seek(
    particles: list[Floats],
    mc: float,
    upright: bool,
    whole: bool = False,
    start: Window | None = None,
) -> Bunch:
    """The densest connected bunch in a sample of x, y, z, pz and weight, with |weight| as weights.

    The search begins in the window `start`, or at the densest spot, or with `whole` from all
    particles. It repeats "take the moments of what lies within five rms sizes" until that settles.
    """
    x, y, z, pz, weight = particles
    columns = [x, y, z, plain(np.arcsinh(pz / mc)), weight]
    window = None if whole else start or _seed(*columns)
    settled = 0.0
    for _ in range(_MAX_ROUNDS):
        total, centre, covariance, rapidity, spread = _moments(window, columns)
        bunch = Bunch(centre, covariance, math.sinh(rapidity), upright=upright)
        long, short, length = bunch.sizes
        if whole and not long:
            return bunch
        if not (whole or (total and long < FLATTEST * short and length > THINNEST * long)):
            return seek(particles, mc, upright, whole=True)  # it began in one plane of a lattice
        limits = _limits(rapidity, spread)
        if abs(total - settled) <= _SETTLED * total:
            break
        window, settled = Window(bunch.affine, limits), total
    bunch.u_limits = tuple(math.sinh(min(max(end, -200), 200)) for end in limits)
    return bunch


def refit(bunch: Bunch, columns: list[Floats], mc: float) -> Bunch:
    """The moments of all members of `bunch` among the particles x, y, z, pz, weight."""
    _, centre, covariance, pz, _ = _moments(bunch.window(mc) if bunch.sizes[0] else None, columns)
    return Bunch(centre, covariance, pz / mc, bunch.u_limits, bunch.upright)


def _limits(rapidity: float, spread: float) -> tuple[float, ...]:
    spread = max(spread, _NARROWEST_RAPIDITY)
    return tuple(rapidity + step * spread for step in (-REACH, -CORE, CORE, REACH))


def _seed(x: Floats, y: Floats, z: Floats, rapidity: Floats, weight: Floats) -> Window | None:
    """A window about the densest spot, or None if that has no size."""
    chosen = np.arange(len(x))
    spans = []
    for values, share in zip((z, rapidity, x, y), _SEED_SHARES, strict=True):
        chosen = chosen[values[chosen].argsort()]
        start, stop = _shortest_span(values[chosen], np.abs(weight[chosen]), share)
        chosen = chosen[start:stop]
        low, high = float(values[chosen[0]]), float(values[chosen[-1]])
        spans.append(((low + high) / 2, high - low))
    (z0, length), energy, (x0, width), (y0, height) = spans
    if not (width and height and length):
        return None
    affine = Affine.of((x0, y0, z0), np.diag([1 / width, 1 / height, 1 / length]))
    return Window(affine, _limits(*energy))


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


def _moments(
    window: Window | None, columns: list[Floats]
) -> tuple[float, tuple[float, float, float], Floats, float, float]:
    """The members' weight, centre and covariance, and the mean and rms of the fourth coordinate.

    Without a window all particles are members.
    """
    x, y, z, w, weight = columns
    first = float(w[0])
    if window is None:
        origin = float(x[0]), float(y[0]), float(z[0])
        window = Window(Affine.of(origin, np.zeros((3, 3))), ANY_ENERGY)
    parts = parallel_map(
        lambda part: _sum_moments(window, first, x[part], y[part], z[part], w[part], weight[part]),
        chunks(len(x), _CHUNK),
    )
    total, *sums = parts[0] if len(parts) == 1 else map(sum, zip(*parts, strict=True))
    if not math.isfinite(total + sum(sums)):
        raise FloatingPointError("the particles' second moments are not finite")
    a, b, c, d, aa, ab, ac, bb, bc, cc, dd = (each / (total or 1.0) for each in sums)
    ab, ac, bc = ab - a * b, ac - a * c, bc - b * c
    covariance = np.array([[aa - a * a, ab, ac], [ab, bb - b * b, bc], [ac, bc, cc - c * c]])
    x0, y0, z0 = window.affine.origin
    return total, (x0 + a, y0 + b, z0 + c), covariance, first + d, math.sqrt(max(dd - d * d, 0.0))


@kernel
def _sum_moments(
    window: Window, first: float, x: Floats, y: Floats, z: Floats, w: Floats, weight: Floats
) -> tuple[float, ...]:
    x0, y0, z0 = window.affine.origin
    total = sx = sy = sz = sw = sxx = sxy = sxz = syy = syz = szz = sww = 0.0
    for n in range(len(x)):
        dx, dy, dz, dw = x[n] - x0, y[n] - y0, z[n] - z0, w[n] - first
        share = abs(weight[n]) * membership(window, x[n], y[n], z[n], w[n])
        total += share
        sx += share * dx
        sy += share * dy
        sz += share * dz
        sw += share * dw
        sxx += share * dx * dx
        sxy += share * dx * dy
        sxz += share * dx * dz
        syy += share * dy * dy
        syz += share * dy * dz
        szz += share * dz * dz
        sww += share * dw * dw
    return total, sx, sy, sz, sw, sxx, sxy, sxz, syy, syz, szz, sww
