"""The backend for HDF5 files.

It uses h5py, because openpmd-api cannot open the BeamPhysics dialect and parses every attribute of
an iteration at once. h5py's low-level interface costs a third as much for each call, which decides
the speed on a series of small iterations.
"""

import errno
import math
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from typing import Any

import h5py
import numpy as np
from h5py import h5a, h5d, h5f, h5g, h5i, h5o, h5p, h5s, h5t

from ..stored import CHUNK_SIZE, Loader, StoredIteration, StoredSpecies
from .compressed import WholeBlocks

Node = Any  # h5py's identifier of a group or a dataset
_TEXTS = ("particlesPath", "speciesType")  # attributes that are never numbers
_FAILURES = (OSError, KeyError, RuntimeError, TypeError, UnicodeError)
# Without its two buffers HDF5 reads only the rows asked for, and straight into their array.
_ACCESS = h5p.create(h5p.FILE_ACCESS)
_ACCESS.set_sieve_buf_size(0)
_ACCESS.set_cache(0, 0, 0, 0.0)


class Hdf5File:
    """An HDF5 file. Outside the standard's layout, every group with a `position` is a species."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with _reading(path):
            self._file = h5f.open(os.fsencode(path), h5f.ACC_RDONLY, _ACCESS)
            self._root = h5o.open(self._file, b"/")
            self._has_version = h5a.exists(self._root, b"openPMD")
            self._is_standard = (
                self._has_version
                and not isinstance(_attribute(self._root, "openPMDextension"), str)
                and self._root.links.exists(b"data")
            )

    @cached_property
    def _iterations(self) -> dict[int, str]:
        """The group of each iteration in the standard's layout."""
        data = h5o.open(self._root, b"data")
        numbered = {int(name): f"data/{name}" for name in _members(data) if name.isdecimal()}
        if not numbered and h5a.exists(data, b"time"):  # the variable-based encoding
            return {int(_attribute(data, "snapshot") or 0): "data"}
        return numbered

    @cached_property
    def _particles_path(self) -> str:
        return str(_attribute(self._root, "particlesPath") or "particles").strip("/")

    @cached_property
    def _groups(self) -> dict[int, list[PurePosixPath]]:
        """The species anywhere in the file, by the first number in their paths."""
        groups = defaultdict(list)

        def note(name: bytes) -> None:
            if name.rpartition(b"/")[2] == b"position" and _is_group(h5o.open(self._root, name)):
                path = PurePosixPath("/", name.decode()).parent
                groups[next((int(part) for part in path.parts if part.isdecimal()), 0)].append(path)

        h5o.visit(self._root, note)
        return groups

    @property
    def labels(self) -> list[int]:
        with _reading(self._path):
            if self._is_standard and self._iterations:
                return sorted(self._iterations)
            if not self._groups and not self._has_version:
                raise ValueError(f"{self._path} is an HDF5 file, but not an openPMD file")
            return sorted(self._groups) or [0]

    @contextmanager
    def open(self, label: int) -> Iterator[StoredIteration]:
        with _reading(self._path):
            if self._is_standard and self._iterations:
                if label not in self._iterations:
                    raise ValueError(f"{self._path} has no iteration {label}")
                timed = h5o.open(self._root, self._iterations[label].encode())
                groups = self._standard_species(timed)
            else:
                timed = _find(self._root, f"data/{label}") or self._root
                groups = self._found_species(label)
            unit = _attribute(timed, "timeUnitSI") or 1.0
            time, dt = ((_attribute(timed, name) or 0.0) * unit for name in ("time", "dt"))
        species = {
            name: _Species(group, str(self._path), self._is_standard)
            for name, group in groups.items()
        }
        yield StoredIteration(label, time, dt, species)

    def _standard_species(self, iteration: Node) -> dict[str, Node]:
        folder = _find(iteration, self._particles_path)
        nodes = {name: h5o.open(folder, name.encode()) for name in _members(folder)}
        if "position" in nodes:
            return {_attribute(folder, "speciesType") or "beam": folder}
        return {name: node for name, node in nodes.items() if _is_group(node)}

    def _found_species(self, label: int) -> dict[str, Node]:
        paths = self._groups.get(label, [])
        groups = [h5o.open(self._root, str(path).encode()) for path in paths]
        names = [
            str(_attribute(group, "speciesType") or "beam")
            if path.name in ("", "particles") or path.name.isdecimal()
            else path.name
            for path, group in zip(paths, groups, strict=True)
        ]
        if len(set(names)) < len(names):
            names = [str(path) for path in paths]
        return dict(zip(names, groups, strict=True))

    def close(self) -> None:
        # An object that outlives the file, as in a traceback, would keep it open and locked.
        for node in h5f.get_obj_ids(self._file, h5f.OBJ_LOCAL | (h5f.OBJ_ALL & ~h5f.OBJ_FILE)):
            while node.valid:
                h5i.dec_ref(node)
        self._file.close()


