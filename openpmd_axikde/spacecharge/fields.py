"""Fields on a mesh, and what particles feel of them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Floats, plain
from ..constants import c
from ..grid import Grid
from ..jit import parallel_map
from ..mesh.harmonics import cartesian
from ..mesh.mode_transfer import Placement, gather_modes, vector_table
from .bunch import chunks
from .push import (
    Layout,
    checked_momenta,
    checked_numbers,
    finite_columns,
    gather_chunk,
    kick_chunk,
    push,
)


@dataclass(frozen=True, eq=False)
class Fields:
    """Lab-frame fields at the points of `grid`, each (nr, nz).

    With modes each is (2·modes − 1, nr, nz), in the order of `Depositor`, and there are also
    `Etheta` and `Br`. Bz is zero.
    """

    grid: Grid
    phi: Floats  # V
    Er: Floats  # V/m
    Ez: Floats  # V/m
    Btheta: Floats  # T
    Etheta: Floats | None = None  # V/m
    Br: Floats | None = None  # T

    def at(self, x: ArrayLike, y: ArrayLike, z: ArrayLike) -> tuple[Floats, Floats]:
        """E (V/m) and B (T) along x, y and z, each (3, n), at positions in m, (n,).

        The interpolation is linear in r and z. Outside the mesh the result is zero.
        """
        values = self._cartesian(finite_columns(x=x, y=y, z=z))[0]
        return values[:3], values[3:]

    def gather(self, x: ArrayLike, y: ArrayLike, z: ArrayLike) -> tuple[Floats, Floats, Floats]:
        """Er, Ez (V/m) and Btheta (T), each (n,), at positions in m, (n,). See also `at`."""
        positions = finite_columns(x=x, y=y, z=z)
        if np.ndim(self.Er) == 3:
            ex, ey, ez, bx, by, _ = self._cartesian(positions)[0]
            angle = np.arctan2(positions[1], positions[0])
            cos, sin = np.cos(angle), np.sin(angle)
            return ex * cos + ey * sin, ez, by * cos - bx * sin
        layout, mesh = self._mesh()
        values = np.empty((3, len(positions[0])))

        def gather(chunk: slice) -> None:
            out = (values[0, chunk], values[1, chunk], values[2, chunk])
            gather_chunk(layout, mesh, _pieces(positions, chunk), out)

        parallel_map(gather, chunks(len(positions[0])))
        return values[0], values[1], values[2]

    def kick(
        self,
        x: ArrayLike,
        y: ArrayLike,
        z: ArrayLike,
        px: Floats,
        py: Floats,
        pz: Floats,
        *,
        charge: float,
        mass: float,
        dt: float,
    ) -> int:
        """Apply the Lorentz force for `dt` seconds of lab time, changing the momenta in place.

        Positions are in m and momenta in kg·m/s, each (n,). The momenta, `charge` (C) and `mass`
        (kg) are those of one real particle. Particles outside the mesh are left as they are, and
        their number is returned.
        """
        checked_momenta(px=px, py=py, pz=pz)
        columns = finite_columns(x=x, y=y, z=z, px=px, py=py, pz=pz)
        checked_numbers(charge=charge, mass=mass, dt=dt)
        impulse, mc = float(charge) * float(dt), float(mass) * c
        if np.ndim(self.Er) == 3:
            values, outside = self._cartesian(columns[:3])
            pieces = _pieces(columns[3:], slice(None))
            push(values, pieces[0], pieces[1], pieces[2], impulse, mc)
            px[:], py[:], pz[:] = pieces
            return outside
        layout, mesh = self._mesh()

        def kick(chunk: slice) -> int:
            pieces = _pieces(columns[3:], chunk)
            outside = kick_chunk(layout, mesh, _pieces(columns[:3], chunk), pieces, impulse, mc)
            for column, piece in zip(columns[3:], pieces, strict=True):
                column[chunk] = piece  # free, unless the piece is a converted copy
            return outside

        return sum(parallel_map(kick, chunks(len(px))))

    def _mesh(self) -> tuple[Layout, tuple[Floats, ...]]:
        grid, arrays = self.grid, (self.Er, self.Ez, self.Btheta)
        self._check(arrays)
        sizes = (grid.r_max, grid.z_min, grid.z_max, grid.dr, grid.dz)
        layout = Layout(*sizes, *grid.offsets, grid.nr, grid.nz, grid.periodic_z)
        return layout, tuple(np.require(array, float, ["C", "W"]).ravel() for array in arrays)

    def _check(self, arrays: tuple[Floats, ...]) -> None:
        shape = (*np.shape(self.Er)[-3:-2], *self.grid.shape)
        if any(np.shape(array) != shape for array in arrays):  # the kernels check no bounds
            raise ValueError(f"Er, Ez and Btheta must have the grid's shape, {shape}")

    def _cartesian(self, positions: list[Floats]) -> tuple[Floats, int]:
        """E and B, (6, n), and the number of particles outside."""
        zero = np.zeros(np.shape(self.Er))
        named = (self.Er, self.Etheta, self.Ez, self.Br, self.Btheta, None)
        arrays = tuple(zero if array is None else array for array in named)
        self._check(arrays)
        modes = np.reshape(arrays, (2, 3, -1, *self.grid.shape))
        tables = [vector_table(cartesian(*vector), self.grid) for vector in modes]
        placement, values = Placement.of(self.grid), np.empty((2, 3, len(positions[0])))

        def gather(chunk: slice) -> int:
            x, y, z = (plain(column[chunk]) for column in positions)
            out = np.empty((4, len(x)))
            for table, vector in zip(tables, values, strict=True):
                outside = gather_modes(placement, table, x, y, z, out)
                vector[:, chunk] = out[:3]
            return outside

        outside = sum(parallel_map(gather, chunks(len(positions[0]))))
        return values.reshape(6, -1), outside


def _pieces(columns: list[Floats], chunk: slice) -> tuple[Floats, ...]:
    """A chunk of each column, as the one array type that the kernels are compiled for."""
    return tuple(np.require(column[chunk], float, ["C", "W"]) for column in columns)
