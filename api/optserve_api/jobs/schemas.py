from collections.abc import Sequence
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from optserve.results import Outcome
from optserve_api.common import Moment
from optserve_store import trace
from optserve_store.jobs import Job
from optserve_store.planning import Planned
from optserve_store.tables import State

GAP = "The proven relative gap, which `tolerance` bounds. Null if the problem is not convex."
UNCOUNTED = "the classes of a column of numbers are counted when the job runs; this check assumes two"


class Progress(BaseModel):
    """The latest iteration. A number is null where there is none, or where the method overflowed."""

    method: str = Field(description="The method that made it.")
    iteration: int
    seconds: float
    objective: float | None
    lower_bound: float | None
    gap: float | None = Field(description=GAP)
    done: int | None = Field(
        None, description="Of a path: how many fits have been made, the folds' included."
    )
    total: int | None = None


class Result(BaseModel):
    model_config = ConfigDict(extra="allow")

    outcome: Outcome
    converged: bool
    message: str
    warnings: list[str]
    objective: float | None
    lower_bound: float | None
    gap: float | None = Field(description=GAP)
    gradient_norm: float | None = Field(None, description="If the problem is not convex.")
    least_curvature: float | None = Field(None, description="Likewise: the Hessian's least eigenvalue.")
    iterations: int
    best_iteration: int = Field(description="The iterate that is the solution.")
    method: str = Field(description="The method that ran.")
    reason: str | None = Field(description="Why `auto` chose it.")
    device: str
    nodes: int
    relatedness: float | None = Field(None, description="The shards' delta, if it was asked for.")
    resumed_from: int | None = Field(None, description="The checkpoint's iteration, if it went on from one.")
    continued_from: Literal["state", "iterate"] | None = Field(
        None, description="What it took over from its parent: the method's whole state, or the best iterate."
    )
    path: dict[str, Any] | None = Field(None, description="What a path chose, and how.")
    validation: dict[str, float] | None = Field(None, description="The solution's held-out metrics.")
    timings: dict[str, float] = Field(
        description="Seconds: queue, load, compile, solve, certificate; on shards, compute, communication."
    )
    counters: dict[str, int | float]


class JobReply(BaseModel):
    id: str
    state: State = Field(description="`finished` says nothing of quality; see `result.outcome`.")
    attempt: int
    cancel_requested: bool
    dataset: str
    problem: dict[str, Any]
    solver: dict[str, Any]
    stop: dict[str, Any]
    path: dict[str, Any] | None = None
    validation: str | None = None
    pool: str
    device: str | None = None
    priority: int = 0
    memory: int | None = Field(description="The bytes that each node is estimated to need, on its device.")
    nodes: int
    partition: str = Field("random", description="How the rows are divided among the nodes.")
    relatedness: bool = False
    labels: dict[str, str] = {}
    waiting: str | None = Field(
        description="What it waits for, after a second in the queue. A list tells only of missing workers."
    )
    comparison: str | None = Field(None, description="The comparison that made it.")
    parent: str | None = Field(None, description="The job that it continues.")
    created_at: Moment
    started_at: Moment | None
    ended_at: Moment | None
    progress: Progress | None
    result: Result | None
    error: str | None = Field(description="Why the job could not run.")

    @classmethod
    def of(cls, job: Job) -> Self:
        makers = {"comparison": job.comparison_id, "parent": job.parent_id}
        return cls.model_validate(job.spec | vars(job) | makers)


class Validation(BaseModel):
    valid: Literal[True] = True
    method: str = Field(description="The method that would run first.")
    reason: str | None = Field(description="Why `auto` would choose it.")
    then: list[str] = Field(description="The methods that would take over, in turn, if it were slow.")
    warnings: list[str]

    @classmethod
    def of(cls, planned: Planned, shortage: str | None) -> Self:
        first, *then = (stage.method.name for stage in planned.plan.stages)
        warnings = [*planned.warnings, *filter(None, [None if planned.counted else UNCOUNTED, shortage])]
        return cls(method=first, reason=planned.plan.reason, then=then, warnings=warnings)


class Solution(BaseModel):
    """It has only the fields of its kind of problem."""

    model_config = ConfigDict(extra="allow")

    iteration: int
    features: list[str]
    coefficients: list[float] | list[list[float]] = Field(
        [], description="In the order of `features`; for softmax, one such list for each of `classes`."
    )
    intercept: float | list[float] = 0.0
    weights: list[list[list[float]]] | list[float] = Field(
        [], description="For each layer of a network: inputs by outputs. Or for each row of `core_set`."
    )
    core_set: list[int] = Field([], description="The rows that a ball or a margin rests on, from 0.")
    center: list[float] = Field([], description="Of a ball, in the order of `features`.")
    radius: float = 0.0
    margin: float = Field(0.0, description="Negative if the hyperplane does not separate the classes.")
    row_strategy: list[float] = Field([], description="Of a game: the chance of each row.")
    column_strategy: list[float] = Field([], description="The chance of each of `features`.")
    value: float = Field(0.0, description="The middle of `bracket`.")
    bracket: list[float] = Field([], description="What the row and the column strategy make sure of.")
    biases: list[list[float]] = Field([], description="For each layer of a network.")
    classes: list[Any] = Field([], description="The labels; of two, those taken as -1 and +1.")


class Metric(BaseModel):
    """One iteration, with the method's work counters as further fields."""

    model_config = ConfigDict(extra="allow")

    iteration: int
    seconds: float
    objective: float | None = Field(description="Null where the method overflowed.")
    gap: float | None = Field(description="Against the best lower bound that the job has proven so far.")


def metric_item(row: Sequence[Any], lower_bound: float | None) -> dict[str, Any]:
    """A `Metric` as plain data: they come by the thousand, and a model takes several times as long."""
    iteration, seconds, objective, scale, counters = row[1:6]
    gap = trace.gap_of(objective, scale, lower_bound)
    return {"iteration": iteration, "seconds": seconds, "objective": objective, "gap": gap, **counters}
