"""What dense and sparse storage share on the device.

Methods keep their vectors on the host. An operation sends its vectors, starts its kernels, and waits once,
for its result. The methods whose names end in `_there` take and give device arrays, and do not wait.
"""

import copy
from abc import abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, Self

import cupy as cp
import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from optserve.arrays import Array, Indices
from optserve.factors import InverseFactor
from optserve.gpu import kernels
from optserve.gpu.algebra import GpuAlgebra
from optserve.gpu.factoring import inverse_factor
from optserve.gpu.launching import Grid, lanes_for
from optserve.gpu.transfers import OnDevice, Twins, download, pinned, upload
from optserve.jit import callbacks
from optserve.matrices import Matrix, Targets
from optserve.matrices.passes import Kernel
from optserve.pointwise import Loop

PANEL_BYTES = 2**29
_SPREAD_BYTES = 2**24  # Copies of a sum that threads add to, which together stay in the L2 cache.
_MOST_COPIES = 256


class GpuMatrix(Matrix):
    """It keeps the same rows on the host, for the steps that copy a few of them out."""

    device = "gpu"
    algebra = GpuAlgebra()

    _access: dict[str, Kernel]  # The kernels' SPAN and ENTRY.

    def __init__(self, host: Matrix, storage: tuple[OnDevice, ...]) -> None:
        self._host, self._storage = host, storage
        self.rows, self.width, self.shift, self.row_length = (
            host.rows,
            host.width,
            host.shift,
            host.row_length,
        )
        self._zero, self._one, self._all = cp.zeros(1), cp.ones(1), cp.asarray(np.array([-1], np.int32))
        self._whole = len(host) == host.source().shape[0] and _rises(host.rows)
        self.twins = Twins()
        self._forget()

    @classmethod
    @abstractmethod
    def of(cls, host: Matrix) -> Self:
        """Copy the data to the device."""

    @property
    def host(self) -> Matrix:
        return self._host

    def _forget(self) -> None:
        """Drop what was kept for these rows and this shift."""
        self._sample: tuple[Indices, Matrix] | None = None
        self._panel: OnDevice = None

    def afresh(self) -> Self:
        """The same data, with nothing kept from an earlier solve."""
        view = copy.copy(self)
        view.twins = Twins()
        view._forget()
        return view

    def take(self, rows: Indices) -> Self:
        view = copy.copy(self)
        view._host, view._whole = self._host.take(rows), False
        view.rows = view._host.rows
        view._forget()
        return view

    def sampled(self, rows: Indices) -> Matrix:
        if self._sample is None or self._sample[0] is not rows:
            self._sample = rows, self.take(rows)
        return self._sample[1]

    def narrowed(self, columns: Indices) -> Self:
        """The host's copy, which only lends it its rows, keeps every column."""
        view = copy.copy(self)
        view.width, view.shift = len(columns), self.shift[columns]
        view._storage, view.row_length = self._narrowed(columns)
        view._forget()
        return view

    @abstractmethod
    def _narrowed(self, columns: Indices) -> tuple[tuple[OnDevice, ...], float]:
        """The storage of these columns, and its `row_length`."""

    def dense_columns(self, columns: Indices) -> OnDevice:
        return cp.concatenate([panel for _, panel in self.panels(columns)])

    def row_buffer(self, *shape: int) -> Array:
        return pinned((len(self), *shape))

    def export(self, columns: Indices) -> sparse.csr_array:
        return self._host.export(columns)

    def source(self) -> Any:
        return self._host.source()

    def compiled(self, factory: Callable[[Kernel, Kernel], Kernel]) -> Kernel:
        raise NotImplementedError("a row-at-a-time kernel does not run on a GPU")

    # Passes with one vector.

    def sweep(self, loop: Loop, targets: Targets, w: Array, constant: float, curvatures: Array) -> Array:
        vectors = self._kept(targets.y, 0), self._kept(targets.weights, 1), self._kept(targets.offset, 0)
        kept = cp.empty(max(len(self), 1))
        sums = self._pass(vectors, (constant, *loop[1:]), upload(w), kept, LOOP=callbacks[loop[0]])
        if len(self):
            kept.get(out=curvatures, blocking=False)
        return download(sums)

    def product(self, w: Array, constant: float = 0.0) -> Array:
        return download(self.product_there(upload(w), constant))

    def kept(self, vector: Array) -> OnDevice:
        return self.twins.of(vector)

    def total_slack(self, loop: Loop, targets: Targets, z: OnDevice, change: OnDevice) -> float:
        if not len(self):
            return 0.0
        grid, vectors = Grid(len(self), 1), (self._kept(targets.y, 0), self._kept(targets.weights, 1))
        out = cp.empty(grid.groups)
        grid.run(kernels.total_slack, *vectors, z, change, loop[1:], out, LOOP=callbacks[loop[0]])
        return float(out.sum())

    def transposed_product(self, u: Array | OnDevice) -> Array:
        return download(self.transposed_product_there(upload(u)))

    def normal_product(self, weights: Array, w: Array, constant: float) -> Array:
        return download(self.normal_product_there(self.twins.of(weights), upload(w), constant))

    def row_norms(self, scales: Array) -> Array:
        access = self._access | {"ENTRY": kernels.squared_entry, "PLAIN_ENTRY": self._access["ENTRY"]}
        out, vectors = cp.empty(max(len(self), 1)), (self._zero, self._one, self._zero)
        self._any_pass(
            vectors, (0.0,) * 4, upload(scales), out, LOOP=kernels.affine, **access, BACKWARD=False
        )
        return download(out[: len(self)])

    def product_there(self, w: OnDevice, constant: float = 0.0) -> OnDevice:
        out, vectors = cp.empty(max(len(self), 1)), (self._zero, self._one, self._zero)
        self._pass(vectors, (constant, 0.0, 0.0, 0.0), w, out, LOOP=kernels.affine, BACKWARD=False)
        return out[: len(self)]

    def transposed_product_there(self, u: OnDevice) -> OnDevice:
        vectors, w = (self._zero, u, self._zero), cp.zeros(self.width)
        return self._pass(vectors, (0.0, 0.0, 1.0, 0.0), w, cp.empty(1), LOOP=kernels.affine, FORWARD=False)[
            :-3
        ]

    def normal_product_there(self, weights: OnDevice, w: OnDevice, constant: float) -> OnDevice:
        vectors = self._zero, weights, self._zero
        return self._pass(vectors, (constant, 1.0, 0.0, 0.0), w, cp.empty(1), LOOP=kernels.affine)[:-3]

    def _pass(self, vectors: Any, numbers: Any, w: OnDevice, kept: OnDevice, **constants: Any) -> OnDevice:
        """A'(s u), if BACKWARD, followed by the four sums."""
        return self._any_pass(vectors, numbers, w, kept, **constants, **self._access)

    def _any_pass(
        self, vectors: Any, numbers: Any, w: OnDevice, kept: OnDevice, **constants: Any
    ) -> OnDevice:
        constants = {"FORWARD": True, "BACKWARD": True} | constants
        grid = Grid(len(self), lanes_for(self.row_length / 4), 1024)
        out = spread(grid, self.width) if constants["BACKWARD"] else cp.empty((1, 1))
        return self._launch_pass(kernels.any_pass, grid, vectors, numbers, w, kept, out, constants)

    def _launch_pass(
        self,
        kernel: Kernel,
        grid: Grid,
        vectors: Any,
        numbers: Any,
        w: OnDevice,
        kept: OnDevice,
        out: OnDevice,
        constants: dict[str, Any],
    ) -> OnDevice:
        if not len(self):
            return cp.zeros(self.width + kernels.SUMS)
        totals, numbers = cp.empty((grid.groups, kernels.SUMS)), tuple(map(float, numbers))
        w = w if self.width else self._zero
        grid.run(kernel, *self._on, len(self), vectors, numbers, w, kept, out, totals, **constants)
        return cp.concatenate([added(out)[: self.width], added(totals)]) if constants["BACKWARD"] else None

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
        Z, sums = self.block_product_there(given[:-1]), cp.empty((len(self), 2))
        there = cp.empty(table.shape) if fills else self.twins.of(table)
        vectors = self._kept(targets.y, 0), self._kept(targets.weights, 1)
        function = callbacks[loop[0]]
        Grid(len(self), 1).run(
            kernels.block_rows, Z, given[-1], *vectors, there, loop[1:], sums, LOOP=function
        )
        if fills:
            there.get(out=table, blocking=False)
        image = [self.block_transposed_product_there(Z).ravel()] if backward else []
        flat = download(cp.concatenate([*image, added(Z), added(sums)]))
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

    def panels(
        self, columns: Indices | None = None, roots: OnDevice = None, room: int = 0
    ) -> Iterator[tuple[slice, OnDevice]]:
        """Dense float64 copies of these columns, a run of rows at a time.

        With `roots`, each row is multiplied by its root, which follows it as one more column.
        `room` is how many numbers the caller will make of each row.
        """
        size = self.width if columns is None else len(columns)
        places, step = self._places(columns), max(PANEL_BYTES // (8 * max(size + 1, room)), 1)
        for first in range(0, len(self), step):
            these = slice(first, min(first + step, len(self)))
            panel = self._blank((these.stop - first, size + (roots is not None)))
            if roots is not None:
                panel[:, -1] = roots[these]
            if size:
                scales = self._one if roots is None else roots
                grid = Grid(len(panel), lanes_for(self.row_length / 4))
                grid.run(kernels.gather, *self._on, first, scales, places, panel, **self._access)
            yield these, panel

    def _blank(self, shape: tuple[int, int]) -> OnDevice:
        return cp.zeros(shape)

    def _places(self, columns: Indices | None) -> OnDevice:
        places = np.full(max(self.width, 1), -1, np.int32)
        chosen = np.arange(self.width) if columns is None else columns
        places[chosen] = np.arange(len(chosen))
        return upload(places)

    @property
    def _on(self) -> tuple[Any, OnDevice]:
        """A kernel's `storage` and `rows`."""
        return self._storage, self._all if self._whole else self.twins.of(self.rows).view(np.int32)

    def _kept(self, vector: Array | None, otherwise: int) -> OnDevice:
        return (self._zero, self._one)[otherwise] if vector is None else self.twins.of(vector)


def _rises(rows: Indices) -> bool:
    return bool((rows[1:] > rows[:-1]).all())


def spread(grid: Grid, *shape: int) -> OnDevice:
    """Zeroed copies of a sum. Threads that add to the same number wait for each other."""
    shape = tuple(max(side, 1) for side in shape)
    copies = min(max(_SPREAD_BYTES // (8 * int(np.prod(shape))), 1), grid.groups, _MOST_COPIES)
    return cp.zeros((copies, *shape))


def added(parts: OnDevice) -> OnDevice:
    """The sum along the first axis. As a product it is several times quicker than CuPy's own."""
    if len(parts) == 1:
        return parts[0]
    size = int(np.prod(parts.shape[1:]))
    return cp.ones(len(parts)).dot(parts.reshape(len(parts), size)).reshape(parts.shape[1:])
