"""How much lower the errors of the default deposit are than those of CIC or filtered CIC."""

import argparse
from itertools import product

import beams
import numpy as np
from timing import print_table

import openpmd_axikde as ak

SCHEMES = ["cic", "cic-filtered", "axikde"]
MESHES = {"coarse": beams.mesh(33, 65), "fine": beams.mesh(129, 257)}
ERRORS = ["density", "axis", "field"]


def squared_errors(rho, exact, solve):
    """Of the density, of the two rows at the axis, and of the field that the beam feels."""
    error, volumes = rho - exact, solve.grid.volumes
    fields = solve(error)
    felt = (fields.Er**2 + fields.Ez**2) * exact * volumes
    return np.array([(error**2 * volumes).sum(), (error[:2] ** 2).sum(), felt.sum()])


def gains(shape, start, counts, seeds, meshes=MESHES):
    """{(mesh, count): the better baseline's three RMS errors over those of "axikde"}."""
    totals = dict.fromkeys(product(meshes, counts), 0.0)
    for seed in seeds:
        particles = np.array(beams.sample(shape, max(counts), seed, start))
        for name, count in totals:
            grid = meshes[name]
            exact, solve = beams.cell_averages(shape, grid), ak.FieldSolver(grid)
            rhos = (ak.deposit(*particles[:, :count], 1 / count, grid, s) for s in SCHEMES)
            totals[name, count] += np.array([squared_errors(rho, exact, solve) for rho in rhos])
    floor = 1e-30  # on the axis of a hollow beam, every scheme may be exact
    return {k: np.sqrt((t[:2].min(axis=0) + floor) / (t[2] + floor)) for k, t in totals.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--largest", type=int, default=6, help="log10 of the largest count")
    parser.add_argument("--random", type=int, default=0, help="this many random shapes instead")
    options = parser.parse_args()
    counts = [10**power for power in range(3, options.largest + 1)]
    seeds = range(100, 100 + options.seeds)
    shapes = range(5000, 5000 + options.random) or beams.SHAPES
    results = {
        (shape, start, *key): value
        for shape, start in product(shapes, ["random", "Halton", "Sobol"])
        for key, value in gains(shape, start, counts, seeds).items()
    }

    def typical(shapes):
        keys = product(shapes, ["random"], ["fine"], [n for n in counts if 10**4 <= n <= 10**5])
        return np.exp(np.mean([np.log(results[key]) for key in keys], axis=0))

    def worst(shape, starts):
        return np.min([v for k, v in results.items() if k[0] == shape and k[1] in starts], axis=0)

    def three(values):
        return " / ".join(f"{value:.{1 if value > 3 else 2}f}" for value in values)

    print("Gains in", " / ".join(ERRORS))
    rows = [
        [s, *map(three, (typical([s]), worst(s, ["random"]), worst(s, ["Halton", "Sobol"])))]
        for s in shapes
    ]
    name, group = ("all", shapes) if options.random else ("all smooth beams", beams.SMOOTH)
    rows.append([name, three(typical(group)), "", ""])
    print_table(["beam", "fine mesh, 1e4 to 1e5", "worst, random", "worst, quiet"], rows)
    losses = [[*key, three(value)] for key, value in results.items() if value.min() < 1 / 1.1]
    print(f"\nCases with an error over 1.1 times the baseline's: {len(losses)} of {len(results)}")
    print_table(["beam", "start", "mesh", "particles", "gains"], losses)


if __name__ == "__main__":
    main()
