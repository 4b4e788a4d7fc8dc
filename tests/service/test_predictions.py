"""Predictions, exports and estimators, through a server."""

import io

import numpy as np
import psycopg
import pyarrow as pa
import pytest
from pyarrow import csv, parquet
from sklearn.base import clone

from optserve import Predictor
from optserve.data.encoding import sql
from optserve.estimators import LinearClassifier, LinearRegressor
from tests.models.tables import PROBLEMS, SIZE, TOWN, YEARS, alike, claims, in_duckdb, new_rows
from tests.service.backing import eventually
from tests.service.conftest import embedded_only
from tests.service.examples import SLOW_FIT, SLOWLY, slow_table
from tests.service.stack import KEY, WAIT


def as_csv(table):
    csv.write_csv(table, sink := io.BytesIO())
    return sink.getvalue()


@pytest.fixture
def training(client):
    return client.upload(as_csv(claims()))


@pytest.fixture
def job(client, training):
    return client.submit(training, PROBLEMS["logistic"])


@pytest.fixture
def new(client):
    return client.upload(
        as_csv(pa.Table.from_pylist(new_rows()).select([YEARS, "age", TOWN, SIZE])), wait=False
    )


def predict(client, job, **question):
    return client.call("POST", f"/v1/jobs/{job['id']}/predict", json=question)


def export(client, job, **query):
    reply = client.get(f"/v1/jobs/{job['id']}/export", params=query)
    assert reply.is_success, reply.text
    return reply


@pytest.fixture(scope="module")
def warehouse(postgres):
    """PostgreSQL, with the new rows in the table t."""
    rows = new_rows()
    kinds = {str: "text", int: "integer", float: "double precision"}
    columns = ", ".join(f"{sql.name(name)} {kinds[type(value)]}" for name, value in rows[-1].items())
    with psycopg.connect(postgres.new_database()) as db:
        db.execute(f"CREATE TEMPORARY TABLE t ({columns})")
        with db.cursor().copy("COPY t FROM STDIN") as copy:
            for row in rows:
                copy.write_row(list(row.values()))
        yield db


def in_postgres(db, expression):
    return [value for (value,) in db.execute(f"SELECT {expression} FROM t")]


@embedded_only
@pytest.mark.parametrize("name", PROBLEMS)
def test_exports_give_the_server_s_predictions(client, training, warehouse, name):
    job, rows = client.submit(training, PROBLEMS[name]), new_rows()
    answer = predict(client, job, rows=rows)
    wanted = [({}, answer["predictions"])]
    for at, label in enumerate(answer["classes"] if "probabilities" in answer else ()):
        wanted.append(
            ({"output": "probability", "label": label}, [row[at] for row in answer["probabilities"]])
        )

    for query, expected in wanted:
        expression = export(client, job, format="sql", **query).text
        assert in_duckdb(expression, rows) == alike(expected)
        assert in_postgres(warehouse, expression) == alike(expected)
    offline = Predictor.from_json(export(client, job).content).predict(rows)
    assert offline.predictions.tolist() == alike(answer["predictions"])
    assert (
        "(intercept)"
        in parquet.read_table(io.BytesIO(export(client, job, format="parquet").content))[
            "feature"
        ].to_pylist()
    )


def test_rows_a_dataset_and_a_file_agree_after_the_training_data_is_gone(stack, client, training, job, new):
    client.delete(f"/v1/datasets/{training['id']}").raise_for_status()
    answer = predict(client, job, dataset=new["id"])
    assert answer == predict(client, job, rows=new_rows()) | {"probabilities": alike(answer["probabilities"])}
    assert answer["classes"] == ["it's no", "yes"]
    assert answer["counts"]["unseen"] == {TOWN: 1}

    for format, read in (("csv", csv.read_csv), ("parquet", parquet.read_table)):
        request = {"job": job["id"], "dataset": new["id"], "format": format, "keep": ["age"]}
        made = client.call("POST", "/v1/predictions", wait=True, json=request)
        assert (made["state"], made["rows"], made["warnings"]) == ("finished", 40, answer["warnings"])
        table = read(io.BytesIO(client.get(f"/v1/predictions/{made['id']}/output").content))
        assert table.column_names == ["age", "prediction", "probability_it's no", "probability_yes"]
        assert table["prediction"].to_pylist() == answer["predictions"]
        assert client.call("GET", "/v1/predictions")["items"][0] == made
        client.delete(f"/v1/predictions/{made['id']}").raise_for_status()
        assert not (stack.blobs / "predictions" / made["id"]).exists()


