"""Large temporaries that are kept from step to step.

The operating system takes as long to hand out fresh pages as a deposit takes to fill them.
"""

import math
import threading

import numpy as np
from numpy.typing import NDArray

_LARGEST = 2**24  # bytes; a thread does not hold on to anything larger
_LINE = 64  # bytes in a cache line
_held = threading.local()


def scratch(name: str | None, shape: tuple[int, ...], dtype: type) -> NDArray:
    """An array that starts on a cache line, with arbitrary values.

    It is valid until this thread asks for that name again. Without a name it is a new array.
    """
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = vars(_held).get(name or "")
    if memory is None or len(memory) < size:
        memory = np.empty(size + _LINE, np.uint8)
        memory = memory[-memory.ctypes.data % _LINE :]
        if name and size <= _LARGEST:
            vars(_held)[name] = memory
    return np.ndarray(shape, dtype, memory)
