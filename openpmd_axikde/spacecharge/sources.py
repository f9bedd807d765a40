"""From particles to sources: bunches of one velocity each, with smooth modes on their own mesh."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, reduce
from operator import iadd
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats, plain
from ..deposition.modes import Spectrum
from ..deposition.schemes import Scheme
from ..grid import Grid
from ..jit import parallel_map
from ..mesh.binning import Binned
from ..mesh.harmonics import Placement, bin_modes, mode_charges, new_mode_sums
from .bunch import REACH, SAMPLE, Bunch, chunks, refit, sample, seek, weigh_members
from .energy import EnergyBins

_MAX_BUNCHES = 12
# What a bunch leaves over fades in as a further bunch from this many particles (and this share of
# them, which Gaussian tails stay below), or from this share of the charge.
_FEWEST_LEFT, _TAIL_SHARE, _LEAST_CHARGE = 16, 1e-5, 1e-3
# These many modes are always deposited. A sample shows whether the others are worth their time.
_MODES = (4, 16, 32)
_PILOT_GRID = Grid(REACH, -REACH, REACH, 12, 7)
# The modes up to m = 2 never fade, and their kernels are no wider than this in r and z, in rms
# sizes. So the field follows the smallest change of the slices' centroids and ovality.
_WIDEST = [(0.25, 0.3), (1.0, 1.0), (1.0, 1.0)]
_LARGEST_ERROR = 0.1


class Particles(NamedTuple):
    """Contiguous float64 columns in SI, and the charge and m·c of one real particle."""

    x: Floats
    y: Floats
    z: Floats
    px: Floats
    py: Floats
    pz: Floats
    weight: Floats
    charge: float
    mc: float


@dataclass(frozen=True)
class Settings:
    """The checked options of `SpaceCharge`."""

    pipe_radius: float | None
    cathode_z: float | None
    coasting_length: float | None
    scheme: Scheme | None
    mesh: tuple[int, int] | None
    modes: int | None
    energy_bins: int | None


@dataclass(frozen=True, eq=False)
class Group:
    """A bunch and the particles that it was made from."""

    bunch: Bunch
    grid: Grid  # in the bunch's own coordinates
    bins: EnergyBins
    indices: NDArray[np.intp] | slice  # into the beam's particles
    columns: list[Floats]  # their x, y, z, pz and weight not yet taken by another bunch

    @property
    def placement(self) -> Placement:
        return Placement.of(self.grid, *self.bunch.affine)


@dataclass(frozen=True, eq=False)
class Source:
    """One energy bin of a group."""

    group: Group
    bin: int
    u: tuple[float, float, float]  # p/mc
    density: Floats  # C per unit volume of the group's grid, (components, nr, nz)
    gains: Floats  # of the kernels that smoothed it


def mesh_shape(count: int) -> tuple[int, int]:
    """(nr, nz) for so many particles: fine enough that their noise outweighs the mesh's error."""
    nr = 8 * round(0.75 * max(count, 4000) ** (1 / 6) + 0.5)
    nz = 32 * round(0.3 * max(count, 4000) ** (1 / 5))
    return nr + 1, nz + 1


