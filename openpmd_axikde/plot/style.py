"""The one plotting style: figures, colours, scaled units and saving."""

import math
import os

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from ..files import atomic_path

DENSITY_COLORMAP = "magma"
SIGNED_COLORMAP = "RdBu_r"
_PREFIXES = dict(zip(range(-6, 7), [*"afpnµm", "", *"kMGTPE"], strict=True))


def new_figure(width: float, height: float) -> Figure:
    """An empty figure, sized in inches, that needs neither pyplot nor a screen."""
    return Figure(figsize=(width, height), dpi=130, layout="constrained")


def scaled_unit(values: ArrayLike, unit: str) -> tuple[float, str]:
    """The factor and the prefixed unit that bring the largest of `values` between 1 and 1000."""
    largest = float(np.nanmax(np.abs(values), initial=0.0))
    power = min(max(math.floor(math.log10(largest) / 3), -6), 6) if 0 < largest < math.inf else 0
    return 1000.0**-power, _PREFIXES[power] + unit


def save_figure(figure: Figure, path: str | os.PathLike[str]) -> None:
    """Write the figure in the format of the path's suffix, whole or not at all."""
    with atomic_path(path) as draft:
        figure.savefig(draft, format=draft.suffix[1:] or "png")
