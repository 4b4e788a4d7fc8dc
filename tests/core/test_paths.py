"""Paths, cross-validation and validation sets. The oracle is `solve`, or plain NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse, special
from sklearn.linear_model import enet_path
from sklearn.metrics import roc_auc_score

import optserve
from optserve import InputError
from optserve.tracing.traces import Fitter
from optserve.tuning.folds import deal
from tests.core import slow


def generated(loss, rows=120, columns=8, seed=0, density=1.0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((rows, columns)) * (rng.random((rows, columns)) < density)
    z = X[:, :3] @ [1.0, -0.7, 0.4]
    targets = {
        "logistic": 1.0 * (rng.random(rows) < special.expit(2 * z)),
        "poisson": rng.poisson(np.exp(z / 2)),
        "softmax": np.digitize(z + rng.standard_normal(rows), [-0.5, 0.5]),
    }
    return X if density == 1 else sparse.csr_array(X), targets.get(loss, 5 + z + rng.standard_normal(rows))


def assert_proven(found, X, y, points, **problem):
    """Each point has the objective that it claims, and a bound that no solve gets below."""
    assert found.outcome == "optimal"
    assert found.gaps.max() <= 1e-6
    for at in points:
        own = {"l1": found.l1[at], "l2": found.l2[at], **problem}
        given_point = optserve.solve(X, y, start=found.trace.solution(at), max_iterations=0, **own)
        least = optserve.solve(X, y, tolerance=1e-9, **own).objective
        assert found.objectives[at] == pytest.approx(given_point.objective, rel=1e-9)
        assert found.lower_bounds[at] <= least + 1e-13 * abs(least)
        assert found.objectives[at] == pytest.approx(least, rel=1e-5)


@pytest.fixture
def driven(monkeypatch):
    """The penalties that the kernel left to the driver."""
    calls, drive = [], Fitter.drive
    monkeypatch.setattr(
        Fitter,
        "drive",
        lambda self, problem, *start: calls.append(problem.penalty) or drive(self, problem, *start),
    )
    return calls


@pytest.mark.parametrize("l1_ratio", [1.0, 0.3])
def test_the_elastic_net_path_is_scikit_learns(l1_ratio):
    X, y = generated("squared")
    found = optserve.path(X, y, loss="squared", l1_ratio=l1_ratio, points=20, min_ratio=1e-3)
    penalties, coefficients, _ = enet_path(
        X - X.mean(axis=0), y - y.mean(), l1_ratio=l1_ratio, alphas=20, eps=1e-3, tol=1e-12
    )

    assert found.penalties == pytest.approx(penalties)
    assert found.coefficients == pytest.approx(coefficients.T, abs=1e-6)
    assert found.intercepts == pytest.approx(y.mean() - found.coefficients @ X.mean(axis=0))
    assert (found.chosen, found.chosen_by) == (19, "last")


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    loss=st.sampled_from(["squared", "logistic", "poisson"]),
    shape=st.sampled_from([(120, 8, 1.0), (40, 90, 1.0), (150, 20, 0.3)]),
    l1_ratio=st.sampled_from([1.0, 0.5, 0.0]),
    options=st.sets(
        st.sampled_from(["weights", "offset", "intercept", "lower", "penalty_factors", "standardize_penalty"])
    ),
    seed=st.integers(0, 99),
)
def test_every_point_is_proven(loss, shape, l1_ratio, options, seed):
    (rows, columns, density), rng = shape, np.random.default_rng(seed)
    X, y = generated(loss, rows, columns, seed, density)
    values = {
        "weights": rng.integers(4, size=rows),
        "offset": rng.standard_normal(rows) / 3,
        "intercept": False,
        "lower": -0.1,
        "penalty_factors": np.append(rng.random(columns - 1) + 0.5, 0.0 if density == 1 else 2.0),
        "standardize_penalty": True,
    }
    problem = {"loss": loss} | {name: values[name] for name in options}
    found = optserve.path(X, y, l1_ratio=l1_ratio, points=12, min_ratio=0.01, **problem)
    assert_proven(found, X, y, (0, 11), **problem)


@pytest.mark.parametrize(
    ("loss", "rows", "columns", "density"),
    [
        ("squared", 400, 600, 1),
        ("logistic", 400, 600, 1),
        ("logistic", 400, 600, 0.05),
        ("poisson", 5000, 40, 0.2),
    ],
)
def test_warm_starts_make_a_point_cost_few_steps(loss, rows, columns, density, driven):
    X, y = generated(loss, rows, columns, density=density)
    found = optserve.path(X, y, loss=loss)

    assert_proven(found, X, y, [60], loss=loss)
    assert found.nonzero[0] == 0 < found.nonzero[1]
    assert found.trace.iterations.mean() <= 3.5
    assert len(driven) <= 1  # The fit that finds the largest penalty.


@pytest.mark.parametrize(
    "problem",
    [{"loss": "quantile", "quantile": 0.3}, {"loss": "softmax"}, {"loss": "squared", "method": "fista"}],
)
def test_other_losses_and_named_methods_go_through_the_driver(problem, driven):
    X, y = generated(problem["loss"], 60, 3)
    found = optserve.path(X, y, points=3, min_ratio=0.1, folds=2, **problem)

    assert_proven(found, X, y, [2], **problem)
    assert abs(found.coefficients[0]).max() < 1e-4 < abs(found.coefficients[1]).max()
    assert len(driven) >= 9


@pytest.mark.parametrize(
    ("loss", "metric"), [("squared", "loss"), ("squared", "absolute_error"), ("logistic", "auc")]
)
def test_the_folds_scores_are_those_of_separate_fits(loss, metric):
    X, y = generated(loss)
    X, weights = X * np.logspace(-2, 2, 8) + 100, np.random.default_rng(1).integers(3, size=len(y))
    problem = {"loss": loss, "standardize_penalty": True}
    found = optserve.path(
        X, y, weights=weights, points=15, min_ratio=0.01, folds=3, metric=metric, tolerance=1e-9, **problem
    )
    cv, sign = found.cv, -1 if metric == "auc" else 1

    assert np.array_equal(cv.fold_of_row < 0, weights == 0)
    for fold in range(3):
        held = cv.fold_of_row == fold
        fit = optserve.solve(X, y, weights=weights * ~held, l1=found.l1[9], tolerance=1e-10, **problem)
        z, own = X[held] @ fit.coefficients + fit.intercept, weights[held]
        misses = {"loss": (z - y[held]) ** 2 / 2, "absolute_error": abs(z - y[held])}
        score = (
            roc_auc_score(y[held], z, sample_weight=own)
            if metric == "auc"
            else np.average(misses[metric], weights=own)
        )
        assert cv.scores[fold, 9] == pytest.approx(score, rel=1e-5)
    assert found.chosen == cv.best == np.argmin(sign * cv.mean)
    assert cv.one_se == np.flatnonzero(sign * (cv.mean - cv.mean[cv.best]) <= cv.standard_error[cv.best])[0]
    assert found.refit.objective == pytest.approx(found.objectives[cv.best])


def test_a_nearly_exact_fit_is_proven_on_the_rows_themselves():
    X, _ = generated("squared")
    y = X @ np.arange(8.0) + 1e-7 * np.sin(np.arange(len(X)))
    found = optserve.path(X, y, loss="squared", penalties=[1e-11, 1.0, 0.0, 1e-3])

    assert found.penalties.tolist() == [1.0, 1e-3, 1e-11, 0.0]
    assert_proven(found, X, y, range(3), loss="squared")


def test_a_point_with_no_minimum_is_never_optimal():
    X, y = np.array([[1.0, 1], [2, 0], [3, 1], [4, 0]]), [0, 0, 1, 1]
    assert optserve.path(X, y, loss="logistic", penalties=[0.1, 0]).outcomes == ["optimal", "unbounded"]
    spared = optserve.path(X, y, loss="logistic", penalties=[0.1, 0.01], penalty_factors=[0, 1])
    assert (spared.outcome, spared.outcomes) == ("unbounded", ["unbounded"] * 2)


@given(st.integers(2, 6), st.integers(12, 80), st.integers(0, 99))
def test_folds_are_even_keep_groups_whole_and_follow_the_seed(folds, rows, seed):
    rng = np.random.default_rng(seed)
    classes, groups = rng.integers(2, size=rows) * 1.0, rng.permutation(rows) // 2
    stratified, grouped = deal(rows, folds, seed, classes, None), deal(rows, folds, seed, None, groups)

    for members in (classes == 0, classes == 1, classes < 2):
        assert np.ptp(np.bincount(stratified[members], minlength=folds)) <= 1
    assert len(set(zip(groups, grouped, strict=True))) == len(set(groups))
    assert set(grouped) == set(range(folds))
    assert np.array_equal(stratified, deal(rows, folds, seed, classes, None))


def test_threads_change_nothing():
    X, y = generated("logistic")
    one, many = (optserve.path(X, y, loss="logistic", points=9, folds=4, threads=count) for count in (1, 3))
    assert np.array_equal(one.cv.scores, many.cv.scores)


def test_a_validation_set_scores_iterates_and_chooses_a_point():
    (X, y), (V, v) = generated("logistic", 60, 30), generated("logistic", 200, 30, seed=1)
    y, v = (np.where(labels, "yes", "no") for labels in (y, v))
    found = optserve.path(X, y, loss="logistic", points=15, validation=(V, v))
    margins = np.where(v == "yes", 1, -1) * (found.coefficients @ V.T + found.intercepts[:, None])

    assert found.validation["loss"] == pytest.approx(np.logaddexp(0, -margins).mean(axis=1))
    assert (found.chosen, found.chosen_by) == (found.validation["loss"].argmin(), "validation")
    plain = optserve.solve(X, y, loss="logistic", l2=0.1, validation=(V, v))
    assert plain.metrics[0]["validation_auc"] == 0.5
    assert (
        plain.metrics[plain.best_iteration]["validation_error_rate"] == plain.validation["error_rate"] < 0.4
    )


def test_a_path_that_is_stopped_says_so_and_has_a_graded_solution():
    X, y = np.tile(slow.X, (2, 1)), np.tile(slow.y, 2)
    tallies = []
    endless = slow.PROBLEM | slow.SOLVER | {"penalties": [1e-20, 1e-21], "folds": 2}
    cancelled = optserve.path(X, y, progress=tallies.append, cancelled=lambda: bool(tallies), **endless)
    late = optserve.path(*generated("squared"), loss="squared", folds=2, max_seconds=1e-9)

    assert (cancelled.outcome, cancelled.refit.outcome, cancelled.cv, tallies[0].total) == (
        "cancelled",
        "cancelled",
        None,
        6,
    )
    assert (late.outcome, late.refit.outcome, len(late.penalties)) == ("time_limit", "time_limit", 1)
    assert late.refit.gap is not None


def test_a_table_carries_its_roles_through_to_a_model_that_predicts():
    X, y = generated("poisson")
    table = {"x": X[:, 0], "kind": np.where(X[:, 1] > 0, "a", "b"), "years": 1 + X[:, 4] ** 2, "y": y}
    roles = {"loss": "poisson", "target": "y", "exposure": "years", "penalty_factors": {"x": 0}}
    found = optserve.fit_path(
        table | {"site": np.arange(120) % 7}, group_by="site", folds=3, points=6, **roles
    )
    alone = optserve.fit(table, l1=found.l1[found.chosen], **roles)

    assert list(found.refit.features) == ["x", "kind=b"]
    assert len(set(zip(np.arange(120) % 7, found.cv.fold_of_row, strict=True))) == 7
    assert found.refit.predict(table).predictions == pytest.approx(alone.predict(table).predictions, rel=1e-3)


@pytest.mark.parametrize(
    ("options", "field"),
    [
        ({"l1": 0.1}, "l1"),
        ({"loss": "sigmoid_squared"}, "loss"),
        ({"penalties": []}, "penalties"),
        ({"penalties": [1, -1]}, "penalties"),
        ({"fold": 3}, "fold"),
        ({"folds": 9}, "folds"),
        ({"folds": 2, "y": [0, 0, 0, 1]}, "folds"),
        ({"folds": 3, "groups": [1, 1, 2, 2]}, "folds"),
        ({"groups": [1, 1, 2, 2]}, "groups"),
        ({"metric": "squared_error"}, "metric"),
        ({"validation": (np.ones((1, 2)), [0])}, "validation"),
        ({"validation": (np.ones((1, 1)), [7])}, "validation"),
        ({"validation": (np.full((1, 1), np.nan), [0])}, "validation"),
    ],
)
def test_refusals_name_the_field(options, field):
    with pytest.raises(InputError) as refusal:
        optserve.path(
            np.arange(4.0)[:, None], **{"y": [0, 1, 0, 1], "loss": "logistic", "points": 2} | options
        )
    assert refusal.value.field == field


@pytest.mark.parametrize("case", ["far from zero", "all but equal"])
def test_what_sums_of_products_lose_in_rounding_is_not_taken_as_absent(case):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((400, 3))
    y, far = X.sum(axis=1) + rng.standard_normal(400), case == "far from zero"
    X[:, :2] = np.c_[np.ones(400), X[:, 1] + 1e8] if far else np.c_[X[:, 0], X[:, 0] + 1e-12 * X[:, 1]]
    found = optserve.path(X, y, loss="squared", penalties=[0.1, 0], intercept=not far)
    best = optserve.solve(X, y, loss="squared", intercept=not far)

    assert found.lower_bounds[-1] <= best.objective
    assert found.objectives[-1] == pytest.approx(best.objective, rel=1e-2)
