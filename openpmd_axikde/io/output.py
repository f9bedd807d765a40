"""Creating an openPMD file that appears whole or not at all."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path

import numpy as np
import openpmd_api

from ..files import atomic_path
from .api import calling_api
from .paths import ADIOS2_SUFFIXES

FORMAT_VERSION = 1  # of what this package adds to openPMD; stored as axikdeFormat
_SUFFIXES = (".h5", *ADIOS2_SUFFIXES, ".json")
_SOFTWARE = "openpmd_axikde"
_RESERVED = (
    *("openPMD", "openPMDextension", "basePath", "meshesPath", "particlesPath"),
    *("iterationEncoding", "iterationFormat", "axikdeFormat"),
)


def check_output(path: Path, inputs: Iterable[Path] = ()) -> None:
    """Raise ValueError unless an openPMD file can be written at `path`."""
    protect_inputs(path, inputs)
    if path.suffix not in _SUFFIXES:
        raise ValueError(f"the name of the output {path} must end in one of {', '.join(_SUFFIXES)}")
    if path.is_dir() and not (path / "md.idx").exists():
        raise ValueError(f"the output {path} is a folder")


def protect_inputs(path: Path, inputs: Iterable[Path]) -> None:
    """Raise ValueError if writing `path` would replace or alter one of the input files."""
    existing = [place for place in (path, path.absolute().parent) if place.exists()]
    for file in inputs if existing else ():
        if file.exists() and any(file.samefile(place) for place in existing):
            raise ValueError(f"{path} would overwrite the input {file}: choose another output")


@contextmanager
def create_series(path: Path, attributes: Mapping[str, object]) -> Iterator[openpmd_api.Series]:
    """Yield a new series with these attributes, and move it to `path` if the block succeeds."""
    check_output(path)
    if reserved := [name for name in attributes if name in _RESERVED]:
        raise ValueError(f"the attribute {reserved[0]} belongs to the openPMD standard")
    with atomic_path(path) as draft:
        with calling_api(f"write {path}"):
            series = openpmd_api.Series(str(draft), openpmd_api.Access.create_linear)
        try:
            with calling_api(f"write {path}"):
                series.set_software(_SOFTWARE, version(_SOFTWARE))
                set_attributes(series, {"author": _SOFTWARE, "axikdeFormat": FORMAT_VERSION})
                set_attributes(series, attributes)
            yield series
        except BaseException:
            with suppress(OSError), calling_api(f"write {path}"):
                series.close()
            raise
        with calling_api(f"write {path}"):
            series.close()
        if path.is_dir():  # an earlier ADIOS2 file is a folder, which a rename cannot replace
            path.rename(draft.with_name("earlier"))


def set_attributes(target: openpmd_api.Attributable, attributes: Mapping[str, object]) -> None:
    """Store text, numbers and lists of numbers as they are, and anything else as JSON text."""
    for name, value in attributes.items():
        if not name or "/" in name:
            raise ValueError(f"{name!r} cannot name an attribute")
        target.set_attribute(name, _storable(value))


def _storable(value: object) -> object:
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


def store(
    component: openpmd_api.Record_Component, values: np.ndarray | float, shape: tuple[int, ...]
) -> None:
    """Store an array, or a number as a constant component."""
    array = np.asarray(values)
    component.reset_dataset(openpmd_api.Dataset(array.dtype, list(shape)))
    component.unit_SI = 1.0
    if array.ndim:
        # openpmd-api compares dtypes by identity, which one that was ever pickled fails.
        plain = np.require(array, requirements="CW").view(array.dtype.type)
        component.store_chunk(plain.reshape(shape))
    else:
        component.make_constant(array.item())
