"""`axikde deposit`."""

import re
from collections.abc import Sequence
from typing import Any

import click

from ..options import Selection, selection_options


class _DepositCommand(click.Command):
    """Lets --bandwidth take one word or two numbers, which click cannot declare."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if "--bandwidth" in args:
            at = args.index("--bandwidth") + 1
            if len(pair := args[at : at + 2]) == 2 and all(map(_is_number, pair)):
                args = [*args[:at], ",".join(pair), *args[at + 2 :]]
        return super().parse_args(ctx, args)


def _is_number(text: str) -> bool:
    try:
        float(text.rstrip(","))
    except ValueError:
        return False
    return True


def _parse_bandwidth(
    ctx: click.Context, param: click.Parameter, text: str
) -> str | tuple[float, float]:
    if text.lower() in ("auto", "scott"):
        return text.lower()
    parts: Sequence[str] = re.findall(r"[^\s,;()]+", text)
    if len(parts) != 2 or not all(_is_number(p) and 0 <= float(p) < float("inf") for p in parts):
        raise click.BadParameter(f"{text!r} is not auto, scott or two lengths in metres, H_R H_Z")
    return float(parts[0]), float(parts[1])


@click.command("deposit", cls=_DepositCommand)
@selection_options
@click.option(
    "--grid",
    type=(int, int),
    default=(129, 257),
    metavar="NR NZ",
    show_default=True,
    help="The number of mesh points.",
)
@click.option("--r-max", type=float, help="The mesh's radius in m.  [default: fits the beam]")
@click.option(
    "--z-range", type=(float, float), metavar="MIN MAX", help="Its ends in m.  [default: likewise]"
)
@click.option("--scheme", default="axikde", show_default=True, help="See `axikde schemes`.")
@click.option(
    "--bandwidth",
    default="auto",
    show_default=True,
    callback=_parse_bandwidth,
    help="auto, scott, or H_R H_Z in m.",
)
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
