"""Faults that users of other solvers have met, for every method that takes the problem.

A method may stop early and say so, but may never say `optimal` with another answer. `auto` must reach it.
"""

import math

import numpy as np
import pytest

import optserve
from tests.core.oracle import FOR_SHARDS, METHODS, ROUGH, Case, on_devices

METHODS = [method for method in METHODS if method not in FOR_SHARDS]
K = np.arange(1.0, 9)
V = np.array([3.0, 1, 4, 1, 2, 6, 2, 5])
A = [0, 0, 1, 0, 1, 0, 1, 1]
X4 = np.arange(1.0, 5)
B = [2, 3, 5, 9]
UNITS = np.column_stack([1e5 * K, 1e-4 * V])
REPEATED = np.column_stack([X4, X4, np.full(4, 7)])
FIVE_ROWS = [(1, 0), (0, 2), (3, 0), (0, 1), (2, 2)]
ELASTIC = {"loss": "squared", "l1": 0.1, "l2": 0.5}
CLAIMS, EXPOSURE = np.array([1, 5, 4, 5]), np.array([10, 30, 5, 15])
COUNTS = np.array([3, 1, 2, 1, 0])

# Each row: the problem, and the right objective, coefficients and intercept (None where not stated).
# fmt: off
TRAPS = {
    "mixed units": (Case(UNITS, A, "logistic"), 0.5225092, [6.519926e-6, -1527.140], -2.490611),
    "mixed units reversed": (
        Case(UNITS[::-1], A[::-1], "logistic"), 0.5225092, [6.519926e-6, -1527.140], -2.490611),
    "plain units": (Case(np.column_stack([K, V]), A, "logistic"), 0.5225092, [0.6519926, -0.1527140], None),
    "large mean": (Case(500 + K / 1000, A, "logistic"), 0.5280988, [594.0844], -297044.9),
    "timestamps": (Case(1.8e9 + K, A, "logistic"), 0.5280988, [0.5940844], None),
    "only l2": (Case(X4, B, "squared", l2=0.5), 1.232143, [1.642857], None),
    "only l1": (Case(X4, B, "squared", l1=0.5), 1.3375, [1.9], None),
    "no penalty": (Case(X4, B, "squared"), 0.2875, [2.3], -1),
    "target far from zero": (Case(X4, np.add(B, 1e9), "squared"), 0.2875, [2.3], 1e9 - 1),
    "repeated columns": (Case(REPEATED, B, "squared"), 0.2875, None, None),
    "repeated columns, l2": (
        Case(REPEATED, B, "squared", l2=0.5), 0.8385417, [0.9583333, 0.9583333, 0], None),
    "heavy rows": (
        Case(K, A, "logistic", l2=0.1, weights=np.array([1, 1, 1000, 1, 1, 1000, 1, 1])),
        0.2222286, [-1.454383], 6.544723),
    "free intercept": (Case(K, [1, 1, 0, 1, 1, 1, 0, 1], "logistic", l2=1e9), 0.5623351, [0], math.log(3)),
    "sparse intercept": (
        Case(FIVE_ROWS, [101, 104, 102, 103, 106], "squared", l2=0.1),
        0.2589255, [0.4540728, 1.757366], 100.8977),
    "weights": (Case([*X4, 50], [*B, -80], weights=COUNTS, **ELASTIC), 1.127143, [1.4], 1),
    "large weights": (Case([*X4, 50], [*B, -80], weights=1000 * COUNTS, **ELASTIC), 1.127143, [1.4], 1),
    "repeated rows": (Case(X4.repeat(COUNTS[:4]), np.repeat(B, COUNTS[:4]), **ELASTIC), 1.127143, [1.4], 1),
    "counts that overflow": (
        Case([500, 1000, 2000, 3000, 4000], [3, 8, 40, 260, 1500], "poisson"),
        -2154.378, [0.001772853], None),
    "exposure as offset": (
        Case([0, 0, 1, 1], CLAIMS, "poisson", offset=np.log(EXPOSURE)), -1.429321, [1.098612], -1.897120),
    "exposure as weight": (
        Case([0, 0, 1, 1], CLAIMS / EXPOSURE, "poisson", weights=EXPOSURE), 0.5594882, [1.098612], -1.897120),
    "separable, hinge": (Case(X4, [0, 0, 1, 1], "hinge"), 0, None, None),
    "separable, l2": (Case(X4, [0, 0, 1, 1], "logistic", l2=0.01), 0.1434074, [3.695611], None),
}
# fmt: on
PAIRS = [(name, method) for name, (case, *_) in TRAPS.items() for method in METHODS if case.accepts(method)]
STORAGES = pytest.mark.parametrize("storage", ["dense", "sparse"])
UNPENALISED = [method for method in METHODS if Case(K, A, "logistic").accepts(method)]
WITH_L1 = [method for method in METHODS if Case(X4, B, "squared", l1=1).accepts(method)]


@STORAGES
@pytest.mark.parametrize(("name", "method", "device"), on_devices(PAIRS))
def test_optimal_means_the_right_answer(name, method, storage, device):
    case, objective, coefficients, intercept = TRAPS[name]
    steps = 30 if method in ROUGH else 300
    result = case.solve(method, storage, tolerance=1e-10, max_iterations=steps, device=device)
    if method != "auto" and result.outcome in ("stalled", "iteration_limit"):
        assert result.gap > 1e-10
        return
    assert result.outcome == "optimal"
    assert result.objective == pytest.approx(objective, rel=1e-6)
    assert np.isfinite(result.coefficients).all()
    if coefficients is not None:
        assert result.coefficients == pytest.approx(coefficients, rel=1e-4, abs=1e-9)
    if intercept is not None:
        assert result.intercept == pytest.approx(intercept, rel=1e-4)


