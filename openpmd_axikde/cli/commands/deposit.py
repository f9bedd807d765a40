"""`axikde deposit`."""

from typing import Any

import click

from ..options import (
    BandwidthCommand,
    Selection,
    bandwidth_option,
    grid_option,
    r_max_option,
    selection_options,
    z_range_option,
)


@click.command("deposit", cls=BandwidthCommand)
@selection_options
@grid_option("NR NZ")
@r_max_option
@z_range_option
@click.option("--scheme", default="axikde", show_default=True, help="See `axikde schemes`.")
@bandwidth_option("auto, scott, or H_R H_Z in m.")
@click.option("--fields", is_flag=True, help="Also solve for phi, E and B in open space.")
def command(selection: Selection, grid: tuple[int, int], **options: Any) -> None:
    """Deposit the particles' charge on an r–z mesh.

    FILE is an openPMD file, a %T pattern, a folder or an ADIOS2 stream (.sst). Under mpirun the
    ranks share the reading.
    """
    from ...postprocess.extent import GridChoice
    from ...postprocess.ranks import Ranks
    from ..deposits import estimator
    from ..series import run_series

    choice = GridChoice(*grid, options.pop("r_max"), options.pop("z_range"))
    ranks = Ranks.launched()
    try:
        run_series(selection, estimator(choice, **options), ranks=ranks)
    except (ValueError, OSError):
        if ranks.rank:  # every rank has the error, and the first prints it
            raise SystemExit(1) from None
        raise
