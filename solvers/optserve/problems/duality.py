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
v and the slacks are computed afresh, in float64, from the corrected u. For the usual losses that
takes one pass over the sample, and the intercept's repair takes none; see `gentle`.
"""

import math
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.random import Generator
from scipy.linalg import blas

from optserve import pointwise
from optserve.arrays import Array, Indices, Operator, frozen
from optserve.iterative import conjugate_gradients, scaling
from optserve.matrices.algebra import Table
from optserve.problems import bounds, gentle, rounding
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
    is_promising = proof.try_gradient(always=budget > 0)
    if hint is not None and proof.is_open:
        proof.try_model(hint) if isinstance(hint, NewtonModel) else proof.try_dual(hint)
    if is_promising and proof.is_open:
        proof.try_repair()
    if budget > 0 and proof.is_open:
        proof.try_all_rows(budget, rng)
    vanishing = point.objective < 1e-3 * problem.null_objective and problem.may_be_unattained
    return Certificate(proof.bound, proof.settled or vanishing)


class Proof:
    """The attempts at one point, and the best bound among them."""

    def __init__(self, problem: "LinearProblem", point: "LinearPoint", target: float) -> None:
        self.problem, self.point, self.target = problem, point, target
        self.design, self.penalty = problem.design, problem.penalty
        self.w = point.x[: problem.width]
        self._step: Array | None = None  # The last estimate of the way to the minimum.
        self.bound = 0.0  # No loss and no penalty is negative.
        self.settled = False

    @property
    def is_open(self) -> bool:
        return self.point.objective - self.bound > self.target

    def try_gradient(self, *, always: bool) -> bool:
        """Use u = loss'(z), which costs no pass. Returns whether it is worth a pass to balance it."""
        point = self.point
        if not always and self._outlook() > self.target:
            return False
        self._prove_nearly(point.gradient, 0.0)
        if not (self.is_open and self._is_unbalanced(point.gradient)):
            return False
        _, hope = self._proven(point.gradient, point.gradient[-1] ** 2 / (point.mean_curvature or 1.0))
        return point.objective - hope <= self.target / 2

    def _outlook(self) -> float:
        """Quickly, about the least gap that u = loss'(z) could prove; 0 if there is no quick way to tell."""
        point, penalty, gradient = self.point, self.penalty, self.point.gradient[: len(self.w)]
        is_even = penalty.l2_factors is None and penalty.l1_factors is None
        if penalty.box or not (is_even and len(gradient)) or (penalty.l1 and penalty.l2):
            return 0.0
        noise = self.problem.column_noise
        if penalty.l1:
            at = blas.idamax(gradient)
            steepest = max(abs(gradient.item(at)) - point.slope_size * noise.item(at), penalty.l1)
            return point.objective - (point.smooth - float(gradient.dot(self.w))) * penalty.l1 / steepest
        length = max(math.sqrt(gradient.dot(gradient)) - point.slope_size * math.sqrt(noise.dot(noise)), 0.0)
        return length * length / (2 * penalty.l2 or 1e-300)

    def try_repair(self) -> None:
        """Balance u = loss'(z), and measure what that does to v."""
        change = self.design.matrix.algebra.zeros(len(self.design))
        self._prove_changed(Curvature(None, self.point.curvatures, 1.0), change)

    def try_model(self, model: NewtonModel) -> None:
        """Correct with the method's own Hessian, if its Newton decrement says that will be enough."""
        problem, curvature = self.problem, model.curvature
        free = slice(None) if model.variables is None else model.variables
        right = self._pull[free]
        step = model.factor.solve(right)
        # The l2 term's share of the decrement falls on no row, and so does not grow as they are thinned.
        decrement, of_ridge = float(right.dot(step)), float(step.dot(problem.ridge[free] * step))
        expected = max(decrement, of_ridge + (decrement - of_ridge) * curvature.thinning) / 2
        if model.variables is not None and expected <= self.target:
            # The others count only as far as l1 and their bounds would let them move.
            rest = problem.least_slope(self.point)
            rest[free] = 0.0
            expected += float(rest**2 @ (1 / problem.diagonal(self.point))) * curvature.thinning
        if not expected <= self.target:
            return
        # A sample may lack the very rows on which the loss is still falling.
        self.settled = curvature.rows is None
        if not self._try_gently(model, step):
            self._correct(curvature, model.variables, model.factor.solve, _HINT_PRODUCTS)

    def _try_gently(self, model: NewtonModel, first: Array) -> bool:
        """Refine the step, with a proof from each round's one pass. False if conjugate gradients must."""
        problem, free = self.problem, slice(None) if model.variables is None else model.variables
        if problem.device != "cpu" or not gentle.takes(problem.loss):
            return False
        self._step = step = np.zeros(problem.size)
        step[free], last = first, float(self._pull[free].dot(first))
        mover = gentle.Mover(problem, self.point, model.curvature)
        for _ in range(_HINT_PRODUCTS):
            change, slack, is_kinked = mover.moved(step)
            self._prove_nearly(self.point.gradient + change, slack)
            if not (self.is_open and slack <= self.target):
                return True
            residual = (self._pull - change - problem.ridge * step)[free]
            more = model.factor.solve(residual)
            if not (left := float(residual @ more)) < last / 4:
                break
            step[free], last = step[free] + more, left
        return is_kinked  # Past a kink, their dual point would not be feasible.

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

    @cached_property
    def _pull(self) -> Array:
        """Minus the objective's gradient, taking the l1 term as flat where w is zero."""
        pull = -self.point.gradient
        return pull - self.problem.thresholds * np.sign(self.point.x) if self.penalty.l1 else pull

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

        right, step = self._pull, np.zeros(self.problem.size)
        product = self.problem.restricted_product(curvature, variables)
        step[free] = conjugate_gradients(product, right[free], precondition, done, limit)
        self._step = step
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

    def _is_unbalanced(self, gradient: Array) -> bool:
        """Whether u misses the intercept's constraint by more than a repair would leave."""
        noise = rounding.sum_error(self.problem.rows) * self.point.slope_size
        return self.design.intercept and not abs(gradient[-1]) <= noise

    def _prove_nearly(self, gradient: Array, slack: float) -> None:
        """Like `prove`, for a dual point that may be unbalanced, and with no pass."""
        doubt = 0.0
        if self._is_unbalanced(gradient):
            slack, doubt = gentle.balanced(self.problem, self.point, float(gradient[-1]), slack)
        if not math.isfinite(slack + doubt):
            return
        if not doubt:
            self.prove(gradient, slack)
        elif not self.penalty.box:  # At a bound, the sign of v must be beyond doubt.
            doubts = doubt * rounding.deviations(self.design.columns, self.problem.rows)
            if self.penalty.l1:  # Its bound takes v.w as it is given.
                slack += float(doubts @ abs(self.w))
            self.bound = max(self.bound, self._proven(gradient, slack, doubts=doubts)[0])

    def prove(self, gradient: Array, slack: float) -> None:
        """Record the bound of a feasible dual point, given X'(s u) + l2 w and the rows' total slack."""
        bound, hope = self._proven(gradient, slack)
        self.bound = max(self.bound, bound)
        if not self.is_open:
            return
        # Measuring the typical entries may take a pass.
        mixed = self.penalty.l1_factors is not None and self.penalty.least_l1 == 0 < self.penalty.l1
        if mixed or hope > self.bound + 0.01 * (self.point.objective - self.bound):
            self.bound = max(self.bound, self._proven(gradient, slack, self.problem.typical_entries())[0])

    def _proven(
        self, gradient: Array, slack: float, typical: Array | None = None, *, doubts: Array | None = None
    ) -> tuple[float, float]:
        """See `bounds.proven`. Each entry of v may be off by its `doubts`, beyond rounding."""
        problem, point, columns, w = self.problem, self.point, self.design.columns, self.w
        own, sides = slice(len(w)), (problem.box.lower, problem.box.upper) if problem.box else (w[:0], w[:0])
        strengths = bounds.Strengths(problem.ridge, problem.thresholds, *sides)
        constant = (abs(float(point.x[-1])) if self.design.intercept else 0.0) + problem.offset_size
        at = bounds.Evidence(point.objective, float(slack), point.slope_size, point.mean_curvature, constant)
        sizes = abs(w) if self._step is None else abs(w) + abs(self._step[own])
        noise = problem.column_noise
        if doubts is not None:
            noise = noise + doubts / point.slope_size
        vectors = (noise, columns.stored, columns.first_lift, columns.levels)
        scales = bounds.Scales(
            *vectors, w[:0] if typical is None else typical, rounding.sum_error(problem.rows)
        )
        v = problem.ridge[own] * w - gradient[own]
        return bounds.proven(w, sizes, v, strengths, scales, at, float(self.target))

    def _noise(self) -> Array:
        ridge = self.problem.ridge[: len(self.w)]
        noise: Array = bounds.noise_in_v(self.point.slope_size, self.problem.column_noise, ridge, abs(self.w))
        return noise
