"""Games match their linear programs, and the sublinear method reads what it claims to."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_array_equal
from scipy import sparse
from scipy.optimize import linprog

import optserve
from optserve import Checkpoint, InputError

TOLERANCES = {"auto": 1e-10, "linear-program": 1e-10, "primal-dual": 1e-4, "sublinear": 0.05}
DEGENERATE = np.array([(3, -1, -1), (-2, 4, 4), (-2, 4, 4), (-5, -5, -5)], float)


def solved(payoffs, method="auto", **keywords):
    return optserve.solve(payoffs, kind="game", method=method, **{"tolerance": TOLERANCES[method]} | keywords)


def value(payoffs):
    rows, columns = payoffs.shape
    constraints, total = np.column_stack([payoffs, -np.ones(rows)]), [[1] * columns + [0]]
    bounds = [(0, None)] * columns + [(None, None)]
    return linprog(np.eye(columns + 1)[-1], constraints, np.zeros(rows), total, [1], bounds).fun


def assert_proven(result, payoffs):
    """The strategies are chances, and they attain the ends of the bracket."""
    p, q, largest = result.row_strategy, result.column_strategy, abs(payoffs).max() or 1
    assert min(p.min(), q.min()) >= 0
    assert (p.sum(), q.sum()) == pytest.approx((1, 1), abs=1e-12)
    assert 0 <= (p @ payoffs).min() - result.lower_bound <= 1e-8 * largest
    assert 0 <= result.objective - (payoffs @ q).max() <= 1e-8 * largest
    assert result.solution["bracket"] == [result.lower_bound, result.objective]
    assert result.gap == pytest.approx((result.objective - result.lower_bound) / largest)


@cache
def games():
    rng, times = np.random.default_rng(0), np.linspace(0, 1, 40)[:, None]
    armies = np.array([(a, b, 8 - a - b) for a in range(9) for b in range(9 - a)])
    return {
        "tall": rng.standard_normal((300, 20)),
        "wide": 1e-30 * rng.random((15, 280)),
        "blotto": np.sign(armies[:, None] - armies).sum(axis=2).astype(float),
        "duel": times - times.T + np.sign(times - times.T) * times * times.T,
        "mostly zeros": rng.standard_normal((270, 60)) * (rng.random((270, 60)) < 0.1),
        "repeated": np.tile(rng.random((6, 9)), (3, 2)),
        "offset": 1e6 + rng.random((20, 25)),
        "forbidden moves": rng.random((30, 30)) - 1e6 * (rng.random((30, 30)) < 0.01),
    }


@pytest.mark.parametrize("name", games())
@pytest.mark.parametrize("method", TOLERANCES)
def test_the_bracket_holds_the_value_of_the_linear_program(method, name):
    payoffs = games()[name]
    expected = value(payoffs / abs(payoffs).max())
    for stored in (payoffs, sparse.csr_array(payoffs)):
        result = solved(stored, method)
        assert result.outcome == "optimal"
        assert_proven(result, payoffs)
        assert result.lower_bound - 1e-7 * abs(payoffs).max() <= expected * abs(payoffs).max()
        assert result.value / abs(payoffs).max() == pytest.approx(expected, abs=TOLERANCES[method] + 1e-7)


@settings(deadline=None, derandomize=True, max_examples=20)
@given(
    arrays(float, array_shapes(min_dims=2, max_dims=2), elements=st.integers(-2, 2)),
    st.sampled_from(list(TOLERANCES)),
)
def test_any_small_game_is_solved(payoffs, method):
    result = solved(payoffs, method)
    assert result.outcome == "optimal"
    assert_proven(result, payoffs)


@pytest.mark.parametrize("method", TOLERANCES)
def test_a_degenerate_game_has_strategies(method):
    result = solved(DEGENERATE, method, tolerance=1e-10, max_iterations=200)
    assert_proven(result, DEGENERATE)
    assert result.lower_bound <= 1 <= result.objective
    assert result.converged == (method != "sublinear")
    if result.converged:
        found = result.value, result.row_strategy[0], result.row_strategy[-1], result.column_strategy[0]
        assert found == pytest.approx((1, 0.6, 0, 0.5), abs=1e-8)


def planted(size):
    """Each player has a few strong choices among many, at any size, so uniform play is far from the value."""
    rng = np.random.default_rng(size)
    rows, columns = rng.choice(3, (2, size), p=[0.9, 0.07, 0.03])
    core = np.array([(0, -0.6, -0.7), (0.7, 0.5, -0.3), (0.6, -0.4, 0.4)], np.float32)
    noise = rng.random(2 * size, np.float32) * 0.6 - 0.3
    payoffs = core[:, columns][rows]
    payoffs += np.lib.stride_tricks.sliding_window_view(noise, size)[:size]
    return payoffs


def test_sampling_reads_like_the_sides_and_its_twin_like_the_matrix():
    small, large = (
        {
            method: solved(planted(size), method, tolerance=0.1).counters
            for method in ("sublinear", "primal-dual")
        }
        for size in (250, 2000)
    )
    assert 8 <= large["sublinear"]["entries_read"] / small["sublinear"]["entries_read"] < 16
    assert large["primal-dual"]["entries_read"] / small["primal-dual"]["entries_read"] > 45
    assert large["primal-dual"]["preparation_entries"] == 2000**2


def test_a_large_game_is_solved_from_under_a_tenth_of_its_entries():
    payoffs = planted(12_000)
    result = solved(payoffs, "sublinear", tolerance=0.2)
    assert result.outcome == "optimal"
    assert 0 < result.counters["entries_read"] < payoffs.size / 10
    assert (result.counters["preparation_entries"], result.counters["verification_entries"]) == (
        payoffs.size,
        0,
    )
    rows, columns = np.flatnonzero(result.row_strategy), np.flatnonzero(result.column_strategy)
    width = (payoffs[:, columns] @ result.column_strategy[columns]).max() - (
        result.row_strategy[rows] @ payoffs[rows]
    ).min()
    assert width <= 0.2 * payoffs.max()


def test_sampling_draws_alike_from_any_storage_and_reads_only_stored_entries():
    payoffs = games()["mostly zeros"]
    dense, by_column, compressed = (
        solved(stored, "sublinear", tolerance=0.02)
        for stored in (payoffs, np.asfortranarray(payoffs), sparse.coo_matrix(payoffs))
    )
    assert_array_equal(dense.row_strategy, by_column.row_strategy)
    assert_array_equal(dense.row_strategy, compressed.row_strategy)
    assert compressed.counters["entries_read"] < 0.15 * dense.counters["entries_read"]


def test_auto_needs_a_linear_program_only_for_tight_tolerances():
    payoffs = np.random.default_rng(1).uniform(-1, 1, (200, 200))
    loose, tight = solved(payoffs, tolerance=1e-2), solved(payoffs, tolerance=1e-10)
    assert (loose.method, tight.method, tight.outcome) == ("primal-dual", "linear-program", "optimal")
    assert loose.counters["passes"] < 120


def test_auto_gives_a_small_game_every_digit():
    result = optserve.solve(DEGENERATE, kind="game")
    found = result.value, result.row_strategy[0], result.row_strategy[-1], result.column_strategy[0]
    assert found == pytest.approx((1, 0.6, 0, 0.5), abs=1e-12)


def test_a_game_too_large_for_a_program_is_finished_on_the_choices_in_play(monkeypatch):
    rng = np.random.default_rng(3)
    payoffs = rng.random((900, 800)) + 2 * rng.random((900, 1)) + 2 * rng.random(800)
    monkeypatch.setattr("optserve.auto.game_supports.MOST_SIDE", 300)
    result = solved(payoffs)
    assert (result.outcome, result.method) == ("optimal", "linear-program")
    assert_proven(result, payoffs)


def test_best_responses_bring_in_the_choices_that_a_start_lacks(monkeypatch):
    payoffs = np.random.default_rng(4).standard_normal((330, 260))
    monkeypatch.setattr("optserve.auto.games._SMALL", 330)
    start = {"row_strategy": np.eye(330)[0], "column_strategy": np.eye(260)[0]}
    result = solved(payoffs, start=start)
    assert (result.outcome, result.method) == ("optimal", "linear-program")
    assert_proven(result, payoffs)
    assert np.count_nonzero(result.row_strategy) > 101


def test_primal_dual_goes_on_when_the_choices_in_play_outgrow_a_program(monkeypatch):
    monkeypatch.setattr("optserve.auto.game_supports.MOST_SIDE", 5)
    monkeypatch.setattr("optserve.auto.games.MOST_SIDE", 5)
    result = solved(games()["repeated"], tolerance=1e-6)
    assert (result.outcome, result.method) == ("optimal", "primal-dual")
    assert "more than 5 choices" in result.reason


@pytest.mark.parametrize("order", "CF")
def test_auto_steps_on_a_rounded_copy_and_proves_its_bracket_on_the_payoffs(order):
    payoffs = np.asarray(np.random.default_rng(2).standard_normal((900, 700)), order=order)
    result, twin = (solved(payoffs, method, tolerance=2e-3, threads=3) for method in ("auto", "primal-dual"))
    assert (result.outcome, result.method) == ("optimal", "primal-dual")
    assert_proven(result, payoffs)
    assert result.counters["verification_entries"] == 2 * result.iterations * payoffs.size
    assert result.counters["verification_entries"] < twin.counters["entries_read"] / 10
    assert result.counters["entries_read"] < 1.2 * twin.counters["entries_read"]


@pytest.mark.parametrize("method", TOLERANCES)
def test_a_tolerance_out_of_reach_ends_stalled(method, monkeypatch):
    monkeypatch.setattr("optserve.methods.games.sublinear._FINEST", 0.02)
    result = solved(DEGENERATE / 7, method, tolerance=0)
    assert result.outcome == "stalled"
    assert_proven(result, DEGENERATE / 7)


def test_a_linear_program_is_cancelled_within_a_step():
    looks = iter([False] * 5)
    result = solved(games()["tall"], "linear-program", cancelled=lambda: next(looks, True))
    assert (result.outcome, result.iterations) == ("cancelled", 2)
    assert_proven(result, games()["tall"])


@pytest.mark.parametrize("method", TOLERANCES)
def test_resuming_changes_nothing_and_a_start_is_kept(method):
    payoffs, saved = games()["tall"], []
    straight = solved(payoffs, method, observer=lambda progress: saved.append(progress.checkpoint))
    resumed = solved(payoffs, method, resume=Checkpoint.from_bytes(saved[len(saved) // 2].to_bytes()))
    assert_array_equal(resumed.row_strategy, straight.row_strategy)
    assert (resumed.objective, resumed.iterations) == (straight.objective, straight.iterations)
    assert solved(payoffs, method, start=straight).iterations == 0


@pytest.mark.parametrize(
    ("payoffs", "keywords", "words"),
    [
        (sparse.csr_array([[0, 0], [np.inf, 0]]), {}, "inf in row 1, column 0"),
        (np.empty((2, 0)), {}, "no columns"),
        ([[1e-200]], {}, "scale them up"),
        ([[1.0]], {"y": [1]}, "takes no y"),
        ([[1.0]], {"start": [1]}, "row_strategy"),
        ([[1.0]], {"start": {"row_strategy": [-1], "column_strategy": [1]}}, "chances"),
        (sparse.eye_array(7000), {"method": "linear-program"}, "at most 6,000"),
    ],
)
def test_bad_input_is_refused(payoffs, keywords, words):
    with pytest.raises(InputError, match=words):
        solved(payoffs, **keywords)
