"""Compiled binning with quadratic B-splines, and its adjoint.

`positions`, (channels, n), are in steps of each target's mesh. Each row of `layout` describes one
target: its first node in the flat array, its first channel, and its node counts (the second is 0
for a profile). Particles beyond a mesh, lost ones included, count on its outermost nodes.
"""

import numpy as np
from numpy.typing import NDArray

from ..jit import inline, kernel

BLOCK = 1024
HALF = np.float32(0.5)


@inline
def _locate(positions: NDArray, nodes: int, index: NDArray, fraction: NDArray) -> None:
    """The first of each particle's three nodes, and how far along its interval it lies."""
    last = np.float32(nodes - 2.001)
    for i in range(len(positions)):
        position = positions[i] - HALF
        position = position if position > 0 else np.float32(0)
        position = position if position < last else last
        left = np.floor(position)
        index[i] = np.int32(left)
        fraction[i] = position - left


@inline
def _shares(fraction: np.float32) -> tuple[np.float32, np.float32, np.float32]:
    high = HALF * fraction * fraction
    return HALF - fraction + high, HALF + fraction - high - high, high


@inline
def _interpolate(nodes: NDArray, first: np.uint64, fraction: np.float32) -> tuple[float, float]:
    """The value and the slope of a spline."""
    low, middle, high = nodes[first], nodes[first + np.uint64(1)], nodes[first + np.uint64(2)]
    rise, bend = middle - low, (high - middle - middle + low) * fraction
    return HALF * (low + middle) + (rise + HALF * bend) * fraction, rise + bend


@inline
def _level_outside(positions: NDArray, nodes: int, slopes: NDArray) -> None:
    last = np.float32(nodes - 1.5)
    for i in range(len(positions)):
        slopes[i] = slopes[i] if (positions[i] > HALF) & (positions[i] < last) else np.float32(0)


@kernel
def deposit(positions: NDArray, weights: NDArray, layout: NDArray, out: NDArray) -> None:
    """Add the particles' `weights` to the flat array of nodes `out`."""
    index, fraction = np.empty((2, BLOCK), np.uint32), np.empty((2, BLOCK), np.float32)
    one, two = np.uint64(1), np.uint64(2)
    for offset, channel, count, second_count in layout:
        nodes = out[offset:]
        for start in range(0, len(weights), BLOCK):
            stop = start + BLOCK
            weight = weights[start:stop]
            _locate(positions[channel, start:stop], count, index[0], fraction[0])
            if second_count == 0:
                for i in range(len(weight)):
                    j, (low, middle, high) = index[0, i], _shares(fraction[0, i])
                    nodes[j] += weight[i] * low
                    nodes[j + one] += weight[i] * middle
                    nodes[j + two] += weight[i] * high
                continue
            _locate(positions[channel + 1, start:stop], second_count, index[1], fraction[1])
            for i in range(len(weight)):
                outer, (low, middle, high) = _shares(fraction[0, i]), _shares(fraction[1, i])
                for row in range(3):
                    k = np.uint64((index[0, i] + row) * second_count + index[1, i])
                    share = weight[i] * outer[row]
                    nodes[k] += share * low
                    nodes[k + one] += share * middle
                    nodes[k + two] += share * high


@kernel
def gather(
    positions: NDArray, potential: NDArray, layout: NDArray, slopes: NDArray | None
) -> NDArray:
    """The sum of all targets' `potential` at each particle, (n,).

    `slopes`, in the shape of `positions`, receives the derivatives unless it is None.
    """
    total = np.zeros(positions.shape[1], np.float32)
    index, fraction = np.empty((2, BLOCK), np.uint32), np.empty((2, BLOCK), np.float32)
    lines = np.empty((2, 3), np.float32)
    for offset, channel, count, second_count in layout:
        nodes = potential[offset:]
        for start in range(0, len(total), BLOCK):
            stop = start + BLOCK
            values = total[start:stop]
            _locate(positions[channel, start:stop], count, index[0], fraction[0])
            if second_count == 0:
                for i in range(len(values)):
                    value, slope = _interpolate(nodes, np.uint64(index[0, i]), fraction[0, i])
                    values[i] += value
                    if slopes is not None:
                        slopes[channel, np.uint64(start + i)] = slope
                continue
            _locate(positions[channel + 1, start:stop], second_count, index[1], fraction[1])
            for i in range(len(values)):
                for row in range(3):
                    k = np.uint64((index[0, i] + row) * second_count + index[1, i])
                    lines[0, row], lines[1, row] = _interpolate(nodes, k, fraction[1, i])
                value, slope = _interpolate(lines[0], np.uint64(0), fraction[0, i])
                values[i] += value
                if slopes is not None:
                    slopes[channel, start + i] = slope
                    across = _interpolate(lines[1], np.uint64(0), fraction[0, i])[0]
                    slopes[channel + 1, start + i] = across
        if slopes is not None:
            _level_outside(positions[channel], count, slopes[channel])
            if second_count:
                _level_outside(positions[channel + 1], second_count, slopes[channel + 1])
    return total
