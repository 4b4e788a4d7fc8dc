"""Dense tables that are made of a matrix's rows, and so are worked on in the memory that holds it."""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import scipy
from numba.extending import get_cython_function_address
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.linalg import blas

from optserve import threads
from optserve.arrays import Array

Table = Any  # In the algebra's memory. It has NumPy's operators.


class Algebra:
    """On the host."""

    held = 2**20  # Entries of a table that a thread works on at a time.

    def zeros(self, *shape: int) -> Table:
        return np.zeros(shape)

    def there(self, array: NDArray[Any]) -> Table:
        return array

    def here(self, table: Table) -> Array:
        """On the host."""
        return np.asarray(table)

    def split(self, task: Callable[[int, int], Table], size: int, work: float) -> list[Table]:
        """As `threads.split`."""
        return threads.split(task, size, work)

    def add_outer(self, table: Table, left: Array, right: Array) -> Table:
        """The table may be overwritten."""
        return add_outer(table, left, right)

    def stacked(self, triangle: Table, rows: Table) -> Table:
        """The R of a Householder QR of the triangle with these rows beneath it. Both may be overwritten."""
        count, size = rows.shape
        triangle, rows = np.asfortranarray(triangle, float), np.asfortranarray(rows, float)
        panel = min(max(size // 16, 8), 64, size)
        reflectors, scratch = np.empty((2, panel * size))
        arguments = (count, size, 0, panel, triangle, size, rows, count, reflectors, panel, scratch, 0)
        _dtpqrt()(*(ctypes.byref(ctypes.c_int(a)) if isinstance(a, int) else a.ctypes for a in arguments))
        return triangle

    def stacked_rows(self, size: int) -> int:
        """How many to give `stacked` at a time."""
        return 1024

    def cosines(self, table: Table) -> Table:
        """The orthonormal cosine transform of each column. The table may be overwritten."""
        return scipy.fft.dct(table, axis=0, norm="ortho", overwrite_x=True)

    def normals(self, rng: Generator) -> Callable[[tuple[int, int]], Table]:
        """What gives standard normal tables of a shape."""
        return rng.standard_normal

    def compressed(self, table: Table) -> Table:
        """A table that is mostly zeros, in the form that is quickest to multiply by."""
        return scipy.sparse.csr_array(table)


def add_outer(matrix: Array, left: Array, right: Array) -> Array:
    """In place, if the matrix's rows are contiguous."""
    return blas.dger(1.0, right, left, a=matrix.T, overwrite_a=1).T


@cache
def _dtpqrt() -> Any:
    """Called by its address, since SciPy's wrapper holds the GIL."""
    address = get_cython_function_address("scipy.linalg.cython_lapack", "dtpqrt")
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 12)(address)
