"""Categoricals, gaps, formulas and statistics through HTTP, and the encoder's SQL in PostgreSQL."""

import numpy as np
import pandas as pd
import psycopg
import pytest
from numpy.testing import assert_allclose

import optserve
from optserve.data.encoding import sql
from tests.data.test_formula import ODD, gappy_encoder, new_rows
from tests.service.backing import Postgres
from tests.service.conftest import embedded_only
from tests.service.stack import Client, Json

rng = np.random.default_rng(0)
CLAIMS = pd.DataFrame(
    {
        "policy_id": rng.permutation(400),
        "age": np.where(np.arange(400) < 7, np.nan, rng.uniform(18, 80, 400)),
        "region": rng.choice(["R11", "R82", "R93", None], 400),
        "power": rng.integers(4, 7, 400),
        "years": rng.uniform(0.5, 2, 400),
        "claims": np.where(np.arange(400) > 397, np.nan, rng.poisson(1.5, 400)),
    }
)
POISSON = {"loss": "poisson", "target": "claims", "exposure": "years"}


@pytest.fixture
def claims(client: Client) -> Json:
    return client.upload(CLAIMS.to_csv(index=False))


@embedded_only
@pytest.mark.parametrize(
    ("fields", "where"),
    [
        ({"categorical": ["power"], "reference": {"region": "R82", "power": 6}}, {}),
        ({"formula": "claims ~ 0 + region + bs(age, df=4)"}, {"pool": "cluster", "nodes": 2}),
        ({"l2": 0.1, "standardize_penalty": True, "penalty_factors": {"age": 0, "region=R11": 3}}, {}),
        ({"missing": "drop", "l1": 0.01, "lower": {"region": 0}}, {}),
    ],
)
def test_a_job_gives_the_librarys_model(client: Client, claims: Json, fields: Json, where: Json) -> None:
    job, own = client.submit(claims, POISSON | fields, **where), optserve.fit(CLAIMS, **POISSON | fields)
    result, solution = job["result"], client.job(job, "/solution")
    assert (result["outcome"], result["data"], result["warnings"]) == (
        "optimal",
        own.data.to_json(),
        own.warnings,
    )
    assert solution["features"] == own.features
    assert_allclose(solution["coefficients"], own.coefficients, atol=1e-6)
    assert (result["deviance"], result["null_deviance"]) == pytest.approx((own.deviance, own.null_deviance))
    assert solution.get("standard_errors", []) == pytest.approx(
        own.solution.get("standard_errors", []), rel=1e-5
    )


@embedded_only
def test_a_start_is_matched_to_the_levels_by_name(client: Client, claims: Json) -> None:
    first = client.submit(claims, POISSON)
    fields = POISSON | {"features": ["region", "age"], "drop_first": False}
    job = client.submit(claims, fields, solver={"start": {"job": first["id"]}}, stop={"max_iterations": 0})
    old, new = (client.job(each, "/solution") for each in (first, job))
    known = dict(zip(old["features"], old["coefficients"], strict=True))
    assert new["coefficients"] == [known.get(name, 0) for name in new["features"]]
    assert "such as 'power'" in " ".join(job["result"]["warnings"])


@embedded_only
@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"formula": "print(age)"}, "no function 'print'"),
        ({"formula": "log(aeg)"}, "did you mean 'age'"),
        ({"missing": "refuse"}, "2 missing"),
        ({"penalty_factors": {"regoin": 0}}, "did you mean 'region'"),
        ({"penalty_factors": [1, 1, 1]}, "by column or feature name"),
        ({"reference": {"age": 30}}, "add it to categorical"),
    ],
)
def test_faults_are_refused_before_the_job_is_queued(
    client: Client, claims: Json, fields: Json, cause: str
) -> None:
    reply = client.post("/v1/jobs", json={"dataset": claims["id"], "problem": POISSON | fields})
    assert reply.status_code == 422
    assert cause in reply.json()["detail"]
    assert f"problem.{next(iter(fields))}" in reply.text


@pytest.mark.parametrize("conforming", ["on", "off"])
def test_postgresql_computes_the_same_features(postgres: Postgres, conforming: str) -> None:
    encoder, rows = gappy_encoder(), new_rows()
    new, w = encoder.encode(rows), rng.normal(size=len(encoder.features))
    types = {"a": "text", ODD: "varchar", "k": "integer", "x": "numeric"}
    columns = ", ".join(f"{sql.name(name)} {types.get(name, 'float8')}" for name in rows)
    expressions = [encoder.sql(w, 0.5), *map(encoder.sql, np.eye(len(w)))]
    with psycopg.connect(postgres.new_database()) as db:
        db.execute(f"SET standard_conforming_strings = {conforming}")
        db.execute(f"CREATE TABLE t ({columns})")
        db.cursor().executemany(
            f"INSERT INTO t VALUES ({', '.join(['%s'] * len(rows))})", zip(*rows.values(), strict=True)
        )
        values = np.array(db.execute(f"SELECT {', '.join(expressions)} FROM t").fetchall())
    assert_allclose(values[:, 1:], new.X.toarray() + new.offset[:, None], rtol=1e-12, atol=1e-12)
    assert_allclose(values[:, 0], new.X @ w + 0.5 + new.offset, rtol=1e-12)
