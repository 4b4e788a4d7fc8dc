"""Comparisons and grades over HTTP."""

import csv
import io
from itertools import combinations
from xml.etree import ElementTree

import numpy as np
import pytest
from sqlalchemy import event

from optserve_store import jobs, leases, tables, trace
from optserve_store.comparisons import findings, lifecycle
from optserve_store.comparisons.spec import ComparisonSpec
from optserve_store.spec import JobSpec
from optserve_store.tables import State
from tests.core import slow
from tests.service.backing import PATIENCE_SECONDS, eventually
from tests.service.conftest import HEALTHY, embedded_only, started
from tests.service.examples import FIT_B, TABLE_B, npz, submit_slow

TABLE_A = "k,v,y\n1,3,0\n2,1,0\n3,4,1\n4,1,0\n5,2,1\n6,6,0\n7,2,1\n8,5,1\n"
FIT_A = {"loss": "logistic", "target": "y"}
OPTIMUM_A = 0.5225092


@pytest.fixture
def on_a(client):
    return {"dataset": client.upload(TABLE_A, name="a.csv")["id"], "problem": FIT_A}


def compare(client, wait=True, **request):
    return client.call("POST", "/v1/comparisons", wait=wait, json=request)


def read(client, comparison, part="", wait=False, **query):
    return client.call("GET", f"/v1/comparisons/{comparison['id']}{part}", wait=wait, params=query)


def job_of(client, run, part=""):
    return client.job({"id": run["job"]}, part)


def test_unfinished_runs_are_not_taken_for_the_optimum(client, on_a):
    found = compare(client, **on_a, solvers=[{"method": "gd"}, {"method": "agd"}], stop={"max_iterations": 1})

    assert found["state"] == "finished"
    assert OPTIMUM_A - 1e-7 < found["lower_bound"] <= OPTIMUM_A + 5e-8
    assert [run["method"] for run in found["runs"]] == ["gd", "agd"]
    for run, curve in zip(found["runs"], read(client, found, "/curves")["items"], strict=True):
        assert (run["outcome"], run["seconds_to_tolerance"]) == ("iteration_limit", None)
        assert run["objective"] == job_of(client, run)["result"]["objective"]
        assert min(curve["suboptimality"]) == pytest.approx(run["objective"] - OPTIMUM_A, abs=1e-6)


def test_runs_and_jobs_take_turns_on_a_fresh_worker_with_room_for_two(tmp_path):
    with started(tmp_path, None, concurrency=2, **HEALTHY) as stack:
        client = stack.client
        dataset = client.upload(TABLE_A)
        before = client.running(submit_slow(client))
        solvers = [{"method": "saga", "seed": 3}] * 3
        found = compare(client, False, dataset=dataset["id"], problem=FIT_A | {"l2": 0.1}, solvers=solvers)
        client.job({"id": found["datasets"][0]["reference"]}, wait=True)
        beside = client.submit(dataset, FIT_A)
        assert (beside["state"], client.job(before)["state"]) == ("finished", "running")
        assert {run["state"] for run in read(client, found)["runs"]} == {"queued"}
        client.cancel(before)

        found = read(client, found, wait=True)
        runs = [job_of(client, run) for run in found["runs"]]
        order = [client.job(before), *runs]
        assert all(first["ended_at"] <= second["started_at"] for first, second in combinations(order, 2))
        curves = read(client, found, "/curves")["items"]
        assert curves[0]["objective"] == curves[1]["objective"] == curves[2]["objective"]
        compiling = [run["timings"]["compile"] for run in found["runs"]]
        assert compiling[0] > max(compiling[1:])
        for part in ("/iterates/0", "/iterates/1", "/solution"):
            assert client.job(runs[0], part) == client.job(runs[1], part) == client.job(runs[2], part)
        assert [(each["label"], each["runs"]) for each in found["ranking"]] == [("saga", 3)]

        # Both solver processes are at work again.
        both = [client.progressing(submit_slow(client)) for _ in range(2)]
        assert [client.cancel(job)["attempt"] for job in both] == [1, 1]


