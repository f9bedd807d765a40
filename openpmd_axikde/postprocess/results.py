"""What every result can do: describe, draw and write itself."""

import base64
import html
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ..constants import e
from ..files import atomic_path
from ..io import Mesh, MeshWriter, OutputGuard
from ..io.paths import is_pattern, with_iteration
from ..plot.album import check_limits, check_picture
from ..plot.panels import Limits, Picture
from ..plot.prefixes import quantity
from .inputs import Origin
from .placement import point

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PathLike = str | os.PathLike[str]

# The unit of each column of a table that is no length.
_UNITS = {
    **dict.fromkeys(("iteration", "species", "count"), ""),
    **dict.fromkeys(("time", "t", "mean_t", "sigma_t"), "_s"),
    **dict.fromkeys(("kinetic_energy", "energy_spread"), "_eV"),
    "charge": "_C",
    "current": "_A",
}


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """A result of post-processing. Printing describes it, and Jupyter draws it too."""

    origin: Origin

    def lines(self) -> Iterator[str]:
        """The description."""
        raise NotImplementedError

    def picture(self) -> Picture:
        """What `plot` draws."""
        raise NotImplementedError

    @classmethod
    def writer(
        cls, path: Path, guard: OutputGuard
    ) -> AbstractContextManager[Callable[[Self], None]]:
        """A function that writes results. The file appears once the block ends without error."""
        raise NotImplementedError

    def plot(
        self,
        path: PathLike | None = None,
        *,
        log: bool = False,
        clim: Limits | None = None,
        figure: "Figure | None" = None,
    ) -> "Figure":
        """Draw the result, and save the picture if there is a `path`.

        `log` makes densities and sizes logarithmic. `clim` bounds the colours, or the first curve,
        in SI. For a window on the screen, pass `figure=plt.figure(layout="constrained")`.
        """
        from ..plot.draw import draw
        from ..plot.style import save_figure

        check_limits(clim)
        drawn = draw(self.picture(), log, clim, figure=figure)
        if path is not None:
            target = with_iteration(Path(path).expanduser(), self.origin.label)
            check_picture(target, OutputGuard(self.origin.files))
            save_figure(drawn, target)
        return drawn

    def write(self, path: PathLike) -> None:
        """Write the result, whole or not at all: a mesh as openPMD, and a table as CSV."""
        with self.writer(Path(path).expanduser(), OutputGuard(self.origin.files)) as add:
            add(self)

    def __repr__(self) -> str:
        label = self.origin.iteration
        if label is None:
            return "\n".join(self.lines())
        return "\n  ".join([f"Iteration {label}", *self.lines()])

    @cached_property
    def _png(self) -> bytes:
        return self.plot()._repr_png_()  # type: ignore[attr-defined]

    def _repr_png_(self) -> bytes:
        return self._png

    def _repr_html_(self) -> str:
        picture = f"data:image/png;base64,{base64.b64encode(self._png).decode()}"
        return f'<pre>{html.escape(repr(self))}</pre><img src="{picture}">'

    def _title(self) -> str:
        origin = self.origin
        who = " + ".join(origin.species) + (f" with {origin.selection}" if origin.selection else "")
        when = [f"iteration {origin.iteration}"] * (origin.iteration is not None)
        if math.isfinite(origin.time) and (when or origin.time):
            when.append(f"t = {quantity(origin.time, 's')}")
        return f"{who}\n{', '.join(when)}".strip()

    def _placement(self) -> Iterator[str]:
        if self.origin.selection:
            yield f"  selected: {self.origin.selection}"
        if self.origin.drifted:
            yield f"  drifted to t = {quantity(self.origin.time, 's')}"
        if any(self.origin.centre):
            yield f"  axis moved to the centroid, {point(self.origin.centre)}"


class MeshResult(Result):
    """A result that is written as openPMD meshes."""

    def meshes(self) -> Sequence[Mesh]:
        raise NotImplementedError

    @classmethod
    @contextmanager
    def writer(cls, path: Path, guard: OutputGuard) -> Iterator[Callable[[Self], None]]:
        def add(result: Self) -> None:
            origin = result.origin
            common = {"species": ",".join(origin.species), "axisPosition": origin.centre}
            if origin.selection:
                common["selection"] = origin.selection
            meshes = [replace(m, attributes={**common, **m.attributes}) for m in result.meshes()]
            time = origin.time if math.isfinite(origin.time) else 0.0
            file.write(origin.label, meshes, time, origin.dt)

        with MeshWriter(path, guard) as file:
            yield add


class TableResult(Result):
    """A result that is written as CSV, with the unit at the end of each column's name."""

    def _columns(self) -> Mapping[str, Any]:
        """The columns in SI."""
        raise NotImplementedError

    def table(self) -> dict[str, Any]:
        """The columns by name, as `pandas.DataFrame` takes them. Energies are in eV."""
        table = {}
        for name, values in self._columns().items():
            unit = _UNITS.get(name, "_m")
            table[name + unit] = values / e if unit == "_eV" else values
        return table

    @classmethod
    @contextmanager
    def writer(cls, path: Path, guard: OutputGuard) -> Iterator[Callable[[Self], None]]:
        def write_own_file(result: Self) -> None:
            with cls.writer(with_iteration(path, result.origin.label), guard) as add:
                add(result)

        def append(result: Self) -> None:
            table = result.table()
            if not names:
                names.extend(table)
                file.write(",".join(names) + "\n")
            if names != list(table):
                raise ValueError(
                    f"iteration {result.origin.label} has other columns than the first"
                )
            file.write(_csv_rows(table.values()))

        check_table(path, guard)
        names: list[str] = []
        if is_pattern(path):
            yield write_own_file
            return
        with atomic_path(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
            yield append


def check_table(path: Path, guard: OutputGuard) -> None:
    """Raise ValueError or OSError for a table that could not be written."""
    guard.check(path)
    if path.suffix.lower() != ".csv":
        raise ValueError(f"the table {path} must be a file that ends in .csv")


def _csv_rows(columns: Iterable[Any]) -> str:
    """One format for each row is faster than the csv module."""
    arrays = [np.asarray(column) for column in columns]
    row = ",".join("%.12g" if each.dtype.kind == "f" else "%s" for each in arrays) + "\n"
    cells = [map(_csv_text, a.tolist()) if a.dtype.kind == "U" else a.tolist() for a in arrays]
    return "".join(row % each for each in zip(*cells, strict=True))


def _csv_text(text: str) -> str:
    if text.lstrip().startswith(tuple("=+-@")):  # a spreadsheet must not take it for a formula
        text = f"'{text}"
    return '"' + text.replace('"', '""') + '"' if set(text) & set(',"\r\n') else text


def bandwidth_rule(bandwidth: object) -> str:
    """The name of the rule, or "given" for numbers."""
    return bandwidth if isinstance(bandwidth, str) else "given"
