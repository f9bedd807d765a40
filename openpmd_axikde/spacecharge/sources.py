"""From particles to sources: bunches of one velocity each, with smooth modes on their own mesh."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import iadd

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats, plain
from ..deposition.modes import SIGNIFICANT, Spectrum, fade_in
from ..grid import Grid
from ..jit import kernel, parallel_map
from ..mesh import mode_transfer
from ..mesh.binning import Binned
from ..mesh.mode_transfer import (
    BLOCK,
    CHARGE,
    HEIGHT,
    RADIUS,
    Placement,
    mode_charges,
    new_mode_sums,
    slot,
)
from .bunch import REACH, Window, chunks, membership_at
from .groups import MAX_GROUPS, Group, Particles, Settings, first_group, next_group
from .resolution import mesh_shape, own_grid, shape_needed
from .search import SAMPLE, sample

# The first set of modes is always deposited. The next one fades in if the upper half of a set has
# this significance, or if a sample shows a symmetry of high order.
MODES, _STRONG = (4, 16, 32), 16.0
_PILOT_GRID = Grid(REACH, -REACH, REACH, 12, 5)
# The modes up to m = 2 never fade, and their kernels are no wider than this in r and z, in rms
# sizes. So the field follows the smallest change of the slices' centroids and ovality.
_WIDEST = [(0.4, 0.5), (1.0, 1.0), (1.0, 1.0)]


@dataclass(frozen=True, eq=False)
class Source:
    """One energy bin of a group."""

    group: Group
    bin: int
    grid: Grid  # in the bunch's own coordinates
    density: Floats  # C per unit volume of the grid, (components, nr, nz)
    spectrum: Spectrum | None  # of the modes that the scheme did not smooth
    gains: Floats  # of their kernels

    @cached_property
    def placement(self) -> Placement:
        return Placement.of(self.grid, self.group.bunch.affine)

    @cached_property
    def slices(self) -> Floats:
        """The charge at each z of the grid, C."""
        return self.grid.areas @ self.density[0] * self.grid.lengths

    @cached_property
    def u(self) -> tuple[float, float, float]:
        """Its p/mc."""
        return self.group.u(self.bin)


def find_sources(particles: Particles, settings: Settings) -> Iterator[Source]:
    """The densest bunch, then the densest of what that leaves over, and so on."""
    group, total = first_group(particles, settings), 0.0
    for number in range(1, MAX_GROUPS + 1):
        if group is None:
            return
        pilot = _pilot(group) if settings.modes is None else 0.0
        if len(group.bins.u) == 1:
            source, tallies = _source(group, 0, group.columns, pilot, settings)
            yield source
        else:
            for index, share in enumerate(group.bins.shares(group.particles.pz / particles.mc)):
                columns = [*group.columns[:4], plain(group.particles.weight * share)]
                yield _source(group, index, columns, pilot, settings)[0]
            tallies = _deposited(group, group.columns, _PILOT_GRID, 1, np.float32)[2]
        tallies[2] = total = total or tallies[2]
        group = next_group(group, tallies, particles, settings, whole=number == MAX_GROUPS - 1)


def _pilot(group: Group) -> float:
    """How far the second set of modes may fade in, judged from a sample on a coarse mesh."""
    picked = sample(group.columns, min(max(4 * SAMPLE, len(group.particles.x) // 128), 32 * SAMPLE))
    charge, squares, _ = _deposited(group, picked, _PILOT_GRID, MODES[1], np.float32)
    if not squares.any():
        return 0.0
    return fade_in(Spectrum(charge, squares, _PILOT_GRID, MODES[0]).significance.max(), SIGNIFICANT)


def _source(
    group: Group, index: int, columns: list[Floats], pilot: float, settings: Settings
) -> tuple[Source, Floats]:
    """Deposit on finer meshes and with more modes until the bunch is resolved, then smooth.

    Also return the tallies of `_bin_members`.
    """
    nr, nz = settings.mesh or mesh_shape(len(columns[0]))
    first = int(settings.scheme is not None)
    allowed = np.ones(settings.modes or MODES[0])  # how far each mode may fade in
    while True:
        grid, modes = own_grid(group.bunch, nr, nz, settings), len(allowed)
        charge, squares, tallies = _deposited(group, columns, grid, modes, settings.dtype)
        if not settings.mesh:
            nr, nz = shape_needed(charge, squares, grid, columns)
            if (nr, nz) != grid.shape:
                continue
        if modes <= first or not squares.any():
            spectrum = None
            break
        # Fine detail in r would show in the higher modes too, and so ask for the next set.
        waves = nr // 3 if first and modes == MODES[0] and not settings.modes else None
        spectrum = Spectrum(charge, squares, grid, first, waves)
        if settings.modes or modes == MODES[-1]:
            break
        highest = spectrum.significance[modes // 2 - first :].max()
        if not (more := allowed[-1] * max(pilot, fade_in(highest, _STRONG))):
            break
        allowed, pilot = np.append(allowed, [more] * (MODES[MODES.index(modes) + 1] - modes)), 0

    parts, gains = [], np.zeros(0)
    if settings.scheme is not None:
        positive, negative = float(charge[0].clip(0).sum()), float(charge[0].clip(None, 0).sum())
        sums = np.array([charge[0], squares])
        binned = Binned(grid, sums, len(columns[0]), positive=positive, negative=negative)
        parts.append(settings.scheme.smooth(binned, "auto").rho[None])
    if spectrum is not None:
        gains = spectrum.best_kernels(_WIDEST[first:]) * allowed[first:, None, None]
        gains = gains[: np.flatnonzero(gains[:, 0, 0])[-1] + 1]
        parts.append(spectrum.density(gains))
    density = np.concatenate(parts or [np.zeros((1, *grid.shape))])
    return Source(group, index, grid, density, spectrum, gains), tallies


def _deposited(
    group: Group, columns: list[Floats], grid: Grid, modes: int, dtype: type
) -> tuple[Floats, Floats, Floats]:
    """The `mode_charges` of the members among x, y, z, pz, weight, and `_bin_members`' tallies."""
    window = group.bunch.window(group.particles.mc)
    placement, count = Placement.of(grid, group.bunch.affine), len(columns[0])
    # The split depends on the input alone, so any number of threads gives the same bits.
    tasks = 2 ** int(math.log2(max(math.sqrt(count / 2**17), 1)))

    def task(part: slice) -> tuple[NDArray, Floats]:
        sums, pieces = new_mode_sums(grid, modes, dtype), (column[part] for column in columns)
        x, y, z, pz, weight = pieces
        scale = 1 / group.typical_weight  # which keeps q² in the range of single precision
        return sums, np.array(_bin_members(window, placement, x, y, z, pz, weight, scale, sums))

    results = parallel_map(task, chunks(count, -(-count // tasks)))
    sums, tallies = (reduce(iadd, each) for each in zip(*results, strict=True))
    return *mode_charges(sums, grid, modes, group.particles.charge * group.typical_weight), tallies


@kernel
def _bin_members(
    window: Window,
    mesh: Placement,
    x: Floats,
    y: Floats,
    z: Floats,
    pz: Floats,
    weight: Floats,
    scale: float,
    sums: NDArray,
) -> tuple[float, float, float]:
    """Bin scale·weight·membership. Return the count and |weight| left over, and all |weight|."""
    block = _, rows, _ = mode_transfer.new_block(sums)
    real = rows.dtype.type
    dr, shift = real(REACH / mesh.r_max), real(mesh.shift)
    dz = real(REACH / (mesh.z_max - mesh.shift))
    count = left = total = 0.0
    for start in range(0, len(x), BLOCK):
        part = slice(start, start + BLOCK)
        xs, ys, zs, ps, weights = x[part], y[part], z[part], pz[part], weight[part]
        mode_transfer.place_block(mesh, xs, ys, zs, sums, block)
        for n in range(len(xs)):
            r, height = rows[slot(RADIUS, n)] * dr, (rows[slot(HEIGHT, n)] - shift) * dz
            member = membership_at(window, max(r * r, height * height), ps[n])
            rows[slot(CHARGE, n)] = scale * weights[n] * member
            count += 1.0 - member if weights[n] != 0.0 else 0.0
            left += abs(weights[n]) * (1.0 - member)
            total += abs(weights[n])
        mode_transfer.scatter_block(block, len(xs), sums, (xs, ys, zs, ps, weights))
    return count, left, total
