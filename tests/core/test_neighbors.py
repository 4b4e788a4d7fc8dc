"""Every index answers exactly as a brute force by differences, and the quick ones read far less."""

import json
from functools import cache
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import optserve
from optserve import InputError
from optserve.neighbors import Index

METHODS = ["brute-force", "site-lists", "projected-cells"]


def indexed(sites, method="auto", **keywords):
    return optserve.solve(sites, kind="neighbors", method=method, **keywords).index


def assert_exact(index, sites, queries, k, metric="euclidean"):
    order = {"euclidean": None, "manhattan": 1}[metric]
    distances = np.array([np.linalg.norm(sites - query, order, axis=1) for query in queries])
    nearest, found = distances.argsort(kind="stable")[:, :k], index.query(queries, k)
    assert_array_equal(found.indices, nearest)
    assert_array_equal(found.distances, np.take_along_axis(distances, nearest, axis=1))
    return found


def cube(count, dimension, columns, seed=0):
    rng = np.random.default_rng(seed)
    return rng.random((count, dimension)) @ np.linalg.qr(rng.standard_normal((columns, dimension)))[0].T


@cache
def hard_cases():
    rng, count = np.random.default_rng(1), 806
    flat = cube(count, 3, 139)
    return {
        "flat": flat,
        "bent and noisy": np.sin(40 * flat) + 0.02 * rng.standard_normal(flat.shape),
        "full": rng.standard_normal((count, 37)),
        "ties that rounding breaks": rng.integers(4, size=(count, 11)) / 10,
        "duplicates": flat[rng.integers(3, size=count)],
        "far away": flat + 1e9,
        "far clusters": flat[:, :20] + 1e9 * rng.integers(2, size=(count, 1)),
        "every size": rng.standard_normal((count, 5)) * 10.0 ** rng.integers(-40, 90, (count, 1)),
        "vanishing squares": 1e-162 * rng.standard_normal((count, 4)),
        "a sorted line": np.linspace(0, 1, count)[::-1, None],
    }


@pytest.mark.parametrize(
    ("method", "metric", "case"),
    [
        *product(METHODS, ["euclidean"], hard_cases()),
        *product(["projected-cells"], ["manhattan"], hard_cases()),
        *product(["brute-force", "site-lists"], ["manhattan"], ["ties that rounding breaks", "every size"]),
    ],
)
def test_every_answer_is_that_of_brute_force(method, metric, case):
    sites, queries = np.split(hard_cases()[case], [800])
    queries = np.vstack([queries, sites[:3], queries[:2] * 30, np.full(sites.shape[1], 1e99)])
    result = optserve.solve(sites, kind="neighbors", method=method, metric=metric)
    assert (result.outcome, result.method, result.solution["structure"]) == ("optimal", method, method)
    for k in (1, 7, 300):
        assert_exact(result.index, sites, queries, k, metric)


@settings(deadline=None, derandomize=True, max_examples=20)
@given(
    st.integers(1, 330),
    st.integers(1, 20),
    st.sampled_from(METHODS),
    st.sampled_from([0, 1e3, 1e15]),
    st.data(),
)
def test_any_small_grid_is_answered_exactly(count, columns, method, origin, data):
    rng = np.random.default_rng([count, columns])
    sites, queries = np.split(origin + rng.integers(-2, 3, (count + 5, columns)) / 3, [count])
    assert_exact(indexed(sites, method), sites, queries, data.draw(st.integers(1, count)))


@pytest.mark.parametrize("method", ["auto", *METHODS])
def test_distances_do_not_cancel_far_from_the_origin(method):
    index = indexed(np.array([(0, 0), (3, 4), (1, 0)]) + 1e9, method)
    for batch in (1, 100):
        found = index.query(np.full((batch, 2), 3 + 1e9), 3)
        assert found.indices.tolist() == [[1, 2, 0]] * batch
        assert_allclose(found.distances, [[1, 3.605551, 4.242641]] * batch, rtol=1e-6)


