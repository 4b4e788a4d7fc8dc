"""A lower bound is never above the minimum, however awkward the data or poor the iterate."""

import math
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from optserve.factors import cholesky
from optserve.matrices import DenseMatrix
from optserve.models.linear import LinearModel
from optserve.problems import gentle, rounding
from optserve.problems.base import Curvature, NewtonModel
from optserve.problems.box import Box
from optserve.problems.design import measure
from optserve.problems.inputs import linear_problem
from optserve.problems.penalties import Penalty
from tests.core import ranks
from tests.core.oracle import METHODS, Case, generated

QUIRKS = ["units", "far", "twin", "near twin", "constant", "empty", "rare", "one-hot", "outlier"]


def awkward(seed, rows, loss, quirks, **problem):
    case, rng = generated(seed, rows, 5, loss, **problem), np.random.default_rng(seed)
    X = case.X * 10.0 ** rng.uniform(-5, 5, 5) if "units" in quirks else case.X
    extra = {
        "far": 1e4 + rng.standard_normal(rows),
        "twin": 3 * X[:, 0],
        "near twin": X[:, 1] * (1 + 1e-4 * rng.standard_normal(rows)),
        "constant": np.full(rows, 0.1),
        "empty": np.zeros(rows),
        "rare": np.isin(np.arange(rows), [case.y.argmin(), case.y.argmax()]),
        "one-hot": np.eye(3)[np.arange(rows) % 3],
        "outlier": rng.standard_cauchy(rows),
    }
    case.X = np.column_stack([X, *(extra[quirk] for quirk in quirks if quirk in extra)])
    return case


cases = st.builds(
    awkward,
    seed=st.integers(0, 10**6),
    rows=st.sampled_from([150, 600]),
    loss=st.sampled_from(["logistic", "squared"]),
    quirks=st.lists(st.sampled_from(QUIRKS), unique=True, max_size=4),
    density=st.sampled_from([0.4, 1.0]),
    weighted=st.booleans(),
    l2=st.sampled_from([0, 1e-12, 1e-5, 1.0]),
    l1=st.sampled_from([0, 0, 1e-6, 0.02]),
    intercept=st.booleans(),
)
storages = st.sampled_from(["dense", "sparse"])


@given(cases, storages)
def test_auto_reaches_the_minimum_and_proves_it(case, storage):
    result, minimum = case.solve("auto", storage, tolerance=1e-8), case.minimum()
    assert result.outcome == "optimal"
    assert result.lower_bound <= minimum * (1 + 1e-12)
    assert case.objective(result.coefficients, result.intercept) <= minimum * (1 + 1.1e-8)


@given(cases, storages, st.sampled_from(list(METHODS)), st.sampled_from([0, 1, 3, 60]))
def test_a_bound_holds_wherever_a_method_stops(case, storage, method, steps):
    result = case.solve(method if case.accepts(method) else "fista", storage, max_iterations=steps)
    assert 0 <= result.lower_bound <= case.minimum() * (1 + 1e-12)


@given(cases, st.integers(0, 10**6))
def test_a_misleading_hint_cannot_make_the_bound_wrong(case, seed):
    rng, model = np.random.default_rng(seed), LinearModel(case.loss, case.l2, case.l1, case.intercept)
    problem = linear_problem(DenseMatrix(case.X), case.y, model, weights=case.weights, offset=case.offset)
    point = problem.evaluate(problem.start())
    rows = np.flatnonzero(rng.random(len(case.y)) < 0.3).astype(np.uint32)
    overconfident = NewtonModel(
        Curvature(rows, rng.random(len(rows)), 1.0), cholesky(1e30 * np.eye(problem.size))
    )
    minimum = case.minimum()
    for hint in (overconfident, 0.1 * rng.standard_normal(len(case.y)), np.zeros(len(case.y))):
        with np.errstate(all="ignore"):
            bound = problem.certify(point, hint, 1e-3, 0, rng).lower_bound
        assert bound <= minimum * (1 + 1e-12)


