"""Signing in and out.

There is no cookie, since a browser shares cookies among all the ports of a host and adds them to other
sites' requests. The page keeps its token in its own origin's storage, and sends it as a key is sent.
"""

from typing import Annotated

from fastapi import APIRouter, Depends, Request, Response
from fastapi.concurrency import run_in_threadpool

from optserve_api.common import Services
from optserve_api.gate import UNKNOWN_KEY, unauthorized
from optserve_api.routing import presented
from optserve_store import keys, sessions
from optserve_store.keys import Scope

router = APIRouter(prefix="/session", include_in_schema=False)

Secret = Annotated[str, Depends(presented)]


@router.post("", status_code=201)
async def sign_in(secret: Secret, request: Request, store: Services, response: Response) -> dict[str, str]:
    """Exchange a key, or the ticket of a link, for a session's token."""
    if secret.startswith(sessions.PREFIX) and not keys.is_first(store.settings, secret):
        token = await run_in_threadpool(sessions.redeem, store, secret)
    else:
        await request.app.state.gate.admit(secret, Scope.READ)
        token = await run_in_threadpool(sessions.begin, store, secret)
    if token is None:
        raise unauthorized(UNKNOWN_KEY)
    response.headers["Cache-Control"] = "no-store"
    return {"token": token}


@router.delete("", status_code=204, response_class=Response)
def sign_out(secret: Secret, store: Services) -> None:
    sessions.end(store, secret)
