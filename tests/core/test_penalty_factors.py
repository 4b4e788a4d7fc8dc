"""Each coefficient may have its own penalty, and every method and the certificate must honour it."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, sparse, special

import optserve
from optserve import InputError, Names, catalog
from optserve.spec import Shape
from tests.core import ranks
from tests.core.oracle import METHODS, ROUGH, generated, kept_sparse

L2, L1 = np.array([0, 3, 0.2, 1, 0, 8.0]), np.array([0, 0.5, 2, 0, 1, 4.0])
PENALTIES = {"l2": {"l2": 0.05}, "l1": {"l1": 0.02}, "both": {"l2": 0.05, "l1": 0.02}}


@cache
def case_of(loss):
    return generated(7, 40 if loss == "hinge" else 200, 6, loss, density=0.5, weighted=True)


def extra(w, l2=0.0, l1=0.0):
    return float((l2 / 2 * L2 * w**2 + l1 * L1 * abs(w)).sum())


@cache
def minimum(loss, penalty):
    """With w split by sign, and for the hinge a variable above each row's loss."""
    case, l2, l1 = case_of(loss), PENALTIES[penalty].get("l2", 0), PENALTIES[penalty].get("l1", 0)
    A, spare = np.column_stack([case.X, -case.X, np.ones(len(case.y))]), len(case.y) * (loss == "hinge")

    def objective(x):
        losses = x[13:] if spare else case.terms(A @ x)[0]
        return case.shares @ losses + extra(x[:6] - x[6:12], l2) + l1 * L1 @ (x[:6] + x[6:12])

    margins = np.hstack([case.target[:, None] * A, np.eye(len(A))]), 1 - case.target * case.offset
    limits = {"bounds": [(0, None)] * 12 + [(None, None)] + [(0, None)] * spare}
    limits["constraints"] = [optimize.LinearConstraint(*margins)] if spare else []
    options = {"ftol": 1e-15, "maxiter": 500}
    x = optimize.minimize(objective, np.zeros(13 + spare), method="SLSQP", options=options, **limits).x
    return case.objective(x[:6] - x[6:12], x[12]) + extra(x[:6] - x[6:12], l2, l1)


def takes(method, loss, penalty):
    model = catalog.model("linear", {"loss": loss, "l2_factors": L2, **PENALTIES[penalty]})
    return not METHODS[method]().refusal(model.traits(Shape(200, 6, 1200)))


def first_case(method):
    """The hardest that it takes."""
    cases = [(loss, penalty) for penalty in ("both", "l2") for loss in ("logistic", "squared", "hinge")]
    return next((case for case in cases if takes(method, *case)), None)


CASES = [(method, *first_case(method)) for method in METHODS if first_case(method) and method != "auto"]
CASES += [("auto", loss, penalty) for loss in ("logistic", "squared", "hinge") for penalty in PENALTIES]


@pytest.mark.parametrize(("method", "loss", "penalty"), CASES)
def test_every_method_finds_the_optimum(method, loss, penalty):
    case, least, rough = case_of(loss), minimum(loss, penalty), method in ROUGH
    options = {"tolerance": 0.01, "max_iterations": 200} if rough else {"tolerance": 1e-8}
    fields = {"loss": loss, "l2_factors": L2, "l1_factors": L1, **PENALTIES[penalty]}
    rows = {"weights": case.weights, "offset": case.offset}
    result = optserve.solve(kept_sparse(case.X), case.y, method=method, **fields, **rows, **options)
    w = result.coefficients
    assert result.objective == pytest.approx(
        case.objective(w, result.intercept) + extra(w, **PENALTIES[penalty])
    )
    assert result.lower_bound <= least + 1e-12
    assert rough or result.outcome == "optimal"
    assert result.objective <= least * (1.05 if rough else 1 + 1.01e-8)


def test_lazy_stochastic_steps_use_each_columns_own_penalty():
    rng = np.random.default_rng(0)
    X, y = sparse.random_array((600, 400), density=0.01, rng=rng).tocsr(), rng.random(600) < 0.5
    fields = {"loss": "logistic", "l2": 0.003, "l1": 1e-4, "penalty_factors": rng.uniform(0.3, 3, 400)}
    lazy = optserve.solve(X, y, method="saga", batch_size=1, **fields)
    assert lazy.outcome == "optimal"
    assert lazy.objective == pytest.approx(optserve.solve(X, y, **fields).objective, rel=2e-6)