@pytest.mark.parametrize("closeness", [1e-4, 1e-6, 1e-7, 1e-9, 1e-11])
@pytest.mark.parametrize("method", ["auto", "lbfgs", "newton"])
def test_signal_hidden_between_nearly_equal_columns_is_not_overlooked(method, closeness):
    a, b, noise = np.random.default_rng(0).standard_normal((3, 500))
    y = a + b + 0.1 * noise
    minimum = Case(np.column_stack([a, b]), y, "squared").minimum()
    result = Case(np.column_stack([a, a + closeness * b]), y, "squared").solve(method)
    assert result.lower_bound <= minimum * (1 + 1e-5)
    assert result.outcome == "optimal" or closeness < 1e-7 or method == "lbfgs"


def test_the_bound_is_tight_even_under_a_tiny_penalty():
    case = awkward(1, 600, "logistic", ["units", "far"], l2=1e-12)
    result = case.solve("lbfgs", max_iterations=5)
    shortfall, excess = case.minimum() - result.lower_bound, result.objective - case.minimum()
    assert math.isclose(shortfall, 0, abs_tol=excess + 1e-7)


@pytest.mark.parametrize("l2", [0, 1e-3])
@pytest.mark.parametrize("huge", [1e6, 1e9, 1e16, 1e30])
@pytest.mark.parametrize("method", ["auto", "lbfgs", "newton"])
def test_one_huge_entry_does_not_hide_the_rest_of_its_column(method, huge, l2):
    case = generated(0, 300, 3, "logistic", l2=l2)
    plain, row = case.solve(tolerance=1e-10), case.y.argmax()
    case.X[row, 0] = math.copysign(huge, plain.coefficients[0])
    attainable = case.objective(plain.coefficients, plain.intercept)
    result = case.solve(method)
    assert result.lower_bound <= attainable
    assert result.outcome == "optimal" or huge > 1e9 or method != "auto"


@pytest.mark.parametrize("loss", ["logistic", "squared"])
def test_optimal_holds_for_the_solution_as_it_is_handed_back(loss):
    case = generated(0, 500, 2, loss)
    case.X = np.column_stack([case.X, case.X[:, 0] + 1.7e9])
    result = case.solve(tolerance=1e-8)
    returned = case.objective(result.coefficients, result.intercept)
    assert returned <= result.lower_bound * (1 + 2e-8) if result.converged else result.warnings


def test_a_start_with_the_other_positive_label_is_turned_round():
    case = generated(0, 200, 3, "logistic", l2=0.01)
    first = case.solve(positive_label=0)
    assert case.solve(start=first, max_iterations=0).objective == pytest.approx(first.objective, rel=1e-12)


SMOOTH = ["logistic", "squared", "poisson", "gamma", "tweedie", "squared_hinge", "huber"]


def near_the_minimum(seed, loss, distance, **fields):
    """A problem, a point at about this distance from its minimum, and that minimum."""
    case, rng = generated(seed, 400, 4, loss, **fields), np.random.default_rng(seed)
    model = LinearModel(case.loss, case.l2, case.l1, case.intercept)
    problem = linear_problem(DenseMatrix(case.X), case.y, model, weights=case.weights, offset=case.offset)
    x = problem.variables(case.solve(tolerance=1e-12).solution)
    least = problem.evaluate(x).objective
    return problem, problem.evaluate(x + distance * rng.standard_normal(len(x)) * (x != 0)), least


