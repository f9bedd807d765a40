"""The radial and phase-space densities of any particles, on a mesh that fits them."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Unpack

import numpy as np

from ..arrays import Floats
from ..beam import Beam, Particles
from ..constants import c, e
from ..density.estimate import Bandwidth, Density, checked_bandwidth, require_few_points
from ..density.particles import ROWS, WEIGHT, Columns, Source, beam_columns, moves_forwards
from ..io import Mesh
from ..plot.density import density_picture
from ..plot.panels import Picture, Quantity
from ..plot.prefixes import quantity
from .extent import KERNEL_REACH, Axis, Points, Span, checked_axis, fit_mesh, outside
from .frames import Job, run
from .inputs import Choice, Input, Snapshot
from .placement import ALONG, Roundness, at_one_time, centred
from .results import MeshResult, bandwidth_rule

_NOMINAL_MOMENTUM = 1e-27  # kg·m/s, about 2 eV/c
_POINTS = {"r": (257,), "r z": (129, 257), "r rp": (129, 257), "r rp z": (65, 129, 33)}
_OPTIONS = {"r": "--r-max", "rp": "--rp-max", "z": "--z-range", "t": "--z-range"}


@dataclass(frozen=True, eq=False, repr=False)
class DensityMap(MeshResult):
    """A density on a uniform mesh, normalised as `Density` is."""

    axes: dict[str, Floats]  # the points along r and any of rp and z; t for z in the cathode
    values: Floats  # one dimension for each axis
    momenta: bool  # whether rp is in kg·m/s rather than rad
    rule: str  # of the bandwidth
    bandwidth: tuple[float, ...] | None  # None where it varies over the beam
    real_particles: float
    count: int  # macroparticles in the estimate
    outside_count: int  # those of them outside the mesh
    outside_share: float  # of the real particles
    roundness: Roundness

    @property
    def _units(self) -> dict[str, str]:
        return {"r": "m", "rp": "kg m/s" if self.momenta else "rad", "z": "m", "t": "s"}

    def lines(self) -> Iterator[str]:
        def shown(name: str, value: float) -> str:
            if name == "rp" and self.momenta:
                return quantity(value * c / e, "eV/c")
            return quantity(value, self._units[name])

        names = " + ".join(self.origin.species)
        yield f"{names}: {self.real_particles:.4g} real particles in {self.count} macroparticles"
        if self.outside_count:
            yield (
                f"  left out: {self.outside_count} outside the mesh, "
                f"{100 * self.outside_share:.3g}% of the beam; "
                f"see {', '.join(_OPTIONS[name] for name in self.axes)}"
            )
        if "rp" in self.axes:
            slopes = "the slope p_r/p_z of the particles with p_z > 0"
            yield f"  rp is {'the radial momentum' if self.momenta else slopes}"
        yield from self._placement()
        if self.bandwidth is None:
            yield f"  bandwidth {self.rule}: it varies over the beam"
        else:
            pairs = zip(self.axes, self.bandwidth, strict=True)
            yield f"  bandwidth {self.rule}: " + ", ".join(
                f"h_{n} = {shown(n, h)}" for n, h in pairs
            )
        yield from self.roundness.lines(True, any(self.origin.centre))
        ranges = (
            f"{name} from {shown(name, points[0])} to {shown(name, points[-1])}"
            for name, points in self.axes.items()
        )
        yield f"mesh: {' × '.join(map(str, self.values.shape))} points, {', '.join(ranges)}"

    def meshes(self) -> list[Mesh]:
        axes = {
            name: (points[0], (points[-1] - points[0]) / (len(points) - 1), len(points))
            for name, points in self.axes.items()
        }
        dimension = {
            "L": -2.0 - ("z" in axes) - self.momenta,
            "M": -float(self.momenta),
            "T": float(self.momenta) - ("t" in axes),
        }
        attributes: dict[str, object] = {
            "axisUnits": ",".join(self._units[name] for name in axes),
            "bandwidthRule": self.rule,
            "realParticles": self.real_particles,
            "shareOutside": self.outside_share,
        }
        if self.bandwidth:
            attributes["bandwidth"] = self.bandwidth
        name = "phase_space_density" if "rp" in axes else "radial_density"
        geometry = "thetaMode" if list(axes) == ["r", "z"] else "cartesian"
        return [Mesh(name, self.values, axes, dimension, attributes, geometry)]

    def picture(self) -> Picture:
        last = list(self.axes)[-1]
        along = Quantity(last, self.axes[last], self._units[last]) if last in ("z", "t") else None
        r, rp = self.axes["r"], self.axes.get("rp")
        return density_picture(self.values, r, rp, along, self.momenta, self._title())


class _Settings(NamedTuple):
    axes: dict[str, Axis]
    bandwidth: Bandwidth
    momenta: bool | None
    center: bool


def density_map(
    particles: Particles,
    coordinates: str = "r",
    grid: int | Sequence[int] | None = None,
    bandwidth: Bandwidth = "auto",
    *,
    r_max: float | None = None,
    rp_max: float | None = None,
    z_range: tuple[float, float] | None = None,
    momenta: bool | None = None,
    center: bool = False,
    **choice: Unpack[Choice],
) -> Any:
    """The number density of any particles on a mesh: `axikde density radial` and `phase-space`.

    It takes what `as_beam` takes and the keywords of `Choice`, and returns a `DensityMap`, or
    `Frames` of them. `coordinates` is "r" or "r rp", each with or without a final "z", and `grid`
    has the number of points along each. The limits, in SI, fit the beam unless they are given.
    `bandwidth` and `momenta` are those of `Density`. `center` takes the axis through the centroid.
    For z the particles are drifted to one time; in the cathode, their time of emission stands in.

    >>> x, y = np.random.default_rng(0).normal(0, 1e-3, (2, 20_000))
    >>> result = ak.density_map(ak.Beam(x=x, y=y, z=0, t=0, weight=1, charge=0, mass=0))
    >>> r = result.axes["r"]
    >>> print(f"{np.trapezoid(2 * np.pi * r * result.values, r):.2f}")
    1.00
    """
    names = coordinates.replace(",", " ").split()
    if " ".join(names) not in _POINTS:
        raise ValueError(f"coordinates must be one of {list(_POINTS)}, not {coordinates!r}")
    points = _POINTS[" ".join(names)] if grid is None else np.ravel(grid).tolist()
    if len(points) != len(names):
        raise ValueError(f"grid must hold a number of points for each of {', '.join(names)}")
    require_few_points(points)
    checked_bandwidth(bandwidth, names)
    limits: Mapping[str, tuple[float, float] | None] = {
        "r": None if r_max is None else (0.0, r_max),
        "rp": None if rp_max is None else (-rp_max, rp_max),
        "z": z_range,
    }
    for name in limits:
        if limits[name] is not None and name not in names:
            raise ValueError(f"limits are given for {name}, but the mesh has no such axis")
    axes = {
        name: checked_axis(name, Axis(count, limits[name], about_zero=name != "z"))
        for name, count in zip(names, points, strict=True)
    }
    job = Job(
        DensityMap, partial(_density, _Settings(axes, bandwidth, momenta, center)), "rp" in names
    )
    return run(Input(particles, choice), job)


def _density(settings: _Settings, snapshot: Snapshot) -> DensityMap:
    """With "auto" the file is read once."""
    names, populations = list(settings.axes), snapshot.populations
    in_cathode = "z" in names and populations[0].sample.at_cathode
    if "z" in names and not in_cathode:
        populations = at_one_time(populations)
    if settings.center:
        populations = centred(populations)
    samples = [each.sample for each in populations]
    momenta = "rp" in names and (
        not all(map(moves_forwards, samples)) if settings.momenta is None else settings.momenta
    )

    def columns(beam: Beam) -> Columns:
        return beam_columns(replace(beam, z=beam.t) if in_cathode else beam, names, momenta)

    def chunks() -> Iterator[Columns]:
        return (columns(chunk) for each in populations for chunk in each.chunks())

    parts = [columns(sample) for sample in samples]
    sample = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    source = _Watched(sum(each.count for each in populations), sample, chunks)
    nominal = {"rp": _NOMINAL_MOMENTUM} if momenta else {}
    nominal |= {"z": ALONG["t"].nominal} if in_cathode else {}
    pilot = source.pilot
    for name in names:
        axis, row = (
            replace(settings.axes[name], nominal=nominal.get(name, Axis.nominal)),
            ROWS[name],
        )
        values = np.abs(pilot[row]) if axis.about_zero else pilot[row]
        whole = pilot.shape[1] == source.count
        ((low, high, _),) = fit_mesh([Points(values[None], pilot[WEIGHT])], [axis], whole)
        source.mesh[name] = Span(-high if name == "rp" else low, high, axis.points)
    resolution = {name: span.step for name, span in source.mesh.items()}
    density = Density(source, names, settings.bandwidth, momenta=momenta, resolution=resolution)
    for name, width in zip(names, density.bandwidth or (), strict=False):
        if settings.axes[name].limits is None:
            (low, high, count), room = source.mesh[name], KERNEL_REACH * width
            source.mesh[name] = Span(low if name == "r" else low - room, high + room, count)
    axes = {
        "t" if in_cathode and name == "z" else name: span.values
        for name, span in source.mesh.items()
    }
    values = density.on_grid(*axes.values())
    counted, left_out, weight, outside_weight = map(math.fsum, zip(*source.tallies, strict=True))
    return DensityMap(
        snapshot.origin_of(populations),
        axes,
        values,
        momenta,
        bandwidth_rule(settings.bandwidth),
        density.bandwidth,
        weight * source.unit_weight,
        int(counted),
        int(left_out),
        outside_weight / weight,
        Roundness.of(samples, source.mesh["r"].high),
    )


@dataclass(frozen=True)
class _Watched(Source):
    """A source that tallies its particles and those outside a mesh, by number and by weight."""

    mesh: dict[str, Span] = field(default_factory=dict)
    tallies: list[tuple[Any, ...]] = field(default_factory=list)  # of each block of the last pass

    def accumulate(
        self, new_sums: Callable[[], Floats], add: Callable[[Floats, Floats], object]
    ) -> tuple[list[Floats], float]:
        def watch_and_add(sums: Floats, block: Floats) -> None:
            columns, weights = [block[ROWS[name]] for name in self.mesh], block[WEIGHT]
            strays = weights[outside(columns, list(self.mesh.values()))]
            counts = np.count_nonzero(weights > 0), np.count_nonzero(strays)
            self.tallies.append((*counts, weights.sum(), strays.sum()))
            add(sums, block)

        self.tallies.clear()
        return super().accumulate(new_sums, watch_and_add)
