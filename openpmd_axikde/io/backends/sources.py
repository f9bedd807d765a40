"""Choosing the backend for a file, and joining numbered files into one series."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from ..paths import ADIOS2_SUFFIXES
from ..stored import Source, StoredIteration


def open_source(path: Path) -> Source:
    """Open one file or stream. Only the library that it needs is imported."""
    if path.suffix == ".sst":
        from .api import ApiStream

        return ApiStream(path)
    if not path.stat().st_size and not path.is_dir():
        raise ValueError(f"{path} is empty")
    if path.suffix in (*ADIOS2_SUFFIXES, ".json"):
        from .api import ApiFile

        return ApiFile(path)
    from .hdf5 import Hdf5File

    return Hdf5File(path)


class NumberedFiles:
    """One file an iteration. Each is opened only while it is read, so a bad one spoils no other."""

    def __init__(self, files: dict[int, Path]) -> None:
        self._files = files
        self.labels = list(files)

    @contextmanager
    def open(self, label: int) -> Iterator[StoredIteration]:
        with closing(open_source(self._files[label])) as file:
            inner = list(file.labels)
            if len(inner) != 1:
                raise ValueError(
                    f"{self._files[label]} holds {len(inner)} iterations: read it by itself"
                )
            with file.open(inner[0]) as stored:
                yield stored

    def close(self) -> None:
        pass
