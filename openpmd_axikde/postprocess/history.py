"""The moments of each species over the iterations."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np

from ..arrays import Floats
from ..beam import Particles
from ..constants import e
from ..plot.panels import Panel, Picture, Quantity
from ..plot.prefixes import prefixed
from .frames import Frames, Job, Progress, warn_of_skips
from .info import Info, columns_of, measured
from .inputs import Choice, Input
from .placement import recorded_along
from .results import TableResult


@dataclass(frozen=True, eq=False, repr=False)
class History(TableResult):
    """The `Moments` over the iterations, with a row for each iteration and species.

    `iteration`, `time` and each field of `Moments` is an array (rows,) in SI: `history.sigma_x`.
    """

    columns: dict[str, Any]

    def __getattr__(self, name: str) -> Any:
        if name not in self.__dict__.get("columns", ()):
            raise AttributeError(f"a History has no {name!r}")
        return self.columns[name]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self.columns]

    def _columns(self) -> dict[str, Any]:
        return self.columns

    @property
    def _length(self) -> Quantity:
        if recorded_along(np.nansum(self.sigma_z), np.nansum(self.sigma_t)) == "t":
            return Quantity("rms duration", self.sigma_t, "s")
        return Quantity("rms length", self.sigma_z, "m")

    def lines(self) -> Iterator[str]:
        shown = [
            Quantity("time", self.time, "s"),
            Quantity("charge", self.charge, "C"),
            Quantity("σx", self.sigma_x, "m"),
            Quantity("σy", self.sigma_y, "m"),
            self._length._replace(name="σt" if self._length.unit == "s" else "σz"),
            Quantity("Ekin", self.kinetic_energy / e, "eV"),
            Quantity("σE", self.energy_spread / e, "eV"),
            Quantity("εnx", self.emittance_x, "m"),
            Quantity("εny", self.emittance_y, "m"),
        ]
        columns = [
            [name, *map(str, self.columns[name])] for name in ("iteration", "species", "count")
        ]
        for name, values, unit in shown:
            scale, unit = prefixed(np.nanmax(np.abs(values), initial=0.0), unit)
            cells = (f"{value * scale:.4g}" if math.isfinite(value) else "-" for value in values)
            columns.append([f"{name} ({unit})", *cells])
        widths = [max(map(len, column)) for column in columns]
        yield from ("  ".join(map(str.rjust, row, widths)) for row in zip(*columns, strict=True))

    def picture(self) -> Picture:
        labels, first, row = np.unique(self.iteration, return_index=True, return_inverse=True)
        names, column = np.unique(self.species, return_inverse=True)
        x = Quantity("time", self.time[first], "s")
        if not np.all(np.diff(x.values) > 0):
            x = Quantity("iteration", labels.astype(float), "")

        def panel(name: str, unit: str, *planes: Floats) -> Panel:
            curves = np.full((len(names), len(planes), len(labels)), math.nan)
            curves[column, :, row] = np.transpose(planes)
            who, which = names if len(names) > 1 else [""], "xy" if len(planes) > 1 else [""]
            legend = [f"{each} {plane}".strip() for each in who for plane in which]
            y = Quantity(name, curves.reshape(-1, len(labels)), unit)
            return Panel(x, y, legend=legend if len(legend) > 1 else (), from_zero=True)

        panels = [
            panel("|charge|", "C", np.abs(self.charge)),
            panel("kinetic energy", "eV", self.kinetic_energy / e),
            panel("norm. emittance", "m", self.emittance_x, self.emittance_y),
            panel("energy spread", "eV", self.energy_spread / e),
            panel("rms size", "m", self.sigma_x, self.sigma_y),
            panel(self._length.name, self._length.unit, self._length.values),
        ]
        return Picture(panels, self._title(), columns=2)


def history(
    particles: Particles,
    *,
    workers: int = 1,
    report: Progress = warn_of_skips,
    **choice: Unpack[Choice],
) -> History:
    """The charge, sizes, energy and emittances over the iterations: `axikde history`.

    It takes what `as_beam` takes and the keywords of `Choice`; by default all iterations and
    each species. Where no particle is chosen the charge is 0 and the rest NaN. `workers` and
    `report` are those of `Frames`.
    """
    choice["species"] = choice.get("species") or "all"
    source = Input(particles, choice)
    source.iteration = "all" if source.iteration is None else source.iteration
    frames = Frames(source, Job(Info, measured, momenta=True, takes_none=True))
    frames.workers = workers
    infos = list(frames.results(report))
    columns = columns_of(infos)
    if not columns["count"].any():
        chosen = "selected" if choice.get("select") else "live"
        raise ValueError(f"no iteration has a {chosen} particle")
    names = tuple(dict.fromkeys(columns["species"].tolist()))
    return History(replace(infos[0].origin, species=names, iteration=None, time=math.nan), columns)
