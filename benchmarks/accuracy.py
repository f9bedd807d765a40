"""How much lower the errors of the default deposit are than those of CIC or filtered CIC."""

import argparse
from itertools import product

import beams
import numpy as np
from timing import print_table, published

import openpmd_axikde as ak

MESHES = {"coarse": beams.mesh(33, 65), "fine": beams.mesh(129, 257)}
ERRORS = ["density", "axis", "field"]


def squared_errors(rho, exact, solve):
    """Of the density, of the two rows at the axis, and of the field that the beam feels."""
    error, volumes = rho - exact, solve.grid.volumes
    fields = solve(error)
    felt = (fields.Er**2 + fields.Ez**2) * exact * volumes
    return np.array([(error**2 * volumes).sum(), (error[:2] ** 2).sum(), felt.sum()])


def gains(shape, start, counts, seeds, meshes=MESHES, bandwidths=("auto",)):
    """{(mesh, count): the better baseline's three RMS errors over those of each bandwidth}."""
    totals = dict.fromkeys(product(meshes, counts), 0.0)
    settings = [("cic",), ("cic-filtered",), *(("axikde", each) for each in bandwidths)]
    for seed in seeds:
        particles = np.array(beams.sample(shape, max(counts), seed, start))
        for name, count in totals:
            grid = meshes[name]
            exact, solve = beams.cell_averages(shape, grid), ak.FieldSolver(grid)
            rhos = (ak.Depositor(grid, *s)(*particles[:, :count], 1 / count) for s in settings)
            totals[name, count] += np.array([squared_errors(rho, exact, solve) for rho in rhos])
    floor = 1e-30  # on the axis of a hollow beam, every scheme may be exact
    return {
        key: np.sqrt((total[:2].min(axis=0) + floor) / (total[2:] + floor)).squeeze()
        for key, total in totals.items()
    }


def three(values):
    return " / ".join(f"{value:.{1 if value > 3 else 2}f}" for value in values)


def typical(shapes, seeds):
    """The geometric mean of the gains of "auto" and of "snapshot", on the fine mesh."""
    fine, both = {"fine": MESHES["fine"]}, ("auto", "snapshot")
    results = [gains(s, "random", [10**4, 10**5], seeds, fine, both).values() for s in shapes]
    return map(three, np.exp(np.log([each for result in results for each in result]).mean(axis=0)))


def losses(shapes, starts, seeds):
    """How many cases of "auto" are over 1.1 times the baseline, and its worst three errors."""
    counts = [10**3, 10**4, 10**5]
    cases = [gains(shape, start, counts, seeds) for shape, start in product(shapes, starts)]
    ratios = 1 / np.array([each for case in cases for each in case.values()])
    return f"{np.sum(ratios.max(axis=1) > 1.1)} of {len(ratios)}", three(ratios.max(axis=0))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=6)
    count = parser.parse_args().seeds
    seeds = range(100, 100 + count)
    groups = {
        "5 smooth, used in the design": beams.SMOOTH,
        "7 rough, used in the design": beams.ROUGH,
        "12 smooth, unseen": range(-5000, -5012, -1),
        "24 harsh, unseen": range(5000, 5024),
    }
    with published("deposit-accuracy"):
        print(
            "## Accuracy of the deposit\n\n`python benchmarks/accuracy.py`: rms errors against "
            f"exact cell averages, over {count} seeds, as density / axis / field. A gain is the "
            "error of the better of `cic` and `cic-filtered` over ours, for 10⁴ and 10⁵ random "
            "particles on 129 × 257 points. The losses of `auto` also cover 10³ particles, "
            "33 × 65 points and Halton starts. Harsh beams have parts thinner than a cell."
        )
        header = ["beams", "gain of auto", "of snapshot", "cases over 1.1×", "worst errors"]
        rows = (
            [name, *typical(shapes, seeds), *losses(shapes, ["random", "Halton"], seeds)]
            for name, shapes in groups.items()
        )
        print_table(header, rows)


if __name__ == "__main__":
    main()
