"""From the files of a wire scan to a beam and a report."""

from ..extras import needs_extra

with needs_extra("tomography"):
    from .pipeline import ScanResult, measurements, reconstruct_scan
    from .report import write_report
    from .scan import CleanScan, Scan, clean_scan, read_scan
    from .settings import template
    from .summary import summary

__all__ = [
    "CleanScan",
    "Scan",
    "ScanResult",
    "clean_scan",
    "measurements",
    "read_scan",
    "reconstruct_scan",
    "summary",
    "template",
    "write_report",
]
