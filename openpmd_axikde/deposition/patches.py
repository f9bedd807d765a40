"""Patches: the small neighbourhoods within a band over which detail is compared with noise."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats
from ..mesh.shares import Shares, hats
from .bands import Bands

_MODES_A_PATCH = 1.6


@dataclass(frozen=True, eq=False)
class Patches:
    """The patches of all bands of one axis, finest band first."""

    band: NDArray[np.intp]  # (patches,): the band that each lies in
    modes: Floats  # (bands,): independent modes a patch
    samples: Shares  # from the bands' samples
    points: Shares  # from the mesh points, with two taps for each band
    noise: Shares  # the same, times the part of a point's noise that falls in the band
    neighbours: Shares  # from each patch to itself and those beside it
    parents: Shares  # from each patch to those of the next coarser band
    whole: Shares  # from each patch to its band


@lru_cache(maxsize=8)
def patches_of(bands: Bands) -> Patches:
    modes = bands.powers.sum(axis=1) ** 2 / (bands.powers**2).sum(axis=1)
    counts = np.maximum(np.rint(modes / _MODES_A_PATCH), 1).astype(np.intp)
    band = np.repeat(np.arange(len(counts)), counts)
    starts = np.cumsum(counts) - counts

    def near(index: int, positions: Floats) -> Shares:
        """To the patches of one band, from positions along the axis, 0 … 1."""
        local = hats(positions * counts[index] - 0.5, counts[index], bands.periodic)
        return Shares(local.targets + starts[index], local.weights, len(band))

    def join(stack: Callable[[list], NDArray], parts: list[Shares]) -> Shares:
        targets, weights, _ = zip(*parts, strict=True)
        return Shares(stack(list(targets)), stack(list(weights)), len(band))

    def middles(count: int, offset: float = 0.5) -> Floats:
        return (np.arange(count) + offset) / count

    last, first = len(counts) - 1, 0.0 if bands.periodic else 0.5
    points = join(np.hstack, [near(k, bands.positions) for k in range(len(counts))])
    edges = [
        join(np.vstack, [near(k, middles(count, side)) for k, count in enumerate(counts)])
        for side in (0.0, 1.0)
    ]
    neighbours = join(np.hstack, edges)
    return Patches(
        band,
        modes / counts,
        join(np.vstack, [near(k, middles(n, first)) for k, n in enumerate(bands.samples)]),
        points,
        points._replace(weights=points.weights * np.repeat(bands.noise.T, 2, axis=1)),
        neighbours._replace(weights=neighbours.weights / 2),
        join(np.vstack, [near(min(k + 1, last), middles(n)) for k, n in enumerate(counts)]),
        Shares(band[:, None].copy(), np.ones((len(band), 1)), len(counts)),
    )
