"""Ranks as threads. A rank that makes another call than the others fails the test at once."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import optserve
from optserve import partitions


class Threads(optserve.Comm):
    def __init__(self, rank, slots, barrier):
        self.rank, self.size, self.slots, self.barrier = rank, barrier.parties, slots, barrier
        self.calls = self.longest = 0

    def exchange(self, call, values):
        slots, self.calls = self.slots[self.calls % 2], self.calls + 1
        slots[self.rank], self.longest = (call, values.copy()), max(self.longest, values.size)
        self.barrier.wait()
        calls = [(theirs, other.shape) for theirs, other in slots]
        assert len(set(calls)) == 1, f"the ranks have parted: {calls}"
        return [other for _, other in slots]

    def all_reduce(self, values):
        return np.asarray(sum(self.exchange("all_reduce", values)))

    def broadcast(self, values, root=0):
        return self.exchange(f"broadcast from {root}", values)[root].copy()


def on_ranks(size, task):
    """What `task(comm)` gives on each rank. An InputError counts as a result."""
    slots, barrier = [[None] * size for _ in range(2)], threading.Barrier(size, timeout=120)

    def rank(number):
        comm = Threads(number, slots, barrier)
        try:
            try:
                outcome = task(comm)
            except optserve.InputError as error:
                outcome = error
            comm.exchange("end", np.empty(0))
        except BaseException:
            barrier.abort()
            raise
        return outcome

    with ThreadPoolExecutor(size) as pool:
        runs = [pool.submit(rank, number) for number in range(size)]
    failures = [run.exception() for run in runs if run.exception()]
    for failure in sorted(failures, key=lambda failure: isinstance(failure, threading.BrokenBarrierError)):
        raise failure
    return [run.result() for run in runs]


def split(partition, y, size):
    return [partitions.rows(partition, len(y), rank, size, labels=y) for rank in range(size)]


def solve(X, y, shards, *, own=lambda comm: {}, stored=lambda rank, X: X, **keywords):
    """Solve with these rows on each rank, check that all end alike, and give the first's result."""

    def task(comm):
        rows = shards[comm.rank]
        columns = {
            name: keywords[name][rows] for name in ("weights", "offset") if keywords.get(name) is not None
        }
        options = {"threads": 1, "names": optserve.Names(rows=rows), **keywords, **columns, **own(comm)}
        return optserve.solve(
            stored(comm.rank, X[rows]), None if y is None else y[rows], comm=comm, **options
        )

    first, *others = on_ranks(len(shards), task)
    for other in others:
        np.testing.assert_equal(_essence(other), _essence(first))
    if isinstance(first, Exception):
        raise first
    return first


def solve_case(case, shards, method="auto", **options):
    rows = {"weights": case.weights, "offset": case.offset}
    return solve(case.X, case.y, shards, method=method, **case.fields, **rows, **options)


def _essence(outcome):
    if isinstance(outcome, Exception):
        return str(outcome), outcome.field
    return outcome.summary() | {"timings": None, "solution": outcome.solution}
