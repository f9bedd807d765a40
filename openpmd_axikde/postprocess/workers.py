"""Sharing small iterations among forked processes, since their cost is mostly Python's own."""

import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from typing import Any


def usable_cores() -> int:
    """The cores that this process may run on, or NUMBA_NUM_THREADS if that is set."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else 1
    return int(os.environ.get("NUMBA_NUM_THREADS") or cores)


def forked(
    values_of: Callable[[Sequence[int]], Iterator[Any]], labels: Sequence[int], count: int
) -> Iterator[Any]:
    """`values_of(labels)`, one value a label, made by `count` processes in turn.

    Each waits until its value is taken, so memory stays flat. Only Linux forks safely.
    """
    import multiprocessing

    from threadpoolctl import threadpool_limits

    def work(share: Sequence[int], pipe: Any) -> None:
        for other in pipes:  # so that the parent's death breaks this pipe
            other.close()
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        threadpool_limits(1)
        with suppress(BrokenPipeError):
            for value in values_of(share):
                pipe.send(value)

    context, pipes = multiprocessing.get_context("fork"), []
    with ExitStack() as stack:
        for index in range(count):
            receiver, sender = context.Pipe()
            pipes.append(stack.enter_context(receiver))
            child = context.Process(target=work, args=(labels[index::count], sender))
            with sender:
                child.start()
            stack.callback(child.join)
            stack.callback(child.kill)
        for index, label in enumerate(labels):
            try:
                yield pipes[index % count].recv()
            except EOFError:
                raise OSError(f"iteration {label}: the process that read it has died") from None
