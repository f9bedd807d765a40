"""The deposit's speed beside Wake-T's, FBPIC's and a bare read of the particles."""

from functools import partial

import numba
import numpy as np
from fbpic.particles.deposition.threading_methods import deposit_rho_numba_linear
from timing import best_times, print_table, published, threads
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

    def wake_t(shape, x, y, z, q):
        mesh = np.zeros((nz + 4, nr + 4))
        deposit_3d_distribution(z, x, y, q, -SIZE, dr / 2, nz, nr, dz, dr, mesh, shape)

    def fbpic(x, y, z, q):
        mesh, split = np.zeros((1, 1, nz + 4, nr + 4), complex), np.array([0, len(x)], np.uint64)
        axes = 1 / dz, -SIZE, nz, 1 / dr, 0.0, nr
        deposit_rho_numba_linear(x, y, z, q, 1.0, *axes, mesh, 1, 1, split, flat, flat)

    return {
        "read": read,
        "cic": ak.Depositor(grid, "cic"),
        "auto": ak.Depositor(grid),
        "Wake-T linear": partial(wake_t, "linear"),
        "cubic": partial(wake_t, "cubic"),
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

    times = best_times({name: loop(function) for name, function in functions.items()}, repeats=5)
    return {name: time / steps for name, time in times.items()}


def row(count, mesh=(64, 128), kind="Gaussian"):
    functions = deposits(*mesh)
    times = seconds(functions, beam(count, kind), 6 if count <= 10**6 else 1)
    ratios = [times[name] / times["auto"] for name in ("Wake-T linear", "cubic")]
    label = f"{count:.0e} {kind}".replace("+0", "")
    return [label, "{} × {}".format(*mesh), *(1e9 * t / count for t in times.values()), *ratios]


def two_threads(count, mesh):
    """How many times as fast the default is on two threads as on one."""
    step, particles, times = {"": deposits(*mesh)["auto"]}, beam(count), []
    for number in (1, 2):
        with threads(number):
            times.append(seconds(step, particles, 3)[""])
    return times[0] / times[1]


def main():
    cases = [(10**4,), (10**5,), (10**6,), (10**7,), (10**6, (37, 211), "heavy tails")]
    cases.append((400_000, (256, 1024)))
    names = [*deposits(2, 2), "linear / auto", "cubic / auto"]
    with published("deposit-speed"):
        print(
            "## Speed of the deposit\n\n`python benchmarks/deposit.py`: nanoseconds a particle on "
            "one thread, averaged over a beam that shrinks threefold. “Read” only sums x, y, z and "
            "q. The cubic deposit is Wake-T's default."
        )
        with threads(1):
            print_table(["particles", "mesh", *names], (row(*case) for case in cases))
        print(
            f"\nTwo threads are {two_threads(10**7, (64, 128)):.2f} times as fast as one for 10⁷ "
            f"particles, and {two_threads(400_000, (256, 1024)):.2f} times on the large mesh."
        )


if __name__ == "__main__":
    main()
