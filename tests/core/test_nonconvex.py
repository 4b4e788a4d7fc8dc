"""Trust region and cubic regularisation, and what `stationary` promises."""

import json

import numpy as np
import pytest
from scipy import sparse, special

import optserve
from optserve import catalog, spectrum
from optserve.methods.parts.local_model import Restraint, minimiser
from optserve.spec import Traits

SECOND_ORDER = [
    (method, {name: size})
    for method, name in (("trust-region", "initial_radius"), ("arc", "initial_sigma"))
    for size in (1e-3, 1.0, 1e3)
]


def saddle(start, **options):
    return optserve.solve(
        lambda x: x[0] ** 2 / 2 - x[1] ** 2 / 2 + x[1] ** 4 / 4,
        gradient=lambda x: np.array([x[0], x[1] ** 3 - x[1]]),
        start=start,
        **options,
    )


def sigmoid_data(rows, columns, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((rows, columns))
    return X, 1.0 * (rng.random(rows) < special.expit(X @ rng.standard_normal(columns) / 2))


def sigmoid_figures(X, y, result, l2=0.0):
    """The objective, the gradient's norm and the least curvature, from the formulas."""
    A, w = np.column_stack([X, np.ones(len(X))]), np.append(result.coefficients, 0.0)
    s = special.expit(X @ result.coefficients + result.intercept)
    gradient = A.T @ (2 * (s - y) * s * (1 - s)) / len(X) + l2 * w
    bends = 2 * (s**2 * (1 - s) ** 2 + (s - y) * s * (1 - s) * (1 - 2 * s))
    hessian = A.T * bends @ A / len(X) + np.diag([l2] * X.shape[1] + [0])
    return np.mean((y - s) ** 2) + l2 / 2 * w @ w, np.linalg.norm(gradient), np.linalg.eigvalsh(hessian)[0]


@pytest.mark.parametrize("restraint", [Restraint(radius=2.0), Restraint(give=1 / 0.5)])
def test_the_hard_case(restraint):
    step = minimiser(np.array([-1.0, 1.0]), np.array([0.0, 1.0]), restraint)
    assert (abs(step[0]), step[1]) == pytest.approx((1.936492, -0.5), abs=1e-6)


@pytest.mark.parametrize("cubic", [False, True])
def test_the_small_problem_meets_the_conditions_of_a_global_minimum(cubic):
    rng = np.random.default_rng(0)
    for _ in range(300):
        values = np.sort(rng.standard_normal(5) + 2 * rng.integers(2)) * 10.0 ** rng.integers(-6, 6)
        slopes = rng.standard_normal(5) * 10.0 ** rng.integers(-20, 3, 5)
        reach = 10.0 ** rng.integers(-4, 5)
        w = minimiser(values, slopes, Restraint(give=reach) if cubic else Restraint(radius=reach))
        length = np.linalg.norm(w)
        shift = length / reach if cubic else -w @ (slopes + values * w) / length**2
        size = abs(values).max() + shift
        assert np.linalg.norm((values + shift) * w + slopes) <= 1e-8 * size * length
        assert min(shift, shift + values[0]) >= -1e-8 * size
        assert cubic or length == pytest.approx(reach) or (length < reach and shift <= 1e-8 * size)


@pytest.mark.parametrize("start", [(0, 0), (1, 0)])
@pytest.mark.parametrize(("method", "settings"), [*SECOND_ORDER, ("auto", {})])
def test_second_order_methods_leave_a_saddle(method, settings, start):
    result = saddle(start, method=method, **settings)
    assert (result.outcome, result.converged) == ("stationary", True)
    assert (result.objective, result.least_curvature) == pytest.approx((-0.25, 1.0))
    assert result.iterations < (10 if 1.0 in settings.values() else 25)


@pytest.mark.parametrize("start", [(0, 0), (1, 0)])
@pytest.mark.parametrize("method", ["gd", "agd", "fista", "lbfgs"])
def test_gradient_methods_stay_at_a_saddle_and_say_so(method, start):
    result = saddle(start, method=method)
    assert (result.outcome, result.converged) == ("stalled", False)
    assert (result.objective, result.least_curvature) == pytest.approx((0.0, -1.0), abs=1e-9)
    assert "saddle" in result.message


def test_sigmoid_least_squares_has_one_answer_whatever_the_first_radius():
    X, y = sigmoid_data(5000, 20)
    results = [optserve.solve(X, y, loss="sigmoid_squared", method=m, **given) for m, given in SECOND_ORDER]
    for result in results:
        assert result.outcome == "stationary"
        assert result.objective == pytest.approx(results[0].objective, rel=1e-6)
        assert result.iterations <= 40
        # Products with a sampled Hessian read only part of the data.
        assert result.counters["passes"] < result.iterations + result.counters["hessian_products"] / 2


@pytest.mark.parametrize(("method", "settings"), SECOND_ORDER)
def test_a_small_network_leaves_the_saddle_at_zero(method, settings):
    X = np.random.default_rng(0).standard_normal((200, 2))
    y = np.sin(2 * X[:, 0]) + X[:, 1] / 2
    zero = {"weights": [np.zeros((2, 4)), np.zeros((4, 1))], "biases": [np.zeros(4), np.zeros(1)]}
    problem = {"kind": "mlp", "task": "regressor", "hidden": [4], "l2": 1e-4, "start": zero}
    stuck = optserve.solve(X, y - y.mean(), **problem, method="gd")
    result = optserve.solve(X, y - y.mean(), **problem, method=method, **settings)
    assert (stuck.outcome, result.outcome) == ("stalled", "stationary")
    assert stuck.objective == pytest.approx(y.var() / 2)
    assert result.objective < 0.003
    assert result.iterations < 160


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("max_iterations", [0, 1, None])
def test_the_figures_are_those_of_the_returned_solution_in_the_users_variables(max_iterations, storage):
    X, y = sigmoid_data(400, 4)
    X = np.where(X > 0, X + 3, 0)
    start = None if max_iterations is None else [1, -1, 1, -1]
    result = optserve.solve(
        storage(X), y, loss="sigmoid_squared", l2=1e-3, start=start, max_iterations=max_iterations
    )
    figures = result.objective, result.gradient_norm, result.least_curvature
    assert figures == pytest.approx(sigmoid_figures(X, y, result, 1e-3), rel=1e-6, abs=1e-13)
    assert result.outcome == ("stationary" if max_iterations is None else "iteration_limit")
    assert {(item.lower_bound, item.gap) for item in (result, *result.metrics)} == {(None, None)}
    assert json.loads(json.dumps(result.summary(), allow_nan=False))["gap"] is None


def test_lanczos_agrees_with_the_dense_eigensolver_on_a_linear_model(monkeypatch):
    X, y = sigmoid_data(400, 12)
    monkeypatch.setattr(spectrum, "MOST_DENSE", 0)
    result = optserve.solve(X + 1, y, loss="sigmoid_squared", start=np.ones(12), max_iterations=0)
    assert result.least_curvature == pytest.approx(sigmoid_figures(X + 1, y, result)[2])


@pytest.mark.parametrize("least", [-2e-3, 0.0])
def test_lanczos_goes_on_until_it_can_tell_a_faint_saddle_from_a_minimum(least):
    values = np.append(least, np.linspace(0, 100, 3000))
    for seed in range(5):
        found = spectrum.least_by_lanczos(values.__mul__, 3001, -1e-3, np.random.default_rng(seed), bool)
        vector = found.vector()
        assert found.decided
        assert (found.value < -1e-3) == (least < 0)
        assert vector @ (values * vector) == pytest.approx(found.value, abs=1e-6)


def test_units_do_not_change_the_answer():
    X, y = sigmoid_data(300, 2)
    plain, scaled = (optserve.solve(X * units, y, loss="sigmoid_squared") for units in (1, [1e3, 1e-7]))
    assert scaled.outcome == "stationary"
    assert scaled.objective == pytest.approx(plain.objective, rel=1e-6)


def test_separable_classes_have_no_minimum():
    result = optserve.solve([[1], [2], [3], [4]], [0, 0, 1, 1], loss="sigmoid_squared")
    assert result.outcome == "unbounded"


@pytest.mark.parametrize("penalty", [{"l1": 0.01}, {"lower": 0}])
def test_with_l1_or_bounds_the_tests_are_on_the_free_variables(penalty):
    result = optserve.solve(*sigmoid_data(500, 10), loss="sigmoid_squared", **penalty)
    assert result.outcome == "stationary"
    assert 0 < np.count_nonzero(result.coefficients) < 10


@pytest.mark.parametrize("bounds", [{"lower": -3}, {"l1": 1e-9}])
def test_auto_leaves_a_saddle_with_l1_or_bounds_too(bounds):
    result = saddle([1, 0.0], **bounds)
    assert result.outcome == "stationary"
    # At zero, the kink of l1 makes a true local minimum of the saddle.
    assert result.objective == pytest.approx(0.0 if "l1" in bounds else -0.25, abs=1e-8)


def test_every_method_that_takes_the_sigmoid_loss_descends_and_tells_the_truth():
    X, y = sigmoid_data(200, 3)
    traits: Traits = catalog.model("linear", {"loss": "sigmoid_squared"}).traits(
        optserve.spec.Shape(200, 3, 600)
    )
    best = optserve.solve(X, y, loss="sigmoid_squared").objective
    for name, method in catalog.methods().items():
        if not method().refusal(traits):
            result = optserve.solve(X, y, loss="sigmoid_squared", method=name, max_iterations=60)
            assert result.objective == pytest.approx(best, rel=1e-5 if result.converged else 0.05), name
            assert result.converged == (sigmoid_figures(X, y, result)[1] <= 1e-5), name


def test_auto_gives_the_true_cause_of_a_change_of_method():
    result = saddle([0, 0])
    assert result.method == "trust-region"
    assert result.reason.endswith("the line search found no lower objective, so trust-region took over")


def test_a_column_of_timestamps_does_not_make_a_minimum_look_like_a_saddle():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((400, 6))
    y = X[:, 0] > rng.logistic(size=400)
    X[:, -1] = 1.7e9 + 1e8 * X[:, -1]
    result = optserve.solve(X, y, loss="sigmoid_squared", l2=1e-3)
    assert result.outcome == "stationary"
    assert 0 < result.least_curvature < 0.01


@pytest.mark.parametrize("least", [-0.01, 0.01])
def test_the_least_eigenvalue_keeps_its_digits_beside_a_huge_one(least):
    rng = np.random.default_rng(0)
    basis = np.linalg.qr(rng.standard_normal((5, 5)))[0]
    rest, link = basis * [least, 1, 2, 3, 4] @ basis.T, rng.standard_normal((5, 1))
    matrix = np.block([[rest + link @ link.T, 1e10 * link], [1e10 * link.T, 1e20]])
    assert spectrum.least_dense(matrix).value == pytest.approx(least, rel=1e-6)
