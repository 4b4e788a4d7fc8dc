"""The softmax loss against plain NumPy and SciPy."""

import tracemalloc
from dataclasses import dataclass
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse, special

import optserve
from optserve import Checkpoint, InputError, catalog, threads
from optserve.matrices import DenseMatrix, SparseMatrix
from optserve.spec import Shape
from tests.core.oracle import ROUGH, kept_sparse

METHODS = catalog.methods()


@dataclass
class Case:
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray | None
    fields: dict

    def accepts(self, method):
        model = catalog.model("linear", self.fields)
        return not METHODS[method]().refusal(
            model.traits(Shape(*self.X.shape, self.X.size, self.y.max() + 1))
        )

    def solve(self, method="auto", storage="dense", **options):
        X = self.X if storage == "dense" else kept_sparse(self.X)
        return optserve.solve(X, self.y, weights=self.weights, method=method, **self.fields, **options)

    def smooth(self, W, b):
        """The value without the l1 term, and its gradients in W and in b."""
        s = np.ones(len(self.y)) if self.weights is None else self.weights
        logs, own = special.log_softmax(self.X @ W.T + b, axis=1), np.eye(len(W))[self.y]
        u, l2 = (np.exp(logs) - own) * s[:, None] / s.sum(), self.fields.get("l2", 0)
        return (
            -s @ (logs * own).sum(axis=1) / s.sum() + l2 / 2 * (W**2).sum(),
            u.T @ self.X + l2 * W,
            u.sum(axis=0),
        )

    def objective(self, solution):
        W = solution["coefficients"]
        return self.smooth(W, solution["intercept"])[0] + self.fields.get("l1", 0) * abs(W).sum()

    def minimum(self):
        """By L-BFGS-B, with W split into its positive and negative parts."""
        classes, width, l1 = self.y.max() + 1, self.X.shape[1], self.fields.get("l1", 0)
        low, high = (
            np.resize(self.fields.get(*side), classes * width)
            for side in (("lower", -np.inf), ("upper", np.inf))
        )
        reach = np.inf if self.fields.get("intercept", True) else 0

        def both(x):
            up, down = x[:-classes].reshape(2, classes, width)
            value, of_W, of_b = self.smooth(up - down, x[-classes:])
            return value + l1 * x[:-classes].sum(), np.concatenate([l1 + of_W, l1 - of_W, of_b], axis=None)

        least = np.concatenate([low.clip(0), (-high).clip(0), [-reach] * classes])
        most = np.concatenate([high.clip(0), (-low).clip(0), [reach] * classes])
        options = {"ftol": 0, "gtol": 1e-11, "maxiter": 5000}
        return optimize.minimize(
            both, least.clip(0), jac=True, bounds=optimize.Bounds(least, most), options=options
        ).fun


def generated(rows, width, classes, *, seed=0, density=0.6, weighted=False, **fields):
    rng = np.random.default_rng(seed)
    X = (rng.standard_normal((rows, width)) + 0.5) * (rng.random((rows, width)) < density)
    z = X @ rng.standard_normal((width, classes)) * 1.5 / np.sqrt(width * density)
    y = (z - z.mean(axis=0) + rng.gumbel(size=z.shape)).argmax(axis=1)
    return Case(X, y, rng.integers(4, size=rows) * 1.5 if weighted else None, {"loss": "softmax", **fields})


BOX = {"lower": [-np.inf, 0, 0.1, -0.2], "upper": [0.1, np.inf, 0.6, 0.2]}
CASES = {
    label: generated(200, 4, 3, **variant)
    for label, variant in {
        "plain": {},
        "l2, weighted": {"l2": 0.01, "weighted": True},
        "weak l2, no intercept": {"l2": 1e-20, "intercept": False},
        "l1": {"l1": 0.02},
        "l1 and l2, weighted, no intercept": {"l2": 0.01, "l1": 0.02, "weighted": True, "intercept": False},
        "bounds": BOX,
        "l1, l2 and bounds": {"l2": 0.01, "l1": 0.02, **BOX},
    }.items()
}
PAIRS = [(name, method) for name, case in CASES.items() for method in METHODS if case.accepts(method)]
LARGE = generated(3000, 8, 4, weighted=True, l2=1e-3)


@cache
def minimum(name):
    return CASES[name].minimum()


