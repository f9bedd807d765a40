"""The records and attributes in which each simulation code expects a beam."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import numpy as np

from ..arrays import Floats
from ..beam import Beam
from ..beam.moments import RunningMoments
from ..constants import c
from ..species import identify_species

Pieces = Callable[[], Iterable[Beam]]  # goes through a beam anew at each call
ByPath = dict[str, np.ndarray | float]  # a species' columns; a number is a constant one

# The dimension of each record, and the power of the weighting that a macroparticle's value has.
_RECORDS: dict[str, tuple[dict[str, float], float]] = {
    "position": ({"L": 1}, 0),
    "positionOffset": ({"L": 1}, 0),
    "momentum": ({"L": 1, "M": 1, "T": -1}, 1),
    "time": ({"T": 1}, 0),
    "weighting": ({}, 1),
    "weight": ({"T": 1, "I": 1}, 1),
    "charge": ({"T": 1, "I": 1}, 1),
    "mass": ({"M": 1}, 1),
}


class BeamLayout(NamedTuple):
    """How a species is stored."""

    name: str
    time: float
    attributes: Mapping[str, object]
    columns: Callable[[Beam, int], ByPath]  # of a piece, given the index of its first particle
    records: Mapping[str, tuple[dict[str, float], float]] = _RECORDS


class WholeBeam:
    """A beam that comes in pieces, checked to be one that the codes can load."""

    def __init__(self, pieces: Pieces) -> None:
        self.pieces, self.count = pieces, 0
        moments = RunningMoments(2)
        for piece in pieces():
            piece.require_emitted()
            piece.require_finite()
            piece.require_known("charge", "mass")
            if not self.count:
                self.species = piece.species
                self.charge, self.mass = float(np.mean(piece.charge)), float(np.mean(piece.mass))
            pairs = (piece.charge, self.charge), (piece.mass, self.mass)
            if not all(np.allclose(own, first, rtol=1e-6, atol=0) for own, first in pairs):
                raise ValueError("the codes load one charge and one mass, but the particles differ")
            if np.any(piece.weight < 0):
                raise ValueError("weight counts real particles, so it must not be negative")
            self.count += len(piece)
            moments.add([piece.t, piece.z], piece.weight)
        if not moments.weight:
            raise ValueError("the beam has no particle to write")
        if not self.mass:
            raise ValueError(f"species {self.species!r} is massless, but the codes need a mass")
        self.weight = moments.weight
        self.mean_t, self.mean_z = moments.mean.tolist()

    def at_plane(self) -> list[float]:
        """The mean time in s at which the particles cross the plane `mean_z`, and their mean γ."""
        moments = RunningMoments(2)
        for piece in self.pieces():
            if not np.all(piece.momenta[2] > 0):
                raise ValueError("a code that tracks in s needs every particle to move toward +z")
            moments.add([piece.at_z(self.mean_z).t, piece.gamma], piece.weight)
        return moments.mean.tolist()


def _standard(whole: WholeBeam, time: float, columns: Callable[[Beam, int], ByPath]) -> BeamLayout:
    """The base standard, with the attributes that ParticleGroup needs besides."""
    attributes = {
        "speciesType": identify_species(whole.charge, whole.mass).name,
        "numParticles": whole.count,
        "totalCharge": abs(whole.charge) * whole.weight,
        "chargeUnitSI": 1.0,
    }
    # openPMD allows only letters, digits and underscores in a name.
    name = re.sub(r"\W", "_", whole.species.replace("H-", "Hminus"), flags=re.ASCII) or "beam"
    return BeamLayout(name, time, attributes, columns)


def _standard_columns(whole: WholeBeam, beam: Beam, time: Floats | float) -> ByPath:
    return {
        **{f"position/{axis}": getattr(beam, axis) for axis in "xyz"},
        **{f"positionOffset/{axis}": 0.0 for axis in "xyz"},
        **{f"momentum/{axis}": values for axis, values in zip("xyz", beam.momenta, strict=True)},
        "weighting": beam.weight,
        "charge": whole.charge,
        "mass": whole.mass,
        **({} if beam.id is None else {"id": beam.id}),
        # For ParticleGroup.
        "weight": np.abs(beam.q),
        "time": time,
        "particleStatus": 1,
    }


def _at_one_time(whole: WholeBeam) -> BeamLayout:
    def columns(piece: Beam, first: int) -> ByPath:
        return _standard_columns(whole, piece.at_time(whole.mean_t), whole.mean_t)

    return _standard(whole, whole.mean_t, columns)


def _for_cheetah(whole: WholeBeam) -> BeamLayout:
    """Cheetah takes c·t as the delay behind the reference particle, and ignores z."""
    time, _ = whole.at_plane()

    def columns(piece: Beam, first: int) -> ByPath:
        piece = piece.at_z(whole.mean_z)
        return _standard_columns(whole, piece, piece.t - time)

    return _standard(whole, time, columns)


def _for_impactx(whole: WholeBeam) -> BeamLayout:
    """Coordinates relative to a reference particle on the axis, at the mean energy and time."""
    s, (time, gamma) = whole.mean_z, whole.at_plane()
    beta_gamma = math.sqrt(gamma**2 - 1)
    momentum = beta_gamma * whole.mass * c

    def columns(piece: Beam, first: int) -> ByPath:
        piece = piece.at_z(s)
        zeros = np.zeros(len(piece))
        numbers = np.arange(first + 1, first + 1 + len(piece), dtype=np.uint64)
        return {
            "position/x": piece.x,
            "position/y": piece.y,
            "position/t": c * (piece.t - time),
            "positionOffset/x": 0.0,
            "positionOffset/y": 0.0,
            "positionOffset/t": c * time,
            "momentum/x": piece.momenta[0] / momentum,
            "momentum/y": piece.momenta[1] / momentum,
            "momentum/t": (gamma - piece.gamma) / beta_gamma,
            "weighting": piece.weight,
            # AMReX keeps a valid flag in the top bit, and the number above 24 bits of rank.
            "id": numbers << np.uint64(24) | np.uint64(2**63),
            "qm": zeros + whole.charge / whole.mass,
            **{f"spin/{axis}": zeros for axis in "xyz"},
        }

    reference = {
        **dict.fromkeys(("x", "y", "px", "py", "gyromagnetic_anomaly"), 0.0),
        "s": s,
        "z": s,
        "t": c * time,
        "pz": beta_gamma,
        "pt": -gamma,
        "gamma": gamma,
        "beta_gamma": beta_gamma,
        "beta": beta_gamma / gamma,
        "charge": whole.charge,
        "mass": whole.mass,
    }
    attributes = {f"{name}_ref": value for name, value in reference.items()}
    return BeamLayout("beam", s, attributes, columns, _RECORDS | {"momentum": ({}, 0)})


CODES = {
    **dict.fromkeys(("openpmd", "warpx", "fbpic", "wake-t"), _at_one_time),
    "impactx": _for_impactx,
    "cheetah": _for_cheetah,
}
