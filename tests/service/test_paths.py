"""Paths, validation sets and batches, through HTTP."""

import io
from xml.etree import ElementTree

import numpy as np
import pytest
from pyarrow import parquet

from tests.service.conftest import embedded_only
from tests.service.examples import SLOW_FIT, SLOWLY, slow_table
from tests.service.stack import WAIT, eventually

PROBLEM = {"loss": "squared", "target": "y"}


def sales(rows, seed, extra=""):
    rng = np.random.default_rng(seed)
    x, noise = rng.standard_normal((2, rows))
    kind, shop = rng.integers(3, size=rows), np.arange(rows) % 6
    y = 2 * x + kind + rng.standard_normal(rows) / 2
    lines = (
        f"s{s},{a:.4f},{b:.4f},{['<a>', 'b', 'c'][k]},{t:.4f}"
        for s, a, b, k, t in zip(shop, x, noise, kind, y, strict=True)
    )
    return "shop,x,noise,kind,y\n" + "\n".join(lines) + "\n" + extra


@pytest.fixture
def training(client):
    return client.upload(sales(120, 0))


def batch(client, dataset, problem=PROBLEM, *, wait=True, **more):
    request = {"dataset": dataset["id"], "group_by": "shop", "problem": problem, **more}
    return client.call("POST", "/v1/batches", wait=wait, json=request)


def output(client, made):
    return parquet.read_table(io.BytesIO(client.get(f"/v1/batches/{made['id']}/output").content)).to_pylist()


def test_a_path_is_one_job_whose_solution_is_the_refit(client, training):
    held = client.upload(sales(50, 1), wait=False)
    asked = {"points": 20, "folds": 3, "group_by": "shop", "choose": "one_se"}
    job = client.submit(training, PROBLEM, path=asked, validation=held["id"])
    path, solution, result = client.job(job, "/path"), client.job(job, "/solution"), job["result"]

    assert (result["outcome"], path["outcome"], job["progress"]["done"]) == ("optimal", "optimal", 80)
    assert path["chosen"] == result["path"]["chosen"] == path["cv"]["one_se"] <= path["cv"]["best"]
    assert max(path["gaps"] + path["cv"]["largest_gaps"]) <= 1e-6
    assert (path["nonzero"][0], path["curves"][-1]["feature"]) == (0, "noise")
    point = client.job(job, f"/path/{path['chosen']}")
    assert point["features"] == solution["features"] == ["x", "noise", "kind=b", "kind=c"]
    assert point["coefficients"] == pytest.approx(solution["coefficients"], abs=1e-6)
    assert result["validation"]["loss"] == pytest.approx(path["validation"]["loss"][path["chosen"]])
    alone = client.submit(training, PROBLEM | {"l1": result["path"]["l1"], "exclude": ["shop"]})
    assert alone["result"]["objective"] == pytest.approx(result["objective"], rel=1e-6)
    row = {"x": 1, "noise": 0, "kind": "<a>"}
    predicted = client.call("POST", f"/v1/jobs/{job['id']}/predict", json={"rows": [row]})["predictions"]
    assert predicted == pytest.approx([solution["intercept"] + solution["coefficients"][0]])


@embedded_only
def test_plots_keep_names_as_text(client, training):
    job = client.submit(training, PROBLEM, path={"l1_ratio": 0, "points": 8, "folds": 2})
    for plot, text in (("coefficients", "kind=<a>"), ("scores", "Held-out loss")):
        reply = client.get(f"/v1/jobs/{job['id']}/path", params={"format": "svg", "plot": plot})
        assert text in "".join(ElementTree.fromstring(reply.content).itertext())


@embedded_only
def test_a_validation_set_scores_every_iterate_by_column_name(client, training):
    held = client.upload("y,kind,noise,x,shop\n1,b,0,0,s1\n4,new,0,,s1\n,c,0,1,s2\n")
    job = client.submit(training, PROBLEM, validation=held["id"], solver={"method": "gd"})
    rows = [
        {"kind": "b", "noise": 0, "x": 0, "shop": "s1"},
        {"kind": "new", "noise": 0, "x": None, "shop": "s1"},
    ]
    predicted = client.call("POST", f"/v1/jobs/{job['id']}/predict", json={"rows": rows})["predictions"]

    error = np.mean((np.array(predicted) - [1, 4]) ** 2)
    assert job["result"]["validation"]["squared_error"] == pytest.approx(error)
    assert all("validation_loss" in item for item in client.job(job, "/metrics")["items"])
    assert any("in the validation set" in warning for warning in job["result"]["warnings"])
    lacking = client.submit(training, PROBLEM, validation=client.upload("y,x\n1,2\n")["id"])
    assert lacking["state"] == "failed"
    assert "validation set" in lacking["error"]


