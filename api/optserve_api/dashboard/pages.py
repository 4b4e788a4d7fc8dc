"""Serves the pages, our own files, and the scripts that other packages ship. None of them needs a key."""

import gzip
from dataclasses import dataclass
from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from string import Template
from typing import Any

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles

STATIC = Path(__file__).with_name("static")

# The script in the page decides what each of these shows.
SECTIONS = ("jobs", "comparisons", "datasets", "batches", "pools", "project")

# Plotly writes styles into the page. No script can be written there, and nothing can be sent elsewhere.
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_HEADERS = {"Cache-Control": "no-cache", "X-Content-Type-Options": "nosniff"}
_PAGE_HEADERS = _HEADERS | {"Content-Security-Policy": POLICY, "Referrer-Policy": "no-referrer"}


@dataclass(frozen=True)
class Shipped:
    """A file of another package. Its address holds the package's version, so it is cached for good."""

    package: str
    path: str
    media_type: str = "text/javascript"

    @property
    def address(self) -> str:
        return f"/packages/{self.package}-{distribution(self.package).version}/{Path(self.path).name}"

    def read(self) -> bytes:
        return Path(str(distribution(self.package).locate_file(self.path))).read_bytes()


SHIPPED = {
    "plotly": Shipped("plotly", "plotly/package_data/plotly.min.js"),
    "swagger_js": Shipped("fastapi-swagger", "fastapi_swagger/resources/swagger-ui-bundle.js"),
    "swagger_css": Shipped("fastapi-swagger", "fastapi_swagger/resources/swagger-ui.css", "text/css"),
}

router = APIRouter(include_in_schema=False)


class OwnFiles(StaticFiles):
    """Browsers ask each time whether these have changed, so that an upgrade never mixes two versions."""

    def file_response(self, *arguments: Any, **keywords: Any) -> Response:
        response = super().file_response(*arguments, **keywords)
        response.headers.update(_HEADERS)
        return response


def dashboard() -> HTMLResponse:
    return HTMLResponse(_page("index.html"), headers=_PAGE_HEADERS)


for _path in ("/", *(f"/{section}{rest}" for section in SECTIONS for rest in ("", "/{id}"))):
    router.get(_path)(dashboard)


@router.get("/docs")
def api_reference() -> HTMLResponse:
    return HTMLResponse(_page("docs.html"), headers=_PAGE_HEADERS)


@router.get("/packages/{package}/{name}")
def shipped_file(request: Request) -> Response:
    if (file := _by_address().get(request.url.path)) is None:
        raise HTTPException(404)
    headers = _HEADERS | {"Cache-Control": "public, max-age=31536000, immutable", "Vary": "Accept-Encoding"}
    if "gzip" in request.headers.get("accept-encoding", ""):
        return Response(_zipped(file), 200, headers | {"Content-Encoding": "gzip"}, file.media_type)
    return Response(file.read(), 200, headers, file.media_type)


@cache
def _page(name: str) -> str:
    template = Template(Path(__file__).with_name(name).read_text("utf-8"))
    return template.substitute({key: file.address for key, file in SHIPPED.items()})


@cache
def _by_address() -> dict[str, Shipped]:
    return {file.address: file for file in SHIPPED.values()}


@cache
def _zipped(file: Shipped) -> bytes:
    return gzip.compress(file.read(), compresslevel=4)
