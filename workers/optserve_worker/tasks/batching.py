"""Fitting a batch."""

import time

from sqlalchemy import Connection

from optserve_store import batches, leases, outputs, tables
from optserve_store.batches import BatchSpec
from optserve_store.tables import State
from optserve_worker.child.batching import FitBatch
from optserve_worker.protocol import Batch, Done, Solve
from optserve_worker.tasks.base import Task


class FitGroups(Task):
    table = tables.batches
    next_in_line = staticmethod(batches.next_in_line)

    def request(self) -> FitBatch:
        spec = BatchSpec.model_validate(self.row["spec"])
        dataset, planned = batches.check(self.store, spec)
        assert planned is not None, "a batch is claimed only once its dataset has ended"
        assert dataset.arrays is not None
        method, stop = spec.solver.to_method(), spec.to_job().to_stop()
        each = Solve(
            dataset.arrays,
            planned.roles,
            planned.model,
            method,
            spec.solver.seed,
            None,
            stop,
            [],
            time.time(),
        )
        return FitBatch(each, spec.group_by, outputs.prefix(self.table, self.lease.id, self.lease.attempt))

    def record(self, db: Connection, batch: Batch | None) -> bool:
        return leases.renew(db, self.lease, **({"progress": batch.progress} if batch else {}))

    def finish(self, db: Connection, done: Done) -> None:
        result, queue = done.value["result"], max(0.0, self.row["started_at"] - self.row["created_at"])
        result = result | {"timings": {"queue": queue, **result["timings"]}}
        state = State.CANCELLED if "cancelled" in result["counts"] else State.FINISHED
        leases.end(db, self.lease, state, **done.value | {"result": result})

    def tidy(self) -> None:
        outputs.drop_unused(self.store, self.table, self.lease.id, self.lease.attempt)
