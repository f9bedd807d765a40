"""The "auto" bandwidth: each band of detail is kept only where it stands above its own noise.

Bands in r and in z are independent, so the kernel can be narrow across an edge and wide along it.
"""

import math
from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats
from ..grid import Grid
from ..jit import kernel
from ..mesh.binning import Binned
from ..mesh.shares import Shares, collect, spread
from .bands import Bands, axial_bands, merge_both, radial_bands, split_both
from .gains import patch_gains
from .patches import Patches, patches_of
from .support import confine


@dataclass(frozen=True, eq=False)
class Choice:
    """What "auto" kept, as the bandwidths of a Gaussian kernel that passes as much noise."""

    grid: Grid
    gains: Floats  # (radial patches, axial patches)
    counts: Floats  # effective particles in each patch

    def typical(self) -> tuple[float, float]:
        """(h_r, h_z) in m, over the whole beam."""
        across, along = map(patches_of, _bands_of(self.grid))
        kept = spread(across.whole, along.whole, self.gains * self.counts)
        kept /= spread(across.whole, along.whole, self.counts)
        h_r, h_z = self._bandwidths(kept.max(axis=1), kept.max(axis=0))
        return float(h_r), float(h_z)

    def local(self) -> tuple[Floats, Floats]:
        """h_r and h_z in m at each point, each (nr, nz). They mean little outside the beam."""
        across, along = (_by_band(patches_of(bands)) for bands in _bands_of(self.grid))
        shape = (self.grid.nr, len(along[0].targets))
        in_r, in_z = np.zeros((*shape, len(across))), np.zeros((*shape, len(along)))
        for j, k in np.ndindex(len(across), len(along)):
            kept = collect(across[j], along[k], self.gains)
            np.maximum(in_r[..., j], kept, out=in_r[..., j])
            np.maximum(in_z[..., k], kept, out=in_z[..., k])
        h_r, h_z = self._bandwidths(in_r, in_z)
        return _all_points(h_r, self.grid), _all_points(h_z, self.grid)

    def _bandwidths(self, in_r: Floats, in_z: Floats) -> tuple[Floats, Floats]:
        # A Gaussian of h cells passes 1/(2√π·h) of all modes.
        radial, axial = (bands.powers.mean(axis=1) for bands in _bands_of(self.grid))
        scale = 1 / (2 * math.sqrt(math.pi))
        return scale * self.grid.dr / (in_r @ radial), scale * self.grid.dz / (in_z @ axial)


def adaptive_density(binned: Binned) -> tuple[Floats, Choice | None]:
    """The density in C/m³, (nr, nz), and what was chosen, unless there is no charge."""
    grid = binned.grid
    radial, axial = _bands_of(grid)
    if not binned.effective_count:
        return binned.rho, None
    across, along = patches_of(radial), patches_of(axial)
    distinct = np.s_[:, : len(axial.positions)]
    roots, grain = _scales(grid)
    _keep_temporaries()
    # The charge scale is taken out, so that no power of it can underflow.
    unit = math.sqrt(binned.squares.sum())
    variance = (binned.squares / grid.volumes)[distinct] / unit**2

    reach = np.flatnonzero(variance.any(axis=1))[-1] + 1
    details = split_both(radial, axial, (binned.rho[distinct] * (roots / unit))[:reach])
    counts = spread(across.points, along.points, variance * roots**2) * binned.effective_count
    gains = patch_gains(
        spread(across.samples, along.samples, details, square=True),
        spread(across.noise, along.noise, variance),
        grain / binned.count,
        counts,
        across,
        along,
    )
    # Most fine bands are noise throughout, and need not be put back together.
    rows, columns = _touched(across, gains.max(axis=1)), _touched(along, gains.max(axis=0))
    kept = collect(across.samples.of(rows), along.samples.of(columns), gains)
    _multiply_by_part(kept, details, rows, columns)
    rho = merge_both(radial, axial, kept, rows, columns) * (unit / roots)
    rho = _all_points(rho, grid)
    return confine(rho, binned) if binned.sign else rho, Choice(grid, gains, counts)


def _bands_of(grid: Grid) -> tuple[Bands, Bands]:
    return (
        radial_bands(grid.nr, grid.centering[0]),
        axial_bands(grid.nz, grid.centering[1], grid.periodic_z),
    )


@cache
def _keep_temporaries() -> None:
    """Once glibc has freed a block this large, it keeps a step's temporaries for the next step.

    Mapping them afresh would take a third of the time.
    """
    np.empty(30_000_000, np.uint8)


@lru_cache(maxsize=2)
def _scales(grid: Grid) -> tuple[Floats, Floats]:
    """√volume of each distinct point, and the noise of one unit charge in each patch."""
    sizes = grid.areas, np.full(grid.z_period, grid.dz) if grid.periodic_z else grid.lengths
    grains = (
        patches.noise.spread(np.ones((len(size), 1))) / patches.points.spread(size[:, None])
        for patches, size in zip(map(patches_of, _bands_of(grid)), sizes, strict=True)
    )
    return np.outer(*map(np.sqrt, sizes)), np.outer(*grains)


def _touched(patches: Patches, gains: Floats) -> NDArray[np.intp]:
    """The samples that lie in a patch with some gain."""
    return np.flatnonzero(gains[patches.samples.targets].any(axis=1))


@kernel
def _multiply_by_part(
    part: Floats, whole: Floats, rows: NDArray[np.intp], columns: NDArray[np.intp]
) -> None:
    for i in range(len(rows)):
        source = whole[rows[i]]
        for j in range(len(columns)):
            part[i, j] *= source[np.uint64(columns[j])]


def _all_points(values: Floats, grid: Grid) -> Floats:
    """Repeat the first column of a periodic mesh's distinct points as its last node."""
    return values if values.shape[1] == grid.nz else np.hstack([values, values[:, :1]])


def _by_band(patches: Patches) -> list[Shares]:
    targets, weights, size = patches.points
    taps = (np.s_[:, 2 * band : 2 * band + 2] for band in range(len(patches.modes)))
    return [Shares(targets[pair].copy(), weights[pair].copy(), size) for pair in taps]
