"""The backend for ADIOS2 files and streams and for JSON, through openpmd-api."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import openpmd_api

from ..stored import CHUNK_SIZE, Loader, StoredIteration, StoredSpecies
from ..workarounds import adios2, json_keys
from ..workarounds.openpmd import ANY_EXTENTS, calling_api
from .compressed import WholeBlocks

STREAM_WAIT = 60  # s for a stream's writer to appear

_OPTIONS = ANY_EXTENTS | {"defer_iteration_parsing": True}


class ApiFile:
    """One ADIOS2 or JSON file, in any iteration encoding."""

    access = openpmd_api.Access.read_only

    def __init__(self, path: Path) -> None:
        self._path, self._action = path, f"read {path} as openPMD"
        self._columns = json_keys.checked_columns(path) if path.suffix == ".json" else {}
        self._is_compressed = False
        with ExitStack() as cleanup:
            view = path
            if path.suffix not in (".json", ".sst"):
                view = cleanup.enter_context(adios2.whole_steps(path))
                self._is_compressed = adios2.is_compressed(path)
            with calling_api(self._action):
                self._series = openpmd_api.Series(str(view), self.access, _OPTIONS)
            self._cleanup = cleanup.pop_all()

    @property
    def labels(self) -> Sequence[int] | Iterator[int]:
        return sorted(self._series.iterations)

    def _iteration(self, label: int) -> openpmd_api.Iteration:
        return self._series.iterations[label].open()

    @contextmanager
    def open(self, label: int) -> Iterator[StoredIteration]:
        with calling_api(self._action):
            iteration = self._iteration(label)
            unit = iteration.time_unit_SI
            species = {
                name: _Species(group, str(self._path), self._is_compressed)
                for name, group in iteration.particles.items()
            }
            stored = StoredIteration(label, iteration.time * unit, iteration.dt * unit, species)
        try:
            for name, path in self._columns.get("", []) + self._columns.get(str(label), []):
                if name not in species or path not in species[name]:
                    raise ValueError(
                        f"{self._path}: {name}/{path} is damaged, or lacks an attribute that "
                        "openPMD requires (unitSI, unitDimension, timeOffset)"
                    )
            yield stored
        finally:
            with calling_api(self._action):
                iteration.close()

    def close(self) -> None:
        with self._cleanup, calling_api(self._action):
            self._series.close()


class ApiStream(ApiFile):
    """An ADIOS2 SST stream, whose iterations are read as they come."""

    access = openpmd_api.Access.read_linear

    def __init__(self, path: Path) -> None:
        # ADIOS2 would wait too, but deaf to Ctrl-C.
        deadline = time.monotonic() + STREAM_WAIT
        while not path.exists():
            if time.monotonic() > deadline:
                raise TimeoutError(f"no writer opened the stream {path} within {STREAM_WAIT} s")
            time.sleep(0.05)
        super().__init__(path)

    @property
    def labels(self) -> Iterator[int]:
        with calling_api(self._action):
            steps = iter(self._series.read_iterations())
        while True:
            with calling_api(f"follow {self._path}, whose writer may have died"):
                self._current = next(steps, None)
            if self._current is None:
                return
            yield self._current.iteration_index

    def _iteration(self, label: int) -> openpmd_api.Iteration:
        return self._current


class _Species(StoredSpecies):
    def __init__(self, group: openpmd_api.ParticleSpecies, file: str, is_compressed: bool) -> None:
        super().__init__(group, file, is_standard=True)
        self._is_compressed = is_compressed
        self._reading = partial(calling_api, f"read {file} as openPMD")
        self._listings = {"": list(group)} | {name: list(record) for name, record in group.items()}

    def _open(self, group: openpmd_api.ParticleSpecies, path: str) -> Any:
        record, _, axis = path.partition("/")
        return group[record][axis] if axis else group[record]

    def members(self, path: str) -> list[str]:
        return self._listings[path]

    def attribute(self, name: str, path: str = "") -> Any:
        with self._reading():
            node = self._node(path)
            if not node.contains_attribute(name):
                return None
            values = np.ravel(node.get_attribute(name)).tolist()
        return values[0] if len(values) == 1 else values

    def shape(self, path: str) -> tuple[int, ...]:
        with self._reading():
            return tuple(self._node(path).shape)

    def content(self, path: str) -> float | Loader:
        with self._reading():
            column = self._node(path)
            if column.constant and not column.empty:
                return float(column.get_attribute("value"))
            load = partial(self._load, path)
            if not self._is_compressed or column.shape[0] <= CHUNK_SIZE:
                return load
            starts = (block.offset[0] for block in column.available_chunks())
            return WholeBlocks(load, sorted({0, *starts, column.shape[0]}))

    def _load(self, path: str, spans: Sequence[range], out: np.ndarray) -> None:
        with self._reading():
            column = self._node(path)
            if column.dtype.kind not in "fiub":
                raise ValueError(f"the record {path} holds {column.dtype}, not real numbers")
            stored = out if column.dtype == out.dtype else np.empty(len(out), column.dtype)
            filled = 0
            for span in spans:
                column.load_chunk(stored[filled : filled + len(span)], [span.start], [len(span)])
                filled += len(span)
            column.series_flush()
        if stored is not out:
            out[:] = stored
