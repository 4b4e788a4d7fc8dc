"""Factors from a triangle R with R'R = T'T + ridge, which does not square the condition number."""

import ctypes
from functools import cache
from typing import Any

import numpy as np
from numba.extending import get_cython_function_address
from scipy import linalg

from optserve import threads
from optserve.arrays import Array
from optserve.factors import Cholesky, Factor, PseudoInverse, least_eigenvalue
from optserve.methods.least_squares.systems import System

_BLOCK_ROWS = 1024


def stacked(triangle: Array, rows: Array) -> Array:
    """The R of a Householder QR of the triangle with these rows beneath it. Both may be overwritten."""
    (count, size), triangle, rows = (
        rows.shape,
        np.asfortranarray(triangle, float),
        np.asfortranarray(rows, float),
    )
    panel = min(max(size // 16, 8), 64, size)
    reflectors, scratch = np.empty((2, panel * size))
    arguments = (count, size, 0, panel, triangle, size, rows, count, reflectors, panel, scratch, 0)
    _dtpqrt()(*(ctypes.byref(ctypes.c_int(a)) if isinstance(a, int) else a.ctypes for a in arguments))
    return triangle


@cache
def _dtpqrt() -> Any:
    """Called by its address, since SciPy's wrapper holds the GIL."""
    address = get_cython_function_address("scipy.linalg.cython_lapack", "dtpqrt")
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 12)(address)


def ridge_triangle(system: System) -> Array:
    return np.diag(np.sqrt(system.ridge)).T


def householder(system: System) -> Array:
    """R for the whole system, from blocks of rows that stay in cache (Demmel et al., 2012)."""
    size, comm = system.size, system.problem.comm
    system.design.count_pass()

    def part(start: int, stop: int) -> Array:
        triangle = ridge_triangle(system) if start == comm.rank == 0 else np.zeros((size, size), order="F")
        for span in system.spans(_BLOCK_ROWS, start, stop):
            triangle = stacked(triangle, system.block(*span))
        return triangle

    triangle, *others = threads.split(part, system.length, (system.length - 2 * size) * size**2 / 8)
    system.check_time()
    for other in others:
        triangle = stacked(triangle, other)
    if comm.size > 1:
        triangle, *others = (comm.broadcast(triangle.copy(), root) for root in range(comm.size))
        triangle = stacked(triangle, np.vstack(others))
    return triangle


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
