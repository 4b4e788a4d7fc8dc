"""Stopping, the clock and the best iterate."""

import json
import multiprocessing
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest
from sklearn.datasets import load_breast_cancer
from threadpoolctl import threadpool_info, threadpool_limits

import optserve
from optserve import driver
from optserve.matrices import DenseMatrix
from optserve.methods.base import Method, State
from optserve.methods.parts.line_search import armijo
from optserve.models.linear import LinearModel
from optserve.plans import Plan, Stage
from optserve.problems.inputs import linear_problem
from optserve.spec import Stop
from tests.core.oracle import generated

CASE = generated(0, 200, 5, "squared", l2=0.01)
LARGE = generated(0, 40_000, 20, "logistic", l2=1e-4)


def run(method, **stop):
    problem = linear_problem(DenseMatrix(CASE.X), CASE.y, LinearModel("squared", l2=0.01))
    return driver.Driver(problem, Plan((Stage(method),)), Stop(**stop)).run()


@dataclass(frozen=True)
class Descent(Method):
    """Gradient descent that may be told to search uphill."""

    name, patience = "descent", 1000
    size: float
    search: bool = False

    def init(self, problem, x, rng):
        return State(problem.evaluate(x))

    def step(self, problem, state, rng):
        point = state.iterate
        if self.search:
            return State(armijo(problem, point, -self.size * point.gradient, -1e9)[0])
        return State(problem.evaluate(point.x - self.size * point.gradient))


def test_a_method_of_ten_lines_gets_a_proof():
    result = run(Descent(0.3))
    assert result.outcome == "optimal"
    assert result.lower_bound <= CASE.minimum() <= result.objective


def test_a_crawl_is_stalled():
    result = run(Descent(1e-12))
    assert (result.outcome, result.converged) == ("stalled", False)
    assert result.lower_bound == pytest.approx(CASE.minimum())


def test_a_failed_line_search_is_stalled():
    result = run(Descent(-1e100, search=True))
    assert result.outcome == "stalled"
    assert "line search" in result.message


@pytest.mark.parametrize("step_size", [50.0, 1e300])
def test_a_blow_up_returns_the_best_finite_iterate_as_strict_json(step_size):
    result = CASE.solve("fista", step_size=step_size)
    assert (result.outcome, result.best_iteration) == ("diverged", 0)
    assert result.objective == pytest.approx(CASE.objective(result.coefficients, result.intercept))
    assert json.loads(json.dumps(result.summary(), allow_nan=False))["converged"] is False
    assert max(metric.objective for metric in result.metrics) < 1e20


def test_cancelling_keeps_the_best_iterate_and_its_gap():
    seen = []
    result = CASE.solve("fista", observer=seen.append, cancelled=lambda: len(seen) == 3)
    assert (result.outcome, result.iterations) == ("cancelled", 2)
    assert result.objective == min(progress.metric.objective for progress in seen)
    assert 0 < result.lower_bound <= CASE.minimum()


def test_the_time_limit():
    assert CASE.solve("fista", max_seconds=1e-9).outcome == "time_limit"


def test_the_clock_stops_for_the_observer(monkeypatch):
    real, skipped = time.perf_counter, []
    monkeypatch.setattr(time, "perf_counter", lambda: real() + 1000 * len(skipped))
    result = CASE.solve("fista", observer=skipped.append, max_seconds=500)
    assert result.outcome == "optimal"
    assert result.timings["solve"] < 500


def test_a_long_run_keeps_evenly_spaced_metrics_and_the_last(monkeypatch):
    monkeypatch.setattr(driver, "_MOST_METRICS", 20)
    kept = [metric.iteration for metric in run(Descent(1e-3), max_iterations=101).metrics]
    assert kept == [*range(0, 101, 8), 101]


def test_solves_may_run_at_once_and_leave_blas_as_they_found_it():
    with threadpool_limits(2), ThreadPoolExecutor(4) as pool:
        before, alone = threadpool_info(), LARGE.solve().objective
        assert list(pool.map(lambda _: LARGE.solve().objective, range(8))) == [alone] * 8
        assert threadpool_info() == before


def objective_in_a_child():
    return LARGE.solve(threads=2).objective


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_process_can_solve():
    expected = objective_in_a_child()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(objective_in_a_child).get(timeout=60) == expected


def test_kernels_are_compiled_once_and_the_core_imports_nothing_of_the_service():
    program = """
import sys, numpy as np, optserve
from numba.core import event
from scipy import sparse
with event.install_recorder("numba:compile") as compiles:
    optserve.warm_up()
rng = np.random.default_rng(1)
X = rng.random((30_000, 40)) * (rng.random((30_000, 40)) < 0.3 * rng.random((30_000, 1)))
for data in (X, sparse.csr_array(X), sparse.csr_array(X > 0)):
    assert optserve.solve(data, rng.random(30_000) < 0.3, loss="logistic", l2=1e-5).timings["compile"] == 0
assert not {"pydantic", "sqlalchemy", "duckdb", "celery", "fastapi"} & set(sys.modules)
print(len(compiles.buffer))
"""
    runs = [subprocess.run([sys.executable, "-c", program], capture_output=True, text=True) for _ in range(2)]
    assert runs[1].stdout == "0\n", runs[1].stderr


@pytest.mark.parametrize("penalty", [{"l2": 1e-3}, {"l1": 1e-3}])
def test_auto_recovers_from_a_start_that_saturates_every_row(penalty):
    X, y = load_breast_cancer(return_X_y=True)
    result = optserve.solve(X, y, loss="logistic", start=[100.0] * X.shape[1], **penalty)
    assert result.outcome == "optimal"


def test_a_checkpoint_that_another_method_left_goes_on_from_its_best_point():
    seen = []
    before = LARGE.solve("lbfgs", max_iterations=2, observer=lambda shown: seen.append(shown.checkpoint))
    result = LARGE.solve(resume=seen[-1])
    assert result.outcome == "optimal"
    assert result.metrics[0].iteration == 3
    assert result.metrics[0].objective < before.objective
