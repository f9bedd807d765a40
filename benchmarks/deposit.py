"""The deposit's speed beside Wake-T's, FBPIC's and a bare read of the particles."""

import argparse

import numba
import numpy as np
from fbpic.particles.deposition.threading_methods import deposit_rho_numba_linear
from timing import best_times, print_table, threads
from wake_t.particles.deposition import deposit_3d_distribution

import openpmd_axikde as ak

SIZE = 5e-3  # m: the mesh reaches 5σ of the widest beam


@numba.njit(fastmath=True)
def read(x, y, z, q):
    total = 0.0
    for k in range(len(x)):
        total += x[k] + y[k] + z[k] + q[k]
    return total


def deposits(nr, nz):
    """Functions of (x, y, z, q), by name. Each starts from an empty mesh."""
    grid = ak.Grid(SIZE, -SIZE, SIZE, nr, nz, centering=("cell", "node"))
    dr, dz, flat = grid.dr, grid.dz, np.zeros(nr + 1)

    def wake_t(x, y, z, q):
        mesh = np.zeros((nz + 4, nr + 4))
        deposit_3d_distribution(z, x, y, q, -SIZE, dr / 2, nz, nr, dz, dr, mesh, "linear")

    def fbpic(x, y, z, q):
        mesh, split = np.zeros((1, 1, nz + 4, nr + 4), complex), np.array([0, len(x)], np.uint64)
        axes = 1 / dz, -SIZE, nz, 1 / dr, 0.0, nr
        deposit_rho_numba_linear(x, y, z, q, 1.0, *axes, mesh, 1, 1, split, flat, flat)

    return {
        "read": read,
        "cic": ak.Depositor(grid, "cic"),
        "given h": ak.Depositor(grid, bandwidth=(2e-4, 3e-4)),
        "auto": ak.Depositor(grid),
        "Wake-T": wake_t,
        "FBPIC": fbpic,
    }


def beam(count, kind="Gaussian"):
    random = np.random.default_rng(1)
    size = 3, count
    position = random.standard_t(3, size) if kind == "heavy tails" else random.normal(size=size)
    position *= SIZE / 5
    position.clip(-0.7 * SIZE, 0.7 * SIZE, out=position)  # FBPIC does not check its bounds
    if kind == "sorted":
        position = position[:, np.argsort(position[2])].copy()
    return position, random.uniform(0.5e-15, 1.5e-15, count)


def seconds(functions, particles, steps):
    """The mean time of each function over the steps of a beam that shrinks threefold."""
    position, q = particles
    history = [position * 3**-power for power in np.linspace(0, 1, steps)]

    def loop(function):
        return lambda: [function(*step, q) for step in history]

    times = best_times({name: loop(function) for name, function in functions.items()}, repeats=3)
    return {name: time / steps for name, time in times.items()}


def row(count, mesh=(64, 128), kind="Gaussian"):
    functions = deposits(*mesh)
    times = seconds(functions, beam(count, kind), 10 if count <= 10**6 else 1)
    ratios = [times["Wake-T"] / times[name] for name in ("given h", "auto")]
    label = f"{count:.0e} {kind}".replace("+0", "")
    return [label, "{} × {}".format(*mesh), *(1e9 * t / count for t in times.values()), *ratios]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--largest", type=int, default=8, help="log10 of the largest count")
    cases = [(10**power,) for power in range(4, parser.parse_args().largest + 1)]
    cases += [(10**6, (64, 128), kind) for kind in ("sorted", "heavy tails")]
    cases += [(10**6, mesh) for mesh in ((37, 211), (129, 257), (256, 1024), (512, 2048))]
    names = [*deposits(2, 2), "Wake-T / given h", "Wake-T / auto"]
    print("ns a particle on one thread")
    with threads(1):
        print_table(["particles", "mesh", *names], (row(*case) for case in cases))

    ours = {name: f for name, f in deposits(64, 128).items() if isinstance(f, ak.Depositor)}
    times = []
    for count in (1, 2):
        with threads(count):
            times.append(seconds(ours, beam(10**7), 4))
    gains = [times[0][name] / times[1][name] for name in ours]
    print_table(["1e7 particles", *ours], [["gain of two threads", *gains]])


if __name__ == "__main__":
    main()
