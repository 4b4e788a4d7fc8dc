"""Multiplicative weights on the rows, against a player who answers with the mean of what was drawn.

(Clarkson, Hazan and Woodruff, 2012.) An attempt has a fixed number of steps T, and in each:

    s += a row drawn by weight, or in the deterministic form the weighted mean of all
    x = s / t; for a margin, s / max(sqrt(2 T), |s|)
    weight_i *= 1 - u + u^2, for u = eta (b_i + 2 a_i.x - |x|^2) clipped to [-1, 1]; for a margin, eta a_i.x

The answer is the mean of all x, and the mean of the draws certifies it. That takes an exact pass, so it is
checked only now and then, and an iteration in between repeats the last iterate that was. An attempt that
ends outside the tolerance is followed by one twice as long: only the time is random, never the answer.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from optserve import threads
from optserve.arrays import Array
from optserve.methods.base import Method, Stuck
from optserve.methods.geometry.base import Surveyed
from optserve.problems.simplex.classifiers import Margin
from optserve.problems.simplex.points import Rows
from optserve.problems.simplex.problem import Graded, SimplexProblem
from optserve.problems.simplex.spaces import Flat, Lifted, Mix
from optserve.problems.simplex.surveys import survey

_FIRST_TOLERANCE = 0.05  # A finer one is approached by doubling, which wastes less than a first guess would.
_HOPELESS = 1e9  # Steps.
_HUGE = 1e300


@dataclass(frozen=True)
class Attempt(Surveyed):
    """The iterate is the last one that was checked."""

    horizon: int
    earlier: int  # The steps of the attempts before.
    logs: Array  # Of the weights of this rank's rows. A stream has none.
    t: int = 0
    next_check: int = 0
    draws: int = 0
    drawn: Mix | None = None  # s.
    played: Mix | None = None  # The sum of all x.


@dataclass(frozen=True)
class Weighing(Method[SimplexProblem, Attempt]):
    sampled: bool
    steps: int | None
    step_size: float | None
    move_probability: float = 1.0
    estimate_kernel: bool = False

    def init(self, problem: SimplexProblem, x: Array, rng: Generator) -> Attempt:
        points = problem.points
        if self._reads_columns(problem) and points.sparse:
            points.work.prepare(points.entries)  # For the copy by columns.
        with problem.verifying():
            point = problem.evaluate(x)
        tolerance = max(problem.stop.tolerance, _FIRST_TOLERANCE)
        return self._attempt(problem, point, self.steps or math.ceil(2 * _log(problem) / tolerance**2), 0)

    def step(self, problem: SimplexProblem, state: Attempt, rng: Generator) -> Attempt:
        if state.t == state.horizon:
            state = self._again(problem, state)
        eta = self.step_size or math.sqrt(_log(problem) / state.horizon)
        drawn, draws, t = state.drawn, state.draws, state.t + 1
        if drawn is None or rng.random() < self.move_probability:
            newest = self._draw(problem, state, eta, rng)
            drawn, draws = drawn.plus(newest) if drawn else newest, draws + 1
        square = problem.space.square(drawn)
        if isinstance(problem, Margin):
            factor, level = 1 / max(math.sqrt(2 * state.horizon * problem.unit), math.sqrt(square)), 0.0
        else:
            factor, level = 1 / draws, square / draws**2
        x = drawn.times(factor)
        logs = state.logs
        if not problem.points.streamed:
            logs = _updated(logs, self._scores(problem, x, rng), level, eta / _unit(problem))
        played = state.played.plus(x) if state.played else x
        state = replace(state, t=t, logs=logs, draws=draws, drawn=drawn, played=played)
        return self._checked(problem, state) if t >= min(state.next_check, state.horizon) else state

    def _attempt(self, problem: SimplexProblem, point: Graded, horizon: int, earlier: int) -> Attempt:
        counts, limit = problem.work.counts, problem.stop.max_iterations
        counts["attempts"] = counts.get("attempts", 0) + 1
        # The step size suits the number of steps, so a run that will be cut short is planned short.
        horizon = min(horizon, max(limit - earlier, 1)) if limit else horizon
        logs = np.zeros(0 if problem.points.streamed else len(problem.points.block))
        return Attempt(point, horizon, earlier, logs, next_check=self._between_checks(problem, 0))

    def _again(self, problem: SimplexProblem, state: Attempt) -> Attempt:
        point, earlier = state.iterate, state.earlier + state.t
        width = (point.objective - point.lower_bound) / problem.scale(point.objective)
        if (
            earlier > 10_000
            and state.earlier
            and width > problem.stop.tolerance * math.sqrt(_HOPELESS / state.t)
        ):
            raise Stuck("at its rate the tolerance would take billions of steps (auto needs far fewer)")
        return self._attempt(problem, point, 2 * state.horizon, earlier)

    def _reads_columns(self, problem: SimplexProblem) -> bool:
        flat = isinstance(problem.space, Flat) and not problem.points.streamed
        return self.sampled and (flat or self.estimate_kernel)

    def _between_checks(self, problem: SimplexProblem, t: int) -> int:
        """So many steps that they read no less than the check will."""
        points = problem.points
        if isinstance(problem.space, Lifted):
            return max(t, 8)  # A check makes a column for each row that has been drawn.
        cheapness = points.entries / (points.count + points.row_length) if self._reads_columns(problem) else 1
        return max(math.ceil(cheapness), t // 8, 1)

    def _checked(self, problem: SimplexProblem, state: Attempt) -> Attempt:
        assert state.drawn
        assert state.played
        with problem.verifying():
            dual, primal = (
                problem.space.mix(mix.rows, mix.weights / mix.weights.sum())
                for mix in (state.drawn, state.played)
            )
            point = problem.graded(dual, primal)
        return replace(state, iterate=point, next_check=state.t + self._between_checks(problem, state.t))

    def _draw(self, problem: SimplexProblem, state: Attempt, eta: float, rng: Generator) -> Mix:
        space, points, groups = problem.space, problem.points, problem.groups
        if not self.sampled:
            return space.mix(np.arange(points.count), _distribution(problem, state.logs))
        rows = _streamed(problem, state, eta, rng) if points.streamed else _drawn(problem, state.logs, rng)
        shares = np.full(groups, 1 / groups)
        if self.estimate_kernel and isinstance(space, Lifted):
            return space.sampled_mix(rows, shares, rng)
        return space.mix(rows, shares)

    def _scores(self, problem: SimplexProblem, x: Mix, rng: Generator) -> Array:
        block, estimates = problem.points.block, None
        if self.sampled and isinstance(problem.space, Flat):
            estimates = [(block, block.signed(problem.space.sampled_product(x.image, rng)))]
        return next(problem.scored(x, estimates))[1]


def _log(problem: SimplexProblem) -> float:
    return math.log(max(problem.rows, 2))


def _unit(problem: SimplexProblem) -> float:
    """The size of a score. A margin's x is no longer than 1, whatever the rows' lengths."""
    return 2 * math.sqrt(problem.unit) if isinstance(problem, Margin) else problem.unit


def _updated(logs: Array, scores: Array, level: float, rate: float) -> Array:
    """The new logarithms of the weights, in the place of the scores."""

    def part(start: int, stop: int) -> None:
        u = scores[start:stop]
        u -= level
        u *= rate
        np.minimum(np.maximum(u, -1.0, out=u), 1.0, out=u)
        u *= u - 1
        np.add(np.log1p(u, out=u), logs[start:stop], out=u)

    threads.split(part, len(logs), 12 * len(logs))
    return scores


def _members(problem: SimplexProblem) -> tuple[Rows | slice, ...]:
    return problem.points.block.classes if problem.groups == 2 else (slice(None),)


def _distribution(problem: SimplexProblem, logs: Array) -> Array:
    """The weights of all ranks' rows."""
    comm, members, p = problem.comm, _members(problem), np.empty(len(logs))
    for own in members:
        p[own] = np.exp(logs[own] - comm.largest(logs[own].max(initial=-_HUGE)))
        p[own] /= len(members) * comm.total(p[own].sum())[0]
    return comm.joined(p, problem.points.lengths)