@pytest.mark.parametrize(("name", "method"), PAIRS)
def test_every_method_finds_the_independent_optimum_on_either_storage(name, method):
    case, rough, least = CASES[name], method in ROUGH, minimum(name)
    options = {"tolerance": 0.01, "max_iterations": 40} if rough else {"tolerance": 1e-8}
    for storage in ("dense", "sparse"):
        result = case.solve(method, storage, **options)
        assert result.objective == pytest.approx(case.objective(result.solution), rel=1e-11)
        assert result.lower_bound <= least * (1 + 1e-12)
        assert result.objective <= least * (1.05 if rough else 1 + 1.01e-8)
        assert rough or result.outcome == "optimal"
        assert result.intercept.sum() == pytest.approx(0, abs=1e-12)
        if "lower" in case.fields:
            assert_array_equal(result.coefficients, np.clip(result.coefficients, BOX["lower"], BOX["upper"]))


@pytest.mark.parametrize("method", [method for method in METHODS if LARGE.accepts(method)])
def test_resuming_changes_nothing(method):
    saved, options = [], {"seed": 3, "tolerance": 0, "max_iterations": 3}
    straight = LARGE.solve(method, observer=lambda now: saved.append(now.checkpoint.to_bytes()), **options)
    resumed = LARGE.solve(method, resume=Checkpoint.from_bytes(saved[1]), **options)
    assert_array_equal(resumed.coefficients, straight.coefficients)
    assert (resumed.lower_bound, resumed.counters) == (straight.lower_bound, straight.counters)


def problem_of(case, matrix=None):
    model = catalog.model("linear", case.fields)
    return model.problem(matrix or DenseMatrix(case.X), case.y, weights=case.weights)


@pytest.mark.parametrize("name", CASES)
def test_no_bound_exceeds_the_minimum_and_near_it_they_are_tight(name):
    case, rng = CASES[name], np.random.default_rng(0)
    problem = problem_of(case)
    best = problem.variables(case.solve(tolerance=1e-12).solution)
    for distance in (30, 1, 0.1, 1e-2, 1e-4):
        point = problem.evaluate(
            problem.inside(best + distance * problem.free(best) * rng.standard_normal(problem.size))
        )
        sampled = problem.newton_model(problem.curvature(point, 50, "uniform", rng))
        for hint in (rng.standard_normal(problem.size), sampled, None):
            for target in (1.0, 1e-9):
                bound = problem.certify(point, hint, target, 100, rng).lower_bound
                assert bound <= minimum(name) * (1 + 1e-12)
    assert bound >= minimum(name) * (1 - 1e-7)


@pytest.mark.parametrize("matrix", [DenseMatrix, lambda X: SparseMatrix(sparse.csr_array(X))])
def test_derivatives_agree_with_differences_and_with_each_other(matrix):
    case, rng = CASES["l2, weighted"], np.random.default_rng(0)
    problem = problem_of(case, matrix(case.X))
    x, direction = rng.standard_normal((2, problem.size))
    point, ahead, behind = (problem.evaluate(x + step * direction) for step in (0, 1e-5, -1e-5))
    assert point.gradient @ direction == pytest.approx((ahead.objective - behind.objective) / 2e-5)
    curvature = problem.curvature(point, np.inf, "uniform", rng)
    product, hessian = problem.hessian_product(curvature, direction), problem.hessian(curvature)
    assert_allclose(product, (ahead.gradient - behind.gradient) / 2e-5, atol=1e-8)
    assert_allclose(hessian @ direction, product, atol=1e-14)
    some = np.array([0, 2, 4, 5, 9, 13], np.uint32)
    assert_allclose(problem.hessian(curvature, some), hessian[np.ix_(some, some)], atol=1e-14)
    batches = rng.permutation(problem.rows).astype(np.uint32).reshape(-1, 1)
    assert_allclose(np.mean([problem.batch_gradient(x, rows) for rows in batches], axis=0), point.gradient)
    samples = (problem.curvature(point, 60, "row-norm", rng) for _ in range(200))
    assert_allclose(
        np.mean([problem.hessian_product(c, direction) for c in samples], axis=0), product, atol=0.01
    )


