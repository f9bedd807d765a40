"""`axikde schemes`."""

import click


@click.command("schemes")
def command() -> None:
    """List the deposition schemes, those of other packages included."""
    from ...deposition import scheme_names, scheme_summary

    names = scheme_names()
    width = max(map(len, names))
    for name in names:
        click.echo(f"{name:{width}}  {scheme_summary(name)}".rstrip())
