"""Balls, margins, L2-SVMs and the simplex QP: every method's answer, and what its certificate says."""

import tracemalloc
from fractions import Fraction
from functools import cache
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal, assert_equal
from scipy import sparse

import optserve
from optserve import Checkpoint, InputError, Stream, catalog
from optserve.methods.geometry import core_set
from optserve.models.geometry import KINDS
from tests.core import ranks
from tests.core.shapes import KERNELS, simplex_minimum, two_classes, unit_rows, with_margin, with_outliers

EXACT, ROUGH = ("auto", "core-set", "frank-wolfe"), ("primal-dual", "sublinear")
X, Y = two_classes(np.random.default_rng(0), 36, 4, gap=0.3)
NOISY = np.where(np.arange(36) % 7, Y, -Y)
B = np.random.default_rng(1).standard_normal(36) / 4
SHARES = np.arange(36) % 4.0
CASES = {
    **{f"ball, {kernel}": ("enclosing_ball", None, kernel, {}) for kernel in KERNELS},
    **{f"margin, {kernel}": ("max_margin", Y, kernel, {}) for kernel in KERNELS},
    **{f"svm, {kernel}": ("l2_svm", NOISY, kernel, {"l2": 0.3}) for kernel in KERNELS},
    "margin, no intercept": ("max_margin", Y, "linear", {"intercept": False}),
    "svm, no intercept": ("l2_svm", NOISY, "linear", {"l2": 0.3, "intercept": False}),
    "qp": ("simplex_qp", B, "linear", {}),
}


def ball(points, **options):
    return optserve.solve(points, kind="enclosing_ball", **{"tolerance": 1e-9, **options})


def keywords(name):
    kind, _, kernel, fields = CASES[name]
    return {"kind": kind, **KERNELS[kernel][0], **fields}


def solve(name, data=X, **options):
    return optserve.solve(data, CASES[name][1], **keywords(name), **options)


@cache
def optimum(name):
    kind, y, kernel, fields = CASES[name]
    K = KERNELS[kernel][1](X, X)
    if kind == "enclosing_ball":
        return np.sqrt(-simplex_minimum(K, -K.diagonal()))
    if kind == "simplex_qp":
        return simplex_minimum(K, y)
    K = K * np.outer(y, y) + fields.get("l2", 0) * len(y) / 2 * np.eye(len(y))
    least = simplex_minimum(K, 0 * y, y if fields.get("intercept", True) else None)
    return np.sqrt(least) if kind == "max_margin" else fields["l2"] / (2 * least)


def check_solution(name, result):
    """The numbers that the result gives are those of the solution that it gives."""
    (kind, y, kernel, fields), solution = CASES[name], result.solution
    p, k = np.bincount(solution["core_set"], solution["weights"], len(X)), KERNELS[kernel][1]
    assert p.sum() == pytest.approx(1, abs=1e-12)
    assert p.min() >= 0
    if kind == "simplex_qp":
        assert result.objective == pytest.approx(y @ p + p @ k(X, X) @ p, abs=1e-11)
        return
    if kernel == "linear":
        w = solution["center" if kind == "enclosing_ball" else "coefficients"]
        products, square = X @ w, w @ w
    else:
        rows, c = X[solution["support"]], solution["dual_coefficients"]
        products, square = k(X, rows) @ c, c @ k(rows, rows) @ c
    predicted = result.predict(X).arrays
    if kind == "enclosing_ball":
        scores = np.sqrt(k(X, X).diagonal() - 2 * products + square)
        assert scores.max() <= result.radius == result.objective <= scores.max() * (1 + 1e-10)
        assert result.lower_bound**2 == pytest.approx(p @ k(X, X).diagonal() - p @ k(X, X) @ p)
        assert predicted["predictions"].all()
    else:
        scores = products + result.intercept
        assert_array_equal(predicted["predictions"], np.where(scores > 0, 1, -1))
    assert predicted["scores"] == pytest.approx(scores, abs=1e-10)
    if kind == "max_margin":
        assert square == pytest.approx(1)
        assert result.lower_bound == result.margin <= (y * scores).min() <= result.margin + 1e-9
    if kind == "l2_svm":
        loss = (np.maximum(1 - y * scores, 0) ** 2).mean()
        assert result.objective == pytest.approx(loss + fields["l2"] / 2 * square, rel=1e-10)


