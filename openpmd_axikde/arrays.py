"""Array types, and the checks that every entry point applies to particle arrays."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]


def as_columns(**named: ArrayLike) -> list[NDArray]:
    """Return the arguments as real 1D arrays of one length, without copying.

    A number stands for a constant column. Values are not checked: see `require_finite`.
    """
    arrays = {name: np.asarray(values) for name, values in named.items()}
    for name, array in arrays.items():
        if array.dtype.kind not in "fiu":
            raise ValueError(f"{name} must hold real numbers, not {array.dtype}")
        if array.ndim > 1:
            raise ValueError(f"{name} must be one-dimensional, but its shape is {array.shape}")
    lengths = {name: len(array) for name, array in arrays.items() if array.ndim}
    if len(set(lengths.values())) > 1:
        listed = ", ".join(f"{name} has {length}" for name, length in lengths.items())
        raise ValueError(f"the arrays have unequal lengths: {listed}")
    length = max(lengths.values(), default=1)
    return [array if array.ndim else np.broadcast_to(array, length) for array in arrays.values()]


def require_finite(**named: ArrayLike) -> None:
    """Raise ValueError naming the first argument that holds NaN or infinity."""
    for name, values in named.items():
        finite = np.isfinite(values)
        if not finite.all():
            index = int(np.argmin(finite))
            kind = "NaN" if np.isnan(np.ravel(values)[index]) else "infinity"
            raise ValueError(f"{name} must be finite, but holds {kind} at index {index}")


def plain(column: NDArray) -> Floats:
    """A contiguous, read-only float64 view or copy: one type, so that a kernel compiles once."""
    view = np.ascontiguousarray(column, np.float64)
    view = view.view() if view.flags.aligned else view.copy()
    view.flags.writeable = False
    return view
