"""The compiled solve of small dense problems, which must only ever save time."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import optserve
from optserve import machine, threads
from tests.core.oracle import generated

ROWS, COLUMNS = 2501, 21
LOSSES = ["logistic", "poisson", "squared_hinge", "huber"]


@pytest.mark.parametrize("loss", LOSSES)
def test_a_small_problem_is_proven_at_its_first_exact_point(loss):
    result = generated(0, ROWS, COLUMNS, loss, l2=1 / ROWS).solve()
    assert (result.outcome, result.iterations) == ("optimal", 0)
    assert result.counters["passes"] <= 30


@settings(max_examples=40)
@given(
    st.integers(0, 10**6),
    st.sampled_from(LOSSES),
    st.sampled_from([0, 1e-8, 1e-3, 10]),
    st.sampled_from([0, 2, 30]),
    st.lists(st.booleans(), min_size=4, max_size=4),
)
def test_the_answer_is_newtons_whatever_the_units_weights_and_columns(seed, loss, l2, decades, options):
    (intercept, weighted, shifted, degenerate), rng = options, np.random.default_rng(seed)
    case = generated(seed, ROWS, COLUMNS, loss, l2=l2, intercept=intercept)
    X = (case.X + shifted * 100.0) * 10.0 ** rng.uniform(-decades, decades, COLUMNS)
    if degenerate:
        X[:, 0], X[:, 1], X[40:, 3] = 0.0, X[:, 2], 0.0
    case = replace(case, X=X)
    if weighted:
        case = replace(case, weights=rng.exponential(size=ROWS) ** 3, offset=rng.standard_normal(ROWS) / 3)
    result, exact = case.solve(), case.solve("newton")
    assert result.outcome == "optimal"
    assert result.lower_bound <= exact.objective + 1e-12 * abs(exact.objective)
    assert result.objective <= exact.objective + 1e-6 * result.metrics[-1].scale


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("columns", [1, 15, 16, 17, 32])
def test_a_row_may_end_anywhere_in_a_cache_line(columns, intercept):
    case = generated(0, 50_003 // columns + 1, columns, "logistic", l2=1e-4, intercept=intercept)
    result = case.solve()
    assert (result.outcome, result.iterations) == ("optimal", 0)
    assert result.lower_bound <= case.minimum() <= result.objective * (1 + 1e-12)


def test_the_method_by_its_name_takes_its_own_steps_after_a_warm_start():
    case = generated(0, ROWS, COLUMNS, "logistic", l2=1e-4)
    assert case.solve("subsampled-newton", warm_start=True).iterations > 1


def test_separable_classes_are_still_found_out():
    X = np.random.default_rng(0).standard_normal((ROWS, COLUMNS))
    assert optserve.solve(X, X.sum(axis=1) > 0, loss="logistic").outcome == "unbounded"


def test_the_answer_does_not_depend_on_which_thread_took_a_part(monkeypatch):
    monkeypatch.setattr(threads, "WORK_PER_THREAD", 3000)
    case = generated(1, ROWS, COLUMNS, "logistic", l2=1e-4)
    together = [case.solve(threads=5).coefficients for _ in range(5)]
    monkeypatch.setattr(machine.Share, "cores", 1)  # The helpers now start after the leader has finished.
    assert (together == case.solve(threads=5).coefficients).all()
