"""The field solver's error and time, and a whole space-charge kick beside Cheetah's."""

import cheetah
import numpy as np
import torch
from exact_fields import gaussian_density, gaussian_fields
from scipy.constants import c, e, m_e
from scipy.interpolate import RegularGridInterpolator
from timing import best_times, print_table, threads

import openpmd_axikde as ak
from openpmd_axikde.spacecharge.radial import radial_modes

CHARGE, SIGMA, GAMMA, LENGTH = -1e-10, 1e-3, 20.0, 1.0
MOMENTUM = m_e * c * np.sqrt(GAMMA**2 - 1)
TIME = LENGTH * GAMMA * m_e / MOMENTUM


def gaussian(nr, nz, sigma_z=SIGMA):
    grid = ak.Grid(5 * SIGMA, -5 * sigma_z, 5 * sigma_z, nr, nz)
    return gaussian_density(grid.r, grid.z, CHARGE, SIGMA, sigma_z), grid


def solver_errors(aspect, gamma):
    rho, grid = gaussian(97, 161, aspect * SIGMA)
    fields = ak.space_charge_fields(rho, grid, gamma)
    exact = gaussian_fields(grid.r, grid.z, CHARGE, SIGMA, aspect * SIGMA, gamma)
    pairs = zip((fields.phi, fields.Er, fields.Ez), exact, strict=True)
    return [aspect, gamma, *(100 * np.abs(a - b).max() / np.abs(b).max() for a, b in pairs)]


def solver_times(nr, nz):
    rho, grid = gaussian(nr, nz)
    gammas = iter(range(10, 100))

    def solve():
        ak.space_charge_fields(rho, grid, next(gammas))

    times = best_times({"first": lambda: (radial_modes.cache_clear(), solve()), "later": solve}, 3)
    return [f"{nr} × {nz}", times["first"] * 1e3, times["later"] * 1e3]


def our_kick(position, shape):
    """A job that fits a grid, deposits, solves and kicks, and the kick that it gives."""
    momentum = np.outer([0, 0, MOMENTUM], np.ones(position.shape[1]))

    def job():
        x, y, z = position
        r_max = 1.5 * max(x.max(), -x.min(), y.max(), -y.min())
        grid = ak.Grid(r_max, z.min(), z.max(), *shape)
        fields = ak.space_charge_fields(ak.deposit(x, y, z, CHARGE / len(x), grid), grid, GAMMA)
        fields.kick(x, y, z, *momentum, charge=-e, mass=m_e, dt=TIME)

    job()
    return job, momentum - [[0], [0], [MOMENTUM]]


def cheetah_kick(position, points, extent, dtype):
    """The same in Cheetah."""
    count, beta = position.shape[1], np.sqrt(1 - GAMMA**-2)
    coordinates = np.zeros((count, 7))
    coordinates[:, [0, 2, 4]], coordinates[:, 6] = position.T / [1, 1, -beta], 1

    def tensor(value):
        return torch.tensor(value, dtype=dtype)

    beam = cheetah.ParticleBeam(
        tensor(coordinates),
        energy=tensor(GAMMA * m_e * c**2 / e),
        particle_charges=tensor(np.full(count, -CHARGE / count)),
        dtype=dtype,
    )
    element = cheetah.SpaceChargeKick(
        tensor(LENGTH), (points,) * 3, *[tensor(extent)] * 3, dtype=dtype
    )
    # Its px, py and δ are relative to the reference momentum; δ is an energy.
    kicked = element.track(beam).particles.numpy()[:, 1:6:2].T.astype(float)
    return lambda: element.track(beam), MOMENTUM * kicked / [[1], [1], [beta]]


def exact_kick(position):
    x, y, z = position
    r, mesh = np.hypot(x, y), (np.linspace(0, 7 * SIGMA, 700), np.linspace(-7, 7, 1400) * SIGMA)
    fields = gaussian_fields(*mesh, CHARGE, SIGMA, SIGMA, GAMMA)[1:]
    er, ez = (RegularGridInterpolator(mesh, field)((r, z)) for field in fields)
    return -e * TIME * np.array([er * x / r / GAMMA**2, er * y / r / GAMMA**2, ez])


def kick_rows(count):
    position = SIGMA * np.random.default_rng(0).normal(size=(3, count))
    exact = exact_kick(position)
    kicks = {
        "axikde, 65 × 129": our_kick(position, (65, 129)),
        "Cheetah's defaults: 32³, ±3σ, float32": cheetah_kick(position, 32, 3.0, torch.float32),
        "Cheetah, 64³, ±4σ, float64": cheetah_kick(position, 64, 4.0, torch.float64),
    }
    times = []
    for thread_count in (1, 2):
        with threads(thread_count):
            torch.set_num_threads(thread_count)
            times.append(best_times({name: job for name, (job, _) in kicks.items()}, 2))
    for name, (_, kick) in kicks.items():
        parts = (slice(0, 2), slice(2, 3))
        errors = [np.linalg.norm((kick - exact)[p]) / np.linalg.norm(exact[p]) for p in parts]
        yield [name, *(100 * error for error in errors), *(1e3 * each[name] for each in times)]


def main():
    shapes = [(0.02, 1), (1, 1), (3, 40), (100, 10**6)]
    print_table(["σz/σr", "γ", "φ, %", "Er, %", "Ez, %"], (solver_errors(*each) for each in shapes))
    with threads(1):
        meshes = [(33, 65), (97, 161), (257, 513), (512, 2048)]
        print_table(["mesh", "first call, ms", "later, ms"], (solver_times(*m) for m in meshes))
    header = ["1,000,000 particles", "transverse error, %", "longitudinal error, %"]
    print_table([*header, "1 thread, ms", "2 threads, ms"], kick_rows(10**6))


if __name__ == "__main__":
    main()
