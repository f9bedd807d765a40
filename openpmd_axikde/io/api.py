"""The backend for standard openPMD files and streams, through openpmd-api."""

import re
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import openpmd_api

from ..arrays import Floats
from .compressed import WholeBlocks
from .stored import (
    ATTRIBUTES,
    CHUNK_SIZE,
    RECORDS,
    Component,
    Loader,
    StoredIteration,
    StoredSpecies,
)

SCALAR = openpmd_api.Record_Component.SCALAR
STREAM_WAIT = 60  # s for a stream's writer to appear

# FBPIC and Wake-T give constant records the shape [1], for which openpmd-api drops the species.
_OPTIONS = {"verify_homogeneous_extents": False, "defer_iteration_parsing": True}
_LOCK = threading.RLock()  # the HDF5 inside openpmd-api is not thread-safe


@contextmanager
def calling_api(action: str) -> Iterator[None]:
    """Call openpmd-api from one thread at a time, and raise its failures as OSError."""
    try:
        with _LOCK:
            yield
    except (openpmd_api.Error, RuntimeError, IndexError) as error:
        text = re.sub(r"\x1b\[[\d;]*m", "", str(error)).split("[ADIOS2 EXCEPTION]")[-1]
        raise OSError(f"cannot {action}: {' '.join(text.split())}") from error


class ApiFile:
    """One HDF5, ADIOS2 or JSON file, in any iteration encoding."""

    access = openpmd_api.Access.read_only

    def __init__(self, path: Path, view: Path | None = None) -> None:
        """A `view` is opened in place of the file, which messages still name."""
        self._path = path
        self._opened: set[int] = set()
        self._reading = partial(calling_api, f"read {path} as openPMD")
        with self._reading():
            self._series = openpmd_api.Series(str(view or path), self.access, _OPTIONS)

    @property
    def labels(self) -> Sequence[int] | Iterator[int]:
        return sorted(self._series.iterations)

    def _iteration(self, label: int) -> openpmd_api.Iteration:
        return self._series.iterations[label].open()

    @contextmanager
    def open(self, label: int) -> Iterator[StoredIteration]:
        with self._reading():
            iteration = self._iteration(label)
            unit = iteration.time_unit_SI
            species = {
                name: self._species(label, group) for name, group in iteration.particles.items()
            }
            stored = StoredIteration(iteration.time * unit, iteration.dt * unit, species)
        self._opened.add(label)
        try:
            self._require_columns(label, species)
            yield stored
        finally:
            with self._reading():
                self._opened.discard(label)
                iteration.close()

    def close(self) -> None:
        with self._reading():
            self._series.close()

    def _require_columns(self, label: int, species: Mapping[str, StoredSpecies]) -> None:
        """openpmd-api skips what it cannot parse, and a lost weighting would go unnoticed."""
        for name, column in sorted(self._stored_columns(label)):
            if name not in species or column not in species[name].components:
                raise ValueError(
                    f"{self._path}: {name}/{column} is damaged, or lacks an attribute that "
                    "openPMD requires (unitSI, unitDimension, timeOffset)"
                )

    def _stored_columns(self, label: int) -> set[tuple[str, str]]:
        """The species and path of each column of interest, where a second library can list them."""
        return set()

    def _species(self, label: int, group: openpmd_api.ParticleSpecies) -> StoredSpecies:
        components = {}
        for name in RECORDS.intersection(group):
            record = group[name]
            stated = {"macroWeighted", "weightingPower"} <= set(record.attributes)
            weighted = stated and record.get_attribute("macroWeighted")
            power = record.get_attribute("weightingPower") if weighted else 0.0
            for axis, column in record.items():
                path = name if axis == SCALAR else f"{name}/{axis}"
                if "unitSI" not in column.attributes:
                    raise ValueError(f"the record {path} lacks unitSI, so its unit is unknown")
                content: float | Loader = partial(self._load, label, column)
                if column.constant and not column.empty:
                    content = float(column.get_attribute("value"))
                elif column.shape[0] > CHUNK_SIZE and (edges := self._block_edges(column)):
                    content = WholeBlocks(partial(self._load, label, column), edges)
                components[path] = Component(tuple(column.shape), column.unit_SI, power, content)
        names = ATTRIBUTES.intersection(group.attributes)
        return StoredSpecies(components, {name: group.get_attribute(name) for name in names})

    def _block_edges(self, column: openpmd_api.Record_Component) -> Sequence[int]:
        """Where the blocks of a compressed column meet; nothing if it is not compressed."""
        return ()

    def _load(
        self, label: int, column: openpmd_api.Record_Component, spans: Sequence[range], out: Floats
    ) -> None:
        with self._reading():
            if label not in self._opened:
                raise ValueError(f"iteration {label} has been closed")
            if column.dtype.kind not in "fiub":
                raise ValueError(f"a particle record holds {column.dtype}, not real numbers")
            stored = out if column.dtype == out.dtype else np.empty(len(out), column.dtype)
            filled = 0
            for span in spans:
                column.load_chunk(stored[filled : filled + len(span)], [span.start], [len(span)])
                filled += len(span)
            self._series.flush()
        if stored is not out:
            out[:] = stored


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
        with self._reading():
            steps = iter(self._series.read_iterations())
        while True:
            with calling_api(f"follow {self._path}, whose writer may have died"):
                self._current = next(steps, None)
            if self._current is None:
                return
            yield self._current.iteration_index

    def _iteration(self, label: int) -> openpmd_api.Iteration:
        return self._current
