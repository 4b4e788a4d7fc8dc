"""Finds the file in an upload: the raw body, or the field `file` of a multipart form."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import Request
from starlette.datastructures import UploadFile

from optserve import InputError
from optserve_store.settings import MIB

_BINARY = {"type": "string", "format": "binary"}
OPENAPI = {
    "requestBody": {
        "required": True,
        "content": {
            "application/octet-stream": {"schema": _BINARY},
            "multipart/form-data": {
                "schema": {"type": "object", "properties": {"file": _BINARY}, "required": ["file"]}
            },
        },
    }
}


@asynccontextmanager
async def uploaded_file(request: Request) -> AsyncIterator[tuple[str, AsyncIterator[bytes]]]:
    """The name that came with the file, if any, and its content."""
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        yield "", request.stream()
        return
    # Starlette spools the part to a temporary file.
    async with request.form(max_files=1, max_fields=8) as form:
        file = form.get("file")
        if not isinstance(file, UploadFile):
            raise InputError(
                "the form needs a file in this field, as in curl -F file=@data.csv", field="file"
            )
        if others := [name for name in form if name != "file"]:
            raise InputError("the form takes only `file`; put options in the query string", field=others[0])
        yield (file.filename or "").replace("\0", "")[:255], _chunks(file)


async def _chunks(file: UploadFile) -> AsyncIterator[bytes]:
    while chunk := await file.read(MIB):
        yield chunk