@embedded_only
def test_a_metric_that_is_undefined_is_null(client):
    training, held = client.upload("x,y\n1,0\n2,1\n3,0\n4,1\n"), client.upload("x,y\n1,1\n")
    job = client.submit(
        training, {"loss": "logistic", "target": "y"}, path={"points": 2}, validation=held["id"]
    )

    assert client.job(job, "/path")["validation"]["auc"] == [None, None]
    assert "auc" not in job["result"]["validation"]


@embedded_only
def test_a_cancelled_path_keeps_a_solution_and_its_validation_set_is_held_meanwhile(client):
    training, held = client.upload(slow_table()), client.upload(slow_table() + "\n")
    job = client.submit(
        training,
        SLOW_FIT | {"exclude": ["g"]},
        wait=False,
        path={"penalties": [1e-20], "folds": 2},
        validation=held["id"],
        **SLOWLY,
    )
    eventually(lambda: (client.job(job)["progress"] or {}).get("total") == 3)
    assert client.delete(f"/v1/datasets/{held['id']}").status_code == 409
    assert client.get(f"/v1/jobs/{job['id']}/path").status_code == 409

    assert client.cancel(job)["result"]["outcome"] == "cancelled"
    assert len(client.job(job, "/path")["penalties"]) == 1
    assert client.job(job, "/solution")["features"]


@embedded_only
@pytest.mark.parametrize(
    ("route", "request_", "field"),
    [
        ("jobs", {"path": {"folds": 1}}, "path.folds"),
        ("jobs", {"path": {"choose": "one_se"}}, "path.choose"),
        ("jobs", {"path": {"metric": "auc"}}, "path.metric"),
        ("jobs", {"path": {"folds": 2, "group_by": "store"}}, "path.group_by"),
        ("jobs", {"path": {}, "problem": PROBLEM | {"l1": 0.1}}, "problem.l1"),
        ("jobs", {"path": {}, "solver": {"method": "newton"}}, "solver.method"),
        ("jobs", {"path": {}, "pool": "cluster"}, "pool"),
        ("jobs", {"validation": "ds_none"}, "validation"),
        ("batches", {"group_by": "y"}, "group_by"),
        ("batches", {"group_by": 9}, "group_by"),
        ("batches", {"group_by": "shop", "problem": {"kind": "enclosing_ball"}}, "problem.kind"),
    ],
)
def test_refusals_name_the_field(client, training, route, request_, field):
    reply = client.post(f"/v1/{route}", json={"dataset": training["id"], "problem": PROBLEM, **request_})
    assert (reply.status_code, reply.json()["field"]) == (422, field)


def test_a_batch_fits_each_group_and_a_bad_one_fails_alone(client):
    dataset = client.upload(sales(120, 0, "empty,1,1,b,\n,1,1,b,2\n,2,1,c,3\n"), wait=False)
    problem = PROBLEM | {"l2": 0.1}
    made = batch(client, dataset, problem, labels={"team": "a"})
    rows = {row["shop"]: row for row in output(client, made)}

    assert (made["state"], made["result"]["counts"]) == ("finished", {"optimal": 7, "failed": 1})
    assert made["progress"]["done"] == made["progress"]["total"] == 8
    assert made["result"]["remarks"][0] == {
        "group": "empty",
        "outcome": "failed",
        "message": rows["empty"]["message"],
    }
    assert (rows["empty"]["coef_x"], rows[None]["rows"]) == (None, 2)
    own = "".join(line for line in sales(120, 0).splitlines(True) if line.startswith(("shop", "s3")))
    alone = client.job(client.submit(client.upload(own), problem | {"exclude": ["shop"]}), "/solution")
    assert [rows["s3"][f"coef_{name}"] for name in alone["features"]] == pytest.approx(alone["coefficients"])

    assert made["id"] in [item["id"] for item in client.call("GET", "/v1/batches")["items"]]
    assert client.delete(f"/v1/batches/{made['id']}").status_code == 204
    assert client.get(f"/v1/batches/{made['id']}/output").status_code == 404


@embedded_only
def test_a_cancelled_batch_says_which_groups_it_did_not_finish(client):
    made = batch(client, client.upload(slow_table()), SLOW_FIT, wait=False, group_by="g", **SLOWLY)
    eventually(lambda: client.call("GET", f"/v1/batches/{made['id']}")["progress"])
    ended = client.post(f"/v1/batches/{made['id']}/cancel", headers=WAIT).json()

    assert (ended["state"], ended["result"]["converged"]) == ("cancelled", False)
    assert "cancelled" in {row["outcome"] for row in output(client, made)}
