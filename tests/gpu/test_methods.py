"""The steps that a method takes in another way on a GPU. The conformance suite has every loss and penalty."""

import itertools
import math

import numpy as np
import pytest

import optserve
from optserve import catalog, devices
from optserve.estimators import LinearClassifier
from optserve.losses.base import Loss
from optserve.methods.second_order import prox_newton
from optserve.problems import rounding
from optserve.spec import Shape
from tests.core.oracle import METHODS, generated, kept_sparse
from tests.core.ranks import on_ranks

pytestmark = pytest.mark.usefixtures("gpu")
STORAGES = pytest.mark.parametrize("storage", ["dense", "sparse"])


@pytest.fixture
def no_host_passes(monkeypatch):
    """From when it is called."""

    def forbid():
        for name in ("matrices.Matrix._each", "matrices.Matrix.compiled", "gpu.matrix.GpuMatrix.export"):
            monkeypatch.setattr(f"optserve.{name}", lambda *_, **__: pytest.fail("it read the host's copy"))

    return forbid


def assert_same_minimum(found, expected, tolerance=1e-6):
    assert (found.outcome, found.device, expected.outcome) == ("optimal", "gpu", "optimal")
    assert found.objective == pytest.approx(expected.objective, rel=tolerance)
    assert found.lower_bound <= expected.objective * (1 + 1e-12)


def ill_conditioned():
    case = generated(1, 400, 20, "squared", weighted=True)
    turn = np.linalg.qr(np.random.default_rng(0).standard_normal((20, 20)))[0]
    case.X = case.X * np.geomspace(1, 1e-7, 20) @ turn
    return case


def with_timestamps():
    case = generated(1, 400, 20, "squared", density=0.3, weighted=True)
    case.X[:, 0], case.X[:, 1] = 1.8e9 + np.arange(400), 1.0
    return case


CASES = {
    "timestamps": with_timestamps,
    "tall": lambda: generated(1, 900, 20, "squared", density=0.4, weighted=True, l2=1e-3),
    "ill-conditioned": ill_conditioned,
    "wide": lambda: generated(2, 12, 300, "squared", density=0.2, weighted=True, l2=0.1),
    "factored there": lambda: generated(3, 500, 210, "squared", density=0.1),
    "logistic": lambda: generated(4, 1500, 20, "logistic", density=0.4, l2=1e-3),
    "lasso": lambda: generated(5, 80, 3500, "squared", density=0.05, l1=0.02),
    "program": lambda: generated(6, 400, 205, "quantile", density=0.1, l1=1e-3),
    "wide hinge": lambda: generated(7, 30, 600, "hinge", density=0.05, l2=0.01),
}
SKETCHED = itertools.product(("tall", "ill-conditioned", "wide"), ("blendenpik", "lsrn"))


@STORAGES
@pytest.mark.parametrize(
    ("name", "method"), [*((name, "auto") for name in CASES), *SKETCHED, ("logistic", "subsampled-newton")]
)
def test_it_finds_the_cpus_minimum_with_no_pass_on_the_host(name, method, storage, no_host_passes):
    case = CASES[name]()
    expected = case.solve(method, storage)
    no_host_passes()
    assert_same_minimum(case.solve(method, storage, device="gpu"), expected)


@pytest.mark.parametrize("bounds", [{}, {"lower": -0.05, "upper": 0.1}])
def test_prox_newton_takes_more_coefficients_than_a_hessian_can_hold(bounds, monkeypatch, no_host_passes):
    case = generated(8, 100, 400, "logistic", density=0.05, l1=1e-3, l2=1e-3, **bounds)
    expected = case.solve()
    monkeypatch.setattr(prox_newton, "_LARGEST_HESSIAN", 10)
    no_host_passes()
    assert_same_minimum(case.solve("prox-newton", "sparse", device="gpu"), expected)


@pytest.mark.parametrize("loss", ["logistic", "softmax"])
def test_a_column_that_separates_is_named(loss, no_host_passes):
    case = generated(9, 200, 20, "logistic", density=0.4)
    y = np.where(np.arange(200) < 50, 2, case.y) if loss == "softmax" else case.y
    case.X[:, 3] = (y == 1) * (np.arange(200) % 5 == 0)
    names = optserve.Names(features=[f"x{j}" for j in range(20)])
    no_host_passes()
    result = optserve.solve(kept_sparse(case.X), y, loss=loss, names=names, device="gpu")
    assert result.outcome == "unbounded"
    assert "'x3'" in result.message


class LogCosh(Loss):
    """log cosh(y - z), with no conjugate."""

    name = "log_cosh_on_a_gpu"
    of_residual = True

    @staticmethod
    def derivatives(y, z):
        slope = math.tanh(z - y)
        return math.log(math.cosh(z - y)), slope, 1 - slope * slope


