"""Fit the weights in openpmd_axikde/deposition/gains.py, and print them.

The beams are random shapes that no benchmark or test uses. The loss is the mean logarithm of the
density, axis and field errors, with a steep penalty on any that is over that of the better CIC,
and on spikes where particles are few.
"""

import argparse

import beams
import numpy as np
from accuracy import MESHES, squared_errors
from scipy.optimize import least_squares

import openpmd_axikde as ak
from openpmd_axikde.deposition.adaptive import adaptive_density
from openpmd_axikde.deposition.gains import WEIGHTS, Weights
from openpmd_axikde.mesh.binning import bin_particles

SEEDS = 3
SMOOTH, QUIET = 6.0, 0.2  # how much gains count on these beams, against 1 on the others
PENALTY, HIGHEST_SPIKE = 200.0, 2.2


def cases(harsh, smooth):
    """Binned samples of one beam, its truth and baseline, its importance, and the setting."""
    random = np.random.default_rng(0)
    for shape in [*range(1000, 1000 + harsh), *range(-1000, -1000 - smooth, -1)]:
        for start in ["random", "random" if shape < 0 else random.choice(["Halton", "Sobol"])]:
            for mesh in ["fine"] if shape < 0 else ["coarse", "coarse", "fine"]:
                grid, count = MESHES[mesh], round(10 ** random.uniform(3.5 if shape < 0 else 3, 5))
                samples = [
                    beams.sample(shape, count, seed, start)
                    for seed in random.integers(2**31, size=SEEDS)
                ]
                truth = beams.cell_averages(shape, grid), ak.FieldSolver(grid)
                baselines = [
                    sum(squared_errors(ak.deposit(*p, 1 / count, grid, s), *truth) for p in samples)
                    for s in ("cic", "cic-filtered")
                ]
                binned = [bin_particles(*particles, 1 / count, grid) for particles in samples]
                linear = shape > 0 or random.random() < 0.5  # a loop must be safe on any beam
                importance = SMOOTH if shape < 0 else 1.0 if start == "random" else QUIET
                yield binned, truth, np.min(baselines, axis=0), importance, linear


def sparse_beams(count=60):
    """Uniform cylinders of unit density and 300 particles, which fill much of a fine mesh."""
    random = np.random.default_rng(1)
    for radius, length in random.uniform(2, 4.8, (count, 2)):
        r, z = random.random((2, 300))
        q = 2 * np.pi * radius**2 * length / 300
        yield bin_particles(radius * np.sqrt(r), None, length * (2 * z - 1), q, MESHES["fine"])


def log_ratios(weights, training):
    """ln(error / baseline), (cases, 3)."""
    ratios = []
    for binned, truth, baseline, _, linear in training:
        rhos = (adaptive_density(each, linear, Weights(*weights)).rho for each in binned)
        floor = np.array([0, (0.01 * truth[0].max()) ** 2, 0])  # a hollow beam's axis may be exact
        ratios.append(
            (sum(squared_errors(rho, *truth) for rho in rhos) + floor) / (baseline + floor)
        )
    return np.log(ratios) / 2


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--harsh", type=int, default=70, help="the number of harsh shapes")
    parser.add_argument("--smooth", type=int, default=30, help="the number of smooth shapes")
    parser.add_argument("--steps", type=int, default=8)
    options = parser.parse_args()
    training = list(cases(options.harsh, options.smooth))
    sparse = list(sparse_beams())
    importance = np.array([[case[3]] for case in training])

    def residuals(weights):
        ratios = log_ratios(weights, training)
        # About its starting value, the square of error / start has the gradient of its logarithm.
        errors = np.sqrt(importance) * np.exp(ratios - first)
        spikes = [adaptive_density(each, True, Weights(*weights)).rho.max() for each in sparse]
        excess = np.append(ratios - 0.02, np.log(spikes) - np.log(HIGHEST_SPIKE))
        return np.append(errors, np.sqrt(PENALTY) * np.maximum(excess, 0))

    first = log_ratios(WEIGHTS, training)
    fit = least_squares(
        lambda shifted: residuals(shifted - 10),  # so that each weight gets a step of about 0.01
        np.add(WEIGHTS, 10),
        diff_step=1e-3,
        x_scale=np.append(np.ones(len(WEIGHTS) - 1), 20),
        max_nfev=options.steps,
    )
    for name, ratios in (("before", first), ("after", log_ratios(fit.x - 10, training))):
        gains = np.exp(-ratios[importance[:, 0] > 1].mean(axis=0)), np.exp(-ratios.mean(axis=0))
        print(f"{name}: smooth gains {gains[0].round(2)}, all {gains[1].round(2)}", end=", ")
        print(f"{np.sum(ratios.max(axis=1) > np.log(1.1))} of {len(ratios)} cases over 1.1")
    print(Weights(*(fit.x - 10).round(3).tolist()))


if __name__ == "__main__":
    main()
