"""The space charge of a whole beam in one call."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Floats, as_columns, plain
from ..beam import Beam, as_beam
from ..constants import c
from ..deposition.registry import find_scheme
from ..grid import Grid
from ..mesh.harmonics import checked_modes
from .adjoint import pull_back
from .beam_field import BeamField
from .checks import checked_momenta, checked_numbers
from .energy import MAX_BINS
from .groups import Macroparticles, Options

_MESH_LIMITS = (8, 513), (8, 8193)


class SpaceCharge:
    """The fields that a beam makes at its own particles, and the kick that they give.

    With no options it solves in open space, and follows the beam: each bunch gets a mesh about
    its centroid, in the coordinates that make it round, with the azimuthal modes and the energy
    bins that it needs. A bent bunch is cut into straight pieces. A call never depends on earlier
    ones.

    - `pipe_radius`, m: a grounded pipe about x = y = 0.
    - `cathode_z`, m: a grounded plane. Particles behind it or outside the pipe have no field and
      feel none.
    - `coasting_length`, m: the beam is unbunched. Its charge fills this length, and z is ignored.
    - `scheme` smooths the mode m = 0: a name from `scheme_names()` that bins linearly, or None for
      one ring kernel as the other modes have.
    - `mesh`: (nr, nz) points over 5.5 rms sizes. By default they grow with the particle count.
    - `modes`: use m = 0 … modes − 1 at most, and cut no bunch. 1 leaves nested ellipses.
    - `energy_bins`: that many velocities for each bunch. 1 gives it one γ.

    >>> from scipy.constants import c, e, m_e
    >>> x, y, z = np.random.default_rng(0).normal(0, [[2e-3], [1e-3], [1e-3]], (3, 20_000))
    >>> beam = ak.Beam(x=x, y=y, z=z, t=0, px=0, py=0, pz=10 * m_e * c,
    ...                weight=3e4, charge=-e, mass=m_e)
    >>> E, B = ak.SpaceCharge().fields(beam)
    >>> print(f"{E[1].std() / 1e6:.1f} MV/m")
    0.1 MV/m
    >>> beam = ak.SpaceCharge(pipe_radius=0.02).kick(beam, dt=1e-11)
    """

    def __init__(
        self,
        *,
        pipe_radius: float | None = None,
        cathode_z: float | None = None,
        coasting_length: float | None = None,
        scheme: str | None = "axikde",
        mesh: tuple[int, int] | None = None,
        modes: int | None = None,
        energy_bins: int | None = None,
    ) -> None:
        if cathode_z is not None and coasting_length is not None:
            raise ValueError("cathode_z cannot be used with a coasting beam")
        stages = None if scheme is None else find_scheme(scheme)
        if stages and stages.assign != "linear":
            raise ValueError(f"SpaceCharge bins linearly, and the scheme {scheme!r} does not")
        if mesh is not None:
            if np.shape(mesh) != (2,):
                raise ValueError(f"mesh must be the numbers of points (nr, nz), not {mesh!r}")
            mesh = _count("nr", mesh[0], *_MESH_LIMITS[0]), _count("nz", mesh[1], *_MESH_LIMITS[1])
        self._options = Options(
            _length("pipe_radius", pipe_radius, 0),
            _length("cathode_z", cathode_z, -math.inf),
            _length("coasting_length", coasting_length, 0),
            stages,
            mesh,
            None if modes is None else checked_modes(modes, mesh and Grid(1, 0, 1, *mesh)),
            None if energy_bins is None else _count("energy_bins", energy_bins, 1, MAX_BINS),
        )

    def fields(self, beam: Any) -> tuple[Floats, Floats]:
        """E (V/m) and B (T) at the particles, each (3, n), in the lab frame.

        `beam` is anything that `as_beam` takes. If its particles have different times, they are
        first drifted to their mean time.
        """
        values = BeamField(_particles_of(as_beam(beam)), self._options).fields()
        return values[:3], values[3:]

    def kick(self, beam: Any, dt: float) -> Beam:
        """The beam after the Lorentz force of its own fields has acted for `dt` s of lab time.

        Only the momenta change, by q·(E + v × B)·dt with the velocities before the kick.
        The new beam shares its other arrays with the old one.
        """
        checked_numbers(dt=dt)
        beam = as_beam(beam)
        field = BeamField(_particles_of(beam), self._options)
        momenta = np.empty((3, len(beam)))
        if np.ndim(beam.charge) or np.ndim(beam.mass):
            field.kick(tuple(momenta), float(dt), np.divide(beam.charge, beam.mass))
            momenta *= beam.mass
        else:
            field.kick(tuple(momenta), float(dt))
        return replace(beam, px=momenta[0], py=momenta[1], pz=momenta[2])

    def kick_in_place(
        self,
        x: ArrayLike,
        y: ArrayLike,
        z: ArrayLike,
        px: Floats,
        py: Floats,
        pz: Floats,
        weight: ArrayLike,
        *,
        charge: float,
        mass: float,
        dt: float,
    ) -> None:
        """`kick` on plain arrays, (n,), of particles at one time: px, py and pz are changed.

        Positions are in m. The momenta (kg·m/s), `charge` (C) and `mass` (kg) are those of one
        real particle, and `weight` counts the real particles in each. Bad input changes nothing.
        """
        checked_momenta(px=px, py=py, pz=pz)
        checked_numbers(dt=dt)
        particles = _particles(charge, mass, x=x, y=y, z=z, px=px, py=py, pz=pz, weight=weight)
        out = tuple(np.ascontiguousarray(momentum, float) for momentum in (px, py, pz))
        BeamField(particles, self._options).kick(out, float(dt))
        px[:], py[:], pz[:] = out  # free, unless they are converted copies

    def differentiable_force(
        self,
        x: ArrayLike,
        y: ArrayLike,
        z: ArrayLike,
        pz: ArrayLike,
        weight: ArrayLike,
        *,
        charge: float,
        mass: float,
    ) -> tuple[Floats, Callable[[Floats], Floats]]:
        """The force in N, (3, n), on particles that move along z in open space, and its adjoint.

        The arguments are those of `kick_in_place`. The adjoint takes the gradient of any number
        with respect to the force, (3, n), to that with respect to x, y, z, pz and weight, (5, n).
        Here every mode has one ring kernel, as with `scheme=None`.
        """
        if self._options.pipe_radius is not None or self._options.cathode_z is not None:
            raise ValueError("the force is differentiable only without a pipe and a cathode")
        particles = _particles(charge, mass, x=x, y=y, z=z, px=0, py=0, pz=pz, weight=weight)
        field = BeamField(particles, replace(self._options, scheme=None, dtype=float))
        return field.force(), partial(pull_back, field)


def _particles(charge: float, mass: float, **named: Any) -> Macroparticles:
    checked_numbers(charge=charge, mass=mass)
    x, y, z, px, py, pz, weight = (plain(column) for column in as_columns(**named))
    return Macroparticles((x, y, z), (px, py, pz), weight, float(charge), float(mass) * c)


def _particles_of(beam: Beam) -> Macroparticles:
    """Where the charge or the mass varies, these are particles of 1 C and 1 kg that move alike."""
    beam.require_known("charge", "mass")
    px, py, pz = beam.momenta
    if len(beam) and not _is_constant(beam.t):
        beam = beam.at_time()
    position = {"x": beam.x, "y": beam.y, "z": beam.z}
    if np.ndim(beam.charge) or np.ndim(beam.mass):
        checked_numbers(mass=np.min(beam.mass, initial=1.0))
        px, py, pz = (momentum / beam.mass for momentum in (px, py, pz))
        return _particles(1.0, 1.0, **position, px=px, py=py, pz=pz, weight=beam.q)
    charge, mass = float(beam.charge), float(beam.mass)
    return _particles(charge, mass, **position, px=px, py=py, pz=pz, weight=beam.weight)


def _is_constant(column: Floats) -> bool:
    return not column.strides[0] or bool((column == column[0]).all())


def _length(name: str, value: Any, lowest: float) -> float | None:
    if value is not None and not (isinstance(value, Real) and lowest < float(value) < math.inf):
        kind = "a positive, finite" if lowest == 0 else "a finite"
        raise ValueError(f"{name} must be {kind} number of metres, not {value!r}")
    return None if value is None else float(value)


def _count(name: str, value: Any, lowest: int, highest: int) -> int:
    if not (isinstance(value, Integral) and lowest <= int(value) <= highest):
        raise ValueError(f"{name} must be an integer from {lowest} to {highest}, not {value!r}")
    return int(value)
