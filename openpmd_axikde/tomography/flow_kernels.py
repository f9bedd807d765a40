"""Compiled passes through the layers x ← x + a·s(a·x) of the fast flow.

Lengths are in knot spacings. `axes` holds the unit vectors a, (layers, d). `tables` holds each
shift s as c₀ + c₁f + c₂f² on every segment, (layers, segments, 3), where f counts from the
segment's left end and the middle segment boundary lies at 0. The outer segments never end.

Particles go through all layers in blocks that stay in the L1 cache. Each layer is split into short
loops, so that the arithmetic vectorises although the table look-ups do not.
"""

import numpy as np
from numpy.typing import NDArray

from ..jit import inline, kernel

BLOCK = 512


@inline
def _dot(axis: NDArray, block: NDArray, start: np.float32, out: NDArray) -> None:
    for i in range(BLOCK):
        out[i] = start + axis[0] * block[0, i] + axis[1] * block[1, i]
    for k in range(2, len(axis), 2):
        first, second = axis[k], axis[k + 1]
        for i in range(BLOCK):
            out[i] += first * block[k, i] + second * block[k + 1, i]


@inline
def _locate(position: NDArray, segments: int, index: NDArray, fraction: NDArray) -> None:
    last = np.float32(segments - 1)
    for i in range(BLOCK):
        left = np.floor(position[i])
        left = left if left > 0 else np.float32(0)  # written so that NaN lands inside the table
        left = left if left < last else last
        index[i] = np.int32(left)
        fraction[i] = position[i] - left


@kernel
def push(blocks: NDArray, axes: NDArray, tables: NDArray, tape: NDArray, volume: NDArray) -> None:
    """Move `blocks`, (count, d, BLOCK), through the layers in place.

    `volume`, (count, BLOCK), is multiplied by the Jacobian determinant. `tape`, (count, layers,
    BLOCK), records where each particle met each table; give it one block if nobody will read it.
    """
    segments = tables.shape[1]
    index = np.empty(BLOCK, np.uint32)
    fraction = np.empty(BLOCK, np.float32)
    shift = np.empty(BLOCK, np.float32)
    slope = np.empty(BLOCK, np.float32)
    for number in range(len(blocks)):
        block, stretch = blocks[number], volume[number]
        for layer in range(len(axes)):
            axis, table, position = axes[layer], tables[layer], tape[number % len(tape), layer]
            _dot(axis, block, np.float32(segments // 2), position)
            _locate(position, segments, index, fraction)
            for i in range(BLOCK):
                j, f = index[i], fraction[i]
                bend = table[j, 2] * f
                chord = table[j, 1] + bend
                shift[i] = table[j, 0] + chord * f
                slope[i] = chord + bend
            for i in range(BLOCK):
                stretch[i] *= np.float32(1) + slope[i]
            for k in range(len(axis)):
                component = axis[k]
                for i in range(BLOCK):
                    block[k, i] += component * shift[i]


@kernel
def pull(
    blocks: NDArray,
    gradients: NDArray,
    axes: NDArray,
    tables: NDArray,
    tape: NDArray,
    weights: NDArray,
) -> tuple[NDArray, NDArray]:
    """The gradients of Σ weight·[U(x) − ln det] with respect to `axes` and `tables`.

    `blocks` and `tape` are as `push` left them, and `gradients` holds weight·∂U/∂x in the shape
    of `blocks`. Both `blocks` and `gradients` are overwritten.
    """
    segments = tables.shape[1]
    by_axes = np.zeros(axes.shape, np.float32)
    by_tables = np.zeros(tables.shape, np.float32)
    index = np.empty(BLOCK, np.uint32)
    work = np.empty((4, BLOCK), np.float32)
    fraction, along, shift, change = work[0], work[1], work[2], work[3]
    for number in range(len(blocks)):
        block, gradient, weight = blocks[number], gradients[number], weights[number]
        for layer in range(len(axes) - 1, -1, -1):
            axis, table, by_table = axes[layer], tables[layer], by_tables[layer]
            _dot(axis, gradient, np.float32(0), along)
            _locate(tape[number, layer], segments, index, fraction)
            for i in range(BLOCK):
                j, f, force = index[i], fraction[i], along[i]
                half_curvature = table[j, 2]
                chord = table[j, 1] + half_curvature * f
                slope = chord + half_curvature * f
                inverse = weight[i] / (np.float32(1) + slope)
                shift[i] = table[j, 0] + chord * f
                change[i] = force * slope - (half_curvature + half_curvature) * inverse
                linear = force * f - inverse
                by_table[j, 0] += force
                by_table[j, 1] += linear
                by_table[j, 2] += (linear - inverse) * f
            for k in range(len(axis)):
                component, total = axis[k], np.float32(0)
                for i in range(BLOCK):
                    before = block[k, i] - component * shift[i]
                    total += gradient[k, i] * shift[i] + before * change[i]
                    block[k, i] = before
                    gradient[k, i] += component * change[i]
                by_axes[layer, k] += total
    return by_axes, by_tables


@kernel
def invert(points: NDArray, axes: NDArray, tables: NDArray) -> NDArray:
    """Undo the layers on `points`, (n, d), in place, and return ln det of the forward map, (n,)."""
    segments = tables.shape[1]
    middle = segments // 2
    volume = np.ones(len(points))
    for start in range(0, len(points), BLOCK):
        for layer in range(len(axes) - 1, -1, -1):
            axis, table = axes[layer], tables[layer]
            for i in range(start, min(start + BLOCK, len(points))):
                image = float(middle)
                for k in range(len(axis)):
                    image += axis[k] * points[i, k]
                j = int(min(max(image, 0.0), segments - 1.0))
                while j > 0 and j + table[j, 0] > image:
                    j -= 1
                while j < segments - 1 and j + 1 + table[j + 1, 0] <= image:
                    j += 1
                rise, left_slope = image - j - table[j, 0], 1.0 + table[j, 1]
                slope = np.sqrt(left_slope**2 + 4 * table[j, 2] * rise)
                shift = image - j - 2 * rise / (left_slope + slope)
                volume[i] *= slope
                for k in range(len(axis)):
                    points[i, k] -= axis[k] * shift
    return np.log(volume)
