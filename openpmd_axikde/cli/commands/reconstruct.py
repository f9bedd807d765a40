"""`axikde reconstruct`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from ..options import PATH, code_option

_OUTPUT = Path("out/beam.h5")


@click.command("reconstruct")
@click.argument("scans", type=PATH, nargs=-1, required=True)
@click.option("--output", "-o", type=PATH, help=f"The beam to write.  [default: {_OUTPUT}]")
@code_option
@click.option(
    "--report",
    "folder",
    type=PATH,
    help="The folder for the report's files.  [default: beam_report beside beam.h5]",
)
@click.option("--leave-one-out", is_flag=True, help="Predict each size from the other profiles.")
@click.option("--verbose", "-v", is_flag=True, help="List every cleaning action.")
def command(
    scans: Sequence[Path], output: Path | None, code: str, folder: Path | None, **options: bool
) -> None:
    """Make a beam and a report from the scan that a scan.toml describes.

    With several SCANS, each beam goes to a folder of its own beside OUTPUT, and the report's folder
    gets a table, scans.csv, and a trend plot.
    """
    from ...io import CODES, OutputGuard

    if code.lower().replace("_", "-") not in CODES:
        raise ValueError(f"unknown code {code!r}: choose {', '.join(CODES)}")
    options["needs_beam"] = output is not None
    output = output or _OUTPUT
    # FBPIC and openPMD-viewer open a whole folder, and take any JSON file in it for openPMD.
    folder = folder or output.with_name(f"{output.stem.replace('%T', '0')}_report")
    if len(scans) == 1:
        _run(scans[0], output, code, folder, **options)
        return

    from ...scans.series import ScanSeries, by_short_name

    table, trend = folder / "scans.csv", folder / "trend.png"
    for path in (table, trend):
        OutputGuard(scans).check(path)
    named = by_short_name(scans)

    def run(name: str) -> dict[str, Any]:
        click.echo(f"\n=== {name} ===")
        return _run(named[name], output.parent / name / output.name, code, folder / name, **options)

    series = ScanSeries.of(named, run)
    series.write(table)
    series.plot(trend)
    click.echo(f"\n{series}\n\nWrote the table to {table} and the trend to {trend}")
    if failed := [f"{name}: {why}" for name, why in series.reports.items() if isinstance(why, str)]:
        raise ValueError("\n".join(["these scans failed", *failed]))


def _run(
    scan: Path,
    output: Path,
    code: str,
    folder: Path,
    *,
    needs_beam: bool,
    leave_one_out: bool,
    verbose: bool,
) -> dict[str, Any]:
    from dataclasses import replace

    from ...io import OutputGuard
    from ...io.paths import with_iteration
    from ...scans import read_scan

    # All that can be refused is refused before the fit.
    raw = read_scan(scan)
    if leave_one_out:
        wanted = replace(raw.settings.report, leave_one_out=True)
        raw = replace(raw, settings=replace(raw.settings, report=wanted))
    output, guard = with_iteration(output, 0), OutputGuard(raw.files)
    guard.check_openpmd(output)
    numbers, picture, cleaning = (
        folder / name for name in ("report.json", "report.png", "cleaning.png")
    )
    for path in (numbers, picture, cleaning):
        guard.check(path)
    if numbers.resolve() == output.resolve():
        raise ValueError(f"the report would overwrite the beam {output}: choose another output")

    from ...plot.prefixes import quantity
    from ...scans import reconstruct_scan, summary, write_report
    from ...scans.pipeline import missing_beam_keys
    from ..messages import announce_compilation

    announce_compilation()
    result = reconstruct_scan(raw)
    if not (lacking := missing_beam_keys(raw.settings.beam)):
        result.write(output, code)
    write_report(result.report, numbers)
    result.plot(picture)
    result.plot_cleaning(cleaning)
    click.echo(summary(result.report, every_action=verbose) + "\n")
    if not lacking:
        charge = quantity(result.beam.total_charge, "C")
        click.echo(f"Wrote {len(result.beam)} particles, {charge}, to {output}")
    click.echo(f"Wrote the report to {picture}, {cleaning} and {numbers}")
    if lacking and needs_beam:
        raise ValueError(f"{output} was not written, since {lacking}")
    if lacking:
        click.echo(f"No beam was written, since {lacking}.")
    return result.report
