"""Writing results as openPMD meshes."""

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np
import openpmd_api

from ..arrays import Floats
from ..grid import Grid
from .guard import OutputGuard
from .output import SCALAR, Draft, create_series, declare, set_attributes, set_dimension, store
from .paths import is_pattern, with_iteration
from .workarounds.openpmd import set_position


@dataclass(frozen=True)
class Mesh:
    """A scalar or vector field on a uniform mesh, in SI."""

    name: str
    values: Floats | Mapping[str, Floats]  # with a dimension for each axis; a vector's by component
    axes: Mapping[str, tuple[float, float, int]]  # label: first point, step, number of points
    dimension: Mapping[str, float]  # powers of "L", "M", "T" and "I"
    attributes: Mapping[str, object] = field(default_factory=dict)
    geometry: str = "cartesian"

    @property
    def components(self) -> dict[str, Floats]:
        """The arrays as they are stored, which in thetaMode have the modes as a first dimension."""
        shape = [count for _, _, count in self.axes.values()]
        shape = [-1, *shape] if self.geometry == "thetaMode" else shape
        named = self.values if isinstance(self.values, Mapping) else {SCALAR: self.values}
        return {name: np.asarray(values, float).reshape(shape) for name, values in named.items()}


def rz_mesh(
    name: str,
    values: Floats | Mapping[str, Floats],
    grid: Grid,
    dimension: Mapping[str, float],
    attributes: Mapping[str, object],
) -> Mesh:
    """A field as a thetaMode mesh. A vector has the components r, t and z.

    An array of shape (nr, nz) is axisymmetric. One of shape (2M + 1, nr, nz) holds the terms of
    f = a[0] + Σ (a[2m − 1]·cos mθ + a[2m]·sin mθ).
    """
    axes = {"r": (grid.r[0], grid.dr, grid.nr), "z": (grid.z[0], grid.dz, grid.nz)}
    return Mesh(name, values, axes, dimension, attributes, "thetaMode")


class MeshWriter(ExitStack):
    """Writes iterations of meshes, as a context manager, where the `guard` allows it.

    One file appears when the block ends without error. With %T in the name, each iteration gets
    its own file at once.
    """

    def __init__(self, path: str | os.PathLike[str], guard: OutputGuard | None = None) -> None:
        super().__init__()
        self._path = Path(path).expanduser()
        self._guard = guard or OutputGuard()
        self._draft: Draft | None = None
        self._guard.check_openpmd(self._path)

    def __enter__(self) -> Self:
        if not is_pattern(self._path):
            self._draft = self.enter_context(create_series(self._path, {}))
        return self

    def write(self, label: int, meshes: Sequence[Mesh], time: float = 0.0, dt: float = 0.0) -> None:
        """Write one iteration; `time` and `dt` are in seconds."""
        sizes = [values.nbytes for mesh in meshes for values in mesh.components.values()]
        with ExitStack() as stack:
            draft = self._draft
            if draft is None:
                self._guard.protect(with_iteration(self._path, label))
                draft = stack.enter_context(create_series(self._path, {}, label))
            with draft.iteration(label, time, dt, sizes) as iteration:
                for mesh in meshes:
                    _store_mesh(iteration.meshes[mesh.name], mesh)


def _store_mesh(record: openpmd_api.Mesh, mesh: Mesh) -> None:
    """No component is a constant record, which openPMD-viewer's h5py back end cannot draw in 3D."""
    components = mesh.components
    starts, steps, _ = zip(*mesh.axes.values(), strict=True)
    record.geometry = getattr(openpmd_api.Geometry, mesh.geometry)
    if mesh.geometry == "thetaMode":
        modes = (len(next(iter(components.values()))) + 1) // 2
        record.set_attribute("geometryParameters", f"m={modes};imag=+")
    record.data_order = "C"
    record.axis_labels = list(mesh.axes)
    record.grid_global_offset = [float(start) for start in starts]
    record.grid_spacing = [float(step) for step in steps]
    record.grid_unit_SI = 1.0
    set_dimension(record, mesh.dimension)
    set_attributes(record, mesh.attributes)
    for name, values in components.items():
        component = record[name]
        set_position(component, [0.0] * len(mesh.axes))
        declare(component, values, values.shape)
        store(component, values)
