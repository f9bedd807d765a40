"""Figures 1 to 6 of "Kernel Density Estimators for Axisymmetric Particle Beams".

Figure 6 also shows the "auto" bandwidth. Units are those of the paper: the rms size is one.
"""

import argparse
from pathlib import Path

import numpy as np

import openpmd_axikde as ak
from openpmd_axikde.plot.style import DENSITY_COLORMAP, new_figure, save_figure

R, RP = np.linspace(0, 3, 64), np.linspace(-1.5, 1.5, 64)
SPREAD = 0.2


def draw_mirrored(axes, values, r, rp, peak=None):
    """Draw a map and its image under (r, r′) → (−r, −r′)."""
    scale = {"cmap": DENSITY_COLORMAP, "vmin": 0, "vmax": peak or values.max()}
    axes.pcolormesh(-r, -rp, values.T, rasterized=True, **scale)
    return axes.pcolormesh(r, rp, values.T, rasterized=True, **scale)


def shear_over_radius(r):
    return 0.6 - 0.1 * r**2


def sheared_beam(count, rng):
    x, y, xp, yp = rng.normal(size=(4, count))
    slope = shear_over_radius(np.hypot(x, y))
    return {"x": x, "y": y, "xp": SPREAD * xp + slope * x, "yp": SPREAD * yp + slope * y}


def radial_truth(r):
    return np.exp(-(r**2) / 2) / (2 * np.pi)


def phase_space_truth(r, rp):
    offset = (rp - (r * shear_over_radius(r))[:, None]) / SPREAD
    return radial_truth(r)[:, None] * np.exp(-(offset**2) / 2) / (np.sqrt(2 * np.pi) * SPREAD)


def phase_space_estimates(beam, r, rp):
    return {
        "1/r histogram": ak.histogram_density(beam, r=r, rp=rp),
        "KDE, Scott's rule": ak.phase_space_density(**beam, r=r, rp=rp, bandwidth="scott"),
        "KDE, auto": ak.phase_space_density(**beam, r=r, rp=rp),
    }


def radial_figure(r, curves):
    figure = new_figure(6.4, 4)
    axes = figure.add_subplot(xlabel="r", ylabel="density", xmargin=0)
    for label, values in (curves | {"exact": radial_truth(r)}).items():
        style = "k--" if label == "exact" else "-"
        axes.plot(np.r_[-r[::-1], r], np.r_[values[::-1], values], style, label=label)
    axes.legend(loc="upper right", fontsize="small")
    return figure


def figure_1(beam):
    """The radii thin out at the axis, and weighting them by 1/r makes it noisy."""
    r, width = np.linspace(0, 4, 800, endpoint=False), 0.05
    counts = np.histogram(np.hypot(beam["x"], beam["y"]), 80, (0, 4), density=True)[0]
    weighted = ak.histogram_density(beam, r=r, bin_widths=[width])
    plain = np.repeat(counts, 10) / (2 * np.pi)
    return radial_figure(r, {"histogram of r, over 2π": plain, "1/r histogram": weighted})


def figure_2(beam):
    """The sheared beam by each estimator."""
    r, rp = np.linspace(0, 3, 160), np.linspace(-1.5, 1.5, 200)
    maps = phase_space_estimates(beam, r, rp) | {"exact": phase_space_truth(r, rp)}
    figure = new_figure(9, 6.4)
    panels = figure.subplots(2, 2, sharex=True, sharey=True)
    for axes, (label, values) in zip(panels.flat, maps.items(), strict=True):
        image = draw_mirrored(axes, values, r, rp, peak=1.15 * maps["exact"].max())
        axes.set(title=label, xlabel="r", ylabel="r′")
        axes.label_outer()
    figure.colorbar(image, ax=panels, label="density")
    return figure


def figure_3():
    """The radial kernel, and its asymptote along the diagonal."""
    figure, r = new_figure(9.5, 4), np.linspace(0.02, 5, 250)
    left, right = figure.subplots(1, 2)
    image = left.pcolormesh(r, r, ak.radial_kernel(r, r[:, None]), cmap=DENSITY_COLORMAP)
    figure.colorbar(image, ax=left, label="kernel")
    left.set(xlabel="r", ylabel="sample radius")
    right.plot(r, ak.radial_kernel(r, r), label="kernel (Eq. 5)")
    right.plot(r, 1 / ((2 * np.pi) ** 1.5 * r), "--", label="asymptote (Eq. 6)")
    right.set(xlabel="r = sample radius", ylim=(0, 0.25), xlim=(0, 5))
    right.legend()
    return figure


def figure_4(beam):
    """The radial KDE has no artefact at the axis."""
    r, x, y = np.linspace(0, 4, 800), beam["x"], beam["y"]
    curves = {
        "1/r histogram": ak.histogram_density(beam, r=r),
        "KDE, Scott's rule": ak.radial_density(x, y, r, bandwidth="scott"),
        "KDE, auto": ak.radial_density(x, y, r),
    }
    return radial_figure(r, curves)


def figure_5():
    """The (r, r′) kernel leaks through the axis, and angular velocity spreads it in r′."""
    figure, r, rp = new_figure(10, 6), np.linspace(0, 8, 80), np.linspace(-8, 8, 120)
    panels = figure.subplots(2, 3, sharex=True, sharey=True)
    for row, spin in zip(panels, (0, 2), strict=True):
        for axes, radius in zip(row, (4, 2, 0.7), strict=True):
            draw_mirrored(axes, ak.reduced_kernel(r[:, None], rp, radius, 2, spin), r, rp)
            axes.plot(radius, 2, "c+")
            axes.set(title=f"sample at r = {radius}, r′ = 2, θ′ = {spin}", xlabel="r", ylabel="r′")
            axes.title.set_size("medium")
            axes.label_outer()
    return figure


def figure_6(counts, repeats, rng):
    """The mean integrated square error, as a plain sum over 64 × 64 points."""
    truth, cell = phase_space_truth(R, RP), (R[1] - R[0]) * (RP[1] - RP[0])
    errors = {}
    for index, count in enumerate(counts):
        for _ in range(repeats):
            for label, values in phase_space_estimates(sheared_beam(count, rng), R, RP).items():
                error = ((values - truth) ** 2).sum() * cell / repeats
                errors.setdefault(label, np.zeros(len(counts)))[index] += error
    figure = new_figure(6.4, 4.4)
    axes = figure.add_subplot(xlabel="samples", ylabel="mean integrated square error")
    for label, values in errors.items():
        axes.loglog(counts, values, "o-", label=label)
        print(f"{label:18}", *(f"{value:9.2e}" for value in values))
    axes.legend()
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default=Path("out"))
    parser.add_argument("--quick", action="store_true", help="fewer samples for Figure 6")
    arguments = parser.parse_args()
    counts = [100, 1000, 10_000, 50_000] + [200_000, 1_000_000] * (not arguments.quick)

    rng = np.random.default_rng(0)
    small = sheared_beam(10_000, rng)
    figures = [figure_1(small), figure_2(sheared_beam(50_000, rng)), figure_3(), figure_4(small)]
    print(f"{'samples':18}", *(f"{count:9}" for count in counts))
    figures += [figure_5(), figure_6(counts, 4 if arguments.quick else 32, rng)]
    for number, figure in enumerate(figures, 1):
        save_figure(figure, arguments.output / f"paper_figure_{number}.png")
    print(f"Wrote paper_figure_1.png to paper_figure_6.png in {arguments.output}")


if __name__ == "__main__":
    main()
