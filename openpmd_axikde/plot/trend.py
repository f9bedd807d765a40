"""The picture of many scans."""

import math
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from .style import new_figure

_PANELS = [
    ("norm_emittance_m", 1e6, "normalised emittance (µm)"),
    ("beta_m", 1, "β (m)"),
    ("alpha", 1, "α"),
]
_MAX_LABELS = 30


def plot_trend(reports: dict[str, Any]) -> Figure:
    """Emittances and Twiss values with their 90% intervals, from `ScanSeries.reports`."""
    figure = new_figure(9, 8)
    panels = figure.subplots(len(_PANELS), 1, sharex=True)
    done = {index: one for index, one in enumerate(reports.values()) if not isinstance(one, str)}
    for axes, (key, scale, label) in zip(panels, _PANELS, strict=True):
        for plane, offset, color in (("x", -0.04, "C0"), ("y", 0.04, "C3")):
            at, own = np.array(list(done)) + offset, [report[plane] for report in done.values()]
            axes.plot(at, [scale * one[key] for one in own], "o-", color=color, label=plane, ms=4)
            low, high = ([scale * one[end][key] for one in own] for end in ("low", "high"))
            axes.vlines(at, low, high, color=color, alpha=0.5)
        axes.set_ylabel(label)
    stride, names = math.ceil(len(reports) / _MAX_LABELS) or 1, [name[-30:] for name in reports]
    panels[-1].set_xticks(
        range(len(names))[::stride], names[::stride], rotation=45, ha="right", parse_math=False
    )
    panels[0].legend(title="with 90% intervals", ncols=2)
    return figure
