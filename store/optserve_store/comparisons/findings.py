"""What a comparison has found so far.

A run's trace is searched when its job has ended, and again only if the bound then moves, which after
the reference solve it seldom does. Whoever reads an unfinished comparison brings it up to date, so no
process has to live for it to end. Workers do so after each of its jobs, which spares readers the search.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

from sqlalchemy import Connection, Row, RowMapping, func, select, update

from optserve.comparing.comparison import Case, Comparison
from optserve.comparing.optimum import Optimum
from optserve.comparing.runs import Curve, Entrant, Run, Yardstick, glimpse, measure
from optserve.comparing.traces import Test, Trace
from optserve.results import Metric
from optserve_store import jobs, rows, trace
from optserve_store.changes import announce
from optserve_store.comparisons.tables import comparisons, runs
from optserve_store.database import Now
from optserve_store.jobs import Job
from optserve_store.store import Store
from optserve_store.tables import UNFINISHED, State, metrics


@dataclass(frozen=True)
class Report:
    id: str
    state: State
    cancel_requested: bool
    created_at: float
    ended_at: float | None
    spec: dict[str, Any]
    found: Comparison  # It has its curves only if they were asked for.

    @property
    def ended(self) -> bool:
        return self.state not in UNFINISHED


class StoredTrace(Trace):
    def __init__(self, db: Connection, job_id: str) -> None:
        self._db, self._job_id = db, job_id

    def __len__(self) -> int:
        last = self._db.scalar(select(func.max(metrics.c.iteration)).filter_by(job_id=self._job_id))
        return 0 if last is None else int(last) + 1

    def first(self, test: Test, since: int) -> int | None:
        later = select(metrics.c.iteration).filter_by(job_id=self._job_id).where(metrics.c.iteration >= since)
        found: int | None = self._db.scalar(
            later.where(test(metrics.c)).order_by(metrics.c.iteration).limit(1)
        )
        return found

    def points(self, iterations: Sequence[int]) -> list[Metric]:
        return [
            Metric(
                row.iteration,
                row.seconds,
                row.objective,
                row.lower_bound,
                row.scale or math.inf,
                row.counters,
            )
            for row in trace.metrics_near(self._db, self._job_id, iterations)
            if row.objective is not None
        ]


@dataclass(frozen=True)
class _Entry:
    """A row of `runs`, as it is stored or as it now stands."""

    place: int
    run: Run
    basis: list[float | None] | None
    curve: Curve | None
    is_stored: bool = True

    @property
    def entrant(self) -> Entrant:
        return Entrant(*(getattr(self.run, item.name) for item in fields(Entrant)))

    def now(self, run: Run, curve: Curve | None, basis: list[float | None] | None = None) -> "_Entry":
        return _Entry(self.place, run, basis, curve or Curve(**vars(self.entrant)), is_stored=False)


def report(store: Store, id: str, *, curves: bool = False) -> Report:
    while True:
        with store.database.read() as db:
            row = rows.find(db, comparisons, id)
            columns = [runs.c.place, runs.c.run, runs.c.basis, *([runs.c.curve] if curves else [])]
            stored = db.execute(select(*columns).filter_by(comparison_id=id).order_by(runs.c.place))
            entries = [_entry(each) for each in stored]
            if row["state"] not in UNFINISHED:
                return _report(row, row["state"], [Case(**case) for case in row["cases"]], entries, curves)
            state, cases, entries = _survey(db, row, entries)
        _keep(store, row, state, cases, entries)
        if state in UNFINISHED:
            return _report(row, state, cases, entries, curves)


def _entry(row: Row[Any]) -> _Entry:
    return _Entry(
        row.place, Run(**row.run), row.basis, Curve(**row.curve) if "curve" in row._fields else None
    )


def _report(row: RowMapping, state: State, cases: list[Case], entries: list[_Entry], curves: bool) -> Report:
    spec, drawn = row["spec"], [entry.curve for entry in entries if curves and entry.curve]
    found = Comparison(spec["tolerance"], spec["accuracies"], cases, [entry.run for entry in entries], drawn)
    return Report(row["id"], state, row["cancel_requested"], row["created_at"], row["ended_at"], spec, found)


def _survey(db: Connection, row: RowMapping, stored: list[_Entry]) -> tuple[State, list[Case], list[_Entry]]:
    spec, cases, entries = row["spec"], [], []
    pending: list[Job] = []
    for data in spec["datasets"]:
        own = [entry for entry in stored if entry.run.dataset == data["name"]]
        found = _jobs(db, [data["reference"], *(entry.run.job for entry in own if entry.basis is None)])
        pending += [job for job in found.values() if not job.ended]
        results = [job.result for job in found.values() if job.result]
        results += [vars(entry.run) for entry in own if entry.basis is not None]
        latest = [job.progress for job in found.values() if job.state == State.RUNNING and job.progress]
        settled, optimum = (
            Optimum.of(known, data["problem"]["kind"]) for known in (results, results + latest)
        )
        yardstick = Yardstick(settled, spec["tolerance"], spec["accuracies"])
        found |= _jobs(db, [entry.run.job for entry in own if entry.basis not in (None, settled.basis)])
        entries += [_updated(db, entry, found.get(entry.run.job), yardstick, optimum) for entry in own]
        proof = found.get(data["reference"])
        outcome = (
            (proof.result["outcome"] if proof.result else proof.state) if proof and proof.ended else None
        )
        cases.append(Case(data["name"], optimum.lower_bound, optimum.objective, outcome, optimum.kind))
    return _state(row, pending, entries), cases, entries


def _jobs(db: Connection, ids: list[str | None]) -> dict[str | None, Job]:
    """Those that have not been deleted."""
    wanted = list(filter(None, ids))
    return {job.id: job for job in jobs.among(db, wanted)} if wanted else {}


def _updated(db: Connection, entry: _Entry, job: Job | None, by: Yardstick, latest: Optimum) -> _Entry:
    entrant, basis = entry.entrant, by.optimum.basis
    if job is None:
        deleted = Run(**vars(entrant), state=State.FAILED, error="its job was deleted")
        return entry.now(deleted, None, basis) if entry.basis is None else entry
    if job.result:
        return entry.now(*measure(entrant, job.result, StoredTrace(db, job.id), by), basis)
    if job.state == State.RUNNING:
        return entry.now(*glimpse(entrant, StoredTrace(db, job.id), latest))
    run = Run(**vars(entrant), state=job.state, error=job.error, message=job.waiting)
    return entry.now(run, None, basis if job.ended else None)


def _state(row: RowMapping, pending: list[Job], entries: list[_Entry]) -> State:
    if row["cancel_requested"] and not any(job.comparison_id == row["id"] for job in pending):
        return State.CANCELLED  # Jobs that it did not make go on.
    if not pending:
        return State.FAILED if all(entry.run.state == State.FAILED for entry in entries) else State.FINISHED
    states = {*(job.state for job in pending), *(entry.run.state for entry in entries)}
    references = sum(data["reference"] is not None for data in row["spec"]["datasets"])
    untouched = states == {State.QUEUED} and len(pending) == len(entries) + references
    return State.QUEUED if untouched else State.RUNNING


def _keep(store: Store, row: RowMapping, state: State, cases: list[Case], entries: list[_Entry]) -> None:
    """Store what will not change, unless another reader has just done so."""
    ended = state not in UNFINISHED
    fresh = [entry for entry in entries if not entry.is_stored and (ended or entry.basis is not None)]
    if not fresh and state == row["state"]:
        return
    end = {"cases": [vars(case) for case in cases], "ended_at": Now()} if ended else {}
    unchanged = update(comparisons).filter_by(id=row["id"], revision=row["revision"])
    with store.database.write() as db:
        if not db.execute(unchanged.values(state=state, revision=row["revision"] + 1, **end)).rowcount:
            return
        for entry in fresh:
            own = update(runs).filter_by(comparison_id=row["id"], place=entry.place)
            db.execute(own.values(run=vars(entry.run), basis=entry.basis, curve=vars(entry.curve)))
        if ended:
            announce(db, row["id"])