@pytest.mark.parametrize(("name", "method"), list(product(CASES, (*EXACT, *ROUGH))))
def test_it_brackets_the_optimum_of_an_independent_solver_on_either_storage(name, method):
    tolerance = {"auto": 1e-9, "core-set": 1e-9, "frank-wolfe": 1e-4}.get(method, 0.2)
    if method in ROUGH and "margin" in name:
        tolerance = 0.03 if "polynomial" in name else 0.1  # Or they may end before they separate.
    for data in (X, sparse.csr_array(X))[: 1 + (method not in ROUGH or "linear" in name)]:
        result = solve(name, data, method=method, tolerance=tolerance)

        assert (result.outcome, result.gap <= tolerance) == ("optimal", True)
        assert result.lower_bound - 1e-8 <= optimum(name) <= result.objective + 1e-8
        check_solution(name, result)


@pytest.mark.parametrize("name", ["ball, linear", "margin, linear", "svm, gaussian", "qp"])
def test_plain_frank_wolfe_gets_there_too(name):
    result = solve(name, method="frank-wolfe", away_steps=False, tolerance=0.01)
    assert result.outcome == "optimal"
    assert result.lower_bound - 1e-8 <= optimum(name) <= result.objective + 1e-8


@pytest.mark.parametrize("method", EXACT)
@pytest.mark.parametrize("offset", [0, 1e9])
@pytest.mark.parametrize(
    ("points", "center", "radius"),
    [
        ([(0, 0), (6, 0), (3, 4)], (3, 0.875), 3.125),
        ([(0, 0), (10, 0), (4, 1)], (5, 0), 5),
        (2 * list(product((0, 2), repeat=3)), (1, 1, 1), 3**0.5),
        ([(0.1, 7)] * 3, (0.1, 7), 0),
        ([(1, 1), (2, 2), (3, 3), (5, 5)], (3, 3), 8**0.5),
    ],
)
def test_small_and_degenerate_balls(points, center, radius, offset, method):
    for storage in (np.array, sparse.csr_array):
        result = ball(storage(np.array(points, float) + offset), method=method, tolerance=1e-10)
        assert result.outcome == "optimal"
        assert result.radius == pytest.approx(radius, rel=1e-10, abs=0)
        assert not np.signbit(result.radius)
        assert result.center - offset == pytest.approx(center, abs=1e-4)


@pytest.mark.parametrize(
    ("n", "d", "roughness"), [(3000, 2, 0), (3000, 3, 1e-10), (1000, 40, 0), (1000, 40, 1e-7)]
)
def test_points_on_a_sphere_take_a_few_passes(n, d, roughness):
    rng = np.random.default_rng(d)
    points = unit_rows(rng.standard_normal((n, d))) * (1 + roughness * rng.random((n, 1))) + 1000

    result = ball(points)

    assert (result.outcome, result.iterations <= 6) == ("optimal", True)
    assert np.linalg.norm(points - result.center, axis=1).max() <= result.radius <= 1 + roughness + 1e-9
    assert len(result.solution["core_set"]) <= d + 1


def test_a_core_set_has_the_same_ball_and_a_size_that_depends_only_on_the_tolerance():
    points = with_outliers(np.random.default_rng(0), 4000, 100)
    whole = ball(points)
    assert ball(points[whole.solution["core_set"]]).radius == pytest.approx(whole.radius, rel=1e-9)
    for options in ({"method": "core-set", "batch_size": 1}, {"method": "frank-wolfe", "away_steps": False}):
        few = ball(points, tolerance=0.05, **options).solution["core_set"]
        assert len(few) <= 2 / 0.05
        assert ball(points[few]).radius >= 0.95 * whole.radius


def exact_squares(points, center):
    return [sum((Fraction(a) - c) ** 2 for a, c in zip(row, center, strict=True)) for row in points.tolist()]


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 999),
    shape=st.tuples(st.integers(1, 12), st.integers(1, 5)),
    scale=st.sampled_from([1e-80, 1e-6, 1.0, 1e80]),
    offset=st.sampled_from([0.0, 1e4, 1e9, 1e15]),
    method=st.sampled_from([*EXACT, *ROUGH]),
    on_grid=st.booleans(),
)
def test_a_ball_holds_every_point_and_its_bound_is_true_in_exact_arithmetic(
    seed, shape, scale, offset, method, on_grid
):
    points = 2 * np.random.default_rng(seed).standard_normal(shape)
    points = scale * ((points.round() if on_grid else points) + offset)

    result = ball(points, method=method, max_iterations=12)

    assert np.linalg.norm(points - result.center, axis=1).max() <= result.radius
    assert max(exact_squares(points, [*map(Fraction, result.center)])) <= Fraction(result.radius) ** 2
    core, p = points[result.solution["core_set"]], [*map(Fraction, result.solution["weights"])]
    mean = [np.dot(p, [*map(Fraction, column)]) / sum(p) for column in core.T]
    assert Fraction(result.lower_bound) ** 2 <= np.dot(p, exact_squares(core, mean)) / sum(p)
    assert method != "auto" or offset > 1e4 or result.outcome == "optimal"


