"""Batches: one linear model for each value of a column, which a worker writes to one Parquet file."""

from dataclasses import dataclass
from functools import cache
from typing import Any, Self

from pydantic import Field, model_validator
from sqlalchemy import Connection, RowMapping, Select, exists

from optserve import InputError
from optserve.batching.batches import check as check_model
from optserve_store import (
    admission,
    cancelling,
    datasets,
    hindrances,
    leases,
    outputs,
    planning,
    rows,
    tables,
    webhooks,
)
from optserve_store.errors import Conflict
from optserve_store.planning import Planned
from optserve_store.rows import Idempotency, Page, Work
from optserve_store.sections import Column, Section
from optserve_store.spec import JobSpec, Priority, ProblemSpec, SolverSpec, StopSpec
from optserve_store.storage import quota
from optserve_store.store import Store
from optserve_store.tables import UNFINISHED, State, batches
from optserve_store.tags import Labels
from optserve_store.webhooks import WebhookSpec

MOST_FEATURES = 10_000  # Each is a column of the file.


class BatchSpec(Section):
    dataset: str = Field(description="A dataset's id. The batch waits if it is still being parsed.")
    group_by: Column = Field(description="The column whose values each get a model.")
    problem: ProblemSpec
    solver: SolverSpec = Field(default_factory=SolverSpec)
    stop: StopSpec = Field(
        default_factory=StopSpec, description="max_seconds is for all the groups together."
    )
    priority: Priority = 0
    labels: Labels = Field(default_factory=dict)
    webhook: WebhookSpec | None = None

    @model_validator(mode="before")
    @classmethod
    def _only_on_cpu(cls, given: object) -> object:
        for name in ("pool", "device", "nodes"):
            if isinstance(given, dict) and name in given:
                raise InputError("a batch always runs in the cpu pool; leave this field out", field=name)
        return given

    @model_validator(mode="after")
    def _check(self) -> Self:
        try:
            check_model(self.problem.to_model())
        except InputError as error:
            raise InputError(str(error), field=f"problem.{error.field}") from None
        if self.solver.start is not None:
            raise InputError("a batch takes no start; leave it out", field="solver.start")
        return self

    def to_job(self) -> JobSpec:
        """What each group would be asked as a job of its own."""
        return JobSpec.model_validate(
            {name: getattr(self, name) for name in ("dataset", "problem", "solver", "stop")}
        )

    def stored(self) -> dict[str, Any]:
        job = self.to_job().stored()
        return self.model_dump(exclude={"webhook"}) | {
            name: job[name] for name in ("problem", "solver", "stop")
        }


@dataclass(frozen=True)
class Batch(Work):
    dataset_id: str
    spec: dict[str, Any]
    progress: dict[str, Any] | None
    result: dict[str, Any] | None
    output: str | None
    output_bytes: int | None
    niceness: int
    memory: int | None
    waiting: str | None = None


def check(store: Store, spec: BatchSpec) -> tuple[datasets.Dataset, Planned | None]:
    """Refuse a batch that cannot run. There is no plan yet while its dataset is being parsed."""
    dataset = datasets.usable(store, spec.dataset)
    if (description := dataset.described) is None:
        return dataset, None
    job = spec.to_job()
    planned = planning.plan(job, None, description, store.settings.max_features, spec.group_by)
    if planned.columns > MOST_FEATURES:
        message = (
            f"{planned.columns:,} features are more than a batch's limit of {MOST_FEATURES:,}; use fewer"
        )
        raise InputError(message, field="problem.features")
    return dataset, admission.granted(store, job, planned)


def submit(store: Store, spec: BatchSpec, idempotency_key: str | None) -> Batch:
    once = Idempotency.of(idempotency_key, spec.model_dump())
    return Batch(**rows.repeatable(store.database, batches, once, lambda: _accept(store, spec, once)))


def _accept(store: Store, spec: BatchSpec, once: Idempotency | None) -> RowMapping:
    quota.admit(store)
    webhooks.check(store.settings, spec.webhook)
    _, planned = check(store, spec)
    id = rows.new_id("batch")

    def along(db: Connection) -> None:
        datasets.hold(db, dataset=spec.dataset)
        webhooks.add(db, id, spec.webhook)

    values: dict[str, Any] = {"spec": spec.stored(), "niceness": -spec.priority}
    values["memory"] = planned and planned.memory
    row = rows.create(store.database, batches, once, along, id=id, dataset_id=spec.dataset, **values)
    store.broker.wake(row["pool"])
    return row


def get(store: Store, id: str) -> Batch:
    with store.database.read() as db:
        row = rows.find(db, batches, id)
        return Batch(**row, waiting=hindrances.in_full(db, row, store.settings.max_running_jobs))


def page(store: Store, limit: int, after: str | None, **equal: str | None) -> Page[Batch]:
    """Newest first, among those whose columns have the given values."""
    filters = [batches.c[column] == value for column, value in equal.items() if value is not None]
    return rows.page(store.database, batches, Batch, limit, after, *filters)


def cancel(store: Store, id: str) -> Batch:
    with store.database.write() as db:
        cancelling.request(db, batches, id, store.settings)
    return get(store, id)


def remove(store: Store, id: str) -> None:
    # In this order, being cut short leaves no webhook that outlives its project.
    with store.database.write() as db:
        rows.find(db, batches, id)
        webhooks.forget(db, id)
    outputs.remove(store, batches, id)


def output(batch: Batch) -> tuple[str, int]:
    """The file's key and size."""
    if batch.output is None or batch.output_bytes is None:
        why = batch.error if batch.state == State.FAILED else None
        advice = why or ("it has no file" if batch.ended else "wait for it with `Prefer: wait=60`")
        raise Conflict(f"the batch is {batch.state}: {advice}")
    return batch.output, batch.output_bytes


@cache
def next_in_line(pool: str) -> Select[str]:
    parsing = exists().where(
        tables.datasets.c.id == batches.c.dataset_id, tables.datasets.c.state.in_(UNFINISHED)
    )
    return leases.next_in_line(batches, pool, ~parsing)
