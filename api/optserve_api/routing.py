"""What holds for every /v1 route: a key of enough scope, no unknown parameters, and a bounded body."""

from collections.abc import AsyncGenerator, Callable, Coroutine, Iterator
from functools import partial
from typing import Any

from fastapi import APIRouter, HTTPException, Request, Response, Security
from fastapi.dependencies.models import Dependant
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from pydantic_core import from_json

from optserve import InputError
from optserve.spec import unknown_field
from optserve_api.gate import Gate, unauthorized
from optserve_api.problems import MEDIA_TYPE
from optserve_store.keys import Scope
from optserve_store.settings import MIB

MAX_JSON_BYTES = 8 * MIB
SCOPE_FIELD = "x-scope"

_bearer = HTTPBearer(auto_error=False)
_PROBLEM = {
    "description": "A problem document.",
    "content": {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}},
}


def resource(name: str, scope: Scope | None = None) -> APIRouter:
    """Its routes take a key of this scope; by default `read` for a GET and `submit` for anything else."""
    return APIRouter(
        prefix=f"/v1/{name}",
        tags=[name],
        route_class=type("GuardedRoute", (GuardedRoute,), {"usual_scope": scope}),
        dependencies=[Security(_bearer)],  # For the OpenAPI document; `GuardedRoute` enforces it.
        responses={"4XX": _PROBLEM, "5XX": _PROBLEM},
    )


def needing(scope: Scope) -> dict[str, Any]:
    """The `openapi_extra` of a route that takes another scope than is usual for its resource."""
    return {SCOPE_FIELD: scope}


class GuardedRoute(APIRoute):
    """Checks the key before FastAPI reads the body, which a dependency could not."""

    usual_scope: Scope | None = None

    def __init__(self, *arguments: Any, **options: Any) -> None:
        usual = self.usual_scope or (Scope.READ if set(options["methods"]) == {"GET"} else Scope.SUBMIT)
        options["openapi_extra"] = needing(usual) | (options.get("openapi_extra") or {})
        self.needs: Scope = options["openapi_extra"][SCOPE_FIELD]
        super().__init__(*arguments, **options)

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handler = super().get_route_handler()
        known = set(_query_names(self.dependant))

        async def checked(request: Request) -> Response:
            for name in request.query_params:
                if name not in known:
                    raise InputError(
                        unknown_field(name, known) if known else "takes no parameters", field=name
                    )
            if self.body_field is None:
                limit = request.app.state.store.settings.max_upload_bytes
                return await handler(BoundedRequest(request, limit))
            return await handler(JsonRequest(request))

        async def guarded(request: Request) -> Response:
            gate: Gate = request.app.state.gate
            secret = await presented(request)
            request.state.caller = await gate.admit(secret, self.needs)
            return await gate.escort(secret, partial(checked, request))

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


def _query_names(dependant: Dependant) -> Iterator[str]:
    yield from (field.alias for field in dependant.query_params)
    for inner in dependant.dependencies:
        yield from _query_names(inner)
