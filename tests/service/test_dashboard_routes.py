"""What the dashboard needs of the server: sessions, pools, excerpts and its files."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import SecretStr
from sqlalchemy import select, update

from optserve_api.dashboard import vectors
from optserve_store import keys, pools, sessions, tables
from optserve_store.store import Store
from tests.service.backing import eventually
from tests.service.conftest import embedded_only
from tests.service.examples import FIT_B, npz, submit_slow
from tests.service.stack import Client, Json, Stack


def with_first_key(store: Store, key: str) -> Store:
    store.settings = store.settings.model_copy(update={"api_key": SecretStr(key)})
    return store


def test_a_session_lasts_as_long_as_its_key(store: Store) -> None:
    id, secret = keys.create(with_first_key(store, "old").database, "")
    of_stored, of_first = sessions.begin(store, secret), sessions.begin(store, "old")
    assert [bool(sessions.caller(store, token)) for token in (of_stored, of_first, "guess")] == [
        True,
        True,
        False,
    ]
    assert sessions.begin(store, of_first) is None

    keys.revoke(store.database, id)
    with_first_key(store, "new")
    assert not any(sessions.caller(store, token) for token in (of_stored, of_first))
    assert sessions.begin(store, secret) is None


def test_a_ticket_buys_one_session_and_nothing_else(store: Store) -> None:
    ticket = sessions.begin(with_first_key(store, "key"), "key", ticket=True)
    assert not sessions.caller(store, ticket)
    token = sessions.redeem(store, ticket)
    assert sessions.caller(store, token)
    assert (sessions.redeem(store, ticket), sessions.redeem(store, token)) == (None, None)


def test_tokens_expire_and_are_then_deleted(store: Store) -> None:
    token, ticket = (
        sessions.begin(with_first_key(store, "key"), "key", ticket=each) for each in (False, True)
    )
    with store.database.write() as db:
        db.execute(update(tables.sessions).values(expires_at=0))
    assert (sessions.caller(store, token), sessions.redeem(store, ticket)) == (None, None)
    sessions.begin(store, "key")
    with store.database.read() as db:
        assert len(db.execute(select(tables.sessions)).all()) == 1


@pytest.mark.parametrize("key", [None, "wrong"])
def test_signing_in_needs_a_key(stack: Stack, key: str | None) -> None:
    with Client(stack.port, key) as stranger:
        assert stranger.post("/session").status_code == 401


def test_signing_out_ends_the_session(stack: Stack) -> None:
    with Client(stack.port, stack.client.call("POST", "/session")["token"]) as browser:
        assert browser.get("/v1/jobs").status_code == 200
        assert browser.delete("/session").status_code == 204
        assert browser.get("/v1/jobs").status_code == 401


def test_a_worker_is_listed_until_it_leaves_or_falls_silent(store: Store) -> None:
    staying, leaving, silent = (pools.Worker(id, "host", "cpu", 3) for id in "abc")
    with store.database.write() as db:
        for worker in (staying, staying, leaving):
            pools.check_in(db, worker, 3600)
        pools.check_out(db, leaving)
        pools.check_in(db, silent, -1)
    assert [(pool.name, pool.workers) for pool in pools.list_all(store.database)] == [
        ("cpu", [staying]),
        ("gpu", []),
        ("cluster", []),
    ]


def test_a_pool_counts_its_queue(client: Client, table: Json) -> None:
    running = client.running(submit_slow(client))
    queued = client.submit(table, FIT_B, wait=False)
    pool = eventually(lambda: (now := client.call("GET", "/v1/pools/cpu"))["workers"] and now)
    for job in (queued, running):
        client.cancel(job)
    assert (pool["slots"], pool["running"], pool["queued"]) == (1, 1, 1)
    assert pool["longest_wait"] >= 0
    assert client.call("GET", "/v1/pools")["items"][0]["longest_wait"] is None


@embedded_only
def test_an_excerpt_pages_through_the_largest_coefficients(client: Client) -> None:
    w = np.arange(12) * (-1.0) ** np.arange(12)
    job = client.submit(client.upload(npz(X=np.eye(12), y=w)), {"loss": "squared", "intercept": False})
    first = client.job(job, "/excerpt", limit=2)
    second = client.job(job, "/excerpt", limit=2, after=first["next"])
    assert [entry["value"] for entry in first["items"] + second["items"]] == pytest.approx(
        [-11, 10, -9, 8], rel=1e-2
    )
    named = client.job(job, "/excerpt", contains="1", order="position", iteration=0)
    assert [entry["name"] for entry in named["items"]] == ["1", "10", "11"]
    assert (named["nonzero"], named["next"]) == (0, None)
    assert client.get(f"/v1/jobs/{job['id']}/excerpt?vector=1").json()["field"] == "vector"
    assert client.get(f"/v1/jobs/{job['id']}/points").status_code == 409


@given(st.lists(st.integers(-3, 3), max_size=30), st.integers(1, 40))
def test_the_largest_entries_are_those_of_a_stable_sort(values: list[int], count: int) -> None:
    vector = vectors.Vector("w", None, np.array(values, float), str)
    expected = sorted(range(len(values)), key=lambda at: -abs(values[at]))[:count]
    assert vector.largest(vector.matching(""), count).tolist() == expected


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        (
            {"coefficients": np.eye(2), "intercept": np.zeros(2), "classes": ["no", "yes"]},
            [("coefficients", "class no", "b"), ("coefficients", "class yes", "b")],
        ),
        (
            {"weights": [np.ones((2, 3)), np.ones((3, 1))], "biases": [np.ones(3)]},
            [
                ("weights", "layer 1", "b → unit 2"),
                ("weights", "layer 2", "2 → unit 0"),
                ("biases", "layer 1", "unit 2"),
            ],
        ),
        (
            {"center": np.ones(2), "radius": 1.0, "core_set": [4, 7], "weights": np.ones(2)},
            [("center", None, "b"), ("weights", None, "row 7")],
        ),
        (
            {"row_strategy": np.ones(3), "column_strategy": np.ones(2), "bracket": [0.0, 1.0]},
            [("row_strategy", None, "row 2"), ("column_strategy", None, "b")],
        ),
    ],
)
def test_every_shape_of_solution_has_named_entries(fields: Json, expected: list) -> None:
    found = vectors.vectors({"features": ["a", "b"], **fields})
    assert [(each.field, each.part, each.name(len(each.values) - 1)) for each in found] == expected


@embedded_only
@pytest.mark.parametrize("path", ["/", "/docs"])
def test_a_page_needs_no_key_and_no_other_host(stack: Stack, path: str) -> None:
    with Client(stack.port, None) as stranger:
        page = stranger.get(path)
        assert "script-src 'self';" in page.headers["Content-Security-Policy"]
        for address in re.findall(r'(?:src|href)="([^#].*?)"', page.text) + re.findall(
            '"(/packages.*?)"', page.text
        ):
            assert re.match("/(?!/)", address)
            cached = stranger.get(address).raise_for_status().headers["Cache-Control"]
            assert ("immutable" in cached) == address.startswith("/packages")
