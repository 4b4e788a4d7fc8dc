"""Every error as an RFC 9457 problem document."""

import json
import logging
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from obstore.exceptions import BaseError as StorageError
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from optserve import InputError
from optserve_store import room
from optserve_store.database import OUTAGES, reason
from optserve_store.errors import Conflict, NotFound
from optserve_store.redaction import redact

log = logging.getLogger(__name__)

MEDIA_TYPE = "application/problem+json"
LONGEST_DETAIL = 2000
SOON = {"Retry-After": "2"}


class Problem(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    detail: str = Field(description="The cause, and the way out.")
    field: str | None = Field(
        None, description="The field, parameter or header at fault, such as problem.l2."
    )


def problem(
    status: int, detail: str, field: str | None = None, headers: Mapping[str, str] | None = None
) -> Response:
    detail, field = redact(detail), field and redact(field)
    if len(detail) > LONGEST_DETAIL:
        detail = f"{detail[: LONGEST_DETAIL // 2]} ... {detail[-LONGEST_DETAIL // 2 :]}"
    document = Problem(title=HTTPStatus(status).phrase, status=status, detail=detail, field=field)
    return Response(json.dumps(document.model_dump()), status, headers, MEDIA_TYPE)


def install(app: FastAPI) -> None:
    known = (InputError, NotFound, Conflict, RequestValidationError, HTTPException, ClientDisconnect)
    for kind in (*known, *OUTAGES, StorageError, OSError, Exception):
        app.add_exception_handler(kind, _explain)


async def _explain(request: Request, error: Exception) -> Response:
    if room.ran_out(error):
        log.error("A disk is full (%s)", reason(error))
        return problem(507, room.FULL)
    match error:
        case InputError():
            return problem(422, _naming(error.field, str(error)), error.field)
        case NotFound():
            return problem(404, str(error))
        case Conflict():
            return problem(409, str(error))
        case RequestValidationError():
            return _invalid(error)
        case HTTPException(status_code=404 | 405):
            detail = f"there is no route {request.method} {request.url.path}; /docs lists them all"
            return problem(error.status_code, detail, headers=error.headers)
        case HTTPException():
            return problem(error.status_code, error.detail, headers=error.headers)
        case ClientDisconnect():
            return problem(400, "the connection closed before the whole body had arrived")
        case _ if isinstance(error, OUTAGES):
            log.warning("The database is away (%s)", reason(error))
            return problem(503, "the database is not answering; try again soon", headers=SOON)
        case StorageError():
            log.error("Storage failed: %s", error)
            return problem(503, "the server's file storage is failing; its log has the details", headers=SOON)
        case OSError():
            log.error("Unexpected error", exc_info=error)
    return problem(500, "something went wrong on the server; its log has the details")


def _invalid(error: RequestValidationError) -> Response:
    faults: dict[str | None, str] = {}
    for fault in error.errors():
        field, message = _describe(fault)
        faults.setdefault(field, _naming(field, message))
    return problem(422, "; ".join(faults.values()), next(iter(faults)))


def _describe(fault: dict[str, Any]) -> tuple[str | None, str]:
    # The first part says body, query or header. After a union comes the name of one of its members.
    path = [str(part) for part in fault["loc"][1:]]
    message = fault["msg"][0].lower() + fault["msg"][1:]
    if isinstance(cause := fault.get("ctx", {}).get("error"), InputError):
        return ".".join(filter(None, [*path, cause.field])) or None, str(cause)
    if path and path[-1] in ("str", "int", "float") and fault["type"] != "missing":
        path.pop()
        message = "must be text or a whole number"
    elif not path:
        message = "the body must be a JSON object"
    elif fault["type"] == "missing":
        message = "this field is required"
    elif fault["type"] in ("model_type", "model_attributes_type"):
        message = "must be a JSON object"
    return ".".join(path) or None, message


def _naming(field: str | None, message: str) -> str:
    return f"{field}: {message}" if field else message
