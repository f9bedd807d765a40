"""`axikde info`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ..messages import quantity
from ..options import file_argument, iteration_option, particle_option

if TYPE_CHECKING:
    from ...io import ParticleReader


@click.command("info")
@file_argument
@click.option("--species", "-s", help="Describe only this species.")
@iteration_option("last")
@particle_option
def command(
    file: Path, species: str | None, iteration: int | range | None, particle: str | None
) -> None:
    """Show a series' iterations, and each species' charge, size and energy."""
    from ...io import BeamSeries, NoLiveParticles
    from ...io.series import listed

    with BeamSeries(file) as series:
        if not series.is_stream:
            click.echo(f"Iterations: {listed(list(series.labels()))}")
        for label in series.labels(iteration):
            with series.open(label) as opened:
                click.echo(f"Iteration {label}" + ("" if opened.species else ": no particles"))
                for name in opened.species if species in (None, "all") else [species]:
                    try:
                        lines = list(_describe(opened.reader(name, particle)))
                    except NoLiveParticles as reason:
                        lines = [f"{name}: {reason}"]
                    click.echo("  " + "\n    ".join(lines))


def _describe(reader: "ParticleReader") -> Iterator[str]:
    from scipy.constants import e

    from ...postprocess.statistics import statistics
    from ...species import identify_species

    found = statistics(reader)
    lost = f" live of {reader.count}" if found.count < reader.count else ""
    yield f"{reader.name}: {found.count}{lost} macroparticles"
    known = found.mass > 0 and abs(found.charge) >= 0
    kind = identify_species(found.charge, found.mass).name if known else "unknown"
    rows = {"particle": kind, "charge": quantity(found.total_charge, "C")}
    for name, unit in (("x", "m"), ("y", "m"), ("z", "m"), ("t", "s")):
        rows[name] = f"{quantity(found.mean[name], unit)}, rms {quantity(found.rms[name], unit)}"
    if reader.has_momenta:
        mean, rms = (quantity(of["kinetic"] / e, "eV") for of in (found.mean, found.rms))
        rows["kinetic energy"] = f"{mean}, rms {rms}"
        planes = (f"{plane} {quantity(value, 'm')}" for plane, value in found.emittance.items())
        rows["emittance"] = ", ".join(planes) + " (normalised)"
    else:
        rows["momenta"] = "not recorded"
    rows["recorded"] = "at different times, as at one plane" if found.rms["t"] else "at one time"
    yield from (f"{name:16}{text}" for name, text in rows.items())
