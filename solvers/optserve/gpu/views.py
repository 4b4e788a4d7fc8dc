"""Some rows of data that is on the device: its views, and dense copies of parts of it."""

import copy
from abc import abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, Self

import cupy as cp
import numpy as np
from scipy import sparse

from optserve.arrays import Array, Indices
from optserve.gpu import kernels
from optserve.gpu.algebra import GpuAlgebra
from optserve.gpu.launching import Grid, lanes_for
from optserve.gpu.transfers import OnDevice, Twins, pinned, upload
from optserve.matrices import Matrix
from optserve.matrices.passes import Kernel

PANEL_BYTES = 2**29


class GpuView(Matrix):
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

    def kept(self, vector: Array) -> OnDevice:
        return self.twins.of(vector)

    def _kept(self, vector: Array | None, otherwise: int) -> OnDevice:
        return (self._zero, self._one)[otherwise] if vector is None else self.twins.of(vector)


def _rises(rows: Indices) -> bool:
    return bool((rows[1:] > rows[:-1]).all())
