"""The pictures of a scan's report. Importing this loads matplotlib."""

import os

from matplotlib.figure import Figure

from ...plot.style import save_figure
from .cleaning import plot_cleaning
from .fit import plot_scan
from .trend import plot_trend

__all__ = ["plot_cleaning", "plot_scan", "plot_trend", "saved"]


def saved(figure: Figure, path: str | os.PathLike[str] | None) -> Figure:
    """The figure, written to `path` if there is one."""
    if path is not None:
        save_figure(figure, path)
    return figure
