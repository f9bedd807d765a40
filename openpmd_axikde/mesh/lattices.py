"""Telling whether particles were loaded on a regular lattice, and finding its cells.

A lattice beats with the mesh. The pattern is coherent, so on the mesh it looks like a real wave.
The particles give it away: they lie in layers, which share a value of r, x, y or z.
"""

import math
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats

GOLDEN = (math.sqrt(5) - 1) / 2  # its multiples alias with no period

_SAMPLE = 4096  # particles
_FEWEST_LAYERS = 4  # fewer planes or shells are a beam's real shape
_LEAST_SHARING = 24  # particles in each, which is more than symmetrised beams have
_ROUNDING = 1e-6  # of a radius that comes from x and y in single precision
_THICKNESS = 1e-4  # of a regular layer, over the interquartile range of the values
_REGULAR = 0.2  # the median change of the logarithm from one spacing to the next, at most
_EMPTY = 1.9  # a gap that is so many times wider than the next is empty space


@lru_cache(maxsize=8)
def even_picks(count: int, most: int) -> NDArray[np.intp]:
    """At most so many indices below `count`, one from each equal stretch, that match no period."""
    parts = min(count, most)
    edges = np.arange(parts + 1) * count // max(parts, 1)
    return edges[:-1] + (np.arange(1, parts + 1) * GOLDEN % 1 * np.diff(edges)).astype(np.intp)


def lattice_steps(x: NDArray, y: NDArray, z: NDArray) -> tuple[float, float] | None:
    """The typical steps (m) in r and z of a lattice, or None. Positions are in m, each (n,).

    The step is zero along an axis that has no layers.
    """
    picks = even_picks(len(x), _SAMPLE)
    xs, ys, zs = (np.asarray(column[picks], float) for column in (x, y, z))
    most = min(len(x) / _LEAST_SHARING, len(xs) / 2)
    steps = _typical_gap(np.hypot(xs, ys), _ROUNDING, most), _typical_gap(zs, 0.0, most)
    return steps if any(steps) else None


def _typical_gap(values: Floats, tolerance: float, most_layers: float) -> float:
    """The gap between layers that the median particle has, or zero if there are no layers."""
    values = np.sort(values)
    layers = values[np.append(True, np.diff(values) > tolerance * np.abs(values[1:]))]
    if not _FEWEST_LAYERS <= len(layers) <= most_layers:
        return 0.0
    return float(np.median(np.interp(values, layers[:-1], np.diff(layers))))


def regular_layers(values: Floats, least_sharing: float = 1) -> Floats | None:
    """The distinct values, if their spacing changes smoothly and so many share each on average."""
    values = np.sort(values).astype(float, copy=False)
    # The quartiles, since one far stray must not make everything else look like rounding.
    thickness = _THICKNESS * (values[3 * len(values) // 4] - values[len(values) // 4])
    gaps = np.diff(values)
    layers = values[np.append(True, gaps > thickness)]
    if not _FEWEST_LAYERS < len(layers) <= len(values) / least_sharing:
        return None
    if gaps[gaps > thickness].min() < 3 * thickness:  # a layer has frayed, and would count twice
        return None
    return layers if np.median(np.abs(np.diff(np.log(np.diff(layers))))) <= _REGULAR else None


def cell_edges(layers: Floats, radial: bool) -> tuple[Floats, Floats]:
    """The lower and the upper edge of the cell that each layer stands for."""
    gaps = np.diff(layers, prepend=-np.inf, append=np.inf)
    below, above = gaps[:-1], gaps[1:]
    low = layers - np.where(below > _EMPTY * above, above, below) / 2
    high = layers + np.where(above > _EMPTY * below, below, above) / 2
    if radial and low[0] < above[0]:
        low[0] = 0
    return low, high


def pitch_of(values: Floats) -> float:
    """The spacing of the layers, if nine in ten have it to 1%; else 0."""
    if (layers := regular_layers(values)) is None:
        return 0.0
    gaps = np.diff(layers)
    pitch = float(np.median(gaps))
    return pitch if np.mean(np.abs(gaps - pitch) < pitch / 100) > 0.9 else 0.0
