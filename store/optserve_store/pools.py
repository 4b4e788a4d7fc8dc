"""Each pool's workers and queue, to be shown. Nothing is scheduled by them."""

from dataclasses import dataclass

from sqlalchemy import Connection, delete, func, insert, literal, or_, select

from optserve_store import cluster
from optserve_store.database import Database, Now
from optserve_store.tables import UNFINISHED, State, hosts, jobs, workers

ALWAYS_LISTED = ("cpu", cluster.POOL)


@dataclass(frozen=True)
class Worker:
    id: str
    name: str
    pool: str
    slots: int


@dataclass(frozen=True)
class Pool:
    name: str
    workers: list[Worker]
    slots: int
    running: int
    queued: int
    longest_wait: float | None


def check_in(db: Connection, worker: Worker, seconds: float) -> None:
    """List the worker for this much longer."""
    check_out(db, worker)
    db.execute(insert(workers).values(**vars(worker), expires_at=Now() + seconds))


def check_out(db: Connection, worker: Worker) -> None:
    """Take the worker off the list, along with any that fell silent."""
    gone = select(workers.c.id).where(or_(workers.c.id == worker.id, workers.c.expires_at <= Now()))
    db.execute(delete(workers).where(workers.c.id.in_(gone.with_for_update(skip_locked=True))))


def list_all(database: Database) -> list[Pool]:
    own = select(workers.c.id, workers.c.name, workers.c.pool, workers.c.slots)
    ranks = select(hosts.c.id, hosts.c.name, literal(cluster.POOL), hosts.c.nodes)
    alive = own.where(workers.c.expires_at > Now()).union_all(ranks.where(hosts.c.expires_at > Now()))
    counts = (
        select(jobs.c.pool, jobs.c.state, func.count(), Now() - func.min(jobs.c.created_at))
        .where(jobs.c.state.in_(UNFINISHED))
        .group_by(jobs.c.pool, jobs.c.state)
    )
    with database.read() as db:
        present = [Worker(*row) for row in db.execute(alive.order_by("id"))]
        load = {(pool, state): (count, age) for pool, state, count, age in db.execute(counts)}

    def describe(name: str) -> Pool:
        staff = [worker for worker in present if worker.pool == name]
        running, _ = load.get((name, State.RUNNING), (0, None))
        queued, longest_wait = load.get((name, State.QUEUED), (0, None))
        return Pool(name, staff, sum(worker.slots for worker in staff), running, queued, longest_wait)

    names = [*ALWAYS_LISTED, *(worker.pool for worker in present), *(pool for pool, _ in load)]
    return [describe(name) for name in dict.fromkeys(names)]
