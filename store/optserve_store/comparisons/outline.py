"""Checks a request for a comparison, and turns it into the jobs to run or to read."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError

from optserve import InputError
from optserve.comparing import lineup, reference
from optserve.comparing.runs import Entrant, ladder
from optserve_store import admission, datasets, jobs, rows
from optserve_store.comparisons.spec import PLACEMENT, ComparisonSpec, Data, Existing
from optserve_store.errors import NotFound
from optserve_store.jobs import Job
from optserve_store.spec import JobSpec
from optserve_store.starts import Start
from optserve_store.store import Store


@dataclass(frozen=True)
class Order:
    """A job to be queued."""

    id: str
    spec: JobSpec
    start: Start | None
    timed: bool


@dataclass
class Outline:
    orders: list[Order] = field(default_factory=list)
    entrants: list[Entrant] = field(default_factory=list)
    datasets: list[dict[str, Any]] = field(default_factory=list)
    stops: list[dict[str, Any]] = field(default_factory=list)
    timed: bool = True

    def order(self, spec: JobSpec, start: Start | None, *, timed: bool) -> str:
        # Jobs run in the order of their ids, and two made in one microsecond could be in either.
        while (id := rows.new_id("job")) <= (self.orders[-1].id if self.orders else ""):
            pass
        self.orders.append(Order(id, spec, start, timed))
        return id

    def stored(self, spec: ComparisonSpec) -> dict[str, Any]:
        tolerance = spec.stop.tolerance
        tolerance = max(stop["tolerance"] for stop in self.stops) if tolerance is None else tolerance
        return {
            "name": spec.name,
            "datasets": self.datasets,
            "labels": list(dict.fromkeys(entrant.label for entrant in self.entrants)),
            "stop": spec.stop.model_dump(),
            "tolerance": tolerance,
            "accuracies": ladder(tolerance, spec.accuracies),
            "timed": self.timed,
        }


def of(store: Store, spec: ComparisonSpec) -> Outline:
    return _of_solvers(store, spec) if spec.jobs is None else _of_jobs(store, spec, spec.jobs)


def _of_solvers(store: Store, spec: ComparisonSpec) -> Outline:
    assert spec.problem is not None
    given = spec.datasets or [Data(dataset=spec.dataset or "", label=None, problem={})]
    entries = [solver.model_dump(exclude_unset=True) for solver in spec.solvers or ()]
    contenders = lineup.contenders(entries, spec.seeds, len(given))
    outline, refusals = Outline(), {contender.place: list[InputError]() for contender in contenders}
    for place, data in enumerate(given):
        problem = spec.problem.model_dump(exclude_unset=True) | data.problem
        shared = spec.model_dump(include={"stop", "priority", *PLACEMENT}) | {
            "dataset": data.dataset,
            "problem": problem,
        }
        with _blaming(f"datasets.{place}" if spec.datasets else "", "dataset", "problem", "label"):
            name = _name(store, data, [each["name"] for each in outline.datasets])
            checked = [_checked(store, shared, contender) for contender in contenders]
        outline.stops += [vars(job.to_stop()) for job, _, _ in checked]
        _add_dataset(
            store, spec, outline, name, min((job for job, _, _ in checked), key=lambda job: job.nodes)
        )
        for contender, (job, start, refusal) in zip(contenders, checked, strict=True):
            id = outline.order(job, start, timed=True)
            outline.entrants.append(Entrant(contender.label, contender.method, contender.seed, name, id))
            refusals[contender.place] += [refusal] if refusal else []
    # A solver that takes only some of the datasets fails on the others, as a profile should show.
    for place, errors in refusals.items():
        if len(errors) == len(given) * sum(contender.place == place for contender in contenders):
            raise errors[0]
    return outline


def _checked(
    store: Store, shared: dict[str, Any], contender: lineup.Contender
) -> tuple[JobSpec, Start | None, InputError | None]:
    """One run's job and start, and why its solver cannot take this dataset, if it cannot."""
    placement = {key: value for key, value in contender.keywords.items() if key in PLACEMENT}
    solver = {key: value for key, value in contender.keywords.items() if key not in PLACEMENT}
    part = f"solvers.{contender.place}"
    if placement.get("pool") in ("cpu", "gpu"):
        placement = {"nodes": 1, "device": None} | placement
    with _blaming(part, "solver", *(PLACEMENT if placement else ())):
        job = _job(shared | placement | {"solver": solver | {"seed": contender.seed}})
        admission.check_pool(store.settings, job)
        start = jobs.start_of(store, job)
    try:
        with _blaming(part, "solver"):
            jobs.check(store, job, start)
    except InputError as error:
        if not (error.field or "").startswith(part):
            raise
        return job, start, error
    return job, start, None


