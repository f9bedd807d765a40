"""Whole commands, start-up included, beside the scripts that a user would write instead.

python benchmarks/commands.py [--quick] [--folder KEEP_FILES_HERE] [--only WORD]

The full run writes 3 GB of scratch files. They are read from the page cache.
"""

import argparse
import compileall
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

import numpy as np
import openpmd_api
from scipy.constants import c, e, m_e
from timing import print_table, published

import openpmd_axikde
from openpmd_axikde.postprocess.workers import usable_cores

SCALAR = openpmd_api.Record_Component.SCALAR
AXIKDE = [sys.executable, "-m", "openpmd_axikde"]

# Memory is measured from a small parent, because a child inherits its parent's peak.
MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""
# What a user of openPMD-viewer and NumPy would write for each command.
VIEWER = """
import sys, numpy as np
from openpmd_viewer import OpenPMDTimeSeries
series = OpenPMDTimeSeries(sys.argv[1])
select = {"uz": [100, None]} if sys.argv[2:] else None
results = []
for label in series.iterations:
    def get(names):
        return series.get_particle(names.split(), iteration=label, select=select)
%s
np.save("out.npy", results)
"""
DEPOSIT = """
    x, y, z, w = get("x y z w")
    counts, r, z = np.histogram2d(np.hypot(x, y), z, (129, 257), weights=w)
    results.append(counts / np.outer(np.pi * np.diff(r * r), np.diff(z)))
"""
MOMENTS = """
    x, y, z, ux, uy, uz, w = get("x y z ux uy uz w")
    gamma = np.sqrt(1 + ux**2 + uy**2 + uz**2)
    means = [np.average(a, weights=w) for a in (x, y, z, ux, uy, gamma)]
    x, y, z, ux, uy, gamma = (a - mean for a, mean in zip((x, y, z, ux, uy, gamma), means))
    pairs = (x, x), (y, y), (z, z), (ux, ux), (uy, uy), (gamma, gamma), (x, ux), (y, uy)
    results.append([w.sum(), *means, *(np.average(a * b, weights=w) for a, b in pairs)])
"""
SLICES = """
    x, y, z, ux, uy, uz, w = get("x y z ux uy uz w")
    gamma = np.sqrt(1 + ux**2 + uy**2 + uz**2)
    cell = ((z - z.min()) * (99.999 / np.ptp(z))).astype(int)
    pairs = (x, x), (y, y), (ux, ux), (uy, uy), (gamma, gamma), (x, ux), (y, uy)
    sums = [np.bincount(cell, w * a) for a in (1, x, y, ux, uy, gamma)]
    results.append(sums + [np.bincount(cell, w * a * b) for a, b in pairs])
"""
LONGITUDINAL = """
    z, ux, uy, uz, w = get("z ux uy uz w")
    results.append(np.histogram2d(z, np.sqrt(1 + ux**2 + uy**2 + uz**2), 257, weights=w)[0])
"""
PHASE_SPACE = """
    x, y, ux, uy, uz, w = get("x y ux uy uz w")
    r = np.hypot(x, y)
    results.append(np.histogram2d(r, (x * ux + y * uy) / (r * uz), (129, 257), weights=w / r)[0])
"""
PEERS = {
    "deposit -o out.h5": DEPOSIT,
    "history -o out.csv": MOMENTS,
    "slices -o out.csv": SLICES,
    "density longitudinal -o out.h5": LONGITUDINAL,
    "density phase-space -o out.h5": PHASE_SPACE,
}


