"""`axikde template`."""

from pathlib import Path

import click

from ..options import PATH


@click.command("template")
@click.option("--output", "-o", type=PATH, help="The file to create.  [default: print it]")
def command(output: Path | None) -> None:
    """Write a commented scan.toml for `axikde reconstruct`."""
    from ...files import atomic_path
    from ...scans import template

    if output is None:
        click.echo(template(), nl=False)
        return
    if output.exists():
        raise FileExistsError(f"{output} exists already: remove it, or choose another name")
    with atomic_path(output) as draft:
        draft.write_text(template(), encoding="utf-8")
    click.echo(f"Wrote {output}")
