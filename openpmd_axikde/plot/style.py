"""The one plotting style: figures, colours, scaled units and saving."""

import os

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from ..files import atomic_path
from .prefixes import prefixed

DENSITY_COLORMAP = "magma"
SIGNED_COLORMAP = "RdBu_r"


def new_figure(width: float, height: float) -> Figure:
    """An empty figure, sized in inches, that needs neither pyplot nor a screen."""
    return Figure(figsize=(width, height), dpi=130, layout="constrained")


def scaled_unit(values: ArrayLike, unit: str) -> tuple[float, str]:
    """The factor and the prefixed unit that bring the largest of `values` between 1 and 1000."""
    return prefixed(float(np.nanmax(np.abs(values), initial=0.0)), unit)


def save_figure(figure: Figure, path: str | os.PathLike[str]) -> None:
    """Write the figure in the format of the path's suffix, whole or not at all."""
    with atomic_path(path) as draft:
        figure.savefig(draft, format=draft.suffix[1:] or "png")
