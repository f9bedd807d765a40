"""Keeping BLAS on one thread.

Its threads gain nothing on small or thin matrices, and spin long after their work. They would take
the cores from the next particle pass, or from the rest of a reconstruction.
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from threading import Lock

from threadpoolctl import ThreadpoolController

from .arrays import Floats

_FEW_PRODUCTS, _MANY_PRODUCTS = 1e5, 1e8  # BLAS does not thread below, and gains above


class _Limit:
    def __init__(self) -> None:
        self.libraries = ThreadpoolController().select(user_api="blas").lib_controllers
        self.lock, self.restore, self.users = Lock(), ExitStack(), 0


@cache
def _limit(process_id: int) -> _Limit:
    # Keyed by process, because a forked child inherits the lock but not the thread that holds it.
    return _Limit()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The limit is the process's, so the first caller sets it and the last one lifts it."""
    limit = _limit(os.getpid())
    with limit.lock:
        if not limit.users:
            # ThreadpoolController.limit would take as long as a small product.
            for library in limit.libraries:
                limit.restore.callback(library.set_num_threads, library.get_num_threads())
                library.set_num_threads(1)
        limit.users += 1
    try:
        yield
    finally:
        with limit.lock:
            limit.users -= 1
            if not limit.users:
                limit.restore.close()


def product(left: Floats, right: Floats) -> Floats:
    """left @ right for two matrices, on one thread unless they are large."""
    if not _FEW_PRODUCTS < left.size * right.shape[1] < _MANY_PRODUCTS:
        return left @ right
    with one_blas_thread():
        return left @ right
