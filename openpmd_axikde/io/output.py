"""Creating an openPMD file that appears whole or not at all."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path

import h5py
import openpmd_api

from ..files import atomic_path
from .api import calling_api
from .paths import ADIOS2_SUFFIXES, ITERATION_MARK
from .records import set_attributes

FORMAT_VERSION = 1  # of what this package adds to openPMD; stored as axikdeFormat

_SUFFIXES = (".h5", *ADIOS2_SUFFIXES, ".json")
_SOFTWARE = "openpmd_axikde"
_RESERVED = (
    *("openPMD", "openPMDextension", "basePath", "meshesPath", "particlesPath"),
    *("iterationEncoding", "iterationFormat", "axikdeFormat"),
)
_OPTIONS = {"hdf5": {"dataset": {"chunks": "none"}}}
# Upper bounds in bytes on what is stored besides the arrays.
_GROUP_SIZE = 2**14
_COMPONENT_SIZE = 2**12


def check_output(path: Path, inputs: Iterable[Path] = ()) -> None:
    """Raise ValueError unless an openPMD file can be written at `path`."""
    protect_inputs(path, inputs)
    if path.suffix not in _SUFFIXES:
        raise ValueError(f"the name of the output {path} must end in one of {', '.join(_SUFFIXES)}")
    check_folder(path)
    if path.is_dir() and not (path / "md.idx").exists():
        raise ValueError(f"the output {path} is a folder")


def check_folder(path: Path) -> None:
    """Raise ValueError or OSError unless the folder of `path` takes new files, or can be made."""
    if ITERATION_MARK.search(str(path.parent)):
        raise ValueError(f"%T belongs in the name of the file, not of its folder: {path}")
    folder = next(folder for folder in (path.parent, *path.parents) if folder.exists())
    if not folder.is_dir():
        raise ValueError(f"cannot write {path}: {folder} is a file, not a folder")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise PermissionError(f"cannot write {path}: the folder {folder} is read-only")


def protect_inputs(path: Path, inputs: Iterable[Path]) -> None:
    """Raise ValueError if writing `path` would replace or alter one of the input files."""
    target = Path(os.path.realpath(path))
    existing = [place for place in (target, target.parent) if place.exists()]
    for file in inputs:
        if file.exists() and any(file.samefile(place) for place in existing):
            raise ValueError(f"{path} would overwrite the input {file}: choose another output")


class Draft:
    """A series that is being written to a scratch file."""

    def __init__(self, scratch: Path, target: Path) -> None:
        self._scratch, self._action = scratch, f"write {target}"
        self._is_hdf5 = scratch.suffix == ".h5"
        self._reserve(0)
        with calling_api(self._action):
            access = openpmd_api.Access.create_linear
            self._series = openpmd_api.Series(str(scratch), access, _OPTIONS)

    def _reserve(self, size: int) -> None:
        """On a full disk HDF5 loses data silently and ADIOS2 aborts, so claim the room first."""
        claim = self._scratch if self._is_hdf5 else self._scratch.with_name("room")
        try:
            with claim.open("ab") as file:
                if sys.platform == "linux":
                    os.posix_fallocate(file.fileno(), file.tell(), size + _GROUP_SIZE)
                else:
                    file.write(bytes(size + _GROUP_SIZE))
        except OSError as error:
            raise OSError(f"cannot {self._action}: {error.strerror}") from error
        if not self._is_hdf5:
            claim.unlink()

    def describe(self, attributes: Mapping[str, object]) -> None:
        """Set the attributes of the file's root."""
        self._reserve(2 * len(str(attributes)))
        with calling_api(self._action):
            self._series.set_software(_SOFTWARE, version(_SOFTWARE))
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
            try:
                yield iteration
            except BaseException:  # closing a half-made record would abort the process
                for records in (iteration.meshes, iteration.particles):
                    for name in list(records):
                        del records[name]
                raise
            iteration.close()

    def close(self) -> None:
        with calling_api(self._action):
            self._series.close()
        if self._is_hdf5:  # this checks the file, and gives back the room left over
            h5py.File(self._scratch, "r+").close()


@contextmanager
def create_series(path: Path, attributes: Mapping[str, object]) -> Iterator[Draft]:
    """Yield a new series with these attributes, and move it to `path` if the block succeeds."""
    check_output(path)
    if reserved := [name for name in attributes if name in _RESERVED]:
        raise ValueError(f"the attribute {reserved[0]} is reserved")
    with atomic_path(path) as scratch:
        draft = Draft(scratch, path)
        try:
            draft.describe(attributes)
            yield draft
        except BaseException:
            with suppress(OSError):
                draft.close()
            raise
        draft.close()
        if path.is_dir():  # an earlier ADIOS2 file is a folder, which a rename cannot replace
            path.rename(scratch.with_name("earlier"))
