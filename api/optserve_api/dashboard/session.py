"""Signing in and out.

There is no cookie, since a browser shares cookies among all the ports of a host and adds them to other
sites' requests. The page keeps its token in its own origin's storage, and sends it as a key is sent.
"""

from typing import Annotated

from fastapi import APIRouter, Depends, Response

from optserve_api.common import Services
from optserve_api.routing import UNKNOWN_KEY, presented, unauthorized
from optserve_store import sessions

router = APIRouter(prefix="/session", include_in_schema=False)

Secret = Annotated[str, Depends(presented)]


@router.post("", status_code=201)
def sign_in(secret: Secret, store: Services, response: Response) -> dict[str, str]:
    """Exchange a key, or the ticket of a link, for a session's token."""
    token = sessions.begin(store, secret) or sessions.redeem(store, secret)
    if token is None:
        raise unauthorized(UNKNOWN_KEY)
    response.headers["Cache-Control"] = "no-store"
    return {"token": token}


@router.delete("", status_code=204, response_class=Response)
def sign_out(secret: Secret, store: Services) -> None:
    sessions.end(store, secret)
