"""A job's progress, as server-sent events."""

from typing import Annotated

from fastapi import Header, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse

from optserve_api.common import Services
from optserve_api.jobs.feeds import END, Feeds, Reader
from optserve_api.routing import resource
from optserve_store import jobs

router = resource("jobs")

MEDIA_TYPE = "text/event-stream"
# The second keeps nginx from holding events back.
_HEADERS = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}


@router.get(
    "/{id}/events",
    response_class=Response,
    responses={
        200: {"description": "The events.", "content": {MEDIA_TYPE: {}}},
        204: {"description": "`Last-Event-ID` is that of the last event."},
    },
)
async def stream_events(
    id: str,
    request: Request,
    store: Services,
    last: Annotated[
        str | None, Header(alias="Last-Event-ID", description="Go on from the event after this one.")
    ] = None,
) -> Response:
    """`job` at first and for each new attempt, `metric` for iterations, and last `end` or `deleted`."""
    await run_in_threadpool(jobs.get, store, id)
    if (reader := Reader.of(last)).place == END:
        return Response(status_code=204)  # This is what stops a browser from connecting again.
    feeds: Feeds = request.app.state.feeds
    return StreamingResponse(feeds.stream(id, reader), media_type=MEDIA_TYPE, headers=_HEADERS)
