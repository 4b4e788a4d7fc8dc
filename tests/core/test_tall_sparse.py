"""Tall sparse data: its packed storage, its two-level Hessian, and what `auto` makes of them."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special

import optserve
from optserve import threads
from optserve.checkpoints import Checkpoint
from optserve.losses.classification import Logistic
from optserve.matrices import SparseMatrix, Targets, sliced
from optserve.matrices.compressing import compressed_if_sparse
from tests.core.oracle import SMOOTH


def one_hot(rows, levels, seed=0):
    """Related categories, each with a few common levels and many rare ones, in no order."""
    rng = np.random.default_rng(seed)
    shared, firsts = rng.standard_normal(rows), np.cumsum([0, *levels])
    ranks = [(count + 1) ** special.ndtr((shared + 2 * rng.standard_normal(rows)) / 2.3) for count in levels]
    codes = [
        rng.permutation(count)[(rank - 1).astype(int)] for count, rank in zip(levels, ranks, strict=True)
    ]
    columns = (np.column_stack(codes) + firsts[:-1]).ravel()
    starts = np.arange(0, len(columns) + 1, len(levels))
    return sparse.csr_array((np.ones(len(columns)), columns, starts), shape=(rows, firsts[-1]))


def fitted(X, loss, seed=0):
    rng = np.random.default_rng(seed)
    z = X @ rng.standard_normal(X.shape[1]) / 2
    z = z - z.mean() - 1
    if loss == "poisson":
        return rng.poisson(np.exp(z / 2)).astype(float)
    return np.where(rng.random(len(z)) < special.expit(z), 1.0, -1.0)


def assert_minimum(X, y, result, loss, l2, intercept, weights=None, offset=0.0):
    """By the Newton decrement, in plain SciPy."""
    w, shares = result.solution["coefficients"], np.ones(len(y)) if weights is None else weights
    shares = shares / shares.sum()
    value, slope, curvature = SMOOTH[loss](y, X @ w + result.solution["intercept"] + offset)
    B = sparse.hstack([X, np.full((len(y), 1), float(intercept))], "csr")
    ridge = np.append(np.full(len(w), l2), not intercept)
    gradient = (shares * slope) @ B + np.append(l2 * w, 0.0)
    hessian = (B.T @ B.multiply((shares * curvature)[:, None])).toarray() + np.diag(ridge)
    assert result.outcome == "optimal"
    assert result.objective == pytest.approx(shares @ value + l2 / 2 * w @ w, rel=1e-12)
    assert (
        gradient @ np.linalg.solve(hessian, gradient) / 2
        <= 1.01 * (result.objective - result.lower_bound) + 1e-15
    )


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.sampled_from([512, 513, 1031, 1600]), st.integers(0, 3), st.booleans())
def test_packed_passes_match_plain_ones(seed, count, numeric, even):
    rng = np.random.default_rng(seed)
    X = 1.0 * (rng.random((count, 200)) < rng.random((count, 1)) ** 9)
    X = one_hot(count, [50] * 4, seed).toarray() if even else X
    X[:, 7 : 7 + numeric] = rng.standard_normal((count, numeric)) * (rng.random((count, numeric)) < 0.8)
    rows = np.flatnonzero((rng.random(count) < 0.9) | (count < 1000)).astype(np.uint32)
    plain = SparseMatrix(sparse.csr_array(X)).take(rows)
    s, w, y = rng.random(len(rows)), rng.random(200), rng.choice([-1.0, 1], len(rows))
    with pytest.MonkeyPatch.context() as patch, threads.limit(3):
        patch.setattr(threads, "WORK_PER_THREAD", 3000)
        patch.setattr(sliced, "LEAST_ENTRIES", 0)
        packed = sliced.sliced(plain)
        assert isinstance(packed, sliced.SlicedMatrix)
        for read in (
            lambda matrix: matrix.product(w, 2.0),
            lambda matrix: matrix.transposed_product(s),
            lambda matrix: matrix.normal_product(s, w, 2.0),
            lambda matrix: matrix.row_norms(w),
            lambda matrix: matrix.power_sums(s),
            lambda matrix: matrix.square_sums(s),
            lambda matrix: matrix.sweep(Logistic().loop(), Targets(y, s, s), w, -1.0, np.empty(len(y))),
            lambda matrix: matrix.take(rows[:9]).product(w),
            lambda matrix: matrix.narrowed(rows[:9]).product(w[:9]),
        ):
            assert_allclose(read(packed), read(plain), rtol=1e-11, atol=1e-9)


@pytest.mark.parametrize("column", [0, 1])
def test_packing_keeps_a_value_that_its_guess_of_the_layout_missed(column):
    X = sparse.hstack([np.full((12_000, 1), 0.5), one_hot(12_000, [1, *[9] * 8])], "csr")
    X.data[X.indptr[1] + column] = 0.1
    w = np.eye(X.shape[1])[column]
    assert_array_equal(sliced.sliced(SparseMatrix(X)).product(w), X @ w)


def test_runs_of_columns_are_the_categories_even_with_a_level_dropped():
    X = one_hot(5000, [4, 30, 2, 9])[:, np.delete(np.arange(45), [0, 4, 36])]
    assert np.bincount(SparseMatrix(X).runs()).tolist() == [3, 29, 2, 8]


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("loss", ["logistic", "squared_hinge", "poisson"])
@pytest.mark.parametrize("levels", [[3, 5, 8, 9, 20, 30, 60], [3, 5, 8, 20, 40, 200, 400]])
def test_categories_with_rare_levels_take_few_steps(levels, loss, intercept):
    X = one_hot(16_000, levels)
    y = fitted(X, loss)
    result = optserve.solve(X, y, loss=loss, l2=1 / len(y), intercept=intercept)
    assert_minimum(X, y, result, loss, 1 / len(y), intercept)
    assert result.method == "sparse-newton"
    assert result.reason.endswith("cheap" if X.shape[1] < 400 else "columns")
    assert result.iterations <= 25


def test_weights_an_offset_and_numbers_far_from_zero_beside_many_rows_of_categories():
    rng = np.random.default_rng(0)
    X = one_hot(70_000, [4, 9, 40])
    y, offset, weights = fitted(X, "poisson"), rng.random(70_000), rng.integers(0, 40, 70_000) / 4
    X = sparse.hstack([X, rng.standard_normal((70_000, 2)) * [1, 100] + [20, 0]], "csr")
    result = optserve.solve(X, y, loss="poisson", l2=1e-5, weights=weights, offset=offset)
    assert_minimum(X, y, result, "poisson", 1e-5, True, weights, offset)
    assert result.iterations <= 5


@pytest.mark.parametrize(("spread", "method"), [(0, "lbfgs"), (3, "sparse-newton")])
def test_long_rows_get_a_hessian_only_if_their_columns_are_related(spread, method):
    rng = np.random.default_rng(0)
    factors = spread * rng.standard_normal((6000, 6)) @ rng.standard_normal((6, 280))
    scores = factors + rng.standard_normal((6000, 280))
    X = sparse.csr_array(np.maximum(scores - np.quantile(scores, 0.75), 0)) / 8
    result = optserve.solve(X, y := fitted(X, "logistic"), loss="logistic", l2=1e-4)
    assert_minimum(X, y, result, "logistic", 1e-4, True)
    assert result.method == method


def test_an_array_of_mostly_zeros_is_solved_as_compressed_rows():
    X = one_hot(16_000, [3, 5, 8, 9, 20, 30, 60]).toarray()
    X[5], X[7, 3] = 0.0, -2.5
    assert_array_equal(compressed_if_sparse(X).toarray(), X)
    result = optserve.solve(X, y := fitted(X, "logistic"), loss="logistic", l2=1e-4)
    assert_minimum(sparse.csr_array(X), y, result, "logistic", 1e-4, True)
    assert result.method == "sparse-newton"
    X[9, 4] = np.nan
    with pytest.raises(optserve.InputError, match="row 9"):
        optserve.solve(X, y, loss="logistic")


def test_an_array_is_left_alone_if_its_copy_would_be_large():
    misleading, narrow = np.ones((10_000, 100)), np.tile(np.eye(10, dtype=np.uint8), (1000, 10))
    misleading[:: 10_000 // 32 + 1] = 0.0
    assert all(compressed_if_sparse(X) is X for X in (misleading, narrow))


def test_a_penalty_too_weak_for_dependent_columns_hands_over():
    X = one_hot(16_000, [3, 5, 8, 9, 4, 6, 7])
    result = optserve.solve(X, fitted(X, "logistic"), loss="logistic", l2=1e-14)
    assert result.outcome == "optimal"
    assert "nearly singular" in result.reason


@pytest.mark.parametrize("last", [50, 900])
def test_resuming_changes_nothing(last):
    X, seen = one_hot(16_000, [3, 5, 8, 9, 20, 30, last]), []
    options = {"y": fitted(X, "logistic"), "loss": "logistic", "l2": 1e-4}
    straight = optserve.solve(X, **options, observer=lambda progress: seen.append(progress.checkpoint))
    resumed = optserve.solve(X, **options, resume=Checkpoint.from_bytes(seen[2].to_bytes()))
    assert_array_equal(resumed.solution["coefficients"], straight.solution["coefficients"])
