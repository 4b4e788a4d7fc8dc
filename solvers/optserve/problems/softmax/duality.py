"""The softmax certificate: a dual point, and the lower bound that it proves.

A dual point gives each row a distribution q over the classes. Let u = q - e_y and V = -X'(s U), with
s the normalised weights. If sum(s u) = 0, which only an intercept requires, then

    minimum >= F(x) - sum of s_i KL(q_i, p_i) - slack(W, V),

where p are the iterate's probabilities and the last term is the penalty's, as in `problems.duality`.
The gradient pass gives V for q = p. That is corrected as it is there: q = p + H (X d) for a Newton
step d, whose intercepts are adjusted until the constraint holds. Nothing trusts d: V, the
divergences and the constraint are all computed afresh from q.
"""

import math
from typing import TYPE_CHECKING

import numpy as np
from numpy.linalg import norm
from numpy.random import Generator

from optserve.arrays import EPSILON, Array, Indices, Operator
from optserve.iterative import conjugate_gradients, scaling
from optserve.problems import rounding
from optserve.problems.base import Certificate, Hint, NewtonModel
from optserve.problems.penalties import absorbing, soft
from optserve.problems.softmax import loops
from optserve.problems.softmax.preconditioners import preconditioner
from optserve.problems.softmax.products import centred

if TYPE_CHECKING:
    from optserve.problems.softmax.problem import SoftmaxCurvature, SoftmaxPoint, SoftmaxProblem

_MOST_FACTORED = 4096
_HINT_PRODUCTS = 8  # A method's own factor solves its own system in a step or two.
_LAST_PRODUCTS = 300
_REPAIRS = 4
_FUTILE_PASSES = 200
_LONG_RUN = 50  # With so many passes to spare, a bound is worth having just to show progress.


def certify(
    problem: "SoftmaxProblem", point: "SoftmaxPoint", hint: Hint, target: float, budget: float, rng: Generator
) -> Certificate:
    """An array as a hint is the Newton step that led here."""
    proof, counts = Proof(problem, point, target, rng), problem.work.counts
    # Attempts that may be long, here or in the search for separation, must not be repeated at every step.
    thrifty = counts["certificate_passes"] <= counts["passes"] + _LONG_RUN
    if isinstance(hint, np.ndarray):
        # The method's next step does what a correction would, so with a ridge the gradient will soon do.
        if proof.ridge_suffices():
            proof.try_gradient(always=budget > _LONG_RUN)
            budget = 0
        elif thrifty and abs(float(point.gradient @ hint)) <= target / 10:
            budget = max(budget, _LAST_PRODUCTS)
    else:
        proof.try_gradient(always=False)
        if hint is not None:
            proof.try_model(hint)
    if budget > 0 and point.objective - proof.bound > target:
        proof.try_all_rows(budget)
    settled = thrifty and problem.penalty.spares_some and (proof.settled or _is_futile(problem, point))
    return Certificate(proof.bound, settled)


def _is_futile(problem: "SoftmaxProblem", point: "SoftmaxPoint") -> bool:
    """Whether the loss has all but vanished, or much work has gone into a problem with no minimum."""
    if point.objective < 1e-3 * problem.null_objective:
        return True
    return problem.work.counts["passes"] > _FUTILE_PASSES and len(problem.lone_columns) > 0


