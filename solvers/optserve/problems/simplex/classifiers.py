"""The widest margin, and the L2 support vector machine. The rows are signed by class, and b is 0."""

import math
from typing import Any

import numpy as np

from optserve.arrays import EPSILON, Array
from optserve.problems.rounding import sum_error
from optserve.problems.simplex.problem import TINY, Graded, Setting, SimplexProblem, root
from optserve.problems.simplex.spaces import Flat, Mix, Space
from optserve.problems.simplex.surveys import Survey


class Classifier(SimplexProblem):
    """Its `fit` begins with the factor that turns x into w, and the intercept."""

    def _intercept(self, primal: Mix, factor: float, intercept: float) -> tuple[float, float]:
        """For the user's origin, and what that may add to the error of each prediction."""
        if not (isinstance(self.space, Flat) and self.groups == 2):
            return intercept, 0.0
        terms = factor * primal.image * self.points.origin
        return intercept - float(terms.sum()), sum_error(len(terms)) * float(abs(terms).sum())

    def _classifier(self, point: Graded) -> dict[str, Any]:
        factor, intercept = point.fit[:2].tolist()
        return self._expansion(point, factor) | {"intercept": intercept, "classes": self.setting.classes}


class Margin(Classifier):
    """The margin is the root of V.

    The objective is |sum p_i a_i|, which no margin can exceed, and the lower bound is the margin of the
    classifier that is handed back. Their gap is relative to the longest row, since both may be 0.
    """

    def _ends(self, value: float, primal: Mix, square: float, found: Survey) -> tuple[float, float, Array]:
        error = self.space.error(primal, square)
        length = root(self.space.ceiling(square, 0.0) if isinstance(self.space, Flat) else square + error)
        factor = 1 / length if length else 0.0
        intercept, noise = self._intercept(primal, factor, factor * (found.least[0] - found.least[-1]) / 4)
        margin = factor * (found.level / 2 - 2 * error) - noise
        return root(value) * (1 + EPSILON), max(margin, 0.0), np.array([factor, intercept, margin])

    def scale(self, objective: float) -> float:
        return max(self.space.reach, TINY)

    def _primal_end(self, upper: Graded, lower: Graded) -> Graded:
        return max(lower, upper, key=lambda point: point.fit[2] or -math.inf)

    def answer(self, upper: Graded, lower: Graded) -> dict[str, Any]:
        point = self._primal_end(upper, lower)
        return self._classifier(point) | {"margin": float(point.fit[2])} | self._core_set(upper)

    def remarks(self, upper: Graded, lower: Graded) -> list[str]:
        if lower.lower_bound > 0:
            return []
        return [
            f"there is no margin above {upper.objective:.3g}, and this classifier does not separate the "
            "classes; if they overlap, use the kind l2_svm, and if not, a smaller tolerance"
        ]


class Svm(Classifier):
    """The weighted mean of the squared hinge loss, plus l2/2 |w|^2. Its minimum is l2 / (2 V), at w = x / V.

    A row with a share s of the weight has the ridge l2 / (2 s).
    """

    def __init__(self, space: Space, setting: Setting, l2: float) -> None:
        super().__init__(space, setting)
        self.l2 = l2

    def _ends(self, value: float, primal: Mix, square: float, found: Survey) -> tuple[float, float, Array]:
        factor = 1 / (square + float(found.ridge @ primal.weights**2))
        # At the optimum, a supporting row's score is 2 V (1 - y b).
        own = -factor * float(found.signs * primal.weights @ found.scores) / 2 if self.groups == 2 else 0.0
        intercept, noise = self._intercept(primal, factor, own)
        ((block, products),) = self.space.products(primal)
        assert block.ridge is not None
        slacks = np.maximum(1 - factor * products - block.signed(np.full(len(block), own)), 0.0)
        loss = self.l2 / 2 * self.comm.total(slacks @ (slacks / block.ridge))[0]
        error = self.space.error(primal, square)
        loss = (root(loss) + factor * error + noise + 4 * EPSILON * (1 + abs(own))) ** 2
        objective = (loss + self.l2 / 2 * factor * (factor * (square + error))) * (1 + sum_error(self.rows))
        return objective, self.l2 / (2 * value) * (1 - 4 * EPSILON), np.array([factor, intercept])

    def scale(self, objective: float) -> float:
        return max(objective, TINY)

    def answer(self, upper: Graded, lower: Graded) -> dict[str, Any]:
        return self._classifier(upper) | self._core_set(lower)
