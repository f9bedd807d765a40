"""WarpX's radial field with its own deposit and with the KDE, beside a noise-free solve.

Run it with a Python that has WarpX.
"""

import argparse
import os
from pathlib import Path

import numpy as np
import pywarpx
from axikde_plugins import warpx
from pywarpx import picmi
from scipy.constants import c

from openpmd_axikde.plot.style import SIGNED_COLORMAP, new_figure, save_figure

SIGMA, SIZE, ELECTRONS = 1e-3, 5e-3, 1e8


def simulation(count, seed=1, cells=(64, 128), gamma=1.0):
    """A Gaussian bunch of `count` random macroparticles, or a noise-free one for None."""
    grid = picmi.CylindricalGrid(
        number_of_cells=list(cells),
        lower_bound=[0, -SIZE],
        upper_bound=[SIZE, SIZE],
        lower_boundary_conditions=["none", "dirichlet"],
        upper_boundary_conditions=["dirichlet", "dirichlet"],
        lower_boundary_conditions_particles=["none", "absorbing"],
        upper_boundary_conditions_particles=["absorbing", "absorbing"],
    )
    solver = picmi.ElectrostaticSolver(
        grid, required_precision=1e-8, warpx_relativistic=gamma > 1, warpx_self_fields_verbosity=0
    )
    sim = picmi.Simulation(
        solver=solver,
        time_step_size=1e-13,
        particle_shape="linear",
        verbose=0,
        warpx_use_filter=False,
        warpx_random_seed=seed,
        warpx_used_inputs_file=os.devnull,
    )
    velocity = [0, 0, c * np.sqrt(gamma**2 - 1)]
    if count:
        bunch = picmi.GaussianBunchDistribution(ELECTRONS, [SIGMA] * 3, centroid_velocity=velocity)
        layout = picmi.PseudoRandomLayout(n_macroparticles=count)
    else:
        peak = ELECTRONS / (2 * np.pi * SIGMA**2) ** 1.5
        density = f"{peak} * exp(-(x*x + y*y + z*z) / {2 * SIGMA**2})"
        bunch = picmi.AnalyticDistribution(density, directed_velocity=velocity)
        layout = picmi.GriddedLayout([16, 1, 2], grid)
    electrons = picmi.Species(
        "electron", "electrons", initial_distribution=bunch, warpx_self_fields_verbosity=0
    )
    sim.add_species(electrons, layout)
    pywarpx.amrex.verbose = pywarpx.warpx.get_bucket("tiny_profiler").enabled = 0
    return sim


def radial_field(count, seed=1, hooked=False):
    sim = simulation(count, seed)
    if hooked:
        warpx.install(sim)  # the one line
    sim.step(1)
    field = sim.fields.get("Efield_fp", dir="r", level=0)[...]
    sim.finalize()
    return field


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="two seeds instead of ten")
    parser.add_argument("--particles", type=int, default=5000)
    parser.add_argument("-o", "--output", type=Path, default="out", help="folder for the picture")
    options = parser.parse_args()

    exact = radial_field(None)
    seeds = range(1, 3 if options.quick else 11)
    fields = {
        name: np.array([radial_field(options.particles, seed, hooked) for seed in seeds])
        for name, hooked in (("WarpX's deposit", False), ("axikde", True))
    }

    peak, edge = np.abs(exact).max(), SIZE * 1e3
    figure = new_figure(12, 3.6)
    *maps, line = figure.subplots(1, 3)
    z = np.linspace(-edge, edge, exact.shape[1])
    print(
        "\n| RMS error of Er, % of its peak | three rows at the axis | whole mesh |\n|---|---|---|"
    )
    for axes, (name, field) in zip(maps, fields.items(), strict=True):
        error = 100 * (field - exact) / peak
        axis, overall = (np.sqrt(np.mean(part**2)) for part in (error[:, :3], error))
        print(f"| {name} | {axis:.2f} | {overall:.2f} |")
        colours = {"cmap": SIGNED_COLORMAP, "vmin": -20, "vmax": 20, "aspect": "auto"}
        image = axes.imshow(error[0], origin="lower", extent=(-edge, edge, 0, edge), **colours)
        axes.set(title=name, xlabel="z (mm)", ylabel="r (mm)")
        line.plot(z, field[0, 2] / 1e3, label=name)
    figure.colorbar(image, ax=maps, label="error of Er (% of its peak)")
    line.plot(z, exact[2] / 1e3, "k--", linewidth=1, label="noise-free")
    line.set(title="Third row from the axis", xlabel="z (mm)", ylabel="Er (kV/m)")
    figure.legend(loc="outside lower right", ncols=3)
    figure.suptitle(f"WarpX RZ, {options.particles} macroparticles")
    save_figure(figure, options.output / "warpx_hook.png")
    print(f"\nWrote {options.output / 'warpx_hook.png'}")


if __name__ == "__main__":
    main()
