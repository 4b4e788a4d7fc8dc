"""What the theory says of distributed methods, in rounds."""

import math
from functools import cache

import numpy as np
import pytest

from optserve import spectrum
from tests.core import ranks
from tests.core.oracle import Case, generated


def own_rounds(result):
    """At each iteration: the rounds since the first iterate, less those that only watch or prove."""
    rounds = np.array([metric["rounds"] - metric["certificate_rounds"] for metric in result.metrics])
    return rounds - rounds[0]


def first_within(result, least, gap):
    """The first iteration whose objective is within this gap."""
    return next((metric.iteration for metric in result.metrics if metric.objective - least < gap), math.inf)


def ridge_minimum(X, y, l2):
    w = np.linalg.solve(X.T @ X / len(y) + l2 * np.eye(X.shape[1]), X.T @ y / len(y))
    return np.mean((X @ w - y) ** 2) / 2 + l2 / 2 * w @ w, w


# DANE against ADMM (Shamir, Srebro and Zhang, 2014), on a fifth of their columns and rows.


@cache
def synthetic(rows):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, 100)) * np.arange(1, 101) ** -0.6
    case = Case(X, X.sum(axis=1) + rng.standard_normal(rows), "squared", l2=0.005, intercept=False)
    return case, ridge_minimum(case.X, case.y, case.l2)[0]


def iterations(method, rows, nodes, **options):
    case, least = synthetic(rows)
    options = {"tolerance": 1e-7, "max_iterations": 100, **options}
    return first_within(
        ranks.solve_case(case, ranks.split("random", case.y, nodes), method, **options), least, 5e-7
    )


def test_more_data_means_fewer_steps_for_dane_and_not_for_admm():
    sizes = (2400, 4000, 9600)
    dane = [iterations("dane", rows, 16, line_search=False) for rows in sizes]
    admm = [iterations("admm", rows, 16) for rows in sizes]
    assert dane[0] > dane[1] > dane[2]
    assert max(admm) < 1.1 * min(admm)
    assert min(admm) > 2 * dane[0]  # A step of DANE is two rounds.


def test_whole_steps_diverge_on_small_shards_and_the_line_search_repairs_that():
    assert iterations("dane", 640, 16, line_search=False) == math.inf
    assert iterations("dane", 640, 16) <= 30
    assert iterations("disco", 640, 16) <= 10


def test_on_a_quadratic_giant_is_dane_and_equal_shards_need_one_step():
    case, least = synthetic(640)
    shards = ranks.split("random", case.y, 2)
    dane, giant = (ranks.solve_case(case, shards, method, max_iterations=2) for method in ("dane", "giant"))
    assert dane.coefficients == pytest.approx(giant.coefficients, rel=1e-9)
    assert first_within(ranks.solve_case(case, [np.arange(640)] * 3, "dane"), least, 1e-12) == 1


def test_one_shot_averages_the_local_minimisers_and_owns_up_to_its_bias():
    case, least = synthetic(2400)
    shards = ranks.split("random", case.y, 4)
    result = ranks.solve_case(case, shards, "one-shot")
    average = np.mean([ridge_minimum(case.X[rows], case.y[rows], case.l2)[1] for rows in shards], axis=0)
    assert result.coefficients == pytest.approx(average, abs=1e-10)
    assert (result.outcome, own_rounds(result).tolist()) == ("stalled", [0, 1])
    assert result.gap == pytest.approx(1 - least / result.objective, rel=0.01)


@pytest.mark.parametrize("method", ["dane", "giant", "disco"])
def test_local_hessians_finish_a_logistic_problem_in_few_steps_and_short_messages(method):
    case = generated(0, 8000, 50, "logistic", l2=1e-3)
    result = ranks.solve_case(case, ranks.split("random", case.y, 8), method, tolerance=1e-10)
    assert result.outcome == "optimal"
    assert first_within(result, result.lower_bound, 2e-10) <= 8
    before, after = result.metrics[:2]
    assert after["bytes_sent"] - before["bytes_sent"] <= 8 * 64 * (after["rounds"] - before["rounds"])