@embedded_only
def test_any_stored_iterate_predicts(client, job):
    rows, best = new_rows(), job["result"]["best_iteration"]
    first = client.job(job, "/iterates/0")
    assert not any(first["coefficients"])
    chances = [row[1] for row in predict(client, job, rows=rows, iteration=0)["probabilities"]]
    assert chances == alike([1 / (1 + np.exp(-first["intercept"] - row[YEARS])) for row in rows])
    assert predict(client, job, rows=rows, iteration=best) == predict(client, job, rows=rows)


def test_a_prediction_waits_for_its_job_and_can_be_cancelled(client):
    table = client.upload(slow_table())
    job = client.submit(table, SLOW_FIT | {"exclude": ["g"]}, wait=False, **SLOWLY)
    request, once = {"job": job["id"], "dataset": table["id"]}, {"Idempotency-Key": job["id"]}
    kept = client.post("/v1/predictions", json=request, headers=once).json()
    assert client.post("/v1/predictions", json=request, headers=once).json()["id"] == kept["id"]
    dropped = client.call("POST", "/v1/predictions", json=request)
    client.call("POST", f"/v1/predictions/{dropped['id']}/cancel")
    client.progressing(job)
    client.cancel(job)

    assert client.get(f"/v1/predictions/{kept['id']}/output", headers=WAIT).text.count("\n") == 121
    assert client.get(f"/v1/predictions/{dropped['id']}/output").status_code == 409


@embedded_only
def test_a_prediction_that_cannot_be_made_fails_with_the_cause_and_leaves_no_file(stack, client, job, new):
    request = {"job": job["id"], "dataset": new["id"], "unseen": "refuse"}
    made = client.call("POST", "/v1/predictions", wait=True, json=request)
    assert made["state"] == "failed"
    assert "Atlantis" in made["error"]
    eventually(lambda: not list((stack.blobs / "predictions" / made["id"]).rglob("*.csv")))


@embedded_only
def test_bad_questions_are_refused_by_name(client, job, new):
    row, inline = new_rows()[5], f"/v1/jobs/{job['id']}/predict"
    client.call("GET", f"/v1/datasets/{new['id']}", wait=True)
    whole = {"job": job["id"], "dataset": new["id"]}
    for path, body, status, cause in [
        (inline, {}, 422, "either"),
        (inline, {"rows": []}, 422, "no rows"),
        (inline, {"rows": [{"age": 1}]}, 422, "needs columns"),
        (inline, {"rows": [row | {"age": [1]}]}, 422, "one number or text"),
        (inline, {"rows": [row | {"age": "1e999"}]}, 422, "finite"),
        (inline, {"rows": [[1], [1, 2]]}, 422, "in order"),
        (inline, {"rows": [row], "iteration": 999}, 404, "not stored"),
        (inline, {"dataset": "ds_none"}, 422, "no dataset"),
        ("/v1/predictions", whole | {"keep": ["id"]}, 422, "no named column 'id'"),
        ("/v1/predictions", whole | {"job": "job_none"}, 422, "no job"),
        ("/v1/predictions", whole | {"url": "s3://bucket/out.csv"}, 422, "OPTSERVE_S3_WRITE_PREFIXES"),
    ]:
        reply = client.post(path, json=body)
        assert (reply.status_code, cause in reply.json()["detail"]) == (status, True), reply.text


@embedded_only
@pytest.mark.parametrize(
    "estimator", [LinearRegressor("poisson", l1=0.01), LinearClassifier(l2=0.01)], ids=repr
)
def test_an_estimator_fits_the_same_model_on_a_server(stack, estimator, monkeypatch):
    monkeypatch.setenv("OPTSERVE_API_KEY", KEY)
    rng = np.random.default_rng(0)
    X, y, weights = rng.normal(size=(90, 3)), rng.integers(3, size=90), rng.random(90)
    here = clone(estimator).fit(X, y, weights)
    there = clone(estimator).set_params(server=str(stack.client.base_url)).fit(X, y, weights)
    assert there.coef_ == pytest.approx(here.coef_, abs=1e-6)
    assert there.predict(X) == pytest.approx(here.predict(X), abs=1e-6)
    assert "queue" in there.result_["timings"]
