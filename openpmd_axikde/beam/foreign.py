"""Other packages' particles as a Beam. They are known by their attributes, and never imported."""

import os
from typing import Any

import numpy as np

from ..constants import c, e
from .beam import Beam

# A Beam, the path of an openPMD file, a ParticleGroup, a Cheetah ParticleBeam, or an
# OpenPMDTimeSeries, alone or in a pair with an iteration number.
Particles = Any


def is_particles(thing: object) -> bool:
    """Whether `as_beam` knows this kind of object."""
    marks = ("in_z_coordinates", "total_charge")  # of a ParticleGroup, and of any Cheetah beam
    return location(thing)[0] is not None or any(mark in dir(thing) for mark in marks)


def as_beam(particles: Particles) -> Beam:
    """The live particles as a Beam in SI.

    `particles` is a Beam, a path, a ParticleGroup of openpmd-beamphysics, a ParticleBeam of
    Cheetah, or a pair of an OpenPMDTimeSeries and an iteration number. A path gives its last
    iteration and must hold one species; `read_beam` chooses among others.
    """
    if isinstance(particles, Beam):
        return particles
    path, iteration = location(particles)
    if path is not None:
        import openpmd_axikde  # the readers are a later layer, and slow to import

        return openpmd_axikde.read_beam(path, iteration=iteration)
    if hasattr(particles, "in_z_coordinates"):
        return _from_particle_group(particles)
    if hasattr(particles, "survival_probabilities"):
        return _from_cheetah(particles)
    raise ValueError(
        "particles must be a Beam, a path, a ParticleGroup, a Cheetah ParticleBeam or an "
        f"OpenPMDTimeSeries, not {type(particles).__name__}"
    )


def location(particles: Particles) -> tuple[str | None, int | None]:
    """The path of particles that are in files, and their iteration if they name one."""
    iteration = None
    if isinstance(particles, tuple) and len(particles) == 2 and np.isscalar(particles[1]):
        particles, iteration = particles
    if isinstance(particles, str | os.PathLike):
        return os.fspath(particles), iteration
    if (reader := getattr(particles, "data_reader", None)) is None:
        return None, None
    # An OpenPMDTimeSeries keeps no path, but each of its back ends knows the files.
    if reader.backend == "h5py":
        return os.path.commonpath(list(reader.iteration_to_file.values())), iteration
    where = reader.series.my_path()
    return where.directory + where.series_name + where.series_extension, iteration


def _from_particle_group(group: Any) -> Beam:
    """Its momenta are in eV/c, its mass in eV and its weights in unsigned coulombs."""
    at_cathode = bool(np.all(group.status == 0))
    return Beam(
        x=group.x,
        y=group.y,
        z=group.z,
        t=group.t,
        px=group.px * (e / c),
        py=group.py * (e / c),
        pz=group.pz * (e / c),
        weight=np.abs(group.weight / group.species_charge),
        charge=group.species_charge,
        mass=group.mass * e / c**2,
        species=group.species,
        id=group.data.get("id"),
        at_cathode=at_cathode,
    ).select(at_cathode | (group.status == 1))


def _from_cheetah(beam: Any) -> Beam:
    """A bunch at the plane z = s, with the coordinates x, px/p₀, y, py/p₀, c·Δt and ΔE/(p₀c)."""

    def array(tensor: Any) -> Any:
        return tensor.detach().cpu().double().numpy().squeeze()

    rest, energy = array(beam.species.mass_eV), array(beam.energy)
    alive = array(beam.survival_probabilities)
    charges = np.abs(array(beam.particle_charges))
    coordinates = array(beam.particles)
    if coordinates.ndim > 2 or energy.ndim or max(alive.ndim, charges.ndim) > 1:
        raise ValueError("this Cheetah beam is a batch of beams: take one of them, as in beam[0]")
    x, px, y, py, tau, delta = np.atleast_2d(coordinates).T[:6]
    p0 = np.sqrt(energy**2 - rest**2)
    pz = np.sqrt(1 + delta * (delta + 2 * energy / p0) - px * px - py * py)
    charge = float(array(beam.species.num_elementary_charges)) * e
    # A Cheetah beam has no charge unless one is given, and then each particle counts once.
    weight = alive * (charges / abs(charge) if charges.any() else 1.0)
    return Beam(
        x=x,
        y=y,
        z=array(beam.s),
        t=tau / c,
        px=px * (p0 * e / c),
        py=py * (p0 * e / c),
        pz=pz * (p0 * e / c),
        weight=weight,
        charge=charge,
        mass=float(rest) * e / c**2,
        species=beam.species.name,
    ).select(np.broadcast_to(alive > 0, len(x)))
