"""Stray light that stays put on the camera while the beam changes from step to step.

In one image, a wide patch beside a wide beam passes for a halo. The steps at which the beam is
small show the patch by itself. It is fitted to the pixels far from the beam in all images as a
Gaussian process, which also carries it under the beam.
"""

from collections.abc import Sequence

import numpy as np

from ..arrays import Floats
from .images import binned

CELLS = 28  # along each side
CLEAR = 6.0  # σ of the core, from which no beam is left
LENGTH = 0.25  # of a side: the correlation length of stray light


def stray_light(images: Sequence[Floats], cores: Sequence[tuple[Floats, Floats]]) -> Floats:
    """The light that all `images` share, less its mean. `cores` are centres and σ in pixels."""
    shape = images[0].shape
    factors = np.ceil(np.array(shape) / CELLS).astype(int)
    x, y = (binned(np.arange(1.0 * count), factors[[k]]) for k, count in enumerate(shape))
    cells = np.array([binned(image, factors) for image in images])
    clear = np.array(
        [np.hypot((x[:, None] - c[0]) / s[0], (y - c[1]) / s[1]) > CLEAR for c, s in cores]
    )
    counts, levels = clear.sum(axis=0), np.zeros((len(images), 1, 1))
    if (used := counts > 0).sum() < CELLS or not (neighbours := clear[:, 1:] & clear[:, :-1]).any():
        return np.zeros(shape)
    for _ in range(10):  # each image has a level of its own
        mean = np.sum((cells - levels) * clear, axis=0) / np.maximum(counts, 1)
        left = np.sum((cells - mean) * clear, axis=(1, 2), keepdims=True)
        levels = left / np.maximum(clear.sum(axis=(1, 2), keepdims=True), 1)
    light = mean[used] - mean[used].mean()
    noise = np.median(np.diff(cells, axis=1)[neighbours] ** 2) / counts[used]
    if (power := light.var() - 1.5 * noise.mean()) <= 0:
        return np.zeros(shape)

    def kernel(axis: int, places: Floats) -> Floats:
        return np.exp(-0.5 * ((places[:, None] - (x, y)[axis]) / (LENGTH * shape[axis])) ** 2)

    covariance = np.kron(kernel(0, x), kernel(1, y))[np.ix_(used.ravel(), used.ravel())]
    weights = np.zeros(used.shape)
    weights[used] = np.linalg.solve(covariance + np.diag(noise / (4 * power) + 1e-5), light)
    return kernel(0, np.arange(1.0 * shape[0])) @ weights @ kernel(1, np.arange(1.0 * shape[1])).T