def test_a_centre_that_float64_cannot_hold_is_not_called_optimal():
    result = ball(np.array([[0.0], [1.0]]) + 2.0**52)
    assert (result.outcome, result.radius) == ("stalled", pytest.approx(1))
    assert "subtract one of the points" in result.warnings[0]


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(
    ("rows", "method"), [(36, "core-set"), (36, "frank-wolfe"), (2400, "core-set"), (2400, "auto")]
)
def test_the_svm_agrees_with_the_squared_hinge_fit(rows, method, intercept):
    rng = np.random.default_rng(2)
    data, y = two_classes(rng, rows, 4, gap=-0.3)
    fields = {"l2": 0.5, "intercept": intercept, "weights": np.arange(rows) % 16 / 2, "tolerance": 1e-9}
    data += 50 * intercept  # A penalised intercept could not follow.

    fit = optserve.solve(data, y, loss="squared_hinge", **fields)
    result = optserve.solve(data, y, kind="l2_svm", method=method, **fields)

    assert result.outcome == "optimal"
    assert result.objective == pytest.approx(fit.objective, rel=1e-8)
    assert result.coefficients == pytest.approx(fit.coefficients, abs=1e-4)
    assert result.intercept == pytest.approx(fit.intercept, rel=1e-3)
    assert all(row % 16 for row in result.solution["core_set"])


@pytest.mark.parametrize("few_rows", [1024, 100])
@pytest.mark.parametrize(("l2", "most_whole", "steps"), [(1e-3, 5000, 1), (1e-6, 5000, 4), (1e-2, 300, 40)])
def test_a_kernel_svm_with_many_supporting_rows_takes_few_steps(l2, most_whole, steps, few_rows, monkeypatch):
    monkeypatch.setattr(core_set, "_FEW_ROWS", few_rows)
    monkeypatch.setattr(core_set, "_MOST_WHOLE", most_whole)
    monkeypatch.setattr(core_set, "_PART", 256)
    rng = np.random.default_rng(0)
    data = rng.standard_normal((900, 3))
    y = np.sign(data[:, 0] * data[:, 1] + rng.standard_normal(900))
    K = np.exp(-((data[:, None] - data) ** 2).sum(axis=2) / 2)

    result = optserve.solve(data, y, kind="l2_svm", kernel="gaussian", l2=l2)

    assert (result.outcome, result.iterations <= steps) == ("optimal", True)
    rows, c = result.solution["support"], result.solution["dual_coefficients"]
    loss = (np.maximum(1 - y * (K[:, rows] @ c + result.intercept), 0) ** 2).mean()
    assert len(rows) > 600
    assert result.objective == pytest.approx(loss + l2 / 2 * c @ K[np.ix_(rows, rows)] @ c, rel=1e-6)


@pytest.mark.parametrize("storage", [np.array, sparse.csr_array])
@pytest.mark.parametrize("intercept", [True, False])
def test_a_kernel_of_low_rank_is_solved_by_the_fit_of_its_features(storage, intercept):
    rng = np.random.default_rng(0)
    data, weights = rng.standard_normal((1200, 3)) * (rng.random((1200, 3)) < 0.6), rng.integers(3, size=1200)
    weights[:1100] += 1
    y = np.sign(data[:, 0] * data[:, 1] + rng.standard_normal(1200))
    lifted = np.column_stack([data, np.ones(1200)])
    features = (lifted[:, :, None] * lifted[:, None]).reshape(1200, -1)
    fields = {"weights": weights, "l2": 0.01, "intercept": intercept}

    result = optserve.solve(storage(data), y, kind="l2_svm", kernel="polynomial", **fields)

    assert (result.outcome, result.iterations) == ("optimal", 0)
    expected = optserve.solve(features, y, loss="squared_hinge", **fields)
    assert result.objective == pytest.approx(expected.objective, rel=2e-6)


def test_a_ball_holds_its_own_rows_when_they_are_full_but_stored_as_sparse():
    points = sparse.csr_array(np.random.default_rng(0).standard_normal((40, 400)) + 100)
    assert ball(points).predict(points).predictions.all()


