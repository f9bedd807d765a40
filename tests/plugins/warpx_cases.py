"""Runs under WarpX's interpreter: `python warpx_cases.py CASES` writes case N to N.npz.

CASES is a JSON list of the arguments of `run`, or of `wave` under the key "wave".
"""

import itertools
import json
import sys
from pathlib import Path

import numpy as np
import pywarpx
from axikde_plugins import warpx
from axikde_plugins.warpx.stand_ins import StandIns
from pywarpx import callbacks, picmi
from scipy.constants import c, e, epsilon_0, m_e
from scipy.special import j0, ndtri
from scipy.stats import qmc

SIGMA, SIZE = 1e-3, 5e-3
PLASMA_FREQUENCY, DEBYE_LENGTH = 1e9, 1e-4
WAVENUMBER = 0.3 / DEBYE_LENGTH


def bunch(name, kind, count, gamma, shift, spread, seed, share=None, **options):
    """A Gaussian with unequal weights that depend on the momentum, to tell averages apart."""
    random = np.random.default_rng(seed)
    x, y, z = spread * SIGMA * random.normal(size=(3, count))
    ux, uy, uz = 0.01 * c * random.normal(size=(3, count))
    weight = 1e8 / count * (1 + 0.5 * (uz > 0))
    if share:  # only the particles in this range of z
        keep = (share[0] <= z) & (z < share[1])
        x, y, z, ux, uy, uz, weight = (each[keep] for each in (x, y, z, ux, uy, uz, weight))
    particles = picmi.ParticleListDistribution(
        x=x, y=y, z=z + shift, ux=ux, uy=uy, uz=uz + c * np.sqrt(gamma**2 - 1), weight=weight
    )
    return picmi.Species(
        name=name,
        particle_type=kind,
        initial_distribution=particles if len(x) else None,
        warpx_self_fields_required_precision=1e-12,
        warpx_self_fields_verbosity=0,
        warpx_add_real_attributes={"first_z": "z"},
        **options,
    )


def script(
    relativistic=False,
    gamma=1,
    box=64,
    boundary="dirichlet",
    window=False,
    spread=1,
    shape=1,
    second=None,
    electromagnetic=False,
    refined=False,
    grid=(),
    solver=(),
    simulation=(),
    sphere=False,
    diagnostics=False,
    share=None,
):
    particle_boundary = "periodic" if boundary == "periodic" else "absorbing"
    mesh = picmi.CylindricalGrid(
        **{
            "number_of_cells": [32, 64],
            "lower_bound": [0, -SIZE],
            "upper_bound": [SIZE, SIZE],
            "lower_boundary_conditions": ["none", boundary],
            "upper_boundary_conditions": ["dirichlet", boundary],
            "lower_boundary_conditions_particles": ["none", particle_boundary],
            "upper_boundary_conditions_particles": ["absorbing", particle_boundary],
            "moving_window_velocity": [0, c] if window else None,
            "warpx_max_grid_size": box,
        }
        | dict(grid)
    )
    if refined:
        mesh.add_refined_region(1, [0, -SIGMA], [SIGMA, SIGMA])
    electrostatic = {"required_precision": 1e-12, "warpx_self_fields_verbosity": 0}
    sim = picmi.Simulation(
        solver=picmi.ElectromagneticSolver(mesh)
        if electromagnetic
        else picmi.ElectrostaticSolver(
            mesh, warpx_relativistic=relativistic, **electrostatic | dict(solver)
        ),
        time_step_size=1e-12,
        particle_shape=shape,
        verbose=0,
        warpx_embedded_boundary=picmi.EmbeddedBoundary("4e-6-x**2-(z-3e-3)**2") if sphere else None,
        **{"warpx_use_filter": False, "warpx_random_seed": 1} | dict(simulation),
    )
    pywarpx.warpx.filter_npass_each_dir = [0, 1]
    pywarpx.warpx.do_moving_window = window  # WarpX would keep the value of an earlier case
    sim.add_species(bunch("electrons", "electron", 3000, gamma, 0, spread, 1, share), layout=None)
    sim.add_species(picmi.Species("positron", "absent"), layout=None)
    if second:
        options = {"charge_state": 2} if second == "ionisable" else {}
        options |= {"warpx_do_not_deposit": True} if second == "silent" else {}
        ions = bunch(
            "ions",
            "N" if second == "ionisable" else "proton",
            2000,
            1,
            SIGMA,
            spread / 2,
            2,
            **options,
        )
        sim.add_species(ions, layout=None)
        if second == "ionisable":
            sim.add_interaction(picmi.FieldIonization("ADK", ions, sim.species[0]))
    if diagnostics:
        names = ["rho", "rho_electrons"]
        output = {"warpx_format": "openpmd", "warpx_openpmd_backend": "h5", "write_dir": "."}
        sim.add_diagnostic(picmi.FieldDiagnostic(mesh, 1, names, name=diagnostics, **output))
        sim.add_diagnostic(picmi.Checkpoint(period=2, name=diagnostics + "_saved", write_dir="."))
    return sim


