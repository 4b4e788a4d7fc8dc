"""The linear map from the solver's variables to each row's predictor.

With an intercept the variables are x = (w, b'), where b' is the predictor at the mean row. That
makes the intercept independent of the columns, however far they lie from zero, and changes
neither the coefficients nor the penalty. Without an intercept, x = w.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.linalg import blas

from optserve.arrays import Array, Indices
from optserve.comm import Alone, Comm
from optserve.costs import LEAST_ON_DEVICE
from optserve.factors import InverseFactor
from optserve.matrices import Matrix, Targets
from optserve.matrices.algebra import Table
from optserve.pointwise import Loop
from optserve.records import changed
from optserve.work import Work

_HUGE = 1e308


@dataclass(frozen=True)
class Columns:
    """Weighted statistics of the columns, about their means if there is an intercept and else about 0.

    Each shard's matrix has its own shift, so `lift` differs by rank. The others are the same on all.
    """

    lift: Array  # The matrix's shift less the mean: adding it to a stored row centres that row.
    levels: Array  # The size of what the kernels subtract from each entry.
    squares: Array  # Mean squares.
    stored: Array  # Root mean squares of the entries as the kernels read them.
    peaks: Array  # Kurtosis of those entries; 1 / peaks is about the share of rows that carry a column.
    first_shift: Array  # These two are the first shard's.
    first_lift: Array

    @property
    def means(self) -> Array:
        return self.first_shift - self.first_lift


def measure(matrix: Matrix, weights: Array | None, intercept: bool, comm: Comm) -> tuple[Matrix, Columns]:
    """One pass. A column with a NaN or an infinity gets non-finite statistics."""
    centering = intercept and len(matrix)
    matrix, sums = matrix.centered(weights) if centering else (matrix, matrix.power_sums(weights))
    total = own = len(matrix) if weights is None else float(weights.sum())
    common, lift = matrix.shift, np.zeros(matrix.width)
    first_lift, apart, powers = lift, lift, sums[1:]
    if comm.size > 1:
        shares = comm.stack(own)
        total = shares.sum()
        if intercept:
            # Subtracting the shifts from each other first keeps a constant column exactly 0.
            common = comm.broadcast(matrix.shift, int(np.argmax(shares > 0)))
            apart = matrix.shift - common
            powers = powers + own * np.array([apart**2, apart**4])
    if intercept:
        first_lift = -comm.all_reduce(sums[0] + own * apart) / total
        lift = apart + first_lift
    centered = sums[1] + lift * (2 * sums[0] + own * lift)
    squares, stored, fourths = comm.all_reduce(np.array([centered, *powers])) / total
    peaks = np.fmax(np.minimum(fourths, _HUGE) / np.maximum(stored * stored, 1 / _HUGE), 1.0)
    squares = np.maximum(squares, 0.0)
    return matrix, Columns(lift, abs(common), squares, np.sqrt(stored), peaks, common, first_lift)


@dataclass(frozen=True)
class Design:
    """The map x -> z, on some rows. It counts the work and adds up over shards."""

    matrix: Matrix
    columns: Columns
    intercept: bool
    comm: Comm
    work: Work
    pass_rows: int  # This shard's rows in one whole pass.

    def __len__(self) -> int:
        return len(self.matrix)

    @property
    def width(self) -> int:
        return self.matrix.width

    def take(self, rows: Indices | None) -> Self:
        return self if rows is None else changed(self, matrix=self.matrix.sampled(rows))

    def constant(self, x: Array) -> float:
        """What is added to the product of the stored matrix and w."""
        return float(x[-1] + self.columns.lift @ x[:-1]) if self.intercept else 0.0

    def bias(self, x: Array) -> Any:
        """The intercept for the user's own columns; one for each column of x, if that is a table."""
        if not self.intercept:
            return 0.0
        return x[-1] + self.columns.first_lift @ x[:-1] - self.columns.first_shift @ x[:-1]

    def local(self) -> Self:
        """It sums over this shard alone."""
        return replace(self, comm=Alone(), work=self.work.local())

    def extent(self, weights: Array | None) -> tuple[int, float, float]:
        """Over all shards: the rows, their weight, and the stored entries in an average one."""
        count, length = len(self), self.matrix.row_length
        rows, weight, entries = self.comm.total(
            count, count if weights is None else weights.sum(), count * length
        )
        return round(rows), weight, entries / max(rows, 1) if self.comm.size > 1 else length

    def sweep(self, loop: Loop, targets: Targets, x: Array, curvatures: Array) -> tuple[Array, Array]:
        """The weighted sums of the rows' gradients; and of their losses, squared slopes and curvatures."""
        self.count_pass()
        sums = self.matrix.sweep(loop, targets, x[: self.width], self.constant(x), curvatures)
        self._center(sums[:-3])
        sums = self.comm.all_reduce(sums)
        return sums[: self.width + self.intercept], sums[-3:]

    def product(self, x: Array) -> Array:
        self.count_pass()
        return self.matrix.product(x[: self.width], self.constant(x))

    def product_there(self, x: Array) -> Table:
        """`product`, left in the matrix's memory."""
        self.count_pass()
        return self.matrix.product_there(self.matrix.algebra.there(x[: self.width]), self.constant(x))

    def transposed_product(self, u: Table) -> Array:
        self.count_pass()
        return self.comm.all_reduce(self._center(self.matrix.transposed_product(u)))

    def normal_product(self, weights: Array, x: Array) -> Array:
        self.count_pass()
        sums = self.matrix.normal_product(weights, x[: self.width], self.constant(x))
        return self.comm.all_reduce(self._center(sums))

    def gram(self, weights: Array, variables: Indices | None = None, *, rough: bool = False) -> Array:
        """The weighted Gram matrix of these variables, which must include the intercept if there is one."""
        self.count_pass()
        chosen = self._columns(variables)
        units = np.where(self.columns.stored > 0, self.columns.stored, 1.0) if rough else None
        gram = self.matrix.gram(weights, chosen, units)
        if not self.intercept:
            return self.comm.all_reduce(np.ascontiguousarray(gram[:-1, :-1]))
        lift = np.append(self.columns.lift[chosen], 0.0)
        other = gram[-1] + gram[-1, -1] / 2 * lift
        for left, right in ((lift, other), (other, lift)):
            blas.dger(1.0, left, right, a=gram.T, overwrite_a=1)
        return self.comm.all_reduce(gram)

    def factored_gram(
        self, weights: Array, variables: Indices | None, diagonal: Array, damping: float = 0.0
    ) -> InverseFactor | None:
        """`gram` plus this diagonal, factored on the device, if there is one and it has all the rows."""
        if self.comm.size > 1 or self.matrix.device == "cpu" or len(diagonal) < LEAST_ON_DEVICE:
            return None
        self.count_pass()
        chosen = self._columns(variables)
        lift = self.columns.lift[chosen] if self.intercept else None
        return self.matrix.factored_gram(weights, chosen, lift, diagonal, damping)

    def _columns(self, variables: Indices | None) -> Indices:
        return (
            np.arange(self.width, dtype=np.uint32) if variables is None else variables[variables < self.width]
        )

    def row_norms(self, scales: Array) -> Array:
        self.count_pass()
        return self.matrix.row_norms(scales)

    def total(self, value: float | np.bool_) -> float:
        """The sum of a number over shards."""
        return self.comm.total(value)[0]

    def count_pass(self) -> None:
        self.work.read(len(self) / self.pass_rows, len(self) * self.matrix.row_length)

    def _center(self, sums: Array) -> Array:
        """Turn (A'u, sum of u) into the gradient in x, in place."""
        if not self.intercept:
            return sums[:-1]
        sums[:-1] += self.columns.lift * sums[-1]
        return sums
