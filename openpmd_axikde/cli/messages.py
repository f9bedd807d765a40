"""What the commands print while they run."""

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import click


@contextmanager
def printing(results: bool = True, skips: bool = True) -> Iterator[Callable[..., None]]:
    """A `Progress` that prints, under a bar if there is a terminal and a series."""
    from ..postprocess.frames import Skipped

    bar = None

    def report(outcome: Any, total: int | None) -> None:
        nonlocal bar
        if bar is None and skips and total != 1 and sys.stderr.isatty():
            from tqdm import tqdm

            bar = stack.enter_context(tqdm(total=total, leave=False))
        write: Any = print if bar is None else bar.write
        if isinstance(outcome, Skipped) and skips:
            write(f"Skipped {outcome}", file=sys.stderr)
        elif results:
            write(str(outcome), file=sys.stdout)
            sys.stdout.flush()
        if bar is not None:
            bar.update()

    with ExitStack() as stack:
        yield report


@functools.cache
def announce_compilation() -> None:
    """Say so on stderr, once, if numba starts to compile instead of loading from its cache."""
    from numba.core import event

    class Listener(event.Listener):
        announced = False

        def on_start(self, started: event.Event) -> None:
            if not self.announced:
                self.announced = True
                click.echo("Compiling the kernels; later runs load them from disk.", sys.stderr)

        def on_end(self, ended: event.Event) -> None:
            pass

    event.register("numba:compile", Listener())
