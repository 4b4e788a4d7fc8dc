"""Proximal Newton steps on a pool of copied columns, which grows until it holds every violator.

The pool's variables are the intercept of the columns as they are stored, if there is one, and then the
coefficients in the order in which they were copied. v is minus the gradient of the loss.
"""

import math

import numpy as np

from optserve import threads
from optserve.arrays import Array, frozen, optional
from optserve.matrices.column_copies import ColumnCopy
from optserve.methods.parts import stiffening, stored_rows
from optserve.methods.parts.lasso import LEAST_CURVATURE
from optserve.methods.parts.lasso_kernels import Positions
from optserve.methods.parts.pool_models import Minimiser
from optserve.methods.parts.surveys import survey
from optserve.problems.bounds import Strengths
from optserve.problems.linear import LinearPoint, LinearProblem

_FIRST_POOL, _FIRST_SET = 300, 32
_NEAR_POOL, _NEAR_SET = 0.8, 0.95  # The share of its threshold that a slope must reach.
_ROUGH = 0.1  # The share of the residual that is left where more accuracy would be wasted.
_MOST_ROUNDS = 30
_MOST_MODELS = 50  # In a round.
_MOST_SHORT = 3  # Steps that are cut short, after which the models need the care of `working_sets`.
_REACH = 4.0  # How far one sparse column may move a z that has no units, in one step.
_STEP_ENTRIES = 1e9  # After so many, or eight times that if they are dense, the driver gets an iterate.


