"""What dense and sparse storage share on the device.

Methods keep their vectors on the host. An operation sends its vectors, starts its kernels, and waits once,
for its result. The methods whose names end in `_there` take and give device arrays, and do not wait.
"""

from abc import abstractmethod

import cupy as cp
import numpy as np
from numpy.typing import NDArray

from optserve.arrays import Array, Indices
from optserve.factors import InverseFactor
from optserve.gpu import kernels
from optserve.gpu.factoring import inverse_factor
from optserve.gpu.launching import Grid, lanes_for
from optserve.gpu.passes import GpuPasses
from optserve.gpu.sums import added, spread
from optserve.gpu.transfers import OnDevice, download, upload
from optserve.jit import callbacks
from optserve.matrices import Targets
from optserve.matrices.blocks import SCRATCH
from optserve.pointwise import Loop


class GpuMatrix(GpuPasses):
    # Passes that are too rare to compile for each length of row.

    def add_rows(self, chosen: Indices, places: Indices, scales: Array, out: OnDevice) -> None:
        if len(chosen) and self.width:
            vectors = upload(chosen.astype(np.int32)), upload(places.astype(np.int32)), upload(scales)
            Grid(len(chosen), lanes_for(32)).run(kernels.add_rows, *self._on, *vectors, out, **self._access)

    def tallies(self, votes: Array, levels: Array) -> Array:
        out = spread(grid := Grid(len(self), lanes_for(32)), self.width, 4)
        if len(self) and self.width:
            grid.run(kernels.tallies, *self._on, upload(votes), upload(levels), out, **self._access)
        return download(added(out))[: self.width]

    def ranges(self, y: NDArray[np.intp], classes: int) -> Array:
        if not (len(self) and self.width):
            return np.zeros((self.width, classes, 3))
        grid, ends = Grid(len(self), lanes_for(32)), cp.full((self.width, classes, 2), -np.inf)
        copies = spread(grid, self.width, classes)
        grid.run(kernels.ranges, *self._on, upload(y), ends, copies, **self._access)
        counts = download(added(copies))[:, :, None]
        return np.concatenate([np.where(counts > 0, download(ends) * [-1, 1], 0.0), counts], axis=2)

    # Passes with several.

    @abstractmethod
    def block_product_there(self, V: OnDevice) -> OnDevice:
        """A V."""

    @abstractmethod
    def block_transposed_product_there(self, U: OnDevice) -> OnDevice:
        """A'U."""

    def block_product(self, V: Array, constant: Array) -> Array:
        return download(self.block_product_there(upload(V)) + upload(constant))

    def projected_norms(self, V: Array, constants: Array) -> Array:
        Z = self.block_product_there(upload(V.T[: self.width])) + upload(constants)
        return download((Z * Z).dot(cp.ones(len(constants))))

    def block_transposed_product(self, U: Array) -> Array:
        there = upload(U)
        return download(cp.concatenate([self.block_transposed_product_there(there), added(there)[None]]))

    def block_pass(
        self,
        loop: Loop,
        V: Array | None,
        constant: Array,
        targets: Targets,
        table: Array,
        backward: bool = True,
        fills: bool = False,
    ) -> tuple[Array, Array]:
        assert V is not None
        count = len(constant)
        if not len(self):
            return np.zeros((self.width * backward + 1, count)), np.zeros(2)
        given = upload(np.vstack([V, constant]))
        Z, sums = self.block_product_there(given[:-1]), cp.empty((len(self), 2 + SCRATCH))
        there = cp.empty(table.shape) if fills else self.twins.of(table)
        vectors = self._kept(targets.y, 0), self._kept(targets.weights, 1)
        function = callbacks[loop[0]]
        Grid(len(self), 1).run(
            kernels.block_rows, Z, given[-1], *vectors, there, loop[1:], sums, LOOP=function
        )
        if fills:
            there.get(out=table, blocking=False)
        image = [self.block_transposed_product_there(Z).ravel()] if backward else []
        flat = download(cp.concatenate([*image, added(Z), added(sums)[:2]]))
        return flat[:-2].reshape(-1, count), flat[-2:]

    # Products of the matrix with itself.

    @abstractmethod
    def gram_there(self, weights: OnDevice, columns: Indices) -> OnDevice:
        """`gram`, in double precision."""

    def gram(self, weights: Array, columns: Indices, units: Array | None = None) -> Array:
        return download(self.gram_there(upload(weights), columns))

    def factored_gram(
        self, weights: Array, columns: Indices, lift: Array | None, diagonal: Array, damping: float
    ) -> InverseFactor:
        return inverse_factor(self.gram_there(upload(weights), columns), lift, diagonal, damping)

    def scaled_gram(self, columns: Indices, table: Array, owners: Indices) -> Array:
        distinct, places = np.unique(columns, return_inverse=True)
        size, there = len(columns) + table.shape[1], upload(table)
        total, places, owners = cp.zeros((size, size)), upload(places), upload(owners)
        for these, panel in self.panels(distinct, room=2 * size):
            block = cp.concatenate([panel[:, places] * there[these][:, owners], there[these]], axis=1)
            total += block.T.dot(block)
        return download(total)