def test_costs_agree_with_the_jobs_metrics_and_outlive_the_job(client, on_a):
    solvers = [
        "newton",
        {"method": "sgd", "seeds": 2, "label": "mine"},
        {"method": "fista", "restart": False},
    ]
    found = compare(client, **on_a, solvers=solvers, stop={"max_iterations": 30}, accuracies=[0.05, 1e-3])

    assert (found["labels"], found["accuracies"]) == (
        ["newton", "mine", "fista restart=False"],
        [0.05, 1e-3, 1e-6],
    )
    for run in found["runs"]:
        metrics = job_of(client, run, "/metrics")["items"]
        for cost in run["reached"]:
            first = next(m for m in metrics if 1 - found["lower_bound"] / m["objective"] <= cost["accuracy"])
            assert (cost["iterations"], cost["seconds"]) == (first["iteration"], first["seconds"])
    assert found["runs"][0]["seconds_to_tolerance"] == found["runs"][0]["reached"][-1]["seconds"]
    assert read(client, found, "/ranking", by="iterations", accuracy=1e-3)["items"][0]["label"] == "newton"

    client.delete(f"/v1/jobs/{found['runs'][0]['job']}")
    assert read(client, found) == found
    assert client.call("GET", "/v1/comparisons")["items"][0]["id"] == found["id"]
    assert client.delete(f"/v1/comparisons/{found['id']}").status_code == 204
    assert client.get(f"/v1/comparisons/{found['id']}").status_code == 404
    assert client.get(f"/v1/jobs/{found['runs'][1]['job']}").status_code == 404


@embedded_only
def test_a_profile_counts_failed_runs_and_every_export_keeps_text_as_text(client, on_a):
    negative = client.upload("x,y\n1,-2\n2,3\n")["id"]
    datasets = [
        on_a["dataset"],
        {"dataset": on_a["dataset"], "label": "@lasso", "problem": {"l1": 0.1}},
        {"dataset": negative, "label": "bad", "problem": {"loss": "poisson"}},
    ]
    solvers = [{"method": "newton", "label": "=$a$<b>"}, "fista"]
    found = compare(client, datasets=datasets, problem=FIT_A, solvers=solvers)

    assert (found["state"], found["lower_bound"]) == ("finished", None)
    assert [run["state"] == "failed" for run in found["runs"]] == [False, False, True, False, True, True]
    assert [line["shares"][-1] for line in read(client, found, "/profile")["items"]] == [1 / 3, 2 / 3]
    path = f"/v1/comparisons/{found['id']}"
    for part in ("curves", "profile"):
        plot = client.get(f"{path}/{part}", params={"format": "svg", "title": "5$ & up"})
        assert {"=$a$<b>", "5$ & up"} <= {node.text for node in ElementTree.fromstring(plot.text).iter()}
    assert "<svg" in client.get(f"{path}/curves?format=svg&dataset=bad").text
    for part in ("curves", "ranking", "profile", "export"):
        assert next(csv.DictReader(io.StringIO(client.get(f"{path}/{part}?format=csv").text)))["label"] in (
            "'=$a$<b>",
            "fista",
        )
    assert client.get(f"{path}/export").json()["runs"] == found["runs"]
    assert client.get(f"{path}/ranking?accuracy=0.123").json()["field"] == "accuracy"


@embedded_only
def test_a_margin_is_judged_by_the_separator_and_pools_can_be_mixed(client, on_a):
    X = np.random.default_rng(0).standard_normal((30, 3))
    dataset = client.upload(npz(X=X + np.sign(X[:, :1]) * [1, 0, 0], y=np.sign(X[:, 0])))
    found = compare(client, dataset=dataset["id"], problem={"kind": "max_margin"}, solvers=["primal-dual"])
    margin = job_of(client, found["runs"][0], "/solution")["margin"]
    last = read(client, found, "/curves")["items"][0]["suboptimality"][-1]
    assert last == pytest.approx(found["datasets"][0]["objective"] - margin)

    solvers = ["lbfgs", {"method": "lbfgs", "pool": "cluster", "nodes": 2}, "gd"]
    found = compare(client, **on_a, solvers=solvers)
    assert found["labels"][1] == "lbfgs pool=cluster nodes=2"
    assert [run["reached"][0]["rounds"] > 0 for run in found["runs"]] == [False, True, False]


