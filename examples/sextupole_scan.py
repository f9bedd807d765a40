"""Reconstruct a 2D beam through nonlinear optics: a sextupole, then a phase advance."""

import argparse
import math
from pathlib import Path

import numpy as np
import torch

import openpmd_axikde as ak
from openpmd_axikde.plot.style import DENSITY_COLORMAP, new_figure, save_figure

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("-o", "--output", type=Path, default=Path("out"), help="folder for the picture")
parser.add_argument("--quick", action="store_true", help="train for fewer steps")
options = parser.parse_args()

BETA = 1.0  # m, of the line behind the sextupole


def line(strength, phase):
    """A thin sextupole of integrated strength k₂L in 1/m², then `phase` radians to the wire."""

    def track(points):
        x, xp = points.T
        xp = xp - strength / 2 * x**2
        cos, sin = math.cos(phase), math.sin(phase)
        return torch.stack([cos * x + BETA * sin * xp, cos * xp - sin / BETA * x], dim=1)

    return track


# The beam to be found has three beamlets.
rng = np.random.default_rng(0)
centres = np.array([[1.2, 0.3], [-0.9, 0.9], [-0.3, -1.2]])
truth = 1e-3 * (rng.choice(centres, 500_000) + rng.normal(0, 0.45, (500_000, 2)))

edges = np.linspace(-6e-3, 6e-3, 81)
profiles = []
for strength in (-600, 0, 600):
    for phase in (0.5, 1.5, 2.5):
        track = line(strength, phase)
        counts, _ = np.histogram(track(torch.tensor(truth))[:, 0].numpy(), edges)
        name = f"k₂L = {strength} /m², {phase} rad"
        profiles.append(
            ak.Profile((edges[1:] + edges[:-1]) / 2, counts, track, dimension=2, name=name)
        )

result = ak.reconstruct(profiles, steps=250 if options.quick else None)
print(f"emittance: found {result.twiss().emittance:.4g} m,", end=" ")
print(f"true {np.sqrt(np.linalg.det(np.cov(truth.T))):.4g} m")

figure = new_figure(11, 3.4)
left, middle, right = figure.subplots(1, 3)
for axes, beam, title in ((left, truth, "true"), (middle, result.sample(len(truth)), "found")):
    axes.hist2d(*(1e3 * beam.T), bins=70, range=[[-3, 3]] * 2, cmap=DENSITY_COLORMAP)
    axes.set(title=title, xlabel="x (mm)", ylabel="x′ (mrad)")
for fit in result.fits[1::3]:
    (dots,) = right.plot(1e3 * fit.position, fit.signal, ".", label=fit.name)
    right.plot(1e3 * fit.position, fit.simulated, color=dots.get_color())
right.set(title="measured (dots) and fitted", xlabel="x (mm)", ylabel="counts")
right.set_ylim(0, 1.45 * right.get_ylim()[1])
right.legend(fontsize="small")
save_figure(figure, options.output / "sextupole_scan.png")
print(f"wrote {options.output / 'sextupole_scan.png'}")
