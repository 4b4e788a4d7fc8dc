"""`unbounded` is said exactly when an unpenalised logistic loss has no minimum."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, sparse

import optserve
from tests.core.oracle import Case, generated


def separable(X, y, intercept):
    """By a linear program on all the rows."""
    signed = np.where(y, 1, -1)[:, None] * np.column_stack([X, np.full(len(y), float(intercept))])
    limits = {"A_ub": np.vstack([-signed, signed]), "b_ub": np.repeat([0, 1], len(y))}
    return optimize.linprog(-signed.sum(axis=0), **limits, bounds=(None, None)).fun < -0.5


@given(st.integers(0, 10**6), st.integers(6, 40), st.booleans(), st.sampled_from(["auto", "lbfgs"]))
def test_it_agrees_with_a_linear_program(seed, rows, intercept, method):
    rng = np.random.default_rng(seed)
    X = rng.integers(-1, 3, (rows, 4)) * (rng.random((rows, 4)) < 0.4)
    y = np.append([True, False], X[2:, 0] + rng.logistic(size=rows - 2) > 0)
    result = Case(X, y, "logistic", intercept=intercept).solve(method)
    assert result.outcome == ("unbounded" if separable(X, y, intercept) else "optimal")


@pytest.mark.parametrize("storage", ["dense", "sparse"])
@pytest.mark.parametrize("both_classes", [False, True])
def test_one_rare_level_among_many_rows(both_classes, storage):
    case = generated(0, 200_000, 4, "logistic")
    rare = np.isin(np.arange(200_000), [case.y.argmax(), case.y.argmin()][: 1 + both_classes])
    case.X = np.column_stack([case.X, rare])
    result = case.solve("auto", storage, names=optserve.Names(features="abcde"))
    assert result.outcome == ("optimal" if both_classes else "unbounded")
    assert both_classes or "column 'e' can separate the classes in 1 of 200000 rows" in result.message


def test_a_row_of_zero_weight_does_not_prevent_separation():
    case = Case([1, 2, 3, 4, 5], [0, 0, 1, 1, 0], "logistic", weights=np.array([1, 1, 1, 1, 0]))
    assert case.solve().outcome == "unbounded"


def test_a_row_far_on_its_own_side_is_not_separation():
    assert Case([1, 2, 3, 4, 500], [0, 1, 0, 1, 1], "logistic").solve().outcome == "optimal"


@pytest.mark.parametrize(("lone", "outcome"), [(0, "optimal"), (1, "unbounded"), (2, "unbounded")])
def test_thousands_of_columns(lone, outcome):
    """Every column occurs once in each class, but for `lone` columns that separate a row together."""
    pairs = sparse.kron(sparse.eye_array(2100), np.ones((2, 1)))
    tail = [np.array([[1.0], [-1.0]]), np.array([[1.0], [0.0]]), np.array([[1.0, -1], [1, -1], [1, 1]])][lone]
    X, y = (
        sparse.block_diag([pairs, tail]),
        np.append(np.tile([1, 0], 2100), [[1, 1], [1, 0], [1, 0, 1]][lone]),
    )
    assert optserve.solve(X, y, loss="logistic", intercept=False).outcome == outcome


@pytest.mark.parametrize("storage", ["dense", "sparse"])
@pytest.mark.parametrize("huge", [1e9, 1e12])
def test_one_huge_entry_does_not_make_the_others_look_like_zeros(huge, storage):
    case = generated(0, 300, 3, "logistic")
    case.X[case.y.argmax(), 0] = huge
    assert case.solve("auto", storage).outcome in ("optimal", "stalled")


@pytest.mark.parametrize("seed", range(5))
def test_a_heavy_tail_is_not_separation(seed):
    case = generated(seed, 2000, 3, "logistic")
    case.X[:, 0] = np.random.default_rng(seed).lognormal(0, 6, 2000)
    assert case.solve().outcome == "optimal"


@pytest.mark.parametrize("storage", ["dense", "sparse"])
@pytest.mark.parametrize("loss", ["poisson", "tweedie"])
@pytest.mark.parametrize(
    ("level", "y", "outcome"),
    [
        ([0, 0, 0, 1, 1], [2, 0, 3, 0, 0], "unbounded"),
        ([1, 1, 1, 0, 0], [2, 0, 3, 0, 0], "unbounded"),
        ([0, 0, 0, 1, 1], [2, 0, 3, 0, 1], "optimal"),
        ([0, 0, 0, 1, -1], [2, 0, 3, 0, 0], "optimal"),
    ],
)
def test_a_level_with_only_zero_counts(level, y, outcome, loss, storage):
    case = Case(np.column_stack([[1, 2, 4, 3, 1], level]), y, loss)
    result = case.solve("auto", storage, names=optserve.Names(features=["age", "rural"]))
    assert result.outcome == outcome
    assert outcome == "optimal" or "column 'rural' can fit the zeros in 2 of 5 rows" in result.message


@pytest.mark.parametrize(
    ("bounds", "outcome"),
    [({"lower": 0}, "unbounded"), ({"upper": 5}, "optimal"), ({"lower": -1, "upper": 1}, "optimal")],
)
def test_a_bound_in_the_way_gives_a_minimum(bounds, outcome):
    assert Case([1, 2, 2, 3], [0, 0, 1, 1], "logistic", **bounds).solve().outcome == outcome


def test_many_columns_need_no_linear_program_when_the_pinned_rows_span_them(monkeypatch):
    monkeypatch.delattr(optimize, "milp")
    rng = np.random.default_rng(0)
    levels, y = sparse.kron(sparse.eye_array(2100), np.ones((4, 1))), np.tile([1, 1, 0, 0], 2100)
    dose = y + rng.standard_normal(len(y))
    dose[0] = 90  # This row has next to no loss, so it is not pinned.
    assert optserve.solve(sparse.hstack([levels, dose[:, None]]), y, loss="logistic").outcome == "optimal"
