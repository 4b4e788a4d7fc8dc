"""The routes, with ten times as much stored, or ten times as large a request or reply.

A server does the jobs. The requests that are measured go to an app in this process, on the same home.
"""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np
from fastapi.testclient import TestClient
from sqlalchemy import func, insert, select

from benchmarks import interfaces
from benchmarks.growth.measure import Action, Case
from benchmarks.growth.methods import matrix
from benchmarks.growth.readers import table
from optserve_api.app import create_app
from optserve_cli.home import Home, open_store
from optserve_client import Client, Job, local
from optserve_store import rows, tables
from optserve_store.database import Database

STORED = 1000  # Jobs, and datasets.
ITERATIONS = 10_000


def cases() -> Iterator[Case]:
    with interfaces.served() as (client, home):
        headers = {"Authorization": f"Bearer {local.key(home.path).strip()}"}
        with TestClient(create_app(open_store(home.path)), headers=headers) as app:

            def asking(path: str, body: object = None) -> Action:
                method = "GET" if body is None else "POST"
                return lambda: app.request(method, path, json=body).raise_for_status()

            yield from of_sizes(client, asking)
            yield from of_stores(client, home, asking)


def of_sizes(client: Client, asking: Callable[..., Action]) -> Iterator[Case]:
    @cache
    def wide(scale: int) -> Job:
        return client.solve(matrix(300, 20_000 * scale, 0.003), np.arange(300), loss="squared", l2=1.0)

    @cache
    def of_table(rows: int, numbers: int, levels: int = 10) -> Job:
        return client.solve(table(rows, numbers, levels=levels), target="y", loss="squared", l2=1.0)

    def under(job: Callable[[int], Job], path: str, scale: int) -> Action:
        return asking(f"/v1/jobs/{job(scale).id}{path}")

    for path in "", "/solution", "/iterates/0", "/excerpt", "/excerpt?contains=12", "/export?format=parquet":
        yield Case(f"job{path}: coefficients", partial(under, wide, path))
    for path in "/solution", "/export?format=json", "/export?format=sql":
        yield Case(f"job{path}: levels", partial(under, lambda k: of_table(20_000, 4, 500 * k), path))
    yield Case("dataset: columns", lambda k: asking(f"/v1/datasets/{of_table(50, 300 * k).dataset}"))

    def validating(scale: int) -> Action:
        request = {"dataset": of_table(50, 300 * scale).dataset, "problem": interfaces.FIT}
        return asking("/v1/jobs?validate_only=true", request)

    def predicting(job: Job, **body: Any) -> Action:
        return asking(f"/v1/jobs/{job.id}/predict", body)

    yield Case("validate a job: columns", validating)
    model = of_table(20_000, 4, 500)
    yield Case("predict: rows", lambda k: predicting(model, rows=table(1000 * k).to_dict("records")))
    yield Case("predict: a dataset", lambda k: predicting(model, dataset=client.upload(table(5000 * k)).id))
    yield Case("predict a row: coefficients", lambda k: predicting(wide(k), rows=[{"1": 1.0}]), 1, 1)
    index = client.solve(matrix(5000, 8), kind="neighbors")
    yield Case(
        "query: points",
        lambda k: asking(f"/v1/jobs/{index.id}/query", {"points": matrix(500 * k, 8).tolist()}),
    )


def of_stores(client: Client, home: Home, asking: Callable[..., Action]) -> Iterator[Case]:
    """The store only grows, so each of these cases takes in several requests."""
    traced = cache(lambda scale: interfaces.fill(client, home, 2, ITERATIONS * scale))
    for query, need in ("max_points=3000", 1), ("limit=1000&after=5000", 1):
        path = "/v1/jobs/{}/metrics?" + query
        yield Case(
            f"metrics?{query}: iterations", lambda k, p=path: asking(p.format(traced(k).id)), need, need
        )

    def listing(scale: int) -> Action:
        job = interfaces.fill(client, home, STORED * scale, 0)
        add_datasets(home, job.dataset, STORED * scale)
        paths = [f"/v1/jobs?limit=20&{'&'.join(map('='.join, query.items()))}" for query in interfaces.LISTS]
        paths += ["/v1/datasets?limit=20", "/v1/comparisons", "/v1/pools", "/v1/usage", "/metrics", "/readyz"]
        actions = list(map(asking, paths))
        return lambda: [action() for action in actions]

    yield Case("lists, usage and health: jobs and datasets", listing, 1, 1)


def add_datasets(home: Home, id: str, count: int) -> None:
    """Copies of one, up to this many in all."""
    with Database(home.database_url).write() as db:
        model, held = rows.find(db, tables.datasets, id), db.scalar(select(func.count(tables.datasets.c.id)))
        own = ({"id": rows.new_id("ds"), "idempotency_key": None} for _ in range(count - held))
        db.execute(insert(tables.datasets), [{**model, **each} for each in own])
