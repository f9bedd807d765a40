"""How kernels are compiled and spread over threads.

Kernels release the GIL and run on a pool of Python threads. numba's own pool (`prange`) is never
started, because it aborts forked children or concurrent callers and resets torch's thread count.
"""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import Any, TypeVar

import numba

Function = TypeVar("Function", bound=Callable[..., Any])
Item = TypeVar("Item")
Result = TypeVar("Result")

# Everything in fastmath that keeps NaN and infinity visible.
_FASTMATH = {"contract", "reassoc", "arcp", "nsz", "afn"}


def kernel(function: Function) -> Function:
    """Compile `function` on first use: vectorised, free of the GIL and cached on disk."""
    options: dict[str, Any] = {"nogil": True, "fastmath": _FASTMATH, "error_model": "numpy"}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # no writable folder for the cache
        return numba.njit(**options)(function)


def inline(function: Function) -> Function:
    """Compile a small helper into the kernels that call it, so that their loops vectorise."""
    return numba.njit(inline="always", fastmath=_FASTMATH, error_model="numpy")(function)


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
    return ThreadPoolExecutor(max_workers=os.cpu_count(), thread_name_prefix="axikde")


def parallel_map(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Apply `function` to the items on `thread_count()` threads, and keep their order.

    Results repeat bit for bit on any number of threads, if the items do not depend on that number.
    """
    results: list[Any] = [None] * len(items)
    queue = iter(range(len(items)))

    def work() -> None:
        for index in queue:
            results[index] = function(items[index])

    extra = min(thread_count(), len(items)) - 1 if len(items) > 1 else 0
    helpers = [_pool(os.getpid()).submit(work) for _ in range(extra)]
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
