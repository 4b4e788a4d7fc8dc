"""The full-gradient methods keep to their published rates and costs, on counters."""

from functools import cache

import numpy as np
import pytest

import optserve

ROWS, COLUMNS = 300, 100
BATCH_METHODS = ["gd", "agd", "ista", "fista", "flag", "flare"]


@cache
def decaying(kind):
    """Least squares on columns of size 1 / j: the data, its keywords, its optimum and its smoothness."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((ROWS, COLUMNS)) / np.arange(1, COLUMNS + 1)
    y = X @ rng.standard_normal(COLUMNS) + 0.01 * rng.standard_normal(ROWS)
    if kind == "rotated":
        X = X @ np.linalg.qr(rng.standard_normal((COLUMNS, COLUMNS)))[0]
    penalty = {"lower": -1, "upper": 1} if kind == "box" else {"l1": 1e-4 * abs(X.T @ y).max() / ROWS}
    problem = {"X": X, "y": y, "loss": "squared", "intercept": False, **penalty}
    best = optserve.solve(**problem, method="fista", tolerance=1e-11)
    assert best.outcome == "optimal"
    return problem, best, np.linalg.norm(X, 2) ** 2 / ROWS


def excesses(result, best):
    return np.array([metric.objective for metric in result.metrics]) - best.objective


def work_to(share, kind, method, **settings):
    """Iterations and prox calls until this share of the first excess is left."""
    problem, best, lipschitz = decaying(kind)
    seen = []

    def reached():
        return seen[-1].objective - best.objective <= share * (seen[0].objective - best.objective)

    optserve.solve(
        **problem,
        method=method,
        step_size=1 / lipschitz,
        tolerance=0,
        observer=lambda progress: seen.append(progress.metric),
        cancelled=reached,
        **settings,
    )
    assert reached()
    return seen[-1].iteration, seen[-1]["prox_calls"]


# Iterations and prox calls to a relative gap of 1e-6, for FISTA, restarted FISTA, FLAG and FLARE.
TABLE = {
    "lasso": [(785, 785), (554, 554), (147, 1553), (572, 588)],
    "box": [(597, 597), (955, 955), (302, 1503), (331, 336)],
    "rotated": [(1046, 1046), (696, 696), (394, 4576), (836, 843)],
}


@pytest.mark.parametrize("kind", TABLE)
def test_fista_flag_and_flare_take_the_expected_prox_calls(kind):
    found = fista, _, flag, flare = [
        work_to(1e-6, kind, "fista", restart=False),
        work_to(1e-6, kind, "fista"),
        work_to(1e-6, kind, "flag"),
        work_to(1e-6, kind, "flare", restart=False),
    ]
    assert (abs(np.log2(np.divide(found, TABLE[kind]))) <= 1).all()
    assert flag[0] < min(fista[0], flare[0])
    assert 4 <= flag[1] / flag[0] <= 12
    assert flare[1] / flare[0] <= 1.1


def test_restarting_brings_flare_level_with_fista():
    restarted = work_to(1e-9, "lasso", "flare")[1]
    assert restarted <= 2 * work_to(1e-9, "lasso", "fista")[1]
    assert 1.5 * restarted <= work_to(1e-9, "lasso", "flare", restart=False)[1]


@pytest.mark.parametrize(("method", "kind"), [("ista", "lasso"), ("gd", "box")])
def test_unaccelerated_steps_fall_steadily_within_their_rate(method, kind):
    problem, best, lipschitz = decaying(kind)
    result = optserve.solve(**problem, method=method, step_size=1 / lipschitz, max_iterations=300)
    excess = excesses(result, best)
    assert (np.diff(excess) < 0).all()
    assert (excess[1:] <= lipschitz * (best.coefficients @ best.coefficients) / (2 * np.arange(1, 301))).all()
    assert (result.counters["prox_calls"], result.counters["passes"]) == (300, 302)


@pytest.mark.parametrize(("method", "kind"), [("fista", "lasso"), ("agd", "box")])
def test_accelerated_steps_keep_to_their_rate_at_one_pass_on_a_quadratic(method, kind):
    problem, best, lipschitz = decaying(kind)
    options = {"step_size": 1 / lipschitz, "restart": False, "max_iterations": 300}
    result = optserve.solve(**problem, method=method, **options)
    bound = 2 * lipschitz * (best.coefficients @ best.coefficients) / np.arange(1, 302) ** 2
    assert (excesses(result, best) <= bound).all()
    assert result.counters["passes"] == 302


@pytest.mark.parametrize("kind", ["lasso", "box"])
def test_flag_keeps_to_its_bound_at_every_step(kind):
    problem, best, lipschitz = decaying(kind)
    states = []
    optserve.solve(
        **problem,
        method="flag",
        step_size=1 / lipschitz,
        max_iterations=100,
        observer=lambda progress: states.append(progress.checkpoint.state),
    )
    reach = np.maximum.accumulate([abs(state.mirror - best.coefficients).max() ** 2 for state in states])
    for squared_distance, state in zip(reach, states[1:], strict=False):
        bound = lipschitz * squared_distance * np.sqrt(state.squares).sum() / (2 * state.weight)
        assert state.iterate.objective - best.objective <= bound


@pytest.mark.parametrize("method", BATCH_METHODS)
def test_backtracking_recovers_from_overflow(method):
    x, y = np.array([[500.0], [1000], [2000], [3000], [4000]]), [3, 8, 40, 260, 1500]
    result = optserve.solve(x, y, loss="poisson", method=method, tolerance=1e-10)
    assert result.outcome == "optimal"
    assert result.coefficients == pytest.approx([0.001772853], rel=1e-4)


@pytest.mark.parametrize("step_size", [1e3, 1e90, 1e300])
@pytest.mark.parametrize("method", BATCH_METHODS)
def test_a_huge_step_diverges(method, step_size):
    X, y = np.arange(1.0, 5)[:, None], [2, 3, 5, 9]
    result = optserve.solve(X, y, loss="squared", method=method, step_size=step_size)
    assert result.outcome == "diverged"
    assert np.isfinite([result.objective, *result.coefficients]).all()


@pytest.mark.parametrize("method", BATCH_METHODS)
def test_steps_lengthen_after_a_start_where_the_curvature_is_huge(method):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((300, 5))
    y = rng.poisson(np.exp(X[:, 0] / 2))
    result = optserve.solve(X, y, loss="poisson", method=method, start=np.full(5, 3.0), max_iterations=300)
    assert result.outcome == "optimal"
