from typing import Annotated, Literal, Self

from fastapi import Query, Response
from pydantic import BaseModel, Field

from optserve import InputError
from optserve_api.common import After, Asker, IdempotencyKey, Items, Label, Limit, Managed, Moment
from optserve_api.routing import resource
from optserve_store import keys
from optserve_store.errors import NotFound
from optserve_store.keys import Key, Scope
from optserve_store.projects import Name
from optserve_store.sections import Section

router, me = resource("keys", Scope.ADMIN), resource("me")


class KeySpec(Section):
    name: Label = Field("", description="Who or what it is for.")
    scope: Literal["read", "submit", "admin"] = "submit"
    project: Name | None = Field(None, description="By default your own. Only the operator has others.")


class KeyReply(BaseModel):
    id: str
    name: str
    project: str
    scope: Scope
    created_at: Moment
    revoked_at: Moment | None

    @classmethod
    def of(cls, key: Key, **more: object) -> Self:
        return cls.model_validate(vars(key) | more)


class NewKey(KeyReply):
    secret: str | None = Field(description="The key itself. It is not stored, so a repeat gets null.")


class Me(BaseModel):
    project: str
    scope: Scope
    key: str | None = Field(description="The key's id. Null for OPTSERVE_API_KEY.")


@me.get("")
async def read_me(caller: Asker) -> Me:
    """The project and the scope of the key that asks."""
    return Me(**vars(caller))


@router.post("", status_code=201)
def create_key(
    response: Response,
    store: Managed,
    caller: Asker,
    spec: KeySpec | None = None,
    idempotency_key: IdempotencyKey = None,
) -> NewKey:
    spec = spec or KeySpec.model_validate({})
    project = spec.project or caller.project
    try:
        id, secret = keys.create(store.database, spec.name, project, Scope(spec.scope), idempotency_key)
    except NotFound as error:
        raise InputError(str(error), field="project") from None
    response.headers.update({"Location": f"{router.prefix}/{id}", "Cache-Control": "no-store"})
    return NewKey.of(keys.get(store.database, id), secret=secret)


@router.get("")
def list_keys(
    store: Managed, project: Annotated[Name | None, Query()] = None, limit: Limit = 100, after: After = None
) -> Items[KeyReply]:
    """Newest first: your project's, and for the operator those of all projects."""
    page = keys.page(store.database, limit, after, project)
    return Items(items=[KeyReply.of(key) for key in page.items], next=page.next)


@router.get("/{id}")
def read_key(id: str, store: Managed) -> KeyReply:
    return KeyReply.of(keys.get(store.database, id))


@router.delete("/{id}", status_code=204, response_class=Response)
def revoke_key(id: str, store: Managed) -> None:
    """Refuse it from now on, and end its sessions, waits and streams. It stays in the list."""
    keys.revoke(store.database, id)