@pytest.mark.parametrize(
    "matrix",
    [
        DenseMatrix,
        lambda X: DenseMatrix(np.asfortranarray(X, np.float32)),
        lambda X: SparseMatrix(sparse.csr_array(X)),
    ],
)
@pytest.mark.parametrize(("rows", "width", "count"), [(1, 1, 1), (700, 13, 5), (300, 40, 19)])
@pytest.mark.parametrize("binary", [False, True])
def test_block_products_match_numpy(matrix, rows, width, count, binary, monkeypatch):
    rng = np.random.default_rng(0)
    X = (1.0 if binary else rng.integers(-9, 9, (rows, width)) / 4) * (rng.random((rows, width)) < 0.4)
    chosen = rng.integers(rows, size=rows).astype(np.uint32)
    V, U, constant = rng.random((width, count)), rng.random((rows, count)), rng.random(count)
    monkeypatch.setattr(threads, "WORK_PER_THREAD", 3000)
    with threads.limit(3):
        part = matrix(X).take(chosen)
        assert_allclose(part.block_product(V, constant), X[chosen] @ V + constant, atol=1e-12)
        assert_allclose(part.block_transposed_product(U), [*X[chosen].T @ U, U.sum(axis=0)], atol=1e-12)


def test_a_sparse_column_is_centred_if_only_rows_without_weight_lack_it():
    X = np.array([[0, 1], [1e9, 0], [1e9 + 1, 0], [1e9 + 3, 0]])
    matrix = SparseMatrix(sparse.csr_array(X))
    assert matrix.centered(np.array([0.0, 1, 1, 1]))[0].shift.tolist() == [1e9, 0]
    assert matrix.take(np.arange(1, 4, dtype=np.uint32)).centered(None)[0].shift.tolist() == [1e9, 0]


@pytest.mark.parametrize("l2", [0, 0.02])
def test_two_classes_give_logistic_regression(l2):
    case = generated(300, 5, 2, weighted=True, l2=l2)
    two = case.solve(tolerance=1e-12)
    one = optserve.solve(case.X, case.y, weights=case.weights, loss="logistic", l2=l2 / 2, tolerance=1e-12)
    assert two.objective == pytest.approx(one.objective, rel=1e-11)
    assert_allclose(two.coefficients, [-one.coefficients / 2, one.coefficients / 2], atol=1e-5)
    assert_allclose(two.intercept, [-one.intercept / 2, one.intercept / 2], atol=1e-5)


def test_the_units_and_levels_of_columns_do_not_matter():
    case = CASES["plain"]
    X = case.X * [1e5, 1e-4, 1e-3, 1] + [0, 0, 500, 0]
    result = optserve.solve(
        np.column_stack([X, X[:, 0], np.full(len(X), 7)]), case.y, loss="softmax", tolerance=1e-9
    )
    assert result.outcome == "optimal"
    assert result.objective == pytest.approx(minimum("plain"), rel=1e-8)


@pytest.mark.parametrize("labels", [["pear", "apple", "fig"], [7, -2, 3], [0.5, -1.0, 0.0], ["z", 1, "a"]])
def test_classes_are_any_labels_in_order(labels):
    case = CASES["l2, weighted"]
    y = np.array(labels, object if labels[0] == "z" else None)[case.y]
    result = optserve.solve(case.X, y, weights=case.weights, **case.fields)
    assert result.classes == [labels[k] for k in (1, 2, 0)]
    assert_allclose(result.coefficients, case.solve().coefficients[[1, 2, 0]], atol=1e-3)


@pytest.mark.parametrize("name", ["plain", "l1", "bounds"])
def test_a_solution_is_a_start(name):
    first = CASES[name].solve(tolerance=1e-12)
    again = CASES[name].solve(start=first, max_iterations=0)
    assert again.outcome == "optimal"
    assert_allclose(again.coefficients, first.coefficients, atol=1e-12)
    assert_allclose(again.intercept, first.intercept, atol=1e-12)


Y = np.arange(300) % 3


@pytest.mark.parametrize(
    ("given", "field", "words"),
    [
        ({"y": Y * 0}, "target", "only one class"),
        ({"y": np.linspace(0, 1, 300)}, "target", "300 different values"),
        ({"y": np.arange(300) % 120 / 7}, "target", "not whole numbers"),
        ({"y": np.where(Y, Y, np.nan)}, "target", "not a label"),
        ({"weights": Y != 1}, "weights", "every row of class 1"),
        ({"offset": Y}, "offset", "cancel"),
        ({"start": np.zeros((2, 3))}, "start", r"shape \(3, 2\)"),
        ({"start": {"coefficients": np.zeros((3, 2)), "classes": [1, 2, 3]}}, "start", "other classes"),
        ({"method": "sdca"}, "method", "one predictor"),
    ],
)
def test_bad_input_is_refused_by_name(given, field, words):
    with pytest.raises(InputError, match=words) as refusal:
        optserve.solve(np.ones((300, 2)), **{"y": Y, "loss": "softmax", "l2": 1, **given})
    assert refusal.value.field == field


