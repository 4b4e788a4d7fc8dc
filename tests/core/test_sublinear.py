"""What is claimed of the sublinear method, held on counters."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy import sparse
from sklearn.datasets import load_breast_cancer

import optserve
from optserve.problems.simplex.kernels import Gaussian, Polynomial
from tests.core.shapes import KERNELS, unit_rows, with_margin, with_outliers

DATA = {"max_margin": with_margin, "enclosing_ball": with_outliers}


@pytest.mark.parametrize("kind", DATA)
def test_reads_grow_like_n_plus_d_where_the_twins_grow_like_n_times_d(kind):
    for n, d in [(100, 50), (400, 50), (400, 400)]:
        X = DATA[kind](np.random.default_rng(0), n, d)
        sampled, exact = (
            optserve.solve(X, kind=kind, method=method, tolerance=0.15)
            for method in ("sublinear", "primal-dual")
        )

        assert sampled.outcome == exact.outcome == "optimal"
        assert sampled.counters["entries_read"] == sampled.iterations * (n + d)
        assert exact.counters["entries_read"] == exact.iterations * 2 * n * d
        assert sampled.iterations <= 4 * exact.iterations
        assert sampled.counters["preparation_entries"] == n * d
        assert 2 * n * d <= sampled.counters["verification_entries"]
        assert sampled.counters["verification_entries"] <= 2 * sampled.counters["entries_read"] + 5 * n * d


def test_one_attempt_reads_under_a_tenth_of_12000_by_12000():
    # Overlapping windows on one vector make a matrix that takes no memory.
    X = sliding_window_view(np.random.default_rng(0).standard_normal(23_999) + 0.5, 12_000)

    result = optserve.solve(X, kind="max_margin", method="sublinear", tolerance=0.2)

    assert (result.outcome, result.counters["attempts"]) == ("optimal", 1)
    assert 0 < result.counters["entries_read"] < X.size / 10
    assert result.margin > 0.3 * np.linalg.norm(X[0])


def test_a_sparse_column_costs_only_its_entries():
    X = sparse.random_array((300, 300), density=0.02, rng=0, format="csr")
    result = optserve.solve(X, kind="enclosing_ball", method="sublinear", tolerance=0.2)
    assert result.outcome == "optimal"
    assert result.counters["entries_read"] < 4 * 6 * result.iterations
    assert result.counters["preparation_entries"] == 2 * X.nnz


@pytest.mark.parametrize("iterations", [25, 50, 100, 200, 400])
def test_on_real_data_with_outliers_the_randomised_ball_stays_close_to_its_twin(iterations):
    X = load_breast_cancer().data

    def radius(method, seed=0):
        options = {"method": method, "seed": seed, "tolerance": 0, "max_iterations": iterations}
        result = optserve.solve(X, kind="enclosing_ball", **options)
        assert result.iterations == iterations
        return result.metrics[-1].objective

    exact = radius("primal-dual")
    assert np.median([radius("sublinear", seed) for seed in range(3)]) == pytest.approx(exact, rel=0.1)
    assert exact < 0.85 * np.linalg.norm(X - X.mean(axis=0), axis=1).max()


def test_an_attempt_that_falls_short_is_doubled_so_the_answer_is_always_right():
    A = with_margin(np.random.default_rng(0), 200, 20)
    assert (A @ A.mean(axis=0)).min() < 0
    for seed in range(3):
        result = optserve.solve(A, kind="max_margin", method="sublinear", tolerance=0.15, steps=10, seed=seed)

        attempts = result.counters["attempts"]
        assert (result.outcome, attempts > 1) == ("optimal", True)
        assert 10 * (2 ** (attempts - 1) - 1) < result.iterations <= 10 * (2**attempts - 1)
        assert 0.2 - 0.15 <= (A @ result.coefficients).min() <= 0.2 <= result.objective


def test_rare_moves_draw_fewer_rows():
    X = with_outliers(np.random.default_rng(0), 1000, 50)
    always, rarely = (
        optserve.solve(X, kind="enclosing_ball", method="sublinear", tolerance=0.1, move_probability=chance)
        for chance in (1, 0.2)
    )
    assert always.outcome == rarely.outcome == "optimal"
    assert len(rarely.solution["core_set"]) < len(always.solution["core_set"]) / 2


@pytest.mark.parametrize(
    ("name", "kernel"), [("polynomial", Polynomial(3, 0.5)), ("gaussian", Gaussian(1.5))]
)
def test_estimated_kernel_columns_are_unbiased_and_read_little(name, kernel):
    rng, (fields, formula) = np.random.default_rng(0), KERNELS[name]
    X = unit_rows(with_outliers(rng, 200, 40))
    a, squares = X[0], np.ones(len(X))
    columns = iter(rng.choice(40, 20_000, p=a * a))

    def product():
        return X[:, (j := next(columns))] / a[j]

    draws = np.array([kernel.estimate(product, squares, 1.0, rng) for _ in range(3000)])
    errors = abs(draws.mean(axis=0) - formula(X, X[:1])[:, 0])
    assert (errors <= 5 * draws.std(axis=0) / np.sqrt(3000) + 1e-12).all()

    options = {"method": "sublinear", "kernel_columns": "estimated", "tolerance": 0.1}
    result = optserve.solve(X, kind="enclosing_ball", **fields, **options)
    assert (result.outcome, result.iterations > 0) == ("optimal", True)
    assert result.counters["entries_read"] <= 3 * (200 + 40) * result.iterations
