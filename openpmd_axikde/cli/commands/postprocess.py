"""The commands that read particles. Each option is the keyword of that name in the Python call."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click

import openpmd_axikde as ak

from ..messages import announce_compilation, printing
from ..options import PATH, BandwidthCommand, choice_options, code_option, output_options

_FILES = "FILE is an openPMD file, a %T pattern, a folder or an ADIOS2 stream (.sst)."
_SUMMED = "The species, if there are several; all sums them."
_FITS = "  [default: fits the beam]"

_command = partial(click.command, epilog=_FILES)
_limits = partial(click.option, type=(float, float), metavar="MIN MAX")
_grid = partial(click.option, "--grid", type=(int, int))
_r_max = click.option("--r-max", type=float, help=f"The mesh's radius in m.{_FITS}")
_z_range = _limits("--z-range", help=f"The mesh's ends along z in m.{_FITS}")
_range = _limits("--range", "--z-range", "limits", help=f"The ends along z in m, or t in s.{_FITS}")
_along = click.option(
    "--along",
    type=click.Choice(["z", "t"], case_sensitive=False),
    help="z at one time, or t at one plane.  [default: as recorded]",
)
_slices = click.option(
    "--slices", type=int, metavar="NZ", help="Add z as an axis, after a drift to one time."
)
_center = click.option("--center", "--centre", is_flag=True, help="Take the centroid as the axis.")


def _run(
    call: Callable[..., Any],
    output: Path | None,
    plot: Path | None,
    log: bool,
    clim: tuple[float, float] | None,
    shared: bool,
    quiet: bool = False,
    **options: Any,
) -> None:
    """Make the call with the options that were given, and write and print its frames."""
    from ...postprocess.workers import usable_cores

    frames = call(**{name: value for name, value in options.items() if value is not None})
    frames.workers = usable_cores()
    with printing(results=not quiet, skips=not quiet) as report:
        frames.write(output, plot, log=log, clim=clim, shared=shared, report=report)


@_command()
@choice_options("last", "Describe only this species.")
@output_options(table=True)
def info(**options: Any) -> None:
    """Describe the iterations and species in a file."""
    from ...io.series import listed

    if (file := options["particles"]).suffix != ".sst":
        click.echo(f"Iterations: {listed(ak.info(file, iteration='all').iterations)}")
    _run(ak.info, **options)


@_command()
@choice_options("all", "Follow only this species.")
@output_options(table=True, series=False)
def history(output: Path | None, plot: Path | None, log: bool, clim: Any, **options: Any) -> None:
    """Tabulate sizes, energy and emittances over time."""
    from ...io import OutputGuard
    from ...plot.album import check_limits, check_picture
    from ...postprocess.results import check_table
    from ...postprocess.workers import usable_cores

    check_limits(clim)
    if output:
        check_table(output, OutputGuard())
    if plot:
        check_picture(plot, OutputGuard())
    with printing(results=False) as report:
        result = ak.history(workers=usable_cores(), report=report, **options)
    click.echo(result)
    if output:
        result.write(output)
    if plot:
        result.plot(plot, log=log, clim=clim)


@_command()
@choice_options("all", _SUMMED)
@output_options(table=True)
@click.option("--points", type=int, help="Points along the bunch.  [default: 1025 or more]")
@_along
@_range
def slices(**options: Any) -> None:
    """Estimate the current profile and the slice values."""
    _run(ak.slices, **options)


@_command(cls=BandwidthCommand)
@choice_options("all", _SUMMED)
@output_options(table=False)
@_grid(metavar="NR NZ", help="Mesh points.  [default: 129 257, or more to resolve the bunch]")
@_r_max
@_z_range
@click.option(
    "--center/--no-center",
    "--centre/--no-centre",
    default=None,
    help="Take the centroid as the axis.  [default: for --fields or a beam off the axis, "
    "unless --r-max is given]",
)
@click.option("--scheme", help="See `axikde schemes`.  [default: axikde]")
@click.option("--bandwidth", help="snapshot (default), auto (as in a loop), scott or H_R H_Z in m.")
@click.option("--fields", is_flag=True, help="Also solve for phi, E and B in open space.")
@click.option("--modes", type=int, help="Azimuthal modes.  [default: 1, or what --fields needs]")
def deposit(**options: Any) -> None:
    """Deposit the particles' charge on an r–z mesh.

    Under mpirun the ranks share the reading.
    """
    from ...ranks import Ranks

    ranks = Ranks.launched()
    if ranks.rank == 0:
        announce_compilation()
    try:
        _run(ak.deposit, comm=ranks.comm, quiet=ranks.rank > 0, **options)
    except (ValueError, OSError):
        if ranks.rank:  # every rank has the error, and the first prints it
            raise SystemExit(1) from None
        raise


@_command(cls=BandwidthCommand)
@choice_options("all", _SUMMED)
@output_options(table=False)
@click.option("--grid", default=257, metavar="NR", show_default=True, help="The number of radii.")
@_r_max
@_slices
@_z_range
@_center
@click.option("--bandwidth", help="auto (default), scott, or H_R in m; with --slices, H_R H_Z.")
def radial(grid: int, **options: Any) -> None:
    """The density in the x–y plane against r, with ∫ 2πr dr = 1."""
    _density_map("r", (grid,), **options)


@_command(cls=BandwidthCommand)
@choice_options("all", _SUMMED)
@output_options(table=False)
@_grid(metavar="NR NRP", default=(129, 257), help="Mesh points.  [default: 129 257]")
@click.option("--rp-max", type=float, help=f"The mesh's largest |r′|.{_FITS}")
@_r_max
@_slices
@_z_range
@_center
@click.option("--bandwidth", help="auto (default), scott, or H_R H_RP (and H_Z) in SI.")
@click.option(
    "--momenta/--slopes",
    default=None,
    help="r′ in kg·m/s, or in rad.  [default: slopes if the beam moves along +z]",
)
def phase_space(**options: Any) -> None:
    """The density against r and r′, with ∫ 2πr dr dr′ = 1."""
    _density_map("r rp", **options)


def _density_map(names: str, grid: tuple[int, ...], slices: int | None, **options: Any) -> None:
    if slices is not None:
        names, grid = f"{names} z", (*grid, slices)
    announce_compilation()
    _run(ak.density_map, coordinates=names, grid=grid, **options)


@_command()
@choice_options("all", _SUMMED)
@output_options(table=False)
@_grid(metavar="NZ NE", help="Mesh points.  [default: 257 257, or more to resolve the bunch]")
@_along
@_range
@_limits("--energy-range", help=f"The mesh's ends in kinetic energy, in eV.{_FITS}")
def longitudinal(energy_range: tuple[float, float] | None, **options: Any) -> None:
    """The charge per unit of z, or of t, and of kinetic energy."""
    from ...constants import e

    announce_compilation()
    joules = energy_range and (energy_range[0] * e, energy_range[1] * e)
    _run(ak.longitudinal_density, energy_range=joules, **options)


density = click.Group(
    "density",
    [radial, phase_space, longitudinal],
    help="Estimate the radial, (r, r′) or (z, energy) density.",
)


@click.command()
@click.option("--output", "-o", "path", type=PATH, required=True, help="The beam file to write.")
@code_option
@choice_options(None, "The species, if there are several.")
def convert(**options: Any) -> None:
    """Rewrite a beam in the form that a simulation code loads."""
    click.echo(ak.convert(**options))


@click.command()
def schemes() -> None:
    """List the deposition schemes, those of other packages included."""
    from ...deposition import scheme_summary

    names = ak.scheme_names()
    for name in names:
        click.echo(f"{name:{max(map(len, names))}}  {scheme_summary(name)}".rstrip())


COMMANDS = [convert, density, deposit, history, info, schemes, slices]
