"""`sdca` with shrinking: its packed rows, its rounds in single precision, and when `auto` takes it."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import optserve
from optserve import Checkpoint
from optserve.methods.stochastic.dual_kernels import AIM, BEND, DUAL
from tests.core.oracle import KINKED, SMOOTH, generated

# Rows, columns, density and storage. Few dense rows are packed as their Gram matrix.
LAYOUTS = {"gram": (21, 67, 1.0, "dense"), "dense": (45, 27, 1.0, "dense"), "sparse": (45, 67, 0.2, "sparse")}


def laid_out(layout, loss, **problem):
    rows, columns, density, storage = LAYOUTS[layout]
    return generated(1, rows, columns, loss, density=density, l2=0.05, **problem), storage


def swept(case, storage, **options):
    return case.solve("sdca", storage, shrinking=True, **options)


def least(case):
    return case.solve("interior-point", tolerance=1e-11).objective if case.loss in KINKED else case.minimum()


def assert_proven(case, result, minimum):
    assert (result.outcome, result.method) == ("optimal", "sdca")
    assert result.objective == pytest.approx(case.objective(result.coefficients, result.intercept), rel=1e-9)
    assert result.objective == pytest.approx(minimum, rel=1e-8)
    assert result.lower_bound <= minimum + 1e-12 * abs(minimum)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("more", [{"intercept": False}, {"weighted": True}, {"l1": 0.01, "lower": -0.05}])
@pytest.mark.parametrize("loss", [*SMOOTH, *sorted(KINKED)])
def test_single_precision_sweeps_reach_ten_digits(loss, more, layout):
    case, storage = laid_out(layout, loss, **more)
    assert_proven(case, swept(case, storage, tolerance=1e-10), least(case))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("loss", ["hinge", "logistic"])
@pytest.mark.parametrize("unit", [1e-30, 1e30])
def test_columns_may_be_beyond_single_precisions_range(unit, loss, layout):
    case, storage = laid_out(layout, loss)
    scaled = replace(case, X=unit * case.X, l2=unit**2 * case.l2)
    assert_proven(scaled, swept(scaled, storage, tolerance=1e-10), least(case))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge", "poisson"])
def test_rows_may_be_empty_repeated_or_weightless(loss, layout):
    case, storage = laid_out(layout, loss)
    case.X[:4], case.X[[8, -1]], case.X[:, 3] = case.X[4:8], 0.0, 0.0
    case = replace(case, weights=np.arange(len(case.y)) % 4)
    assert_proven(case, swept(case, storage, tolerance=1e-10), least(case))


@pytest.mark.parametrize("width", [2**16 - 1, 2**16, 2**16 + 1])
def test_the_last_columns_are_reached_with_short_and_long_indices(width):
    case = generated(2, 40, 20, "squared_hinge", density=0.3, l2=0.05)
    X = sparse.hstack([sparse.csr_array((40, width - 20)), sparse.csr_array(case.X)], "csr")
    result = optserve.solve(X, case.y, **case.fields, method="sdca", shrinking=True, tolerance=1e-12)
    assert_allclose(result.coefficients[-20:], case.solve("newton", tolerance=1e-12).coefficients, atol=1e-5)
    assert not result.coefficients[:-20].any()
    assert result.counters["passes"] < 200


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("loss", ["hinge", "logistic"])
def test_sweeps_resume_exactly(loss, layout, monkeypatch):
    monkeypatch.setattr("optserve.methods.stochastic.sdca._STEP_ENTRIES", 0)
    (case, storage), saved = laid_out(layout, loss), []
    straight = swept(case, storage, tolerance=1e-10, observer=lambda p: saved.append(p.checkpoint.to_bytes()))
    resumed = swept(case, storage, tolerance=1e-10, resume=Checkpoint.from_bytes(saved[1]))
    assert straight.iterations > 1
    assert_array_equal(resumed.coefficients, straight.coefficients)


@pytest.mark.parametrize("shrinking", [False, True])
@pytest.mark.parametrize("loss", ["squared_hinge", "squared", "hinge", "logistic"])
def test_a_table_that_an_earlier_release_saved_is_taken_up(loss, shrinking):
    """It held each row's target in place of its aim, a slope in place of its bend, and had no standing."""
    (case, storage), saved = laid_out("sparse", loss), []
    case.solve("sdca", storage, max_iterations=3, observer=lambda p: saved.append(p.checkpoint))
    table = saved[-1].state.table.copy()
    table[:, AIM] = case.target if loss == "logistic" else table[:, AIM] - table[:, BEND] * table[:, DUAL]
    table[:, BEND] = -7.0
    old = replace(saved[-1], state=replace(saved[-1].state, table=table, standing=None))
    result = case.solve("sdca", storage, shrinking=shrinking, tolerance=1e-9, resume=old)
    assert_proven(case, result, least(case))


def test_a_good_start_saves_sweeps():
    case, storage = laid_out("sparse", "logistic")
    cold = swept(case, storage, tolerance=1e-10)
    warm = swept(case, storage, tolerance=1e-10, start=swept(case, storage, tolerance=1e-7))
    assert_proven(case, warm, cold.objective)
    assert warm.counters["passes"] < cold.counters["passes"]


@pytest.mark.parametrize("loss", ["logistic", "poisson", "squared_hinge", "hinge"])
@pytest.mark.parametrize(("rows", "columns", "density"), [(101, 1203, 1.0), (500, 2001, 0.11)])
def test_auto_sweeps_large_wide_data(rows, columns, density, loss):
    case = generated(3, rows, columns, loss, density=density, l2=0.05)
    result = case.solve("auto", "dense" if density == 1 else "sparse")
    other = case.solve("interior-point" if loss == "hinge" else "lbfgs", tolerance=1e-9)
    assert (result.outcome, result.method) == ("optimal", "sdca")
    assert result.lower_bound <= other.objective
    assert result.objective == pytest.approx(case.objective(other.coefficients, other.intercept), rel=2e-6)
    assert result.counters["passes"] < 100
