"""How kernels are compiled and spread over threads.

Kernels release the GIL and run on a pool of Python threads. numba's own pool (`prange`) is never
started, because it aborts forked children or concurrent callers and resets torch's thread count.
"""

import math
import os
import pickle
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

Function = TypeVar("Function", bound=Callable[..., Any])
Item = TypeVar("Item")
Result = TypeVar("Result")

# Everything in fastmath that keeps NaN and infinity visible.
_FASTMATH = {"contract", "reassoc", "arcp", "nsz", "afn"}
_OPTIONS: dict[str, Any] = {"nogil": True, "fastmath": _FASTMATH, "error_model": "numpy"}
_CACHE_FAULTS = (OSError, EOFError, pickle.UnpicklingError, AttributeError, ImportError)


class _Cache(FunctionCache):
    """numba's disk cache, for which a full disk or a damaged file is only a miss."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # numba would first import all that it needs to compile, a sixth of a short command's time.
        # Loading needs only its runtime, and the symbols that hashing adds.
        import numba.cpython.hashing  # noqa: F401

        rtsys.initialize(target_context)
        try:
            return self._load_overload(sig, target_context)
        except _CACHE_FAULTS:
            return self._forget()

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            super().save_overload(sig, data)
        except _CACHE_FAULTS:
            self._forget()  # the index is saved first, and might now name an older kernel's file

    def _forget(self) -> None:
        with suppress(OSError):
            Path(self._cache_file._index_path).unlink()


def kernel(function: Function) -> Function:
    """Compile `function` on first use: vectorised, free of the GIL and, if possible, cached."""
    compiled: Any = numba.njit(**_OPTIONS)(function)
    with suppress(RuntimeError, OSError):  # no writable folder
        compiled._cache = _Cache(function)
    return compiled


def inline(function: Function) -> Function:
    """Compile a small helper into the kernels that call it, so that their loops vectorise."""
    return numba.njit(inline="always", **_OPTIONS)(function)


def thread_count() -> int:
    """The number of threads set by `numba.set_num_threads` or NUMBA_NUM_THREADS."""
    try:
        numba.threading_layer()
    except ValueError:  # numba's pool is not running, and get_num_threads would start it
        return numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
    return numba.get_num_threads()


@cache
def _pool(process_id: int) -> ThreadPoolExecutor:
    # Keyed by process, because a forked child inherits the pool but not its threads.
    return ThreadPoolExecutor(os.cpu_count(), "axikde")


def parallel_map(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Apply `function` to the items on `thread_count()` threads, and keep their order.

    Results repeat bit for bit on any number of threads, if the items do not depend on that number.
    """
    if len(items) < 2 or (threads := min(thread_count(), len(items))) < 2:
        return [function(item) for item in items]
    results: list[Any] = [None] * len(items)
    queue = iter(range(len(items)))

    def work() -> None:
        for index in queue:
            results[index] = function(items[index])

    pool = _pool(os.getpid())
    helpers = [pool.submit(work) for _ in range(threads - 1)]
    try:
        work()
    finally:
        for _ in queue:  # after an error, start nothing more
            pass
        started = [helper for helper in helpers if not helper.cancel()]
        wait(started)
    for helper in started:
        helper.result()
    return results


def chunks(count: int, size: int = 2**16) -> list[slice]:
    """Slices of at most `size` that cover `count` particles."""
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def equal_chunks(count: int, most: float) -> list[slice]:
    """A power of two of equal slices, no more than `most`, which threads can share evenly."""
    tasks = 2 ** int(math.log2(max(most, 1)))
    return [slice(count * k // tasks, count * (k + 1) // tasks) for k in range(tasks)]