def _drawn(problem: SimplexProblem, logs: Array, rng: Generator) -> Rows:
    """A row of each group. Each rank draws one of its own, and then a rank is drawn by its weight."""
    comm, first = problem.comm, problem.points.block.first
    offers = np.full((problem.groups, 2), -_HUGE)
    for offer, own, uniform in zip(offers, _members(problem), 1 - rng.random(problem.groups), strict=True):
        if len(part := logs[own]):
            sums = np.exp(part - (top := part.max())).cumsum()
            place = sums.searchsorted(uniform * sums[-1])
            offer[:] = top + math.log(sums[-1]), first + (place if isinstance(own, slice) else own[place])
    offers = comm.stack(offers)
    ranks = (offers[..., 0] + rng.gumbel(size=offers.shape[:2])).argmax(axis=0)
    return np.sort(offers[ranks, np.arange(problem.groups), 1].astype(np.intp))


def _streamed(problem: SimplexProblem, state: Attempt, eta: float, rng: Generator) -> Rows:
    """A row of each group, in one pass that stores no weights.

    A row's log-weight is -eta times the sum of its scores so far, and the largest of these plus Gumbel
    noise is a draw by weight.
    """
    own = np.random.default_rng([int(rng.integers(2**63)), problem.comm.rank])
    mean = state.played.times(1 / state.t) if state.played else state.iterate.primal
    rate = eta * state.t / _unit(problem)
    noisy = ((block, rate * scores - own.gumbel(size=len(block))) for block, scores in problem.scored(mean))
    return survey(problem.points, noisy, np.empty(0, np.intp), problem.groups, 1).vertex
