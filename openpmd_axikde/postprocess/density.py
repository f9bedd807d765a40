"""The density of bunches in a file, on a mesh that fits them."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from ..arrays import Floats
from ..density.estimate import Bandwidth, Density, checked_bandwidth, require_few_points
from ..density.particles import (
    ROWS,
    RP,
    WEIGHT,
    Columns,
    R,
    Source,
    Totals,
    Z,
    beam_columns,
    moves_forwards,
)
from ..jit import kernel
from .bunch import Bunch
from .extent import KERNEL_REACH, NOMINAL_SIZE, Spread

_MARGIN = 0.1  # room for smoothing, as a share of the half width
_NOMINAL_MOMENTUM = 1e-27  # kg·m/s, about 2 eV/c


@dataclass(frozen=True)
class DensityChoice:
    """The number of points along r and any of rp and z, and limits that do not follow the beam."""

    points: dict[str, int]
    limits: dict[str, tuple[float, float]]
    bandwidth: Bandwidth = "auto"
    momenta: bool | None = None  # None: unless the beam moves along +z

    def __post_init__(self) -> None:
        checked_bandwidth(self.bandwidth, list(self.points))
        if min(self.points.values()) < 2:
            raise ValueError("the mesh needs at least 2 points along each axis")
        require_few_points(list(self.points.values()))
        for name, (low, high) in self.limits.items():
            if name not in self.points:
                raise ValueError(f"limits are given for {name}, but the mesh has no such axis")
            if not 1e-100 < high - low < 1e100:
                raise ValueError(f"the mesh cannot run from {name} = {low:g} to {high:g}")


@dataclass(frozen=True)
class MeshDensity:
    """A density on a uniform mesh, normalised as `Density` is."""

    axes: dict[str, Floats]
    values: Floats
    momenta: bool  # whether rp is in kg·m/s rather than rad
    bandwidth: tuple[float, ...] | None
    real_particles: float
    counts: tuple[int, int]  # macroparticles in the estimate, and those of them outside the mesh
    outside_share: float  # of the real particles


@dataclass(frozen=True)
class _Watched(Source):
    """A source that tallies, in each pass, the particles outside a box."""

    box: Floats = field(default_factory=lambda: np.tile([-math.inf, math.inf], (WEIGHT, 1)))
    tallies: list[tuple[int, int, float, float]] = field(default_factory=list)

    def accumulate(
        self, new_sums: Callable[[], Floats], add: Callable[[Floats, Floats], object]
    ) -> tuple[list[Floats], Totals]:
        def watch_and_add(sums: Floats, block: Floats) -> None:
            self.tallies.append(_tally(block, self.box))
            add(sums, block)

        self.tallies.clear()
        return super().accumulate(new_sums, watch_and_add)


def density_of_bunches(bunches: Sequence[Bunch], choice: DensityChoice) -> MeshDensity:
    """The number density of the bunches together. With "auto" the file is read once."""
    names, with_momenta = list(choice.points), "rp" in choice.points
    samples = [bunch.sample(with_momenta) for bunch in bunches]
    momenta = choice.momenta
    if momenta is None:
        momenta = with_momenta and not all(map(moves_forwards, samples))

    def chunks() -> Iterator[Columns]:
        for bunch in bunches:
            yield from (beam_columns(chunk, names, momenta) for chunk in bunch.chunks(with_momenta))

    parts = [beam_columns(sample, names, momenta) for sample in samples]
    sample = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    source = _Watched(sum(bunch.reader.count for bunch in bunches), sample, chunks)
    rows = [ROWS[name] for name in names]
    for name, row in zip(names, rows, strict=True):
        nominal = _NOMINAL_MOMENTUM if row == RP and momenta else NOMINAL_SIZE
        source.box[row] = choice.limits.get(name) or _fit_limits(source, row, nominal)
    steps = np.diff(source.box[rows]).ravel() / [count - 1 for count in choice.points.values()]
    resolution = dict(zip(names, steps, strict=True))
    density = Density(source, names, choice.bandwidth, momenta=momenta, resolution=resolution)
    for name, row, width in zip(names, rows, density.bandwidth or (), strict=False):
        if name not in choice.limits:
            source.box[row] += np.array([-(row != R), 1]) * KERNEL_REACH * width
    axes = {
        name: np.linspace(source.box[row, 0], source.box[row, 1], choice.points[name])
        for name, row in zip(names, rows, strict=True)
    }
    values = density.on_grid(*axes.values())
    count, outside, weight, outside_weight = map(math.fsum, zip(*source.tallies, strict=True))
    return MeshDensity(
        axes,
        values,
        momenta,
        density.bandwidth,
        weight * source.unit_weight,
        (int(count), int(outside)),
        outside_weight / weight,
    )


def _fit_limits(source: Source, row: int, nominal: float) -> tuple[float, float]:
    """Limits that hold all the particles except far outliers; those of rp are symmetric."""
    values, weight = source.pilot[row], source.pilot[WEIGHT]
    spread = Spread.of(values, weight) if row == Z else Spread.about_zero(values, weight)
    low, high = spread.cover(values[spread.admits(values)], complete=len(values) == source.count)
    middle, half = ((low + high) / 2, (high - low) / 2) if row == Z else (0.0, max(-low, high))
    half = (1 + _MARGIN) * half if half > 1e4 * math.ulp(middle) else nominal
    return 0.0 if row == R else middle - half, middle + half


@kernel
def _tally(block: Floats, box: Floats) -> tuple[int, int, float, float]:
    """The number of particles that have weight and of those outside, and the same by weight."""
    r, rp, z, weight = block[R], block[RP], block[Z], block[WEIGHT]
    r_max, (rp_min, rp_max), (z_min, z_max) = box[R, 1], box[RP], box[Z]
    radial_only = math.isinf(rp_max) and math.isinf(z_max)
    count = outside_count = 0
    total = outside_total = 0.0
    for k in range(len(r)):
        outside = r[k] > r_max
        if not radial_only:
            outside |= (rp[k] < rp_min) | (rp[k] > rp_max) | (z[k] < z_min) | (z[k] > z_max)
        count += weight[k] > 0
        outside_count += outside & (weight[k] > 0)
        total += weight[k]
        outside_total += weight[k] if outside else 0.0
    return count, outside_count, total, outside_total
