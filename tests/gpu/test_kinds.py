"""Networks, simplex programs, games and neighbours on the device, against the same on the CPU."""

from importlib import import_module

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import optserve
from optserve import InputError, catalog
from optserve.matrices import Matrix, as_matrix
from optserve.neighbors import Index
from optserve.problems import game
from optserve.problems.simplex import points
from tests.core import ranks

pytestmark = pytest.mark.usefixtures("gpu")

WIDTH = 7  # Each class of width has its own kernels to compile.


def data(rows, storage="dense", width=WIDTH):
    rng = np.random.default_rng(rows)
    X = rng.standard_normal((rows, width)) * (rng.random((rows, width)) < 0.5)
    return (
        sparse.csr_array(X) if storage == "sparse" else X.astype(np.float32 if storage == "single" else float)
    )


def on_device(monkeypatch, X, y=None, **options):
    """A solve that fails if the host makes a pass over all the rows."""
    each = Matrix._each

    def watched(matrix, *arguments, **keywords):
        assert len(matrix) * matrix.width < np.prod(X.shape), "the host read all the data"
        return each(matrix, *arguments, **keywords)

    with monkeypatch.context() as patch:
        patch.setattr(Matrix, "_each", watched)
        result = optserve.solve(X, y, device="gpu", **options)
    assert result.device == "gpu"
    return result


def target(task, X):
    z = X @ np.linspace(-1, 1, X.shape[1])
    return {"classifier": np.digitize(z, [-0.5, 0.5]), "regressor": np.sin(z), "autoencoder": None}[task]


@pytest.mark.parametrize(
    ("task", "activation", "storage"),
    [
        ("classifier", "tanh", "dense"),
        ("classifier", "relu", "sparse"),
        ("regressor", "sigmoid", "single"),
        ("autoencoder", "softplus", "sparse"),
    ],
)
def test_a_network_has_the_cpus_derivatives(monkeypatch, task, activation, storage):
    monkeypatch.setattr(import_module("optserve.gpu.network"), "_SIGNALS", 1000)
    X, rng = data(200, storage), np.random.default_rng(0)
    model = catalog.model("mlp", {"task": task, "activation": activation, "hidden": (4, 3), "l2": 0.01})
    found = []
    for weights in (None, rng.integers(3, size=200)):
        for matrix in (as_matrix(X), optserve.to_gpu(X)):
            problem, rng = model.problem(matrix, target(task, X), weights=weights), np.random.default_rng(1)
            point, direction = problem.evaluate(problem.start()), rng.standard_normal(problem.size)
            curvatures = [problem.curvature(point, rows, "uniform", rng) for rows in (90, np.inf)]
            products = [problem.hessian_product(it, direction) for it in curvatures for _ in range(2)]
            found.append(np.hstack([point.objective, point.gradient, *products]))
        assert_allclose(found[-1], found[-2], rtol=1e-9, atol=1e-11)
        assert not isinstance(next(problem.data.blocks(0, 9, 9)).X, np.ndarray | sparse.sparray)


@pytest.mark.parametrize(
    ("method", "task", "storage", "width"),
    [
        ("kronecker-lbfgs", "classifier", "dense", WIDTH),
        ("kronecker-lbfgs", "regressor", "sparse", WIDTH),
        ("trust-region", "autoencoder", "dense", WIDTH),
        ("newton", "regressor", "dense", WIDTH),
        ("kronecker-lbfgs", "classifier", "dense", 2100),
    ],
)
def test_a_network_takes_the_cpus_steps(monkeypatch, method, task, storage, width):
    X = data(150, storage, width)
    options = {
        "kind": "mlp",
        "task": task,
        "hidden": (4, 3),
        "l2": 0.01,
        "method": method,
        "max_iterations": 4,
    }
    expected = optserve.solve(X, target(task, X), **options)
    assert on_device(monkeypatch, X, target(task, X), **options).objective == pytest.approx(
        expected.objective
    )


def test_auto_takes_a_network_to_a_stationary_point(monkeypatch):
    X = data(150)
    options = {"kind": "mlp", "hidden": (3,), "l2": 0.01}
    result = on_device(monkeypatch, X, y := target("classifier", X), **options)
    assert result.outcome == "stationary"
    assert optserve.solve(X, y, start=result, max_iterations=1, **options).objective == pytest.approx(
        result.objective
    )


def assert_same_optimum(monkeypatch, X, y=None, **options):
    found, expected = on_device(monkeypatch, X, y, **options), optserve.solve(X, y, **options)
    assert found.outcome == expected.outcome == "optimal"
    assert found.lower_bound <= expected.objective
    assert expected.lower_bound <= found.objective
    return found


@pytest.mark.parametrize(
    ("method", "storage", "tolerance"),
    [
        ("auto", "dense", 1e-9),
        ("auto", "sparse", 1e-9),
        ("frank-wolfe", "dense", 1e-3),
        ("primal-dual", "dense", 0.2),
    ],
)
def test_a_ball_holds_every_row(monkeypatch, method, storage, tolerance):
    monkeypatch.setattr(points, "_LEAST_ON_DEVICE", 0)
    X = data(700) + 1e3 * (np.arange(WIDTH) == 0)
    given = sparse.csr_array(X) if storage == "sparse" else X
    ball = assert_same_optimum(monkeypatch, given, kind="enclosing_ball", method=method, tolerance=tolerance)
    assert np.linalg.norm(X - ball.solution["center"], axis=1).max() <= ball.solution["radius"]


