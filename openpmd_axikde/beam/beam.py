"""A bunch of macroparticles of one species."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats, as_columns, require_finite
from ..constants import c
from .moments import RunningMoments
from .selection import Conditions, Selection
from .twiss import Twiss, ellipse_area

_PER_PARTICLE = ("x", "y", "z", "t", "weight", "px", "py", "pz", "id")
_ROUNDING = 1e-14  # a relative momentum spread below this is no spread
_SINGLE_PRECISION = 3e-7


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Beam:
    """Macroparticles of one species, in SI. Every array has shape (n,); a number fills one.

    `charge` and `mass` are numbers, NaN where a file does not give them. They are arrays only if
    they differ between particles, as in a partly ionised gas.

    >>> beam = ak.Beam(x=[0, 1e-3, 3e-3], y=0, z=0, t=0, weight=1e6, charge=-1.6e-19, mass=9.1e-31)
    >>> core = beam.select("r < 2 mm")
    >>> len(core), core.mean(core.x)
    (2, 0.0005)
    """

    x: Floats  # m
    y: Floats  # m
    z: Floats  # m
    t: Floats  # s
    weight: Floats  # real particles a macroparticle
    px: Floats | None = None  # kg·m/s of one real particle
    py: Floats | None = None
    pz: Floats | None = None
    charge: float | Floats  # C of one real particle, signed
    mass: float | Floats  # kg of one real particle
    species: str = "beam"
    id: NDArray[np.uint64] | None = None  # what follows a particle from one iteration to the next
    at_cathode: bool = False  # not yet emitted: t is each particle's time of emission

    def __post_init__(self) -> None:
        if len({self.px is None, self.py is None, self.pz is None}) > 1:
            raise ValueError("a beam needs all of px, py and pz, or none of them")
        columns = self._columns()
        for name, column in zip(columns, as_columns(**columns), strict=True):
            kind = np.uint64 if name == "id" else np.float64
            object.__setattr__(self, name, column.astype(kind, copy=False))
        if np.any(self.mass < 0):
            raise ValueError("mass must not be negative")

    def _columns(self) -> dict[str, Floats]:
        varying = [name for name in ("charge", "mass") if np.ndim(getattr(self, name))]
        named = {name: getattr(self, name) for name in (*_PER_PARTICLE, *varying)}
        return {name: column for name, column in named.items() if column is not None}

    def __len__(self) -> int:
        return len(self.x)

    def __repr__(self) -> str:
        return f"<Beam {self.species!r} of {len(self)} macroparticles>"

    def select(self, which: Conditions | slice | NDArray) -> "Beam":
        """The particles picked by conditions such as "uz > 10", a slice, a mask or indices."""
        if isinstance(which, str | Mapping) or (
            isinstance(which, list | tuple) and which and isinstance(which[0], str)
        ):
            which = Selection(which)(self)
        if isinstance(which, np.ndarray) and which.dtype == bool and which.shape == (len(self),):
            which = np.flatnonzero(which)  # found once, not again for each column
        picked = {name: column[which] for name, column in self._columns().items()}  # type: ignore[index]
        return replace(self, **picked)  # type: ignore[arg-type]

    def split(self, size: int) -> list["Beam"]:
        """Pieces of at most `size` particles, which share this beam's memory."""
        return [self.select(slice(start, start + size)) for start in range(0, len(self), size)]

    @staticmethod
    def join(parts: Sequence["Beam"]) -> "Beam":
        """The particles of several pieces of one species, in order."""
        names = {"charge", "mass", *parts[0]._columns()}
        if any(part.id is None for part in parts):
            names.discard("id")
        joined: dict[str, Any] = {"id": None}
        for name in names:
            columns = [np.broadcast_to(getattr(part, name), len(part)) for part in parts]
            joined[name] = np.concatenate(columns)
        for name in ("charge", "mass"):
            joined[name] = common_value(joined[name], joined["weight"])
        return replace(parts[0], **joined)

    def require_finite(self) -> None:
        """Raise ValueError naming the first array that holds NaN or infinity."""
        try:
            require_finite(**self._columns())
        except ValueError as error:
            where = f"among {len(self)} particles of species {self.species!r}"
            raise ValueError(f"{error} {where}") from None

    def require_known(self, *names: str) -> None:
        """Raise ValueError if the "charge" or the "mass", as named, is unknown."""
        for name in names:
            if np.isnan(getattr(self, name)).any():
                raise ValueError(
                    f"the {name} of species {self.species!r} is not recorded: name its particle, "
                    'with --particle electron or read_beam(..., particle="electron")'
                )

    def require_emitted(self) -> None:
        """Raise ValueError if the particles are still in the cathode."""
        if self.at_cathode:
            raise ValueError(
                f"species {self.species!r} is still in the cathode: it has emission times, but no "
                "length along z until a gun has accelerated it"
            )

    @property
    def q(self) -> Floats:
        """The charge of each macroparticle, C, (n,)."""
        self.require_known("charge")
        return self.charge * self.weight

    @property
    def total_charge(self) -> float:
        """The signed charge of the bunch, C."""
        return float(self.q.sum())

    @property
    def momenta(self) -> tuple[Floats, Floats, Floats]:
        """(px, py, pz); raises ValueError for a beam that has none."""
        if self.px is None or self.py is None or self.pz is None:
            raise ValueError(f"species {self.species!r} has no momenta, and they are needed here")
        return self.px, self.py, self.pz

    @property
    def energy(self) -> Floats:
        """The total energy of one real particle, J, (n,)."""
        px, py, pz = self.momenta
        self.require_known("mass")
        squares = px * px  # in place from here on, which halves the time
        squares += py * py
        squares += pz * pz
        squares += (self.mass * c) ** 2
        return np.multiply(np.sqrt(squares, out=squares), c, out=squares)

    @property
    def kinetic_energy(self) -> Floats:
        """The energy of one real particle less its rest energy, J, (n,)."""
        return self.energy - self.mass * c**2

    @property
    def gamma(self) -> Floats:
        """The Lorentz factor of each particle, (n,)."""
        if np.any(self.mass == 0):
            raise ValueError(f"species {self.species!r} is massless, so it has no Lorentz factor")
        return self.energy / (self.mass * c**2)

    def mean(self, values: Floats) -> float:
        """The mean over the real particles of `values`, (n,); exact where all are equal."""
        return float(self._moments(values).mean[0])

    def emittance(self, plane: str = "x") -> float:
        """The normalised rms emittance √(⟨x²⟩⟨px²⟩ − ⟨x px⟩²)/mc of plane "x" or "y", m.

        The moments are central, and those of the particles as recorded: they are not drifted.
        """
        self.require_known("mass")
        position, momentum = self._plane(plane)
        with np.errstate(divide="ignore", invalid="ignore"):  # NaN for photons
            moments = self._moments(position, momentum / (self.mass * c))
            return float(ellipse_area(moments.covariance))

    def twiss(self, plane: str = "x") -> Twiss:
        """The geometric emittance and the Twiss values of plane "x" or "y".

        They describe the betatron motion in x and x′ = px/⟨p⟩: the `dispersion` is taken out.
        """
        return Twiss.of(self._betatron(plane)[0])

    def dispersion(self, plane: str = "x") -> tuple[float, float]:
        """⟨x δ⟩/⟨δ²⟩ in m and ⟨x′ δ⟩/⟨δ²⟩ of plane "x" or "y", with δ = p/⟨p⟩ − 1."""
        return tuple(self._betatron(plane)[1].tolist())

    def _betatron(self, plane: str) -> tuple[Floats, Floats]:
        position, momentum = self._plane(plane)
        px, py, pz = self.momenta
        p = np.sqrt(px * px + py * py + pz * pz)
        mean = self.mean(p) or math.nan
        covariance = self._moments(position, momentum / mean, p / mean).covariance
        spread = covariance[2, 2]
        dispersion = covariance[:2, 2] / spread if spread > _ROUNDING**2 else np.zeros(2)
        return covariance[:2, :2] - np.outer(dispersion, dispersion) * spread, dispersion

    def _plane(self, plane: str) -> tuple[Floats, Floats]:
        if plane not in ("x", "y"):
            raise ValueError(f'the plane must be "x" or "y", not {plane!r}')
        return getattr(self, plane), self.momenta["xy".index(plane)]

    def _moments(self, *columns: Floats) -> RunningMoments:
        if not (moments := RunningMoments.of(columns, self.weight)).weight:
            raise ValueError(f"species {self.species!r} has no weight: it holds no real particle")
        return moments

    def at_time(self, time: float | None = None) -> "Beam":
        """The beam drifted in straight lines to one time in seconds, by default its mean time."""
        self.require_emitted()
        time = self.mean(self.t) if time is None else time
        if not math.isfinite(time):
            self.require_finite()
            raise ValueError(f"the time must be finite, not {time}")
        if np.all(self.t == time):
            return self
        px, py, pz = self.momenta
        path = (time - self.t) * c**2 / self.energy  # m per unit of momentum
        x, y, z = self.x + path * px, self.y + path * py, self.z + path * pz
        return replace(self, x=x, y=y, z=z, t=np.full(len(self), time))

    def at_z(self, z: float | None = None) -> "Beam":
        """The beam drifted in straight lines to one plane in metres, by default its mean z."""
        self.require_emitted()
        z = self.mean(self.z) if z is None else z
        if np.all(self.z == z):
            return self
        px, py, pz = self.momenta
        if not (np.all(pz > 0) or np.all(pz < 0)):
            raise ValueError(
                f"species {self.species!r} cannot be drifted to one plane, because its particles "
                "do not all move the same way along z"
            )
        path = (z - self.z) / pz
        x, y, t = self.x + path * px, self.y + path * py, self.t + path * self.energy / c**2
        return replace(self, x=x, y=y, z=np.full(len(self), z), t=t)


def common_value(values: Floats | float, weight: Floats) -> Floats | float:
    """One number, if all particles that have weight share it to single precision or lack it."""
    if not isinstance(values, np.ndarray) or not len(weighted := values[weight != 0]):
        return values
    is_shared = np.ptp(weighted) <= _SINGLE_PRECISION * abs(weighted[0])
    return float(weighted[0]) if is_shared or np.isnan(weighted).all() else values
