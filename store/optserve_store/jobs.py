"""Jobs: submitting, reading, cancelling and deleting them."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from sqlalchemy import Connection, RowMapping, Select, case, delete, update

from optserve import InputError
from optserve.data import Description
from optserve_store import cluster, datasets, leases, planning, rows, salvage, starts, trace
from optserve_store.changes import announce
from optserve_store.database import Now
from optserve_store.errors import Conflict, NotFound
from optserve_store.planning import Planned
from optserve_store.rows import Idempotency, Page, Work
from optserve_store.spec import SPEC_VERSION, JobSpec
from optserve_store.starts import Start
from optserve_store.store import Store
from optserve_store.tables import UNFINISHED, State, jobs


@dataclass(frozen=True)
class Job(Work):
    dataset_id: str
    nodes: int
    spec: dict[str, Any]
    spec_version: int
    progress: dict[str, Any] | None
    result: dict[str, Any] | None
    waiting: str | None = None

    @property
    def lower_bound(self) -> float | None:
        """The best bound proven so far."""
        return (self.result or self.progress or {}).get("lower_bound")


def check(store: Store, spec: JobSpec, start: Start | None) -> tuple[datasets.Dataset, Planned | None]:
    """Refuse a job that cannot run. There is no plan yet while its dataset is being parsed."""
    try:
        dataset = datasets.get(store, spec.dataset)
    except NotFound as error:
        raise InputError(str(error), field="dataset") from None
    if dataset.state == State.FAILED:
        raise InputError(f"dataset {dataset.id} could not be read: {dataset.error}", field="dataset")
    if dataset.description is None:
        return dataset, None
    description = Description.from_json(dataset.description)
    return dataset, planning.plan(spec, start, description, store.settings.max_features)


def check_nodes(store: Store, spec: JobSpec) -> None:
    """Refuse more nodes than this server will ever have."""
    limit = store.settings.max_nodes
    if spec.pool != cluster.POOL or spec.nodes <= limit:
        return
    if limit == 0:
        advice = "install optserve with the extra `cluster`, or set pool to 'cpu'"
        raise InputError(f"this server has no cluster pool; {advice}", field="pool")
    raise InputError(
        f"the job asks for {spec.nodes:,} nodes, but this server grants at most {limit:,}; "
        "ask for fewer, or have OPTSERVE_MAX_NODES raised",
        field="nodes",
    )


def shortage(store: Store, spec: JobSpec) -> str | None:
    """Why this job would wait for more workers, if it would."""
    with store.database.read() as db:
        return cluster.shortage(db, spec.nodes) if spec.pool == cluster.POOL else None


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
    # A repeat gets its job even if the request would be refused by now.
    if (row := rows.replay(store.database, jobs, once)) is not None:
        return get(store, row["id"])
    check_nodes(store, spec)
    id, start = rows.new_id("job"), start_of(store, spec)
    check(store, spec, start)
    values = {
        "dataset_id": spec.dataset,
        "pool": spec.pool,
        "nodes": spec.nodes,
        "spec": spec.stored(),
        "spec_version": SPEC_VERSION,
    }

    def along(db: Connection) -> None:
        if start is not None:
            starts.save(db, id, start)
        if spec.pool == cluster.POOL:
            announce(db, cluster.POOL)

    job = Job(**rows.create(store.database, jobs, once, along, id=id, **values))
    if job.pool == cluster.POOL:
        return replace(job, waiting=shortage(store, spec))
    store.broker.wake(job.pool)
    return job


def get(store: Store, id: str) -> Job:
    with store.database.read() as db:
        return find(db, id)


def find(db: Connection, id: str) -> Job:
    return _job(db, rows.find(db, jobs, id))


def _job(db: Connection, row: RowMapping) -> Job:
    job = Job(**row)
    if job.state == State.CANCELLED and job.result is None:
        return replace(job, result=salvage.result(db, row))
    if job.state == State.QUEUED and job.pool == cluster.POOL:
        return replace(job, waiting=cluster.shortage(db, job.nodes))
    return job


def page(store: Store, limit: int, after: str | None, **equal: str | None) -> Page[Job]:
    """Newest first, among those whose columns have the given values."""
    filters = [jobs.c[column] == value for column, value in equal.items() if value is not None]
    with store.database.read() as db:
        found = [_job(db, row) for row in rows.newest_first(db, jobs, limit, after, *filters)]
    return Page.cut(found, limit, lambda job: job.id)


def cancel(store: Store, id: str) -> Job:
    """End a queued job, ask a running one to stop, and leave one that has ended as it is."""
    queued = jobs.c.state == State.QUEUED
    statement = (
        update(jobs)
        .where(jobs.c.id == id, jobs.c.state.in_(UNFINISHED))
        .values(
            cancel_requested=True,
            state=case((queued, State.CANCELLED), else_=jobs.c.state),
            ended_at=case((queued, Now())),
        )
    )
    with store.database.write() as db:
        find(db, id)
        db.execute(statement)
        announce(db, id)
        return find(db, id)


def remove(store: Store, id: str) -> None:
    """Delete a job and its trace. If it is running, its worker loses the lease and stops."""
    with store.database.write() as db:
        find(db, id)
        db.execute(delete(jobs).where(jobs.c.id == id))
        announce(db, id)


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
