"""The Depositor on one MPI rank and on all: mpirun -n 2 python benchmarks/ranks.py"""

import pickle
import time

import numpy as np
from mpi4py.MPI import COMM_WORLD as comm
from timing import print_table, threads

import openpmd_axikde as ak


class Counting:
    """A communicator that adds up the bytes that this rank hands to it."""

    sent = 0

    def allgather(self, item):
        self.sent += len(pickle.dumps(item, pickle.HIGHEST_PROTOCOL))
        return comm.allgather(item)

    def Allreduce(self, part, total):
        self.sent += part.nbytes
        comm.Allreduce(part, total)


def best_time(job, repeats=7):
    """The shortest time that the slowest rank needs."""
    times = []
    for _ in range(repeats):
        comm.Barrier()
        start = time.perf_counter()
        job()
        times.append(comm.allreduce(time.perf_counter() - start, max))
    return min(times)


def row(count, shape):
    grid = ak.Grid(5, -5, 5, *shape)
    particles = np.random.default_rng(0).normal(size=(4, count))
    particles[3] = 1e-15
    share = np.array_split(particles, comm.size, axis=1)[comm.rank].copy()
    alone, together, counting = ak.Depositor(grid), ak.Depositor(grid, comm=comm), Counting()
    ak.Depositor(grid, comm=counting)(*share)
    one = best_time(lambda: comm.rank or alone(*particles))
    many = best_time(lambda: together(*share))
    mesh = "{} × {}".format(*shape)
    return [f"{count:,}", mesh, one * 1e3, many * 1e3, one / many, f"{counting.sent:,}"]


if __name__ == "__main__":
    with threads(1):
        cases = [(10**5, (64, 128)), (10**6, (64, 128)), (10**7, (64, 128)), (10**7, (256, 512))]
        rows = [row(*case) for case in cases]
    if comm.rank == 0:
        times = ["1 rank, ms", f"{comm.size} ranks, ms", "speed-up"]
        print_table(["particles", "mesh", *times, "bytes a rank sends"], rows)
