"""Parameters and shapes that the resources share."""

from datetime import UTC, datetime
from typing import Annotated, Generic, TypeVar

from fastapi import Depends, Header, Query, Request
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field

from optserve import InputError
from optserve_store import scoping
from optserve_store.keys import Caller, Scope
from optserve_store.rows import is_id
from optserve_store.store import Store

T = TypeVar("T")


async def _caller(request: Request) -> Caller:
    caller: Caller = request.state.caller
    return caller


async def _store(request: Request) -> Store:
    """Confined to the caller's project. Where no key was asked for, to one that cannot exist."""
    caller: Caller | None = getattr(request.state, "caller", None)
    return scoping.within(request.app.state.store, caller.project if caller else "")


async def _managed(request: Request) -> Store:
    is_operator = request.state.caller.scope == Scope.OPERATOR
    return request.app.state.store if is_operator else await _store(request)


def _id(text: str) -> str:
    if not is_id(text):
        raise InputError("this is not a value that the server gave out; copy it from a reply")
    return text


def _storable(text: str) -> str:
    if "\0" in text:
        raise InputError("text cannot hold a NUL character; remove it")
    return text


def _moment(value: object) -> object:
    return datetime.fromtimestamp(value, UTC) if isinstance(value, float) else value


AFTER = "The `next` of the previous page."

Services = Annotated[Store, Depends(_store)]
# For projects and keys, of which the operator sees all.
Managed = Annotated[Store, Depends(_managed)]
Asker = Annotated[Caller, Depends(_caller)]
Id = Annotated[str, AfterValidator(_id)]
Label = Annotated[str, Field(max_length=255), AfterValidator(_storable)]
Moment = Annotated[datetime, BeforeValidator(_moment)]
Limit = Annotated[int, Query(ge=1, le=1000)]
After = Annotated[Id | None, Query(description=AFTER)]
IdempotencyKey = Annotated[
    Label | None,
    Header(alias="Idempotency-Key", description="Repeating a request with the same key creates nothing new."),
]


class Items(BaseModel, Generic[T]):
    items: list[T]
    next: str | None = Field(description="Pass it as `after` for the next page. Null on the last one.")
