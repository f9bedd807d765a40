"""Large temporaries that are kept from step to step.

The operating system takes as long to hand out fresh pages as a deposit takes to fill them.
"""

import math
import threading

import numpy as np
from numpy.typing import DTypeLike, NDArray

_LARGEST = 2**24  # bytes; a thread does not hold on to anything larger
_LINE = 64  # bytes in a cache line
_held = threading.local()


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray:
    """Zeros that start on a cache line, so that no vector straddles two."""
    memory = np.zeros(math.prod(shape) * np.dtype(dtype).itemsize + _LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % _LINE)


def scratch(name: str, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray:
    """An aligned array with arbitrary values, valid until this thread asks for that name again."""
    try:
        return np.ndarray(shape, dtype, vars(_held)[name])
    except (KeyError, TypeError):  # none is held, or it is too small
        memory = aligned_zeros(shape, dtype)
    if memory.nbytes <= _LARGEST:
        vars(_held)[name] = memory
    return memory
