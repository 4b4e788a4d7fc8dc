"""The dashboard: plain files in `static/`, which call `/v1` as any client does."""

from fastapi import FastAPI

from optserve_api.dashboard import excerpts, pages, points, session


def install(app: FastAPI) -> None:
    for router in (pages.router, session.router, excerpts.router, points.router):
        app.include_router(router)
    app.mount("/static", pages.OwnFiles(directory=pages.STATIC))
