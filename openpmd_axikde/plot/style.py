"""The one plotting style: figures, colours, scaled units and saving."""

import io
import os

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from ..files import atomic_path
from .prefixes import prefixed

DENSITY_COLORMAP = "magma"
SIGNED_COLORMAP = "RdBu_r"


class NotebookFigure(Figure):
    """A figure that Jupyter shows, although pyplot does not know it."""

    def _repr_png_(self) -> bytes:
        picture = io.BytesIO()
        self.savefig(picture, format="png", dpi=100)
        return picture.getvalue()


def new_figure(width: float, height: float) -> Figure:
    """An empty figure, sized in inches, that needs neither pyplot nor a screen."""
    return NotebookFigure(figsize=(width, height), dpi=130, layout="constrained")


def scaled_unit(values: ArrayLike, unit: str) -> tuple[float, str]:
    """The factor and the prefixed unit that bring the largest of `values` between 1 and 1000."""
    return prefixed(float(np.nanmax(np.abs(values), initial=0.0)), unit)


def save_figure(figure: Figure, path: str | os.PathLike[str]) -> None:
    """Write the figure in the format of the path's suffix, whole or not at all."""
    with atomic_path(path) as draft:
        figure.savefig(draft, format=draft.suffix[1:] or "png")
