"""Least squares: as accurate as QR at the default tolerance, on every shape and rank."""

from fractions import Fraction
from functools import cache

import numpy as np
import pytest
from numpy.linalg import norm
from scipy import linalg, sparse

import optserve
from optserve import Checkpoint, catalog
from optserve.auto import least_squares
from optserve.spec import Shape
from tests.core import ranks
from tests.core.oracle import Case, generated, kept_sparse

DIRECT = ["normal-equations", "blendenpik", "lsrn"]
EVERY = pytest.mark.parametrize("method", ["auto", *DIRECT])


def householder(A, y):
    Q, R = np.linalg.qr(A)
    return linalg.solve_triangular(R, Q.T @ y)


def shortest(case):
    """The coefficients of least norm, from an SVD."""
    roots, centre = np.sqrt(case.shares), case.intercept * case.shares
    U, values, V = np.linalg.svd((case.X - centre @ case.X) * roots[:, None], full_matrices=False)
    gains = np.divide(values, values**2 + case.l2, where=values > 1e-11 * values[0], out=0 * values)
    return gains * (roots * (case.y - centre @ case.y) @ U) @ V


@cache
def conditioned(condition, noise, rows=3000, columns=30):
    """The noise is orthogonal to the columns, so the coefficients are known."""
    rng = np.random.default_rng(0)
    U, V = (np.linalg.qr(rng.standard_normal(shape))[0] for shape in [(rows, columns + 1), (columns,) * 2])
    X, w = U[:, 1:] * np.geomspace(1, 1 / condition, columns) @ V, rng.standard_normal(columns)
    return Case(X, X @ w + noise * U[:, 0], "squared", intercept=False), w


@EVERY
@pytest.mark.parametrize("noise", [0, 1e-6, 1e-2])
@pytest.mark.parametrize("condition", [1e3, 1e5, 1e7, 1e10])
def test_one_step_is_as_accurate_as_householder_qr(condition, noise, method):
    case, w = conditioned(condition, noise)
    result = case.solve(method, max_iterations=1)
    assert result.outcome == "optimal"
    assert norm(result.coefficients - w) <= 5 * norm(householder(case.X, case.y) - w)


def test_single_precision_is_refined_to_double():
    case, w = conditioned(30, 1e-3, rows=1000, columns=320)
    assert norm(case.solve().coefficients - w) <= 1e-14 * norm(w)