@pytest.mark.parametrize(
    ("kind", "rows"),
    [
        ("max_margin", 300),
        ("simplex_qp", 300),
        ("l2_svm", 300),
        pytest.param("l2_svm", 2000, marks=pytest.mark.gpu),
    ],
)
def test_the_other_simplex_kinds_agree(monkeypatch, kind, rows):
    X = data(rows)
    y = X[:, 0] if kind == "simplex_qp" else np.where(X.sum(axis=1) > 0, 1, -1)
    assert_same_optimum(monkeypatch, X, y, kind=kind)


@pytest.mark.parametrize("storage", ["dense", "sparse"])
@pytest.mark.parametrize(
    ("method", "tolerance", "wide"),
    [("primal-dual", 1e-3, False), ("linear-program", 1e-10, False), ("linear-program", 1e-10, True)],
)
def test_a_game_has_the_cpus_value(monkeypatch, method, tolerance, wide, storage):
    M = data(WIDTH - 1 if wide else 40, storage)
    assert_same_optimum(monkeypatch, M, kind="game", method=method, tolerance=tolerance)


@pytest.mark.parametrize("storage", ["dense", "sparse"])
def test_auto_solves_a_part_of_a_game_on_the_device(monkeypatch, storage):
    monkeypatch.setattr(game, "_LEAST_ON_DEVICE", 0)
    monkeypatch.setattr(import_module("optserve.auto.games"), "_PROGRAM_STEPS", 0)
    found = assert_same_optimum(monkeypatch, data(400, storage), kind="game", tolerance=1e-11)
    assert "linear-program" in found.method


@pytest.mark.parametrize("options", [{"kind": "enclosing_ball"}, {"kind": "mlp", "task": "autoencoder"}])
def test_ranks_can_each_use_a_device(options):
    X, shards = data(200), np.split(np.arange(200), [70])
    found, expected = (
        ranks.solve(X, None, shards, device=device, max_iterations=4, **options) for device in ("gpu", "cpu")
    )
    assert found.objective == pytest.approx(expected.objective)


def test_a_degenerate_game_has_its_value(monkeypatch):
    M = np.array([[3, -1, -1], [-2, 4, 4], [-2, 4, 4], [-5, -5, -5]], float)
    assert on_device(monkeypatch, M, kind="game", tolerance=1e-10).solution["value"] == pytest.approx(1)


@pytest.mark.parametrize("kind", ["game", "enclosing_ball", "neighbors"])
def test_a_missing_entry_is_named(kind):
    X = data(900)
    X[801, 2] = np.nan
    with pytest.raises(InputError, match="row 801, column 2"):
        optserve.solve(X, kind=kind, device="gpu")


def assert_same_neighbors(sites, queries, ks, metric="euclidean"):
    index, plain = (
        optserve.solve(sites, kind="neighbors", metric=metric, device=device, method=method).index
        for device, method in (("gpu", "auto"), ("cpu", "brute-force"))
    )
    assert index.device == "gpu"
    for k in ks:
        found, expected = index.query(queries, k), plain.query(queries, k)
        assert_array_equal(found.indices, expected.indices)
        assert_array_equal(found.distances, expected.distances)
    return index


SITES = {
    "plain": lambda X: X,
    "ties": lambda X: np.round(X) + 0.5,
    "far": lambda X: np.round(8 * X) / 8 + 1e9,
    "two clouds": lambda X: X + 1e7 * (np.arange(len(X)) % 2)[:, None] + 1,
    "tiny": lambda X: X * 1e-161,
    "huge": lambda X: X * 1e98,
    "single": lambda X: X.astype(np.float32),
}


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "angular"])
@pytest.mark.parametrize("shape", SITES)
def test_neighbours_are_the_cpus_to_the_last_bit(monkeypatch, metric, shape):
    module = import_module("optserve.gpu.neighbors")
    for name, value in (("_TILE_SITES", 130), ("_LEAST_STRIPS", 16), ("_ENTRIES", 130 * 11)):
        monkeypatch.setattr(module, name, value)
    X = SITES[shape](np.random.default_rng(0).standard_normal((300, 3)))
    assert_same_neighbors(X[:280], X[275:], (1, 6, 280), metric)


@pytest.mark.gpu
@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_many_neighbours_are_the_cpus(metric):
    X = np.random.default_rng(0).standard_normal((601_500, 12))
    assert_same_neighbors(X[1500:], X[:1500], (10,), metric)


def test_the_host_measures_few_sites_and_a_saved_index_needs_no_gpu(tmp_path):
    X = np.random.default_rng(0).standard_normal((3020, 4))
    index = assert_same_neighbors(X[20:], X[:20], (5,))
    found = index.query(X[:20], 5)
    assert found.counters["distances"] < 20 * 7
    index.save(tmp_path / "index")
    loaded = Index.load(tmp_path / "index")
    assert loaded.device == "cpu"
    assert_array_equal(loaded.query(X[:20], 5).indices, found.indices)


@pytest.mark.parametrize(
    ("options", "told"),
    [
        ({"kind": "enclosing_ball", "kernel": "gaussian"}, "gaussian kernel does not run on a GPU"),
        ({"kind": "enclosing_ball", "stream": True}, "stream"),
        ({"kind": "enclosing_ball", "method": "sublinear"}, "GPU.*core-set"),
        ({"kind": "game", "method": "sublinear"}, "GPU.*linear-program"),
        ({"kind": "neighbors", "method": "projected-cells"}, "GPU.*brute-force"),
        ({"kind": "neighbors", "method": "site-lists"}, "GPU.*brute-force"),
        ({"kind": "neighbors", "metric": lambda a, b: 0.0}, "function does not run on a GPU"),
        ({"kind": "mlp", "task": "autoencoder", "method": "adam"}, "GPU.*kronecker-lbfgs"),
    ],
)
def test_what_cannot_run_there_is_refused(options, told):
    with pytest.raises(InputError, match=told):
        optserve.solve(data(20), device="gpu", **options)
