"""Deviances, standard errors, proportions and the accuracy of coefficients, against plain NumPy."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, special

import optserve
from optserve import InputError, Names
from tests.core import ranks
from tests.core.oracle import generated

# The mean, the variance, and the mean's derivative in z.
FAMILIES = {
    "squared": lambda z: (z, 1 + 0 * z, 1 + 0 * z),
    "logistic": lambda z: (p := special.expit(z), p * (1 - p), p * (1 - p)),
    "poisson": lambda z: (mean := np.exp(z), mean, mean),
    "gamma": lambda z: (mean := np.exp(z), mean**2, mean),
    "tweedie": lambda z: (mean := np.exp(z), mean**1.5, mean),
}
DEVIANCES = {
    "squared": lambda y, m: (y - m) ** 2,
    "logistic": lambda y, m: 2 * (special.rel_entr(y, m) + special.rel_entr(1 - y, 1 - m)),
    "poisson": lambda y, m: 2 * special.kl_div(y, m),
    "gamma": lambda y, m: 2 * (y / m - 1 - np.log(y / m)),
    "tweedie": lambda y, m: 4 * (np.sqrt(y) - np.sqrt(m)) ** 2 / np.sqrt(m),
}


def irls(A, y, loss, weights, offset):
    """The coefficients, their standard errors and the deviance."""
    x = np.zeros(A.shape[1])
    for _ in range(100):
        mean, variance, slope = FAMILIES[loss](A @ x + offset)
        information = A.T @ (A * (weights * slope**2 / variance)[:, None])
        step = np.linalg.solve(information, A.T @ (weights * (y - mean) * slope / variance))
        x += step / max(3, abs(step).max())
    pearson = weights @ ((y - mean) ** 2 / variance) / (np.count_nonzero(weights) - len(x))
    dispersion = 1 if loss in ("logistic", "poisson") else pearson
    return x, np.sqrt(dispersion * np.linalg.inv(information).diagonal()), weights @ DEVIANCES[loss](y, mean)


def with_ones(X):
    return np.column_stack([X, np.ones(len(X))])


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("loss", [*FAMILIES, "proportions"])
def test_statistics_are_those_of_a_glm(loss, intercept):
    case = generated(1, 150, 4, "logistic" if loss == "proportions" else loss, weighted=True)
    weights = np.ceil(7 * case.weights) * (np.arange(150) > 2)
    y = case.y if loss != "proportions" else np.random.default_rng(0).binomial(4, 0.2 + 0.6 * case.y) / 4
    fields = {"loss": case.loss, "weights": weights, "offset": case.offset, "intercept": intercept}
    x, errors, deviance = irls(with_ones(case.X) if intercept else case.X, y, case.loss, weights, case.offset)
    null = (
        irls(np.ones((150, int(intercept)))[:, :1], y, case.loss, weights, case.offset)[2]
        if intercept
        else None
    )
    for result in (
        optserve.solve(case.X, y, refine=True, **fields),
        ranks.solve(case.X, y, ranks.split("file", y, 2), refine=True, **fields),
    ):
        assert result.outcome == "optimal"
        assert_allclose(result.coefficients, x[:4], atol=1e-6)
        assert_allclose(result.standard_errors, errors[:4], rtol=1e-6)
        assert result.solution.get("intercept_standard_error") == (
            pytest.approx(errors[4]) if intercept else None
        )
        assert result.deviance == pytest.approx(deviance)
        if not intercept:
            null = weights @ DEVIANCES[case.loss](y, FAMILIES[case.loss](case.offset)[0])
        assert result.null_deviance == pytest.approx(null)


def test_proportions_are_their_trials_taken_together():
    x, successes, trials = np.array([[0.0], [1], [2], [3]]), np.array([0, 2, 3, 7]), np.array([5, 6, 4, 7])
    grouped = optserve.solve(x, successes / trials, weights=trials, loss="logistic", l2=0.01, tolerance=1e-12)
    weights = np.append(successes, trials - successes)
    single = optserve.solve(
        np.vstack([x, x]), [1] * 4 + [0] * 4, weights=weights, loss="logistic", l2=0.01, tolerance=1e-12
    )
    assert grouped.classes is None
    assert grouped.objective == pytest.approx(single.objective)
    assert_allclose(grouped.coefficients, single.coefficients, rtol=1e-5)
    exact = optserve.solve(x[:2], [0.2, 0.6], weights=[5, 5], loss="logistic", tolerance=1e-10)
    assert (exact.outcome, exact.intercept) == ("optimal", pytest.approx(special.logit(0.2)))
    assert optserve.solve(x, [0, 0, 0.5, 1], loss="logistic").outcome == "unbounded"
    labelled = optserve.solve(x, [0.2, 0.6, 0.2, 0.6], loss="logistic")
    assert (labelled.classes, "taken as labels" in labelled.warnings[0]) == ([0.2, 0.6], True)


def test_aliased_columns_have_no_standard_errors_and_the_others_keep_theirs():
    case = generated(2, 80, 3, "squared")
    X = np.column_stack([case.X, case.X[:, 0] - 2 * case.X[:, 1], np.full(80, 7)])
    result = optserve.solve(X, case.y, loss="squared", names=Names(list("abcde")))
    assert np.isnan(result.standard_errors).tolist() == [True, True, False, True, True]
    assert result.standard_errors[2] == pytest.approx(
        irls(with_ones(case.X), case.y, "squared", np.ones(80), 0)[1][2]
    )
    assert "'a', 'b', 'd', 'e'" in result.warnings[0]


def test_softmax_of_two_classes_has_half_the_logistic_errors():
    case = generated(3, 100, 3, "logistic")
    two, one = (optserve.solve(case.X, case.y, loss=loss, refine=True) for loss in ("softmax", "logistic"))
    assert_allclose(two.standard_errors, [one.standard_errors / 2] * 2, rtol=1e-6)
    assert_allclose(
        two.solution["intercept_standard_error"], one.solution["intercept_standard_error"] / 2, rtol=1e-6
    )
    assert (two.deviance, two.null_deviance) == pytest.approx((one.deviance, one.null_deviance))


def test_costly_standard_errors_must_be_asked_for():
    case = generated(4, 3000, 150, "squared")
    assert case.solve().standard_errors is None
    assert case.solve(standard_errors=True).standard_errors.shape == (150,)
    with pytest.raises(InputError, match="no l2, l1 or bounds"):
        optserve.solve(case.X, case.y, loss="squared", l2=1, standard_errors=True)


def thin_levels():
    rng = np.random.default_rng(5)
    level, x = np.append(rng.integers(5, size=30_000), [5, 5, 6]), rng.normal(size=30_003)
    y = np.append(rng.poisson(np.exp(level / 5 + x / 3 - 2))[:-3], [0, 9, 1])
    return level, x, y, np.column_stack([x, np.eye(7)[level, 1:]])


def test_thin_levels_are_right_by_default():
    level, x, y, X = thin_levels()
    best = irls(with_ones(X), y, "poisson", np.ones(len(y)), 0)[0][:-1]
    table = optserve.fit({"x": x, "k": level, "y": y}, target="y", categorical=["k"], loss="poisson")
    for result in (table, optserve.solve(sparse.csr_array(X), y, loss="poisson")):
        assert_allclose(result.coefficients, best, atol=1e-6)
        assert result.metrics[result.best_iteration].objective == result.objective
        assert result.gap <= 1e-6


@pytest.mark.parametrize("penalty", [{"l1": 1e-5}, {"l2": 1e-5}, {"upper": 3}])
def test_refining_keeps_to_penalties_and_bounds(penalty):
    _, _, y, X = thin_levels()
    X, fields = sparse.csr_array(X), {"loss": "poisson", **penalty}
    best = optserve.solve(X, y, **fields, tolerance=1e-13, refine=True)
    assert_allclose(optserve.solve(X, y, **fields, refine=True).coefficients, best.coefficients, atol=1e-6)


def test_a_frame_is_fitted_predicted_and_started_from_by_name():
    rng = np.random.default_rng(6)
    frame = pd.DataFrame({"id": range(60), "x": rng.normal(size=60), "k": rng.choice(list("abc"), 60)})
    frame["y"] = frame.x + (frame.k == "b") + rng.normal(size=60)
    first = optserve.fit(frame, target="y", loss="squared")
    table = pd.DataFrame(first.table())
    assert list(table.feature) == ["(intercept)", "x", "k=b", "k=c"]
    assert list(table.coefficient) == [first.intercept, *first.coefficients]
    assert (table.standard_error > 0).all()
    assert "left out as ids" in first.warnings[0]
    assert ((first.predict(frame).predictions - frame.y) ** 2).sum() == pytest.approx(first.deviance)

    again = optserve.fit(frame, formula="y ~ k + I(x^2) + x", loss="squared", start=first, max_iterations=0)
    assert_allclose(again.coefficients, [*first.coefficients[1:], 0, first.coefficients[0]])
    assert "lacks 1 of the features" in again.warnings[-1]
    spared = optserve.fit(
        frame, formula="y ~ 0 + k + x", loss="squared", l1=9, penalty_factors={"k": 0, "k=c": 1}
    )
    assert (spared.coefficients != 0).tolist() == [True, True, False, False]
