"""Filters and labels, and that a list costs the same however many jobs are stored."""

from collections.abc import Callable
from functools import partial

import pytest
from alembic import command
from sqlalchemy import MetaData, Table, insert, select

from optserve_migrations import config, upgrade
from optserve_store import jobs, rows, scoping, tables, tags, trace
from optserve_store.database import Database
from optserve_store.store import Store
from tests.service.conftest import embedded_only
from tests.service.examples import FIT_B
from tests.service.rows import enqueue, statements
from tests.service.stack import Client, Json


def test_filters_combine_and_page(client: Client, table: Json) -> None:
    team = {"team": "a=b: <i>\N{SNOWMAN}", "run": "1"}
    auto = client.submit(table, FIT_B, labels=team)
    cut = client.submit(
        table, FIT_B, solver={"method": "gd"}, stop={"max_iterations": 0}, labels={"run": "2"}
    )
    plain = client.submit(table, FIT_B)

    def found(**query: object) -> list[Json]:
        return client.call("GET", "/v1/jobs", params={"dataset": table["id"], **query})["items"]

    assert (auto["labels"], plain["labels"]) == (team, {})
    assert found(kind="linear", loss="squared", pool="cpu", state="finished") == [plain, cut, auto]
    assert found(method="auto") == found(method=auto["result"]["method"]) == [plain, auto]
    assert found(outcome="iteration_limit") == found(label="run:2") == found(method="gd") == [cut]
    assert found(label=[f"team={team['team']}", "run"]) == found(label="run", after=cut["id"]) == [auto]
    assert found(label="run", limit=1) == [cut]
    assert found(label="run=2", outcome="optimal") == found(loss="huber") == found(outcome="cancelled") == []
    client.delete(f"/v1/jobs/{cut['id']}")
    assert found(label="run") == [auto]


@embedded_only
@pytest.mark.parametrize(
    "labels",
    [{"a=b": "c"}, {"": "c"}, {"a": "\0"}, {"a": "x" * 256}, {f"n{i}": "" for i in range(33)}, {"a": 1}],
)
def test_bad_labels_are_refused_by_name(client: Client, table: Json, labels: Json) -> None:
    reply = client.post("/v1/jobs", json={"dataset": table["id"], "problem": FIT_B, "labels": labels})

    assert reply.status_code == 422
    assert reply.json()["field"].startswith("labels")


def test_jobs_from_before_tags_can_be_filtered(database_url: str) -> None:
    database = Database(database_url)
    spec = {"problem": {"kind": "mlp", "target": "\0"}, "solver": {"method": "auto"}, "pool": "cpu"}
    old = {"id": "job_1", "dataset_id": "", "created_at": 0, "spec": spec, "spec_version": 1}
    with database.write() as db:
        command.upgrade(config(db), "0001")
        old |= {"state": "finished", "pool": "cpu", "attempt": 1, "crashes": 0, "expiries": 0, "nodes": 1}
        old |= {"cancel_requested": False}
        db.execute(
            insert(Table("jobs", MetaData(), autoload_with=db)),
            old | {"result": {"outcome": "stalled", "method": "adam"}},
        )

    upgrade(database)

    with database.read() as db:
        found = set(db.scalars(select(tags.tags.c.tag)))
    assert found == {"kind=mlp", "method=auto", "method=adam", "pool=cpu", "outcome=stalled"}


def effort(store: Store, read: Callable[[], object]) -> int:
    """The work of the statements that `read` runs: SQLite's instructions, or PostgreSQL's rows."""
    with statements(store) as seen:
        read()
    total = 0

    def count() -> None:
        nonlocal total
        total += 1

    def visited(plan: Json) -> int:
        own = (plan["Actual Rows"] + plan.get("Rows Removed by Filter", 0)) * plan["Actual Loops"]
        return own + sum(map(visited, plan.get("Plans", [])))

    with store.database.read() as db:
        for statement, parameters in seen:
            if store.database.is_sqlite:
                db.connection.set_progress_handler(count, 1)
                db.exec_driver_sql(statement, parameters).all()
                db.connection.set_progress_handler(None, 1)
            else:
                explained = db.exec_driver_sql(f"EXPLAIN (ANALYZE, FORMAT JSON) {statement}", parameters)
                total += visited(explained.scalar()[0]["Plan"])
    return total


def grow(store: Store, job_id: str, steps: range) -> None:
    """For each step, one more job that is like all the others, and one more iteration of this job."""
    ids = [rows.new_id("job") for _ in steps]
    same = {"dataset_id": "common", "state": "finished", "created_at": 0, "spec": {}, "spec_version": 1}
    with store.database.write() as db:
        db.execute(insert(tables.jobs), [{"id": id, **same} for id in ids])
        db.execute(
            insert(tags.tags),
            [{"job_id": id, "tag": tag} for id in ids for tag in ("kind=linear", "pool=cpu")],
        )
        trace.add_metrics(db, job_id, [(k, 1.0, 1.0, 1.0, {}) for k in steps])
        if not store.database.is_sqlite:
            db.exec_driver_sql("ANALYZE")


def test_lists_and_thinned_metrics_take_no_more_work_as_the_store_grows(store: Store) -> None:
    rare = enqueue(store, labels={"team": "x"})
    common = [("state", "finished"), ("dataset", "common"), ("kind", "linear")]
    seldom = [("state", "queued"), ("dataset", "none"), ("label", "team=x"), ("outcome", "diverged")]
    lists = [[], common, *([fact] for fact in common + seldom), *([*common, fact] for fact in seldom)]

    views = [scoping.within(store, project) for project in ("default", "small")]
    enqueue(views[1], labels={"team": "x"})

    def thinned() -> None:
        with store.database.read() as db:
            assert len(trace.thinned_metrics(db, rare, 20, -1).items) == 20

    def efforts() -> list[int]:
        reads = [thinned, *(partial(jobs.page, view, 20, None, facts) for view in views for facts in lists)]
        return [effort(store, read) for read in reads]

    grow(store, rare, range(1000))
    few = efforts()
    grow(store, rare, range(1000, 6000))

    for facts, before, after in zip(["metrics", *lists, *lists], few, efforts(), strict=True):
        assert after <= 1.5 * before + 10, facts
