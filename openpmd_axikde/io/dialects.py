"""What each code means by its records: from stored columns to quantities in SI."""

import math
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats
from ..constants import c, e, epsilon_0, m_e
from ..species import Species
from .chunk import Chunk
from .columns import Buffers, Columns, Component, Values
from .identity import declared_particle, particle_of_macroparticle, require_agreement
from .plausible import implausibility
from .stored import CHUNK_SIZE, NoLiveParticles, StoredIteration

_HEAD = 1024  # rows that stand for a species where its meaning depends on its values
_CHARGE, _LENGTH, _NUMBER = [0, 0, 1, 1, 0, 0, 0], [1, 0, 0, 0, 0, 0, 0], [0] * 7
_NEVER_WEIGHTED = ("position", "positionOffset", "weighting", "weight", "particleStatus", "id")
_CATHODE, _ALIVE = 0, 1  # particleStatus
_FEWEST_PARTICLES = 1e-3  # weights that add up to less are coulombs


class Standard:
    """The base standard and its BeamPhysics extension.

    `particle` supplies the charge and mass that the records lack, and must agree with the others.
    """

    axes = "xyz"

    def __init__(self, name: str, iteration: StoredIteration, particle: Species | None) -> None:
        self.name, self.stored, self._given = name, iteration.species[name], particle
        self.time, self.dt, self._label = iteration.time, iteration.dt, iteration.label
        self._paths = paths = self.stored.paths
        times = ("time", "timeOffset", "position/t", "timeScraped", "stepScraped")
        self.has_times = any(path in paths for path in times)
        self.id_path = next((path for path in ("id", "particleId") if path in paths), None)
        self._weight_path = next((path for path in ("weighting", "weight") if path in paths), None)
        self._components: dict[str, Component | None] = {}
        self._powers: dict[str, float] = dict.fromkeys(_NEVER_WEIGHTED, 0)
        self._plausible: set[str] = set()
        self.count = self._count()

    @cached_property
    def has_momenta(self) -> bool:
        return all(f"momentum/{axis}" in self._paths for axis in self.axes)

    def chunk(self, spans: list[range], buffers: Buffers) -> Chunk:
        """The rows in these index ranges."""
        return Chunk(self, Columns(self._component, spans, buffers))

    def read(self, quantity: str, chunk: Chunk) -> Any:
        """One attribute of a chunk. The first values of each are checked to be plausible."""
        values: Any
        if quantity in ("x", "y", "z"):
            values = self._position(chunk, quantity)
        elif quantity in ("px", "py", "pz"):
            values = self._momentum(chunk, quantity[1]) if self.has_momenta else None
        else:
            values = getattr(self, f"_{quantity}")(chunk)
        if quantity not in self._plausible and values is not None and len(chunk):
            self._require_plausible(quantity, values)
            if quantity == "weight" and np.isfinite(total := values.sum()):
                self._plausible.add(quantity)  # the charge may ask for the weight
                total *= np.max(np.abs(chunk.charge))
                self._require_plausible("total_charge", total * self.count / len(chunk))
        return values

    def _require_plausible(self, quantity: str, values: Values) -> None:
        if reason := implausibility(quantity, values):
            self._plausible.clear()
            raise ValueError(f"species {self.name!r} in {self.stored.file} is absurd: {reason}")
        self._plausible.add(quantity)

    # What the file declares about its columns.

    def _length(self, path: str) -> int:
        if len(shape := self.stored.shape(path)) != 1:
            raise ValueError(f"{self.name}/{path} has the shape {shape}, not (n,)")
        return shape[0]

    def _count(self) -> int:
        if not self._paths:
            return 0
        for path in (f"position/{axis}" for axis in self.axes):
            if path not in self._paths:
                raise ValueError(
                    f"species {self.name!r} has no {path}: three dimensions are needed"
                )
        # FBPIC and Wake-T give constant records the shape [1].
        count = self._length("position/x")
        if count == 1 and not callable(self.stored.content("position/x")):
            return max(map(self._length, self._paths))
        return count

    def _component(self, path: str) -> Component | None:
        if path not in self._components:
            self._components[path] = self._declared_component(path) if path in self._paths else None
        return self._components[path]

    def _declared_component(self, path: str) -> Component:
        content = self.stored.content(path)
        if not content:  # zero in any unit
            return Component(0.0, 1.0, 0)
        if callable(content) and (length := self._length(path)) != self.count:
            raise ValueError(
                f"the records of species {self.name!r} differ in length: {path} has {length}, "
                f"and position/x has {self.count}"
            )
        if (record := path.partition("/")[0]) not in self._powers:
            weighted = self.stored.attribute("macroWeighted", record)
            self._powers[record] = self._number("weightingPower", record, 0) if weighted else 0
        return Component(content, self._unit(path), self._powers[record])

    def _unit(self, path: str) -> float:
        return self._number("unitSI", path, None if self.stored.is_standard else 1.0)

    def _number(self, name: str, path: str = "", default: float | None = None) -> float:
        value = self.stored.attribute(name, path)
        if value is None and default is None:
            raise ValueError(f"{self.stored.file}: {self.name}/{path} lacks the attribute {name}")
        value = default if value is None else value
        if not isinstance(value, int | float) or math.isnan(value):
            raise OSError(f"{self.stored.file}: {name} of {self.name}/{path} is not a number")
        return value

    def _head(self) -> Columns:
        return Columns(self._component, [range(min(self.count, _HEAD))], {})

    # Coordinates.

    def _with_offset(self, chunk: Chunk, record: str, axis: str) -> Floats:
        values, offset = (
            chunk.columns.get(f"{name}/{axis}", weight=lambda: chunk.weight)
            for name in (record, f"{record}Offset")
        )
        if isinstance(offset, np.ndarray) or offset:
            values += offset
        return chunk.columns.full(values)

    def _position(self, chunk: Chunk, axis: str) -> Floats:
        if axis == "z" and self._z_is_delay:
            return chunk.columns.full(0.0)
        return self._with_offset(chunk, "position", axis)

    def _momentum(self, chunk: Chunk, axis: str) -> Floats:
        return self._with_offset(chunk, "momentum", axis)

    def _t(self, chunk: Chunk) -> Floats:
        get = chunk.columns.get
        if "timeScraped" in self._paths:  # WarpX's record of the particles that met a boundary
            time = get("timeScraped")
        elif "stepScraped" in self._paths:  # from before WarpX had steps of varying length
            time = get("stepScraped") * (self.time / max(self._label, 1)) + get("deltaTimeScraped")
        elif self.has_times:
            time = sum(get(path) * factor for path, factor in self._time_factors.items())
        else:
            time = self.time
        return time if isinstance(time, np.ndarray) else np.broadcast_to(float(time), len(chunk))

    @cached_property
    def _time_factors(self) -> dict[str, float]:
        """A time that is declared as a length is c·t."""
        return {
            path: 1 / c if self.stored.attribute("unitDimension", path) == _LENGTH else 1.0
            for path in ("time", "timeOffset")
            if path in self._paths
        }

    @cached_property
    def _z_is_delay(self) -> bool:
        """Cheetah records a bunch at one plane, but writes c·t into z as well."""
        paths = ("position/z", "time")
        if not all((one := self._component(path)) and callable(one.content) for path in paths):
            return False
        z, t = map(self._head().get, paths)
        # A short bunch at one plane far down the line has z ≈ c·t too, but no spread in z.
        spreads_agree = np.ptp(z) > c * np.ptp(t) / 2 > 0
        return bool(spreads_agree and np.allclose(z, c * t, rtol=1e-6, atol=0))

    # Which particles count.

    def _id(self, chunk: Chunk) -> NDArray[np.uint64] | None:
        ids = chunk.columns.stored(self.id_path, np.uint64) if self.id_path else None
        return np.full(len(chunk), ids).astype(np.uint64) if isinstance(ids, float) else ids

    def _live(self, chunk: Chunk) -> NDArray[np.bool_] | None:
        if (status := chunk.columns.stored("particleStatus")) is None:
            return None
        live = np.asarray(status == (_CATHODE if self.at_cathode else _ALIVE))
        return None if live.all() else np.broadcast_to(live, len(chunk))

    @cached_property
    def at_cathode(self) -> bool:
        """Whether no particle has been emitted yet, so that `t` is the time of emission."""
        if "particleStatus" not in self._paths or not self.count:
            return False
        waiting = False
        starts = [0, *range(_HEAD, self.count, CHUNK_SIZE)]
        for start, stop in zip(starts, [*starts[1:], self.count], strict=True):
            status = Columns(self._component, [range(start, stop)], {}).stored("particleStatus")
            if np.any(status == _ALIVE):
                return False
            waiting |= bool(np.any(status == _CATHODE))
            if isinstance(status, float):
                break
        return waiting and not self._z_is_delay  # Cheetah marks its lost particles with 0

    # The kind of particle, and how many a macroparticle stands for.

    @cached_property
    def _declared(self) -> tuple[Species, float | None]:
        species_type = self.stored.attribute("speciesType")
        return declared_particle(self.name, str(species_type) if species_type else None)

    @cached_property
    def _weights_are_charges(self) -> bool:
        path = self._weight_path
        if path is None:
            return self.stored.attribute("totalCharge") is not None
        dimension = self.stored.attribute("unitDimension", path)
        if path == "weighting" or dimension == _CHARGE:
            return dimension == _CHARGE
        if dimension not in (None, _NUMBER):
            raise ValueError(
                f"the weight of species {self.name!r} is neither a number of particles nor a "
                f"charge: its unitDimension is {dimension}"
            )
        # Smilei counts particles. Bmad, which states a totalCharge, declares its coulombs as
        # numbers, and so does openpmd-api for a writer that declares nothing.
        if dimension is None or self.stored.attribute("totalCharge") is not None:
            return True
        return bool(0 < np.max(np.abs(self._head().get(path))) * self.count < _FEWEST_PARTICLES)

    @property
    def _has_counts(self) -> bool:
        return self._weight_path is not None and not self._weights_are_charges

    @cached_property
    def _within_macroparticle(self) -> Species | None:
        """The real particle, if the charge record holds the charge of whole macroparticles."""
        if "charge" not in self._paths or self._has_counts:
            return None
        head = self._head()
        charge, mass = head.full(head.get("charge")), head.full(head.get("mass", math.nan))
        row, expected = np.argmax(np.abs(charge)), self._given or self._declared[0]
        return particle_of_macroparticle(charge[row], mass[row], expected, self._given is not None)

    def _recorded(self, chunk: Chunk, path: str) -> Values:
        weight = (lambda: chunk.weight) if self._has_counts else None
        return chunk.columns.get(path, weight=weight)

    def _charge(self, chunk: Chunk) -> Values:
        if particle := self._within_macroparticle:
            return particle.charge
        if "charge" in self._paths:
            # WarpX gives an ionisable species the charge e, times each particle's level.
            return self._recorded(chunk, "charge") * chunk.columns.get("ionizationLevel", 1.0)
        if "chargeState" in self._paths and math.isnan(self._declared[0].charge):
            state = chunk.columns.stored("chargeState")
            return e * state  # type: ignore[operator]
        return (self._given or self._declared[0]).charge

    def _mass(self, chunk: Chunk) -> Values:
        if particle := self._within_macroparticle:
            return particle.mass
        if "mass" in self._paths:
            return self._recorded(chunk, "mass")
        if self._given is not None:
            return self._given.mass
        particle, neutral = self._declared
        return particle.mass if neutral is None else neutral - chunk.charge / e * m_e

    def _weight(self, chunk: Chunk) -> Floats:
        columns, path = chunk.columns, self._weight_path
        if path is None and self._within_macroparticle:
            charges = columns.get("charge")
        elif not self._weights_are_charges:
            return columns.full(columns.get(path, 1.0) if path else 1.0)
        elif path is None:
            charges = self._number("totalCharge") * self._number("chargeUnitSI", "", 1) / self.count
        else:
            charges = columns.get(path)
        if not np.all(np.abs(chunk.charge) > 0):
            kind, neutral = self._declared
            example = f"{kind.name}+1" if neutral else "electron"
            raise ValueError(
                f"the weights are in coulombs, but the charge of one {kind.name!r} is zero or "
                f'unknown: name the particle, as in --particle "{example}" or '
                f'read_beam(..., particle="{example}")'
            )
        weight = columns.full(charges)
        weight /= chunk.charge
        return np.abs(weight, out=weight)  # some writers give the charges their sign

    def require_given_particle(self) -> None:
        """Raise ValueError if the records contradict the particle that the user named."""
        if self._given is not None and self.count:
            head = Chunk(self, self._head())
            require_agreement(self._given, self.name, self._charge(head), self._mass(head))