@given(
    st.integers(0, 10**6),
    st.sampled_from(SMOOTH),
    st.sampled_from([1e-6, 1e-3, 0.1]),
    st.fixed_dictionaries(
        {"l2": st.sampled_from([0, 1e-3, 10.0]), "l1": st.sampled_from([0, 0.02]), "weighted": st.booleans()}
    ),
)
def test_a_bound_that_takes_no_pass_or_one_holds_near_the_minimum(seed, loss, distance, fields):
    (problem, point, least), rng = (
        near_the_minimum(seed, loss, distance, **fields),
        np.random.default_rng(seed),
    )
    model = problem.newton_model(problem.curvature(problem.evaluate(0.9 * point.x), 100, "uniform", rng))
    for hint, target in product((None, model), (1e-6, 1e-3, 0.1)):
        with np.errstate(all="ignore"):
            assert problem.certify(point, hint, target * least, 0, rng).lower_bound <= least * (1 + 1e-12)


@pytest.mark.parametrize("loss", SMOOTH)
def test_the_slack_of_a_gentle_move_is_no_less_than_the_true_one(loss):
    (problem, point, _), rng = near_the_minimum(0, loss, 0.1, l2=1e-3), np.random.default_rng(0)
    for length in (1e-3, 0.3, 30.0):
        step = length * rng.standard_normal(problem.size)
        slack = gentle.Mover(problem, point, Curvature(None, point.curvatures + 1e-9, 1.0)).moved(step)[1]
        room = 0.9 * point.curvatures * gentle._room(problem, point, Curvature(None, point.curvatures, 1.0))
        change = np.clip((point.curvatures + 1e-9) * problem.design.product(step), -abs(room), abs(room))
        z = problem.predictors(point.x)
        true = problem.design.matrix.total_slack(problem.loss.slack_loop(), problem.targets, z, change)
        excess = 1 + 1e-6 if problem.loss.conjugate else 1.1  # Of a slack that is found numerically.
        assert true / excess <= slack * problem.total_weight <= 3 * true


@pytest.mark.parametrize("loss", SMOOTH[:-1])
def test_a_small_gradient_is_proven_without_a_pass_though_there_is_an_intercept(loss):
    problem, point, least = near_the_minimum(0, loss, 1e-5, l2=1e-2)
    with problem.work.certifying():
        bound = problem.certify(point, None, 1e-6 * least, 0, np.random.default_rng(0)).lower_bound
    assert bound >= least * (1 - 1e-6)
    assert problem.work.counts["certificate_passes"] == 0


@pytest.mark.parametrize("loss", SMOOTH[:-1])
def test_balancing_without_a_pass_costs_and_moves_no_more_than_it_says(loss):
    problem, point, _ = near_the_minimum(1, loss, 0.01, l2=1e-3)
    design, z, imbalance = problem.design, problem.predictors(point.x), point.gradient[-1]
    slack, doubt = gentle.balanced(problem, point, imbalance, 0.0)
    room = np.maximum(1 - problem.targets.y * z, 0) if loss == "squared_hinge" else point.curvatures
    change = -imbalance * room / room.mean()
    true = design.matrix.total_slack(problem.loss.slack_loop(), problem.targets, z, change) / len(z)
    assert true / 1.1 <= slack <= 3 * true
    moved = abs(design.transposed_product(change)[:-1]) / len(z)
    assert (moved <= doubt * rounding.deviations(design.columns, len(z)) + 1e-15).all()


def test_a_deviation_is_that_of_all_shards_though_each_has_its_own_shift():
    shards = [np.zeros((1, 1)), np.tile([[1.0], [3], [1]], (33, 1)), np.tile([[-1.0], [-3], [-1]], (33, 1))]
    shards[1][49], shards[2][49] = 1.0, -1.0
    found = ranks.on_ranks(3, lambda comm: measure(DenseMatrix(shards[comm.rank]), None, True, comm)[1])[0]
    assert found.stored < np.vstack(shards).std() <= rounding.deviations(found, 199)


def test_a_strength_of_minus_zero_is_zero():
    box, w, v = Box(np.array([-1.0]), np.array([2.0])), np.zeros(1), np.ones(1)
    assert Penalty(-0.0, 0.0, box).slack(w, v) == 2.0
