"""`axikde density radial`, `phase-space` and `longitudinal`."""

from typing import Any

import click

from ..messages import announce_compilation
from ..options import (
    SUMMED,
    BandwidthCommand,
    along_option,
    bandwidth_option,
    choice_options,
    grid_option,
    output_options,
    r_max_option,
    range_option,
    z_range_option,
)

_slices_option = click.option(
    "--slices",
    type=int,
    metavar="NZ",
    help="Add z as an axis with this many points, after a drift to one time.",
)
_center_option = click.option(
    "--center", "--centre", is_flag=True, help="Take the axis through the centroid."
)


@click.group("density")
def command() -> None:
    """Estimate the beam's radial, (r, r′) or (z, energy) density."""


@command.command("radial", cls=BandwidthCommand)
@choice_options("all", SUMMED)
@output_options(table=False)
@click.option("--grid", default=257, metavar="NR", show_default=True, help="The number of radii.")
@r_max_option
@_slices_option
@z_range_option
@_center_option
@bandwidth_option("auto", "auto, scott, or H_R in m; with --slices, H_R H_Z.")
def radial(grid: int, **options: Any) -> None:
    """The density in the x–y plane as a function of r, with ∫ 2πr dr = 1.

    FILE is an openPMD file, a %T pattern, a folder or an ADIOS2 stream (.sst).
    """
    _run("r", [grid], **options)


@command.command("phase-space", cls=BandwidthCommand)
@choice_options("all", SUMMED)
@output_options(table=False)
@grid_option("NR NRP", "129 257")
@click.option("--rp-max", type=float, help="The mesh's largest |r′|.  [default: fits the beam]")
@r_max_option
@_slices_option
@z_range_option
@_center_option
@bandwidth_option("auto", "auto, scott, or H_R H_RP in SI; with --slices, H_R H_RP H_Z.")
@click.option(
    "--momenta/--slopes",
    default=None,
    help="r′ in kg·m/s, or in rad.  [default: slopes if the beam moves along +z]",
)
def phase_space(grid: tuple[int, int] | None, **options: Any) -> None:
    """The density in (x, y, r′) as a function of r and r′, with ∫ 2πr dr dr′ = 1.

    FILE is an openPMD file, a %T pattern, a folder or an ADIOS2 stream (.sst).
    """
    _run("r rp", list(grid or (129, 257)), **options)


def _run(coordinates: str, grid: list[int], slices: int | None, **options: Any) -> None:
    from ...postprocess.density import density_map
    from ..progress import run_series

    if slices is not None:
        coordinates, grid = f"{coordinates} z", [*grid, slices]
    announce_compilation()
    run_series(density_map, options | {"coordinates": coordinates, "grid": grid})


@command.command("longitudinal")
@choice_options("all", SUMMED)
@output_options(table=False)
@grid_option("NZ NE", "257 257, or more to resolve the bunch")
@along_option
@range_option
@click.option(
    "--energy-range",
    type=(float, float),
    metavar="MIN MAX",
    help="The mesh's ends in kinetic energy, in eV.  [default: fits the beam]",
)
def longitudinal(energy_range: tuple[float, float] | None, **options: Any) -> None:
    """The charge per unit of z, or of t, and of kinetic energy.

    FILE is an openPMD file, a %T pattern, a folder or an ADIOS2 stream (.sst).
    """
    from ...constants import e
    from ...postprocess.longitudinal import longitudinal_density
    from ..progress import run_series

    announce_compilation()
    joules = energy_range and (energy_range[0] * e, energy_range[1] * e)
    run_series(longitudinal_density, options | {"energy_range": joules})
