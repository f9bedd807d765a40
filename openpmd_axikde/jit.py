"""How kernels are compiled and spread over threads.

Kernels release the GIL and run on a pool of Python threads. numba's own pool (`prange`) is never
started, because it aborts forked children or concurrent callers and resets torch's thread count.
"""

import ctypes
import os
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cache
from threading import get_native_id
from typing import Any, TypeVar

import numba

Function = TypeVar("Function", bound=Callable[..., Any])
Item = TypeVar("Item")
Result = TypeVar("Result")

# Everything in fastmath that keeps NaN and infinity visible.
_FASTMATH = {"contract", "reassoc", "arcp", "nsz", "afn"}
_OPTIONS: dict[str, Any] = {"nogil": True, "fastmath": _FASTMATH, "error_model": "numpy"}
if sys.platform == "linux":
    _libc = ctypes.PyDLL(None)


def kernel(function: Function) -> Function:
    """Compile `function` on first use: vectorised, free of the GIL and cached on disk."""
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # no writable folder for the cache
        return numba.njit(**_OPTIONS)(function)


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


class _Pool(ThreadPoolExecutor):
    def __init__(self) -> None:
        self._ids: list[int] = []
        super().__init__(os.cpu_count(), "axikde", lambda: self._ids.append(get_native_id()))

    def leave_this_core(self) -> None:
        """Keep the threads off the caller's core.

        In virtual machines Linux often wakes them there, and moves them only when the work is over.
        """
        if sys.platform == "linux" and (others := os.sched_getaffinity(0) - {_libc.sched_getcpu()}):
            for thread in self._ids:
                with suppress(OSError):  # a sandbox may forbid it
                    os.sched_setaffinity(thread, others)


@cache
def _pool(process_id: int) -> _Pool:
    # Keyed by process, because a forked child inherits the pool but not its threads.
    return _Pool()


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
    pool.leave_this_core()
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
