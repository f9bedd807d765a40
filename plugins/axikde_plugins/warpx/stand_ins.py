"""Swapping the particles of a species for one stand-in a mesh node, during the field solve.

WarpX deposits a particle that sits on a node on that node alone. So whichever solver runs receives
the scheme's charge, and treats boxes, boundaries and filters in its own way. The swap exchanges
pointers: the real particles are neither copied nor reordered.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.constants import c

import openpmd_axikde as ak

Floats = NDArray[np.float64]

# The charge of an ionisable particle is its species' charge times this attribute.
_LEVEL = "ionizationLevel"


class StandIns:
    """The stand-ins of one species: `swap_in` before a solve, and `swap_out` after it."""

    def __init__(self, container: Any, depositor: ak.Depositor, moving: bool) -> None:
        self.container = container
        self.depositor = depositor
        self._moving = moving
        self._waiting: Any = None
        self._buffer = np.empty((3, 0))

    def swap_in(self, z_min: float) -> None:
        """Deposit the particles on the depositor's grid, with its origin at `z_min` (m)."""
        container, grid = self.container, self.depositor.grid
        tiles = [tile.soa() for tile in container.iterator(level=0) if tile.size]
        if not tiles:
            self.depositor.finish()  # so that its report says so
            return
        r, z, weight = self._joined(tiles)
        momentum = self._mean_momentum(tiles) if self._moving else np.zeros(3)
        if container.has_int_comp(_LEVEL):
            weight *= np.concatenate([self._levels(tile) for tile in tiles])
        # WarpX keeps every particle inside, but the ends of a moving window drift by rounding.
        z -= z_min
        np.clip(z, 0, grid.z_max, out=z)
        weights = self.depositor(r, None, z, weight) * grid.volumes

        self._waiting = container.make_alike()
        self._waiting.arena = container.arena
        _move_tiles(container, self._waiting)
        self._add(weights, z_min, momentum)

    def swap_out(self) -> None:
        """Discard the stand-ins and bring the real particles back."""
        if self._waiting is not None:
            self.container.clear_particles()
            _move_tiles(self._waiting, self.container)
            self._waiting = None

    def _joined(self, tiles: list[Any]) -> Floats:
        """A copy of r, z and the weights, (3, n): one deposit is quicker than one for each tile."""
        count = sum(tile.size for tile in tiles)
        if count > self._buffer.shape[1]:  # fresh memory would cost more than the deposit
            self._buffer = np.empty((3, count + count // 8))
        joined = self._buffer[:, :count]
        for row, name in zip(joined, ("r", "z", "w"), strict=True):
            np.concatenate(self._views(tiles, name), out=row)
        return joined

    def _views(self, tiles: list[Any], name: str) -> list[Floats]:
        index = self.container.get_real_comp_index(name)
        return [np.asarray(tile.get_real_data(index)) for tile in tiles]

    def _levels(self, tile: Any) -> NDArray[np.int32]:
        return np.asarray(tile.get_int_data(self.container.get_int_comp_index(_LEVEL)))

    def _mean_momentum(self, tiles: list[Any]) -> Floats:
        """γv, m/s, (3,), of the relativistic solver's frame: the mean velocity, without weights."""
        total, count = np.zeros(3), 0
        for ux, uy, uz in zip(*(self._views(tiles, u) for u in ("ux", "uy", "uz")), strict=True):
            scale = 1 / np.sqrt(c**2 + ux * ux + uy * uy + uz * uz)
            # Not BLAS, whose threads would compete with WarpX's.
            total += [np.einsum("n,n", u, scale) for u in (ux, uy, uz)]
            count += len(ux)
        beta = total / count
        return c * beta / math.sqrt(1 - beta @ beta)

    def _add(self, weights: Floats, z_min: float, momentum: Floats) -> None:
        grid = self.depositor.grid
        rows, columns = np.nonzero(weights)
        count = len(rows)
        # A particle exactly on the boundary would count as outside.
        margin = max(1e-10 * grid.dz, 4 * math.ulp(abs(z_min) + grid.z_max))
        r = np.minimum(grid.r, grid.r_max - 1e-10 * grid.dr)[rows]
        z = z_min + np.clip(grid.z, margin, grid.z_max - margin)[columns]
        self.container.add_n_particles(
            *(0, count, r, np.zeros(count), z, *(np.full(count, u) for u in momentum)),
            nattr_real=1,
            attr_real=weights[rows, columns][:, None],
            nattr_int=0,
            attr_int=np.empty(0, np.int32),
            uniqueparticles=True,
            id=1,  # leaves the numbering of real particles as it would be without the hook
        )
        if self.container.has_int_comp(_LEVEL):
            for tile in self.container.iterator(level=0):
                self._levels(tile.soa())[:] = 1


def _move_tiles(source: Any, empty: Any) -> None:
    for (box, tile), particles in source.get_particles(0).items():
        empty.define_and_return_particle_tile(0, box, tile).swap(particles)
