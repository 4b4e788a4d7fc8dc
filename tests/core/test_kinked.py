"""The losses with a kink: their certificate, and the methods made for them."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize

import optserve
from optserve import Checkpoint, catalog
from optserve.matrices import as_matrix
from optserve.problems import row_systems
from tests.core.oracle import KINKED, Case, generated

PENALTIES = {
    "none": {},
    "l2": {"l2": 0.02},
    "l1": {"l1": 0.02, "intercept": False},
    "both": {"l1": 0.02, "l2": 0.02},
    "positive": {"lower": 0.0},
    "l1 in a box": {"l1": 0.01, "lower": -0.2, "upper": np.array([0.3, -0.1, -0.2, 1, 1])},
}
SMALL = {
    f"{loss}, {label}": generated(1, 40, 5, loss, density=0.7, weighted=True, **penalty)
    for loss in sorted(KINKED)
    for label, penalty in PENALTIES.items()
}


def tall(loss, rows=3000, **problem):
    """With columns from 1e-3 to 1e5 in size, a repeated one, and one that only two rows carry."""
    case = generated(2, rows, 8, loss, **problem)
    X = np.column_stack([case.X * np.geomspace(1e-3, 1e5, 8), case.X[:, 0], np.arange(rows) < 2])
    return replace(case, X=X)


def quantile_minimum(case, quantile):
    """From the dual linear program, which has only as many constraints as there are columns."""
    A = np.column_stack([case.X / abs(case.X).max(axis=0), np.ones(len(case.y))])
    found = optimize.linprog(-case.y, A_eq=A.T, b_eq=np.zeros(A.shape[1]), bounds=(quantile - 1, quantile))
    return -found.fun / len(case.y)


@pytest.mark.parametrize("name", SMALL)
def test_auto_proves_ten_digits_and_no_bound_is_ever_above_the_minimum(name):
    case, least, bounds = SMALL[name], SMALL[name].minimum(), []
    result = case.solve(tolerance=1e-10, observer=lambda p: bounds.append(p.metric.lower_bound))
    assert result.outcome == "optimal"
    assert case.objective(result.coefficients, result.intercept) <= least * (1 + 1e-10)
    for method in filter(case.accepts, ("subgradient", "smoothing", "sdca")):
        case.solve(
            method, tolerance=0, max_iterations=40, observer=lambda p: bounds.append(p.metric.lower_bound)
        )
    assert max(bounds) <= least * (1 + 1e-13)


@pytest.mark.parametrize("name", SMALL)
def test_the_certificate_needs_no_hint_and_trusts_none(name):
    case, rng = SMALL[name], np.random.default_rng(0)
    best = case.solve(tolerance=1e-11)
    model = catalog.model("linear", case.fields)
    problem = model.problem(as_matrix(case.X), case.y, weights=case.weights, offset=case.offset)
    x = problem.variables(best.solution)
    with np.errstate(all="ignore"):
        alone = problem.certify(problem.evaluate(x), None, 1e-7 * best.objective, 300, rng)
        assert best.objective * (1 - 1e-6) <= alone.lower_bound <= best.objective
        for size in (0.01, 1, 100):
            point = problem.evaluate(problem.prox(x + size * rng.standard_normal(len(x)), 0.0))
            for hint in (None, size * rng.standard_normal(40), np.full(40, np.nan)):
                assert problem.certify(point, hint, 1e-9, 50, rng).lower_bound <= best.objective


@pytest.mark.parametrize("quantile", [0.5, 0.05])
def test_quantile_regression_on_unscaled_columns_matches_the_linear_program(quantile):
    case = tall("quantile", parameters={"quantile": quantile})
    result = case.solve(tolerance=1e-9)
    assert (result.outcome, result.method) == ("optimal", "interior-point")
    assert result.objective == pytest.approx(quantile_minimum(case, quantile), rel=2e-9)
    assert result.iterations <= 30


def test_screening_saves_work_and_changes_no_answer():
    case = generated(2, 10_000, 10, "hinge", l2=1e-4)
    on, off = (case.solve("interior-point", screening=flag, tolerance=1e-9) for flag in (True, False))
    assert on.outcome == off.outcome == "optimal"
    assert on.objective == pytest.approx(off.objective, rel=2e-9)
    assert on.counters["passes"] < 0.7 * off.counters["passes"]


def test_a_screened_solve_resumes_exactly():
    case, saved = tall("absolute", l1=1e-3, lower=-5.0), []
    straight = case.solve(observer=lambda p: saved.append(p.checkpoint.to_bytes()))
    checkpoint = Checkpoint.from_bytes(saved[-3])
    assert len(checkpoint.state.screen.rows) < 1000
    assert_array_equal(case.solve(resume=checkpoint).coefficients, straight.coefficients)


@pytest.mark.parametrize("storage", ["dense", "sparse"])
def test_wide_data_is_solved_through_its_rows_with_exact_zeros(storage):
    case = generated(3, 20, 700, "absolute", density=0.08, l1=0.01)
    result = case.solve("auto", storage, tolerance=1e-9)
    assert result.outcome == "optimal"
    assert result.objective == pytest.approx(case.minimum(), rel=2e-9)
    assert 0 < np.count_nonzero(result.coefficients) < 20


def test_a_problem_too_large_to_factor_is_solved_by_conjugate_gradients(monkeypatch):
    monkeypatch.setattr(row_systems, "MOST_FACTORED", 20)
    monkeypatch.setattr(row_systems, "_MOST_PRECONDITIONED", 20)
    case = generated(3, 80, 60, "hinge", density=0.3, l1=0.02)
    result = case.solve()
    assert result.outcome == "optimal"
    assert result.objective == pytest.approx(case.minimum(), rel=1e-6)


def test_perfect_fits_are_optimal():
    separable = Case([1, 2, 3, 4], [0, 0, 1, 1], "hinge").solve(tolerance=1e-10)
    assert (separable.outcome, separable.objective) == ("optimal", 0)
    line = Case([0.1, 0.2, 0.7, 1.3], [1.3, 1.6, 3.1, 4.9], "absolute").solve(tolerance=1e-10)
    assert line.outcome == "optimal"
    assert_allclose([*line.coefficients, line.intercept], [3, 1])
    constant = Case([1, 2, 3], [5, 5, 5], "quantile", l1=0.1).solve()
    assert (constant.outcome, constant.iterations, constant.intercept) == ("optimal", 0, 5)


def test_classes_separable_in_part_have_a_hinge_minimum():
    case = Case([[1, 0], [2, 0], [2, 0], [3, 0], [0, 1], [5, 2]], [0, 0, 1, 1, 1, 1], "hinge")
    result = case.solve(tolerance=1e-10)
    assert result.outcome == "optimal"
    assert result.objective == pytest.approx(1 / 3, rel=1e-9)


def test_smoothing_takes_far_fewer_steps_than_the_subgradient_method():
    case = generated(0, 500, 20, "hinge", l2=0.01)
    least = case.solve(tolerance=1e-10).objective

    def steps(method, error):
        metrics = case.solve(method, tolerance=error / 10, max_iterations=2000).metrics
        return next((m.iteration for m in metrics if m.objective <= least * (1 + error)), np.inf)

    assert steps("subgradient", 1e-2) <= 200
    assert steps("smoothing", 1e-5) <= min(1000, steps("subgradient", 1e-5) / 2)


def test_the_subgradient_method_proves_its_default_tolerance_with_no_penalty():
    result = tall("absolute", rows=500).solve("subgradient")
    assert result.outcome == "optimal"
    assert 1e-6 < result.gap <= 0.05


def test_a_fixed_smoothing_costs_at_most_half_of_mu():
    case = SMALL["absolute, l2"]
    result = case.solve("smoothing", mu=0.2, max_iterations=300)
    assert result.objective == pytest.approx(case.objective(result.coefficients, result.intercept))
    assert 1e-6 < result.objective - case.minimum() <= 0.1


@pytest.mark.parametrize("order", ["reshuffled", "shuffled-once", "with-replacement"])
@pytest.mark.parametrize("shrinking", [False, True])
def test_sdca_converges_in_every_order(order, shrinking):
    case = generated(4, 300, 10, "hinge", l2=0.05)
    result = case.solve("sdca", order=order, shrinking=shrinking)
    assert result.outcome == "optimal"
    assert result.objective == pytest.approx(case.solve("interior-point").objective, rel=1e-6)


@pytest.mark.parametrize("loss", ["hinge", "quantile", "squared_hinge", "huber", "squared"])
@pytest.mark.parametrize("more", [{"intercept": False}, {"l1": 1e-3, "upper": 0.3, "weighted": True}])
def test_shrinking_saves_sdca_most_of_its_passes(loss, more):
    case = generated(5, 300, 600, loss, density=0.03, l2=3e-4, **more)
    quick = case.solve("sdca", "sparse", shrinking=True)
    assert quick.outcome == "optimal"
    plain = case.solve("sdca", "sparse", max_iterations=round(quick.counters["passes"]))
    assert plain.lower_bound <= quick.objective
    assert plain.gap > quick.gap


def test_auto_leaves_sdca_at_once_when_the_columns_are_unscaled():
    case = generated(6, 4000, 300, "hinge", density=0.05, l2=1e-3)
    assert case.solve("auto", "sparse").method == "sdca"
    result = replace(case, X=1000 * case.X).solve("auto", "sparse")
    assert (result.outcome, result.method) == ("optimal", "interior-point")
    assert "l2 is weak" in result.reason


def test_a_loss_of_ones_own_with_two_kinks_goes_to_the_subgradient_method():
    class Insensitive(optserve.Loss):
        name, smooth, of_residual = "insensitive", False, True

        @staticmethod
        def derivatives(y, z):
            return max(abs(z - y) - 0.5, 0.0), 1.0 * (z - y > 0.5) - 1.0 * (y - z > 0.5), 0.0

    x = np.arange(10.0)
    result = optserve.solve(x[:, None], 2 * x, loss=Insensitive, max_iterations=500)
    assert (result.method, result.objective) == ("subgradient", 0)
    with pytest.raises(optserve.InputError, match="two straight lines"):
        optserve.solve(x[:, None], 2 * x, loss=Insensitive, l2=1.0, method="sdca")
