"""A `Comm` over MPI. Importing this starts MPI, and needs the extra `cluster`."""

import math
import os
import time

import numpy as np
from mpi4py import MPI

from optserve.arrays import Array
from optserve.comm import Comm

# A wait this short only yields the processor. A longer one sleeps, in case ranks outnumber cores.
_SPIN_SECONDS = 1e-3
_LONGEST_NAP = 1e-3
_SLOWEST_LINK = 1e6  # Bytes a second.


class MpiComm(Comm):
    """For example `MpiComm(MPI.COMM_WORLD)`, in a script that runs under `mpiexec`."""

    def __init__(self, world: MPI.Intracomm) -> None:
        self.world, self.rank, self.size = world, world.rank, world.size
        # By when, on the monotonic clock, the present call would end if no rank were late.
        self.due = math.inf

    def all_reduce(self, values: Array) -> Array:
        values = np.require(values, np.float64, ["C", "W"])
        self.wait(self.world.Iallreduce(MPI.IN_PLACE, values), values.nbytes)
        return values

    def broadcast(self, values: Array, root: int = 0) -> Array:
        values = np.array(values, np.float64, order="C")
        self.wait(self.world.Ibcast(values, root), values.nbytes)
        return values

    def least(self, *numbers: float) -> list[float]:
        """The least of each over ranks. This is for running the ranks, and is not counted as a round."""
        values = np.array(numbers, np.float64)
        self.wait(self.world.Iallreduce(MPI.IN_PLACE, values, MPI.MIN))
        return list(map(float, values))

    def wait(self, request: MPI.Request, size: int = 0) -> None:
        """MPI's own waiting would keep a core busy, which the rank that it waits for may need."""
        began = time.monotonic()
        self.due = began + size / _SLOWEST_LINK
        while not request.Test():
            if (waited := time.monotonic() - began) < _SPIN_SECONDS:
                os.sched_yield()
            else:
                time.sleep(min(waited / 32, _LONGEST_NAP))
        self.due = math.inf