@pytest.mark.parametrize("loss", ["hinge", "squared"])
def test_cocoa_takes_one_round_a_pass(loss):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((800, 50)) / math.sqrt(50)
    case = Case(X, np.sign(X.sum(axis=1) + rng.standard_normal(800)), loss, l2=0.01, intercept=False)
    result = ranks.solve_case(case, ranks.split("label", case.y, 4), "cocoa", tolerance=1e-4)
    assert result.outcome == "optimal"
    assert own_rounds(result)[-1] == result.iterations <= 200


def test_relatedness_is_the_largest_distance_of_a_shard_s_hessian_and_halves_with_four_times_the_rows(
    monkeypatch,
):
    def delta(rows):
        case, _ = synthetic(rows)
        shards = ranks.split("random", case.y, 4)
        apart = [case.X[own].T @ case.X[own] / len(own) - case.X.T @ case.X / rows for own in shards]
        found = ranks.solve_case(case, shards, relatedness=True).relatedness
        return found, max(np.linalg.norm(matrix, 2) for matrix in apart)

    (small, exact), (large, _) = delta(2400), delta(9600)
    assert small == pytest.approx(exact)
    assert 1.4 < small / large < 2.9
    monkeypatch.setattr(spectrum, "MOST_BUILT", 10)
    assert 0.6 * exact < delta(2400)[0] <= exact * (1 + 1e-12)


# SVRG without replacement (Shamir, 2016).


def unit_rows(l2):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((20_000, 20)) * np.arange(1, 21) ** -1.0
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    return Case(X, X.sum(axis=1) + rng.standard_normal(20_000) / 10, "squared", l2=l2, intercept=False)


@pytest.mark.parametrize(("l2", "most_epochs"), [(1e-2, 24), (2e-3, 18)])
def test_svrg_needs_few_epochs_of_two_rounds_and_no_row_twice(l2, most_epochs):
    case, seen = unit_rows(l2), []
    least, shards = ridge_minimum(case.X, case.y, l2)[0], ranks.split("random", case.y, 8)
    result = ranks.solve_case(
        case, shards, "distributed-svrg", tolerance=1e-9, own=lambda comm: {"observer": seen.append}
    )
    used = seen[-1].checkpoint.state.used
    assert (result.outcome, result.warnings) == ("optimal", [])
    assert result.objective - least < 1e-9 * least
    assert result.iterations <= most_epochs
    assert used <= 20_000
    handovers = (used - 1) // 2500
    assert own_rounds(result)[-1] == 2 * result.iterations + handovers


def test_svrg_says_when_it_has_run_out_of_rows():
    case = unit_rows(2e-4)
    result = ranks.solve_case(case, ranks.split("random", case.y, 4), "distributed-svrg")
    assert result.outcome == "optimal"
    assert "ran out of unused rows" in result.warnings[0]


# Two machines (Arjevani and Shamir, 2015). Each holds every other link of a chain of coefficients.

WIDTH = 120


def chain(loss, size, first, l2):
    """Rows of this size: w_1 against `first`, then w_1 - w_2, w_2 - w_3, ..., and w_d against 0."""
    X = size * (np.eye(WIDTH + 1, WIDTH) - np.eye(WIDTH + 1, WIDTH, -1))
    y = size * first * np.eye(WIDTH + 1)[0]
    return Case(X, y, loss, l2=l2, intercept=False), [np.arange(rank, WIDTH + 1, 2) for rank in (0, 1)]


def reached(case, shards, method, **options):
    """The result, and at each iteration the rounds so far and how many leading coefficients have moved."""
    moved = []

    def observer(progress):
        moved.append(np.flatnonzero(progress.solution()["coefficients"]).max(initial=-1) + 1)

    result = ranks.solve_case(
        case, shards, method, own=lambda c: {} if c.rank else {"observer": observer}, **options
    )
    return result, own_rounds(result), np.array(moved)


