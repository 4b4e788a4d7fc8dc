"""Jobs: submitting, reading, cancelling and deleting them."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, RowMapping, Select, insert, select

from optserve import InputError
from optserve_store import (
    admission,
    cancelling,
    cluster,
    datasets,
    hindrances,
    indexes,
    leases,
    planning,
    rows,
    salvage,
    starts,
    trace,
    webhooks,
)
from optserve_store import tags as tagging
from optserve_store.changes import announce
from optserve_store.database import Now
from optserve_store.errors import Conflict, NotFound
from optserve_store.planning import Planned
from optserve_store.rows import Idempotency, Page, Work
from optserve_store.spec import SPEC_VERSION, JobSpec
from optserve_store.starts import Start
from optserve_store.storage import quota
from optserve_store.store import Store
from optserve_store.tables import State, jobs


@dataclass(frozen=True)
class Job(Work):
    dataset_id: str
    nodes: int
    spec: dict[str, Any]
    spec_version: int
    progress: dict[str, Any] | None
    result: dict[str, Any] | None
    comparison_id: str | None
    timed: bool
    validation_id: str | None
    niceness: int
    memory: int | None
    parent_id: str | None
    waiting: str | None = None

    @property
    def lower_bound(self) -> float | None:
        """The best bound proven so far."""
        return (self.result or self.progress or {}).get("lower_bound")

    @classmethod
    def announced(cls, row: str) -> "Job | None":
        """From the JSON that came with a notice, unless `get` may have more to tell."""
        given = json.loads(row)  # It has more columns than this process knows, once a later one has migrated.
        job = cls(**{name: given[name] for name in jobs.c.keys()})  # noqa: SIM118 (iterating gives columns)
        return job if job.result is not None else None


class Glance(NamedTuple):
    """Enough of a job to tell whether it has moved on."""

    id: str
    state: State
    attempt: int
    progress: dict[str, Any] | None


def check(
    store: Store,
    spec: JobSpec,
    start: Start | None,
    read: Callable[[Store, str, str], datasets.Dataset] = datasets.usable,
) -> tuple[datasets.Dataset, Planned | None]:
    """Refuse a job that cannot run. There is no plan yet while its dataset is being parsed."""
    dataset = read(store, spec.dataset, "dataset")
    if spec.validation is not None:
        read(store, spec.validation, "validation")
    if dataset.described is None:
        return dataset, None
    planned = planning.plan(spec, start, dataset.described, store.settings.max_features)
    return dataset, admission.granted(store, spec, planned)


def shortage(store: Store, spec: JobSpec, planned: Planned) -> str | None:
    """Why this job would wait for more workers, if it would."""
    with store.database.read() as db:
        return hindrances.shortage(db, spec.pool, spec.runs_on, spec.nodes, planned.memory)


def start_of(store: Store, spec: JobSpec) -> Start | None:
    """The starting point that a request asks for."""
    if (given := spec.solver.start) is None:
        return None
    try:
        return starts.of(_solution_of(store, given, spec.problem.kind) if "job" in given else given)
    except (InputError, NotFound, Conflict) as error:
        raise InputError(str(error), field="solver.start") from None


def _solution_of(store: Store, start: dict[str, Any], kind: str) -> dict[str, Any]:
    if len(start) > 1 or not isinstance(start["job"], str):
        raise InputError('to start from the solution of a job, give only {"job": ID}')
    job = get(store, start["job"])
    if (other := job.spec["problem"]["kind"]) != kind:
        raise InputError(f"job {job.id} is of the kind {other}, so it cannot start one of the kind {kind}")
    if not job.ended:
        raise InputError(f"job {job.id} is {job.state}, so it has no solution yet; wait until it has ended")
    return solution(store, job, lists=False)


def submit(store: Store, spec: JobSpec, idempotency_key: str | None = None) -> Job:
    once = Idempotency.of(idempotency_key, spec.model_dump())
    return submitted(store, once, lambda: queue(store, spec, start_of(store, spec), once))


def submitted(store: Store, once: Idempotency | None, make: Callable[[], RowMapping]) -> Job:
    """The job that `make` queues, or that an earlier request with this key did."""
    row = rows.repeatable(store.database, jobs, once, make)
    if (row["pool"], row["state"]) == ("cpu", State.QUEUED):
        return Job(**row)
    with store.database.read() as db:
        return _job(db, row)


def queue(
    store: Store,
    spec: JobSpec,
    start: Start | None,
    once: Idempotency | None,
    along: Callable[[Connection, str], None] | None = None,
    **columns: Any,
) -> RowMapping:
    """Check a job and queue it. `along` is given its id, in the transaction that adds it."""
    quota.admit(store)
    admission.check_pool(store.settings, spec)
    webhooks.check(store.settings, spec.webhook)
    _, planned = check(store, spec, start, datasets.lately_usable)
    id, values = rows.new_id("job"), _columns(spec) | columns
    values["memory"], dataset = planned and planned.memory, values.pop("dataset_id")

    def accompany(db: Connection) -> None:
        datasets.hold(db, validation=spec.validation)
        _accompany(db, id, spec, start)
        if along:
            along(db, id)

    has_more = along or spec.validation or spec.webhook or start is not None or spec.pool == cluster.POOL
    tags = [tagging.rows(id, tagging.of_spec(values["spec"]))]
    row = rows.create(
        store.database, jobs, once, accompany if has_more else None, tags, dataset, id=id, **values
    )
    if spec.pool != cluster.POOL:
        store.broker.wake(spec.pool)
    return row


def add(db: Connection, spec: JobSpec, start: Start | None, **columns: Any) -> str:
    """Queue a checked job as part of a larger transaction, and give its id. The caller wakes its pool."""
    values = {"id": rows.new_id("job"), **_columns(spec), **columns}
    db.execute(insert(jobs).values(created_at=Now()), values)
    tagging.add(db, values["id"], tagging.of_spec(values["spec"]))
    _accompany(db, values["id"], spec, start)
    return str(values["id"])


def _columns(spec: JobSpec) -> dict[str, Any]:
    return {
        "dataset_id": spec.dataset,
        "validation_id": spec.validation,
        "pool": spec.pool,
        "nodes": spec.nodes,
        "niceness": -spec.priority,
        "spec": spec.stored(),
        "spec_version": SPEC_VERSION,
    }


def _accompany(db: Connection, id: str, spec: JobSpec, start: Start | None) -> None:
    """Write what goes with some new jobs' rows."""
    webhooks.add(db, id, spec.webhook)
    if start is not None:
        starts.save(db, id, start)
    if spec.pool == cluster.POOL:
        announce(db, cluster.POOL)


