"""Writing results as openPMD meshes."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np
import openpmd_api

from ..arrays import Floats
from ..grid import Grid
from .api import SCALAR
from .output import Draft, check_output, create_series
from .paths import ITERATION_MARK, with_iteration
from .records import declare, set_attributes, set_dimension, store


@dataclass(frozen=True)
class Mesh:
    """A scalar or vector field on a uniform mesh, in SI."""

    name: str
    # One array with a dimension for each axis, or such arrays by component; a number fills one.
    values: Floats | Mapping[str, Floats | float]
    axes: Mapping[str, tuple[float, float, int]]  # label: first point, step, number of points
    dimension: Mapping[str, float]  # powers of "L", "M", "T" and "I"
    attributes: Mapping[str, object] = field(default_factory=dict)
    geometry: str = "cartesian"

    @property
    def components(self) -> Mapping[str, Floats | float]:
        return self.values if isinstance(self.values, Mapping) else {SCALAR: self.values}


def rz_mesh(
    name: str,
    values: Floats | Mapping[str, Floats | float],
    grid: Grid,
    dimension: Mapping[str, float],
    attributes: Mapping[str, object],
) -> Mesh:
    """An axisymmetric field, (nr, nz), as a thetaMode mesh. A vector has components r, t and z."""
    axes = {"r": (grid.r[0], grid.dr, grid.nr), "z": (grid.z[0], grid.dz, grid.nz)}
    return Mesh(name, values, axes, dimension, attributes, "thetaMode")


class MeshWriter(ExitStack):
    """Writes iterations of meshes, as a context manager, and never over one of the `inputs`.

    One file appears when the block ends without error. With %T in the name, each iteration gets
    its own file at once.
    """

    def __init__(self, path: str | os.PathLike[str], inputs: Iterable[Path] = ()) -> None:
        super().__init__()
        self._path, self._inputs = Path(path), list(inputs)
        self._draft: Draft | None = None
        check_output(self._path, self._inputs)

    def __enter__(self) -> Self:
        if not ITERATION_MARK.search(self._path.name):
            self._draft = self.enter_context(create_series(self._path, {}))
        return self

    def write(self, label: int, meshes: Sequence[Mesh], time: float = 0.0, dt: float = 0.0) -> None:
        """Write one iteration; `time` and `dt` are in seconds."""
        path = with_iteration(self._path, label)
        with ExitStack() as stack:
            draft = self._draft
            if draft is None:
                check_output(path, self._inputs)
                draft = stack.enter_context(create_series(path, {}))
            sizes = [
                np.asarray(values).nbytes for mesh in meshes for values in mesh.components.values()
            ]
            with draft.iteration(label, time, dt, sizes) as iteration:
                for mesh in meshes:
                    _store_mesh(iteration.meshes[mesh.name], mesh)


def _store_mesh(record: openpmd_api.Mesh, mesh: Mesh) -> None:
    starts, steps, shape = zip(*mesh.axes.values(), strict=True)
    record.geometry = getattr(openpmd_api.Geometry, mesh.geometry)
    if mesh.geometry == "thetaMode":
        record.set_attribute("geometryParameters", "m=1;imag=+")
        shape = (1, *shape)
    record.data_order = "C"
    record.axis_labels = list(mesh.axes)
    record.grid_global_offset = [float(start) for start in starts]
    record.grid_spacing = [float(step) for step in steps]
    record.grid_unit_SI = 1.0
    set_dimension(record, mesh.dimension)
    set_attributes(record, mesh.attributes)
    for name, values in mesh.components.items():
        record[name].position = [0.0] * len(mesh.axes)
        declare(record[name], values, shape)
        if np.ndim(values):
            store(record[name], np.reshape(values, shape))
