"""Promises that hold on sharded rows, for every method of the catalog that says it runs on them.

`ranks.solve` checks that every rank makes the same calls, and ends with the same result to the last bit.
"""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from threadpoolctl import threadpool_info, threadpool_limits

import optserve
from optserve import Checkpoint, InputError, catalog, partitions
from optserve.link import Link
from optserve.matrices import as_matrix
from optserve.problems.separation.programs import program
from optserve.spec import Shape
from tests.core import oracle, ranks
from tests.core.oracle import KINKED, LINES, ROUGH, SMOOTH, generated, kept_sparse

METHODS = catalog.methods()
SHARDED = [name for name, method in METHODS.items() if "cluster" in method.pools]
SLOW = ROUGH | {"cocoa", "one-shot"}
BOX = {"lower": np.array([-np.inf, 0, 0.1, -0.2]), "upper": np.array([0.1, np.inf, 1, -0.1])}
VARIANTS = {"l2": {"l2": 0.05}, "plain": {}, "l1 and bounds": {"l2": 0.05, "l1": 0.02, **BOX}}


def accepts(method, fields, classes=2, kind="linear"):
    traits = catalog.model(kind, fields).traits(Shape(100, 4, 400, classes, nodes=3))
    return not METHODS[method]().refusal(traits)


def mixed(rank, X):
    return kept_sparse(X) if rank == 1 else X


def awkward(y, weights):
    """Shards sorted by label, after one whose rows all have no weight."""
    weights[:3] = 0.0
    return [np.arange(3), *(3 + rows for rows in ranks.split("label", y[3:], 2))]


@cache
def linear(loss, variant):
    fields = VARIANTS[variant]
    case = generated(7, 50 if loss in KINKED else 150, 4, loss, density=0.7, weighted=True, **fields)
    shards = awkward(case.y, case.weights)
    return (case := replace(case)), shards, case.minimum()


def problems(method):
    """`auto` meets every loss. Another method meets one for each variant, and a kinked one if it can."""
    for variant, fields in VARIANTS.items():
        for losses in (SMOOTH, LINES):
            taken = [loss for loss in losses if accepts(method, {"loss": loss, **fields})]
            chosen = taken if method == "auto" or not taken else [taken[len(method + variant) % len(taken)]]
            yield from ((method, loss, variant) for loss in chosen)


LINEAR = [problem for method in SHARDED for problem in problems(method)]


@pytest.mark.parametrize(("method", "loss", "variant"), LINEAR)
def test_awkward_shards_give_the_optimum_of_an_independent_solver(method, loss, variant):
    case, shards, least = linear(loss, variant)
    options = {"tolerance": 0.02, "max_iterations": 100} if method in SLOW else {"tolerance": 1e-7}
    result = ranks.solve_case(case, shards, method, stored=mixed, **options)
    room = least - case.perfect()
    assert result.nodes == 3
    assert result.objective == pytest.approx(case.objective(result.coefficients, result.intercept), rel=1e-11)
    assert result.lower_bound <= least + 1e-12 * room
    assert method in SLOW or result.outcome == "optimal"
    assert method == "one-shot" or result.objective <= least + (0.05 if method in SLOW else 1.01e-7) * room


def three_classes(rows=150, columns=4):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, columns)) + 1
    y = (X[:, :3] + rng.gumbel(size=(rows, 3))).argmax(axis=1)
    return X, np.array(["ash", "elm", "oak"])[y], rng.exponential(size=rows)


@pytest.mark.parametrize(
    ("method", "penalty"),
    [("auto", {}), ("auto", {"l1": 0.01})]
    + [
        (method, {"l2": 0.05})
        for method in SHARDED
        if method not in SLOW and accepts(method, {"loss": "softmax", "l2": 1}, 3)
    ],
)
def test_softmax_gives_the_one_machine_optimum_though_shards_lack_classes(method, penalty):
    X, y, weights = three_classes()
    shards, fields = awkward(y, weights), {"loss": "softmax", "weights": weights, **penalty}
    result = ranks.solve(X, y, shards, method=method, stored=mixed, **fields)
    alone = optserve.solve(X, y, tolerance=1e-10, **fields)
    assert (result.outcome, result.classes) == ("optimal", ["ash", "elm", "oak"])
    assert result.lower_bound <= alone.objective
    assert result.objective == pytest.approx(alone.objective, rel=2e-6)
    assert result.intercept == pytest.approx(alone.intercept, abs=0.02)


@pytest.mark.parametrize(("loss", "l1"), [("logistic", 0), ("squared", 0), ("squared", 0.05), ("softmax", 0)])
def test_auto_solves_shards_with_fewer_rows_than_columns(loss, l1):
    X, y, _ = three_classes(60, 400)
    y = y if loss == "softmax" else 1.0 * (y == "oak")
    result = ranks.solve(X, y, ranks.split("label", y, 3), loss=loss, l2=0.1, l1=l1)
    assert result.outcome == "optimal"
    assert result.objective == pytest.approx(
        optserve.solve(X, y, loss=loss, l2=0.1, l1=l1).objective, rel=2e-6
    )


