"""The time of a WarpX step with and without the hook, on one thread. Needs WarpX's Python."""

import runpy
import time
import warnings
from pathlib import Path

import pywarpx
from axikde_plugins import warpx
from timing import print_table, published, threads

simulation = runpy.run_path(str(Path(__file__).parents[1] / "examples/warpx_hook.py"))["simulation"]


def step_times(count, cells, gamma, rounds=4, steps=4):
    """The shortest mean step in seconds, native and hooked; they take turns in one simulation."""
    sim = simulation(count, cells=cells, gamma=gamma)
    sim.time_step_size = 1e-11 if gamma == 1 else 1e-13  # so that the charge moves, but stays
    pywarpx.amrex.omp_threads = 1
    times = {}
    # The callback times whole steps, and leaves out the extra half push at each end of sim.step.
    stamps = []
    sim.step(1)
    pywarpx.callbacks.installcallback("afterstep", lambda: stamps.append(time.perf_counter()))
    for hooked in [False, True] * rounds:
        hook = warpx.install(sim) if hooked else None
        sim.step(steps + 2)
        times[hooked] = min(times.get(hooked, 1e9), (stamps[-2] - stamps[-2 - steps]) / steps)
        if hook:
            hook.uninstall()
    sim.finalize()
    return times[False], times[True]


def main():
    rows = []
    for count, cells, gamma in [
        (10**6, (64, 128), 1),
        (10**4, (64, 128), 1),
        (10**4, (64, 128), 3),
    ]:
        native, hooked = step_times(count, cells, gamma)
        solver = "relativistic" if gamma > 1 else "lab frame"
        mesh = "{} × {}".format(*cells)
        rows.append([solver, f"{count:,}", mesh, native * 1e3, hooked * 1e3, native / hooked])
    with published("warpx"):
        print(
            "## A step of WarpX\n\n`python benchmarks/warpx_step.py`, in WarpX's Python: a whole "
            "step on one thread, with linear shapes. The two deposits take turns in one run."
        )
        print_table(["solver", "particles", "cells", "native, ms", "hooked, ms", "speed-up"], rows)


if __name__ == "__main__":
    with threads(1), warnings.catch_warnings(action="ignore"):  # about installing after the start
        main()
