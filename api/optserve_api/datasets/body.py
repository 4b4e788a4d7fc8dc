"""Finds the file in an upload: the raw body, the field `file` of a multipart form, or an address in JSON."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any, NamedTuple

from fastapi import Request
from fastapi.concurrency import run_in_threadpool
from pydantic_core import from_json
from starlette.datastructures import UploadFile

from optserve import InputError
from optserve_store.settings import MIB
from optserve_store.storage import quota
from optserve_store.store import Store

# A body longer than this is a file, even if it is JSON.
LINK_BYTES = 2**14
# A form takes no more than this around its file.
FORM_BYTES = 2**12

_BINARY = {"type": "string", "format": "binary"}
_URL = {"type": "string", "description": "s3://bucket/key: an object, or a folder of parts."}
OPENAPI = {
    "requestBody": {
        "required": True,
        "content": {
            "application/octet-stream": {"schema": _BINARY},
            "multipart/form-data": {
                "schema": {"type": "object", "properties": {"file": _BINARY}, "required": ["file"]}
            },
            "application/json": {
                "schema": {"type": "object", "properties": {"url": _URL}, "required": ["url"]}
            },
        },
    }
}


class Content(NamedTuple):
    chunks: AsyncIterator[bytes]
    size: int  # 0 if the request does not say.


@asynccontextmanager
async def uploaded_file(request: Request, store: Store) -> AsyncIterator[tuple[str, Content | str]]:
    """The name that came with the file, if any, and its content or its address."""
    size = int(request.headers.get("content-length", 0))
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        yield await _raw(request, size)
        return
    # Starlette spools the part to a temporary file, so look for room first. A repeat may need none.
    if "idempotency-key" not in request.headers:
        await run_in_threadpool(quota.admit, store, max(0, size - FORM_BYTES))
    async with request.form(max_files=1, max_fields=8) as form:
        file = form.get("file")
        if not isinstance(file, UploadFile):
            raise InputError(
                "the form needs a file in this field, as in curl -F file=@data.csv", field="file"
            )
        if others := [name for name in form if name != "file"]:
            raise InputError("the form takes only `file`; put options in the query string", field=others[0])
        yield _name(file.filename or ""), Content(_chunks(file), file.size or 0)


async def _raw(request: Request, size: int) -> tuple[str, Content | str]:
    if size > LINK_BYTES:  # Nothing is read yet, so a client that waits for leave to send is refused first.
        return "", Content(request.stream(), size)
    head, rest = b"", request.stream()
    while len(head) <= LINK_BYTES and (chunk := await anext(rest, None)) is not None:
        head += chunk
    if len(head) <= LINK_BYTES and (link := _link(head, request)):
        if others := sorted(link.keys() - {"url", "name"}):
            raise InputError("the body takes only `url`; put options in the query string", field=others[0])
        for field, value in link.items():
            if not isinstance(value, str):
                raise InputError("expected a string", field=field)
        return _name(link.get("name", "")), link["url"]

    async def content() -> AsyncIterator[bytes]:
        yield head
        async for chunk in rest:
            yield chunk

    return "", Content(content(), size)


def _link(body: bytes, request: Request) -> dict[str, Any] | None:
    """The body, if it gives an address. `curl -d` calls JSON a form, and a table may have a column `url`."""
    with suppress(ValueError):
        if isinstance(document := from_json(body), dict) and "url" in document:
            is_row = request.query_params.get("format") == "jsonl" or not str(document["url"]).startswith(
                "s3://"
            )
            return None if is_row and document.keys() - {"url", "name"} else document
    return None


def _name(given: str) -> str:
    return given.replace("\0", "")[:255]


async def _chunks(file: UploadFile) -> AsyncIterator[bytes]:
    while chunk := await file.read(MIB):
        yield chunk
