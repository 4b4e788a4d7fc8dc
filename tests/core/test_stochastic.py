"""The stochastic gradient methods are the published updates, and their defaults need no tuning."""

from functools import cache

import numpy as np
import pytest
from scipy import sparse, special

import optserve
from optserve import Checkpoint
from optserve.methods.parts.row_order import visits

SGD_FAMILY = ["sgd", "momentum", "adagrad", "rmsprop", "adam"]
REDUCED = ["svrg", "saga"]
ORDERS = ["with-replacement", "shuffled-once", "reshuffled"]


def logistic(X, truth, rng, **more):
    return {"X": X, "y": rng.random(X.shape[0]) < special.expit(X @ truth), "loss": "logistic", **more}


@cache
def solved(name):
    """A problem's keywords, and its least objective."""
    rng = np.random.default_rng(0)
    X, truth = rng.standard_normal((2000, 20)), rng.standard_normal(20)
    if name == "gaussian":
        problem = logistic(X, truth, rng, l2=0.01)
    elif name == "units":
        units = np.geomspace(1e-5, 1e5, 20)
        problem = logistic(X, truth / 3, rng) | {"X": (X + 100) * units}
    elif name == "weights":
        weights = np.where(np.arange(2000) % 100, 1, 1000)
        problem = {"X": X, "y": X @ truth + rng.standard_normal(2000), "loss": "squared", "weights": weights}
    elif name == "counts":
        problem = {"X": X, "y": rng.poisson(np.exp(3 + X @ truth / 4)), "loss": "poisson"}
    elif name == "classes":
        y = (X[:300, :3] + rng.gumbel(size=(300, 3))).argmax(axis=1)
        problem = {
            "X": X[:300, :5] * np.geomspace(0.1, 10, 5),
            "y": y,
            "loss": "softmax",
            "l2": 1e-3,
            "l1": 1e-3,
        }
    else:
        X = sparse.random_array((2000, 600), density=0.01, rng=rng).toarray()
        X[:, 0] = rng.standard_normal(2000)
        problem = logistic(X, rng.standard_normal(600), rng, l2=1e-3, l1=2e-4, lower=-0.2)
        X[:, 0] += 50
        problem["X"] = sparse.csr_array(X)
    best = optserve.solve(**problem, method="fista", tolerance=1e-11)
    assert best.outcome == "optimal"
    return problem, best.objective


def run(name, method, **settings):
    """The result, and the share of the first excess over the minimum that it leaves."""
    problem, least = solved(name)
    result = optserve.solve(**problem, method=method, **settings)
    return result, (result.objective - least) / (result.metrics[0].objective - least)


def test_each_order_is_what_it_says():
    passes = {order: [visits(order, 50, 7, np.random.default_rng(k)) for k in (1, 2)] for order in ORDERS}
    distinct = {order: len(set(first)) == 50 for order, (first, _) in passes.items()}
    repeated = {order: (first == second).all() for order, (first, second) in passes.items()}
    assert distinct == {"with-replacement": False, "shuffled-once": True, "reshuffled": True}
    assert repeated == {"with-replacement": False, "shuffled-once": True, "reshuffled": False}


@pytest.mark.parametrize("method", SGD_FAMILY + REDUCED)
def test_the_iterates_are_those_of_the_textbook_update(method):
    rng = np.random.default_rng(0)
    X, y, step, l2 = rng.standard_normal((40, 3)), rng.standard_normal(40), 0.05, 0.1
    seen, schedule = [], {} if method in REDUCED else {"epochs": 3}
    problem = {"loss": "squared", "l2": l2, "lower": -0.1, "intercept": False, "tolerance": 0}
    settings = {"step_size": step, "batch_size": 4, "order": "shuffled-once", **schedule}
    optserve.solve(X, y, **problem, method=method, **settings, max_iterations=3, observer=seen.append)

    order = visits("shuffled-once", 40, seen[0].checkpoint.state.batches.key, rng)
    (w, m, v), earlier = np.zeros((3, 3)), -y
    for t, rows in enumerate([*order.reshape(10, 4)] * 3, start=1):
        if method == "svrg" and t % 10 == 1:
            earlier = X @ w - y
        slopes = X[rows] @ w - y[rows]
        g = X[rows].T @ slopes / 4 + l2 * w
        m = 0.9 * m + 0.1 * g
        keep = {"rmsprop": 0.99, "adam": 0.999}.get(method)
        v = keep * v + (1 - keep) * g * g if keep else v + g * g
        root = np.sqrt(v / (1 - keep**t) if keep else v) + 1e-8
        if method in REDUCED:
            move = g - X[rows].T @ earlier[rows] / 4 + X.T @ earlier / 40
            earlier[rows] = slopes if method == "saga" else earlier[rows]
        else:
            move = {"sgd": g, "momentum": m, "adam": m / (1 - 0.9**t) / root}.get(method, g / root)
            move = move * (1 - (t - 1) / 30)
        w = np.maximum(w - step * move, -0.1)
    assert seen[3].solution()["coefficients"] == pytest.approx(w, rel=1e-9)


