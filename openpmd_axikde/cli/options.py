"""The options that the commands share."""

import functools
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any

import click

Command = Callable[..., None]
PATH = click.Path(path_type=Path, readable=False)


def _parse_iteration(ctx: click.Context, param: click.Parameter, text: str) -> int | range | None:
    names = {"all": None, "last": -1}
    text = text.strip().lower()
    if text in names:
        return names[text]
    if re.fullmatch(r"-?\d+", text):
        return int(text)
    if (match := re.fullmatch(r"(\d*):(\d*)(?::([1-9]\d*))?", text)) is None:
        raise click.BadParameter(f"{text!r} is not a number, FIRST:LAST[:STEP], last or all")
    return range(int(match[1] or 0), int(match[2] or 2**64) + 1, int(match[3] or 1))


def iteration_option(default: str) -> Callable[[Command], Command]:
    return click.option(
        "--iteration",
        "-i",
        default=default,
        show_default=True,
        callback=_parse_iteration,
        help="An iteration's number, FIRST:LAST[:STEP], last or all.",
    )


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
                args = [*args[:at], ",".join(numbers), *args[at + len(numbers) :]]
        return super().parse_args(ctx, args)


def _is_number(text: str) -> bool:
    try:
        float(text.rstrip(","))
    except ValueError:
        return False
    return True


def _parse_bandwidth(
    ctx: click.Context, param: click.Parameter, text: str
) -> str | tuple[float, ...]:
    if text.lower() in ("auto", "scott"):
        return text.lower()
    parts = re.findall(r"[^\s,;()]+", text)
    if not parts or not all(_is_number(part) and 0 <= float(part) < math.inf for part in parts):
        raise click.BadParameter(f"{text!r} is not auto, scott or widths in SI, such as 1e-4")
    return tuple(map(float, parts))


def bandwidth_option(help: str) -> Callable[[Command], Command]:
    """--bandwidth of a BandwidthCommand: "auto", "scott" or a tuple of any length."""
    return click.option(
        "--bandwidth", default="auto", show_default=True, callback=_parse_bandwidth, help=help
    )


def grid_option(metavar: str) -> Callable[[Command], Command]:
    """--grid for two axes."""
    return click.option(
        "--grid",
        type=(int, int),
        default=(129, 257),
        metavar=metavar,
        show_default=True,
        help="The number of mesh points.",
    )


file_argument = click.argument("file", type=PATH)
code_option = click.option(
    "--code",
    "--to",
    default="openpmd",
    show_default=True,
    help="The code that will load the beam: openpmd (warpx, fbpic, wake-t), impactx or cheetah.",
)
r_max_option = click.option(
    "--r-max", type=float, help="The mesh's radius in m.  [default: fits the beam]"
)
z_range_option = click.option(
    "--z-range",
    type=(float, float),
    metavar="MIN MAX",
    help="The mesh's ends along z in m.  [default: fits the beam]",
)
particle_option = click.option(
    "--particle", help="The kind of particle, such as electron, if the file does not say."
)


@dataclass(frozen=True)
class Selection:
    """Which particles a command works on, and where its results go."""

    file: Path
    species: str | None
    iteration: int | range | None
    particle: str | None
    center: bool
    skip_bad: bool
    output: Path | None
    plot: Path | None


def selection_options(command: Command) -> Command:
    """Add FILE and the options of `Selection`, and pass them as `selection`."""

    @functools.wraps(command)
    def with_selection(**options: Any) -> None:
        chosen = {name: options.pop(name) for name in Selection.__dataclass_fields__}
        command(selection=Selection(**chosen), **options)

    decorators: list[Callable[[Command], Command]] = [
        file_argument,
        click.option(
            "--output",
            "-o",
            type=PATH,
            help="The openPMD file to write (.h5, .bp, .json); with %T, one an iteration.",
        ),
        click.option(
            "--plot", type=PATH, help="A picture of the last iteration; with %T, of each."
        ),
        click.option("--species", "-s", help="The species, if there are several; all sums them."),
        iteration_option("all"),
        particle_option,
        click.option(
            "--center", "--centre", is_flag=True, help="Take the axis through the centroid."
        ),
        click.option("--skip-bad", is_flag=True, help="Leave out iterations that fail."),
    ]
    decorated: Command = with_selection
    for decorator in reversed(decorators):
        decorated = decorator(decorated)
    return decorated
