"""The error of four whole simulations against CPU time, for the default deposit and for CIC.

python benchmarks/simulations.py [--quick] [--impact-t PATH/ImpactTexe]

It takes about eight minutes on one thread. `impact_t_gun.py` says where to get IMPACT-T.
"""

import argparse
import itertools
import time
from collections.abc import Callable
from contextlib import nullcontext
from typing import NamedTuple

import impact_t_gun
import numpy as np
import simulated_beams as beams
from matplotlib.ticker import LogLocator
from timing import FIGURES, print_table, published, threads

from openpmd_axikde.plot.style import new_figure, save_figure

SCHEMES = "axikde", "cic", "cic-filtered"
STARTS = {"random": False, "quiet": True}


class Case(NamedTuple):
    run: Callable
    counts: tuple[int, ...]
    shapes: tuple[tuple[int, int], ...]
    target: float  # the relative error to be reached


CASES = {
    "Plasma wave: frequency": Case(
        beams.plasma_wave, (4096, 16384, 65536), ((9, 33), (17, 65), (33, 129)), 0.015
    ),
    "Modulated beam: frequency": Case(
        beams.modulated_beam, (4096, 16384, 65536), ((17, 65), (33, 129), (65, 257)), 0.02
    ),
    "Photogun: emittance": Case(
        beams.photogun, (500, 2000, 8000), ((9, 17), (17, 33), (33, 65)), 0.015
    ),
    "Halo: emittance growth": Case(
        beams.halo, (1000, 4000, 16000), ((17, 33), (33, 65), (65, 129)), 0.02
    ),
}


def measure(case, scheme, quiet, seeds):
    """The CPU time in s and the rms error of each particle count and mesh, (runs, 2)."""
    case.run(scheme, 100, case.shapes[0])  # compiles
    runs = []
    for count, shape in itertools.product(case.counts, case.shapes):
        errors, seconds = [], []
        for seed in seeds:
            start = time.process_time()
            errors.append(case.run(scheme, count, shape, quiet, seed).error)
            seconds.append(time.process_time() - start)
        runs.append((min(seconds), np.sqrt(np.mean(np.square(errors)))))
    return np.array(runs)


def front(runs):
    """The runs that no quicker one beats, in the order of their times."""
    runs = runs[np.argsort(runs[:, 0])]
    return runs[runs[:, 1] == np.minimum.accumulate(runs[:, 1])]


def summary(runs, target):
    """The time that the target takes, interpolated along the front, and the least error."""
    seconds, errors = front(runs)[::-1].T
    if errors[0] > target:
        return f"not reached ({errors[0]:.1%})"
    needed = np.exp(np.interp(np.log(target), np.log(errors), np.log(seconds)))
    return f"{needed:.2f} s ({errors[0]:.1%})"


def draw(results):
    figure = new_figure(12, 5.5)
    panels = figure.subplots(len(STARTS), len(CASES), sharex="col", sharey="col").T.flat
    for axes, (name, start) in zip(panels, itertools.product(CASES, STARTS), strict=True):
        for scheme in SCHEMES:
            seconds, errors = front(results[name, start, scheme]).T
            axes.loglog(seconds, 100 * errors, "o-", markersize=4, label=scheme)
        axes.axhline(100 * CASES[name].target, color="grey", linewidth=0.5)
        axes.set(title=f"{name}\n{start} start")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            axis.set_major_formatter("{x:g}")
        axes.tick_params(which="minor", labelbottom=False, labelleft=False)
    figure.supxlabel("CPU time (s)")
    figure.supylabel("rms error (%)")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=3)
    save_figure(figure, FIGURES.parent / "images/simulations.png")


def report(results, seeds):
    print(
        "## Whole simulations\n\n"
        "`python benchmarks/simulations.py` runs each case with three particle counts on three "
        f"meshes, on one thread, and takes the rms error over {len(seeds)} seeds. A cell gives the "
        "CPU time in which a scheme reaches the target on its own best mesh and, in brackets, the "
        "least error of its nine runs. With so few seeds the times are good to about a factor of "
        "two.\n\n![The error against CPU time](images/simulations.png)"
    )
    print_table(
        ["Simulation", "Target", "Start", *(f"`{scheme}`" for scheme in SCHEMES)],
        (
            [name, f"{case.target:.1%}", start]
            + [summary(results[name, start, scheme], case.target) for scheme in SCHEMES]
            for (name, case), start in itertools.product(CASES.items(), STARTS)
        ),
    )


def heating(seeds):
    hold = beams.example("tracking_loop").hold

    def cell(scheme, count, cells):
        start = time.process_time()
        growth = np.mean([hold(scheme, count, seed, cells, 100)[0] for seed in seeds])
        return f"{growth:.1%} in {(time.process_time() - start) / len(seeds):.1f} s"

    print(
        "\nThe spurious emittance growth of the matched bunch in `examples/tracking_loop.py` over "
        "100 plasma periods, from a random start:"
    )
    print_table(
        ["Particles", "Mesh", *(f"`{scheme}`" for scheme in SCHEMES)],
        (
            [f"{count:,}", f"{cells + 1} × {2 * cells + 1}"]
            + [cell(scheme, count, cells) for scheme in SCHEMES]
            for count, cells in itertools.product((1000, 4000), (32, 64))
        ),
    )


def beside_impact_t(program):
    def ours(scheme, count, shape):
        start = time.process_time()
        outcome = beams.photogun(scheme, count, shape)
        return outcome.extra, outcome.value, time.process_time() - start

    runs = [
        ("`axikde`", 2000, "33 × 65", ours("axikde", 2000, (33, 65))),
        ("`cic`", 100_000, "129 × 257", ours("cic", 100_000, (129, 257))),
    ] + [
        ("IMPACT-T", count, f"{cells}³", impact_t_gun.track(program, count, cells))
        for count, cells in ((2000, 16), (32_000, 16), (32_000, 32))
    ]
    print("\nThe gun beside IMPACT-T 3.1, which solves in three dimensions, from quiet starts:")
    print_table(
        ["Code", "Particles", "Mesh", "rms size, mm", "Emittance, µm", "CPU time, s"],
        (
            [code, f"{count:,}", mesh, 1e3 * size, 1e6 * emittance, seconds]
            for code, count, mesh, (size, emittance, seconds) in runs
        ),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="one seed, and publish nothing")
    parser.add_argument("--impact-t", help="the path of ImpactTexe")
    options = parser.parse_args()
    seeds = range(1 if options.quick else 4)
    with threads(1), nullcontext() if options.quick else published("simulations"):
        results = {
            (name, start, scheme): measure(CASES[name], scheme, STARTS[start], seeds)
            for name, start, scheme in itertools.product(CASES, STARTS, SCHEMES)
        }
        report(results, seeds)
        heating(seeds)
        if not options.quick:
            draw(results)
        if options.impact_t:
            beside_impact_t(options.impact_t)


if __name__ == "__main__":
    main()
