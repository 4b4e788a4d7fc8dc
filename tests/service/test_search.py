"""Games and neighbours, through HTTP."""

import io
import weakref

import numpy as np
import pytest

import optserve
from optserve_store import indexes
from optserve_store.blobs import Blobs
from optserve_store.errors import NotFound
from tests.service.backing import eventually
from tests.service.bucket import bucket  # noqa: F401 (fixture)
from tests.service.conftest import embedded_only

NEIGHBORS = {"kind": "neighbors"}


def npz(X):
    np.savez(file := io.BytesIO(), X=X)
    return file.getvalue()


def query(client, job, **body):
    return client.post(f"/v1/jobs/{job['id']}/query", json=body)


def stored(stack, id):
    return list(stack.blobs.glob(f"indexes/{id}/*/index.json"))


@embedded_only
def test_a_game_gives_both_strategies_and_starts_another(client):
    payoffs = client.upload("3,-1,-1\n-2,4,4\n-2,4,4\n-5,-5,-5\n")
    job = client.submit(payoffs, {"kind": "game"})
    solution = client.job(job, "/solution")
    assert job["result"]["outcome"] == "optimal"
    assert solution["bracket"] == [job["result"]["lower_bound"], job["result"]["objective"]]
    found = solution["value"], solution["row_strategy"][0], solution["column_strategy"][0]
    assert found == pytest.approx((1, 0.6, 0.5), abs=1e-12)
    again = client.submit(payoffs, {"kind": "game"}, solver={"start": {"job": job["id"]}})
    assert (again["result"]["outcome"], again["result"]["iterations"]) == ("optimal", 0)
    sampled = client.submit(payoffs, {"kind": "game"}, solver={"method": "sublinear"})["result"]
    assert sampled["lower_bound"] <= 1 <= sampled["objective"] <= sampled["lower_bound"] + 0.05 * 5
    assert "only one of the kind neighbors" in query(client, job, points=[[1, 2, 3]]).json()["detail"]
    gappy = {"dataset": client.upload("1,,3\n4,5,6\n")["id"], "problem": {"kind": "game"}}
    assert "fill them in" in client.post("/v1/jobs", json=gappy).json()["detail"]


def test_an_index_outlives_its_dataset_and_goes_with_its_job(stack, client):
    rng = np.random.default_rng(0)
    sites, points = np.split(rng.random((3020, 2)) @ rng.standard_normal((2, 150)), [3000])
    job = client.submit(dataset := client.upload(npz(sites)), NEIGHBORS)
    assert client.job(job, "/solution")["structure"] == job["result"]["method"] == "projected-cells"
    client.delete(f"/v1/datasets/{dataset['id']}").raise_for_status()

    found = query(client, job, points=points.tolist(), k=4).json()

    distances = np.linalg.norm(points[:, None] - sites, axis=2)
    assert found["indices"] == distances.argsort()[:, :4].tolist()
    assert found["distances"] == np.sort(distances)[:, :4].tolist()
    assert stored(stack, job["id"])
    client.delete(f"/v1/jobs/{job['id']}").raise_for_status()
    assert not stored(stack, job["id"])
    assert query(client, job, points=points.tolist()).status_code == 404


@embedded_only
def test_the_runs_of_a_comparison_answer_alike_and_go_with_it(stack, client):
    solvers = [{"method": method} for method in ("site-lists", "brute-force", "projected-cells")]
    request = {"dataset": client.upload("x\n1\n-1\n1\n5\n")["id"], "problem": NEIGHBORS, "solvers": solvers}
    comparison = client.call("POST", "/v1/comparisons", wait=True, json=request)
    jobs = [{"id": run["job"]} for run in comparison["runs"]]
    assert [query(client, job, points=[[0]], k=3).json()["indices"] for job in jobs] == [[[0, 1, 2]]] * 3
    client.delete(f"/v1/comparisons/{comparison['id']}").raise_for_status()
    assert not any(stored(stack, job["id"]) for job in jobs)


@embedded_only
def test_bad_queries_are_refused_by_name(client):
    sites = client.upload("x,y\n1,0\n0,1\n1,1\n")
    job = client.submit(sites, NEIGHBORS | {"metric": "angular"})
    assert query(client, job, points=[[2, 0]]).json()["distances"] == [[0.0]]
    assert query(client, job, points=[]).json()["indices"] == []
    for body, words in [
        ({"points": [[1, 2]], "k": 4}, "k: k is 4, but there are only 3 sites"),
        ({"points": [[1, 2]], "k": 0}, "k: "),
        ({"points": [[1, 2], [3]]}, "point 1 has 1 numbers"),
        ({"points": [1, 2]}, "points.0: "),
        ({"points": [[1, None]]}, "points.0.1: "),
        ({"points": [[1, 1e300]]}, "at most 1e+100"),
        ({"points": [[0, 0]]}, "all zeros"),
        ({"points": [[1, 2]] * 10_001}, "at most 10,000 points"),
        ({"points": [[1, 2]], "n_neighbors": 1}, "n_neighbors"),
    ]:
        reply = query(client, job, **body)
        assert (reply.status_code, words in reply.json()["detail"]) == (422, True), reply.text
    unbuilt = client.submit(sites, NEIGHBORS, stop={"max_iterations": 0})
    assert query(client, unbuilt, points=[[1, 2]]).status_code == 409


@pytest.mark.usefixtures("bucket")
def test_an_index_in_a_bucket_is_let_go_when_its_job_is_gone(store, tmp_path, monkeypatch):
    index = optserve.solve([[1], [-1], [5]], kind="neighbors").index
    indexes.publish(Blobs("s3://lake/blobs", tmp_path / "cache"), indexes.prefix("job_gone", 1), index)
    store.blobs = Blobs("s3://lake/blobs")
    monkeypatch.setattr(indexes, "LOOK_SECONDS", 0.5)

    mapped = indexes.mapped(store, "job_gone", 1)

    assert mapped.query([[4]], 2).indices.tolist() == [[2, 0]]
    assert not list((tmp_path / "cache").rglob("*.npy"))
    kept = weakref.ref(mapped)
    del mapped
    eventually(lambda: kept() is None)
    indexes.remove(store, "job_gone", {"problem": NEIGHBORS})
    with pytest.raises(NotFound, match="deleted"):
        indexes.mapped(store, "job_gone", 1)
