"""Makes one MPI world out of processes that were started apart.

Each process runs MPI on its own, with no launcher, and so outlives any one job. For a job, groups of
ranks connect and merge in pairs: 0 with 1, then 0-1 with 2-3, and so on.
"""

from collections.abc import Callable

from mpi4py import MPI

from optserve.mpi import MpiComm


def join(rank: int, size: int, exchange: Callable[[list[str]], list[list[str]]]) -> MpiComm:
    """`exchange` takes this rank's ports, and returns those of every rank."""
    # One port for each step, or a group that is early would be taken for the one before it.
    steps = range((size - 1).bit_length())
    own = [MPI.Open_port() for step in steps if rank % (2 << step) == 0]
    ports = exchange(own)
    world = MPI.COMM_SELF.Dup()
    for step in steps:
        first = rank >> step << step
        if (other := first ^ (1 << step)) >= size:
            continue
        port = ports[min(first, other)][step]
        bridge = world.Accept(port) if first < other else world.Connect(port)
        merged = bridge.Merge(high=first > other)
        bridge.Free()
        world.Free()
        world = merged
    for port in own:
        MPI.Close_port(port)
    return MpiComm(world)


def leave(comm: MpiComm) -> None:
    comm.wait(comm.world.Ibarrier())
    comm.world.Free()
