"""Grades iterates: by a lower bound where the problem has one, and else by gradient and curvature."""

import math
import time
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from numpy.random import Generator

from optserve.checkpoints import Best, Checkpoint
from optserve.problems.base import Hint, Point, Problem, Undecided
from optserve.problems.brackets import Bracket, Bracketed
from optserve.records import changed
from optserve.results import Outcome, relative_gap
from optserve.spec import Stop
from optserve.spectrum import Eigenpair

Ending = tuple[Outcome, str]
Verdict = tuple[Checkpoint, Ending | None]

_CERTIFICATE_SHARE = 0.25  # Of the method's passes, for bounds that are not expected to end the solve.
LEAST_BUDGET = 8.0
_BRIEF = 1e8  # Rows times variables times products: some tens of milliseconds.
_GRACE = 0.25  # Seconds past a time limit or a cancellation, for the result's curvature.
_UNKNOWN_ROWS = 5000  # A guess at the cost of a user's function.


@dataclass(frozen=True)
class Findings:
    """What is known of the best iterate, in words and in figures."""

    sentence: str
    lower_bound: float | None = None
    gap: float | None = None
    gradient_norm: float | None = None
    least_curvature: float | None = None


class Judge(ABC):
    """Whatever it must remember goes into the checkpoint that it hands back."""

    def __init__(self, problem: Problem, stop: Stop) -> None:
        self.problem, self.stop = problem, stop

    @abstractmethod
    def step(self, now: Checkpoint, point: Point, hint: Hint, rng: Generator) -> Verdict:
        """Grade the newest iterate, for a small share of the method's work."""

    @abstractmethod
    def best(self, now: Checkpoint, point: Point, budget: float, rng: Generator, *, final: bool) -> Verdict:
        """Grade the best iterate, when a method has stopped. It is `final` if none could do better."""

    @abstractmethod
    def crawling(self, now: Checkpoint) -> bool:
        """Whether the steps since the mark have brought next to nothing."""

    @abstractmethod
    def findings(self, now: Checkpoint) -> Findings:
        """For the result, after a verdict that ended the run or a call of `best`."""

    def solution(self, point: Point) -> dict[str, Any]:
        """An iterate in the user's terms."""
        return self.problem.solution(point.x)

    def answer(self, now: Checkpoint) -> tuple[dict[str, Any], list[str]]:
        """The result's solution, and the warnings about it."""
        return self.problem.solution(now.best.x), self.problem.warnings(now.best.x)


class ByBound(Judge):
    def step(self, now: Checkpoint, point: Point, hint: Hint, rng: Generator) -> Verdict:
        # Unasked, the certificate gets a steady share, in lumps that grow with the run.
        counts = self.problem.work.counts
        spare = _CERTIFICATE_SHARE * counts["passes"] - counts["certificate_passes"]
        budget = spare if spare >= max(LEAST_BUDGET, counts["passes"] / 12) else 0.0
        return self._certify(now, point, hint, budget, rng, final=False)

    def best(self, now: Checkpoint, point: Point, budget: float, rng: Generator, *, final: bool) -> Verdict:
        return self._certify(now, point, None, budget, rng, final=final)

    def _certify(
        self, now: Checkpoint, point: Point, hint: Hint, budget: float, rng: Generator, *, final: bool
    ) -> Verdict:
        """Raise the lower bound if possible, and end the run if it is now proven or hopeless."""
        problem, objective, tolerance = self.problem, now.best.objective, self.stop.tolerance
        scale, settled = problem.scale(objective), final
        if relative_gap(objective, now.lower_bound, scale) > tolerance:
            certificate = problem.certify(point, hint, tolerance * scale, budget, rng)
            settled |= certificate.settled
            if certificate.lower_bound > now.lower_bound:
                now = changed(now, lower_bound=certificate.lower_bound, last_gain=now.iteration)
        rounding = 1e-8 * scale + 1e-12 * (abs(now.first_objective) + abs(problem.baseline))
        if now.lower_bound > objective + rounding:
            cause = (
                f"The lower bound came out {now.lower_bound - objective:.2g} above the objective, so the "
                "problem's formulas disagree; check that a loss of your own is convex and never negative, "
                "and that its derivatives and conjugate are right"
            )
            return changed(now, lower_bound=-math.inf), ("stalled", cause)
        proven = relative_gap(objective, now.lower_bound, scale) <= tolerance
        if not (proven or settled):
            return now, None
        return now, _conclusion(problem, point, tolerance * scale, rng, "optimal" if proven else None)

    def crawling(self, now: Checkpoint) -> bool:
        gap, fell = now.best.objective - now.lower_bound, now.mark.objective - now.best.objective
        return fell < 1e-4 * gap and now.lower_bound - now.mark.lower_bound < 1e-2 * gap

    def findings(self, now: Checkpoint) -> Findings:
        if now.lower_bound == -math.inf:
            return Findings("nothing is proven")
        objective = now.best.objective
        bound = min(now.lower_bound, objective)
        gap = relative_gap(objective, bound, self.problem.scale(objective))
        sentence = f"the proven gap is {gap:.2g}, against a tolerance of {self.stop.tolerance:g}"
        return Findings(sentence, self.problem.baseline + bound, gap)


