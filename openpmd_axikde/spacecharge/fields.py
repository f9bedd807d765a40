"""Fields on a mesh, and what particles feel of them."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.constants import c

from ..arrays import Floats, as_columns, require_finite
from ..grid import Grid
from ..jit import parallel_map
from .push import Layout, gather_chunk, kick_chunk

_CHUNK = 2**16


@dataclass(frozen=True, eq=False)
class Fields:
    """Lab-frame fields at the points of `grid`, each (nr, nz)."""

    grid: Grid
    phi: Floats  # V
    Er: Floats  # V/m
    Ez: Floats  # V/m
    Btheta: Floats  # T

    def gather(self, x: ArrayLike, y: ArrayLike, z: ArrayLike) -> tuple[Floats, Floats, Floats]:
        """Er, Ez (V/m) and Btheta (T), each (n,), at positions in m, (n,).

        The interpolation is linear in r and z. Outside the mesh the result is zero.
        """
        positions = as_columns(x=x, y=y, z=z)
        require_finite(x=positions[0], y=positions[1], z=positions[2])
        layout, mesh = self._mesh()
        values = np.empty((3, len(positions[0])))

        def gather(chunk: slice) -> None:
            out = (values[0, chunk], values[1, chunk], values[2, chunk])
            gather_chunk(layout, mesh, _pieces(positions, chunk), out)

        parallel_map(gather, _chunks(len(positions[0])))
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
        momenta = {"px": px, "py": py, "pz": pz}
        for name, array in momenta.items():
            if not (isinstance(array, np.ndarray) and array.ndim and array.dtype.kind == "f"):
                raise ValueError(f"{name} is changed in place, so it must be an array of floats")
            if not array.flags.writeable:
                raise ValueError(f"{name} is changed in place, but it is read-only")
        if np.shares_memory(px, py) or np.shares_memory(px, pz) or np.shares_memory(py, pz):
            raise ValueError("px, py and pz are changed in place, so they must be separate arrays")
        columns = as_columns(x=x, y=y, z=z, **momenta)
        require_finite(**dict(zip(["x", "y", "z", *momenta], columns, strict=True)))
        for name, number in (("charge", charge), ("mass", mass), ("dt", dt)):
            if np.ndim(number) or not math.isfinite(number):
                raise ValueError(f"{name} must be one finite number, not {number!r}")
        if mass <= 0:
            raise ValueError(f"mass must be positive, not {mass}")
        layout, mesh = self._mesh()
        impulse, rest_momentum = float(charge) * float(dt), float(mass) * c

        def kick(chunk: slice) -> int:
            pieces = _pieces(columns[3:], chunk)
            positions = _pieces(columns[:3], chunk)
            outside = kick_chunk(layout, mesh, positions, pieces, impulse, rest_momentum)
            for column, piece in zip(columns[3:], pieces, strict=True):
                column[chunk] = piece  # free, unless the piece is a converted copy
            return outside

        return sum(parallel_map(kick, _chunks(len(px))))

    def _mesh(self) -> tuple[Layout, tuple[Floats, ...]]:
        grid = self.grid
        arrays = (self.Er, self.Ez, self.Btheta)
        if any(np.shape(array) != grid.shape for array in arrays):  # the kernels check no bounds
            raise ValueError(f"Er, Ez and Btheta must have the grid's shape, {grid.shape}")
        sizes = (grid.r_max, grid.z_min, grid.z_max, grid.dr, grid.dz)
        layout = Layout(*sizes, *grid.offsets, grid.nr, grid.nz, grid.periodic_z)
        return layout, tuple(np.require(array, float, ["C", "W"]).ravel() for array in arrays)


def _chunks(count: int) -> list[slice]:
    return [slice(start, start + _CHUNK) for start in range(0, count, _CHUNK)]


def _pieces(columns: list[Floats], chunk: slice) -> tuple[Floats, ...]:
    """A chunk of each column, as the one array type that the kernels are compiled for."""
    return tuple(np.require(column[chunk], float, ["C", "W"]) for column in columns)
