"""When a job may start, given that timed runs share no cores. Each condition is on a row of `jobs`."""

from sqlalchemy import ColumnElement, Connection, and_, exists, false, func, select, true

from optserve_store.tables import UNFINISHED, State, datasets, jobs


def is_due() -> ColumnElement[bool]:
    """The jobs of a comparison go one after another, whatever their pools and however many workers."""
    earlier = jobs.alias()
    unfinished = earlier.c.state.in_(UNFINISHED), earlier.c.id < jobs.c.id
    return ~exists().where(earlier.c.comparison_id == jobs.c.comparison_id, *unfinished)


def ordinary(pool: str, *, one_machine: bool) -> ColumnElement[bool]:
    """It is not timed, and overtakes no timed run: a steady stream of jobs would hold that up for good."""
    parsing = exists().where(datasets.c.id == jobs.c.dataset_id, datasets.c.state.in_(UNFINISHED))
    waiting = select(jobs.c.id).filter_by(timed=True, state=State.QUEUED, pool=pool).where(is_due(), ~parsing)
    first = waiting.order_by(jobs.c.id).limit(1).correlate(None).scalar_subquery()
    free = [~_running(timed=True)] if one_machine else []
    return and_(jobs.c.timed == false(), is_due(), jobs.c.id <= func.coalesce(first, jobs.c.id), *free)


def timed(*, one_machine: bool) -> ColumnElement[bool]:
    """It is a timed run that a worker with nothing else to do can start."""
    return and_(jobs.c.timed == true(), is_due(), *([~_running()] if one_machine else []))


def must_wait(db: Connection, pool: str, is_timed: bool) -> bool:
    """For a pool that a timed run takes whole. With SQLite, every pool is on one machine."""
    same = {} if db.dialect.name == "sqlite" else {"pool": pool}
    return bool(db.scalar(select(_running(**same) if is_timed else _running(timed=True, **same))))


def _running(**equal: object) -> ColumnElement[bool]:
    return select(jobs.alias().c.id).filter_by(state=State.RUNNING, **equal).exists()