def correlated(rows, columns, spread=0.1, **fields):
    """Three factors and a level, with some rows weighted 0."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, 3)) @ rng.standard_normal((3, columns)) + 2
    X += spread * rng.standard_normal(X.shape)
    y, weights = X[:, 0] + rng.standard_normal(rows), rng.integers(8, size=rows) / 2
    return Case(X, y, "squared", weights=weights, **fields)


# Their Gram matrices are summed in double precision, in single, and in integers; by columns and by rows.
LARGE = pytest.mark.parametrize("shape", [(15_001, 33), (4001, 131), (1203, 403), (101, 5003), (363, 1501)])


@LARGE
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(("method", "l2"), [("auto", 0), ("normal-equations", 1e-6)])
def test_large_data_keeps_every_digit_with_no_l2_or_by_name(method, l2, intercept, shape):
    case = correlated(*shape, l2=l2, intercept=intercept)
    result, w = case.solve(method), shortest(case)
    assert (result.outcome, result.method, result.iterations) == ("optimal", "normal-equations", 1)
    assert norm(result.coefficients - w) <= 1e-11 * norm(w)


@LARGE
@pytest.mark.parametrize("tolerance", [1e-6, 1e-10])
def test_with_l2_auto_saves_passes_and_stays_within_the_tolerance(tolerance, shape):
    case = correlated(*shape, l2=1e-3)
    result, exact = case.solve(tolerance=tolerance), case.solve("normal-equations")
    least, w = case.objective(exact.coefficients, exact.intercept), shortest(case)
    assert (result.outcome, result.method, result.iterations) == ("optimal", "normal-equations", 1)
    assert result.lower_bound <= least * (1 + 1e-13)
    assert case.objective(result.coefficients, result.intercept) <= least * (1 + tolerance)
    assert shape[0] < shape[1] or norm(result.coefficients - w) <= 20 * tolerance * norm(w)
    assert tolerance < 1e-6 or result.counters["passes"] < exact.counters["passes"]


@pytest.mark.parametrize("spread", [0.1, 1e-4, 1e-8])
@pytest.mark.parametrize("shape", [(15_001, 33), (4001, 131)])
def test_a_factor_made_at_the_start_survives_a_checkpoint(shape, spread):
    case, saved = correlated(*shape, spread, l2=1e-18), []
    straight = case.solve(observer=lambda now: saved.append(now.checkpoint.to_bytes()))
    resumed = case.solve(resume=Checkpoint.from_bytes(saved[0]))
    assert straight.outcome == "optimal"
    assert np.array_equal(resumed.coefficients, straight.coefficients)


@pytest.mark.parametrize(("l2", "method"), [(1e-6, "sampled-equations"), (0, "normal-equations")])
def test_auto_samples_very_large_data_only_with_l2(l2, method):
    traits = catalog.model("linear", {"loss": "squared", "l2": l2}).traits(Shape(10**6, 800, 8 * 10**8))
    assert least_squares.plan(traits).name == method


def test_a_sample_needs_few_passes_whatever_the_condition():
    for spread in (1, 1e-3):
        result = correlated(15_001, 33, spread, l2=1e-9).solve("sampled-equations")
        assert result.outcome == "optimal"
        assert result.iterations <= 6


def test_a_sample_that_is_too_small_stalls_and_says_so():
    result = conditioned(1e7, 1e-6)[0].solve("sampled-equations", sample_size=10)
    assert result.outcome == "stalled"
    assert "too small" in result.message


@EVERY
@pytest.mark.parametrize("storage", ["dense", "sparse"])
@pytest.mark.parametrize("ratio", [1, Fraction(1, 10)])
def test_an_exact_polynomial_keeps_as_many_digits_as_qr(ratio, storage, method):
    powers = np.arange(21)[:, None] ** np.arange(6)
    exact = np.array([ratio**k for k in range(6)])
    y, exact = (powers @ exact).astype(float), exact.astype(float)
    result = Case(powers[:, 1:], y, "squared").solve(method, storage)
    found = np.append(result.intercept, result.coefficients)
    assert result.outcome == "optimal"
    # QR's own error varies twentyfold with the order of the rows.
    orders = np.random.default_rng(0).permuted(np.tile(np.arange(21), (41, 1)), axis=1)
    errors = [abs(householder(1.0 * powers[order], y[order]) / exact - 1).max() for order in orders]
    assert abs(found / exact - 1).max() <= 5 * np.median(errors)


@pytest.mark.parametrize("method", ["blendenpik", "lsrn"])
def test_sketched_iterations_do_not_grow_with_the_condition(method):
    results = [conditioned(condition, 1e-3)[0].solve(method) for condition in (1e2, 1e6, 1e10)]
    products = [result.counters["hessian_products"] for result in results]
    assert 20 <= min(products) <= max(products) <= min(2 * min(products), 90)


@pytest.mark.parametrize("method", ["blendenpik", "lsrn"])
def test_a_sketch_finds_columns_that_single_rows_carry(method):
    rng = np.random.default_rng(0)
    X = np.vstack([np.eye(30), 1e-8 * rng.standard_normal((3000, 30))])
    case = Case(X, rng.standard_normal(len(X)), "squared", intercept=False)
    result = case.solve(method)
    assert (result.outcome, result.iterations) == ("optimal", 1)
    assert result.counters["hessian_products"] <= 90


@EVERY
@pytest.mark.parametrize("l2", [0, 1e-2])
@pytest.mark.parametrize("flaw", ["none", "repeats", "low rank", "empty"])
@pytest.mark.parametrize("shape", [(400, 20), (20, 400), (40, 40)])
def test_any_shape_and_rank_gives_the_shortest_solution(shape, flaw, l2, method):
    rng = np.random.default_rng(1)
    X = rng.standard_normal(shape) * rng.uniform(1, 10, shape[1]) + 3
    if flaw == "repeats":
        X[:, 1] = 2 * X[:, 0]
        X[1] = X[0]
    elif flaw == "low rank":
        X = X[:, :5] @ X[:5] + 100
    elif flaw == "empty":
        X *= rng.random(shape) < 0.03
    y, weights = rng.standard_normal(shape[0]) + 5, rng.exponential(size=shape[0])
    for storage, intercept in (("dense", True), ("sparse", True), ("sparse", False)):
        case = Case(X, y, "squared", l2=l2, intercept=intercept, weights=weights)
        result, w = case.solve(method, storage), shortest(case)
        assert result.outcome == "optimal"
        assert norm(result.coefficients - w) <= 1e-6 * norm(w)


def test_dependent_indicators_cost_a_product_each_and_no_qr():
    rng = np.random.default_rng(0)
    X = np.hstack([np.eye(60)[rng.integers(60, size=5000)] for _ in range(3)])
    result = optserve.solve(kept_sparse(X), rng.standard_normal(5000), loss="squared")
    assert (result.outcome, result.method) == ("optimal", "normal-equations")
    assert 3 <= result.counters["hessian_products"] <= 5


def test_auto_goes_over_to_iterations_on_wide_data_and_both_branches_agree():
    rng = np.random.default_rng(0)
    X, y = sparse.random_array((4000, 2000), density=0.005, rng=rng), rng.standard_normal(4000)
    chosen, direct = (
        optserve.solve(X, y, loss="squared", l2=1e-2, method=method, tolerance=1e-12)
        for method in ("auto", "normal-equations")
    )
    assert (chosen.outcome, chosen.method) == ("optimal", "newton-cg")
    assert "side 2,000" in chosen.reason
    assert chosen.coefficients == pytest.approx(direct.coefficients, abs=1e-6)


@pytest.mark.parametrize(("width", "method"), [(10, "normal-equations"), (9, "newton-cg")])
def test_the_width_of_the_switch_can_be_set(width, method):
    result = generated(0, 200, 10, "squared").solve(direct_width=width)
    assert (result.outcome, result.method) == ("optimal", method)


def test_auto_falls_back_on_the_normal_equations_when_iterations_are_slow():
    rng = np.random.default_rng(0)
    X = sparse.diags_array([1.0, -2.0, 1.0], offsets=[0, 1, 2], shape=(1600, 1602)).T
    result = optserve.solve(X, rng.standard_normal(1602), loss="squared", intercept=False)
    assert (result.outcome, result.method) == ("optimal", "normal-equations")
    assert "newton-cg" in result.reason


def test_auto_proves_an_exact_fit_too_wide_for_a_gram_matrix():
    rng = np.random.default_rng(0)
    X = sparse.random_array((9000, 100_000), density=2e-4, rng=rng)
    result = optserve.solve(X, rng.standard_normal(9000), loss="squared")
    assert (result.outcome, result.method) == ("optimal", "newton-cg")


@pytest.mark.parametrize("method", DIRECT)
def test_a_factor_that_is_too_large_is_refused(method):
    X = sparse.eye_array(20_000, format="csr")
    with pytest.raises(optserve.InputError, match=r"takes at most .* not 20,000"):
        optserve.solve(X, np.arange(20_000), loss="squared", method=method)


@pytest.mark.parametrize("method", DIRECT)
def test_a_step_notices_that_it_was_cancelled(method):
    answers = iter([False])
    result = conditioned(1e9, 1)[0].solve(method, cancelled=lambda: next(answers, True))
    assert result.outcome == "cancelled"
    assert result.counters["passes"] <= 3


@pytest.mark.parametrize("method", DIRECT)
def test_shards_agree_with_one_machine_on_ill_conditioned_data(method):
    case = generated(0, 3000, 20, "squared", weighted=True)
    case.X[:, 10:] = case.X[:, :10] + 1e-7 * case.X[:, 10:]
    first = ranks.solve_case(case, ranks.split("file", case.y, 3), method, tolerance=1e-9)
    assert first.coefficients == pytest.approx(case.solve().coefficients, rel=1e-5)
