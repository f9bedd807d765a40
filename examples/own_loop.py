"""The Depositor in a loop with a field solver and a pusher of your own.

A long, cold proton bunch expands. Each slice feels only the charge inside it, by Gauss's law.
With several ranks: mpirun -n 2 python own_loop.py --mpi
"""

import argparse
from pathlib import Path

import numpy as np
from scipy.constants import e, epsilon_0, m_p
from scipy.integrate import cumulative_trapezoid
from scipy.ndimage import map_coordinates

import openpmd_axikde as ak
from openpmd_axikde.plot.style import DENSITY_COLORMAP, new_figure, save_figure

GRID = ak.Grid(r_max=6e-3, z_min=-0.25, z_max=0.25, nr=65, nz=129)
SIGMA_R, SIGMA_Z, CHARGE, DURATION = 1e-3, 5e-2, 1e-10, 4e-8


def field_over_radius(rho):
    """Your solver: Er / r in V/m², (nr, nz)."""
    r = GRID.r[:, None]
    enclosed = cumulative_trapezoid(rho * r, GRID.r, axis=0)
    return np.vstack([rho[0] / 2, enclosed / r[1:] ** 2]) / epsilon_0


def track(scheme, count, steps, comm=None):
    """The last density, C/m³, (nr, nz), and the report of its deposit."""
    normals = np.random.default_rng(0).normal(size=(3, count))
    if comm:
        normals = normals[:, comm.rank :: comm.size]
    position, z = SIGMA_R * normals[:2], SIGMA_Z * normals[2]
    velocity, dt = np.zeros_like(position), DURATION / steps

    deposit = ak.Depositor(GRID, scheme, comm=comm)  # once, before the loop
    rho = np.empty(GRID.shape)
    for _ in range(steps):
        deposit(*position, z, CHARGE / count, out=rho)  # every step, on every rank
        cells = np.hypot(*position) / GRID.dr, (z - GRID.z_min) / GRID.dz
        velocity += (
            dt * e / m_p * position * map_coordinates(field_over_radius(rho), cells, order=1)
        )
        position += dt * velocity
    return rho, deposit.report


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="fewer steps")
    parser.add_argument("--mpi", action="store_true", help="share the particles among MPI ranks")
    parser.add_argument("-o", "--output", type=Path, default="out", help="folder for the picture")
    options = parser.parse_args()
    comm = None
    if options.mpi:
        from mpi4py.MPI import COMM_WORLD as comm

    steps = 20 if options.quick else 200
    results = {scheme: track(scheme, 20_000, steps, comm) for scheme in ("cic", "axikde")}
    if comm and comm.rank:
        return

    figure = new_figure(9, 3.4)
    extent = 1e3 * np.array([GRID.z_min, GRID.z_max, 0, GRID.r_max])
    colours = {"cmap": DENSITY_COLORMAP, "vmin": 0, "vmax": 1.3e6 * results["axikde"][0].max()}
    for axes, (scheme, (rho, report)) in zip(figure.subplots(1, 2), results.items(), strict=True):
        print(
            f"{scheme}: {report.charge:.6g} C on the mesh, {report.outside_count} particles outside"
        )
        image = axes.imshow(1e6 * rho, origin="lower", extent=extent, aspect="auto", **colours)
        axes.set(title=scheme, xlabel="z (mm)", ylabel="r (mm)")
    figure.colorbar(image, label="charge density (µC/m³)")
    save_figure(figure, options.output / "own_loop.png")
    print(f"Wrote {options.output / 'own_loop.png'}")


if __name__ == "__main__":
    main()
