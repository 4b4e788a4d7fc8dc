"""The Newton system of a linear model in its rows' dual values u and its variables x:

    du = weights * (shift + A dx),        A'(u + du) + diagonal * dx = right.

Interior-point steps solve it, and so does the repair of a dual point. An infinite entry of
`diagonal` holds its variable still, and drops its equation.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from optserve.arrays import Array, Indices, Operator
from optserve.factors import TRUSTED_PIVOT, InverseFactor, cholesky, factorise
from optserve.iterative import conjugate_gradients
from optserve.problems.design import Design

MOST_FACTORED = 4096
_MOST_PRECONDITIONED = 3000
_MOST_PRODUCTS = 300
_DAMPING = 1e-11


class RowSystem(ABC):
    def __init__(self, design: Design, weights: Array, diagonal: Array) -> None:
        self.design, self.weights, self.diagonal = design, weights, diagonal

    @abstractmethod
    def solve(self, u: Array, shift: Array, right: Array) -> tuple[Array, Array]:
        """dx and du."""


def row_system(design: Design, weights: Array, diagonal: Array, late: Callable[[], bool]) -> RowSystem:
    """Factored on whichever side is smaller. The weights must be positive."""
    variables = np.flatnonzero(diagonal < np.inf).astype(np.uint32)
    rows, count = len(design), len(variables)
    wide = count > min(max(2 * rows, 500), MOST_FACTORED)
    if wide and 0 < rows <= MOST_FACTORED and design.comm.size == 1:
        return _ByRows(design, weights, diagonal)
    return _ByColumns(design, weights, diagonal, variables, late)


class _ByColumns(RowSystem):
    """Eliminates du. Too many variables to factor are left to conjugate gradients."""

    def __init__(
        self, design: Design, weights: Array, diagonal: Array, variables: Indices, late: Callable[[], bool]
    ) -> None:
        super().__init__(design, weights, diagonal)
        self._variables, self._late = variables, late
        if len(variables) > MOST_FACTORED:
            self._invert = self._iteration()
        elif (factor := self._factored_there(variables)) and factor.least_pivot > TRUSTED_PIVOT:
            self._invert = factor.solve
        else:
            self._invert = factorise(self._block(variables), self._product).solve

    def solve(self, u: Array, shift: Array, right: Array) -> tuple[Array, Array]:
        dx, right = np.zeros(len(right)), right - self.design.transposed_product(u + self.weights * shift)
        dx[self._variables] = self._invert(right[self._variables])
        du = self.design.product(dx)
        du += shift
        du *= self.weights
        return dx, du

    def _factored_there(self, variables: Indices, damping: float = 0.0) -> InverseFactor | None:
        return self.design.factored_gram(self.weights, variables, self.diagonal[variables], damping)

    def _block(self, variables: Indices) -> Array:
        block = self.design.gram(self.weights, variables)
        block.flat[:: len(block) + 1] += self.diagonal[variables]
        return block

    def _product(self, part: Array) -> Array:
        direction = np.zeros(len(self.diagonal))
        direction[self._variables] = part
        image: Array = self.design.normal_product(self.weights, direction)[self._variables]
        return image + self.diagonal[self._variables] * part

    def _iteration(self) -> Operator:
        """Preconditioned by a factor on the variables that the rows, and not the diagonal, determine."""
        design, variables = self.design, self._variables
        design.count_pass()
        squares = design.comm.all_reduce(design.matrix.power_sums(self.weights)[1])
        squares = np.append(squares, design.total(self.weights.sum()))[variables]
        total = squares + self.diagonal[variables]
        total[total == 0] = 1.0
        shares = np.where(variables == design.width, 2.0, squares / total)
        count = min(_MOST_PRECONDITIONED, int((shares > 0.01).sum()))
        chosen = np.sort(np.lexsort((-squares, -shares))[:count])
        some = variables[chosen]
        factor = self._factored_there(some, _DAMPING) or cholesky(self._block(some), _DAMPING)

        def precondition(residual: Array) -> Array:
            guess: Array = residual / total
            if factor.least_pivot:
                guess[chosen] = factor.solve(residual[chosen])
            return guess

        def invert(right: Array) -> Array:
            enough = 1e-16 * float(right @ (right / total))

            def done(residual: Array) -> bool:
                return float(residual @ (residual / total)) <= enough or self._late()

            return conjugate_gradients(self._product, right, precondition, done, _MOST_PRODUCTS)

        return invert


class _ByRows(RowSystem):
    """Eliminates the coefficients, which leaves one equation for each row and one for the intercept."""

    def __init__(self, design: Design, weights: Array, diagonal: Array) -> None:
        super().__init__(design, weights, diagonal)
        # A coefficient that nothing holds is given a slight proximal term, so that it can be eliminated.
        squares = np.where(design.columns.squares > 0, design.columns.squares, 1.0)
        own = diagonal[: design.width]
        self._inverse = 1 / np.where(own > 0, own, 1e-8 * np.median(weights) * squares)
        matrix = self._row_gram()
        # Centred rows add up to nothing, which would leave the matrix all but singular.
        self._lift = float(np.median(matrix.diagonal() + 1 / weights)) if design.intercept else 0.0
        matrix += self._lift
        matrix.flat[:: len(matrix) + 1] += 1 / weights
        self._factor = factorise(matrix, self._product)
        self._level = self._factor.solve(np.ones(len(design)))

    def solve(self, u: Array, shift: Array, right: Array) -> tuple[Array, Array]:
        dx, du = self._solve(shift, right - self.design.transposed_product(u))
        # Loosely held coefficients magnify rounding errors, which a second solve takes out of the rows.
        more = self._solve(shift + self.design.product(dx) - du / self.weights, np.zeros(len(right)))
        return dx + more[0], du + more[1]

    def _solve(self, shift: Array, right: Array) -> tuple[Array, Array]:
        design = self.design
        du = self._factor.solve(shift + design.product(self._scaled(right)))
        step = (right[-1] - du.sum()) / self._level.sum() if design.intercept else 0.0
        du += step * self._level
        step -= self._lift * du.sum()
        return self._scaled(right - design.transposed_product(du), step), du

    def _scaled(self, vector: Array, intercept: float = 0.0) -> Array:
        return np.append(self._inverse * vector[: self.design.width], intercept)[: len(vector)]

    def _product(self, du: Array) -> Array:
        dx = self._scaled(self.design.transposed_product(du), self._lift * du.sum())
        return self.design.product(dx) + du / self.weights

    def _row_gram(self) -> Array:
        design, matrix, lift = self.design, self.design.matrix, self.design.columns.lift
        design.count_pass()
        if matrix.is_sparse and matrix.row_length < design.width / 10:
            along = matrix.product(self._inverse * lift, float(self._inverse @ lift**2) / 2)
            return np.asarray(matrix.row_gram(self._inverse) + along + along[:, None], order="C")
        algebra, columns = matrix.algebra, np.flatnonzero(self._inverse).astype(np.uint32)
        gram = algebra.zeros(len(design), len(design))
        for some in np.array_split(columns, 1 + len(columns) * len(design) // (4 * algebra.held)):
            block = matrix.dense_columns(some) + algebra.there(lift[some])
            block *= algebra.there(np.sqrt(self._inverse[some]))
            gram += block @ block.T
        return algebra.here(gram)