@pytest.mark.parametrize("X", [np.zeros((7, 0)), np.zeros((7, 2)), sparse.csr_array((7, 2))])
@pytest.mark.parametrize("intercept", [True, False])
def test_no_information_in_the_columns(X, intercept):
    result = optserve.solve(X, Y[:7], loss="softmax", intercept=intercept)
    assert (result.outcome, result.coefficients.any()) == ("optimal", False)
    assert_allclose(special.softmax(result.intercept), np.array([3, 2, 2]) / 7 if intercept else 1 / 3)


def separable(kind):
    case = generated(300, 4, 3, density=1)
    X, y, rare = case.X, case.y, np.flatnonzero(case.y == 0)[0]
    if kind == "wholly":
        y = X[:, :3].argmax(axis=1)
    elif kind == "one class":
        y = np.where(X[:, 0] + X[:, 1] > 2, 2, y % 2)
    elif kind == "a level that one class lacks":
        X[:, 3] = (y != 1) & (X[:, 3] > 1)
    elif kind == "one row, by two columns":
        X[:, 3] = X[:, 2]
        X[rare, 3] += 1
    return X, y


@pytest.mark.parametrize(
    "kind", ["wholly", "one class", "a level that one class lacks", "one row, by two columns"]
)
@pytest.mark.parametrize(
    ("method", "tolerance"), [("auto", 1e-6), ("auto", 0.1), ("newton", 1e-10), ("lbfgs", 1e-4)]
)
def test_separable_classes_have_no_minimum(kind, method, tolerance):
    X, y = separable(kind)
    for data in (X, kept_sparse(X)):
        result = optserve.solve(
            data,
            y,
            loss="softmax",
            method=method,
            tolerance=tolerance,
            lower=0 if method == "auto" and tolerance > 0.01 else None,
        )
        assert result.outcome == "unbounded"
        assert '"l2"' in result.message
    for remedy in ({"l2": 1e-4}, {"l1": 1e-3}, {"lower": -3, "upper": 3}):
        assert optserve.solve(X, y, loss="softmax", **remedy).outcome == "optimal"


@pytest.mark.parametrize("kind", ["one class", "one row, by two columns", "nearly"])
def test_the_search_without_a_dense_matrix_agrees(kind, monkeypatch):
    monkeypatch.setattr("optserve.problems.softmax.separation._MOST_FACTORED", 0)
    X, y = separable("one class" if kind == "nearly" else kind)
    if kind == "nearly":
        y[np.argsort(X[:, 0] + X[:, 1])[200]] = 2
    assert optserve.solve(X, y, loss="softmax").outcome == ("optimal" if kind == "nearly" else "unbounded")


@pytest.mark.parametrize("intercept", [True, False])
def test_unbounded_is_said_exactly_when_a_linear_program_finds_a_direction(intercept):
    outcomes = set()
    for seed in range(25):
        case = generated(30, 4, 3, seed=seed, density=0.3, intercept=intercept)
        A, unit = np.column_stack([case.X, np.full(30, intercept)]), np.eye(3)
        margins = np.array(
            [np.kron(unit[y] - rival, a) for a, y in zip(A, case.y, strict=True) for rival in unit]
        )
        limits = optimize.LinearConstraint(margins, 0, 1)
        gain = -optimize.milp(-margins.sum(axis=0), constraints=limits, bounds=optimize.Bounds()).fun
        outcome = case.solve(tolerance=[0.3, 1e-6][seed % 2]).outcome
        assert outcome == ("unbounded" if gain > 0.5 else "optimal"), seed
        outcomes.add(outcome)
    assert len(outcomes) == 2


def test_the_intercepts_are_not_penalised():
    case = generated(200, 4, 3, weighted=True, l2=1e9)
    result, totals = case.solve(tolerance=1e-10), np.bincount(case.y, case.weights)
    assert result.outcome == "optimal"
    assert_allclose(special.softmax(result.intercept), totals / totals.sum(), rtol=1e-6)


