"""The known properties of Newton and quasi-Newton methods, on counters."""

import itertools
from functools import cache

import numpy as np
import pytest
from scipy import special
from scipy.linalg import blas

import optserve
from optserve import Checkpoint
from tests.core.oracle import Case, generated

SAMPLED = {
    "uniform": ("subsampled-newton", {"sampling": "uniform"}),
    "row-norm": ("subsampled-newton", {"sampling": "row-norm"}),
    "leverage": ("subsampled-newton", {"sampling": "leverage"}),
    "sketch": ("newton-sketch", {}),
    "cg": ("subsampled-newton", {"inner_solver": "cg", "inner_tolerance": 1e-3}),
    "sampled gradient": ("subsampled-newton", {"sampled_gradient": True}),
}


@cache
def ill(spread=1e-3, coherent=False):
    """Columns scaled from 1 down to `spread`, and rotated. If coherent, 50 rows alone carry five of them."""
    rng = np.random.default_rng(0)
    plain, rotation = rng.standard_normal((10_000, 30)), np.linalg.qr(rng.standard_normal((30, 30)))[0]
    y = rng.random(10_000) < special.expit(plain @ rng.standard_normal(30) / 5)
    if coherent:
        plain[:, -5:] *= np.where(np.arange(10_000) < 50, 14, 0)[:, None]
    return Case(plain * np.geomspace(1, spread, 30) @ rotation, y, "logistic", l2=1e-8)


def steps(case, variant):
    method, settings = SAMPLED[variant]
    result = case.solve(method, tolerance=1e-10, max_iterations=60, **settings)
    least = case.solve("newton", tolerance=1e-12).objective
    return sum(metric.objective > least * (1 + 1e-9) for metric in result.metrics)


def iterates(case, method, **options):
    states = []
    case.solve(method, observer=lambda progress: states.append(progress.checkpoint.state), **options)
    return states


@pytest.mark.parametrize("variant", SAMPLED)
def test_sampled_newton_steps_do_not_depend_on_conditioning(variant):
    easy, hard = steps(ill(1.0), variant), steps(ill(), variant)
    assert abs(easy - hard) <= 3
    assert hard <= 20


def test_only_leverage_and_sketches_find_rows_that_carry_a_direction_alone():
    counts = {variant: steps(ill(coherent=True), variant) for variant in list(SAMPLED)[:4]}
    assert max(counts["leverage"], counts["sketch"]) <= 20
    assert min(counts["uniform"], counts["row-norm"]) >= 30


def test_sampled_gradients_read_few_rows_at_first_and_resume_exactly():
    saved, options = [], {"sampled_gradient": True, "sampling": "uniform"}
    straight = ill().solve(
        "subsampled-newton", observer=lambda p: saved.append(p.checkpoint.to_bytes()), **options
    )
    resumed = ill().solve("subsampled-newton", resume=Checkpoint.from_bytes(saved[1]), **options)
    assert straight.metrics[2]["passes"] - straight.metrics[0]["passes"] < 1
    assert (resumed.coefficients == straight.coefficients).all()


def test_an_inexact_solve_needs_no_room_for_a_hessian():
    X = np.random.default_rng(0).standard_normal((20, 17_000))
    problem = {"loss": "logistic", "l2": 1.0, "method": "subsampled-newton"}
    with pytest.raises(optserve.InputError, match="dense Hessian"):
        optserve.solve(X, np.arange(20) % 2, **problem)
    assert optserve.solve(X, np.arange(20) % 2, inner_solver="cg", **problem).outcome == "optimal"


def test_newton_cg_converges_superlinearly():
    norms = [
        np.linalg.norm(state.iterate.gradient) for state in iterates(ill(0.1), "newton-cg", tolerance=1e-12)
    ]
    assert norms[-1] / norms[-2] < 0.02 < norms[1] / norms[0]