def test_the_perceptron_separates_within_its_bound_and_says_that_it_went_no_further():
    A = with_margin(np.random.default_rng(0), 400, 30)
    result = optserve.solve(A, kind="max_margin", method="perceptron")
    assert 0 < result.margin <= (A @ result.coefficients).min()
    assert result.iterations <= 1 / 0.2**2
    assert result.converged or "has separated the classes" in result.message


@pytest.mark.parametrize("method", [*EXACT, *ROUGH, "perceptron"])
def test_classes_that_overlap_have_no_margin(method):
    result = optserve.solve(X, NOISY, kind="max_margin", method=method)
    assert (result.outcome, result.lower_bound, result.margin <= 0) == ("optimal", 0, True)
    assert "no margin above" in result.warnings[0]


def test_any_two_labels_will_do():
    labels = np.where(Y > 0, "cat", "dog")
    result = optserve.solve(X, labels, kind="max_margin", positive_label="cat")
    assert result.classes == ["dog", "cat"]
    assert_array_equal(result.predict(X).predictions, labels)


@pytest.mark.parametrize("method", ["auto", "core-set", "sublinear"])
@pytest.mark.parametrize("name", ["ball, linear", "margin, linear", "qp"])
def test_a_stream_gives_the_same_answer(name, method):
    y, tolerance = CASES[name][1], 0.2 if method == "sublinear" else 1e-4

    def blocks():
        for first in range(0, 40, 10):
            part = sparse.csr_array(X[first : first + 10]) if first == 10 else X[first : first + 10]
            yield part if y is None else (part, y[first : first + 10])

    streamed = optserve.solve(Stream(blocks), **keywords(name), method=method, tolerance=tolerance)
    flagged = solve(name, stream=True, method=method, tolerance=tolerance)

    for result in (streamed, flagged):
        assert (result.outcome, result.method) == ("optimal", "frank-wolfe" if method == "auto" else method)
        assert result.lower_bound - 1e-8 <= optimum(name) <= result.objective + 1e-8


@pytest.mark.parametrize("method", ["frank-wolfe", "sublinear", "perceptron"])
def test_a_stream_takes_one_pass_a_step_and_no_memory_for_its_rows(method):
    block, passes = with_margin(np.random.default_rng(0), 4000, 3, 0.01), []

    def peak(count):
        stream = Stream(lambda: passes.append(count) or [block] * count)
        tracemalloc.start()
        result = optserve.solve(stream, kind="max_margin", method=method, max_iterations=6, tolerance=1e-9)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        checks = result.counters["certificate_passes"]
        assert passes.count(count) <= 6 + result.iterations + checks
        return most

    peak(1)
    assert peak(30) < 1.1 * peak(3) < 30 * 4000 * 4


