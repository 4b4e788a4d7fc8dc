"""The linear model whose loss has a kink.

A row's loss is the largest u r for u between `low` and `high`, where its residual r is z less the
z of the kink. With l2 = 0 the problem is a linear program.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from optserve.arrays import Array
from optserve.losses.kinked import Kinked
from optserve.matrices import Targets
from optserve.problems import kinked_duality
from optserve.problems.base import Certificate, Hint, Point
from optserve.problems.design import Design
from optserve.problems.linear import FLOOR, LinearProblem


@dataclass(frozen=True)
class KinkedPoint(Point):
    residuals: Array


class KinkedProblem(LinearProblem):
    loss: Kinked

    def _use_rows(self, design: Design, targets: Targets) -> None:
        super()._use_rows(design, targets)
        self.low, self.high = self.loss.slopes(targets.y)
        self.kinks = targets.y if targets.offset is None else targets.y - targets.offset
        self.shares = (
            np.ones(len(design)) if targets.weights is None else targets.weights
        ) / self.total_weight
        # How far z moves for a unit of each variable.
        self.units = np.sqrt(np.append(design.columns.squares, 1.0)[: self.size])
        self.units[self.units == 0] = 1.0

    def _good_level(self) -> float:
        """The best constant: the first kink at which the mean slope is no longer negative."""
        if not (self.design.intercept and self.loss.of_residual and self.comm.size == 1):
            return super()._good_level()
        share = float(self.low[0] / (self.low[0] - self.high[0]))
        return float(np.quantile(self.kinks, share, weights=self.targets.weights, method="inverted_cdf"))

    def measure(self, x: Array) -> KinkedPoint:
        """The objective and the residuals. The point's gradient is empty, which halves the work."""
        residuals = self.design.product(x) if x.any() else np.zeros(len(self.design))
        residuals -= self.kinks
        w = x[: self.width]
        smooth = self.mean(self.losses(residuals)) + self.penalty.smooth(w)
        return KinkedPoint(x, smooth + self.penalty.nonsmooth(w), smooth, np.empty(0), residuals)

    def diagonal(self, point: Point) -> Array:
        """The loss has no curvature to measure, so it counts as 1."""
        return np.asarray(self.units**2 + self.ridge)

    def losses(self, residuals: Array) -> Array:
        return np.maximum(self.low * residuals, self.high * residuals)

    def slopes(self, residuals: Array) -> Array:
        return np.where(residuals > 0, self.high, np.where(residuals < 0, self.low, 0.0))

    def slack(self, residuals: Array, dual: Array) -> float:
        """The rows' share of the duality gap."""
        return self.mean(self.losses(residuals) - dual * residuals)

    def dual_gradient(self, x: Array, dual: Array) -> Array:
        """The gradient of the smooth part, had the rows these slopes."""
        return self.design.transposed_product(self.shares * dual) + self.ridge * x

    def certify(self, point: Point, hint: Hint, target: float, budget: float, rng: Generator) -> Certificate:
        dual = hint if isinstance(hint, np.ndarray) else None
        if dual is None and not budget:
            return Certificate(0.0)
        if not isinstance(point, KinkedPoint):
            # Evaluating a dual method's iterates uses up the budget, yet only the bound shows its progress.
            point, budget = self.measure(point.x), max(budget, 1.0)
        return Certificate(kinked_duality.bound(self, point, dual, target, budget))

    def scale(self, objective: float) -> float:
        # An exact fit leaves rounding errors in the residuals, and here they are not squared.
        floor = math.sqrt(FLOOR) * self.null_objective if self.loss.of_residual else 0.0
        return max(super().scale(objective), floor)