@pytest.mark.parametrize("method", ["auto", *METHODS])
def test_ties_keep_their_order_and_too_large_a_k_is_refused(method):
    index = indexed([[1], [-1], [1], [5]], method)
    assert [index.query([[0]], k).indices.tolist() for k in (1, 2, 3)] == [[[0]], [[0, 1]], [[0, 1, 2]]]
    with pytest.raises(InputError, match="at most 4"):
        index.query([[0]], 5)


@pytest.mark.parametrize("method", METHODS)
def test_angles_ignore_length_and_keep_their_digits(method):
    rng = np.random.default_rng(2)
    sites, queries = rng.standard_normal((600, 6)), rng.standard_normal((9, 6))
    cosines = queries @ sites.T / np.outer(*(np.linalg.norm(rows, axis=1) for rows in (queries, sites)))
    found = indexed(sites * 10.0 ** rng.integers(-200, 90, (600, 1)), method, metric="angular").query(
        queries, 600
    )
    assert_array_equal(found.indices, (-cosines).argsort())
    assert_allclose(found.distances, np.sort(np.arccos(cosines)), rtol=1e-10)
    found = indexed([[7, 21], [1, 3], [3, 9], [1, 1e-12]], method, metric="angular").query([[1, 0]], 4)
    assert found.indices.tolist() == [[3, 0, 1, 2]]
    assert found.distances[0, 0] == pytest.approx(1e-12, rel=1e-9)


def test_a_function_is_a_metric_and_lists_spare_most_calls():
    points, calls = np.random.default_rng(3).integers(60, size=(420, 2)), []

    def chebyshev(a, b):
        calls.append(None)
        return max(abs(a[0] - b[0]), abs(a[1] - b[1]))

    sites, queries = points[:400], points[400:]
    distances = abs(queries[:, None] - sites).max(axis=2)
    for method, structure, most in (("auto", "site-lists", 60), ("brute-force", "brute-force", 400)):
        index = indexed(sites, method, metric=chebyshev)
        for k in (100, 1):
            calls.clear()
            found = index.query(queries, k)
            assert_array_equal(found.indices, distances.argsort(kind="stable")[:, :k])
        assert index.structure == structure
        assert len(calls) == found.counters["distances"] <= most * len(queries)


def test_a_walk_hardly_lengthens_with_the_sites_and_estimates_spare_distances():
    points, work = cube(2100, 3, 136), {}
    for count, estimates in ((500, False), (2000, False), (2000, True)):
        index = indexed(points[:count], "site-lists", estimates=estimates)
        work[count, estimates] = counters = assert_exact(index, points[:count], points[2000:], 1).counters
        assert counters["full_scans"] == 0
    assert work[2000, False]["distances"] < min(1.5 * work[500, False]["distances"], 45 * 100)
    assert work[2000, True]["distances"] < 0.65 * work[2000, False]["distances"]


def test_lists_prove_nothing_in_a_high_dimension():
    points = cube(1020, 30, 40)
    assert (
        assert_exact(indexed(points[:1000], "site-lists"), points[:1000], points[1000:], 1).counters[
            "full_scans"
        ]
        == 20
    )


@pytest.mark.parametrize(
    ("dimension", "method"), [(2, "projected-cells"), (8, "projected-cells"), (200, "brute-force")]
)
def test_auto_goes_by_the_intrinsic_dimension(dimension, method):
    points = cube(6020, dimension, 200)
    points += 1e-3 * np.random.default_rng(4).standard_normal(points.shape)
    result = optserve.solve(points[:6000], kind="neighbors")
    read = assert_exact(result.index, points[:6000], points[6000:], 5).counters["entries_read"] / (
        20 * 6000 * 200
    )
    assert result.method == method
    measured = f"intrinsic dimension measures {result.solution['intrinsic_dimension']:g}"
    assert result.reason.count(measured) == result.message.count(measured) == 1
    if method == "brute-force":
        assert 1 <= read < 1.05
    else:
        assert result.solution["intrinsic_dimension"] == pytest.approx(dimension, rel=0.3)
        assert read < 0.1