def test_existing_jobs_are_compared_and_left_alone(client, table):
    first = client.submit(table, FIT_B, solver={"method": "gd"}, stop={"max_iterations": 0})
    second = client.submit(client.upload(TABLE_B), FIT_B | {"l2": 0})
    other = client.submit(table, FIT_B | {"l2": 0.5})

    found = compare(client, jobs=[first["id"], {"job": second["id"], "label": "best"}])

    assert found["lower_bound"] == pytest.approx(0.2875)
    assert [each["label"] for each in found["ranking"]] == ["best", "gd"]
    assert "shared cores" in found["warnings"][0]
    refusal = client.post("/v1/comparisons", json={"jobs": [first["id"], other["id"]]}).json()
    assert refusal["field"] == "jobs.1"
    assert "its l2 is 0.5" in refusal["detail"]
    elsewhere = client.submit(client.upload(TABLE_B + "5,5\n"), FIT_B)
    assert (
        "another dataset"
        in client.post("/v1/comparisons", json={"jobs": [first["id"], elsewhere["id"]]}).text
    )
    client.delete(f"/v1/comparisons/{found['id']}")
    assert client.job(first)["state"] == "finished"


def test_it_can_be_read_as_it_runs_and_cancelling_keeps_what_was_found(client):
    dataset = client.upload(npz(X=slow.X, y=slow.y))
    request = {
        "dataset": dataset["id"],
        "problem": slow.PROBLEM,
        "solvers": ["auto", slow.SOLVER, "gd"],
        "stop": {"max_seconds": PATIENCE_SECONDS},
    }
    once = {"Idempotency-Key": dataset["id"]}
    found, again = (client.post("/v1/comparisons", json=request, headers=once).json() for _ in range(2))
    assert again["id"] == found["id"]
    eventually(lambda: read(client, found, "/curves")["items"][1]["iterations"])
    assert read(client, found)["state"] == "running"

    found = client.call("POST", f"/v1/comparisons/{found['id']}/cancel", wait=True)

    assert found["state"] == "cancelled"
    assert [run["outcome"] for run in found["runs"]] == ["optimal", "cancelled", None]
    assert [run["state"] for run in found["runs"]] == ["finished", "cancelled", "cancelled"]


@embedded_only
@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"solvers": None}, "solvers"),
        ({"solvers": []}, "solvers"),
        ({"solvers": ["gd", "lbgfs"]}, "solvers.1.method"),
        ({"solvers": ["gd", "normal-equations"]}, "solvers.1.method"),
        ({"solvers": [{"method": "gd", "nodes": 2}]}, "solvers.0.nodes"),
        ({"solvers": [{"method": "gd", "start": [1]}]}, "solvers.0.start"),
        ({"solvers": [{"method": "gd", "label": "a\0"}]}, "solvers.0.label"),
        ({"solvers": [{"method": "gd", "seeds": [-1]}]}, "solvers.0.seeds"),
        ({"seeds": "many"}, "seeds"),
        ({"seeds": 10**6}, "seeds"),
        ({"pool": "gpu"}, "pool"),
        ({"accuracies": [2]}, "accuracies"),
        ({"dataset": "nothing"}, "dataset"),
        ({"dataset": None, "datasets": ["nothing"]}, "datasets.0.dataset"),
        ({"problem": FIT_A | {"target": "z"}}, "problem.target"),
        ({"jobs": ["job_0"]}, "solvers"),
    ],
)
def test_a_bad_request_is_refused_by_field(client, on_a, change, field):
    reply = client.post("/v1/comparisons", json=on_a | {"solvers": ["gd"]} | change)
    assert (reply.status_code, reply.json()["field"]) == (422, field)