class Pool:
    """For a problem with all its rows on this host, no bounds, and an l1 penalty on every coefficient."""

    def __init__(self, problem: LinearProblem, point: LinearPoint, pace: float) -> None:
        design, targets, height = problem.design, problem.targets, len(problem.design)
        self.problem, self.point, self.own = problem, point, int(design.intercept)
        self.decrease = math.inf  # What the last model predicted.
        self._units, self._whole = 1 / np.sqrt(problem.diagonal(point)), height * design.matrix.row_length
        self._is_sound, self._short, self._stiffness = True, 0, 0.0
        # The wider the data, the dearer is a look at all of it, beside the work on a column.
        self._least_room = max(_FIRST_POOL, min(problem.width // 30, height // 2, 1000))
        most = problem.size
        if not design.matrix.is_sparse:  # The copy should be small beside the data, unless the answer is not.
            most = min(most, max(most // 5, 8 * (int(np.count_nonzero(point.x)) + self._least_room)))
        self._copy, self._held = ColumnCopy(design.matrix, most), np.zeros(problem.size, np.bool_)
        self._variables = np.empty(most, np.int64)
        self._x, self._v, self._own_units, *penalty = (np.empty(most) for _ in range(7))
        self._penalty, self._reach = Strengths(*penalty), np.full(most, np.inf)
        if design.intercept:
            self._copy.add_ones()
            self._enter(np.array([problem.width]))
            self._x[0] = design.constant(point.x)
        shares = (np.ones(height) if targets.weights is None else targets.weights) / problem.total_weight
        store = self._copy.store
        self._rows = stored_rows.Rows(store, frozen(targets.y), frozen(shares), optional(targets.offset))
        self._fit, self._trial = stored_rows.new_fit(height), stored_rows.new_fit(height)
        self.minimiser = Minimiser(store, height, self.own, problem.quadratic, pace, problem.late)

    def advance(self) -> bool:
        """Rounds of copying the most eager columns, descending on the pool, and looking at all the others.

        Says whether another pool should go on from `point`.
        """
        problem, counts = self.problem, self.problem.work.counts
        l2, l1 = problem.ridge, problem.thresholds
        last = counts["entries_read"] + _STEP_ENTRIES * (1 if problem.design.matrix.is_sparse else 8)
        for count in range(_MOST_ROUNDS):
            point, used = self.point, np.count_nonzero(self._x[: self._copy.count] if count else self.point.x)
            v = l2 * point.x - point.gradient if problem.penalty.l2 else -point.gradient
            room = max(self._least_room, 2 * int(used))
            wanted, violators, _, gap = survey(
                point.x, v, l2, l1, self._units, point.objective, _NEAR_POOL, room
            )
            if count and gap <= problem.stop.tolerance / 2 * problem.scale(point.objective):
                return False
            new = wanted[~self._held[wanted]]
            pulls = abs(v[new]) / l1[new]
            outside = np.count_nonzero(pulls > 1)
            if count and len(new) > 4 * outside:  # The pool is all but complete.
                new = np.sort(new[pulls.argsort()[len(new) - 4 * outside :]])
            is_full = self._copy.count + len(new) > len(self._x)
            if count and (is_full or counts["entries_read"] > last or problem.late()):
                break
            self._extend(new, v)
            if not count:
                stored_rows.evaluate(
                    self._rows, problem.loop, np.arange(self._copy.count), self._x, self._fit
                )
            # While violators may wait outside the pool, its optimum is worth no more than a look at them.
            patience = self._whole + 1e6 if outside > 0.02 * used else math.inf
            self._descend(0.0 if violators > room else patience)
            self.point = self._widened()
            if not self._is_sound:
                return False
        return True

    def _extend(self, columns: Positions, v: Array) -> None:
        """Copy these, and take the pool's v from the whole problem's."""
        design = self.problem.design
        if len(columns):
            design.count_pass()
            self._copy.extend(columns.astype(np.uint32))
            self._enter(columns)
            if design.matrix.is_sparse and self.problem.loss.link_name != "identity":
                first = self._copy.count - len(columns)
                self._reach[first : self._copy.count] = _REACH / self._copy.peaks(first)
        variables = self._variables[: self._copy.count]
        self._v[: len(variables)] = v[variables]
        if self.own:
            self._v[1 : len(variables)] -= v[-1] * design.columns.lift[variables[1:]]

    def _enter(self, variables: Positions) -> None:
        """Note the variables of the columns that were copied last."""
        problem, penalty = self.problem, self._penalty
        these = slice(self._copy.count - len(variables), self._copy.count)
        self._held[variables], self._variables[these] = True, variables
        self._x[these], self._own_units[these] = self.point.x[variables], self._units[variables]
        penalty.l2[these], penalty.l1[these] = problem.ridge[variables], problem.thresholds[variables]
        penalty.lower[these], penalty.upper[these] = -np.inf, np.inf

    def _descend(self, patience: float) -> None:
        """Minimise models on the pool: to the end, or only roughly once `patience` entries are read."""
        problem, (l2, l1, _, _), count = self.problem, self._penalty, self._copy.count
        x, v, (starts, rows, _), objective = (
            self._x[:count],
            self._v[:count],
            self._copy.store,
            self.point.objective,
        )
        # Those far from their thresholds are left until the next round.
        is_live = (abs(v) >= _NEAR_POOL * l1[:count]) | (x != 0)
        is_live[self.minimiser.built] = True
        live, v[~is_live] = is_live.nonzero()[0], 0.0
        entries, first, spent = float((starts[live + 1] - starts[live]).sum()), 0.0, 0.0
        # Without l2 an answer needs no more coefficients than there are rows, so doubling would overshoot.
        most = count if problem.penalty.l2 else problem.rows // 4
        for _ in range(_MOST_MODELS):
            # Sparse columns are seldom so alike that many would come in only to leave again.
            room = count if len(rows) else max(_FIRST_SET, min(int(np.count_nonzero(x)), most))
            wanted, violators, residual, gap = survey(
                x, v, l2, l1, self._own_units, objective, _NEAR_SET, room
            )
            scale = problem.scale(objective)
            needed = 0.3 * problem.stop.tolerance * scale / (gap or 1e-300)
            is_enough = residual <= _ROUGH * first and spent >= patience and needed < 1e-2
            if needed >= 1 or is_enough or (first and problem.late()):
                break
            accuracy = _ROUGH
            if violators <= room and patience:
                # No more closely than the model can be trusted, which the last step's size suggests.
                trusted = 0.0 if problem.quadratic else math.sqrt(abs(self.decrease) / scale)
                accuracy = min(
                    max(needed / 3, trusted, 0.0 if first or patience == math.inf else 0.02), _ROUGH
                )
            objective, read = self._step(wanted, accuracy)
            if not self._is_sound:
                break
            self._price(live, entries)
            first, spent = first or residual, spent + read + 2 * entries
        problem.work.read(spent / (self._whole or 1.0), spent)

    def _step(self, wanted: Positions, accuracy: float) -> tuple[float, float]:
        """Minimise one model and search toward its minimiser. Gives the objective and the entries read."""
        problem, minimiser, fit = self.problem, self.minimiser, self._fit
        problem.work.count("prox_calls")
        members = minimiser.members(wanted)
        model = stored_rows.model_at(self._penalty, members, self._x, self._v)
        restrained, before = self._restrained(members, model), self.decrease
        read = minimiser.minimise(members, restrained, self._curvatures(), self._own_units, accuracy)
        length, objective, self.decrease = stored_rows.search(
            self._rows, problem.loop, members, model, fit.sums[0], self._x, self._trial
        )
        if length:
            self._fit, self._trial = self._trial, fit
        if not problem.quadratic:
            minimiser.forget()
            self._stiffness = stiffening.next_share(
                self._stiffness, length, is_slow=self.decrease > 0.3 * before
            )
        self._short += length < 0.2
        self._is_sound = length > 0 and self._short <= _MOST_SHORT and self.decrease > 1e-24 * objective
        return objective, read

    def _restrained(self, members: Positions, model: stored_rows.Model) -> stored_rows.Model:
        """A rare column's rows may all saturate, leaving nothing to stop a step or to size the way back."""
        if self.problem.quadratic:
            return model
        start, reach = model.start, np.maximum(self._reach[members], abs(model.start) / 2)
        ridge = model.ridge + LEAST_CURVATURE / self._own_units[members] ** 2
        return model._replace(ridge=ridge, terms=(model.terms[0], start - reach, start + reach))

    def _curvatures(self) -> Array:
        """The rows', for the next model."""
        problem, fit = self.problem, self._fit
        if problem.quadratic or not self._stiffness:
            return fit.curvatures
        return np.maximum(
            fit.curvatures, stiffening.lent(problem, fit.z, self._stiffness / problem.total_weight)
        )

    def _price(self, live: Positions, entries: float) -> None:
        store, slopes, v = self._copy.store, self._fit.slopes, self._v
        work = entries * (3 if len(store[1]) else 1)
        threads.split(lambda a, b: stored_rows.pulls(store, live[a:b], slopes, v), len(live), work)

    def _widened(self) -> LinearPoint:
        """The point of the whole problem. Its predictors need no pass over the other columns."""
        problem, fit, count = self.problem, self._fit, self._copy.count
        variables, own, x = self._variables[:count], self._x[:count], np.zeros(problem.size)
        x[variables] = own
        if self.own:
            x[-1] -= problem.design.columns.lift[variables[1:]] @ own[1:]
        gradient, pull = problem.design.transposed_product(fit.slopes), self._penalty.l2[:count] * own
        gradient[variables] += pull
        loss, spread, curvature = fit.sums.tolist()
        smooth, curvatures = loss + float(pull @ own) / 2, fit.curvatures * problem.total_weight
        objective = smooth + float(self._penalty.l1[:count] @ abs(own))
        return LinearPoint(x, objective, smooth, gradient, curvatures, curvature, math.sqrt(spread))