def find_sources(particles: Particles, settings: Settings) -> Iterator[Source]:
    """The densest bunch, then the densest of what that leaves over, and so on."""
    columns = [*particles[:3], particles.pz, particles.weight]
    indices: NDArray[np.intp] | slice = slice(None)
    count, parent, total = len(particles.x), None, None
    for remaining in range(_MAX_BUNCHES, 0, -1):
        picked = sample([particles.px[indices], particles.py[indices], *columns], SAMPLE)
        if not picked[-1].any():
            return
        bunch = _fitted(picked[2:], columns, particles.mc, settings, whole=remaining == 1)
        if parent is not None:
            bunch = _widened(bunch, parent, len(columns[0]))
        if not bunch.sizes[0]:
            if count > 1:
                raise ValueError(
                    "the beam has no transverse size, so its own field is infinite: all of its "
                    "charge has the same x and y"
                )
            return
        members = bunch.member_weights(picked[2:], particles.mc)
        bins = EnergyBins.fit(picked[5] / particles.mc, members, settings.energy_bins)
        group = Group(bunch, _grid(bunch, len(columns[0]), settings), bins, indices, columns)
        drift = [_drift(momentum, members) / particles.mc for momentum in picked[:2]]

        allowed = _allowed_modes(group, particles.mc) if settings.modes is None else None
        modes = settings.modes or 1 + len(allowed)  # type: ignore[arg-type]
        shares = bins.shares(columns[3] / particles.mc) if len(bins.u) > 1 else [None]
        for index, share in enumerate(shares):
            sums, tallies = _deposited(group, particles, share, modes)
            density, gains = _smoothed(sums, group.grid, len(columns[0]), modes, allowed, settings)
            u = bunch.u if share is None else float(bins.u[index])
            yield Source(group, index, (drift[0], drift[1], u), density, gains)

        left_count, left_weight = tallies
        if left_count * left_weight == 0:
            return
        total = total or float(np.abs(particles.weight).sum())
        needed = max(
            left_count / (_FEWEST_LEFT + _TAIL_SHARE * count), left_weight / (_LEAST_CHARGE * total)
        )
        if needed <= 1:
            return
        taken = bunch.member_weights(columns, particles.mc)
        left = np.flatnonzero(taken != columns[4])
        weight = (columns[4][left] - taken[left]) * min(needed - 1, 1.0)
        columns = [plain(column) for column in (*(each[left] for each in columns[:4]), weight)]
        indices, parent = left if isinstance(indices, slice) else indices[left], bunch


def _fitted(
    picked: list[Floats], columns: list[Floats], mc: float, settings: Settings, whole: bool
) -> Bunch:
    x, y, z, pz, weight = picked
    if settings.energy_bins == 1:  # then energy does not split the beam either
        bunch = seek([x, y, z, plain(0 * pz), weight], mc, whole)
        return refit(Bunch(bunch.centre, bunch.xx, bunch.xy, bunch.yy, bunch.zz), columns, mc)
    return refit(seek(picked, mc, whole), columns, mc)


def _widened(bunch: Bunch, parent: Bunch, count: int) -> Bunch:
    """A few strays have no shape of their own, so they borrow the size of the bunch they left."""
    across, along = (size**2 / count**3 for size in parent.sizes[1:])
    return replace(bunch, xx=bunch.xx + across, yy=bunch.yy + across, zz=bunch.zz + along)


def _grid(bunch: Bunch, count: int, settings: Settings) -> Grid:
    nr, nz = settings.mesh or mesh_shape(count)
    if settings.coasting_length:
        return _shared_grid(-0.5, 0.5, nr, 2)
    if settings.cathode_z is None:
        return _shared_grid(-REACH, REACH, nr, nz)
    cathode = (settings.cathode_z - bunch.centre[2]) / bunch.sizes[2]
    return _shared_grid(min(max(-REACH, cathode - 1e-9), 0.0), REACH, nr, nz)


@lru_cache(maxsize=16)
def _shared_grid(z_min: float, z_max: float, nr: int, nz: int) -> Grid:
    return Grid(REACH, z_min, z_max, nr, nz)  # a Grid caches its volumes


def _drift(momentum: Floats, members: Floats) -> float:
    """The mean of a sample, shrunk to zero where it is within three standard errors of it."""
    shares = np.abs(members) / np.abs(members).sum()
    mean = float(shares @ momentum)
    variance = float(np.square(shares * (momentum - mean)).sum())
    return mean - 9 * variance / mean if mean * mean > 9 * variance else 0.0


