"""The one loop that runs every method. It owns stopping, the clock, the best iterate and checkpoints."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.random import Generator

from optserve.arrays import Array
from optserve.checkpoints import Best, Checkpoint, Mark
from optserve.errors import InputError
from optserve.jit import compile_clock
from optserve.methods.base import State, Stuck
from optserve.plans import Plan
from optserve.problems.base import Hint, Point, Problem, Undecided
from optserve.results import Metric, Outcome, Result, relative_gap
from optserve.spec import Stop

_CERTIFICATE_SHARE = 0.25  # Of the method's passes, for bounds that are not expected to end the solve.
_LEAST_BUDGET = 8.0
_FINAL_BUDGET = 300.0
_BLOWN_UP = 1e15  # Times the first objective.
_FIRST_REVIEW = 500  # Iterations; progress is judged again each time that their number doubles.
_MOST_METRICS = 100_000
_STRETCH = 3**50  # Not a power of two, which would give stretches the same low bits.


class Clock:
    """Seconds of solving: it stands still while kernels compile and while the observer runs."""

    def __init__(self) -> None:
        self._origin = time.perf_counter()
        self._compiled = compile_clock.seconds

    @property
    def compiling(self) -> float:
        return float(compile_clock.seconds - self._compiled)

    def __call__(self) -> float:
        return time.perf_counter() - self._origin - self.compiling

    def add(self, seconds: float) -> None:
        self._origin -= seconds

    @contextmanager
    def stopped(self) -> Iterator[None]:
        reading = self()
        yield
        self.add(reading - self())


@dataclass(frozen=True)
class Progress:
    """What an observer is shown after each iteration."""

    metric: Metric
    method: str
    checkpoint: Checkpoint
    solution: Callable[[], dict[str, Any]]


Ending = tuple[Outcome, str]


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
        self._bits = np.random.PCG64DXSM(seed)
        self._origin = self._bits.state
        self._observer, self._cancelled, self._keep_metrics = observer, cancelled, keep_metrics
        self._clock = clock or Clock()
        self._certifying = 0.0
        self._metrics: list[Metric] = []
        self._stride = 1
        self._ending: Ending | None = None
        problem.seconds_left = self._seconds_left

    def run(self, resume: Checkpoint | None = None, start: Array | None = None) -> Result:
        if resume is None:
            self._begin(start)
        else:
            self.now, self._rng = resume, self._random(resume.iteration)
            self.problem.work.counts.update(resume.counters)
            self._clock.add(resume.seconds - self._clock())
        while not (ending := self._ending or self._limit_reached()):
            self._advance()
        return self._result(*ending)

    def _random(self, iteration: int) -> Generator:
        """Each iteration has its own stretch of one stream, so a resumed run draws the same numbers."""
        self._bits.state = self._origin
        return Generator(self._bits.advance(iteration * _STRETCH))

    def _seconds_left(self) -> float:
        cancelled = self._cancelled and self._cancelled()
        return 0.0 if cancelled else max((self.stop.max_seconds or math.inf) - self._clock(), 0.0)

    def _begin(self, start: Array | None) -> None:
        self._rng = self._random(0)
        x = self.problem.start() if start is None else start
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
        self._rng = self._random(now.iteration + 1)
        try:
            if stage.steps is not None and now.iteration - now.stage_start >= stage.steps:
                raise Stuck("it used its share of steps")
            self._review(stage.method.patience)
            state = stage.method.step(self.problem, now.state, self._rng)
        except Stuck as stuck:
            return self._give_up(f"{stage.method.name} stopped because {stuck}")
        point = self._evaluated(state)
        if not point.objective <= _BLOWN_UP * max(abs(now.first_objective), self.problem.scale(0.0)):
            self._ending = "diverged", f"{stage.method.name} blew up at iteration {now.iteration + 1}"
            return None
        return self._accept(state, point, now.iteration + 1)

    def _evaluated(self, state: State) -> Point:
        if isinstance(state.iterate, Point):
            return state.iterate
        with self._proving():
            return self.problem.evaluate(state.iterate)

    def _accept(self, state: State, point: Point, iteration: int) -> None:
        now = self.now
        best = Best(point.x, point.objective, iteration) if point.objective < now.best.objective else now.best
        bound = self._certify(point, state.hint, best, self._spare_passes())
        gained = best is not now.best or bound > now.lower_bound
        seconds, counters = self._clock(), self._counters()
        self.now = replace(
            now,
            iteration=iteration,
            seconds=seconds,
            state=state,
            best=best,
            lower_bound=bound,
            last_gain=iteration if gained else now.last_gain,
            counters=tuple(counters.items()),
        )
        base, scale = self.problem.baseline, self.problem.scale(point.objective)
        metric = Metric(iteration, seconds, base + point.objective, base + bound, scale, counters)
        self._record(metric)
        if self._observer:
            with self._clock.stopped():
                self._observer(
                    Progress(
                        metric,
                        self.plan.stages[now.stage].method.name,
                        self.now,
                        lambda: self.problem.solution(point.x),
                    )
                )

    def _spare_passes(self) -> float:
        """What the certificate may spend unasked: a steady share, in lumps that grow with the run."""
        counts = self.problem.work.counts
        spare = _CERTIFICATE_SHARE * counts["passes"] - counts["certificate_passes"]
        return spare if spare >= max(_LEAST_BUDGET, counts["passes"] / 12) else 0.0

    def _certify(self, point: Point, hint: Hint, best: Best, budget: float, *, final: bool = False) -> float:
        """Raise the lower bound if possible, and end the run if it is now proven or hopeless."""
        problem, scale = self.problem, self.problem.scale(best.objective)
        target = self.stop.tolerance * scale
        with self._proving():
            bound, settled = self.now.lower_bound, final
            if relative_gap(best.objective, bound, scale) > self.stop.tolerance:
                certificate = problem.certify(point, hint, target, budget, self._rng)
                bound, settled = max(bound, certificate.lower_bound), final or certificate.settled
            proven = relative_gap(best.objective, bound, scale) <= self.stop.tolerance
            with suppress(Undecided):  # The limit that caused it ends the run.
                if (proven or settled) and (cause := problem.unattained(point, target, self._rng)):
                    self._ending = "unbounded", cause
                elif proven:
                    self._ending = "optimal", ""
        return bound

    def _certify_best(self, budget: float, *, final: bool) -> None:
        now = self.now
        point = now.state.iterate
        if not isinstance(point, Point) or now.best.iteration != now.iteration:
            with self._proving():
                point = self.problem.evaluate(now.best.x)
        self.now = replace(now, lower_bound=self._certify(point, None, now.best, budget, final=final))

    def _review(self, patience: int) -> None:
        """Raise Stuck if the run has all but stopped improving."""
        now, mark = self.now, self.now.mark
        if now.iteration - now.last_gain >= patience:
            raise Stuck(f"{patience} steps brought no improvement")
        if now.iteration - mark.iteration < max(_FIRST_REVIEW, mark.iteration - now.stage_start):
            return
        gap, fell = now.best.objective - now.lower_bound, mark.objective - now.best.objective
        if fell < 1e-4 * gap and now.lower_bound - mark.lower_bound < 1e-2 * gap:
            raise Stuck(f"its last {now.iteration - mark.iteration:,} steps barely narrowed the gap")
        self.now = replace(now, mark=Mark(now.iteration, now.best.objective, now.lower_bound))

    def _give_up(self, cause: str) -> None:
        """Hand over to the next stage, or end after the certificate's best effort."""
        last = self.now.stage + 1 == len(self.plan.stages)
        self._certify_best(_FINAL_BUDGET if last else 2 * _LEAST_BUDGET, final=last)
        if self._ending or last:
            self._ending = self._ending or ("stalled", cause)
            return
        now = self.now
        state = self.plan.stages[now.stage + 1].method.init(self.problem, now.best.x, self._rng)
        mark = Mark(now.iteration, now.best.objective, now.lower_bound)
        self.now = replace(
            now,
            stage=now.stage + 1,
            stage_start=now.iteration,
            state=state,
            last_gain=now.iteration,
            mark=mark,
        )

    def _limit_reached(self) -> Ending | None:
        stop = self.stop
        flags = [bool(self._cancelled and self._cancelled()), self._clock() >= (stop.max_seconds or math.inf)]
        # Every rank must take the same branch.
        cancelled, late = self.problem.comm.all_reduce(np.array(flags, dtype=np.float64))
        if cancelled:
            ending: Ending = "cancelled", "Cancelled"
        elif late:
            ending = "time_limit", f"Reached max_seconds ({stop.max_seconds:g})"
        elif stop.max_iterations is not None and self.now.iteration >= stop.max_iterations:
            ending = "iteration_limit", f"Reached max_iterations ({stop.max_iterations})"
        else:
            return None
        self._certify_best(_LEAST_BUDGET, final=False)
        return self._ending or ending

    @contextmanager
    def _proving(self) -> Iterator[None]:
        began = self._clock()
        with self.problem.work.certifying():
            yield
        self._certifying += self._clock() - began

    def _counters(self) -> dict[str, float]:
        comm, counts = self.problem.comm, self.problem.work.counts
        return (
            {**counts, "rounds": comm.rounds, "bytes_sent": comm.bytes_sent}
            if comm.size > 1
            else dict(counts)
        )

    def _record(self, metric: Metric) -> None:
        """Keep every metric of a short run; of a long one, evenly spaced ones and the newest."""
        if not self._keep_metrics:
            return
        if self._metrics and self._metrics[-1].iteration % self._stride:
            self._metrics.pop()
        if len(self._metrics) >= _MOST_METRICS:
            self._stride *= 2
            self._metrics = [kept for kept in self._metrics if kept.iteration % self._stride == 0]
        self._metrics.append(metric)

    def _result(self, outcome: Outcome, cause: str) -> Result:
        now, best = self.now, self.now.best
        bound = min(now.lower_bound, best.objective)
        gap = relative_gap(best.objective, bound, self.problem.scale(best.objective))
        proof = f"the proven gap is {gap:.2g}, against a tolerance of {self.stop.tolerance:g}."
        message = {"optimal": proof.capitalize(), "unbounded": cause}.get(outcome, f"{cause}; {proof}")
        names = [stage.method.name for stage in self.plan.stages[: now.stage + 1]]
        reason = self.plan.reason and "; ".join(
            [self.plan.reason, *(f"{name} was slow" for name in names[:-1])]
        )
        return Result(
            outcome=outcome,
            message=message,
            warnings=self.problem.warnings(best.x),
            objective=self.problem.baseline + best.objective,
            lower_bound=self.problem.baseline + bound,
            gap=gap,
            iterations=now.iteration,
            best_iteration=best.iteration,
            method=names[-1],
            reason=reason,
            device=self.problem.device,
            nodes=self.problem.comm.size,
            counters=self._counters(),
            solution=self.problem.solution(best.x),
            # A bound holds for every iterate, so early ones are graded by the best that was found.
            metrics=[replace(metric, lower_bound=self.problem.baseline + bound) for metric in self._metrics],
            timings={
                "compile": self._clock.compiling,
                "solve": self._clock(),
                "certificate": self._certifying,
            },
        )
