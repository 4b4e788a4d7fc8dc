from typing import Any, Self

from fastapi import Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, Field

from optserve.comparing.grading import Grade
from optserve_api.common import After, IdempotencyKey, Items, Limit, Moment, Services
from optserve_api.routing import resource
from optserve_api.waiting import Wait
from optserve_store import grades
from optserve_store.grades import GradeSpec
from optserve_store.tables import State

router = resource("grades")


class GradeReply(BaseModel):
    id: str
    state: State
    dataset: str
    problem: dict[str, Any]
    max_seconds: float | None
    created_at: Moment
    ended_at: Moment | None
    result: Grade | None
    error: str | None = Field(description="Why the solution could not be graded.")

    @classmethod
    def of(cls, grade: grades.Grade) -> Self:
        return cls.model_validate(grade.spec | vars(grade))


@router.post("", status_code=201)
async def create_grade(
    spec: GradeSpec, response: Response, store: Services, wait: Wait, idempotency_key: IdempotencyKey = None
) -> GradeReply:
    """The objective and the proven gap of coefficients that any other tool has fitted."""
    grade = await run_in_threadpool(grades.submit, store, spec, idempotency_key)
    response.headers["Location"] = f"{router.prefix}/{grade.id}"
    return GradeReply.of(await wait.settle(grades.get, grade))


@router.get("")
def list_grades(store: Services, limit: Limit = 100, after: After = None) -> Items[GradeReply]:
    """Newest first."""
    page = grades.page(store, limit, after)
    return Items(items=[GradeReply.of(grade) for grade in page.items], next=page.next)


@router.get("/{id}")
async def read_grade(id: str, wait: Wait) -> GradeReply:
    return GradeReply.of(await wait.read(grades.get, id))


@router.delete("/{id}", status_code=204, response_class=Response)
def delete_grade(id: str, store: Services) -> None:
    """Delete a grade, stopping its work if that is under way."""
    grades.remove(store, id)