@pytest.mark.parametrize("max_iterations", [0, 1])
@pytest.mark.parametrize(("name", "method", "device"), on_devices(PAIRS))
def test_the_status_describes_the_answer_handed_back(name, method, max_iterations, device):
    case, minimum, *_ = TRAPS[name]
    result = case.solve(method, tolerance=1e-10, max_iterations=max_iterations, device=device)
    assert result.objective == pytest.approx(case.objective(result.coefficients, result.intercept), rel=1e-6)
    assert result.lower_bound <= minimum + 1e-6 * abs(minimum)
    proven = result.gap * (result.objective - case.perfect())
    assert proven == pytest.approx(result.objective - result.lower_bound, rel=1e-9, abs=1e-11)
    assert result.converged == (result.gap <= 1e-10)


@pytest.mark.parametrize("method", [m for m in METHODS if Case(X4, B, **ELASTIC).accepts(m)])
def test_a_pass_that_changes_nothing_is_not_convergence(method):
    x = np.array([-2.0, 0, 0, 0, 2])
    case = Case(x, 1.5 * x, "squared", l1=0.2, l2=0.5, intercept=False)
    for seed in range(50):
        result = case.solve(method, seed=seed, tolerance=1e-10, max_iterations=10 if method in ROUGH else 500)
        if method in ROUGH and not result.converged:
            continue
        assert result.outcome == "optimal"
        assert result.coefficients == pytest.approx([1.047619], rel=1e-4)
        assert result.objective == pytest.approx(0.6476190, rel=1e-6)


@pytest.mark.parametrize("weights", [None, np.array([0.1, 0.7, 0.3, 1.9])])
@pytest.mark.parametrize("level", [5.0, 0.0, 0.1])
@pytest.mark.parametrize("method", WITH_L1)
def test_a_constant_target_is_optimal_at_once(method, level, weights):
    result = Case(X4, [level] * 4, "squared", l1=0.1, weights=weights).solve(method, tolerance=1e-10)
    assert (result.outcome, result.iterations, result.objective, result.gap) == ("optimal", 0, 0, 0)
    assert (result.coefficients.tolist(), result.intercept) == ([0], level)


@pytest.mark.parametrize(
    "method", [m for m in METHODS if Case(X4, B, "squared").accepts(m) and m not in ROUGH]
)
def test_an_exact_fit_ends(method):
    X = np.random.default_rng(0).standard_normal((30, 3))
    result = Case(X, X @ [1, -2, 3] + 4, "squared").solve(method, tolerance=1e-10)
    assert result.outcome == "optimal"
    assert result.coefficients == pytest.approx([1, -2, 3], rel=1e-8)


@pytest.mark.parametrize(("tolerance", "storage"), [(1e-3, "sparse"), (1e-10, "dense")])
@pytest.mark.parametrize("x", [[1, 2, 3, 4], [1, 2, 2, 3]])
@pytest.mark.parametrize(("method", "device"), on_devices(UNPENALISED))
def test_separable_classes_are_unbounded(method, x, tolerance, storage, device):
    case = Case(x, [0, 0, 1, 1], "logistic")
    names = optserve.Names(features=["dose"])
    result = case.solve(method, storage, tolerance=tolerance, names=names, max_iterations=600, device=device)
    if method != "auto" and result.outcome in ("iteration_limit", "stalled" if method in ROUGH else None):
        return
    assert (result.outcome, result.converged) == ("unbounded", False)
    assert "'dose'" in result.message
    assert '"l2"' in result.message
    assert result.objective == pytest.approx(case.objective(result.coefficients, result.intercept))


@pytest.mark.parametrize(
    ("y", "weights", "words"),
    [
        ([1] * 8, None, "target column 'sold' has only one class"),
        (A, A, "weights column 'count' is 0 in every row of class 0"),
        (A, [1, 1, -2, 1, 1, 1, 1, 1], r"weights column 'count' is negative \(-2\) in row 2"),
        (A, [0] * 8, "weights column 'count' is 0 in every row"),
    ],
)
def test_one_class_or_unusable_weights_are_refused_by_name(y, weights, words):
    names = optserve.Names(target="sold", weights="count")
    with pytest.raises(optserve.InputError, match=words):
        optserve.solve(K[:, None], y, loss="logistic", weights=weights, names=names)


def test_an_offset_keeps_its_digits_beside_a_target_far_from_zero():
    offset = np.array([0.0003, -0.0004, 0.0001, 0.0002])
    far, near = (
        optserve.solve(X4[:, None], np.add(B, level), offset=offset, loss="squared") for level in (1e13, 0)
    )
    assert far.objective == pytest.approx(near.objective, rel=1e-9)


def test_classes_that_only_nearly_equal_columns_separate_are_never_optimal():
    rng = np.random.default_rng(0)
    common, difference = rng.standard_normal((2, 12))
    for closeness in (1e-5, 1e-7, 1e-8, 1e-9):
        X = np.column_stack([common, common + closeness * difference])
        assert optserve.solve(X, difference > 0, loss="logistic").outcome in ("unbounded", "stalled")
