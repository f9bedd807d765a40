"""Reconstruct a 4D beam from screen images, by tracking through a Cheetah lattice.

Needs Cheetah: pip install cheetah-accelerator
"""

import argparse
from pathlib import Path

import cheetah
import numpy as np
import torch

import openpmd_axikde as ak
from openpmd_axikde.plot.style import DENSITY_COLORMAP, new_figure, save_figure
from openpmd_axikde.tomography import twiss

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("-o", "--output", type=Path, default=Path("out"), help="folder for the picture")
parser.add_argument("--quick", action="store_true", help="train for fewer steps")
options = parser.parse_args()

torch.set_default_dtype(torch.float64)  # maps are called with double precision
ENERGY = torch.tensor(100e6)  # eV


def lattice(k1):
    """A quadrupole of strength k1 in 1/m², a sextupole and a screen, as a map on 4D points."""
    segment = cheetah.Segment(
        [
            cheetah.Quadrupole(length=torch.tensor(0.1), k1=torch.tensor(k1)),
            cheetah.Drift(length=torch.tensor(0.5)),
            cheetah.Sextupole(length=torch.tensor(0.1), k2=torch.tensor(600.0)),
            cheetah.Drift(length=torch.tensor(1.0)),
        ]
    )

    def track(points):
        # Cheetah's particles are (x, px, y, py, τ, δ, 1).
        rest = torch.tensor([0.0, 0.0, 1.0]).expand(len(points), 3)
        beam = cheetah.ParticleBeam(torch.cat([points, rest], dim=1), energy=ENERGY)
        return segment.track(beam).particles[:, :4]

    return track


# The beam to be found is hollow, and it spins.
rng = np.random.default_rng(0)
angle = rng.uniform(0, 2 * np.pi, 200_000)
ring = np.c_[np.cos(angle), -0.3 * np.sin(angle), np.sin(angle), 0.3 * np.cos(angle)]
truth = 1e-3 * (ring + rng.normal(0, 0.25, ring.shape))

screens = []
for k1 in (-12.0, -5.0, 5.0, 12.0):
    track = lattice(k1)
    arrived = track(torch.tensor(truth)).numpy()[:, [0, 2]]
    edges = [size * np.linspace(-4.5, 4.5, 41) for size in arrived.std(axis=0)]
    image, _, _ = np.histogram2d(*arrived.T, edges)
    x, y = ((edge[1:] + edge[:-1]) / 2 for edge in edges)
    screens.append(ak.Screen(x, y, image, track, dimension=4, name=f"k1 = {k1} /m²"))

result = ak.reconstruct(screens, steps=80 if options.quick else None)
for plane in "xy":
    found, true = result.twiss(plane), twiss(np.cov(truth.T), plane)
    print(f"emittance in {plane}: found {found.emittance:.4g} m, true {true.emittance:.4g} m")

labels = ("x (mm)", "x′ (mrad)", "y (mm)", "y′ (mrad)")
figure = new_figure(10, 6)
beams = {"true": truth, "found": result.sample(len(truth))}
for row, (title, beam) in zip(figure.subplots(2, 3), beams.items(), strict=True):
    for axes, (i, j) in zip(row, ((0, 2), (0, 1), (0, 3)), strict=True):
        axes.hist2d(*(1e3 * beam[:, [i, j]].T), bins=60, range=[[-2, 2]] * 2, cmap=DENSITY_COLORMAP)
        axes.set(title=title, xlabel=labels[i], ylabel=labels[j])
save_figure(figure, options.output / "cheetah_tomography.png")
print(f"wrote {options.output / 'cheetah_tomography.png'}")
