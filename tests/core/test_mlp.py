"""The multilayer perceptron: its derivatives, its inputs, and every method that takes it."""

import json
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special

import optserve
from optserve import Checkpoint, InputError, catalog
from optserve.matrices import as_matrix
from optserve.models.mlp import MlpModel
from optserve.problems.mlp import outputs
from optserve.spec import Shape

RNG = np.random.default_rng(0)
X = RNG.standard_normal((300, 6)) * (RNG.random((300, 6)) < 0.5)
VALUES = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + 0.1 * RNG.standard_normal(300)
TARGETS = {
    "classifier": np.array(["low", "mid", "top"])[np.digitize(VALUES, [-0.3, 0.3])],
    "regressor": VALUES,
    "autoencoder": None,
}
WEIGHTS = RNG.integers(3, size=300)
FUNCTIONS = {
    "tanh": np.tanh,
    "sigmoid": special.expit,
    "softplus": lambda z: np.logaddexp(0, z),
    "relu": lambda z: np.maximum(z, 0),
}
TRAITS = MlpModel(l2=1e-3).traits(Shape(300, 6, 900, 3))
METHODS = [name for name, method in catalog.methods().items() if not method().refusal(TRAITS)]


def solve(task="classifier", data=X, **options):
    return optserve.solve(
        data, TARGETS[task], kind="mlp", task=task, **{"hidden": [4], "l2": 1e-3, **options}
    )


