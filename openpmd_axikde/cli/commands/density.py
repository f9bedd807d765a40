"""`axikde density radial` and `axikde density phase-space`."""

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

_slices_option = click.option(
    "--slices",
    type=int,
    metavar="NZ",
    help="Add z as an axis with this many points, after a drift to one time.",
)


@click.group("density")
def command() -> None:
    """Estimate the beam's radial or (r, r′) density."""


@command.command("radial", cls=BandwidthCommand)
@selection_options
@click.option("--grid", default=257, metavar="NR", show_default=True, help="The number of radii.")
@r_max_option
@_slices_option
@z_range_option
@bandwidth_option("auto, scott, or H_R in m; with --slices, H_R H_Z.")
def radial(selection: Selection, grid: int, **options: Any) -> None:
    """The density in the x–y plane as a function of r, with ∫ 2πr dr = 1.

    FILE is an openPMD file, a %T pattern, a folder or an ADIOS2 stream (.sst).
    """
    _run(selection, {"r": grid}, **options)


@command.command("phase-space", cls=BandwidthCommand)
@selection_options
@grid_option("NR NRP")
@click.option("--rp-max", type=float, help="The mesh's largest |r′|.  [default: fits the beam]")
@r_max_option
@_slices_option
@z_range_option
@bandwidth_option("auto, scott, or H_R H_RP in SI; with --slices, H_R H_RP H_Z.")
@click.option(
    "--momenta/--slopes",
    default=None,
    help="r′ in kg·m/s, or in rad.  [default: slopes if the beam moves along +z]",
)
def phase_space(selection: Selection, grid: tuple[int, int], **options: Any) -> None:
    """The density in (x, y, r′) as a function of r and r′, with ∫ 2πr dr dr′ = 1.

    FILE is an openPMD file, a %T pattern, a folder or an ADIOS2 stream (.sst).
    """
    _run(selection, {"r": grid[0], "rp": grid[1]}, **options)


def _run(
    selection: Selection,
    points: dict[str, int],
    r_max: float | None,
    slices: int | None,
    z_range: tuple[float, float] | None,
    bandwidth: str | tuple[float, ...],
    rp_max: float | None = None,
    momenta: bool | None = None,
) -> None:
    from ...postprocess.density import DensityChoice
    from ..densities import estimator
    from ..series import run_series

    limits = {} if z_range is None else {"z": z_range}
    if r_max is not None:
        limits["r"] = 0.0, r_max
    if rp_max is not None:
        limits["rp"] = -rp_max, rp_max
    if slices is not None:
        points["z"] = slices
    choice = DensityChoice(points, limits, bandwidth, momenta)
    run_series(selection, estimator(choice), drift=slices is not None)