def test_a_long_trace_is_searched_once_and_exactly(store):
    count, objective = 20_001, lambda k: 1 + 1 / (k + 1)
    spec = JobSpec.model_validate({"dataset": "ds_gone", "problem": FIT_B})
    result = {"outcome": "stalled", "method": "gd", "best_iteration": count - 1, "lower_bound": 1.0}
    with store.database.write() as db:
        id = jobs.add(db, spec, None)
        leases.claim(db, tables.jobs, jobs.next_in_line("cpu"), 60)
        trace.add_metrics(db, id, [(k, k / 8, objective(k), 1.0, {"passes": k}) for k in range(count)])
    comparison = lifecycle.submit(store, ComparisonSpec(jobs=[id], accuracies=[0.0123, 1.01e-4]))
    assert (comparison.state, comparison.found.runs[0].iterations) == (State.RUNNING, count - 1)
    with store.database.write() as db:
        result |= {"objective": objective(count - 1), "timings": {}, "counters": {}}
        leases.end(db, leases.Lease(tables.jobs, id, 1, 60), State.FINISHED, result=result)
    lifecycle.sweep(store)

    statements = []
    event.listen(store.database.engine, "before_cursor_execute", lambda *call: statements.append(call[2]))
    found = findings.report(store, comparison.id, curves=True).found

    assert [(cost["iterations"], cost["seconds"]) for cost in found.runs[0].reached] == [
        (81, 81 / 8),
        (9900, 1237.5),
    ]
    assert len(found.curves[0].seconds) < 150
    assert len(statements) == 2
    assert not any("metrics" in statement for statement in statements)


def test_a_grade_is_of_the_very_point_and_its_gap_is_tight(client, table):
    request = {
        "dataset": table["id"],
        "problem": FIT_B,
        "solution": {"coefficients": {"x": 2}, "intercept": 0},
    }
    grade = client.call("POST", "/v1/grades", wait=True, json=request)

    assert grade["result"]["objective"] == pytest.approx(0.375)
    assert grade["result"]["gap"] == pytest.approx(1 - 0.2875 / 0.375, abs=1e-10)
    shaped = client.call(
        "POST", "/v1/grades", wait=True, json=request | {"solution": {"coef_": [[2]], "intercept_": [0]}}
    )
    assert shaped["result"] == grade["result"]
    own = client.job(client.submit(table, FIT_B), "/solution")
    assert (
        client.call("POST", "/v1/grades", wait=True, json=request | {"solution": own})["result"]["gap"] < 1e-9
    )
    assert grade in client.call("GET", "/v1/grades")["items"]
    assert client.delete(f"/v1/grades/{grade['id']}").status_code == 204
    assert client.get(f"/v1/grades/{grade['id']}").status_code == 404


@embedded_only
def test_a_point_that_does_not_fit_is_refused_at_once(client):
    dataset = client.upload("x,g,y\n1,a,0\n2,b,1\n4,a,1\n3,b,0\n")["id"]
    on_x = {"target": "y", "features": ["x"]}
    linear, ball = on_x | {"loss": "logistic"}, {"kind": "enclosing_ball", "features": ["x"]}
    for problem, solution, words in [
        (linear, {"coefficients": [1, 2], "intercept": 0}, "shape (1,)"),
        (linear, {"coefficients": "x"}, "numbers"),
        (linear, {}, "gives none"),
        (linear, {"x": 1, "z": 1, "const": 0}, "'z' is not a feature"),
        (linear, [1], "gives none"),
        (linear | {"intercept": False}, {"x": 1, "const": 2}, "has none"),
        (linear | {"upper": {"x": 0.5}}, {"x": 1, "const": 2}, "outside its bounds"),
        (linear | {"features": None}, {"g=b": 1, "z": 1, "const": 2}, "'z' is not"),
        (
            on_x | {"loss": "softmax", "target": "g"},
            {"coefficients": [[1], [2], [3]], "intercept": [0] * 3},
            "(2, 1)",
        ),
        (on_x | {"kind": "max_margin"}, {"coefficients": [1, 2], "intercept": 0}, "shape (1,)"),
        (ball, {"center": [1, 2]}, "shape (1,)"),
    ]:
        reply = client.post("/v1/grades", json={"dataset": dataset, "problem": problem, "solution": solution})
        assert (reply.status_code, reply.json().get("field")) == (422, "solution"), solution
        assert words in reply.json()["detail"]
