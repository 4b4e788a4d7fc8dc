"""Dense storage on the device: row by row, in the user's own numeric type."""

import copy
from collections.abc import Iterable
from typing import Any, Self

import cupy as cp
import numpy as np

from optserve.arrays import Array, Indices
from optserve.gpu import kernels
from optserve.gpu.launching import Grid, lanes_for
from optserve.gpu.matrix import GpuMatrix
from optserve.gpu.sums import added
from optserve.gpu.transfers import OnDevice, download, upload
from optserve.gpu.views import PANEL_BYTES
from optserve.matrices import DenseMatrix, Matrix

_IN_REGISTERS = 16  # The most entries of a row that one lane holds.
_KEPT_SHARE = 1 / 8  # Of the device's memory, for a float64 copy that block passes read.


class GpuDense(GpuMatrix):
    _access = {"SPAN": kernels.dense_span, "ENTRY": kernels.dense_entry}  # noqa: RUF012
    _host: DenseMatrix

    @classmethod
    def of(cls, host: Matrix) -> Self:
        return cls(host, (upload(host.source()), upload(host.shift)))

    def centered(self, weights: Array | None) -> tuple[Self, Array]:
        view = copy.copy(self)
        view._host = self._host.shifted()
        view.shift, view._storage = view._host.shift, (self._storage[0], upload(view._host.shift))
        view._forget()
        return view, view.power_sums(weights)

    def _narrowed(self, columns: Indices) -> tuple[tuple[OnDevice, ...], float]:
        values = self._storage[0].take(upload(columns.view(np.int32)), axis=1)
        return (values, upload(self.shift[columns])), len(columns)

    def power_sums(self, weights: Array | None) -> Array:
        if not (len(self) and self.width):
            return np.zeros((3, self.width))
        grid = Grid(len(self) * self.width, 1)
        out = cp.empty((max(min(grid.groups // self.width, len(self)), 1), 3, self.width))
        grid.run(kernels.dense_power_sums, *self._on, len(self), self._kept(weights, 1), out)
        return download(added(out))

    @property
    def _plain(self) -> bool:
        """Whether cuBLAS can multiply by the array itself, which needs no compiling and no atomic sums."""
        X = self._storage[0]
        return self._whole and X.size > 0 and X.dtype == np.float64 and not self.shift.any()

    def product_there(self, w: OnDevice, constant: float = 0.0) -> OnDevice:
        return self._storage[0].dot(w) + constant if self._plain else super().product_there(w, constant)

    def transposed_product_there(self, u: OnDevice) -> OnDevice:
        if not (self._plain and len(u) == len(self)):
            return super().transposed_product_there(u)
        return cp.concatenate([u.dot(self._storage[0]), u.sum(keepdims=True)])

    def _pass(self, vectors: Any, numbers: Any, w: OnDevice, kept: OnDevice, **constants: Any) -> OnDevice:
        lanes = lanes_for(self.width / _IN_REGISTERS)
        if not 0 < self.width <= lanes * _IN_REGISTERS:
            return super()._pass(vectors, numbers, w, kept, **constants)
        constants = {
            "BACKWARD": True,
            **constants,
            "FORWARD": True,
            "COUNT": 4 * -(-self.width // (4 * lanes)),
        }
        grid = Grid(len(self), lanes, 512)
        out = cp.empty((grid.groups, self.width))
        return self._launch_pass(kernels.dense_pass, grid, vectors, numbers, w, kept, out, constants)

    def _blank(self, shape: tuple[int, int]) -> OnDevice:
        return cp.empty(shape)

    def blocks(self) -> Iterable[tuple[slice, OnDevice]]:
        """Every column's `panels`, which are kept for the next pass if they are small beside the memory."""
        if (
            self._panel is None
            and 8 * len(self) * self.width <= _KEPT_SHARE * cp.cuda.runtime.memGetInfo()[1]
        ):
            self._panel = list(self.panels())
        return self.panels() if self._panel is None else self._panel

    def block_product_there(self, V: OnDevice) -> OnDevice:
        Z = cp.empty((len(self), V.shape[1]))
        for these, panel in self.blocks():
            panel.dot(V, out=Z[these])
        return Z

    def block_transposed_product_there(self, U: OnDevice) -> OnDevice:
        total = cp.zeros((self.width, U.shape[1]))
        for these, panel in self.blocks():
            total += panel.T.dot(U[these])
        return total

    def gram_there(self, weights: OnDevice, columns: Indices) -> OnDevice:
        total = cp.zeros((len(columns) + 1,) * 2)
        for _, panel in self.panels(columns, cp.sqrt(weights)):
            total += panel.T.dot(panel)
        return total

    def row_gram(self, scales: Array) -> Array:
        total, roots = cp.zeros((len(self), len(self))), upload(np.sqrt(scales))
        step = max(PANEL_BYTES // (8 * max(len(self), 1)) - 1, 1)
        for first in range(0, self.width, step):
            for _, panel in self.panels(np.arange(first, min(first + step, self.width), dtype=np.uint32)):
                panel *= roots[first : first + step]
                total += panel.dot(panel.T)
        return download(total)
