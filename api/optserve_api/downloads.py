"""Replies that are files."""

from collections.abc import Iterable
from pathlib import PurePosixPath

from fastapi.responses import StreamingResponse

from optserve_store import outputs
from optserve_store.store import Store

MEDIA_TYPES = {
    "csv": "text/csv; charset=utf-8",
    "json": "application/json",
    "parquet": "application/vnd.apache.parquet",
    "sql": "text/plain; charset=utf-8",
    "svg": "image/svg+xml",
}


def documented(*formats: str) -> dict[int | str, dict[str, object]]:
    """A route's `responses`."""
    return {200: {"description": "The file.", "content": {MEDIA_TYPES[name]: {} for name in formats}}}


def of(content: bytes, id: str, format: str) -> StreamingResponse:
    """A file that is named after a resource's id, so that no user's text reaches a header."""
    return _reply([content], len(content), id, format)


def stored(store: Store, id: str, key: str, size: int) -> StreamingResponse:
    return _reply(outputs.chunks(store, key, size), size, id, PurePosixPath(key).suffix[1:])


def _reply(chunks: Iterable[bytes | memoryview], size: int, id: str, format: str) -> StreamingResponse:
    headers = {
        "Content-Disposition": f'attachment; filename="{id}.{format}"',
        "Content-Length": str(size),
        "X-Content-Type-Options": "nosniff",
    }
    return StreamingResponse(chunks, media_type=MEDIA_TYPES[format], headers=headers)
