"""The same 20,000 particles, deposited by cloud in cell and by the KDE for pictures."""

import argparse
from pathlib import Path

import numpy as np

import openpmd_axikde as ak
from openpmd_axikde.plot.style import DENSITY_COLORMAP, new_figure, save_figure

MM = 1e-3
# Charge (C), centre, rms radius and rms length (m) of a driver and a witness bunch.
BUNCHES = [(80e-12, 1.2 * MM, 1.0 * MM, 1.1 * MM), (20e-12, -2.4 * MM, 0.6 * MM, 0.6 * MM)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default=Path("out"))
    parser.add_argument("--quick", action="store_true", help="fewer particles")
    options = parser.parse_args()

    q = 100e-12 / (2_000 if options.quick else 20_000)
    random = np.random.default_rng(0)
    grid = ak.Grid(r_max=5 * MM, z_min=-7 * MM, z_max=7 * MM, nr=129, nz=257)
    parts, on_axis = [], 0
    for charge, centre, radius, length in BUNCHES:
        parts.append(
            random.normal([0, 0, centre], [radius, radius, length], (round(charge / q), 3))
        )
        peak = charge / ((2 * np.pi) ** 1.5 * radius**2 * length)
        on_axis += peak * np.exp(-0.5 * ((grid.z - centre) / length) ** 2)
    x, y, z = np.vstack(parts).T

    figure = new_figure(11, 2.6)
    *maps, line = figure.subplots(1, 3)
    top = 1.15e3 * on_axis.max()
    for axes, scheme, colour in zip(maps, ["cic", "axikde"], ["0.75", "C3"], strict=True):
        rho = 1e3 * ak.deposit(x, y, z, q, grid, scheme=scheme, bandwidth="snapshot")
        mirrored = np.vstack([rho[:0:-1], rho])
        image = axes.imshow(mirrored, DENSITY_COLORMAP, vmin=0, vmax=top, extent=(-7, 7, -5, 5))
        axes.set(title=scheme, xlabel="z (mm)", ylabel="r (mm)", xlim=(-5, 5), ylim=(-3.3, 3.3))
        line.plot(grid.z / MM, rho[0], color=colour, label=scheme)
        error = np.linalg.norm(rho[0] / 1e3 - on_axis) / np.linalg.norm(on_axis)
        print(f"{scheme}: the rms error on the axis is {100 * error:.0f}%")
    figure.colorbar(image, ax=maps, label="ρ (mC/m³)", shrink=0.8)
    line.plot(grid.z / MM, 1e3 * on_axis, "k--", linewidth=1, label="exact")
    line.set(title="on the axis", xlabel="z (mm)", xlim=(-5, 5), ylim=(0, 2 * top))
    line.legend(loc="upper right")
    save_figure(figure, options.output / "cic_and_kde.png")
    print(f"Wrote {options.output / 'cic_and_kde.png'}")


if __name__ == "__main__":
    main()
