"""/metrics, for Prometheus. Every API process gives the same figures: those of the whole deployment."""

import hmac
from collections.abc import Iterator
from dataclasses import dataclass

from fastapi import APIRouter, Depends, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from sqlalchemy import func, select

from optserve_api.common import Services
from optserve_api.gate import unauthorized
from optserve_api.routing import presented
from optserve_store import happenings, keys, pools, tables, tallies  # noqa: F401 (`happenings` has metrics)
from optserve_store.database import Database, Now
from optserve_store.store import Store
from optserve_store.tables import UNFINISHED, State

router = APIRouter(include_in_schema=False)


async def _admit(request: Request, store: Services) -> None:
    """The figures cover every project, so no project's key will do."""
    secret, own = await presented(request), store.settings.metrics_key
    is_own = own is not None and hmac.compare_digest(keys.digest(secret), keys.digest(own.get_secret_value()))
    if not is_own and not keys.is_first(store.settings, secret):
        raise unauthorized("metrics need OPTSERVE_METRICS_KEY or OPTSERVE_API_KEY")


@router.get("/metrics", dependencies=[Depends(_admit)])
def metrics(request: Request) -> Response:
    store: Store = request.app.state.store  # Of all projects.
    return Response(generate_latest(_Deployment(store.database)), media_type=CONTENT_TYPE_LATEST)


@dataclass(frozen=True)
class _Deployment(Collector):
    database: Database

    def collect(self) -> Iterator[Metric]:
        workers = GaugeMetricFamily(
            "optserve_workers", "Workers that have checked in lately.", labels=["pool"]
        )
        slots = GaugeMetricFamily("optserve_slots", "How much those workers run at once.", labels=["pool"])
        for pool in pools.list_all(self.database):
            workers.add_metric([pool.name], len(pool.workers))
            slots.add_metric([pool.name], pool.slots)
        yield from (workers, slots)
        yield from self._queues()
        yield from tallies.totals(self.database)

    def _queues(self) -> list[Metric]:
        labels = ["kind", "pool"]
        queued = GaugeMetricFamily("optserve_queued", "Work that waits.", labels=labels)
        running = GaugeMetricFamily("optserve_running", "Work that runs.", labels=labels)
        age = GaugeMetricFamily(
            "optserve_queue_age_seconds", "The age of the oldest that waits.", labels=labels
        )
        for kind, table in tables.metadata.tables.items():
            if "lease_expires_at" not in (c := table.c):
                continue
            query = select(c.pool, c.state, func.count(), Now() - func.min(c.created_at))
            with self.database.read() as db:
                found = db.execute(query.where(c.state.in_(UNFINISHED)).group_by(c.pool, c.state))
                load = {(pool, state): (count, seconds) for pool, state, count, seconds in found}
            for pool in pools.NAMES:
                count, seconds = load.get((pool, State.QUEUED), (0, 0))
                queued.add_metric([kind, pool], count)
                age.add_metric([kind, pool], seconds)
                running.add_metric([kind, pool], load.get((pool, State.RUNNING), (0, 0))[0])
        return [queued, running, age]
