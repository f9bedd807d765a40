"""The focusing force in a Wake-T plasma wake, with its own deposit and with the KDE.

The first run waits about a minute while Wake-T compiles.
"""

import argparse
from pathlib import Path

import numpy as np
from axikde_plugins import wake_t
from scipy.constants import c, e
from scipy.stats import norm, qmc
from wake_t import ParticleBunch, PlasmaStage

from openpmd_axikde.plot.style import SIGNED_COLORMAP, new_figure, save_figure

SIGMA_R, SIGMA_Z, CHARGE, PLASMA_DENSITY = 10e-6, 10e-6, 20e-12, 1e23
MESH = {"r_max": 80e-6, "xi_min": -150e-6, "xi_max": 50e-6, "n_r": 160, "n_xi": 200}


def driver(normals):
    """A 1 GeV Gaussian bunch from standard normal numbers, (3, n)."""
    count = normals.shape[1]
    x, y, xi = normals * [[SIGMA_R], [SIGMA_R], [SIGMA_Z]]
    px, py, pz = np.outer([0.0, 0.0, 2000.0], np.ones(count))
    return ParticleBunch(np.full(count, CHARGE / e / count), x, y, xi, px, py, pz, name="driver")


def focusing(bunch):
    """Er − c·Bθ in V/m, (n_r, n_xi), as the bunch enters the plasma."""
    stage = PlasmaStage(1e-6, PLASMA_DENSITY, "quasistatic_2d", ppc=4, **MESH)
    stage.track(bunch, show_progress_bar=False)
    return (stage.wakefield.e_r - c * stage.wakefield.b_t)[2:-2, 2:-2].T


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="two seeds instead of ten")
    parser.add_argument("--particles", type=int, default=2000)
    parser.add_argument("-o", "--output", type=Path, default="out", help="folder for the picture")
    options = parser.parse_args()

    quiet = qmc.Sobol(3, seed=0).random_base2(19 if options.quick else 22)
    exact = focusing(driver(np.ascontiguousarray(norm.ppf(quiet + 2.0**-31).T)))
    samples = np.random.default_rng(0).normal(
        size=(2 if options.quick else 10, 3, options.particles)
    )
    forces = {"Wake-T's cubic deposit": np.array([focusing(driver(each)) for each in samples])}
    with wake_t.install():  # the one line
        forces["axikde"] = np.array([focusing(driver(each)) for each in samples])

    peak, core = np.abs(exact).max(), round(MESH["n_r"] * SIGMA_R / MESH["r_max"])
    extent = 1e6 * np.array([MESH["xi_min"], MESH["xi_max"], 0, MESH["r_max"]])
    figure = new_figure(12, 3.6)
    *maps, line = figure.subplots(1, 3)
    xi = np.linspace(*extent[:2], MESH["n_xi"])
    print(
        "| RMS error of Er − cBθ, % of its peak | three rows at the axis | r < σ |\n|---|---|---|"
    )
    for axes, (name, force) in zip(maps, forces.items(), strict=True):
        error = 100 * (force - exact) / peak
        axis, inside = (np.sqrt(np.mean(error[:, :rows] ** 2)) for rows in (3, core))
        print(f"| {name} | {axis:.2f} | {inside:.2f} |")
        colours = {"cmap": SIGNED_COLORMAP, "vmin": -15, "vmax": 15, "aspect": "auto"}
        image = axes.imshow(error[0], origin="lower", extent=extent, **colours)
        axes.set(title=name, xlabel="ξ (µm)", ylabel="r (µm)", ylim=(0, 40))
        line.plot(xi, force[0, 2] / 1e6, label=name)
    figure.colorbar(image, ax=maps, label="error of Er − cBθ (% of its peak)")
    line.plot(xi, exact[2] / 1e6, "k--", linewidth=1, label="noise-free")
    line.set(title="Third row from the axis", xlabel="ξ (µm)", ylabel="Er − cBθ (MV/m)")
    figure.legend(loc="outside lower right", ncols=3)
    figure.suptitle(f"Wake-T, a driver of {options.particles} macroparticles")
    save_figure(figure, options.output / "wake_t_hook.png")
    print(f"\nWrote {options.output / 'wake_t_hook.png'}")


if __name__ == "__main__":
    main()
