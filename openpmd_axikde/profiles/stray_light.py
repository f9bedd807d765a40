"""Stray light that stays put on the camera while the beam changes from step to step.

In one image, a wide patch beside a wide beam passes for a halo. The steps at which the beam is
small show the patch by itself. It is fitted to the pixels far from the beam in all images as a
Gaussian process, which also carries it under the beam.
"""

from collections.abc import Sequence

import numpy as np

from ..arrays import Floats
from .readout import Readout, block_means

CELLS = 28  # along each side
CLEAR = 6.0  # σ of the core, from which no beam is left
LENGTH = 0.25  # of a side: the correlation length of stray light


def stray_light(readouts: Sequence[Readout]) -> Floats:
    """The light that these images of one camera share, less its mean."""
    axes, shape = readouts[0].axes, readouts[0].signal.shape
    factors = np.ceil(np.array(shape) / CELLS).astype(int)
    x, y = coarse = [block_means(axis, factors[[k]]) for k, axis in enumerate(axes)]
    cells = np.array([block_means(readout.signal, factors) for readout in readouts])
    cores = [(readout.core.centre, readout.core.sigma) for readout in readouts]
    clear = np.array(
        [np.hypot((x[:, None] - c[0]) / s[0], (y - c[1]) / s[1]) > CLEAR for c, s in cores]
    )
    counts, levels = clear.sum(axis=0), np.zeros((len(readouts), 1, 1))
    if (used := counts > 1).sum() < CELLS:
        return np.zeros(shape)
    seen = np.ma.array(cells, mask=~clear)
    for _ in range(3):  # each image has a level of its own
        usual = np.ma.median(seen - levels, axis=0)
        levels = np.ma.median(seen - usual, axis=(1, 2), keepdims=True)
    # Where the images differ by more than their noise, the light is a tail of the beam.
    scatter = ((seen - levels - usual) ** 2).mean(axis=0).data[used]
    noise = 2 * scatter.mean() / counts[used] + scatter
    light = usual.data[used] - np.median(usual.data[used])
    if (power := np.mean(light**2 - noise)) <= 0:
        return np.zeros(shape)

    def kernel(axis: int, places: Floats) -> Floats:
        return np.exp(
            -0.5 * ((places[:, None] - coarse[axis]) / (LENGTH * np.ptp(axes[axis]))) ** 2
        )

    covariance = np.kron(kernel(0, x), kernel(1, y))[np.ix_(used.ravel(), used.ravel())]
    weights = np.zeros(used.shape)
    weights[used] = np.linalg.solve(covariance + np.diag(noise / (4 * power) + 1e-5), light)
    return kernel(0, axes[0]) @ weights @ kernel(1, axes[1]).T
