"""When work may start, given that timed runs share no cores. Each condition is on a row that is waiting."""

from sqlalchemy import ColumnElement, Connection, RowMapping, Table, exists, false, select, true, tuple_

from optserve_store.tables import UNFINISHED, State, jobs


def is_due() -> ColumnElement[bool]:
    """The jobs of a comparison go one after another, whatever their pools and however many workers."""
    earlier = jobs.alias()
    # The sum keeps SQLite off the index on state and id, through which it would read the whole queue.
    unfinished = earlier.c.state.in_(UNFINISHED), earlier.c.id + "" < jobs.c.id
    follows = exists().where(earlier.c.comparison_id == jobs.c.comparison_id, *unfinished)
    return jobs.c.comparison_id.is_(None) | ~follows


def untimed(table: Table, *, one_machine: bool) -> list[ColumnElement[bool]]:
    """It is work of this table that can share a worker."""
    own = [jobs.c.timed == false(), is_due()] if table is jobs else []
    return [*own, ~_running(timed=True)] if one_machine else own


def timed(pool: str, *, one_machine: bool) -> list[ColumnElement[bool]]:
    """It is a timed run that waits for nothing but an idle worker of its pool."""
    other = jobs.alias()
    elsewhere = [~exists().where(other.c.state == State.RUNNING, other.c.pool != pool)] if one_machine else []
    return [jobs.c.timed == true(), is_due(), *elsewhere]


def nothing_runs() -> ColumnElement[bool]:
    return ~_running()


def in_the_way(db: Connection, row: RowMapping) -> str | None:
    """Why this job or batch is still queued, if that is because of a comparison of its project."""
    if own := row.get("comparison_id"):
        is_next = db.scalar(select(is_due()).select_from(jobs).where(jobs.c.id == row["id"]))
        if not is_next:
            return f"behind the earlier runs of {own}, which go one after another"
        return "a timed run shares no cores, so it waits for an idle worker" if row["timed"] else None
    ahead = select(jobs.c.comparison_id).filter_by(timed=True, pool=row["pool"], project=row["project"])
    is_before = tuple_(jobs.c.niceness, jobs.c.id) < (row["niceness"], f"job_{row['id'].partition('_')[2]}")
    found = db.scalar(ahead.where(is_before, jobs.c.state.in_(UNFINISHED), is_due()).limit(1))
    return found and f"behind {found}, whose timed runs share no cores"


def must_wait(db: Connection, pool: str, is_timed: bool) -> bool:
    """For a pool that a timed run takes whole. With SQLite, every pool is on one machine."""
    same = {} if db.dialect.name == "sqlite" else {"pool": pool}
    return bool(db.scalar(select(_running(**same) if is_timed else _running(timed=True, **same))))


def _running(**equal: object) -> ColumnElement[bool]:
    return select(jobs.alias().c.id).filter_by(state=State.RUNNING, **equal).exists()
