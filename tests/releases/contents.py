"""Fills a server with one of everything that it stores, and checks later that all of it still reads alike."""

import hashlib
from typing import Any

import pytest

from tests.service.examples import FIT_B, TABLE_B
from tests.service.stack import Client, Json

SALES = "shop,x,y\n" + "".join(f"{'ab'[i % 2]},{i % 7},{i % 7 * 2 + i % 3 + i % 2}\n" for i in range(24))
LIBSVM = "+1 1:1 3:1\n-1 2:1\n+1 2:1 3:1\n-1 1:1\n+1 1:1 9:2\n"


def fill(client: Client, **webhook: Json) -> list[Json]:
    """Each item is a request that changes nothing, with the reply that it got."""

    def made(kind: str, **request: Any) -> str:
        work = client.call("POST", f"/v1/{kind}", wait=True, json=request)
        assert work["state"] == "finished", work
        return work["id"]

    datasets = [client.upload(text)["id"] for text in (SALES, LIBSVM, TABLE_B, "1 2:1 2:5\n")]
    sales, sparse, small, _ = datasets
    fit = made("jobs", dataset=sales, problem=FIT_B, labels={"team": "pricing"}, **webhook)
    started = made("jobs", dataset=sales, problem=FIT_B | {"l2": 0.1}, solver={"start": {"job": fit}})
    classes = made("jobs", dataset=sparse, problem={"loss": "logistic", "l2": 0.1})
    path = made("jobs", dataset=sales, problem=FIT_B, path={"penalties": [1, 0.1], "folds": 2})
    index = made("jobs", dataset=small, problem={"kind": "neighbors"})
    comparison = made("comparisons", dataset=small, problem=FIT_B, solvers=[{"method": "newton"}])
    grade = made("grades", dataset=small, problem=FIT_B, solution={"coefficients": [2], "intercept": 0})
    batch = made("batches", dataset=sales, problem=FIT_B, group_by="shop")
    prediction = made("predictions", dataset=sales, job=fit)

    parts = ("", "/solution", "/metrics", "/iterates", "/iterates/0", "/export")
    reads = [
        *(f"datasets/{id}" for id in datasets),
        *(f"jobs/{id}{part}" for id in (fit, started, classes) for part in parts),
        *(f"jobs/{path}{part}" for part in ("", "/path", "/path/1")),
        "jobs?label=team=pricing",
        f"comparisons/{comparison}",
        f"grades/{grade}",
        *(
            f"{work}{part}"
            for work in (f"batches/{batch}", f"predictions/{prediction}")
            for part in ("", "/output")
        ),
    ]
    questions = [
        (f"jobs/{fit}/predict", {"rows": [{"shop": "b", "x": 3}]}),
        (f"jobs/{fit}/predict", {"dataset": sales}),
        (f"jobs/{classes}/predict", {"dataset": sparse}),
        (f"jobs/{index}/query", {"points": [[2, 4]], "k": 2}),
    ]
    asked = [*((path, None) for path in reads), *questions]
    return [{"path": path, "body": body, "reply": _ask(client, path, body)} for path, body in asked]


def assert_unchanged(client: Client, exchanges: list[Json]) -> None:
    for each in exchanges:
        _assert_holds(_ask(client, each["path"], each["body"]), each["reply"], each["path"])


def _ask(client: Client, path: str, body: Json | None) -> Any:
    reply = client.request("GET" if body is None else "POST", f"/v1/{path}", json=body)
    assert reply.is_success, (path, reply.text)
    is_json = "json" in reply.headers["content-type"]
    return reply.json() if is_json else hashlib.sha256(reply.content).hexdigest()


def _assert_holds(now: Any, then: Any, place: str) -> None:
    """A later release may add fields."""
    if isinstance(then, dict):
        assert then.keys() <= now.keys(), place
        for name in then:
            _assert_holds(now[name], then[name], f"{place} {name}")
    elif isinstance(then, list):
        assert len(now) == len(then), place
        for pair in zip(now, then, strict=True):
            _assert_holds(*pair, place)
    else:
        assert now == (pytest.approx(then) if isinstance(then, float) else then), place
