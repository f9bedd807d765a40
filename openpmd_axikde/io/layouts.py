"""The records and attributes in which each simulation code expects a beam."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from ..arrays import Floats
from ..beam import Beam
from ..constants import c
from ..species import identify_species

Pieces = Callable[[], Iterable[Beam]]  # goes through a beam anew at each call
Columns = dict[str, np.ndarray | float]  # by path; a number is a constant column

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


@dataclass(frozen=True)
class Layout:
    """How a species is stored."""

    name: str
    time: float
    attributes: Mapping[str, object]
    records: Mapping[str, tuple[dict[str, float], float]]
    columns: Callable[[Beam, int], Columns]  # of a piece, given the index of its first particle


class WholeBeam:
    """A beam that comes in pieces, checked to be one that the codes can load."""

    def __init__(self, pieces: Pieces) -> None:
        self.pieces = pieces
        self.count, self.weight = 0, 0.0
        for piece in pieces():
            if piece.at_cathode:
                raise ValueError(
                    f"species {piece.species!r} is still in the cathode, and the codes load only "
                    "particles that have been emitted"
                )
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
            self.weight += piece.weight.sum()
        if not self.weight:
            raise ValueError("the beam has no particle to write")
        if not self.mass:
            raise ValueError(f"species {self.species!r} is massless, but the codes need a mass")

    def mean(self, quantity: Callable[[Beam], Floats]) -> float:
        """The mean over the real particles; exact where all are equal."""
        origin, moment = math.nan, 0.0
        for piece in self.pieces():
            values = quantity(piece)
            origin = float(values[0]) if math.isnan(origin) else origin
            moment += float((values - origin) @ piece.weight)
        return float(origin + moment / self.weight)


def _standard(whole: WholeBeam, time: float, columns: Callable[[Beam, int], Columns]) -> Layout:
    """The base standard, with the attributes that ParticleGroup needs besides."""
    attributes = {
        "speciesType": identify_species(whole.charge, whole.mass).name,
        "numParticles": whole.count,
        "totalCharge": abs(whole.charge) * whole.weight,
        "chargeUnitSI": 1.0,
    }
    # openPMD allows only letters, digits and underscores in a name.
    name = re.sub(r"\W", "_", whole.species.replace("H-", "Hminus"), flags=re.ASCII) or "beam"
    return Layout(name, time, attributes, _RECORDS, columns)


def _standard_columns(whole: WholeBeam, beam: Beam, time: Floats | float) -> Columns:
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


def _at_one_time(whole: WholeBeam) -> Layout:
    time = whole.mean(lambda piece: piece.t)
    return _standard(
        whole, time, lambda piece, _: _standard_columns(whole, piece.at_time(time), time)
    )


def _plane_and_time(whole: WholeBeam) -> tuple[float, float]:
    """The mean z, and the mean time at which the particles cross it."""
    if not all(np.all(piece.momenta[2] > 0) for piece in whole.pieces()):
        raise ValueError("a code that tracks in s needs every particle to move toward +z")
    z = whole.mean(lambda piece: piece.z)
    return z, whole.mean(lambda piece: piece.at_z(z).t)


def _for_cheetah(whole: WholeBeam) -> Layout:
    """Cheetah takes c·t as the delay behind the reference particle, and ignores z."""
    z, time = _plane_and_time(whole)

    def columns(piece: Beam, first: int) -> Columns:
        piece = piece.at_z(z)
        return _standard_columns(whole, piece, piece.t - time)

    return _standard(whole, time, columns)


def _for_impactx(whole: WholeBeam) -> Layout:
    """Coordinates relative to a reference particle on the axis, at the mean energy and time."""
    s, time = _plane_and_time(whole)
    gamma = whole.mean(lambda piece: piece.gamma)
    beta_gamma = math.sqrt(gamma**2 - 1)
    momentum = beta_gamma * whole.mass * c

    def columns(piece: Beam, first: int) -> Columns:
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
    return Layout("beam", s, attributes, _RECORDS | {"momentum": ({}, 0)}, columns)


LAYOUTS = {
    **dict.fromkeys(("openpmd", "warpx", "fbpic", "wake-t"), _at_one_time),
    "impactx": _for_impactx,
    "cheetah": _for_cheetah,
}
