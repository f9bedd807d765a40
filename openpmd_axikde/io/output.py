"""Creating an openPMD file that appears whole or not at all, and storing values in it."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

import numpy as np
import openpmd_api

from ..files import naming_errors, real_path, replace_file, scratch_folder
from .guard import OutputGuard
from .paths import ITERATION_MARK, is_pattern, with_iteration
from .workarounds.full_disk import claim_room, release_room
from .workarounds.openpmd import calling_api, dropping_records_on_error, storable_array

FORMAT_VERSION = 1  # of what this package adds to openPMD; stored as axikdeFormat
SCALAR = openpmd_api.Record_Component.SCALAR
MAX_ATTRIBUTE_SIZE = 60_000  # bytes; HDF5 keeps an attribute in a header of 64 KiB

_SOFTWARE = "openpmd_axikde"
_RESERVED = (
    *("openPMD", "openPMDextension", "basePath", "meshesPath", "particlesPath"),
    *("iterationEncoding", "iterationFormat", "axikdeFormat"),
)
_OPTIONS = {"hdf5": {"dataset": {"chunks": "none"}}}
# Upper bounds in bytes on what is stored besides the arrays.
_GROUP_SIZE = 2**14
_COMPONENT_SIZE = 2**12
_JSON_GROWTH = 4  # 8 bytes become up to 25 characters
_ADIOS2_PART = re.compile(r"(data|md|mmd)\.\d+|md\.idx|profiling\.json")


@cache
def _version() -> str:
    from importlib.metadata import version  # slow to import, and only writing needs it

    return version(_SOFTWARE)


class Draft:
    """A series that is being written to a scratch file. `name` is that file's, or its pattern."""

    def __init__(self, name: Path, scratch: Path, target: Path) -> None:
        self._scratch, self._action = scratch, f"write {target}"
        self._is_hdf5 = scratch.suffix == ".h5"
        with calling_api(self._action):
            self._series = openpmd_api.Series(str(name), openpmd_api.Access.create_linear, _OPTIONS)

    def _reserve(self, size: int) -> None:
        if self._scratch.suffix == ".json":
            size *= _JSON_GROWTH
        # HDF5 writes into the room itself. The others get it back just before they write.
        claim = self._scratch if self._is_hdf5 else self._scratch.with_name("room")
        try:
            claim_room(claim, size + _GROUP_SIZE)
        except OSError as error:
            raise OSError(f"cannot {self._action}: {error.strerror}") from error
        if not self._is_hdf5:
            claim.unlink()

    def describe(self, attributes: Mapping[str, object]) -> None:
        """Set the attributes of the file's root."""
        self._reserve(2 * len(str(attributes)))
        with calling_api(self._action):
            self._series.set_software(_SOFTWARE, _version())
            own = {"author": _SOFTWARE, "axikdeFormat": FORMAT_VERSION}
            set_attributes(self._series, {**own, **attributes})

    @contextmanager
    def iteration(
        self, label: int, time: float, dt: float, sizes: Iterable[int]
    ) -> Iterator[openpmd_api.Iteration]:
        """Yield a new iteration, for arrays of these sizes in bytes; its times are in seconds."""
        self._reserve(sum(size + _COMPONENT_SIZE for size in sizes))
        with calling_api(self._action):
            iteration = self._series.snapshots()[label]
            iteration.time, iteration.dt, iteration.time_unit_SI = float(time), float(dt), 1.0
            with dropping_records_on_error(iteration):
                yield iteration
            iteration.close()

    def close(self) -> None:
        with calling_api(self._action):
            self._series.close()
        if self._is_hdf5:
            release_room(self._scratch)


