"""What the commands print."""

import functools
import math
import sys

import click

from ..plot.prefixes import prefixed


def quantity(value: float, unit: str) -> str:
    """The value to four digits with a prefixed unit, such as "-20 pC"."""
    if math.isnan(value):
        return "unknown"
    value = float(f"{value:.4g}")
    factor, unit = prefixed(abs(value), unit)
    return f"{value * factor:.4g} {unit}"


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
