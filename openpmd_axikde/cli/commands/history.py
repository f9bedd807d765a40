"""`axikde history`."""

from typing import Any

import click

from ..options import choice_options, output_options


@click.command("history")
@choice_options("all", "Follow only this species.")
@output_options(table=True, series=False)
def command(**options: Any) -> None:
    """Tabulate charge, sizes, energy and emittances over the iterations."""
    from ...postprocess.history import History, history
    from ...postprocess.workers import usable_cores
    from ..progress import printing

    output, plot, log, clim = (options.pop(name) for name in ("output", "plot", "log", "clim"))
    History.check_outputs(output, plot, clim)
    with printing(results=False) as report:
        result = history(workers=usable_cores(), report=report, **options)
    click.echo(result)
    if output is not None:
        result.write(output)
    if plot is not None:
        result.plot(plot, log=log, clim=clim)