def test_dual_ascent_refuses_what_it_cannot_do():
    with pytest.raises(InputError, match="same penalty on every coefficient; try auto"):
        optserve.solve(np.eye(3), [1, 2, 3], loss="squared", l2=1, standardize_penalty=True, method="sdca")


@pytest.mark.parametrize("least", [0.0, 0.1])
def test_wide_ridge_regression(least):
    rng = np.random.default_rng(1)
    X, y, factors = rng.normal(size=(15, 40)), rng.normal(size=15), np.linspace(least, 5, 40)
    result = optserve.solve(X, y, loss="squared", l2=0.3, penalty_factors=factors, intercept=False)
    assert result.outcome == "optimal"
    assert_allclose(result.coefficients, np.linalg.solve(X.T @ X / 15 + np.diag(0.3 * factors), X.T @ y / 15))


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("loss", ["logistic", "softmax"])
def test_standardised_penalties_are_those_of_scaled_columns(loss, intercept):
    case = case_of("logistic")
    X, y = case.X * [1e-3, 1, 1e4, 2, 5, 1], case.y + (case.X[:, 0] > 1) * (loss == "softmax")
    deviations = np.sqrt(case.shares @ (X - case.shares @ X) ** 2)
    fields = {"loss": loss, "l2": 0.02, "l1": 0.01, "intercept": intercept, "weights": case.weights}
    scaled = optserve.solve(X / deviations, y, **fields, tolerance=1e-12)
    shards = ranks.split("file", y, 2)
    for result in (
        optserve.solve(X, y, **fields, standardize_penalty=True, tolerance=1e-12),
        ranks.solve(X, y, shards, **fields, standardize_penalty=True, tolerance=1e-12),
    ):
        assert_allclose(result.coefficients * deviations, scaled.coefficients, atol=1e-5)


@pytest.mark.parametrize("penalty", PENALTIES)
def test_softmax_with_spared_columns_meets_its_optimality_conditions(penalty):
    X, y = case_of("logistic").X, np.random.default_rng(2).integers(3, size=200)
    l2, l1 = PENALTIES[penalty].get("l2", 0), PENALTIES[penalty].get("l1", 0)
    result = optserve.solve(X, y, loss="softmax", l2=l2, l1=l1, l2_factors=L2, l1_factors=L1, tolerance=1e-12)
    W = result.coefficients
    gradient = (special.softmax(X @ W.T + result.intercept, axis=1) - np.eye(3)[y]).T @ X / 200 + l2 * L2 * W
    assert result.outcome == "optimal"
    assert (abs(gradient + l1 * L1 * np.sign(W)) <= l1 * L1 * (W == 0) + 1e-6).all()
    assert_allclose(W[:, 0].sum(), 0, atol=1e-12)


@pytest.mark.parametrize("loss", ["logistic", "softmax"])
@pytest.mark.parametrize("penalty", ["l2", "l1"])
def test_only_a_spared_column_can_leave_no_minimum(loss, penalty):
    X, y = np.array([[1, 2, 3, 4, 5, 6], [1, 0, 1, 1, 0, 1.0]]).T, [0, 0, 0, 1, 1, 1]
    fields = {"loss": loss, "names": Names(["apart", "noise"]), **PENALTIES[penalty]}
    assert optserve.solve(X, y, penalty_factors={"noise": 0}, **fields).outcome == "optimal"
    result = optserve.solve(X, y, penalty_factors={"apart": 0}, **fields)
    assert result.outcome == "unbounded"
    assert "'apart'" in result.message
    assert "penalty factors are 0" in result.message


@pytest.mark.parametrize("factors", [[1, -1], [1], {"0": np.nan}, {"2": 1}, "all", [1, "2"], 3, [[1], 2]])
def test_bad_factors_are_refused(factors):
    with pytest.raises(InputError) as raised:
        optserve.solve(np.eye(2), [1, 2], loss="squared", l2=1, penalty_factors=factors)
    assert raised.value.field == "penalty_factors"
