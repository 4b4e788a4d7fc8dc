"""A primal-dual interior-point method for losses with a kink."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from optserve.arrays import EPSILON, Array, Indices
from optserve.methods.base import Method, State, Stuck
from optserve.methods.parts import kinks
from optserve.methods.parts.pairs import KINK, LOWER, UPPER, Move, Pairs
from optserve.methods.parts.screening import Screen, centering
from optserve.problems.base import Hint
from optserve.problems.kinked import KinkedPoint, KinkedProblem
from optserve.problems.row_systems import row_system
from optserve.records import Record
from optserve.settings import setting

FEWEST_SCREENED = 1000  # Rows.
_TO_BOUNDARY = 0.99
_ASTRAY = 1e14  # Times the first objective.
_OVERSHOOT = 0.3  # The share of the gap that rows set aside may add to it in one step.


@dataclass(frozen=True)
class Term(Record):
    """The l1 term's kinks, the lower bounds or the upper bounds: some variables, each with a place."""

    variables: Indices
    places: Array
    pairs: Pairs

    def offsets(self, x: Array) -> Array:
        return x[self.variables] - self.places


@dataclass(frozen=True)
class InteriorState(State):
    iterate: KinkedPoint  # x, with the coefficients that are heading for zero or a bound put there.
    x: Array
    residuals: Array  # At x.
    screen: Screen
    terms: tuple[Term, ...]
    first: float  # The objective at the start.

    @property
    def hint(self) -> Hint:
        return self.screen.dual

    @property
    def groups(self) -> list[Pairs]:
        return [self.screen.pairs, *(term.pairs for term in self.terms)]


@dataclass(frozen=True)
class InteriorPoint(Method[KinkedProblem, InteriorState]):
    """Primal-dual interior-point method for losses with a kink (Mehrotra, 1992).

    The problem is a linear or quadratic program. A step builds and factors one weighted Gram matrix,
    and solves with it twice: to predict, and to correct. Some tens of steps reach any tolerance,
    whatever the scale of the columns. Rows far from their kinks are set aside as it goes.
    """

    name = "interior-point"
    needs = (kinks.two_lines,)
    pools = ("cpu", "gpu", "cluster")
    patience = 100  # It begins in the middle of the feasible set, however good the starting point.

    screening: bool = setting(
        True, "boolean", "On one node, set rows aside while they are far from their kinks."
    )

    def init(self, problem: KinkedProblem, x: Array, rng: Generator) -> InteriorState:
        point, low, high, shares = problem.measure(x), problem.low, problem.high, problem.shares
        spread, margin = problem.mean(abs(point.residuals)) / 2 or 1.0, 0.15 * (high - low)
        dual = np.where(low * high < 0, 0.0, np.clip(0.0, low + margin, high - margin))
        weights, room = centering(problem, shares), np.array([high - dual, dual - low])
        parts = _split(point.residuals, spread * weights / shares * np.sqrt((high - low) / 2 / room))
        pairs = Pairs(KINK, parts, shares * room, weights)
        screen = Screen(np.arange(len(dual), dtype=np.uint32), pairs, 0 * dual, dual, np.zeros(problem.size))
        products, count = problem.comm.total(pairs.products.sum(), pairs.count())
        terms = _terms(problem, x, spread, products / count)
        return InteriorState(point, x, point.residuals, screen, terms, problem.scale(point.objective))

    def step(self, problem: KinkedProblem, state: InteriorState, rng: Generator) -> InteriorState:
        groups = state.groups
        gap, count = _total(problem, [(group.products.sum(), group.count()) for group in groups])
        if not gap > EPSILON / 100 * problem.scale(state.iterate.objective):
            raise Stuck("its steps are lost in rounding")
        predicted, dx, moves = _predicted_and_corrected(problem, _Newton(problem, state), groups, gap, count)
        if not np.isfinite(dx).all():
            raise Stuck("its steps are lost in rounding")

        primal, dual = _lengths(problem, moves, _TO_BOUNDARY)
        # Unequal lengths go further, but under l2 they part the coefficients from the dual values.
        parting = (primal - dual) ** 2 * (problem.ridge @ dx**2)
        if parting > gap / 10 or _gap_after(problem, groups, moves, primal, dual) > gap:
            primal = dual = min(primal, dual)
        point, screen = problem.measure(state.x + primal * dx), state.screen
        change, whole = (point.residuals - state.residuals) / primal, primal
        while screen.overshoot(problem, state.residuals + primal * change) > _OVERSHOOT * gap and primal:
            primal, dual = primal / 2, min(dual, primal)
        if primal < whole:
            point = problem.measure(state.x + primal * dx)
            screen = replace(screen, caution=1.5 * screen.caution)

        screen = screen.moved(problem, moves[0], primal, dual)
        if self.screening and problem.rows >= FEWEST_SCREENED and problem.comm.size == 1:
            screen = screen.updated(problem, point.residuals, change)
        terms = tuple(
            replace(term, pairs=term.pairs.moved(move, primal, dual))
            for term, move in zip(state.terms, moves[1:], strict=True)
        )
        iterate = _settled(problem, point, state, predicted, gap)
        if not iterate.objective <= _ASTRAY * state.first:
            raise Stuck("rounding errors had led it astray")
        return InteriorState(iterate, point.x, point.residuals, screen, terms, state.first)