def _name(store: Store, data: Data, taken: list[str]) -> str:
    if data.label in taken:
        raise InputError(f"{data.label!r} is the label of another dataset; give each its own", field="label")
    if data.label is not None:
        return lineup.checked_label(data.label)
    name = data.dataset
    with suppress(NotFound, InputError):
        name = lineup.checked_label(datasets.get(store, data.dataset).name)
    return next(each for each in lineup.numbered(name) if each not in taken)


def _add_dataset(store: Store, spec: ComparisonSpec, outline: Outline, name: str, like: JobSpec) -> None:
    """With its reference solve, which runs where the job `like` does, if there is a bound to prove."""
    finest = min(
        stop["tolerance"]
        for stop in [*outline.stops, spec.stop.model_dump()]
        if stop["tolerance"] is not None
    )
    request = like.model_dump(include={"dataset", "problem", "pool", "device", "nodes"})
    request["priority"] = spec.priority
    id = None
    with suppress(InputError):  # An existing job outlives its dataset.
        job = _job(request | {"stop": reference.limits(finest, spec.stop.max_seconds)})
        jobs.check(store, job, None)
        if spec.reference_solve and reference.has_bound(job.problem.to_model()):
            id = outline.order(job, None, timed=False)
    problem = like.stored()["problem"]
    outline.datasets.append({"name": name, "dataset": like.dataset, "problem": problem, "reference": id})


def _of_jobs(store: Store, spec: ComparisonSpec, given: list[Existing]) -> Outline:
    found: list[Job] = []
    for place, each in enumerate(given):
        with lineup.blaming(f"jobs.{place}"):
            found.append(_existing(store, each.job, found))
    first = min(found, key=lambda job: job.nodes)
    like = _job({key: first.spec.get(key) for key in ("dataset", "problem", "pool", "device", "nodes")})
    if spec.dataset not in (None, like.dataset):
        raise InputError(
            f"these jobs are on the dataset {like.dataset}; leave this field out", field="dataset"
        )
    if spec.problem and like.model_copy(update={"problem": spec.problem}).stored() != like.stored():
        raise InputError("these jobs solve another problem; leave this field out", field="problem")
    outline = Outline(stops=[job.spec["stop"] for job in found], timed=all(job.timed for job in found))
    name = _name(store, Data(dataset=like.dataset, label=None, problem={}), [])
    _add_dataset(store, spec, outline, name, like)
    labels = lineup.labelled([each.label for each in given], [_solver(job) for job in found], "jobs")
    for label, job in zip(labels, found, strict=True):
        solver = job.spec["solver"]
        outline.entrants.append(Entrant(label, solver["method"], solver["seed"], name, job.id))
    return outline


def _existing(store: Store, id: str, earlier: list[Job]) -> Job:
    try:
        job = jobs.get(store, id)
    except NotFound as error:
        raise InputError(str(error)) from None
    if job.id in (other.id for other in earlier):
        raise InputError(f"job {job.id} is listed twice")
    for other in earlier[:1]:
        if not _same_data(store, job.dataset_id, other.dataset_id):
            raise InputError(
                f"job {job.id} is on another dataset than {other.id}, so they cannot be compared"
            )
        own, theirs = job.spec["problem"], other.spec["problem"]
        differing = (key for key in own | theirs if own.get(key) != theirs.get(key))
        for key in (key for key in differing if key != "standard_errors"):
            raise InputError(
                f"job {job.id} solves another problem than {other.id}: its {key} is {own.get(key)!r:.60}, "
                f"and not {theirs.get(key)!r:.60}"
            )
    return job


def _same_data(store: Store, *ids: str) -> bool:
    """A file that was uploaded twice, and read in the same way, is the same data."""
    with suppress(NotFound):
        first, second = (datasets.get(store, id) for id in ids)
        if first.sha256 and (first.sha256, first.options) == (second.sha256, second.options):
            return True
    return len(set(ids)) == 1


def _solver(job: Job) -> dict[str, Any]:
    settings = {key: value for key, value in job.spec["solver"].items() if key != "seed"}
    shown = {"gpu": ("pool",), "cluster": ("device", "nodes", "partition")}.get(job.pool, ())
    return settings | {key: job.spec[key] for key in shown if key in job.spec}


def _job(request: dict[str, Any]) -> JobSpec:
    try:
        return JobSpec.model_validate(request)
    except ValidationError as invalid:
        fault = invalid.errors()[0]
        cause = fault.get("ctx", {}).get("error", fault["msg"])
        path = [*map(str, fault["loc"][:2]), getattr(cause, "field", None)]
        raise InputError(str(cause), field=".".join(filter(None, path))) from None


@contextmanager
def _blaming(part: str, *fields: str) -> Iterator[None]:
    """Have an error in one of these fields of a job name that field in this part of the comparison."""
    try:
        yield
    except InputError as error:
        path = (error.field or "").split(".")
        if path[0] not in fields:
            raise
        with lineup.blaming(part):
            raise InputError(str(error), field=".".join(path[path[0] == "solver" :])) from None
