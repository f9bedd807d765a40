"""From particles to sources: bunches of one velocity each, with smooth modes on their own mesh."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats, plain
from ..deposition.modes import SIGNIFICANT, Spectrum, fade_in
from ..grid import Grid
from ..jit import equal_chunks, kernel, parallel_map
from ..mesh.azimuthal import VALUE, ModeSums, scatter_block
from ..mesh.binning import Binned
from ..mesh.placement import BLOCK, HEIGHT, RADIUS, Placement, new_block, place_block, slot
from .bunch import REACH, membership_at
from .clumps import MODES, Clumps, beamlet_members, find_clumps
from .cuts import CLUMPY, cut_share, halves
from .groups import Group, Macroparticles, Options, densest_group
from .resolution import mesh_shape, own_grid, shape_needed
from .search import SAMPLE, sample

_MOST_GROUPS = 256  # the last one takes all that is left
# What a bunch leaves over fades in as a further bunch from this many particles (and this share of
# them, which Gaussian tails stay below), or from this share of the charge.
_FEWEST_LEFT, _TAIL_SHARE, _LEAST_CHARGE = 16, 1e-5, 1e-3
# The next set of modes fades in if the upper half of a set has this significance, or if a sample
# shows a symmetry of high order: for the last set, one that makes this error of the field.
_STRONG, _NOTABLE = 16.0, 0.01
_PILOT_GRID = Grid(REACH, -REACH, REACH, 12, 5)
# The modes up to m = 2 never fade, and their kernels are no wider than this in r and z, in rms
# sizes. So the field follows the smallest change of the slices' centroids and ovality.
_WIDEST = [(0.4, 0.5), (1.0, 1.0), (1.0, 1.0)]
_WORTH_A_THREAD = 2**17  # particles


@dataclass(frozen=True, eq=False)
class ChargeSource:
    """One energy bin of a group."""

    group: Group
    energy_bin: int
    grid: Grid  # in the bunch's own coordinates
    density: Floats  # C per unit volume of the grid, (components, nr, nz)
    spectrum: Spectrum | None  # of the modes that the scheme did not smooth

    @cached_property
    def slices(self) -> Floats:
        """The charge at each z of the grid, C."""
        return self.grid.areas @ self.density[0] * self.grid.lengths

    @property
    def u(self) -> tuple[float, float, float]:
        """Its p/mc."""
        return self.group.u(self.energy_bin)


class _Tally(NamedTuple):
    """What a deposit of a bunch's members saw of the other particles."""

    left_count: float  # of those that are not members
    left_weight: float  # their Σ|weight|
    weight: float  # that of all


def find_sources(
    particles: Macroparticles, options: Options, cuts: int = 0
) -> Iterator[ChargeSource]:
    """The densest bunch, then the densest of what that leaves over, and so on.

    Beamlets that stand apart are taken out one by one. Any other bunch that is clumpy or bent gives
    the sources of its halves. These particles come from so many such `cuts`.
    """
    rest, parent, total = particles, None, 0.0
    for number in range(1, _MOST_GROUPS + 1):
        group = densest_group(rest, options, parent, whole=number == _MOST_GROUPS)
        if group is None:
            return
        clumps = Clumps() if options.modes else find_clumps(group)
        is_clumpy = max(clumps.last_set, clumps.beyond) > CLUMPY and number < _MOST_GROUPS
        if is_clumpy and (members := beamlet_members(group, clumps)) is not None:
            yield from find_sources(rest.part(members), options, cuts)
            rest = rest.part(1 - members)
            continue
        own = replace(options, modes=MODES[0]) if clumps.on_spokes else options
        cut, axis = (0.0, 0) if own.modes else cut_share(group, clumps.beyond, cuts)
        if not cut and len(group.bins.u) == 1:  # as a rule: the one deposit also gives the tally
            source, tally = _source(group, 0, rest.weight, _pilot(group, clumps, own), own)
            yield source
        else:
            for half in halves(group, cut, axis) if cut else ():
                yield from find_sources(half, options, cuts + 1)
            if cut < 1:
                uncut = replace(rest, weight=plain(rest.weight * (1 - cut)))
                yield from _energy_bins(replace(group, particles=uncut), clumps, own)
            tally = _deposited(group, rest.columns, _PILOT_GRID, 1, np.float32)[2]

        total = total or tally.weight
        by_count = tally.left_count / (_FEWEST_LEFT + _TAIL_SHARE * len(particles.weight))
        presence = fade_in(max(by_count, tally.left_weight / (_LEAST_CHARGE * total)), 1)
        if not presence:
            return
        rest, parent = rest.part(presence * (1 - group.membership())), group.bunch


def _energy_bins(group: Group, clumps: Clumps, options: Options) -> Iterator[ChargeSource]:
    particles, pilot = group.particles, _pilot(group, clumps, options)
    for index, share in enumerate(group.bins.shares(particles.momenta[2] / particles.mc)):
        yield _source(group, index, plain(particles.weight * share), pilot, options)[0]