class Input(NamedTuple):
    """Gaussian electrons with uz = 30, of which 2%, anywhere in the file, have uz = 300."""

    count: int
    iterations: int = 1

    def __str__(self) -> str:
        series = f"{self.iterations} × " if self.iterations > 1 else ""
        return f"{series}{self.count:.0e}".replace("e+0", "e")

    def path(self, folder: Path) -> Path:
        """The series, which is written if it is not there yet."""
        home = folder / "-".join(map(str, self))
        if not home.exists():
            self._write(folder / "draft")
            (folder / "draft").rename(home)
        return home

    def _write(self, home: Path) -> None:
        rng = np.random.default_rng(self.count)
        series = openpmd_api.Series(f"{home}/data_%T.h5", openpmd_api.Access.create)
        for label in range(self.iterations):
            beam = series.iterations[label].particles["beam"]
            for name, axis, values in self._columns(rng):
                component = beam[name][axis]
                component.reset_dataset(openpmd_api.Dataset(np.dtype(float), [self.count]))
                if np.ndim(values):
                    component.store_chunk(values)
                else:
                    component.make_constant(values)
                series.flush()
            series.iterations[label].close()
        series.close()

    def _columns(self, rng: np.random.Generator) -> Iterator[tuple[str, str, np.ndarray | float]]:
        for axis in "xyz":
            mean = np.where(rng.random(self.count) < 0.02, 300, 30) if axis == "z" else 0
            yield "position", axis, rng.normal(0, 7e-4, self.count)
            yield "positionOffset", axis, 0.0
            yield "momentum", axis, rng.normal(mean, 0.01, self.count) * m_e * c
        yield "weighting", SCALAR, rng.uniform(10, 20, self.count)
        yield from (("charge", SCALAR, -e), ("mass", SCALAR, m_e))


def cases(count: int) -> Iterator[tuple[str, Input, bool]]:
    """The command, its input, and whether it selects."""
    for command in PEERS:
        yield from ((command, Input(count), selects) for selects in (False, True))
        yield command, Input(5000, iterations=200), False
    yield "deposit -o out.h5", Input(4 * count), False


def measure(words: list[str], folder: Path) -> tuple[float, float]:
    """The wall time in seconds and the peak memory in MB of one process."""
    done = subprocess.run(
        [sys.executable, "-S", "-c", MEASURE, *words],
        cwd=folder,
        stdout=subprocess.PIPE,
        check=True,
    )
    seconds, memory = map(float, done.stdout.split())
    return seconds, memory


def row(command: str, data: Input, selects: bool, folder: Path, repeats: int) -> list[object]:
    path, option = str(data.path(folder)), ["--select", "uz > 100"] * selects
    ours = [*AXIKDE, *command.split(), path, *option]
    theirs = [sys.executable, "-c", VIEWER % PEERS[command], path, *option]
    runs = np.array([[measure(job, folder) for job in (ours, theirs)] for _ in range(repeats)])
    (seconds, memory), (its_seconds, its_memory) = runs.min(axis=0).tolist()
    name = f"`{command.split(' -o')[0]}{' --select' * selects}`"
    return [
        name,
        data,
        seconds,
        round(memory),
        its_seconds,
        round(its_memory),
        its_seconds / seconds,
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a hundredth of the particles")
    parser.add_argument("--folder", type=Path, help="keep the input files here")
    parser.add_argument("--only", default="", help="only rows whose command or input has this")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    # An installed package has its bytecode, as the script's libraries do; a checkout may not.
    compileall.compile_dir(Path(openpmd_axikde.__file__).parent, quiet=1)
    chosen = [
        (command, data, selects)
        for command, data, selects in cases(10**5 if arguments.quick else 10**7)
        if arguments.only in f"{command} {data}"
    ]
    whole = not (arguments.quick or arguments.only)
    with (
        tempfile.TemporaryDirectory() as scratch,
        published("commands") if whole else nullcontext(),
    ):
        folder = (arguments.folder or Path(scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        print(
            "## Whole commands\n\n`python benchmarks/commands.py`: wall time and peak memory, "
            f"the best of {arguments.repeats}, "
            f"start-up included, on {usable_cores()} cores and with the HDF5 files in the page "
            "cache. The script does the same job with openPMD-viewer and plain NumPy "
            "histograms or averages. The selection keeps 2% of the particles."
        )
        print_table(
            ["command", "particles", "s", "MB", "script's s", "its MB", "speed-up"],
            (row(*case, folder, arguments.repeats) for case in chosen),
        )


if __name__ == "__main__":
    main()
