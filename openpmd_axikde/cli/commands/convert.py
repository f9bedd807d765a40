"""`axikde convert`."""

from typing import Any

import click

from ..options import PATH, choice_options, code_option


@click.command("convert")
@click.option("--output", "-o", "path", type=PATH, required=True, help="The beam file to write.")
@code_option
@choice_options(None, "The species, if there are several.")
def command(**options: Any) -> None:
    """Rewrite a beam in the form that a simulation code loads."""
    from ...postprocess.convert import convert

    click.echo(convert(**options))
