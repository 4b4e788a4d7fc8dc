"""Directions along which a loss may fall for ever, and the check that proves it of one."""

from typing import TYPE_CHECKING, Any

import numpy as np

from optserve.arrays import Array
from optserve.problems import rounding

if TYPE_CHECKING:
    from optserve.problems.linear import LinearProblem

ZERO = 1e-8  # A sum this small beside its own terms counts as zero.


class Directions:
    """A direction is in the solver's variables, and lies between `lower` and `upper`: each 0 or infinite."""

    def __init__(self, problem: "LinearProblem") -> None:
        self.problem, self.design = problem, problem.design
        self.sides = problem.loss.falling_side(problem.targets.y)
        self.lower, self.upper = np.full(problem.size, -np.inf), np.full(problem.size, np.inf)
        held = np.flatnonzero(~problem.penalty.spares(problem.width))
        self.lower[held] = self.upper[held] = 0.0
        if problem.box:
            self.lower[np.isfinite(problem.box.lower)] = self.upper[np.isfinite(problem.box.upper)] = 0.0

    def checked(self, direction: Array, zero: float = ZERO) -> tuple[Array, int]:
        """The direction rid of rounding error, and how many rows gain along it: 0 if any row loses."""
        direction = np.clip(direction, self.lower, self.upper)
        w, constant = direction[: self.design.width], self.design.constant(direction)
        effects = abs(w) * self.problem.typical_entries()
        if not effects.any():
            return direction, 0
        w[effects <= zero * effects.max()] = 0.0
        constant = 0.0 if abs(constant) <= zero * effects.max() else constant
        w, constant = w / effects.max(), constant / effects.max()
        self.design.count_pass()
        moves = self.design.matrix.product(w, constant)
        # Each row is judged by its own terms, so that a huge entry elsewhere excuses nothing.
        noise = zero * (np.sqrt(self.design.row_norms(w * w)) + abs(constant))
        noise += rounding.intercept_noise(self.design.columns, abs(w))
        moved = ~(abs(moves) <= noise)
        count, losing = self.design.comm.total(moved.sum(), not (self.sides * moves > 0)[moved].all())
        return direction, 0 if losing else round(count)

    def lone(self, columns: Any) -> Array:
        """A direction made of those of these columns whose entries all move their rows the same way."""
        matrix, sums = self.design.matrix, np.zeros((4, self.problem.size))
        sums[:, columns] = matrix.tallies(self.sides, matrix.shift)[columns].T
        count, _, size, votes = self.design.comm.all_reduce(sums)
        steps = np.where((abs(votes) == count) & (count > 0), votes / size, 0.0)
        return self.from_user(np.clip(steps, self.lower, self.upper))

    def from_user(self, steps: Array) -> Array:
        """The direction for a move of the user's coefficients and intercept."""
        if self.design.intercept:
            steps[-1] -= self.design.bias(np.append(steps[:-1], 0.0))
        return steps