class ByBracket(ByBound):
    """Each iterate comes with its own bound, so there is nothing left to prove."""

    problem: Bracketed[Any]

    def step(self, now: Checkpoint, point: Point, hint: Hint, rng: Generator) -> Verdict:
        assert isinstance(point, Bracket)
        upper, lower = now.ends or (point, point)
        upper = point if point.objective < upper.objective else upper
        if point.lower_bound > now.lower_bound:
            now = changed(now, ends=(upper, point), lower_bound=point.lower_bound, last_gain=now.iteration)
        else:
            now = changed(now, ends=(upper, lower))
        gap = relative_gap(now.best.objective, now.lower_bound, self.problem.scale(now.best.objective))
        return now, ("optimal", "") if gap <= self.stop.tolerance else None

    def solution(self, point: Point) -> dict[str, Any]:
        return self.problem.answer(point, point)

    def answer(self, now: Checkpoint) -> tuple[dict[str, Any], list[str]]:
        solution = self.problem.answer(*now.ends) | self.problem.appendix(*now.ends)
        return solution, self.problem.remarks(*now.ends)


class ByStationarity(Judge):
    _tested: tuple[float, Eigenpair] | None = None  # The last gradient's norm and curvature.

    def step(self, now: Checkpoint, point: Point, hint: Hint, rng: Generator) -> Verdict:
        problem, counts = self.problem, self.problem.work.counts
        # Near the end the objective changes by less than its rounding, while the gradient still shrinks.
        if point.objective > now.best.objective + 1e-13 * abs(now.best.objective):
            return now, None
        if (norm := problem.gradient_norm(point)) < now.least_gradient:
            best = Best(point.x, point.objective, now.iteration)
            now = changed(now, best=best, least_gradient=norm, last_gain=now.iteration)
        if counts["passes"] < now.next_test or not problem.is_flat(point):
            return now, None
        spent = counts["certificate_passes"]
        if ending := self._test(point, rng):
            return changed(now, best=Best(point.x, point.objective, now.iteration)), ending
        # A method that lingers at a saddle must not be slowed more than twofold by tests.
        return changed(now, next_test=counts["passes"] + counts["certificate_passes"] - spent), None

    def best(self, now: Checkpoint, point: Point, budget: float, rng: Generator, *, final: bool) -> Verdict:
        problem, seconds_left = self.problem, self.problem.seconds_left
        deadline = time.perf_counter() + _GRACE
        problem.seconds_left = lambda: max(seconds_left(), deadline - time.perf_counter())
        try:
            return now, self._test(point, rng)
        finally:
            problem.seconds_left = seconds_left

    def _test(self, point: Point, rng: Generator) -> Ending | None:
        problem, stop = self.problem, self.stop
        norm, budget = problem.gradient_norm(point), math.inf
        if not norm <= stop.gradient_tolerance:
            # The curvature can no longer change the outcome, so it must not take longer than the solve did.
            product = (problem.rows or _UNKNOWN_ROWS) * max(problem.size, 1)
            budget = max(problem.work.counts["passes"] / 8, _BRIEF / product)
        least = problem.least_curvature(point, rng, budget)
        self._tested = norm, least
        if norm <= stop.gradient_tolerance and least.decided and least.value >= -stop.curvature_tolerance:
            return _conclusion(
                problem, point, stop.tolerance * problem.scale(point.objective), rng, "stationary"
            )
        return None

    def crawling(self, now: Checkpoint) -> bool:
        objective = now.best.objective
        size = min(now.first_objective - objective, self.problem.scale(objective))
        return (
            now.mark.objective - objective <= 1e-4 * size
            and now.least_gradient >= now.mark.least_gradient / 2
        )

    def findings(self, now: Checkpoint) -> Findings:
        assert self._tested
        (norm, least), stop = self._tested, self.stop
        sentence = (
            f"the gradient's norm is {norm:.2g}, against a tolerance of {stop.gradient_tolerance:g}, and the "
            f"least curvature is {'' if least.decided else 'at most '}{least.value:.2g}, "
            f"against {-stop.curvature_tolerance:g}"
        )
        if norm <= stop.gradient_tolerance and least.value < -stop.curvature_tolerance:
            sentence += "; that is a saddle point, so try trust-region or arc, or another start"
        return Findings(sentence, None, None, _finite(norm), _finite(least.value))


def judge_of(problem: Problem, stop: Stop) -> Judge:
    if isinstance(problem, Bracketed):
        return ByBracket(problem, stop)
    return (ByBound if problem.has_bound else ByStationarity)(problem, stop)


def _conclusion(
    problem: Problem, point: Point, target: float, rng: Generator, success: Outcome | None
) -> Ending | None:
    """A point that leaves next to nothing to gain is a success only if the minimum exists."""
    with suppress(Undecided):  # The limit that caused it ends the run.
        if cause := problem.unattained(point, target, rng):
            return "unbounded", cause
        return (success, "") if success else None
    return None


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