class Proof:
    """The attempts at one point, and the best bound among them."""

    def __init__(
        self, problem: "SoftmaxProblem", point: "SoftmaxPoint", target: float, rng: Generator
    ) -> None:
        self.problem, self.point, self.target, self.rng = problem, point, target, rng
        self.penalty, self.w = problem.penalty, point.x[: problem.coefficients]
        self.bound = 0.0  # No loss and no penalty is negative.
        self.settled = False
        self._curvature: SoftmaxCurvature | None = None
        # The rounding error to expect in a gradient's entries, for each row of the table.
        of_columns = rounding.column_noise(problem.design.columns, problem.rows)
        self._noise = point.slope_size * np.append(of_columns, rounding.sum_error(problem.rows))

    def ridge_suffices(self) -> bool:
        """Whether a gradient well above its rounding error can be small enough for a proof."""
        return (
            1e6 * self.problem.classes * float(self._noise @ self._noise)
            < self.penalty.least_l2 * self.target
        )

    def try_gradient(self, *, always: bool) -> None:
        """Use q = p. It is free without an intercept, and worth repairing if it is nearly enough."""
        problem, gradient = self.problem, self.point.gradient
        is_free = not (problem.design.intercept or self._is_plain_ridge())
        if always or is_free or self._gradient_slack() <= 0.95 * self.target:
            self._prove_step(np.zeros(problem.size), gradient)

    def _is_plain_ridge(self) -> bool:
        return self.problem.balanced and self.penalty.l2_factors is None and self.ridge_suffices()

    def _gradient_slack(self) -> float:
        gradient, l2 = self.point.gradient[: len(self.w)], self.penalty.ridge
        if self._is_plain_ridge():
            return float(gradient @ gradient) / (2 * self.penalty.l2)
        return self.penalty.slack(self.w, l2 * self.w - gradient, self._entry_noise()[: len(self.w)])

    def try_model(self, model: NewtonModel) -> None:
        """Correct with the method's own Hessian, if its Newton decrement says that will be enough."""
        free = slice(None) if model.variables is None else model.variables
        right = self._pull(model.variables)
        decrement = float(right @ model.factor.solve(right)) / 2
        held = self.problem.least_slope(self.point)
        held[free] = 0.0
        decrement += float(held**2 @ (1 / self.problem.diagonal(self.point)))
        if decrement <= self.target < self.point.objective - self.bound:
            # The probabilities must be this point's own, and a sample's would seldom move far enough.
            products = _HINT_PRODUCTS * (1 if model.curvature.rows is None else 4)
            self.settled = self._correct(model.variables, model.factor.solve, products) <= self.target

    def try_all_rows(self, budget: float) -> None:
        free = self.free()
        decrement = self._correct(free, self.preconditioner(free, budget), int(budget))
        self.settled |= decrement <= self.target

    def free(self) -> Indices | None:
        problem = self.problem
        if problem.balanced:
            return None
        free = problem.free(self.point.x)
        if problem.box:
            # With no penalty, a shift of all the classes escapes a bound on one side.
            escapes = np.isinf(problem.box.lower) | np.isinf(problem.box.upper)
            free |= escapes & problem.spared.repeat(problem.classes)
        return np.flatnonzero(free).astype(np.uint32)

    def preconditioner(self, free: Indices | None, budget: float) -> Operator:
        problem = self.problem
        count = problem.size if free is None else len(free)
        rows = min(max(problem.affordable_rows(budget / 8, count), 5 * count), 200 * count)
        # With every variable free there is a good preconditioner to be had for less.
        if count <= _MOST_FACTORED and problem.costs.hessian(rows, count) <= budget / (
            4 if free is None else 1
        ):
            sample = problem.curvature(self.point, rows, "row-norm", self.rng)
            return problem.newton_model(sample, free).factor.solve
        if free is None:
            return preconditioner(problem, self._exact(), self.rng).solve
        return scaling(1 / problem.diagonal(self.point)[free])

    def _exact(self) -> "SoftmaxCurvature":
        if self._curvature is None:
            self._curvature = self.problem.curvature(self.point, math.inf, "uniform", self.rng)
        return self._curvature

    def _pull(self, variables: Indices | None) -> Array:
        """Minus the objective's gradient in these variables, less what no dual point can change."""
        pull = -self.point.gradient - self.problem.thresholds * np.sign(self.point.x)
        pull = pull if variables is None else pull[variables]
        whole = self.problem.whole_rows(variables)
        pull[whole] = centred(pull[whole])
        return pull

    def newton_step(
        self, variables: Indices | None, precondition: Operator, limit: int
    ) -> tuple[Array, float]:
        """The step in these variables, and the decrease that it predicts."""
        problem, free = self.problem, slice(None) if variables is None else variables
        noise = self._entry_noise()[free] / 2
        ridge = absorbing(self.penalty, problem.coefficients, problem.size)[free]

        def done(residual: Array) -> bool:
            left = soft(residual, noise)
            return float(left @ (left / ridge)) <= 0.2 * self.target or problem.late()

        right, step = self._pull(variables), np.zeros(problem.size)
        product = problem.restricted_product(self._exact(), variables)
        step[free] = conjugate_gradients(product, right, precondition, done, limit)
        return step, float(right @ step[free]) / 2

    def _correct(self, variables: Indices | None, precondition: Operator, limit: int) -> float:
        step, decrement = self.newton_step(variables, precondition, limit)
        self._prove_step(step, None)
        return decrement

    def _prove_step(self, step: Array, gradient: Array | None) -> None:
        """Prove a bound from q = p + H (X step). `gradient` is that of this q, if it is known."""
        problem, slack, inverse = self.problem, 0.0, None
        for _ in range(_REPAIRS):
            if gradient is None:
                moved, sums = problem.curved(loops.correction, self._exact(), step)
                gradient = self.point.gradient + moved.ravel() / problem.total_weight
                slack = float(sums[0]) / problem.total_weight
            imbalance = gradient[len(self.w) :]
            if not math.isfinite(slack + imbalance.sum()):
                return None
            if (abs(imbalance) <= self._noise[-1]).all():
                return self._prove(gradient, slack, step)
            inverse = inverse or problem.intercept_solver(self._exact().probabilities)
            step[len(self.w) :] -= inverse(imbalance)
            gradient = None
        return None

    def _prove(self, gradient: Array, slack: float, step: Array) -> None:
        """Record the bound of a feasible dual point, given X'(s U) + l2 W and the rows' total divergence."""
        problem, point, w, penalty = self.problem, self.point, self.w, self.penalty
        sizes = problem.table(abs(point.x) + abs(step))  # Of the variables, here and at the minimum.
        reached = point.objective - max(slack, 0.0) - self._allowance(sizes)
        if self._is_plain_ridge():  # The first bound below, from norms alone.
            doubt = math.sqrt(problem.classes) * norm(self._noise[:-1]) + 4 * EPSILON * penalty.l2 * norm(w)
            return self._record(float(reached - (norm(gradient[: len(w)]) + doubt) ** 2 / (2 * penalty.l2)))
        v, noise = penalty.ridge * w - gradient[: len(w)], self._entry_noise()[: len(w)]
        if penalty.least_l2:
            # The root of this slack moves by at most the noise's norm over sqrt(2 l2).
            root = math.sqrt(max(penalty.slack(w, v), 0.0)) + math.sqrt(noise @ (noise / penalty.ridge) / 2)
            self._record(reached - root * root - (0.0 if problem.balanced else float(noise @ abs(w))))
        if penalty.l1:
            # The dual is concave and 0 at u = 0, so shrinking u until v is free shrinks it no faster.
            unpenalised = reached - penalty.smooth(w) - penalty.nonsmooth(w) + float(v @ w)
            self._record(penalty.free_fraction(v + np.copysign(noise, v)) * unpenalised)
        if point.objective - self.bound <= self.target or self.ridge_suffices():
            return None
        # Take v to be anywhere within its noise, and pay for that at a credible size of each coefficient.
        if reached - penalty.slack(w, v, noise) > self.bound + 0.01 * (point.objective - self.bound):
            typical, move = problem.typical_entries, point.objective / (point.slope_size or 1)
            credible = np.divide(move, typical, out=np.zeros(problem.width), where=typical > 0)
            reach = np.maximum(sizes[: problem.width], credible[:, None])
            lost = EPSILON * point.slope_size * float((abs(problem.design.columns.first_lift) @ reach).sum())
            self._record(reached - lost - penalty.slack(w, v, noise, reach.ravel()))
        return None

    def _record(self, bound: float) -> None:
        self.bound = max(self.bound, bound) if math.isfinite(bound) else self.bound

    def _entry_noise(self) -> Array:
        noise: Array = self._noise[: self.problem.height].repeat(self.problem.classes)
        noise[: len(self.w)] += 4 * EPSILON * self.penalty.ridge * abs(self.w)
        return noise

    def _allowance(self, sizes: Array) -> float:
        """The rounding error to expect in the objective: from the sum, each z and the intercepts."""
        problem, point, columns = self.problem, self.point, self.problem.design.columns
        own, intercepts = sizes[: problem.width], sizes[problem.width :]
        largest = np.sqrt(np.einsum("jk,jk->j", own, own))  # No less than the largest, and quicker.
        return (
            rounding.sum_error(problem.rows) * point.objective
            + 2
            * point.slope_size
            * rounding.predictor_noise(columns, largest, float(intercepts.max(initial=0.0)))
            + float(self._noise[-1] * intercepts.sum())
            + rounding.intercept_noise(columns, largest) ** 2 * point.slope_size
        )