class _Newton:
    """The factored system of one step."""

    def __init__(self, problem: KinkedProblem, state: InteriorState) -> None:
        self._groups, self._terms, screen = state.groups, state.terms, state.screen
        self._offsets = [state.residuals.take(screen.rows), *(term.offsets(state.x) for term in state.terms)]
        weights, *self._stiffness = (group.stiffness() for group in self._groups)
        diagonal, self._gradient = problem.ridge.copy(), problem.ridge * state.x + screen.gradient
        for term, stiffness in zip(state.terms, self._stiffness, strict=True):
            diagonal[term.variables] += stiffness
            self._gradient[term.variables] += term.pairs.slopes()
        if problem.size > problem.rows and problem.penalty.spares_some:
            # Where the rows hold nothing, rounding errors would otherwise take ever longer steps.
            size = problem.scale(problem.null_objective)
            spared = np.flatnonzero(problem.penalty.spares(problem.width))
            diagonal[spared] += 1e-9 * problem.units[spared] ** 2 / size
        design = problem.design
        if len(screen.rows) < len(design):
            # This stands in for the rows set aside, which alone may carry some column.
            design = design.take(screen.rows)
            distance = problem.mean(abs(state.residuals))
            diagonal += 1e-4 * screen.pairs.products.sum() * (problem.units / distance) ** 2
        self._system = row_system(design, weights, diagonal, problem.late)
        self._u = problem.shares.take(screen.rows) * screen.dual.take(screen.rows)

    def direction(self, aims: Sequence[Array | None]) -> tuple[Array, list[Move]]:
        of_rows, *shifts = map(Pairs.shift, self._groups, self._offsets, aims)
        terms, right = list(zip(self._terms, self._stiffness, shifts, strict=True)), -self._gradient
        for term, stiffness, shift in terms:
            right[term.variables] -= stiffness * shift
        dx, du = self._system.solve(self._u, of_rows, right)
        changes = [du, *(stiffness * (shift + dx[term.variables]) for term, stiffness, shift in terms)]
        return dx, list(map(Pairs.move, self._groups, changes, aims))


def _predicted_and_corrected(
    problem: KinkedProblem, newton: _Newton, groups: list[Pairs], gap: float, count: float
) -> tuple[Array, Array, list[Move]]:
    """Mehrotra's two directions in x, and the second one's moves."""
    predicted, first = newton.direction([None] * len(groups))
    primal, dual = _lengths(problem, first, 1.0)
    share = max(_gap_after(problem, groups, first, primal, dual) / gap, 0.0) ** 3
    level = share * gap / count
    # After a short predictor, correcting for the error of a whole one can throw the iterate far away.
    for trust in (1.0, primal * dual):
        dx, moves = newton.direction(
            [group.corrected_aim(level, move, trust) for group, move in zip(groups, first, strict=True)]
        )
        if _gap_after(problem, groups, moves, *_lengths(problem, moves, _TO_BOUNDARY)) < gap:
            break
    return predicted, dx, moves


def _total(problem: KinkedProblem, of_groups: Sequence[tuple[float, ...]]) -> list[float]:
    """The first group is this shard's rows, and every rank has all of the others."""
    return list(map(sum, zip(problem.comm.total(*of_groups[0]), *of_groups[1:], strict=True)))


def _lengths(problem: KinkedProblem, moves: list[Move], share: float) -> tuple[float, float]:
    """The primal and the dual step: whole, or this share of the way to the boundary."""
    reach = -problem.comm.largest(-np.min([move.reach() for move in moves], axis=0))
    primal, dual = np.minimum(share * reach, 1.0)
    return primal, dual


def _gap_after(
    problem: KinkedProblem, groups: list[Pairs], moves: list[Move], primal: float, dual: float
) -> float:
    own = [(group.total_after(move, primal, dual),) for group, move in zip(groups, moves, strict=True)]
    return _total(problem, own)[0]


def _split(offsets: Array, spread: Array | float) -> Array:
    return np.asarray(np.maximum([offsets, -offsets], 0.0) + spread)


def _terms(problem: KinkedProblem, x: Array, spread: float, level: float) -> tuple[Term, ...]:
    """Each coefficient's pairs begin with the products of an average row's."""
    terms, share = [], 1 / problem.rows
    if len(held := np.flatnonzero(problem.thresholds).astype(np.uint32)):
        w, l1 = x[held], problem.thresholds[held]
        parts = _split(w, level * share / l1)
        pairs = Pairs(KINK, parts, np.full_like(parts, l1), np.full(len(w), share))
        terms.append(Term(held, np.zeros(len(w)), pairs))
    for signs, side in ((LOWER, problem.box.lower), (UPPER, problem.box.upper)) if problem.box else ():
        variables = np.flatnonzero(np.isfinite(side)).astype(np.uint32)
        parts = np.maximum(signs * (x - side)[variables], spread / problem.units[variables])[None]
        pairs = Pairs(signs, parts, level * share / parts, np.full(len(variables), share))
        terms.append(Term(variables, side[variables], pairs))
    return tuple(terms)


def _settled(
    problem: KinkedProblem, point: KinkedPoint, before: InteriorState, predicted: Array, gap: float
) -> KinkedPoint:
    """Put a coefficient at zero or at its bound if the step, or the predictor, went most of the way there."""
    x, last = point.x.copy(), before.x
    for term in before.terms:
        left = np.minimum(abs(term.offsets(point.x)), abs(term.offsets(last + predicted)))
        negligible = 0.01 * gap / problem.size / problem.units[term.variables]
        there = left < 0.2 * abs(term.offsets(last)) + negligible
        x[term.variables[there]] = term.places[there]
    x = problem.box.clip(x) if problem.box else x
    return point if (x == point.x).all() else problem.measure(x)
