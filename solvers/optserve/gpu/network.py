"""A network's rows on the device. Its passes are those of `problems.mlp.network`, on CuPy's arrays."""

from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import cupy as cp
import numpy as np

from optserve.arrays import Array, Indices
from optserve.gpu import derived
from optserve.gpu.matrix import GpuMatrix
from optserve.gpu.sparse import GpuSparse
from optserve.gpu.transfers import OnDevice, Twins, download, upload
from optserve.matrices import Matrix
from optserve.problems.mlp.rows import Rows, is_sparse

_SIGNALS = 2**24  # Entries of a block's layers together. A pass makes several such arrays.
_INPUTS = 2**26
_TRACES_SHARE = 1 / 8  # Of the device's memory.


@dataclass(frozen=True)
class GpuRows(Rows):
    twins: Twins

    thread_share = 0.0

    @classmethod
    def of(cls, matrix: Matrix, y: Any, shares: Array) -> Self:
        X = _SparseRows(matrix) if isinstance(matrix, GpuSparse) else derived.values(matrix)
        return cls(X, y, None, shares, Twins())

    @property
    def room(self) -> int:
        return int(_TRACES_SHARE * _memory() / 8)

    def block_length(self, widths: tuple[int, ...]) -> int:
        length = _SIGNALS // sum(widths[1:])
        return max(length if is_sparse(self.X) else min(length, _INPUTS // widths[0]), 1)

    def sent(self, array: Array) -> OnDevice:
        return upload(array)

    def kept(self, array: Array) -> OnDevice:
        return self.twins.of(array)

    def fetched(self, array: OnDevice) -> Array:
        return download(cp.ascontiguousarray(array))


@cache
def _memory() -> int:
    return int(cp.cuda.runtime.memGetInfo()[1])


class _SparseRows:
    """As much of a SciPy matrix as a network uses."""

    def __init__(self, matrix: GpuMatrix, transposed: bool = False) -> None:
        self._matrix, self._transposed = matrix, transposed
        self._runs: dict[tuple[int, int], _SparseRows] = {}  # Every whole pass asks for the same ones.

    def __getitem__(self, rows: slice | Indices) -> "_SparseRows":
        if not isinstance(rows, slice):
            return _SparseRows(self._matrix.take(rows))
        if (ends := (rows.start, rows.stop)) not in self._runs:
            self._runs[ends] = self[np.arange(*ends, dtype=np.uint32)]
        return self._runs[ends]

    def __matmul__(self, right: OnDevice) -> OnDevice:
        matrix = self._matrix
        return (matrix.block_transposed_product_there if self._transposed else matrix.block_product_there)(
            right
        )

    @property
    def T(self) -> "_SparseRows":
        return _SparseRows(self._matrix, not self._transposed)

    def astype(self, dtype: Any, copy: bool) -> Self:
        """Its values are float64 already."""
        return self

    def toarray(self) -> OnDevice:
        return self._matrix.dense_columns(np.arange(self._matrix.width, dtype=np.uint32))
