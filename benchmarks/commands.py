"""Whole commands, start-up included, beside the scripts that a user would write instead.

python benchmarks/commands.py [--quick] [--folder KEEP_FILES_HERE] [--only WORD]

The full run writes 9 GB of scratch files. They are read from the page cache.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import openpmd_api
from scipy.constants import c, e, m_e
from timing import print_table

SCALAR = openpmd_api.Record_Component.SCALAR
AXIKDE = [sys.executable, "-m", "openpmd_axikde"]

# Memory is measured from a small parent, because a child inherits its parent's peak.
MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""
READ = """
import sys, openpmd_api as io
series = io.Series(sys.argv[1], io.Access.read_only)
for _, iteration in series.iterations.items():
    beam = iteration.particles["beam"]
    arrays = [part.load_chunk() for name in sys.argv[2:] for _, part in beam[name].items()]
    series.flush()
"""
VIEWER = """
import sys, numpy as np
from openpmd_viewer import OpenPMDTimeSeries
series = OpenPMDTimeSeries(sys.argv[1])
for label in series.iterations:
    x, y, z, w = series.get_particle(["x", "y", "z", "w"], iteration=label)
    counts, r, z = np.histogram2d(np.hypot(x, y), z, (129, 257), weights=w)
    np.save(sys.argv[2], counts / np.outer(np.pi * np.diff(r * r), np.diff(z)))
"""


class Input(NamedTuple):
    count: int
    kind: str = "Gaussian"  # or "sorted", "heavy tails", "compressed", "at one plane"
    suffix: str = ".h5"
    iterations: int = 1
    momenta: bool = False

    def __str__(self) -> str:
        series = f"{self.iterations} × " if self.iterations > 1 else ""
        return f"{series}{self.count:.0e}, {self.kind}, {self.suffix}".replace("e+0", "e")

    def path(self, folder: Path) -> Path:
        """The series, which is written if it is not there yet."""
        home = folder / "-".join(map(str, self))
        if not home.exists():
            self._write(folder / "draft")
            (folder / "draft").rename(home)
        return home / f"data_%T{self.suffix}"

    def _write(self, home: Path) -> None:
        rng = np.random.default_rng(self.count)
        blosc = {"adios2": {"dataset": {"operators": [{"type": "blosc"}]}}}
        options = blosc if self.kind == "compressed" else {}
        series = openpmd_api.Series(
            f"{home}/data_%T{self.suffix}", openpmd_api.Access.create, options
        )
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
            heavy = self.kind == "heavy tails"
            values = rng.standard_t(3, self.count) if heavy else rng.standard_normal(self.count)
            values *= 7e-4
            if axis == "z" and self.kind == "sorted":
                values.sort()
            if axis == "z" and self.kind == "at one plane":
                yield "time", SCALAR, values / c
                yield "position", axis, 1.0
            else:
                yield "position", axis, values
            yield "positionOffset", axis, 0.0
            if self.momenta:
                yield "momentum", axis, rng.normal(30 * (axis == "z"), 0.01, self.count) * m_e * c
        yield "weighting", SCALAR, rng.uniform(10, 20, self.count)
        yield from (("charge", SCALAR, -e), ("mass", SCALAR, m_e))


def cases(scale: int) -> Iterator[tuple[str, Input, str]]:
    """The command, its input and its peer; `scale` is the largest particle count."""
    small, medium = Input(5000, momenta=True), Input(scale // 10, momenta=True)
    yield "--help", small, ""
    for command in ("info", "convert", "deposit", "deposit --fields", "deposit --plot rho.png"):
        yield command, small, "viewer" if command == "deposit" else ""
    yield "deposit", Input(5000, iterations=200), "viewer"
    yield "deposit", medium, "viewer"
    yield "deposit --grid 1000 37", medium, "read"
    for kind in ("sorted", "heavy tails"):
        yield "deposit", Input(scale // 10, kind), "viewer"
    yield "deposit", Input(scale // 10, "compressed", ".bp"), "read"
    yield "deposit", Input(scale // 10, "at one plane", momenta=True), "read all"
    yield "info", medium, "read all"
    yield "convert", medium, "read all"
    for suffix in (".h5", ".bp"):
        yield "deposit", Input(scale, suffix=suffix), "read"
    yield "mpirun deposit", Input(scale), ""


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


def row(command: str, data: Input, peer: str, folder: Path, repeats: int) -> list[object]:
    path = data.path(folder)
    ours = [*AXIKDE, *command.removeprefix("mpirun ").split()]
    if command != "--help":
        ours += [str(path)] if command == "info" else [str(path), "-o", "out.h5"]
    if command.startswith("mpirun"):
        ours = ["mpirun", "-n", "2", *ours]
    read = [sys.executable, "-c", READ, str(path), "position", "weighting"]
    times = ["time"] if data.kind == "at one plane" else []
    peers = {
        "viewer": [sys.executable, "-c", VIEWER, str(path.parent), "out.npy"],
        "read": read,
        "read all": [*read, "momentum", *times],
    }
    jobs = [ours, peers[peer]] if peer else [ours]
    runs = np.array([[measure(job, folder) for job in jobs] for _ in range(repeats)])
    (seconds, memory), *other = runs.min(axis=0).tolist()
    own = [f"`{command}`", data if command != "--help" else "", seconds, round(memory)]
    if not other:
        return [*own, "", "", "", ""]
    return [*own, peer, other[0][0], round(other[0][1]), seconds / other[0][0]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a hundredth of the particles")
    parser.add_argument("--folder", type=Path, help="keep the input files here")
    parser.add_argument("--only", default="", help="only rows whose command or input has this")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    chosen = [
        (command, data, peer)
        for command, data, peer in cases(10**6 if arguments.quick else 10**8)
        if arguments.only in f"{command} {data}"
        and ("mpirun" not in command or shutil.which("mpirun"))
    ]
    with tempfile.TemporaryDirectory() as scratch:
        folder = (arguments.folder or Path(scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        print_table(
            ["command", "particles", "s", "MB", "peer", "its s", "its MB", "time ÷ peer's"],
            (row(*case, folder, arguments.repeats) for case in chosen),
        )


if __name__ == "__main__":
    main()