def plasma():
    """A warm plasma on fixed ions, periodic in z, with a 5% Langmuir wave of 16 cells."""
    k, cells, count = WAVENUMBER, 32, 32_768
    length = 4 * np.pi / k
    mesh = picmi.CylindricalGrid(
        number_of_cells=[cells, cells],
        lower_bound=[0, 0],
        upper_bound=[length, length],
        lower_boundary_conditions=["none", "periodic"],
        upper_boundary_conditions=["dirichlet", "periodic"],
        lower_boundary_conditions_particles=["none", "periodic"],
        upper_boundary_conditions_particles=["reflecting", "periodic"],
    )
    sim = picmi.Simulation(
        solver=picmi.ElectrostaticSolver(
            mesh, required_precision=1e-6, warpx_self_fields_verbosity=0
        ),
        time_step_size=0.2 / PLASMA_FREQUENCY,
        particle_shape=1,
        verbose=0,
        warpx_use_filter=False,
    )
    pywarpx.warpx.do_moving_window = False
    density = epsilon_0 * m_e * PLASMA_FREQUENCY**2 / e**2
    along, area, *speeds = qmc.Halton(5, seed=0).random(count).T
    r, z = length * np.sqrt(area), length * along
    z -= 0.05 / k * j0(2.405 * r / length) * np.sin(k * z)
    uz, ux, uy = PLASMA_FREQUENCY * DEBYE_LENGTH * ndtri(speeds)
    weight, y = np.full((count, 1), density * np.pi * length**3 / count), np.zeros(count)

    def inject():  # WarpX would take many seconds to parse so long a list from its inputs
        rest = 1, weight, 0, np.empty(0, np.int32), True
        sim.particles.get("electrons").add_n_particles(0, count, r, y, z, ux, uy, uz, *rest)

    callbacks.installcallback("beforeInitEsolve", inject)
    sim.add_species(picmi.Species("electron", "electrons"), None)
    uniform = picmi.UniformDistribution(density)
    ions = picmi.Species("proton", "ions", initial_distribution=uniform, warpx_do_not_push=True)
    sim.add_species(ions, picmi.GriddedLayout([4, 1, 1], mesh))
    return sim


def wave(hook=None):
    """The amplitude of the Langmuir wave at each step."""
    sim, signal = plasma(), []
    if hook is not None:
        warpx.install(sim, **hook)

    def measure():
        tiles = sim.particles.get("electrons").iterator(level=0)
        r, z = np.hstack([[tile["r"], tile["z"]] for tile in tiles])
        signal.append(j0(2.405 * WAVENUMBER / (4 * np.pi) * r) @ np.cos(WAVENUMBER * z))

    callbacks.installcallback("afterstep", measure)
    sim.step(110)
    sim.finalize()
    return {"signal": signal}


def on_ranks(ranks):
    """Let serial WarpX processes act as the ranks of one run. Each solves for its own stand-ins."""
    from mpi4py.MPI import COMM_WORLD as comm

    if ranks.get("joined", True):
        warpx.hook.communicator = lambda library: comm
    return ranks["shares"][comm.rank], f"_{comm.rank}"


def lose_stand_ins():
    """Act as a faulty WarpX would, which drops half of the stand-ins."""
    make = StandIns._make

    def faulty(self, z_min):
        make(self, z_min)
        self._tiles = dict(list(self._tiles.items())[::2])

    StandIns._make = faulty


def rebalance_at_every_solve():
    """Act as load balancing does, which gives the boxes new owners."""
    swap_in, turns = StandIns.swap_in, itertools.count()
    StandIns.swap_in = lambda self, z_min, owners: swap_in(self, z_min, [next(turns)])


def run(hook=None, steps=3, inputs=None, late=False, undo=False, mock=None, **options):
    if mock:
        globals()[mock]()
    sim = pywarpx.warpx if inputs else script(**options)
    seen = []

    def look():
        seen.append(pywarpx.warpx.particles.get("electrons").size)

    def install():
        if hook is not None:
            pywarpx.geometry.dims = "RZ"
            callbacks.installcallback("afterEsolve", look)
            installed = warpx.install(sim, **hook)
            callbacks.installcallback("beforeEsolve", look)
            return installed

    installed = None if late else install()
    if inputs:
        sim.load_inputs_file(inputs)
    if late:
        installed = install()
    sim.step(steps)
    if undo:
        installed.uninstall()
        sim.step(1)
    fields = {"Er": ("Efield_fp", "r"), "Ez": ("Efield_fp", "z"), "Bt": ("Bfield_fp", "theta")}
    result = {
        key: sim.fields.get(name, dir=axis, level=0)[...] for key, (name, axis) in fields.items()
    }
    tiles = sim.particles.get("electrons").iterator(level=0)
    result["particles"] = np.hstack(
        [np.empty((5, 0))]
        + [[tile[name] for name in ("r", "z", "uz", "w", "first_z")] for tile in tiles]
    )
    sim.finalize()
    if installed:
        result["counts"] = [report.count for report in installed.reports.values()]
        result["charges"] = [report.charge for report in installed.reports.values()]
        result["solves"] = installed.solves
    return result | {"seen": seen}


if __name__ == "__main__":
    cases, sys.argv[1:] = json.loads(sys.argv[1]), []  # WarpX reads the command line too
    for index, case in enumerate(cases):
        suffix = ""
        if "ranks" in case:
            case["share"], suffix = on_ranks(case.pop("ranks"))
        result = wave(**case["wave"]) if "wave" in case else run(**case)
        np.savez(Path(f"{index}{suffix}.npz"), **result)
