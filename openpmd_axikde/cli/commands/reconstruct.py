"""`axikde reconstruct`."""

from pathlib import Path

import click

from ..options import PATH, code_option


@click.command("reconstruct")
@click.argument("scan", type=PATH)
@click.option(
    "--output", "-o", type=PATH, default="out/beam.h5", show_default=True, help="The beam to write."
)
@code_option
@click.option(
    "--report",
    "folder",
    type=PATH,
    help="The folder for report.png and report.json.  [default: beam_report beside beam.h5]",
)
@click.option("--verbose", "-v", is_flag=True, help="List every cleaning action.")
def command(scan: Path, output: Path, code: str, folder: Path | None, verbose: bool) -> None:
    """Make a beam and a report from the wire scan that a scan.toml describes."""
    from ...io import CODES
    from ...io.output import check_output, protect_inputs
    from ...io.paths import with_iteration
    from ...scans import clean_scan, read_scan

    # All that can be refused is refused before the fit.
    if code.lower().replace("_", "-") not in CODES:
        raise ValueError(f"unknown code {code!r}: choose {', '.join(CODES)}")
    raw = read_scan(scan)
    output = with_iteration(output, 0)
    check_output(output, raw.files)
    # FBPIC and openPMD-viewer open a whole folder, and take any JSON file in it for openPMD.
    folder = folder or output.with_name(f"{output.stem}_report")
    picture, numbers = folder / "report.png", folder / "report.json"
    for path in (picture, numbers):
        protect_inputs(path, raw.files)
    if numbers.resolve() == output.resolve():
        raise ValueError(f"the report would overwrite the beam {output}: choose another output")
    cleaned = clean_scan(raw)

    from ...plot.scan import plot_scan
    from ...plot.style import save_figure
    from ...scans import reconstruct_scan, summary, write_report
    from ..messages import announce_compilation, quantity

    announce_compilation()
    result = reconstruct_scan(cleaned)
    result.write(output, code)
    write_report(result.report, numbers)
    save_figure(plot_scan(result), picture)
    click.echo(summary(result.report, every_action=verbose))
    charge = quantity(result.beam.total_charge, "C")
    click.echo(f"\nWrote {len(result.beam)} particles, {charge}, to {output}")
    click.echo(f"Wrote the report to {picture} and {numbers}")