class _Species(StoredSpecies):
    def __init__(self, group: Node, file: str, is_standard: bool) -> None:
        super().__init__(group, file, is_standard)
        self._listings: dict[str, list[str]] = {}

    def _open(self, group: Node, path: str) -> Node:
        return h5o.open(group, path.encode())

    def members(self, path: str) -> list[str]:
        if path not in self._listings:
            with _reading(self.file):
                self._listings[path] = _members(self._node(path))
        return self._listings[path]

    def attribute(self, name: str, path: str = "") -> Any:
        with _reading(self.file):
            return _attribute(self._node(path), name)

    def shape(self, path: str) -> tuple[int, ...]:
        with _reading(self.file):
            if _is_group(node := self._node(path)):
                return tuple(map(int, np.ravel(_attribute(node, "shape"))))
            return node.shape

    def content(self, path: str) -> float | Loader:
        with _reading(self.file):
            if _is_group(node := self._node(path)):
                if not isinstance(value := _attribute(node, "value"), int | float):
                    raise OSError(f"the record {path} is neither an array nor a constant")
                return float(value)
            shape = node.shape
            load = partial(self._load, path, shape)
            if shape > (CHUNK_SIZE,) and (layout := node.get_create_plist()).get_nfilters():
                return WholeBlocks(load, [*range(0, shape[0], layout.get_chunk()[0]), shape[0]])
            return load

    def _load(self, path: str, shape: tuple[int], spans: Sequence[range], out: np.ndarray) -> None:
        dataset: h5d.DatasetID = self._node(path)
        kind = h5t.NATIVE_DOUBLE if out.dtype == np.float64 else h5t.NATIVE_UINT64
        with _reading(self.file):
            stored_kind = dataset.get_type()
            if stored_kind.get_class() not in (h5t.FLOAT, h5t.INTEGER, h5t.ENUM):
                raise ValueError(f"the record {path} holds {dataset.dtype}, not real numbers")
            values = out
            if stored_kind != kind:  # NumPy converts faster than HDF5, and keeps negative ids apart
                values, kind = np.empty(len(out), dataset.dtype), None
            if out.shape == shape:
                dataset.read(h5s.ALL, h5s.ALL, values, kind)
            else:
                in_file, in_memory, filled = dataset.get_space(), h5s.create_simple((1,)), 0
                for span in spans:
                    in_file.select_hyperslab((span.start,), (len(span),))
                    in_memory.set_extent_simple((len(span),))
                    dataset.read(in_memory, in_file, values[filled : filled + len(span)], kind)
                    filled += len(span)
        if values is not out:
            out[:] = values


@contextmanager
def _reading(path: Path | str) -> Iterator[None]:
    try:
        yield
    except _FAILURES as error:
        if getattr(error, "errno", None) == errno.EAGAIN:
            raise OSError(f"{path} is locked: a program is still writing it") from error
        if type(error) is OSError and not h5py.is_hdf5(path):
            raise ValueError(
                f"{path} is not an openPMD file: it is not HDF5, ADIOS2 (.bp) or .json"
            ) from error
        raise OSError(f"cannot read {path} as HDF5: {error}") from error


def _is_group(node: Node) -> bool:
    return isinstance(node, h5g.GroupID)


def _find(group: Node, path: str) -> Node | None:
    try:
        return h5o.open(group, path.encode() or b".")
    except KeyError:
        return None


def _members(node: Node) -> list[str]:
    names: list[bytes] = []
    if _is_group(node):
        node.links.iterate(names.append)
    return [name.decode() for name in names]


def _attribute(node: Node, name: str) -> Any:
    """A number or text, a list of them, or None. Fortran codes store one value as an array."""
    if not h5a.exists(node, key := name.encode()):
        return None
    attribute = h5a.open(node, key)
    if name not in _TEXTS:
        # Asking for the type and shape costs more than reading, so make room for any numbers.
        numbers = np.empty(attribute.get_storage_size())
        numbers.fill(math.nan)
        try:
            attribute.read(numbers, h5t.NATIVE_DOUBLE)
        except (OSError, TypeError):
            pass
        else:
            values = [number for number in numbers.tolist() if not math.isnan(number)]
            return values if len(values) > 1 else values[0] if values else math.nan
    stored = np.empty(attribute.shape or (), attribute.dtype)
    attribute.read(stored)
    values = [
        value.decode(errors="replace").strip() if isinstance(value, bytes) else value
        for value in stored.ravel().tolist()
    ]
    return values[0] if len(values) == 1 else values
