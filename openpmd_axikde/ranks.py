"""Sharing work between MPI ranks, so that an error on one ends them all."""

import operator
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import reduce
from typing import Any, TypeVar

import numpy as np

from .extras import needs_extra

Value = TypeVar("Value")


class Ranks:
    """The processes that work on one file: those of an mpi4py communicator, or this one alone."""

    def __init__(self, comm: Any = None) -> None:
        self.comm = comm
        self.rank: int = 0 if comm is None else comm.rank
        self.size: int = 1 if comm is None else comm.size
        self._shared_error: BaseException | None = None

    @classmethod
    def launched(cls) -> "Ranks":
        """All the ranks if MPICH's or Open MPI's launcher started several, else this process."""
        size = int(os.environ.get("OMPI_COMM_WORLD_SIZE") or os.environ.get("PMI_SIZE") or 1)
        if size == 1:
            return cls()
        try:
            with needs_extra("mpi"):
                from mpi4py import MPI
        except RuntimeError as error:
            raise OSError(
                "mpi4py cannot load the MPI library: give its path in MPI4PY_LIBMPI"
            ) from error
        return cls(MPI.COMM_WORLD)

    def gather(self, value: Value) -> list[Value]:
        """Every rank's value, on every rank. If one of them is an exception, all raise it."""
        values = [value] if self.comm is None else self.comm.allgather(value)
        for item in values:
            if isinstance(item, Exception):
                self._shared_error = item
                raise item
        return values

    @contextmanager
    def together(self) -> Iterator[None]:
        """A block that fails on every rank if it fails on one.

        The failed rank meets the others at their next `gather`, so any other collective call in
        the block must come straight after one.
        """
        try:
            yield
        except Exception as error:
            if self.comm is not None and error is not self._shared_error:
                self.gather(error)
            raise
        self.gather(None)


def sum_over_ranks(binned: Any, error: Exception | None, comm: Any) -> Any:
    """The sum of every rank's `Binned` charge, on every rank of the mpi4py communicator.

    If any rank brings an error, all ranks raise it, so that none is left waiting.
    """
    failure = ValueError(f"rank {comm.rank}: {error}") if error else None
    tallies: list[Any] = Ranks(comm).gather(failure or replace(binned, sums=np.zeros(0)))
    for rank, other in enumerate(tallies):
        if other.grid != tallies[0].grid:
            raise ValueError(f"rank {rank} deposits on another grid than rank 0")
    sums = np.empty(binned.sums.shape)
    comm.Allreduce(binned.sums, sums)
    return replace(reduce(operator.add, tallies), sums=sums)
