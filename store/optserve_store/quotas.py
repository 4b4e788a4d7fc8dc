"""The quota on a project's running jobs and batches, in all pools together."""

from sqlalchemy import Connection, func, select

from optserve_store.tables import State, batches, jobs, projects

LASTING = (jobs, batches)


def running(db: Connection, project: str) -> int:
    # Saying `project` in a way that no index serves keeps the count to the few rows that are running.
    first, second = (
        select(func.count()).where(table.c.state == State.RUNNING, table.c.project + "" == project)
        for table in LASTING
    )
    return sum(db.execute(select(first.scalar_subquery(), second.scalar_subquery())).one())


def reserve(db: Connection, project: str, quota: int) -> bool:
    """Whether one more may start. Until the commit, no other claim for the project gets an answer."""
    # Counting is a statement of its own, so that it sees the claim of whoever held the lock before.
    db.execute(select(projects.c.name).filter_by(name=project).with_for_update(key_share=True))
    return running(db, project) < quota


def of(db: Connection, project: str, default: int | None) -> int | None:
    own: int | None = db.scalar(select(projects.c.max_running_jobs).filter_by(name=project))
    return default if own is None else own
