"""`axikde convert`."""

from pathlib import Path

import click

from ..options import PATH, code_option, file_argument, particle_option


@click.command("convert")
@file_argument
@click.option("--output", "-o", type=PATH, required=True, help="The beam file to write.")
@code_option
@click.option("--species", "-s", help="The species, if there are several.")
@click.option("--iteration", "-i", type=int, help="The iteration's number.  [default: the last]")
@particle_option
def command(
    file: Path,
    output: Path,
    code: str,
    species: str | None,
    iteration: int | None,
    particle: str | None,
) -> None:
    """Rewrite a beam in the form that a simulation code loads."""
    from ...io import BeamSeries, write_pieces
    from ...io.output import check_output
    from ...io.paths import with_iteration
    from ..messages import quantity

    output = with_iteration(output, 0)
    with BeamSeries(file) as series:
        check_output(output, series.files)
        with series.open_one(iteration) as opened:
            reader = opened.reader(species, particle)
            reader.sample()  # names the reason if no particle is live
            beam = write_pieces(reader.chunks, output, code, {"source": file.name})
    charge = quantity(beam.charge * beam.weight, "C")
    click.echo(f"Wrote {beam.count} particles, {charge}, to {output}")
