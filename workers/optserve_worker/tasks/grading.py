"""Grading a solution that was fitted elsewhere."""

from dataclasses import dataclass, replace

from sqlalchemy import Connection

from optserve.comparing.grading import grade
from optserve.data import Roles
from optserve.models.base import Model
from optserve_store import grades, jobs, leases, tables
from optserve_store.spec import JobSpec
from optserve_store.starts import Start
from optserve_store.tables import State
from optserve_worker.protocol import Desk, Done, Errand
from optserve_worker.tasks.base import Task


@dataclass(frozen=True)
class Grading(Errand):
    arrays: str
    roles: Roles
    model: Model
    solution: Start | None
    max_seconds: float | None

    def run(self, desk: Desk) -> Done:
        design = desk.shelf.open(self.arrays).design(self.roles)
        found = grade(
            design.X,
            design.y,
            self.solution,
            weights=design.weights,
            offset=design.offset,
            names=design.names,
            kind=self.model.name,
            max_seconds=self.max_seconds,
            threads=desk.setup.threads,
            **self.model.given(),
        )
        return Done(vars(replace(found, warnings=[*design.warnings, *found.warnings])))


class GradeSolution(Task):
    table = tables.grades
    next_in_line = staticmethod(grades.next_in_line)

    def request(self) -> Grading:
        spec = self.row["spec"]
        job = JobSpec.model_validate({"dataset": spec["dataset"], "problem": spec["problem"]})
        dataset, planned = jobs.check(self.store, job, None)
        assert planned is not None, "a grade is claimed only once its dataset has ended"
        assert dataset.arrays is not None
        with self.store.database.read() as db:
            solution = grades.point(db, self.lease.id)
        return Grading(dataset.arrays, planned.roles, planned.model, solution, spec["max_seconds"])

    def finish(self, db: Connection, done: Done) -> None:
        leases.end(db, self.lease, State.FINISHED, result=done.value)