@pytest.mark.parametrize("method", ["auto", "trust-region", "arc", "lbfgs", "newton", "newton-cg"])
@pytest.mark.parametrize(
    "fields",
    [{"loss": "sigmoid_squared"}]
    + [{"kind": "mlp", "hidden": (2,), "task": task} for task in ("classifier", "regressor")],
)
def test_a_stationary_point_of_the_shards_is_one_of_the_whole(method, fields):
    X, y, weights = three_classes(90, 3)
    y = 1.0 * (y == "oak")
    shards, fields = awkward(y, weights), {"weights": weights, "l2": 0.05, **fields}
    result = ranks.solve(X, y, shards, method=method, **fields)
    alone = optserve.solve(X, y, start=result, max_iterations=0, **fields)
    assert result.outcome == alone.outcome == "stationary"
    assert result.objective == pytest.approx(alone.objective, rel=1e-12)
    assert result.least_curvature == pytest.approx(alone.least_curvature, abs=1e-8)


def example(method):
    losses = ("logistic", "squared", "huber", "hinge")
    loss = next((loss for loss in losses if accepts(method, {"loss": loss, "l2": 1})), None)
    return loss and generated(3, 1500, 4, loss, weighted=True, l2=0.01)


@pytest.mark.parametrize("method", [method for method in SHARDED if example(method)])
def test_resuming_each_rank_from_its_own_checkpoint_changes_nothing(method):
    case, saved = example(method), [[], []]
    shards, options = ranks.split("random", case.y, 2), {"tolerance": 0, "max_iterations": 3}

    def watched(comm):
        return {"observer": lambda progress: saved[comm.rank].append(progress.checkpoint.to_bytes())}

    def resumed(comm):
        return {"resume": Checkpoint.from_bytes(saved[comm.rank][1])}

    straight = ranks.solve_case(case, shards, method, own=watched, **options)
    again = ranks.solve_case(case, shards, method, own=resumed, **options)
    assert_array_equal(again.coefficients, straight.coefficients)
    assert (again.lower_bound, again.counters) == (straight.lower_bound, straight.counters)


@pytest.mark.parametrize("method", sorted(oracle.METHODS.keys() - SHARDED))
def test_a_method_that_cannot_be_sharded_is_refused_by_name(method):
    case = example("auto")
    with pytest.raises(InputError, match=f"{method} needs all the rows on one node.*; try auto, admm"):
        ranks.solve_case(case, ranks.split("file", case.y, 2), method)


def test_a_function_of_your_own_is_refused():
    own = {"gradient": lambda x: 2 * x, "start": np.ones(2)}
    errors = ranks.on_ranks(2, lambda comm: optserve.solve(lambda x: x @ x, comm=comm, **own))
    assert [error.field for error in errors] == ["nodes", "nodes"]


def test_every_call_of_the_transport_is_counted_and_the_limits_cost_none():
    case, seen = example("gd"), []
    shards = ranks.split("random", case.y, 2)

    def own(comm):
        return {"observer": lambda progress: seen.append((progress.metric["rounds"], comm.calls))}

    result = ranks.solve_case(case, shards, "gd", step_size=0.01, max_iterations=5, own=own)
    assert all(rounds == calls for rounds, calls in seen)
    assert np.diff([metric["rounds"] for metric in result.metrics]).tolist() == [1] * 5
    assert np.diff([metric["bytes_sent"] for metric in result.metrics]).tolist() == [8 * (4 + 4 + 6)] * 5
    assert np.diff([metric["entries_read"] for metric in result.metrics]).tolist() == [case.X.size] * 5
    assert (
        0
        < result.timings["communication"]
        == pytest.approx(result.timings["solve"] - result.timings["compute"])
    )


@pytest.mark.parametrize("method", ["auto", "newton-cg", "dane", "disco"])
def test_one_rank_s_cancellation_ends_all(method):
    case, seen = example(method), []

    def own(comm):
        return {"observer": seen.append, "cancelled": lambda: len(seen) > 1} if comm.rank == 1 else {}

    result = ranks.solve_case(case, ranks.split("label", case.y, 3), method, own=own, tolerance=0)
    assert (result.outcome, result.iterations) == ("cancelled", 2)


def test_time_is_up_only_when_it_is_for_all_ranks():
    case, saved = example("gd"), [[], []]
    shards, options = (
        ranks.split("random", case.y, 2),
        {"max_iterations": 3, "max_seconds": 1000, "tolerance": 0},
    )
    ranks.solve_case(case, shards, "gd", own=lambda comm: {"observer": saved[comm.rank].append}, **options)

    def outcome(*seconds):
        def own(comm):
            return {"resume": replace(saved[comm.rank][0].checkpoint, seconds=seconds[comm.rank])}

        return ranks.solve_case(case, shards, "gd", own=own, **options).outcome

    assert (outcome(0, 2000), outcome(1500, 2000)) == ("iteration_limit", "time_limit")


