"""Logs and counts what becomes of work. Call these once the change is committed."""

import logging
from collections.abc import Mapping
from typing import Any

from prometheus_client import Counter, Histogram

from optserve_store.tallies import REGISTRY

log = logging.getLogger(__name__)

STAGES = ("queue", "load", "compile", "solve")

_ended = Counter("optserve_ended", "Work that has ended.", ["kind", "state", "outcome"], registry=REGISTRY)
_requeued = Counter("optserve_retries", "Attempts that led to another.", ["kind"], registry=REGISTRY)
_strikes = Counter(
    "optserve_failed_attempts",
    "Attempts lost with their process or their worker.",
    ["kind", "cause"],
    registry=REGISTRY,
)
_seconds = Histogram(
    "optserve_job_seconds",
    "What each stage of a job took.",
    ["stage"],
    registry=REGISTRY,
    buckets=(0.01, 0.1, 1, 10, 60, 600, 3600),
)


def ended(kind: str, id: str, attempt: int, state: str, result: Mapping[str, Any] | None = None) -> None:
    """`kind` is the name of the work's table."""
    of_job = result if result and kind == "jobs" else {}
    outcome, timings = str(of_job.get("outcome") or ""), of_job.get("timings") or {}
    _ended.labels(kind, str(state), outcome).inc()
    for stage in STAGES:
        if timings.get(stage) is not None:
            _seconds.labels(stage).observe(timings[stage])
    fields = {"state": state} | ({"outcome": outcome} if outcome else {})
    log.info("%s, attempt %d: %s", id, attempt, ", ".join(fields.values()), extra={"fields": fields})


def requeued(kind: str, id: str, attempt: int) -> None:
    _requeued.labels(kind).inc()
    log.info("%s, attempt %d: back in the queue", id, attempt)


def struck(kind: str, counter: str) -> None:
    """`counter` is the column that counts such failures."""
    _strikes.labels(kind, counter).inc()
