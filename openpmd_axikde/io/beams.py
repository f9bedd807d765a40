"""Writing a beam in the form that a simulation code loads."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import openpmd_api
from scipy.constants import c

from ..beam import Beam
from ..species import identify_species
from .api import SCALAR
from .output import create_series
from .paths import with_iteration
from .records import set_attributes, set_dimension, store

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
class _Layout:
    """A species as it will be stored: columns by path, of which a number is a constant one."""

    name: str
    time: float
    columns: dict[str, np.ndarray | float]
    attributes: dict[str, object]
    records: Mapping[str, tuple[dict[str, float], float]]


def _standard(beam: Beam, time: float, delays: np.ndarray | float) -> _Layout:
    """The base standard, with the records and attributes that ParticleGroup needs besides."""
    charge, mass = float(beam.charge), float(beam.mass)
    columns: dict[str, np.ndarray | float] = {
        "weighting": beam.weight,
        "weight": beam.weight * abs(charge),
        "charge": charge,
        "mass": mass,
        "time": delays,
        "particleStatus": 1,
    }
    positions = (beam.x, beam.y, beam.z)
    for axis, position, momentum in zip("xyz", positions, beam.momenta, strict=True):
        columns[f"position/{axis}"] = position
        columns[f"positionOffset/{axis}"] = 0.0
        columns[f"momentum/{axis}"] = momentum
    attributes: dict[str, object] = {
        "speciesType": identify_species(charge, mass).name,
        "numParticles": len(beam),
        "totalCharge": abs(beam.total_charge),
        "chargeUnitSI": 1.0,
    }
    # openPMD allows only letters, digits and underscores in a name.
    name = re.sub(r"\W", "_", beam.species.replace("H-", "Hminus"), flags=re.ASCII) or "beam"
    return _Layout(name, time, columns, attributes, _RECORDS)


def _at_one_time(beam: Beam) -> _Layout:
    beam = beam.at_time()
    return _standard(beam, float(beam.t[0]), float(beam.t[0]))


def _at_one_plane(beam: Beam) -> Beam:
    if not np.all(beam.momenta[2] > 0):
        raise ValueError("a code that tracks in s needs every particle to move toward +z")
    return beam.at_z()


def _for_cheetah(beam: Beam) -> _Layout:
    """Cheetah takes c·t as the delay behind the reference particle, and ignores z."""
    beam = _at_one_plane(beam)
    time = beam.mean(beam.t)
    return _standard(beam, time, beam.t - time)


def _for_impactx(beam: Beam) -> _Layout:
    """Coordinates relative to a reference particle on the axis, at the mean energy and time."""
    beam = _at_one_plane(beam)
    charge, mass = float(beam.charge), float(beam.mass)
    gammas = beam.gamma
    gamma, ct, s = beam.mean(gammas), c * beam.mean(beam.t), float(beam.z[0])
    beta_gamma = float(np.sqrt(gamma**2 - 1))
    px, py, _ = beam.momenta
    zeros = np.zeros(len(beam))
    columns: dict[str, np.ndarray | float] = {
        "position/x": beam.x,
        "position/y": beam.y,
        "position/t": c * beam.t - ct,
        "positionOffset/x": 0.0,
        "positionOffset/y": 0.0,
        "positionOffset/t": ct,
        "momentum/x": px / (beta_gamma * mass * c),
        "momentum/y": py / (beta_gamma * mass * c),
        "momentum/t": (gamma - gammas) / beta_gamma,
        "weighting": beam.weight,
        # AMReX keeps a valid flag in the top bit, and the number above 24 bits of rank.
        "id": np.arange(1, len(beam) + 1, dtype=np.uint64) << np.uint64(24) | np.uint64(2**63),
        "qm": zeros + charge / mass,
        **{f"spin/{axis}": zeros for axis in "xyz"},
    }
    reference = {
        **dict.fromkeys(("x", "y", "px", "py", "gyromagnetic_anomaly"), 0.0),
        **{"s": s, "z": s, "t": ct, "pz": beta_gamma, "pt": -gamma, "charge": charge, "mass": mass},
        **{"gamma": gamma, "beta_gamma": beta_gamma, "beta": beta_gamma / gamma},
    }
    attributes: dict[str, object] = {f"{name}_ref": value for name, value in reference.items()}
    return _Layout("beam", s, columns, attributes, _RECORDS | {"momentum": ({}, 0)})


_LAYOUTS = {
    **dict.fromkeys(("openpmd", "warpx", "fbpic", "wake-t"), _at_one_time),
    "impactx": _for_impactx,
    "cheetah": _for_cheetah,
}
CODES = tuple(_LAYOUTS)


def write_beam(
    beam: Beam,
    path: str | os.PathLike[str],
    code: str = "openpmd",
    attributes: Mapping[str, object] | None = None,
) -> None:
    """Write the beam as an openPMD file, whole or not at all.

    The default form holds the beam at one time, and loads in WarpX, FBPIC, Wake-T, openPMD-viewer
    and ParticleGroup. `code="impactx"` and `"cheetah"` hold it at one plane. The beam is drifted
    as needed. `attributes` go to the file's root: text, numbers, or anything else as JSON.
    """
    layout_for = _LAYOUTS.get(code.lower().replace("_", "-"))
    if layout_for is None:
        raise ValueError(f"unknown code {code!r}: choose {', '.join(CODES)}")
    if not len(beam):
        raise ValueError("the beam has no particle to write")
    beam.require_finite()
    beam.require_known("charge", "mass")
    if np.ndim(beam.charge) or np.ndim(beam.mass):
        raise ValueError("the codes load one charge and one mass, but these particles differ")
    if np.any(beam.weight < 0):
        raise ValueError("weight counts real particles, so it must not be negative")
    layout = layout_for(beam)
    with (
        create_series(with_iteration(Path(path), 0), attributes or {}) as draft,
        draft.iteration(0, layout.time, 0.0, layout.columns.values()) as iteration,
    ):
        _store_species(iteration.particles[layout.name], layout, len(beam))


def _store_species(group: openpmd_api.ParticleSpecies, layout: _Layout, count: int) -> None:
    set_attributes(group, layout.attributes)
    for path, values in layout.columns.items():
        name, _, axis = path.partition("/")
        dimension, power = layout.records.get(name, ({}, 0))
        store(group[name][axis or SCALAR], values, (count,))
        set_dimension(group[name], dimension)
        group[name].set_attribute("macroWeighted", np.uint32(name in ("weighting", "weight")))
        group[name].set_attribute("weightingPower", float(power))

    # One patch that holds every particle.
    patch: dict[tuple[str, str], np.generic] = {
        ("numParticles", SCALAR): np.uint64(count),
        ("numParticlesOffset", SCALAR): np.uint64(0),
    }
    for axis in group["position"]:
        where = layout.columns[f"position/{axis}"] + layout.columns[f"positionOffset/{axis}"]
        patch["offset", axis] = np.min(where)
        patch["extent", axis] = np.nextafter(np.max(where), np.inf) - np.min(where)
    for (name, axis), value in patch.items():
        component = group.particle_patches[name][axis]
        component.reset_dataset(openpmd_api.Dataset(value.dtype, [1]))
        component.store(0, value)
    for name in ("offset", "extent"):
        set_dimension(group.particle_patches[name], {"L": 1})
