"""Binning and reading with cubic B-splines, in one to four dimensions."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats
from ..jit import inline, kernel
from ..mesh.vectors import add_to, lanes, vector
from .particles import WEIGHT

# The shares of four neighbouring nodes, as coefficients of f³, f², f and 1 for the fraction f.
_POLYNOMIALS = np.array([(-1, 3, -3, 1), (3, -6, 3, 0), (-3, 0, 3, 0), (1, 4, 1, 0)]) / 6
_CUBIC, _SQUARE, _LINEAR, _CONSTANT = map(tuple, _POLYNOMIALS.tolist())


@inline
def _spline(f: float) -> Any:
    """The vector of those four shares."""
    return ((vector(_CUBIC) * f + vector(_SQUARE)) * f + vector(_LINEAR)) * f + vector(_CONSTANT)


@kernel
def bin_cubic(
    samples: Floats,
    count: int,
    rows: NDArray[np.intp],
    step: float,
    first: Floats,
    shape: NDArray[np.intp],
    sums: Floats,
) -> None:
    """Share the first samples of a polar block among 4 nodes along each of its `rows`.

    The mesh `sums` is flat, and its nodes are whole numbers of steps from `first` on. Samples
    beyond it pile up on its outer three nodes, which the caller must not use.
    """
    axes, weights = len(rows), samples[WEIGHT][:count]
    fractions, corners = np.empty((axes, count)), np.empty(count, np.uint32)
    for axis in range(axes):
        values, fraction = samples[rows[axis]], fractions[axis]
        length, origin = np.uint32(shape[axis] if axis else 0), first[axis] + 1
        per_step, last = 1 / step, shape[axis] - 4.0
        for k in range(count):
            node = values[k] * per_step - origin
            node = node if node > 0.0 else 0.0
            node = node if node < last else last
            corners[k] = corners[k] * length + np.int32(node)
            fraction[k] = node - np.floor(node)
    inner, outer = fractions[axes - 1], fractions[max(axes - 2, 0)]
    if axes == 1:
        for k in range(count):
            add_to(sums, corners[k], _spline(inner[k]) * weights[k])
        return
    stride = shape[-1]
    # Axes before the last two are walked here, one combination of their nodes at a time.
    for combination in range(4 ** (axes - 2)):
        offset, shares = 0, weights
        for axis in range(axes - 2):
            tap = combination >> 2 * axis & 3
            offset += tap * shape[axis + 1 :].prod()
            a, b, c, d = _POLYNOMIALS[:, tap]
            f = fractions[axis]
            shares = shares * (((a * f + b) * f + c) * f + d)
        for k in range(count):
            across, corner = _spline(inner[k]) * shares[k], offset + corners[k]
            a, b, c, d = lanes(_spline(outer[k]))
            add_to(sums, corner, across * a)
            add_to(sums, corner + stride, across * b)
            add_to(sums, corner + 2 * stride, across * c)
            add_to(sums, corner + 3 * stride, across * d)


def read_cubic(coefficients: Floats, nodes: Floats) -> Floats:
    """The spline at fractional indices, (axes, n). It has no coefficient outside the mesh.

    scipy.ndimage does this too, but importing it would take a tenth of a short command's time.
    """
    shape = np.array(coefficients.shape)
    return _read(coefficients.reshape(-1), shape, np.ascontiguousarray(nodes))


@kernel
def _read(coefficients: Floats, shape: NDArray[np.intp], nodes: Floats) -> Floats:
    values = np.zeros(nodes.shape[1])
    shares, places = np.empty(4 ** len(shape)), np.empty(4 ** len(shape), np.intp)
    for k in range(len(values)):
        shares[0], places[0], count = 1.0, 0, 1
        for axis, length in enumerate(shape):
            node = min(max(nodes[axis, k], -3.0), length + 2.0)
            taps = lanes(_spline(node - np.floor(node)))
            for tap in range(3, -1, -1):  # backwards, since tap 0 overwrites what the others read
                index, share = int(np.floor(node)) + tap - 1, taps[tap]
                if not (0 <= index < length and share > 0):
                    index, share = 0, 0.0
                for earlier in range(count):
                    shares[tap * count + earlier] = shares[earlier] * share
                    places[tap * count + earlier] = places[earlier] * length + index
            count *= 4
        for corner in range(count):
            values[k] += shares[corner] * coefficients[places[corner]]
    return values