def test_blas_keeps_to_one_thread_whichever_thread_solves():
    def counts():
        return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]

    case, during = example("gd"), []
    with threadpool_limits(2):
        case.solve()
        ranks.solve_case(case, ranks.split("file", case.y, 2), observer=lambda _: during.extend(counts()))
        assert (set(during), set(counts())) == ({1}, {2})


def spoiled(values, row, value):
    values = values.copy()
    values[row] = value
    return values


X9, Y9 = np.random.default_rng(0).standard_normal((9, 2)), np.arange(9.0) // 6
FAULTS = {
    "X is nan in row 7, column 1": {"X": spoiled(X9, (7, 1), np.nan)},
    "y is nan in row 4": {"y": spoiled(Y9, 4, np.nan)},
    "y is nan in row 5": {"y": spoiled(Y9, 5, np.nan), "loss": "softmax"},
    "y is -1 in row 8": {"y": spoiled(Y9, 8, -1), "loss": "poisson"},
    "y is 0 in every row": {"y": 0 * Y9, "loss": "poisson"},
    "only one class": {"y": 0 * Y9},
    "y has 3 classes": {"y": np.arange(9) // 3},
    "weights is negative .* in row 3": {"weights": spoiled(np.ones(9), 3, -1)},
    "weights is 0 in every row of class 1": {"weights": 1 - Y9},
    "weights is 0 in every row of class 0": {"weights": Y9, "loss": "softmax"},
    "offset is inf in row 6": {"offset": spoiled(np.ones(9), 6, np.inf)},
}


@pytest.mark.parametrize("words", FAULTS)
def test_bad_input_on_any_shard_is_refused_by_all_as_on_one_machine(words):
    given = {"X": X9, "y": Y9, "loss": "logistic", **FAULTS[words]}
    with pytest.raises(InputError, match=words) as alone:
        optserve.solve(**given)
    with pytest.raises(InputError) as sharded:
        ranks.solve(shards=ranks.split("file", Y9, 3), **given)
    assert (str(sharded.value), sharded.value.field) == (str(alone.value), alone.value.field)


@pytest.mark.parametrize(
    ("words", "options"),
    [
        ("1 columns on one node and 2 on another", {"stored": lambda rank, X: X[:, rank % 2 :]}),
        ("X has no rows", {"stored": lambda rank, X: X[: 3 * rank]}),
        ("the same keywords", {"own": lambda comm: {"l2": comm.rank}}),
    ],
)
def test_ranks_that_disagree_are_told_so(words, options):
    with pytest.raises(InputError, match=words):
        ranks.solve(X9, Y9, ranks.split("file", Y9, 3), loss="logistic", **options)


def separable(how, loss):
    """With one more column, or two, along which the loss falls for ever."""
    X, y, _ = three_classes(90, 3)
    y = np.unique(y, return_inverse=True)[1]
    y = y if loss == "softmax" else y // 2
    rare = spoiled(np.zeros(90), np.flatnonzero(y == 1)[-2:], 1.0)
    more = {"leak": [y], "rare": [rare], "hidden": [rare + X[:, 0]]}[how]
    return np.column_stack([X, *more]), y


@pytest.mark.parametrize("partition", ["random", "label"])
@pytest.mark.parametrize("how", ["leak", "rare", "hidden"])
@pytest.mark.parametrize("loss", ["logistic", "softmax"])
def test_separation_is_found_wherever_its_rows_are(loss, how, partition):
    X, y = separable(how, loss)
    shards = (
        ranks.split("random", y, 3) if partition == "random" else [np.flatnonzero(y == k) for k in set(y)]
    )
    result = ranks.solve(X, y, shards, loss=loss)
    assert result.outcome == optserve.solve(X, y, loss=loss).outcome == "unbounded"
    assert "3" in result.message.partition(" can ")[0]


def test_the_program_for_separation_sees_the_rows_of_all_shards():
    def found(gains):
        def task(comm):
            problem = catalog.model("linear", {"loss": "squared"}).problem(as_matrix(X9), Y9, comm=Link(comm))
            return list(program(problem, sparse.csr_array(gains[comm.rank : comm.rank + 1])))

        first, *others = ranks.on_ranks(3, task)
        np.testing.assert_equal(others, [first, first])
        return first

    gains = np.array([[1.0, -2], [-1, 3], [0, 1]])
    assert (gains @ found(gains)[0] >= 0).all()
    assert not found(gains * [[1], [1], [-1]])


@pytest.mark.parametrize("partition", partitions.NAMES)
def test_a_partition_gives_each_row_to_one_rank(partition):
    y = np.random.default_rng(0).integers(3, size=1000)
    shards = ranks.split(partition, y, 7)
    assert_array_equal(np.sort(np.concatenate(shards)), np.arange(1000))
    assert {len(rows) for rows in shards} == {142, 143}
    assert (np.diff(np.concatenate(shards)) > 0).all() == (partition == "file")
    assert (np.diff([y[rows].mean() for rows in shards]) >= 0).all() == (partition == "label")
