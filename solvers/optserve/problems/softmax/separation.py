"""Finds out whether an unpenalised softmax loss has no minimum, and says which columns are to blame.

A row has a margin over each other class: its own predictor less that class's. There is no minimum
exactly when a direction, which the bounds allow, raises some margins and lowers none. Moving along
it takes away all the probability of the classes that it leaves behind. So within `target` of the
infimum, a class that still has more of a row's probability than that is pinned: its margin cannot
move. The pinned margins usually determine every variable, which ends the search.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.random import Generator
from scipy import linalg, sparse

from optserve.arrays import Array, Indices
from optserve.factors import cholesky
from optserve.iterative import conjugate_gradients, scaling
from optserve.problems import rounding
from optserve.problems.base import Undecided
from optserve.problems.separation import cure
from optserve.problems.separation.directions import ZERO
from optserve.problems.separation.programs import MOST_ENTRIES, of_all_shards, program
from optserve.problems.softmax import products
from optserve.problems.softmax.duality import Proof
from optserve.problems.softmax.preconditioners import preconditioner

if TYPE_CHECKING:
    from optserve.problems.softmax.problem import SoftmaxCurvature, SoftmaxPoint, SoftmaxProblem

_MOST_FACTORED = 2048
_MOST_PRODUCTS = 2000
_LIKELY = 0.1  # A probability that many margins should exceed, for the argument to pin enough of them.
_LEAST = 1e-9  # A smaller one says nothing, for rounding.
_POLISHING_STEPS = 30

NullPart = Callable[[Array], tuple[Array, bool]]
"""Gives the part of a direction that moves no pinned margin, and whether it was found to rounding level."""


def explain(problem: "SoftmaxProblem", point: "SoftmaxPoint", target: float, rng: Generator) -> str | None:
    if lone := problem.lone_columns:
        return _account(problem, lone, "can each separate" if len(lone) > 1 else "can separate")
    search = Search(problem)
    for direction in search.candidates(point, target, rng):
        if effects := search.checked(direction):
            return _account(problem, effects, "can separate")
    return None


def _account(problem: "SoftmaxProblem", blamed: list[int], verb: str) -> str:
    listed = ", ".join(map(problem.names.feature, blamed[:8]))
    listed += f" and {len(blamed) - 8} more" if len(blamed) > 8 else ""
    return (
        f"No minimum exists: column{'s' * (len(blamed) > 1)} {listed} {verb} some classes in some rows "
        "without an error in any other, so the loss keeps falling as the coefficients grow. "
        + cure(problem.penalty, problem.rows)
    )


class Search:
    """Directions are tables. Since a whole row of one can be shifted, a bound on one side stops none."""

    def __init__(self, problem: "SoftmaxProblem") -> None:
        self.problem, self.design, self.y = problem, problem.design, problem.targets.y.astype(np.intp)
        self.units = np.sqrt(np.append(self.design.columns.squares, 1.0)[: problem.height]) * problem.spared
        if problem.box:
            self.units[np.isfinite(problem.table(problem.box.upper - problem.box.lower)[:, 0])] = 0.0
        self.scales = np.divide(1.0, self.units, out=np.zeros(problem.height), where=self.units > 0)[:, None]

    def lone_columns(self) -> list[int]:
        """Those in which a threshold has one class on one side and the rest on the other, ties allowed."""
        problem = self.problem
        ranges = self.design.matrix.ranges(self.y, problem.classes)
        lows, highs, counts = ranges[..., 0], ranges[..., 1], ranges[..., 2]
        sizes = np.bincount(self.y, minlength=problem.classes)
        gaps = counts < sizes
        lows[gaps], highs[gaps] = np.minimum(lows[gaps], 0.0), np.maximum(highs[gaps], 0.0)
        if problem.comm.size > 1:
            moved = (self.design.matrix.shift - self.design.columns.first_shift)[:, None]
            reaches = problem.comm.largest(np.where(sizes > 0, [-lows - moved, highs + moved], -np.inf))
            lows, highs = -reaches[0], reaches[1]
        found = np.zeros(problem.width, np.bool_)
        for starts, ends in ((lows, highs), (-highs, -lows)):
            least, second = np.partition(starts, 1, axis=1).T[:2, :, None]
            others: Any = np.where(starts == least, second, least)
            apart = ends <= others if self.design.intercept else (ends <= 0) & (others >= 0)
            found |= apart.any(axis=1)
        varied = highs.max(axis=1) > lows.min(axis=1)
        return np.flatnonzero(found & varied & (self.units[: problem.width] > 0)).tolist()

    def _margins(self, W: Array, constants: Array) -> Array:
        self.design.count_pass()
        z = self.design.matrix.block_product(W, constants)
        return np.subtract(np.take_along_axis(z, self.y[:, None], axis=1), z, out=z)

    def checked(self, direction: Array) -> list[int]:
        """The columns that matter most, if some margins rise along the direction and none falls."""
        direction = products.centred(direction) * (self.scales > 0)
        W, constants = direction[: self.problem.width], products.constants(self.design, direction)
        effects = abs(W).max(axis=1) * self.problem.typical_entries
        if not (largest := effects.max(initial=0.0)):
            return []
        # What is no more than rounding error is dropped.
        effects, constants = effects / largest, constants / largest * (abs(constants).max() > ZERO * largest)
        W = W / largest * (effects > ZERO)[:, None]
        # Each row is judged by its own terms, so that a huge entry elsewhere excuses nothing.
        sizes, margins = abs(W).max(axis=1), self._margins(W, constants)
        noise = ZERO * (np.sqrt(self.design.row_norms(sizes**2)) + abs(constants).max())
        noise += rounding.intercept_noise(self.design.columns, sizes)
        falls, rises = self.design.comm.total(
            not (margins.min(axis=1) >= -noise).all(), (margins.max(axis=1) > 100 * noise).any()
        )
        if rises and not falls:
            return [j for j in np.argsort(-effects).tolist() if effects[j] > 0.01]
        return []

    def candidates(self, point: "SoftmaxPoint", target: float, rng: Generator) -> Iterator[Array]:
        """Directions that leave the pinned margins alone, the cheapest first. None of them is trusted."""
        problem = self.problem
        # With many rows or a loose tolerance little would be pinned, so go nearer to the infimum.
        for least in (_LIKELY, _LEAST):
            point, target = self._polished(point, target, least / (4 * problem.rows), rng)
            yield (x := problem.table(point.x))
            pinned, curvature = self._pinned(point, target, rng)
            if not self.design.total(not pinned.all()):
                return
            basis = self._null_basis(curvature) if problem.size <= _MOST_FACTORED else None
            null_part = self._by_products(curvature, rng) if basis is None else self._by_basis(basis)
            probe, solved = null_part(self.scales * rng.standard_normal(x.shape))
            if solved and not self.design.total(self._moves(probe, pinned).any()):
                return
            yield null_part(x * (self.scales > 0))[0]
        yield from self._wide_program(pinned) if basis is None else self._narrow_program(basis, pinned)

    def _polished(
        self, point: "SoftmaxPoint", target: float, goal: float, rng: Generator
    ) -> tuple["SoftmaxPoint", float]:
        """Take Newton steps until at most `goal` is left to gain, and say how much is."""
        problem = self.problem
        for _ in range(_POLISHING_STEPS):
            if target <= goal:
                break
            if problem.late():
                raise Undecided
            proof = Proof(problem, point, 0.0, rng)
            free = proof.free()
            step, decrement = proof.newton_step(free, proof.preconditioner(free, 300), 100)
            target = min(target, 4 * decrement)
            trials = (problem.evaluate(problem.inside(point.x + step / 3**k)) for k in range(15))
            if not (lower := next((trial for trial in trials if trial.objective < point.objective), None)):
                break
            point = lower
        return point, target

    def _pinned(self, point: "SoftmaxPoint", target: float, rng: Generator) -> tuple[Any, "SoftmaxCurvature"]:
        """The pinned margins, and a Hessian that is flat exactly where none of them moves."""
        problem = self.problem
        curvature = problem.curvature(point, np.inf, "uniform", rng)
        least = np.maximum(4 * target * problem.total_weight / problem.row_weights, _LEAST)
        pinned = curvature.probabilities > least[:, None]
        pinned[np.arange(len(pinned)), self.y] = True
        even = pinned / pinned.sum(axis=1, keepdims=True)
        return pinned, replace(curvature, weights=np.ones(len(pinned)), probabilities=even)

    def _moves(self, direction: Array, pinned: Any) -> Array:
        """What the loose margins gain. The direction is null only up to what shows in the pinned ones."""
        margins = self._margins(direction[: self.problem.width], products.constants(self.design, direction))
        moves: Array = margins[~pinned]
        noise = self.design.comm.largest(abs(margins[pinned]).max(initial=0.0))
        moves[abs(moves) <= 100 * noise + 1e-9] = 0.0
        return moves

    def _null_basis(self, curvature: "SoftmaxCurvature") -> Array:
        """With the last class held at zero. The columns are orthonormal in the features' units."""
        problem = self.problem
        scales = (self.scales * (np.arange(problem.classes) < problem.classes - 1)).ravel()
        used: Indices = np.flatnonzero(scales).astype(np.uint32)
        gram = problem.hessian(curvature, used) * np.outer(scales[used], scales[used])
        if gram.diagonal().all() and cholesky(gram.copy()).least_pivot > 1e-6:
            return np.zeros((problem.size, 0))
        values, vectors = linalg.eigh(gram)
        free = vectors[:, values <= 1e-12 * values.max(initial=0.0)]
        basis = np.zeros((problem.size, free.shape[1]))
        basis[used] = free * scales[used, None]
        return basis

    def _by_basis(self, basis: Array) -> NullPart:
        def null_part(table: Array) -> tuple[Array, bool]:
            measured = (table - table[:, -1:]) * self.units[:, None] ** 2
            return self.problem.table(basis @ (measured.ravel() @ basis)), True

        return null_part

    def _by_products(self, curvature: "SoftmaxCurvature", rng: Generator) -> NullPart:
        problem, scales = self.problem, self.scales.repeat(self.problem.classes)
        product = partial(problem.hessian_product, curvature)
        is_held = problem.box or not problem.unpenalised
        inverse = scaling(scales**2) if is_held else preconditioner(problem, curvature, rng).solve

        def null_part(table: Array) -> tuple[Array, bool]:
            right = product(table.ravel())
            enough, solved = 1e-13 * linalg.norm(scales * right), [False]

            def done(residual: Array) -> bool:
                if problem.late():
                    raise Undecided
                solved[0] = bool(linalg.norm(scales * residual) <= enough)
                return solved[0]

            moving = conjugate_gradients(product, right, inverse, done, _MOST_PRODUCTS)
            return table - problem.table(moving), solved[0]

        return null_part

    def _narrow_program(self, basis: Array, pinned: Any) -> Iterator[Array]:
        problem, moves, entries = self.problem, [], 0.0
        for column in basis.T:
            moves.append(sparse.csr_array(self._moves(problem.table(column), pinned)[None, :]))
            if (entries := entries + self.design.total(moves[-1].nnz)) > MOST_ENTRIES or problem.late():
                raise Undecided
        for steps in program(problem, sparse.vstack(moves).T.tocsr()) if entries else ():
            yield problem.table(basis @ steps)

    def _wide_program(self, pinned: Any) -> Iterator[Array]:
        problem = self.problem
        if 2 * problem.rows * problem.classes * problem.costs.length > MOST_ENTRIES:
            raise Undecided
        used = np.flatnonzero(self.units[: problem.width]).astype(np.uint32)
        parts: list[Any] = [
            self.design.matrix.export(used),
            np.ones((len(pinned), int(self.design.intercept))),
        ]
        data = sparse.csr_array(sparse.hstack(parts))

        def margins(chosen: Any) -> Any:
            """A row for each chosen margin, and a block of columns for each class."""
            rows, rivals = np.nonzero(chosen)
            signs = ((self.y[rows] == k) * 1.0 - (rivals == k) for k in range(problem.classes))
            table = sparse.csr_array(sparse.hstack([sparse.diags_array(sign) @ data[rows] for sign in signs]))
            table.eliminate_zeros()
            return table

        for steps in program(problem, margins(~pinned), (of_all_shards(problem, margins(pinned)), 0, 0)):
            direction = np.zeros((problem.height, problem.classes))
            direction[np.flatnonzero(self.units)] = steps.reshape(problem.classes, -1).T
            if self.design.intercept:
                direction[-1] += direction[-1] - problem.intercepts(direction)
            yield direction
