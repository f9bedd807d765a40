"""Storing attributes and arrays in openpmd-api's objects."""

import json
import os
from collections.abc import Mapping

import numpy as np
import openpmd_api

from .workarounds.openpmd import storable_array

SCALAR = openpmd_api.Record_Component.SCALAR
MAX_ATTRIBUTE_SIZE = 60_000  # bytes; HDF5 keeps an attribute in a header of 64 KiB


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
