"""The one loop that runs every method. It owns stopping, the clock, the best iterate and checkpoints."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from optserve.arrays import Array
from optserve.checkpoints import Best, Checkpoint, Mark
from optserve.clock import Clock
from optserve.errors import InputError
from optserve.judges import LEAST_BUDGET, Ending, judge_of
from optserve.link import Limits, Link
from optserve.methods.base import State, Stuck
from optserve.plans import Plan
from optserve.problems.base import Point, Problem, Undecided
from optserve.problems.brackets import Bracketed
from optserve.records import changed
from optserve.results import Metric, Outcome, Result
from optserve.spec import Stop
from optserve.stretches import Stretches
from optserve.work import Certifying

_FINAL_BUDGET = 300.0
_BLOWN_UP = 1e15  # Times the first objective.
_BOTTOMLESS = -1e30  # Likewise.
_FIRST_REVIEW = 500  # Iterations; progress is judged again each time that their number doubles.
_MOST_METRICS = 100_000


@dataclass(frozen=True)
class Progress:
    """What an observer is shown after each iteration."""

    metric: Metric
    method: str
    checkpoint: Checkpoint
    solution: Callable[[], dict[str, Any]]
    monitoring: float = 0.0  # Of the metric's seconds, those that went on grading iterates.
    is_last: bool = False  # The outcome is known. A run that resumed here would take one more step.


class _Reading(NamedTuple):
    """What a `Metric` is made of, once the bound is known."""

    iteration: int
    seconds: float
    objective: float
    scale: float
    counters: dict[str, float]

    def graded(self, bound: float | None) -> Metric:
        return Metric(self.iteration, self.seconds, self.objective, bound, self.scale, self.counters)


def _seconds_left(stop: Stop, clock: Clock, cancelled: Callable[[], bool] | None) -> float:
    """The problem keeps this for what follows the run, so it holds no driver."""
    return 0.0 if cancelled and cancelled() else max((stop.max_seconds or math.inf) - clock(), 0.0)


class Driver:
    def __init__(
        self,
        problem: Problem,
        plan: Plan,
        stop: Stop,
        *,
        seed: int = 0,
        observer: Callable[[Progress], object] | None = None,
        cancelled: Callable[[], bool] | None = None,
        keep_metrics: bool = True,
        clock: Clock | None = None,
    ) -> None:
        self.problem, self.plan, self.stop = problem, plan, stop
        self._stretches = Stretches(seed)
        self._rng = self._stretches.rng
        self._observer, self._cancelled, self._keep_metrics = observer, cancelled, keep_metrics
        self._clock = clock or Clock()
        self._proving = Certifying(problem.work)
        self._readings: list[_Reading] = []
        self._stride = 1
        self._start_given = False
        self._earlier = 0
        self._ending: Ending | None = None
        self._judge = judge_of(problem, stop)
        problem.seconds_left, problem.stop = partial(_seconds_left, stop, self._clock, cancelled), stop
        if isinstance(problem, Bracketed):
            problem.verifying = lambda: self._proving
        self._link = problem.comm if isinstance(problem.comm, Link) else None
        if self._link:
            self._link.own_limits = self._own_limits

    def run(self, resume: Checkpoint | None = None, start: Array | None = None) -> Result:
        self._start_given = start is not None
        try:
            if resume is None:
                self._begin(start)
            else:
                self._resume(resume)
            while not (ending := self._ending or self._limit_reached()):
                self._advance()
            if ending[0] == "optimal":
                self._refine()
            return self._result(*ending)
        finally:
            # It leads back here, and a cycle would keep the data in memory beside the next solve's.
            vars(self.problem).pop("verifying", None)

    def _resume(self, now: Checkpoint) -> None:
        self.now, self._earlier = now, now.earlier
        self._random(now.iteration)
        self.problem.work.counts.update(now.counters)
        self._clock.add(now.seconds - self._clock())
        if self._link:
            self._link.seconds = now.communication
        if (limit := self.stop.max_iterations) is not None:  # A method counts its steps over all runs.
            self.problem.stop = replace(self.stop, max_iterations=now.earlier + limit)
        stages = self.plan.stages
        if now.stage >= len(stages) or not stages[now.stage].method.continues(now.state):
            # Another method or release left it, so only its best point carries over.
            state, at = stages[0].method.init(self.problem, now.best.x, self._rng), now.iteration
            now = self.now = changed(now, stage=0, stage_start=at, last_gain=at, state=state)
        if now.earlier and now.iteration == 0:  # Its iterate 0 is the best of the runs before.
            best = Point(now.best.x, now.best.objective, math.nan, np.empty(0))
            self._report(now, now.ends[0] if now.ends else best)

    def _refine(self) -> None:
        """The gain may be lost in rounding, so the point is taken as long as it stays proven."""
        now, problem = self.now, self.problem
        if self.plan.refine is None or now.iteration == self.stop.max_iterations:
            return
        start = now.state.iterate if now.best.iteration == now.iteration else now.best.x
        point = self.plan.refine(problem, start, now.state.hint, self._random(now.iteration + 1))
        if point and point.objective - now.lower_bound <= self.stop.tolerance * problem.scale(
            point.objective
        ):
            best, state = Best(point.x, point.objective, now.iteration + 1), replace(now.state, iterate=point)
            self._report(changed(now, iteration=best.iteration, state=state, best=best), point)

    def _random(self, iteration: int) -> Generator:
        self._stretches.begin(self._earlier + iteration)
        return self._rng

    def _begin(self, start: Array | None) -> None:
        self._random(0)
        x = self.problem.random_start(self._rng) if start is None else start
        state = self.plan.stages[0].method.init(self.problem, x, self._rng)
        point = self._evaluated(state)
        if not math.isfinite(point.objective):
            cause = "check the offset's scale" if start is None else "give one nearer the answer"
            raise InputError(
                f"the objective is {point.objective} at the starting point; {cause}", field="start"
            )
        best, mark = Best(point.x, point.objective, 0), Mark(0, point.objective, -math.inf)
        self.now = Checkpoint(0, 0.0, 0, 0, state, best, -math.inf, point.objective, 0, mark, ())
        self._accept(state, point, 0)

    def _advance(self) -> None:
        now, stage = self.now, self.plan.stages[self.now.stage]
        self._random(now.iteration + 1)
        try:
            if stage.steps is not None and now.iteration - now.stage_start >= stage.steps:
                raise Stuck(f"it had not finished in its {stage.steps:,} steps")
            self._review(stage.method.patience)
            state = stage.method.step(self.problem, now.state, self._rng)
        except Stuck as stuck:
            return self._give_up(f"{stage.method.name} stopped because {stuck}")
        except Undecided:
            return None  # The limit that caused it ends the run.
        point = self._evaluated(state)
        size = max(abs(now.first_objective), self.problem.scale(0.0))
        if point.objective < _BOTTOMLESS * size:
            cause = f"The objective fell below {_BOTTOMLESS * size:.2g}, so it seems to have no minimum."
            return self._end(("unbounded", cause))
        if not point.objective <= _BLOWN_UP * size:
            cause = f"{stage.method.name} blew up at iteration {now.iteration + 1}"
            return self._give_up(cause, "diverged")
        return self._accept(state, point, now.iteration + 1)

    def _evaluated(self, state: State) -> Point:
        if isinstance(state.iterate, Point):
            return state.iterate
        with self._proving:
            return self.problem.evaluate(state.iterate)

    def _accept(self, state: State, point: Point, iteration: int) -> None:
        now = self.now
        if point.objective < now.best.objective:
            best = Best(point.x, point.objective, iteration)
            now = changed(now, iteration=iteration, state=state, best=best, last_gain=iteration)
        else:
            now = changed(now, iteration=iteration, state=state)
        with self._proving:
            now, self._ending = self._judge.step(now, point, state.hint, self._rng)
        self._report(now, point)

    def _report(self, now: Checkpoint, point: Point) -> None:
        self.now, problem = now, self.problem
        objective, scale = problem.baseline + point.objective, problem.scale(point.objective)
        reading = _Reading(now.iteration, self._clock(), objective, scale, self._own_counters())
        if self._keep_metrics:
            self._record(reading)
        if self._observer:
            with self._clock.stopped():
                checkpoint = changed(
                    now,
                    seconds=reading.seconds,
                    communication=self._link.seconds if self._link else 0.0,
                    counters=tuple(problem.work.counts.items()),
                )
                bound = problem.baseline + now.lower_bound if now.lower_bound > -math.inf else None
                self._observer(
                    Progress(
                        reading.graded(bound),
                        self.plan.stages[now.stage].method.name,
                        checkpoint,
                        lambda: self._judge.solution(point),
                        problem.work.certifying_seconds,
                        self._ending is not None,
                    )
                )

    def _own_counters(self) -> dict[str, float]:
        """Without the work of the runs that this one continues."""
        counters = dict(self.problem.work.counts)
        for name, count in self.now.earlier_counters:
            counters[name] -= count
        return counters

    def _judge_best(self, budget: float, *, final: bool = False) -> Ending | None:
        now, point = self.now, self.now.state.iterate
        if now.ends:  # Both were exact when they were accepted.
            return None
        with self._proving:
            if not isinstance(point, Point) or now.best.iteration != now.iteration:
                point = self.problem.evaluate(now.best.x)
            self.now, ending = self._judge.best(now, point, budget, self._rng, final=final)
        return ending

    def _end(self, ending: Ending, budget: float = LEAST_BUDGET, *, final: bool = False) -> None:
        """End so, unless a last look at the best iterate shows that it is the answer."""
        self._ending = self._judge_best(budget, final=final) or ending

    def _review(self, patience: int | None) -> None:
        """Raise Stuck if the run has all but stopped improving."""
        now, mark = self.now, self.now.mark
        if patience is None:
            return
        if now.iteration - now.last_gain >= patience:
            raise Stuck(f"{patience} steps brought no improvement")
        if now.iteration - mark.iteration < max(_FIRST_REVIEW, mark.iteration - now.stage_start):
            return
        if self._judge.crawling(now):
            raise Stuck(f"its last {now.iteration - mark.iteration:,} steps brought next to nothing")
        self.now = changed(now, mark=now.marked())

    def _give_up(self, cause: str, outcome: Outcome = "stalled") -> None:
        """Hand over to the next stage, or end after the certificate's best effort."""
        if self.now.stage + 1 == len(self.plan.stages):
            final = outcome == "stalled"
            return self._end((outcome, cause), _FINAL_BUDGET if final else LEAST_BUDGET, final=final)
        if self.problem.has_bound:
            brief = (
                self.problem.work.counts["passes"] <= 8 * LEAST_BUDGET
            )  # Then a look would double the cost.
            self._ending = self._judge_best(0.0 if brief else 2 * LEAST_BUDGET)
        if not self._ending:
            now, method = self.now, self.plan.stages[self.now.stage + 1].method
            self.now = changed(
                now,
                stage=now.stage + 1,
                stage_start=now.iteration,
                state=method.init(self.problem, self._handover_point(), self._rng),
                last_gain=now.iteration,
                mark=now.marked(),
                handovers=(*now.handovers, f"{cause}, so {method.name} took over"),
            )
        return None

    def _own_limits(self) -> Limits:
        hurried, cancelled = self.problem.seconds_left() <= 0, bool(self._cancelled and self._cancelled())
        return Limits(hurried, cancelled, self._clock() >= (self.stop.max_seconds or math.inf))

    def _handover_point(self) -> Array:
        """The best iterate, unless a start was so poor that the default one is still better."""
        if self._start_given and self.problem.has_bound:
            with self._proving:
                default = self.problem.evaluate(self.problem.start())
            if default.objective < self.now.best.objective:
                return default.x
        return self.now.best.x

    def _limit_reached(self) -> Ending | None:
        stop = self.stop
        if self._link:
            _, cancelled, late = self._link.limits()
        else:
            cancelled = bool(self._cancelled and self._cancelled())
            late = self._clock() >= (stop.max_seconds or math.inf)
        if cancelled:
            ending: Ending = "cancelled", "Cancelled"
        elif late:
            ending = "time_limit", f"Reached max_seconds ({stop.max_seconds:g})"
        elif stop.max_iterations is not None and self.now.iteration >= stop.max_iterations:
            ending = "iteration_limit", f"Reached max_iterations ({stop.max_iterations})"
        else:
            return None
        self._end(ending)
        return self._ending

    def _record(self, reading: _Reading) -> None:
        """Keep every reading of a short run; of a long one, evenly spaced ones and the newest."""
        if self._readings and self._readings[-1].iteration % self._stride:
            self._readings.pop()
        if len(self._readings) >= _MOST_METRICS:
            self._stride *= 2
            self._readings = [kept for kept in self._readings if kept.iteration % self._stride == 0]
        self._readings.append(reading)

    def _result(self, outcome: Outcome, cause: str) -> Result:
        now, best, found = self.now, self.now.best, self._judge.findings(self.now)
        told = f"{cause}; {found.sentence}." if cause else f"{found.sentence.capitalize()}."
        solution, warnings = self._judge.answer(now)
        return Result(
            outcome=outcome,
            message=cause if outcome == "unbounded" else told,
            warnings=[*warnings, *now.state.warnings],
            objective=self.problem.baseline + best.objective,
            lower_bound=found.lower_bound,
            gap=found.gap,
            gradient_norm=found.gradient_norm,
            least_curvature=found.least_curvature,
            iterations=now.iteration,
            best_iteration=max(best.iteration, 0),
            method=self.plan.stages[now.stage].method.name,
            reason=self.plan.reason and "; ".join([self.plan.reason, *now.handovers]),
            device=self.problem.device,
            nodes=self.problem.comm.size,
            counters=self._own_counters(),
            solution=solution,
            # A bound holds for every iterate, so early ones are graded by the best that was found.
            metrics=[reading.graded(found.lower_bound) for reading in self._readings],
            timings=self._timings(),
        )

    def _timings(self) -> dict[str, float]:
        timings = {
            "compile": self._clock.compiling,
            "solve": self._clock(),
            "certificate": self._proving.seconds,
        }
        if self._link:
            timings |= {"compute": timings["solve"] - self._link.seconds, "communication": self._link.seconds}
        return timings
