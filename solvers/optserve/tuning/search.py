"""Traces the path on all the rows and on each fold's training rows, and scores the folds."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np
from numpy.typing import NDArray

from optserve.arrays import Array
from optserve.errors import InputError
from optserve.matrices import Matrix, Targets
from optserve.problems.linear import LinearProblem
from optserve.tracing.traces import Fitter, Penalised, Trace, Tracer
from optserve.tuning import folds, moments
from optserve.tuning.moments import Moments
from optserve.tuning.results import CrossValidation
from optserve.tuning.scores import RISING, HeldOut
from optserve.tuning.settings import PathSettings

_SCORE_ERROR = 1e-7  # The most, as a share, that stand-ins for a fold's rows may change its score.


@dataclass(frozen=True)
class _Fold:
    scores: Array
    gaps: Array
    weight: float


class Search:
    """Folds are views of the rows that the problem counts, with its targets as the loss takes them."""

    def __init__(
        self,
        matrix: Matrix,
        problem: Penalised,
        fitter: Fitter,
        settings: PathSettings,
        groups: NDArray[np.intp] | None,
    ) -> None:
        self.problem, self.fitter, self.settings = problem, fitter, settings
        self.count = settings.folds or 0
        self._rows = len(matrix)
        places = np.searchsorted(matrix.rows, problem.design.matrix.rows)
        order = np.argsort(places, kind="stable").astype(np.uint32)
        self._places = places[order].astype(np.uint32)
        self._matrix, self._targets = matrix.take(self._places), problem.targets.take(order)
        self._dealt = self._deal(groups)
        self._moments: list[Moments] = []
        if moments.pays(problem, self.count or 1):
            assert isinstance(problem, LinearProblem)
            self._moments = [Moments.of(problem, order[self._dealt == k]) for k in range(self.count or 1)]

    def _deal(self, groups: NDArray[np.intp] | None) -> NDArray[np.intp]:
        if not self.count:
            return np.zeros(len(self._places), np.intp)
        stratify = self.settings.stratify
        if stratify is None:
            stratify = groups is None and self.problem.loss.target != "numbers"
        strata, owners = (
            self._targets.y if stratify else None,
            None if groups is None else groups[self._places],
        )
        return folds.deal(len(self._places), self.count, self.fitter.seed, strata, owners)

    def grid(self) -> Array:
        if self._moments and (summed := reduce(add, self._moments)).are_clear:
            return self.settings.grid(self._problem(*summed.stand_ins()), self.fitter)
        return self.settings.grid(self.problem, self.fitter)

    def run(self, penalties: Array) -> tuple[Trace | None, CrossValidation | None]:
        """If it is stopped: the points that were reached, and the folds that reached them all."""
        crew, (l2s, l1s) = self.fitter.crew, self.settings.strengths(self.fitter.model, penalties)
        tracers = [
            Tracer(self.fitter, l2s, l1s, min(crew.cores, self.count + 1)) for _ in range(self.count + 1)
        ]

        def task(k: int) -> Any:
            return self._whole(tracers[k]) if k < 0 else self._fold(tracers[k], k)

        def done() -> int:
            return sum(tracer.done() for tracer in tracers)

        trace, *scored = crew.map(task, range(-1, self.count), done, len(tracers) * len(penalties))
        finished = [fold for fold in scored if fold is not None]
        complete = trace is not None and len(trace) == len(penalties)
        return trace, self._summed_up(finished) if complete and len(finished) > 1 else None

    def _whole(self, tracer: Tracer) -> Trace | None:
        origin = self.problem.presentation.origin if isinstance(self.problem, LinearProblem) else 0.0
        return self._traced(tracer, self._moments, lambda: self.problem, origin)

    def _fold(self, tracer: Tracer, k: int) -> _Fold | None:
        if self.fitter.crew.stopped():
            return None

        def training() -> Penalised:
            kept = np.flatnonzero(self._dealt != k).astype(np.uint32)
            return self._problem(self._matrix.take(kept), self._targets.take(kept), k)

        trace = self._traced(tracer, self._moments[:k] + self._moments[k + 1 :], training, 0.0)
        if trace is None or len(trace) < len(tracer.l1s):
            return None
        rows, metric = np.flatnonzero(self._dealt == k).astype(np.uint32), self.settings.metric
        held = self._matrix.take(rows), self._targets.take(rows)

        def scored(matrix: Matrix, targets: Targets) -> Array:
            found = HeldOut(matrix, targets, self.problem.loss)
            return found.scores(trace.coefficients, trace.intercepts, [metric])[metric]

        quick = bool(self._moments) and metric != "absolute_error"
        scores = scored(*(self._moments[k].stand_ins() if quick else held))
        if quick and not (self._moments[k].blur(trace) <= _SCORE_ERROR * scores).all():
            scores = scored(*held)
        if metric == "auc" and np.isnan(scores).all():
            message = f"fold {k} has only one class, and so no auc; use fewer folds, or another metric"
            raise InputError(message, field="metric")
        return _Fold(scores, trace.gaps, held[1].total_weight)

    def _traced(
        self, tracer: Tracer, parts: list[Moments], real: Callable[[], Penalised], origin: float
    ) -> Trace | None:
        """On stand-ins for the rows as far as they prove anything, and from there on the rows themselves."""
        if parts and (summed := reduce(add, parts)).are_clear:
            small = self._problem(*summed.stand_ins())
            tracer.extend(small)
            if (trace := Trace.joined(tracer.parts)) is None:
                return None
            trace = replace(trace, intercepts=trace.intercepts + origin)
            trace = summed.allowed(trace, small, tracer.l2s, tracer.l1s)
            if (proven := trace.gaps <= self.fitter.stop.tolerance).all():
                return trace
            tracer.parts = [trace[: proven.argmin()]] if proven[0] else []
        tracer.extend(real())
        return Trace.joined(tracer.parts)

    def _problem(self, matrix: Matrix, targets: Targets, fold: int = 0) -> Penalised:
        model, whole = replace(self.fitter.model, positive_label=None), self.problem
        if model.target != "numbers" and len(np.unique(targets.y)) < whole.classes:
            raise InputError(
                f"fold {fold} holds every row of some class, which leaves none to train on; "
                "stratify the folds, or leave out or merge the rarest classes",
                field="folds",
            )
        try:
            problem = model.problem(matrix, targets.y, weights=targets.weights, offset=targets.offset)
        except InputError as error:
            raise InputError(f"without fold {fold}, {error}; stratify the folds", field="folds") from None
        assert isinstance(problem, Penalised)
        return problem

    def _summed_up(self, finished: list[_Fold]) -> CrossValidation:
        """Folds count by their weight, as in glmnet."""
        scores, weights = np.array([fold.scores for fold in finished]), [fold.weight for fold in finished]
        mean = np.average(scores, axis=0, weights=weights)
        error = np.sqrt(np.average((scores - mean) ** 2, axis=0, weights=weights) / (len(finished) - 1))
        faults = badness(self.settings.metric, mean)
        best = int(faults.argmin())
        one_se = int(np.argmax(faults <= faults[best] + np.nan_to_num(error[best])))
        fold_of_row = np.full(self._rows, -1)
        fold_of_row[self._places] = self._dealt
        gaps = np.array([fold.gaps for fold in finished])
        return CrossValidation(mean, error, scores, gaps, best, one_se, fold_of_row)


def badness(metric: str, scores: Array) -> Array:
    """The less the better."""
    return np.where(np.isnan(scores), np.inf, -scores if metric in RISING else scores)