def _allowed_modes(group: Group, mc: float) -> Floats:
    """How far each mode from m = 1 on may fade in, judged from a sample on a coarse mesh."""
    count = len(group.columns[0])
    picked = sample(group.columns, min(max(2 * SAMPLE, count // 32), 16 * SAMPLE))
    (x, y, z), q = picked[:3], group.bunch.member_weights(picked, mc)
    allowed = np.ones(_MODES[0] - 1)
    for modes in _MODES[1:]:
        sums = new_mode_sums(_PILOT_GRID, modes)
        bin_modes(Placement.of(_PILOT_GRID, *group.bunch.affine), x, y, z, q, sums)
        charge, squares = mode_charges(sums, _PILOT_GRID, modes)
        # The upper half of the modes so far says whether the next ones will be needed too.
        first = len(allowed) + 1 if modes == _MODES[1] else len(allowed) // 2 + 2
        presence = Spectrum(charge, _PILOT_GRID, first).presence(squares)
        if not (allowance := min(presence.max(), allowed[-1])):
            break
        allowed = np.append(allowed, np.full(modes - 1 - len(allowed), allowance))
    return allowed


def _deposited(
    group: Group, particles: Particles, share: Floats | None, modes: int
) -> tuple[Floats, Floats]:
    """The sums of `bin_modes`, and the count and the weight that the bunch leaves over."""
    window, placement = group.bunch.window(particles.mc), group.placement
    parts = chunks(len(group.columns[0]))
    # The split depends on the input alone, so any number of threads gives the same bits.
    tasks = 2 ** int(math.log2(max(math.sqrt(len(parts)) / 2, 1)))

    def task(first: int) -> tuple[Floats, Floats]:
        sums, tallies = new_mode_sums(group.grid, modes), np.zeros(2)
        for part in parts[first::tasks]:
            x, y, z, pz, weight = (column[part] for column in group.columns)
            q = np.empty(len(x))
            tallies += weigh_members(window, x, y, z, pz, weight, particles.charge, q)
            bin_modes(placement, x, y, z, q if share is None else q * share[part], sums)
        return sums, tallies

    sums, tallies = (
        reduce(iadd, each) for each in zip(*parallel_map(task, range(tasks)), strict=True)
    )
    return sums, tallies


def _smoothed(
    sums: Floats, grid: Grid, count: int, modes: int, allowed: Floats | None, settings: Settings
) -> tuple[Floats, Floats]:
    """The density, and the gains of the modes that the scheme does not smooth."""
    charge, squares = mode_charges(sums, grid, modes)
    first = int(settings.scheme is not None)
    parts, gains = [], np.zeros(0)
    if settings.scheme is not None:
        positive, negative = float(charge[0].clip(0).sum()), float(charge[0].clip(None, 0).sum())
        binned = Binned(
            grid, np.array([charge[0], squares]), count, positive=positive, negative=negative
        )
        parts.append(settings.scheme.smooth(binned, "auto").rho[None])
    if modes > first and squares.any():
        spectrum = Spectrum(charge, grid, first)
        gains, presence, energy = spectrum.best_kernels(squares, _WIDEST[first:])
        if allowed is not None:
            presence[1 - first :] *= allowed
            if modes == _MODES[-1]:
                _require_convergence(energy[1 - first :], charge, squares, grid)
        kept = np.flatnonzero(presence)[-1] + 1
        gains = gains[:kept] * presence[:kept, None, None]
        parts.append(spectrum.density(gains))
    return np.concatenate(parts or [np.zeros((1, *grid.shape))]), gains


def _require_convergence(energy: Floats, charge: Floats, squares: Floats, grid: Grid) -> None:
    """Refuse a beam whose modes beyond the last would still hold much of its field.

    `energy` is that of the modes from m = 1 on. It falls by about the same factor in each octave.
    """
    total = energy.sum() + Spectrum(charge[:1], grid, 0).best_kernels(squares)[2][0]
    last, before = (
        energy[len(energy) // 2 :].sum(),
        energy[len(energy) // 4 : len(energy) // 2].sum(),
    )
    ratio = min(last / before, 0.5) if before > 0 else 0.5
    if (missing := last * ratio / (1 - ratio)) > _LARGEST_ERROR**2 * total > 0:
        raise ValueError(
            f"the field of this beam would be about {math.sqrt(missing / total):.0%} off: it has "
            f"finer structure around its centroid than {len(energy) + 1} azimuthal modes hold, as "
            "a thin bunch that is strongly tilted or bent has, or particles on a few spokes. Give "
            "modes=64 for more, or modes=1 to average over the angle"
        )
