"""Solving a job."""

import time

from pydantic import ValidationError
from sqlalchemy import Connection

from optserve import InputError
from optserve_store import datasets, indexes, jobs, leases, paths, starts, tables, tags, trace
from optserve_store.comparisons.lifecycle import advance
from optserve_store.spec import JobSpec
from optserve_store.tables import State
from optserve_worker.child.tuning import Tune
from optserve_worker.protocol import Batch, Done, Solve
from optserve_worker.tasks.base import Task


class SolveJob(Task):
    table = tables.jobs
    next_in_line = staticmethod(jobs.next_in_line)

    def request(self) -> Solve | Tune:
        if self.lease.attempt > 1:
            # The solve starts over, so its trace does too.
            with self.store.database.write() as db:
                leases.renew(db, self.lease, progress=None)
                trace.clear(db, self.lease.id)
        solve, held = self.solve(), self.row["validation_id"]
        if held is None and self.row["spec"].get("path") is None:
            return solve
        return Tune(solve, self._spec().path, held and datasets.get(self.store, held).arrays)

    def solve(self) -> Solve:
        spec = self._spec()
        with self.store.database.read() as db:
            start = starts.load(db, self.lease.id) if spec.solver.start else None
        dataset, planned = jobs.check(self.store, spec, start)
        assert planned is not None, "a job is claimed only once its dataset has ended"
        assert dataset.arrays is not None
        return Solve(
            arrays=dataset.arrays,
            roles=planned.roles,
            model=planned.model,
            method=spec.solver.to_method(),
            seed=spec.solver.seed,
            start=planned.start,
            stop=spec.to_stop(),
            warnings=planned.warnings,
            sent_at=time.time(),
            relatedness=spec.relatedness,
            timed=self.row["timed"],
            index=indexes.prefix(self.lease.id, self.lease.attempt),
        )

    def _spec(self) -> JobSpec:
        try:
            return JobSpec.model_validate(self.row["spec"])
        except ValidationError as error:
            fault = error.errors()[0]["msg"].removeprefix("Value error, ")
            raise InputError(
                f"the worker does not have the release and plug-ins that accepted this job: {fault}"
            ) from None

    def record(self, db: Connection, batch: Batch | None) -> bool:
        if batch is None:
            return super().record(db, batch)
        # Streams of events must know which attempt the trace is from.
        progress = batch.progress and batch.progress | {"attempt": self.lease.attempt}
        cancel_requested = leases.renew(db, self.lease, progress=progress)
        self._store_trace(db, batch)
        return cancel_requested

    def finish(self, db: Connection, done: Done) -> None:
        queue = max(0.0, self.row["started_at"] - self.row["created_at"])
        result = done.value | {"timings": {"queue": queue, **done.value["timings"]}}
        state = State.CANCELLED if result["outcome"] == "cancelled" else State.FINISHED
        # A resumed solve may end before it has made an iteration of its own.
        progress = {"progress": done.batch.progress} if done.batch.progress else {}
        leases.end(db, self.lease, state, result=result, **progress)
        tags.add_result(db, self.row, result)
        # The last batch holds the returned iterate, which an earlier one may have stored already.
        trace.drop_iterate(db, self.lease.id, done.value["best_iteration"])
        self._store_trace(db, done.batch)

    def tidy(self) -> None:
        indexes.drop_unused(self.store, self.row)
        if self.row["comparison_id"]:
            advance(self.store, self.row["comparison_id"])

    def _store_trace(self, db: Connection, batch: Batch) -> None:
        if batch.labels is not None:
            trace.add_labels(db, self.lease.id, *batch.labels)
        trace.add_metrics(db, self.lease.id, batch.metrics, batch.bounds)
        trace.add_iterates(db, self.lease.id, batch.iterates)
        paths.save(db, self.lease.id, batch.path)
