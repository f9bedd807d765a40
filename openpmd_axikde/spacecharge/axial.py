"""The potential of each radial mode along z: the solution of k²u − u″ = s.

The source s is linear between the points and constant from the end points to the ends of the mesh.
Its convolution with exp(−k|z|)/2k is exact and takes one sweep each way, so cells may be any number
of times longer than wide. Lengths are in z steps, and arrays are (nz, modes).
"""

import numpy as np
from scipy.special import exprel

from ..arrays import Floats
from ..jit import inline, kernel


def solve_open(source: Floats, k: Floats, inset: float) -> tuple[Floats, Floats, Floats]:
    """Solve on an endless line, for points that start and stop `inset` inside the source's ends.

    Return u; −u′ at the first and the last point, (2, modes); and u at the lower end, (modes,).
    """
    decay, near, far = _weights(k)
    stub = inset * exprel(-k * inset) / (2 * k)
    below, above = stub * source[0], stub * source[-1]
    rising, falling = below.copy(), above.copy()
    potential = np.zeros_like(source)
    _sweep(source, decay, near, far, rising, potential, 1)
    _sweep(source, decay, near, far, falling, potential, -1)

    # The field of a cut-off end peaks within 1/k of it. Where that is less than a step, the mean
    # over the last step takes its place, so that interpolation gives that step its true force.
    exact = k * np.array([below - falling, rising - above])
    mean = potential[[0, -2]] - potential[[1, -1]]
    slopes = mean + (exact - mean) / (1 + (k * k) ** 2)
    return potential, slopes, below + np.exp(-k * inset) * falling


def mirrored(at_lower_end: Floats, k: Floats, distance: float, count: int) -> Floats:
    """u of the image in a grounded plane, at points from `distance` beyond the image's end on."""
    # The floor keeps the far tail clear of slow, denormal numbers.
    return -at_lower_end * np.exp(np.maximum(np.outer(distance + np.arange(count), -k), -200))


def solve_periodic(source: Floats, k: Floats) -> Floats:
    """Solve on a ring of distinct points, and return u."""
    weights = _weights(k)
    closed = np.concatenate([source, source[:1]])
    potential = np.zeros_like(closed)
    for direction in (1, -1):
        # A first lap finds what one period hands to the next; all earlier ones are a geometric sum.
        carried = np.zeros_like(k)
        _sweep(closed, *weights, carried, np.zeros_like(closed), direction)
        carried /= -np.expm1(-k * len(source))
        _sweep(closed, *weights, carried, potential, direction)
    return potential[:-1]


def _weights(k: Floats) -> tuple[Floats, Floats, Floats]:
    """The decay over a step, and the potential at a point from each end of the step beside it."""
    decay, whole = np.exp(-k), exprel(-k)
    # ∫ t·exp(−kt) dt over the step: the closed form cancels for small k.
    far = np.where(k < 1e-4, 1 / 2 - k / 3 + k * k / 8, (whole - decay) / k)
    return decay, (whole - far) / (2 * k), far / (2 * k)


@inline
def _flushed(value: float) -> float:
    """Zero for a value that is about to become denormal, and slow."""
    return value if abs(value) > 1e-200 else 0.0


@kernel
def _sweep(
    source: Floats,
    decay: Floats,
    near: Floats,
    far: Floats,
    carried: Floats,
    potential: Floats,
    direction: int,
) -> None:
    """Add the potential of the charge behind each point; `carried` holds it from end to end."""
    count, modes = source.shape
    row = 0 if direction > 0 else count - 1
    potential[row] += carried
    for _ in range(count - 1):
        behind, here, total = source[row], source[row + direction], potential[row + direction]
        for m in range(modes):
            carried[m] = _flushed(decay[m] * carried[m] + far[m] * behind[m] + near[m] * here[m])
            total[m] += carried[m]
        row += direction


@kernel
def sharpened(values: Floats, amount: float) -> Floats:
    """Take `amount` times the second difference off (batch, nz, modes), mirrored at the ends."""
    result, last = np.empty_like(values), values.shape[1] - 1
    for k in range(len(values)):
        for j in range(last + 1):
            below, here = values[k, abs(j - 1)], values[k, j]
            above, out = values[k, last - abs(last - j - 1)], result[k, j]
            for m in range(len(here)):
                out[m] = here[m] - amount * (below[m] - 2 * here[m] + above[m])
    return result


def falling_slope(values: Floats) -> Floats:
    """The fall of (batch, nz, modes) over a step in z: to fourth order, second near the ends."""
    if values.shape[1] < 5:  # only a coasting beam has so few points
        return np.zeros_like(values)
    return _falling_slope(values)


@kernel
def _falling_slope(values: Floats) -> Floats:
    result = np.empty_like(values)
    for k in range(len(values)):
        v, out = values[k], result[k]
        for j in range(2, len(v) - 2):
            a, b, c, d, slope = v[j - 2], v[j - 1], v[j + 1], v[j + 2], out[j]
            for m in range(len(slope)):
                slope[m] = (b[m] - c[m]) * (2 / 3) - (a[m] - d[m]) * (1 / 12)
        for m in range(v.shape[1]):
            out[0, m] = (3 * v[0, m] - 4 * v[1, m] + v[2, m]) / 2
            out[1, m], out[-2, m] = (v[0, m] - v[2, m]) / 2, (v[-3, m] - v[-1, m]) / 2
            out[-1, m] = (4 * v[-2, m] - 3 * v[-1, m] - v[-3, m]) / 2
    return result
