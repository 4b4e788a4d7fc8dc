"""The softmax problem with l2, in the span of the rows: W = A' alpha, with a row of alpha for each of A's.

With G = A A' the predictors are G alpha, and the gradient in W is A' gamma, where gamma = s (p - e_y) +
l2 alpha. So a method needs only products with G, and vectors as long as the rows, to take the very steps
that it would take on W. An iterate holds alpha and then G alpha, and a gradient G gamma / 2 and then
gamma / 2. Their plain product is then that of the two tables of coefficients. The intercepts are a last
row of all four.
"""

import math

import numpy as np
from numpy.typing import NDArray

from optserve.arrays import EPSILON, Array, Operator
from optserve.factors import Cholesky, cholesky
from optserve.matrices.row_products import RowProducts
from optserve.problems.base import Point, Problem
from optserve.problems.softmax.problem import SoftmaxProblem
from optserve.problems.softmax.products import centred, spreads

_BALANCING_STEPS = 3
_STIFFEST = 1e13  # A row's squared norm over l2. The Woodbury identity loses that many digits.
_SLACK = 0.1  # A row with this share of the curvature of l2, and of the mean row, is left out of a block.
_MOST_ROWS = 800  # In a block,
_MOST_ENTRIES = 2**24  # and in all of them.


class Span(Problem):
    def __init__(self, whole: SoftmaxProblem) -> None:
        self.whole, self.l2, design = whole, whole.penalty.l2, whole.design
        self._shares = whole.row_weights / whole.total_weight
        self._own = np.arange(whole.rows), whole.targets.y.astype(np.intp)
        self._products = RowProducts(design.matrix, whole.classes, design.count_pass)
        self._ones = np.ones(whole.classes)
        self._size = float(design.columns.squares.sum())  # A row's mean squared norm.
        # The intercepts act as a column of this mean square, which is like the data's larger eigenvalues.
        self._constant = self._size / math.sqrt(whole.rows) + self.l2 * whole.classes

    def _parts(self, vector: Array) -> Array:
        return vector.reshape(2, self.whole.rows + 1, self.whole.classes)

    def start(self) -> Array:
        x = np.zeros(2 * (self.whole.rows + 1) * self.whole.classes)
        if self.whole.design.intercept:
            self._parts(x)[:, -1] = self.whole.start()[self.whole.coefficients :]
        return x

    def refreshed(self, x: Array) -> Array:
        """Without the rounding errors that G alpha has gathered from step to step."""
        alpha, products = self._parts(x := x.copy())
        products[:-1] = self._image(alpha[:-1])
        return x

    def _losses(self, x: Array) -> tuple[float, Array]:
        """Their weighted mean, and the probabilities."""
        products = self._parts(x)[1]
        z = products[:-1] + products[-1]
        z -= z.max(axis=1, keepdims=True)
        p = np.exp(z)
        totals = p @ self._ones
        p /= totals[:, None]
        return float(self._shares @ (np.log(totals) - z[self._own])), p

    def _slopes(self, p: Array) -> Array:
        """s (p - e_y)."""
        slopes = p * self._shares[:, None]
        slopes[self._own] -= self._shares
        return slopes

    def evaluate(self, x: Array) -> Point:
        (alpha, products), (loss, p), gradient = self._parts(x)[:, :-1], self._losses(x), np.zeros(len(x))
        images, gamma = self._parts(gradient)
        slopes = self._slopes(p)
        np.multiply(slopes + self.l2 * alpha, 0.5, out=gamma[:-1])
        images[:-1] = self._image(gamma[:-1])
        if self.whole.design.intercept:
            images[-1] = gamma[-1] = np.ones(len(p)) @ slopes / 2
        objective = loss + self.l2 / 2 * float(np.vdot(alpha, products))
        return Point(x, objective, objective, gradient)

    def _image(self, table: Array) -> Array:
        """G times the table."""
        image = self._products(self._centred(table))
        return image - self._shares @ image if self.whole.design.intercept else image

    def _centred(self, table: Array) -> Array:
        """The stored rows combine by this table as the centred ones do by the given one."""
        if not self.whole.design.intercept:
            return table
        return table - np.outer(self._shares, np.ones(len(table)) @ table)

    def descent(self, gradient: Array) -> Array:
        """The move of the coefficients that equals a gradient."""
        move = 2 * self._parts(gradient)[::-1]
        move[:, -1] /= self._constant
        return move.ravel()

    @property
    def can_precondition(self) -> bool:
        return self._size < _STIFFEST * self.l2 and self._products.gram is not None

    def preconditioner(self, x: Array) -> Operator:
        """Like `descent`, through each class's block of the Hessian, by the Woodbury identity.

        A block has the rows whose curvature in that class matters beside l2.
        """
        gram, intercept = self._products.gram, self.whole.design.intercept
        assert gram is not None
        means = gram @ self._shares * intercept
        means -= means @ self._shares / 2
        constant = (self._constant + 1e3 * self.l2) * intercept
        curvatures = spreads(self._losses(x)[1]).T * self._shares
        stiffness = curvatures * np.maximum(gram.diagonal() - 2 * means, 0.0) / self.l2
        most = min(_MOST_ROWS, math.isqrt(_MOST_ENTRIES // self.whole.classes))

        def block(k: int) -> tuple[NDArray[np.intp], Array, Cholesky]:
            rows = np.flatnonzero(stiffness[k] >= min(_SLACK, _SLACK * stiffness[k].mean()))
            rows = rows[np.argsort(-stiffness[k, rows], kind="stable")[:most]]
            roots, inner = np.sqrt(curvatures[k, rows]), gram.take(rows, axis=0).take(rows, axis=1)
            inner -= means[rows] - constant
            inner -= means[rows, None]
            inner *= roots
            inner *= roots[:, None]
            inner.flat[:: len(rows) + 1] += self.l2
            return rows, roots, cholesky(inner)

        blocks = [block(k) for k in range(self.whole.classes)]

        def solve(gradient: Array) -> Array:
            (images, gamma), move = self._parts(gradient), np.empty(len(gradient))
            held, (alpha, products) = np.zeros_like(gamma[:-1]), self._parts(move)
            for k, (rows, roots, factor) in enumerate(blocks):
                held[rows, k] = roots * factor.solve(roots * (images[rows, k] + constant * gamma[-1, k]))
            alpha[:-1] = centred(gamma[:-1] - held)
            alpha[-1] = products[-1] = centred(constant * (gamma[-1] - held.sum(axis=0)))
            products[:-1] = self._image(alpha[:-1])
            return move * (2 / self.l2)

        return solve

    def gap(self, point: Point) -> float:
        """About what the gradient proves once the intercepts are `balanced`, or 0 if rounding hides it."""
        images, gamma = self._parts(point.gradient)
        of_intercepts = self._constant * float(gamma[-1] @ gamma[-1])
        # With dependent rows, gamma keeps a part that G takes to zero but for rounding.
        noise = EPSILON * self._size * math.sqrt(self.whole.rows) * float(np.vdot(gamma[:-1], gamma[:-1]))
        return 2 * max(float(np.vdot(images[:-1], gamma[:-1])) + of_intercepts - noise, 0.0) / self.l2

    def balanced(self, x: Array) -> Array:
        """With the best intercepts for these coefficients, if they are near. The proof then needs no pass."""
        x = x.copy()
        for _ in range(_BALANCING_STEPS * self.whole.design.intercept):
            _, p = self._losses(x)
            weighted = p.T * self._shares
            hessian = np.diag(weighted.sum(axis=1)) - weighted @ p
            factor = cholesky(hessian + hessian.trace() / len(hessian) ** 2)
            move = factor.solve(np.ones(len(p)) @ self._slopes(p))
            if not (factor.least_pivot and abs(move).max() < 0.1):
                break
            self._parts(x)[:, -1] -= move
        return x

    def coefficients(self, x: Array) -> Array:
        """The same iterate of the whole problem."""
        alpha, design = self._parts(x)[0], self.whole.design
        design.count_pass()
        table = design.matrix.block_transposed_product(self._centred(alpha[:-1]))
        table[-1] = alpha[-1]
        return table[: self.whole.height].ravel()
