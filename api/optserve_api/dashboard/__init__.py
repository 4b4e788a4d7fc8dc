"""The dashboard: plain files in `static/`, which call `/v1` as any client does."""

from fastapi import FastAPI

from optserve_api.dashboard import excerpts, pages, points, session
from optserve_api.gate import Gate
from optserve_api.projects import keys, routes


def install(app: FastAPI) -> None:
    app.state.gate = Gate(app.state.store)
    for router in (
        routes.router,
        keys.router,
        keys.me,
        pages.router,
        session.router,
        excerpts.router,
        points.router,
    ):
        app.include_router(router)
    app.mount("/static", pages.OwnFiles(directory=pages.STATIC))