def test_newton_cg_on_a_quadratic_is_one_run_of_conjugate_gradients():
    rng = np.random.default_rng(0)
    X = np.linalg.qr(rng.standard_normal((200, 60)))[0] * np.geomspace(1, 0.1, 10).repeat(6)
    case = Case(X, rng.standard_normal(200), "squared", intercept=False)
    result = case.solve("newton-cg", standardize=False, tolerance=1e-10)
    assert result.outcome == "optimal"
    assert 10 <= result.counters["hessian_products"] <= 16  # There are ten distinct eigenvalues.


def test_each_bfgs_update_meets_the_secant_equation():
    states = iterates(ill(0.1), "bfgs", max_iterations=10)
    assert len(states) == 11
    for before, after in itertools.pairwise(states):
        s, y = after.iterate.x - before.iterate.x, after.iterate.gradient - before.iterate.gradient
        assert blas.dsymv(1.0, after.inverse, y) == pytest.approx(s, abs=1e-12 * abs(s).max())


def test_bfgs_and_lbfgs_agree_while_one_pair_is_all_they_know():
    dense, limited = (
        iterates(ill(0.1), method, max_iterations=2)[2].iterate.x for method in ("bfgs", "lbfgs")
    )
    assert dense == pytest.approx(limited, rel=1e-10)


@pytest.mark.parametrize("method", ["newton", "newton-cg", "bfgs", "lbfgs"])
def test_every_step_descends_where_the_hessian_is_indefinite(method):
    case = generated(0, 300, 6, "logistic")
    start = -3 * case.solve().coefficients
    result = optserve.solve(case.X, case.y, loss="sigmoid_squared", l2=1e-3, method=method, start=start)
    first = optserve.solve(case.X, case.y, loss="sigmoid_squared", l2=1e-3, start=start, max_iterations=0)
    assert first.least_curvature < 0 < result.least_curvature
    assert result.outcome == "stationary"
    assert (np.diff([metric.objective for metric in result.metrics]) <= 1e-14).all()


@pytest.mark.parametrize("scale", [1e2, 1e5, 1e9])
def test_auto_solves_huber_when_residuals_dwarf_delta(scale):
    case = generated(0, 2000, 20, "huber")
    result = Case(case.X, scale * case.y, "huber").solve()
    assert result.outcome == "optimal"
    assert result.iterations <= 30


@pytest.mark.parametrize("l2", [0, 1e-9])
def test_auto_solves_the_squared_hinge_on_separable_classes(l2):
    case = generated(0, 200, 100, "squared_hinge", l2=l2)
    result = Case(100 * case.X, case.X[:, :50].sum(axis=1) > 25, "squared_hinge", l2=l2).solve()
    assert result.outcome == "optimal"
    assert result.iterations <= 35


@pytest.mark.parametrize("loss", ["poisson", "gamma", "tweedie"])
def test_auto_recovers_from_a_first_step_that_overflows(loss):
    case = generated(0, 500, 5, loss)
    result = Case(1000 * case.X, 1e8 * case.y, loss, intercept=False).solve()
    assert result.outcome == "optimal"
    assert result.iterations <= 40


@pytest.mark.parametrize(("spread", "method"), [(1.0, "lbfgs"), (1e-3, "subsampled-newton")])
def test_auto_builds_a_costly_hessian_only_if_lbfgs_is_slow(spread, method):
    rng = np.random.default_rng(0)
    plain, rotation = rng.standard_normal((8000, 400)), np.linalg.qr(rng.standard_normal((400, 400)))[0]
    y = rng.random(8000) < special.expit(plain @ rng.standard_normal(400) / 20)
    result = Case(plain * np.geomspace(1, spread, 400) @ rotation, y, "logistic", l2=1e-5).solve()
    assert (result.outcome, result.method) == ("optimal", method)
    assert result.counters["passes"] <= 20
    assert ("lbfgs stopped" in result.reason) == (method != "lbfgs")
