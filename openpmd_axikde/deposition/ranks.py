"""Summing binned charge over MPI ranks."""

import operator
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from ..mesh.binning import Binned


def sum_over_ranks(binned: Binned, error: Exception | None, comm: Any) -> Binned:
    """The sum of every rank's `binned`, on every rank of the mpi4py communicator.

    If any rank brings an error, all ranks raise it, so that none is left waiting.
    """
    tallies = replace(binned, sums=np.zeros(0))
    gathered = comm.allgather((None if error is None else str(error), tallies))
    for rank, (message, other) in enumerate(gathered):
        if message is not None:
            raise ValueError(f"rank {rank}: {message}") from error
        if other.grid != gathered[0][1].grid:
            raise ValueError(f"rank {rank} deposits on another grid than rank 0")
    sums = np.empty(binned.sums.shape)
    comm.Allreduce(binned.sums, sums)
    return replace(reduce(operator.add, (other for _, other in gathered)), sums=sums)
