"""What the commands print."""

import functools
import math
import sys

import click

_PREFIXES = dict(zip(range(-6, 7), [*"afpnµm", "", *"kMGTPE"], strict=True))


def quantity(value: float, unit: str) -> str:
    """The value to four digits with a prefixed unit, such as "-20 pC"."""
    if math.isnan(value):
        return "unknown"
    value = float(f"{value:.4g}")
    power = math.floor(math.log10(abs(value)) / 3) if 0 < abs(value) < math.inf else 0
    if power not in _PREFIXES:
        return f"{value:.4g} {unit}"
    return f"{value / 1000.0**power:.4g} {_PREFIXES[power]}{unit}"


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
