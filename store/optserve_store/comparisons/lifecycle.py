"""Submitting, listing, cancelling and deleting comparisons."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, RowMapping, delete, exists, insert, select, update
from sqlalchemy.exc import OperationalError

from optserve.comparing.runs import Curve, Run
from optserve_store import cancelling, cluster, indexes, jobs, rows, tables, webhooks
from optserve_store.changes import announce
from optserve_store.comparisons import findings, outline
from optserve_store.comparisons.findings import Report
from optserve_store.comparisons.spec import ComparisonSpec
from optserve_store.comparisons.tables import comparisons, runs
from optserve_store.errors import NotFound
from optserve_store.rows import Idempotency, Page
from optserve_store.storage import quota
from optserve_store.store import Store
from optserve_store.tables import UNFINISHED, State

_job = tables.jobs.c


@dataclass(frozen=True)
class Heading:
    """A comparison without its findings."""

    id: str
    state: State
    cancel_requested: bool
    created_at: float
    ended_at: float | None
    spec: dict[str, Any]


def submit(store: Store, spec: ComparisonSpec, idempotency_key: str | None = None) -> Report:
    """The comparison and all its jobs are one transaction."""
    once = Idempotency.of(idempotency_key, spec.model_dump(exclude_unset=True))
    row = rows.repeatable(store.database, comparisons, once, lambda: _accept(store, spec, once))
    return findings.report(store, row["id"])


def _accept(store: Store, spec: ComparisonSpec, once: Idempotency | None) -> RowMapping:
    quota.admit(store)
    webhooks.check(store.settings, spec.webhook)
    id, planned = rows.new_id("cmp"), outline.of(store, spec)

    def along(db: Connection) -> None:
        for dataset in {order.spec.dataset for order in planned.orders}:
            rows.hold(db, tables.datasets, dataset, "datasets" if spec.datasets else "dataset")
        for place, existing in enumerate(spec.jobs or ()):
            rows.hold(db, tables.jobs, existing.job, f"jobs.{place}")
        for order in planned.orders:
            jobs.add(db, order.spec, order.start, id=order.id, comparison_id=id, timed=order.timed)
        entries = [
            {"place": place, "run": vars(Run(**vars(entrant))), "curve": vars(Curve(**vars(entrant)))}
            for place, entrant in enumerate(planned.entrants)
        ]
        db.execute(insert(runs).values(comparison_id=id), entries)
        webhooks.add(db, id, spec.webhook)

    row = rows.create(store.database, comparisons, once, along, id=id, spec=planned.stored(spec))
    _wake(store, row["id"])
    return row


def page(store: Store, limit: int, after: str | None) -> Page[Heading]:
    with store.database.read() as db:
        found = rows.newest_first(db, comparisons, limit, after)
    headings = []
    for row in found:
        with suppress(NotFound):
            now = vars(findings.report(store, row["id"])) if row["state"] in UNFINISHED else row
            headings.append(Heading(**{name: now[name] for name in Heading.__annotations__}))
    return Page.cut(headings, limit, lambda heading: heading.id)


def cancel(store: Store, id: str) -> Report:
    """Cancel the jobs that it made. Those that have ended keep their places."""
    if not findings.report(store, id).ended:
        asking = update(comparisons).filter_by(id=id).where(comparisons.c.state.in_(UNFINISHED))
        with store.database.write() as db:
            db.execute(asking.values(cancel_requested=True, revision=comparisons.c.revision + 1))
            unfinished = select(_job.id).filter_by(comparison_id=id).where(_job.state.in_(UNFINISHED))
            for job in db.scalars(unfinished.order_by(_job.id).with_for_update()).all():
                cancelling.request(db, tables.jobs, job, store.settings)
        store.broker.wake("cpu")  # Jobs may have been waiting behind a run.
    return findings.report(store, id)


def remove(store: Store, id: str) -> None:
    """Delete it with the jobs that it made, stopping any that is running."""
    with store.database.write() as db:
        rows.find(db, comparisons, id)
        db.execute(delete(comparisons).filter_by(id=id))
        made = db.execute(delete(tables.jobs).filter_by(comparison_id=id).returning(_job.id, _job.spec)).all()
        webhooks.forget(db, id)
        for each in (id, *(job.id for job in made)):
            announce(db, each)
    for job in made:
        indexes.remove(store, job.id, job.spec)
    store.broker.wake("cpu")


def advance(store: Store, id: str) -> None:
    """After one of its jobs: store what that found, and have the next one started."""
    with suppress(NotFound, OperationalError):  # Readers and rescuers would do as much.
        findings.report(store, id)
        _wake(store, id)


def sweep(store: Store) -> None:
    """End those that no worker will come back to, since they have no job of their own left to run."""
    own = exists().where(_job.comparison_id == comparisons.c.id, _job.state.in_(UNFINISHED))
    with store.database.read() as db:
        ids = db.scalars(select(comparisons.c.id).where(comparisons.c.state.in_(UNFINISHED), ~own)).all()
    for id in ids:
        with suppress(NotFound):
            findings.report(store, id)


def _wake(store: Store, id: str) -> None:
    waiting = select(_job.pool).filter_by(comparison_id=id, state=State.QUEUED).order_by(_job.id).limit(1)
    with store.database.read() as db:
        pool = db.scalar(waiting)
    if pool == cluster.POOL:
        with store.database.write() as db:
            announce(db, pool)
    else:  # With none left, other jobs may have been waiting.
        store.broker.wake(pool or "cpu")
