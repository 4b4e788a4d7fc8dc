"""Coordinate descent, proximal Newton and OWL-QN: exact zeros, working sets, bounds and hard data."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse

import optserve
from optserve import Checkpoint
from optserve.matrices import as_matrix
from optserve.matrices.column_copies import ColumnCopy
from optserve.methods.parts import pools
from tests.core import ranks
from tests.core.oracle import SMOOTH, Case, generated, kept_sparse

ON_WORKING_SETS = ["coordinate-descent", "prox-newton"]
WIDE = generated(1, 60, 2500, "squared", l1=0.08)


def correlated(seed, rows, columns, correlation):
    X = np.random.default_rng(seed).standard_normal((rows, columns))
    for j in range(1, columns):
        X[:, j] = correlation * X[:, j - 1] + np.sqrt(1 - correlation**2) * X[:, j]
    return X


def violation(case, result):
    """How far the slopes are from the conditions of optimality, as a share of l1."""
    w = result.coefficients
    slopes = case.shares * case.terms(case.X @ w + result.intercept)[1]
    gradient = case.X.T @ slopes + case.l2 * w
    rising = np.where(
        w < (np.inf if case.upper is None else case.upper), -gradient - np.where(w < 0, -1, 1) * case.l1, 0
    )
    falling = np.where(
        w > (-np.inf if case.lower is None else case.lower), gradient - np.where(w > 0, -1, 1) * case.l1, 0
    )
    return max(rising.max(), falling.max(), abs(slopes.sum()) * case.intercept) / case.l1


@pytest.mark.parametrize("method", ["owlqn", *ON_WORKING_SETS])
def test_the_zeros_are_those_of_a_proximal_gradient_method(method):
    case = generated(2, 2000, 20, "logistic", l2=0.01, l1=0.04)
    ours, theirs = (case.solve(name, tolerance=1e-13) for name in (method, "fista"))
    assert 3 < np.count_nonzero(theirs.coefficients) < 17
    assert_array_equal(ours.coefficients == 0, theirs.coefficients == 0)
    assert_allclose(ours.coefficients, theirs.coefficients, atol=1e-6)
    assert ours.iterations <= 20


@pytest.mark.parametrize("method", ["auto", "owlqn", *ON_WORKING_SETS])
@pytest.mark.parametrize(("l1", "l2"), [(0.08, 0), (0.05, 0.05)])
def test_the_elastic_net_is_scikit_learns(method, l1, l2):
    linear_model = pytest.importorskip("sklearn.linear_model")
    case = generated(3, 80, 300, "squared", l1=l1, l2=l2)
    with warnings.catch_warnings(action="ignore"):
        theirs = linear_model.ElasticNet(l1 + l2, l1_ratio=l1 / (l1 + l2), tol=1e-13, max_iter=10**5)
        theirs.fit(case.X, case.y)
    ours = case.solve(method, tolerance=1e-11)
    assert ours.outcome == "optimal"
    assert_allclose(ours.coefficients, theirs.coef_, atol=1e-4)
    assert ours.intercept == pytest.approx(theirs.intercept_, abs=1e-4)


@pytest.mark.parametrize("method", ON_WORKING_SETS)
def test_working_sets_read_far_fewer_entries_than_full_sweeps(method):
    linear_model = pytest.importorskip("sklearn.linear_model")
    ours = WIDE.solve(method)
    sweeps = linear_model.Lasso(WIDE.l1, tol=1e-6, max_iter=10**5).fit(WIDE.X, WIDE.y).n_iter_
    assert ours.outcome == "optimal"
    assert ours.counters["entries_read"] < sweeps * WIDE.X.size / 10
    assert ours.counters["entries_read"] == pytest.approx(ours.counters["passes"] * WIDE.X.size, rel=0.05)


def test_extrapolation_saves_most_sweeps_on_correlated_columns():
    linear_model = pytest.importorskip("sklearn.linear_model")
    X = correlated(4, 400, 30, 0.98)
    y = X @ np.resize([1.0, -1.0, 0.5], 30)
    ours = optserve.solve(X, y, loss="squared", l1=1e-4, method="coordinate-descent")
    assert ours.outcome == "optimal"
    assert ours.counters["passes"] < linear_model.Lasso(1e-4, tol=1e-8, max_iter=10**5).fit(X, y).n_iter_ / 3


@pytest.mark.parametrize("method", ON_WORKING_SETS)
@pytest.mark.parametrize("storage", ["dense", "sparse"])
@pytest.mark.parametrize(
    "more", [{}, {"l2": 0.01, "lower": np.resize([0.01, *[-0.1] * 99], 1500), "upper": 0.2}]
)
@pytest.mark.parametrize("loss", SMOOTH)
def test_wide_problems_meet_the_conditions_of_optimality(loss, more, storage, method):
    case = generated(5, 70, 1500, loss, density=0.3, weighted=True, l1=0.03, **more)
    result = case.solve(method, storage, tolerance=1e-11)
    assert result.outcome == "optimal"
    assert result.objective == pytest.approx(case.objective(result.coefficients, result.intercept), rel=1e-11)
    assert violation(case, result) < 1e-4


@pytest.mark.parametrize("method", ON_WORKING_SETS)
@pytest.mark.parametrize("storage", ["dense", "sparse"])
def test_a_wide_run_resumes_exactly(method, storage, monkeypatch):
    monkeypatch.setattr(pools, "_STEP_ENTRIES", 0)
    saved = []
    straight = WIDE.solve(method, storage, observer=lambda p: saved.append(p.checkpoint.to_bytes()))
    resumed = WIDE.solve(method, storage, resume=Checkpoint.from_bytes(saved[1]))
    assert straight.iterations > 1
    assert_array_equal(resumed.coefficients, straight.coefficients)
    assert resumed.counters == straight.counters


@pytest.mark.parametrize("method", ["auto", *ON_WORKING_SETS])
@pytest.mark.parametrize("shape", [(300, 40), (80, 1500)])
def test_non_negative_least_squares_is_scipys(method, shape):
    X = abs(correlated(6, *shape, 0.9))
    y = X[:, :8].sum(axis=1) + 3 * np.random.default_rng(7).standard_normal(len(X))
    w, _ = optimize.nnls(X, y)
    result = optserve.solve(X, y, loss="squared", lower=0, intercept=False, method=method, tolerance=1e-11)
    assert result.outcome == "optimal"
    assert_array_equal(result.coefficients > 0, w > 0)
    assert_allclose(result.coefficients, w, atol=1e-4)


@pytest.mark.parametrize("method", ["auto", *ON_WORKING_SETS])
def test_bounded_least_squares_is_scipys_whatever_the_units(method):
    X, units = correlated(8, 200, 30, 0.95), np.geomspace(1e-5, 1e5, 30)
    y = X @ np.random.default_rng(9).standard_normal(30)
    w = optimize.lsq_linear(X, y, bounds=(-0.5, 0.25), method="bvls", tol=1e-14).x
    bounds = {"lower": -0.5 / units, "upper": 0.25 / units}
    result = optserve.solve(
        X * units, y, loss="squared", intercept=False, method=method, tolerance=1e-11, **bounds
    )
    assert result.outcome == "optimal"
    assert_allclose(result.coefficients * units, w, atol=1e-4)


def test_sharded_rows_keep_to_one_working_set():
    case = generated(1, 100, 1500, "logistic", weighted=True, l1=0.03)
    first = ranks.solve_case(case, ranks.split("file", case.y, 3), "prox-newton", tolerance=1e-9)
    assert first.outcome == "optimal"
    assert violation(case, first) < 1e-3


def test_auto_needs_few_steps_however_ill_conditioned_the_columns():
    rng = np.random.default_rng(10)
    rotation = np.linalg.qr(rng.standard_normal((30, 30)))[0]
    X = rng.standard_normal((500, 30)) * np.geomspace(1, 1e-5, 30) @ rotation
    case = Case(X, rng.poisson(np.exp(X @ rng.standard_normal(30) / 2)), "poisson", l1=1e-7)
    result = case.solve()
    assert (result.outcome, result.method) == ("optimal", "prox-newton")
    assert result.iterations <= 15


def test_rows_with_no_curvature_do_not_make_newton_steps_crawl():
    case = generated(11, 150, 100, "huber", l1=1e-5, parameters={"delta": 0.003})
    result = case.solve("prox-newton")
    assert result.outcome == "optimal"
    assert result.counters["prox_calls"] <= 80


def test_proximal_newton_takes_more_non_zeros_than_a_hessian_could_hold():
    rng = np.random.default_rng(12)
    X = sparse.random_array((30_000, 8000), density=5e-4, format="csr", rng=rng)
    result = optserve.solve(X, X @ rng.standard_normal(8000), loss="squared", l1=1e-5, method="prox-newton")
    assert result.outcome == "optimal"
    assert np.count_nonzero(result.coefficients) > 6000
    assert result.counters["passes"] < 150


@pytest.mark.parametrize("store", [np.asarray, np.asfortranarray, kept_sparse])
@pytest.mark.parametrize("ones", [False, True])
def test_copies_of_columns_hold_the_same_entries(store, ones):
    rng = np.random.default_rng(13)
    X = (rng.random((50, 9)) < 0.4) * (1.0 if ones else rng.standard_normal((50, 9)))
    rows, columns = np.arange(3, 50, 2, dtype=np.uint32), np.array([0, 4, 5, 8], np.uint32)
    matrix, w, expected = as_matrix(store(X)).take(rows), rng.random(4), X[np.ix_(rows, columns)]
    assert_allclose(matrix.narrowed(columns).product(w), expected @ w)

    copy = ColumnCopy(matrix, 5)
    copy.extend(columns[1:])
    copy.add_ones()
    copy.extend(columns[:1])

    starts, owners, values = copy.starts.astype(int), copy.rows, copy.values[: int(copy.starts[-1])]
    owners = owners[: len(values)] if store is kept_sparse else np.tile(np.arange(len(rows)), 5)
    found = sparse.csc_array((values, owners.astype(int), starts), (len(rows), 5))
    assert_array_equal(found.toarray(), np.c_[expected[:, 1:], np.ones(len(rows)), expected[:, 0]])


def test_a_coefficient_pressed_against_its_bound_does_not_delay_the_proof():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((2000, 4))
    y = rng.poisson(np.exp(X @ [0.3, -0.3, 0.2, 0.1]))
    result = optserve.solve(X, y, loss="poisson", lower=0)
    assert (result.outcome, result.method, result.coefficients[1]) == ("optimal", "prox-newton", 0)
    assert result.iterations <= 4
