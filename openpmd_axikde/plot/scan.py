"""The picture of a scan."""

from typing import Any

from matplotlib.figure import Figure


def plot_scan(result: Any) -> Figure:
    """The same as `result.plot()`, for what `reconstruct_scan` returned."""
    return result.plot()
