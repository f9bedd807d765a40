"""The current profile, and the emittances, sizes and energy of a bunch's slices."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any, Unpack

import numpy as np

from ..arrays import Floats
from ..beam import Beam, Particles
from ..beam.twiss import ellipse_area
from ..constants import c, e
from ..io import NoLiveParticles
from ..plot.panels import Panel, Picture, Quantity
from ..plot.prefixes import quantity
from .binning import on_fitted_mesh
from .extent import Axis, Span, checked_axis, outside
from .frames import Job, run
from .inputs import Choice, Input, Snapshot
from .line_density import smooth_line
from .placement import ALONG, along_the_bunch, checked_along
from .regression import SliceSmoother
from .results import TableResult

# The rows of a particle's vector: 1, its place in the bunch, x, px/mc, y, py/mc and kinetic energy.
_ONE, _S, _X, _UX, _Y, _UY, _ENERGY = range(7)
_PAIRS = [
    *((_ONE, row) for row in range(7)),
    *((_S, row) for row in range(_S, 7)),
    *((row, row) for row in range(_X, 7)),
    *((_X, _UX), (_Y, _UY)),
]
_BLOCK = 2**14  # particles whose products stay in the processor's cache
_FEWEST = 32  # effective particles in a slice
_SLICES = 128  # a slice ends once it has this share of the bunch's weight or length
_FAINT = 1e-3  # of the peak current; below it, slices have no values
_UNITS = {
    **dict.fromkeys(("mean_x", "mean_y", "sigma_x", "sigma_y", "emittance_x", "emittance_y"), "m"),
    **dict.fromkeys(("kinetic_energy", "energy_spread"), "J"),
}


@dataclass(frozen=True, eq=False, repr=False)
class Slices(TableResult):
    """Smooth profiles along a bunch, each (n,). Slice values are NaN where particles are few."""

    along: str  # "z" or "t"
    position: Floats  # z in m or t in s
    current: Floats  # A, positive along the bunch's motion whatever its charge
    mean_x: Floats  # m
    mean_y: Floats
    sigma_x: Floats  # rms about the slice's own centre, m
    sigma_y: Floats
    emittance_x: Floats  # normalised, m
    emittance_y: Floats
    kinetic_energy: Floats  # J
    energy_spread: Floats  # rms, without the chirp, J
    count: int  # macroparticles within the limits
    outside_count: int

    def table(self) -> dict[str, Any]:
        table = {
            "iteration": np.full(len(self.position), self.origin.iteration or 0),
            f"{self.along}_{ALONG[self.along].unit}": self.position,
            "current_A": self.current,
        }
        for name, unit in _UNITS.items():
            values = getattr(self, name)
            table |= {f"{name}_eV": values / e} if unit == "J" else {f"{name}_{unit}": values}
        return table

    def lines(self) -> Iterator[str]:
        peak, unit = int(np.argmax(self.current)), ALONG[self.along].unit
        yield f"{' + '.join(self.origin.species)}: {self.count} macroparticles"
        if self.outside_count:
            yield f"  left out: {self.outside_count} outside the limits; see --range"
        yield from self._placement()
        at = {name: getattr(self, name)[peak] for name in _UNITS}
        where = f"{self.along} = {quantity(self.position[peak], unit)}"
        yield f"peak current {quantity(self.current[peak], 'A')} at {where}, and there:"
        for label, name in (("rms size", "sigma"), ("emittance", "emittance")):
            yield f"  {label:16}" + ", ".join(
                f"{p} {quantity(at[f'{name}_{p}'], 'm')}" for p in "xy"
            )
        mean, spread = (
            quantity(at[name] / e, "eV") for name in ("kinetic_energy", "energy_spread")
        )
        yield f"  {'kinetic energy':16}{mean}, rms {spread}"

    def picture(self) -> Picture:
        along = Quantity(self.along, self.position, ALONG[self.along].unit)
        panel = partial(Panel, along, focus=self.current, moving=True, from_zero=True)
        planes = partial(panel, legend=("x", "y"))
        panels = [
            panel(Quantity("current", self.current, "A"), style="filled"),
            panel(Quantity("kinetic energy", self.kinetic_energy / e, "eV"), from_zero=False),
            planes(
                Quantity("norm. emittance", np.array([self.emittance_x, self.emittance_y]), "m")
            ),
            panel(Quantity("energy spread", self.energy_spread / e, "eV")),
            planes(Quantity("rms size", np.array([self.sigma_x, self.sigma_y]), "m")),
            planes(
                Quantity("centroid", np.array([self.mean_x, self.mean_y]), "m"), from_zero=False
            ),
        ]
        return Picture(panels, self._title(), columns=2)


def slices(
    particles: Particles,
    points: int | None = None,
    *,
    along: str | None = None,
    limits: tuple[float, float] | None = None,
    **choice: Unpack[Choice],
) -> Any:
    """The current profile and the slice values of any particles: `axikde slices`.

    It takes what `as_beam` takes and the keywords of `Choice`, and returns `Slices`, or `Frames` of
    them. `along` is "z" for the bunch at one time, or "t" for the bunch at one plane. By default
    it is as the particles were recorded; otherwise they are drifted. The profiles have 1025
    `points` or more, between `limits` in m or s that by default fit the bunch.

    The current keeps the detail that stands above its shot noise. Each thin slice of n ≥ 32
    effective particles gives its covariance about a straight line along the bunch, so a chirp or a
    tilt adds nothing. Variances are multiplied by n/(n − 2) and squared emittances by
    n²/((n − 2)(n − 3)), which removes their bias, and are then smoothed along the bunch.

    >>> x, y, z = np.random.default_rng(0).normal(0, 1e-3, (3, 10_000))
    >>> particle = {"px": 0, "py": 0, "pz": 1e-19, "charge": 1e-19, "mass": 1e-30}
    >>> beam = ak.Beam(x=x, y=y, z=z, t=0, weight=1e5, **particle)
    >>> print(f"{ak.slices(beam).current.max():.0f} A")
    12 A
    """
    checked_along(along)
    axis = Axis(1025 if points is None else points, limits, 8193, refine=points is None)
    job = Job(Slices, partial(_slices, along, checked_axis(along or "z", axis)), momenta=True)
    return run(Input(particles, choice), job)


def _slices(along: str | None, axis: Axis, snapshot: Snapshot) -> Slices:
    populations, name = along_the_bunch(snapshot.populations, along)
    for each in populations:
        each.sample.require_known("charge")
        each.sample.select(slice(1)).gamma  # noqa: B018 (it names what the species lacks)
    sample = populations[0].sample
    origin = np.median(_coordinates(sample.select(slice(None, None, len(sample) // 15 + 1)))[0], 1)

    def bin_all(mesh: list[Span], chunks: list[Iterator[Beam]]) -> _Cells:
        cells = _Cells(name, mesh[0], origin)
        for chunk in chain(*chunks):
            for start in range(0, len(chunk), _BLOCK):
                cells.add(chunk.select(slice(start, start + _BLOCK)))
            if not np.isfinite(cells.sums).all():
                chunk.require_finite()
        return cells

    axes = [replace(axis, nominal=ALONG[name].nominal)]
    cells = on_fitted_mesh(populations, lambda beam: [getattr(beam, name)], axes, bin_all)
    if not cells.count:
        raise NoLiveParticles("no particle lies within the limits given")
    span, sums, current = cells.span, cells.moments(), cells.current()
    values = np.full((len(_UNITS), span.points), math.nan)
    # Each bunch has its own slices: between two of them, interpolation would invent values.
    filled = np.abs(current) > _FAINT * np.abs(current).max()
    for start, stop in np.flatnonzero(np.diff(filled, prepend=0, append=0)).reshape(-1, 2):
        values[:, start:stop] = _slice_values(sums[start:stop], range(start, stop), origin)
    return Slices(
        snapshot.origin_of(populations),
        name,
        span.values,
        current,
        *values,
        cells.count,  # type: ignore[call-arg]
        cells.outside_count,
    )


def _slice_starts(weight: Floats, squares: Floats) -> list[int]:
    """The first cell of each slice, for the sums of w and w² in each cell."""
    occupied, total = np.flatnonzero(weight), weight.sum()
    fewest = min(_FEWEST, total**2 / squares.sum() / 3)
    longest, heaviest = (occupied[-1] - occupied[0]) / _SLICES, total / _SLICES
    starts, w, ww = [int(occupied[0])], 0.0, 0.0
    for cell, more, more_squares in zip(
        *(a.tolist() for a in (occupied, weight[occupied], squares[occupied])), strict=True
    ):
        if ww and w * w >= fewest * ww and (w >= heaviest or cell - starts[-1] >= longest):
            starts.append(cell)
            w = ww = 0.0
        w, ww = w + more, ww + more_squares
    return starts if w * w >= fewest * ww else starts[:-1] or starts


def _slice_values(sums: Floats, points: range, origin: Floats) -> Floats:
    """The rows of `_UNITS` at these points, (8, points), from the moments of their cells."""
    weight, squares = sums[:, _ONE, _ONE], sums[:, -1, -1]
    if not weight.sum() ** 2 > _FEWEST / 2 * squares.sum():
        return np.full((len(_UNITS), len(points)), math.nan)
    sums = np.add.reduceat(sums, _slice_starts(weight, squares))
    weight, n = sums[:, _ONE, _ONE], sums[:, _ONE, _ONE] ** 2 / sums[:, -1, -1]
    moments = sums / weight[:, None, None]
    mean = moments[:, _ONE]
    covariance = moments - mean[:, :, None] * mean[:, None, :]
    trend, length = covariance[:, _S].copy(), covariance[:, _S, _S, None, None].clip(1e-6)
    covariance -= trend[:, :, None] * trend[:, None, :] / length
    n = n.clip(4)  # a few heavy particles may end the bunch
    covariance *= (n / (n - 2))[:, None, None]

    rows = [_X, _Y, _ENERGY]
    variances = covariance[:, rows, rows].clip(0)
    areas = [
        ellipse_area(covariance[:, p : p + 2, p : p + 2]) ** 2 * (n - 2) / (n - 3) for p in (_X, _Y)
    ]
    sizes, means = np.column_stack([variances, *areas]), mean[:, rows]
    if len(n) >= 4:
        smoother = SliceSmoother(mean[:, _S], n)
        sizes = smoother.sizes(sizes)
        means = smoother.means(means, sizes[:, :3])
    var_x, var_y, var_energy, *areas = sizes.T
    x, y, energy = (means + origin[np.subtract(rows, _X)]).T
    values = x, y, *np.sqrt([var_x, var_y, *areas]), energy, np.sqrt(var_energy)
    return np.array([np.interp(points, mean[:, _S], each, math.nan, math.nan) for each in values])


def _coordinates(beam: Beam) -> tuple[list[Floats], Floats]:
    """x, px/mc, y, py/mc and the kinetic energy, and the total energy."""
    (px, py, _), energy, per_mc = beam.momenta, beam.energy, 1 / (beam.mass * c)
    return [beam.x, px * per_mc, beam.y, py * per_mc, energy - beam.mass * c**2], energy


class _Cells:
    """Sums over the particles between each two neighbouring points.

    They are taken in NumPy, because numba's start alone takes longer for most bunches.
    """

    def __init__(self, along: str, span: Span, origin: Floats) -> None:
        self.along, self.span, self.count, self.outside_count = along, span, 0, 0
        self._origin = origin  # of the coordinates, which keeps the digits of small spreads
        # Rows: w·u·v for the `_PAIRS`, w², and q and q² with the shares of the upper point in each.
        self.sums = np.zeros((len(_PAIRS) + 5, span.points - 1))

    def add(self, beam: Beam) -> None:
        if len(left_out := outside([getattr(beam, self.along)], [self.span])):
            self.outside_count += len(left_out)
            beam = beam.select(np.delete(np.arange(len(beam)), left_out))
        self.count += len(beam)
        place = (getattr(beam, self.along) - self.span.low) * (1 / self.span.step)
        cell = np.minimum(place.astype(np.intp), self.span.points - 2)
        columns, energy = _coordinates(beam)
        u: list[Any] = [1.0, place, *map(np.subtract, columns, self._origin)]
        weighted = [beam.weight, *(beam.weight * each for each in u[1:])]
        q = beam.weight * np.abs(beam.charge)
        if self.along == "z":
            q *= beam.momenta[2] * c**2 / energy
        upper = q * (place - cell)
        products = (weighted[j] if i == _ONE else weighted[i] * u[j] for i, j in _PAIRS)
        rest = beam.weight**2, q, upper, q * q, q * upper
        for row, values in zip(self.sums, chain(products, rest), strict=True):
            row += np.bincount(cell, values, len(row))

    def current(self) -> Floats:
        """At the points, A."""
        whole, upper = self.sums[-4::2], self.sums[-3::2]
        sums, squares = np.pad(whole - upper, ((0, 0), (0, 1))) + np.pad(upper, ((0, 0), (1, 0)))
        return smooth_line(sums, squares.clip(0)) * math.copysign(1 / self.span.step, sums.sum())

    def moments(self) -> Floats:
        """Σ w·u·uᵀ of each cell as far as needed, with Σw² as its last entry, (cells, 8, 8)."""
        table, (i, j) = np.zeros((self.span.points - 1, 8, 8)), np.transpose([*_PAIRS, (7, 7)])
        table[:, i, j] = table[:, j, i] = self.sums[: len(i)].T
        return table
