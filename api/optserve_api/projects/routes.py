from typing import Annotated, Self

from fastapi import Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import Field

from optserve_api.common import AFTER, IdempotencyKey, Items, Limit, Managed, Moment
from optserve_api.routing import needing, resource
from optserve_store import projects, purging
from optserve_store.keys import Scope
from optserve_store.projects import Limits, Name, Project, ProjectSpec

router = resource("projects", Scope.OPERATOR)


class ProjectReply(ProjectSpec):
    created_at: Moment
    closed_at: Moment | None = Field(description="When its deletion began, if that has not finished.")

    @classmethod
    def of(cls, project: Project) -> Self:
        return cls.model_validate({name: getattr(project, name) for name in cls.model_fields})


@router.post("", status_code=201)
def create_project(
    spec: ProjectSpec, response: Response, store: Managed, idempotency_key: IdempotencyKey = None
) -> ProjectReply:
    """For the operator. It has no keys yet."""
    project = projects.create(store.database, spec, idempotency_key)
    response.headers["Location"] = f"{router.prefix}/{project.name}"
    return ProjectReply.of(project)


@router.get("", openapi_extra=needing(Scope.READ))
def list_projects(
    store: Managed, limit: Limit = 100, after: Annotated[Name | None, Query(description=AFTER)] = None
) -> Items[ProjectReply]:
    """By name: all of them for the operator, and for anyone else their own."""
    page = projects.page(store.database, limit, after)
    return Items(items=[ProjectReply.of(project) for project in page.items], next=page.next)


@router.get("/{name}", openapi_extra=needing(Scope.READ))
def read_project(name: str, store: Managed) -> ProjectReply:
    return ProjectReply.of(projects.get(store.database, name))


@router.patch("/{name}")
async def change_project(name: str, limits: Limits, request: Request, store: Managed) -> ProjectReply:
    """For the operator. Limits that are left out stay as they are."""
    project = await run_in_threadpool(projects.change, store.database, name, limits)
    request.app.state.gate.throttle.forget(name)
    return ProjectReply.of(project)


@router.delete("/{name}", status_code=204, response_class=Response)
def delete_project(
    name: str,
    store: Managed,
    purge: Annotated[bool, Query(description="Also stop and delete all its work and data.")] = False,
) -> None:
    """For the operator. Its keys go with it. Without `purge`, it must hold nothing else."""
    purging.delete_project(store, name, purge=purge)
