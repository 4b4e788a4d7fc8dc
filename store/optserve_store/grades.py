"""Grades: the objective and the proven gap of a solution that was fitted elsewhere."""

from dataclasses import dataclass
from functools import cache
from typing import Any

from pydantic import Field
from sqlalchemy import Connection, RowMapping, Select, delete, exists, insert, select

from optserve.comparing import given, grading
from optserve.comparing.lineup import blaming
from optserve.data import FeatureNames, check_roles
from optserve_store import jobs, leases, packing, rows, starts
from optserve_store.changes import announce
from optserve_store.rows import Idempotency, Page, Work
from optserve_store.sections import Section
from optserve_store.spec import JobSpec, ProblemSpec
from optserve_store.starts import Start
from optserve_store.storage import quota
from optserve_store.store import Store
from optserve_store.tables import UNFINISHED, datasets, graded_points, grades


class GradeSpec(Section):
    dataset: str
    problem: ProblemSpec
    solution: dict[str, Any] | list[Any] = Field(
        description="Shaped like a job's solution. `coefficients` may also be an object, by column name."
    )
    max_seconds: float | None = Field(
        grading.SECONDS, gt=0, le=1e100, description="For the solve that proves the bound."
    )


@dataclass(frozen=True)
class Grade(Work):
    dataset_id: str
    spec: dict[str, Any]
    result: dict[str, Any] | None


def submit(store: Store, spec: GradeSpec, idempotency_key: str | None = None) -> Grade:
    once = Idempotency.of(idempotency_key, spec.model_dump())
    return Grade(**rows.repeatable(store.database, grades, once, lambda: _accept(store, spec, once)))


def _accept(store: Store, spec: GradeSpec, once: Idempotency | None) -> RowMapping:
    quota.admit(store)
    id, job = rows.new_id("grade"), JobSpec.model_validate({"dataset": spec.dataset, "problem": spec.problem})
    with blaming("problem"):
        grading.check_kind(spec.problem.kind, spec.problem.extra)
    with given.checking():
        point = starts.of(given.shaped(spec.solution))
        _check(store, job, point)

    def along(db: Connection) -> None:
        rows.hold(db, datasets, spec.dataset, "dataset")
        db.execute(insert(graded_points), {"grade_id": id, "data": packing.pack(point)})

    stored = {"dataset": spec.dataset, "problem": job.stored()["problem"], "max_seconds": spec.max_seconds}
    row = rows.create(store.database, grades, once, along, id=id, dataset_id=spec.dataset, spec=stored)
    store.broker.wake(row["pool"])
    return row


def _check(store: Store, job: JobSpec, point: Start) -> None:
    """As far as the dataset's description tells. The worker checks the rest."""
    dataset, planned = jobs.check(store, job, point if job.problem.kind == "mlp" else None)
    if planned is None or (description := dataset.described) is None:
        return
    chosen = check_roles(description, planned.roles)
    features = FeatureNames(description, chosen)
    if not features.exact:
        features.check("solution", point.get("features") or ())
    exact = features if features.exact else None
    grading.check_point(point, planned.model, exact, chosen.classes, labelled=chosen.target is not None)


def point(db: Connection, id: str) -> Start | None:
    data = db.scalar(select(graded_points.c.data).filter_by(grade_id=id))
    return None if data is None else packing.unpack(data)


def get(store: Store, id: str) -> Grade:
    with store.database.read() as db:
        return Grade(**rows.find(db, grades, id))


def page(store: Store, limit: int, after: str | None) -> Page[Grade]:
    return rows.page(store.database, grades, Grade, limit, after)


def remove(store: Store, id: str) -> None:
    with store.database.write() as db:
        rows.find(db, grades, id)
        db.execute(delete(grades).filter_by(id=id))
        announce(db, id)


@cache
def next_in_line(pool: str) -> Select[str]:
    parsing = exists().where(datasets.c.id == grades.c.dataset_id, datasets.c.state.in_(UNFINISHED))
    return leases.next_in_line(grades, pool, ~parsing)
