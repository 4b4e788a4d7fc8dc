"""The quota on a project's running jobs and batches, in all pools together."""

from sqlalchemy import ColumnElement, Connection, Table, bindparam, func, literal_column, select

from optserve_store.tables import State, batches, jobs, projects

LASTING = (jobs, batches)


def in_state(table: Table, state: State) -> ColumnElement[bool]:
    """Spelt out, since a plan that PostgreSQL keeps for any parameter would read the whole table."""
    return table.c.state == literal_column(f"'{state}'")


def _count(table: Table) -> ColumnElement[int]:
    # Saying `project` in a way that no index serves keeps the count to the few rows that are running.
    own = table.c.project + "" == bindparam("whose")
    return select(func.count()).where(in_state(table, State.RUNNING), own).scalar_subquery()


_COUNTS = select(*map(_count, LASTING))


def running(db: Connection, project: str) -> int:
    return sum(db.execute(_COUNTS, {"whose": project}).one())


def reserve(db: Connection, project: str, quota: int) -> bool:
    """Whether one more may start. Until the commit, no other claim for the project gets an answer."""
    # Counting is a statement of its own, so that it sees the claim of whoever held the lock before.
    db.execute(select(projects.c.name).filter_by(name=project).with_for_update(key_share=True))
    return running(db, project) < quota


def of(db: Connection, project: str, default: int | None) -> int | None:
    own: int | None = db.scalar(select(projects.c.max_running_jobs).filter_by(name=project))
    return default if own is None else own
