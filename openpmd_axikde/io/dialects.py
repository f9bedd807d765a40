"""What each code means by its records: from stored columns to a Beam in SI."""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np
from scipy.constants import c

from ..arrays import Floats
from ..beam import Beam
from ..species import Species, find_species
from .stored import NoLiveParticles, StoredSpecies

Values = Floats | float


class Columns:
    """The columns of a species over some index ranges, in SI and for one real particle.

    Arrays are kept in `buffers` by path. Passing the same buffers again reuses their memory.
    """

    def __init__(
        self, stored: StoredSpecies, spans: Sequence[range], buffers: dict[str, Floats]
    ) -> None:
        self._stored, self._spans, self._buffers = stored, spans, buffers
        self.length = sum(map(len, spans))

    def _buffer(self, path: str) -> Floats:
        if path not in self._buffers or len(self._buffers[path]) < self.length:
            self._buffers[path] = np.empty(self.length)
        return self._buffers[path][: self.length]

    def get(self, path: str, default: float = 0.0) -> Values:
        """The column; a number if it is constant, and `default` if it is absent."""
        component = self._stored.components.get(path)
        if component is None:
            return default
        values: Values
        if callable(component.content):
            values = self._buffer(path)
            component.content(self._spans, values)
        else:
            values = component.content
        if component.unit != 1:
            values *= component.unit
        if component.weighting_power and path not in ("weighting", "weight"):
            share = np.where(self.weighting, self.weighting, 1.0) ** component.weighting_power
            values /= share if share.ndim else float(share)
        return values

    def array(self, path: str, offset: str = "", default: float = 0.0) -> Floats:
        """The sum of a column and its offset, as a contiguous array."""
        values, shift = self.get(path, default), self.get(offset)
        if not isinstance(values, np.ndarray):
            return np.add(values, shift, out=self._buffer(path))
        if isinstance(shift, np.ndarray) or shift:
            values += shift
        return values

    @cached_property
    def weighting(self) -> Floats:
        return self.array("weighting", default=1.0)


class Standard:
    """The base standard, as WarpX, FBPIC and Wake-T write it, with the BeamPhysics records."""

    axes = "xyz"

    def __init__(
        self, name: str, stored: StoredSpecies, time: float, particle: Species | None
    ) -> None:
        self.name, self.stored, self.time = name, stored, time
        self.has_momenta = all(f"momentum/{axis}" in stored.components for axis in self.axes)
        self.has_times = not {"time", "timeOffset", "position/t"}.isdisjoint(stored.components)
        if particle is None:
            particle = Species(name, math.nan, math.nan)
            with suppress(ValueError):
                particle = find_species(str(stored.attributes.get("speciesType", name)))
        self.particle = particle
        self.count = self._count()

    def _count(self) -> int:
        components = self.stored.components
        if not components:
            return 0
        for path in (f"position/{axis}" for axis in self.axes):
            if path not in components:
                raise ValueError(
                    f"species {self.name!r} has no {path}: three dimensions are needed"
                )
        for path, component in components.items():
            if len(component.shape) != 1:
                raise ValueError(f"{self.name}/{path} has the shape {component.shape}, not (n,)")
        lengths = {
            path: component.shape[0]
            for path, component in sorted(components.items())
            if callable(component.content) or component.shape[0] > 1
        }
        if len(set(lengths.values())) > 1:
            listed = ", ".join(f"{path} has {length}" for path, length in lengths.items())
            raise ValueError(f"the records of species {self.name!r} differ in length: {listed}")
        return max(lengths.values(), default=components["position/x"].shape[0])

    def beam(self, columns: Columns, momenta: bool) -> Beam:
        """The live particles among `columns`, with momenta if they are wanted and stored."""
        x, y, z = (columns.array(f"position/{a}", f"positionOffset/{a}") for a in "xyz")
        px = py = pz = None
        if momenta and self.has_momenta:
            px, py, pz = (columns.array(f"momentum/{a}", f"momentumOffset/{a}") for a in "xyz")
        t = columns.get("time") + columns.get("timeOffset") if self.has_times else self.time
        if self._z_is_delay:
            z[:] = 0.0
        # WarpX gives an ionisable species the charge e, times each particle's level.
        charge = columns.get("charge", self.particle.charge) * columns.get("ionizationLevel", 1.0)
        mass = columns.get("mass", self.particle.mass)
        weight = self._weight(columns, charge)
        beam = Beam(
            x=x,
            y=y,
            z=z,
            t=np.asarray(t),
            weight=weight,
            px=px,
            py=py,
            pz=pz,
            charge=_common(charge, weight),
            mass=_common(mass, weight),
            species=self.name,
        )
        alive = np.asarray(columns.get("particleStatus", 1.0) == 1)
        return beam if alive.all() else beam.select(np.broadcast_to(alive, len(beam)))

    def _weight(self, columns: Columns, charge: Values) -> Floats:
        attributes, components = self.stored.attributes, self.stored.components
        in_coulombs = "weight" in components or "totalCharge" in attributes
        if "weighting" in components or not in_coulombs:
            return columns.weighting
        if not np.all(np.abs(charge) > 0):
            kind = attributes.get("speciesType", self.name)
            raise ValueError(
                f"the weights are in coulombs, but the charge of one {kind!r} is unknown: name "
                'the particle, with --particle electron or read_beam(..., particle="electron")'
            )
        if "charge" in components and {"speciesType", "totalCharge"}.isdisjoint(attributes):
            raise ValueError(f"species {self.name!r} has a weight record, but no openPMD weighting")
        total = attributes.get("totalCharge", 0.0) * attributes.get("chargeUnitSI", 1.0)
        weight = columns.array("weight", default=total / self.count)
        weight /= charge
        return np.abs(weight, out=weight)  # some writers give the charges their sign

    @cached_property
    def _z_is_delay(self) -> bool:
        """Cheetah records a bunch at one plane, but writes c·t into z as well."""
        if "time" not in self.stored.components:
            return False
        head = Columns(self.stored, [range(min(self.count, 1024))], {})
        z, t = head.array("position/z"), head.array("time")
        # A short bunch at one plane far down the line has z ≈ c·t too, but no spread in z.
        spreads_agree = np.ptp(z) > c * np.ptp(t) / 2 > 0
        return bool(spreads_agree and np.allclose(z, c * t, rtol=1e-6, atol=0))


