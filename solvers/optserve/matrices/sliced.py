"""Sparse rows of mostly ones, with a second, packed copy, on which whole passes take about half the time."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from optserve import threads
from optserve.arrays import Array, Indices
from optserve.matrices import slice_kernels
from optserve.matrices.base import Matrix, Targets, added
from optserve.matrices.slice_kernels import BLOCK, LANES, PASSES
from optserve.matrices.sparse import SparseMatrix
from optserve.pointwise import Loop

LEAST_ENTRIES = 100_000  # A smaller matrix would not repay compiling the kernels.
_LOOKED_AT = 128  # Rows, from which the layout is guessed.
_LEAST_FILLED = 0.3  # The share of the dense columns' entries that must be stored ones.


def sliced(matrix: Matrix) -> Matrix:
    """The same rows, packed if they are ones beside some dense columns, as a table's encoding is.

    Other values would have to be copied, which takes longer than a solve's passes would save.
    """
    if type(matrix) is not SparseMatrix or len(matrix) < BLOCK or matrix.width + LANES > 2**16:
        return matrix
    if len(matrix) * matrix.row_length < max(LEAST_ENTRIES, 4 * matrix.width):
        return matrix
    common, kinds = _likely_layout(matrix)
    slices = next(filter(None, (_packed(matrix, common, kind) for kind in kinds)), None)
    return SlicedMatrix(matrix, slices) if slices else matrix


def _likely_layout(matrix: SparseMatrix) -> tuple[Indices, list[Any]]:
    """The columns that have other values than 1, and the types worth trying for them."""
    starts, columns, values = matrix._storage
    if not len(values):
        return np.empty(0, np.uint32), [np.float64]
    some = matrix.rows[np.linspace(0, len(matrix) - 1, _LOOKED_AT).astype(int)]
    firsts, lengths = starts[some].astype(int), (starts[some + 1] - starts[some]).astype(int)
    at = np.arange(lengths.sum()) + (firsts + lengths - lengths.cumsum()).repeat(lengths)
    columns, values = columns[at], values[at]
    common = np.flatnonzero(np.bincount(columns[values != 1])).astype(np.uint32)
    if np.bincount(columns)[common].sum() < _LEAST_FILLED * _LOOKED_AT * len(common):
        return common, []
    return common, [np.float32, np.float64] if (values.astype(np.float32) == values).all() else [np.float64]


def _packed(matrix: SparseMatrix, common: Indices, kind: Any) -> Any:
    """The storage that `slice_kernels` describes, or None if this layout would change a value."""
    lines = slice_kernels.most_lines(matrix._storage[0], matrix.rows)
    slices = -(-len(matrix) // LANES)
    storage = (
        np.empty((slices, 2), np.uint64),
        np.empty((lines[-1], LANES), np.uint16),  # Pages that are never written take no memory.
        np.empty((slices, LANES), np.uint16),
        common,
        np.empty((len(lines) - 1, len(common), BLOCK), kind),
        1,
    )
    places = np.full(matrix.width, len(common), np.uint32)
    places[common] = np.arange(len(common))
    pack = partial(slice_kernels.pack, matrix._storage, matrix.rows, places, storage, lines)
    return storage if all(_by_blocks(matrix, pack)) else None


def _by_blocks(matrix: Matrix, task: Callable[[int, int], Any]) -> list[Any]:
    return threads.split(task, -(-len(matrix) // BLOCK), len(matrix) * (2 * matrix.row_length + 16))


class SlicedMatrix(SparseMatrix):
    """The copy is lossless. Views of some rows or columns are plain again."""

    def __init__(self, plain: SparseMatrix, slices: Any) -> None:
        vars(self).update(vars(plain))
        self._plain, self._slices, self._places = plain, slices, np.arange(len(self), dtype=np.uint32)

    def _through(self, kernel: Any, *arguments: Any, power: int = 1) -> list[Any]:
        """Like `_each`, on the slices."""
        storage, width = (*self._slices[:-1], power), self.width + LANES

        def part(start: int, stop: int) -> Any:
            ends = start * BLOCK, min(stop * BLOCK, len(self))
            return kernel(storage, self._places, *ends, BLOCK, width, *arguments)

        return _by_blocks(self, part)

    def _padded(self, w: Array) -> Array:
        padded = np.zeros(self.width + LANES)
        padded[: self.width] = w
        return padded

    def _unpadded(self, parts: list[Array]) -> Array:
        sums = added(parts)
        sums[self.width : -LANES] = sums[self.width + LANES :]
        return sums[:-LANES]

    def sweep(self, loop: Loop, targets: Targets, w: Array, constant: float, curvatures: Array) -> Array:
        arguments = loop, *targets.arguments(), self._padded(w), constant, curvatures
        return self._unpadded(self._through(PASSES.sweep, *arguments))

    def product(self, w: Array, constant: float = 0.0, *, power: int = 1) -> Array:
        out = np.empty(len(self))
        self._through(PASSES.product, self._padded(w), constant, out, power=power)
        return out

    def transposed_product(self, u: Array, *, power: int = 1) -> Array:
        return self._unpadded(self._through(PASSES.transposed_product, u, power=power))

    def normal_product(self, weights: Array, w: Array, constant: float) -> Array:
        return self._unpadded(self._through(PASSES.normal_product, weights, self._padded(w), constant))

    def row_norms(self, scales: Array) -> Array:
        return self.product(scales, power=2)

    def square_sums(self, weights: Array) -> Array:
        return self.transposed_product(weights, power=2)[:-1]

    def power_sums(self, weights: Array | None) -> Array:
        if not len(self._storage[2]):
            return super().power_sums(weights)
        weights = np.ones(len(self)) if weights is None else weights
        return np.array([self.transposed_product(weights, power=power)[:-1] for power in (1, 2, 4)])

    def take(self, rows: Indices) -> SparseMatrix:  # type: ignore[override]
        return self._plain.take(rows)

    def _holding(self, storage: tuple[Any, ...]) -> SparseMatrix:
        return self._plain._holding(storage)