@pytest.mark.gpu
@STORAGES
@pytest.mark.parametrize("penalty", [{"l2": 0.01}, {"l1": 0.01}, {"l2": 0.01, "lower": 0}], ids=str)
@pytest.mark.parametrize("loss", ["softmax", "sigmoid_squared", LogCosh])
def test_the_losses_that_the_conformance_suite_leaves_out(loss, penalty, storage):
    case = generated(15, 200, 6, "logistic", density=0.5)
    X, y = case.X if storage == "dense" else kept_sparse(case.X), case.y
    y = y + (case.X[:, 0] > 1) if loss == "softmax" else y
    expected, found = (optserve.solve(X, y, loss=loss, device=device, **penalty) for device in ("cpu", "gpu"))
    assert found.outcome == expected.outcome == ("stationary" if loss == "sigmoid_squared" else "optimal")
    assert found.objective == pytest.approx(expected.objective, rel=1e-6)


def test_standard_errors_refining_and_validation_agree(no_host_passes):
    case = generated(10, 600, 20, "logistic", density=0.4)
    options = {"standard_errors": True, "refine": True, "validation": (case.X[:99], case.y[:99])}
    expected = case.solve(**options)
    no_host_passes()
    found = case.solve(device="gpu", **options)
    assert found.coefficients == pytest.approx(expected.coefficients, abs=1e-7)
    assert found.standard_errors == pytest.approx(expected.standard_errors, rel=1e-6)
    assert found.validation == pytest.approx(expected.validation, rel=1e-6)


@pytest.mark.parametrize("method", ["auto", "dane", "disco", "admm", "blendenpik", "newton-sketch"])
def test_ranks_may_each_have_a_device(method):
    case = generated(11, 1500, 20, "squared", l2=0.1)

    def solve(comm):
        own = slice(comm.rank, None, comm.size)
        return optserve.solve(case.X[own], case.y[own], **case.fields, method=method, comm=comm, device="gpu")

    first, second = on_ranks(2, solve)
    assert_same_minimum(first, case.solve())
    assert first.coefficients.tolist() == second.coefficients.tolist()


@STORAGES
def test_a_sum_over_the_rows_is_within_the_certificates_allowance(storage):
    rng, rows = np.random.default_rng(12), 50_000
    X, u = rng.random((rows, 20)), rng.random(rows)
    found = devices.to_gpu(X if storage == "dense" else kept_sparse(X)).transposed_product(u)[:-1]
    exact = u.astype(np.longdouble) @ X.astype(np.longdouble)
    assert (abs(found - exact) <= rounding.sum_error(rows) * exact).all()


def test_auto_plans_only_what_runs_on_the_device():
    sizes = itertools.product((50, 10**6), (10, 3000, 10**5), (1.0, 0.001), (1, 4))
    shapes = [Shape(n, d, round(n * d * share), 3, nodes=nodes, device="gpu") for n, d, share, nodes in sizes]
    penalties = ({}, {"l2": 0.1}, {"l1": 0.1}, {"l2": 0.1, "lower": 0})
    for loss, penalty, shape in itertools.product(catalog.losses(), penalties, shapes):
        traits = catalog.model("linear", {"loss": loss, **penalty}).traits(shape)
        assert all("gpu" in stage.method.pools for stage in METHODS["auto"]().plan(traits).stages)


def test_what_goes_a_row_or_a_column_at_a_time_is_refused():
    case = generated(13, 50, 20, "squared", l2=0.1)
    for method in ("sgd", "sdca", "coordinate-descent", "cocoa"):
        with pytest.raises(optserve.InputError, match="does not run on a GPU; try auto"):
            case.solve(method, device="gpu")
    with pytest.raises(optserve.InputError, match="run on the CPU; remove device"):
        optserve.path(case.X, case.y, loss="squared", device="gpu")
    with pytest.raises(optserve.InputError, match="run on the CPU; remove device"):
        optserve.batch(case.X, case.y, np.arange(50) % 2, loss="squared", device="gpu")


def test_estimators_and_comparisons_take_the_device(no_host_passes):
    case = generated(14, 200, 20, "logistic", l2=0.01)
    solvers = [{"method": "newton"}, {"method": "newton", "device": "gpu"}]
    here, there = optserve.compare(case.X, case.y, solvers=solvers, **case.fields).runs
    assert (there.label, there.outcome) == ("newton device=gpu", "optimal")
    assert there.objective == pytest.approx(here.objective, rel=1e-9)
    no_host_passes()
    fitted = LinearClassifier(l2=0.01, device="gpu").fit(case.X, case.y)
    assert fitted.result_["objective"] == pytest.approx(here.objective, rel=1e-6)
