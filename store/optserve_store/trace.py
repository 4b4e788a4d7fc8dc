"""What a job leaves as it runs: its metrics, and some of its iterates."""

from collections.abc import Collection, Mapping, Sequence
from itertools import zip_longest
from typing import Any

from pydantic_core import from_json
from sqlalchemy import (
    Connection,
    Dialect,
    Row,
    Text,
    TypeDecorator,
    bindparam,
    case,
    cast,
    delete,
    func,
    select,
)

from optserve.results import relative_gap
from optserve_store import bulk, packing
from optserve_store.rows import Page, among
from optserve_store.tables import checkpoints, iterates, jobs, labels, metrics

# iteration, seconds, objective, scale, counters. Plain tuples, because they come by the million.
MetricRow = tuple[int, float, float | None, float | None, dict[str, float]]

# Every metric is stored up to here, and after it those whose numbers have no more significant bits than
# this: 1,024 for each doubling.
EVERY_METRIC_UP_TO, BITS = 2**18, 11


class _Counters(TypeDecorator[Any]):
    """JSON that holds only names and numbers. Python's own parser would take a third of a plot's time."""

    impl = Text
    cache_ok = True

    def process_result_value(self, value: Any, dialect: Dialect) -> Any:
        return from_json(value)


_METRICS = select(*(cast(c, _Counters).label(c.name) if c.name == "counters" else c for c in metrics.c))
_ITERATE = (
    select(iterates.c.data, labels.c.data)
    .join(labels, labels.c.job_id == iterates.c.job_id)
    .where(iterates.c.job_id == bindparam("job_id"), iterates.c.iteration == bindparam("iteration"))
    .execution_options(binary=True)
)


def add_metrics(
    db: Connection,
    job_id: str,
    batch: Sequence[MetricRow],
    bounds: Sequence[float | None] = (),
    with_iterates: Collection[int] = (),
) -> None:
    """`bounds` has the lower bound that had been proven by each iteration."""
    if not batch:
        return
    if batch[0][0] > EVERY_METRIC_UP_TO:
        _drop_passed(db, job_id, batch[0][0])
    wanted = {batch[-1][0], *with_iterates}
    rows = [
        {
            "job_id": job_id,
            "iteration": iteration,
            "seconds": seconds,
            "objective": objective,
            "scale": scale,
            "counters": counters,
            "lower_bound": bound,
        }
        for (iteration, seconds, objective, scale, counters), bound in zip_longest(batch, bounds)
        if iteration <= EVERY_METRIC_UP_TO
        or iteration == _kept_at_or_before(iteration)
        or iteration in wanted
    ]
    bulk.add(db, metrics, rows)


def _stride(iteration: int) -> int:
    return 1 if iteration <= EVERY_METRIC_UP_TO else 1 << (iteration.bit_length() - BITS)


def _kept_at_or_before(iteration: int) -> int:
    return iteration - iteration % _stride(iteration)