SHORT_MESSAGES = [
    "gd",
    "agd",
    "flare",
    "lbfgs",
    "newton-cg",
    "one-shot",
    "admm",
    "cocoa",
    "dane",
    "giant",
    "disco",
]


@pytest.mark.parametrize("method", SHORT_MESSAGES)
def test_no_method_with_short_messages_beats_the_smooth_lower_bound(method):
    l2, c = 0.01, 0.99
    case, shards = chain("squared", math.sqrt((WIDTH + 1) * c / 4), 1 / c, l2)
    least, best = ridge_minimum(case.X, case.y, l2)
    q = (math.sqrt(1 + c / l2) - 1) / (math.sqrt(1 + c / l2) + 1)
    assert best[:40] == pytest.approx(q ** np.arange(1, 41) / c)

    settings = {"mu": c / 2} if method in ("dane", "giant", "disco") else {}
    result, rounds, moved = reached(case, shards, method, max_iterations=150, **settings)
    gaps = np.array([metric.objective for metric in result.metrics]) - least
    assert (moved <= rounds + 1).all()
    assert (gaps >= l2 / 2 * q ** (2 * (rounds + 1)) * (best @ best) - 1e-15).all()
    if method in ("agd", "admm", "disco", "lbfgs"):
        # Acceleration comes within a small factor of the floor, which is 28 rounds.
        assert 28 <= rounds[np.argmax(gaps < 1e-6 * gaps[0])] <= 6 * 28


def test_sending_a_hessian_escapes_the_bound():
    result, rounds, moved = reached(*chain("squared", 5.0, 1.0, 0.01), "newton")
    assert (result.outcome, rounds[-1], moved[-1]) == ("optimal", 2, WIDTH)


@pytest.mark.parametrize("method", ["subgradient", "smoothing", "cocoa"])
def test_no_method_with_short_messages_beats_the_non_smooth_lower_bound(method):
    """With k coefficients moved, the links add up to at least b; the minimum moves them all to b."""
    l2, b = 0.01, 100 / WIDTH
    case, shards = chain("absolute", WIDTH + 1.0, b, l2)
    case = Case(
        case.X[:-1] * WIDTH / (WIDTH + 1), case.y[:-1] * WIDTH / (WIDTH + 1), "absolute", l2, intercept=False
    )
    least = case.objective(np.full(WIDTH, b), 0.0)
    assert least == pytest.approx(b - 1 / (2 * l2 * WIDTH))
    result, rounds, moved = reached(
        case, [shards[0][:-1], shards[1]], method, max_iterations=100, tolerance=0
    )
    gaps = np.array([metric.objective for metric in result.metrics]) - least
    assert (moved <= rounds + 1).all()
    assert moved.max() > 10
    assert (gaps[rounds + 1 < WIDTH] >= (1 - 1e-9) / (2 * l2 * WIDTH)).all()
    assert result.lower_bound <= least


# `auto`.


@pytest.mark.parametrize("partition", ["random", "label"])
def test_auto_needs_a_fifth_of_the_rounds_of_lbfgs_on_ill_conditioned_data(partition):
    rng = np.random.default_rng(0)
    rotation = np.linalg.qr(rng.standard_normal((40, 40)))[0]
    X = rng.standard_normal((40_000, 40)) @ (np.geomspace(1, 1e-2, 40)[:, None] * rotation)
    case = Case(X, X @ rng.standard_normal(40) > rng.logistic(size=40_000), "logistic", l2=1 / 40_000)
    auto, lbfgs = (
        ranks.solve_case(case, ranks.split(partition, case.y, 4), name) for name in ("auto", "lbfgs")
    )
    assert auto.outcome == lbfgs.outcome == "optimal"
    assert 5 * auto.counters["rounds"] <= lbfgs.counters["rounds"]
