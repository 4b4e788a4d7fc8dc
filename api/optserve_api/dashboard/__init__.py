"""The dashboard."""

from fastapi import FastAPI
from fastapi.responses import RedirectResponse


def install(app: FastAPI) -> None:
    app.get("/", include_in_schema=False)(home)


async def home() -> RedirectResponse:
    return RedirectResponse("docs")