def _drop_passed(db: Connection, job_id: str, now: int) -> None:
    """Drop those that were stored only for being the latest, unless an iterate or a checkpoint needs them."""
    own, doubling = metrics.c, 1 << (now.bit_length() - 1)
    stride = case((own.iteration < doubling, _stride(now) // 2), else_=_stride(now))
    recent = own.job_id == job_id, own.iteration > max(EVERY_METRIC_UP_TO, doubling // 2)
    needed = (select(table.c.iteration).filter_by(job_id=job_id) for table in (iterates, checkpoints))
    db.execute(
        delete(metrics).where(*recent, own.iteration % stride != 0, *map(own.iteration.not_in, needed))
    )


def add_iterates(db: Connection, job_id: str, packed: Mapping[int, bytes]) -> None:
    bulk.add(db, iterates, [{"job_id": job_id, "iteration": k, "data": packed[k]} for k in packed])


def add_labels(db: Connection, job_id: str, packed: bytes, encoder: bytes | None = None) -> None:
    bulk.add(db, labels, [{"job_id": job_id, "data": packed, "encoder": encoder}])


def drop_iterate(db: Connection, job_id: str, iteration: int) -> None:
    db.execute(delete(iterates).where(iterates.c.job_id == job_id, iterates.c.iteration == iteration))


def cut(db: Connection, job_id: str, last: int) -> None:
    """Drop what comes after this iteration."""
    for table in (metrics, iterates):
        db.execute(delete(table).where(table.c.job_id == job_id, table.c.iteration > last))


def clear(db: Connection, job_id: str) -> None:
    for table in (metrics, iterates, labels):
        db.execute(delete(table).where(table.c.job_id == job_id))


def metrics_page(db: Connection, job_id: str, limit: int, after: int) -> Page[Row[Any]]:
    query = _METRICS.where(metrics.c.job_id == job_id, metrics.c.iteration > after)
    found = db.execute(query.order_by(metrics.c.iteration).limit(limit + 1)).all()
    return Page.cut(found, limit, lambda row: row.iteration)


def thinned_metrics(db: Connection, job_id: str, max_points: int, after: int) -> Page[Row[Any]]:
    """Evenly spaced metrics, with the first and the last.

    Each point is one look-up, however long the run.
    """
    last = db.scalar(select(func.max(metrics.c.iteration)).where(metrics.c.job_id == job_id))
    first = after + 1
    if last is None or last < first:
        return Page([], None)
    count = min(max_points, last - first + 1)
    wanted = [first + (last - first) * i // max(1, count - 1) for i in range(count)]
    return Page([row for row in metrics_near(db, job_id, wanted) if row.iteration > after], None)


def metrics_near(db: Connection, job_id: str, iterations: Sequence[int]) -> list[Row[Any]]:
    """In place of one that is not stored, the one before it that is."""
    found = {row.iteration: row for row in metrics_at(db, job_id, iterations)}
    if others := sorted({_kept_at_or_before(each) for each in iterations if each not in found}):
        found |= {row.iteration: row for row in metrics_at(db, job_id, others)}
    return [found[iteration] for iteration in sorted(found)]


def metrics_at(
    db: Connection, job_id: str, iterations: Sequence[int], attempt: int | None = None
) -> list[Row[Any]]:
    """With an `attempt`, there are none once the job has gone on to another."""
    query = _METRICS.where(metrics.c.job_id == job_id, among(db, metrics.c.iteration, iterations))
    if attempt is not None:
        query = query.where(select(jobs.c.attempt).filter_by(id=job_id).scalar_subquery() == attempt)
    return list(db.execute(query.order_by(metrics.c.iteration)).all())


def iterates_page(db: Connection, job_id: str, limit: int, after: int) -> Page[int]:
    query = select(iterates.c.iteration).where(iterates.c.job_id == job_id, iterates.c.iteration > after)
    return Page.cut(db.scalars(query.order_by(iterates.c.iteration).limit(limit + 1)).all(), limit, str)


def iterate(db: Connection, job_id: str, iteration: int, *, lists: bool) -> dict[str, Any] | None:
    if (row := db.execute(_ITERATE, {"job_id": job_id, "iteration": iteration}).first()) is None:
        return None
    return {
        "iteration": iteration,
        **packing.unpack(row[0], lists=lists),
        **packing.unpack(row[1], lists=lists),
    }


def best_stored(db: Connection, job_id: str) -> Row[Any] | None:
    """The metric of the best iterate that is stored."""
    same = (metrics.c.job_id == iterates.c.job_id) & (metrics.c.iteration == iterates.c.iteration)
    finite = metrics.c.objective.is_not(None)
    query = select(metrics).join(iterates, same).where(iterates.c.job_id == job_id, finite)
    return db.execute(query.order_by(metrics.c.objective).limit(1)).first()


def metric(db: Connection, job_id: str, iteration: int) -> Row[Any] | None:
    query = select(metrics).where(metrics.c.job_id == job_id, metrics.c.iteration == iteration)
    return db.execute(query).first()


def gap(metric: Row[Any], lower_bound: float | None) -> float | None:
    return gap_of(metric.objective, metric.scale, lower_bound)


def gap_of(objective: float | None, scale: float | None, lower_bound: float | None) -> float | None:
    if lower_bound is None or objective is None or not scale:
        return None
    return relative_gap(objective, lower_bound, scale)
