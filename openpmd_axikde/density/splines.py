"""Binning with cubic B-splines, in one to four dimensions."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from ..arrays import Floats
from ..jit import kernel
from .particles import WEIGHT

_BATCH = 512
# The shares of four neighbouring nodes, as coefficients of f³, f², f and 1 for the fraction f.
_POLYNOMIALS = np.array([(-1, 3, -3, 1), (3, -6, 3, 0), (-3, 0, 3, 0), (1, 4, 1, 0)]) / 6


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

    The mesh `sums` is flat, and its nodes are whole numbers of steps from `first` on. Samples that
    would reach past it are left out. Their weights are overwritten.
    """
    axes = len(rows)
    fractions, places = np.empty((axes, _BATCH)), np.empty(_BATCH)
    corners, shares, taps = np.empty(_BATCH, np.uint32), np.empty(_BATCH), np.empty((4, _BATCH))
    stride = np.uint32(shape[-1])
    for start in range(0, count, _BATCH):
        size, weights = min(_BATCH, count - start), samples[WEIGHT][start:]
        for axis in range(axes):
            values, fraction = samples[rows[axis]][start:], fractions[axis]
            length, origin = float(shape[axis]), first[axis] + 1
            for k in range(size):
                node = values[k] / step - origin
                inside = (node >= 0.0) & (node < length - 3)
                node = node if inside else 0.0
                weights[k] *= inside
                places[k] = (places[k] * length if axis else 0.0) + np.floor(node)
                fraction[k] = node - np.floor(node)
        for k in range(size):
            corners[k] = np.int32(places[k])
        last = fractions[axes - 1]
        if axes == 1:
            for k in range(size):
                _add_spline(sums, corners[k], last[k], weights[k])
            continue
        # Axes before the last two are walked here, one combination of their nodes at a time.
        for combination in range(4 ** (axes - 2)):
            offset, current = 0, weights
            for axis in range(axes - 2):
                tap = combination >> 2 * axis & 3
                offset += tap * shape[axis + 1 :].prod()
                _share(shares, current, fractions[axis], tap, size)
                current = shares
            for tap in range(4):
                _share(taps[tap], current, fractions[axes - 2], tap, size)
            part = sums[offset:]
            for k in range(size):
                corner, fraction_k = corners[k], last[k]
                four = taps[0, k], taps[1, k], taps[2, k], taps[3, k]
                for tap in range(4):
                    _add_spline(part, corner + tap * stride, fraction_k, four[tap])


@kernel
def _share(out: Floats, weights: Floats, fractions: Floats, tap: int, size: int) -> None:
    a, b, c, d = _POLYNOMIALS[:, tap]
    for k in range(size):
        out[k] = weights[k] * (((a * fractions[k] + b) * fractions[k] + c) * fractions[k] + d)


@intrinsic
def _add_spline(typing: Any, sums: Any, corner: Any, fraction: Any, weight: Any) -> Any:
    """Share a weight among four neighbours in one 4-wide addition, which numba would not emit."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        array, corner, fraction, weight = arguments
        vector, fused = ir.VectorType(ir.DoubleType(), 4), ("contract",)

        def repeat(value: Any) -> Any:
            lane = builder.insert_element(vector(None), value, ir.IntType(32)(0))
            return builder.shuffle_vector(lane, lane, ir.VectorType(ir.IntType(32), 4)([0] * 4))

        def multiply_add(factor: Any, value: Any, term: Any) -> Any:
            return builder.fadd(builder.fmul(factor, repeat(value), flags=fused), term, flags=fused)

        shares, *lower = (vector(row) for row in _POLYNOMIALS.tolist())
        for coefficients in lower:
            shares = multiply_add(shares, fraction, coefficients)
        data = context.make_array(sums)(context, builder, array).data
        target = builder.bitcast(builder.gep(data, [corner]), vector.as_pointer())
        builder.store(multiply_add(shares, weight, builder.load(target, align=8)), target, align=8)

    return types.void(sums, types.intp, types.float64, types.float64), generate
