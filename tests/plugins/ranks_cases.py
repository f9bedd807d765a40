"""Runs under mpirun: `python ranks_cases.py` checks the Depositor on every rank."""

import sys

import numpy as np
import pytest
from mpi4py.MPI import COMM_WORLD as comm

import openpmd_axikde as ak

GRID = ak.Grid(4e-3, -4e-3, 4e-3, 33, 65)
random = np.random.default_rng(0)
PARTICLES = np.vstack([1e-3 * random.normal(size=(3, 20_000)), random.uniform(0, 1e-15, 20_000)])
# Split along z, as a simulation would: no rank could choose the bandwidth from its own share.
MINE = np.array_split(PARTICLES[:, np.argsort(PARTICLES[2])], comm.size, axis=1)[comm.rank]
LAST = comm.rank == comm.size - 1


def assert_equals_one_rank(share, grid=GRID, **options):
    alone, together = ak.Depositor(grid, **options), ak.Depositor(grid, comm=comm, **options)
    expected, actual = alone(*PARTICLES), together(*share)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-6 * expected.max())
    assert all(np.array_equal(other, actual) for other in comm.allgather(actual))
    assert together.report.count == alone.report.count
    assert together.report.outside_count == alone.report.outside_count > 0


def equal():
    for scheme in ak.scheme_names():
        assert_equals_one_rank(MINE, scheme=scheme)
    assert_equals_one_rank(MINE, bandwidth="scott")
    assert_equals_one_rank(MINE, bandwidth=(3e-4, 5e-4))
    assert_equals_one_rank(MINE, ak.Grid(4e-3, -1e-3, 1e-3, 32, 48, "cell", periodic_z=True))


def empty():
    assert_equals_one_rank(PARTICLES if LAST else PARTICLES[:, :0])
    step = ak.Depositor(GRID, comm=comm)
    assert not step.finish().any()
    for chunk in np.array_split(PARTICLES, 3, axis=1) if LAST else []:
        step.add(*chunk)
    assert (step.finish() * GRID.volumes).sum() == pytest.approx(step.report.charge, 1e-12, 0)
    assert step.report.count + step.report.outside_count == 20_000


def errors():
    step, (x, y, z, q) = ak.Depositor(GRID, comm=comm), MINE
    for bad, message in [
        ((x, y, z * np.nan, q), "z must be finite"),
        ((x, y[1:], z, q), "unequal lengths"),
        ((x, y, z, q, np.zeros(3)), "out must be"),
    ]:
        with pytest.raises(ValueError, match=f"rank {comm.size - 1}: .*{message}"):
            step(*(bad if LAST else MINE))
    assert step(*MINE).any()
    with pytest.raises(ValueError, match="another grid"):
        ak.Depositor(ak.Grid(1, 0, 1, 5 + LAST, 5), comm=comm)(*MINE)


def uncaught():
    ak.Depositor(GRID, comm=comm)(*MINE * (np.inf if LAST else 1))


globals()[sys.argv[1]]()
print("finished")
