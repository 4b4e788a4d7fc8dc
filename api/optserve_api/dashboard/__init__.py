"""The dashboard: plain files in `static/`, which call `/v1` as any client does."""

from fastapi import FastAPI

from optserve_api.dashboard import pages, session


def install(app: FastAPI) -> None:
    for router in (pages.router, session.router):
        app.include_router(router)
    app.mount("/static", pages.OwnFiles(directory=pages.STATIC))
