"""What the commands print."""

import functools
import sys

import click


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
