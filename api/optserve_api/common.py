"""Parameters and shapes that the resources share."""

from datetime import UTC, datetime
from typing import Annotated, Generic, TypeVar

from fastapi import Depends, Header, Query, Request
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field

from optserve import InputError
from optserve_store.rows import is_id
from optserve_store.store import Store

T = TypeVar("T")


async def _store(request: Request) -> Store:
    store: Store = request.app.state.store
    return store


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
