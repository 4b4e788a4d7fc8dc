"""The Matrix interface: everything that depends on how and where the data is stored."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from optserve import pointwise, threads
from optserve.arrays import Array, Indices, frozen, optional
from optserve.factors import InverseFactor
from optserve.matrices import blocks, row_kernels
from optserve.matrices.algebra import Algebra, Table
from optserve.matrices.passes import Kernel, Passes, compile_on_entries
from optserve.pointwise import Loop


@dataclass(frozen=True)
class Targets:
    """What a loss needs of each row besides its features. Weights of None are all 1."""

    y: Array
    weights: Array | None = None
    offset: Array | None = None

    def take(self, rows: Indices) -> "Targets":
        weights, offset = (None if v is None else v.take(rows) for v in (self.weights, self.offset))
        return Targets(self.y.take(rows), weights, offset)

    @property
    def total_weight(self) -> float:
        return len(self.y) if self.weights is None else float(self.weights.sum())

    def total_loss(self, loop: Loop, constant: float) -> float:
        """The weighted sum of the losses at z = constant + offset."""

        def part(start: int, stop: int) -> float:
            y, weights, offset = (vector[start:stop] for vector in self.arguments())
            return pointwise.total_loss(loop, y, weights, offset, constant)

        return sum(threads.split(part, len(self.y), 16 * len(self.y)))

    def arguments(self) -> tuple[Array, Array, Array]:
        return frozen(self.y), optional(self.weights), optional(self.offset)


_NO_TARGETS = Targets(np.empty(0))


class Matrix(ABC):
    """Some rows of a stored matrix, less a constant row `shift`.

    Taking rows copies no data. A vector with an entry for each row follows the order of `rows`.
    """

    device: ClassVar[str] = "cpu"
    algebra: ClassVar[Algebra] = Algebra()
    is_sparse: ClassVar[bool] = False

    rows: Indices
    width: int
    shift: Array
    row_length: float  # Stored entries in an average row.

    _passes: Passes
    _block_pass: Kernel
    _storage: tuple[Any, ...]
    _block: int  # Rows handled together: few enough to stay in cache between the two products.
    _entry_cost: float  # Time for one stored entry, in multiply-adds of a dense product.

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def host(self) -> "Matrix":
        """The same rows in the host's memory."""
        return self

    def row_buffer(self, *shape: int) -> Array:
        """Room for what a pass writes about each row."""
        return np.empty((len(self), *shape))

    def take(self, rows: Indices) -> Self:
        view = copy.copy(self)
        view.rows = self.rows.take(rows)
        return view

    def sampled(self, rows: Indices) -> "Matrix":
        """Like `take`, for rows that will be read several times, so that a small copy may pay."""
        return self.take(rows)

    @abstractmethod
    def narrowed(self, columns: Indices) -> "Matrix":
        """The same rows with a copy of only these columns, which must rise. It has no `source` to export."""

    @abstractmethod
    def dense_columns(self, columns: Indices) -> Table:
        """A float64 copy of these columns, which must rise."""

    def quicker_order(self) -> Indices | None:
        """An order of the rows in which passes take less time, if there is one."""
        return None

    @abstractmethod
    def centered(self, weights: Array | None) -> tuple[Self, Array]:
        """The same matrix, shifted so that no column's mean dwarfs its spread, and its power sums."""

    @abstractmethod
    def power_sums(self, weights: Array | None) -> Array:
        """For each column, the weighted sums of its entries, their squares and their fourth powers."""

    @abstractmethod
    def gram(self, weights: Array, columns: Indices, units: Array | None = None) -> Array:
        """B' diag(weights) B, where B is the chosen columns, in rising order, and a column of ones.

        Given `units`, the typical size of each column's entries, single precision is allowed.
        """

    def factored_gram(
        self, weights: Array, columns: Indices, lift: Array | None, diagonal: Array, damping: float
    ) -> InverseFactor | None:
        """If a device can do it all: `factors.cholesky` of the Gram matrix plus this diagonal.

        `lift` is first added to each row. With None, the column of ones is left out.
        """
        return None

    @abstractmethod
    def scaled_gram(self, columns: Indices, table: Array, owners: Indices) -> Array:
        """B'B, where B holds each column times its owner's column of the table, and then the table itself.

        Columns rise, and may repeat.
        """

    @abstractmethod
    def row_gram(self, scales: Array) -> Array:
        """A diag(scales) A', for few rows."""

    @abstractmethod
    def export(self, columns: Indices) -> sparse.csr_array:
        """A copy of these columns, as the user gave them."""

    @abstractmethod
    def source(self) -> Any:
        """The whole array or CSR matrix, unshifted, which `rows` index."""

    def sweep(self, loop: Loop, targets: Targets, w: Array, constant: float, curvatures: Array) -> Array:
        """The fused pass, at z = A w + constant + offset, with s the weights and u = loss'(z).

        Returns A'(s u) followed by the sums of s u, s loss, s u^2 and s loss'', and writes each
        row's s loss'' to `curvatures`. `loop` is the address of the loss's compiled derivatives.
        """
        return self._sum(self._passes.sweep, loop, *targets.arguments(), w, constant, curvatures)

    def product(self, w: Array, constant: float = 0.0) -> Array:
        """A w + constant."""
        out = np.empty(len(self))
        self._each(self._passes.product, w, constant, out)
        return out

    def product_there(self, w: Table, constant: float = 0.0) -> Table:
        """`product`, with both vectors in the algebra's memory."""
        return self.product(w, constant)

    def kept(self, vector: Array) -> Table:
        """In the algebra's memory, copied at most once. The vector must never change."""
        return vector

    def total_slack(self, loop: Loop, targets: Targets, z: Table, change: Table) -> float:
        """`pointwise.total_slack` of these rows."""
        y, weights, _ = targets.arguments()

        def part(start: int, stop: int) -> float:
            these = slice(start, stop)
            return pointwise.total_slack(loop, y[these], weights[these], z[these], change[these])

        return sum(threads.split(part, len(self), 16 * len(self)))

    def transposed_product(self, u: Table) -> Array:
        """A'u followed by the sum of u."""
        return self._sum(self._passes.transposed_product, u)

    def normal_product(self, weights: Array, w: Array, constant: float) -> Array:
        """The transposed product of weights * (A w + constant), in one pass. `weights` must never change."""
        return self._sum(self._passes.normal_product, weights, w, constant)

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
        """The fused pass for several vectors, the columns of V. None stands for zeros.

        For each block of rows, `loop(count, Z, y, weights, table, sums)` overwrites Z = A V + constant
        with U, and may add to two `sums`. Returns A'U above a row of U's column sums, and those `sums`.
        Unless `backward`, A'U is left out. `table` has a row for each of the matrix's, which the loop reads
        or else `fills`. One that it reads must never change afterwards.
        """
        V = np.empty((0, len(constant))) if V is None else np.ascontiguousarray(V)
        y, weights, _ = targets.arguments()
        arguments = (
            loop,
            frozen(V),
            frozen(np.ascontiguousarray(constant)),
            y,
            weights,
            frozen(table),
            backward,
        )
        # Each further thread has a sum of its own to clear and to add.
        work = len(constant) * (len(self) * (self.row_length * self._entry_cost / 4 + 16) - 2 * self.width)
        sums = added(self._each(self._block_pass, *arguments, work=work))
        return sums[:-2], sums[-2:, 0].copy()

    def block_product(self, V: Array, constant: Array) -> Array:
        """A V + constant."""
        out = np.empty((len(self), len(constant)))
        self.block_pass(
            blocks.copying(len(constant), out=True), V, constant, _NO_TARGETS, out, backward=False
        )
        return out

    def block_transposed_product(self, U: Array) -> Array:
        """A'U above a row of U's column sums."""
        loop, zeros = blocks.copying(U.shape[1], out=False), np.zeros(U.shape[1])
        return self.block_pass(loop, None, zeros, _NO_TARGETS, np.ascontiguousarray(U))[0]

    def row_norms(self, scales: Array) -> Array:
        """For each row, the sum over j of scales[j] * A[i, j]^2."""
        out = np.empty(len(self))
        self._each(self._passes.row_norms, scales, out)
        return out

    def projected_norms(self, V: Array, constants: Array) -> Array:
        """For each row a, |V a + constants|^2. Any further columns of V are ignored."""
        kernel, out = self.compiled(row_kernels.projected_norms), np.empty(len(self))
        work = len(self) * self.row_length * len(constants)
        threads.split(lambda start, stop: kernel(start, V, constants, out[start:stop]), len(self), work)
        return out

    def add_rows(self, chosen: Indices, places: Indices, scales: Array, out: Table) -> None:
        """out[places[k]] += scales[k] * A[chosen[k]]. `out` may have further columns."""
        self.compiled(row_kernels.add_rows)(chosen, places, scales, out)

    def tallies(self, votes: Array, levels: Array) -> Array:
        """For each column, four sums over those of its stored entries, plus its level, that are not zero.

        They are of 1, the binary exponent, the size, and the sign times the row's vote.
        """
        sums: Array = self.compiled(row_kernels.tallies)(frozen(votes), frozen(levels))
        return sums

    def ranges(self, y: NDArray[np.intp], classes: int) -> Array:
        """For each column and class: the least and the largest stored entry, and how many there are."""
        ranges: Array = self.compiled(row_kernels.ranges)(y, self.width, classes)
        return ranges

    def compiled(self, factory: Callable[[Kernel, Kernel], Kernel]) -> Kernel:
        """A row-at-a-time kernel, written once for every storage. It runs on the host.

        `factory(span, entry)` returns `kernel(storage, rows, ...)`, with the operations that `passes`
        describes. This compiles it and fills in those two arguments.
        """
        kernel = compile_on_entries(factory, self._passes.span, self._passes.entry)
        return partial(kernel, self._storage, self.rows)

    def _each(self, kernel: Any, *arguments: Any, work: float | None = None) -> list[Any]:
        def part(start: int, stop: int) -> Any:
            return kernel(self._storage, self.rows, start, stop, self._block, self.width, *arguments)

        work = len(self) * (self.row_length * self._entry_cost + 16) if work is None else work
        return threads.split(part, len(self), work)

    def _sum(self, kernel: Any, *arguments: Any) -> Array:
        return added(self._each(kernel, *arguments))


def added(parts: list[Array]) -> Array:
    """The threads' sums, added in a fixed order so that a run repeats exactly."""
    total = parts[0]
    for part in parts[1:]:
        total += part
    return total
