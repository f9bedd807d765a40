"""`axikde slices`."""

from typing import Any

import click

from ..options import SUMMED, along_option, choice_options, output_options, range_option


@click.command("slices")
@choice_options("all", SUMMED)
@output_options(table=True)
@click.option("--points", type=int, help="Points along the bunch.  [default: 1025 or more]")
@along_option
@range_option
def command(**options: Any) -> None:
    """Estimate the current profile, and slice emittance, size and energy spread."""
    from ...postprocess.slices import slices
    from ..progress import run_series

    run_series(slices, options)
