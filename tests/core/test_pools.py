"""The parts of `prox-newton` that only large data reaches: pools of columns, and its ways with tall data."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import optserve
from optserve import Checkpoint, threads
from optserve.matrices import as_matrix
from optserve.matrices.column_copies import ColumnCopy
from optserve.methods.parts import column_sweeps, pool_models, pools, stored_grams
from optserve.methods.parts.stored_rows import Model
from optserve.methods.parts.surveys import survey
from optserve.methods.second_order import prox_newton
from optserve.tracing import traces
from tests.core.oracle import generated, kept_sparse
from tests.core.test_sparse_methods import violation


@pytest.fixture
def pooled(monkeypatch):
    """What each pool said when it ended."""
    calls, advance = [], pools.Pool.advance
    monkeypatch.setattr(pools.Pool, "advance", lambda self: calls.append(advance(self)) or calls[-1])
    return calls


def assert_solved(case, result):
    assert (result.outcome, result.method) == ("optimal", "prox-newton")
    assert result.objective == pytest.approx(case.objective(result.coefficients, result.intercept), rel=1e-9)
    assert violation(case, result) < 1e-3


def copied(X, storage):
    copy = ColumnCopy(as_matrix(X) if storage == "dense" else kept_sparse(X), X.shape[1] + 1)
    copy.add_ones()
    copy.extend(np.arange(X.shape[1], dtype=np.uint32))
    return copy.store


def awkward(case, how):
    X, weights = case.X.copy(), np.ones(len(case.y))
    if how == "dependent columns":
        X[:, 1:9], X[:, 9], X[:, 10] = X[:, :1], 0.0, 3.0
    elif how == "repeated rows":
        X[:20], X[-1] = X[20:40], 0.0
    elif how == "uneven columns":
        X *= np.geomspace(1e-30, 10, X.shape[1])
    elif how == "far columns":
        X[:, :40] += 1e5
    elif how == "zero weights":
        weights[::3] = 0.0
    unit = {"tiny": 1e-30, "huge": 1e30}.get(how, 1.0)
    return replace(case, X=unit * X, l1=unit * case.l1, weights=weights)


@pytest.mark.parametrize("storage", ["dense", "sparse"])
@pytest.mark.parametrize("loss", ["squared", "logistic"])
@pytest.mark.parametrize(
    "how",
    ["dependent columns", "repeated rows", "uneven columns", "far columns", "zero weights", "tiny", "huge"],
)
def test_a_pool_solves_awkward_data(how, loss, storage, pooled):
    case = awkward(generated(1, 67, 701, loss, density=0.3, l1=0.01), how)
    result = case.solve("auto", storage, tolerance=1e-10)
    assert pooled
    # The intercept's slope is not in the columns' units, and a far column magnifies its rounding error.
    spread = case.X.std(axis=0).max() if how in ("tiny", "huge") else 1.0
    means = case.shares @ case.X
    plain = replace(case, X=(case.X - means) / spread, l1=case.l1 / spread)
    w, b = result.coefficients, result.intercept
    assert_solved(plain, replace(result, solution={"coefficients": w * spread, "intercept": b + means @ w}))


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_a_pool_takes_many_more_non_zeros_than_rows(loss, intercept):
    case = generated(2, 30, 2500, loss, l2=1.0, l1=1e-3, intercept=intercept)
    result = case.solve(tolerance=1e-11)
    assert np.count_nonzero(result.coefficients) > 1000
    assert_solved(case, result)


def test_sparse_columns_that_are_all_but_equal_are_solved_for_together(monkeypatch):
    case = generated(3, 1200, 3000, "squared", density=0.01, l1=3e-4)
    case.X[:, 1:200:2] = case.X[:, :200:2] * (
        1 + 0.01 * np.random.default_rng(3).standard_normal((1200, 100))
    )
    result = case.solve("auto", "sparse", tolerance=1e-9)
    assert_solved(case, result)
    monkeypatch.setattr(pool_models, "_BLOCK_SHARE", 0)
    assert result.counters["passes"] < case.solve("auto", "sparse", tolerance=1e-9).counters["passes"] / 1.5


def test_a_pool_goes_on_from_a_start_and_honours_penalty_factors(pooled):
    case, factors = generated(4, 50, 600, "logistic", l1=0.03), np.geomspace(0.3, 3, 600)
    start = np.random.default_rng(4).standard_normal(600) / 30
    result = case.solve(start=start, penalty_factors=factors, tolerance=1e-10)
    scaled = replace(case, X=case.X / factors).solve("coordinate-descent", tolerance=1e-10)
    assert pooled
    assert result.outcome == "optimal"
    assert_allclose(result.coefficients * factors, scaled.coefficients, atol=1e-4)


def test_a_coefficient_whose_rows_have_saturated_finds_its_way_back():
    case = generated(13, 1500, 2500, "logistic", density=0.004, l1=1e-4)
    case.X[:, 0], case.X[0, 0] = 0.0, 1.0
    start = np.append(5000 * case.target[0], np.zeros(2499))
    result = case.solve("prox-newton", "sparse", start=start, tolerance=1e-9, max_iterations=1)
    assert_solved(case, result)
    assert result.counters["prox_calls"] < 60


def test_a_pool_that_is_cancelled_hands_back_a_true_point():
    case, asked = generated(5, 150, 2000, "logistic", l1=1e-3), []
    result = case.solve(cancelled=lambda: asked.append(1) or len(asked) > 3)
    assert result.outcome == "cancelled"
    assert result.objective == pytest.approx(case.objective(result.coefficients, result.intercept))
    assert result.lower_bound <= case.solve().objective < result.objective < np.log(2)


@pytest.mark.parametrize("storage", ["dense", "sparse"])
def test_threads_copy_the_same_columns(storage, monkeypatch):
    X = generated(6, 203, 31, "squared", density=0.3).X
    starts, rows, values = copied(X, storage)
    monkeypatch.setattr(threads, "WORK_PER_THREAD", 100)
    with threads.limit(3):
        shared = copied(X, storage)
    for ours, theirs in zip((starts, rows, values), shared, strict=True):
        assert_array_equal(ours[: int(starts[-1])], theirs[: int(starts[-1])])


@pytest.mark.parametrize("storage", ["dense", "sparse"])
def test_a_gram_matrix_grows_by_columns(storage):
    rng, X = np.random.default_rng(7), generated(7, 2101, 12, "squared", density=0.3).X
    store, curvatures, members = copied(X, storage), rng.random(2101), rng.permutation(13)[:9]
    matrix, A = np.full((11, 11), np.nan), np.c_[np.ones(2101), X][:, members]
    stored_grams.build(store, members[:4], 0, curvatures, matrix)
    stored_grams.build(store, members, 4, curvatures, matrix)
    assert_allclose(matrix[:9, :9], A.T @ (curvatures[:, None] * A), rtol=1e-12)


@pytest.mark.parametrize("storage", ["dense", "sparse"])
def test_sweeps_never_read_the_intercepts_column(storage):
    """With no curvature in any row, only the ridge holds the coefficients."""
    store, members = copied(generated(8, 20, 3, "squared", density=0.5).X, storage), np.arange(4)
    weighed, wide = column_sweeps.unweighed(store, 20), np.full(4, np.inf)
    weighed.values[:], weighed.sums[:] = np.nan, np.nan
    column_sweeps.weigh(store, members[1:], np.zeros(20), weighed)
    gradient, ridge = np.array([0.0, -3.0, 0.5, 2.0]), np.array([0.0, 2.0, 2.0, 2.0])
    model = Model(np.zeros(4), gradient, ridge, (ridge / 2, -wide, wide), np.zeros(4))
    column_sweeps.sweep(weighed, members, 20, (1, 0.0), model, column_sweeps.no_block(), (5, 0.0, 0.0))
    assert_allclose(model.goal, [0.0, 1.0, 0.0, -0.5])


@pytest.mark.parametrize("is_tied", [False, True])
def test_a_survey_keeps_the_free_variables_and_the_most_eager(is_tied):
    v = np.full(1000, 2.0) if is_tied else np.random.default_rng(9).uniform(-3, 3, 1000)
    x, ones = 1.0 * (np.arange(1000) % 100 == 0), np.ones(1000)
    found, violators, _, _ = survey(x, v, 0 * ones, ones, ones, 1.0, 0.8, 80)
    others, left = np.setdiff1d(found, np.flatnonzero(x)), np.setdiff1d(np.arange(1000), found)
    assert violators == np.count_nonzero((abs(v) > 1) & (x == 0))
    assert 80 <= len(others) == len(found) - 10 <= 90
    assert abs(v[others]).min() >= abs(v[left]).max()


@pytest.mark.parametrize("intercept", [False, True])
def test_a_warm_start_on_sorted_rows_saves_whole_steps(intercept):
    case = generated(10, 60_000, 24, "logistic", weighted=True, l1=0.01, intercept=intercept)
    order = np.argsort(case.y)
    case = replace(case, X=case.X[order], y=case.y[order])
    warm, cold = case.solve(tolerance=1e-11), case.solve("prox-newton", tolerance=1e-11)
    assert_solved(case, warm)
    assert warm.metrics[0].objective - warm.objective < (cold.metrics[0].objective - warm.objective) / 10


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_tall_sparse_data_keeps_a_hessian_and_resumes_exactly(loss, monkeypatch):
    case, saved, kept = generated(11, 8000, 250, loss, density=0.04, l1=5e-4), [], []
    monkeypatch.setattr(prox_newton, "_EXACT_PASSES", 0)

    def observe(progress):
        saved.append(progress.checkpoint.to_bytes())
        kept.append(progress.checkpoint.state.course.built is not None)

    straight = case.solve("auto", "sparse", tolerance=1e-11, observer=observe)
    resume = Checkpoint.from_bytes(saved[kept.index(True)])
    assert_solved(case, straight)
    assert_array_equal(
        case.solve("auto", "sparse", tolerance=1e-11, resume=resume).coefficients, straight.coefficients
    )


@pytest.mark.parametrize("density", [1.0, 0.2])
@pytest.mark.parametrize("l1_ratio", [1.0, 0.3])
@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_the_paths_kernel_proves_points_by_sweeps(loss, l1_ratio, density, monkeypatch):
    monkeypatch.delattr(traces.Trace, "of")  # Every point must come from the kernel.
    monkeypatch.setattr(traces, "_MOST_BUILT", 5)
    monkeypatch.setattr(traces, "_MOST_REBUILT", 5)
    case = generated(12, 90, 300, loss, density=density, weighted=True)
    X, rows = (
        case.X if density == 1 else sparse.csr_array(case.X),
        {"weights": case.weights, "offset": case.offset},
    )
    found = optserve.path(X, case.y, loss=loss, l1_ratio=l1_ratio, points=10, min_ratio=0.05, **rows)
    assert found.outcome == "optimal"
    assert np.count_nonzero(found.coefficients[5]) > 5
    for at in (5, 9):
        point = replace(case, l1=found.l1[at], l2=found.l2[at])
        objective = point.objective(found.coefficients[at], found.intercepts[at])
        assert found.objectives[at] == pytest.approx(objective, rel=1e-10)
        assert objective * (1 - 1e-6) <= found.lower_bounds[at] <= point.solve(tolerance=1e-11).objective
