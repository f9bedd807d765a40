"""The options that the commands share, and how their values are read."""

import re
from collections.abc import Callable
from functools import reduce
from itertools import takewhile
from pathlib import Path
from typing import Any

import click

Command = Callable[..., None]
PATH = click.Path(path_type=Path, readable=False)


def _parse_iteration(ctx: click.Context, param: click.Parameter, text: str) -> Any:
    """A range or a list, with which the calls return `Frames`."""
    text = text.strip().lower()
    if text in ("all", "last"):
        return text if text == "all" else [-1]
    if re.fullmatch(r"-?\d+(,\s*-?\d+)*", text):
        return [int(number) for number in text.split(",")]
    if (match := re.fullmatch(r"(\d*):(\d*)(?::([1-9]\d*))?", text)) is None:
        raise click.BadParameter(f"{text!r} is not a number, FIRST:LAST[:STEP], last or all")
    return range(int(match[1] or 0), int(match[2] or 2**64) + 1, int(match[3] or 1))


def _parse_one(ctx: click.Context, param: click.Parameter, text: str | None) -> int | None:
    return -1 if str(text).lower() == "last" else click.INT(text, param, ctx)


class BandwidthCommand(click.Command):
    """Lets --bandwidth take one word or several numbers, which click cannot declare."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        args = [
            part
            for word in args
            for part in (word.split("=", 1) if word.startswith("--bandwidth=") else [word])
        ]
        if "--bandwidth" in args:
            at = args.index("--bandwidth") + 1
            if numbers := list(takewhile(_is_number, args[at:])):
                args[at : at + len(numbers)] = [",".join(numbers)]
        rest = super().parse_args(ctx, args)
        if (text := ctx.params.get("bandwidth")) is not None:
            ctx.params["bandwidth"] = _bandwidth(text)
        return rest


def _is_number(text: str) -> bool:
    try:
        float(text.rstrip(","))
    except ValueError:
        return False
    return True


def _bandwidth(text: str) -> str | tuple[float, ...]:
    """Widths as numbers, or else the name of a rule. The call checks both."""
    parts = re.findall(r"[^\s,;()]+", text)
    return tuple(map(float, parts)) if all(map(_is_number, parts)) else text.lower()


code_option = click.option(
    "--code",
    "--to",
    default="openpmd",
    show_default=True,
    help="The code that will load the beam: openpmd (warpx, fbpic, wake-t), impactx or cheetah.",
)


def _all_of(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    return lambda command: reduce(lambda done, each: each(done), reversed(decorators), command)


def choice_options(iteration: str | None, species: str) -> Callable[[Command], Command]:
    """FILE and the keywords of `Choice`, with a default `iteration`, or None to take only one."""
    several = click.option(
        "--iteration",
        "-i",
        default=iteration,
        show_default=True,
        callback=_parse_iteration,
        help="An iteration's number, several with commas, FIRST:LAST[:STEP], last or all.",
    )
    one = click.option(
        "--iteration", "-i", callback=_parse_one, help="The iteration's number.  [default: last]"
    )
    skip = click.option("--skip-bad", is_flag=True, help="Leave out iterations that fail.")
    return _all_of(
        click.argument("particles", metavar="FILE", type=PATH),
        click.option("--species", "-s", help=species),
        *([several, skip] if iteration else [one]),
        click.option(
            "--select",
            multiple=True,
            metavar="CONDITION",
            help='Only particles with "uz > 10", "r < 5 um" or "50 MeV < energy < 1 GeV"; it may '
            "be repeated. Also x, y, z, t, px, py, pz, p, ux, uy, u, xp, yp, gamma, "
            "kinetic_energy, weight and abs(...).",
        ),
        click.option(
            "--select-at",
            "--follow",
            metavar="ITERATION",
            callback=_parse_one,
            help="Select at this iteration (or last), and follow those particles by their ids.",
        ),
        click.option(
            "--particle",
            help="The kind of particle, such as electron, H- or #12C+6, if the file does not say.",
        ),
        click.option(
            "--plasma-density",
            type=float,
            help="The density in 1/m³ that a HiPACE++ file's normalised units refer to.",
        ),
    )


def output_options(table: bool, series: bool = True) -> Callable[[Command], Command]:
    """Where results go: the keywords of `Frames.write`."""
    what = "The CSV file to write" if table else "The openPMD file to write (.h5, .bp, .json)"
    picture = "A picture of the last iteration, or with %T of each; a movie if .gif or .mp4."
    shared = click.option("--shared", is_flag=True, help="Give all pictures the same scales.")
    return _all_of(
        click.option(
            "--output", "-o", type=PATH, help=what + ("; with %T, one each." if series else ".")
        ),
        click.option("--plot", type=PATH, help=picture if series else "The picture to draw."),
        click.option("--log", is_flag=True, help="Draw on a logarithmic scale."),
        click.option(
            "--clim",
            type=(float, float),
            metavar="MIN MAX",
            help="The limits of the colours, or of the first curve, in SI.",
        ),
        *[shared] * series,
    )
