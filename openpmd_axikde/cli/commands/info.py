"""`axikde info`."""

from typing import Any

import click

from ..options import choice_options, output_options


@click.command("info")
@choice_options("last", "Describe only this species.")
@output_options(table=True)
def command(**options: Any) -> None:
    """Show a series' iterations, and each species' charge, size and energy."""
    from ...io.series import listed
    from ...postprocess.info import info
    from ..progress import run_series

    if (file := options["particles"]).suffix != ".sst":
        every = info(file, iteration="all").iterations
        click.echo(f"Iterations: {listed(every)}")
    run_series(info, options)