def objective(solution, l2, weights=None):
    z = X @ solution["weights"][0] + solution["biases"][0]
    for layer, bias in zip(solution["weights"][1:], solution["biases"][1:], strict=True):
        z = FUNCTIONS[solution["activation"]](z) @ layer + bias
    if solution["task"] == "classifier":
        losses = special.logsumexp(z, axis=1) - z[TARGETS["classifier"][:, None] == solution["classes"]]
    else:
        losses = ((z - (VALUES[:, None] if solution["task"] == "regressor" else X)) ** 2).sum(axis=1) / 2
    return np.average(losses, weights=weights) + l2 / 2 * sum(
        np.sum(np.square(w)) for w in solution["weights"]
    )


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("activation", FUNCTIONS)
@pytest.mark.parametrize("task", TARGETS)
def test_derivatives_match_differences_of_an_independent_objective(task, activation, storage):
    model, rng = MlpModel(task, (5, 3), activation, 0.01), np.random.default_rng(1)
    problem = model.problem(as_matrix(storage(X)), TARGETS[task], weights=WEIGHTS)
    problem.block = 64
    x, move = rng.standard_normal((2, problem.size))
    point, ahead, behind = (problem.evaluate(x + step * move) for step in (0, 1e-7, -1e-7))
    assert point.objective == pytest.approx(objective(problem.solution(x), 0.01, WEIGHTS), rel=1e-12)
    assert point.gradient @ move == pytest.approx((ahead.objective - behind.objective) / 2e-7, rel=1e-5)
    curvature = problem.curvature(point, np.inf, "uniform", rng)
    for _ in range(2):  # The second product reuses the first one's pass.
        assert_allclose(
            problem.hessian_product(curvature, move), (ahead.gradient - behind.gradient) / 2e-7, atol=1e-5
        )
    halves = np.arange(problem.rows // 2 * 2, dtype=np.uint32).reshape(2, -1)
    whole = problem.batch_gradient(x, np.arange(problem.rows, dtype=np.uint32))
    assert_allclose(whole, point.gradient, atol=1e-12)
    assert_allclose(
        sum(problem.batch_gradient(x, half) for half in halves) / 2,
        problem.batch_gradient(x, halves.ravel()),
        atol=1e-12,
    )


def test_sampled_hessians_are_unbiased():
    problem, rng = (
        MlpModel(hidden=(3,)).problem(as_matrix(X), TARGETS["classifier"], weights=WEIGHTS),
        RNG.spawn(1)[0],
    )
    point, move = problem.evaluate(problem.start()), np.ones(problem.size)
    exact, *sampled = (
        problem.hessian_product(problem.curvature(point, rows, "uniform", rng), move)
        for rows in [np.inf] + [50] * 300
    )
    assert np.linalg.norm(np.mean(sampled, axis=0) - exact) < 0.05 * np.linalg.norm(exact)


@pytest.mark.parametrize("l2", [0, 1e-3])
@pytest.mark.parametrize("task", TARGETS)
def test_auto_ends_stationary_with_a_solution_that_survives_json(task, l2):
    result = solve(task, l2=l2)
    assert result.outcome == "stationary"
    assert result.gradient_norm <= 1e-5
    assert result.least_curvature >= -1e-3
    solution = json.loads(json.dumps(result.solution, default=np.ndarray.tolist, allow_nan=False))
    assert objective(solution, l2) == pytest.approx(result.objective, rel=1e-10)
    again = solve(task, l2=l2, start=solution)
    assert (again.outcome, again.iterations) == ("stationary", 0)


def test_outputs_are_probabilities_in_the_order_of_the_classes():
    result = solve(l2=0, max_iterations=30)
    own = outputs(result.solution, sparse.csr_array(X))[TARGETS["classifier"][:, None] == result.classes]
    assert -np.log(own).mean() == pytest.approx(result.objective)


@pytest.mark.parametrize("method", METHODS)
def test_every_method_descends_agrees_on_sparse_rows_and_resumes_exactly(method):
    saved, options = [], {"method": method, "max_iterations": 6, "seed": 2}
    straight = solve(observer=lambda progress: saved.append(progress.checkpoint.to_bytes()), **options)
    resumed = solve(resume=Checkpoint.from_bytes(saved[3]), **options)
    assert straight.objective < 0.95 * straight.metrics[0].objective
    assert straight.objective == pytest.approx(objective(straight.solution, 1e-3), rel=1e-12)
    assert_array_equal(resumed.solution["weights"][0], straight.solution["weights"][0])
    assert resumed.counters == straight.counters
    assert solve(data=sparse.csr_array(X), **options).objective == pytest.approx(straight.objective, rel=1e-6)


def test_the_seed_chooses_the_start():
    first, again, other = (solve(seed=seed, max_iterations=0).objective for seed in (1, 1, 2))
    assert first == again != other


def test_weights_are_repeated_rows():
    start, rows = solve(max_iterations=0), np.repeat(np.arange(300), WEIGHTS)
    options = {"start": start, "method": "lbfgs", "standardize": False, "max_iterations": 5}
    repeated = optserve.solve(
        X[rows], TARGETS["classifier"][rows], kind="mlp", hidden=[4], l2=1e-3, **options
    )
    assert solve(weights=WEIGHTS, **options).objective == pytest.approx(repeated.objective, rel=1e-9)


def test_kronecker_factors_make_up_for_correlated_columns_far_from_zero():
    mixed = X @ np.geomspace(1, 1e-2, 36).reshape(6, 6) ** 0.5 + 0.2 * X + 50
    plain = solve(data=mixed, method="lbfgs", max_iterations=200)
    assert solve(data=mixed, max_iterations=40).objective < plain.objective


def test_many_rows_take_little_memory_and_agree_between_thread_counts():
    rng = np.random.default_rng(0)
    data = rng.standard_normal((40_000, 5))
    options = {"kind": "mlp", "hidden": [100], "max_iterations": 2}
    alone = optserve.solve(data, data[:, 0] * data[:, 1] > 0, threads=1, **options)
    tracemalloc.start()
    shared = optserve.solve(data, data[:, 0] * data[:, 1] > 0, threads=2, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40_000 * 100 * 8 / 3
    assert shared.objective == pytest.approx(alone.objective, rel=1e-6)
    assert alone.objective < 0.7 * alone.metrics[0].objective


@pytest.mark.parametrize(
    ("options", "field"),
    [
        ({"hidden": []}, "hidden"),
        ({"hidden": [0]}, "hidden"),
        ({"hidden": [60_000, 60_000]}, "hidden"),
        ({"activation": "gelu"}, "activation"),
        ({"l1": 0.1}, "l1"),
        ({"offset": VALUES}, "offset"),
        ({"start": np.zeros(43)}, "start"),
        ({"start": {"weights": [np.zeros((6, 5)), np.zeros((5, 3))], "biases": [0, 0]}}, "start"),
        ({"data": np.where(X > 2, np.nan, X)}, "X"),
        ({"method": "sdca"}, "method"),
    ],
)
def test_bad_input_names_its_field(options, field):
    with pytest.raises(InputError) as refusal:
        solve(**options)
    assert refusal.value.field == field


@pytest.mark.parametrize("activation", ["tanh", "sigmoid"])
def test_steps_do_not_saturate_a_small_network_before_it_has_learnt_xor(activation):
    options = {"kind": "mlp", "hidden": [4], "activation": activation}
    results = [
        optserve.solve([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0], seed=s, **options) for s in range(10)
    ]
    assert sum(result.objective < 0.01 for result in results) >= 9


def test_a_target_in_tiny_units_is_still_fitted():
    result = optserve.solve(X, VALUES * 1e-6, kind="mlp", task="regressor", hidden=[4], max_iterations=50)
    assert result.objective < 0.3 * result.metrics[0].objective
