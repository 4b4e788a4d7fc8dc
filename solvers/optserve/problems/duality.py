"""The linear model's certificate: a dual point, and the lower bound that it proves.

Any dual vector u with sum(s u) = 0 (if there is an intercept) and v = -X'(s u) gives

    minimum >= F(x) - sum of s_i slack(z_i, u_i) - slack(w, v),

where s are the normalised weights, and a slack is f(a) + f*(b) - a b >= 0 for the loss or the
penalty. The gradient pass gives v for u = loss'(z), where the rows' slacks are zero; but that u
breaks the intercept's constraint, and under a weak penalty leaves a huge slack in v.

So u is corrected by a Newton step p: s u += c * (X p), where (X' diag(c) X + l2) p = -gradient.
That makes v what the penalty wants, for any row weights c >= 0, also ones that are zero outside a
sample. With the true curvatures the bound is tight; with a method's own sampled Hessian it is
looser by the sampling ratio, but needs no pass over the other rows. Nothing here trusts p or c:
v and the slacks are computed afresh, in float64, from the corrected u.
"""

import math
from typing import TYPE_CHECKING

import numpy as np
from numpy.random import Generator

from optserve import pointwise
from optserve.arrays import Array, Indices, Operator, frozen
from optserve.iterative import conjugate_gradients, scaling
from optserve.matrices.algebra import Table
from optserve.problems import bounds, rounding
from optserve.problems.base import Certificate, Curvature, Hint, NewtonModel
from optserve.problems.penalties import absorbing, soft

if TYPE_CHECKING:
    from optserve.problems.linear import LinearPoint, LinearProblem

_MOST_FACTORED = 4096
_HINT_PRODUCTS = 8  # A method's own factor solves its own system in a step or two.


def certify(
    problem: "LinearProblem", point: "LinearPoint", hint: Hint, target: float, budget: float, rng: Generator
) -> Certificate:
    proof = Proof(problem, point, target)
    if isinstance(hint, NewtonModel):
        if problem.quadratic:
            proof.try_gradient()  # After an exact solve this is enough, and costs no pass.
        proof.try_model(hint)
    elif hint is not None:
        if not problem.design.intercept:
            proof.try_gradient()
        if point.objective - proof.bound > target:
            proof.try_dual(hint)
    else:
        proof.try_gradient()
    if budget > 0 and point.objective - proof.bound > target:
        proof.try_all_rows(budget, rng)
    vanishing = problem.may_be_unattained and point.objective < 1e-3 * problem.null_objective
    return Certificate(proof.bound, proof.settled or vanishing)