def _pilot(group: Group, clumps: Clumps, options: Options) -> list[float]:
    """How far the second and the third set of modes fade in, judged from samples."""
    if options.modes:
        return []
    count = min(max(4 * SAMPLE, len(group.particles.weight) // 128), 32 * SAMPLE)
    picked = sample(group.particles.columns, count)
    charge, squares, _ = _deposited(group, picked, _PILOT_GRID, MODES[1], np.float32)
    if not squares.any():
        return [0.0, 0.0]
    significance = Spectrum(charge, squares, _PILOT_GRID, MODES[0]).significance.max()
    third = fade_in(clumps.last_set, _NOTABLE)
    return [max(fade_in(significance, SIGNIFICANT), third), third]


def _source(
    group: Group, energy_bin: int, weight: Floats, pilot: list[float], options: Options
) -> tuple[ChargeSource, _Tally]:
    """Deposit on finer meshes and with more modes until the bunch is resolved, then smooth."""
    columns = [*group.particles.columns[:4], weight]
    shape = options.mesh or mesh_shape(len(weight))
    first = int(options.scheme is not None)  # the first mode that gets a ring kernel
    allowed = np.ones(options.modes or MODES[0])  # how far each mode may fade in
    while True:
        grid, modes, spectrum = own_grid(group.bunch, *shape, options), len(allowed), None
        charge, squares, tally = _deposited(group, columns, grid, modes, options.dtype)
        shape = options.mesh or shape_needed(charge, squares, grid, columns)
        if shape != grid.shape:
            continue
        if modes <= first or not squares.any():
            break
        # Fine detail in r would show in the higher modes too, and so ask for the next set.
        waves = grid.nr // 3 if first and modes == MODES[0] and not options.modes else None
        spectrum = Spectrum(charge, squares, grid, first, waves)
        if options.modes or modes == MODES[-1]:
            break
        highest = spectrum.significance[modes // 2 - first :].max()
        number = MODES.index(modes)
        if not (more := max(pilot[number], allowed[-1] * fade_in(highest, _STRONG))):
            break
        allowed = np.append(allowed, [more] * (MODES[number + 1] - modes))

    parts = []
    if options.scheme is not None:
        positive, negative = float(charge[0].clip(0).sum()), float(charge[0].clip(None, 0).sum())
        sums = np.array([charge[0], squares])
        binned = Binned(grid, sums, len(weight), positive=positive, negative=negative)
        parts.append(options.scheme.smooth(binned, "auto").rho[None])
    if spectrum is not None:
        parts.append(spectrum.best_density(_WIDEST[first:], allowed[first:]))
    density = np.concatenate(parts or [np.zeros((1, *grid.shape))])
    return ChargeSource(group, energy_bin, grid, density, spectrum), tally


def _deposited(
    group: Group, columns: list[Floats], grid: Grid, modes: int, dtype: type
) -> tuple[Floats, Floats, _Tally]:
    """The `ModeSums.charges` of the members among the particles x, y, z, pz, weight."""
    limits, count = group.bunch.window(group.particles.mc).limits, len(columns[0])
    scale = 1 / group.typical_weight  # which keeps q² in the range of single precision

    def task(part: slice) -> tuple[ModeSums, _Tally]:
        sums = ModeSums(grid, modes, group.bunch.affine, dtype)
        pieces = tuple(column[part] for column in columns)
        return sums, _Tally(*_bin_members(sums.placement, limits, pieces, scale, sums.values))

    # The split depends on the input alone, so any number of threads gives the same bits.
    parts = equal_chunks(count, math.sqrt(count / _WORTH_A_THREAD))
    (sums, tally), *others = parallel_map(task, parts)
    for more_sums, more_tally in others:
        sums.values += more_sums.values
        tally = _Tally(*np.add(tally, more_tally))
    return *sums.charges(group.particles.charge * group.typical_weight), tally


@kernel
def _bin_members(
    mesh: Placement, limits: tuple, columns: tuple[Floats, ...], scale: float, sums: NDArray
) -> tuple[float, float, float]:
    """Bin scale·weight·membership, and return the numbers of a `_Tally`."""
    x, y, z, pz, weight = columns
    block = _, rows = new_block(sums)
    real = rows.dtype.type
    dr, shift = real(REACH / mesh.r_max), real(mesh.shift)
    dz = real(REACH / (mesh.z_max - mesh.shift))
    count = left = total = 0.0
    for start in range(0, len(x), BLOCK):
        part = slice(start, start + BLOCK)
        xs, ys, zs, ps, weights = x[part], y[part], z[part], pz[part], weight[part]
        place_block(mesh, xs, ys, zs, block)
        for n in range(len(xs)):
            r, height = rows[slot(RADIUS, n)] * dr, (rows[slot(HEIGHT, n)] - shift) * dz
            member = membership_at(limits, max(r * r, height * height), ps[n])
            rows[slot(VALUE, n)] = scale * weights[n] * member
            count += 1.0 - member if weights[n] != 0.0 else 0.0
            left += abs(weights[n]) * (1.0 - member)
            total += abs(weights[n])
        scatter_block(block, len(xs), sums, (xs, ys, zs, ps, weights))
    return count, left, total
