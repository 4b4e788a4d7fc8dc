"""Each named method is that method: its known properties, on counters."""

import numpy as np
import pytest
from scipy import sparse, special

import optserve
from tests.core.oracle import Case, generated


def conditioned(condition, rows=10_000, columns=30):
    rng = np.random.default_rng(0)
    plain, rotation = (
        rng.standard_normal((rows, columns)),
        np.linalg.qr(rng.standard_normal((columns,) * 2))[0],
    )
    y = rng.random(rows) < special.expit(plain @ rng.standard_normal(columns) / 3)
    return Case(plain * np.geomspace(1, condition**-0.5, columns) @ rotation, y, "logistic", l2=1e-10)


def objectives(result):
    return np.array([metric.objective for metric in result.metrics])


def test_newton_solves_a_quadratic_in_one_step():
    result = generated(0, 300, 10, "squared", weighted=True, l2=0.1).solve("newton", tolerance=1e-12)
    assert (result.outcome, result.iterations) == ("optimal", 1)


def test_subsampled_newton_on_all_rows_is_newton():
    case = generated(0, 300, 10, "logistic", l2=0.01)
    sampled, exact = case.solve("subsampled-newton", sample_size=300), case.solve("newton")
    assert objectives(sampled) == pytest.approx(objectives(exact), rel=1e-6)


@pytest.mark.parametrize("sampling", ["uniform", "row-norm"])
def test_subsampled_newton_is_indifferent_to_conditioning_and_lbfgs_is_not(sampling):
    easy, hard = conditioned(1), conditioned(1e6)
    steps = [case.solve("subsampled-newton", sampling=sampling).iterations for case in (easy, hard)]
    assert abs(steps[0] - steps[1]) <= 2
    assert hard.solve("lbfgs").iterations > 10 * max(*steps, easy.solve("lbfgs").iterations)


def test_subsampled_newton_reads_only_its_sample_for_the_hessian():
    result = conditioned(100).solve("subsampled-newton", sample_size=500, sampling="uniform")
    assert result.counters["passes"] == pytest.approx(2 + 1.05 * result.iterations, abs=0.1)


def test_fista_without_restart_obeys_its_rate():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((300, 100)) / np.arange(1, 101)
    case = Case(X, X @ rng.standard_normal(100), "squared", l1=1e-4, intercept=False)
    best, lipschitz = case.solve(tolerance=1e-12), np.linalg.norm(X, 2) ** 2 / 300
    result = case.solve("fista", restart=False, step_size=1 / lipschitz, max_iterations=400)
    bound = 2 * lipschitz * (best.coefficients @ best.coefficients) / np.arange(1, 402) ** 2
    assert (objectives(result) - best.objective <= bound).all()
    assert result.counters["prox_calls"] == 400


def test_restarting_speeds_fista_up():
    case = conditioned(1e3, rows=1000)
    steps = [case.solve("fista", restart=restart, tolerance=1e-9).iterations for restart in (True, False)]
    assert 2 * steps[0] < steps[1]


def test_sdca_converges_linearly_at_one_pass_a_step():
    case = generated(0, 2000, 20, "logistic", l2=0.02)
    loose, tight = (case.solve("sdca", tolerance=tolerance) for tolerance in (1e-5, 1e-10))
    assert tight.iterations <= 2.5 * loose.iterations <= 25
    assert tight.counters["passes"] == tight.iterations + 1  # The columns are measured first.


@pytest.mark.parametrize("method", ["fista", "prox-newton", "sdca"])
def test_l1_gives_the_same_exact_zeros(method):
    case = generated(0, 500, 40, "logistic", l1=0.02, l2=0.01)
    w = case.solve(method, tolerance=1e-11).coefficients
    slopes = case.terms(case.X @ w + case.solve(tolerance=1e-11).intercept)[1]
    assert 0 < np.count_nonzero(w) < 40
    assert ((abs(case.X.T @ slopes / 500) < 0.02) == (w == 0)).all()


def test_auto_finds_rare_columns_in_few_passes():
    case = generated(0, 100_000, 20, "logistic", density=0.3, l2=1e-7)
    case.X[200:, :10] = 0
    result = case.solve("auto", "sparse")
    assert result.outcome == "optimal"
    assert result.counters["passes"] < 20


def test_auto_starts_with_lbfgs_on_wide_data():
    rng = np.random.default_rng(0)
    X = sparse.random_array((500, 20_000), density=0.002, rng=rng)
    result = optserve.solve(X, rng.integers(2, size=500), loss="logistic", l2=1e-3)
    assert (result.outcome, result.method) == ("optimal", "lbfgs")
    assert "side 20,000" in result.reason
