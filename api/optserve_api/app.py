"""Puts the routes together."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI
from starlette.types import ASGIApp

from optserve_api import dashboard, problems
from optserve_api.batches.routes import router as batches
from optserve_api.catalog.routes import kinds, losses, methods
from optserve_api.comparisons.routes import router as comparisons
from optserve_api.datasets.routes import router as datasets
from optserve_api.etags import ETags
from optserve_api.gate import Gate
from optserve_api.grades.routes import router as grades
from optserve_api.jobs.continuing import router as continuing
from optserve_api.jobs.events import router as events
from optserve_api.jobs.feeds import Feeds
from optserve_api.jobs.routes import router as jobs
from optserve_api.jobs.traces import router as traces
from optserve_api.monitoring import health, metrics
from optserve_api.monitoring.requests import Watched
from optserve_api.paths.routes import router as paths
from optserve_api.pools.routes import router as pools
from optserve_api.predictions.exports import router as exports
from optserve_api.predictions.inline import router as inline_predictions
from optserve_api.predictions.routes import router as predictions
from optserve_api.projects.keys import me
from optserve_api.projects.keys import router as keys
from optserve_api.projects.routes import router as projects
from optserve_api.queries.routes import router as queries
from optserve_api.usage.routes import router as usage
from optserve_api.waiting import Waiters
from optserve_api.webhooks.routes import router as webhooks
from optserve_api.webhooks.sending import send_forever
from optserve_store.storage import sweeper
from optserve_store.store import Store

ROUTERS = (
    datasets,
    jobs,
    continuing,
    traces,
    paths,
    events,
    queries,
    inline_predictions,
    exports,
    predictions,
    comparisons,
    grades,
    batches,
    webhooks,
    pools,
    projects,
    keys,
    me,
    usage,
    methods,
    losses,
    kinds,
    health.router,
    metrics.router,
)


class Api(FastAPI):
    def build_middleware_stack(self) -> ASGIApp:
        return Watched(super().build_middleware_stack())

    def openapi(self) -> dict[str, Any]:
        # FastAPI lists only the models of JSON replies, and problems have a media type of their own.
        document = super().openapi()
        document["components"]["schemas"]["Problem"] = problems.Problem.model_json_schema()
        return document


def create_app(store: Store) -> FastAPI:
    waiters = Waiters()
    feeds = Feeds(store, waiters)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        chores = store.database.changes.listen(waiters.notify), feeds.run(), send_forever(store)
        tasks = [asyncio.create_task(chore) for chore in chores]
        with sweeper.running(store):
            yield
        for task in tasks:
            task.cancel()

    app = Api(
        title="optserve",
        summary="Upload a problem, get a proven optimum back.",
        version=version("optserve"),
        lifespan=lifespan,
        docs_url=None,  # The dashboard serves them, from this server alone.
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.store = store
    app.state.gate = Gate(store)
    app.state.waiters = waiters
    app.state.feeds = feeds
    app.state.probes = [health.Probe(store, part) for part in health.CHECKS]
    app.add_middleware(ETags)
    problems.install(app)
    for router in ROUTERS:
        app.include_router(router)
    dashboard.install(app)
    return app
