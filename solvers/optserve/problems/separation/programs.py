"""The linear program that looks for a direction. On shards, the first rank solves it for all."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from optserve.arrays import Array
from optserve.problems.base import Problem, Undecided

MOST_ENTRIES = 10**7
_OUT_OF_TIME, _NONE, _FOUND = range(3)


def of_all_shards(problem: Problem, table: Any) -> Any:
    """The rows of every shard's sparse table. Raises `Undecided` if they are too many to send."""
    comm = problem.comm
    if comm.size == 1:
        return table
    own = sparse.coo_array(table)
    heights, counts = comm.stack([own.shape[0], own.nnz]).T
    if counts.sum() > MOST_ENTRIES:
        raise Undecided
    parts = (own.data, own.row + heights[: comm.rank].sum(), own.col)
    values, rows, columns = (comm.joined(part, counts) for part in parts)
    places = rows.astype(np.intp), columns.astype(np.intp)
    return sparse.csr_array((values, places), shape=(round(heights.sum()), own.shape[1]))


def program(problem: Problem, gains: Any, *kept: tuple[Any, Any, Any]) -> Iterator[Array]:
    """Yield a c within these linear limits, with `gains @ c` at least 0 and not all 0, if one is found.

    `gains` are this shard's, and the limits are the same on all.
    """
    from scipy.optimize import Bounds, LinearConstraint, milp  # Slow to import, and seldom needed.

    gains = of_all_shards(problem, gains[np.diff(gains.indptr) > 0])
    limits = [LinearConstraint(*limit) for limit in ((gains, 0, 1), *kept)]
    costs = -np.asarray(gains.sum(axis=0)).ravel()
    seconds = 2.0  # A program cannot be interrupted, so it is tried with growing limits.
    while not problem.late():
        answer = np.append(np.zeros(len(costs)), _OUT_OF_TIME)
        if problem.comm.rank == 0:
            options: Any = {"time_limit": min(seconds, problem.seconds_left())}
            found = milp(costs, constraints=limits, bounds=Bounds(), options=options)
            if found.status != 1:  # Not the time limit.
                answer[-1] = _NONE
                if found.fun is not None and found.fun < -0.5:
                    answer[:-1], answer[-1] = found.x, _FOUND
        if (answer := problem.comm.broadcast(answer))[-1] != _OUT_OF_TIME:
            yield from [answer[:-1]] if answer[-1] == _FOUND else []
            return
        seconds *= 4
    raise Undecided