@pytest.mark.parametrize("name", ["plain", "l2, weighted", "l1"])
def test_a_start_that_saturates_every_row_is_recovered_from(name):
    case = CASES[name]
    result = case.solve(start=1e4 * np.random.default_rng(0).standard_normal((3, 4)))
    assert result.outcome == "optimal"
    assert result.objective == pytest.approx(minimum(name), rel=1e-6)


def test_correlated_columns_cost_block_newton_few_more_products():
    case = generated(4000, 40, 5, density=1, l2=1e-8)
    plain = case.solve("block-newton")
    turn = np.linalg.qr(np.random.default_rng(1).standard_normal((40, 40)))[0]
    case.X = case.X * np.geomspace(1, 1e-3, 40) @ turn
    hard = case.solve("block-newton")
    assert plain.outcome == hard.outcome == "optimal"
    assert hard.counters["hessian_products"] <= 2 * plain.counters["hessian_products"] <= 40


def test_one_block_serves_when_one_for_each_class_is_too_large(monkeypatch):
    monkeypatch.setattr("optserve.problems.softmax.preconditioners._SMALL", 0)
    case = generated(150, 20, 6, density=1, l2=1e-3)
    states = []
    result = case.solve(
        "block-newton", tolerance=1e-9, observer=lambda now: states.append(now.checkpoint.state)
    )
    assert len(states[-1].blocks.factors) == 1
    assert result.objective == pytest.approx(case.minimum(), rel=1e-8)


@pytest.mark.parametrize("intercept", [True, False])
def test_wide_data_with_a_few_long_rows_takes_few_products(intercept):
    case = generated(300, 600, 4, density=0.03, weighted=True, l2=1 / 300, intercept=intercept)
    case.X *= np.exp(np.random.default_rng(1).standard_normal((300, 1)))
    case.X[-10:] = case.X[-20:-10] * 1.01  # Near copies, some with other labels.
    warm, generic = case.solve(storage="sparse"), case.solve("newton-cg", "sparse")
    cold = case.solve("block-newton", warm_start=False)
    assert warm.outcome == cold.outcome == generic.outcome == "optimal"
    assert warm.objective == pytest.approx(generic.objective, rel=1e-6)
    assert cold.objective == pytest.approx(case.objective(warm.solution), rel=1e-6)
    assert warm.iterations < cold.iterations
    assert 3 * cold.counters["hessian_products"] < generic.counters["hessian_products"]


SHAPED = [
    ("block-lbfgs", (20_011, 9, 3), 0.6),  # It has rows to spare for a warm start.
    ("block-lbfgs", (1203, 67, 9), 0.1),
    ("kernel-lbfgs", (131, 401, 3), 1.0),  # It builds A A' after one product.
    ("kernel-lbfgs", (131, 401, 9), 0.1),
]


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(("method", "shape", "density"), SHAPED)
def test_auto_proves_each_shape_by_its_own_method_and_resumes(method, shape, density, intercept):
    case, saved = generated(*shape, density=density, weighted=True, l2=1e-3, intercept=intercept), []
    storage = "sparse" if density < 0.3 else "dense"
    result = case.solve("auto", storage, observer=lambda now: saved.append(now.checkpoint.to_bytes()))
    least = case.minimum()
    assert (result.outcome, result.method) == ("optimal", method)
    assert result.lower_bound <= least * (1 + 1e-12)
    assert case.objective(result.solution) <= least * (1 + 1e-6)
    resumed = case.solve("auto", storage, resume=Checkpoint.from_bytes(saved[(len(saved) - 1) // 2]))
    assert_array_equal(resumed.coefficients, result.coefficients)


def test_a_warm_start_survives_a_sample_that_overstates_rare_classes():
    X, y = np.random.default_rng(0).standard_normal((30_000, 3)), np.zeros(30_000)
    y[:2] = 1, 2
    for seed in range(8):
        assert optserve.solve(X, y, loss="softmax", l2=1e-3, seed=seed).outcome == "optimal"


def test_a_solve_needs_little_memory_beyond_the_data():
    case = generated(30_000, 100, 5, density=1, l2=1e-3)
    case.solve()
    tracemalloc.start()
    try:
        case.solve(threads=2)
        assert tracemalloc.get_traced_memory()[1] <= 0.3 * case.X.nbytes
    finally:
        tracemalloc.stop()