class Proof:
    """The attempts at one point, and the best bound among them."""

    def __init__(self, problem: "LinearProblem", point: "LinearPoint", target: float) -> None:
        self.problem, self.point, self.target = problem, point, target
        self.design, self.penalty = problem.design, problem.penalty
        self.w = point.x[: problem.width]
        self._sizes = abs(self.w)  # Of the coefficients, here and at the minimum.
        self.bound = 0.0  # No loss and no penalty is negative.
        self.settled = False

    def try_gradient(self) -> None:
        """Use u = loss'(z). It is free without an intercept, and worth repairing if it is nearly enough."""
        point, penalty, w = self.point, self.penalty, self.w
        if not self.design.intercept:
            return self.prove(point.gradient, 0.0)
        v, imbalance = penalty.ridge * w - point.gradient[:-1], abs(point.gradient[-1])
        slack = penalty.slack(w, v, self._noise())
        if penalty.l1:
            share = penalty.free_fraction(v)
            slack = min(slack, point.objective - share * (point.smooth - penalty.smooth(w) + float(v @ w)))
        if not slack + imbalance**2 / (point.mean_curvature or 1.0) <= self.target / 2:
            return None
        if imbalance <= rounding.sum_error(self.problem.rows) * point.slope_size:
            return self.prove(point.gradient, 0.0)  # A repair would leave as much.
        room, change = (
            Curvature(None, point.curvatures, 1.0),
            self.design.matrix.algebra.zeros(len(self.design)),
        )
        return self._prove_changed(room, change)

    def try_model(self, model: NewtonModel) -> None:
        """Correct with the method's own Hessian, if its Newton decrement says that will be enough."""
        free = slice(None) if model.variables is None else model.variables
        right = self._pull()
        decrement = float(right[free] @ model.factor.solve(right[free])) / 2
        if model.variables is not None:
            # The others count only as far as l1 and their bounds would let them move.
            rest = self.problem.least_slope(self.point)
            rest[free] = 0.0
            decrement += float(rest**2 @ (1 / self.problem.diagonal(self.point)))
        if decrement * model.curvature.thinning <= self.target < self.point.objective - self.bound:
            # A sample may lack the very rows on which the loss is still falling.
            self.settled = model.curvature.rows is None
            self._correct(model.curvature, model.variables, model.factor.solve, _HINT_PRODUCTS)

    def try_dual(self, dual: Array) -> None:
        """Use the method's own dual variables."""
        targets = self.problem.targets
        z = self.problem.predictors(self.point.x)
        change = dual - pointwise.slopes(self.problem.loop, frozen(targets.y), z)
        if targets.weights is not None:
            change *= targets.weights
        # Spreading the repair by the size of each dual value keeps it inside the conjugate's domain.
        room = np.minimum(
            self.point.curvatures, abs(dual) * (1.0 if targets.weights is None else targets.weights)
        )
        self._prove_changed(Curvature(None, room, 1.0), *map(self.design.matrix.algebra.there, (change, z)))

    def try_all_rows(self, budget: float, rng: Generator) -> None:
        """Correct with the exact Hessian, by conjugate gradients."""
        problem, point = self.problem, self.point
        free = np.flatnonzero(problem.free(point.x)).astype(np.uint32)
        rows = problem.affordable_rows(budget / 3, len(free))
        if (
            len(free) <= _MOST_FACTORED
            and problem.factor_passes(len(free)) <= budget
            and rows >= 5 * len(free)
        ):
            sample = problem.curvature(point, min(rows, 1000 * len(free)), "row-norm", rng)
            precondition: Operator = problem.newton_model(sample, free).factor.solve
        else:
            precondition = scaling(1 / problem.diagonal(point)[free])
        decrement = self._correct(
            problem.curvature(point, math.inf, "uniform", rng), free, precondition, int(budget)
        )
        self.settled |= decrement <= self.target

    def _pull(self) -> Array:
        """Minus the objective's gradient, taking the l1 term as flat where w is zero."""
        return -self.point.gradient - self.problem.thresholds * np.sign(self.point.x)

    def _correct(
        self, curvature: Curvature, variables: Indices | None, precondition: Operator, limit: int
    ) -> float:
        """Prove a bound from a Newton step in these variables, and return the decrease that it predicts."""
        free = slice(None) if variables is None else variables
        of_intercept = rounding.sum_error(self.problem.rows) * self.point.slope_size
        noise = np.append(self._noise(), of_intercept)[: self.problem.size][free]
        ridge = absorbing(self.penalty, self.problem.width, self.problem.size)[free]

        def done(residual: Array) -> bool:
            left = soft(residual, noise / 2)
            return float(left @ (left / ridge)) <= 0.2 * self.target

        right, step = self._pull(), np.zeros(self.problem.size)
        product = self.problem.restricted_product(curvature, variables)
        step[free] = conjugate_gradients(product, right[free], precondition, done, limit)
        self._sizes = abs(self.w) + abs(step[: len(self.w)])
        change = self.design.take(curvature.rows).product_there(step)
        change *= self.design.matrix.kept(curvature.weights)
        self._prove_changed(curvature, change)
        return float(right @ step) / 2

    def _prove_changed(self, curvature: Curvature, change: Table, z: Table = None) -> None:
        """Prove a bound from s u + change on the curvature's rows, whose weights absorb any imbalance.

        The vectors for the rows stay in the matrix's memory.
        """
        problem, rows = self.problem, curvature.rows
        design, targets = (
            self.design.take(rows),
            problem.targets if rows is None else problem.targets.take(rows),
        )
        if z is None:
            z = design.product_there(self.point.x)
            if targets.offset is not None:
                z += design.matrix.kept(targets.offset)
        if design.intercept:
            weights = design.matrix.kept(curvature.weights)
            imbalance, room = problem.comm.total(float(change.sum()), float(weights.sum()))
            imbalance += self.point.gradient[-1] * problem.total_weight
            if imbalance and not room:
                return
            change -= float(imbalance / (room or 1.0)) * weights
        slack = design.total(design.matrix.total_slack(problem.loss.slack_loop(), targets, z, change))
        if math.isfinite(slack):
            moved = design.transposed_product(change) / problem.total_weight
            self.prove(self.point.gradient + moved, slack / problem.total_weight)

    def prove(self, gradient: Array, slack: float) -> None:
        """Record the bound of a feasible dual point, given X'(s u) + l2 w and the rows' total slack."""
        problem, point, columns, w = self.problem, self.point, self.design.columns, self.w
        own, sides = slice(len(w)), (problem.box.lower, problem.box.upper) if problem.box else (w[:0], w[:0])
        strengths = bounds.Strengths(problem.ridge, problem.thresholds, *sides)
        constant = float(abs(point.x[len(w) :]).sum()) + problem.offset_size
        at = bounds.Evidence(point.objective, float(slack), point.slope_size, point.mean_curvature, constant)
        v, error = problem.ridge[own] * w - gradient[own], rounding.sum_error(problem.rows)

        def proven(typical: Array) -> float:
            vectors = (problem.column_noise, columns.stored, columns.first_lift, columns.levels, typical)
            scales = bounds.Scales(*vectors, error)
            bound, hope = bounds.proven(w, self._sizes, v, strengths, scales, at, float(self.target))
            self.bound = max(self.bound, bound)
            return hope

        # Measuring the typical entries may take a pass.
        hope, gap = proven(w[:0]), point.objective - self.bound
        mixed = problem.thresholds.any() and not problem.thresholds[own].all()
        if gap > self.target and (mixed or hope > self.bound + 0.01 * gap):
            proven(problem.typical_entries())

    def _noise(self) -> Array:
        ridge = self.problem.ridge[: len(self.w)]
        noise: Array = bounds.noise_in_v(self.point.slope_size, self.problem.column_noise, ridge, abs(self.w))
        return noise