def test_auto_tries_queries_only_where_the_dimension_leaves_a_doubt():
    low, middling = (optserve.solve(cube(600, dimension, 32), kind="neighbors") for dimension in (3, 32))
    assert (low.method, middling.method) == ("projected-cells", "brute-force")
    assert "trial queries" in middling.reason


def test_pixels_are_kept_in_single_precision_and_lose_nothing():
    pixels = np.random.default_rng(6).integers(256, size=(1400, 784)).astype(float)
    for last, dtype in ((7, np.float32), (0.1, np.float64), (1e50, np.float64)):
        pixels[-1, -1] = last
        index = indexed(pixels, "brute-force")
        assert index.points.dtype == dtype
        assert_exact(index, pixels, pixels[-2:] + 0.1, 3)


def test_storage_and_threads_change_no_answer():
    rng = np.random.default_rng(5)
    points = (rng.standard_normal((3000, 21)) * (rng.random((3000, 21)) < 0.4)).astype(np.float32)
    sites, queries = points[:700], points[700:]
    expected = assert_exact(indexed(sites), sites.astype(float), queries[:50].astype(float), 4).indices
    for stored in (sparse.csc_matrix(sites, dtype=float), np.asfortranarray(sites, float)):
        one, three = (indexed(stored).query(sparse.csr_array(queries), 4, threads=count) for count in (1, 3))
        assert_array_equal(one.indices, three.indices)
        assert_array_equal(one.indices[:50], expected)
    assert indexed(sites).query(np.empty((0, 21)), 4).indices.shape == (0, 4)


@pytest.mark.parametrize("method", METHODS)
def test_an_index_outlives_its_sites_and_its_process(method, tmp_path):
    points = cube(620, 3, 130)
    index = indexed(sites := points[:600].copy(), method)
    sites[:] = 0
    index.save(tmp_path)
    loaded = assert_exact(Index.load(tmp_path), points[:600], points[600:], 3)
    assert loaded.counters == index.query(points[600:], 3).counters
    with pytest.raises(InputError, match="not empty"):
        index.save(tmp_path)
    (tmp_path / "index.json").write_text(json.dumps({"version": 2}))
    with pytest.raises(InputError, match="upgrade"):
        Index.load(tmp_path)


@pytest.mark.parametrize("method", ["auto", *METHODS])
def test_a_build_can_be_cancelled_midway(method):
    looks = iter([False] * 3)
    result = optserve.solve(
        cube(2000, 3, 9), kind="neighbors", method=method, cancelled=lambda: next(looks, True)
    )
    assert (result.outcome, result.index, result.solution["structure"]) == ("cancelled", None, None)


def test_resuming_a_finished_build_builds_again():
    saved = []
    indexed([[1], [2]], observer=lambda progress: saved.append(progress.checkpoint))
    assert indexed([[1], [2]], resume=saved[-1]).query([[3]]).indices.tolist() == [[1]]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: indexed([[1, 2], [3, np.nan]]), "row 1, column 1"),
        (lambda: indexed([[1, 2], [0, 0]], metric="angular"), "row 1 of X is all zeros"),
        (lambda: indexed([[1]], metric="cosine"), "angular"),
        (lambda: indexed([[1]], weights=[1]), "takes no weights"),
        (lambda: indexed([[1]], "lbfgs"), "try auto, brute-force"),
        (lambda: indexed([[1]], "projected-cells", metric=min), "cannot be a function"),
        (lambda: indexed([[1], [2]], metric=lambda a, b: -1), "at least 0"),
        (lambda: indexed(sparse.eye_array(90_000)), "too wide"),
        (lambda: indexed([[1, 2]]).query([1, 2]), r"write \[point\]"),
        (lambda: indexed([[1, 2]]).query([[1, 2], [3]]), "real numbers"),
        (lambda: indexed([[1, 2]]).query([[1, np.inf]]), "points has inf"),
        (lambda: indexed([[1, 2]]).query([[1, 2]], 0), "k must be"),
    ],
)
def test_bad_input_is_refused(call, words):
    with pytest.raises(InputError, match=words):
        call()
