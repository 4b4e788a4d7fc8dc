"""Promises that every method inherits by being in the catalog."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from optserve import Checkpoint
from tests.core.oracle import FOR_SHARDS, KINKED, LINES, METHODS, ROUGH, SMOOTH, generated, on_devices

PARAMETERS = {"huber": {"delta": 0.7}, "tweedie": {"power": 1.3}, "quantile": {"quantile": 0.8}}
BOX = {"lower": np.array([-np.inf, 0, 0, 0.1, -0.2, -0.2]), "upper": np.array([0.1, np.inf, 1, 1, -0.1, 0.2])}
VARIANTS = {
    "plain": {},
    "l2, weighted": {"l2": 0.01, "weighted": True},
    "l1, no intercept": {"l1": 0.02, "intercept": False},
    "l1 and l2, weighted": {"l2": 0.01, "l1": 0.02, "weighted": True},
    "bounds": BOX,
}
# These meet only the commonest losses, to keep the suite quick.
FURTHER = {
    "weighted, no intercept": {"weighted": True, "intercept": False},
    "l2, no intercept": {"l2": 0.01, "intercept": False},
    "l1, weighted": {"l1": 0.02, "weighted": True},
    "l1, l2 and bounds": {"l2": 0.01, "l1": 0.02, **BOX},
}
CASES = {
    f"{loss}, {label}": generated(
        7, 60 if loss in KINKED else 200, 6, loss, density=0.5, parameters=PARAMETERS.get(loss, {}), **variant
    )
    for loss in (*SMOOTH, *LINES)
    for label, variant in (
        VARIANTS | FURTHER if loss in ("logistic", "squared", "hinge") else VARIANTS
    ).items()
}
PAIRS = [(name, method) for name, case in CASES.items() for method in METHODS if case.accepts(method)]
PAIRS = [(name, method) for name, method in PAIRS if method not in FOR_SHARDS or "l1 and l2" in name]
LARGE = [
    generated(3, 12_000, 30, loss, density=0.3, weighted=True, l2=1e-3)
    for loss in ("logistic", "squared", "hinge")
]
EVERYWHERE = pytest.mark.parametrize(("method", "device"), on_devices(METHODS))


@cache
def minimum(name):
    return CASES[name].minimum()


def large(method):
    return next(case for case in LARGE if case.accepts(method))


@pytest.mark.parametrize(("name", "method", "device"), on_devices(PAIRS))
def test_it_finds_the_optimum_of_an_independent_solver_on_either_storage(name, method, device):
    case, rough = CASES[name], method in ROUGH
    options = {"tolerance": 0.01, "max_iterations": 200} if rough else {"tolerance": 1e-8}
    least, room = minimum(name), minimum(name) - case.perfect()
    # For the named methods the storages take turns, to keep the suite quick.
    turn = list(CASES).index(name) % 2
    for storage in ("dense", "sparse") if method == "auto" else ("dense", "sparse")[turn:][:1]:
        result = case.solve(method, storage, device=device, **options)
        assert method in ("auto", result.method)
        assert result.device == device
        objective = case.objective(result.coefficients, result.intercept)
        assert result.objective == pytest.approx(objective, abs=1e-11 * room)
        assert result.lower_bound <= least + 1e-12 * room
        assert result.converged == (result.gap <= options["tolerance"])
        assert result.outcome in ("optimal", "stalled", "iteration_limit")
        assert rough or result.outcome == "optimal"
        assert objective <= least + (0.05 if rough else 1.01e-8) * room
        if case.lower is not None:
            assert_array_equal(result.coefficients, np.clip(result.coefficients, case.lower, case.upper))


@pytest.mark.parametrize("storage", ["dense", "sparse"])
@EVERYWHERE
def test_resuming_changes_nothing(method, storage, device):
    case, saved, options = large(method), [], {"seed": 3, "tolerance": 0, "max_iterations": 4}
    options["device"] = device
    straight = case.solve(
        method, storage, observer=lambda p: saved.append(p.checkpoint.to_bytes()), **options
    )
    middle = (len(saved) - 1) // 2

    resumed = case.solve(method, storage, resume=Checkpoint.from_bytes(saved[middle]), **options)

    if device == "gpu":  # It adds in no fixed order.
        assert all(metric.iteration > middle for metric in resumed.metrics)
        assert resumed.objective == pytest.approx(straight.objective, rel=1e-9)
        assert resumed.coefficients == pytest.approx(straight.coefficients, abs=1e-6)
        return
    assert_array_equal(resumed.coefficients, straight.coefficients)
    assert (resumed.lower_bound, resumed.counters) == (straight.lower_bound, straight.counters)
    assert [metric.iteration for metric in resumed.metrics] == list(range(middle + 1, len(saved)))


@EVERYWHERE
def test_each_metric_describes_its_own_iterate_and_counts_the_work(method, device):
    case, solutions = large(method), []
    result = case.solve(
        method, max_iterations=6, device=device, observer=lambda p: solutions.append(p.solution())
    )
    assert [metric.iteration for metric in result.metrics] == list(range(result.iterations + 1))
    for metric, solution in zip(result.metrics, solutions, strict=True):
        objective = case.objective(solution["coefficients"], solution["intercept"])
        assert metric.objective == pytest.approx(objective, rel=1e-12)
        assert metric.gap == pytest.approx(1 - result.lower_bound / objective, abs=1e-12)
    for series in ("seconds", "passes", "entries_read"):
        assert (np.diff([metric[series] for metric in result.metrics]) > 0).all()
    assert result.metrics[result.best_iteration].objective == result.objective


@pytest.mark.parametrize("method", METHODS)
def test_the_thread_count_does_not_change_the_answer(method):
    case = large(method)
    options = {"max_iterations": 3} if method in ROUGH else {"tolerance": 1e-10}
    one, three = (case.solve(method, threads=threads, **options) for threads in (1, 3))
    assert one.outcome == three.outcome
    assert one.coefficients == pytest.approx(three.coefficients, abs=1e-4)


@EVERYWHERE
def test_a_start_at_the_optimum_is_kept(method, device):
    case = large(method)
    first = case.solve(tolerance=1e-10)
    again = case.solve(method, start=first, max_iterations=2, device=device)
    assert again.objective <= first.objective * (1 + 1e-12)
    assert again.metrics[0].objective == pytest.approx(first.objective, rel=1e-12)