class Hipace(Standard):
    """Output of HiPACE++, whose true units are in attributes of its own.

    A run in normalised units states them for a plasma of 1 m⁻³. Lengths, times and the number of
    particles in a macroparticle all go as one over the square root of the density.
    """

    def __init__(
        self, name: str, iteration: StoredIteration, particle: Species | None, density: float | None
    ) -> None:
        super().__init__(name, iteration, particle)
        self._scale = 1.0
        if stated := self._number("HiPACE++_Plasma_Density", default=0):
            if density is None and stated == 1:
                raise ValueError(
                    f"{self.stored.file} is HiPACE++ output in normalised units, and does not hold "
                    "the plasma density that they refer to: give it in m⁻³, as in --plasma-density "
                    "1e24 or read_beam(..., plasma_density=1e24)"
                )
            density = density or stated
            self._scale = math.sqrt(stated / density)
            frequency = e * math.sqrt(density / (epsilon_0 * m_e))
            self.time, self.dt = self.time / frequency, self.dt / frequency

    def _unit(self, path: str) -> float:
        unit = self._number("HiPACE++_reference_unitSI", path, super()._unit(path))
        return unit * self._scale if path.startswith(("position", "weighting")) else unit


class ImpactX(Standard):
    """A bunch at fixed s, in the frame that follows the reference particle: z is s."""

    axes = "xyt"

    def __init__(self, name: str, iteration: StoredIteration, particle: Species | None) -> None:
        super().__init__(name, iteration, particle)
        if "s_lost" in self._paths or not self._number("mass_ref", default=0) > 0:
            raise NoLiveParticles(
                "no live particle: this is a file of lost particles, with no reference particle"
            )
        names = ("mass", "charge", "gamma", "beta_gamma", "s", "t")
        self._reference = {name: self._number(f"{name}_ref") for name in names}
        self.time, self.dt = self._reference["t"] / c, 0.0  # the iteration's "time" is s

    def _position(self, chunk: Chunk, axis: str) -> Floats:
        return chunk.columns.full(chunk.columns.get(f"position/{axis}", self._reference["s"]))

    def _momentum(self, chunk: Chunk, axis: str) -> Floats:
        gamma, beta_gamma = self._reference["gamma"], self._reference["beta_gamma"]
        unit = beta_gamma * self._reference["mass"] * c
        stored = chunk.columns.full(chunk.columns.get(f"momentum/{axis.replace('z', 't')}"))
        if axis != "z":
            return stored * unit
        # (p/p_ref)² = 1 − 2·pt/β + pt², which keeps its digits for slow beams.
        squared = 1 + stored * (stored - 2 * gamma / beta_gamma)
        with np.errstate(invalid="ignore"):
            return np.sqrt(squared * unit**2 - np.square(chunk.px) - np.square(chunk.py))  # type: ignore[arg-type]

    def _t(self, chunk: Chunk) -> Floats:
        return chunk.columns.full(chunk.columns.get("position/t") / c + self.time)

    def _charge(self, chunk: Chunk) -> Values:
        return self._reference["charge"]

    def _mass(self, chunk: Chunk) -> Values:
        return self._reference["mass"]


def dialect_of(
    name: str, iteration: StoredIteration, particle: Species | None, plasma_density: float | None
) -> Standard:
    """The dialect of a species. `plasma_density` (m⁻³) is the unit of a normalised HiPACE++ run."""
    stored = iteration.species[name]
    is_hipace = stored.attribute("HiPACE++_use_reference_unitSI")
    if plasma_density and not (is_hipace and stored.attribute("HiPACE++_Plasma_Density")):
        raise ValueError(
            f"{stored.file} is not HiPACE++ output in normalised units: leave out --plasma-density"
        )
    dialect: Standard
    if is_hipace:
        dialect = Hipace(name, iteration, particle, plasma_density)
    elif "position/t" in stored.paths and "position/z" not in stored.paths:
        dialect = ImpactX(name, iteration, particle)
    else:
        dialect = Standard(name, iteration, particle)
    dialect.require_given_particle()
    return dialect
