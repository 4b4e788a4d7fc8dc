"""The sampling tools keep to their means and variances."""

import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import pdist

import optserve
from optserve import InputError, sampling
from optserve.sampling.kernels import accumulate_squares, pick

STORAGES = [np.asarray, sparse.csr_array, sparse.csc_matrix]


def test_a_dot_product_is_unbiased_and_has_the_stated_variance():
    rng = np.random.default_rng(0)
    A, x = rng.standard_normal((3, 40)), rng.choice([-3, -1, 0.5, 2], 40)
    estimates = np.array([sampling.dot(A, x, 10, rng) for _ in range(1500)])
    variances = ((A**2).sum(axis=1) * (x @ x) - (A @ x) ** 2) / 10
    assert (abs(estimates.mean(axis=0) - A @ x) < 4 * np.sqrt(variances / 1500)).all()
    assert_allclose(estimates.var(axis=0), variances, rtol=0.25)


@pytest.mark.parametrize("storage", STORAGES)
def test_a_dot_product_reads_only_the_columns_drawn(storage):
    rng = np.random.default_rng(1)
    A, x = rng.standard_normal((4, 500)), rng.standard_normal(500)
    selected = sampling.select_features(x, 20, seed=5)
    expected = A @ selected
    A[:, selected == 0] = np.nan
    assert 10 < np.count_nonzero(selected) <= 20
    assert_allclose(sampling.dot(storage(A), x, 20, seed=5), expected)
    assert sampling.dot(A[0], x, 20, seed=5) == pytest.approx(expected[0])


@pytest.mark.parametrize("size", [0.0, 1e-200, 1e200])
def test_one_coordinate_of_any_size_is_estimated_exactly(size):
    assert sampling.dot([5, 2, 7], [0, size, 0], 3) == 2 * size
    assert sampling.matmul([[5, 2, 7]], [[0], [size], [0]], 3) == 2 * size


def test_a_matrix_product_has_exactly_the_stated_error():
    rng = np.random.default_rng(2)
    A, B = rng.standard_normal((6, 50)) * rng.exponential(size=50), rng.standard_normal((50, 5))
    errors = [((sampling.matmul(A, B, 8, rng) - A @ B) ** 2).sum() for _ in range(1500)]
    Z = np.linalg.norm(A, axis=0) @ np.linalg.norm(B, axis=1)
    assert np.mean(errors) == pytest.approx((Z**2 - ((A @ B) ** 2).sum()) / 8, rel=0.05)


@pytest.mark.parametrize("storage", STORAGES)
def test_storage_changes_no_estimate(storage):
    A = np.random.default_rng(3).integers(-100, 100, (7, 30)).astype(np.int8)
    product = sampling.matmul(storage(A), storage(A.T), 9, seed=1)
    assert_allclose(sparse.csr_array(product).toarray(), sampling.matmul(A * 1.0, A.T * 1.0, 9, seed=1))
    assert_allclose(sampling.project(storage(A), 4, seed=1), sampling.project(A, 4, seed=1))
    assert_array_equal(sampling.matmul(0 * A, A.T, 9), np.zeros((7, 7)))


def test_selected_features_seldom_change_the_class_of_a_point_with_a_margin():
    rng, margin, samples = np.random.default_rng(4), 0.3, 100
    w, noise = np.linalg.qr(rng.standard_normal((2000, 2)))[0].T
    point = margin * w + np.sqrt(1 - margin**2) * noise
    scores = np.array([point @ sampling.select_features(w, samples, rng) for _ in range(300)])
    assert (scores <= 0).mean() <= 1 / (samples * margin**2)
    assert np.mean((scores - margin) ** 2) <= 1.2 / samples


def test_classes_share_their_selected_features():
    W = np.random.default_rng(5).standard_normal((3, 100))
    assert np.count_nonzero(sampling.select_features(W, 10, seed=0).any(axis=0)) <= 10
    assert_allclose(sampling.select_features(W, 10**12, seed=0), W, atol=1e-3)


def test_a_projection_keeps_distances():
    A = np.random.default_rng(6).standard_normal((40, 1500))
    projected = sampling.project(A, sampling.projected_width(40, 0.4), seed=0)
    assert projected.shape == (40, 185)
    assert (abs((pdist(projected) / pdist(A)) ** 2 - 1) <= 0.4).mean() > 0.99
    assert_allclose(sampling.project(A[:3], 185, seed=0), projected[:3])


def test_the_manual_s_recipe_for_projection_brackets_the_margin():
    page, names = (Path(__file__).parents[2] / "docs/methods/sampling.md").read_text(), {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)
    margin = optserve.solve(names["A"], kind="max_margin").margin
    assert 0.8 * margin < names["low"] <= margin <= names["high"] < 1.1 * margin


@settings(deadline=None, derandomize=True, max_examples=50)
@given(st.lists(st.integers(-2, 2), min_size=1, max_size=9).filter(any), st.floats(0, 1))
def test_a_draw_never_falls_on_a_zero(values, uniform):
    x, cumulative = np.array(values, float), np.empty(len(values))
    total = accumulate_squares(x, cumulative)
    j = pick(cumulative, uniform)
    assert x[j] != 0
    assert cumulative[j] - x[j] ** 2 <= uniform * total <= cumulative[j]


@pytest.mark.parametrize(
    ("call", "field"),
    [
        (lambda: sampling.dot([1, 2], [1, 2, 3], 1), "x"),
        (lambda: sampling.dot([1, 2], [1, np.nan], 1), "x"),
        (lambda: sampling.dot([1, 2], [1, 2], 0), "samples"),
        (lambda: sampling.dot([1, 2], [1, 2], 1, seed="a"), "seed"),
        (lambda: sampling.matmul([[1, np.inf]], [[1], [2]], 1), "A"),
        (lambda: sampling.matmul([[1, 2]], [1, 2], 1), "B"),
        (lambda: sampling.select_features([], 1), "coefficients"),
        (lambda: sampling.project([["a"]], 1), "A"),
        (lambda: sampling.projected_width(10, 0), "distortion"),
    ],
)
def test_bad_input_is_refused_by_name(call, field):
    with pytest.raises(InputError) as refusal:
        call()
    assert refusal.value.field == field
