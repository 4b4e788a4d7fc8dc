"""Predicting for a dataset."""

from sqlalchemy import Connection

from optserve_store import leases, outputs, predictions, scoping, tables
from optserve_store.predictions import PredictionSpec
from optserve_store.tables import State
from optserve_worker.child.predicting import Predict
from optserve_worker.protocol import Done
from optserve_worker.tasks.base import Task


class MakePrediction(Task):
    table = tables.predictions
    next_in_line = staticmethod(predictions.next_in_line)

    def request(self) -> Predict:
        spec = PredictionSpec.model_validate(self.row["spec"])
        ready = predictions.check(scoping.within(self.store, self.row["project"]), spec)
        assert ready is not None, "a prediction is claimed only once its job and its dataset have ended"
        return Predict(spec, ready, outputs.prefix(self.table, self.lease.id, self.lease.attempt))

    def finish(self, db: Connection, done: Done) -> None:
        leases.end(
            db, self.lease, State.FINISHED if "output" in done.value else State.CANCELLED, **done.value
        )

    def tidy(self) -> None:
        outputs.drop_unused(self.store, self.table, self.lease.id, self.lease.attempt)
