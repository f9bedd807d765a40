"""Bunches in Cheetah, ImpactX and Ocelot, and their exact kicks and envelopes.

Coordinates are (6, n): x, px, y, py, τ, δ. Each `*_kick` returns a job that applies one kick, and
the change of px, py and δ that it makes.
"""

import os
from contextlib import contextmanager, redirect_stdout
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
from exact_fields import ellipsoid_gradient, gaussian_gradient
from scipy.constants import c, e, m_e, m_p
from scipy.integrate import solve_ivp


class Reference(NamedTuple):
    species: str
    mass: float  # kg
    charge: float  # C of one real particle
    gamma: float

    @property
    def beta(self):
        return np.sqrt(1 - self.gamma**-2)

    @property
    def rest_energy(self):
        return self.mass * c**2 / e  # eV


def electrons(gamma):
    return Reference("electron", m_e, -e, gamma)


def protons(kinetic_energy):
    return Reference("proton", m_p, e, 1 + kinetic_energy * e / (m_p * c**2))


def cold(position, reference):
    coordinates = np.zeros((6, position.shape[1]))
    coordinates[::2] = position / [[1], [1], [-reference.beta]]
    return coordinates


def kick_from_gradient(gradient, reference, length):
    """The change of px, py and δ in −∇φ of a bunch with the sign of its own particles."""
    beta, gamma = reference.beta, reference.gamma
    scale = abs(reference.charge) * length / (reference.mass * c**2 * beta**2 * gamma**3)
    return scale * gradient * [[1], [1], [beta]]


def gaussian_kick(position, charge, sizes, reference, length):
    gradient = gaussian_gradient(position, charge, sizes, reference.gamma)
    return kick_from_gradient(gradient, reference, length)


def cheetah_beam(coordinates, charge, reference, dtype=None):
    import cheetah
    import torch

    dtype, count = dtype or torch.float64, coordinates.shape[1]
    return cheetah.ParticleBeam(
        torch.tensor(np.vstack([coordinates, np.ones(count)]).T.copy(), dtype=dtype),
        energy=torch.tensor(reference.gamma * reference.rest_energy, dtype=dtype),
        particle_charges=torch.full((count,), charge / count, dtype=dtype),
        species=cheetah.Species(reference.species, dtype=dtype),
        dtype=dtype,
    )


def cheetah_kick(element, coordinates, charge, reference):
    beam = cheetah_beam(coordinates, charge, reference, element.effect_length.dtype)
    change = (element.track(beam).particles - beam.particles).numpy().T[1:6:2]
    return lambda: element.track(beam), change.astype(float)


def load_ocelot():
    """Ocelot, on one thread. It overwrites NUMBA_NUM_THREADS, which a running numba refuses."""
    with patch.dict(os.environ, OCELOT_NUM_THREADS="1"), redirect_stdout(None):
        import ocelot
    return ocelot


def ocelot_kick(process, coordinates, charge, reference, length):
    from ocelot import ParticleArray

    beam = ParticleArray(coordinates.shape[1])
    beam.rparticles[:], beam.q_array[:] = coordinates, charge / coordinates.shape[1]
    beam.E = reference.gamma * reference.rest_energy * 1e-9
    process.apply(beam, length)
    return lambda: process.apply(beam, length), (beam.rparticles - coordinates)[1::2]


@contextmanager
def impactx_simulation(reference, cells=None, model="3D"):
    """With `cells`, ImpactX's own solver is on: FFT, linear shapes, a fitted mesh."""
    from impactx import ImpactX

    sim = ImpactX()
    sim.verbose, sim.tiny_profiler, sim.diagnostics, sim.particle_shape = 0, False, False, 1
    if cells:
        sim.n_cell, sim.max_grid_size = [cells, cells, cells if model == "3D" else 1], [cells]
        sim.blocking_factor_z = [8 if model == "3D" else 1]
        sim.space_charge, sim.poisson_solver = model, "fft"
        sim.dynamic_size, sim.prob_relative = True, [1.1]
    sim.init_grids()
    kinetic_energy = (reference.gamma - 1) * reference.rest_energy * 1e-6
    sim.beam.ref.set_species(reference.species).set_kin_energy_MeV(kinetic_energy)
    try:
        yield sim
    finally:
        sim.finalize()


def impactx_load(sim, coordinates, charge, reference):
    x, px, y, py, tau, delta = coordinates.copy()
    ratio = reference.charge / e / reference.rest_energy
    sim.beam.add_n_particles(x, y, tau, px, py, -delta, ratio, charge)


