"""Carry a beam made from wire scans down a pipe in WarpX RZ, with and without the hook.

Run it with a Python that has WarpX. Without a beam file it first makes one from the shipped scan;
the `axikde` command on the PATH then needs the tomography extra.
"""

import argparse
import os
import subprocess
from pathlib import Path

import numpy as np
import pywarpx
from axikde_plugins import warpx
from pywarpx import picmi
from scipy.constants import c

import openpmd_axikde as ak
from openpmd_axikde.plot.style import SIGNED_COLORMAP, new_figure, save_figure

SCAN = Path(__file__).with_name("scan") / "scan.toml"
PIPE_RADIUS, CELLS = 0.015, (96, 64)


def simulation(path, beam, half, step):
    """A window of length 2·`half` that follows the beam in the file by `step` at a time, in m."""
    momentum = np.average(beam.pz, weights=beam.weight)
    speed = c * momentum / np.hypot(momentum, beam.mass * c)
    centre = beam.z.mean()
    grid = picmi.CylindricalGrid(
        number_of_cells=list(CELLS),
        lower_bound=[0, centre - half],
        upper_bound=[PIPE_RADIUS, centre + half],
        lower_boundary_conditions=["none", "dirichlet"],
        upper_boundary_conditions=["dirichlet", "dirichlet"],
        lower_boundary_conditions_particles=["none", "absorbing"],
        upper_boundary_conditions_particles=["absorbing", "absorbing"],
        moving_window_velocity=[0, speed],
    )
    sim = picmi.Simulation(
        solver=picmi.ElectrostaticSolver(grid, warpx_relativistic=True),
        time_step_size=step / speed,
        particle_shape="linear",
        verbose=0,
        warpx_use_filter=False,
        warpx_used_inputs_file=os.devnull,
    )
    species = picmi.Species(
        name="beam",
        charge=beam.charge,
        mass=beam.mass,
        initial_distribution=picmi.FromFileDistribution(str(path)),
        warpx_self_fields_required_precision=1e-7,
        warpx_self_fields_verbosity=0,
    )
    sim.add_species(species, layout=None)
    pywarpx.amrex.verbose = pywarpx.warpx.get_bucket("tiny_profiler").enabled = 0
    return sim


def track(sim, steps):
    """The rms size in x and y together, m, after each step, and the last Er in V/m."""
    sizes = []

    def measure():
        r = np.concatenate([tile["r"] for tile in sim.particles.get("beam").iterator(level=0)])
        sizes.append(np.sqrt(np.mean(r**2) / 2))

    pywarpx.callbacks.installcallback("afterstep", measure)
    sim.step(steps)
    field = sim.fields.get("Efield_fp", dir="r", level=0)[...]
    sim.finalize()
    return np.array(sizes), field


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("beam", nargs="?", type=Path, help="a file from axikde reconstruct")
    parser.add_argument("--quick", action="store_true", help="track for 3 cm instead of 50")
    parser.add_argument("-o", "--output", type=Path, default="out", help="folder for the results")
    options = parser.parse_args()
    path = options.beam or options.output / "scan_beam/beam.h5"
    if not options.beam:
        subprocess.run(["axikde", "reconstruct", SCAN, "-o", path], check=True)

    beam = ak.read_beam(path)
    half = 8 * beam.z.std()
    step = 1.5 * 2 * half / CELLS[1]  # WarpX moves its window by two cells a step at most
    distance = np.arange(step, 0.03 if options.quick else 0.5, step)
    results = {"WarpX's deposit": track(simulation(path, beam, half, step), len(distance))}
    sim = simulation(path, beam, half, step)
    warpx.install(sim)
    results["axikde"] = track(sim, len(distance))

    figure = new_figure(12, 3.6)
    *maps, line = figure.subplots(1, 3)
    peak = np.abs(results["axikde"][1]).max() / 1e3
    colours = {"cmap": SIGNED_COLORMAP, "vmin": -peak, "vmax": peak, "aspect": "auto"}
    extent = 1e3 * np.array([-half, half, 0, PIPE_RADIUS])
    for axes, style, (name, (sizes, field)) in zip(maps, ["-", "--"], results.items(), strict=True):
        print(f"{name}: the rms size is {1e3 * sizes[-1]:.4f} mm after {distance[-1]:.2f} m")
        image = axes.imshow(field / 1e3, origin="lower", extent=extent, **colours)
        axes.set(title=name, xlabel="z in the window (mm)", ylabel="r (mm)")
        line.plot(distance, 1e3 * sizes, style, label=name)
    figure.colorbar(image, ax=maps, label="last Er (kV/m)")
    position, slope = np.r_[beam.x, beam.y], np.r_[beam.px / beam.pz, beam.py / beam.pz]
    free = [np.sqrt(np.mean((position + s * slope) ** 2)) for s in distance]
    line.plot(distance, 1e3 * np.array(free), "k:", label="no space charge")
    line.set(xlabel="distance (m)", ylabel="rms size (mm)")
    line.legend()
    save_figure(figure, options.output / "warpx_from_scan.png")
    print(f"Wrote {options.output / 'warpx_from_scan.png'}")


if __name__ == "__main__":
    main()
