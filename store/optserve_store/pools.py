"""Each pool's workers and queue."""

from dataclasses import dataclass

from sqlalchemy import Connection, Select, delete, func, insert, or_, select

from optserve_store import rows
from optserve_store.database import Database, Now
from optserve_store.offers import Offer
from optserve_store.tables import UNFINISHED, State, hosts, jobs, workers

CPU, GPU, CLUSTER = NAMES = "cpu", "gpu", "cluster"

# For so long a worker that has gone still counts as coming back, so a restart fails no job that needs it.
REMEMBERED_SECONDS = 600.0


@dataclass(frozen=True)
class Worker:
    id: str
    name: str
    pool: str
    slots: int
    offer: Offer = Offer()


@dataclass(frozen=True)
class Pool:
    name: str
    workers: list[Worker]
    slots: int
    running: int
    queued: int
    longest_wait: float | None


def check_in(db: Connection, worker: Worker, seconds: float) -> None:
    """List the worker for this much longer, and forget those that are long gone."""
    stale = or_(workers.c.id == worker.id, workers.c.expires_at <= Now() - REMEMBERED_SECONDS)
    gone = select(workers.c.id).where(stale).with_for_update(skip_locked=True)
    db.execute(delete(workers).where(workers.c.id.in_(gone)))
    values = vars(worker) | {"offer": worker.offer.to_json(), "expires_at": Now() + seconds}
    db.execute(insert(workers).values(values))


def check_out(db: Connection, worker: Worker) -> None:
    check_in(db, worker, -1)


def forget_all(db: Connection) -> None:
    """For when it is known that every worker is gone for good."""
    db.execute(delete(workers))
    db.execute(delete(hosts))


def staff(db: Connection, pool: str, *, remembered: bool = False) -> list[Worker]:
    """The workers that are up, and perhaps those that were lately."""
    table, slots = (hosts, hosts.c.nodes) if pool == CLUSTER else (workers, workers.c.slots)
    query: Select[str, str, int, None] = select(table.c.id, table.c.name, slots, table.c.offer)
    query = query if pool == CLUSTER else query.where(workers.c.pool == pool)
    query = query.where(table.c.expires_at > Now() - REMEMBERED_SECONDS * remembered).order_by(table.c.id)
    return [Worker(id, name, pool, n, Offer.from_json(offer)) for id, name, n, offer in db.execute(query)]


def capacity(workers: list[Worker], device: str, nodes: int = 1) -> int:
    """The most memory that they have for each node of one solve, or 0 if none has such a device.

    Nodes on one worker share its memory. If there are too few nodes, more may come, like the largest.
    """
    shares = [
        min(worker.offer.most(device), worker.offer.total(device) // (others + 1))
        for worker in workers
        if worker.offer.most(device)
        for others in range(min(worker.slots, nodes))
    ]
    return sorted(shares)[-nodes] if len(shares) >= nodes else max(shares, default=0)


def list_all(database: Database) -> list[Pool]:
    """The jobs that are counted are the caller's own."""
    counts = select(jobs.c.pool, jobs.c.state, func.count(), Now() - func.min(jobs.c.created_at))
    counts = counts.where(jobs.c.state.in_(UNFINISHED)).group_by(jobs.c.pool, jobs.c.state)
    with database.read() as db:
        present = {name: staff(db, name) for name in NAMES}
        found = db.execute(counts.where(*rows.visible(db, jobs)))
        load = {(pool, state): (count, age) for pool, state, count, age in found}

    def describe(name: str) -> Pool:
        running, _ = load.get((name, State.RUNNING), (0, None))
        queued, longest_wait = load.get((name, State.QUEUED), (0, None))
        slots = sum(worker.slots for worker in present[name])
        return Pool(name, present[name], slots, running, queued, longest_wait)

    return [describe(name) for name in NAMES]
