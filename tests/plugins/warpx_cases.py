"""Runs under WarpX's interpreter: `python warpx_cases.py CASES` writes case N to N.npz.

CASES is a JSON list of the arguments of `run`.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pywarpx
from axikde_plugins import warpx
from pywarpx import callbacks, picmi
from scipy.constants import c

SIGMA, SIZE = 1e-3, 5e-3


def bunch(name, kind, count, gamma, shift, spread, seed, **options):
    """A Gaussian with unequal weights that depend on the momentum, to tell averages apart."""
    random = np.random.default_rng(seed)
    x, y, z = spread * SIGMA * random.normal(size=(3, count))
    ux, uy, uz = 0.01 * c * random.normal(size=(3, count))
    weight = 1e8 / count * (1 + 0.5 * (uz > 0))
    particles = picmi.ParticleListDistribution(
        x=x, y=y, z=z + shift, ux=ux, uy=uy, uz=uz + c * np.sqrt(gamma**2 - 1), weight=weight
    )
    return picmi.Species(
        name=name,
        particle_type=kind,
        initial_distribution=particles,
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
    sim.add_species(bunch("electrons", "electron", 3000, gamma, 0, spread, 1), layout=None)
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


def run(hook=None, steps=3, inputs=None, late=False, undo=False, **options):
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
        [[tile[name] for name in ("r", "z", "uz", "w", "first_z")] for tile in tiles]
    )
    sim.finalize()
    if installed:
        result["counts"] = [report.count for report in installed.reports.values()]
        result["solves"] = installed.solves
    return result | {"seen": seen}


if __name__ == "__main__":
    cases, sys.argv[1:] = json.loads(sys.argv[1]), []  # WarpX reads the command line too
    for index, case in enumerate(cases):
        np.savez(Path(f"{index}.npz"), **run(**case))