@pytest.mark.parametrize(
    ("method", "settings", "expected"),
    [
        ("sgd", {"order": "with-replacement"}, 3e-3),
        ("sgd", {"order": "shuffled-once"}, 1e-5),
        ("sgd", {"order": "reshuffled"}, 1e-4),
        ("momentum", {}, 1e-4),
        ("adagrad", {"step_size": 0.3}, 1e-5),
        ("rmsprop", {"step_size": 0.01}, 1e-5),
        ("adam", {"step_size": 0.01}, 1e-5),
        ("adagrad", {}, 1e-4),
        ("rmsprop", {}, 1e-4),
        ("adam", {}, 1e-4),
    ],
)
def test_thirty_epochs_leave_the_expected_gap(method, settings, expected):
    runs = [run("gaussian", method, **settings, epochs=30, tolerance=0, seed=seed) for seed in range(3)]
    assert expected / 20 <= np.median([left for _, left in runs]) <= 2 * expected
    assert {(result.outcome, result.iterations) for result, _ in runs} == {("stalled", 30)}


def test_one_pass_without_replacement_is_no_worse_than_with_it():
    left = {
        order: [run("gaussian", "sgd", order=order, epochs=1, seed=k)[1] for k in range(5)]
        for order in ORDERS
    }
    assert np.mean(left["reshuffled"]) <= np.mean(left["with-replacement"])


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("method", REDUCED)
def test_variance_reduction_converges_linearly_in_any_order(method, order):
    loose, tight = (run("gaussian", method, order=order, tolerance=t)[0] for t in (1e-5, 1e-10))
    assert loose.outcome == tight.outcome == "optimal"
    assert tight.iterations <= min(3 * loose.iterations, 80)


@pytest.mark.parametrize("method", SGD_FAMILY + REDUCED)
def test_an_iteration_is_one_pass_of_steps(method):
    metrics = run("gaussian", method, tolerance=0, max_iterations=4)[0].metrics
    assert metrics[4]["passes"] - metrics[3]["passes"] == pytest.approx(3 if method == "svrg" else 1)


@pytest.mark.parametrize("name", ["units", "weights", "counts", "wide", "classes"])
@pytest.mark.parametrize("method", SGD_FAMILY + REDUCED)
def test_the_defaults_need_no_tuning_and_end_by_themselves(method, name):
    result, left = run(name, method, tolerance=1e-3 if method in SGD_FAMILY else 1e-6)
    assert result.iterations <= 450
    assert result.outcome == "optimal" or (
        method in SGD_FAMILY and result.outcome == "stalled" and left < 0.01
    )


@pytest.mark.parametrize("method", ["sgd", "adagrad", *REDUCED])
def test_lazy_steps_reach_the_optimum_and_resume_exactly(method):
    seen = []
    result, left = run("wide", method, batch_size=1, tolerance=1e-9, observer=seen.append)
    assert seen[0].checkpoint.state.batches.lazy
    assert left < (1e-8 if method in REDUCED else 0.01)
    assert -0.2 <= result.coefficients.min() < -0.199
    saved = Checkpoint.from_bytes(seen[2].checkpoint.to_bytes())
    resumed, _ = run("wide", method, batch_size=1, tolerance=1e-9, resume=saved)
    assert (resumed.coefficients == result.coefficients).all()


@pytest.mark.parametrize("step_size", [1e90, 1e300])
@pytest.mark.parametrize("name", ["weights", "wide", "classes"])
@pytest.mark.parametrize("method", SGD_FAMILY + REDUCED)
def test_a_huge_step_diverges(method, name, step_size):
    result, _ = run(name, method, step_size=step_size)
    assert result.outcome == "diverged"
    assert np.isfinite(result.coefficients).all()


def test_a_long_pass_stops_when_it_is_cancelled():
    rng = np.random.default_rng(0)
    X = sparse.random_array((20_000, 50_000), density=1e-4, rng=rng)
    answers = iter([False])
    options = {"method": "adam", "batch_size": 1, "cancelled": lambda: next(answers, True)}
    result = optserve.solve(X, rng.standard_normal(20_000), loss="squared", l2=1e-3, **options)
    assert result.outcome == "cancelled"
    assert result.metrics[1]["passes"] - result.metrics[0]["passes"] < 0.1


def test_saga_refuses_a_table_that_would_not_fit():
    X = sparse.eye_array(3000, 100_000)
    with pytest.raises(optserve.InputError, match="batch_size must be"):
        optserve.solve(X, np.arange(3000) % 3, loss="softmax", method="saga", batch_size=1)
