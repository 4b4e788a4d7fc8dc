"""Starting from given values, or from another job's solution."""

import numpy as np
import pytest

from tests.service.conftest import embedded_only
from tests.service.examples import FIT_B, TABLE_B, npz, submit_slow
from tests.service.stack import Client, Json

TABLE = "a,b,c,y\n1,0,2,2\n2,1,0,3\n3,0,1,5\n4,1,1,9\n5,3,0,8\n"


def first_iterate(client: Client, dataset: Json, problem: Json, start: object) -> tuple[Json, Json]:
    job = client.submit(dataset, problem, solver={"start": start}, stop={"max_iterations": 0})
    assert job["state"] == "finished", job["error"]
    return job, client.job(job, "/iterates/0")


def refusal(client: Client, dataset: Json, start: object, problem: Json = FIT_B) -> str:
    spec = {"dataset": dataset["id"], "problem": problem, "solver": {"start": start}}
    reply = client.post("/v1/jobs", json=spec)
    assert (reply.status_code, reply.json()["field"]) == (422, "solver.start")
    return reply.json()["detail"]


@embedded_only
@pytest.mark.parametrize(
    "start",
    [
        [1, 0, 3],
        {"coefficients": [1, 0, 3], "intercept": 7},
        {"coefficients": {"c": 3, "a": 1}},
        {"iteration": 4, "features": ["c", "b", "a"], "coefficients": [3, 0, 1], "intercept": 7},
    ],
)
def test_given_values_are_the_first_iterate_and_stay_out_of_listings(client: Client, start) -> None:
    job, iterate = first_iterate(client, client.upload(TABLE), FIT_B, start)

    assert iterate["coefficients"] == [1, 0, 3]
    assert "intercept" not in start or iterate["intercept"] == pytest.approx(7)
    assert job["solver"]["start"] == {"given": True}


@embedded_only
def test_a_solution_is_matched_to_the_new_features_by_name(client: Client) -> None:
    dataset = client.upload(TABLE)
    earlier = client.submit(dataset, FIT_B | {"features": ["a", "b"]})

    job, iterate = first_iterate(client, dataset, FIT_B | {"features": ["c", "a"]}, {"job": earlier["id"]})

    assert iterate["coefficients"] == [0, client.job(earlier, "/solution")["coefficients"][0]]
    assert job["solver"]["start"] == {"job": earlier["id"]}
    dropped, added = job["result"]["warnings"]
    assert "'b'" in dropped
    assert "start at 0" in added


@embedded_only
def test_numbered_features_are_matched_across_files_with_other_bases(client: Client) -> None:
    earlier = client.submit(client.upload("3 1:2\n1\n4 1:1 2:3\n2 2:1\n"), {"loss": "squared"})
    dataset = client.upload(npz(X=np.eye(4), y=np.arange(4.0)))

    _, iterate = first_iterate(client, dataset, {"loss": "squared", "exclude": [0]}, {"job": earlier["id"]})

    assert iterate["coefficients"] == [*client.job(earlier, "/solution")["coefficients"], 0]


def test_an_accepted_job_outlives_the_job_that_it_starts_from(client: Client, table: Json) -> None:
    earlier = client.submit(table, FIT_B)
    solution, start = client.job(earlier, "/solution"), {"job": earlier["id"]}
    blocker = client.running(submit_slow(client))
    job = client.submit(client.upload(TABLE_B, wait=False), FIT_B, solver={"start": start}, wait=False)

    assert client.delete(f"/v1/jobs/{earlier['id']}").is_success
    assert "running, so it has no solution yet" in refusal(client, table, {"job": blocker["id"]})
    client.cancel(blocker)

    assert client.job(job, wait=True)["result"]["outcome"] == "optimal"
    assert client.job(job, "/iterates/0")["coefficients"] == solution["coefficients"]
    assert "may have been deleted" in refusal(client, table, start)


@embedded_only
def test_a_job_that_failed_is_no_start(client: Client, table: Json) -> None:
    failed = client.submit(table, FIT_B | {"loss": "logistic"})

    assert "failed, so it has no solution" in refusal(client, table, {"job": failed["id"]})


@embedded_only
@pytest.mark.parametrize(
    ("start", "words"),
    [
        ("job_1", '{"job": ID}'),
        ({"job": 1}, '{"job": ID}'),
        ({"job": "job_1", "intercept": 0}, "give only"),
        ({}, "must have coefficients"),
        ([1, 2], "shape (1,), not (2,)"),
        ([[1], []], "real numbers"),
        ([None], "finite"),
        ([1e200], "finite"),
        ({"coefficients": [1], "intercept": [1]}, "intercept must have shape ()"),
        ({"coefficient": [1]}, "did you mean 'coefficients'"),
        ({"coefficients": {"z": 1}}, "none of the job's 1 features: 'x'"),
        ({"coefficients": [1, 2], "features": ["x", "x"]}, "distinct"),
        ({"coefficients": [1], "$array": [1]}, "no field"),
    ],
)
def test_a_start_that_does_not_fit_is_refused(client: Client, table: Json, start, words: str) -> None:
    assert words in refusal(client, table, start)