@contextmanager
def create_series(path: Path, attributes: Mapping[str, object], label: int = 0) -> Iterator[Draft]:
    """Yield a new series with these attributes, and move it to `path` if the block succeeds.

    With %T in the name, it is the file of the one iteration `label` of a file-based series.
    """
    target = with_iteration(path, label)
    OutputGuard().check_openpmd(target)
    if reserved := [name for name in attributes if name in _RESERVED]:
        raise ValueError(f"the attribute {reserved[0]} is reserved")
    with scratch_folder(target) as folder:
        name = folder / f"draft{path.suffix}"
        if is_pattern(path):  # openpmd-api stores the pattern, and knows only the padding %0nT
            name = folder / ITERATION_MARK.sub(_padded_mark, path.name)
        scratch = with_iteration(name, label)
        draft = Draft(name, scratch, target)
        try:
            draft.describe(attributes)
            yield draft
        except BaseException:
            with suppress(OSError):
                draft.close()
            raise
        draft.close()
        with naming_errors(target):
            if scratch.is_dir():
                _replace_adios2(scratch, real_path(target))
            else:
                replace_file(scratch, target)


def _padded_mark(mark: re.Match[str]) -> str:
    return f"%0{width}T" if (width := int(mark[1] or 0)) else "%T"


def _replace_adios2(draft: Path, target: Path) -> None:
    """An ADIOS2 file is a folder. Replace its parts, and leave the user's other files in it."""
    earlier = draft.with_name("earlier")
    if target.is_dir():
        earlier.mkdir()
        old = [part for part in target.iterdir() if _ADIOS2_PART.fullmatch(part.name)]
        # The index goes first and comes last, so that no reader meets a mixture.
        moves = [(part, earlier / part.name) for part in sorted(old, key=_is_index, reverse=True)]
        moves += [(part, target / part.name) for part in sorted(draft.iterdir(), key=_is_index)]
    else:
        moves = [(target, earlier), (draft, target)] if target.exists() else [(draft, target)]
    with ExitStack() as undo:
        for source, destination in moves:
            source.rename(destination)
            undo.callback(destination.rename, source)
        undo.pop_all()


def _is_index(part: Path) -> bool:
    return part.name == "md.idx"


def set_attributes(target: openpmd_api.Attributable, attributes: Mapping[str, object]) -> None:
    """Store text, numbers and lists of numbers as they are, and anything else as JSON text."""
    for name, value in attributes.items():
        if not name or "/" in name:
            raise ValueError(f"{name!r} cannot name an attribute")
        stored = _storable(value)
        size = len(stored.encode()) if isinstance(stored, str) else 8 * np.size(stored)
        if size > MAX_ATTRIBUTE_SIZE:
            raise ValueError(f"the attribute {name} is over {MAX_ATTRIBUTE_SIZE} bytes long")
        target.set_attribute(name, stored)


def _storable(value: object) -> str | float | list[float]:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, str | os.PathLike):
        return str(value) or " "  # HDF5 has no text of length 0
    if isinstance(value, float) or (isinstance(value, int) and abs(value) < 2**63):
        return value
    if isinstance(value, list | tuple) and value and all(isinstance(v, int | float) for v in value):
        return [float(item) for item in value]
    return json.dumps(value, ensure_ascii=False, default=_storable_in_json)


def _storable_in_json(value: object) -> object:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)


def set_dimension(record: openpmd_api.Record, powers: Mapping[str, float]) -> None:
    """Set unitDimension from the powers of "L", "M", "T" and "I"."""
    record.unit_dimension = {
        getattr(openpmd_api.Unit_Dimension, base): power for base, power in powers.items()
    }


def declare(
    component: openpmd_api.Record_Component, values: np.ndarray | float, shape: tuple[int, ...]
) -> None:
    """Give a component in SI its shape and the type of `values`. A number makes it constant."""
    array = np.asarray(values)
    component.reset_dataset(openpmd_api.Dataset(array.dtype, list(shape)))
    component.unit_SI = 1.0
    if not array.ndim:
        component.make_constant(array.item())


def store(component: openpmd_api.Record_Component, values: np.ndarray, first: int = 0) -> None:
    """Queue the values, from index `first` on. They must not change before the next flush."""
    plain = storable_array(values)
    component.store_chunk(plain, [first] + [0] * (plain.ndim - 1), list(plain.shape))
