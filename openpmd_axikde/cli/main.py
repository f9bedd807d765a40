"""The entry point: gathers the commands, and turns a user's mistake into one message."""

import faulthandler
import gc
import os
import signal
import sys
from typing import Any

import click

from .commands import postprocess, reconstruct, template


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:  # click ends quietly
            raise
        except (ValueError, OSError, ImportError, MemoryError) as error:
            if ctx.params["debug"]:
                raise
            cause = f"out of memory. {error}" if isinstance(error, MemoryError) else str(error)
            raise click.ClickException(cause) from error


@click.group(
    cls=_Commands,
    commands=[*postprocess.COMMANDS, reconstruct.command, template.command],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="openpmd_axikde")
@click.option("--debug", is_flag=True, help="Show tracebacks and the messages of HDF5 and ADIOS2.")
def axikde(debug: bool) -> None:
    """Smooth axisymmetric densities from openPMD particles, and beams from wire scans."""


def main() -> None:
    """Run `axikde` as a process of its own."""
    # Unwind on a polite kill too, so that no draft is left behind.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]  # γ on Windows
    if "--debug" not in sys.argv:
        _mute_native_libraries()
    # OpenBLAS's idle threads would spin on the cores that reading and binning need.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    # Importing numba makes very many lasting objects. Searching them for cycles, over and over and
    # once more at exit, would take a quarter of a short command's time.
    gc.set_threshold(200_000)
    # Once glibc has freed a block this large, it reuses NumPy's temporaries. Mapping each afresh
    # would take longer than the arithmetic.
    bytes(2**24)
    try:
        axikde()
    finally:
        gc.freeze()


def _mute_native_libraries() -> None:
    """HDF5 and ADIOS2 print pages to descriptor 2 as they fail. Python gets a copy of it."""
    sys.stderr = os.fdopen(os.dup(2), "w", buffering=1, errors="backslashreplace")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    faulthandler.enable(sys.stderr)  # a crash must not be silent
