"""The conventions that hold across routes."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.service.examples import FIT_B, TABLE_B, submit_slow
from tests.service.stack import WAIT, Client, Json, Stack, run


def routes(client: Client) -> list[tuple[str, str]]:
    paths = client.call("GET", "/openapi.json")["paths"]
    return [(method, path) for path in paths for method in paths[path] if path.startswith("/v1")]


def test_a_created_key_works_until_it_is_revoked(stack: Stack) -> None:
    def keys(*arguments: str) -> str:
        return run("keys", *arguments, "--home", stack.home, **stack.settings).stdout.strip()

    secret = keys("create", "--name", "nightly")
    listing = keys("list")
    assert "nightly" in listing
    assert secret not in listing
    with Client(stack.port, secret) as client:
        assert client.get("/v1/jobs").status_code == 200
        keys("revoke", listing.split()[0])
        assert client.get("/v1/jobs").status_code == 401


@pytest.mark.parametrize("id", ["job_" + "0" * 24, "%00", "%27%3B--", "%FF"])
def test_any_unknown_id_is_not_found(client: Client, id: str) -> None:
    bodies = {"predict": {"rows": [{}]}, "query": {"points": [[0]]}, "{name}": {}}
    for method, path in routes(client):
        if "{" in path:
            url = re.sub("{.*?}", id, re.sub("{(iteration|point|position)}", "0", path))
            assert client.request(method, url, json=bodies.get(path.split("/")[-1])).status_code == 404, path


@pytest.mark.parametrize(
    ("problem", "rest", "field", "word"),
    [
        (', "l2": NaN', "", "problem.l2", "finite"),
        (', "l2": "inf"', "", "problem.l2", "number"),
        (', "l2": 1e999', "", "problem.l2", "finite"),
        (', "l2": -1', "", "problem.l2", "at least 0"),
        (', "l1": true', "", "problem.l1", "number"),
        (', "C": 1', "", "problem.C", "1 / (C * rows)"),
        (', "intercep": true', "", "problem.intercep", "did you mean 'intercept'"),
        (', "weights": 1.5', "", "problem.weights", "whole number"),
        (', "features": ["\\u0000"]', "", "problem.features", "no column"),
        (', "delta": 1', "", "problem.delta", "a setting of the huber loss"),
        (', "lower": -Infinity', "", "problem.lower", "write null"),
        (', "lower": [0, 0]', "", "problem.lower", "there are 1 features"),
        (', "lower": {"y": 0}', "", "problem.lower", "'y' is not one of the 1 features: 'x'"),
        (', "upper": {"x": "0"}', "", "problem.upper", "finite number"),
        (', "lower": {"x": 1}, "upper": 0', "", "problem.lower", "above upper"),
        (', "exposure": "x"', "", "problem.features", "no column is left"),
        (', "step_size": 1', "", "problem.step_size", "belongs in 'solver'"),
        (', "standardize": true', "", "problem.standardize", "standardize_penalty"),
        (', "kind": "maze"', "", "problem.kind", "linear"),
        ("", ', "solver": {"method": "newtn"}', "solver.method", "did you mean 'newton'"),
        ("", ', "solver": {"method": "fista", "step_size": NaN}', "solver.step_size", "finite"),
        ("", ', "solver": {"method": "fista", "memory_": 3}', "solver.memory_", "unknown field"),
        ("", ', "solver": {"method": "sdca"}', "solver.method", "try"),
        ("", ', "solver": {"seed": -1}', "solver.seed", "whole number"),
        ("", ', "solver": "fista"', "solver", "object"),
        ("", ', "stop": {"max_iterations": 1e999}', "stop.max_iterations", "stop.max_iterations"),
        ("", ', "stop": {"gradient_tolerance": -1}', "stop.gradient_tolerance", "at least 0"),
        ("", ', "start": [1]', "start", "belongs in 'solver'"),
        ("", ', "stop": {"max_seconds": 0}', "stop.max_seconds", "above 0"),
        ("", ', "solver": {"tolerance": 0.1}', "solver.tolerance", "belongs in 'stop'"),
        ("", ', "l2": 1', "l2", "belongs in 'problem'"),
        ("", ', "pool": "gpu"', "pool", "no gpu pool"),
        ("", ', "nodes": 4', "nodes", "one node"),
    ],
)
def test_a_bad_spec_is_refused_by_name(client: Client, table: Json, problem, rest, field, word) -> None:
    body = f'{{"dataset": "{table["id"]}", "problem": {{"loss": "squared", "target": "y"{problem}}}{rest}}}'

    reply = client.post("/v1/jobs", content=body)

    assert (reply.status_code, reply.json()["field"]) == (422, field)
    assert field in reply.json()["detail"]
    assert word in reply.json()["detail"]


@pytest.mark.parametrize(
    ("body", "status"),
    [(b'{"a": ', 400), (b"\xff", 400), (b"[" * 100_000, 400), (b'"\\ud800"', 400), (b"", 422), (b"[]", 422)],
    ids=["cut short", "not text", "deep", "half a character", "empty", "a list"],
)
def test_a_body_that_is_no_json_object_is_refused(client: Client, body: bytes, status: int) -> None:
    reply = client.post("/v1/jobs", content=body)

    assert reply.status_code == status
    assert "JSON" in reply.json()["detail"]


@pytest.mark.parametrize(
    ("method", "path", "field"),
    [
        ("POST", "/v1/datasets?name=a%00b", "name"),
        ("POST", "/v1/datasets?index_base=2", "index_base"),
        ("POST", "/v1/datasets?separator=ab", "separator"),
        ("POST", "/v1/datasets?seperator=;", "seperator"),
        ("GET", "/v1/jobs?after=%00", "after"),
        ("GET", "/v1/jobs?dataset=%00", "dataset"),
        ("GET", "/v1/jobs?state=done", "state"),
        ("GET", "/v1/jobs/JOB/metrics?max_points=1", "max_points"),
        ("GET", f"/v1/jobs/JOB/iterates/{10**30}", "iteration"),
    ],
)
def test_a_bad_parameter_is_refused_by_name(client: Client, table: Json, method, path, field) -> None:
    reply = client.request(method, path.replace("JOB", client.submit(table, FIT_B)["id"]))
    assert (reply.status_code, reply.json()["field"]) == (422, field)


def test_json_is_read_as_curl_sends_it(client: Client, table: Json) -> None:
    body = json.dumps({"dataset": table["id"], "problem": FIT_B})

    reply = client.post(
        "/v1/jobs", content=body, headers=WAIT | {"Content-Type": "application/x-www-form-urlencoded"}
    )

    assert (reply.status_code, reply.json()["state"]) == (201, "finished")
    assert client.get(reply.headers["Location"]).json() == reply.json()


def test_an_offer_of_http2_is_declined_and_the_body_still_read(client: Client) -> None:
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAMAAABk"}

    dataset = client.post("/v1/datasets", content=TABLE_B, headers=WAIT | offer).json()

    assert (dataset["bytes"], dataset["rows"]) == (len(TABLE_B), 4)


def test_a_whole_number_may_be_written_as_any_json_number(client: Client, table: Json) -> None:
    job = client.submit(table, FIT_B, solver={"method": "lbfgs", "memory": 5.0}, stop={"max_iterations": 1e3})

    assert (job["state"], job["stop"]["max_iterations"]) == ("finished", 1000)


def test_a_text_target_is_refused_before_queueing_unless_the_loss_has_classes(client: Client) -> None:
    dataset = client.upload("x,y\n1,no\n2,yes\n3,no\n4,yes\n")

    refusal = client.post("/v1/jobs", json={"dataset": dataset["id"], "problem": FIT_B}).json()

    assert refusal["field"] == "problem.target"
    assert "'y' holds text such as 'no'" in refusal["detail"]
    assert client.submit(dataset, FIT_B | {"loss": "logistic"})["state"] == "finished"


@pytest.mark.parametrize("part", ["/metrics", "/iterates", "/iterates/0"])
def test_reading_a_trace_can_wait_for_the_job(client: Client, part: str) -> None:
    job = submit_slow(client, max_seconds=0.2)

    early = client.job(job, part, wait=True)

    assert client.job(job)["state"] == "finished"
    assert early == client.job(job, part)


def test_validating_waits_for_a_dataset_that_is_being_parsed(client: Client) -> None:
    submit_slow(client, max_seconds=0.5)
    spec = {"dataset": client.upload(TABLE_B, wait=False)["id"], "problem": FIT_B}

    assert client.call("POST", "/v1/jobs?validate_only=true", json=spec)["valid"]


def test_validating_says_what_would_run_and_queues_nothing(client: Client, table: Json) -> None:
    spec = {"dataset": table["id"], "problem": FIT_B}

    verdict = client.call("POST", "/v1/jobs?validate_only=true", json=spec)

    assert client.call("GET", "/v1/jobs", params={"dataset": table["id"]})["items"] == []
    assert verdict["reason"]
    assert verdict["method"] == client.submit(table, FIT_B)["result"]["method"]


def test_concurrent_repeats_of_a_key_make_one_job(client: Client, table: Json) -> None:
    def submit(problem: Json) -> Json:
        spec = {"dataset": table["id"], "problem": problem}
        return client.post("/v1/jobs", json=spec, headers=WAIT | {"Idempotency-Key": "job"}).json()

    with ThreadPoolExecutor(8) as pool:
        ids = {job["id"] for job in pool.map(submit, [FIT_B] * 8)}

    assert len(ids) == len(client.call("GET", "/v1/jobs", params={"dataset": table["id"]})["items"]) == 1
    assert submit(FIT_B | {"l2": 1})["field"] == "Idempotency-Key"


def test_lists_come_in_pages_newest_first(client: Client) -> None:
    dataset = client.upload(TABLE_B, name="'; DROP TABLE jobs; -- <b>\N{SNOWMAN}")
    ids = [client.submit(dataset, FIT_B)["id"] for _ in range(4)]
    query = {"dataset": dataset["id"], "state": "finished", "limit": 2}

    first = client.call("GET", "/v1/jobs", params=query)
    second = client.call("GET", "/v1/jobs", params=query | {"after": first["next"]})

    assert [job["id"] for job in first["items"] + second["items"]] == ids[::-1]
    assert second["next"] is None
    assert client.call("GET", "/v1/datasets?limit=1")["items"] == [dataset | {"table": []}]


def test_more_requests_can_wait_than_there_are_threads_or_connections(client: Client) -> None:
    job = client.running(submit_slow(client))
    assert client.get(f"/v1/jobs/{job['id']}", headers={"Prefer": "wait=0.1"}).json()["state"] == "running"

    with ThreadPoolExecutor(60) as pool:
        waiting = [pool.submit(client.job, job, wait=True) for _ in range(60)]
        client.going_on(job)
        client.cancel(job)

    assert {reply.result()["state"] for reply in waiting} == {"cancelled"}
