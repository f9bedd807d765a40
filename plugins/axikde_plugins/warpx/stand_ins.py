"""Swapping the particles of a species for one stand-in a mesh node, during the field solve.

WarpX deposits a particle that sits on a node on that node alone. So whichever solver runs receives
the scheme's charge, and treats boxes, ranks, boundaries and filters in its own way. The stand-ins
are made once and then only reweighted. The swap exchanges pointers: the real particles are neither
copied nor reordered.

With MPI every rank makes the same collective calls, whether or not it holds particles.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import openpmd_axikde as ak
from openpmd_axikde.arrays import Floats
from openpmd_axikde.constants import c

Key = tuple[int, int]  # of a tile: its box, and its place in that box

# The charge of an ionisable particle is its species' charge times this attribute.
_LEVEL = "ionizationLevel"
_MOMENTA = "ux", "uy", "uz"
_ROUNDING = 1e-9


class _Tile(NamedTuple):
    """A tile of stand-ins, and views of its arrays, which a swap does not move in memory."""

    particles: Any
    nodes: NDArray[np.intp]  # flat indices on the mesh
    z: Floats
    weight: Floats
    momenta: list[Floats]


class StandIns:
    """The stand-ins of one species: `swap_in` before a solve, and `swap_out` after it.

    `moving` is for the relativistic solver, and `embedded` for a run with an embedded boundary.
    """

    def __init__(
        self, container: Any, depositor: ak.Depositor, *, moving: bool, embedded: bool
    ) -> None:
        self._container, self._depositor = container, depositor
        self._moving, self._embedded = moving, embedded
        self._index = {name: index for index, name in enumerate(container.real_soa_names)}
        self._level = (
            container.get_int_comp_index(_LEVEL) if container.has_int_comp(_LEVEL) else None
        )
        # Two containers that WarpX does not know hold whichever particles are out of the run.
        self._empty, self._spare = container.make_alike(), container.make_alike()
        self._empty.arena = self._spare.arena = container.arena
        self._tiles: dict[Key, _Tile] = {}
        self._swapped: list[tuple[Any, Any]] = []
        self._owners: list[int] | None = None
        self._z_min = math.nan  # where the mesh started when the stand-ins were last placed
        self._charge = 0.0  # C, of a unit of weight; known once there are particles
        self._buffer = np.empty((3, 0))

    @property
    def report(self) -> ak.DepositReport:
        """The last deposit, with its charges in C."""
        weights, q = self._depositor.report, self._charge
        return replace(
            weights, charge=q * weights.charge, outside_charge=q * weights.outside_charge
        )

    def swap_in(self, z_min: float, owners: list[int]) -> None:
        """Deposit the particles on a mesh that starts at `z_min` (m), and put the result in place.

        `owners` holds the rank of each box. Load balancing changes it.
        """
        tiles = self._container.get_particles(0)
        arrays = [tile.get_struct_of_arrays() for tile in tiles.values() if tile.size]
        grid = self._depositor.grid
        r, z, weight = self._joined(arrays, ("r", "z", "w"))
        if arrays and self._level is not None:
            weight *= np.concatenate([tile.get_int_data(self._level) for tile in arrays])
        # WarpX keeps every particle inside, but the ends of a moving window drift by rounding.
        z -= z_min
        np.clip(z, 0, grid.z_max, out=z)
        weights = (self._depositor(r, None, z, weight) * grid.volumes).ravel()
        if not self._depositor.report.count:  # on any rank
            return
        momentum = self._mean_momentum(arrays) if self._moving else ()

        if fresh := owners != self._owners:
            self._make(z_min)
            self._owners, tiles = owners, self._container.get_particles(0)
        partners = self._weighed(weights, z_min, momentum)
        for key in tiles.keys() | partners.keys():
            tile = tiles[key] if key in tiles else _tile(self._container, key)
            partner = partners[key] if key in partners else _tile(self._empty, key)
            tile.swap(partner)
            self._swapped.append((tile, partner))
        if fresh:
            self._verify(weights)

    def swap_out(self) -> None:
        """Put the stand-ins away and bring the real particles back."""
        while self._swapped:
            ours, theirs = self._swapped.pop()
            ours.swap(theirs)

    def _joined(self, tiles: list[Any], names: tuple[str, ...]) -> Floats:
        """Three columns of all tiles, (3, n), until the next call. One deposit serves them all."""
        count = sum(tile.size for tile in tiles)
        if count > self._buffer.shape[1]:  # fresh memory would cost more than the deposit
            self._buffer = np.empty((3, count + count // 8))
        joined = self._buffer[:, :count]
        if tiles:
            for row, name in zip(joined, names, strict=True):
                np.concatenate([self._view(tile, name) for tile in tiles], out=row)
        return joined

    def _view(self, tile: Any, name: str) -> Floats:
        return np.asarray(tile.get_real_data(self._index[name]))

    def _mean_momentum(self, tiles: list[Any]) -> Floats:
        """γv, m/s, (3,), of the relativistic solver's frame: the mean velocity, without weights."""
        u = self._joined(tiles, _MOMENTA)
        # Not BLAS, whose threads would compete with WarpX's.
        total = np.einsum("in,n->i", u, 1 / np.sqrt(c**2 + np.einsum("in,in->n", u, u)))
        beta = self._over_ranks(total) / self._depositor.report.count
        return c * beta / math.sqrt(1 - beta @ beta)

    def _over_ranks(self, value: Any) -> Any:
        comm = self._depositor.comm
        return value if comm is None else comm.allreduce(value)

    def _node_z(self, z_min: float) -> Floats:
        """The z of each column of nodes, m. One exactly on the boundary would count as outside."""
        grid = self._depositor.grid
        margin = max(1e-10 * grid.dz, 4 * math.ulp(abs(z_min) + grid.z_max))
        return z_min + np.clip(grid.z, margin, grid.z_max - margin)

    def _make(self, z_min: float) -> None:
        """Make a stand-in for each node, and keep them in the spare container.

        Each rank adds its share, and `add_n_particles` sends them to the ranks that own them. It
        drops those inside an embedded boundary.
        """
        container, grid, comm = self._container, self._depositor.grid, self._depositor.comm
        rank, ranks = (0, 1) if comm is None else (comm.rank, comm.size)
        rows, columns = np.divmod(np.arange(rank, grid.nr * grid.nz, ranks), grid.nz)
        r, zeros = np.minimum(grid.r, grid.r_max - 1e-10 * grid.dr)[rows], np.zeros(len(rows))
        _move_tiles(container, self._empty)
        container.add_n_particles(
            *(0, len(rows), r, zeros, self._node_z(z_min)[columns], zeros, zeros, zeros),
            nattr_real=1,
            attr_real=np.ones((len(rows), 1)),
            nattr_int=0,
            attr_int=np.empty(0, np.int32),
            uniqueparticles=True,
            id=1,  # leaves the numbering of real particles as it would be without the hook
        )
        sums = container.sum_particle_charge(True), container.sum_particle_weight(True)
        charge, count = self._over_ranks(np.array(sums))
        self._charge, self._z_min, self._tiles = charge / count, z_min, {}
        self._spare.clear_particles()
        _move_tiles(container, self._spare)
        _move_tiles(self._empty, container)
        for key, tile in self._spare.get_particles(0).items():
            arrays = tile.get_struct_of_arrays()
            r, z, weight, *u = (self._view(arrays, name) for name in ("r", "z", "w", *_MOMENTA))
            nodes = np.rint(r / grid.dr) * grid.nz + np.rint((z - z_min) / grid.dz)
            self._tiles[key] = _Tile(tile, nodes.astype(np.intp), z, weight, u)
            if self._level is not None:
                np.asarray(arrays.get_int_data(self._level))[:] = 1

    def _weighed(self, weights: Floats, z_min: float, momentum: Any) -> dict[Key, Any]:
        """Update the stand-ins, and return those of their tiles that have any weight."""
        if z_min != self._z_min:
            self._z_min, node_z = z_min, self._node_z(z_min)
            for tile in self._tiles.values():
                tile.z[:] = node_z[tile.nodes % len(node_z)]
        partners = {}
        for key, tile in self._tiles.items():
            if np.count_nonzero(weights.take(tile.nodes, out=tile.weight, mode="clip")):
                partners[key] = tile.particles
                for column, value in zip(tile.momenta, momentum, strict=False):
                    column.fill(value)
        return partners

    def _verify(self, weights: Floats) -> None:
        """Raise unless WarpX holds each node's charge exactly once, over all ranks."""
        held = np.concatenate(
            [np.empty(0, np.intp), *(tile.nodes for tile in self._tiles.values())]
        )
        copies = self._over_ranks(np.bincount(held, minlength=len(weights)))
        deposited = weights[copies > 0].sum() if self._embedded else weights.sum()
        received = self._over_ranks(self._container.sum_particle_weight(True))
        if copies.max() > 1 or not abs(received - deposited) <= _ROUNDING * np.abs(weights).sum():
            self.swap_out()
            raise RuntimeError(
                f"the axikde hook deposited {self._charge * deposited:.6g} C, but WarpX received "
                f"{self._charge * received:.6g} C: this build of WarpX or MPI is not supported"
            )


def _tile(container: Any, key: Key) -> Any:
    return container.define_and_return_particle_tile(0, *key)


def _move_tiles(source: Any, empty: Any) -> None:
    for key, tile in source.get_particles(0).items():
        if tile.size:
            _tile(empty, key).swap(tile)
