"""The time of a Wake-T wakefield calculation with and without the hook, on one thread."""

import runpy
from pathlib import Path

import numpy as np
from axikde_plugins import wake_t
from timing import best_times, print_table, published, threads
from wake_t import PlasmaStage

example = runpy.run_path(str(Path(__file__).parents[1] / "examples/wake_t_hook.py"))


def row(count, adaptive):
    bunch = example["driver"](np.random.default_rng(0).normal(size=(3, count)))
    density, mesh = example["PLASMA_DENSITY"], example["MESH"]
    stage = PlasmaStage(1e-6, density, "quasistatic_2d", use_adaptive_grids=adaptive, **mesh)
    stage.track(bunch, show_progress_bar=False)

    def solve():
        stage.wakefield.update([bunch])

    times = [np.inf, np.inf]
    for _ in range(3):
        times[0] = min(times[0], best_times({"": solve}, 2)[""])
        with wake_t.install():
            times[1] = min(times[1], best_times({"": solve}, 2)[""])
    grid = "adaptive" if adaptive else "base"
    return [f"{count:,}", grid, times[0] * 1e3, times[1] * 1e3, times[0] / times[1]]


if __name__ == "__main__":
    with threads(1), published("wake-t"):
        print(
            "## A step of Wake-T\n\n`python benchmarks/wake_t_step.py`: one wakefield calculation "
            "on 160 × 200 cells, on one thread, beside Wake-T's default cubic shapes."
        )
        rows = (row(*case) for case in [(10**6, False), (10**6, True), (10**4, False)])
        print_table(["particles", "grid", "native, ms", "hooked, ms", "speed-up"], rows)
