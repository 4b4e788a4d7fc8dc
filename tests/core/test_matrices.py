"""Every storage's kernels against their plain NumPy twins."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

import optserve
from optserve import threads
from optserve.losses.classification import Logistic
from optserve.matrices import DenseMatrix, SparseMatrix, Targets, as_matrix
from optserve.problems.sampling import draw
from tests.core.oracle import Case

STORAGES = {
    "by row": DenseMatrix,
    "by column": lambda X: DenseMatrix(np.asfortranarray(X)),
    "strided": lambda X: DenseMatrix(np.repeat(X[::-1], 2, axis=1)[::-1, ::2]),
    "float32": lambda X: DenseMatrix(X.astype(np.float32)),
    "sparse": lambda X: SparseMatrix(sparse.csr_array(X)),
}


@pytest.mark.parametrize("storage", STORAGES)
@given(st.integers(0, 10**6), st.sampled_from([1, 2, 7, 530, 1100]), st.integers(1, 37), st.booleans())
def test_kernels_match_numpy(storage, seed, count, width, binary):
    rng = np.random.default_rng(seed)
    X = (1.0 if binary else rng.integers(-9, 9, (count, width)) / 4) * (rng.random((count, width)) < 0.4)
    X[:, 0] = 1.0 if binary else 1e4 + rng.integers(3, size=count)
    rows = np.flatnonzero((rng.random(count) < rng.choice([0.2, 1])) | (np.arange(count) == 0)).astype(
        np.uint32
    )
    s, offset, y, w = (
        rng.random(len(rows)),
        rng.random(len(rows)),
        rng.choice([-1.0, 1], len(rows)),
        rng.random(width),
    )
    w[0] = 1e-4
    with pytest.MonkeyPatch.context() as patch, threads.limit(3):
        patch.setattr(threads, "WORK_PER_THREAD", 3000)
        matrix, sums = STORAGES[storage](X).take(rows).centered(s)
        A = X[rows] - matrix.shift
        B, close = np.column_stack([A, np.ones(len(A))]), {"rtol": 1e-11, "atol": 1e-9}
        assert_allclose(sums, [s @ A, s @ A**2, s @ A**4], **close)
        assert_allclose(matrix.product(w, 2.0), A @ w + 2, **close)
        assert_allclose(matrix.transposed_product(s), s @ B, **close)
        assert_allclose(matrix.normal_product(s, w, 2.0), (s * (A @ w + 2)) @ B, **close)
        assert_allclose(matrix.row_norms(w), A**2 @ w, **close)

        few = np.arange(0, len(rows), 9, dtype=np.uint32)
        assert_allclose(matrix.sampled(few).product(w), A[few] @ w, **close)

        columns = np.flatnonzero(rng.random(width) < rng.choice([0.5, 1])).astype(np.uint32)
        C = B[:, [*columns, width]]
        assert_allclose(matrix.gram(s, columns), C.T @ (s[:, None] * C), **close)
        assert_allclose(matrix.gram(s, columns, w), C.T @ (s[:, None] * C), rtol=1e-4, atol=1e-3)
        assert_allclose(matrix.export(columns).toarray(), X[np.ix_(rows, columns)])

        signs = Case(np.zeros(len(y) + 1), np.append(y, 1), "logistic")
        value, slope, curvature = (terms[:-1] for terms in signs.terms(np.append(A @ w + offset - 1, 0)))
        loop, curvatures = Logistic().loop(), np.empty(len(rows))
        swept = matrix.sweep(loop, Targets(y, s, offset), w, -1.0, curvatures)
        assert_allclose(swept, [*(s * slope) @ B, s @ value, s @ slope**2, s @ curvature], **close)
        assert_allclose(curvatures, s * curvature, **close)


def test_a_pass_with_several_vectors_reads_long_strided_rows():
    rng = np.random.default_rng(0)
    X, V = rng.random((9, 1400))[:, ::2], rng.random((700, 3))
    assert_allclose(DenseMatrix(X).block_product(V, np.zeros(3)), X @ V)


def test_unsorted_and_repeated_entries_are_summed_without_touching_the_users_matrix():
    X = sparse.csr_array(([1.0, 2, 3, 4], [5, 0, 5, 1], [0, 3, 3, 4]), shape=(3, 6))
    gram = as_matrix(X).gram(np.ones(3), np.arange(6, dtype=np.uint32))
    assert X.indices.tolist() == [5, 0, 5, 1]
    assert_allclose(gram[:6, :6], X.toarray().T @ X.toarray())


@pytest.mark.parametrize("kind", [np.int32, np.int64])
@pytest.mark.parametrize(("part", "value"), [("indices", 9), ("indices", -1), ("indptr", 99), ("indptr", -1)])
def test_a_corrupt_sparse_matrix_is_refused_before_any_kernel_reads_it(part, value, kind):
    X = sparse.eye_array(5, format="csr")
    X.indices, X.indptr = X.indices.astype(kind), X.indptr.astype(kind)
    getattr(X, part)[2] = value
    with pytest.raises(optserve.InputError, match="not a valid CSR"):
        as_matrix(X)


def test_a_nearly_full_sparse_matrix_is_stored_densely():
    assert isinstance(as_matrix(sparse.csr_array(np.ones((3, 3)))), DenseMatrix)
    assert isinstance(as_matrix(sparse.eye_array(4)), SparseMatrix)


def test_a_draw_is_unbiased_and_keeps_the_rows_that_matter():
    rng = np.random.default_rng(0)
    values, importance = rng.random(5000), np.append(1e4, np.ones(4999))
    draws = [draw(5000, 500, rng, values, importance) for _ in range(300)]
    assert np.mean([values[rows] @ weights for rows, weights in draws]) == pytest.approx(
        values.sum(), rel=0.02
    )
    assert all(rows[0] == 0 and weights[0] == 1 for rows, weights in draws)


@pytest.mark.parametrize(
    ("shape", "order", "dtype"),
    [
        ((60_000, 50), "C", "f8"),
        ((60_000, 50), "F", "f8"),
        ((60_000, 100), "C", "f4"),
        ((2000, 1500), "C", "f8"),
    ],
)
@pytest.mark.parametrize("penalty", [{}, {"l2": 1e-2}, {"l1": 2e-2}])
def test_a_dense_solve_needs_little_memory_beyond_the_data(shape, order, dtype, penalty):
    rng = np.random.default_rng(0)
    X = np.asarray(rng.standard_normal(shape), dtype, order=order)
    problem = {"loss": "logistic", "weights": rng.integers(5, size=len(X)), "threads": 2, **penalty}
    y = X[:, 0] > rng.logistic(size=len(X))
    optserve.solve(X, y, **problem)
    tracemalloc.start()
    try:
        optserve.solve(X, y, **problem)
        assert tracemalloc.get_traced_memory()[1] <= 0.3 * X.nbytes
    finally:
        tracemalloc.stop()
