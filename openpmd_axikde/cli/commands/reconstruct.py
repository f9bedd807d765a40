"""`axikde reconstruct`."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from ..options import PATH, code_option

_OUTPUT = Path("out/beam.h5")


@click.command("reconstruct")
@click.argument("scans", type=PATH, nargs=-1, required=True)
@click.option(
    "--output", "-o", type=PATH, help=f"The beam to write, or its folder.  [default: {_OUTPUT}]"
)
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
    needs_beam = bool(output and output.suffix)
    output = output if output and needs_beam else (output or _OUTPUT.parent) / _OUTPUT.name
    # FBPIC and openPMD-viewer open a whole folder, and take any JSON file in it for openPMD.
    folder = folder or output.with_name(f"{output.stem.replace('%T', '0')}_report")
    faults: list[str] = []

    def run(scan: Path, name: str = "") -> dict[str, Any]:
        beam = output.parent / name / output.name
        report, lacking = _run(scan, beam, code, folder / name, **options)
        if lacking and needs_beam:
            faults.append(f"{beam} was not written, since {lacking}")
        elif lacking:
            click.echo(f"No beam was written, since {lacking}.")
        return report

    if len(scans) == 1:
        run(scans[0])
    else:
        OutputGuard(scans).check_openpmd(output)
        faults += _run_all(scans, folder, run)
    if faults:
        raise ValueError("\n".join(faults))


def _run_all(
    scans: Sequence[Path], folder: Path, run: Callable[[Path, str], dict[str, Any]]
) -> list[str]:
    """Write the table and the trend, and return why any scan failed."""
    from ...io import OutputGuard
    from ...scans.series import ScanSeries, by_short_name

    table, trend = folder / "scans.csv", folder / "trend.png"
    for path in (table, trend):
        OutputGuard(scans).check(path)
    named = by_short_name(scans)

    def announced(name: str) -> dict[str, Any]:
        click.echo(f"\n=== {name} ===")
        return run(named[name], name)

    series = ScanSeries.of(named, announced)
    series.write(table)
    series.plot(trend)
    click.echo(f"\n{series}\n\nWrote the table to {table} and the trend to {trend}")
    return [f"{name} failed: {why}" for name, why in series.reports.items() if isinstance(why, str)]


def _run(
    scan: Path,
    output: Path,
    code: str,
    folder: Path,
    *,
    leave_one_out: bool,
    verbose: bool,
) -> tuple[dict[str, Any], str | None]:
    """The report, and what [beam] lacks if no beam was written."""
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
    return result.report, lacking
