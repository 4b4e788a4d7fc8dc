"""Continuing a job that has stopped. The result is a new job, so that each job still ends once."""

from functools import partial
from typing import Any

from pydantic import Field
from sqlalchemy import RowMapping

from optserve_store import accepted, indexes, jobs, starts, states
from optserve_store.errors import Conflict
from optserve_store.jobs import Job
from optserve_store.rows import Idempotency
from optserve_store.sections import Section
from optserve_store.spec import JobSpec, StopSpec
from optserve_store.starts import Start
from optserve_store.store import Store
from optserve_store.tables import State
from optserve_store.tags import Labels
from optserve_store.webhooks import WebhookSpec

# For each outcome that is a success, the tests that it passed.
_TOLERANCES = {"optimal": ("tolerance",), "stationary": ("gradient_tolerance", "curvature_tolerance")}


class Continuation(Section):
    stop: StopSpec = Field(
        default_factory=StopSpec,
        description="The limits count from now. Tolerances that are left out stay those of the parent.",
    )
    labels: Labels | None = Field(default=None, description="By default, those of the parent.")
    webhook: WebhookSpec | None = None


def submit(store: Store, id: str, asked: Continuation, idempotency_key: str | None = None) -> Job:
    once = Idempotency.of(idempotency_key, [id, asked.model_dump(exclude_unset=True)])
    return jobs.submitted(store, once, partial(_accept, store, id, asked, once))


def _accept(store: Store, id: str, asked: Continuation, once: Idempotency | None) -> RowMapping:
    parent = jobs.get(store, id)
    spec = _request(parent, asked)
    _check(parent, spec)
    pass_on = partial(states.pass_on, parent_id=id)
    return jobs.queue(store, spec, _start(store, spec, parent), once, pass_on, parent_id=id)


def _request(parent: Job, asked: Continuation) -> JobSpec:
    kept = {name: value for name, value in parent.spec["stop"].items() if name.endswith("tolerance")}
    changes: dict[str, Any] = {
        "stop": kept | asked.stop.model_dump(exclude_unset=True),
        "webhook": asked.webhook,
    }
    if asked.labels is not None:
        changes["labels"] = asked.labels
    if parent.result and not indexes.builds_one(parent.spec):
        changes["solver"] = parent.spec["solver"] | {"start": {"job": parent.id}}
    return accepted.spec(parent.spec | changes, "server")


def _check(parent: Job, spec: JobSpec) -> None:
    if not parent.ended:
        raise Conflict(f"the job is still {parent.state}; wait for it or cancel it, and then continue it")
    if parent.state == State.FAILED:
        raise Conflict(f"the job failed, so there is nothing to continue; submit it again ({parent.error})")
    if spec.path is not None:
        raise Conflict("a path cannot be continued; submit it again with the new `stop`")
    outcome = (parent.result or {}).get("outcome", "")
    if outcome == "optimal" and indexes.builds_one(parent.spec):
        raise Conflict("the index is complete, so there is nothing to continue")
    if names := _TOLERANCES.get(outcome):
        before, after = accepted.spec(parent.spec, "server").to_stop(), spec.to_stop()
        if not any(getattr(after, name) < getattr(before, name) for name in names):
            smaller = " or ".join(f"stop.{name} below {getattr(before, name):g}" for name in names)
            raise Conflict(f"the job is {outcome} already; to go further, give a {smaller}")


def _start(store: Store, spec: JobSpec, parent: Job) -> Start | None:
    """The parent's best iterate, or its own start if it never had one."""
    if parent.result:
        return jobs.start_of(store, spec)
    with store.database.read() as db:
        return starts.load(db, parent.id)
