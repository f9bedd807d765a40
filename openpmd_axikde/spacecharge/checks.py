"""Checks of the particles and numbers that a gather or a kick is given."""

import math
from typing import Any

import numpy as np

from ..arrays import Floats, as_columns, require_finite
from ..jit import kernel


def checked_momenta(**momenta: Any) -> None:
    """Raise ValueError unless px, py and pz can be changed in place."""
    for name, array in momenta.items():
        if not (isinstance(array, np.ndarray) and array.ndim and array.dtype.kind == "f"):
            raise ValueError(f"{name} is changed in place, so it must be an array of floats")
        if not array.flags.writeable:
            raise ValueError(f"{name} is changed in place, but it is read-only")
    px, py, pz = momenta.values()
    if np.shares_memory(px, py) or np.shares_memory(px, pz) or np.shares_memory(py, pz):
        raise ValueError("px, py and pz are changed in place, so they must be separate arrays")


def checked_numbers(**numbers: Any) -> None:
    """Raise ValueError unless each is one finite number, and the mass is positive."""
    for name, number in numbers.items():
        if np.ndim(number) or not math.isfinite(number):
            raise ValueError(f"{name} must be one finite number, not {number!r}")
    if numbers.get("mass", 1) <= 0:
        raise ValueError(f"mass must be positive, not {numbers['mass']}")


def finite_columns(**named: Any) -> list[Floats]:
    """`as_columns`, and an error that names any NaN or infinity."""
    columns = as_columns(**named)
    with np.errstate(over="ignore", invalid="ignore"):
        if not math.isfinite(sum(_total(column) for column in columns)):
            require_finite(**dict(zip(named, columns, strict=True)))
    return columns


def _total(column: Floats) -> float:
    if column.dtype == np.float64 and column.flags.c_contiguous:
        return _sum(column)
    return float(column[: None if column.strides[0] else 1].sum())


@kernel
def _sum(column: Floats) -> float:
    total = 0.0
    for n in range(len(column)):
        total += column[n]
    return total
