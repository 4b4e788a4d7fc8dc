"""What a queued job or batch waits for, in words. They name and count nothing of another project."""

import time

from sqlalchemy import Connection, RowMapping, select

from optserve_store import cluster, pools, quotas, turns
from optserve_store.offers import in_words
from optserve_store.tables import UNFINISHED, State, datasets

SOON_SECONDS = 1.0  # Most work starts sooner, and no time is spent on saying why it has not.


def at_a_glance(db: Connection, row: RowMapping) -> str | None:
    """Only what is quick to learn: that a pool which may well have no workers has too few."""
    return _shortage_for(db, row) if row["state"] == State.QUEUED and row["pool"] != pools.CPU else None


def in_full(db: Connection, row: RowMapping, quota: int | None) -> str | None:
    """`quota` is the server's."""
    if row["state"] != State.QUEUED or time.time() - row["created_at"] < SOON_SECONDS:
        return None
    return (
        _shortage_for(db, row)
        or _parsing(db, row)
        or _quota(db, row["project"], quota)
        or turns.in_the_way(db, row)
        or _room(row)
    )


def shortage(db: Connection, pool: str, device: str, nodes: int, memory: int) -> str | None:
    """Why such work could not start even if the pool were idle."""
    if pool == pools.CLUSTER:
        return cluster.shortage(db, nodes, device, memory)
    most = pools.capacity(pools.staff(db, pool), device)
    if most >= max(memory, 1):
        return None
    wanted = f"{pool} worker" + (f" with {in_words(memory)} of memory" if most else "")
    return f"no {wanted} is up; it waits until one is started with `optserve worker --pool {pool}`"


def _shortage_for(db: Connection, row: RowMapping) -> str | None:
    device = "gpu" if "gpu" in (row["pool"], row["spec"].get("device")) else "cpu"
    return shortage(db, row["pool"], device, row.get("nodes", 1), row["memory"] or 0)


def _parsing(db: Connection, row: RowMapping) -> str | None:
    used = datasets.c.id.in_([row["dataset_id"], row.get("validation_id")])
    found = db.scalar(select(datasets.c.id).where(used, datasets.c.state.in_(UNFINISHED)).limit(1))
    return found and f"the dataset {found} is still being parsed"


def _quota(db: Connection, project: str, default: int | None) -> str | None:
    quota = quotas.of(db, project, default)
    if quota is None or quotas.running(db, project) < quota:
        return None
    return f"the project is at its quota of running jobs, max_running_jobs = {quota:,}"


def _room(row: RowMapping) -> str:
    is_cluster = row["pool"] == pools.CLUSTER
    room = f"{row['nodes']} free nodes" if is_cluster else "a free slot"
    sized = f" with about {in_words(row['memory'])} of memory{' each' * is_cluster}" if row["memory"] else ""
    return f"it waits for its turn, and for {room}{sized} in the {row['pool']} pool"
