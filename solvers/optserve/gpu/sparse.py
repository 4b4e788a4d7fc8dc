"""Sparse storage on the device: compressed rows, with a single value if all are 1."""

import copy
from typing import Self

import cupy as cp
import numpy as np

from optserve.arrays import Array, Indices
from optserve.gpu import kernels
from optserve.gpu.launching import Grid, lanes_for
from optserve.gpu.matrix import GpuMatrix
from optserve.gpu.sums import added, spread
from optserve.gpu.transfers import OnDevice, download, upload
from optserve.matrices import Matrix
from optserve.matrices.sparse import sparse_shift


class GpuSparse(GpuMatrix):
    is_sparse = True
    _access = {"SPAN": kernels.sparse_span, "ENTRY": kernels.sparse_entry}  # noqa: RUF012

    @classmethod
    def of(cls, host: Matrix) -> Self:
        starts, columns, values = host._storage
        columns, values = (
            columns if len(columns) else np.zeros(1, np.uint32),
            values if len(values) else [1.0],
        )
        return cls(host, (upload(starts.view(np.int64)), upload(columns), upload(np.asarray(values))))

    def centered(self, weights: Array | None) -> tuple[Self, Array]:
        """The host's copy stays as it is, since it is only ever exported."""
        (starts, columns, values), sums, view = self._storage, self.power_sums(weights), copy.copy(self)
        view._storage = (starts, columns, self._one)
        view.shift = sparse_shift(self, view, weights, sums)
        if view.shift is self.shift:
            return self, sums
        view._storage = (starts, columns, values - upload(view.shift).take(columns))
        view._forget()
        return view, view.power_sums(weights)

    def _narrowed(self, columns: Indices) -> tuple[tuple[OnDevice, ...], float]:
        starts, old, values = self._storage
        places = self._places(columns).take(old)
        kept = cp.flatnonzero(places >= 0)
        if not len(kept):
            return (0 * starts, cp.zeros(1, np.uint32), self._one), 0.0
        values, length = values.take(kept) if len(values) > 1 else values, len(kept) / (len(starts) - 1)
        return (cp.searchsorted(kept, starts), places.take(kept).view(np.uint32), values), length

    def power_sums(self, weights: Array | None) -> Array:
        if not len(self):
            return np.zeros((3, self.width))
        if not (len(self._host._storage[2]) or self.shift.any()):
            return np.tile(download(self.transposed_product_there(self._kept(weights, 1)))[:-1], (3, 1))
        grid = Grid(len(self), lanes_for(self.row_length / 4))
        out = spread(grid, 3, self.width)
        grid.run(kernels.sparse_power_sums, *self._on, len(self), self._kept(weights, 1), out, **self._access)
        return download(added(out))

    def block_product_there(self, V: OnDevice) -> OnDevice:
        Z = cp.zeros((len(self), V.shape[1]))
        if Z.size and V.size:
            grid, V = Grid(len(self), min(lanes_for(V.shape[1]), 32)), cp.ascontiguousarray(V)
            grid.run(kernels.sparse_block_product, *self._on, V, Z, **self._access)
        return Z

    def block_transposed_product_there(self, U: OnDevice) -> OnDevice:
        if not (U.size and self.width):
            return cp.zeros((self.width, U.shape[1]))
        grid, U = Grid(len(self), min(lanes_for(U.shape[1]), 32)), cp.ascontiguousarray(U)
        out = spread(grid, self.width, U.shape[1])
        grid.run(kernels.sparse_block_transposed_product, *self._on, U, out, **self._access)
        return added(out)

    def gram_there(self, weights: OnDevice, columns: Indices) -> OnDevice:
        size, grid = len(columns) + 1, Grid(len(self), min(lanes_for(self.row_length), 32))
        out = spread(grid, size, size)
        if len(self):
            places = self._places(columns)
            grid.run(kernels.sparse_gram, *self._on, len(self), weights, places, out, **self._access)
        lower = added(out)
        lower[-1, -1] = weights.sum()
        return lower + cp.tril(lower, -1).T

    def row_gram(self, scales: Array) -> Array:
        gram, there = cp.empty((len(self), len(self))), upload(scales)
        for these, panel in self.panels():
            panel *= there
            gram[:, these] = self.block_product_there(panel.T)
        return download(gram)