def impactx_coordinates(sim):
    table = sim.beam.to_df()
    # The upper bits of idcpu number the particles in the order in which they were added.
    order = np.argsort(table["idcpu"].to_numpy() if "idcpu" in table else table.index.to_numpy())
    names = [f"{kind}_{axis}" for axis in "xyt" for kind in ("position", "momentum")]
    return table[names].to_numpy().T[:, order] * [[1], [1], [1], [1], [1], [-1]]


def impactx_kick(sim, coordinates, charge, reference, length):
    from impactx import elements

    impactx_load(sim, coordinates, charge, reference)
    sim.lattice.append(elements.Drift(ds=length))
    sim.track_particles()
    return sim.track_particles, (impactx_coordinates(sim) - coordinates)[1::2]


class Channel(NamedTuple):
    """A uniform ellipsoid at a waist, and the elements that it passes: (length, kx², ky², kz²)."""

    reference: Reference
    charge: float  # C
    sizes: tuple  # rms x, y and τ, m
    spreads: tuple  # rms px, py and δ
    elements: list


CHANNELS = {
    # These two are ImpactX's examples `expanding_beam` and `kurth` (10 nC, periodic).
    "expanding": Channel(
        electrons(1 + 250 / 0.51099895),
        1e-9,
        (4.472135955e-4, 4.472135955e-4, 9.12241869e-7),
        (0, 0, 0),
        [(6.0, 0, 0, 0)],
    ),
    "Kurth": Channel(
        protons(2e9),
        1e-8,
        (1.46e-3, 1.46e-3, 4.9197638312420749e-4),
        (6.84931506849e-4, 6.84931506849e-4, 2.0326178944803812e-3),
        [(1.0, 0, 0, 0), (2.0, 0.49, 0.49, 0.49), (1.0, 0, 0, 0)],
    ),
    # Space charge far outweighs the emittance in the envelope equations.
    "FODO": Channel(
        protons(3e6),
        1e-10,
        (2.4e-3, 1.2e-3, 0.1),
        (2e-4, 4e-4, 0),
        [(0.05, 45, -45, 0), (0.2, 0, 0, 0), (0.1, -45, 45, 0), (0.2, 0, 0, 0), (0.05, 45, -45, 0)],
    ),
}


def envelope(channel, charge=None):
    """The final rms x, y and τ, from the envelope equations of a uniform ellipsoid."""
    reference, charge = channel.reference, channel.charge if charge is None else charge
    beta, gamma = reference.beta, reference.gamma
    slopes = np.array([1, 1, 1 / (beta * gamma) ** 2])  # x′, y′ and −τ′ over px, py and δ
    emittances = np.multiply(channel.sizes, channel.spreads) * slopes

    def change(_, state, focusing):
        sizes = state[:3] * [1, 1, beta]
        gradient = ellipsoid_gradient(sizes[:, None], charge, np.sqrt(5) * sizes, gamma)
        push = kick_from_gradient(gradient, reference, 1.0)[:, 0] * slopes
        return np.r_[state[3:], push - focusing * state[:3] + emittances**2 / state[:3] ** 3]

    state = np.r_[channel.sizes, 0, 0, 0]
    for length, *focusing in channel.elements:
        steps = {"args": (np.array(focusing),), "rtol": 1e-9, "atol": 1e-18}
        state = solve_ivp(change, (0, length), state, **steps).y[:, -1]
    return state[:3]


def impactx_track(sim, channel, count, slices):
    """The final rms x, y and τ, in about so many slices, from exactly the stated moments."""
    from impactx import distribution, elements

    names = [f"lambda{axis}" for axis in ("X", "Y", "T", "Px", "Py", "Pt")]
    shape = distribution.Kurth6D(**dict(zip(names, channel.sizes + channel.spreads, strict=True)))
    sim.add_particles(channel.charge, shape, count)
    coordinates = impactx_coordinates(sim)
    sim.beam.clear_particles()
    moving = coordinates.any(axis=1)
    centred = coordinates[moving] - coordinates[moving].mean(axis=1, keepdims=True)
    scales = np.ravel([channel.sizes, channel.spreads], "F")[moving, None]
    coordinates[moving] = scales * np.linalg.solve(np.linalg.cholesky(np.cov(centred)), centred)
    impactx_load(sim, coordinates, channel.charge, channel.reference)

    whole = sum(element[0] for element in channel.elements)
    for length, kx, _, kz in channel.elements:
        common = {"ds": length, "nslice": round(slices * length / whole)}
        if kz:
            sim.lattice.append(elements.ConstF(kx=kx**0.5, ky=kx**0.5, kt=kz**0.5, **common))
        else:
            sim.lattice.append(elements.Quad(k=kx, **common) if kx else elements.Drift(**common))
    sim.track_particles()
    return impactx_coordinates(sim)[::2].std(axis=1)
