"""What holds for every /v1 route: a key, no unknown parameters, and a bounded body."""

from collections.abc import AsyncGenerator, Callable, Coroutine, Iterator
from typing import Any

from fastapi import APIRouter, HTTPException, Request, Response, Security
from fastapi.concurrency import run_in_threadpool
from fastapi.dependencies.models import Dependant
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from pydantic_core import from_json

from optserve import InputError
from optserve.spec import unknown_field
from optserve_api.problems import MEDIA_TYPE
from optserve_store import keys, sessions
from optserve_store.settings import MIB
from optserve_store.store import Store

MAX_JSON_BYTES = 8 * MIB
UNKNOWN_KEY = "this key is unknown or revoked; `optserve keys create` makes a new one"

_bearer = HTTPBearer(auto_error=False)
_PROBLEM = {
    "description": "A problem document.",
    "content": {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}},
}


def resource(name: str) -> APIRouter:
    return APIRouter(
        prefix=f"/v1/{name}",
        tags=[name],
        route_class=GuardedRoute,
        dependencies=[Security(_bearer)],  # For the OpenAPI document; `GuardedRoute` enforces it.
        responses={"4XX": _PROBLEM, "5XX": _PROBLEM},
    )


class GuardedRoute(APIRoute):
    """Checks the key before FastAPI reads the body, which a dependency could not."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handler = super().get_route_handler()
        known = set(_query_names(self.dependant))

        async def guarded(request: Request) -> Response:
            store: Store = request.app.state.store
            await _authenticate(store, request)
            for name in request.query_params:
                if name not in known:
                    raise InputError(
                        unknown_field(name, known) if known else "takes no parameters", field=name
                    )
            if self.body_field is None:
                return await handler(BoundedRequest(request, store.settings.max_upload_bytes))
            return await handler(JsonRequest(request))

        return guarded


class BoundedRequest(Request):
    advice = "compress the file, or have OPTSERVE_MAX_UPLOAD_BYTES raised"

    def __init__(self, request: Request, limit: int) -> None:
        super().__init__(request.scope, request.receive)
        self._limit = limit
        self._check(int(self.headers.get("content-length", 0)))

    async def stream(self) -> AsyncGenerator[bytes, None]:
        size = 0
        async for chunk in super().stream():
            size += len(chunk)
            self._check(size)
            yield chunk

    def _check(self, size: int) -> None:
        if size > self._limit:
            raise HTTPException(413, f"the body is over the limit of {self._limit:,} bytes; {self.advice}")


class JsonRequest(BoundedRequest):
    """Reads the body as JSON whatever its content type, since `curl -d` calls it a form."""

    advice = "data goes to /v1/datasets"

    def __init__(self, request: Request) -> None:
        others = [header for header in request.scope["headers"] if header[0] != b"content-type"]
        request.scope["headers"] = [*others, (b"content-type", b"application/json")]
        super().__init__(request, MAX_JSON_BYTES)

    async def json(self) -> Any:
        # NaN gets through here, so that the field that holds it can be named. Deep nesting does not.
        try:
            return from_json(await self.body())
        except ValueError as error:
            raise HTTPException(400, f"the body is not valid JSON: {error}") from None


async def presented(request: Request) -> str:
    """The key or the session's token that came with a request."""
    credentials = await _bearer(request)
    if credentials is None:
        raise unauthorized("send the header `Authorization: Bearer KEY`")
    return credentials.credentials


def unauthorized(detail: str) -> HTTPException:
    return HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})


async def _authenticate(store: Store, request: Request) -> None:
    secret = await presented(request)
    if not keys.is_first(store.settings, secret) and not await run_in_threadpool(_is_stored, store, secret):
        raise unauthorized(UNKNOWN_KEY)


def _is_stored(store: Store, secret: str) -> bool:
    return keys.is_valid(store.database, secret) or sessions.is_valid(store, secret)


def _query_names(dependant: Dependant) -> Iterator[str]:
    yield from (field.alias for field in dependant.query_params)
    for inner in dependant.dependencies:
        yield from _query_names(inner)
