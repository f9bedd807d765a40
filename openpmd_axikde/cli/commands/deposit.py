"""`axikde deposit`."""

from typing import Any

import click

from ..options import (
    SUMMED,
    BandwidthCommand,
    bandwidth_option,
    choice_options,
    grid_option,
    output_options,
    r_max_option,
    z_range_option,
)


@click.command("deposit", cls=BandwidthCommand)
@choice_options("all", SUMMED)
@output_options(table=False)
@grid_option("NR NZ", "129 257, or more to resolve the bunch")
@r_max_option
@z_range_option
@click.option(
    "--center/--no-center",
    "--centre/--no-centre",
    default=None,
    help="Take the axis through the centroid.  [default: for --fields or a beam off the axis, "
    "unless --r-max is given]",
)
@click.option("--scheme", default="axikde", show_default=True, help="See `axikde schemes`.")
@bandwidth_option("snapshot", "snapshot, auto (as in a loop), scott, or H_R H_Z in m.")
@click.option("--fields", is_flag=True, help="Also solve for phi, E and B in open space.")
@click.option("--modes", type=int, help="Azimuthal modes.  [default: 1, or what --fields needs]")
def command(**options: Any) -> None:
    """Deposit the particles' charge on an r–z mesh.

    FILE is an openPMD file, a %T pattern, a folder or an ADIOS2 stream (.sst). Under mpirun the
    ranks share the reading.
    """
    from ...postprocess.entry import deposit
    from ...ranks import Ranks
    from ..messages import announce_compilation
    from ..progress import run_series

    ranks = Ranks.launched()
    if ranks.rank == 0:
        announce_compilation()
    try:
        run_series(deposit, options | {"comm": ranks.comm}, leads=ranks.rank == 0)
    except (ValueError, OSError):
        if ranks.rank:  # every rank has the error, and the first prints it
            raise SystemExit(1) from None
        raise