class ImpactX(Standard):
    """A bunch at fixed s, in the frame that follows the reference particle: z is s."""

    axes = "xyt"

    def beam(self, columns: Columns, momenta: bool) -> Beam:
        reference = self.stored.attributes
        if "s_lost" in self.stored.components or not reference.get("mass_ref", 0) > 0:
            raise NoLiveParticles(
                "no live particle: this is a file of lost particles, with no reference particle"
            )
        try:
            mass, charge, gamma, beta_gamma, s, ct = (
                reference[f"{name}_ref"]
                for name in ("mass", "charge", "gamma", "beta_gamma", "s", "t")
            )
        except KeyError as error:
            raise ValueError(f"species {self.name!r} is at fixed s, but lacks {error}") from None
        px = py = pz = None
        if momenta and self.has_momenta:
            px, py, pt = (columns.array(f"momentum/{axis}") for axis in self.axes)
            # (p/p_ref)² = 1 − 2·pt/β + pt², which keeps its digits for slow beams.
            with np.errstate(invalid="ignore"):
                pz = np.sqrt(1 + pt * (pt - 2 * gamma / beta_gamma) - px * px - py * py)
            for component in (px, py, pz):
                component *= beta_gamma * mass * c
        return Beam(
            x=columns.array("position/x"),
            y=columns.array("position/y"),
            z=columns.array("position/z", default=s),
            t=(columns.array("position/t") + ct) / c,
            weight=columns.weighting,
            px=px,
            py=py,
            pz=pz,
            charge=charge,
            mass=mass,
            species=self.name,
        )


def dialect_of(name: str, stored: StoredSpecies, time: float, particle: Species | None) -> Standard:
    """The dialect of a species. `particle` supplies a charge and mass that the file lacks."""
    fixed_s = "position/t" in stored.components and "position/z" not in stored.components
    return (ImpactX if fixed_s else Standard)(name, stored, time, particle)


def _common(values: Values, weight: Floats) -> Values:
    """One number, if all particles that have weight share it to single precision."""
    if not isinstance(values, np.ndarray):
        return values
    weighted = values[weight != 0]
    if len(weighted) and np.ptp(weighted) <= 3e-7 * abs(weighted[0]):
        return float(weighted[0])
    return values
