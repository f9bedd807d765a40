"""The backend for HDF5 files that openpmd-api cannot open, above all those of BeamPhysics."""

import errno
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import h5py
import numpy as np

from ..arrays import Floats
from .compressed import WholeBlocks
from .stored import ATTRIBUTES, RECORDS, Component, Loader, StoredIteration, StoredSpecies


class Hdf5File:
    """An HDF5 file in which every group with a `position` is a species."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._groups: dict[int, list[PurePosixPath]] = defaultdict(list)
        with self._reading():
            self._file = h5py.File(path, "r")

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, KeyError, RuntimeError, TypeError, AttributeError) as error:
            if getattr(error, "errno", None) == errno.EAGAIN:
                raise OSError(f"{self._path} is locked: a program is still writing it") from error
            raise OSError(f"cannot read {self._path} as HDF5: {error}") from error

    @property
    def is_standard(self) -> bool:
        """Whether openpmd-api can open the file."""
        with self._reading():
            extension = _attribute(self._file, "openPMDextension", 0)
            plain = "openPMD" in self._file.attrs and not isinstance(extension, str)
            return plain and "data" in self._file and self._path.suffix == ".h5"

    def columns(self, label: int) -> set[tuple[str, str]]:
        """The species and path of every column of interest in a standard file's iteration."""
        with self._reading():
            folder = f"data/{label}/{_attribute(self._file, 'particlesPath', 'particles')}"
            groups = self._file.get(folder, {}).items()
            return {(name, path) for name, group in groups for path in _column_paths(group)}

    def block_edges(self, path: str) -> Sequence[int]:
        """Where the blocks of a compressed dataset meet; nothing if it is not compressed."""
        with self._reading():
            column = self._file.get(path)
            if (
                not isinstance(column, h5py.Dataset)
                or not column.id.get_create_plist().get_nfilters()
            ):
                return ()
            return [*range(0, len(column), column.chunks[0]), len(column)]

    @property
    def labels(self) -> list[int]:
        if not self._groups:
            with self._reading():
                self._file.visit(self._note_species)
        if not self._groups and "openPMD" not in self._file.attrs:
            raise ValueError(f"{self._path} is an HDF5 file, but not an openPMD file")
        return sorted(self._groups) or [0]

    def _note_species(self, name: str) -> None:
        path = PurePosixPath("/", name)
        if path.name == "position" and isinstance(self._file[name], h5py.Group):
            label = next((int(part) for part in path.parts if part.isdecimal()), 0)
            self._groups[label].append(path.parent)

    @contextmanager
    def open(self, label: int) -> Iterator[StoredIteration]:
        paths = self._groups.get(label, [])
        with self._reading():
            species = [self._species(self._file[str(path)]) for path in paths]
            timed = self._file.get(f"data/{label}", self._file)
            unit = _attribute(timed, "timeUnitSI", 1.0)
            time, dt = (_attribute(timed, name, 0.0) * unit for name in ("time", "dt"))
        names = [
            stored.attributes.get("speciesType", "beam")
            if path.name in ("", "particles") or path.name.isdecimal()
            else path.name
            for path, stored in zip(paths, species, strict=True)
        ]
        if len(set(names)) < len(names):
            names = [str(path) for path in paths]
        yield StoredIteration(time, dt, dict(zip(names, species, strict=True)))

    def close(self) -> None:
        self._file.close()

    def _species(self, group: h5py.Group) -> StoredSpecies:
        components = {}
        for path in _column_paths(group):
            column, record = group[path], group[path.split("/")[0]]
            weighted = _attribute(record, "macroWeighted", 0)
            power = float(_attribute(record, "weightingPower", 0.0)) if weighted else 0.0
            content: float | Loader
            if isinstance(column, h5py.Group):
                shape = tuple(map(int, np.ravel(column.attrs["shape"])))
                content = float(_attribute(column, "value"))
            else:
                shape, content = column.shape, partial(self._load, column)
                if edges := self.block_edges(column.name):
                    content = WholeBlocks(content, edges)
            components[path] = Component(
                shape, float(_attribute(column, "unitSI", 1.0)), power, content
            )
        names = ATTRIBUTES.intersection(group.attrs)
        return StoredSpecies(components, {name: _attribute(group, name) for name in names})

    def _load(self, column: h5py.Dataset, spans: Sequence[range], out: Floats) -> None:
        filled = 0
        with self._reading():
            for span in spans:
                column.read_direct(out[filled : filled + len(span)], slice(span.start, span.stop))
                filled += len(span)


def _column_paths(group: h5py.Group) -> Iterator[str]:
    for name in RECORDS.intersection(group):
        record = group[name]
        if isinstance(record, h5py.Dataset) or "value" in record.attrs:
            yield name
        else:
            yield from (f"{name}/{axis}" for axis in record)


def _attribute(node: h5py.HLObject, name: str, default: Any = None) -> Any:
    """A scalar attribute as a Python value. Fortran codes store it as an array of length 1."""
    values = np.ravel(node.attrs.get(name, default)).tolist() or [default]
    return values[0].decode(errors="replace").strip() if isinstance(values[0], bytes) else values[0]
