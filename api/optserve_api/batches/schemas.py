from typing import Any, Self

from pydantic import BaseModel, Field

from optserve_api.common import Moment
from optserve_store.batches import Batch
from optserve_store.tables import State


class BatchProgress(BaseModel):
    done: int = Field(description="Groups that have been fitted, or have failed.")
    total: int
    seconds: float


class Remark(BaseModel):
    group: Any
    outcome: str
    message: str


class BatchSummary(BaseModel):
    groups: int
    counts: dict[str, int] = Field(description="How many groups had each outcome, of which `failed` is one.")
    converged: bool = Field(description="Whether every group did.")
    remarks: list[Remark] = Field(description="On up to 100 groups, failures first. The file has them all.")
    warnings: list[str]
    classes: list[Any] | None = Field(description="The labels; of two, those taken as -1 and +1.")
    timings: dict[str, float] = Field(description="Seconds: queue, load, compile, solve.")


class BatchReply(BaseModel):
    id: str
    state: State = Field(description="`finished` says nothing of the groups; see `result.counts`.")
    attempt: int
    cancel_requested: bool
    dataset: str
    group_by: str | int
    problem: dict[str, Any]
    solver: dict[str, Any]
    stop: dict[str, Any]
    priority: int = 0
    labels: dict[str, str]
    waiting: str | None = Field(description="What it waits for, once it has been queued for a second.")
    created_at: Moment
    started_at: Moment | None
    ended_at: Moment | None
    progress: BatchProgress | None
    result: BatchSummary | None
    bytes: int | None = Field(description="The size of the file.")
    error: str | None = Field(description="Why the batch could not run.")

    @classmethod
    def of(cls, batch: Batch) -> Self:
        return cls.model_validate(batch.spec | vars(batch) | {"bytes": batch.output_bytes})
