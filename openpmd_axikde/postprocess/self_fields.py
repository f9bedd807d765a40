"""The fields on a mesh of all particles: one solve for each species and energy bin.

Particles beyond the mesh go to outer meshes about the same centre, each a power of four wider or
longer, and the fields of those are interpolated to the mesh.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from ..arrays import Floats
from ..beam import Beam
from ..constants import c
from ..deposition import Depositor
from ..grid import Grid
from ..mesh.binning import on_mesh
from ..mesh.shares import collect, hats
from .placement import Roundness
from .population import Population

if TYPE_CHECKING:  # spacecharge is slow to import and seldom wanted, so functions import it
    from ..spacecharge import Fields

_MOST_MODES = 63
_MOST_VALUES = 2**23  # of one field component, over all its modes
_ASPECT_A_MODE = 0.9  # a beam that is flatter for each mode has a field over 10% off
_LEAST_MODE = 0.015  # of the mode 0: weaker ones add up to about 1% of the field
_GROWTH = 4.0  # from one outer mesh to the next
_MOST_OUTSIDE = 2**18  # particles beyond the mesh that are held, to stand for them all
_NEGLIGIBLE = 1e-4  # of a species' charge: an outer mesh with less is not solved
_NAMES = "phi", "Er", "Etheta", "Ez", "Br", "Btheta"


def modes_for(samples: Sequence[Beam], grid: Grid) -> int:
    """The azimuthal modes on `grid` for about 1% of the field of these species."""
    charged = [sample for sample in samples if sample.q.any()]
    most = min(_MOST_MODES, _MOST_VALUES // (2 * grid.nr * grid.nz) + 2)
    needed = 1
    for sample in charged:
        shape = Roundness.of([sample], grid.r_max)
        if shape.aspect > _ASPECT_A_MODE * most:
            raise ValueError(
                f"the beam is {shape.aspect:.3g} times as wide as high, too flat for its fields on "
                "an r–z mesh: ak.SpaceCharge().fields(beam) gives them at the particles"
            )
        needed = max(needed, _modes_of_gaussian(shape), _modes_from_outside(sample, grid))
    return min(needed, most)


def _modes_of_gaussian(shape: Roundness) -> int:
    """Mode 2n of an oval falls as ((aspect − 1)/(aspect + 1))ⁿ, and an offset of one rms size of
    the short axis adds three modes."""
    ratio = (shape.aspect - 1) / (shape.aspect + 1)
    oval = 2 * math.floor(math.log(_LEAST_MODE) / math.log(ratio)) if ratio > 0 else 0
    offset = min(shape.offset, _MOST_MODES) * math.sqrt(shape.aspect)
    return 1 + oval + (math.ceil(3 * offset) + 1 if shape.offset > _LEAST_MODE else 0)


def _modes_from_outside(sample: Beam, grid: Grid) -> int:
    """At the radius r, the mode m of a line charge q at w = x + iy is about q·(r/w)^m."""
    beyond = sample.x**2 + sample.y**2 > grid.r_max**2
    ratios = grid.r_max / (sample.x[beyond] + 1j * sample.y[beyond])
    terms, highest = sample.q[beyond] / np.abs(sample.q).sum(), 0
    for m in range(1, _MOST_MODES):
        terms = terms * ratios / 2  # half way out, where the beam still has charge
        if abs(terms.sum()) > _LEAST_MODE / 4:
            highest = m
    return highest + 1


class SpeciesCharge:
    """Gathers the charge of one species for its fields: `add` every chunk, then `finish`.

    `new_depositor` makes depositors on `grid`, like the one that takes the species as a whole.
    """

    def __init__(
        self, population: Population, grid: Grid, new_depositor: Callable[[], Depositor]
    ) -> None:
        self._ranks, self._grid, sample = population.ranks, grid, population.sample
        inside = _inside(sample, grid)
        self._total = np.abs(sample.q).sum()
        self._stride = 1 + int(population.count * (1 - inside.mean())) // _MOST_OUTSIDE
        self._outside: list[Floats] = []  # x, y, z, pz/mc and q
        self._bins, self._momenta = None, []
        if self._total:  # photons have no rest frame, and need none
            from ..spacecharge.energy import EnergyBins

            charges = sample.q * inside
            self._bins = EnergyBins.fit(_momentum(sample), charges if charges.any() else sample.q)
            self._momenta = self._bins.u.tolist()
        self._depositors = [new_depositor() for _ in self._momenta if len(self._momenta) > 1]
        self._densities: list[Floats] = []

    @property
    def gammas(self) -> list[float]:
        """Of the energy bins on the mesh."""
        return [math.hypot(1, u) for u in self._momenta]

    def add(self, chunk: Beam) -> None:
        if self._bins is None:
            return
        if self._depositors:
            shares = self._bins.shares(_momentum(chunk))
            for depositor, share in zip(self._depositors, shares, strict=True):
                depositor.add(chunk.x, chunk.y, chunk.z, chunk.q * share)
        if len(beyond := np.flatnonzero(~_inside(chunk, self._grid))):
            kept = chunk.select(beyond[:: self._stride])
            kept.require_finite()
            q = kept.q * (len(beyond) / len(kept))
            self._outside.append(np.array([kept.x, kept.y, kept.z, _momentum(kept), q]))

    def finish(self, rho: Floats) -> None:
        """Take the density of the whole species, C/m³. Every rank must call this."""
        self._outside = [piece for share in self._ranks.gather(self._outside) for piece in share]
        self._densities = [each.finish() for each in self._depositors] or [rho] * len(self._momenta)

    def sources(self, modes: int) -> Iterator[tuple[Grid, float, Floats]]:
        """A mesh, a pz/mc, and the density in C/m³ on that mesh of the charge that moves so."""
        for u, rho in zip(self._momenta, self._densities, strict=True):
            yield self._grid, u, rho
        if self._outside:
            particles = np.hstack(self._outside)
            yield from _outer_sources(particles, self._grid, modes, _NEGLIGIBLE * self._total)


def self_fields(species: Sequence[SpeciesCharge], grid: Grid, modes: int) -> "Fields":
    """The sum of the fields of all species on `grid`, in the lab frame and in open space."""
    from ..spacecharge import Fields, FieldSolver

    total = {name: np.zeros((2 * modes - 1, *grid.shape)) for name in _NAMES}
    for mesh, u, rho in (source for each in species for source in each.sources(modes)):
        fields = FieldSolver(mesh)(rho, math.hypot(1, u))
        for name, summed in total.items():
            values = getattr(fields, name)
            values = values if mesh is grid else _interpolated(values, mesh, grid)
            summed += -values if u < 0 and name.startswith("B") else values
    return Fields(grid, **total)


def _outer_sources(
    particles: Floats, grid: Grid, modes: int, negligible: float
) -> Iterator[tuple[Grid, float, Floats]]:
    """Bin each of the particles x, y, z, pz/mc, q on the smallest outer mesh that holds it."""
    from ..spacecharge.energy import EnergyBins
    from ..spacecharge.solver import MAX_ASPECT

    middle, half = (grid.z_min + grid.z_max) / 2, (grid.z_max - grid.z_min) / 2
    across = np.hypot(particles[0], particles[1]) / grid.r_max
    along = np.abs(particles[2] - middle) / half * (not grid.periodic_z)
    r_level, z_level = np.ceil(np.log(np.maximum([across, along], 1)) / math.log(_GROWTH))
    levels = r_level + 1j * z_level
    for level in np.unique(levels):
        x, y, z, momenta, q = particles[:, levels == level]
        if np.abs(q).sum() <= negligible:
            continue
        radius, reach = grid.r_max * _GROWTH**level.real, half * _GROWTH**level.imag
        bins = EnergyBins.fit(momenta, q)
        for u, share in zip(bins.u.tolist(), bins.shares(momenta), strict=True):
            # Charge that is too far along z for the solver is a point from any such radius.
            r_max = max(radius, 4 * reach * math.hypot(1, u) / MAX_ASPECT)
            ends = middle - reach, middle + reach
            mesh = Grid(r_max, *ends, *grid.shape, grid.centering, grid.periodic_z)
            yield mesh, u, Depositor(mesh, "cic", modes=modes)(x, y, z, q * share)


def _interpolated(components: Floats, source: Grid, target: Grid) -> Floats:
    across = hats((target.r - source.r[0]) / source.dr, source.nr)
    along = hats((target.z - source.z[0]) / source.dz, source.nz)
    return np.array([collect(across, along, values) for values in components])


def _inside(beam: Beam, grid: Grid) -> np.ndarray:
    return on_mesh(beam.x * beam.x + beam.y * beam.y, beam.z, grid)


def _momentum(beam: Beam) -> Floats:
    """pz/mc."""
    beam.require_known("mass")
    return beam.momenta[2] / (beam.mass * c)
