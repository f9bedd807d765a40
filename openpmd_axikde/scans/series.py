"""Many scans at once, with a table and a trend."""

import csv
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..files import atomic_path
from .pipeline import ScanInput, reconstruct_scan
from .report import Report
from .report_text import QUANTITIES, TWISS_KEYS, aligned, with_interval

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False)
class ScanSeries:
    """The reports of several scans by name. A scan that failed has its message instead."""

    reports: dict[str, Report | str]

    @classmethod
    def of(cls, names: Iterable[str], run: Callable[[str], Report]) -> "ScanSeries":
        """From `run` on each name. A scan that is refused does not stop the others."""
        reports: dict[str, Report | str] = {}
        for name in names:
            try:
                reports[name] = run(name)
            except (ValueError, OSError) as error:
                reports[name] = str(error)
        return cls(reports)

    def __str__(self) -> str:
        rows = [["scan", "", *(QUANTITIES[key][0] for key in TWISS_KEYS)]]
        for name, report in self.reports.items():
            if isinstance(report, str):
                rows.append([name, "", "failed"])
                continue
            for plane in "xy":
                rows.append([name, plane, *(with_interval(report[plane], k) for k in TWISS_KEYS)])
        return aligned(rows)

    def rows(self) -> list[dict[str, Any]]:
        """One dictionary a scan, in SI, as `pandas.DataFrame` takes them."""
        return [
            {"scan": name, **({"failure": report} if isinstance(report, str) else _numbers(report))}
            for name, report in self.reports.items()
        ]

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write `rows` as a CSV file, whole or not at all."""
        rows = [{key: _as_text(value) for key, value in row.items()} for row in self.rows()]
        columns = dict.fromkeys(key for row in sorted(rows, key=len, reverse=True) for key in row)
        with atomic_path(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, columns)
            writer.writeheader()
            writer.writerows(rows)

    def plot(self, path: str | os.PathLike[str] | None = None) -> "Figure":
        """Emittances and Twiss values with their intervals, from scan to scan."""
        from ..plot.scan import saved
        from ..plot.trend import plot_trend

        return saved(plot_trend(self.reports), path)


def reconstruct_scans(
    scans: Iterable[str | os.PathLike[str]] | Mapping[str, ScanInput],
) -> ScanSeries:
    """Fit each of several scan.toml files, or of a mapping from names to scans.

    A scan that is refused does not stop the others.
    """
    if not isinstance(scans, Mapping):
        scans = by_short_name([Path(path) for path in scans])
    named = {str(name): scan for name, scan in scans.items()}
    return ScanSeries.of(named, lambda name: reconstruct_scan(named[name]).report)


def by_short_name(paths: Sequence[Path]) -> dict[str, Path]:
    """The paths by the parts of their folders and stems that tell them apart."""
    whole = [path.absolute().with_suffix("").parts for path in paths]
    shared = set.intersection(*map(set, whole)) if len(whole) > 1 else set()
    names = ["_".join(part for part in parts if part not in shared) or parts[-1] for parts in whole]
    if len(paths) == 1 or len(set(names)) < len(names):
        names = [f"{number}_{path.stem}" for number, path in enumerate(paths, 1)]
    return dict(zip(names, paths, strict=True))


def _numbers(report: Report) -> dict[str, Any]:
    """All that has an interval, but the other places and the predictions."""
    groups = [(f"{p}_", one) for p in "xy" for one in (report[p], report[p].get("mismatch")) if one]
    groups.append(("", report["coupled"]))
    groups += [(f"{p}_core_{n}_", core) for p in "xy" for n, core in report[p]["cores"].items()]
    numbers = {
        f"{prefix}{key}{suffix}": source[key]
        for prefix, values in groups
        for key in values["low"]
        for suffix, source in (("", values), ("_low", values["low"]), ("_high", values["high"]))
    }
    return numbers | {"contradicting": "; ".join(report["contradicting"])}


def _as_text(value: Any) -> Any:
    """A spreadsheet would run a name that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@")) else value
