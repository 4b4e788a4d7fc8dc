"""`optserve.grade`."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import logsumexp
from sklearn.linear_model import LogisticRegression

import optserve
from optserve import InputError, Names

RNG = np.random.default_rng(0)
X = RNG.standard_normal((60, 3)) + np.array([0, 5, 0])
BINARY = np.where(X[:, 0] + RNG.logistic(size=60) > 0, "yes", "no")
CLASSES = RNG.integers(3, size=60)
NAMES = Names(["a", "b", "c"])
RIDGE = {"loss": "logistic", "l2": 0.1, "names": NAMES}
SIGNS = np.where(BINARY == "yes", 1, -1)


def logistic(w, b, l2=0.1):
    return np.logaddexp(0, -SIGNS * (X @ w + b)).mean() + l2 / 2 * np.dot(w, w)


@settings(max_examples=20)
@given(st.lists(st.floats(-30, 30), min_size=4, max_size=4))
def test_the_objective_is_that_of_the_point_and_the_gap_is_tight(x):
    best = optserve.solve(X, BINARY, **RIDGE, method="newton", tolerance=1e-12).objective

    found = optserve.grade(X, BINARY, {"coefficients": x[:3], "intercept": x[3]}, **RIDGE)

    assert found.objective == pytest.approx(logistic(x[:3], x[3]), rel=1e-12)
    assert found.lower_bound <= best
    assert found.gap == pytest.approx(1 - best / found.objective, abs=2e-11)
    assert found.gap - 2e-11 <= found.least_gap <= found.gap


@pytest.mark.parametrize(("y", "loss"), [(BINARY, "logistic"), (CLASSES, "softmax")])
def test_a_scikit_learn_estimator_is_graded_as_it_is(y, loss):
    rough, fine = (LogisticRegression(tol=tol).fit(X, y) for tol in (1e-2, 1e-10))
    gaps = [optserve.grade(X, y, each, loss=loss, l2=1 / len(X)).gap for each in (rough, fine)]
    assert gaps[1] < 1e-9 < gaps[0]


@pytest.mark.parametrize(
    "solution",
    [
        {"c": 2, "(Intercept)": -1, "a": 0.5},
        {"coefficients": {"c": 2, "a": 0.5}, "intercept": -1},
        {"coefficients": [2, 0, 0.5], "features": ["c", "b", "a"], "intercept": -1},
        {"coef_": [[0.5, 0, 2]], "intercept_": [-1]},
        {"coefficients": [-0.5, 0, -2], "intercept": 1, "classes": ["yes", "no"]},
    ],
)
def test_every_way_to_write_a_solution_is_the_same_point(solution):
    assert optserve.grade(X, BINARY, solution, **RIDGE).objective == pytest.approx(logistic([0.5, 0, 2], -1))


def test_a_frames_columns_name_the_features_and_the_intercept_may_be_a_keyword():
    frame, named = pd.DataFrame(X, columns=["a", "b", "c"]), pd.Series({"c": 2, "a": 0.5})
    found = optserve.grade(frame, BINARY, named, intercept=-1, loss="logistic", l2=0.1)

    assert found.objective == pytest.approx(logistic([0.5, 0, 2], -1))
    assert "not named" in found.warnings[0]


def test_a_function_of_your_own():
    found = optserve.grade(lambda x: (x @ x + 1, 2 * x), solution=[1, 1], gradient=True, strong_convexity=2)
    assert (found.objective, found.gap) == pytest.approx((3, 2 / 3))


def test_softmax_coefficients_are_not_centred_first():
    W, b = np.arange(9.0).reshape(3, 3) / 5, np.array([1.0, 0.0, 4.0])
    z = X @ W.T + b
    wanted = (logsumexp(z, axis=1) - z[range(60), CLASSES]).mean() + 0.05 * (W * W).sum()

    reordered = {"coefficients": W[[2, 0, 1]], "intercept": b[[2, 0, 1]], "classes": [2, 0, 1]}
    by_name = {"coefficients": dict(zip("abc", W.T, strict=True)), "intercept": b}
    for solution in (reordered, by_name):
        assert optserve.grade(X, CLASSES, solution, **RIDGE | {"loss": "softmax"}).objective == pytest.approx(
            wanted
        )


@pytest.mark.parametrize(
    ("solution", "problem", "words"),
    [
        (
            {"coefficients": [1, -1, 0], "intercept": 0},
            {"lower": 0},
            "column 'b' is -1.0, outside its bounds",
        ),
        ({"a": 1, "bb": 2, "const": 0}, {}, "'bb' is not a feature; did you mean 'b'"),
        ([1, 2, 3], {}, "gives none"),
        ({"coefficients": [1, 2, 3], "intercept": 1}, {"intercept": False}, "the problem has none"),
        ({"coefficients": [1, 2], "intercept": 1}, {}, r"solution's coefficients must have shape \(3,\)"),
        ({"coefficients": [1, 2, np.nan], "intercept": 1}, {}, "must be finite"),
        ({"coefficients": [1, 2, 3], "intercept": 1, "classes": [0, 1]}, {}, "classes must be the target's"),
        ({"coefficients": [1, 2, 3], "bias": 1}, {}, "no field 'bias'"),
        ("weights.txt", {}, "solution's coefficients"),
    ],
)
def test_a_point_is_refused_rather_than_changed(solution, problem, words):
    with pytest.raises(InputError, match=words) as error:
        optserve.grade(X, BINARY, solution, **RIDGE, **problem)
    assert error.value.field == "solution"


def test_with_no_bound_the_gradient_is_given():
    fitted = optserve.solve(X, BINARY, loss="sigmoid_squared", l2=0.1)
    found = optserve.grade(X, BINARY, fitted, loss="sigmoid_squared", l2=0.1)

    assert (found.gap, found.lower_bound) == (None, None)
    assert found.objective == pytest.approx(fitted.objective)
    assert found.gradient_norm <= 1e-5


def test_balls_margins_and_machines():
    triangle = np.array([[0.0, 0], [6, 0], [3, 4]])
    ball = optserve.grade(triangle, solution={"center": [3, 0]}, kind="enclosing_ball")
    assert (ball.objective, ball.gap) == pytest.approx((4, 1 - 3.125 / 4))

    plane = {"coefficients": [0, 2], "intercept": -2}
    margin = optserve.grade(triangle, [0, 0, 1], plane, kind="max_margin")
    assert (margin.objective, margin.lower_bound, margin.best_objective) == pytest.approx((1, 2, 2))

    machine = optserve.grade(triangle, [0, 0, 1], plane, kind="l2_svm", l2=0.5)
    same = optserve.grade(triangle, [0, 0, 1], plane, loss="squared_hinge", l2=0.5)
    assert (machine.objective, machine.gap) == pytest.approx((1, same.gap))
