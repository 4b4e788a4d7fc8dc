"""Promises that every method inherits by being in the catalog."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from optserve import Checkpoint
from tests.core.oracle import METHODS, generated

CASES = {
    f"{loss}, l2={l2}, l1={l1}, {'weighted, ' * weighted}intercept={intercept}": generated(
        7, 400, 8, loss, density=0.5, weighted=weighted, l2=l2, l1=l1, intercept=intercept
    )
    for loss in ("logistic", "squared")
    for l2, l1 in ((0, 0), (0.01, 0), (0, 0.02), (0.01, 0.02))
    for weighted in (False, True)
    for intercept in (True, False)
}
PAIRS = [(name, method) for name, case in CASES.items() for method in METHODS if case.accepts(method)]
LARGE = generated(3, 12_000, 30, "logistic", density=0.3, weighted=True, l2=1e-3)


@cache
def minimum(name):
    return CASES[name].minimum()


@pytest.mark.parametrize("storage", ["dense", "sparse"])
@pytest.mark.parametrize(("name", "method"), PAIRS)
def test_it_proves_the_optimum_that_an_independent_solver_finds(name, method, storage):
    case = CASES[name]
    result = case.solve(method, storage, tolerance=1e-9)
    assert result.outcome == "optimal"
    assert result.objective == pytest.approx(case.objective(result.coefficients, result.intercept), rel=1e-12)
    assert result.lower_bound <= minimum(name) <= result.objective * (1 + 1e-12)
    assert result.objective - result.lower_bound <= 1e-9 * result.objective
    assert method in ("auto", result.method)


@pytest.mark.parametrize("storage", ["dense", "sparse"])
@pytest.mark.parametrize("method", METHODS)
def test_resuming_changes_nothing(method, storage):
    options = {"seed": 3, "tolerance": 0, "max_iterations": 4}
    saved = []
    straight = LARGE.solve(
        method, storage, observer=lambda p: saved.append(p.checkpoint.to_bytes()), **options
    )

    resumed = LARGE.solve(method, storage, resume=Checkpoint.from_bytes(saved[2]), **options)

    assert_array_equal(resumed.coefficients, straight.coefficients)
    assert (resumed.lower_bound, resumed.counters) == (straight.lower_bound, straight.counters)
    assert [metric.iteration for metric in resumed.metrics] == [3, 4]


@pytest.mark.parametrize("method", METHODS)
def test_each_metric_describes_its_own_iterate(method):
    solutions = []
    result = LARGE.solve(method, observer=lambda progress: solutions.append(progress.solution()))
    assert [metric.iteration for metric in result.metrics] == list(range(result.iterations + 1))
    for metric, solution in zip(result.metrics, solutions, strict=True):
        objective = LARGE.objective(solution["coefficients"], solution["intercept"])
        assert metric.objective == pytest.approx(objective, rel=1e-12)
        assert metric.gap == pytest.approx(1 - result.lower_bound / objective, abs=1e-12)
    for series in ("seconds", "passes", "entries_read"):
        assert (np.diff([metric[series] for metric in result.metrics]) > 0).all()
    assert result.metrics[result.best_iteration].objective == result.objective


@pytest.mark.parametrize("method", METHODS)
def test_the_thread_count_does_not_change_the_answer(method):
    one, three = (LARGE.solve(method, threads=threads, tolerance=1e-10) for threads in (1, 3))
    assert one.outcome == three.outcome == "optimal"
    assert one.coefficients == pytest.approx(three.coefficients, abs=1e-4)