def get(store: Store, id: str) -> Job:
    with store.database.read() as db:
        job = _job(db, row := rows.find(db, jobs, id))
        waiting = job.waiting or hindrances.in_full(db, row, store.settings.max_running_jobs)
    return replace(job, waiting=waiting) if waiting else job


def find(db: Connection, id: str) -> Job:
    return _job(db, rows.find(db, jobs, id))


def among(db: Connection, ids: Sequence[str]) -> list[Job]:
    """Those that exist."""
    query = select(jobs).where(rows.among(db, jobs.c.id, ids), *rows.visible(db, jobs))
    return [_job(db, row) for row in db.execute(query).mappings().all()]


def _job(db: Connection, row: RowMapping) -> Job:
    job = Job(**row, waiting=hindrances.at_a_glance(db, row))
    if job.state == State.CANCELLED and job.result is None:
        return replace(job, result=salvage.result(db, row))
    return job


def glance(db: Connection, ids: Sequence[str]) -> dict[str, Glance]:
    query = select(*(jobs.c[name] for name in Glance._fields)).where(rows.among(db, jobs.c.id, ids))
    return {row[0]: Glance(*row) for row in db.execute(query)}


def page(store: Store, limit: int, after: str | None, facts: Iterable[tuple[str, str]] = ()) -> Page[Job]:
    """Newest first, among those of which all the facts hold, such as ("loss", "huber")."""
    filters = [_filter(*fact) for fact in facts]
    with store.database.read() as db:
        if filters and (project := rows.project_of(db)) is not None:
            filters.append((jobs.c.project, project))
        chosen = [jobs.c.id.in_(tagging.newest(db, filters, after).limit(limit + 1))] if filters else []
        found = [_job(db, row) for row in rows.newest_first(db, jobs, limit, after, *chosen)]
    return Page.cut(found, limit, lambda job: job.id)


def _filter(name: str, value: str) -> tagging.Filter:
    # A job may be cancelled with no result, and so with no tag for its outcome.
    if name == "state" or (name, value) == ("outcome", State.CANCELLED):
        return jobs.c.state, value
    if name in ("dataset", "comparison"):
        return jobs.c[f"{name}_id"], value
    return tagging.filter_by(name, value)


def cancel(store: Store, id: str) -> Job:
    """End a queued job, ask a running one to stop, and leave one that has ended as it is."""
    with store.database.write() as db:
        cancelling.request(db, jobs, id, store.settings)
        return find(db, id)


def remove(store: Store, id: str, *conditions: ColumnElement[bool]) -> None:
    """Delete a job and its trace. If it is running, its worker loses the lease and stops."""
    with store.database.write() as db:
        job = find(db, id)
        rows.remove(db, jobs, id, *conditions)
        webhooks.forget(db, id)
        announce(db, id)
    indexes.remove(store, id, job.spec)


def solution(store: Store, job: Job, *, lists: bool = True) -> dict[str, Any]:
    if not job.ended:
        raise Conflict(f"the job is {job.state}; wait for it with the header `Prefer: wait=60`")
    if job.state == State.FAILED:
        raise Conflict(f"the job failed, so it has no solution: {job.error}")
    if job.result is None:
        raise Conflict("the job was cancelled before it stored an iterate, so it has no solution")
    return iterate(store, job.id, job.result["best_iteration"], lists=lists)


def iterate(store: Store, id: str, iteration: int, *, lists: bool = True) -> dict[str, Any]:
    with store.database.read() as db:
        if (found := trace.iterate(db, id, iteration, lists=lists)) is None:
            raise NotFound(f"iterate {iteration} is not stored; /v1/jobs/{id}/iterates lists those that are")
        return found


@cache
def next_in_line(pool: str) -> Select[str]:
    return leases.next_in_line(jobs, pool, ~datasets.BEING_PARSED)
