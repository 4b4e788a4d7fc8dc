"""Solving a job."""

import time
from contextlib import suppress
from typing import Any

from sqlalchemy import Connection, RowMapping, select

from optserve_store import (
    accepted,
    bulk,
    checkpoints,
    datasets,
    indexes,
    jobs,
    leases,
    paths,
    planning,
    starts,
    states,
    tables,
    tags,
    trace,
)
from optserve_store.comparisons.lifecycle import advance
from optserve_store.database import OUTAGES
from optserve_store.spec import JobSpec
from optserve_store.store import Store
from optserve_store.tables import UNFINISHED, State
from optserve_worker.child.tuning import Tune
from optserve_worker.protocol import Batch, Done, Saving, Solve
from optserve_worker.tasks.base import Task


class SolveJob(Task):
    table = tables.jobs
    next_in_line = staticmethod(jobs.next_in_line)
    rank = 0

    def __init__(self, store: Store, row: RowMapping) -> None:
        super().__init__(store, row)
        self._is_path = row["spec"].get("path") is not None
        # The seconds of a timed run are to come from one machine, and one go.
        self._saves = not self._is_path and not row["timed"]
        self._claimed = time.monotonic()
        # It is repeating if it could not use its checkpoint.
        self._was_to_resume = self._is_repeating = False
        self._has_trace = row["attempt"] > 1
        self._tried: Batch | None = None
        self._replaced: list[str] = []

    def request(self) -> Solve | Tune:
        if self.lease.attempt > 1:
            with self.store.database.write() as db:
                leases.renew(db, self.lease)
                checkpoints.rewind(db, self.row)
        solve, held = self.solve(), self.row["validation_id"]
        if held is None and not self._is_path:
            return solve
        return Tune(solve, self._spec().path, held and datasets.get(self.store, held).arrays)

    def solve(self) -> Solve:
        spec = self._spec()
        dataset = datasets.lately_usable(self.store, spec.dataset)
        assert dataset.arrays is not None
        assert dataset.described is not None, "a job is claimed only once its dataset has ended"
        # Work that has an estimate of its memory has passed the checks, but for those of a start.
        if self.row["memory"] and not (spec.solver.start or spec.path or spec.validation):
            roles, start, warnings = planning.roles_of(spec, dataset.described), None, []
        else:
            with self.store.database.read() as db:
                start = starts.load(db, self.lease.id)
            _, planned = jobs.check(self.store, spec, start)
            assert planned is not None
            roles, start, warnings = planned.roles, planned.start, planned.warnings
        return Solve(
            arrays=dataset.arrays,
            roles=roles,
            model=spec.problem.to_model(),
            method=spec.solver.to_method(),
            seed=spec.solver.seed,
            start=start,
            stop=spec.to_stop(),
            warnings=warnings,
            sent_at=time.time(),
            relatedness=spec.relatedness,
            device=spec.runs_on,
            timed=self.row["timed"],
            saving=self._saving(),
            index=indexes.prefix(self.lease.id, self.lease.attempt),
        )

    def _saving(self) -> Saving | None:
        if not self._saves:
            return None
        lease, resume, inherited = self.lease, None, None
        if lease.attempt > 1 or self.row["parent_id"]:
            with self.store.database.read() as db:
                resume = checkpoints.to_resume(db, lease, self.rank)
                inherited = states.inherited(db, lease.id)
        self._was_to_resume = resume is not None
        prefix = f"{checkpoints.prefix(lease.id)}/{lease.attempt}-{self.rank}"
        return Saving(prefix, self.store.settings.checkpoint_seconds, resume, inherited)

    def _spec(self) -> JobSpec:
        return accepted.spec(self.row["spec"], "worker")

    def record(self, db: Connection, batch: Batch | None) -> bool:
        if batch is None:
            return super().record(db, batch)
        # Streams of events must know which attempt the trace is from.
        progress = batch.progress and batch.progress | {"attempt": self.lease.attempt}
        values: dict[str, Any] = {"progress": progress}
        if batch.checkpoint and not self._is_repeating:
            values["expiries"] = 0  # A job that gets on will end, however many workers it loses.
        cancel_requested = leases.renew(db, self.lease, **values)
        with bulk.gathered(db) as additions:
            self._store_trace(db, batch)
        bulk.send(db, additions)
        self._store_checkpoint(db, batch)
        # A path has its parts to put together, and what is being compiled may be the proof of the gap.
        self.can_be_cut_short = bool(progress) and not (self._is_path or batch.is_compiling)
        return cancel_requested

    def recorded(self) -> None:
        checkpoints.discard(self.store.blobs, self._replaced)
        self._replaced = []

    def saved(self) -> int | None:
        if not self._saves:
            return None
        with self.store.database.read() as db:
            return checkpoints.newest(db, self.lease.id, self.row["nodes"])

    def finishes_at_once(self) -> bool:
        return not (self._has_trace or self._tried or self._is_path or self.row["parent_id"])

    def finish(self, db: Connection, done: Done) -> None:
        if not self.finishes_at_once():
            leases.renew(db, self.lease)
            # The last batch holds the returned iterate, which an earlier one may have stored already.
            trace.drop_iterate(db, self.lease.id, done.value["best_iteration"])
        queue = max(0.0, self.row["started_at"] - self.row["created_at"])
        result = done.value | {"timings": {"queue": queue, **done.value["timings"]}}
        if self.row["parent_id"]:
            result = {"continued_from": self.row["spec"]["solver"]["start"] and "iterate"} | result
            states.drop_inherited(db, self.lease.id)
        state = State.CANCELLED if result["outcome"] == "cancelled" else State.FINISHED
        # A resumed solve may end before it has made an iteration of its own.
        progress = {"progress": done.batch.progress} if done.batch.progress else {}
        with bulk.gathered(db) as additions:
            tags.add_result(db, self.row, result)
            self._store_trace(db, done.batch)
            if done.batch.state:
                states.keep(db, self.lease.id, done.batch.state)
        leases.end(db, self.lease, state, additions, result=result, **progress)

    def tidy(self) -> None:
        is_brief = time.monotonic() - self._claimed < self.store.settings.checkpoint_seconds
        if self.lease.attempt > 1 or not is_brief:
            self._drop_checkpoints()
        indexes.drop_unused(self.store, self.row)
        if self.row["comparison_id"]:
            advance(self.store, self.row["comparison_id"])

    def _drop_checkpoints(self) -> None:
        """The rescuer finds only those that have a row, and a solve may be ended before it reports one."""
        with suppress(*OUTAGES):
            with self.store.database.read() as db:
                state = db.scalar(select(tables.jobs.c.state).filter_by(id=self.lease.id))
            if state not in UNFINISHED:
                checkpoints.discard(self.store.blobs, [checkpoints.prefix(self.lease.id)])

    def _store_checkpoint(self, db: Connection, batch: Batch) -> None:
        if batch.checkpoint:
            self._replaced = checkpoints.add(db, self.lease, self.rank, self.row["nodes"], *batch.checkpoint)

    def _take_back(self, db: Connection, batch: Batch) -> None:
        if batch.metrics:
            trace.cut(db, self.lease.id, batch.metrics[0][0] - 1)
        for iteration in batch.iterates:
            trace.drop_iterate(db, self.lease.id, iteration)

    def _store_trace(self, db: Connection, batch: Batch) -> None:
        is_second_try, self._tried = batch is self._tried, batch
        if is_second_try:  # The first may have been committed after all.
            self._take_back(db, batch)
        if batch.labels is not None:  # The trace begins here.
            if self._has_trace:
                checkpoints.start_over(db, self.lease.id)
            self._is_repeating, self._has_trace = self._was_to_resume, True
            trace.add_labels(db, self.lease.id, *batch.labels)
        trace.add_metrics(db, self.lease.id, batch.metrics, batch.bounds, batch.iterates)
        trace.add_iterates(db, self.lease.id, batch.iterates)
        paths.save(db, self.lease.id, batch.path)
