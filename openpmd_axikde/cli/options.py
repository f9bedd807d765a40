"""The options that the commands share."""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass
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


file_argument = click.argument("file", type=PATH)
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
    return functools.reduce(lambda inner, add: add(inner), reversed(decorators), with_selection)
