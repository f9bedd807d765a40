"""Choosing the backend for a file, and joining numbered files into one series."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import h5py
import openpmd_api

from .adios2 import Adios2File
from .api import ApiFile
from .hdf5 import Hdf5File
from .json_file import JsonFile
from .paths import ADIOS2_SUFFIXES
from .stored import Source, StoredIteration


def open_file(path: Path) -> Source:
    """Open one file with the backend that can read it."""
    if not path.is_dir() and not path.stat().st_size:
        raise ValueError(f"{path} is empty")
    if path.suffix in ADIOS2_SUFFIXES:
        return Adios2File(path)
    if path.suffix == ".json":
        return JsonFile(path)
    if not h5py.is_hdf5(path):
        raise ValueError(f"{path} is not an openPMD file: it is not HDF5, ADIOS2 (.bp) or .json")
    file = Hdf5File(path)
    return _StandardHdf5(path, file) if file.is_standard else file


class _StandardHdf5(ApiFile):
    """An HDF5 file read through openpmd-api, with h5py for what that does not tell."""

    def __init__(self, path: Path, plain: Hdf5File) -> None:
        super().__init__(path)
        self._plain = plain

    def _stored_columns(self, label: int) -> set[tuple[str, str]]:
        return self._plain.columns(label)

    def _block_edges(self, column: openpmd_api.Record_Component) -> Sequence[int]:
        return self._plain.block_edges(column.my_path().openPMD_path)

    def close(self) -> None:
        self._plain.close()
        super().close()


class NumberedFiles:
    """One file an iteration. Each is opened only while it is read, so a bad one spoils no other."""

    def __init__(self, files: dict[int, Path]) -> None:
        self._files = files
        self.labels = list(files)

    @contextmanager
    def open(self, label: int) -> Iterator[StoredIteration]:
        with closing(open_file(self._files[label])) as file:
            inner = list(file.labels)
            if len(inner) != 1:
                raise ValueError(
                    f"{self._files[label]} holds {len(inner)} iterations: read it by itself"
                )
            with file.open(inner[0]) as stored:
                yield stored

    def close(self) -> None:
        pass
