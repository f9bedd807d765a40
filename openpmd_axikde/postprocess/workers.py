"""Sharing small iterations among forked processes, since their cost is mostly Python's own."""

import multiprocessing
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import TypeVar

from threadpoolctl import threadpool_limits

Value = TypeVar("Value")


def forked_map(
    function: Callable[[int], Value], labels: Sequence[int], count: int, start: Callable[[], object]
) -> Iterator[Value]:
    """`map`, by `count` processes that first call `start`. Each waits until its value is taken.

    Only Linux forks safely; elsewhere this process does the work.
    """
    if sys.platform != "linux":
        yield from map(function, labels)
        return
    pipes: list[Connection] = []
    children = []

    def work(share: Sequence[int], pipe: Connection) -> None:
        for other in pipes:  # so that the parent's death breaks this pipe
            other.close()
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        with suppress(BrokenPipeError):
            threadpool_limits(1)
            start()
            for label in share:
                pipe.send(function(label))

    context = multiprocessing.get_context("fork")
    try:
        for index in range(count):
            receiver, sender = context.Pipe()
            pipes.append(receiver)
            children.append(context.Process(target=work, args=(labels[index::count], sender)))
            children[-1].start()
            sender.close()
        for index, label in enumerate(labels):
            try:
                yield pipes[index % count].recv()
            except EOFError:
                raise OSError(f"iteration {label}: the process that read it has died") from None
    finally:
        for child in children:
            child.kill()
            child.join()
        for pipe in pipes:
            pipe.close()


def usable_cores() -> int:
    """The cores that this process may run on, or NUMBA_NUM_THREADS if that is set."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else 1
    return int(os.environ.get("NUMBA_NUM_THREADS") or cores)