@pytest.mark.parametrize(
    ("name", "method", "options"),
    [
        *product(("ball, linear", "margin, gaussian", "svm, linear"), (*EXACT[1:], *ROUGH), [{}]),
        ("margin, linear", "perceptron", {}),
        ("margin, linear", "frank-wolfe", {"stream": True}),
        ("ball, linear", "sublinear", {"stream": True}),
        ("ball, gaussian", "sublinear", {"kernel_columns": "estimated"}),
    ],
)
def test_ranks_agree_and_a_run_resumes_exactly(name, method, options):
    options = {"method": method, "tolerance": 1e-9, "max_iterations": 12, "seed": 3, **options}
    saved = []
    straight = solve(name, observer=lambda p: saved.append(p.checkpoint.to_bytes()), **options)
    resumed = solve(name, resume=Checkpoint.from_bytes(saved[(len(saved) - 1) // 2]), **options)
    assert_equal(resumed.solution, straight.solution)
    assert (resumed.objective, resumed.lower_bound) == (straight.objective, straight.lower_bound)

    # Sorted by class, so that some ranks lack one, and with both storages.
    shards = ranks.split("label", Y, 3)
    mixed = lambda rank, part: sparse.csr_array(part) if rank == 1 and "ball" in name else part  # noqa: E731
    shared = ranks.solve(X, CASES[name][1], shards, stored=mixed, **keywords(name), **options)
    assert shared.lower_bound - 1e-8 <= optimum(name) <= shared.objective + 1e-8
    assert method != "core-set" or shared.outcome == "optimal"
    if shared.lower_bound > 0:
        check_solution(name, shared)


def test_a_large_svm_starts_from_its_primal_fit_on_ranks_too():
    data, y = two_classes(np.random.default_rng(2), 1800, 4, gap=-0.3)
    shared = ranks.solve(data, y, ranks.split("label", y, 2), kind="l2_svm", weights=np.arange(1800) % 9)
    fit = optserve.solve(data, y, loss="squared_hinge", l2=1e-3, weights=np.arange(1800) % 9)
    assert (shared.outcome, shared.objective) == ("optimal", pytest.approx(fit.objective, rel=1e-6))


@pytest.mark.parametrize(
    ("method", "fields"), [("auto", {}), ("auto", KERNELS["gaussian"][0]), ("sublinear", {})]
)
def test_the_thread_count_does_not_change_the_answer(method, fields):
    points = np.random.default_rng(0).standard_normal((60_000, 2))
    one, three = (ball(points, method=method, max_iterations=2, threads=count, **fields) for count in (1, 3))
    assert one.radius == pytest.approx(three.radius, rel=1e-9)


@pytest.mark.parametrize("name", ["ball, linear", "margin, gaussian", "svm, linear", "qp"])
def test_a_start_at_the_optimum_is_kept(name):
    first = solve(name, tolerance=1e-10)
    again = solve(name, method="frank-wolfe", start=first, tolerance=1e-9)
    assert (again.iterations, again.outcome) == (0, "optimal")


def test_each_method_lists_its_kinds_and_the_others_refuse_them():
    takers = {
        kind: {
            m for m in catalog.methods() if any(p["kind"] == kind for p in catalog.describe(m)["problems"])
        }
        for kind in (*KINDS, "linear")
    }
    assert takers.pop("linear") & {*EXACT, *ROUGH, "perceptron"} == {"auto"}
    assert takers.pop("max_margin") == {*EXACT, *ROUGH, "perceptron"}
    assert all(methods == {*EXACT, *ROUGH} for methods in takers.values())


def shrinking():
    sizes = iter([3, 3, 2, 2, 2, 2])
    return Stream(lambda: [X[: next(sizes)]])


@pytest.mark.parametrize(
    ("data", "y", "options", "field", "words"),
    [
        (np.where(np.arange(144).reshape(36, 4) == 22, np.nan, X), None, {}, "X", "nan in row 5, column 2"),
        (sparse.csr_array(np.diag([1, np.inf, 1])), None, {"stream": True}, "X", "inf in row 1, column 1"),
        (X * 1e-170, None, {}, "X", "scale them up"),
        (X[:, :0], None, {}, "X", "no columns"),
        (X, Y, {}, "target", "has no target"),
        (X, None, {"weights": SHARES}, "weights", "takes no weights"),
        (X, None, {"bandwidth": 2}, "bandwidth", "set kernel to 'gaussian'"),
        (X * 1e90, None, {"kernel": "polynomial"}, "degree", "out of float64's range"),
        (X, None, {"kernel": "gaussian", "stream": True}, "kernel", "cannot take a stream"),
        (X, None, {"stream": True, "method": "primal-dual"}, "method", "try auto, core-set"),
        (X, None, {"method": "newton"}, "method", "needs a gradient"),
        (X, None, {"start": {"center": X[0]}}, "start", "core_set and weights"),
        (X, None, {"start": {"core_set": [36], "weights": [1]}}, "start", "rows of X"),
        (X, Y, {"kind": "max_margin", "start": {"core_set": [0], "weights": [1]}}, "start", "each class"),
        (X, SHARES, {"kind": "max_margin"}, "target", "max_margin needs exactly two"),
        (X, None, {"kind": "l2_svm"}, "target", "y is required"),
        (X, Y, {"kind": "l2_svm", "l2": 0}, "l2", "at least"),
        (X, Y, {"kind": "linear", "loss": "hinge", "method": "sublinear"}, "method", "not for linear"),
        (Stream(lambda: [X]), Y, {"kind": "linear", "loss": "hinge"}, "stream", "not of linear"),
        (Stream(lambda: [X, X[:, :2]]), None, {}, "X", "of 2 and of 4 columns"),
        (Stream(lambda: [(X, B), (X, B * np.nan)]), None, {"kind": "simplex_qp"}, "target", "in row 36"),
        (shrinking(), None, {}, "X", "same rows in every pass"),
    ],
)
def test_bad_input_is_refused_in_plain_words(data, y, options, field, words):
    with pytest.raises(InputError, match=words) as refusal:
        optserve.solve(data, y, **{"kind": "enclosing_ball", **options})
    assert refusal.value.field == field
