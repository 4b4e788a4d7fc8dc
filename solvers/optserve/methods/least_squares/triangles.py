"""Factors from a triangle R with R'R = T'T + ridge, which does not square the condition number."""

from functools import reduce

import numpy as np
from scipy import linalg

from optserve.arrays import Array
from optserve.factors import Cholesky, Factor, PseudoInverse, least_eigenvalue
from optserve.matrices.algebra import Algebra, Table
from optserve.methods.least_squares.systems import System


def ridge_triangle(system: System) -> Array:
    return np.diag(np.sqrt(system.ridge)).T


def householder(system: System) -> Array:
    """R for the whole system, from blocks of rows that stay in cache (Demmel et al., 2012)."""
    size, comm, algebra = system.size, system.problem.comm, system.algebra
    system.design.count_pass()

    def part(start: int, stop: int) -> Table:
        first = ridge_triangle(system) if start == comm.rank == 0 else np.zeros((size, size), order="F")
        triangle = algebra.there(first)
        for span in system.spans(algebra.stacked_rows(size), start, stop):
            triangle = algebra.stacked(triangle, system.block(*span))
        return triangle

    parts = algebra.split(part, system.length, (system.length - 2 * size) * size**2 / 8)
    system.check_time()
    triangle = algebra.here(reduce(algebra.stacked, parts))
    if comm.size > 1:
        triangle, *others = (comm.broadcast(triangle.copy(), root) for root in range(comm.size))
        triangle = stacked(system, triangle, np.vstack(others))
    return triangle


def stacked(system: System, triangle: Array, rows: Array) -> Array:
    """`Algebra.stacked`, for the host's arrays. Ranks must agree to the last digit, so they use no device."""
    algebra = system.algebra if system.problem.comm.size == 1 else Algebra()
    return algebra.here(algebra.stacked(algebra.there(triangle), algebra.there(rows)))


def by_triangle(system: System, triangle: Array) -> Factor:
    """R itself, unless the system is singular."""
    factor = Cholesky(np.asfortranarray(triangle.T), 0.0)
    return factor if least_eigenvalue(factor, system.blur) > 100 else by_singular_values(system, triangle)


def by_singular_values(system: System, triangle: Array) -> Factor:
    """R's pseudo-inverse. Its columns are brought to one size first, or graded ones would be dropped."""
    _, values, turns = linalg.svd(triangle / system.blur, overwrite_a=True, check_finite=False)
    kept = values > max(1.0, 2e-15 * values[0])
    none = Cholesky(np.empty((0, 0)), 0.0)
    weak, flat = (turns[kept] / values[kept, None]).T, turns[~kept].T
    return PseudoInverse(system.blur, np.empty(0, np.uint32), none, weak, flat, flat_step=0.0)
