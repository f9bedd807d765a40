"""Calling openpmd-api safely."""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import openpmd_api

# FBPIC and Wake-T give constant records the shape [1], for which it drops the whole species.
ANY_EXTENTS = {"verify_homogeneous_extents": False}

_LOCK = threading.RLock()


@contextmanager
def calling_api(action: str) -> Iterator[None]:
    """Call it from one thread at a time, and raise its failures as OSError.

    The HDF5 inside it is not thread-safe, and its errors are of three types and hold colour codes.
    """
    try:
        with _LOCK:
            yield
    except (openpmd_api.Error, RuntimeError, IndexError) as error:
        text = re.sub(r"\x1b\[[\d;]*m", "", str(error)).split("[ADIOS2 EXCEPTION]")[-1]
        raise OSError(f"cannot {action}: {' '.join(text.split())}") from error


def storable_array(values: np.ndarray) -> np.ndarray:
    """It wants writable C order, and compares dtypes by identity, which a pickled one fails."""
    return np.require(values, requirements=["C", "W"]).view(values.dtype.type)


def set_position(component: openpmd_api.Mesh_Record_Component, position: list[float]) -> None:
    """Its own setter stores long doubles, on which openPMD-viewer's h5py back end fails in 3D."""
    component.set_attribute("position", np.array(position, np.float64))


@contextmanager
def dropping_records_on_error(iteration: openpmd_api.Iteration) -> Iterator[None]:
    """Closing a half-made record would abort the process."""
    try:
        yield
    except BaseException:
        for records in (iteration.meshes, iteration.particles):
            for name in list(records):
                del records[name]
        raise
